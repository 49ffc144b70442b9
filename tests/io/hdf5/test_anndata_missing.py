"""A column of AnnData with missing values is one array, in HDF5 and in Zarr."""

import json
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from hdf5_files import counts, read_anndata, write_anndata
from numpy.testing import assert_array_equal

CELLS = list("abcd")
NULLABLE = {
    "big": pd.array([2**60 + 1, None, 0, -3], "Int64"),
    "small": pd.array([None, 200, 0, 1], "UInt8"),
    "whole": pd.array([1, 2, 3, 4], "Int32"),
    "flag": pd.array([True, False, None, False], "boolean"),
    "word": pd.array(["<NA>", None, "", "é"], "string"),
}
CATEGORICAL = {
    "kind": pd.Categorical(["<NA>", "", None, "T"], ["T", "", "<NA>", "unused"]),
    "dose": pd.Categorical([5, 0, None, 5], [5, 0, 9], ordered=True),
    "share": pd.Categorical([0.5, None, 0.0, 0.5]),
    "answer": pd.Categorical([False, None, True, False]),
    "unknown": pd.Categorical([None] * 4, pd.Index([], dtype=object)),
}
OBS = pd.DataFrame(NULLABLE | CATEGORICAL, CELLS)


@pytest.fixture(autouse=True)
def data(cli):
    return write_anndata(anndata.AnnData(counts(4, 2), OBS.copy()), "a.h5ad")


def test_each_column_is_listed_once(cli):
    keys = [array["key"] for array in json.loads(cli("info a.h5ad --json").out)["arrays"]]
    assert {key for key in keys if key.startswith("obs/")} == {f"obs/{name}" for name in [*OBS, "_index"]}


@pytest.mark.parametrize("between", ["b.h5ad", "b.zarr", "b.npz"])
def test_gaps_follow_their_rows(cli, between):
    cli(f"take a.h5ad --index 3,2,1,0 -o {between}")
    cli(f"take {between} --index 1,3,2 -o c.h5ad")
    # An npz does not record which of pandas 3's two string types the index has.
    pd.testing.assert_frame_equal(read_anndata("c.h5ad").obs, OBS.iloc[[2, 0, 1]], check_index_type=between != "b.npz")


def test_anndata_reads_the_gaps_in_zarr(cli):
    cli("take a.h5ad --index 2,1,0 -o b.zarr")
    pd.testing.assert_frame_equal(anndata.read_zarr("b.zarr").obs, OBS.iloc[[2, 1, 0]])


@pytest.mark.parametrize("name", ["big", "small", "dose", "share"])
def test_a_gap_is_not_zero(cli, name):
    cli(f"take a.h5ad --where 'obs/{name} == 0' -o b.h5ad")
    assert list(read_anndata("b.h5ad").obs_names) == list(OBS.index[(OBS[name] == 0).fillna(False)])


def test_a_statistic_passes_over_gaps(cli):
    cli("reduce a.h5ad:obs/small mean --axis 0 -o mean.npy")
    assert np.load("mean.npy") == OBS["small"].mean()


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("small/mask", OBS["small"].isna()),
        ("small/values", OBS["small"].fillna(0).to_numpy(int)),
        ("dose/mask", OBS["dose"].isna()),
        ("dose/codes", OBS["dose"].cat.codes),
        ("dose/categories", [5, 0, 9]),
        ("kind/codes", OBS["kind"].cat.codes),
    ],
)
def test_the_parts_of_a_column_can_be_addressed(cli, key, expected):
    cli(f"convert a.h5ad:obs/{key} -o part.npy")
    assert_array_equal(np.load("part.npy"), expected)


def test_joined_files_keep_their_gaps_and_gain_categories(cli):
    other = OBS.assign(dose=pd.Categorical([7, None, 7, 5])).set_axis(list("efgh"))
    write_anndata(anndata.AnnData(counts(4, 2), other), "b.h5ad")
    cli("concat a.h5ad b.h5ad -o c.h5ad")
    result, expected = read_anndata("c.h5ad").obs, pd.concat([OBS, other])
    pd.testing.assert_frame_equal(result.drop(columns="dose"), expected.drop(columns="dose"))
    assert result["dose"].astype("Int64").tolist() == [5, 0, pd.NA, 5, 7, pd.NA, 7, 5]


@pytest.mark.parametrize("table", ["t.parquet", "t.csv"])
def test_a_loaded_column_with_gaps_is_nullable(cli, table):
    columns = OBS[["big", "flag"]].reset_index(drop=True).add_prefix("new_")
    columns.to_parquet("t.parquet")
    columns.to_csv("t.csv", index=False)
    loads = ", ".join(f"obs/{name}: '{table}:{name}'" for name in columns)
    Path("p.yaml").write_text(f"input: a.h5ad\nsteps:\n  - load: {{{loads}}}\noutput: b.h5ad")
    cli("run p.yaml")
    pd.testing.assert_frame_equal(read_anndata("b.h5ad").obs[list(columns)], columns.set_axis(CELLS))


@pytest.mark.parametrize("between", ["b.h5ad", "b.zarr"])
def test_missing_floats_are_still_missing_when_read_again(cli, between):
    cli(f"cast a.h5ad --key obs/small --dtype float64 -o {between}")
    cli(f"reduce {between}:obs/small mean --axis 0 -o mean.npy")
    assert np.load("mean.npy") == OBS["small"].mean()


def test_the_gaps_of_a_matrix_are_nan_unless_that_would_round(cli):
    Path("m.csv").write_text("cell,g,h\na,1,\nb,3,4\n")
    cli("convert m.csv -o m.h5ad")
    assert_array_equal(read_anndata("m.h5ad").X, [[1, np.nan], [3, 4]])
    Path("m.csv").write_text(f"cell,g,h\na,1,\nb,3,{2**60 + 1}\n")
    assert "round" in cli.refuses("convert m.csv -o m.h5ad")


def test_arrays_called_values_and_mask_stay_apart(cli):
    np.savez("m.npz", X=counts(2, 2), **{"uns/pair/values": [1, 2], "uns/pair/mask": [True, False]})
    cli("convert m.npz -o m.h5ad")
    assert read_anndata("m.h5ad").uns["pair"]["values"].tolist() == [1, 2]


def test_a_mask_of_another_length_is_refused(cli):
    with h5py.File("a.h5ad", "a") as file:
        del file["obs/big/mask"]
        file["obs/big/mask"] = [True]
    assert "'obs/big' cannot be read: its values are" in cli.refuses("slice a.h5ad 0:2 -o b.h5ad")
