import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy
from hdf5_files import assert_same_anndata, counts, dense, read_anndata, write_tenx

MATRIX = counts(4, 5, dtype=np.int32) + 1


@pytest.fixture(params=["v2", "v3", "probes"])
def tenx(cli, request):
    write_tenx("a.h5", MATRIX, range(4), genome="hg19" if request.param == "v2" else None)
    if request.param == "probes":
        with h5py.File("a.h5", "a") as file:
            file["matrix/features/gene_id"] = np.array(["G0", "G0", "G1", "G2"], "S")
            file["matrix/filtered_barcodes"] = np.arange(5) < 3
    return scanpy.read_10x_h5("a.h5")


@pytest.mark.parametrize(
    ("command", "index"),
    [
        ("take a.h5 --axis cells --index 4,1", np.s_[[4, 1]]),
        ("take a.h5 --axis genes --names Sym3,Sym0", np.s_[:, [3, 0]]),
        ("slice a.h5 ':, 0:0'", np.s_[:0]),
        ("cast a.h5 --dtype float32", np.s_[:]),
    ],
)
def test_scanpy_shows_the_selection(cli, tenx, command, index):
    cli(f"{command} -o b.h5")
    assert_same_anndata(scanpy.read_10x_h5("b.h5"), tenx[index].copy())


@pytest.mark.parametrize("source", ["a.h5", "a.npz"])
def test_an_h5ad_has_the_names_that_scanpy_gives(cli, tenx, source):
    cli("convert a.h5 -o a.npz")
    cli(f"convert {source} -o b.h5ad")
    result = read_anndata("b.h5ad")
    np.testing.assert_array_equal(dense(result.X), dense(tenx.X))
    pd.testing.assert_frame_equal(result.obs, tenx.obs, check_like=True)
    pd.testing.assert_frame_equal(result.var, tenx.var, check_like=True)


@pytest.mark.parametrize(
    ("command", "reason"),
    [("drop a.h5 matrix/features/name", "no 'matrix/features/name'"), ("cast a.h5 --dtype float16", "is float16")],
)
def test_a_file_is_not_replaced_by_one_that_scanpy_cannot_read(cli, command, reason):
    write_tenx("a.h5", MATRIX, range(4))
    assert reason in cli.refuses(f"{command} -o a.h5")
