"""A typed date beside a column that has a time zone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

CUT = "2024-03-10"


def write_hours(zone, path="in.parquet"):
    times = pd.date_range("2024-03-09", periods=72, freq="h", tz="UTC").tz_convert(zone)
    frame = pd.DataFrame({"t": times, "row": range(72)})
    frame.to_parquet(path)
    return frame


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata", "+02:00", "UTC", None])
@pytest.mark.parametrize("date", [CUT, "2024-03-10T12:00:00.5"])
def test_a_typed_date_is_local_to_the_column_as_in_pandas(cli, zone, date):
    frame = write_hours(zone)
    later = frame.t >= date
    cli(f"take in.parquet --where 't >= {date}' -o taken.npz")
    assert np.load("taken.npz")["row"].tolist() == frame.row[later].tolist()
    cli(f"split in.parquet --on :t --at {date} -o {{split}}.npz")
    assert np.load("test.npz")["row"].tolist() == frame.row[later].tolist()
    cli(f"""compute in.parquet "age = t - '{date}'" "due = t + '3h'" -o computed.npz""")
    assert (np.load("computed.npz")["age"] == (frame.t - pd.Timestamp(date, tz=zone)).to_numpy()).all()
    cli(f"take computed.npz --where 'due >= {date}' -o due.npz")
    assert np.load("due.npz")["row"].tolist() == frame.row[frame.t + pd.Timedelta("3h") >= date].tolist()


@pytest.mark.parametrize("date", ["2024-03-10T00:00Z", "2024-03-10T02:30+01:00"])
def test_a_typed_offset_decides(cli, date):
    frame = write_hours("America/New_York")
    cli(f"split in.parquet --on :t --at {date} -o {{split}}.npz")
    assert np.load("test.npz")["row"].tolist() == frame.row[frame.t >= date].tolist()


@pytest.mark.parametrize(("date", "problem"), [("2024-03-10T02:30", "does not exist"), ("2024-11-03T01:30", "twice")])
def test_a_local_time_must_occur_once(cli, date, problem):
    write_hours("America/New_York")
    assert problem in cli.refuses(f"take in.parquet --where 't > {date}' -o out.npz")
    assert problem in cli.refuses(f"split in.parquet --on :t --at {date} -o {{split}}.npz")


@pytest.mark.parametrize("day", ["2024-03-09", "2024/03/09"])
@pytest.mark.parametrize("offset", ["-05:00", "+00:30", "+00:00", "Z"])
def test_text_with_offsets_needs_one_in_the_typed_date(cli, day, offset):
    Path("in.csv").write_text(f"t,row\n{day} 01:00:00Z,0\n,1\n{day} 22:00:00{offset},2\n")
    command = "take in.csv --where 't > 2024-03-09T12:00%s' -o out.npz"
    if offset in ("Z", "+00:00"):
        cli(command % "")
    else:
        assert "2024-03-09T12:00:00Z" in cli.refuses(command % "")
        cli(command % "-05:00")
    assert np.load("out.npz")["row"].tolist() == [2]


def test_joined_zones_give_no_local_time(cli):
    Path("parts").mkdir()
    write_hours("America/New_York", "parts/a.parquet")
    write_hours("Europe/Paris", "parts/b.parquet")
    cli("concat parts/a.parquet parts/b.parquet -o all.npz")
    for name in ("parts", "all.npz"):
        assert "several zones" in cli.refuses(f"take {name} --where 't > {CUT}' -o out.npz")


def test_computed_times_keep_their_zone_in_parquet(cli):
    frame = write_hours("America/New_York")
    cli("""compute in.parquet "due = t + '3h'" -o mid.npz""")
    cli("convert mid.npz -o out.parquet")
    due = pd.read_parquet("out.parquet").due
    assert str(due.dt.tz) == "America/New_York" and (due == frame.t + pd.Timedelta("3h")).all()
