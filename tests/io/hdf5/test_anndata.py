import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from hdf5_files import (
    assert_same_anndata,
    counts,
    dense,
    read_anndata,
    rich_anndata,
    subset,
    write_anndata,
    write_parts,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

pytestmark = pytest.mark.filterwarnings("ignore:.*names are not unique")


@pytest.fixture
def data(cli):
    return write_anndata(rich_anndata(), "a.h5ad")


@pytest.mark.parametrize("options", ["", "--compress small", "--index-dtype int64", "--memory 1M"])
def test_a_copy_is_equal(cli, data, options):
    assert cli(f"convert a.h5ad -o b.h5ad {options}").err == ""
    copy = read_anndata("b.h5ad")
    assert_same_anndata(copy, data)
    assert copy.uns.keys() == data.uns.keys()
    assert (copy.uns["title"], copy.uns["none"], copy.uns["empty"], copy.uns["deep"]) == ("t", None, {}, {"k": 3})
    assert copy.uns["ranks"].tolist() == [("a", 1.0), ("longer", 2.0)]


@settings(max_examples=8)
@given(positions=st.lists(st.integers(0, 6), min_size=1, max_size=9), genes=st.booleans())
def test_every_aligned_array_follows_a_selection(cli, data, positions, genes):
    np.save("index.npy", positions)
    cli(f"take a.h5ad --index index.npy --axis {'genes' if genes else 'cells'} -o b.h5ad")
    result = read_anndata("b.h5ad")
    assert_same_anndata(result, subset(data, (slice(None), positions) if genes else positions))
    assert len(result.uns["per_cell"]) == data.n_obs


@pytest.mark.parametrize(
    ("command", "index"),
    [
        ("slice a.h5ad '2:9:3, 1:4'", np.s_[2:9:3, 1:4]),
        ("slice a.h5ad 0:0", np.s_[0:0]),
        ("take a.h5ad --where 'obs/kind == B'", np.s_[1::4]),
        ("take a.h5ad --where 'ismissing(obs/kind)'", np.s_[2::4]),
        ("take a.h5ad --where 'obs/batch == 10'", np.s_[1::3]),
        ("take a.h5ad --axis genes --names gene5,gene0", np.s_[:, [5, 0]]),
    ],
)
def test_ways_to_select(cli, data, command, index):
    cli(f"{command} -o b.h5ad")
    assert_same_anndata(read_anndata("b.h5ad"), subset(data, index))


def test_split_by_a_categorical(cli, data):
    cli("split a.h5ad --fractions 0.5,0.5 --seed 1 --stratify :obs/grade -o {split}.h5ad")
    train = read_anndata("train.h5ad")
    assert train.obs["grade"].value_counts().tolist() == [3, 3]
    assert_same_anndata(train, subset(data, list(train.obs_names)))


def test_columns_added_dropped_and_renamed(cli, data):
    cli("reduce a.h5ad sum --axis genes --as obs/total -o a.h5ad")
    cli("drop a.h5ad obs/depth obs/age raw/X -o a.h5ad")
    cli("rename a.h5ad obs/grade=obs/level obs/barcode=obs/id obs/dose=obs/mg -o a.h5ad")
    result = read_anndata("a.h5ad")
    expected = data.obs.drop(columns=["depth", "age"]).rename(columns={"grade": "level", "dose": "mg"})
    expected = expected.assign(total=dense(data.X).sum(axis=1)).rename_axis("id")
    pd.testing.assert_frame_equal(result.obs, expected, check_like=True)
    assert list(result.obs)[:3] == ["kind", "blank", "batch"]
    assert result.raw is None


def test_a_result_outside_the_groups_goes_where_its_axes_say(cli, data):
    assert "logs as layers/logs" in cli("map a.h5ad log1p --as logs -o b.h5ad").err
    np.testing.assert_allclose(dense(read_anndata("b.h5ad").layers["logs"]), np.log1p(dense(data.X)), rtol=1e-6)
    cli("reduce a.h5ad count --axis cells --as seen -o b.h5ad")
    assert read_anndata("b.h5ad").var["seen"].tolist() == (dense(data.X) != 0).sum(axis=0).tolist()


def test_a_nullable_column_that_is_cast_keeps_its_gaps(cli, data):
    cli("cast a.h5ad --key obs/treated --dtype int8 -o b.h5ad")
    pd.testing.assert_series_equal(read_anndata("b.h5ad").obs["treated"], data.obs["treated"].astype("Int8"))
    cli("cast a.h5ad --key obs/treated --dtype float32 -o b.h5ad")
    pd.testing.assert_series_equal(read_anndata("b.h5ad").obs["treated"], data.obs["treated"].astype("float32"))


def test_one_key_is_updated_and_the_rest_kept(cli, data):
    cli("map a.h5ad:X log1p -o a.h5ad:layers/logs")
    cli("convert a.h5ad:obs/kind -o a.h5ad:obs/again")
    data.layers["logs"], data.obs["again"] = data.X.log1p(), data.obs["kind"]
    assert_same_anndata(read_anndata("a.h5ad"), data)
    assert "number of cells" in cli.refuses("slice a.h5ad:X 0:3 -o a.h5ad:X")
    assert_same_anndata(read_anndata("a.h5ad"), data)


def test_misaligned_arrays_are_refused(cli):
    write_anndata(rich_anndata(5, 5), "square.h5ad")
    assert "genes in the place of cells" in cli.refuses("transpose square.h5ad -o b.h5ad")
    assert "must be cells x genes" in cli.refuses("reshape square.h5ad --key layers/full --shape 25 -o b.h5ad")
    assert "plain HDF5" in cli("reshape square.h5ad --shape 25 -o b.h5").err
    np.savez("bad.npz", X=np.ones((3, 2)), **{"obs/wide": np.ones((3, 2))})
    assert "obsm" in cli.refuses("convert bad.npz -o b.h5ad")
    np.savez("two.npz", a=np.ones((3, 2)), b=np.ones((3, 2)))
    assert "rename KEY=X" in cli.refuses("convert two.npz -o b.h5ad")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_a_lone_matrix_becomes_x(cli, layout):
    sparse.save_npz("m.npz", sparse.csr_matrix(counts(11, 3)).asformat(layout))
    assert ("written as csr" in cli("convert m.npz -o m.h5ad").err) == (layout == "coo")
    assert_same_anndata(read_anndata("m.h5ad"), anndata.AnnData(counts(11, 3)))


def test_the_arrays_of_an_npz_find_their_places(cli):
    named = {"obs/_index": np.array(["a", "b", "ç"]), "var/kind": np.array([b"p", b"q"]), "obsm/xy": np.eye(3)}
    np.savez("m.npz", X=counts(3, 2), labels=np.arange(3), odd=np.arange(5), rate=np.float64(2), **named)
    assert "odd as uns/odd" in cli("convert m.npz -o m.h5ad").err
    result = read_anndata("m.h5ad")
    assert result.obs["labels"].to_dict() == {"a": 0, "b": 1, "ç": 2}
    assert result.var["kind"].to_dict() == {"0": "p", "1": "q"}
    assert (result.uns["odd"].tolist(), result.uns["rate"], result.obsm["xy"].shape) == ([0, 1, 2, 3, 4], 2, (3, 3))


@pytest.mark.parametrize("between", ["a.npz", "a.zarr"])
def test_through_another_format_and_back(cli, data, between):
    cli(f"convert a.h5ad -o {between}")
    cli(f"slice {between} ::-1 -o b.h5ad")
    assert_same_anndata(read_anndata("b.h5ad"), subset(data, np.s_[::-1]))


def test_a_file_without_x(cli):
    data = write_anndata(anndata.AnnData(obs=pd.DataFrame({"n": [4, 5, 6]}, list("abc"))), "a.h5ad")
    cli("take a.h5ad --index 2,0 -o b.h5ad")
    pd.testing.assert_frame_equal(read_anndata("b.h5ad").obs, data.obs.iloc[[2, 0]])


def test_version_0_6(cli):
    with h5py.File("old.h5ad", "w") as file:
        file["X"] = counts(3, 2)
        file["obs"] = np.array([("a", 1), ("b", -1), ("c", 0)], [("index", "S1"), ("kind", "i1")])
        file["var"] = file["raw.var"] = np.array([("g",), ("h",)], [("index", "S1")])
        file["obsm"] = np.array([([row, -row],) for row in range(3)], [("pca", "f4", 2)])
        file["uns/kind_categories"], file["uns/method"] = np.array([b"T", b"B"]), np.array([b"umap"])
        for path, matrix in {"raw.X": counts(3, 2, 1), "uns/neighbors/distances": counts(3, 3)}.items():
            write_parts(file.create_group(path), sparse.csr_matrix(matrix))
            file[path].attrs.update({"h5sparse_format": "csr", "h5sparse_shape": matrix.shape})
    assert "before 0.8" in cli("take old.h5ad --index 2,1 -o new.h5ad").err
    with pytest.warns(FutureWarning, match="Moving element"):
        result, old = read_anndata("new.h5ad"), anndata.read_h5ad("old.h5ad")
    assert_same_anndata(result, subset(old, [2, 1]))
    assert result.uns["method"] == "umap"


def test_version_0_7(cli):
    with h5py.File("old.h5ad", "w") as file:
        file["X"], file["obs/kind"] = counts(3, 2), np.array([1, -1, 0], np.int8)
        file["obs/_index"], file["var/_index"], file["obs/__categories/kind"] = list("abc"), list("gh"), list("TB")
        file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
        file["obs/__categories/kind"].attrs["ordered"] = True
        for table, order in {"obs": ["kind"], "var": []}.items():
            encoding = {"encoding-type": "dataframe", "encoding-version": "0.1.0"}
            file[table].attrs.update({**encoding, "_index": "_index", "column-order": order})
    cli("take old.h5ad --index 1,0 -o new.h5ad")
    expected = pd.Categorical([None, "B"], ["T", "B"], ordered=True)
    pd.testing.assert_frame_equal(read_anndata("new.h5ad").obs, pd.DataFrame({"kind": expected}, ["b", "a"]))


def test_an_unknown_element_is_kept_until_it_would_be_out_of_step(cli, data):
    with h5py.File("a.h5ad", "a") as file:
        file["obsm/ragged/node0"] = np.arange(30)
        file["obsm/ragged"].attrs.update({"encoding-type": "awkward-array", "length": 12})
    cli("slice a.h5ad ':, 0:2' -o b.h5ad")
    with h5py.File("b.h5ad") as file:
        assert (len(file["obsm/ragged/node0"]), file["obsm/ragged"].attrs["length"]) == (30, 12)
    assert "cannot follow" in cli.refuses("shuffle a.h5ad --seed 1 -o b.h5ad")
    cli("drop a.h5ad obsm/ragged -o b.h5ad")
    assert "ragged" not in read_anndata("b.h5ad").obsm


def test_a_code_without_a_category_is_refused(cli, data):
    with h5py.File("a.h5ad", "a") as file:
        file["obs/kind/codes"][1] = 4
    assert "obs/kind: there is a code 4" in cli.refuses("slice a.h5ad 0:5 -o b.h5ad")


def test_thousands_of_columns(cli):
    np.savez("m.npz", X=np.ones((1, 1)), **{f"obs/c{number}": np.ones(1) for number in range(4200)})
    cli("convert m.npz -o m.h5ad")
    with h5py.File("m.h5ad") as file:
        assert len(file["obs"].attrs["column-order"]) == 4200
