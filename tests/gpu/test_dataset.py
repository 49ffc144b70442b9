"""With a device, the batches of a dataset are on the GPU."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hdf5_files import counts
from scipy import sparse

import tensorprep as tp

MATRIX = counts(40, 30)


class csr_matrix:
    def __init__(self, parts, shape):
        (self.data, self.indices, self.indptr), self.shape = parts, shape


@pytest.fixture(autouse=True)
def sparse_types(gpu, monkeypatch):
    """The stand-in has none."""
    if gpu != "cuda":
        module = SimpleNamespace(csr_matrix=csr_matrix)
        monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", module)


@pytest.mark.parametrize("compress", ["none", "fast"])
@pytest.mark.parametrize("given_to", ["open", "batches"])
@pytest.mark.parametrize(
    "step",
    [
        lambda x: x,
        lambda x: tp.map(tp.normalize(x, "l2", key=["dense", "csr"]), "log1p", key=["dense", "csr"]),
        lambda x: tp.shuffle(tp.normalize(x, "standardize", axis=0, key="dense"), 0),
    ],
)
def test_batches_are_on_the_gpu(gpu, tmp_path, step, given_to, compress):
    path, names = tmp_path / "a.npz", np.array(list("ab") * 20)
    arrays = {"dense": MATRIX, "csr": sparse.csr_array(MATRIX), "row": np.arange(40), "name": names}
    tp.save(arrays, path, compress=compress)
    data = step(tp.open(path, device=gpu if given_to == "open" else None))
    batches = data.batches(16, seed=0, device=gpu if given_to == "batches" else None)
    for _ in range(2):
        for got, want in zip(batches, step(tp.open(path)).batches(16, seed=0), strict=True):
            np.testing.assert_allclose(got["dense"].get(), want["dense"], atol=1e-5)
            np.testing.assert_allclose(got["csr"].data.get(), want["csr"].data, atol=1e-5)
            np.testing.assert_array_equal(got["csr"].indices.get(), want["csr"].indices)
            np.testing.assert_array_equal(got["row"].get(), want["row"])
            np.testing.assert_array_equal(got["name"], want["name"])
            assert type(got["csr"]).__name__ == "csr_matrix"
    for value in (data[3]["dense"], data[3]["csr"].data, data[[3, 3]]["row"], data["row"]):
        assert hasattr(value, "__cuda_array_interface__") == (given_to == "open")
    data.close()
    with pytest.raises(tp.UsageError, match="closed"):
        list(batches)
