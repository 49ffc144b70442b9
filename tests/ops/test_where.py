import shlex
from pathlib import Path

import numpy as np
import pytest
from npz_files import load, save

TABLE = {
    "row": np.arange(4),
    "kind": np.array(["B", "T-cell", "CD4+", "007"]),
    "B": np.array(["B", "x", "CD4+", "y"]),
    "n-genes": np.array([5, -1, 0, 2**53 + 1]),
    "n": np.array([1, 2, 3, 4], np.uint8),
    "genes": np.array([0.1, 0.5, np.nan, 4], np.float32),
    "flag": np.array([True, False, False, True]),
    "day": np.array(["2024-01-30", "2024-01-31", "2024-02-01", "NaT"], "M8[D]"),
    "not": np.array([0, 1, 0, 1]),
    "0": np.array([3, 2, 1, 0]),
    "my key": np.array([b"a", b"b", b"a", b"*"]),
}
WORDS = {
    "kind == B": [0],
    "kind in [B, T-cell, CD4+]": [0, 1, 2],
    "kind not in(B,007)": [1, 2],
    "kind==007 or kind<C": [0, 3],
    "n-genes == -1": [1],
    ":n-genes > 9007199254740992": [3],
    "genes > 1/3 and n != 300": [1, 3],
    "genes == 0.1": [0],
    "n == '2'": [1],
    "flag == yes": [0, 3],
    "day >= 2024-01-31": [1, 2],
    "not == 1": [1, 3],
    "0 > 1": [0, 1],
    "'my key' == *": [3],
    " or ".join(f"n == {value}" for value in range(3, 1500)): [2, 3],
}
EXPRESSIONS = {
    "flag": [0, 3],
    "not flag and (n == 2 or kind == B)": [1],
    "(n > 1) & ~flag": [1, 2],
    "n > genes": [0, 1],
    "n - genes > 1": [1],
    "`n-genes` + 1 == 0": [1],
    "n*2 >= row+4": [2, 3],
    "n % 2 in [0]": [1, 3],
    "1 < n <= 3": [1, 2],
    "kind == `B`": [0, 2],
    "'007' == kind or isnan(genes)": [2, 3],
    "kind like '*-c?ll' or kind like CD*": [1, 2],
    "kind not like '[A-Z]*'": [3],
    "`my key` == a": [0, 2],
    "'2024-01-31' > day": [0],
}


def take_rows(cli, condition):
    cli(f"take in.npz --where {shlex.quote(condition)} -o out.npz")
    return np.load("out.npz")["row"].tolist()


@pytest.mark.parametrize(("condition", "rows"), (WORDS | EXPRESSIONS).items(), ids=lambda each: str(each)[:40])
def test_a_condition_picks_its_rows(cli, condition, rows):
    np.savez("in.npz", **TABLE)
    assert take_rows(cli, condition) == rows


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("n", "true or false"),
        ("true", "for each position"),
        ("n > gens", "Did you mean 'genes'"),
        ("n > 1/0", "not finite"),
        ("n == 2024-01-31", "not a number"),
        ("day > 2024-13-01", "not a date"),
        ("n like 1*", "needs text"),
        ("n - 2 > 0", "does not fit uint8"),
        ("n == kind", "cannot be compared"),
    ],
)
def test_refusals(cli, condition, message):
    np.savez("in.npz", **TABLE)
    assert message in " ".join(cli.refuses(f"take in.npz --where '{condition}' -o out.npz").split())


@pytest.mark.parametrize(
    ("condition", "rows", "note"),
    [
        ("id == u1", [0, 3], ""),
        ("id != u1", [1], ""),
        ("ismissing(id)", [2], ""),
        ("id not in [u1, zz]", [1], "'zz' is nowhere in 'id'"),
        ("id like '*'", [0, 1, 3], ""),
        ("id > u1", [1], ""),
    ],
)
def test_text_of_a_table_with_missing_values(cli, condition, rows, note):
    Path("in.csv").write_text("row,id\n0,u1\n1,é\n2,\n3,u1\n", encoding="utf-8")
    Path("p.yaml").write_text(f'steps:\n- from-table: in.csv\n- take: {{where: "{condition}"}}\noutput: out.npz\n')
    assert note in cli("run p.yaml").err
    assert np.load("out.npz")["row"].tolist() == rows


MIXED = {
    "row": np.arange(3),
    "hp": np.array(["95", "unknown", "130"]),
    "top": np.array(["100", "x", "100"]),
    "id": np.array(["007", "7", "8"]),
    "when": np.array(["12/31/19", "1/1/20", "1/2/20"]),
    "iso": np.array(["2019-12-31", "2020-01-01 10:00", "2020-01-02"]),
}


@pytest.mark.parametrize(
    ("condition", "rows"),
    {"id == 007": [0], "id == '7'": [1], "id in [8, 9]": [2], "hp > '2'": [0, 1], "iso > 2020-01-01": [1, 2]}.items(),
)
def test_a_word_with_one_reading_is_compared_with_text(cli, condition, rows):
    np.savez("in.npz", **MIXED)
    assert take_rows(cli, condition) == rows


@pytest.mark.parametrize(
    ("condition", "message"),
    {
        "hp > 100": "holds 'unknown'",
        "0 < hp < 100": "holds 'unknown'",
        "id > 7": "is text",
        "id == 7": "'007' in it equals 7",
        "id != 8.0": "'8' in it equals 8.0",
        "when > 2020-01-01": "'12/31/19'",
        "hp > row": "name of an array",
        "hp != top": "name of an array",
        "hp > `row`": "cannot be compared",
        "hp > `top`": "numbers as text",
    }.items(),
)
def test_numbers_and_dates_are_not_compared_as_text(cli, condition, message):
    np.savez("in.npz", **MIXED)
    assert message in cli.refuses(f"take in.npz --where {shlex.quote(condition)} -o out.npz")


def test_dates_compare_in_a_condition(cli):
    save("in.npz", day=np.array(["2024-01-30", "2024-02-02"], "M8[D]"))
    cli("take in.npz --where 'day < 2024-01-31T12:00' -o out.npz")
    assert load("out.npz").dense.astype(str).tolist() == ["2024-01-30"]


@pytest.mark.parametrize(("word", "meant"), [("tcell", "T-cell"), ("Monocyet", "Monocyte"), ("Moncyte", "Monocyte")])
def test_a_misspelt_category_is_refused_unless_quoted(cli, word, meant):
    np.savez("kinds.npz", kind=["T-cell", "Monocyte"])
    assert f"but '{meant}' is" in cli.refuses(f"take kinds.npz --where 'kind != {word}' -o out.npz")
    assert "nowhere" in cli(f"take kinds.npz --where \"kind != '{word}'\" -o out.npz").err


@pytest.mark.parametrize("word", ["male", "B-cell", "sample_12", "CD4-"])
def test_a_category_that_is_only_absent_matches_nothing(cli, word):
    np.savez("kinds.npz", kind=["female", "T-cell", "sample_11", "CD4+", "CD4"])
    cli(f"take kinds.npz --where 'kind == {word}' -o out.npz")
    assert not np.load("out.npz")["kind"].size
