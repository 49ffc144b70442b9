"""New rows against a reference: saved components, queries, and ids that stay true once they are written."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose as close
from oracles.neighbors import nearest

import tensorprep as tp

RNG = np.random.default_rng(0)
ROWS, QUERIES = RNG.random((30, 6)), RNG.random((20, 6))
OWN, FOUND = (nearest(ROWS, each, 2, "l2")[0] for each in (None, QUERIES))


def frame(values, prefix):
    return pd.DataFrame(values, [f"{prefix}{row}" for row in range(len(values))]).add_prefix("d").rename_axis("name")


def cells(values, prefix):
    table = frame(values, prefix).rename_axis(None)
    obs = pd.DataFrame({"n": range(len(values))}, table.index)
    return anndata.AnnData(table, obs, pd.DataFrame({"highly_variable": np.arange(6) < 5}, table.columns))


@pytest.fixture(autouse=True)
def files(cli):
    for name, values in (("e", ROWS), ("q", QUERIES)):
        np.save(f"{name}.npy", values)
        frame(values, name).to_csv(f"{name}.csv")
        pd.DataFrame({"id": 100 + np.arange(len(values)), "emb": list(values)}).to_parquet(f"{name}.parquet")
        cells(values, name).write_h5ad(f"{name}.h5ad")


def test_a_loose_array_does_not_replace_a_group_of_uns(cli):
    cli("pca e.h5ad --components 2 -o p.h5ad")
    for name in ("pca", "uns/pca"):
        Path("p.yaml").write_text(f"input: p.h5ad\nsteps: [{{load: {{{name}: q.npy}}}}]\noutput: out.h5ad")
        assert "'uns/pca'" in cli.refuses("run p.yaml")


def test_ids_in_anndata_follow_its_cells(cli):
    cli("neighbors e.h5ad --key X --queries q.npy --k 2 --as ref -o a.h5ad")
    for first in (5, 10):
        cli(f"take a.h5ad --where 'obs/n >= {first}' -o a.h5ad")
        close(anndata.read_h5ad("a.h5ad").uns["ref"], np.where(first <= FOUND, FOUND - first, np.nan))


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_ids_in_a_table_without_names_follow_its_rows(cli, ending):
    cli(f"neighbors e.npy --k 2 -o a.{ending}")
    for first in (5, 10):
        cli(f"slice a.{ending} 5: -o a.{ending}"), cli(f"convert a.{ending} -o a.jsonl")
        got = np.array(pd.read_json("a.jsonl", lines=True)["neighbors"].tolist(), float)
        close(got, np.where(first <= OWN, OWN - first, np.nan)[first:])


@pytest.mark.parametrize(("options", "prefix", "ids"), [("", "e", OWN), ("--queries q.csv", "q", FOUND)])
def test_a_table_gets_the_names_of_the_neighbours(cli, options, prefix, ids):
    cli(f"neighbors e.csv --k 2 {options} -o a.csv")
    got = pd.read_csv("a.csv")
    assert got["name"].tolist() == [f"{prefix}{row}" for row in range(len(ids))]
    assert got[["neighbors_0", "neighbors_1"]].to_numpy().tolist() == [[f"e{each}" for each in row] for row in ids]
    cli(f"neighbors e.parquet --k 2 {options.replace('csv', 'parquet')} -o a.parquet")
    close(np.stack(pd.read_parquet("a.parquet")["neighbors"]), ids + 100)


def test_a_neighbour_that_is_gone_has_no_name(cli):
    cli("neighbors e.csv --k 2 -o a.npz"), cli("slice a.npz 9: -o a.csv")
    got = pd.read_csv("a.csv")["neighbors_0"].fillna("")
    assert got.tolist() == [f"e{each}" if each >= 9 else "" for each in OWN[9:, 0]]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_ground_truth_holds_positions(cli, ending):
    for output in ("a.ibin", "a.ivecs"):
        cli(f"neighbors e.{ending} --queries q.{ending} --k 2 -o {output}")
    close(np.fromfile("a.ibin", "<i4")[2:42], FOUND.ravel())
    close(np.fromfile("a.ivecs", "<i4").reshape(20, 3)[:, 1:], FOUND)


def test_key_picks_the_queries_too(cli):
    np.savez("e.npz", a=ROWS, b=-ROWS), np.savez("q.npz", a=QUERIES, b=QUERIES, y=np.arange(20))
    cli("neighbors e.npz --key a --queries q.npz --k 2 -o a.npz")
    assert set(np.load("a.npz")) == {"neighbors", "distances", "y"}
    close(np.load("a.npz")["neighbors"], FOUND)


def test_new_cells_are_projected_and_searched(cli):
    cli("pca e.h5ad --components 3 --where var/highly_variable --save-fit fit.npz -o p.h5ad")
    cli("neighbors p.h5ad --k 3 -o p.h5ad")
    new = cells(QUERIES, "q")[:, ::-1].copy()
    new.var_names = ["other", *new.var_names[1:]]
    new.write_h5ad("new.h5ad")
    cli("pca new.h5ad --fit fit.npz -o pq.h5ad"), cli("pca new.h5ad --fit fit.npz --components 2 -o two.h5ad")
    old, got = anndata.read_h5ad("p.h5ad"), anndata.read_h5ad("pq.h5ad")
    scores = (QUERIES - ROWS.mean(axis=0)) @ old.varm["PCs"]
    close(got.obsm["X_pca"], scores), close(anndata.read_h5ad("two.h5ad").obsm["X_pca"], scores[:, :2])
    assert got.uns["pca"]["params"] == old.uns["pca"]["params"]
    assert "has only 3" in cli.refuses("pca new.h5ad --fit fit.npz --components 4 -o a.h5ad")

    ids = nearest(old.obsm["X_pca"], scores, 2, "l2")[0]
    for ending in ("h5ad", "csv"):
        cli(f"neighbors p.h5ad --queries pq.h5ad --k 2 -o a.{ending}")
    got = anndata.read_h5ad("a.h5ad")
    assert got.obs.equals(new.obs)
    close(got.obsm["neighbors"], ids)
    assert pd.read_csv("a.csv")["neighbors_0"].tolist() == old.obs_names[ids[:, 0]].tolist()
    cli("pca q.h5ad --components 3 -o own.h5ad")
    for other in ("own", "q"):
        assert "pca --fit" in cli.refuses(f"neighbors p.h5ad --queries {other}.h5ad --k 2 -o a.npz")


def test_raw_queries_are_not_searched_among_scores(cli):
    cli("pca e.npy --components 6 --save-fit fit.npz -o p.npz"), cli("pca q.npy --fit fit.npz -o pq.npz")
    assert "pca --fit" in cli.refuses("neighbors p.npz --queries q.npy --k 2 -o a.npz")
    cli("neighbors p.npz --queries pq.npz --k 2 -o a.npz")
    close(np.load("a.npz")["neighbors"], FOUND)


def test_counts_and_a_fit_of_fractions_do_not_go_together(cli):
    np.save("counts.npy", counts := np.ceil(QUERIES * 9)), np.save("few.npy", counts[:2])
    assert "different scales" in cli.refuses("pca counts.npy --components 2 --fit e.npy -o a.npy")
    assert "different scales" in cli.refuses("pca e.npy --components 2 --fit counts.npy -o a.npy")
    cli("pca few.npy --components 2 --fit e.npy -o a.npy")


def test_fit_takes_a_10x_folder(cli):
    Path("tenx").symlink_to(Path(tp.__file__).parent / "sample_data/tenx")
    cli("pca tenx --components 2 --fit tenx -o a.h5ad"), cli("pca tenx --components 2 -o b.h5ad")
    cli("diff a.h5ad b.h5ad")


def test_a_column_of_ids_is_no_coordinate(cli):
    frame(ROWS, "").rename_axis("id").to_csv("ids.csv")
    for line in ("pca ids.csv --components 2", "neighbors ids.csv --k 2"):
        assert "column-stack --key" in cli.refuses(f"{line} -o a.npz")
    cli("column-stack ids.csv --key 'd*' -o stacked.npz"), cli("neighbors stacked.npz --k 2 -o a.npz")
    close(np.load("a.npz")["neighbors"], OWN)


def test_an_operand_of_one_row_is_matched_by_its_header(cli):
    frame(QUERIES, "q").iloc[:1, ::-1].to_csv("one.csv", index=False)
    cli("matmul e.csv --right one.csv -o a.npy")
    close(np.load("a.npy"), ROWS @ QUERIES[0])
    cli("compute e.csv 'x = x + w' --with w=one.csv -o a.npy")
    close(np.load("a.npy"), ROWS + QUERIES[0])


def test_a_scatter_of_cells_shows_their_scores(cli):
    cli("pca e.h5ad --components 2 -o p.h5ad")
    assert cli("plot p.h5ad --color :obs/n").out == cli("plot p.h5ad --key obsm/X_pca --color :obs/n").out


def test_variable_genes_drops_the_columns_of_an_earlier_run(cli):
    old = cells(ROWS, "e")
    old.var["highly_variable_rank"] = old.var["highly_variable_nbatches"] = old.var["mine"] = 1
    old.write_h5ad("old.h5ad")
    cli("variable-genes old.h5ad --top 2 -o a.h5ad")
    got = anndata.read_h5ad("a.h5ad")
    assert set(got.var) == {
        "highly_variable",
        "means",
        "dispersions",
        "dispersions_norm",
        "mine",
    }


def test_hints_for_a_column_and_for_parts_in_a_pipe(cli):
    cli("neighbors e.npy --k 1 -o a.npz")
    assert "reshape --key KEY --shape -1" in cli.refuses("take a.npz --where 'distances < 1' -o b.npz")
    assert "YAML pipeline" in cli.refuses("split e.npy --counts 20,10 -o -")
