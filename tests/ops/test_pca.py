"""`pca` against NumPy's SVD, by each method, and in the places where its results go."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose as close
from threadpoolctl import threadpool_limits

from tensorprep.backend import native
from tensorprep.backend.gram import add_gram
from tensorprep.model.tensors import Compressed

TALL, WIDE = (300, 210), (210, 300)
"""With fewer rows or columns, three components are never iterated."""


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    """The oracle's SVDs are too small to gain from more."""
    with threadpool_limits(1):
        yield


def sample(shape, density=1.0, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(1, 1, shape) * (rng.random(shape) < density) * (1 + 4 * 0.7 ** rng.permutation(shape[1]))


def svd(x, count, center=True):
    """Return the expected arrays. The mean is taken twice, so that a large one costs nothing here either."""
    mean = x.mean(axis=0) * center
    centred = x - mean - (x - mean).mean(axis=0) * center
    _, values, components = np.linalg.svd(centred, full_matrices=False)
    components = components[:count]
    components *= np.sign(components[range(count), np.abs(components).argmax(axis=1)])[:, None]
    variance = values[:count] ** 2 / (len(x) - 1)
    return {"x": centred @ components.T, "x_components": components, "x_mean": mean, "x_variance": variance}


def save(x, layout="dense"):
    if layout == "dense":
        np.savez("in.npz", x=x)
    else:
        sp.save_npz("in.npz", sp.coo_array(x).asformat(layout), compressed=False)


def compare(path, expected, tolerance):
    with np.load(path) as got:
        for key, values in expected.items():
            close(got[key], values, rtol=tolerance, atol=tolerance, err_msg=key)


@pytest.fixture(params=["exact", "iterated"])
def method(request, monkeypatch):
    if request.param == "iterated":
        monkeypatch.setattr("tensorprep.engine.executors.pca._LARGEST_GRAM", 0)
    return request.param


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize(("layout", "density", "center"), [("dense", 1, 1), ("csr", 0.05, 1), ("csc", 0.6, 0)])
def test_components_are_those_of_an_svd(cli, method, shape, layout, density, center):
    save(x := sample(shape, density), layout)
    log = cli(f"pca in.npz --components 3 {'' if center else '--no-center'} -o out.npz -v").err
    assert ("converged" in log) == (method == "iterated")
    compare("out.npz", svd(x, 3, center), 1e-10 if method == "exact" else 1e-5)


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("layout", ["dense", "csr"])
def test_a_large_mean_costs_no_precision(cli, method, shape, layout):
    x = sample(shape, 0.05)
    x[:, ::50] = sample(shape, seed=1)[:, ::50] + 1e9
    save(x, layout)
    cli("pca in.npz --components 3 -o out.npz")
    expected = svd(x, 3)
    close(np.load("out.npz")["x_variance"], expected["x_variance"], rtol=1e-11)
    compare("out.npz", expected, 1e-5)


@pytest.mark.parametrize(("shape", "layout"), [((1000, 520), "dense"), (TALL, "csr"), (WIDE, "csr")])
def test_threads_and_blocks_do_not_change_the_bytes(cli, method, monkeypatch, shape, layout):
    monkeypatch.setattr("tensorprep.engine.runtime.threads._SHORT_RUN_SECONDS", 0)
    save(sample(shape, 1 if layout == "dense" else 0.05), layout)
    for name, threads, memory in (("a", 1, "1G"), ("b", 2, "2M")):
        with threadpool_limits(threads):
            cli(f"pca in.npz --components 2 --threads {threads} --memory {memory} -o {name}.npz")
    assert Path("a.npz").read_bytes() == Path("b.npz").read_bytes()


@pytest.mark.parametrize("has_kernels", [True, False])
def test_the_sparse_gram_matrix_adds_in_the_order_of_the_rows(monkeypatch, has_kernels):
    monkeypatch.setattr(native, "kernels", native.kernels if has_kernels else None)
    x = sample((40, 17), 0.2) * (np.arange(40) % 7 > 0)[:, None]
    rows, gram = sp.csr_array(x), np.zeros((17, 17))
    for first in range(3):
        add_gram(gram, Compressed(rows.data, rows.indices, rows.indptr.astype(np.int64), x.shape, 0), first, 3, 20)
    np.testing.assert_array_equal(gram, np.triu(sum(np.outer(row, row) for row in x)))


def test_equal_variances_still_give_orthonormal_components(cli):
    for size in range(8, 40, 3):
        save(np.tile(np.eye(size), (7, 1)))
        cli("pca in.npz --components 2 -o out.npz")
        with np.load("out.npz") as got:
            close(got["x_components"] @ got["x_components"].T, np.eye(2), atol=1e-12)
            close([got["x_variance"], got["x"].var(axis=0, ddof=1)], 7 / (7 * size - 1))


def test_iterating_without_converging_is_refused(cli, monkeypatch):
    monkeypatch.setattr("tensorprep.engine.executors.pca._LARGEST_GRAM", 0)
    monkeypatch.setattr("tensorprep.backend.eigen.MOST_PRODUCTS", 2)
    save(sample(TALL))
    assert "not converged after 2 passes" in cli.refuses("pca in.npz --components 3 -o out.npz")


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_components_without_variance_are_refused(cli, method, shape):
    save(sample((shape[0], 2)) @ sample((2, shape[1])) + 1000)
    assert "the data has only 2" in cli.refuses("pca in.npz --components 3 -o out.npz")


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (sample((9, 2)), "data of 2 columns has at most 2"),
        (sample((3, 9)), "data of 3 rows has at most 2"),
        (sample((1, 9)), "needs two rows"),
        (np.full((300, 9), 0.1), "the data has only 0"),
        (sample((9, 9)) * 1e200, "too large for float64"),
        (np.ones((9, 3, 3)), "reshape"),
        (np.ones((9, 9), complex), "real matrix"),
    ],
)
def test_unfit_input_is_refused(cli, x, message):
    save(x)
    assert message in cli.refuses("pca in.npz --components 3 -o out.npz")


@pytest.mark.parametrize("layout", ["dense", "csr", "csc"])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN or a missing value"), (-np.inf, "infinity")])
def test_a_value_that_is_not_finite_is_refused_only_in_a_used_column(cli, layout, value, word):
    x = sample((400, 5))
    x[333, 3] = value
    np.savez("in.npz", x=x, n=np.arange(5))
    cli(f"to-{layout} in.npz --key x -o in.npz")
    assert f"{word} at [333, 3]" in cli.refuses("pca in.npz --key x --components 2 --where 'n > 0' -o out.npz")
    cli("pca in.npz --key x --components 2 --where 'n < 3' -o out.npz")
    close(np.load("out.npz")["x"], svd(x[:, :3], 2)["x"], atol=1e-10)


def test_narrow_floats_give_float32(cli):
    save(x := np.round(sample((9, 4))))
    cli("cast in.npz --dtype bfloat16 -o in.safetensors")
    cli("pca in.safetensors --components 2 -o out.npy")
    close(np.load("out.npy"), svd(x, 2)["x"].astype(np.float32), atol=1e-5, strict=True)


def test_a_gap_in_a_table_is_refused(cli):
    Path("in.csv").write_text("a,b\n1,1\n2,\n4,2\n")
    assert "missing value at [1, 1]" in cli.refuses("pca in.csv --components 1 -o out.npz")


def test_later_steps_and_files_of_one_array_take_the_scores(cli):
    """Its rows are as many as its columns, so that the loadings could pass for rows."""
    np.save("x.npy", x := sample((6, 6)).astype(np.float32))
    expected = svd(x.astype(float), 2)
    cli("pca x.npy --components 2 -o all.npz")
    for name in ("y.npy", "y.fbin", "y.csv", "y.parquet"):
        assert "x_components, x_mean, x_variance" in cli(f"convert all.npz -o {name}").err.replace(" and", ",")
        cli(f"convert {name} -o back.npy")
        close(np.load("back.npy"), expected["x"], atol=1e-5)
    cli("convert all.npz -o y.h5ad")
    assert anndata.read_h5ad("y.h5ad").uns.keys() == {"x_mean"}
    cli("take all.npz --index 5,4,3,2,1,0 -o turned.npz")
    compare("turned.npz", expected | {"x": expected["x"][::-1]}, 1e-5)
    cli("convert all.npz:x_components -o loadings.npy")
    close(np.load("loadings.npy"), expected["x_components"])


def test_the_training_part_is_fitted_and_a_leak_is_refused(cli):
    np.save("x.npy", x := sample((50, 5)))
    split, pca = "{split: {counts: [30, -1]}}", "{pca: 2}"
    Path("p.yaml").write_text(f"input: x.npy\nsteps: [{split}, {pca}]\noutput: '{{split}}.npz'")
    cli("run p.yaml")
    train = svd(x[:30], 2)
    compare("test.npz", train | {"x": (x[30:] - train["x_mean"]) @ train["x_components"].T}, 1e-10)
    Path("p.yaml").write_text(f"input: x.npy\nsteps: [{pca}, {split}]\noutput: '{{split}}.npz'")
    assert "fit: all" in cli.refuses("run p.yaml")


@pytest.mark.parametrize("fit", ["train.csv", "state.npz"])
def test_columns_are_matched_by_name(cli, fit):
    table = pd.DataFrame(sample((20, 4)), columns=list("abcd"))
    table.to_csv("train.csv", index=False)
    table[list("cadb")][:1].to_csv("new.csv", index=False)
    table.rename(columns={"b": "z"}).to_csv("other.csv", index=False)
    cli("pca train.csv --components 2 --save-fit state.npz -o train.npz")
    cli(f"pca new.csv --components 2 --fit {fit} -o new.npz")
    expected = svd(table.to_numpy(), 2)
    compare("new.npz", {"x": expected["x"][:1], "x_components": expected["x_components"][:, [2, 0, 3, 1]]}, 1e-10)
    assert "'b'" in cli.refuses(f"pca other.csv --components 2 --fit {fit} -o out.npz")


def test_anndata_gets_what_scanpy_writes(cli):
    sc = pytest.importorskip("scanpy")

    x = sp.csr_matrix(sample((60, 20), 0.3), dtype=np.float32)
    cells = anndata.AnnData(x, {"n": np.arange(60)}, {"highly_variable": np.arange(20) % 3 > 0})
    cells.write_h5ad("in.h5ad")
    assert "--where var/highly_variable" in cli("pca in.h5ad --components 6 -o out.h5ad").err
    cli("pca out.h5ad --components 4 --where var/highly_variable --save-fit state.npz -o out.h5ad")
    sc.pp.pca(cells, 4)
    got = anndata.read_h5ad("out.h5ad")
    assert (x != got.X).nnz == 0
    assert got.uns["pca"]["params"] == cells.uns["pca"]["params"]
    close(got.obsm["X_pca"], cells.obsm["X_pca"], atol=1e-3, strict=True)
    close(got.varm["PCs"], cells.varm["PCs"], atol=1e-4, strict=True)
    for name in ("variance", "variance_ratio"):
        close(got.uns["pca"][name], cells.uns["pca"][name], rtol=1e-4)

    cells[:5, ::-1].copy().write_h5ad("new.h5ad")
    cli("pca new.h5ad --components 4 --fit state.npz --as again -o new.h5ad")
    close(anndata.read_h5ad("new.h5ad").obsm["again"], got.obsm["X_pca"][:5], atol=1e-5)
    other = "pca in.h5ad --components 4 --fit state.npz --where 'not var/highly_variable' -o bad.h5ad"
    assert "other columns" in cli.refuses(other)
    assert "take --where" in cli.refuses("pca in.h5ad --components 4 --where 'obs/n > 3' -o bad.h5ad")
    cli("pca in.h5ad:X --components 4 -o scores.npy")
    close(np.load("scores.npy"), svd(x.toarray().astype(float), 4)["x"], atol=1e-4)
