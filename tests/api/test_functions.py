import inspect
import logging
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import tensorprep as tp

DENSE = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 4, 0]], np.float32)
SMALL_BLOCKS = {"memory": "4M"}


@pytest.mark.parametrize("format", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("kind", [sp.coo_array, sp.coo_matrix])
def test_every_scipy_format_goes_in_and_scipy_comes_out(kind, format):
    result = tp.to_csr(kind(DENSE).asformat(format))
    assert isinstance(result, sp.csr_array)
    assert_array_equal(result.toarray(), DENSE, strict=True)


def test_what_scipy_cannot_hold_comes_back_as_our_own_tensor():
    half, rows = tp.to_csr(DENSE.astype(np.float16)), tp.to_row_sparse(DENSE)
    assert (type(half), type(rows), rows.indices.tolist()) == (tp.Compressed, tp.RowSparse, [0, 2])
    assert_array_equal(tp.to_dense(half), DENSE.astype(np.float16), strict=True)
    assert_array_equal(tp.to_dense(rows), DENSE, strict=True)


@pytest.mark.parametrize(
    "index", [np.s_[1:, None, ..., ::-2], np.s_[[2, 0], np.array([1, 3])], np.s_[DENSE > 1], None, -1]
)
def test_slice_takes_a_numpy_index(index):
    assert_array_equal(tp.slice(DENSE, index), DENSE[index], strict=True)


def test_parameters_are_python_values_or_text():
    assert tp.reshape_sparse(sp.coo_array(DENSE), (2, 3, -1)).shape == (2, 3, 2)
    assert tp.reshape(DENSE, "6,-1").shape == (6, 2)
    assert tp.cast(DENSE, np.uint8).dtype == tp.cast(DENSE, dtype="uint8").dtype == np.uint8
    assert_array_equal(tp.map(np.array([np.nan, 1]), "replace-nan", value=7), [7, 1])
    assert_array_equal(tp.concat(DENSE, [DENSE, sp.csr_array(DENSE)]).toarray(), np.tile(DENSE, (3, 1)))
    assert_array_equal(tp.concat([DENSE, DENSE], axis=1), np.hstack([DENSE, DENSE]))
    assert_array_equal(tp.take(DENSE, []), DENSE[:0])
    assert tp.from_edges(np.array([[0, 1], [1, 2], [2, 0]]), 5).shape == (5, 5)
    assert list(tp.rename({"a": DENSE, "b": DENSE}, {"a": "c"})) == ["c", "b"]
    built = tp.from_parts("coo", data=[5, 6], indices=[np.array([0, 1]), np.array([2, 0])], shape=(2, 3))
    assert_array_equal(built.toarray(), [[0, 0, 5], [6, 0, 0]])


def test_mappings_stay_aligned_and_parts_come_back_by_name_or_in_order():
    data = {"x": np.arange(20).reshape(10, 2), "y": np.arange(10)}
    parts = tp.split(data, [0.7, 0.3], seed=1)
    assert {name: len(part["y"]) for name, part in parts.items()} == {"train": 7, "test": 3}
    assert_array_equal(parts["test"]["x"][:, 0], parts["test"]["y"] * 2)
    assert [batch.tolist() for batch in tp.batch(data["y"], 4, last="pad")] == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
        [8, 9, 0, 1],
    ]
    assert tp.take(data, where="y > 7")["y"].tolist() == [8, 9]


def test_inputs_are_never_written_to():
    matrix = sp.csr_array((np.array([1.0, 2, 3]), np.array([2, 0, 2]), np.array([0, 3, 3, 3])), shape=(3, 3))
    dense = np.ones((3, 3))
    for array in (matrix.data, matrix.indices, matrix.indptr, dense):
        array.flags.writeable = False
    for value in (matrix, dense):
        for result in (
            tp.index_copy(value, np.zeros((1, 3)), index=[1]),
            tp.normalize(value, "l1", axis=0),
            tp.retain(value, [0]),
            tp.symmetrize(value),
            tp.coalesce(value),
        ):
            assert result.shape == (3, 3)
    assert matrix.indices.tolist() == [2, 0, 2]


def test_what_does_not_change_is_not_copied():
    dense = np.arange(200_000.0).reshape(-1, 4)
    assert np.shares_memory(tp.slice(dense, np.s_[100:40_000], **SMALL_BLOCKS), dense)
    assert np.shares_memory(tp.reshape(dense, (-1, 8), **SMALL_BLOCKS), dense)
    csr = sp.csr_array(dense)
    for result in (tp.to_csr(csr, **SMALL_BLOCKS), tp.reshape_sparse(csr, (-1, 8), **SMALL_BLOCKS)):
        assert np.shares_memory(result.data, csr.data)
        assert_array_equal(result.data, csr.data)


@pytest.mark.parametrize("name", ["a.npz", "a.h5"])
def test_save_and_load(tmp_path, name):
    large = np.arange(1 << 19)
    tp.save({"m": sp.csr_array(DENSE), "names": np.array(["a", "é"], object)}, tmp_path / name, compress="fast")
    tp.save(large, f"{tmp_path / name}:large", compress="none")
    loaded = tp.load(tmp_path / name)
    assert_array_equal(loaded["m"].toarray(), DENSE)
    assert loaded["names"].tolist() == ["a", "é"]
    mine = tp.load(f"{tmp_path / name}:large")
    mine += 1
    assert_array_equal(mine, large + 1)


def broken_matrix():
    matrix = sp.csr_array(DENSE)
    matrix.indices[0] = 7
    return matrix


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: tp.load("absent.npz"), tp.FileError, "no such file"),
        (lambda: tp.to_csc(broken_matrix()), tp.DataError, "7 at position 0"),
        (lambda: tp.to_csr(DENSE, duplicate="max"), tp.UsageError, "Did you mean 'duplicates'"),
        (lambda: tp.save("a.npz", DENSE), tp.UsageError, "path is needed"),
        (lambda: tp.to_csr("a.npz"), tp.UsageError, "load"),
        (lambda: tp.cast(DENSE, np.floating), tp.UsageError, "not a number type"),
        (lambda: tp.reshape(DENSE), tp.UsageError, "shape"),
        (lambda: tp.to_csr(DENSE, threads=0), tp.UsageError, "threads"),
        (lambda: tp.to_csr([[1], [1, 2]]), tp.UsageError, "lists"),
        (lambda: tp.to_csr([[1], "a"]), tp.UsageError, "not an array"),
        (lambda: tp.slice(DENSE, np.s_[0.5:]), tp.UsageError, "whole numbers"),
        (lambda: tp.cast(DENSE * 100, "uint8"), tp.DataError, "2 values"),
        (lambda: tp.check(DENSE, shape=(None, 5)), tp.CheckError, "shape"),
        (lambda: tp.to_dense(sp.coo_array((10**6, 10**6))), tp.ResourceError, "budget"),
    ],
)
def test_errors_are_of_one_family(call, error, words):
    with pytest.raises(tp.TensorprepError, match=words) as raised:
        call()
    assert type(raised.value) is error


def test_values_are_not_read_as_text():
    assert list(tp.split(np.arange(4), (2 / 4, 0.5), parts=["a,b", " c"])) == ["a,b", " c"]
    assert list(tp.rename({"a=b": DENSE}, {"a=b": "c"})) == ["c"]
    assert_array_equal(tp.check(DENSE - 9, range=(None, 0), shape=np.array([3, -1])), DENSE - 9)
    assert tp.reshape(DENSE, (None, np.int8(2))).shape == (6, 2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tp.take(DENSE, [9]), "`index`"),
        (lambda: tp.shard(DENSE), "one of `count`, `size`"),
        (lambda: tp.shuffle(DENSE, True), "`seed`: True is not a whole number"),
        (lambda: tp.cast({"a": DENSE, "b": DENSE}, "int8", key=["a", "b"], as_="c"), "`as_` names one result"),
    ],
)
def test_messages_name_parameters_as_python_spells_them(call, words):
    with pytest.raises(tp.TensorprepError, match=words) as raised:
        call()
    assert "--" not in str(raised.value)


def test_notes_are_logged(caplog):
    with caplog.at_level(logging.WARNING, "tensorprep"):
        tp.to_csr(sp.coo_array(([4, 5], ([0, 0], [1, 1])), shape=(1, 2)))
    assert caplog.messages == ["merged 1 duplicate entry by sum."]


def test_functions_describe_themselves():
    assert str(inspect.signature(tp.shuffle)) == "(x, /, seed, *, axis=None, key=(), as_=None, **options)"
    assert "RandomState" in tp.shuffle.__doc__
    assert not hasattr(tp, "to_nowhere")


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, tensorprep; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_run_takes_a_mapping_and_skips_what_is_fresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", DENSE)
    pipeline = {"vars": {"rows": 1}, "input": "in.npy", "steps": [{"slice": ":${rows}"}, "to-csr"], "output": "out.npz"}
    statuses = [tp.run(pipeline, {"rows": 2}).tasks[0].status for _ in range(2)]
    assert statuses == ["ran", "fresh"]
    assert_array_equal(sp.load_npz("out.npz").toarray(), DENSE[:2])
    with pytest.raises(tp.UsageError, match="to-csr"):
        tp.run(pipeline | {"steps": ["to-crs"]})


def test_the_major_axis_is_a_number():
    with pytest.raises(tp.UsageError, match="0 for CSR"):
        tp.to_csr(tp.Compressed(np.ones(1), np.array([1]), np.array([0, 1, 1]), (2, 2), "row"))


def test_matmul_must_be_told_the_side_of_its_factor():
    a, b = np.array([[1, 2], [3, 4]]), np.array([[0, 1], [0, 0]])
    assert_array_equal(tp.matmul(a, right=b), a @ b)
    with pytest.raises(tp.UsageError, match="too many positional"):
        tp.matmul(a, b)
