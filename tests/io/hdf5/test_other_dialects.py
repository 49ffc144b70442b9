import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from hdf5_files import counts, dense, read_anndata, read_parts, write_loom, write_parts
from scipy import sparse

BARE = "This is a netCDF dimension but not a netCDF variable."


def test_loom_follows_a_selection_of_cells(cli):
    matrix = write_loom("a.loom", counts(4, 3))
    cli("take a.loom --axis cells --names c2,c0 -o b.loom")
    with h5py.File("b.loom") as file:
        np.testing.assert_array_equal(file["layers/spliced"], 2 * matrix[:, [2, 0]])
        edges = zip(*(file[f"col_graphs/knn/{name}"][:].tolist() for name in "abw"), strict=True)
        assert set(edges) == {(1, 0, 0.5), (0, 1, 0.25)}
        assert (file["col_attrs/CellID"][:].tolist(), list(file["row_graphs"])) == ([b"c2", b"c0"], [])
    assert "must be dense" in cli.refuses("to-csr a.loom -o b.loom")


def test_loom_to_anndata(cli):
    matrix = write_loom("a.loom", counts(3, 3))
    cli("convert a.loom -o b.h5ad")
    result = read_anndata("b.h5ad")
    np.testing.assert_array_equal(result.layers["spliced"], 2 * matrix.T)
    assert (result.obs_names[0], result.var_names[0], dense(result.obsp["knn"])[1, 2]) == ("c0", "g0", 4)


@pytest.mark.parametrize(
    ("command", "change"), [("slice a.biom ':, 1:3'", lambda table: table[:, 1:3]), ("map a.biom log1p", np.log1p)]
)
def test_both_copies_of_a_biom_table_change(cli, command, change):
    table, copies = counts(3, 4, dtype=np.float64), {"observation": sparse.csr_matrix, "sample": sparse.csc_matrix}
    with h5py.File("a.biom", "w") as file:
        file.attrs.update({"shape": table.shape, "nnz": np.count_nonzero(table), "format-version": [2, 1]})
        for (name, kind), size in zip(copies.items(), table.shape, strict=True):
            write_parts(file.create_group(f"{name}/matrix"), kind(table))
            file[f"{name}/ids"] = [f"{name}{number}" for number in range(size)]
    cli(f"{command} -o b.biom")
    with h5py.File("b.biom") as file:
        for name, kind in copies.items():
            np.testing.assert_array_equal(read_parts(file[f"{name}/matrix"], kind, file.attrs["shape"]), change(table))
        assert (file.attrs["nnz"], len(file["sample/ids"])) == (np.count_nonzero(change(table)), change(table).shape[1])


@pytest.fixture
def netcdf(cli):
    with h5py.File("a.nc", "w", track_order=True) as file:
        file.attrs["_NCProperties"] = np.bytes_("version=2")
        file["y"], file["height"] = [10.0, 20.0, 30.0], np.arange(9, dtype=np.int16).reshape(3, 3)
        file.create_dataset("x", (3,), ">f4").make_scale(f"{BARE}{3:10}")
        file["y"].make_scale("y")
        for axis, name in enumerate("yx"):
            file["height"].dims[axis].attach_scale(file[name])
        file["height"].attrs["scale_factor"] = np.float32([0.5])


def test_netcdf_variables_are_not_listed_as_a_tables_columns(cli, netcdf):
    facts = json.loads(cli("info a.nc --json").out)
    assert (facts["dialect"], "column_dtypes" in facts) == ("netCDF", False)


def test_netcdf_dimensions_follow_a_selection(cli, netcdf):
    assert cli("slice a.nc --key height '1:, :1' --compress fast -o b.nc").err == ""
    with h5py.File("b.nc") as file:
        height = file["height"]
        assert (height[:].tolist(), height.attrs["scale_factor"]) == ([[3], [6]], 0.5)
        assert (height.dims[0][0][:].tolist(), height.dims[1][0].maxshape) == ([20, 30], (1,))
        assert h5py.h5ds.is_attached(height.id, file["x"].id, 1)
    cli("cast a.nc --key height --dtype float32 -o b.nc")
    with h5py.File("a.nc") as packed, h5py.File("b.nc") as file:
        assert file["height"][:].tolist() == (packed["height"][:] * 0.5).tolist()
        assert "scale_factor" not in file["height"].attrs


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("reshape a.nc --shape 9 --key height", "not all of its axes are dim"),
        ("drop a.nc y", "needs its dimension 'y'"),
    ],
)
def test_netcdf_is_not_left_broken(cli, netcdf, command, reason):
    assert reason in cli.refuses(f"{command} -o b.nc")
    cli(f"{command} -o b.h5")
    with h5py.File("b.h5") as file:
        assert list(file["height"].attrs) == ["scale_factor"]


def test_a_netcdf_fill_value_gets_its_variables_type_or_is_refused(cli, netcdf):
    with h5py.File("a.nc", "a") as file:
        file["height"].attrs["_FillValue"] = -9.0
    cli("convert a.nc -o a.nc")
    with h5py.File("a.nc", "a") as file:
        np.testing.assert_array_equal(file["height"].attrs["_FillValue"], np.int16([-9]), strict=True)
        file["height"].attrs["_FillValue"] = 1e20
    assert "cannot hold its _FillValue" in cli.refuses("convert a.nc -o b.nc")


def test_keras_keeps_its_lists_while_they_are_true(cli):
    with h5py.File("a.h5", "w") as file:
        file["dense/dense/kernel:0"], file["dense/dense/bias:0"] = np.ones((2, 3)), np.ones(3)
        file.create_group("input").attrs["weight_names"] = np.zeros(0)
        file.attrs["layer_names"] = np.array([b"input", b"dense"])
        file["dense"].attrs["weight_names"] = np.array([b"dense/kernel:0", b"dense/bias:0"])
    assert cli("cast a.h5 --key '*' --dtype float16 -o b.h5").err == ""
    with h5py.File("b.h5") as file:
        layers = [file[name] for name in file.attrs["layer_names"]]
        assert [layer[name].dtype for layer in layers for name in layer.attrs["weight_names"]] == [np.float16] * 2
    assert "lists 'dense/dense/bias:0'" in cli.refuses("drop a.h5 dense/dense/bias:0 -o a.h5")


def test_pytables_loses_only_attributes_that_became_false(cli):
    with h5py.File("a.h5", "w") as file:
        file.attrs["PYTABLES_FORMAT_VERSION"] = np.bytes_("2.1")
        for name in "ab":
            file[name] = np.zeros(4, [("n", "i4")])
            file[name].attrs.update({"CLASS": np.bytes_("TABLE"), "NROWS": 4, "TITLE": np.bytes_("t")})
    assert "no longer hold for a" in cli("slice a.h5 0:2 --key a -o b.h5 --verbose").err
    with h5py.File("b.h5") as file:
        assert (list(file["a"].attrs), len(file["b"].attrs)) == (["TITLE"], 3)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"CDF\5\0\0\0\0", "CDF-5"),
        (b'\n {"id": null, "format": "Biological Observation Matrix 1.0.0"}', "BIOM 1.0"),
        (b"MATLAB 5.0 MAT-file, Platform", "before 7.3"),
    ],
)
def test_older_versions_are_refused_by_name(cli, content, name):
    Path("old").write_bytes(content)
    assert name in cli.refuses("info old")


@pytest.mark.parametrize("ending", ["loom", "biom", "nc"])
def test_an_ending_is_never_put_on_a_file_that_is_not_of_its_kind(cli, ending):
    np.save("a.npy", np.eye(2))
    assert "would be invalid as" in cli.refuses(f"convert a.npy -o b.{ending}")
