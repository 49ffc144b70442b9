"""`info`, `show`, `diff` and `plot` on gaps, times, lists, packed values and bare tables."""

import datetime
import json
from pathlib import Path

import numpy as np
import pytest

pl = pytest.importorskip("polars")
DAY = datetime.date(2024, 1, 31)
TABLE = pl.DataFrame(
    {
        "n": [2**60 + 1, None, 0],
        "flag": [True, None, False],
        "f": [float("nan"), None, 1.5],
        "s": ["<NA>", None, ""],
        "day": [DAY, None, DAY.replace(year=1999)],
        "took": [datetime.timedelta(hours=1), None, datetime.timedelta(0)],
        "tokens": [[1, None, 3], None, []],
        "words": [["a"], None, ["b", None]],
        "days": [[DAY, DAY], None, [None]],
    }
)


def test_info_counts_gaps_and_passes_over_them(cli):
    TABLE.write_parquet("a.parquet")
    found = {each["key"]: each for each in json.loads(cli("info a.parquet --stats --json").out)["arrays"]}
    assert {key: each["missing"] for key, each in found.items()} == dict.fromkeys(TABLE.columns, 1)
    assert all(each["dtype"] == each["values_dtype"] for each in found.values())
    assert (found["n"]["dtype"], found["n"]["nullable"]) == ("int64", True)
    assert [found["n"]["stats"][name] for name in ("min", "max", "nonzero")] == [0, TABLE["n"].max(), 1]
    assert found["flag"]["stats"]["mean"] == TABLE["flag"].mean()
    assert found["day"]["times"] == {"min": str(TABLE["day"].min()), "max": str(TABLE["day"].max())}
    assert found["tokens"]["lists"] == {"missing": 1, "shortest": 0, "longest": 3, "mean": 1.5}
    assert found["tokens"]["stats"]["mean"] == TABLE["tokens"].explode().mean()
    assert "1999-01-31" in cli("info a.parquet --stats").out


@pytest.mark.parametrize(
    ("key", "cells"),
    {
        "n": [str(2**60 + 1), "<NA>", "0"],
        "f": ["nan", "<NA>", "1.5"],
        "s": ["'<NA>'", "<NA>", "''"],
        "day": ["2024-01-31", "NaT", "1999-01-31"],
        "tokens": ["[1, <NA>, ...]", "<NA>", "[]"],
    }.items(),
)
def test_show_tells_gaps_from_values(cli, key, cells):
    TABLE.write_parquet("a.parquet")
    lines = cli(f"show a.parquet --key {key} --columns 2").out.splitlines()[1:]
    assert [line.split(maxsplit=1)[1] for line in lines] == cells


def test_a_bare_csv_shows_its_header_and_types(cli):
    Path("a.csv").write_text("id,score\n7,0.5\n,2\n")
    assert cli("show a.csv").out.split()[-8:] == ["id", "score", "0", "7", "0.5", "1", "<NA>", "2.0"]
    facts = json.loads(cli("info a.csv --json").out)
    assert (facts["columns"], facts["column_dtypes"]) == (["id", "score"], {"id": "int64", "score": "float64"})


@pytest.mark.parametrize("key", TABLE.columns)
def test_anything_is_drawn_or_refused(cli, key):
    TABLE.write_parquet("a.parquet")
    cli(f"show a.parquet:{key} --entries")
    for kind in ("pattern", "heat", "image", "histogram"):
        drawn = (kind != "image" and key in ("n", "flag", "f")) or (kind, key) == ("histogram", "tokens")
        cli(f"plot a.parquet:{key} --kind {kind}", code=0 if drawn else 2)


def test_a_gap_is_not_drawn_as_zero(cli):
    TABLE.write_parquet("a.parquet")
    assert "??" in cli("plot a.parquet:n").out
    assert "missing or not finite: 1" in cli("plot a.parquet:n --histogram").out


@pytest.mark.parametrize(
    ("first", "second", "example"),
    [
        ([1, None], [1, 0], "[1]: <NA> against 0"),
        ([None, 2**60], [None, 2**60 + 1], "[1]: 1152921504606846976 against"),
        ([True, False], [True, None], "[1]: False against <NA>"),
        ([0.5, None], [0.5, 0.0], "[1]: <NA> against 0.0"),
        (["a", None], ["a", "<NA>"], "[1]: <NA> against '<NA>'"),
        ([DAY, None], [DAY, DAY], "[1]: NaT against 2024-01-31"),
        ([[1], None, []], [[1], [], []], "[1]: <NA> against 0"),
        ([[1], [2, 3]], [[1, 2], [3]], "2 of 2 list lengths differ"),
        ([[1], [], [2, 3]], [[1], [], [2, None]], "[2, 1]: 3 against <NA>"),
        ([[1], [2, 3]], [1, 2], "list"),
    ],
)
def test_diff_tells_a_gap_from_a_value(cli, first, second, example):
    pl.DataFrame({"v": first}).write_parquet("a.parquet")
    pl.DataFrame({"v": second}).write_parquet("b.parquet")
    assert example in cli("diff a.parquet b.parquet --atol 0.5", code=1).out


def test_diff_finds_a_table_equal_in_another_format(cli):
    TABLE.write_parquet("a.parquet")
    cli("convert a.parquet -o a.npz")
    cli("diff a.parquet a.npz")


def test_diff_compares_times_without_wrapping(cli):
    far = np.array(["9999-12-31", "NaT"], "M8[D]")
    wrapped = (far.view(np.int64) * 86_400 * 10**9).view("M8[ns]")
    wrapped[1] = "NaT"
    np.savez("a.npz", far=far, wrapped=wrapped, seconds=far.astype("M8[s]"))
    cli("diff a.npz:far a.npz:seconds --ignore-dtype")
    cli("diff a.npz:far a.npz:wrapped --ignore-dtype", code=1)


@pytest.mark.parametrize("text", ["b,a\n1,2.5\n", "a,c\n1,2.5\n", "1,2.5\n", "a,b\n1,\n"])
def test_diff_compares_the_header_of_a_bare_csv(cli, text):
    Path("a.csv").write_text("a,b\n1,2.5\n")
    Path("b.csv").write_text(text)
    cli("diff a.csv b.csv", code=1)


def test_a_bare_csv_equals_its_table_and_its_matrix(cli):
    Path("a.csv").write_text("a,b\n1,2.5\n")
    pl.read_csv("a.csv").write_parquet("a.parquet")
    np.save("a.npy", [[1, 2.5]])
    for other in ("a.csv", "a.parquet", "a.npy"):
        cli(f"diff a.csv {other}")


def test_a_packed_array_is_seen_decoded(cli):
    h5py = pytest.importorskip("h5py")
    with h5py.File("a.h5", "w") as file:
        file["t"] = np.int16([2, -1])
        file["t"].attrs.update(scale_factor=0.5, add_offset=280.0, _FillValue=np.int16(-1))
    (array,) = json.loads(cli("info a.h5 --stats --json").out)["arrays"]
    assert (array["dtype"], array["values_dtype"], array["missing"]) == ("int16", "float64", 1)
    assert cli("show a.h5").out.split()[-4:] == ["0", "281.0", "1", "<NA>"]
