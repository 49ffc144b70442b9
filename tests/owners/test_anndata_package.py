import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from hdf5_files import assert_same_anndata, counts, read_anndata, rich_anndata, subset, write_anndata

from tensorprep.io.anndata.placement import place
from tensorprep.model.bundle import Bundle
from tensorprep.model.source import Planned
from tensorprep.model.spec import Spec
from tensorprep.model.variable import Variable

pytestmark = pytest.mark.filterwarnings("ignore:.*slash")


@pytest.mark.parametrize("rows", [[2, 0, 5], []])
def test_names_with_slashes_stay(cli, rows):
    data = rich_anndata()
    data.obs.columns = [f"CD4/CD8/{name}" for name in data.obs]
    data.obsm["table"].columns = ["x/y"]
    data.var.index.name = "gene/symbol"
    data.uns["frame"] = pd.DataFrame({"mg/l": [1.0, 2.0]}, ["a", "b"])
    write_anndata(data, "a.h5ad")
    np.save("rows.npy", np.array(rows, int))
    cli("take a.h5ad --index rows.npy -o b.h5ad")
    result = read_anndata("b.h5ad")
    assert_same_anndata(result, subset(data, np.array(rows, int)))
    pd.testing.assert_frame_equal(result.uns["frame"], data.uns["frame"])


@pytest.mark.parametrize("name", ["cluster", "B/T"])
def test_a_factor_from_seuratdisk_keeps_its_labels(cli, name):
    write_anndata(anndata.AnnData(counts(3, 2), pd.DataFrame({name: np.int32([1, 0, 1])}, list("abc"))), "a.h5ad")
    with h5py.File("a.h5ad", "a") as file:
        file[f"obs/__categories/{name}"] = ["B", "T"]
    cli("take a.h5ad --index 1,2 -o b.h5ad")
    assert read_anndata("b.h5ad").obs.to_dict("list") == {name: ["B", "T"]}


@pytest.mark.parametrize(
    ("matrix", "labels", "key"),
    [
        (("nodes", "nodes"), ("nodes",), "obs/a"),
        (("nodes", "nodes"), ("nodes", "nodes"), "obsp/a"),
        (("nodes", "nodes"), ("edges",), "uns/a"),
        (("rows",), ("rows", None), "obsm/a"),
        (("user_ids", "item_ids"), ("item_ids",), "var/a"),
        (("genes", "cells"), ("genes",), "var/a"),
        ((None, "cells"), ("cells",), "obs/a"),
        (("cells", "genes"), ("raw genes",), "uns/a"),
    ],
)
def test_arrays_of_one_length_are_placed_by_their_labels(matrix, labels, key):
    def make_variable(rank, dims):
        return Variable(Planned(Spec("dense", (3,) * rank, np.dtype(float))), dims)

    bundle = Bundle({"m": make_variable(2, matrix), "a": make_variable(len(labels), labels)}, main="m")
    assert place(bundle).keys == {"m": "X", "a": key}


def test_an_array_that_fits_both_axes_is_refused(cli):
    np.savez("a.npz", X=np.ones((3, 3)), a=np.arange(3))
    assert "rename a=obs/a, or a=var/a" in cli.refuses("convert a.npz -o b.h5ad")
    cli("rename a.npz a=var/a -o b.h5ad")
    assert anndata.read_h5ad("b.h5ad").var["a"].tolist() == [0, 1, 2]


def test_the_order_of_columns_survives_an_npz(cli):
    anndata.AnnData(np.ones((2, 2)), {"z": [1, 2], "a": [3, 4], "m": [5, 6]}).write_h5ad("a.h5ad")
    cli("convert a.h5ad -o b.npz")
    cli("convert b.npz -o c.h5ad")
    assert list(anndata.read_h5ad("c.h5ad").obs) == ["z", "a", "m"]
