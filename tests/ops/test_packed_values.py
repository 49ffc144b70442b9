"""An op on packed or masked netCDF data gives what xarray would, or is refused."""

import numpy as np
import pytest
import xarray as xr

KELVIN = np.array([[270.5, np.nan, 280.0], [np.nan, np.nan, 290.5]])
ENCODINGS = {
    "packed": {"dtype": "int16", "scale_factor": 0.5, "add_offset": 273.0, "_FillValue": -999},
    "packed in single precision": {"dtype": "int16", "scale_factor": np.float32(0.25), "_FillValue": -1},
    "unsigned": {"dtype": "int8", "_Unsigned": "true", "scale_factor": 0.5, "add_offset": 200.0, "_FillValue": -1},
    "masked": {"dtype": "float32", "_FillValue": 1e20},
    "missing_value": {"dtype": "float64", "_FillValue": None, "missing_value": -9999.0},
    "NaN": {},
}
OPS = {
    "map a.nc clip --min 275 --max 285": lambda t: t.clip(275, 285),
    "map a.nc log1p": np.log1p,
    "map a.nc binarize --threshold 275": lambda t: (t > 275).where(t.notnull()),
    "map a.nc replace-nan --value 1": lambda t: t.fillna(1),
    "cast a.nc --dtype float64": lambda t: t,
    "index-copy a.nc --index 1 --new [[1,2,3]]": lambda t: t.where(t.time == 0, xr.DataArray([1, 2, 3], dims="lat")),
    "reduce a.nc sum --axis time": lambda t: t.sum("time"),
    "reduce a.nc mean --axis time": lambda t: t.mean("time"),
    "reduce a.nc mean --axis lat": lambda t: t.mean("lat"),
    "reduce a.nc min --axis time": lambda t: t.min("time"),
    "reduce a.nc max --axis lat": lambda t: t.max("lat"),
    "reduce a.nc count --axis lat": lambda t: t.count("lat"),
    "transpose a.nc": lambda t: t.T,
}


def write(path, values=KELVIN, encoding=(), *, time=(0, 1), lat=(10.0, 20.0, 30.0), units="K", dims=("time", "lat")):
    dataset = xr.Dataset({"t2m": (dims, values, {"units": units})}, {"time": list(time), "lat": list(lat)})
    dataset.to_netcdf(path, encoding={"t2m": dict(encoding)})
    return xr.load_dataset(path)["t2m"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_value_ops_agree_with_xarray(cli, encoding):
    shown = write("a.nc", encoding=ENCODINGS[encoding])
    for line, expected in OPS.items():
        cli(f"{line} --key t2m --as result -o out.nc")
        got = xr.load_dataset("out.nc")
        xr.testing.assert_allclose(got["result"], expected(shown))
        xr.testing.assert_identical(got["t2m"], shown)


def test_a_condition_sees_the_values_and_not_the_stored_numbers(cli):
    dataset = xr.Dataset({"t": ("time", [270.0, np.nan, 290.0])}, {"time": [0, 1, 2]})
    dataset.to_netcdf("a.nc", encoding={"t": ENCODINGS["packed"]})
    cli("take a.nc --where 't < 280' -o out.nc")
    assert xr.load_dataset("out.nc")["t"].values.tolist() == [270]


def test_units_go_when_they_no_longer_hold(cli):
    write("a.nc")
    assert "units" in cli("map a.nc scale --factor 2 -o out.nc").err
    assert "units" not in xr.load_dataset("out.nc")["t2m"].attrs
    cli("map a.nc clip --min 0 -o out.nc")
    assert xr.load_dataset("out.nc")["t2m"].attrs["units"] == "K"


@pytest.mark.parametrize("second", ENCODINGS)
def test_a_join_matches_coordinates_and_packing_as_xarray_does(cli, second):
    first = write("a.nc", encoding=ENCODINGS["packed"])
    other = write("b.nc", KELVIN + 1, ENCODINGS[second], time=(2, 3), lat=(30.0, 10.0, 20.0))
    cli("concat a.nc b.nc --axis time -o out.nc")
    xr.testing.assert_allclose(xr.load_dataset("out.nc")["t2m"], xr.concat([first, other], "time", join="outer"))


@pytest.mark.parametrize(
    ("changes", "option", "words"),
    [
        ({"units": "degC"}, "", "'K', 'degC'"),
        ({"lat": (10.0, 20.0, 40.0)}, "", "only 2 of 4 lat"),
        ({"lat": (10.0, 20.0, 40.0)}, "--join outer", "zeros"),
        ({"values": KELVIN.T, "dims": ("lat", "time")}, "", "t2m"),
    ],
)
def test_a_join_that_cannot_be_right_is_refused(cli, changes, option, words):
    write("a.nc")
    write("b.nc", **changes)
    assert words in cli.refuses(f"concat a.nc b.nc --axis time {option} -o out.nc")


def test_diff_sees_that_equal_stored_numbers_mean_other_values(cli):
    write("a.nc", encoding=ENCODINGS["packed"])
    write("b.nc", KELVIN + 1, ENCODINGS["packed"] | {"add_offset": 274.0})
    write("c.nc", encoding=ENCODINGS["missing_value"])
    cli("diff a.nc b.nc", code=1)
    cli("diff a.nc c.nc")
