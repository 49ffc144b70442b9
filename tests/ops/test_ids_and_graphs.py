"""Ids keep their meaning, and graphs their node and edge arrays, through joins and selections."""

import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from npz_files import load, load_all, save
from scipy.linalg import block_diag


def arrays(path="out.npz"):
    return {key: array.dense.tolist() for key, array in load_all(path).items()}


def run_steps(cli, source, *steps, output="out.npz"):
    Path("p.yaml").write_text(json.dumps({"input": source, "steps": steps, "output": output}))
    return cli("run p.yaml --no-record").err


def save_numbered(cli, name, items, options=""):
    np.savez(f"{name}.npz", item=items)
    cli(f"remap-ids {name}.npz {options} -o {name}.npz")


def raw_items():
    return [arrays()["item_ids"][number] for number in arrays()["item"]]


@pytest.mark.parametrize(
    ("inputs", "raw"), [("a.npz b.npz", [7, 100, 100]), ("b.npz a.npz a.npz", [100, 7, 100, 7, 100])]
)
def test_ids_without_a_map_join_those_of_the_only_map(cli, inputs, raw):
    save_numbered(cli, "a", [7, 100])
    save_numbered(cli, "b", [100], "--using a.npz:item_ids")
    assert "has no map for the ids in 'item'" in cli.refuses(f"concat {inputs} -o out.npz")
    cli(f"concat {inputs} --by-position -o out.npz")
    assert raw_items() == raw


@pytest.mark.parametrize(
    "inputs", ["a.npz b.npz c.npz", "b.npz a.npz c.npz --join outer", "a.npz c.npz b.npz --key item"]
)
def test_ids_without_a_map_do_not_join_those_of_two_maps(cli, inputs):
    save_numbered(cli, "a", [7, 100])
    save_numbered(cli, "b", [100], "--using a.npz:item_ids")
    save_numbered(cli, "c", [20, 7])
    assert "mean different things" in cli.refuses(f"concat {inputs} -o out.npz")


def test_narrow_ids_are_widened_for_a_merged_map(cli):
    save_numbered(cli, "a", [500, 501])
    save_numbered(cli, "b", np.arange(300))
    cli("cast a.npz --key item --dtype int8 -o a.npz")
    cli("concat a.npz b.npz --join outer -o out.npz")
    assert raw_items() == [500, 501, *range(300)]


def test_different_maps_under_different_names_are_refused(cli):
    save_numbered(cli, "a", [7, 100])
    save_numbered(cli, "b", [20, 7], "--map vocabulary")
    assert "'vocabulary' of input 2 differs" in cli.refuses("concat a.npz b.npz --join outer -o out.npz")


def test_ids_whose_maps_were_dropped_are_joined_only_by_position(cli):
    save_numbered(cli, "a", [7, 100])
    cli("keep a.npz item -o a.npz")
    assert "--by-position" in cli.refuses("concat a.npz a.npz -o out.npz")
    cli("concat a.npz a.npz --by-position -o out.npz")
    assert arrays()["item"] == [0, 1, 0, 1]


def test_an_input_without_gene_names_does_not_hide_that_the_others_differ(cli):
    for name, genes in {"a": "xy", "b": "yx"}.items():
        anndata.AnnData(np.ones((3, 2)), var=pd.DataFrame(index=list(genes))).write_h5ad(f"{name}.h5ad")
    np.save("c.npy", np.ones((3, 2)))
    assert "not every input names its genes" in cli.refuses("concat a.h5ad:X c.npy b.h5ad:X -o out.npz")


def save_graphs(cli, options=""):
    """Write two graphs of 3 and 4 nodes, and return their adjacency matrices."""
    np.savez("a.npz", edges=[[2, 0, 1, 0, 2], [0, 1, 2, 2, 2]], edge_attr=[20, 1, 12, 2, 22], x=[10, 11, 12])
    np.savez("b.npz", edges=[[3, 1, 0], [0, 2, 3]], edge_attr=[63, 45, 36], x=[13, 14, 15, 16])
    for name in "ab":
        cli(f"from-edges {name}.npz {options} -o {name}.npz")
    return [arrays(f"{name}.npz")["adj" if options else "edges"] for name in "ab"]


@pytest.mark.parametrize("options", ["", "--as adj"])
def test_graphs_join_as_a_disjoint_union(cli, options):
    matrices, key = save_graphs(cli, options), "adj" if options else "edges"
    cli("concat a.npz b.npz --block-diagonal --label graph -o out.npz")
    result, entries = arrays(), load_all("out.npz")[key].parts
    assert result[key] == block_diag(*matrices).tolist()
    assert (result["x"], result["graph"]) == (list(range(10, 17)), list("aaabbbb"))
    assert result["edge_attr"] == (10 * entries["row"] + entries["col"]).tolist()
    if options:
        assert result["edges"] == [entries["row"].tolist(), entries["col"].tolist()]
    cli("subgraph out.npz --index 3,6 -o out.npz")
    assert arrays()["edge_attr"] == [63, 36]


@pytest.mark.parametrize("edge_count", [2, 4])
def test_the_weights_in_an_edge_list_are_never_shifted(cli, edge_count):
    np.savez("a.npz", edges=[[0, 4, 9]] * edge_count, edge_attr=np.arange(edge_count))
    cli("from-edges a.npz --as adj --entries rows --duplicates keep -o a.npz")
    assert "which of its values are nodes" in cli.refuses("concat a.npz a.npz --block-diagonal -o out.npz")


def test_graphs_are_stacked_only_if_asked(cli):
    matrix, _ = save_graphs(cli)
    assert "--block-diagonal" in cli.refuses("concat a.npz b.npz -o out.npz")
    assert "--block-diagonal" in cli.refuses("concat a.npz a.npz -o out.npz")
    cli("concat a.npz a.npz --axis 0 -o out.npz")
    assert (arrays()["edges"], arrays()["edge_attr"]) == (matrix * 2, [20, 1, 12, 2, 22] * 2)


def test_graphs_join_after_a_step_that_leaves_their_size_unknown(cli):
    save_graphs(cli)
    run_steps(
        cli,
        "a.npz",
        {"subgraph": {"where": "x > 10"}},
        {"drop": "node_ids"},
        {"concat": {"with": "b.npz", "block-diagonal": True}},
    )
    assert (arrays()["x"], arrays()["edge_attr"]) == (list(range(11, 17)), [12, 22, 63, 45, 36])


@pytest.mark.parametrize("key", ["edges", "edge", "edge_index"])
def test_subgraph_selects_the_default_id_map(cli, key):
    np.savez("a.npz", **{key: [[10, 20, 30, 30], [20, 30, 10, 30]]})
    run_steps(cli, "a.npz", "remap-ids", "from-edges", {"subgraph": [2, 0]})
    assert arrays()[f"{key}_ids"] == [30, 10]


@pytest.mark.parametrize("edge_count", [3, 4])
def test_columns_of_node_ids_are_renumbered(cli, edge_count):
    src, dst = [10, 20, 30, 30][:edge_count], [20, 30, 10, 30][:edge_count]
    np.savez("a.npz", src=src, dst=dst)
    number = {"remap-ids": {"key": ["src", "dst"], "shared": True}}
    build = {"from-parts": {"layout": "coo", "indices": [":src", ":dst"], "as": "adj"}}
    run_steps(cli, "a.npz", number, build, {"rename": "src_ids=nodes"}, output="graph.npz")
    cli("subgraph graph.npz --index 2,0 -o out.npz")
    assert arrays()["nodes"] == [30, 10]
    assert (arrays()["src"], arrays()["dst"]) == ([0, 0][: edge_count - 2], [1, 0][: edge_count - 2])
    assert "renumbered" in cli("subgraph graph.npz --index 2,0,1 -o out.npz").err
    assert [arrays()["nodes"][number] for number in arrays()["src"]] == src
    cli("concat graph.npz graph.npz --block-diagonal -o out.npz")
    assert arrays()["src"] == [0, 1, 2, 2][:edge_count] + [3, 4, 5, 5][:edge_count]


def test_a_selection_on_a_map_says_one_thing_of_its_ids(cli):
    save_numbered(cli, "a", [30, 10, 20])
    notes = cli("take a.npz --axis item_ids --index 2,0,1 -o out.npz").err
    assert "renumbered" in notes
    assert "nothing ties" not in notes
    assert raw_items() == [30, 10, 20]


def test_a_column_beside_ids_does_not_follow_a_map_that_is_as_long(cli):
    np.savez("a.npz", item=[30, 10, 20], rating=[3, 1, 2])
    cli("remap-ids a.npz --key item -o a.npz")
    assert "fits both item_ids and the rows of 'item'" in cli.refuses(
        "shuffle a.npz --axis item_ids --seed 0 -o out.npz"
    )


@pytest.mark.parametrize(
    ("coordinates", "names", "rows"),
    [([10.0, 20.0, 0.1], "20,1e1,0.10", [1, 0, 2]), (np.float32([10, 0.1]), "0.1,10", [1, 0]), ([10, 20], "20.0", [1])],
)
def test_names_find_numbers_however_they_are_spelt(cli, coordinates, names, rows):
    np.savez("a.npz", depth=coordinates, row=np.arange(len(coordinates)))
    cli(f"take a.npz --names {names} --among :depth -o out.npz")
    assert arrays()["row"] == rows


def test_a_whole_number_is_not_rounded_to_a_name(cli):
    np.savez("a.npz", depth=np.float32([2**24]))
    assert "The names are" in cli.refuses(f"take a.npz --names {2**24 + 1} --among :depth -o out.npz")


@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_array])
def test_added_loops_replace_the_diagonal_and_leave_other_duplicates(cli, layout):
    sp.save_npz("in.npz", layout(([1, 2, 3, 4, 5, 6], [2, 0, 2, 0, 1, 0], [0, 4, 4, 6]), shape=(3, 3)))
    cli("self-loops in.npz add --weight 9 -o out.npz")
    got = np.load("out.npz")
    assert got["indptr"].tolist() == [0, 3, 4, 7]
    assert got["indices"].tolist() == [0, 2, 2, 1, 0, 1, 2]
    assert got["data"].tolist() == [9, 1, 3, 9, 6, 5, 9]


@pytest.mark.parametrize("options", ["", "--memory 64K"])
@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_array])
def test_symmetrize_counts_each_duplicate_once(cli, layout, options):
    twice = np.repeat(np.roll(np.arange(3000), 1), 2)
    sp.save_npz("in.npz", layout((np.ones(6000), twice, np.arange(0, 6001, 2))), compressed=False)
    assert cli(f"symmetrize in.npz -o out.npz {options}").err == "note: merged 3,000 duplicate entries by sum.\n"


def test_an_existing_map_numbers_new_ids_or_names_the_stranger(cli):
    save("in.npz", src=np.array(["b", "c"]), dst=np.array(["a", "b"]), later=np.array(["c", "z"]))
    cli("remap-ids in.npz --key src --key dst --shared --map names -o out.npz")
    result = {key: array.dense.tolist() for key, array in load_all("out.npz").items()}
    assert (result["src"], result["dst"], result["names"]) == ([1, 2], [0, 1], ["a", "b", "c"])
    assert "'z'" in cli.refuses("remap-ids in.npz --key later --using out.npz:names -o next.npz")
    cli("remap-ids in.npz:src --using c,b -o next.npz")
    assert load("next.npz").dense.tolist() == [1, 0]
