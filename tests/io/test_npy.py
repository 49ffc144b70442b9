"""Dense arrays in .npy and .npz files, against NumPy."""

import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from tensorprep.cli.process import run_command
from tensorprep.io.npz.npy import encode_header, parse_header
from tensorprep.model.errors import FileError

RECORD = np.dtype([("id", ">i4"), ("größe", "<f8", (2,)), ("名", "U3")])
PADDED = np.dtype([("flag", "u1"), ("value", "<f8")], align=True)
SHAPES = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


def assert_same(actual, expected):
    """The byte order may become the machine's."""
    assert actual.shape == expected.shape
    assert actual.dtype.newbyteorder("=") == expected.dtype.newbyteorder("=")
    for field in expected.dtype.names or [...]:
        np.testing.assert_array_equal(actual[field], expected[field])


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@settings(max_examples=80)
@given(
    array=npst.arrays(npst.scalar_dtypes() | st.sampled_from(["S3", "<U2", ">U2", RECORD, PADDED]), SHAPES),
    order=st.sampled_from("CF"),
    save=st.sampled_from([np.save, np.savez, np.savez_compressed]),
    output=st.sampled_from(["out.npy", "out.npz", "out.npz --compress fast", "out.npz --compress small"]),
)
def test_any_array_survives(cli, array, order, save, output):
    with open("in", "wb") as file:
        save(file, np.asarray(array, order=order))
    cli(f"convert in -o {output}")
    (actual,) = [np.load("out.npy")] if output == "out.npy" else np.load("out.npz").values()
    assert_same(actual, array)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<i4", ">i4", ">f8"])
def test_rows_are_picked_in_any_order_of_bytes_and_axes(cli, save, order, dtype):
    array = np.arange(60_000).reshape(3000, 4, 5).astype(dtype, order=order)
    save("in.npz", array)
    cli("slice in.npz '[2999, 3, 1500, 3], 1:' -o out.npy --memory 1M")
    assert_same(np.load("out.npy"), array[[2999, 3, 1500, 3], 1:])


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version_of_the_header_is_read(cli, version):
    with open("in.npy", "wb") as file:
        np.lib.format.write_array(file, np.eye(3), version)
    cli("convert in.npy -o out.npy")
    assert_same(np.load("out.npy"), np.eye(3))


def npy_with(header):
    text = header.encode()
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text + bytes(range(48))


def test_python_2_wrote_sizes_with_an_l(cli):
    Path("in.npy").write_bytes(npy_with("{'descr': '|u1', 'fortran_order': False, 'shape': (6L, 8L), }"))
    cli("convert in.npy -o out.npy")
    assert_same(np.load("out.npy"), np.arange(48, dtype=np.uint8).reshape(6, 8))


def test_a_header_is_never_evaluated(cli):
    Path("in.npy").write_bytes(npy_with("{'descr': '|u1', 'fortran_order': False, 'shape': (open('made', 'w'),)}"))
    assert "header is damaged" in cli.refuses("info in.npy")
    assert os.listdir() == ["in.npy"]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("convert two.npz -o out.npy", "holds one array"),
        ("convert two.npz:a -o out.npy:key", "no keys"),
        ("convert two.npz:a -o out.npy --compress fast", "cannot be compressed"),
        ("to-coo two.npz:a -o out.npy", "to-dense"),
    ],
)
def test_what_a_npy_cannot_hold_is_refused(cli, line, problem):
    np.savez("two.npz", a=[1], b=[2])
    assert problem in cli.refuses(line)
    assert os.listdir() == ["two.npz"]


@given(dtype=npst.scalar_dtypes() | st.sampled_from([RECORD, PADDED, np.dtype([("inner", RECORD)])]), shape=SHAPES)
def test_numpy_reads_the_headers_that_are_written(dtype, shape):
    stream = io.BytesIO(encode_header(dtype, shape) + bytes(int(np.prod(shape)) * dtype.itemsize))
    array = np.load(stream)
    assert (array.dtype, array.shape) == (dtype, shape)
    assert len(encode_header(dtype, shape)) % 64 == 0


ODD_VALUES = st.recursive(
    st.sampled_from([None, True, -1, 0, 1, 3, 2**31, 2**63, 1.5, b"i4", ..., "", "a", "a/b"])
    | st.sampled_from(["<i4", ">f8", "?", "O", "T", "V0", "S0", "<U0", "V4", "<U9999999999", "M8", "i4,f8", "(2,)i4"]),
    lambda values: st.lists(values, max_size=3) | st.lists(values, max_size=3).map(tuple),
    max_leaves=6,
)
FIELDS = {"descr": "<i2", "fortran_order": False, "shape": (4, 6)}


@settings(max_examples=200)
@given(name=st.sampled_from(["descr", "descr", "shape", "fortran_order"]), value=ODD_VALUES, zipped=st.booleans())
def test_any_header_gives_numpys_array_or_a_refusal(cli, name, value, zipped):
    data = npy_with(repr(FIELDS | {name: value}).replace("Ellipsis", "..."))
    Path("in").write_bytes(data)
    if zipped:
        with zipfile.ZipFile("in", "w") as archive:
            archive.writestr("x.npy", data)
    code = run_command(["convert", "in", "-o", "out.npy"])
    assert code in (0, 2)
    if code == 0:
        assert_same(np.load("out.npy"), np.load(io.BytesIO(data)))


@settings(max_examples=300)
@given(place=st.integers(0, 70), cut=st.integers(0, 5), inserted=st.binary(max_size=4))
def test_any_bytes_in_a_header_give_a_header_or_a_refusal(place, cut, inserted):
    whole = npy_with(repr(FIELDS))
    data = whole[:place] + inserted + whole[place + cut :]
    try:
        header = parse_header(lambda count: data[:count])
    except FileError:
        assert data != whole
    else:
        assert header.length <= len(data)
        assert header.nbytes >= 0


@pytest.mark.parametrize("text", ["(" * 20_000, "-" * 20_000 + "1", "9" * 20_000, "{[]: 1}", "[1]", "\0"])
def test_a_header_that_strains_the_parser_is_refused(text):
    with pytest.raises(FileError):
        parse_header(lambda count: npy_with(text)[:count])
