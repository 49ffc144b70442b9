"""Streams are paired and cut anew correctly, however each is cut into blocks."""

import numpy as np
import pytest
from npz_files import load
from numpy.testing import assert_array_equal

from tensorprep.engine.sources.basic import Streamed
from tensorprep.engine.sources.cursor import read_spans, rechunk, zip_rows
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Dense


def cut_anywhere(rng, values):
    pieces = np.split(values, np.sort(rng.integers(0, len(values) + 1, 5)))
    return Streamed(Spec("dense", values.shape, values.dtype), lambda: map(Dense, pieces))


@pytest.mark.parametrize("seed", range(30))
def test_streams_that_are_cut_anywhere_stay_in_step(seed):
    rng = np.random.default_rng(seed)
    columns = rng.integers(0, 1000, (3, seed))
    reached = 0
    for (start, stop), blocks in zip_rows([cut_anywhere(rng, column) for column in columns]):
        parts = [block.data for block in blocks]
        assert reached == start < stop
        assert_array_equal(parts, columns[:, start:stop])
        assert all(np.shares_memory(part, columns) for part in parts)
        reached = stop
    assert reached == seed


@pytest.mark.parametrize("seed", range(30))
def test_spans_may_overlap_skip_rows_or_be_empty(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 1000, seed)
    spans = [(start, min(start + rng.integers(9), seed)) for start in np.sort(rng.integers(0, seed + 1, 6))]
    rows = read_spans(cut_anywhere(rng, values), spans)
    assert [each.tolist() for each in rows] == [values[start:stop].tolist() for start, stop in spans]


@pytest.mark.parametrize("seed", range(30))
def test_chunks_have_the_sizes_asked_for(seed):
    rng = np.random.default_rng(seed)
    values, sizes = rng.integers(0, 1000, seed), rng.integers(1, 9, seed + 1)
    blocks = list(cut_anywhere(rng, values).blocks())
    expected = [chunk.tolist() for chunk in np.split(values, np.cumsum(sizes)) if len(chunk)]
    assert [chunk.data.tolist() for chunk in rechunk(blocks, sizes)] == expected
    pairs = rechunk(((block.data, -block.data) for block in blocks), 4)
    assert [(-second).tolist() for _, second in pairs] == [values[at : at + 4].tolist() for at in range(0, seed, 4)]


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
