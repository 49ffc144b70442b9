import h5py
import npz_files
import numpy as np
import pytest
from hdf5_files import counts
from scipy import sparse

HEADER = b"MATLAB 7.3 MAT-file, from a test".ljust(512)
CUBE = np.arange(24.0).reshape(2, 3, 4)
SPARSE = counts(4, 3, dtype=np.float64)


def variable(file, name, kind, values, **attrs):
    file[name] = values.T
    file[name].attrs.update({"MATLAB_class": np.bytes_(kind), **attrs})


@pytest.fixture
def mat(cli):
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        variable(file, "cube", "double", CUBE)
        variable(file, "flags", "logical", np.array([[1, 0, 1]], np.uint8))
        variable(file, "z", "single", np.array([[(1, 2)], [(3, 4)]], [("real", "f4"), ("imag", "f4")]))
        variable(file, "none", "int8", np.array([0, 3], np.uint64), MATLAB_empty=1)
        variable(file, "title", "char", np.array([[ord(letter) for letter in "héllo"]], np.uint16))
        variable(file, "s/a", "double", np.array([[1.0, 2.0]]))
        variable(file, "#refs#/a", "double", np.array([[7.0]]))
        variable(file, "cell", "cell", np.array([[file["#refs#/a"].ref]], h5py.ref_dtype))
        file["s"].attrs["MATLAB_class"] = np.bytes_("struct")
        matrix = sparse.csc_matrix(SPARSE)
        file["m/data"], file["m/ir"], file["m/jc"] = matrix.data, np.uint64(matrix.indices), np.uint64(matrix.indptr)
        file["zeros/jc"] = np.zeros(3, np.uint64)
        for name in ("m", "zeros"):
            file[name].attrs.update({"MATLAB_class": np.bytes_("double"), "MATLAB_sparse": np.uint64(4)})
    with open("a.mat", "r+b") as file:
        file.write(HEADER)


EXPECTED = {
    "cube": CUBE,
    "flags": np.array([[True, False, True]]),
    "z": np.array([[1 + 2j], [3 + 4j]], np.complex64),
    "none": np.zeros((0, 3), np.int8),
    "title": np.array("héllo"),
    "s/a": np.array([[1.0, 2.0]]),
    "m": SPARSE,
    "zeros": np.zeros((4, 2)),
}


@pytest.mark.parametrize("key", EXPECTED)
def test_variables_are_as_matlab_shows_them_and_are_written_back_as_it_stores_them(cli, mat, key):
    cli(f"to-dense a.mat:{key} -o dense.npy")
    np.testing.assert_array_equal(np.load("dense.npy"), EXPECTED[key], strict=True)
    cli(f"convert a.mat:{key} -o one.npz")
    cli("convert one.npz -o b.mat")
    with h5py.File("a.mat") as before, h5py.File("b.mat") as after:
        for path in [f"{key}/{name}" for name in before[key]] if key in ("m", "zeros") else [key]:
            np.testing.assert_array_equal(after[path][()], before[path][()], strict=True)
        assert dict(before[key].attrs).items() <= dict(after[key].attrs).items()


@pytest.mark.parametrize(
    "command", ["slice a.mat --key cube ':, 1:' -o a.mat", "slice a.mat:cube ':, 1:' -o a.mat:cube"]
)
def test_a_rewrite_keeps_orientation_header_and_cells(cli, mat, command):
    assert cli(command).err == ""
    with h5py.File("a.mat") as file, open("a.mat", "rb") as raw:
        np.testing.assert_array_equal(file["cube"], CUBE[:, 1:].T)
        assert file[file["cell"][0, 0]][0, 0] == 7
        assert (file["s/a"].shape, file["s"].attrs["MATLAB_class"], raw.read(512)) == ((2, 1), b"struct", HEADER)


def test_plain_hdf5_has_the_orientation_that_is_shown(cli, mat):
    assert "drop cell" in cli.refuses("convert a.mat -o b.h5")
    cli("drop a.mat cell -o b.h5")
    with h5py.File("b.h5") as file:
        np.testing.assert_array_equal(file["cube"], CUBE)
        assert (file.userblock_size, dict(file["cube"].attrs)) == (0, {})


def test_what_matlab_lacks_is_refused_or_noted(cli):
    npz_files.save("half.npz", a=np.ones(2, np.float16))
    assert "no type for 'a'" in cli.refuses("convert half.npz -o b.mat")
    np.savez("list.npz", a=np.arange(3))
    assert "becomes 3 x 1" in cli("convert list.npz -o b.mat --verbose").err


def test_markers_have_the_types_that_libmatio_needs(cli):
    np.savez("a.npz", **{"s/first": np.eye(2), "s/b": np.array("")})
    cli("convert a.npz -o b.mat")
    with h5py.File("b.mat") as file:
        for key, kind in {"s": b"struct", "s/first": b"double", "s/b": b"char"}.items():
            text = file[key].attrs.get_id("MATLAB_class").get_type()
            assert (file[key].attrs["MATLAB_class"], text.get_strpad()) == (kind, h5py.h5t.STR_NULLTERM)
        assert [name.tobytes() for name in file["s"].attrs["MATLAB_fields"]] == [b"b", b"first"]
    cli("convert b.mat:s/b -o empty.npy")
    assert np.load("empty.npy").tolist() == ""
