from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from npz_files import load, load_all, members, save
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import tensorprep as tp


def arrays(path="out.npz"):
    return {key: each.dense.tolist() for key, each in load_all(path).items()}


@pytest.mark.parametrize("memory", ["8K", "1G"])
def test_largest_component_equals_scipys(cli, memory):
    edges = np.random.default_rng(0).integers(0, 900, (2, 600))
    graph = coo_array((np.ones(600), edges), shape=(900, 900))
    components = connected_components(graph, connection="weak")[1]
    save("a.npz", adj={"format": b"coo", "shape": [900, 900], "coords": edges, "data": np.ones(600)})
    cli(f"subgraph a.npz --largest-component -o out.npz --memory {memory}")
    assert arrays()["node_ids"] == np.flatnonzero(components == np.bincount(components).argmax()).tolist()


def test_entries_that_cancel_join_nothing_and_ties_go_to_the_smallest_node(cli):
    coords = [[4, 2, 2, 3, 0], [1, 3, 3, 0, 0]]
    save("a.npz", adj={"format": b"coo", "shape": [5, 5], "coords": coords, "data": [1, 2, -2, 1, 0]})
    cli("subgraph a.npz --largest-component -o out.npz")
    assert arrays()["node_ids"] == [0, 3]


def test_id_lists_from_other_files_are_filtered_apart(cli):
    save("a.npz", adj=members(np.eye(4), "csr"), y=[10, 11, 12, 13], whole_idx=[3, 2, 1, 0])
    np.save("train_idx.npy", [0, 3])
    Path("val.txt").write_text("3\n2\n")
    Path("test.txt").write_text("0\n1\n")
    Path("p.yaml").write_text(
        "input: [a.npz, {train_idx: train_idx.npy, val_idx: val.txt, test_idx: test.txt}]\n"
        "steps: [{subgraph: {index: [3, 1], ids: '*_idx'}}]\noutput: out.npz\n"
    )
    cli("run p.yaml")
    found = arrays()
    assert [found[key] for key in ("y", "whole_idx", "train_idx", "val_idx", "test_idx")] == [
        [13, 11],
        [0, 1],
        [0],
        [0],
        [1],
    ]


def test_id_lists_are_pointed_out_and_checked(cli):
    save("a.npz", adj=members(np.eye(4), "csr"), train_idx=[0, 3], years=[1999, 2000])
    assert "--ids train_idx" in cli.refuses("subgraph a.npz --index 3 -o out.npz")
    cli("subgraph a.npz --index 3 --not-ids train_idx -o out.npz")
    assert arrays()["train_idx"] == [0, 3]
    assert "1999" in cli.refuses("subgraph a.npz --index 3 --ids years --ids train_idx -o out.npz")
    assert "only one of" in cli.refuses("subgraph a.npz --index 3 --largest-component -o out.npz")


@pytest.mark.parametrize("options", ["", "--as edge_index", "--memory 1K"])
def test_edge_attributes_are_sorted_with_their_edges(cli, options):
    edges = np.random.default_rng(0).permutation(np.argwhere(np.triu(np.ones((6, 6))))).T
    save("a.npz", edges=edges, edge_attr=10 * edges[0] + edges[1])
    cli("from-edges a.npz -o b.npz")
    assert "line up" not in cli(f"to-edges b.npz {options} -o out.npz").err
    found = arrays()
    sources, targets = np.array(found.get("edge_index", found["edges"]))
    assert found["edge_attr"] == (10 * sources + targets).tolist() == sorted(found["edge_attr"])


def test_merged_edges_must_agree_in_their_attributes(cli):
    save("a.npz", edges=[[2, 0, 2, 1, 0], [1, 1, 1, 0, 2]], edge_attr=[1, 2, 3, 4, 5])
    cli("from-edges a.npz -o b.npz")
    assert "differ in 'edge_attr'" in cli.refuses("to-edges b.npz -o out.npz")
    save("a.npz", edges=[[2, 0, 2, 1, 0], [1, 1, 1, 0, 2]], edge_attr=[1, 2, 1, 4, 5])
    cli("from-edges a.npz -o b.npz")
    assert "--weights" in cli.refuses("to-edges b.npz -o out.npz")
    cli("to-edges b.npz --weights w -o c.npz")
    cli("take c.npz --key w --index 3,0 -o out.npz")
    assert arrays() == {"edges": [[2, 0], [1, 1]], "edge_attr": [1, 2], "w": [2, 1]}


@pytest.mark.parametrize(("name", "ids"), [("seeds", [0, 3]), ("idx_test", [4, 1]), ("val_nodes", [3, 2, 1, 0])])
@pytest.mark.parametrize(
    "command", ["subgraph b.npz --index 3,1", "shuffle b.npz --seed 0", "concat b.npz b.npz --block-diagonal"]
)
def test_no_op_outdates_a_list_of_nodes(cli, command, name, ids):
    save("a.npz", edges=[[0, 1, 2], [1, 2, 3]], **{name: ids})
    cli("from-edges a.npz -o b.npz")
    assert name in cli.refuses(f"{command} -o out.npz")


def test_lists_of_nodes_are_numbered_with_their_edges(cli):
    save("a.npz", edges=[[10, 20, 30], [20, 30, 10]], train_idx=[30, 10])
    assert "--shared" in cli.refuses("remap-ids a.npz --key edges -o out.npz")
    cli("remap-ids a.npz --key edges --key train_idx --shared -o out.npz")
    assert arrays()["train_idx"] == [2, 0]


@pytest.mark.parametrize("shape", [[4, 4], [4, 5]])
def test_an_array_with_a_row_for_each_entry_follows_into_a_list(cli, shape):
    graph = {"format": b"coo", "shape": shape, "coords": [[2, 0, 1], [0, 1, 3]], "data": [1, 1, 1]}
    save("a.npz", adj=graph, times=[20.0, 1.0, 13.0])
    cli("to-edges a.npz -o out.npz")
    assert arrays() == {"adj": [[0, 1, 2], [1, 3, 0]], "times": [1, 13, 20]}


@pytest.mark.parametrize("command", ["to-edges a.npz", "subgraph a.npz --index 0,1"])
def test_attributes_of_other_edges_are_refused(cli, command):
    save("a.npz", adj=members(np.eye(4), "csr"), edge_attr=[0.5, 1.5])
    assert "edge_attr" in cli.refuses(f"{command} -o out.npz")


def test_an_array_that_fits_nodes_and_edges_is_asked_about(cli):
    save("a.npz", adj=members(np.roll(np.eye(3), 1, 1), "coo"), age=[7.0, 8.0, 9.0])
    assert "--key" in cli.refuses("subgraph a.npz --index 2,0 -o out.npz")
    cli("subgraph a.npz --key adj --key age --index 2,0 -o out.npz")
    assert arrays()["age"] == [9, 7]


def test_python_functions():
    graph = tp.symmetrize(coo_array([[0, 2]]), bipartite=True)
    assert tp.to_edges(graph, drop_weights=True).tolist() == [[0, 2], [2, 0]]
    assert tp.subgraph(graph, largest_component=True)["node_ids"].tolist() == [0, 2]


def test_columns_of_node_ids_are_renumbered(cli):
    np.savez("in.npz", src=[2, 3, 0], dst=[3, 4, 1])
    cli("from-edges in.npz --key src --key dst --as adj -o graph.npz")
    cli("subgraph graph.npz --largest-component -o out.npz")
    assert (np.load("out.npz")["src"].tolist(), np.load("out.npz")["dst"].tolist()) == ([0, 1], [1, 2])


def test_the_map_of_a_subgraph_of_a_subgraph_leads_back_to_the_first_ids(cli):
    sp.save_npz("in.npz", sp.eye_array(6, format="csr"))
    cli("subgraph in.npz --index 5,1,3 -o out.npz")
    cli("subgraph out.npz --index 2,0 -o out.npz")
    assert load("out.npz", "node_ids").dense.tolist() == [3, 5]


def test_an_edge_list_is_no_node_array_even_when_as_long(cli):
    save("in.npz", edges=np.array([[0, 1], [1, 2], [2, 0]]), num_nodes=np.array(3))
    cli("from-edges in.npz --nodes :num_nodes --as adj -o out.npz")
    cli("subgraph out.npz --index 2,0 -o out.npz")
    assert load("out.npz", "edges").dense.tolist() == [[0, 1]]
