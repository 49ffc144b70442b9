"""Files of vectors, against bytes that are put together here as their formats describe them."""

import struct
from pathlib import Path

import numpy as np
import pytest
from npz_files import load_all, members, save

DTYPES = {"fvecs": "f4", "ivecs": "i4", "bvecs": "u1", "fbin": "f4", "ibin": "i4", "u8bin": "u1", "i8bin": "i1"}
TIGHT = "--memory 128K --threads 1"


def encode(matrix, ending):
    matrix = np.asarray(matrix, DTYPES[ending])
    if ending.endswith("bin"):
        return struct.pack("<2I", *matrix.shape) + matrix.tobytes()
    return b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in matrix)


@pytest.mark.parametrize("ending", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (700, 7), (3, 3001)])
def test_bytes_and_values_agree_with_the_layout(cli, monkeypatch, ending, shape):
    monkeypatch.setattr("tensorprep.engine.runtime.budget._ALLOWANCE", 0)
    rng = np.random.default_rng(0)
    matrix, rows = rng.integers(0, 128, shape), rng.integers(0, shape[0], 5)
    np.save("in.npy", matrix)
    cli(f"convert in.npy -o a.{ending} {TIGHT}")
    assert Path(f"a.{ending}").read_bytes() == encode(matrix, ending)
    cli(f"convert a.{ending} -o back.npy {TIGHT}")
    np.testing.assert_array_equal(np.load("back.npy"), matrix.astype(DTYPES[ending]), strict=True)
    cli(f"take a.{ending} --index {','.join(map(str, rows))} -o a.{ending} {TIGHT}")
    assert Path(f"a.{ending}").read_bytes() == encode(matrix[rows], ending)


def test_a_header_that_looks_like_another_format_is_read_by_name(cli):
    Path("a.u8bin").write_bytes(encode(np.ones((0x8B1F, 1)), "u8bin"))  # begins as gzip does
    cli("convert a.u8bin -o a.npy")
    assert np.load("a.npy").sum() == 0x8B1F


ROWS = encode(np.ones((5, 3)), "fvecs")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.fvecs", ROWS + encode(np.ones((1, 7)), "fvecs") + ROWS, "row 5, at byte 80, has the width 7"),
        ("a.fvecs", ROWS + encode(np.ones((1, 2)), "fvecs") + ROWS, "row 5, at byte 80, has the width 2"),
        ("a.fvecs", ROWS + encode(np.ones((1, 2)), "fvecs"), "row 5, at byte 80, has the width 2"),
        ("a.fvecs", ROWS[:-1], "row 4, of width 3, should reach to 80"),
        ("a.fvecs", ROWS[:2], "cut short"),
        ("a.fvecs", b"<html>Not found</html>", "cut short"),
        ("a.ivecs", struct.pack("<2i", -1, 0), "width -1"),
        ("a.bvecs", ROWS, "row 1, at byte 7"),
        ("a.fbin", encode(np.ones((5, 3)), "fbin")[:-4], "end at byte 68, but it has 64"),
        ("a.u8bin", encode(np.ones((5, 3)), "fbin"), "end at byte 23, but it has 68"),
        ("a.ibin", b"\xff" * 8, "but it has 8"),
    ],
    ids=range(11),
)
def test_damage_is_refused_with_its_position(cli, name, content, message):
    Path(name).write_bytes(content)
    error = cli.refuses(f"convert {name} -o out.npy")
    assert message in error
    assert error.count(name) == 1
    assert not Path("out.npy").exists()


@pytest.mark.parametrize(
    ("value", "ending"),
    [(0.1, "fvecs"), (1e300, "fbin"), (2**24 + 1, "fbin"), (2**31, "ivecs"), (-1, "u8bin"), (np.nan, "ibin")],
)
def test_no_value_is_changed(cli, value, ending):
    np.save("in.npy", [[1, 2], [value, 3]])
    error = cli.refuses(f"convert in.npy -o a.{ending}")
    assert f"{value} at [1, 0]" in error
    assert not Path(f"a.{ending}").exists()
    cli(f"cast in.npy {error.partition('use cast ')[2].partition('.')[0]} -o a.{ending}")


def test_doubles_that_are_floats_are_written(cli):
    np.save("in.npy", matrix := [[0.5, np.nan, -np.inf]])
    cli("convert in.npy -o a.fbin")
    assert Path("a.fbin").read_bytes() == encode(matrix, "fbin")


def test_what_the_formats_cannot_hold_is_refused(cli):
    save("a.npz", sparse=members(np.eye(2), "csr"), vector=[1], text=[["a"]], empty=np.ones((0, 2)), m=np.eye(2))
    assert "to-dense" in cli.refuses("convert a.npz:sparse -o a.fbin")
    assert "reshape" in cli.refuses("convert a.npz:vector -o a.fbin")
    assert "real numbers" in cli.refuses("convert a.npz:text -o a.fbin")
    assert "empty" in cli.refuses("convert a.npz:empty -o a.fvecs")
    assert "compress" in cli.refuses("convert a.npz:m -o a.fvecs --compress fast")
    assert "holds one array" in cli.refuses("convert a.npz -o a.ibin")
    save("b.npz", neighbors=np.eye(2), distances=np.eye(3))
    assert "one shape" in cli.refuses("convert b.npz -o a.ibin")


def test_ground_truth(cli):
    ids, distances = np.arange(6).reshape(3, 2), np.random.default_rng(0).random((3, 2))
    content = encode(ids, "ibin") + distances.astype("<f4").tobytes()
    save("in.npz", distances=distances, neighbors=ids)
    assert "distances are left out" in cli("convert in.npz -o ids.ivecs").err
    assert Path("ids.ivecs").read_bytes() == encode(ids, "ivecs")
    for name in ("gt.ibin", "bigann-10M", "gt.bin"):
        cli(f"convert in.npz -o {name} --format ibin")
        assert Path(name).read_bytes() == content
        cli(f"convert {name}:distances -o d.npy")
        np.testing.assert_array_equal(np.load("d.npy"), distances.astype("f4"), strict=True)
    cli("take gt.ibin --index 2,0 -o back.npz")
    back = load_all("back.npz")
    np.testing.assert_array_equal(back["neighbors"].dense, ids[[2, 0]].astype("i4"), strict=True)
    np.testing.assert_array_equal(back["distances"].dense, distances[[2, 0]].astype("f4"))
    assert "gt.bin:neighbors" in cli.refuses("convert gt.bin -o back.npz")
    cli("convert gt.bin:uint8 -o bytes.npy")
    assert np.load("bytes.npy").tobytes() == content
