"""The dimensions, attributes and other files of a Zarr store, as xarray and strict readers of JSON see them."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.filterwarnings("ignore")
both_versions = pytest.mark.parametrize("version", [2, 3])


def load(name):
    return xr.load_dataset(name, engine="zarr")


@pytest.mark.parametrize("named", [[], ["/"], ["/", "/a/b"], ["/a"], ["/a", "/c"]])
@pytest.mark.parametrize("name", ["a.zarr", "a.nc"])
def test_child_groups_follow_the_dimension_of_their_parent(cli, named, name):
    groups = {path: xr.Dataset({"v": ("n", np.arange(3) + len(path))}) for path in ("/", "/a", "/a/b", "/c")}
    for path in named:
        groups[path].coords["n"] = [7, 8, 9] if path == "/c" else [4, 5, 6]
    tree = xr.DataTree.from_dict(groups)
    write = tree.to_zarr if name == "a.zarr" else tree.to_netcdf
    write(name, write_inherited_coords=len(named) > 1)
    cli(f"take {name} --axis n --index 2,0 -o new-{name}")
    with xr.open_datatree(f"new-{name}", engine="zarr" if name == "a.zarr" else "netcdf4") as found:
        xr.testing.assert_identical(found, tree.isel(n=[2, 0]))


@pytest.mark.parametrize("labels", [[1, 2], [7, 8, 9]])
def test_a_child_with_other_positions_keeps_its_own_dimension(cli, labels):
    xr.Dataset({"v": ("n", [1, 2, 3])}, {"n": [4, 5, 6]}).to_zarr("a.zarr")
    xr.Dataset({"v": ("n", labels)}, {"n": labels}).to_zarr("a.zarr", group="a")
    cli("take a.zarr --axis n --index 2,0 -o b.zarr")
    found = zarr.open_group("b.zarr")
    assert (found["v"][:].tolist(), found["a/v"][:].tolist()) == ([3, 1], labels)


@pytest.mark.parametrize("command", ["convert a.zarr", "slice a.zarr :3", "convert a.zarr --format zarr3"])
@pytest.mark.parametrize(("dtype", "fill"), [("i2", -999), ("f4", -999), ("f4", "NaN")])
def test_a_fill_value_that_is_an_attribute_stays_a_gap(cli, command, dtype, fill):
    values, attributes = np.array([1, float(fill), 3, 4], dtype), {"_ARRAY_DIMENSIONS": ["t"], "_FillValue": fill}
    zarr.create_group("a.zarr", zarr_format=2).create_array("v", data=values, fill_value=None, attributes=attributes)
    cli(f"{command} -o b.zarr")
    assert_array_equal(load("b.zarr")["v"][:3], [1, np.nan, 3])


def test_the_fill_value_of_a_plain_array_does_not_become_a_gap(cli):
    xr.Dataset({"v": ("n", [1, 2])}).to_zarr("a.zarr", zarr_format=2)
    zarr.create_array("plain.zarr", data=np.array([0, 1]), zarr_format=2)
    cli("convert plain.zarr -o a.zarr:w")
    assert load("a.zarr")["w"].values.tolist() == [0, 1]


@both_versions
@pytest.mark.parametrize("other", [2, 3])
def test_fill_values_of_any_type_go_between_versions(cli, version, other):
    data = xr.Dataset({"z": ("n", [1j, np.nan, 2]), "f": ("n", [1, np.nan, 2]), "u": ("n", np.uint64([1, 2, 3]))})
    data.to_zarr("a.zarr", zarr_format=version, encoding={"z": {"_FillValue": -9 + 0j}, "u": {"_FillValue": 2**64 - 1}})
    assert not cli(f"slice a.zarr :2 -o b.zarr --format zarr{other}").err
    xr.testing.assert_identical(load("b.zarr"), load("a.zarr").isel(n=slice(2)))


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_scalar_attributes_of_netcdf_stay_scalars(cli, engine):
    attrs = {"real": 0.5, "whole": 3, "text": "t", "empty": "", "pair": [1, 2]}
    xr.Dataset({"v": ("n", [1.0], attrs)}, attrs=attrs).to_netcdf("a.nc", engine=engine)
    cli("convert a.nc -o b.zarr")
    assert load("b.zarr")["v"].attrs == load("b.zarr").attrs == attrs


def test_a_list_of_one_and_a_boolean_survive(cli):
    attrs = {"one": [5], "name": ["a"], "bare": 5, "on": True}
    xr.Dataset({"v": ("n", [1.0, 2], attrs)}, attrs=attrs).to_zarr("a.zarr")
    cli("slice a.zarr :1 -o b.zarr")
    assert load("b.zarr")["v"].attrs == load("b.zarr").attrs == attrs
    cli("convert a.zarr -o b.nc")
    assert xr.load_dataset("b.nc", engine="netcdf4")["v"].attrs["on"] == 1


def test_a_coordinate_that_no_variable_uses_stays_one_in_netcdf(cli):
    data = xr.Dataset({"v": ("n", [1.0])}, {"level": [1.5, 2.5]})
    data.to_zarr("a.zarr")
    cli("convert a.zarr -o b.nc")
    xr.testing.assert_identical(xr.load_dataset("b.nc", engine="netcdf4"), data)


def assert_strict_json(store):
    for pattern in ("zarr.json", ".z*"):
        for path in Path(store).rglob(pattern):
            json.loads(path.read_text(), parse_constant=pytest.fail)


@both_versions
def test_numbers_that_json_lacks_are_spelt_out_and_come_back(cli, version):
    attrs = {"nodata": np.nan, "limits": [0, np.inf], "both": [-np.inf, np.inf]}
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("a", data=[1.0]).attrs.update(attrs)
        file.attrs.update({"limits": [0, np.inf], "text": "NaN"})
    cli(f"convert a.h5 -o a.zarr --format zarr{version}")
    assert_strict_json("a.zarr")
    cli("convert a.zarr -o b.h5")
    with h5py.File("b.h5") as file:
        np.testing.assert_equal(dict(file["a"].attrs), attrs)
        np.testing.assert_equal(dict(file.attrs), {"limits": [0, np.inf], "text": "NaN"})


@both_versions
def test_nan_as_a_missing_value_is_json_too(cli, version):
    data = xr.Dataset({"v": ("n", [1, np.nan])})
    data.to_netcdf("a.nc", encoding={"v": {"missing_value": np.nan}})
    cli(f"convert a.nc -o a.zarr --format zarr{version}")
    assert_strict_json("a.zarr")
    xr.testing.assert_identical(load("a.zarr"), data)
    load("a.zarr").to_netcdf("again.nc")


def test_a_store_with_pythons_nan_keeps_it(cli):
    zarr.create_group("a.zarr", attributes={"limit": np.inf}).create_array("a", data=np.arange(2))
    cli("convert a.zarr:a -o a.zarr:b")
    assert zarr.open_group("a.zarr").attrs["limit"] == np.inf


OTHERS = {"README.md": "hello", "shapes/cells/shapes.parquet": "s", "points/points.parquet/part.0.parquet": "p"}


@pytest.fixture
def spatial(cli):
    group = zarr.create_group("a.zarr")
    group.create_array("image", data=np.arange(3), dimension_names=["x"])
    for path in ("shapes/cells", "points"):
        group.create_group(path)
    for name, text in {**OTHERS, ".DS_Store": ""}.items():
        Path("a.zarr", name).parent.mkdir(exist_ok=True)
        Path("a.zarr", name).write_text(text)


def read_others(store):
    return {name: Path(store, name).read_text() for name in OTHERS}


def test_other_files_go_into_any_store_again_and_again(cli, spatial):
    cli("convert a.zarr -o b.zarr.zip --format zarr2")
    for command in (
        "slice b.zarr.zip :2 -o c.zarr",
        "slice b.zarr.zip :1 -o c.zarr",
        "convert c.zarr:image -o c.zarr:b",
    ):
        assert not cli(command).err
        assert read_others("c.zarr") == OTHERS


def test_other_files_are_never_lost(cli, spatial):
    assert "shapes.parquet" in cli.refuses("convert a.zarr -o out.npz")
    assert "README" in cli("drop a.zarr shapes points -o out.npz").err
    shutil.copytree("a.zarr", "b.zarr")
    assert "other files" in cli.refuses("convert a.zarr:image -o b.zarr")
    Path("b.zarr/points/points.parquet/mine.parquet").touch()
    assert "other files" in cli.refuses("convert a.zarr -o b.zarr")
