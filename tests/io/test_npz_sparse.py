"""Sparse arrays in npz files, against SciPy and the layouts of other tools."""

import npz_files
import numpy as np
import pytest
import scipy.sparse


def random_dense(*shape, dtype=np.float32):
    rng = np.random.default_rng(0)
    return (rng.integers(1, 9, shape) * (rng.random(shape) < 0.3)).astype(dtype)


def csr_parts(dense, prefix=""):
    matrix = scipy.sparse.csr_array(dense)
    return {prefix + name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}


def skip_if_scipy_cannot_load(shape):
    if len(shape) != 2 and np.lib.NumpyVersion(scipy.__version__) < "1.17.0":
        pytest.skip("SciPy before 1.17 saves and loads only COO of two axes")


MATRIX = random_dense(6, 8)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("dense", [MATRIX, MATRIX.T != 0, np.zeros((4, 6), np.complex64)], ids=["wide", "tall", "zero"])
@pytest.mark.parametrize(
    ("stored", "written"), [("csr", "csr"), ("csc", "csc"), ("coo", "coo"), ("bsr", "csr"), ("dia", "coo")]
)
def test_every_scipy_format_is_read_and_scipy_reads_the_result(cli, stored, written, dense, compressed):
    matrix = scipy.sparse.coo_array(dense)
    scipy.sparse.save_npz("in.npz", matrix.tobsr((2, 2)) if stored == "bsr" else matrix.asformat(stored), compressed)
    cli("convert in.npz -o out.npz")
    result = scipy.sparse.load_npz("out.npz")
    assert result.format == written
    np.testing.assert_array_equal(result.toarray(), dense, strict=True)


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
def test_an_array_stays_an_array_and_a_matrix_a_matrix(cli, kind):
    scipy.sparse.save_npz("in.npz", kind(MATRIX))
    cli("slice in.npz 1: -o out.npz")
    assert type(scipy.sparse.load_npz("out.npz")) is kind


@pytest.mark.parametrize(("layout", "shape"), [("coo", (9,)), ("csr", (9,)), ("coo", (3, 4, 5)), ("coo", (2, 3, 1, 4))])
def test_other_ranks_are_read_and_scipy_reads_the_result(cli, layout, shape):
    skip_if_scipy_cannot_load(shape)
    dense = random_dense(*shape)
    scipy.sparse.save_npz("in.npz", scipy.sparse.coo_array(dense).asformat(layout))
    cli("convert in.npz -o out.npz")
    np.testing.assert_array_equal(scipy.sparse.load_npz("out.npz").toarray(), dense, strict=True)


@pytest.mark.parametrize("shape", [(9,), (6, 8), (3, 4, 5)])
def test_pydata_coo_is_read(cli, shape):
    skip_if_scipy_cannot_load(shape)
    dense = random_dense(*shape)
    np.savez("in.npz", data=dense[dense != 0], coords=np.nonzero(dense), shape=shape, fill_value=np.float32(0))
    cli("convert in.npz -o out.npz")
    np.testing.assert_array_equal(scipy.sparse.load_npz("out.npz").toarray(), dense, strict=True)


@pytest.mark.parametrize(
    ("shape", "axes"), [((6, 8), [0]), ((6, 8), [1]), ((3, 4, 5), [1]), ((3, 4, 5), [2]), ((3, 4, 5), [0, 2])]
)
def test_pydata_gcxs_is_read(cli, shape, axes):
    skip_if_scipy_cannot_load(shape)
    dense = random_dense(*shape)
    rows = np.moveaxis(dense, axes, range(len(axes))).reshape(np.prod([shape[axis] for axis in axes]), -1)
    np.savez("in.npz", **csr_parts(rows) | {"shape": shape}, compressed_axes=axes, fill_value=0.0)
    cli("convert in.npz -o out.npz")
    np.testing.assert_array_equal(scipy.sparse.load_npz("out.npz").toarray(), dense, strict=True)


def test_pydata_gcxs_of_one_axis_has_pickles_where_it_has_nothing_to_say(cli):
    np.savez("in.npz", data=[5, 6], indices=[1, 3], indptr=(), compressed_axes=None, shape=[4], fill_value=0)
    cli("to-dense in.npz -o out.npy")
    assert np.load("out.npy").tolist() == [0, 5, 0, 6]


@pytest.mark.parametrize("fill", [1.0, np.nan])
def test_a_fill_value_other_than_zero_is_refused_by_name(cli, fill):
    np.savez("in.npz", data=[5.0], coords=[[1], [2]], shape=[2, 3], fill_value=fill)
    assert f"fill_value is {fill}" in cli.refuses("to-dense in.npz -o out.npy")
    cli("from-parts --layout coo --data in.npz:data --indices in.npz:coords --shape 2,3 -o out.npz")
    assert scipy.sparse.load_npz("out.npz").toarray().tolist() == [[0, 0, 0], [0, 0, 5]]


@pytest.mark.parametrize("prefixes", [("adj_", "attr_"), ("adj.", "attr."), ("adj_", "attr.")])
def test_the_parts_of_a_graph_keep_their_spelling(cli, prefixes):
    adj, attr = prefixes
    members = csr_parts(MATRIX[:, :6], adj) | csr_parts(MATRIX, attr) | {"labels": np.arange(6)}
    expected = members | csr_parts(MATRIX[1:], attr)
    np.savez("in.npz", **members)
    cli("slice in.npz 1: --key attr -o out.npz")
    with np.load("out.npz") as written:
        assert set(written) == set(members)
        for name in written:
            np.testing.assert_array_equal(written[name], expected[name])


def test_only_csr_is_spelt_without_a_format(cli):
    np.savez("in.npz", **csr_parts(MATRIX, "adj_"), labels=np.arange(6))
    cli("to-csc in.npz --key adj -o out.npz")
    assert npz_files.load("out.npz", "adj").layout == "csc"


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "row_sparse"])
def test_a_name_survives_alone_and_beside_other_arrays(cli, layout):
    npz_files.save("in.npz", **{"deep/adj": npz_files.members(MATRIX, layout), "labels": np.arange(6)})
    cli("convert in.npz:deep/adj -o alone.npz")
    assert np.load("alone.npz")["_key"] == "deep/adj"
    cli("convert in.npz:labels -o alone.npz:more")
    found = npz_files.load_all("alone.npz")
    assert (set(found), found["deep/adj"].layout) == ({"deep/adj", "more"}, layout)
    np.testing.assert_array_equal(found["deep/adj"].dense, MATRIX)


def test_a_part_can_be_read_by_itself(cli):
    scipy.sparse.save_npz("in.npz", scipy.sparse.csr_array(MATRIX))
    cli("convert in.npz:indptr -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), csr_parts(MATRIX)["indptr"])


@pytest.mark.parametrize("indices", ["int32", "uint64", "uint8", ">i8", "float64"])
@pytest.mark.parametrize("command", ["convert", "to-csc", "take --index 0,1,2,3,4,5"])
def test_indices_may_have_any_type(cli, indices, command):
    parts = csr_parts(MATRIX)
    parts |= {"indices": parts["indices"].astype(indices), "indptr": parts["indptr"].astype(np.int64)}
    np.savez("in.npz", format="csr", **parts)
    cli(f"{command} in.npz -o out.npz")
    np.testing.assert_array_equal(scipy.sparse.load_npz("out.npz").toarray(), MATRIX)
    assert np.load("out.npz")["indices"].dtype == np.int32


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "row_sparse"])
@pytest.mark.parametrize("beside", [{}, {"labels": np.arange(6)}], ids=["alone", "beside"])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_index_dtype_can_be_chosen(cli, layout, beside, dtype):
    npz_files.save("in.npz", x=npz_files.members(MATRIX, layout), **beside)
    cli(f"convert in.npz -o out.npz --index-dtype {dtype}")
    result = npz_files.load("out.npz", "x")
    indices = result.parts.keys() & {"row", "col", "indices", "indptr"}
    assert {result.parts[name].dtype.name for name in indices} == {dtype}
    np.testing.assert_array_equal(result.dense, MATRIX)


def test_indices_are_wide_when_they_must_be(cli):
    np.savez("in.npz", format="coo", shape=[2, 2**31 + 1], data=[1.0], row=[1], col=[2**31])
    assert "--index-dtype int64" in cli.refuses("convert in.npz -o out.npz --index-dtype int32")
    cli("to-csr in.npz -o out.npz")
    assert scipy.sparse.load_npz("out.npz").indices.tolist() == [2**31]


@pytest.mark.parametrize(
    "arrays",
    [
        {"format": [1, 2], "shape": [2, 2], "data": [3, 4]},
        {"format": "csr", "shape": [2, 2], "data": [3, 4]},
        {"format": "png", "shape": [1, 2], "data": [3], "indices": [0], "indptr": [0, 1]},
        {"shape": [1, 2], "data": [3], "indices": [0], "indptr": [0, 1]},
        {"image_shape": [2, 2], "image_data": [1, 2, 3, 4], "_key": "k"},
    ],
)
def test_arrays_that_are_only_named_like_parts_stay_ordinary(cli, arrays):
    np.savez("in.npz", **arrays)
    cli("convert in.npz -o out.npz --compress fast")
    assert {key: value.tolist() for key, value in np.load("out.npz").items()} == arrays


def test_no_array_is_lost_to_another_of_its_name(cli):
    members = csr_parts(MATRIX, "a_") | csr_parts(MATRIX.T, "a.") | csr_parts(MATRIX, "b_") | {"b": [1]}
    np.savez("in.npz", **members)
    cli("convert in.npz -o out.npz")
    assert set(np.load("out.npz")) == set(members)


def test_an_array_may_not_take_the_place_of_a_part(cli):
    npz_files.save("in.npz", adj=npz_files.members(MATRIX, "csr"), labels=np.arange(6))
    assert "adj/data" in cli.refuses("convert in.npz:labels -o in.npz:adj/data")


def test_a_stored_part_is_an_operand_under_its_own_name(cli):
    np.savez("a.npz", adj_data=[5, 6], adj_indices=[2, 0], adj_indptr=[0, 1, 2], adj_shape=[2, 3], y=[7, 8, 9])
    cli("take a.npz --key y --index :adj_indices -o out.npz")
    assert np.load("out.npz")["y"].tolist() == [9, 7]
