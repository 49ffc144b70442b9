import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy
import scipy.sparse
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


def expression(seed, flavor):
    """Batches of unequal size, genes that one or all of them lack, and genes so high that each is alone in its bin."""
    rng = np.random.default_rng(seed)
    batch = rng.choice(list("abc"), 150, p=[0.5, 0.3, 0.2])
    rates = rng.lognormal(0.5, 1, 300) * rng.gamma(shapes := rng.uniform(0.5, 5, 300), 1 / shapes, (150, 300))
    rates[:, :3], rates[batch == "b", 3:9], rates[:, 9:11] = 0, 0, rates[:, 9:11] + [150, 600]
    rates[7, 20] = 3000  # beyond what seurat_v3 clips at
    cells = anndata.AnnData(rng.poisson(rates).astype(np.float64), {"batch": pd.Categorical(batch)})
    if flavor == "seurat":
        cells.X = np.log1p(cells.X / cells.X.sum(axis=1, keepdims=True) * 1e3)
    return cells


@pytest.mark.parametrize("flavor", ["seurat", "seurat_v3"])
@pytest.mark.parametrize("batch", [None, "batch"])
@pytest.mark.parametrize(
    ("seed", "layout"), list(enumerate([np.array, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix]))
)
def test_variable_genes_are_scanpy_s(cli, flavor, batch, seed, layout):
    cells = expression(seed, flavor)
    anndata.AnnData(layout(cells.X), cells.obs).write_h5ad("a.h5ad")
    command = f"variable-genes a.h5ad --top 40 --flavor {flavor}" + " --per obs/batch" * bool(batch)
    cli(f"{command} -o b.h5ad")
    cli(f"{command} -o c.h5ad --memory 256K --threads 1")
    result = read_anndata("b.h5ad")
    pd.testing.assert_frame_equal(read_anndata("c.h5ad").var, result.var, check_exact=True)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=40, flavor=flavor, batch_key=batch)
    if flavor == "seurat_v3":  # scanpy ranks genes of equal mean and variance in no fixed order
        np.testing.assert_allclose(*(each.var.pop("highly_variable_rank") for each in (result, cells)), atol=1)
    pd.testing.assert_frame_equal(result.var, cells.var, rtol=1e-6)
    assert result.uns == cells.uns


def test_variable_genes_heed_the_base_of_scanpy_s_logarithms(cli):
    cells = expression(0, "seurat_v3")
    scanpy.pp.log1p(cells, base=2)
    cells.write_h5ad("a.h5ad")
    cli("variable-genes a.h5ad --top 40 -o b.h5ad")
    scanpy.pp.highly_variable_genes(cells, n_top_genes=40)
    pd.testing.assert_frame_equal(read_anndata("b.h5ad").var, cells.var, rtol=1e-6)
