"""Ordering by a column that one bad cell has left as text."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

SORT = "sort in.npz --on v -o out.npz"
RANKINGS = [
    "take in.npz --top 1 --on v -o out.npz",
    "take in.npz --top 1 --on v --per g -o out.npz",
    "split in.npz --order v --counts -1,1 -o {split}.npz",
]


def save(cells):
    np.savez("in.npz", v=cells, g=np.zeros(len(cells), int))


@pytest.mark.parametrize(
    "cells",
    [
        ["9", "10", "1O", "100"],
        ["9:05:00", "10:05:00", "10:61:00"],
        ["2024-02-31", "2024-1-5", "2023-12-01"],
        [*map(str, range(3000)), "17x"],
    ],
    ids=["numbers", "clock", "dates", "many"],
)
def test_misordered_text_is_refused(cli, cells):
    save(cells)
    for command in RANKINGS:
        assert "comes before" in cli.refuses(command)
    assert "--as-text" in cli.refuses(SORT)
    cli(f"{SORT} --as-text")
    assert np.load("out.npz")["v"].tolist() == sorted(cells)


@pytest.mark.parametrize("cells", [["2024-01-31", "unknown", "2024-01-02"], ["9", "10", "100"]], ids=str)
def test_some_text_can_be_sorted_but_not_ranked(cli, cells):
    save(cells)
    for command in RANKINGS:
        assert "--types" in cli.refuses(command)
    cli(SORT)
    assert np.load("out.npz")["v"].tolist() == sorted(cells)


@pytest.mark.parametrize(
    "cells", [["b", "10", "9", "a", "c"], ["007", "010", "009"], ["2024-02-31", "2024-01-05T10:00"]], ids=str
)
def test_other_text_is_ranked(cli, cells):
    save(cells)
    cli(RANKINGS[0])
    assert np.load("out.npz")["v"].tolist() == [max(cells)]


def test_a_bare_table_with_a_gap(cli):
    Path("in.csv").write_text("id,v\n1,9\n2,10\n3,1O\n4,\n5,100\n")
    assert "'100' comes before '9'" in cli.refuses("sort in.csv --on v -o out.csv")


@pytest.mark.parametrize("count", [1, 3, 9])
def test_top_is_filled_up_with_gaps(cli, count):
    values = [np.nan, 2, np.nan, 5]
    np.savez("in.npz", v=values, row=np.arange(4))
    assert not cli(f"take in.npz --top {count} --on v -o out.npz").err
    assert np.load("out.npz")["row"].tolist() == sorted(pd.Series(values).nlargest(count).index)


def test_impute_does_not_pass_over_numbers_that_a_mark_has_left_as_text(cli):
    Path("in.csv").write_text("age,height,city\n30,1.5,a\n?,,b\n40,1.7,a\n50,1.9,b\n")
    assert "'age' is text, as it has '?'" in cli.refuses("impute in.csv mean -o out.csv")
    cli("impute in.csv mean --key height -o out.csv")
