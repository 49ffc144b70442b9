import bz2
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from npz_files import LAYOUTS, load, members, save

from tensorprep.backend import native
from tensorprep.cli.process import run_command
from tensorprep.io.text import stream

GENERAL = "%%MatrixMarket matrix coordinate real general\n"
PLAIN = GENERAL + "% a comment\n2 3 2\n1 1 1.5\n2 3 -200\n"


def read(cli, content, flags=""):
    Path("in.mtx").write_bytes(content if isinstance(content, bytes) else content.encode())
    cli(f"convert in.mtx -o out.npz {flags}")
    return load("out.npz")


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_reads_what_scipy_writes(cli, monkeypatch, sparse, symmetry):
    monkeypatch.setattr(stream, "_chunk_bytes", lambda: 40)
    rng = np.random.default_rng(0)
    base = rng.integers(-2, 3, (6, 6))
    mixed = base + 1j * base[::-1]
    matrix = {
        "general": base[:4] / 8,
        "symmetric": base + base.T,
        "skew-symmetric": (base - base.T) / 4,
        "hermitian": mixed + mixed.conj().T,
    }[symmetry]
    text = io.BytesIO()
    scipy.io.mmwrite(text, scipy.sparse.coo_array(matrix) if sparse else matrix, symmetry=symmetry)
    got = read(cli, text.getvalue())
    assert got.layout == ("coo" if sparse else "dense")
    np.testing.assert_array_equal(got.dense, matrix, strict=True)
    if sparse:
        np.testing.assert_array_equal(got.parts["row"], scipy.io.mmread("in.mtx", spmatrix=False).row)


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(PLAIN.encode(), mtime=0),
        bz2.compress(PLAIN.encode()),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace("comment", "caf\xe9").encode("latin-1"),
        PLAIN.upper().rstrip() + "  ",
        PLAIN.replace("\n", "\n  \n\t% more\n"),
        PLAIN.replace("1.5", "+1.5").replace("-200", "-2.0D+02"),
    ],
)
def test_spellings_give_one_matrix(cli, content):
    assert read(cli, content).dense.tolist() == [[1.5, 0, 0], [0, 0, -200]]


def test_pattern_entries_are_ones(cli):
    got = read(cli, "%%MatrixMarket matrix coordinate pattern symmetric\n2 2 2\n1 1\n2 1\n")
    assert got.dense.tolist() == [[1, 1], [1, 0]]


def test_both_triangles_of_a_symmetric_matrix_are_never_added(cli):
    Path("in.mtx").write_text(GENERAL.replace("general", "symmetric") + "2 2 2\n1 2 1\n2 1 1\n")
    assert "in.mtx:general" in cli.refuses("convert in.mtx -o out.npz")
    cli("to-dense in.mtx:general -o out.npy")
    assert np.load("out.npy").tolist() == [[0, 1], [1, 0]]
    Path("in.mtx").write_text(GENERAL.replace("general", "symmetric") + "3 3 3\n1 2 4\n3 1 5\n2 2 6\n")
    cli("to-dense in.mtx -o out.npy")
    assert np.load("out.npy").tolist() == [[0, 4, 5], [4, 6, 0], [5, 0, 0]]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (GENERAL + "2 2 900000000000\n1 1 1\n", "claims 900,000,000,000"),
        ("%%MatrixMarket matrix array real general\n4000000 4000000\n1\n", "claims 16,000,000,000,000"),
        ("%%MatrixMarket matrix array real symmetric\n1 3\n1\n2\n3\n", "square"),
        (GENERAL + "2 2 2\n1 1 1\n", "cut short"),
        (GENERAL + "2 2 1\n1 1 1\n2 2 1\n", "has more"),
        (GENERAL + "2 2 2\n1 1 1\n3 1 1\n", "line 4"),
        (GENERAL + "2 2 1\n0 1 1\n", "counted from 1"),
        (GENERAL + "2 2 1\n1 1 2,5\n", "line 3"),
        (GENERAL + "2 2 1\n1 1.5\n", "line 3"),
        (GENERAL + "2 2 1\n1 1 2 7", "line 3"),
        (GENERAL + "2 2 1\n" + "\n" * 6000 + "1 1 2\0", "line 6,003"),
        (GENERAL.replace("real", "integer") + "2 2 1\n1 1 2.5\n", "integer"),
        (GENERAL.replace("real", "integer") + "2 2 1\n1 1 9223372036854775808\n", "64-bit"),
        (GENERAL + "% tensorprep dtype=int8\n2 2 1\n1 1 300\n", "does not fit"),
        (GENERAL + "-2 2 0\n", "size"),
        (GENERAL, "ends before"),
        ("%%MatrixMarket vector coordinate real general\n2 1\n1 1\n", "banner"),
    ],
)
def test_bad_files_are_refused(cli, content, words, pack):
    Path("in.mtx").write_bytes(pack(content.encode()))
    assert words in cli.refuses("convert in.mtx -o out.npz")
    assert not Path("out.npz").exists()


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress])
def test_damaged_compression_is_refused(cli, pack):
    whole = pack(PLAIN.encode())
    for content in (whole[:-9], whole[:30] + bytes([whole[30] ^ 4]) + whole[31:]):
        Path("in.mtx.gz").write_bytes(content)
        assert "in.mtx.gz" in cli.refuses("convert in.mtx.gz -o out.npz")


def test_a_dense_triangle_beyond_the_budget_is_refused(cli):
    Path("in.mtx").write_text("%%MatrixMarket matrix array real symmetric\n1500 1500\n" + "1\n" * (1500 * 1501 // 2))
    assert "--memory" in cli.refuses("convert in.mtx -o out.npz --memory 1M")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["out.mtx", "out.mtx.gz", "out.mtx.bz2"])
def test_scipy_reads_what_is_written(cli, layout, name):
    matrix = np.random.default_rng(1).integers(0, 3, (9, 7)).astype(np.float32) / np.float32(10)
    save("in.npz", m=members(matrix, layout))
    cli(f"convert in.npz -o {name} --memory 4K")
    got = scipy.io.mmread(name, spmatrix=False)
    np.testing.assert_array_equal(got if layout == "dense" else got.toarray(), matrix)
    first = Path(name).read_bytes()
    cli(f"convert in.npz -o {name}")
    assert Path(name).read_bytes() == first


@pytest.mark.parametrize("layout", ["dense", "coo"])
@pytest.mark.parametrize(
    "matrix",
    [
        np.array([[True, False]]),
        np.array([[-128, 0]], np.int8),
        np.array([[2**63 - 1, -(2**63)]]),
        np.array([[2**64 - 1, 1]], np.uint64),
        np.array([[0.1, 65504]], np.float16),
        np.array([[np.nan, -np.inf, 5e-324, 1 / 3]]),
        np.array([[0.1 + 2j, 0]], np.complex64),
        np.zeros((0, 3)),
        np.zeros((3, 0), np.int32),
    ],
)
def test_values_and_dtype_survive(cli, matrix, layout):
    save("in.npz", m=members(matrix, layout))
    cli("convert in.npz -o out.mtx")
    cli("convert out.mtx -o back.npz")
    np.testing.assert_array_equal(load("back.npz").dense, matrix, strict=True)


def test_what_the_format_cannot_hold_is_refused(cli):
    save("in.npz", cube=np.ones((2, 2, 2)), words=np.array([["a"]]), m=np.eye(2))
    assert "2 x 2 x 2" in cli.refuses("convert in.npz:cube -o out.mtx")
    assert "<U1" in cli.refuses("convert in.npz:words -o out.mtx")
    assert "out.mtx.gz" in cli.refuses("convert in.npz:m -o out.mtx --compress fast")


def test_a_huge_shape_costs_nothing(cli):
    Path("in.mtx").write_text(GENERAL + "5000000000000 7 1\n5000000000000 7 2\n")
    cli("convert in.mtx -o out.mtx")
    assert Path("out.mtx").read_text() == Path("in.mtx").read_text()
    assert json.loads(cli("info out.mtx --json").out)["arrays"][0]["shape"] == [5 * 10**12, 7]


@settings(max_examples=150)
@given(
    st.sampled_from(["coordinate", "array"]),
    st.sampled_from(["real", "integer", "complex", "pattern", "unsigned-integer"]),
    st.sampled_from(["general", "symmetric", "skew-symmetric", "hermitian"]),
    st.sampled_from(
        ["2 2 2", "2 2", "1 1", "0 0", "0 3", "0 0 1", "1 1 1", f"{2**63 - 1} {2**63 - 1} 1", f"0 {2**62}"]
    ),
    st.lists(st.lists(st.sampled_from([*"0112-.x%", "1e999", "nan", "9" * 20]), max_size=4).map(" ".join), max_size=4),
)
def test_any_body_gives_a_result_or_a_clean_error(tmp_path, storage, field, symmetry, size, lines):
    path = tmp_path / "in.mtx"
    path.write_text("\n".join([f"%%MatrixMarket matrix {storage} {field} {symmetry}", size, *lines]))
    assert run_command(["show", str(path)]) in (0, 2)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_chunks_of_any_size_and_either_parser_give_what_scipy_reads(cli, monkeypatch, end):
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.random_array((30, 20), density=0.3, rng=rng) * 10.0 ** rng.integers(-300, 300, 20)
    scipy.io.mmwrite("plain.mtx", matrix)
    Path("in.mtx").write_bytes(Path("plain.mtx").read_bytes().rstrip().replace(b"\n", end.encode()))
    for size, kernels in ((1, native.kernels), (37, native.kernels), (1 << 20, None)):
        monkeypatch.setattr(stream, "_chunk_bytes", lambda size=size: size)
        monkeypatch.setattr(native, "kernels", kernels)
        cli("convert in.mtx -o out.npz")
        np.testing.assert_array_equal(
            scipy.sparse.load_npz("out.npz").toarray(), scipy.io.mmread("plain.mtx").toarray()
        )
