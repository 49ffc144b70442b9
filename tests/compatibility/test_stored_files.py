"""The files in files/ were written when their format was new, from the values here. Never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from npz_files import LAYOUTS, load_all
from numpy.testing import assert_array_equal

MATRIX = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 4, 0]], np.int16)
CUBE = MATRIX.reshape(3, 2, 2).astype(np.float16)
EVERYTHING = {layout: (layout, MATRIX) for layout in LAYOUTS} | {
    "cube": ("coo", CUBE),
    "names": ("dense", np.array(["a", "é", "c"])),
}
CONTENTS = {
    "several.npz": EVERYTHING,
    "several-compressed.npz": EVERYTHING,
    "several.h5": EVERYTHING,
    "several-compressed.h5": EVERYTHING,
    "lone-csr.npz": {"csr": ("csr", MATRIX)},
    "lone-row-sparse.npz": {"row_sparse": ("row_sparse", MATRIX)},
    "lone-cube.npz": {"cube": ("coo", CUBE)},
    "several-2.zarr.zip": EVERYTHING,
    "several-3.zarr.zip": EVERYTHING,
    "matrix.mtx": {"x": ("coo", MATRIX)},
    "cube.tns": {"x": ("coo", CUBE)},
    "matrix.bsp.h5": {"x": ("csc", MATRIX)},
}


@pytest.mark.parametrize("name", CONTENTS)
def test_a_stored_file_opens_whole(cli, name):
    cli(f"convert '{Path(__file__).with_name('files') / name}' -o out.npz")
    found = load_all("out.npz")
    assert found.keys() == CONTENTS[name].keys()
    for key, (layout, values) in CONTENTS[name].items():
        assert found[key].layout == layout
        assert_array_equal(found[key].dense, values, strict=True)


@pytest.mark.parametrize("name", ["axes-1.npz", "axes-1.h5", "axes-1.safetensors", "axes-1.zarr.zip"])
def test_stored_axis_labels_keep_an_id_map_apart(cli, name):
    """Written by remap-ids from item = [30, 10, 20], so the map is as long as the rows."""
    path = Path(__file__).with_name("files") / name
    arrays = json.loads(cli(f"info '{path}' --json").out)["arrays"]
    assert {array["key"]: array["axes"] for array in arrays}["item_ids"] == ["item_ids"]
    cli(f"slice '{path}' ::-1 -o out.npz")
    found = np.load("out.npz")
    assert found["item_ids"].tolist() == [10, 20, 30]
    assert found["item_ids"][found["item"]].tolist() == [20, 10, 30]


def test_narrow_floats_that_were_piped_into_a_file_are_read(cli):
    """Written by cast -o -, from MATRIX."""
    path = Path(__file__).with_name("files") / "piped-bfloat16.npz"
    assert "bfloat16" in cli(f"info '{path}'").out
    cli(f"cast '{path}' --dtype int16 -o out.npy")
    assert_array_equal(np.load("out.npy"), MATRIX, strict=True)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_record_still_tells_what_is_fresh(cli, monkeypatch, version):
    monkeypatch.setattr("tensorprep.pipeline.tasks.freshness.__version__", "0.1.0")
    shutil.copytree(Path(__file__).with_name("files") / f"record-{version}", ".", dirs_exist_ok=True)
    Path("journal").rename(".tensorprep")
    cli("run p.yaml --check")
    np.save("in.npy", np.load("in.npy") + 1)
    cli("run p.yaml --check", code=1)
