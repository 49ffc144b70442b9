"""A text file given by itself: the one matrix `x`, its columns as FILE:NAME, and lists of names."""

import gzip
import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from npz_files import load, save

from tensorprep.cli.process import run_command
from tensorprep.io.table import records


def write(content):
    Path("list.txt").write_bytes(content if isinstance(content, bytes) else content.encode())


def read(cli, content, key=""):
    write(content)
    cli(f"convert 'list.txt{key}' -o out.npz")
    return load("out.npz").dense


@settings(max_examples=100)
@given(
    rows=st.integers(1, 3).flatmap(
        lambda width: st.lists(st.tuples(*[st.integers(-(2**63), 2**63 - 1)] * width), min_size=1, max_size=8)
    ),
    separator=st.sampled_from([",", ", ", "\t", ";", " ", "   ", "|"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\n# note\n", "  # note\n", " \n"]),
    opening=st.sampled_from(["", "header", "# a comment\n", "% a comment\n\n"]),
    quote=st.sampled_from(["", '"']),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    pack=st.sampled_from([bytes, gzip.compress]),
    chunk=st.sampled_from([7, 1 << 19]),
)
def test_integers_are_exact_however_saved(
    cli, monkeypatch, rows, separator, line_end, opening, quote, encoding, pack, chunk
):
    monkeypatch.setattr(records, "_CHUNK_BYTES", chunk)
    monkeypatch.setattr(records, "_MIN_CHUNK_LINES", 1)
    opening = separator.join(["u", "v", "w"][: len(rows[0])]) + "\n" if opening == "header" else opening
    text = opening + line_end.join(separator.join(f"{quote}{item}{quote}" for item in row) for row in rows)
    expected = np.array(rows, np.int64)
    got = read(cli, pack(text.encode(encoding)))
    np.testing.assert_array_equal(got, expected if len(rows[0]) > 1 else expected[:, 0], strict=True)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("0,1,0.5\n2,3,1\n", [[0, 1, 0.5], [2, 3, 1]]),
        ("1\n2.5\n", [1, 2.5]),
        ("True\nFALSE\n", [True, False]),
        ("0;1;;\n;\n2;3;;\n", [[0, 1], [2, 3]]),
        ("sep=;\n0;1\n", [[0, 1]]),
        ("0 1\n2\t3\n", [[0, 1], [2, 3]]),
        ("1,\n2,\n", [1, 2]),
        ("node id\n4\n5\n", [4, 5]),
        (",source,target\n0,5,6\n1,7,8\n", [[5, 6], [7, 8]]),
        ('"","x"\n"1",5\n"2",7\n', [5, 7]),
        ("B cell\nNK\nT cell\n", ["B cell", "NK", "T cell"]),
        ('"Smith, J"\n"say ""hi"""\n', ["Smith, J", 'say "hi"']),
        ("source,target\nann,bob\n", [["ann", "bob"]]),
        ("My edges\nu,v\n0,1\n2,3\n", [[0, 1], [2, 3]]),
        ("0;1;0,5\n1;2;1,25\n", [[0, 1, 0.5], [1, 2, 1.25]]),
        (f"1\n{2**63}\n", np.array([1, 2**63], np.uint64)),
        ("a\n#b\n# a comment\nc\n", ["a", "#b", "c"]),
        ("1\n#skipped\n%also\n2\n", [1, 2]),
        ("<s>\n</s>\nthe\n", ["<s>", "</s>", "the"]),
        ("david\nann\n", ["david", "ann"]),
        ("# nothing\n", np.zeros(0, np.int64)),
        ("id\n", np.zeros(0, np.int64)),
    ],
)
def test_lists_as_people_save_them(cli, content, expected):
    got, expected = read(cli, content), np.array(expected)
    assert (got.dtype.kind, got.tolist()) == (expected.dtype.kind, expected.tolist())


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("0,1\n2,3\n4\n5,6\n", "line 3"),
        ("0,1\n" * 200 + "2;3\n", "line 201"),
        ("1O\n2\n3\n", "line 1 holds '1O'"),
        ("0;1;1,500\n1;2;1,250\n", "--decimal"),
        ("left,right\nann,bob\n", "--header"),
        ('5\n"1,234"\n', "line 2 holds '1,234'"),
        ("a,b\n1,2\n1O,3\n4,5\n", "line 3 holds '1O'"),
        ("g,a,b\nx,1,2\ny,?,3\nz,4,5\n", "line 3 holds '?'"),
        ('id,b\n"c,d\ne,f\ng,h\n', "line 2"),
        ("ann\nJos\xe9\n".encode("latin-1"), "line 2"),
        ("1\n" + "2" * (5 << 20), "line 2"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_is_ambiguous_is_refused_with_its_line(cli, content, words):
    write(content)
    assert words in cli.refuses("convert list.txt -o out.npz")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a\n# b\nc\n", "skipped, from line 2 ('# b')"),
        ("1\n\n2\n", "skipped, from line 2"),
        ("x,y\n1,2\n", "list.txt:x"),
    ],
)
def test_what_is_assumed_is_noted(cli, content, words):
    write(content)
    assert words in cli("convert list.txt -o out.npz").err


@pytest.mark.parametrize("content", [b"\x00\x01\x02", bytes(range(256)), b"[1, 2]", b"<html>"])
def test_other_files_are_not_lists(cli, content):
    for packed in (content, gzip.compress(content, mtime=0)):
        write(packed)
        assert "not a kind of file" in cli.refuses("info list.txt")


def test_text_under_a_binary_name_is_not_a_list(cli):
    Path("data.npz").write_text("404 Not Found\n")
    assert "not a kind of file" in cli.refuses("info data.npz")


def test_columns_have_their_own_types(cli):
    table = f"user\titem id\trating\nann\t{2**53 + 1}\t0.5\nbob\t007\t4\n"
    assert read(cli, table, ":user").tolist() == ["ann", "bob"]
    assert read(cli, table, ":item id").tolist() == [str(2**53 + 1), "007"]
    assert read(cli, table, ":2").tolist() == [0.5, 4]
    assert read(cli, table, ":text/item id").tolist() == [str(2**53 + 1), "007"]
    facts = json.loads(cli("info list.txt --json").out)
    assert (facts["format"], facts["columns"]) == ("text", ["user", "item id", "rating"])
    assert read(cli, "# FromNodeId\tToNodeId\n1\t2\n", ":ToNodeId").tolist() == [2]
    assert read(cli, "favourites\nann\nbob\n", ":favourites").tolist() == ["ann", "bob"]
    assert read(cli, "left,right\nann,bob\n", ":right").tolist() == ["bob"]
    assert read(cli, "y,x\n1,2\n", ":x").tolist() == [2]


@pytest.mark.parametrize("content", ["left,right\n", "score\n", "city,country\nParis,France\nRome,Italy\n"])
def test_a_header_stays_one_without_numbers_below_it(cli, content):
    Path("in.csv").write_text(content)
    cli("convert in.csv -o out.parquet")
    assert pd.read_parquet("out.parquet").to_dict("list") == pd.read_csv("in.csv").to_dict("list")


@pytest.mark.parametrize("content", ["u,v,w\nann,bob,1\nbob,cy,2\n", f"id,share\n{2**53 + 1},0.5\n2,1.5\n"])
def test_a_table_that_is_no_matrix_is_its_columns(cli, content):
    write(content)
    cli("convert list.txt -o out.npz")
    assert {key: array.tolist() for key, array in np.load("out.npz").items()} == pd.read_csv("list.txt").to_dict("list")


@pytest.mark.parametrize("index", [["g1", "g2", "g3"], [7157, 672, 675], ["1", "2", "X"]], ids=str)
@pytest.mark.parametrize("style", [{}, {"index_label": False}, {"quoting": 2}], ids=["pandas", "short header", "R"])
def test_an_unnamed_first_column_names_the_rows(cli, index, style):
    counts = pd.DataFrame(np.arange(6).reshape(3, 2), index, ["s1", "s2"])
    counts.to_csv("counts.csv", **style)
    if index[0] == 7157 and "index_label" in style:  # the header may as well be short of the last name
        assert "--row-names" in cli.refuses("convert counts.csv -o out.h5ad")
        return
    cli("convert counts.csv -o out.h5ad")
    pd.testing.assert_frame_equal(anndata.read_h5ad("out.h5ad").to_df(), counts.rename(index=str))


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1,0.5\n,1.5\n3,\n",
        "a,b\n1,2\n?,3\n4,5\n",
        ",a,b\ng1,1,2\ng2,3,4\ng3,5,6\n",
        "id,2019,2020\n0,1,2\n1,3,4\n2,5,6\n",
        "day,n\n01/02/2024,1\n03/04/2024,2\n05/06/2024,3\n",
        "at,n\n2024-01-31T12:00:00+02:00,1\n,2\n2024-02-01T12:00:00Z,3\n",
    ],
)
def test_moving_rows_keeps_the_header_and_every_cell(cli, content):
    write(content)
    cli("shuffle list.txt --seed 1 -o out.csv")
    header, *rows = content.splitlines()
    order = np.random.RandomState(1).permutation(len(rows))
    assert Path("out.csv").read_text().splitlines() == [header, *(rows[number] for number in order)]


def test_a_typo_in_a_mixed_table_is_named_when_numbers_are_needed(cli):
    write("name,city,hp\na,b,95\nc,d,1O0\ne,f,46\n")
    message = cli.refuses("reduce list.txt mean --key hp --axis 0 -o out.npz")
    assert "line 3 holds '1O0'" in message
    assert "needs numbers" in message


def test_a_column_called_text_is_that_column(cli):
    assert read(cli, "id,text\n1,hello\n3,bye\n", ":text").tolist() == ["hello", "bye"]
    save("data.npz", names=np.array(["hello", "bye"]))
    cli.refuses("take data.npz --names list.txt --among :names -o out.npz")


def test_only_a_column_of_text_keeps_a_trailing_comment(cli):
    table = "name,unit\nann,5 # of items\nbob,7\n"
    assert read(cli, table, ":text/unit").tolist() == ["5 # of items", "7"]
    assert read(cli, table, ":unit").tolist() == [5, 7]
    assert read(cli, table, ":text").tolist() == [["ann", "5"], ["bob", "7"]]


NAMES = ["007", "7", "X", "B cell", "T cell", "1e3", "CD4"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("007\n1e3\n", ["007", "1e3"]),
        ("X\n7\n007\n", ["X", "7", "007"]),
        ("7\n007\nX\n", ["7", "007", "X"]),
        ("T cell\r\nB cell\r\n", ["T cell", "B cell"]),
        ("Gene name\nCD4\n", ["CD4"]),
        ("CD4, X, 007\n", ["CD4", "X", "007"]),
    ],
)
def test_names_are_taken_as_typed(cli, content, expected):
    save("data.npz", names=np.array(NAMES))
    write(content)
    cli("take data.npz --names list.txt --among :names -o out.npz")
    assert load("out.npz").dense.tolist() == expected


def test_a_column_of_names_is_taken_as_typed(cli):
    save("data.npz", names=np.array(NAMES))
    write("code,score\n007,0.5\n7,1\n")
    cli("take data.npz --names list.txt:code --among :names -o out.npz")
    assert load("out.npz").dense.tolist() == ["007", "7"]


def test_lists_serve_as_index_and_edges(cli):
    save("data.npz", a=np.arange(5) * 10)
    write("id\r\n4\r\n0\r\n")
    cli("take data.npz --index list.txt -o out.npz")
    assert load("out.npz").dense.tolist() == [40, 0]
    write("src;dst\n0;1\n1;0\n1;1\n0;0\n")
    cli("from-edges list.txt -o out.npz")
    assert load("out.npz").dense.tolist() == [[1, 1], [1, 1]]


def test_an_index_may_have_leading_zeros(cli):
    save("data.npz", a=np.arange(12) * 10)
    write("007\n011\n")
    cli("take data.npz --index list.txt -o out.npz")
    assert load("out.npz").dense.tolist() == [70, 110]


def test_a_vocabulary_keeps_every_token_on_its_line(cli):
    tokens = [
        "[PAD]",
        *(f"[unused{n}]" for n in range(120)),
        *"!\"#%',;|",
        "##ing",
        "##,",
        '##"',
        "NA",
        "007",
        "1",
        "é",
    ]
    write("\n".join(tokens))
    assert read(cli, Path("list.txt").read_bytes(), ":text").tolist() == tokens


WORDS = [*'012 ,,;\t\n\n\n\r"#%|.-xe', "id", "true", "9" * 20, "\0", "\xe9", "\u2028", "\x0c", "\xa0", "sep=;\n"]


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(WORDS), max_size=25).map("".join),
    st.sampled_from(["", ":text", ":0", ":id", ":adjacency-list/target"]),
)
def test_any_text_gives_a_result_or_a_clean_error(tmp_path, text, key):
    path, output = tmp_path / "list.txt", tmp_path / "out.npz"
    path.write_bytes(text.encode())
    code = run_command(["convert", f"{path}{key}", "-o", str(output)])
    assert code in (0, 2)
    assert code or {array.ndim for array in np.load(output).values()} in ({1}, {2}, {1, 2})
