import os
import sys

import pytest
from gpu import stand_in
from gpu.stand_in.card import new_card


@pytest.fixture
def card(monkeypatch):
    """The stand-in, always: for tests that count transfers or need a card to fail."""
    for name, module in stand_in.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    return new_card()


@pytest.fixture
def gpu(request):
    """The device to test. With TENSORPREP_TEST_GPU=1 it is a real one, and its absence fails the test."""
    if os.environ.get("TENSORPREP_TEST_GPU") == "1":
        return "cuda"
    request.getfixturevalue("card")
    return "cuda:1"
