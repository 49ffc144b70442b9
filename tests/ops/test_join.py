from pathlib import Path

import anndata
import networkx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tensorprep as tp


def run(cli, *steps, options=""):
    Path("p.yaml").write_text("steps:\n" + "".join(f"  - {step}\n" for step in steps) + "output: out.npz\n")
    cli(f"run p.yaml {options}")
    return np.load("out.npz")


@pytest.fixture
def ratings(cli):
    Path("r.csv").write_text("user,item\nu2,a\nu1,b\nu2,b\nu9,a\nu3,c\n")
    Path("u.csv").write_text("id,age\nu2,22\nu3,33\nu1,11\nu4,44\n")


@pytest.mark.parametrize("unknown", ["missing", "drop"])
@pytest.mark.parametrize("keys", [["name"], ["n", "day"], ["n", "name", "day"]])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_equals_a_merge_in_pandas(cli, keys, unknown, suffix):
    rng = np.random.default_rng(len(keys))

    def draw_keys(size):
        days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 3, size), "D")
        table = pd.DataFrame({"n": rng.integers(0, 4, size), "name": rng.choice(list("abcdé"), size), "day": days})
        return table.astype({"n": "Int64"})[keys].mask(rng.random((size, len(keys))) < 0.1)

    main, side = draw_keys(300).assign(row=range(300)), draw_keys(40).drop_duplicates()[1:]
    side = side.assign(count=rng.integers(0, 9, len(side)), score=rng.random(len(side)).round(3))
    side = side.assign(word=[f"w{number}" if number else None for number in range(len(side))])
    main.to_parquet("main.parquet")
    side.to_csv("side.csv", index=False) if suffix == "csv" else side.to_parquet("side.parquet")
    on = " ".join(f"--on {key}" for key in keys)
    cli(f"join main.parquet side.{suffix} {on} --unknown {unknown} -o out.parquet --memory 256K")
    expected = main.merge(side.dropna(subset=keys), on=keys, how="left" if unknown == "missing" else "inner")
    assert 0 < expected["count"].count() < len(main)
    result = pq.read_table("out.parquet")
    assert result.column_names == list(expected)
    assert result["count"].type == pa.int64()
    for name in ("row", "count", "score", "word"):
        assert result[name].to_pylist() == pa.array(expected[name]).to_pylist()


def test_errors_name_the_key(cli, ratings):
    assert "'u9'" in cli.refuses("join r.csv u.csv --on user=id -o o.npz")
    assert "'u2' is more than once" in cli.refuses("join u.csv r.csv --on id=user --unknown drop -o o.npz")
    Path("twice.csv").write_text("user,item,n\nu1,b,1\nu2,b,2\nu1,b,3\n")
    assert "('u1', 'b') is more than once" in cli.refuses("join r.csv twice.csv --on user --on item -o o.npz")


def test_a_csv_has_the_header_that_from_table_gives_it(cli):
    np.savez("a.npz", k=["1", "x"])
    Path("b.csv").write_text("k,a\nx,y\n1,z\n")
    cli("join a.npz b.csv --on k -o o.npz")
    assert np.load("o.npz")["a"].tolist() == ["z", "y"]


def test_a_name_that_exists_has_two_ways_out(cli):
    np.savez("a.npz", id=[2, 1], v=[0, 0])
    np.savez("b.npz", id=[1, 2], v=[5, 6], w=[7, 8])
    assert "--prefix" in cli.refuses("join a.npz b.npz --on id -o o.npz")
    cli("join a.npz b.npz --on id --prefix b_ -o o.npz")
    assert np.load("o.npz")["b_v"].tolist() == [6, 5]
    cli("join a.npz b.npz --on id --columns w -o o.npz")
    assert list(np.load("o.npz")) == ["id", "v", "w"]


def test_columns_on_an_id_map_follow_it(cli, ratings):
    result = run(
        cli,
        "from-table: r.csv",
        "remap-ids: {key: user, reserve: 1}",
        "join: {table: u.csv, on: user_ids=id, unknown: drop}",
        "take: {key: user_ids, index: [0, 3, 2, 1]}",
    )
    np.testing.assert_array_equal(result["age"], [np.nan, 33, 22, 11])
    assert result["age"][result["user"]].tolist() == [22, 11, 22, 33]
    assert result["item"].tolist() == list("abbc")


def test_a_reserved_entry_is_no_unknown_key(cli, ratings):
    steps = ["from-table: r.csv", "remap-ids: {key: user, min-count: 2, reserve: 1, unknown: 0}"]
    np.testing.assert_array_equal(run(cli, *steps, "join: {table: u.csv, on: user_ids=id}")["age"], [np.nan, 22])


def test_a_map_is_not_shortened_under_ids_that_cannot_follow(cli, ratings):
    cli("remap-ids r.csv --key user --key item -o a.npz")
    cli("column-stack a.npz --key user --key item -o b.npz")
    assert "no ids here would follow" in cli.refuses("join b.npz u.csv --on user_ids=id --unknown drop -o o.npz")


def test_numbered_ids_match_by_what_they_stand_for(cli):
    np.savez("a.npz", user=[3, 1, 3])
    np.savez("b.npz", user=[0, 1, 2, 3], age=[0, 10, 20, 30])
    cli("remap-ids a.npz -o a.npz")
    cli("join a.npz b.npz --on user -o o.npz")
    assert np.load("o.npz")["age"].tolist() == [30, 10, 30]


def test_matrices_lists_and_categories_come_along(cli, ratings):
    plans = pa.array(["free", "paid", "free"]).dictionary_encode()
    side = {"id": ["u3", "u2", "u1"], "tags": [[1], [], [2, 3]], "plan": plans, "city": ["x", "y", "y"]}
    pq.write_table(pa.table(side), "u.parquet")
    cli("one-hot u.parquet --key city -o u.npz")
    cli("join r.csv u.npz --on user=id --unknown missing -o o.npz")
    cli("drop o.npz city_classes city -o o.parquet")
    result = pq.read_table("o.parquet")
    assert result["tags"].to_pylist() == [[], [2, 3], [], None, [1]]
    assert result["plan"].to_pylist() == ["paid", "free", "paid", None, "free"]
    assert pa.types.is_dictionary(result["plan"].type)
    np.testing.assert_array_equal(np.load("o.npz")["city"], [[0, 1], [0, 1], [0, 1], [np.nan] * 2, [1, 0]])
    assert np.load("o.npz")["city_classes"].tolist() == ["x", "y"]


def test_cells_get_columns_by_their_names(cli):
    cells = anndata.AnnData(np.arange(6.0).reshape(3, 2), pd.DataFrame(index=["c1", "c2", "c3"]))
    cells.write_h5ad("a.h5ad")
    np.savez("b.npz", barcode=["c3", "c1"], kind=["T", "B"], place=[[3.0, 3], [1, 1]])
    cli("join a.h5ad b.npz --on obs/_index=barcode --unknown drop -o o.h5ad")
    result = anndata.read_h5ad("o.h5ad")
    assert result.obs.kind.to_dict() == {"c1": "B", "c3": "T"}
    assert result.obsm["place"].tolist() == [[1, 1], [3, 3]]
    assert result.X.tolist() == [[0, 1], [4, 5]]


def test_data_frames():
    main, side = pd.DataFrame({"user": ["007", "8"], "r": [1, 2]}), pd.DataFrame({"id": [8, 7], "age": [80, 70]})
    assert tp.join(main, side, on={"user": "id"})["age"].tolist() == [70, 80]


def test_a_table_that_does_not_fit_is_refused(cli, monkeypatch):
    monkeypatch.setattr("tensorprep.engine.runtime.budget._ALLOWANCE", 0)
    np.savez("a.npz", id=[1])
    np.savez("b.npz", id=np.arange(1000), v=np.zeros((1000, 100)))
    message = cli.refuses("join a.npz b.npz --on id -o o.npz --memory 256K")
    assert "the table to join needs about" in message
    assert "256" in message


@pytest.mark.parametrize("edge_count", [12, 40])
def test_a_graph_from_tables_of_nodes_and_edges(cli, edge_count):
    rng = np.random.default_rng(0)
    ids = rng.permutation([f"n{number}" for number in range(12)])
    nodes = pd.DataFrame({"id": ids, "f1": rng.integers(0, 9, 12), "f2": rng.random(12), "label": np.arange(12) % 3})
    edges = pd.DataFrame(rng.choice(ids[1:-2], (edge_count, 2)), columns=["source", "target"])
    nodes.to_csv("nodes.csv", index=False)
    edges.to_csv("edges.csv", index=False)
    numbering = 'remap-ids: {key: [source, target], using: ":id"}'
    run(cli, "from-table: nodes.csv", "from-table: edges.csv", numbering, 'column-stack: {key: "f*"}', "from-edges")
    result = tp.load("out.npz")
    graph = networkx.from_pandas_edgelist(edges, create_using=networkx.MultiDiGraph)
    graph.add_nodes_from(ids)
    np.testing.assert_array_equal(result["adjacency"].toarray(), networkx.to_numpy_array(graph, ids))
    np.testing.assert_array_equal(result["x"], nodes[["f1", "f2"]])
    np.testing.assert_array_equal(result["label"], nodes.label)
    assert result["id"].tolist() == ids.tolist()


def test_a_bare_edge_list_gets_features_through_its_map(cli, ratings):
    Path("e.csv").write_text("source,target\nu3,u1\nu1,u2\n")
    Path("g.yaml").write_text(
        "input: e.csv\nsteps: [remap-ids, join: {table: u.csv, on: {x_ids: id}}, from-edges]\noutput: out.npz\n"
    )
    cli("run g.yaml")
    result = tp.load("out.npz")
    assert result["age"][np.transpose(result["x"].nonzero())].tolist() == [[33, 11], [11, 22]]
