"""Rows that begin as comments do, and spaces within quotes."""

import csv
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize("faulty_first", [False, True])
@pytest.mark.parametrize("distance", [0, 60_000])
def test_a_faulty_row_is_no_comment_where_rows_begin_like_it(cli, faulty_first, distance):
    lines = ["#a,x\n", "plain,y\n" * distance, "#c,hello, you\n"]
    Path("in.csv").write_text("tag,txt\n" + "".join(lines[:: -1 if faulty_first else 1]) + "d,z\n")
    assert "hello, you" in cli.refuses("from-table in.csv --header yes --memory 16M -o out.npz")


@pytest.mark.parametrize(("first", "comment"), [("#a", "# a remark"), ("a", "# one, two, three"), ("#a", "% a, b, c")])
def test_other_comments_are_skipped(cli, first, comment):
    Path("in.csv").write_text(f"tag,n\n{first},1\nb,2\n{comment}\nc,3\n")
    cli("from-table in.csv -o out.npz")
    assert np.load("out.npz")["tag"].tolist() == [first, "b", "c"]


@pytest.mark.parametrize("delimiter", [",", "\t", ";", "::"])
@pytest.mark.parametrize("comment", ["", "# so that it is tidied\n"])
def test_spaces_are_text_only_within_quotes(cli, delimiter, comment):
    cells = {'" x"': " x", "x": "x", '"x "': "x ", " x  ": "x", '" "': " ", '"a"" "" b"': 'a" " b', "a b": "a b"}
    rows = [("id", "n", "day"), *((cell, '" 1"', '" 2024-01-31"') for cell in cells)]
    Path("in.txt").write_text("".join(delimiter.join(row) + "\n" for row in rows) + comment)
    cli("from-table in.txt -o out.npz")
    found = np.load("out.npz")
    assert found["id"].tolist() == list(cells.values())
    assert found["n"].tolist() == [1] * len(cells)
    assert (found["day"] == np.datetime64("2024-01-31")).all()


def test_text_with_spaces_around_it_comes_back(cli):
    ids = [" x", "x", "x ", "\tx", " #x"]
    np.savez("in.npz", id=ids, n=range(len(ids)))
    assert "trims" not in cli("convert in.npz -o out.csv").err
    assert [row["id"] for row in csv.DictReader(Path("out.csv").read_text().splitlines())] == ids
    cli("from-table out.csv -o out.npz")
    assert np.load("out.npz")["id"].tolist() == ids
