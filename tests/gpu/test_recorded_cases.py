"""The results that other frameworks gave, replayed on the device."""

import pytest
from ops.test_recorded_cases import (  # noqa: F401
    test_the_batches_are_theirs,
    test_the_result_is_theirs,
    test_what_they_refuse_is_refused,
)


@pytest.fixture(autouse=True)
def on_the_gpu(gpu, uploading, monkeypatch):
    monkeypatch.setenv("TENSORPREP_DEVICE", gpu)
