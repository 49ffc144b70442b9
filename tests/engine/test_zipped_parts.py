"""The parts of a COO array are paired correctly, however each is cut into blocks."""

import numpy as np
import pytest
from npz_files import load
from numpy.testing import assert_array_equal

from tensorprep.engine.sources.streams import zip_without_copies
from tensorprep.model.tensors import Dense


@pytest.mark.parametrize("seed", range(30))
def test_streams_that_are_cut_anywhere_stay_in_step(seed):
    rng = np.random.default_rng(seed)
    columns = rng.integers(0, 1000, (3, seed))
    streams = [map(Dense, np.split(column, np.sort(rng.integers(0, seed + 1, 5)))) for column in columns]
    reached = 0
    for (start, stop), *parts in zip_without_copies(streams):
        assert reached == start < stop
        assert_array_equal(parts, columns[:, start:stop])
        assert all(np.shares_memory(part, columns) for part in parts)
        reached = stop
    assert reached == seed


def test_computed_parts_give_what_stored_ones_do(cli):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.integers(0, 500, (60_000, 2)), rng.integers(1, 6, 60_000)])
    np.savetxt("in.csv", rows, "%d", ",", header="user,item,rating", comments="")
    expected = np.zeros((500, 500), int)
    np.add.at(expected, (rows[:, 0], rows[:, 1]), rows[:, 2])
    cli("from-table in.csv -o in.npz")
    for name in ("in.csv", "in.npz"):
        parts = f"--indices {name}:user --indices {name}:item --data {name}:rating"
        cli(f"from-parts --layout coo {parts} --memory 8M -o out.npz")
        assert_array_equal(load("out.npz").dense, expected)
