import numpy as np
import pytest
from npz_files import LAYOUTS, load, members, save
from numpy.testing import assert_array_equal

from tensorprep.backend import sorting
from tensorprep.engine.runtime import budget


@pytest.mark.parametrize("layout", [layout for layout in LAYOUTS if layout != "csc"])
def test_many_small_blocks_are_partitioned_together(cli, monkeypatch, layout):
    """Each bucket is gathered from every partitioned block, which takes quadratic time if they are many."""
    values = np.random.default_rng(0).integers(0, 3, (20, 5, 7))
    for number, part in enumerate(values):
        save(f"{number}.npz", m=members(part, layout))
    calls, partition = [], sorting.partition
    monkeypatch.setattr(sorting, "partition", lambda *arguments: calls.append(None) or partition(*arguments))
    monkeypatch.setattr(budget, "_CACHE_ITEMS", 8)
    with open("p.yaml", "w") as file:
        file.write("input: '[0-9]*.npz'\nsteps: [concat, to-csc]\noutput: out.npz\n")
    cli("run p.yaml")
    assert_array_equal(load("out.npz").dense, values.reshape(100, 7))
    assert len(calls) == 1
