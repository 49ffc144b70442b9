"""Dates and durations in expressions and thresholds, against Python's own and pandas'."""

import datetime
import operator
import shlex

import numpy as np
import pytest

from tensorprep.model.errors import UsageError
from tensorprep.model.times import compare_times, parse_duration, parse_time

TABLE = {
    "row": np.arange(4),
    "end": np.array(["2024-01-31T12:00", "1700-01-01", "2262-01-01", "NaT"], "M8[ns]"),
    "start": np.array(["2024-01-31", "0001-01-01", "9999-12-31", "2024-01-01"], "M8[D]"),
    "month": np.array(["2024-01", "2024-02", "1600-01", "2024-03"], "M8[M]"),
    "took": np.array([5400, 5401, -1, "NaT"], "m8[s]"),
    "limit": np.array([1, 0, 10**9, 1], "m8[D]"),
    "term": np.array([1, 2, 3, 4], "m8[M]"),
}


@pytest.mark.parametrize(
    "text", ["2024-01-31", "0001-01-01 05:06", "2024-01-31T23:30-02:00", "9999-12-31T00:00:00.5Z", "2024-01-01T00+0530"]
)
def test_dates_are_parsed_as_python_does(text):
    expected = datetime.datetime.fromisoformat(text)
    if expected.tzinfo:
        expected = expected.astimezone(datetime.UTC).replace(tzinfo=None)
    assert parse_time(text).astype("M8[us]").item() == expected


@pytest.mark.parametrize("text", ["2024", "20240131", "today", "NaT", "2024-02-30", "9999-01-01T00:00:00.000000001"])
def test_what_is_no_date_is_refused(text):
    with pytest.raises(UsageError):
        parse_time(text)


@pytest.mark.parametrize("text", ["90m", "1.5h", "1h30m", "7D", "-2 days", "1ns", "0"])
def test_durations_are_parsed_as_pandas_does(text):
    assert parse_duration(text) == pytest.importorskip("pandas").Timedelta(text).to_timedelta64()


@pytest.mark.parametrize("compare", [operator.lt, operator.eq, operator.ne, operator.ge])
def test_any_two_units_compare_as_unbounded_integers(compare):
    attoseconds = {"W": 604_800 * 10**18, "h": 3_600 * 10**18, "10ms": 10**16, "ns": 10**9, "as": 1}
    counts = np.array([0, 1, -1, 168, 10**7, -(10**9), 10**12 + 1])
    for first, ours in attoseconds.items():
        for second, theirs in attoseconds.items():
            left, right = counts.astype(f"M8[{first}]"), counts.astype(f"M8[{second}]")
            expected = [[compare(a * ours, b * theirs) for a in counts.tolist()] for b in counts.tolist()]
            assert compare_times(compare, left, right[:, None]).tolist() == expected
            assert [compare_times(compare, left, each).tolist() for each in right] == expected


@pytest.mark.parametrize(
    ("condition", "rows"),
    {
        "end < 9999-12-31": [0, 1, 2],
        "end > 0001-01-01 and end != 2262-01-01": [0, 1],
        "end == 2024-01-31T14:00+02:00": [0],
        "end in [1700-01-01, 9999-01-01]": [1],
        "end > start": [0, 1],
        "start < 2024-01-31T00:00:00.000000001": [0, 1, 3],
        "month < end": [0, 2],
        "month >= 2024-01-15": [1, 3],
        "took > 90m": [1],
        "took <= '1.5h'": [0, 2],
        "took < limit": [0, 2],
        "0 > took": [2],
        "row == 0 and end - start == '12h'": [0],
        "start + '1d' == '2024-02-01'": [0],
        "took / '1h' == 1.5": [0],
        "maximum(start, month) == '2024-02-01'": [1],
    }.items(),
)
def test_a_condition_on_times_picks_its_rows(cli, condition, rows):
    np.savez("in.npz", **TABLE)
    cli(f"take in.npz --where {shlex.quote(condition)} -o out.npz")
    assert np.load("out.npz")["row"].tolist() == rows


@pytest.mark.parametrize(
    ("condition", "message"),
    {
        "start > 20240131": "not a date",
        "2024 < start": "not a date",
        "start in [2024]": "not a date",
        "start > row": "cannot be compared",
        "took > 90": "not a duration",
        "took > start": "cannot be compared",
        "term > 30d": "no fixed length",
        "start + 1 > end": "does not work",
        "end - start > '1h'": "would change the time",
        "end + '400d' > start": "does not fit",
        "took + took > 2h": "in quotes",
    }.items(),
)
def test_refusals(cli, condition, message):
    np.savez("in.npz", **TABLE)
    assert message in cli.refuses(f"take in.npz --where {shlex.quote(condition)} -o out.npz")


def test_differences_of_times_keep_their_gaps(cli):
    end, start = TABLE["end"][[0, 3]], TABLE["start"][[0, 3]]
    np.savez("in.npz", end=end, start=start)
    cli("compute in.npz 'took = end - start' 'late = start > 2024-01-15' -o out.npz")
    result = np.load("out.npz")
    np.testing.assert_array_equal(result["took"], end - start)
    assert result["late"].dtype == bool


@pytest.mark.parametrize(
    ("key", "at", "later"),
    [
        ("end", "9999-12-31", []),
        ("end", "0001-01-01", [0, 1, 2]),
        ("end", "2024-01-31T13:00+01:00", [0, 2]),
        ("start", "2024-01-31T00:00:00.000000001", [2]),
        ("month", "2024-01-02", [1]),
        ("took", "90m", [0, 1]),
    ],
)
def test_times_of_any_unit_are_split(cli, key, at, later):
    np.savez("in.npz", **{name: values[:3] for name, values in TABLE.items()})
    cli(f"split in.npz --on {key} --at {at} -o {{split}}.npz")
    assert np.load("test.npz")["row"].tolist() == later


def test_dates_with_a_zone_do_not_meet_dates_without(cli):
    with open("in.csv", "w") as file:
        file.write("a,b\n2024-01-01T12:00+02:00,2024-01-01T13:00\n")
    for step in ("compute in.csv 'd = b - a'", "compute in.csv 'd = maximum(a, b)'", "take in.csv --where 'a < (b)'"):
        assert "zone" in cli.refuses(f"{step} -o out.npz")
    cli("from-table in.csv -o in.npz")
    assert "zone" in cli.refuses("compute in.npz 'd = w - a' --with w=in.npz:b -o out.npz")
    cli("""compute in.npz "d = b - '2h' - a" -o out.npz""")
    assert np.load("out.npz")["d"] == np.timedelta64(1, "h")
