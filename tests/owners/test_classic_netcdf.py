"""Classic netCDF files, against xarray and the netCDF library."""

import json
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from peak_memory import ALLOWANCE_MIB, peak_mib

pytestmark = pytest.mark.filterwarnings("ignore")
HEAT = np.where(np.arange(45).reshape(5, 3, 3) % 7, np.arange(45).reshape(5, 3, 3) / 2, np.nan)
WRITERS = [("netcdf4", "NETCDF3_CLASSIC"), ("netcdf4", "NETCDF3_64BIT"), ("scipy", "NETCDF3_64BIT")]


def write_weather(engine="netcdf4", format="NETCDF3_CLASSIC"):
    variables = {
        "heat": (("time", "site", "x"), HEAT, {"units": "°C", "levels": [1.5, 2.5], "comment": ""}),
        "flag": ("time", [True, False, True, True, False]),
        "count": ("x", np.int32([4, 5, 6])),
        "crs": ((), np.int32(7), {"false_easting": 4321000.0}),
    }
    coordinates = {"time": pd.date_range("2020", periods=5), "site": ["Oslo", "Zürich", "Rio"], "z": ("x", [1.0, 2, 3])}
    packing = {"heat": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}}
    data = xr.Dataset(variables, coordinates, {"title": "t", "version": 3})
    data.to_netcdf(
        "a.nc", engine=engine, format=format, unlimited_dims=["time"] * (engine != "scipy"), encoding=packing
    )
    return xr.load_dataset("a.nc", engine="netcdf4")


def load(name):
    return xr.load_dataset(name, engine="zarr" if name.endswith("zarr") else "netcdf4")


@pytest.mark.parametrize(("engine", "format"), WRITERS)
@pytest.mark.parametrize("output", ["b.nc", "b.zarr"])
def test_xarray_sees_in_the_result_what_it_saw_in_the_input(cli, engine, format, output):
    data = write_weather(engine, format)
    assert not cli(f"convert a.nc -o {output}").err
    xr.testing.assert_identical(load(output), data)
    assert load(output)["heat"].encoding["dtype"] == np.int16
    cli(f"take a.nc --axis time --index 4,0,2 -o {output}")
    xr.testing.assert_identical(load(output), data.isel(time=[4, 0, 2]))


def test_values_are_unpacked_and_one_variable_brings_its_times(cli):
    data = write_weather()
    cli("convert a.nc:heat -o heat.npy")
    assert_array_equal(np.load("heat.npy"), HEAT)
    cli("convert a.nc:flag -o b.nc")
    xr.testing.assert_identical(load("b.nc")["flag"], data["flag"])
    assert json.loads(cli("info a.nc --json").out)["format"] == "netcdf-classic"
    assert "netCDF-4" in cli.refuses("convert heat.npy -o a.nc:more")


def write_records(arrays):
    with netCDF4.Dataset("a.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.setncatts({"mode": "w", "variables": "all", "fp": 1})
        file.createDimension("t", None)
        for name, values in arrays.items():
            file.createDimension(f"{name}_x", values.shape[1])
            variable = file.createVariable(name, values.dtype, ("t", f"{name}_x"))
            variable.setncatts({"data": "raw", "dimensions": "2"})
            variable[:] = values


@pytest.mark.parametrize("kinds", [{"a": ("i2", 3)}, {"a": ("i1", 1), "höhe": ("f8", 4200), "c": ("i2", 3)}])
@pytest.mark.parametrize("length", [0, 1, 5])
@pytest.mark.parametrize("memory", ["", "--memory 32K"])
def test_records_of_any_size_are_read_under_any_budget(cli, kinds, length, memory):
    rng = np.random.default_rng(0)
    arrays = {name: rng.integers(0, 99, (length, width)).astype(dtype) for name, (dtype, width) in kinds.items()}
    write_records(arrays)
    assert "bytes" not in cli(f"convert a.nc -o b.npz {memory}").err
    for name, values in arrays.items():
        assert_array_equal(np.load("b.npz")[name], values, strict=True)


def test_records_that_the_header_does_not_count(cli):
    write_records({"a": np.ones((3, 2), "f4"), "b": np.ones((3, 1), "i2")})
    content = Path("a.nc").read_bytes()
    Path("streamed.nc").write_bytes(content[:4] + b"\xff" * 4 + content[8:])
    cli("diff a.nc streamed.nc")
    Path("a.nc").write_bytes(content[:7] + b"\2" + content[8:])
    assert "bytes beyond the records" in cli.refuses("convert a.nc -o a.nc")


def test_what_was_never_written_is_a_gap(cli):
    with netCDF4.Dataset("a.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("n", 3)
        file.createVariable("v", "f4", "n")[:2] = [1, 2]
    cli("convert a.nc -o v.npy")
    assert_array_equal(np.load("v.npy"), [1, 2, np.nan])


def test_a_file_that_is_cut_short_is_refused(cli):
    write_weather()
    content = Path("a.nc").read_bytes()
    for size in range(4, len(content) - 4, 37):
        Path("b.nc").write_bytes(content[:size])
        assert "cut short" in cli.refuses("info b.nc")


def test_a_scalar_that_scipy_wrote_over_the_second_record_is_refused(cli):
    data = xr.Dataset({"v": ("t", [1.0, 2.0]), "s": 9.0})
    data.isel(t=[0]).to_netcdf("a.nc", engine="scipy", unlimited_dims=["t"])
    cli("convert a.nc -o b.nc")
    xr.testing.assert_identical(load("b.nc"), data.isel(t=[0]))
    data.to_netcdf("a.nc", engine="scipy", unlimited_dims=["t"])
    if xr.load_dataset("a.nc", engine="scipy").equals(data):
        pytest.skip("this SciPy writes the file correctly")
    assert "overlap" in cli.refuses("convert a.nc -o b.nc")


def test_a_large_file_stays_within_the_budget(cli):
    with netCDF4.Dataset("a.nc", "w", format="NETCDF3_64BIT") as file:
        file.set_fill_off()
        file.createDimension("t", None)
        file.createDimension("x", 100_000)
        file.createVariable("v", "f4", ("t", "x"))[599] = 1
    assert peak_mib("reduce a.nc sum --axis x -o sums.npy --memory 16M") < 16 + ALLOWANCE_MIB
    assert np.load("sums.npy").tolist() == [0] * 599 + [100_000]
