"""Edge lists as they are shipped, through `remap-ids` and `from-edges`."""

import gzip
from pathlib import Path

import networkx
import numpy as np
import pandas as pd
import pytest
from npz_files import load, save
from numpy.testing import assert_array_equal

import tensorprep
from tensorprep.cli.process import run_command

WEIGHTED = [[0, 5, 0], [0, 0, 7], [1, 0, 0]]


@pytest.mark.parametrize(
    "content",
    [
        "source,target,weight\n0,1,5\n1,2,7\n2,0,1\n",
        "Weight;Dst;id;Src\n5;1;0;0\n7;2;1;1\n1;0;2;2\n",
        "# FromNodeId\tToNodeId\tRating\n0\t1\t5\n1\t2\t7\n2\t0\t1\n",
        "00 01 5\n01 02 7\n02 00 1\n",
        "0 1 {'weight': 5}\n1 2 {'weight': np.float64(7.0)}\n2 0 {}\n",
    ],
)
def test_columns_are_found_by_the_header(cli, content):
    Path("in.txt").write_text(content)
    cli("from-edges in.txt -o out.npz")
    assert load("out.npz").dense.tolist() == WEIGHTED
    cli("remap-ids in.txt -o ids.npz")
    cli("from-edges ids.npz -o out.npz")
    assert load("out.npz", "x").dense.tolist() == WEIGHTED


@pytest.mark.parametrize(
    "header", ["source,target,timestamp", "src,dst,Time", "user_id,item_id,created_at", "u,v,year", "from,to,edge_type"]
)
def test_a_time_or_a_class_is_not_the_weight(cli, header):
    Path("in.csv").write_text(f"{header}\n0,1,5\n1,2,7\n2,0,1\n")
    cli("from-edges in.csv --others drop -o out.npz")
    assert_array_equal(load("out.npz").dense, np.array(WEIGHTED) > 0)
    cli("from-edges in.csv --weighted yes -o out.npz")
    assert load("out.npz").dense.tolist() == WEIGHTED


@pytest.mark.parametrize(
    ("header", "line", "scale"),
    [("source,target,km\n", "{},{},{}\n", 1), ("src,dst,rating,time\n", "{},{},{},9\n", 1), ("", "{} {} {}\n", 10**9)],
)
def test_a_column_that_may_be_the_weight_is_asked_about(cli, header, line, scale):
    weights = np.array(WEIGHTED) * scale
    Path("in.txt").write_text(header + "".join(line.format(i, j, weights[i, j]) for i, j in np.argwhere(weights)))
    assert "--weighted" in cli.refuses("from-edges in.txt -o out.npz")
    cli("from-edges in.txt --weighted yes -o out.npz")
    assert_array_equal(load("out.npz").dense, weights)
    cli("from-edges in.txt --weighted no --others drop -o out.npz")
    assert_array_equal(load("out.npz").dense, weights > 0)


def test_numbering_does_not_decide_what_a_third_column_is(cli):
    Path("in.csv").write_text("source,target,km\na,b,5\nb,c,7\nc,a,1\n")
    assert "--weighted" in cli.refuses("remap-ids in.csv -o ids.npz")
    cli("remap-ids in.csv --key source --key target --shared -o ids.npz")
    cli("from-edges ids.npz --weighted yes -o out.npz")
    assert load("out.npz", "x").dense.tolist() == WEIGHTED


@pytest.mark.parametrize("header", ["id,node1,node2", "weight,a,b", "head,relation,tail"])
def test_ids_are_not_taken_from_columns_that_are_called_otherwise(cli, header):
    Path("in.csv").write_text(f"{header}\n0,1,5\n1,2,7\n2,0,1\n")
    assert "--key" in cli.refuses("from-edges in.csv -o out.npz")


@pytest.mark.parametrize("memory", ["4K", "1G"])
@pytest.mark.parametrize("policy", ["sum", "first", "last", "max", "mean"])
def test_a_pair_with_several_weights_needs_a_choice(cli, policy, memory):
    rng = np.random.default_rng(0)
    ratings = pd.DataFrame({"source": rng.integers(0, 20, 300), "target": rng.integers(0, 20, 300)})
    ratings.assign(weight=rng.integers(1, 6, 300)).to_csv("in.csv", index=False)
    assert "--duplicates" in cli.refuses(f"from-edges in.csv -o out.npz --memory {memory}")
    cli(f"from-edges in.csv --duplicates {policy} -o out.npz --memory {memory}")
    expected = pd.read_csv("in.csv").pivot_table("weight", "source", "target", policy, fill_value=0)
    np.testing.assert_allclose(load("out.npz").dense, expected)


def test_the_attributes_of_repeated_pairs_follow_the_choice(cli):
    save("in.npz", source=[1, 0, 1], target=[0, 1, 0], weight=[4, 3, 5], day=[10, 20, 30])
    cli("from-edges in.npz --duplicates last -o out.npz")
    assert (load("out.npz", "x").dense.tolist(), np.load("out.npz")["day"].tolist()) == ([[0, 3], [5, 0]], [20, 30])
    cli("from-edges in.npz --duplicates keep -o out.npz")
    assert np.load("out.npz")["day"].tolist() == [10, 20, 30]


@pytest.mark.parametrize("op", ["to-csr", "to-coo"])
@pytest.mark.parametrize("name", ["in.csv", "in.npz"])
def test_an_edge_list_is_not_stored_as_a_sparse_matrix(cli, op, name):
    Path("in.csv").write_text("source,target\n0,1\n1,2\n2,0\n")
    save("in.npz", edge_index=[[0, 1, 2], [1, 2, 0]])
    assert "from-edges" in cli.refuses(f"{op} {name} -o out.npz")


def test_two_weighted_edges_are_not_taken_for_sources_and_targets(cli):
    Path("in.csv").write_text("source,target,weight\n10,20,2\n20,10,1\n")
    cli("remap-ids in.csv -o ids.npz")
    cli("from-edges ids.npz -o out.npz")
    assert load("out.npz", "x").dense.tolist() == [[0, 2], [1, 0]]


def test_two_lines_of_three_cells(cli):
    Path("in.txt").write_text("0 1 0.5\n1 0 1.5\n")
    cli("from-edges in.txt -o out.npz")
    assert load("out.npz").dense.tolist() == [[0, 0.5], [1.5, 0]]
    Path("in.txt").write_text("a b 5\nc d 6\n")
    cli("remap-ids in.txt -o out.npz")
    assert np.load("out.npz")["x"].tolist() == [[0, 1, 5], [2, 3, 6]]
    Path("in.txt").write_text("0 1 5\n1 0 6\n")
    assert "--entries" in cli.refuses("from-edges in.txt -o out.npz")
    cli("from-edges in.txt --entries columns -o out.npz")
    assert np.argwhere(load("out.npz").dense).tolist() == [[0, 1], [1, 0], [5, 6]]
    cli("from-edges in.txt --entries rows -o out.npz")
    assert load("out.npz").dense.tolist() == [[0, 5], [6, 0]]


@pytest.mark.parametrize("content", ["node1,node2\nann,bob\nbob,cy\n", "protein1 protein2\nP1 P2\nP2 P3\n"])
def test_a_header_never_becomes_an_edge(cli, content):
    Path("in.txt").write_text(content)
    if run_command(["remap-ids", "in.txt", "-o", "out.npz"]) != 2:
        assert len(np.load("out.npz")["x"]) == 2


@pytest.mark.parametrize("rows", [[["1", "2"], ["2", "x9"], ["3", "1"]], [["007", "7"], ["7", "10"], ["10", "8"]]])
def test_integers_share_a_map_with_text(cli, rows):
    Path("in.csv").write_text("source,target\n" + "".join(f"{source},{target}\n" for source, target in rows))
    cli("remap-ids in.csv -o out.npz")
    got = np.load("out.npz")
    assert got["x_ids"][got["x"]].tolist() == rows
    cli("from-table in.csv -o table.npz")
    cli("remap-ids table.npz -o out.npz")
    got = np.load("out.npz")
    assert got["node_ids"][np.c_[got["source"], got["target"]]].tolist() == rows


def test_floats_do_not_share_a_map_with_text(cli):
    Path("in.csv").write_text("source,target\n1.5,a\n2,b\n")
    assert "--types" in cli.refuses("remap-ids in.csv -o out.npz")


@pytest.mark.parametrize("options", ["", "--key item"])
def test_one_column_of_a_table_is_no_edge_list(cli, options):
    Path("in.csv").write_text("item,price\nc,30\na,10\nb,20\n")
    cli(f"remap-ids in.csv:item {options} -o out.npz")
    got = {key: array.tolist() for key, array in np.load("out.npz").items()}
    assert got == {"item": [2, 0, 1], "item_ids": ["a", "b", "c"]}


def test_a_column_may_have_the_name_of_the_matrix(cli):
    Path("in.csv").write_text("x,y\n0,1\n1,2\n2,0\n")
    cli("from-edges in.csv -o out.npz")
    assert_array_equal(load("out.npz").dense, np.array(WEIGHTED) > 0)
    cli("remap-ids in.csv --key y -o out.npz")
    assert np.load("out.npz")["x"].tolist() == [0, 1, 2]


def test_text_ids_share_a_map_and_keep_their_weights(cli):
    Path("in.csv").write_text("weight,to,from,day\n5,bob,ann,1\n7,cy,bob,2\n1,ann,cy,3\n")
    Path("p.yaml").write_text("steps: [from-table: in.csv, remap-ids, from-edges, to-dense]\noutput: out.npz")
    cli("run p.yaml")
    got = np.load("out.npz")
    assert (got["x"].tolist(), got["node_ids"].tolist()) == (WEIGHTED, ["ann", "bob", "cy"])
    assert got["day"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("op", ["from-edges", "remap-ids"])
def test_a_header_that_settles_nothing_asks_for_the_columns(cli, op):
    Path("in.csv").write_text("w,a,b,t\n5,0,1,9\n7,1,2,9\n1,2,0,9\n")
    assert "--key" in cli.refuses(f"{op} in.csv -o out.npz")
    cli("from-edges in.csv --key a --key b --key w -o out.npz")
    assert load("out.npz", "x").dense.tolist() == WEIGHTED


def test_columns_with_different_maps_make_a_bipartite_graph(cli):
    Path("in.csv").write_text("user,item\nu1,b\nu2,a\nu2,c\n")
    cli("remap-ids in.csv --key user --key item -o ids.npz")
    assert "--bipartite" in cli.refuses("from-edges ids.npz --key user --key item -o out.npz")
    cli("from-edges ids.npz --key user --key item --bipartite -o out.npz")
    assert load("out.npz", "x").dense.tolist() == [[0, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (networkx.write_edgelist, ""),
        (networkx.write_weighted_edgelist, ""),
        (networkx.write_adjlist, "--adjacency-list"),
    ],
)
def test_what_networkx_writes(cli, write, options):
    graph = networkx.gnp_random_graph(30, 0.2, seed=0, directed=True)
    networkx.set_edge_attributes(graph, {edge: 1.0 if options else sum(edge) / 4 for edge in graph.edges}, "weight")
    write(graph, "in.txt")
    cli(f"from-edges in.txt {options} -o out.npz")
    assert_array_equal(load("out.npz").dense, networkx.to_numpy_array(graph))


def test_k_core_does_not_take_missing_ids_for_one(cli):
    Path("in.csv").write_text("user,item\na,1\n,1\n,1\na,1\n")
    cli("from-table in.csv -o table.npz")
    assert "not ismissing(user)" in cli.refuses("k-core table.npz --key user --min 2 -o out.npz")
    cli("take table.npz --where 'not ismissing(user)' -o table.npz")
    cli("k-core table.npz --key user --min 2 -o out.npz")
    assert np.load("out.npz")["user"].tolist() == ["a", "a"]


def test_an_adjacency_list_of_users_and_items(cli):
    Path("train.txt").write_text("0 3 1 4 \n1 0\n2\n")
    assert "line" in cli.refuses("from-edges train.txt -o out.npz")
    cli("from-edges train.txt --adjacency-list --bipartite -o out.npz")
    assert "--bipartite" in cli.refuses("from-edges train.txt --adjacency-list -o square.npz")
    assert load("out.npz").dense.tolist() == [[0, 1, 0, 1, 1], [1, 0, 0, 0, 0], [0, 0, 0, 0, 0]]
    assert "3 x 5 is inferred" in cli("from-edges train.txt --adjacency-list --bipartite -o out.npz").err


def test_an_adjacency_list_of_names_keeps_nodes_without_edges(cli):
    Path("in.txt").write_text("b a c\nlone\n")
    cli("remap-ids in.txt --adjacency-list -o out.npz")
    got = np.load("out.npz")
    assert (got["x"].tolist(), got["x_ids"].tolist()) == ([[1, 0], [1, 2]], ["a", "b", "c", "lone"])
    cli("from-edges out.npz -o graph.npz")
    assert load("graph.npz", "x").dense.shape == (4, 4)


def test_ogb_gives_the_node_count_as_a_list_of_one(cli):
    Path("edge.csv.gz").write_bytes(gzip.compress(b"0,1\n1,2\n2,0\n"))
    Path("num-node-list.csv.gz").write_bytes(gzip.compress(b"5\n"))
    cli("from-edges edge.csv.gz --nodes num-node-list.csv.gz -o out.npz")
    assert load("out.npz").dense.shape == (5, 5)


@pytest.mark.parametrize(
    ("arrays", "option", "nodes", "note"),
    [
        ({}, "--nodes 1000", 1000, ""),
        ({"features": np.zeros((1000, 1))}, "", 1000, "features"),
        ({}, "", 990, "inferred"),
    ],
)
def test_isolated_last_nodes_are_counted(cli, arrays, option, nodes, note):
    save("in.npz", edges=np.array([[0, 989], [5, 6], [7, 8]]), **arrays)
    assert note in cli(f"from-edges in.npz {option} --verbose -o out.npz").err
    assert load("out.npz", "edges").dense.shape == (nodes, nodes)


def test_edges_that_read_both_ways_or_leave_the_graph_are_refused(cli):
    np.save("in.npy", [[0, 1], [2, 3]])
    assert "--entries" in cli.refuses("from-edges in.npy -o out.npz")
    assert "3 at position 1" in cli.refuses("from-edges in.npy --entries rows --nodes 3 -o out.npz")


def test_the_next_step_may_say_what_to_do_with_repeated_pairs(cli):
    np.save("in.npy", [[0, 1, 4], [0, 1, 5], [1, 0, 3], [1, 1, 2]])
    Path("job.yaml").write_text("input: in.npy\nsteps: [from-edges, to-csr: {duplicates: last}]\noutput: out.npz")
    cli("run job.yaml")
    assert tensorprep.load("out.npz").toarray().tolist() == [[0, 5], [3, 2]]


@pytest.mark.parametrize("name", ["label", "edge_label", "timestamp"])
def test_other_columns_are_kept_on_request_and_labels_are_not_lost_unasked(cli, name):
    Path("in.csv").write_text(f"source,target,{name}\n0,1,1\n1,2,0\n")
    cli("from-edges in.csv -o out.npz", code=0 if name == "timestamp" else 2)
    cli("from-edges in.csv --others keep -o out.npz")
    assert np.load("out.npz")[name].tolist() == [1, 0]
    cli("from-edges in.csv --others drop -o out.npz")
    assert_array_equal(load("out.npz").dense, [[0, 1, 0], [0, 0, 1], [0, 0, 0]])


@pytest.mark.parametrize("name", ["etype", "relation_id", "type", "color"])
@pytest.mark.parametrize("options", ["", "--weighted no"])
def test_a_named_column_is_lost_only_on_request(cli, name, options):
    Path("in.csv").write_text(f"edge_id,src,dst,{name},weight,date\n0,0,1,3,5,2024-01-01\n1,1,2,4,7,2024-01-02\n")
    assert f"no place for {name}," in cli.refuses(f"from-edges in.csv {options} -o out.npz")
    cli(f"from-edges in.csv {options} --others keep -o out.npz")
    assert np.load("out.npz")[name].tolist() == [3, 4]


def test_further_attributes_of_networkx_are_dropped_on_request(cli):
    graph = networkx.from_numpy_array(np.array(WEIGHTED), create_using=networkx.DiGraph)
    networkx.set_edge_attributes(graph, "dark red", "color")
    networkx.write_edgelist(graph, "in.txt")
    assert "--others drop" in cli.refuses("from-edges in.txt -o out.npz")
    cli("from-edges in.txt --others drop -o out.npz")
    assert_array_equal(load("out.npz").dense, WEIGHTED)
