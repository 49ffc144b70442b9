"""A held vector gives back the bits that it was given, in whichever width it holds them."""

import gc

import numpy as np
import pytest

from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.sources.vectors import HeldVector
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Dense

PAYLOAD = np.array([0x7FF8_0000_0000_0001]).view(np.float64)[0]


def hold(values):
    return HeldVector.try_hold(Spec("dense", values.shape, values.dtype), map(Dense, np.array_split(values, 7)))


@pytest.mark.parametrize("place", [0, 50, 99])
@pytest.mark.parametrize(
    ("odd", "itemsize"),
    [
        (-(2**31), 4),
        (2**31, 8),
        (2**32 + 1, 8),
        (-0.0, 4),
        (np.inf, 4),
        (0.1, 8),
        (1e300, 8),
        (1e-300, 8),
        (PAYLOAD, 8),
    ],
)
def test_narrowing_changes_no_bit(odd, itemsize, place):
    values = np.arange(100).astype(type(odd))
    values[place] = odd
    order = np.random.default_rng(0).integers(0, 100, 500)
    with Runtime(Settings()).active():
        held = hold(values)
        assert held.values.itemsize == itemsize
        for positions in (order, range(100), range(99, -1, -1)):
            assert b"".join(each.data.tobytes() for each in held.blocks_at(positions)) == values[positions].tobytes()


def test_it_counts_against_the_budget_while_it_lives():
    with Runtime(Settings(memory=1 << 20)).active() as run:
        assert hold(np.arange(20_000)) is None
        held = hold(np.arange(10_000))
        assert run.budget.free == (1 << 20) - 40_000
        del held
        gc.collect()
        assert run.budget.free == 1 << 20
