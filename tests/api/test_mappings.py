"""What Python gives and takes beyond plain arrays: axes, gaps, lists and data frames."""

import pickle

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import tensorprep as tp

COLUMNS = {"id": [2**53 + 1, None, 5], "kind": ["a", "b", None], "x": [0.5, 1.5, 2.5], "tokens": [[1, 2], None, []]}
FRAMES = {
    "pandas": lambda: pa.table(COLUMNS).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "arrow": lambda: pa.table(COLUMNS),
}


def to_lists(arrays):
    return {
        key: [each.tolist() if isinstance(each, np.ndarray) else each for each in values.tolist()]
        for key, values in arrays.items()
    }


@pytest.mark.parametrize("library", FRAMES)
def test_a_data_frame_is_a_table(library, tmp_path):
    reversed_rows = tp.take(FRAMES[library](), index=[2, 1, 0])
    assert to_lists(reversed_rows) == {key: values[::-1] for key, values in COLUMNS.items()}
    tp.save(tp.slice(reversed_rows, "::-1"), tmp_path / "a.parquet")
    assert pl.read_parquet(tmp_path / "a.parquet").to_dict(as_series=False) == COLUMNS


def test_a_frame_of_numbers_is_also_a_matrix():
    frame = pd.DataFrame({"a": [1, 3], "b": [3.0, 1.0]})
    assert tp.normalize(frame, "sum").tolist() == [[0.25, 0.75], [0.75, 0.25]]
    assert to_lists(tp.take(frame, where="a > 1")) == {"a": [3], "b": [1.0]}


def test_a_series_keeps_its_gaps():
    assert tp.slice(pd.Series([2**60 + 1, None], dtype="Int64"), "::-1").tolist() == [None, 2**60 + 1]


@pytest.mark.parametrize(
    "pass_on", [lambda arrays: arrays, lambda arrays: arrays.copy(), lambda arrays: pickle.loads(pickle.dumps(arrays))]
)
def test_a_loaded_dict_keeps_its_axes(tmp_path, pass_on):
    kind = pd.Categorical(["lo", "hi", "lo"], ["lo", "hi"], ordered=True)
    data = anndata.AnnData(
        np.arange(9.0).reshape(3, 3), pd.DataFrame({"kind": kind}, list("abc")), pd.DataFrame(index=list("xyz"))
    )
    data.write_h5ad(tmp_path / "a.h5ad")
    arrays = pass_on(tp.load(tmp_path / "a.h5ad"))
    arrays["obs/n"] = np.arange(3)
    tp.save(tp.sort(arrays, ":obs/kind"), tmp_path / "b.h5ad")
    found = anndata.read_h5ad(tmp_path / "b.h5ad")
    assert found.to_df().to_dict("split") == data[[0, 2, 1]].to_df().to_dict("split")
    assert found.X.dtype == data.X.dtype
    assert (found.obs["n"].tolist(), found.obs["kind"].dtype) == ([0, 2, 1], kind.dtype)


@pytest.mark.parametrize("name", ["my --old-run.npz", "my --threads 2.npz"])
def test_an_error_leaves_a_file_name_as_it_is(tmp_path, name):
    with pytest.raises(tp.FileError, match=name):
        tp.load(tmp_path / name)


def test_an_error_leaves_a_value_as_it_is():
    with pytest.raises(tp.DataError, match="'a --index b' is not in `among`"):
        tp.take([1], names=np.array(["a --index b"]), among=np.array(["c"]))


@pytest.mark.parametrize("index", [[7, 3, 5], list("cab"), pd.Index([7, 3, 5], name="id")])
def test_the_index_of_a_frame_names_its_rows_and_is_no_feature(index):
    frame = pd.DataFrame({"a": [3.0, 6, 5], "b": [4.0, 8, 12]}, index)
    np.testing.assert_allclose(tp.normalize(frame, "l2"), [[0.6, 0.8], [0.6, 0.8], [5 / 13, 12 / 13]])
    assert tp.take(frame, names=np.array(index[1:2]))["a"].tolist() == [6]
    assert tp.take(frame, mask=(frame["a"] > 5)[::-1])["b"].tolist() == [8]
    assert tp.compute(frame, "c = y", with_={"y": frame["b"][::-1]})["c"].tolist() == [4, 8, 12]
    both = tp.slice({"features": frame, "y": frame["b"][::-1]}, "1:")
    assert (both["features"].tolist(), both["y"].tolist()) == ([[6, 8], [5, 12]], [8, 12])


def test_xarray_s_dims_and_coordinates_count():
    values = np.arange(9).reshape(3, 3)
    data = xr.Dataset({"v": (("time", "site"), values), "w": (("site", "time"), values)}, {"time": [10, 20, 30]})
    found = tp.take(data, names=[30], axis="time")
    for key, expected in data.sel(time=[30]).variables.items():
        np.testing.assert_array_equal(found[key], expected)
    a = xr.DataArray([1.0, 2], coords={"k": ["a", "b"]})
    assert tp.compute({"a": a, "b": a[::-1]}, "c = a - b")["c"].tolist() == [0, 0]


def test_polars_categoricals_and_lists_with_gaps_are_taken(tmp_path):
    frame = pl.DataFrame({"c": ["b", "a"], "w": [["a", None], ["b"]]}, schema_overrides={"c": pl.Enum(["b", "a"])})
    tp.save(tp.sort(frame, ":c"), tmp_path / "a.parquet")
    assert pl.read_parquet(tmp_path / "a.parquet").rows() == frame.rows()
