"""Arrays that are on a GPU stay on that GPU, whichever library made them."""

import sys
from importlib import import_module

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorprep
from tensorprep.model.tensors import Compressed, Coo, RowSparse

VALUES = np.array([[0, 1, 0], [2, 0, 3]])
SPARSE = {
    "coo": Coo(np.array([3, 1, 2]), (np.array([1, 0, 1]), np.array([2, 1, 0])), (2, 3)),
    "csr": Compressed(np.array([1, 2, 3]), np.array([1, 0, 2]), np.array([0, 1, 3], np.int32), (2, 3)),
    "csc": Compressed(np.array([2, 1, 3]), np.array([1, 0, 1], np.uint8), np.arange(4), (2, 3), 1),
    "row_sparse": RowSparse(VALUES, np.arange(2), (2, 3)),
}
DAMAGED = [
    Coo(np.ones(2), (np.array([0, 1]), np.array([0, 3])), (2, 3)),
    Coo(np.ones(2), (np.array([0, 1]), np.array([0])), (2, 3)),
    Compressed(np.ones(2), np.array([0, -1]), np.array([0, 1, 2]), (2, 3)),
    Compressed(np.ones(2), np.array([0, 1]), np.array([0, 3, 2]), (2, 3)),
    Compressed(np.ones(2), np.array([0, 1]), np.array([0, 1, 1]), (2, 3)),
    RowSparse(np.ones((2, 3)), np.array([1, 1]), (2, 3)),
]


def upload(array, number=0):
    cupy = import_module("cupy")
    with cupy.cuda.Device(number):
        return cupy.asarray(array)


class Foreign:
    """A tensor of another library, on the stand-in: it has only the DLPack protocol."""

    def __init__(self, array, error=None):
        self._array, self._error = array, error

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, stream):
        if self._error:
            raise self._error
        return self._array


@pytest.mark.parametrize("layout", SPARSE)
def test_sparse_input_makes_no_round_trip_and_uses_its_own_gpu(fake_gpu, layout):
    matrix = SPARSE[layout].map_arrays(lambda array: upload(array, 1))
    fake_gpu.uploads.clear()
    result = tensorprep.to_dense(matrix)
    assert (sum(fake_gpu.uploads), fake_gpu.devices_used) == (0, {1})
    assert max(fake_gpu.downloads) <= 8  # counts, and the places of faults
    assert_array_equal(result.get(), VALUES)


@pytest.mark.parametrize("matrix", DAMAGED)
def test_it_is_refused_in_the_words_of_the_cpu(gpu, matrix):
    messages = set()
    for given in (matrix, matrix.map_arrays(upload)):
        with pytest.raises(tensorprep.TensorprepError) as error:
            tensorprep.to_dense(given)
        messages.add(error.value.message)
    assert len(messages) == 1


def test_dlpack_tensors_are_taken_as_input_operand_and_index(fake_gpu, tmp_path):
    tensor, rows = Foreign(upload(VALUES, 1)), Foreign(upload(np.array([1, 0]), 1))
    assert_array_equal(tensorprep.transpose(tensor).get(), VALUES.T)
    assert fake_gpu.uploads == [VALUES.nbytes, 16]
    assert_array_equal(tensorprep.take(tensor, rows).get(), VALUES[::-1])
    assert_array_equal(tensorprep.slice(tensor, rows).get(), VALUES[::-1])
    assert_array_equal(tensorprep.concat([tensor, tensor]).get(), np.vstack([VALUES] * 2))
    assert_array_equal(tensorprep.transpose(tensor, device="cpu"), VALUES.T)
    tensorprep.save(tensor, tmp_path / "x.npy")
    assert_array_equal(np.load(tmp_path / "x.npy"), VALUES)
    assert fake_gpu.devices_used == {1}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("expression", ["x // y", "x % y", "x // 0.1", "x % -0.1", "1 // y", "7 % y"])
def test_floats_divide_as_numpys_do(gpu, expression, dtype):
    edges = [0, -0.0, 1, -1, 0.1, -0.1, 0.3, 6, 6000, np.inf, -np.inf, np.nan]
    values = np.concatenate([edges, np.random.default_rng(0).normal(0, 30, 40).round(1)]).astype(dtype)
    x, y = (each.ravel() for each in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        expected = eval(expression, {"x": x, "y": y})
    result = tensorprep.compute({"x": upload(x), "y": upload(y)}, f"z = {expression}")["z"].get()
    assert_array_equal(result, expected, strict=True)
    assert_array_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))


def test_bfloat16_is_taken_and_returned_on_the_gpu(gpu):
    values = (VALUES / 3).astype(ml_dtypes.bfloat16)
    wide = values.astype(np.float32)
    assert_array_equal(tensorprep.transpose(upload(values)).get(), values.T, strict=True)
    assert_array_equal(tensorprep.transpose(upload(values), device="cpu"), values.T, strict=True)
    assert_array_equal(tensorprep.cast(upload(values), np.float32).get(), wide, strict=True)
    assert_array_equal(tensorprep.cast(upload(wide), "bfloat16").get(), values, strict=True)
    assert_array_equal(tensorprep.reduce(upload(values), "max", axis=0).get(), wide.max(axis=0))


def test_a_result_is_never_a_strided_view(fake_gpu):
    result = tensorprep.slice(upload(VALUES), np.s_[:, ::-1])
    assert result.flags.c_contiguous
    assert_array_equal(result.get(), VALUES[:, ::-1])


def test_a_file_larger_than_the_hosts_budget_loads_in_blocks(fake_gpu, tmp_path):
    values = np.arange(200_000.0)
    np.save(tmp_path / "x.npy", values)
    assert_array_equal(tensorprep.load(tmp_path / "x.npy", device="cuda", memory="1M", threads=1).get(), values)
    assert max(fake_gpu.uploads) <= 8 * 4096


def test_the_parts_of_a_sparse_tensor_may_be_foreign(fake_gpu):
    matrix = SPARSE["csr"].map_arrays(lambda array: Foreign(upload(array)))
    assert_array_equal(tensorprep.to_dense(matrix).get(), VALUES)


def test_what_cannot_stay_on_one_gpu_is_refused(fake_gpu):
    with pytest.raises(tensorprep.UsageError, match="on cuda:0 and cuda:1"):
        tensorprep.concat([upload(VALUES, 0), upload(VALUES, 1)])
    with pytest.raises(tensorprep.UsageError, match="on cuda:1, not on cuda:0"):
        tensorprep.transpose(upload(VALUES, 1), device="cuda:0")
    with pytest.raises(tensorprep.UsageError, match=r"require gradient.*detached"):
        tensorprep.transpose(Foreign(upload(VALUES), BufferError("Can't export tensors that require gradient")))


@pytest.mark.parametrize("library", ["torch", "jax", "cupyx"])
def test_real_libraries(gpu, library, monkeypatch):
    if gpu != "cuda":
        pytest.skip("needs a GPU")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module, values = pytest.importorskip(library), VALUES.astype(np.float32)
    if library != "cupyx" and not (
        module.cuda.is_available() if library == "torch" else module.default_backend() == "gpu"
    ):
        pytest.skip("it was built for the CPU")
    make = {
        "torch": lambda: module.tensor(values, device="cuda"),
        "jax": lambda: module.numpy.asarray(values),
        "cupyx": lambda: import_module("cupyx.scipy.sparse").csc_matrix(upload(values)),
    }
    result = tensorprep.to_csr(make[library]()).toarray()
    assert isinstance(result, sys.modules["cupy"].ndarray)
    assert_array_equal(result.get(), values)
