"""Dates and durations in text tables, against pandas."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import tensorprep
from tensorprep.io.table import records


@pytest.fixture(params=[64, 1 << 20], ids=["small chunks", "one chunk"], autouse=True)
def chunks(request, monkeypatch):
    monkeypatch.setattr(records, "_CHUNK_BYTES", request.param)
    monkeypatch.setattr(records, "_MIN_CHUNK_LINES", 1)


def write(cells):
    pd.DataFrame({"n": range(len(cells)), "at": list(cells)}).to_csv("in.csv", index=False)


def read(cli, cells, options=""):
    write(cells)
    read.notes = cli(f"from-table in.csv {options} -o out.npz").err
    return np.load("out.npz")["at"]


def spell(codes):
    """Return random times in this format, with a gap, and what pandas reads them as."""
    microseconds = np.random.default_rng(0).integers(0, 60 * 365 * 86_400 * 10**6, 30)
    cells = [*pd.to_datetime(microseconds, unit="us", utc=True).tz_convert("Europe/Paris").strftime(codes), None]
    return cells, pd.to_datetime(cells, format=codes, utc=True).tz_localize(None).to_numpy()


@pytest.mark.parametrize(
    "codes",
    [
        *["%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f%z", "%Y-%m-%d %H:%M:%S,%f", "%Y.%m.%d"],
        *["%d/%m/%Y", "%m/%d/%Y %I:%M:%S %p", "%m-%d-%y", "%d/%m/%y %H:%M", "%y/%m/%d", "%d.%m.%y", "%d.%m.%Y"],
        *["%d-%b-%y", "%B %d, %Y", "%d%b%Y", "%a, %d %b %Y %H:%M:%S %z", "%a %b %d %H:%M:%S %Y"],
        *["%d/%b/%Y:%H:%M:%S %z", "%Y-%m", "%m/%Y", "%b %Y", "%b-%y"],
    ],
)
def test_usual_spellings_need_no_option(cli, codes):
    cells, expected = spell(codes)
    assert_array_equal(read(cli, cells), expected)


@pytest.mark.parametrize("codes", ["%Y%m%d", "%Y%m%d%H%M%S", "%H.%M on %A, %d %B %y", "%Y-%j", "%d|%m|%Y %H%M%S.%f %z"])
@pytest.mark.parametrize("name", ["", "at="])
def test_any_spelling_can_be_given(cli, codes, name):
    cells, expected = spell(codes)
    assert_array_equal(read(cli, cells, f"--date-format '{name}{codes}'"), expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31T12:00:00.123456789+02:00", "2024-01-31T12:00:00Z"],
        ["2024-01-31 12:00:00.123456 UTC", "2024-1-5 9:00 -0530"],
        ["Sept. 3rd, 2024", "January 31, 2024 1:05 pm"],
        ["1/1/2024", "2/2/2024"],
        [*[""] * 150, "31/1/2024", "NaT", "13/2/2024"],
    ],
    ids=lambda cells: cells[-1],
)
def test_cells_may_differ_in_precision(cli, cells):
    expected = pd.to_datetime(cells, format="mixed", utc=True).tz_localize(None)
    assert_array_equal(read(cli, cells), expected.to_numpy())


def test_times_of_day_and_durations(cli):
    expected = pd.to_timedelta(["9:05:00", "10:30:15", "13:05:00", "0:00:00"]).to_numpy()
    assert_array_equal(read(cli, ["9:05", "10:30:15", "1:05 PM", "12:00 am"]), expected)
    durations = pd.to_timedelta(["1 days 02:03:04.5", "-1h", "0s", "3ns", None])
    assert_array_equal(read(cli, durations), durations.to_numpy())
    assert read(cli, ["3:45", "75:10"], "--date-format %M:%S").astype(int).tolist() == [225, 4510]


@pytest.mark.parametrize("dtype", ["M8[M]", "M8[D]", "M8[s]", "M8[ms]", "M8[ns]", "m8[s]", "m8[ms]", "m8[ns]", "m8[D]"])
def test_what_we_write_reads_back(cli, dtype):
    values = np.append(np.array([-3000, -1, 0, 1, 61, 1_501]).astype(dtype), np.array("NaT", dtype))
    np.savez("in.npz", at=values)
    cli("convert in.npz -o out.csv")
    cli("from-table out.csv -o out.npz")
    assert_array_equal(np.load("out.npz")["at"], values)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["01/02/2024", "03/04/2024"], "%d/%m/%Y or as %m/%d/%Y"),
        (["31-01-24", "30-01-24"], "%d-%m-%y or as %y-%m-%d"),
        (["Jan-24", "Feb-24"], "a day without a year"),
        (["2024-01-31", "2024-02-01", "3/13/2023"], "row 3 holds '3/13/2023'"),
        (["1/13/55", "1/13/85"], "century"),
        (["30/1/2024", "31/2/2024", "1/3/2024"], "row 2 holds '31/2/2024'"),
        (["13/1/2024"] * 150 + ["1/13/2024"], "row 151 holds '1/13/2024'"),
        (["2024-01-31T10:00:00"] * 9 + ["2024-01-31T10:00:00Z"], "zone"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_dates_without_one_reading_are_never_ordered_as_text(cli, cells, words):
    write(cells)
    for command in ("from-table in.csv -o out.npz", "sort in.csv --on at -o out.csv", "convert in.csv -o out.npz"):
        message = cli.refuses(command)
        assert words in message
        assert "--date-format" in message
    cli("sort in.csv --on n -o out.csv")
    assert Path("out.csv").read_text() == Path("in.csv").read_text()
    assert read(cli, cells, "--types at=str").tolist() == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-30", "2024-03-01"],
        ["2010-11", "2011-12", "2012-13"],
        ["3:16", "1:12", "45:30"],
        ["31/02/2024"],
        ["9999-12-31T00:00:00.000000001"],
    ],
    ids=str,
)
def test_what_is_not_valid_never_rolls_over(cli, cells):
    assert read(cli, cells).tolist() == cells
    assert "kept as text" in read.notes


@pytest.mark.parametrize("cells", [["1.2.10", "1.10.11"], ["4711-02", "4712-03"], ["Mar-01", "CD4", "Sept7"]], ids=str)
def test_other_text_stays_text(cli, cells):
    assert (read(cli, cells).tolist(), read.notes) == (cells, "")


def test_each_column_may_have_its_format(cli):
    Path("in.csv").write_text("a,b,c\n01/02/24,01/02/24 9:30,2024-05-06\n")
    expected = [np.datetime64("2024-01-02"), np.datetime64("2024-02-01T09:30"), np.datetime64("2024-05-06")]
    cli("from-table in.csv --date-format %d/%m/%y --date-format a=%m/%d/%y -o out.npz")
    assert [column[0] for column in np.load("out.npz").values()] == expected
    got = tensorprep.from_table("in.csv", date_format={"a": "%m/%d/%y", "b": "%d/%m/%y"})
    assert [column[0] for column in got.values()] == expected


@pytest.mark.parametrize(
    ("codes", "words"),
    [("%Q", "not a date format"), ("%d/%m", "no year"), ("%Y_%m", "no column"), ("at=%Y_%m", "row 1 holds 'x'")],
)
def test_a_format_that_does_not_fit_is_refused(cli, codes, words):
    write(["x"])
    assert words in cli.refuses(f"from-table in.csv --date-format {codes} -o out.npz")


def test_a_lone_column_of_times_shows_whether_it_has_a_header(cli):
    for header in ("", "start\n"):
        Path("in.csv").write_text(f"{header}10:30\n9:05\n")
        cli("convert in.csv -o out.npy")
        assert np.load("out.npy").astype("m8[m]").astype(int).tolist() == [630, 545]
