"""`resample` gives the rows that pandas and xarray give."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import tensorprep as tp

TIGHT = "--memory 64K --threads 1"


def readings(days, zone=None, rows=90):
    """Unsorted readings of three sensors, with gaps. Over a few days, the clocks change in Paris."""
    rng = np.random.default_rng(days)
    time = pd.Timestamp("2018-10-26 03:00") + pd.to_timedelta(rng.integers(0, days * 96, rows) * 15, "min")
    table = pd.DataFrame({"sensor": rng.choice(["b", "a", "c"], rows), "time": time, "v": rng.normal(size=rows)})
    table.loc[rng.random(rows) < 0.3, "v"] = np.nan
    table["n"] = pd.array(rng.integers(0, 3, rows), "Int64")
    table.loc[rng.random(rows) < 0.3, "n"] = pd.NA
    return table.assign(time=time.tz_localize("UTC").tz_convert(zone)) if zone else table


def assert_written(expected):
    assert_frame_equal(pd.read_parquet("out.parquet"), expected.reset_index(), check_dtype=False)


@pytest.mark.parametrize("zone", [None, "Europe/Paris", "Asia/Kolkata"])
@pytest.mark.parametrize(
    ("every", "rule", "days"),
    [
        ("1h", "1h", 4),
        ("7h", "7h", 9),
        ("24h", "24h", 9),
        ("1d", "1D", 5),
        ("3d", "3D", 40),
        ("1w", "W", 30),
        ("3weeks", "3W", 200),
        ("1month", "ME", 100),
        ("5MS", "5MS", 900),
        ("2Q", "2QE", 900),
        ("1y", "YE", 900),
        ("2YS", "2YS", 2000),
    ],
)
def test_intervals_are_those_of_pandas(cli, every, rule, days, zone):
    table = readings(days, zone)
    table.to_parquet("in.parquet")
    cli(f"resample in.parquet mean --on time --every {every} --per sensor -o out.parquet")
    groups = {name: rows.resample(rule, on="time")[["v", "n"]].mean() for name, rows in table.groupby("sensor")}
    assert_written(pd.concat(groups, names=["sensor"]).astype(float))


@pytest.mark.parametrize("budget", ["", TIGHT])
@pytest.mark.parametrize("method", ["sum", "count", "min", "max", "std", "var", "median", "first", "last"])
def test_methods_pass_over_gaps_as_in_pandas(cli, method, budget):
    table = readings(2).drop(columns="sensor").drop_duplicates("time")
    if method in ("count", "first", "last"):
        table["text"] = table.v.map(lambda v: None if v != v else f"{v:.2f}")
        table["kind"] = table.text.astype("category")
    table.to_parquet("in.parquet", index=False)
    ddof = "--ddof 1" * (method in ("std", "var"))
    cli(f"resample in.parquet {method} --on time --every 90min {ddof} {budget} -o out.parquet")
    found, expected = pd.read_parquet("out.parquet"), getattr(table.resample("90min", on="time"), method)()
    assert_frame_equal(found.astype({"n": float}), expected.astype({"n": float}).reset_index(), check_dtype=False)


def test_python_takes_a_frame_and_a_timedelta():
    table, every = readings(2)[["time", "v"]], pd.Timedelta("90min")
    found = tp.resample(table, "quantile", q=0.3, on="time", every=every)
    assert_allclose(found["v"], table.resample(every, on="time").v.quantile(0.3))


def test_a_day_begins_when_the_clocks_skip_midnight(cli):
    time = pd.date_range("2018-11-03", periods=71, freq="h", tz="America/Sao_Paulo")
    pd.DataFrame({"time": time, "v": 1}).to_parquet("in.parquet")
    cli("resample in.parquet sum --on time --every 1d -o out.parquet")
    found = pd.read_parquet("out.parquet")
    assert (found.v.tolist(), found.time.dt.hour.tolist()) == ([24, 23, 24], [0, 1, 0])


def test_offsets_in_text_need_a_zone_for_days(cli):
    table = readings(5, "Europe/Paris")[["time", "v"]]
    table.to_csv("in.csv", index=False)
    cli("resample in.csv sum --on time --every 1h -o out.parquet")
    assert "--zone" in cli.refuses("resample in.csv sum --on time --every 1d -o out.parquet")
    cli("resample in.csv sum --on time --every 1d --zone Europe/Paris -o out.parquet")
    found, expected = pd.read_parquet("out.parquet"), table.resample("D", on="time").v.sum()
    assert found.time.tolist() == expected.index.tolist()
    assert_allclose(found.v, expected)


def test_numbers_durations_and_several_groups(cli):
    Path("in.csv").write_text("t,v\n0.3,1\n0.1,2\n0.39,4\n-0.05,8\n")
    cli("resample in.csv sum --on t --every 0.1 -o out.csv")
    assert pd.read_csv("out.csv").to_dict("list") == {"t": [-0.1, 0, 0.1, 0.2, 0.3], "v": [8, 0, 2, 0, 5]}
    table = pd.DataFrame({"a": [10, 9, 9, 9], "b": list("xyxx"), "t": pd.to_timedelta([5, 7, 20, 65], "min"), "v": 1})
    table.to_parquet("in.parquet")
    cli("resample in.parquet sum --on t --every 20min --per a --per b -o out.parquet")
    assert_written(table.set_index("t").groupby(["a", "b"]).v.resample("20min").sum())


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize("method", ["mean", "sum", "first"])
def test_no_rows_or_one(cli, rows, method):
    readings(2, "Europe/Paris")[:rows].to_parquet("in.parquet")
    cli(f"resample in.parquet {method} --on time --every 1d --per sensor -o out.parquet")
    assert pd.read_parquet("out.parquet").shape == (rows, 4)


@pytest.mark.parametrize("method", ["mean", "last"])
def test_grids_keep_their_other_axes(cli, method):
    rng = np.random.default_rng(0)
    time = pd.date_range("2020-01-05", periods=30, freq="5D").delete(range(5, 12))
    values = np.where(rng.random((23, 2, 3)) < 0.4, np.nan, rng.normal(size=(23, 2, 3)))
    grid = xr.Dataset({"t": (("time", "lat", "lon"), values, {"units": "K"})}, {"time": time, "lat": [1.0, 2.0]})
    grid["turned"] = grid.t.transpose("lon", "time", "lat")
    expected = getattr(grid.resample(time="MS"), method)()
    grid["time_bnds"] = ("time", "ends"), np.stack([time, time + pd.Timedelta("5D")], 1)
    grid.time.attrs["bounds"], grid.time.encoding["units"] = "time_bnds", "days since 2020-01-01"
    grid.to_netcdf("in.nc")
    cli(f"resample in.nc {method} --on time --every MS -o out.nc")
    found = xr.load_dataset("out.nc")
    xr.testing.assert_allclose(found.t, expected.t)
    xr.testing.assert_allclose(found.turned, expected.turned.transpose("lon", "time", "lat"))
    assert found.t.attrs["units"] == "K"
    assert_array_equal(found.time_bnds[:, 1], pd.date_range("2020-02", periods=5, freq="MS"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("mean --every 1h", "'sensor'"),
        ("mean --every 1us --per sensor", "--every 1us would make"),
        ("mean --every 5 --per sensor", "is a number"),
        ("mean --every 0h --per sensor", "not above 0"),
        ("mean --every 1fortnight", "'1fortnight' is not an interval"),
        ("first --every 1h --ddof 1", "--ddof goes with"),
        ("first --every 1d --zone Europe/Paris", "has no zone"),
    ],
)
def test_what_cannot_be_resampled_is_refused(cli, options, message):
    readings(2).to_csv("in.csv", index=False)
    assert message in cli.refuses(f"resample in.csv {options} --on time -o out.csv")


def test_a_missing_time_is_refused(cli):
    Path("in.csv").write_text("time,v\n2024-01-01,1\n,2\n")
    assert "'time' is missing in row 1" in cli.refuses("resample in.csv sum --on time --every 1d -o out.csv")


@pytest.mark.parametrize(("zone", "name"), [(None, None), ("Asia/Tokyo", "when")])
def test_a_series_is_resampled_by_its_index(zone, name):
    series = pd.Series(np.arange(9.0), pd.date_range("2024-01-01", periods=9, freq="7h", tz=zone, name=name))
    expected = series.resample("1D").mean()
    times = expected.index.tz_convert(None) if zone else expected.index
    for key, given in {"x": series, "v": series.to_frame("v")}.items():
        result = tp.resample(given, "mean", every="1d", on=name)
        np.testing.assert_array_equal(result[key], expected)
        np.testing.assert_array_equal(result[name or "time"], times)


@pytest.mark.parametrize("on", [None, "time"])
def test_a_data_array_is_resampled_by_its_coordinate(on):
    xr = pytest.importorskip("xarray")
    times = pd.date_range("2024-01-01", periods=9, freq="7h")
    array = xr.DataArray(np.arange(18.0).reshape(2, 9), {"lat": [1, 2], "time": times})
    result, expected = tp.resample(array, "mean", every="1d", on=on), array.resample(time="1D").mean()
    np.testing.assert_array_equal(result["x"], expected)
    np.testing.assert_array_equal(result["time"], expected.time)
