import gzip
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from npz_files import load, members, save

from tensorprep.cli.process import run_command
from tensorprep.io.text import stream

PLAIN = "1 1 2 1.5\n2 3 1 -4\n"


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        gzip.compress(PLAIN.encode(), mtime=0),
        b"# title\n\n  1\t1   2 1.5 # why\n \n#\n2 3 1 -4",
        b"1.0e+00 1.0e+00 2.0e+00 1.5e+00\n2.0 3.0 1.0 -4.0\n",
    ],
)
def test_spellings_give_one_tensor(cli, monkeypatch, content):
    monkeypatch.setattr(stream, "_chunk_bytes", lambda: 4)
    Path("in.tns").write_bytes(content)
    assert cli("convert in.tns -o out.npz").err == ""
    expected = np.zeros((2, 3, 2))
    expected[0, 0, 1], expected[1, 2, 0] = 1.5, -4
    np.testing.assert_array_equal(load("out.npz").dense, expected, strict=True)


def test_an_axis_with_a_zero_counts_from_zero(cli):
    Path("in.tns").write_text("1 2 5\n2 0 6\n")
    assert "axis 1" in cli("convert in.tns -o out.npz").err
    assert load("out.npz").dense.tolist() == [[0, 0, 5], [6, 0, 0]]


def test_files_that_are_joined_count_from_one_base(cli):
    for name, text in {"a": "0 0 5\n0 1 6\n", "b": "1 1 7\n", "c": "1 0 8\n1 1 9\n"}.items():
        Path(f"{name}.tns").write_text(text)
    cli("concat a.tns b.tns -o out.npz")
    assert load("out.npz").dense.tolist() == [[5, 6], [0, 0], [0, 7]]
    assert "b.tns:zero-based" in cli.refuses("concat c.tns b.tns -o out.npz")
    assert "index 0" in cli.refuses("info a.tns:one-based")


def test_large_integers_are_never_rounded(cli):
    Path("in.tns").write_text("1 9007199254740993\n2 -4\n")
    cli("convert in.tns -o out.npz")
    assert load("out.npz").dense.tolist() == [2**53 + 1, -4]
    Path("in.tns").write_text("1 9007199254740993\n2 0.5\n")
    assert "2^53" in cli.refuses("convert in.tns -o out.npz")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (PLAIN + "1 1 1\n", "line 3"),
        (PLAIN + "1 -1 1 1\n", "line 3"),
        (PLAIN + "1 1.5 1 1\n" + PLAIN, "line 3"),
        (PLAIN + "1 1 1 2,5\n", "line 3"),
        (PLAIN + f"1 1 {2**63} 1\n", "line 3"),
        (f"0 1\n{2**63 - 1} 1\n", "64 bits"),
        ("1,2,3\n", "line 1"),
        ("# nothing\n", "no entries"),
        ("# tensorprep dtype=float32 shape=2,2\n3 1 1\n", "2 x 2"),
        ("# tensorprep dtype=int8 shape=2\n1 300\n", "300"),
        ("# tensorprep dtype=object shape=2\n1 3\n", "line 1"),
    ],
)
def test_bad_files_are_refused(cli, content, words):
    Path("in.tns").write_text(content)
    assert words in cli.refuses("convert in.tns -o out.npz")


@given(
    arrays.arrays(
        st.sampled_from(["?", "i1", "i8", "u8", "f2", "f4", "f8"]), arrays.array_shapes(min_side=0, max_side=4)
    ),
    st.sampled_from(["dense", "coo"]),
    st.sampled_from(["out.tns", "out.tns.gz", "out.tmp --format tns"]),
)
def test_shape_dtype_and_values_survive(cli, tensor, layout, output):
    save("in.npz", t=members(tensor, layout))
    cli(f"convert in.npz -o {output} --memory 4K")
    cli(f"convert {output.split()[0]} -o back.npz --memory 4K")
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(load("back.npz").dense, tensor, strict=True)


def test_other_readers_get_plain_lines(cli):
    save("in.npz", t=members(np.array([[0, 2.5], [0, 0]]), "csr"), c=np.array([1j]))
    assert "coo" in cli("convert in.npz:t --verbose -o out.tns").err
    assert np.loadtxt("out.tns").tolist() == [1, 2, 2.5]
    assert "complex128" in cli.refuses("convert in.npz:c -o out.tns")


WORDS = [*"0123  \t\n\n\r#-.e", "9" * 19, "nan", "\0", "\xe9", "\u2028", "# tensorprep dtype=int8 shape=3,3\n"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(WORDS), max_size=30).map("".join))
def test_any_text_gives_a_result_or_a_clean_error(tmp_path, text):
    (tmp_path / "in.tns").write_bytes(text.encode())
    assert run_command(["convert", str(tmp_path / "in.tns"), "-o", str(tmp_path / "out.npz")]) in (0, 2)
