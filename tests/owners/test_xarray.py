from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

ENGINES = ["netcdf4", "h5netcdf"]


@pytest.fixture(params=ENGINES)
def weather(cli, request):
    rng = np.random.default_rng(0)
    data = xr.Dataset(
        {
            "t2m": (("time", "lat", "x"), rng.random((4, 3, 3))),
            "höhe": (("lat", "x"), rng.integers(0, 99, (3, 3), np.int32)),
            "land": ("x", [True, False, True]),
            "site": ("lat", ["Zürich", "", "Oslo"]),
            "code": ("lat", np.array([b"ab", b"c", b"def"])),
            "crs": 7,
        },
        {"time": np.arange("2020-01-01", "2020-01-05", dtype="M8[D]").astype("M8[ns]"), "lat": [10.0, 20.0, 30.0]},
    )
    data.to_netcdf("a.nc", engine=request.param, unlimited_dims=["time"], encoding={"t2m": {"zlib": True}})
    return data


def assert_holds(path, expected):
    for engine in ENGINES:
        xr.testing.assert_allclose(xr.load_dataset(path, engine=engine), expected)


CHANGES = {
    "convert a.nc": lambda data: data,
    "convert a.nc --compress fast": lambda data: data,
    "take a.nc --axis time --index 3,0": lambda data: data.isel(time=[3, 0]),
    "take a.nc --axis lat --names 30.0,10.0": lambda data: data.isel(lat=[2, 0]),
    "take a.nc --axis x --index 2,2,0,1": lambda data: data.isel(x=[2, 2, 0, 1]),
    "slice a.nc --key t2m 0:0": lambda data: data.isel(time=[]),
    "slice a.nc --key t2m ':, :, 0:0'": lambda data: data.isel(x=[]),
    "cast a.nc --key t2m --dtype float32": lambda data: data,
    "reduce a.nc mean --key t2m --axis time --as mean": lambda data: data.assign(mean=data.t2m.mean("time")),
    "reduce a.nc max --key t2m --axis lat": lambda data: data.assign(t2m=data.t2m.max("lat")),
    "reduce a.nc sum --key lat --axis 0 --as total": lambda data: data.assign(total=60),
    "map a.nc log1p --key lat --as log": lambda data: data.assign(log=("lat", np.log1p(data.lat.values))),
    "transpose a.nc --key höhe": lambda data: data.assign(höhe=data.höhe.T),
    "rename a.nc t2m=température lat=latitude": lambda data: data.rename(t2m="température", lat="latitude"),
    "drop a.nc t2m": lambda data: data.drop_vars("t2m"),
}


@pytest.mark.parametrize("command", CHANGES)
def test_xarray_shows_what_it_would_compute(cli, weather, command):
    cli(f"{command} -o b.nc")
    assert_holds("b.nc", CHANGES[command](weather))


def test_files_are_joined_along_a_dimension(cli, weather):
    cli("slice a.nc --key t2m :1 -o head.nc")
    cli("slice a.nc --key t2m 1: -o tail.nc")
    cli("concat head.nc tail.nc --axis time -o b.nc")
    assert_holds("b.nc", weather)


@pytest.mark.parametrize("key", ["lat", "site"])
def test_a_replaced_variable_keeps_its_dimensions(cli, weather, key):
    np.save("new.npy", [1, 2, 3])
    cli(f"convert new.npy -o a.nc:{key}")
    assert_holds("a.nc", weather.assign({key: ("lat", [1, 2, 3])}))


def test_a_fill_value_has_the_type_of_its_variable(cli, weather):
    cli("cast a.nc --key t2m --dtype float32 -o b.nc")
    with netCDF4.Dataset("b.nc") as file:
        assert getattr(file["t2m"], "_FillValue", np.float32(0)).dtype == np.float32


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("cast a.nc --key t2m --dtype float16", "no type for 't2m', which holds float16"),
        ("cast a.nc --key t2m --dtype complex128", "no type for 't2m', which holds complex128"),
        ("reduce a.nc sum --key lat --axis 0", "needs its dimension 'lat'"),
        ("reshape a.nc --shape 9 --key höhe --as flat", "not all of its axes are dimensions"),
    ],
)
def test_what_netcdf_cannot_hold_is_refused(cli, weather, command, reason):
    assert reason in cli.refuses(f"{command} -o b.nc")


def test_groups_own_types_and_text_coordinates_follow_a_selection(cli):
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("letter", 2)
        file.createDimension("station", 3)
        file.createVariable("station", "S1", ("station", "letter"))[:] = np.array([*"aabbcc"], "S1").reshape(3, 2)
        sky = file.createEnumType(np.uint8, "sky_t", {"clear": 0, "cloudy": 1})
        file.createVariable("sky", sky, "station")[:] = np.uint8([0, 0, 1])
        wind = file.createCompoundType(np.dtype([("level", "i2"), ("speed", "f8")]), "wind_t")
        file.createVariable("wind", wind, "station")[:] = np.array([(1, 2), (3, 4), (5, 6)], wind.dtype)
        file.createGroup("inner").createVariable("rain", "f4", "station")[:] = [1, 2, 3]
    cli("take a.nc --axis station --index 2,0 -o b.nc")
    with netCDF4.Dataset("b.nc") as file:
        assert (file["station"][:].tobytes(), file["station"].dimensions) == (b"ccaa", ("station", "letter"))
        assert (file["sky"][:].tolist(), file["sky"].datatype.name) == ([1, 0], "sky_t")
        assert file["wind"][:].tolist() == [(5, 6), (1, 2)]
        assert (file["inner/rain"][:].tolist(), file["inner/rain"].dimensions) == ([3, 1], ("station",))


def test_records_that_were_never_written_are_missing(cli):
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("time", None)
        file.createVariable("time", "f8", "time")[:] = [1, 2, 3]
        file.createVariable("early", "i2", "time", fill_value=-9)[:1] = [5]
        file.createVariable("never", "f4", "time")
        file.createVariable("remark", str, "time")[0] = "dry"
    cli("take a.nc --axis time --index 2,0 -o b.nc")
    with netCDF4.Dataset("b.nc") as file:
        assert (file["early"][:].tolist(), file["never"][:].tolist()) == ([None, 5], [None, None])
        assert file["remark"][:].tolist() == ["", "dry"]


def test_one_note_names_all_variables_that_can_no_longer_grow(cli, weather):
    assert cli("slice a.nc --key t2m :1 -o b.nc --verbose").err.count("unlimited") == 1


@pytest.fixture
def packed(cli):
    data = xr.Dataset({"t": ("time", [270.5, np.nan, 290.0], {"units": "K"})})
    data.to_netcdf("a.nc", encoding={"t": {"dtype": "i2", "scale_factor": 0.5, "add_offset": 273.0, "_FillValue": -9}})
    return data["t"].values


def test_a_format_without_attributes_gets_the_values(cli, packed):
    cli("convert a.nc -o b.npz")
    cli("convert b.npz:t -o c.npy")
    cli("convert a.nc:t -o d.npy")
    for found in (np.load("c.npy"), np.load("d.npy")):
        np.testing.assert_array_equal(found, packed, strict=True)


def test_booleans_are_stored_as_xarray_stores_them(cli, weather):
    cli("compute a.nc 'late = time > 2020-01-02' -o b.nc")
    assert xr.load_dataset("b.nc")["late"].values.tolist() == [False, False, True, True]
    for key in ("late", "land"):
        cli(f"convert b.nc:{key} -o b.npy")
        assert np.load("b.npy").dtype == bool


def test_a_file_leaves_the_classic_model_only_for_a_type_that_it_lacks(cli, weather):
    weather[["t2m"]].to_netcdf("classic.nc", format="NETCDF4_CLASSIC")
    for dtype, model in (("float32", "NETCDF4_CLASSIC"), ("int64", "NETCDF4")):
        cli(f"cast classic.nc --key lat --dtype {dtype} -o b.nc")
        with netCDF4.Dataset("b.nc") as file:
            assert file.data_model == model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("between", ["b.zarr", "b.npz"])
def test_any_input_with_labelled_axes_becomes_netcdf(cli, weather, between):
    weather.drop_vars("code").to_netcdf("a.nc")
    cli(f"convert a.nc -o {between}")
    cli(f"convert {between} -o c.nc")
    assert_holds("c.nc", weather.drop_vars("code"))
    with netCDF4.Dataset("c.nc", "a") as file:
        file.createVariable("added", "f4", ("x", "time"))[:] = 1


@pytest.mark.parametrize("output", ["b.nc", "b.nc:t2m"])
def test_a_variable_read_alone_brings_its_dimensions(cli, weather, output):
    cli(f"take a.nc:t2m --where 'time > 2020-01-02' -o {output}")
    assert_holds("b.nc", weather[["t2m"]].isel(time=[2, 3]))


def test_a_table_becomes_variables_over_its_rows(cli):
    Path("a.csv").write_text("day,n,site\n2020-01-01,1,a\n,,b\n2020-01-03,3,\n")
    cli("from-table a.csv -o a.nc")
    expected = pd.read_csv("a.csv", parse_dates=["day"]).astype({"day": "M8[ns]"})
    pd.testing.assert_frame_equal(
        xr.load_dataset("a.nc").to_dataframe(), expected.rename_axis("rows"), check_dtype=False
    )
