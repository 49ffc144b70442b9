import json

import h5py
import numpy as np
import pytest

MATRIX = np.array([[0, 2, 0], [0, 0, 0], [3, 0, 4], [0, 5, 0]])
CSR = {"pointers_to_1": [0, 1, 1, 3, 4], "indices_1": [1, 0, 2, 1], "values": [2, 3, 4, 5]}
CSC = {"pointers_to_1": [0, 1, 3, 4], "indices_1": [2, 0, 3, 2], "values": [3, 2, 5, 4]}
STORED = {
    "CSR": CSR,
    "CSC": CSC,
    "DCSR": {**CSR, "indices_0": [0, 2, 3], "pointers_to_1": [0, 1, 3, 4]},
    "DCSC": {**CSC, "indices_0": [0, 1, 2]},
    "COOR": {"indices_0": [0, 2, 2, 3], "indices_1": [1, 0, 2, 1], "values": [2, 3, 4, 5]},
    "COOC": {"indices_0": [0, 1, 1, 2], "indices_1": [2, 0, 3, 2], "values": [3, 2, 5, 4]},
    "DMATR": {"values": MATRIX.ravel().tolist()},
    "DMATC": {"values": MATRIX.T.ravel().tolist()},
}


def write(format, datasets, shape=MATRIX.shape, value_type="int64", **more):
    descriptor = {"version": "0.1", "format": format, "shape": shape, "data_types": {"values": value_type}, **more}
    with h5py.File("a.bsp.h5", "w") as file:
        file.update(datasets)
        file.attrs["binsparse"] = json.dumps({"binsparse": descriptor, "author": "someone"})


def read(path):
    with h5py.File(path) as file:
        return json.loads(file.attrs["binsparse"]), {name: file[name][:].tolist() for name in file}


def values(cli, path="a.bsp.h5"):
    cli(f"to-dense {path} -o dense.npy")
    return np.load("dense.npy")


@pytest.mark.parametrize("format", STORED)
def test_each_format_is_read_and_copied_as_it_is(cli, format):
    write(format, STORED[format])
    np.testing.assert_array_equal(values(cli), MATRIX)
    cli("convert a.bsp.h5 -o b.bsp.h5")
    assert read("b.bsp.h5") == read("a.bsp.h5")


@pytest.mark.parametrize(("op", "format"), [("csr", "CSR"), ("csc", "CSC"), ("coo", "COOR"), ("dense", "DMATR")])
def test_writing_sorts_the_entries(cli, op, format):
    write("COOC", STORED["COOC"])
    notes = cli(f"to-{op} a.bsp.h5 -o b.out --format binsparse").err
    assert ("format is COOC" in notes) == (op != "coo")
    cli("to-coo a.bsp.h5 -o entries.npz")
    cli(f"to-{op} entries.npz -o c.bsp.h5")
    document, datasets = read("c.bsp.h5")
    assert datasets == STORED[format]
    assert document["binsparse"]["format"] == format
    assert document["binsparse"]["number_of_stored_values"] == len(datasets["values"])
    assert read("b.out")[0]["author"] == "someone"


@pytest.mark.parametrize(
    ("structure", "value_type", "stored", "expected"),
    [
        ("symmetric_lower", "iso[bint8]", [1], [[True, True], [True, False]]),
        ("skew_symmetric_lower", "int64", [0, 3], [[0, -3], [3, 0]]),
        ("hermitian_lower", "complex[float64]", [1.0, 0, 2, 3], [[1, 2 - 3j], [2 + 3j, 0]]),
    ],
)
def test_structures_and_value_types(cli, structure, value_type, stored, expected):
    write("COO", {"indices_0": [0, 1], "indices_1": [0, 0], "values": stored}, (2, 2), value_type, structure=structure)
    np.testing.assert_array_equal(values(cli), np.array(expected), strict=True)
    cli("to-csr a.bsp.h5 -o b.bsp.h5")
    np.testing.assert_array_equal(values(cli, "b.bsp.h5"), np.array(expected), strict=True)


def test_refusals(cli):
    write("CSR", {**CSR, "fill_value": [7]}, fill=True)
    assert "fill value is 7" in cli.refuses("convert a.bsp.h5 -o b.npz")
    write("CSR", CSR, shape="wide")
    assert "shape is wide" in cli.refuses("convert a.bsp.h5 -o b.npz")
    np.savez("cube.npz", format=b"coo", shape=(2, 2, 2), coords=[[0], [1], [1]], data=[1.0])
    assert "one or two axes" in cli.refuses("convert cube.npz -o b.bsp.h5")
