import binsparse
import numpy as np
import pytest
from binsparse.conversions import from_numpy, from_scipy, to_numpy, to_scipy
from hdf5_files import counts
from scipy import sparse

MATRIX = counts(4, 3)
LAYOUTS = {"dense": np.asarray, "csr": sparse.csr_array, "csc": sparse.csc_array, "coo": sparse.coo_array}
CHANGES = {
    "convert": ("", lambda matrix: matrix),
    "take": ("--index 3,0,0", lambda matrix: matrix[[3, 0, 0]]),
    "slice": ("0:0", lambda matrix: matrix[:0]),
    "transpose": ("", np.transpose),
    "concat": ("a.bsp.h5", lambda matrix: np.vstack([matrix, matrix])),
}


def save(array, **options):
    binsparse.save_binsparse(from_scipy(array) if sparse.issparse(array) else from_numpy(array), "a.bsp.h5", **options)


def load(path):
    tensor = binsparse.load_binsparse(path, alias=True)
    return to_numpy(tensor) if tensor.format.startswith("D") else to_scipy(tensor).toarray()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "alias"), [(np.float32, None), (bool, False), (np.complex128, False)])
def test_binsparse_shows_the_result(cli, layout, dtype, alias):
    save(LAYOUTS[layout](MATRIX.astype(dtype)), alias=alias)
    for command, (arguments, change) in CHANGES.items():
        cli(f"{command} a.bsp.h5 {arguments} -o b.bsp.h5")
        np.testing.assert_array_equal(load("b.bsp.h5"), change(MATRIX.astype(dtype)), strict=True)


def test_a_file_from_another_format_opens(cli):
    sparse.save_npz("a.npz", sparse.csr_array(MATRIX))
    cli("convert a.npz -o b.bsp.h5")
    np.testing.assert_array_equal(load("b.bsp.h5"), MATRIX)


@pytest.mark.parametrize("array", [np.arange(24).reshape(2, 3, 4), np.array(2.5)])
def test_dense_arrays_of_any_rank_are_read(cli, array):
    save(array)
    cli("convert a.bsp.h5 -o b.npy")
    np.testing.assert_array_equal(np.load("b.npy"), array, strict=True)


def test_a_sparse_array_of_three_axes_is_read(cli):
    cube = counts(6, 4).reshape(2, 3, 4)
    level = binsparse.SparseLevel(3, binsparse.ElementLevel(cube[cube != 0]), cube.nonzero())
    binsparse.save_binsparse(binsparse.CustomTensor(cube.shape, int(np.count_nonzero(cube)), level=level), "a.bsp.h5")
    cli("to-dense a.bsp.h5 -o b.npy")
    np.testing.assert_array_equal(np.load("b.npy"), cube)
