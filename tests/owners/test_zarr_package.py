"""Zarr stores, against zarr-python, anndata and xarray."""

import json
import os
import shutil
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from hdf5_files import assert_same_anndata, read_anndata, rich_anndata, subset, write_anndata
from hypothesis import given, settings
from hypothesis import strategies as st
from npz_files import LAYOUTS, load_all, members, save
from numpy.testing import assert_array_equal
from peak_memory import ALLOWANCE_MIB, peak_mib

pytestmark = pytest.mark.filterwarnings("ignore")
both_versions = pytest.mark.parametrize("version", [2, 3])
VALUES = np.arange(60).reshape(10, 6)


def snapshot(folder="."):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def write_group(path="a.zarr", version=3, **attributes):
    group = zarr.create_group(path, zarr_format=version, attributes=attributes, overwrite=True)
    group.create_array("a", data=VALUES, chunks=(3, 4))
    group.create_array("g/b", data=np.arange(10.0))
    return group


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("tensorprep.io.zarr.array_writer._CHUNK_BYTES", 32)


@settings(max_examples=25)
@given(st.data())
def test_any_chunking_is_read_under_any_budget(cli, data):
    shape = data.draw(st.lists(st.integers(1, 6), min_size=1, max_size=3))
    chunks = [data.draw(st.integers(2, 7)) for _ in shape]
    values = np.arange(np.prod(shape)).reshape(shape).astype(data.draw(st.sampled_from([">i2", "f8", "U3", "T"])))
    layout = data.draw(st.sampled_from([{"zarr_format": 2, "order": "F"}, {}, {"shards": [2 * n for n in chunks]}]))
    zarr.create_array("a.zarr", data=values, chunks=chunks, overwrite=True, **layout)
    rows = data.draw(st.lists(st.integers(0, shape[0] - 1), min_size=1, max_size=5))
    np.save("rows.npy", rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tensorprep.io.tree.chunked.TASK_BYTES", data.draw(st.sampled_from([96, 1 << 20])))
        cli(f"take a.zarr --index rows.npy -o out.npy {data.draw(st.sampled_from(['', '--memory 1K']))}")
    assert np.load("out.npy").tolist() == values[rows].tolist()


@pytest.mark.parametrize("format", ["zarr2", "zarr3", "zarr-sharded"])
@pytest.mark.parametrize("compress", ["none", "small"])
def test_zarr_python_reads_what_is_written(cli, small_chunks, format, compress):
    arrays = {
        "cube": VALUES.reshape(2, 3, 10).astype("f2"),
        "g/names": np.array(["a", "é", ""]),
        "scalar": np.array(2.5),
        "none": np.zeros((0, 3), bool),
        "days": np.array(["2020-01-01"], "M8[D]"),
        "bytes": np.array([b"ab"]),
    }
    np.savez("in.npz", **arrays)
    cli(f"convert in.npz -o a.zarr --format {format} --compress {compress}")
    group = zarr.open_group("a.zarr", mode="r")
    assert {key: np.asarray(group[key][...]).tolist() for key in arrays} == {k: v.tolist() for k, v in arrays.items()}
    cube = group["cube"]
    assert (cube.dtype, cube.metadata.zarr_format) == (np.float16, 2 if format == "zarr2" else 3)
    assert bool(cube.shards) == (format == "zarr-sharded")
    codecs = [type(codec).__name__.removesuffix("Codec") for codec in cube.compressors]
    assert codecs == ["Blosc"] * (compress == "small") + ["Crc32c"] * (format != "zarr2")
    cli("diff in.npz a.zarr")


@pytest.mark.parametrize("compress", ["none", "fast"])
@pytest.mark.parametrize("format", ["zarr3", "zarr-sharded"])
def test_chunks_are_byte_for_byte_those_of_zarr_python(cli, monkeypatch, compress, format):
    monkeypatch.setattr("tensorprep.io.zarr.array_writer._CHUNK_BYTES", 512)
    values = np.random.default_rng(0).integers(0, 3, (3, 11, 50))
    arrays = {name: values.astype(name) for name in ("bool", "uint8", "float32", "complex128")}
    np.savez("in.npz", **arrays)
    cli(f"convert in.npz -o a.zarr --compress {compress} --format {format}")
    shutil.copytree("a.zarr", "b.zarr")
    for name, array in arrays.items():
        shutil.rmtree(f"b.zarr/{name}/c")
        with zarr.config.set({"array.write_empty_chunks": True}):
            zarr.open_array(f"b.zarr/{name}")[...] = array
    assert snapshot("a.zarr") == snapshot("b.zarr")


def test_a_sparse_matrix_spans_several_shards(cli, small_chunks):
    values = np.random.default_rng(0).integers(0, 9, (40, 11))
    save("in.npz", m=members(values, "csr"))
    cli("convert in.npz -o a.zarr --format zarr-sharded")
    assert_array_equal(anndata.io.read_elem(zarr.open_group("a.zarr")["m"]).toarray(), values)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_bytes_of_any_layout_do_not_depend_on_the_budget(cli, small_chunks, layout):
    save("in.npz", m=members(VALUES % 7, layout))
    for name, options in (("a", ""), ("b", "--memory 1K --threads 1")):
        cli(f"convert in.npz -o {name}.zarr.zip --compress fast {options}")
    assert Path("a.zarr.zip").read_bytes() == Path("b.zarr.zip").read_bytes()
    cli("convert a.zarr.zip -o out.npz")
    found = load_all("out.npz")["m"]
    assert (found.layout, found.dense.tolist()) == (layout, (VALUES % 7).tolist())
    assert sorted(os.listdir()) == ["a.zarr.zip", "b.zarr.zip", "in.npz", "out.npz"]


def test_a_lone_array_is_bare_and_a_zip_opens_either_way(cli):
    np.save("in.npy", VALUES)
    cli("convert in.npy -o a.zarr")
    cli("convert in.npy -o a.zarr.zip")
    assert_array_equal(zarr.open_array("a.zarr")[:], VALUES)
    assert_array_equal(zarr.open_array(zarr.storage.ZipStore("a.zarr.zip", mode="r"), mode="r")[:], VALUES)
    cli(f"diff in.npy {shutil.make_archive('folder', 'zip', base_dir='a.zarr')}")


@both_versions
def test_a_new_key_leaves_the_rest_as_it_was(cli, version):
    attributes = {"axes": [{"name": "x"}], "none": None, "n": 2**70, "scale": [0.5, 2.0], "names": ["a"], "on": True}
    write_group(version=version, **attributes)
    before = snapshot("a.zarr/a")
    cli("cast a.zarr:g/b --dtype int8 -o a.zarr:g/c")
    group = zarr.open_group("a.zarr")
    assert (group.metadata.zarr_format, dict(group.attrs)) == (version, attributes)
    assert snapshot("a.zarr/a") == before
    assert group["g/c"][:].tolist() == group["g/b"][:].tolist()
    cli("convert a.zarr -o a.h5")


@both_versions
@pytest.mark.parametrize("name", ["b.zarr", "b.zarr.zip"])
def test_anndata_goes_both_ways(cli, version, name):
    data = rich_anndata()
    del data.uns["ranks"]
    choice = {"zarr_write_format": version} if hasattr(anndata.settings, "zarr_write_format") else {}
    if version == 2 and not choice:
        pytest.skip("anndata 0.14 writes only Zarr 3")
    with anndata.settings.override(allow_write_nullable_strings=True, **choice):
        data.write_zarr("a.zarr", convert_strings_to_categoricals=False)
    cli(f"take a.zarr --index 5,0,2 -o {name}")
    found = anndata.read_zarr(zarr.storage.ZipStore(name, mode="r") if "zip" in name else name)
    assert_same_anndata(found, subset(data, [5, 0, 2]))
    assert (found.uns["title"], found.uns["deep"], found.uns["empty"]) == ("t", {"k": 3}, {})
    cli("convert a.zarr -o a.h5ad")
    assert_same_anndata(read_anndata("a.h5ad"), data)


@both_versions
def test_an_h5ad_becomes_a_store_that_gains_a_column(cli, small_chunks, version):
    data = write_anndata(rich_anndata(), "a.h5ad")
    cli(f"convert a.h5ad -o a.zarr --format zarr{version}")
    cli("reduce a.zarr:X sum --axis genes -o a.zarr:obs/total")
    data.obs["total"] = np.ravel(data.X.sum(axis=1))
    found = anndata.read_zarr("a.zarr")
    assert_same_anndata(found, data)
    assert found.uns["ranks"]["name"].tolist() == ["a", "longer"]


def test_the_name_can_ask_for_anndata(cli):
    np.savez("in.npz", X=VALUES, label=np.arange(10))
    cli("convert in.npz -o a.adata.zarr")
    assert anndata.read_zarr("a.adata.zarr").obs["label"].tolist() == list(range(10))


def weather():
    heat = np.where(VALUES % 7, VALUES / 2, np.nan)
    coordinates = {"time": pd.date_range("2020", periods=10), "site": list("abcdef")}
    variables = {"heat": (("time", "site"), heat, {"units": "K"}), "rain": (("site", "time"), heat.T), "level": 3.0}
    data = xr.Dataset(variables, coordinates, {"title": "t"})
    data["heat"].encoding = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}
    data["rain"].encoding = {"_FillValue": -9.5}
    return data


@both_versions
@pytest.mark.parametrize("name", ["a.zarr", "a.nc"])
def test_xarray_reads_a_selection_of_its_dimensions(cli, version, name):
    data = weather()
    data.to_zarr(name, zarr_format=5 - version) if name == "a.zarr" else data.to_netcdf(name)
    cli(f"take {name} --axis time --index 7,0 -o b.zarr --format zarr{version}")
    xr.testing.assert_identical(xr.open_zarr("b.zarr", chunks=None), data.isel(time=[7, 0]))
    cli("take b.zarr --axis site --names c,a -o b.zarr")
    cli("compute b.zarr 'warm = heat + 1' -o b.zarr")
    want = data.isel(time=[7, 0], site=[2, 0])
    xr.testing.assert_equal(xr.open_zarr("b.zarr", chunks=None), want.assign(warm=want["heat"] + 1))


def test_levels_of_a_pyramid_share_names_and_not_axes(cli):
    group = zarr.create_group("a.zarr")
    for level in (0, 1):
        group.create_array(str(level), data=VALUES[:: level + 1], dimension_names=["y", "x"])
    cli("take a.zarr --axis x --index 1 -o b.zarr")
    found = zarr.open_group("b.zarr")["1"]
    assert (found.shape, found.metadata.dimension_names) == ((5, 1), ("y", "x"))


@pytest.mark.parametrize("files", [{"thesis.tex": ""}, {"zarr.json": "{}", "notes/todo.txt": ""}, {"1": ""}])
def test_a_folder_with_other_work_is_never_replaced(cli, files):
    np.save("in.npy", VALUES)
    for name, text in files.items():
        Path("a.zarr", name).parent.mkdir(exist_ok=True, parents=True)
        Path("a.zarr", name).write_text(text)
    before = snapshot()
    assert "other files" in cli.refuses("convert in.npy -o a.zarr")
    assert snapshot() == before


def test_a_failure_leaves_the_old_store_and_no_litter(cli, small_chunks):
    write_group()
    np.savez("in.npz", a=np.arange(200), **{"../up": [1]})
    before = snapshot()
    assert "would change" in cli.refuses("cast in.npz:a --dtype int8 -o a.zarr --memory 1K")
    assert "cannot have a member" in cli.refuses("convert in.npz -o a.zarr")
    assert "would lose" in cli.refuses("convert a.zarr/a -o a.zarr")
    assert "would lose" in cli.refuses("convert a.zarr:a -o a.zarr")
    assert (snapshot(), sorted(os.listdir())) == (before, ["a.zarr", "in.npz"])


def test_a_rerun_notices_a_changed_chunk_and_cleans_old_parts(cli):
    group = write_group()
    Path("p.yaml").write_text("input: a.zarr\nsteps: [{shard: {count: 3}}]\noutput: out/{i}.zarr\n")
    cli("run p.yaml")
    cli("run p.yaml --check")
    group["a"][9, 5] = -1
    cli("run p.yaml --check", code=1)
    cli("shard a.zarr --count 2 -o out/{i}.zarr --clean")
    assert sorted(os.listdir("out")) == ["0.zarr", "1.zarr"]


def test_damage_is_named_and_hides_no_other_array(cli):
    write_group()
    Path("a.zarr/a/c/1/0").write_bytes(b"junk")
    assert "a.zarr:a: a chunk is damaged" in cli.refuses("convert a.zarr -o out.npz")
    Path("a.zarr/a/zarr.json").write_text("{")
    assert "'a' cannot be read" in cli.refuses("convert a.zarr -o out.npz")
    cli("convert a.zarr:g/b -o out.npy")


def test_a_pickle_is_copied_and_never_loaded(cli):
    write_group(version=2)
    path = Path("a.zarr/a/.zarray")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"filters": [{"id": "pickle"}]}))
    assert "never loaded" in cli.refuses("convert a.zarr:a -o out.npy")
    cli("cast a.zarr --key g/b --dtype int8 -o b.zarr")
    assert snapshot("b.zarr/a") == snapshot("a.zarr/a")
    assert "would lose" in cli.refuses("convert a.zarr -o a.zarr --format zarr3")


def test_without_the_extra_the_message_names_it(cli, monkeypatch):
    write_group()
    monkeypatch.delitem(sys.modules, "tensorprep.io.zarr.reader", raising=False)
    monkeypatch.setitem(sys.modules, "zarr", None)
    assert "tensorprep[zarr]" in cli.refuses("info a.zarr")


def test_a_large_store_stays_within_the_budget(cli):
    zarr.create_array("a.zarr", shape=(100_000, 600), chunks=(100_000, 10), dtype="f4", fill_value=1)
    assert peak_mib("cast a.zarr --dtype int32 -o b.zarr --memory 32M --compress fast") < 32 + ALLOWANCE_MIB
    assert zarr.open_array("b.zarr")[-1].sum() == 600


@pytest.mark.parametrize("first", ["a.zarr", "a.h5ad"])
@pytest.mark.parametrize("second", ["b.zarr", "b.h5ad", "b.zarr --format zarr2", "b.zarr --format zarr3"])
def test_none_stays_none(cli, first, second):
    data = anndata.AnnData(VALUES, uns={"log1p": {"base": None}, "on": False})
    with anndata.settings.override(allow_write_nullable_strings=True):
        data.write_zarr(first) if "zarr" in first else data.write_h5ad(first)
    cli(f"take {first} --index 1 -o {second}")
    found = anndata.read_zarr("b.zarr") if "zarr" in second else anndata.read_h5ad("b.h5ad")
    assert found.uns == data.uns


@pytest.mark.parametrize("output", ["b.zarr", "b.zarr:heat", "b.zarr:other"])
def test_a_variable_read_alone_keeps_the_meaning_of_its_coordinates(cli, output):
    weather().to_zarr("a.zarr")
    cli(f"take a.zarr:heat --axis time --index 7,2 -o {output}")
    (found,) = xr.open_zarr("b.zarr", chunks=None).data_vars.values()
    xr.testing.assert_equal(found, weather()["heat"].isel(time=[7, 2]))


@pytest.mark.parametrize("ending", ["zarr", "nc"])
@pytest.mark.parametrize("axis", ["time", "site"])
def test_times_from_other_epochs_are_never_taken_for_the_same(cli, ending, axis):
    years = [weather().assign_coords(time=pd.date_range(year, periods=10)) for year in ("2020", "2021")]
    for name, data in zip("ab", years, strict=True):
        data.to_zarr(f"{name}.zarr") if ending == "zarr" else data.to_netcdf(f"{name}.nc")
    if axis == "site":
        assert "time" in cli.refuses(f"concat a.{ending}:heat b.{ending}:heat --axis site -o c.zarr")
    second = 1 if axis == "time" else 0
    cli(f"concat a.{ending}:heat {'ab'[second]}.{ending}:heat --axis {axis} -o c.zarr")
    expected = xr.concat([years[0]["heat"], years[second]["heat"]], axis)
    xr.testing.assert_equal(xr.open_zarr("c.zarr", chunks=None)["heat"], expected)


@both_versions
def test_renaming_a_coordinate_renames_its_dimension(cli, version):
    weather().to_zarr("a.zarr", zarr_format=version)
    cli("rename a.zarr site=station -o b.zarr")
    xr.testing.assert_identical(xr.open_zarr("b.zarr", chunks=None), weather().rename(site="station"))


@pytest.mark.parametrize("output", ["a.zarr/g/c.npy", "a.zarr/a --format zarr", "a.zarr/new/b.zarr"])
def test_nothing_is_written_into_a_store_by_its_path(cli, output):
    write_group()
    before = snapshot()
    assert "a.zarr:KEY" in cli.refuses(f"convert a.zarr:g/b -o {output}")
    assert snapshot() == before


def test_times_in_other_units_are_subtracted_as_times(cli):
    times = {"start": ["2020-01-01", "2020-01-03"], "end": ["2020-01-02 00:00", "2020-01-03 06:00"]}
    data = xr.Dataset({key: ("event", pd.to_datetime(each)) for key, each in times.items()})
    data.to_zarr("a.zarr")
    cli("compute a.zarr 'span = end - start' -o b.zarr")
    xr.testing.assert_equal(xr.open_zarr("b.zarr", chunks=None)["span"], data["end"] - data["start"])


@both_versions
def test_a_table_with_gaps_times_and_lists_comes_back_from_a_plain_store(cli, version):
    columns = {"n": [2**60 + 1, None, 3], "text": ["a", None, ""], "tokens": [[1, 2], None, []]}
    table = pa.table({**columns, "day": np.array(["2020-01-01", "NaT", "2020-01-03"], "M8[ms]")})
    pq.write_table(table, "a.parquet")
    cli(f"convert a.parquet -o a.zarr --format zarr{version}")
    assert zarr.open_array("a.zarr/tokens/data")[:].tolist() == [1, 2]
    cli("convert a.zarr -o b.parquet")
    assert pq.read_table("b.parquet").to_pydict() == table.to_pydict()


@pytest.mark.parametrize("name", ["a.zarr", "a.nc"])
def test_a_renamed_coordinate_stays_one(cli, name):
    data = weather().assign_coords(height=("site", np.arange(6)))
    data.to_zarr(name) if name == "a.zarr" else data.to_netcdf(name)
    cli(f"rename {name} height=z -o new{name}")
    with xr.open_dataset(f"new{name}", engine="zarr" if name == "a.zarr" else None) as found:
        xr.testing.assert_identical(found, data.rename(height="z"))


def test_a_group_of_one_member_is_copied_as_a_group(cli):
    write_group()
    cli("convert a.zarr:g -o b.zarr:g")
    assert zarr.open_group("b.zarr")["g/b"][:].tolist() == list(range(10))


def test_a_result_with_fewer_times_than_its_store_gets_its_own_dimension(cli):
    weather().to_zarr("a.zarr")
    cli("take a.zarr:heat --axis time --index 1 -o a.zarr:some")
    found = xr.open_zarr("a.zarr", chunks=None)
    xr.testing.assert_equal(found["some"], weather()["heat"].isel(time=[1]).rename(time="time_2"))
    xr.testing.assert_equal(found["heat"], weather()["heat"])


def test_dimensions_and_times_survive_an_npz(cli):
    weather().to_zarr("a.zarr")
    cli("convert a.zarr -o a.npz")
    cli("convert a.npz -o b.zarr")
    xr.testing.assert_equal(xr.open_zarr("b.zarr", chunks=None), weather())
