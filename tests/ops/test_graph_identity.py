"""Chains of steps on a graph from a table, against sets of named edges kept in plain Python."""

import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from npz_files import load_all

NAMES = np.array([f"n{number}" for number in range(9)])


def run(cli, steps, *, inputs=None, output="out.npz", flags="", code=0):
    pipeline = {"steps": steps, "output": output} | ({"input": inputs} if inputs else {})
    Path("p.yaml").write_text(json.dumps(pipeline))
    return cli(f"run p.yaml --force {flags}", code=code).err


def draw_step(rng, nodes, edges):
    """Return a step, and the nodes and the attribute of each edge after it."""
    kind = rng.choice(["shuffle", "take", "subgraph", "layout", "transpose", "symmetrize", "edges", "sort"])
    if kind == "shuffle":
        order = np.random.RandomState(seed := int(rng.integers(99))).permutation(len(nodes))
        return {"shuffle": seed}, [nodes[each] for each in order], edges
    if kind in ("take", "subgraph"):
        index = rng.permutation(len(nodes))[: max(2, len(nodes) - 2)].tolist()
        kept = [nodes[each] for each in index]
        return {kind: {"index": index}}, kept, {pair: tag for pair, tag in edges.items() if set(pair) <= set(kept)}
    if kind == "layout":
        return str(rng.choice(["to-csr", "to-csc", "to-coo", "to-dense", "coalesce"])), nodes, edges
    if kind == "transpose":
        return "transpose", nodes, {pair[::-1]: tag for pair, tag in edges.items()}
    if kind == "symmetrize":
        return "symmetrize", nodes, {pair[::-1]: tag for pair, tag in edges.items()} | edges
    if kind == "sort":
        return {"sort": {"on": ":tag", "descending": True}}, nodes, edges
    return {"take": {"where": "tag % 5 != 0"}}, nodes, {pair: tag for pair, tag in edges.items() if tag % 5}


@pytest.mark.parametrize("how", ["", "--memory 64K", "through files"])
@pytest.mark.parametrize("seed", range(20))
def test_every_edge_keeps_its_nodes_and_its_attribute(cli, seed, how):
    rng = np.random.default_rng(seed)
    pairs = [divmod(each, len(NAMES)) for each in rng.permutation(len(NAMES) ** 2)[:40]]
    edges = {(NAMES[source], NAMES[target]): tag for tag, (source, target) in enumerate(pairs)}
    Path("e.csv").write_text("source,target,tag\n" + "".join(f"{a},{b},{tag}\n" for (a, b), tag in edges.items()))
    nodes, steps = sorted({name for pair in edges for name in pair}), []
    for _ in range(4):
        step, nodes, edges = draw_step(rng, nodes, edges)
        steps.append(step)
    start = [{"from-table": "e.csv"}, "remap-ids", "from-edges"]
    if how == "through files":
        run(cli, start)
        for step in steps:
            run(cli, [step], inputs="out.npz")
    else:
        run(cli, start + steps, flags=how)
    cli("to-coo out.npz -o out.npz")
    found = load_all("out.npz")
    names, entries = found["node_ids"].dense, found["x"].parts
    assert names.tolist() == nodes
    ends = zip(names[entries["row"]], names[entries["col"]], strict=True)
    assert dict(zip(ends, found["tag"].dense.tolist(), strict=True)) == edges


def test_an_added_loop_has_no_attribute(cli):
    np.savez("a.npz", edges=[[1, 0, 2], [0, 1, 2]], edge_type=[10, 1, 22])
    run(
        cli,
        [{"from-edges": {"nodes": 4}}, {"self-loops": {"action": "add"}}, {"to-csr": {"key": "edges"}}],
        inputs="a.npz",
    )
    np.testing.assert_array_equal(np.load("out.npz")["edge_type"], [np.nan, 1, 10, np.nan, 22, np.nan])


@pytest.mark.parametrize(("duplicates", "expected"), [("first", [7, 8]), ("last", [9, 8])])
def test_the_duplicate_that_is_chosen_brings_its_attribute(cli, duplicates, expected):
    np.savez("a.npz", edges=[[0, 1, 0], [1, 0, 1]], time=[7, 8, 9])
    run(cli, ["from-edges", {"to-csr": {"key": "edges", "duplicates": duplicates}}], inputs="a.npz")
    assert np.load("out.npz")["time"].tolist() == expected


def test_shards_of_a_graph_keep_every_edge(cli):
    np.savez("a.npz", edges=[[3, 0, 1, 2, 0], [0, 3, 2, 1, 1]], edge_attr=[30, 3, 12, 21, 1], x=np.arange(4))
    run(cli, ["from-edges", {"shard": 2}], inputs="a.npz", output="{i}.npz")
    assert load_all("0.npz")["edges"].dense.tolist() == [[0, 1, 0, 1], [0, 0, 1, 0]]
    assert [np.load(f"{i}.npz")["edge_attr"].tolist() for i in range(2)] == [[3, 12, 1], [30, 21]]


def test_an_edge_list_is_renumbered_when_its_nodes_are_shuffled(cli):
    np.savez("a.npz", adj=np.eye(5, k=1), name=np.arange(5) * 10)
    run(cli, [{"to-edges": {"as": "edge_index"}}, {"drop": "adj"}, {"shuffle": 1}], inputs="a.npz")
    found = np.load("out.npz")
    assert found["name"].tolist() != [0, 10, 20, 30, 40]
    assert found["name"][found["edge_index"]].tolist() == [[0, 10, 20, 30], [10, 20, 30, 40]]


@pytest.mark.parametrize("names_first", [True, False])
def test_a_table_of_nodes_is_matched_by_its_first_column_or_refused(cli, names_first):
    Path("nodes.csv").write_text("id,f\nz,1\ny,2\nx,3\n" if names_first else "f,id\n1,z\n2,y\n3,x\n")
    Path("edges.csv").write_text("source,target\nz,y\ny,x\nz,x\n")
    start = [{"from-table": "edges.csv"}, "remap-ids", "from-edges", {"from-table": "nodes.csv"}]
    tie = [] if names_first else [{"take": {"names": ":node_ids", "among": "id"}}]
    for step, key, expected in [
        ({"matmul": {"key": "f", "left": ":x", "as": "h"}}, "h", [0, 3, 5]),
        ({"subgraph": {"index": [2, 0]}}, "f", [1, 3]),
    ]:
        if tie:
            assert "node_ids" in run(cli, [*start, step], code=2)
        run(cli, [*start, *tie, step])
        found = np.load("out.npz")
        assert (found["id"].tolist(), found[key].tolist()) == (found["node_ids"].tolist(), expected)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ({"compute": "x = x * 2"}, lambda row, column: (row, column)),
        ({"pad": {"to": [5, 4], "center": True, "key": "x"}}, lambda row, column: (row - 1, column - 1)),
        (
            {"symmetrize": {"bipartite": True}},
            lambda row, column: (np.minimum(row, column), np.maximum(row, column) - 3),
        ),
    ],
)
def test_the_attributes_of_ratings_follow_any_step(cli, step, expected):
    Path("r.csv").write_text("user,item,tag\n1,0,10\n0,1,1\n2,0,20\n0,0,0\n")
    run(cli, [{"from-table": "r.csv"}, {"from-edges": {"key": ["user", "item"], "bipartite": True}}, step, "to-coo"])
    found = np.load("out.npz")
    user, item = expected(found["x/row"], found["x/col"])
    assert found["tag"].tolist() == (10 * user + item).tolist()


def test_the_attributes_of_a_graph_follow_it_into_anndata(cli):
    np.savez("a.npz", edges=[[2, 0, 1, 0], [0, 1, 2, 2]], edge_attr=[20, 1, 12, 2])
    run(cli, ["from-edges", {"rename": "edges=X"}], inputs="a.npz", output="out.h5ad")
    found = anndata.read_h5ad("out.h5ad")
    rows, columns = found.X.nonzero()
    assert found.uns["edge_attr"].tolist() == (10 * rows + columns).tolist()


def test_a_reversed_edge_does_not_get_the_attribute_of_a_stored_zero(cli):
    Path("e.csv").write_text("source,target,weight,kind\n0,1,3,real\n1,0,0,zero\n")
    run(cli, [{"from-table": "e.csv"}, "from-edges", "symmetrize"])
    assert np.load("out.npz")["kind"].tolist() == ["real", "real"]


def test_the_columns_of_a_named_adjacency_matrix_are_matched_with_its_rows(cli):
    Path("m.csv").write_text(",b,a\na,1,0\nb,0,0\n")
    cli("symmetrize m.csv -o out.csv")
    assert pd.read_csv("out.csv", index_col=0).to_dict() == {"a": {"a": 0, "b": 1}, "b": {"a": 1, "b": 0}}


def test_numbering_a_bare_edge_list_keeps_its_other_columns(cli):
    Path("e.csv").write_text("source,target,kind\nc,a,ca\na,b,ab\n")
    cli("remap-ids e.csv -o out.npz")
    assert np.load("out.npz")["kind"].tolist() == ["ca", "ab"]


def test_naming_a_square_matrix_does_not_say_that_it_is_no_graph(cli):
    parts = {"adj_data": [1, 1], "adj_indices": [1, 2], "adj_indptr": [0, 1, 2, 2], "adj_shape": [3, 3]}
    np.savez("a.npz", y=[0, 1, 2], **parts)
    assert "--axis 0" in cli.refuses("shuffle a.npz --key adj --key y --seed 0 -o out.npz")
    cli("shuffle a.npz --key adj --key y --axis 0 --seed 0 -o out.npz")
    assert np.load("out.npz")["y"].tolist() == np.random.RandomState(0).permutation(3).tolist()
