"""`from-table --lists`, against the lists that pandas, JSON and NumPy wrote as text."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tensorprep as tp

WORDS = ["Drama", "Sci-Fi", "Film Noir", "é", "007"]
AWKWARD = ["a, b", "it's", 'say "hi"', "back\\slash", "[x]", "😀", "two\nlines", "None"]
ELEMENTS = {"int": lambda n: n - 9, "float": lambda n: n / 4 + 0.125, "text": lambda n: WORDS[n % 5]}
WRITERS = {
    "bars": ("|", lambda items: "|".join(map(str, items))),
    "spaced commas": (",", lambda items: " , ".join(map(str, items))),
    "python": (",", repr),
    "json": (",", json.dumps),
    "numpy scalars": ("comma", lambda items: repr(list(np.array(items)))),
    "numpy": ("space", lambda items: str(np.array(items))),
}


def read(cli, arguments):
    cli(f"from-table {arguments} -o out.parquet")
    return pq.read_table("out.parquet").to_pydict()


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("kind", ELEMENTS)
def test_lists_come_back_as_they_were_written(cli, kind, writer):
    rng, (separator, write) = np.random.default_rng(0), WRITERS[writer]
    lists = [
        [ELEMENTS[kind](n) for n in rng.integers(99, size=size).tolist()] for size in rng.choice([0, 1, 3, 40], 30)
    ]
    lists[3] = None
    cells = [None if each is None else write(each) or None for each in lists]
    expected = [None if cell is None else each for each, cell in zip(lists, cells, strict=True)]
    frame = pd.DataFrame({"id": range(30), "items": cells})
    frame.to_csv("in.csv", index=False)
    frame.to_parquet("in.parquet")
    for arguments in ("in.csv", "in.parquet --memory 16K"):
        assert read(cli, f"{arguments} --lists 'it*={separator}'") == {"id": list(range(30)), "items": expected}


@pytest.mark.parametrize("write", [repr, json.dumps])
def test_quoted_elements_may_hold_anything(cli, write):
    lists = [AWKWARD, [None, "a"], []]
    pd.DataFrame({"id": range(3), "tags": map(write, lists)}).to_csv("in.csv", index=False)
    assert read(cli, "in.csv --lists tags=,")["tags"] == lists


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1|2", "3||4", "NA"], "--lists x=|", [[1, 2], [3, None, 4], None]),
        (["1|2", "3|4", "5|6"], "--lists x=| --types x=str", [["1", "2"], ["3", "4"], ["5", "6"]]),
        (["1|?", "?", "007"], "--lists 0=| --na ?", [["1", None], None, ["007"]]),
        (["1  2 3", "4"], "--lists x=space", [[1, 2, 3], [4]]),
        (["[CLS] a [SEP]", "[MASK]"], "--lists x=space --header yes", [["[CLS]", "a", "[SEP]"], ["[MASK]"]]),
        (["2024-01-31;2024-01-31"], "--lists 'x=;'", [[datetime.date(2024, 1, 31)] * 2]),
        ([*["1|2"] * 600, "3|b"], "--lists x=| --memory 64K", [*[["1", "2"]] * 600, ["3", "b"]]),
        ([], "--lists x=|", []),
    ],
)
def test_elements_are_typed_as_a_column_is(cli, cells, options, expected):
    Path("in.csv").write_text("\n".join(["x", *cells, ""]))
    assert read(cli, f"in.csv {options}") == {"x": expected}


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        ("1,300", "--lists x=, --types x=uint8", "the list in row 1 holds 300"),
        ("[[1], [2]]", "--lists x=,", "row 1 ('[[1], [2]]') is not a list of plain values"),
        ("[{'id': 1}]", "--lists x=,", "is not a list of plain values"),
        ("[1, 2", "--lists x=,", "is not a list of plain values"),
        (str(np.arange(2000)), "--lists x=space", "cut short"),
        ("1", "--lists x", "no separator"),
        ("1", "--lists y=,", "no column 'y'"),
    ],
)
def test_what_is_no_such_list_is_refused(cli, cell, options, message):
    pd.DataFrame({"id": [1, 2], "x": ["1", cell]}).to_csv("in.csv", index=False)
    assert message in cli.refuses(f"from-table in.csv {options} -o out.parquet")


def test_yaml_and_python_take_a_mapping(cli):
    Path("m.csv").write_text("item,genres\n1,Drama|War\n2,Comedy\n")
    Path("p.yaml").write_text('steps: [{from-table: {path: m.csv, lists: {genres: "|"}}}]\noutput: a.parquet')
    cli("run p.yaml")
    tp.save(tp.from_table("m.csv", lists={"genres": "|"}), "b.parquet")
    for name in ("a.parquet", "b.parquet"):
        assert pq.read_table(name)["genres"].to_pylist() == [["Drama", "War"], ["Comedy"]]
    assert "explode" in cli.refuses("convert a.parquet -o a.csv")


def test_a_column_of_lists_is_not_split_again(cli):
    pq.write_table(pa.table({"x": [["a|b"], []]}), "in.parquet")
    assert "already" in cli.refuses("from-table in.parquet --lists x=| -o out.parquet")
