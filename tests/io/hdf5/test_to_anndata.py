"""The names of a matrix's axes become AnnData's indexes, and the arrays on those axes its columns."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hdf5_files import counts, dense, read_anndata, rich_anndata, write_anndata, write_tenx
from numpy.testing import assert_array_equal

TABLE = pd.DataFrame([[12, 1, 4], [21, 44, 0]], ["g1", "g2"], ["s1", "s2", "s3"])


@pytest.mark.parametrize(("command", "expected"), [("convert", TABLE), ("transpose", TABLE.T)])
def test_a_count_table_keeps_its_names(cli, command, expected):
    TABLE.to_csv("a.csv")
    cli(f"{command} a.csv -o b.h5ad")
    result = read_anndata("b.h5ad")
    pd.testing.assert_frame_equal(result.to_df(), expected)
    assert (list(result.obs), list(result.var), dict(result.uns)) == ([], [], {})


def test_totals_go_to_the_axis_that_they_run_over(cli):
    square = TABLE.iloc[:, :2]
    square.to_csv("a.csv")
    cli("reduce a.csv sum --axis 0 --as down -o b.npz")
    cli("reduce b.npz sum --key x --axis 1 --as across -o c.h5ad")
    result = read_anndata("c.h5ad")
    assert result.var.to_dict() == {"down": square.sum().to_dict()}
    assert result.obs.to_dict() == {"across": square.sum(axis=1).to_dict()}


def test_a_matrix_read_alone_keeps_its_names(cli):
    data = write_anndata(rich_anndata(), "a.h5ad")
    cli("slice a.h5ad:X ::-1 -o b.h5ad")
    pd.testing.assert_frame_equal(read_anndata("b.h5ad").to_df(), data.to_df()[::-1])


def test_any_matrix_of_a_file_is_named_by_its_own_axes(cli):
    data = rich_anndata()
    data.raw = anndata.AnnData(counts(12, 2), var=pd.DataFrame(index=["r0", "r1"]))
    write_anndata(data, "a.h5ad")
    cells, genes = list(data.obs_names), list(data.var_names)
    for command, expected in {
        "convert a.h5ad:raw/X": (cells, ["r0", "r1"]),
        "convert a.h5ad:obsp/near": (cells, cells),
        "convert a.h5ad:varp/similar": (genes, genes),
        "convert a.h5ad:varm/loadings": (genes, ["0", "1", "2"]),
        "transpose a.h5ad:X": (genes, cells),
    }.items():
        cli(f"{command} -o b.h5ad")
        result = read_anndata("b.h5ad")
        assert (list(result.obs_names), list(result.var_names)) == expected, command


def test_a_10x_matrix_read_alone_is_named_as_by_scanpy(cli):
    write_tenx("a.h5", counts(2, 3), [7, 8])
    cli("convert a.h5:matrix -o b.h5ad")
    assert read_anndata("b.h5ad").var["gene_ids"].to_dict() == {"Sym7": "ENSG7", "Sym8": "ENSG8"}


def test_a_named_index_is_found_as_index_after_any_step(cli):
    write_anndata(rich_anndata(), "a.h5ad")
    steps = ["drop: obs/depth", "slice: '::-1'", "take: {where: 'obs/_index == cell3'}"]
    Path("p.yaml").write_text("input: a.h5ad\noutput: b.h5ad\nsteps:\n" + "".join(f"  - {each}\n" for each in steps))
    cli("run p.yaml")
    assert list(read_anndata("b.h5ad").obs_names) == ["cell3"]


def test_a_matrix_of_ids_has_its_maps_as_names(cli):
    Path("a.csv").write_text("user,item,rating\nann,x,1\nbo,y,2\nann,z,3\n")
    cli("from-table a.csv -o a.npz")
    cli("remap-ids a.npz --key user -o a.npz")
    cli("remap-ids a.npz --key item -o a.npz")
    cli("from-edges a.npz --key user --key item --key rating --bipartite -o b.h5ad")
    expected = pd.read_csv("a.csv").pivot_table("rating", "user", "item", fill_value=0)
    assert read_anndata("b.h5ad").to_df().to_dict() == expected.to_dict()


def test_a_graph_with_columns_for_both_tables(cli):
    np.save("edges.npy", [[0, 1, 2, 2], [1, 2, 0, 1]])
    cli("from-edges edges.npy -o a.npz")
    cli("reduce a.npz sum --axis 1 --as obs/sent -o a.npz")
    cli("reduce a.npz sum --key x --axis 0 --as var/received -o b.h5ad")
    result = read_anndata("b.h5ad")
    assert_array_equal(result.obs["sent"], dense(result.X).sum(axis=1))
    assert_array_equal(result.var["received"], [1, 2, 1])


def test_a_second_table_of_the_same_length_goes_to_obsm(cli):
    np.save("x.npy", counts(3, 2))
    Path("t.csv").write_text("u,v\n1,2\n3,4\n5,6\n")
    Path("p.yaml").write_text("input: {X: x.npy, xy: t.csv}\noutput: b.h5ad")
    cli("run p.yaml")
    assert read_anndata("b.h5ad").obsm["xy"].tolist() == [[1, 2], [3, 4], [5, 6]]


def test_times_can_be_names_but_not_columns(cli):
    days = pd.date_range("2024-01-30", periods=3)
    coordinates = {"time": days, "site": ["p", "q"]}
    xr.Dataset({"rain": (("time", "site"), counts(3, 2))}, coordinates).to_zarr("a.zarr", zarr_format=2)
    cli("convert a.zarr:rain -o b.h5ad")
    assert list(anndata.read_h5ad("b.h5ad").obs_names) == list(days.strftime("%Y-%m-%d"))
    np.savez("a.npz", X=counts(3, 2), day=days.to_numpy())
    assert "no type for 'day'" in cli.refuses("convert a.npz -o b.h5ad")


@pytest.fixture
def with_raw(cli):
    var = pd.DataFrame({"kind": pd.Categorical(["u", "v", "u"]), "at": [3, 1, 2]}, pd.Index(list("xyz"), name="gene"))
    raw = anndata.AnnData(counts(2, 3), pd.DataFrame({"n": [1, 2]}, ["a", "b"]), var, varm={"m": counts(3, 2)})
    data = raw[:, ["z", "x"]].copy()
    data.raw = raw
    write_anndata(data, "a.h5ad")
    return raw


@pytest.mark.parametrize("command", ["convert a.h5ad:raw -o b.h5ad", "run p.yaml"])
def test_raw_can_become_the_main_matrix(cli, with_raw, command):
    Path("p.yaml").write_text("input: a.h5ad\nsteps: [drop: [X, var, varm], rename: raw/X=X]\noutput: b.h5ad\n")
    cli(command)
    result = read_anndata("b.h5ad")
    pd.testing.assert_frame_equal(result.to_df(), with_raw.to_df())
    pd.testing.assert_frame_equal(result.var, with_raw.var)
    assert_array_equal(result.varm["m"], with_raw.varm["m"])
    assert result.raw is None


def test_the_genes_of_raw_outlive_its_matrix(cli, with_raw):
    cli("drop a.h5ad raw/X -o b.h5ad")
    result = read_anndata("b.h5ad")
    assert result.raw is None
    pd.testing.assert_frame_equal(result.uns["raw"]["var"], with_raw.var)
