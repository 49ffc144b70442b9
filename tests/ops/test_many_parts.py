"""Many parts are cut from one pass over the array, and hold what a few parts would."""

import numpy as np
import pytest
from npz_files import layouts_for, load_all, members, save

PARTS = 35
CUTS = [(layout, rank, axis) for rank in (2, 3) for layout in layouts_for(rank) for axis in range(rank)]


def save_random(layout, rank, axis):
    rng = np.random.default_rng(0)
    shape = [PARTS + 5 if number == axis else 3 for number in range(rank)]
    values = rng.integers(1, 9, shape) * (rng.random(shape) < 0.5)
    save("in.npz", x=members(values, layout, rng))
    return values


@pytest.mark.parametrize(("layout", "rank", "axis"), CUTS)
def test_shards_on_any_axis_are_numpys(cli, layout, rank, axis):
    values = save_random(layout, rank, axis)
    cli(f"shard in.npz --axis {axis} --count {PARTS} -o '{{i}}.npz' --memory 16K")
    for i, expected in enumerate(np.array_split(values, PARTS, axis)):
        (shard,) = load_all(f"{i}.npz").values()
        assert shard.layout == layout
        np.testing.assert_array_equal(shard.dense, expected, strict=True)


@pytest.mark.parametrize(("layout", "rank", "axis"), [cut for cut in CUTS if cut[2]])
def test_a_part_is_not_filtered_out_of_the_whole_array(cli, monkeypatch, layout, rank, axis):
    save_random(layout, rank, axis)
    monkeypatch.delattr("tensorprep.engine.executors.select._Selector")
    cli(f"shard in.npz --axis {axis} --count {PARTS} -o '{{i}}.npz'")


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32"])
def test_many_thresholds_split_rows_as_digitize_does(cli, dtype):
    time = np.random.default_rng(0).integers(0, 12, 50).astype(dtype)
    thresholds = [-3, 0.5, 1, 2.5, 3, 4, 7, 9, 11, 300, 1e30]
    np.savez("in.npz", time=time, row=np.arange(50))
    cli(f"split in.npz --on :time --at {','.join(map(str, thresholds))} -o '{{split}}.npz'")
    for part in range(len(thresholds) + 1):
        expected = np.flatnonzero(np.digitize(time.astype(float), thresholds) == part)
        np.testing.assert_array_equal(np.load(f"{part}.npz")["row"], expected)


@pytest.mark.parametrize("layout", layouts_for(2))
def test_entries_are_split_into_many_parts(cli, layout):
    values = save_random(layout, 2, 1)
    cli(f"split in.npz --by entries --axis 1 --at {','.join(map(str, range(4, 40, 4)))} -o '{{split}}.npz'")
    for part in range(10):
        (got,) = load_all(f"{part}.npz").values()
        assert got.layout == layout
        np.testing.assert_array_equal(got.dense, values * (np.arange(40) // 4 == part))
