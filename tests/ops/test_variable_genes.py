import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hdf5_files import read_anndata, write_tenx

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.lognormal(0.5, 1, 80) * RNG.gamma(2, 0.5, (60, 80)))
NORMALIZED = COUNTS / COUNTS.sum(axis=1, keepdims=True) * 50
LOGS = np.log1p(NORMALIZED)


def changed(values, value):
    values = values.astype(np.float32)
    values[41, 7] = value
    return values


def choose(cli, values, options=""):
    np.save("x.npy", values)
    cli(f"variable-genes x.npy --top 10 {options} -o x.npz")
    return dict(np.load("x.npz"))


def write_cells(path, values, genes=slice(None)):
    cells = anndata.AnnData(values, {"batch": np.arange(len(values)) % 2})
    cells.var_names = [f"g{number}" for number in range(values.shape[1])]
    cells[:, genes].copy().write_h5ad(path)


@pytest.mark.parametrize("layout", [np.array, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.parametrize(
    ("values", "options", "reason"),
    [
        (COUNTS.clip(max=9), "", "all values are whole numbers"),
        (NORMALIZED, "", "each add up to 50"),
        (changed(LOGS, 90.5), "", "cell 41 has 90.5 for gene 7, which is too large"),
        (changed(LOGS, -1.5), "", "cell 41 has -1.5 for gene 7, as after scaling"),
        (changed(LOGS, np.nan), "", "cell 41 has nan for gene 7"),
        (changed(COUNTS, np.inf), "--flavor seurat_v3", "cell 41 has inf for gene 7"),
        (LOGS, "--flavor seurat_v3", "needs counts"),
        (COUNTS[:, :12], "--flavor seurat_v3", "needs 20 genes that vary"),
        (LOGS[:3], "--per obs/batch", "batch '1' has one cell"),
        (LOGS[:1], "", "needs two cells"),
        (LOGS[:, :9], "", "only 9 genes"),
        (np.where(np.arange(80) < 9, LOGS, 0.1), "", "only 9 genes of 80 can be scored"),
    ],
)
def test_unsuitable_input_is_refused(cli, layout, values, options, reason):
    anndata.AnnData(layout(values), {"batch": np.arange(len(values)) % 2}).write_h5ad("a.h5ad")
    assert reason in cli.refuses(f"variable-genes a.h5ad --top 10 {options} -o b.h5ad --memory 64K")


def test_estimated_counts_and_logs_of_raw_counts_are_taken(cli):
    estimated = COUNTS * np.where(np.arange(80) % 4, 1, 0.93)
    assert choose(cli, estimated, "--flavor seurat_v3")["highly_variable"].sum() == 10
    assert choose(cli, np.log2(1 + COUNTS))["highly_variable"].sum() == 10


def test_scores_beyond_the_budget_are_refused_by_the_plan(cli):
    scipy.sparse.save_npz("x.npz", scipy.sparse.csr_array((3, 10**8)))
    Path("p.yaml").write_text("input: x.npz\nsteps: [variable-genes]\noutput: y.npz")
    assert "--memory" in cli.refuses("run p.yaml --memory 1G --dry-run")


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "skmisc.loess", None)
    np.save("x.npy", COUNTS)
    assert "tensorprep[loess]" in cli.refuses("variable-genes x.npy --top 5 --flavor seurat_v3 -o x.npz")


@pytest.mark.parametrize(("values", "flavor"), [(LOGS, "seurat"), (COUNTS, "seurat_v3")])
def test_ties_go_by_position(cli, values, flavor):
    chosen = choose(cli, np.tile(values, 3), f"--flavor {flavor}")["highly_variable"].reshape(3, -1)
    assert chosen.sum() == 10
    assert (chosen[:-1] >= chosen[1:]).all()


def test_the_genes_of_a_10x_file_are_its_rows(cli):
    write_tenx("a.h5", scipy.sparse.csc_array(COUNTS.T.astype(np.int32)), range(80))
    cli("variable-genes a.h5 --top 10 --flavor seurat_v3 -o b.h5ad")
    expected = choose(cli, COUNTS, "--flavor seurat_v3")
    np.testing.assert_array_equal(read_anndata("b.h5ad").var["variances_norm"], expected["variances_norm"])
    cli("variable-genes a.h5 --top 10 --flavor seurat_v3 -o b.h5")
    cli("take b.h5 --axis genes --index 5,2 -o c.h5ad")
    np.testing.assert_array_equal(read_anndata("c.h5ad").var["means"], expected["means"][[5, 2]])


def test_the_choice_selects_the_columns_of_a_square_matrix(cli):
    chosen = choose(cli, LOGS[:, :60])["highly_variable"]
    cli("take x.npz --where highly_variable -o y.npz")
    np.testing.assert_array_equal(np.load("y.npz")["x"], LOGS[:, :60][:, chosen])


def test_a_subset_keeps_the_kind_of_file(cli):
    chosen = choose(cli, LOGS[:, :60])["highly_variable"]
    table = pd.DataFrame(LOGS[:, :60]).add_prefix("g").add_prefix("c", axis=0).rename_axis("cell")
    table.to_csv("x.csv")
    write_cells("x.h5ad", LOGS[:, :60])
    for extension in ("npy", "csv", "h5ad"):
        cli(f"variable-genes x.{extension} --top 10 --subset -o y.{extension}")
    np.testing.assert_array_equal(np.load("y.npy"), LOGS[:, :60][:, chosen])
    pd.testing.assert_frame_equal(pd.read_csv("y.csv", index_col=0), table.loc[:, chosen])
    assert read_anndata("y.h5ad").var["highly_variable"].to_dict() == dict.fromkeys(table.columns[chosen], True)


def test_an_array_of_another_meaning_is_not_replaced(cli):
    np.savez("a.npz", x=LOGS, means=np.arange(60))
    assert "already an array 'means'" in cli.refuses("variable-genes a.npz --key x --top 5 -o b.npz")


def test_genes_are_chosen_on_the_training_part(cli):
    write_cells("a.h5ad", LOGS)
    steps = ["split: {counts: [40, -1]}", "variable-genes: 10"]
    for name, order in {"p": steps, "leak": steps[::-1]}.items():
        Path(f"{name}.yaml").write_text(f"input: a.h5ad\nsteps: [{', '.join(order)}]\noutput: '{{split}}.h5ad'")
    assert "Split first" in cli.refuses("run leak.yaml")
    cli("run p.yaml")
    for part in ("train", "test"):
        np.testing.assert_array_equal(read_anndata(f"{part}.h5ad").var["means"], choose(cli, LOGS[:40])["means"])


@pytest.mark.parametrize("fit", ["state.npz", "a.h5ad --per obs/batch"])
def test_a_fit_is_matched_by_name(cli, fit):
    write_cells("a.h5ad", LOGS)
    write_cells("reversed.h5ad", LOGS[:5], np.s_[::-1])
    write_cells("fewer.h5ad", LOGS, np.s_[1:])
    cli("variable-genes a.h5ad --top 10 --per obs/batch --save-fit state.npz -o b.h5ad")
    cli(f"variable-genes reversed.h5ad --top 10 --fit {fit} -o c.h5ad")
    pd.testing.assert_frame_equal(read_anndata("c.h5ad").var, read_anndata("b.h5ad").var[::-1])
    assert "are not the genes" in cli.refuses(f"variable-genes fewer.h5ad --top 10 --fit {fit} -o c.h5ad")
    assert "top=10" in cli.refuses("variable-genes a.h5ad --top 11 --fit state.npz -o c.h5ad")
