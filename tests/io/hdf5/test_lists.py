"""Lists of unequal length in plain HDF5 and Zarr."""

import os
from datetime import datetime
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

COLUMNS = {
    "tokens": [[1, 2, 3], [], [4], [5, 6]],
    "absent": [[0.5], None, [], [1.5, 2.5]],
    "gaps": [[2**60 + 1, None], [], None, [0]],
    "words": [["a", "é"], [""], [], [None, "<NA>"]],
    "visits": [[datetime(2024, 1, 1, 6)], [], None, [datetime(1960, 5, 4), None]],
}


@pytest.fixture(autouse=True)
def table(cli):
    pq.write_table(pa.table(COLUMNS), "a.parquet")


def write_list(path, **parts):
    with h5py.File(path, "w") as file:
        group = file.create_group("tokens")
        group.attrs.update({"format": "list", "encoding-type": "list_array", "encoding-version": "0.1.0"})
        group.update(parts)


@pytest.mark.parametrize("options", ["", "--compress fast"])
@pytest.mark.parametrize("ending", ["h5", "zarr"])
def test_lists_follow_their_rows_through_a_tree(cli, ending, options):
    cli(f"convert a.parquet -o b.{ending} {options}")
    cli(f"take b.{ending} --index 3,1,2,0,3 -o c.{ending}")
    cli(f"convert c.{ending} -o d.parquet")
    assert pq.read_table("d.parquet").to_pydict() == pa.table(COLUMNS).take([3, 1, 2, 0, 3]).to_pydict()


def test_h5py_sees_elements_and_offsets(cli):
    cli("convert a.parquet -o b.h5")
    with h5py.File("b.h5") as file:
        assert file["tokens"].attrs["format"] == "list"
        assert {name: part[:].tolist() for name, part in file["tokens"].items()} == {
            "data": [1, 2, 3, 4, 5, 6],
            "indptr": [0, 3, 3, 4, 6],
        }
        assert file["absent/valid"][:].tolist() == [True, False, True, True]


def test_a_list_keeps_its_own_attributes(cli):
    write_list("a.h5", data=[7, 8, 9], indptr=np.uint32([0, 2, 3]))
    with h5py.File("a.h5", "a") as file:
        file["tokens"].attrs["vocabulary"] = "small"
    cli("slice a.h5 ::-1 -o b.h5")
    with h5py.File("b.h5") as file:
        assert (file["tokens/data"][:].tolist(), file["tokens"].attrs["vocabulary"]) == ([9, 7, 8], "small")


@pytest.mark.parametrize(
    "parts",
    [
        {"data": [1, 2]},
        {"data": [1, 2], "indptr": [0, 3]},
        {"data": [1, 2], "indptr": [0, 2, 1, 2]},
        {"data": [1, 2], "indptr": [0, 1, 2], "valid": [True]},
        {"data": [1, 2], "indptr": [0, 1, 2], "valid": [True, False]},
    ],
)
def test_parts_that_disagree_are_refused(cli, parts):
    write_list("a.h5", **parts)
    assert "tokens" in cli.refuses("convert a.h5 -o b.npz")


@pytest.mark.parametrize("ending", ["h5ad", "mat", "bsp.h5", "loom", "biom", "adata.zarr"])
def test_a_format_without_lists_refuses_them(cli, ending):
    assert "'tokens', which is made of lists" in cli.refuses(f"convert a.parquet:tokens -o b.{ending}")
    assert os.listdir() == ["a.parquet"]


def test_a_file_written_when_lists_were_new_opens_whole(cli):
    cli(f"convert '{Path(__file__).parents[2] / 'compatibility/files/lists.h5'}' -o b.parquet")
    assert pq.read_table("b.parquet").to_pydict() == {key: COLUMNS[key] for key in ("tokens", "absent")}
