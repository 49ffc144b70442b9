"""CF times in netCDF files and Zarr stores, against xarray, netCDF4 and cftime."""

import cftime
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import tensorprep as tp

pytestmark = pytest.mark.filterwarnings("ignore")
both_formats = pytest.mark.parametrize("ending", ["nc", "zarr"])
NAT = np.iinfo(np.int64).min
UNITS = ["days", "Day", "d", "hours", "hr", "h", "minutes", "min", "seconds", "sec", "s", "milliseconds", "microsecond"]
REFERENCES = {
    "2020-01-01": "2020-01-01",
    "2020-1-1 0:0:0 +02:00": "2019-12-31T22",
    "1992-10-8 15:15:42.5 -6:00": "1992-10-08T21:15:42.5",
    "1970-01-01T00:00:00Z": "1970-01-01",
    "1900-01-01 00:00:00.0 UTC": "1900-01-01",
    "2001-02-03 04": "2001-02-03T04",
    "2001-02-03 04:05": "2001-02-03T04:05",
    "2001-02-03T04:05:06+0530": "2001-02-02T22:35:06",
    "2001-02-03 04:00:00 -6": "2001-02-03T10",
    "2001-02-03 00:00:00 0:00": "2001-02-03",
    "20010203T040506": "2001-02-03T04:05:06",
    "2001-2": "2001-02-01",
}


def write(path, data, **options):
    data.to_netcdf(path, **options) if path.endswith(".nc") else data.to_zarr(path, mode="w", **options)


def read(path, **options):
    return xr.load_dataset(path, engine="zarr" if path.endswith(".zarr") else "netcdf4", **options)


def write_counts(path, counts, units, **attrs):
    time = ("time", counts, {"units": units, **attrs})
    write(path, xr.Dataset({"v": ("time", np.arange(len(counts)))}, {"time": time}))


def load_times(path):
    return np.asarray(tp.load(f"{path}:time"))


@pytest.mark.parametrize("reference", REFERENCES)
def test_every_spelling_of_a_reference_date(cli, reference):
    write_counts("a.nc", [0, 36], f"hours since {reference}")
    expected = np.datetime64(REFERENCES[reference], "ns") + np.array([0, 36], "m8[h]")
    assert_array_equal(load_times("a.nc"), expected, strict=True)


@pytest.mark.parametrize("seed", range(26))
def test_times_are_those_that_cftime_counts(cli, seed):
    rng, path = np.random.default_rng(seed), f"a.{('nc', 'zarr')[seed % 2]}"
    units = f"{UNITS[seed % len(UNITS)]} since {rng.choice(['1987-6-5 4:3:2', '2020-01-01 00:00:00 +02:00'])}"
    counts = (rng.integers(-4000, 4000, 9) / 8).astype(rng.choice(["i2", "i4", "i8", "f4", "f8"]))
    counts = np.round(counts) if "micro" in units else counts
    calendar, gaps = str(rng.choice(["standard", "Gregorian", "proleptic_gregorian"])), rng.random(9) < 0.3
    expected = cftime.num2pydate(counts.astype(float), units.lower(), calendar.lower()).astype("M8[ns]")
    counts[gaps], expected[gaps] = -999, "NaT"
    write_counts(path, counts, units, calendar=calendar, missing_value=counts.dtype.type(-999))
    assert_array_equal(load_times(path), expected, strict=True)
    cli(f"take {path} --axis time --index 8,0,3 -o b{path}")
    assert_array_equal(read(f"b{path}", decode_cf=False)["time"], counts[[8, 0, 3]], strict=True)


def test_a_fraction_is_the_round_time_that_was_meant(cli):
    write_counts("a.nc", [45000.1, 45000 + 1 / 24, -0.25], "days since 1900-01-01")
    assert_array_equal(load_times("a.nc"), np.array(["2023-03-17T02:24", "2023-03-17T01", "1899-12-31T18"], "M8[ns]"))


@pytest.mark.parametrize(
    ("counts", "units", "calendar"),
    [
        ([17_067_072, 17_522_904], "hours since 1-1-1 00:00:0.0", "standard"),
        ([40_000, 200_000], "days since 1500-02-29", "gregorian"),
        ([0, 3_000_000], "days since 0001-01-01", "proleptic_gregorian"),
        ([-100_000, 200_000], "days since 2000-01-01", "standard"),
    ],
)
def test_far_dates_and_julian_references_do_not_wrap(cli, counts, units, calendar):
    write_counts("a.nc", counts, units, calendar=calendar)
    expected = np.array([each.isoformat() for each in cftime.num2date(counts, units, calendar)], "M8[s]")
    assert_array_equal(load_times("a.nc").astype("M8[s]"), expected)


def test_a_stray_count_in_a_large_array_is_refused(cli, monkeypatch):
    monkeypatch.setattr("tensorprep.io.cf.decoding._TIME_SAMPLE_SIZE", 2)
    monkeypatch.setattr("tensorprep.io.cf.decoding._SAMPLE_SIZE", 2)
    write_counts("a.nc", [0, 10**6, 2], "days since 2020-01-01")
    assert "1000000" in cli.refuses("convert a.nc:time -o b.npy")
    cli("convert a.nc -o b.nc")


@pytest.mark.parametrize(
    ("units", "calendar"),
    [
        ("days since 2020-01-01", "noleap"),
        ("days since 2020-01-01", "360_day"),
        ("days since 1500-01-01", "standard"),
        ("months since 2020-01-01", "standard"),
    ],
)
def test_other_calendars_stay_counts_and_never_lose_their_units(cli, units, calendar):
    write_counts("a.nc", [60, 0], units, calendar=calendar)
    cli("sort a.nc --on time -o b.zarr")
    time = read("b.zarr", decode_cf=False)["time"]
    assert (time.values.tolist(), time.attrs) == ([0, 60], {"units": units, "calendar": calendar})
    assert units in cli.refuses("convert a.nc -o b.parquet")
    write_counts("c.nc", [70], units.replace("-01-", "-02-"), calendar=calendar)
    assert "units of 'time' differ" in cli.refuses("concat b.zarr c.nc --axis time -o d.zarr")


def events(start, step):
    times = pd.date_range(start, periods=4, freq=step, unit="ns").values
    variables = {
        "seen": (
            "time",
            np.where([False, True, False, False], np.datetime64("NaT", "ns"), times + np.timedelta64(5, "m")),
        ),
        "lag": ("time", np.where([False, False, True, False], np.timedelta64("NaT", "ns"), times - times[0])),
        "cell": (("time", "side"), np.stack([times, times + np.timedelta64(30, "m")], axis=1)),
    }
    return xr.Dataset(variables, {"time": times})


@both_formats
@pytest.mark.parametrize("step", ["D", "6h", "1500ms", "7ns"])
def test_files_with_other_references_are_joined_exactly(cli, ending, step):
    parts = [events("2020-01-01", "D"), events("2021-03-01", step)]
    for number, part in enumerate(parts):
        write(f"{number}.{ending}", part)
    cli(f"concat 0.{ending} 1.{ending} --axis time -o out.{ending}")
    xr.testing.assert_identical(read(f"out.{ending}"), xr.concat(parts, "time"))
    cli(f"convert out.{ending}:lag -o out.npy")
    assert_array_equal(np.load("out.npy"), xr.concat(parts, "time")["lag"], strict=True)


def test_bounds_share_the_units_of_their_coordinate(cli):
    for month in (1, 2):
        time = ("time", [0, 1], {"units": f"days since 2020-0{month}-01", "bounds": "edges"})
        write(f"{month}.nc", xr.Dataset({"edges": (("time", "side"), [[0, 0.5], [1, 1.5]])}, {"time": time}))
    cli("concat 1.nc 2.nc --axis time -o out.nc")
    xr.testing.assert_equal(read("out.nc"), xr.concat([read("1.nc"), read("2.nc")], "time"))
    with netCDF4.Dataset("out.nc") as file:
        assert file["time"].units == file["edges"].units
    cli("rename 1.nc time=day -o renamed.zarr")
    cli("convert 1.nc:edges -o alone.h5")
    for path in ("renamed.zarr", "alone.h5"):
        assert_array_equal(tp.load(f"{path}:edges"), read("1.nc")["edges"])


@both_formats
def test_times_select_sort_and_reach_a_table(cli, ending):
    data = events("2020-01-01", "D").drop_vars("cell")
    write(f"a.{ending}", data)
    selections = {
        "take a.{} --where 'time >= 2020-01-03'": [2, 3],
        "take a.{} --where 'seen > time'": [0, 2, 3],
        "take a.{} --axis time --names 2020-01-04,2020-01-02": [3, 1],
        "sort a.{} --on seen": [0, 2, 3, 1],
    }
    for command, rows in selections.items():
        cli(f"{command.format(ending)} -o b.{ending}")
        xr.testing.assert_identical(read(f"b.{ending}"), data.isel(time=rows))
    cli(f"split a.{ending} --on time --at 2020-01-02 -o {{split}}.{ending}")
    xr.testing.assert_identical(read(f"test.{ending}"), data.isel(time=[1, 2, 3]))
    cli(f"convert a.{ending} -o a.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("a.parquet"), data.to_dataframe().reset_index(), check_like=True)


@both_formats
@pytest.mark.parametrize("dtype", ["M8[M]", "M8[W]", "M8[s]", "M8[10ms]", "m8[h]", "m8[us]"])
def test_times_of_any_unit_are_added_to_a_file(cli, ending, dtype):
    write(f"a.{ending}", xr.Dataset({"v": ("x", [1, 2, 3])}))
    times = np.array([-3, NAT, 600]).astype(dtype)
    np.save("new.npy", times)
    cli(f"convert new.npy -o a.{ending}:v")
    (found,) = read(f"a.{ending}").data_vars.values()
    assert_array_equal(found.values, times.astype(f"{dtype[:2]}[ns]"))
    if ending == "nc":
        with netCDF4.Dataset("a.nc") as file:
            assert file["v"][:].mask.tolist() == [False, True, False]


def test_a_store_of_native_times_keeps_them(cli):
    times = np.array(["2020-01-01"], "M8[s]")
    zarr.create_group("a.zarr").create_array("time", data=times, dimension_names=["time"])
    cli("convert a.zarr -o b.zarr")
    assert_array_equal(zarr.open_array("b.zarr/time")[:], times, strict=True)


@both_formats
def test_scalar_empty_and_wholly_missing_times_pass_under_a_small_budget(cli, ending):
    data = events("2020-01-01", "6h").assign(
        start=np.datetime64("2019-05-05", "ns"),
        never=("time", np.full(4, "NaT", "M8[ns]")),
        none=("nothing", np.zeros(0, "M8[ns]")),
    )
    write(f"a.{ending}", data)
    cli(f"convert a.{ending} -o a.npz --memory 1K")
    cli(f"convert a.npz -o b.{ending} --memory 1K")
    xr.testing.assert_equal(read(f"b.{ending}"), data)
