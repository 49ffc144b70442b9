"""A damaged file gives the right values or a refusal, never other values."""

import io
import os
import zipfile
from pathlib import Path

import npz_files
import numpy as np
import pytest
import scipy.sparse

from tensorprep.cli.process import run_command

VALUES = np.arange(1, 49, dtype=np.int32).reshape(8, 6)
MATRIX = np.where(VALUES % 3 == 0, VALUES, 0)
CSR = {"format": b"csr", "shape": [2, 2], "data": [1.0, 2.0], "indices": [0, 1], "indptr": [0, 1, 2]}
COO = {"format": b"coo", "shape": [2, 2], "data": [1.0, 2.0], "row": [0, 1], "col": [0, 1]}
ROW_SPARSE = {"format": b"row_sparse", "shape": [3, 1], "data": [[1.0], [2.0]], "indices": [0, 2]}
BSR = {**CSR, "format": b"bsr", "data": np.ones((2, 1, 1))}
DIA = {"format": b"dia", "shape": [2, 2], "data": [[1.0, 2.0]], "offsets": [0]}


def saved(save, *arguments, **arrays):
    buffer = io.BytesIO()
    save(buffer, *arguments, **arrays)
    return buffer.getvalue()


def npy_claiming(shape, descr="<f8"):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    return saved(np.lib.format.write_array_header_1_0, header) + bytes(64)


FILES = {
    "stored": (saved(np.savez, x=VALUES), VALUES),
    "deflated": (saved(np.savez_compressed, x=VALUES), VALUES),
    "sparse": (saved(scipy.sparse.save_npz, scipy.sparse.csr_array(MATRIX)), MATRIX),
}


@pytest.mark.parametrize("whole", [*(data for data, _ in FILES.values()), saved(np.save, VALUES)], ids=[*FILES, "npy"])
def test_a_truncated_file_is_refused(cli, whole):
    for size in [*range(0, len(whole), len(whole) // 20), len(whole) - 1]:
        Path("cut").write_bytes(whole[:size])
        assert "cut: " in cli.refuses("convert cut -o out.npz")
    assert os.listdir() == ["cut"]


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(("command", "rows"), [("convert", 8), ("cast --dtype int64", 8), ("slice --key x", 2)])
def test_a_flipped_bit_never_changes_the_result(cli, kind, command, rows):
    whole, expected = FILES[kind]
    line = [*command.split(), "bad.npz", *([":2"] if rows == 2 else []), "-o", "out.npz"]
    codes = set()
    for bit in np.random.default_rng(rows).choice(8 * len(whole), 60, replace=False):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        Path("bad.npz").write_bytes(damaged)
        code = run_command(line)
        codes.add(code)
        if code == 0:
            np.testing.assert_array_equal(npz_files.load("out.npz").dense, expected[:rows], f"bit {bit}")
            os.unlink("out.npz")
        assert os.listdir() == ["bad.npz"]
    assert codes == {0, 2}


@pytest.mark.parametrize(("right", "wrong"), [(b"(8, 6)", b"(0, 6)"), (b"(8, 6)", b"(8, 4)"), (b"<i4", b">i4")])
@pytest.mark.parametrize("command", ["cast bad.npz --dtype int64", "slice bad.npz :1"])
def test_a_flipped_bit_that_leaves_a_valid_header_is_caught(cli, right, wrong, command):
    Path("bad.npz").write_bytes(FILES["stored"][0].replace(right, wrong))
    assert "checksum" in cli.refuses(f"{command} -o out.npz")


@pytest.mark.parametrize("command", ["convert", "cast --dtype int8 --lossy", "shuffle --seed 0", "transpose", "to-csr"])
@pytest.mark.parametrize("memory", ["1M", "1G"])
def test_a_flipped_bit_deep_in_a_large_array_is_caught(cli, command, memory):
    damaged = bytearray(saved(np.savez, x=np.ones((3000, 100))))
    damaged[-5000] ^= 1
    Path("bad.npz").write_bytes(damaged)
    assert "checksum" in cli.refuses(f"{command} bad.npz -o out.npz --memory {memory}")
    assert os.listdir() == ["bad.npz"]


def test_a_small_member_is_verified_even_if_one_row_is_read(cli):
    damaged = bytearray(saved(np.savez, x=np.ones((1000, 100))))
    damaged[500] ^= 1
    Path("bad.npz").write_bytes(damaged)
    assert "checksum" in cli.refuses("slice bad.npz 0 -o out.npz")


def test_a_npy_with_bytes_beyond_its_array_is_refused(cli):
    """A .npy has no checksum, so its length is all that can betray a damaged shape, or a second array."""
    Path("two.npy").write_bytes(saved(np.save, VALUES) * 2)
    assert "320 bytes" in cli.refuses("convert two.npy -o out.npy")


def test_a_damaged_member_does_not_hide_the_others(cli):
    with zipfile.ZipFile("mixed.npz", "w") as archive:
        archive.writestr("good.npy", saved(np.save, VALUES))
        archive.writestr("bad.npy", b"not an array")
    assert "'bad' cannot be read" in cli.refuses("convert mixed.npz -o out.npz")
    for line in ("convert mixed.npz:good", "drop mixed.npz bad"):
        cli(f"{line} -o out.npz")
        np.testing.assert_array_equal(npz_files.load("out.npz").dense, VALUES)


@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        (CSR | {"indices": [0, 7]}, "7 at position 1"),
        (CSR | {"indices": [-1, 0]}, "-1 at position 0"),
        (CSR | {"indices": np.array([0, 2**63], np.uint64)}, "position 1"),
        (CSR | {"indices": [0, 0.5]}, "position 1"),
        (CSR | {"indices": ["0", "1"]}, "numbers"),
        (CSR | {"indptr": [0, 1, 1]}, "1 at position 2, but data has 2"),
        (CSR | {"indptr": [0, 1, 9]}, "9 at position 2"),
        (CSR | {"indptr": [0, 3, 2]}, "position 2"),
        (CSR | {"indptr": [1, 1, 2]}, "starts at 1"),
        (CSR | {"indptr": [0, 2]}, "indptr has shape 2"),
        (CSR | {"data": [1.0]}, "indices has shape 2"),
        (CSR | {"shape": [2, -2]}, "-2"),
        (CSR | {"shape": [2, 2, 2]}, "3 axes"),
        (CSR | {"shape": [2.5, 2]}, "2.5"),
        (CSR | {"format": b"csc", "indices": [0, 2]}, "2 at position 1"),
        (COO | {"row": [0, 2]}, "2 at position 1"),
        (COO | {"col": [0, -(2**40)]}, "position 1"),
        (COO | {"col": [0]}, "has shape 1"),
        (COO | {"shape": [0, 2]}, "empty"),
        (ROW_SPARSE | {"indices": [0, 3]}, "3 at position 1"),
        (ROW_SPARSE | {"indices": [2, 2]}, "ascend"),
        (ROW_SPARSE | {"data": np.ones((2, 5))}, "2 x 5"),
        (BSR | {"indices": [0, 2]}, "2 at position 1"),
        (BSR | {"data": np.ones((2, 3, 1))}, "tile"),
        (DIA | {"offsets": [0, 1]}, "offset"),
    ],
)
def test_an_invalid_sparse_structure_is_refused(cli, parts, problem):
    np.savez("bad.npz", **parts)
    for command in ("convert", "to-csc", "to-dense", "transpose", "shuffle --seed 1"):
        message = cli.refuses(f"{command} bad.npz -o out.npz")
        assert problem in message
        assert "bad.npz" in message
    assert os.listdir() == ["bad.npz"]


@pytest.mark.parametrize("shape", [(9,), (10**6, 10**6), (2**40, 2**40), (-1,), (2**64,), (1,) * 100])
def test_a_header_that_claims_too_much_is_refused(cli, shape):
    Path("in.npy").write_bytes(npy_claiming(shape))
    with zipfile.ZipFile("in.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("in.npy")
    for name in ("in.npy", "in.npz"):
        assert "header" in cli.refuses(f"slice {name} 0 -o out.npz")


def test_a_header_that_claims_to_be_huge_itself_is_refused(cli):
    Path("in.npy").write_bytes(b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}")
    assert "4,294,967,307 bytes long" in cli.refuses("info in.npy")


@pytest.mark.parametrize("claimed", [10**4, 10**9])
def test_a_zip_directory_that_claims_too_much_is_refused(cli, claimed):
    with zipfile.ZipFile("in.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy_claiming((claimed - 128,), "|u1"))
        archive.getinfo("x.npy").file_size = claimed
    assert "in.npz" in cli.refuses("convert in.npz -o out.npz")
