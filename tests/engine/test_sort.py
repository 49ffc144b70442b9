import numpy as np
import pytest
import scipy.sparse as sp
from npz_files import LAYOUTS, load, members, save
from numpy.testing import assert_array_equal

from tensorprep.backend import sorting
from tensorprep.backend.devices import Device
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


@pytest.mark.parametrize(("hub_entries", "divided"), [(3000, False), (6000, True)])
def test_a_crowded_bucket_is_divided_only_beyond_a_few_blocks(cli, monkeypatch, hub_entries, divided):
    rng = np.random.default_rng(0)
    columns = np.concatenate([rng.integers(0, 200, hub_entries), rng.integers(0, 100_000, 5000)])
    coords = rng.integers(0, 50_000, len(columns)), columns
    matrix = sp.csr_array((rng.random(len(columns)), coords), shape=(50_000, 100_000))
    sp.save_npz("in.npz", matrix)
    shifts, partition = set(), sorting.partition
    monkeypatch.setattr(sorting, "partition", lambda *arguments: shifts.add(arguments[2]) or partition(*arguments))
    monkeypatch.setattr(Device, "block_items", 1500)
    cli("to-csc in.npz -o out.npz")
    for part in ("data", "indices", "indptr"):
        assert_array_equal(getattr(sp.load_npz("out.npz"), part), getattr(matrix.tocsc(), part))
    assert (len(shifts) > 1) == divided
