"""The files in files/ were written when their format was new, from the values here. Never write them again."""

import json
import shutil
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from npz_files import LAYOUTS, load_all
from numpy.testing import assert_array_equal

FILES = Path(__file__).with_name("files")
GAPS = {
    "big": [2**60 + 1, None, -3],
    "small": [1, 2, None],
    "flag": [None, True, False],
    "real": [0.5, None, 2.0],
    "word": ["<NA>", None, ""],
    "tokens": [[1, None], None, []],
    "tags": [["a", "é"], [], [None]],
}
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
    "several-3-checksums.zarr.zip": EVERYTHING,
    "matrix.mtx": {"x": ("coo", MATRIX)},
    "cube.tns": {"x": ("coo", CUBE)},
    "matrix.bsp.h5": {"x": ("csc", MATRIX)},
}


@pytest.mark.parametrize("name", CONTENTS)
def test_a_stored_file_opens_whole(cli, name):
    cli(f"convert '{FILES / name}' -o out.npz")
    found = load_all("out.npz")
    assert found.keys() == CONTENTS[name].keys()
    for key, (layout, values) in CONTENTS[name].items():
        assert found[key].layout == layout
        assert_array_equal(found[key].dense, values, strict=True)


@pytest.mark.parametrize("name", ["axes-1.npz", "axes-1.h5", "axes-1.safetensors", "axes-1.zarr.zip"])
def test_stored_axis_labels_keep_an_id_map_apart(cli, name):
    """Written by remap-ids from item = [30, 10, 20], so the map is as long as the rows."""
    path = FILES / name
    arrays = json.loads(cli(f"info '{path}' --json").out)["arrays"]
    assert {array["key"]: array["axes"] for array in arrays}["item_ids"] == ["item_ids"]
    cli(f"slice '{path}' ::-1 -o out.npz")
    found = np.load("out.npz")
    assert found["item_ids"].tolist() == [10, 20, 30]
    assert found["item_ids"][found["item"]].tolist() == [20, 10, 30]


def test_narrow_floats_that_were_piped_into_a_file_are_read(cli):
    """Written by cast -o -, from MATRIX."""
    path = FILES / "piped-bfloat16.npz"
    assert "bfloat16" in cli(f"info '{path}'").out
    cli(f"cast '{path}' --dtype int16 -o out.npy")
    assert_array_equal(np.load("out.npy"), MATRIX, strict=True)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_record_still_tells_what_is_fresh(cli, monkeypatch, version):
    monkeypatch.setattr("tensorprep.pipeline.tasks.freshness.__version__", "0.1.0")
    shutil.copytree(FILES / f"record-{version}", ".", dirs_exist_ok=True)
    Path("journal").rename(".tensorprep")
    cli("run p.yaml --check")
    np.save("in.npy", np.load("in.npy") + 1)
    cli("run p.yaml --check", code=1)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_record_tells_what_is_no_longer_made(cli, version):
    shutil.copytree(FILES / f"record-{version}", ".", dirs_exist_ok=True)
    Path("journal").rename(".tensorprep")
    Path("p.yaml").write_text("jobs: {use: {input: result.npy, output: o.npy}}")
    assert "left from an earlier run" in cli.refuses("run p.yaml")


def describe(cli, name):
    return {array["key"]: array for array in json.loads(cli(f"info '{FILES / name}' --json").out)["arrays"]}


def test_anndata_columns_stored_by_version_1_have_their_gaps_and_categories(cli):
    cli(f"convert '{FILES / 'anndata-1.npz'}' -o out.h5ad")
    found = anndata.read_h5ad("out.h5ad")
    expected = {
        "n": pd.array([2**60 + 1, None, 3], "Int64"),
        "ok": pd.array([True, None, False], "boolean"),
        "kind": pd.Categorical(["b", None, "a"], ["b", "a", "z"], ordered=True),
        "dose": pd.Categorical([5, None, 1]),
    }
    pd.testing.assert_frame_equal(
        found.obs, pd.DataFrame(expected, index=list("pqr")), check_index_type=False, check_categorical=False
    )
    assert found.obs["kind"].cat.categories.tolist() == ["b", "a", "z"]
    cli(f"slice '{FILES / 'anndata-1.npz'}' ::-1 -o out.npz")
    assert np.load("out.npz")["obs/n/values"].tolist() == [3, 0, 2**60 + 1]
    assert np.load("out.npz")["uns/w"].tolist() == [0, 1, 2]


def test_numbers_packed_by_version_1_are_unpacked(cli):
    """Stored as [2, -1, 6], with a scale_factor of 0.5 and a _FillValue of -1."""
    cli(f"convert '{FILES / 'packed-1.npz'}' -o out.npy")
    assert_array_equal(np.load("out.npy"), [1, np.nan, 3])


def test_a_graph_stored_by_version_1_runs_over_its_map(cli):
    """Made from the edges b-a, c-b, a-c and d-a of the years 1 to 4, so it has as many edges as nodes."""
    arrays = describe(cli, "graph-1.npz")
    assert arrays["adj"]["axes"] == ["source_ids", "source_ids"]
    assert arrays["source_ids"]["axes"] == ["source_ids"]
    cli(f"subgraph '{FILES / 'graph-1.npz'}' --index 3,0,1 -o out.npz")
    found = np.load("out.npz")
    names = found["source_ids"]
    edges = zip(names[found["adj/row"]], names[found["adj/col"]], found["year"], strict=True)
    assert sorted(edges) == [("b", "a", 1), ("d", "a", 4)]


def test_an_edge_list_stored_by_version_1_has_ends(cli):
    assert describe(cli, "edges-1.npz")["x"]["axes"] == ["ends", "edges"]


@pytest.mark.parametrize("name", ["axes-2.npz", "axes-2.h5", "axes-2.zarr.zip", "axes-2-piped.npz"])
def test_gaps_and_lists_stored_by_version_2_are_read_exactly(cli, name):
    cli(f"convert '{FILES / name}' -o out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == GAPS


def test_gaps_stored_in_safetensors_by_version_2_are_read_exactly(cli):
    cli(f"convert '{FILES / 'axes-2.safetensors'}' -o out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {key: GAPS[key] for key in ("big", "small", "flag", "real")}


def test_a_stored_matrix_has_its_header_outside_the_comment(cli):
    """Converted from a CSV with the header c0 to c5999, a row of 0 to 5999 and a row of their negatives."""
    cli(f"take '{FILES / 'axes-2-large.npz'}' --where 'c5999 > 0' -o out.csv")
    assert pd.read_csv("out.csv").to_dict("list") == {f"c{number}": [number] for number in range(6000)}


@pytest.fixture
def upgraded(cli):
    """A folder in which 0.1.0 has run p.yaml. That doubled or rolled [1, 2, 3] in each file, in place."""
    shutil.copytree(FILES / "record-in-place", ".", dirs_exist_ok=True)
    Path("journal").rename(".tensorprep")


def assert_applied_once():
    for name in ("whole", "part-0", "part-1"):
        assert np.load(f"{name}.npy").tolist() == [2, 4, 6]
    assert np.load("both.npz")["x"].tolist() == [2, 4, 6]
    assert np.load("rolled.npy").tolist() == [2, 3, 1]


@pytest.mark.parametrize("options", ["", "--jobs 2"])
def test_an_upgrade_reruns_all_but_the_in_place_tasks(cli, upgraded, options):
    cli("run p.yaml --dry-run")
    for expected in ({"other-key", "order"}, set()):
        cli(f"run p.yaml --report report.json {options}")
        tasks = json.loads(Path("report.json").read_text())["tasks"]
        assert {task["name"] for task in tasks if task["status"] == "ran"} == expected
        assert_applied_once()
    cli("run p.yaml --check")


def test_after_an_upgrade_a_changed_file_is_worked_on_only_if_forced(cli, upgraded):
    np.save("whole.npy", [5, 6, 7])
    assert "--force" in cli.refuses("run p.yaml")
    cli("run p.yaml --force")
    assert np.load("whole.npy").tolist() == [10, 12, 14]


def test_steps_edited_for_an_upgrade_are_not_applied_again_unless_forced(cli, upgraded):
    Path("p.yaml").write_text(Path("p.yaml").read_text().replace("x * 2", "2 * x"))
    assert "--force" in cli.refuses("run p.yaml --keep-going")
    assert_applied_once()
    cli("run p.yaml --force")
    assert np.load("whole.npy").tolist() == [4, 8, 12]


POINTS = np.array([[0.5, 0], [1.5, 0], [4.5, 0], [9.5, 0]])


def test_stored_components_still_project_and_stay_beside_the_scores(cli):
    """Written by pca of POINTS."""
    np.save("new.npy", POINTS + 1)
    cli(f"pca new.npy --fit '{FILES / 'fit-pca.npz'}' -o new-scores.npy")
    cli(f"convert '{FILES / 'auxiliary.npz'}' -o scores.npy")
    assert_array_equal(np.load("scores.npy"), POINTS[:, :1] - 4)
    assert_array_equal(np.load("new-scores.npy"), POINTS[:, :1] - 3)


def test_neighbours_stored_in_parquet_follow_their_rows(cli):
    """Written by neighbors of POINTS, as 1, 0, 1 and 2."""
    cli(f"slice '{FILES / 'own-rows.parquet'}' ::-1 -o out.npz")
    assert np.load("out.npz")["neighbors"].ravel().tolist() == [1, 2, 3, 2]
