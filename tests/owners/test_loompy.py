from contextlib import closing

import h5py
import loompy
import numpy as np
import pytest
from hdf5_files import counts, read_anndata, write_loom
from scipy import sparse

MATRIX, GRAPH = counts(4, 3), counts(3, 3, seed=1)
GENES = np.array(["TGF-\N{GREEK SMALL LETTER BETA}", "R&D", "a&lt;b", "g3"])
STORED_GENES = np.array(["TGF-&#946;", "R&D", "a&amp;lt;b", "g3"])


@pytest.fixture(params=["2.0.1", "3.0.0"])
def loom(cli, request):
    cells = {"CellID": np.array(["c0", "c1", "c2"]), "xy": np.arange(6.0).reshape(3, 2)}
    loompy.create("a.loom", {"": MATRIX, "spliced": 2 * MATRIX}, {"Gene": STORED_GENES}, cells)
    with loompy.connect("a.loom") as file:
        file.col_graphs["knn"] = sparse.coo_matrix(GRAPH)
    if request.param == "2.0.1":  # which loompy reads, but no longer writes
        with h5py.File("a.loom", "a") as file:
            del file["attrs"]
            file.attrs["LOOM_SPEC_VERSION"] = np.bytes_(request.param)
            for key in ("row_attrs/Gene", "col_attrs/CellID"):
                file[key] = file.pop(key)[:].astype("S")


@pytest.mark.parametrize(
    ("command", "genes", "cells"),
    [
        ("convert a.loom", [0, 1, 2, 3], [0, 1, 2]),
        ("drop a.loom col_attrs/xy", [0, 1, 2, 3], [0, 1, 2]),
        ("keep a.loom matrix layers row_attrs col_attrs col_graphs", [0, 1, 2, 3], [0, 1, 2]),
        ("take a.loom --axis cells --names c2,c0", [0, 1, 2, 3], [2, 0]),
        (f"take a.loom --axis genes --names 'a&lt;b,{GENES[0]},R&D'", [2, 0, 1], [0, 1, 2]),
        ("slice a.loom '0:0, :'", [], [0, 1, 2]),
        ("cast a.loom --key col_graphs/knn --dtype int32", [0, 1, 2, 3], [0, 1, 2]),
    ],
)
def test_loompy_shows_the_selection(cli, loom, command, genes, cells):
    cli(f"{command} -o b.loom")
    with closing(loompy.connect("b.loom", "r")) as file:  # its own `with` objects to an empty matrix
        np.testing.assert_array_equal(file.layers["spliced"][:, :], 2 * MATRIX[genes][:, cells])
        np.testing.assert_array_equal(file.col_graphs["knn"].toarray(), GRAPH[cells][:, cells])
        assert (list(file.ra["Gene"]), list(file.ca["CellID"])) == (list(GENES[genes]), [f"c{n}" for n in cells])


def test_joined_and_added_columns_have_types_that_loompy_accepts(cli, loom):
    cli("concat a.loom a.loom --axis cells --label col_attrs/sample --samples früh,spät -o b.loom")
    cli("reduce b.loom sum --axis genes --as col_attrs/total -o b.loom")
    np.save("valid.npy", [True, False, True, True])
    cli("convert valid.npy -o b.loom:row_attrs/valid")
    with loompy.connect("b.loom", "r") as file:
        assert list(file.ca["sample"]) == ["früh"] * 3 + ["spät"] * 3
        assert (list(file.ca["total"]), list(file.ra["valid"])) == (list(MATRIX.sum(0)) * 2, [1, 0, 1, 1])


def test_a_graph_with_float_positions_gets_integers(cli):
    write_loom("a.loom", MATRIX)
    cli("convert a.loom -o b.loom")
    with loompy.connect("b.loom", "r") as file:
        assert file.col_graphs["knn"].toarray()[1, 2] == 4


def test_names_are_decoded_for_anndata(cli, loom):
    cli("convert a.loom -o b.h5ad")
    assert list(read_anndata("b.h5ad").var_names) == list(GENES)


def test_a_column_in_utf8_stays_so(cli):
    loompy.create("a.loom", MATRIX[:2], {"Gene": GENES[:2]}, {"CellID": np.arange(3)})
    cli("take a.loom --axis genes --index 1,0 -o b.loom")
    with h5py.File("b.loom") as file:
        assert list(file["row_attrs/Gene"].asstr()) == [GENES[1], GENES[0]]


@pytest.mark.parametrize(
    ("command", "reason"),
    [("cast a.loom --dtype complex64", "no type for 'matrix'"), ("rename a.loom col_attrs/xy=col_attrs/x/y", "level")],
)
def test_what_loom_cannot_hold_is_refused(cli, loom, command, reason):
    assert reason in cli.refuses(f"{command} -o b.loom")
