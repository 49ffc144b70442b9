"""An op on packed or masked netCDF data gives what xarray would, or is refused."""

import h5py
import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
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
        ({"values": KELVIN.T, "dims": ("lat", "time")}, "", "t2m"),
    ],
)
def test_a_join_that_cannot_be_right_is_refused(cli, changes, option, words):
    write("a.nc")
    write("b.nc", **changes)
    assert words in cli.refuses(f"concat a.nc b.nc --axis time {option} -o out.nc")


def test_an_outer_join_leaves_gaps(cli):
    parts = [write("a.nc", encoding=ENCODINGS["packed"]), write("b.nc", time=(2, 3), lat=(10.0, 20.0, 40.0))]
    cli("concat a.nc b.nc --axis time --join outer -o out.nc")
    xr.testing.assert_allclose(xr.load_dataset("out.nc")["t2m"], xr.concat(parts, "time", join="outer"))


def test_diff_sees_that_equal_stored_numbers_mean_other_values(cli):
    write("a.nc", encoding=ENCODINGS["packed"])
    write("b.nc", KELVIN + 1, ENCODINGS["packed"] | {"add_offset": 274.0})
    write("c.nc", encoding=ENCODINGS["missing_value"])
    cli("diff a.nc b.nc", code=1)
    cli("diff a.nc c.nc")


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("output", ["b.nc", "b.h5"])
def test_moved_values_keep_their_stored_form(cli, encoding, output):
    write("a.nc", encoding=ENCODINGS[encoding])
    cli(f"take a.nc --axis lat --index 2,1 -o {output}")
    with h5py.File("a.nc") as before, h5py.File(output) as after:
        np.testing.assert_array_equal(after["t2m"][:], before["t2m"][:][:, [2, 1]], strict=True)
        names = [name for name in before["t2m"].attrs if not name.startswith(("_Netcdf4", "DIMENSION"))]
        for name in names:
            np.testing.assert_array_equal(after["t2m"].attrs[name], before["t2m"].attrs[name], strict=True)


def write_with_netcdf4(path, values, **options):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", len(values))
        file.createVariable("v", values.dtype, "x", **options)[:] = values


def read_with_netcdf4(path):
    with netCDF4.Dataset(path) as file:
        return file["v"][:].tolist()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize("size", [5, 70_000])
def test_what_netcdf4_masks_is_missing_in_every_format(cli, dtype, size):
    values = np.ma.array(np.random.default_rng(0).integers(0, 99, size).astype(dtype), mask=np.arange(size) > size - 3)
    write_with_netcdf4("a.nc", values)
    for path in ("b.nc", "b.zarr", "b.h5", "b.npz"):
        cli(f"convert a.nc -o {path}")
        cli(f"convert {path}:v -o out.parquet")
        found = pq.read_table("out.parquet")["v"]
        assert (found.to_pylist(), found.type) == (values.tolist(), pa.from_numpy_dtype(dtype))
    with netCDF4.Dataset("b.nc") as file:
        assert file["v"].ncattrs() == []


@pytest.mark.parametrize(("dtype", "size"), [("u1", 256), ("i4", 5), ("i4", 70_000)])
def test_integers_without_fill_values_stay_plain(cli, dtype, size):
    write_with_netcdf4("a.nc", np.arange(size).astype(dtype))
    assert "v/mask" in cli.refuses("convert a.nc:v/mask -o out.npy")
    cli("convert a.nc -o b.zarr")
    assert xr.open_zarr("b.zarr", chunks=None)["v"].dtype == dtype


def test_a_default_fill_value_deep_in_many_integers_is_not_taken_for_a_number(cli):
    values = np.ma.array(np.ones(200_000, "i2"), mask=np.arange(200_000) == 100_000)
    write_with_netcdf4("a.nc", values)
    assert "-32767" in cli.refuses("reduce a.nc:v sum --axis 0 -o out.npy")
    cli("convert a.nc -o b.nc")
    assert read_with_netcdf4("b.nc") == values.tolist()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("output", ["a.nc", "a.zarr"])
@pytest.mark.parametrize(
    "column",
    [
        pa.array([-32767, None, -32768], pa.int16()),
        pa.array([65535, 0, 1], pa.uint16()),
        pa.array([*range(256), None], pa.uint8()),
        pa.array([True, None, False]),
        pa.array([1.5, None, 0]),
        pa.array(["a", None, ""]),
    ],
    ids=lambda column: str(column.type),
)
def test_new_gaps_get_a_fill_value_that_no_value_has(cli, output, column):
    pq.write_table(pa.table({"v": column}), "new.parquet")
    cli("convert new.parquet -o new.nc")
    cli(f"convert new.nc -o {output}")
    shown = xr.load_dataset(output, engine="zarr" if output == "a.zarr" else None)["v"].values.tolist()
    assert [value if value == value else None for value in shown] == column.to_pylist()
    cli(f"convert {output} -o back.parquet")
    assert pq.read_table("back.parquet")["v"].to_pylist() == column.to_pylist()
    if output == "a.nc" and column.type != pa.string():
        assert read_with_netcdf4(output) == column.to_pylist()


@pytest.mark.parametrize("factor", ["half", [1.0, 2.0]])
def test_a_damaged_attribute_matters_only_when_the_values_do(cli, factor):
    with h5py.File("a.h5", "w") as file:
        file["v"], file["other"] = [1, 2], [3, 4]
        file["v"].attrs["scale_factor"] = factor
    assert "scale_factor of 'v'" in cli.refuses("convert a.h5:v -o out.npy")
    cli("cast a.h5 --key other --dtype int8 -o b.h5")
    with h5py.File("b.h5") as file:
        assert (file["v"][:].tolist(), np.array(file["v"].attrs["scale_factor"]).tolist()) == ([1, 2], factor)


def write_packed_series(path):
    data = xr.Dataset({"v": ("time", [1.5, np.nan, 3]), "n": ("time", [1, 2, 3])})
    data["time"] = np.array(["2020-01-01", "2020-01-02", "2020-01-03"], "M8[ns]")
    packing = {"v": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -9}, "n": {"_FillValue": -1}}
    data.to_netcdf(path, engine="h5netcdf", encoding=packing)
    return data


def test_a_vector_takes_its_coordinate_into_a_table(cli):
    data = write_packed_series("a.nc")
    cli("convert a.nc:v -o out.parquet")
    found = pq.read_table("out.parquet")
    assert found.column_names == ["time", "v"]
    np.testing.assert_array_equal(found["time"].to_numpy(), data["time"].values)
