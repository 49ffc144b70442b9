import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from npz_files import save_coo
from oracles.negatives import draw_columns, draw_pairs, splitmix
from scipy.stats import chisquare

import tensorprep as tp

TIGHT = "--memory 4K --threads 2"
HISTORIES = "{from-table: t.csv}, {remap-ids: {key: item, reserve: 2}}, {collect: {per: user}}"


def write_pipeline(steps, output="o.npz"):
    Path("p.yaml").write_text(f"steps: [{steps}]\noutput: '{output}'\n")
    return "run p.yaml"


def assert_uniform(outcomes, possible):
    counts = Counter(outcomes)
    assert counts.keys() == set(possible)
    assert chisquare(list(counts.values())).pvalue > 1e-3


def as_pairs(edges):
    return list(map(tuple, edges.T.tolist()))


@pytest.fixture
def seen(cli):
    """Write t.csv, and return the items of each user. Items 100 to 111 all occur, and user 5 has one rating."""
    rng = np.random.default_rng(0)
    items = {user: (100 + rng.permutation(12)[: 1 if user == 5 else 6]).tolist() for user in range(3, 23)}
    rows = rng.permutation([(user, item) for user, own in items.items() for item in own])
    np.savetxt("t.csv", rows, "%d", ",", header="user,item", comments="")
    return items


def assert_all_unseen(path, seen, size=6):
    """A user with six items has six others, so a draw that missed one of the six would show."""
    got = tp.load(path)
    ids = np.ma.filled(got["item_ids"], -1)
    users = got["user_ids"][got["user"]] if "user_ids" in got else got["user"]
    for user, drawn in zip(users, got["negatives"], strict=True):
        assert len(set(ids[drawn]) & (set(range(100, 112)) - set(seen[user]))) == size


def test_the_oracle_s_generator_is_splitmix64():
    assert [splitmix(1234567, number) for number in range(2)] == [6457827717110365317, 3203168211198807973]


@pytest.mark.parametrize("count", [1, 3, 5])
def test_every_ordered_sample_is_equally_likely(count):
    matrix = np.tile([0, 1, 0, 0, 1, 1, 0, 0], (6000, 1))
    drawn = tp.negatives(matrix, count, seed=0)
    assert_uniform(map(tuple, drawn.tolist()), itertools.permutations([0, 2, 3, 6, 7], count))


def test_rows_and_seeds_are_independent():
    first, second = (tp.negatives(np.zeros((4000, 6)), 1, seed=seed)[:, 0].tolist() for seed in (0, 1))
    for pairs in (zip(first, second), zip(first[::2], first[1::2]), zip(first[1:], second), zip(first, second[1:])):  # noqa: B905
        assert_uniform(pairs, itertools.product(range(6), repeat=2))


@pytest.mark.parametrize("width", [2**40, 3 * 2**61])
def test_very_wide_rows_are_drawn_from_evenly(cli, width):
    """Without redraws, the remainders of 2^64 would favour the lower two thirds of the second width."""
    save_coo("in.npz", (3, width), [[0, 2, 2], [5, width - 1, 0]], [1, 1, 1])
    cli("negatives in.npz --count 2000 --seed 0 -o o.npy")
    assert_uniform((np.load("o.npy").ravel() // (width // 6 + 1)).tolist(), range(6))


@pytest.mark.parametrize("settings", ["", TIGHT])
def test_long_and_nearly_full_rows(cli, settings):
    matrix = np.random.default_rng(0).random((4, 3000)) < [[0.9], [0], [0.5], [0.9]]
    np.save("in.npy", matrix)
    count = (~matrix).sum(axis=1).min()
    cli(f"negatives in.npy --count {count} --seed 3 -o o.npy {settings}")
    np.testing.assert_array_equal(np.load("o.npy"), draw_columns(matrix, count, 3), strict=True)


def test_a_smaller_count_gives_the_start_of_a_larger_one():
    graph = sp.random_array((30, 30), density=0.2, rng=0)
    np.testing.assert_array_equal(tp.negatives(graph, 4, seed=1), tp.negatives(graph, 15, seed=1)[:, :4])
    few, many = (tp.negatives(graph, count, seed=1, pairs=True) for count in (4, 600))
    np.testing.assert_array_equal(few, many[:, :4])


def test_stored_zeros_and_duplicates_that_cancel_count_as_seen(cli):
    save_coo("coo.npz", (1, 5), [[0, 0, 0, 0], [3, 1, 3, 0]], [2, 0, -2, 1])
    np.savez("csr.npz", format=b"csr", shape=(1, 5), indptr=[0, 4], indices=[3, 1, 3, 0], data=np.uint8([255, 0, 1, 1]))
    for name in ("coo", "csr"):
        assert not cli(f"negatives {name}.npz --count 2 --seed 0 -o o.npy").err
        assert sorted(np.load("o.npy")[0]) == [2, 4]


@pytest.mark.parametrize("settings", ["", TIGHT])
def test_the_first_row_with_too_few_free_columns_is_named(cli, settings):
    matrix = np.zeros((300, 8))
    matrix[[211, 290], :6] = 1
    np.save("in.npy", matrix)
    message = cli.refuses(f"negatives in.npy --count 3 --seed 0 -o o.npy {settings}")
    assert "row 211 has 2 free columns of 8" in message
    assert "row 0 has 8 free" in cli.refuses("negatives in.npy --count 1000000000000 --seed 0 -o o.npy")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.npy", "--count is missing"),
        ("m.npy --count 1 --undirected", "go with --pairs"),
        ("m.npy --pairs --directed --bipartite", "not with each other"),
        ("m.npy --pairs --undirected", "a graph is a square matrix"),
        ("m.npy --count 1 --exclude edges.npy", "the shape is 2 x 5, and that of the input is 3 x 4"),
        ("m.npy --count 1 --exclude 0,1,2", "no map of ids"),
        ("m.npy --pairs --count 13", "12 absent edges"),
        ("cube.npy --count 1", "not for dense 2 x 2 x 2"),
        ("lists.parquet --count 1", "no map of ids"),
        ("equal.parquet --count 1", "no map of ids"),
        ("edges.npy --pairs", "from-edges"),
        ("vast.npz --pairs", "fewer than 2^62 cells"),
    ],
)
def test_refusals(cli, arguments, message):
    for name, shape in {"m": (3, 4), "edges": (2, 5), "cube": (2, 2, 2)}.items():
        np.save(name, np.zeros(shape, int))
    pq.write_table(pa.table({"ids": [[0, 2], [1]]}), "lists.parquet")
    pq.write_table(pa.table({"ids": [[0, 2], [1, 0]]}), "equal.parquet")
    save_coo("vast.npz", (2**40, 2**40), [[0], [1]], [1])
    assert message in cli.refuses(f"negatives {arguments} --seed 0 -o o.npy")


@pytest.mark.parametrize("settings", ["", "--memory 1K --threads 1"])
def test_lists_give_what_their_matrix_gives_without_reserved_numbers(cli, seen, settings):
    cli(write_pipeline(HISTORIES, "lists.npz"))
    cli(f"negatives lists.npz --count 6 --seed 0 --as negatives -o o.npz {settings}")
    matrix = np.array([np.isin(range(100, 112), items) for items in seen.values()])
    np.testing.assert_array_equal(np.load("o.npz")["negatives"], draw_columns(matrix, 6, 0) + 2, strict=True)


@pytest.mark.parametrize("padding", [0, -1])
def test_padded_histories_and_their_targets(cli, seen, padding):
    steps = f"""{HISTORIES}, {{slice: {{key: item, expr: ":, -1", as: target}}}},
      {{slice: {{key: item, expr: ":, :-1"}}}}, {{pad: {{key: item, to: 8, value: {padding}}}}},
      {{negatives: {{count: 6, seed: 0, exclude: target, as: negatives}}}}, {{shuffle: {{seed: 0}}}}"""
    cli(write_pipeline(steps))
    assert_all_unseen("o.npz", seen)


def test_the_draws_follow_their_map(cli, seen):
    cli(write_pipeline(HISTORIES + ", {negatives: {count: 6, seed: 0, as: negatives}}, {drop: item}"))
    cli("shuffle o.npz --axis item_ids --seed 0 -o shuffled.npz")
    assert_all_unseen("shuffled.npz", seen)


def test_one_id_a_row_is_refused(cli, seen):
    steps = "{from-table: t.csv}, {remap-ids: {key: item}}, {negatives: {key: item, count: 1, seed: 0}}"
    assert "collect" in cli.refuses(write_pipeline(steps))


@pytest.mark.parametrize("keys", ["item", "[user, item]"])
def test_each_part_s_histories_avoid_those_of_the_others(cli, seen, keys):
    """User 5 is only in the training part, so the parts' rows differ."""
    steps = f"""{{from-table: t.csv}}, {{remap-ids: {{key: {keys}}}}}, {{split: {{per: user, counts: [-1, 1, 1]}}}},
      {{collect: {{per: user}}}}, {{negatives: {{key: item, count: 6, seed: 0, as: negatives}}}}"""
    cli(write_pipeline(steps, "{split}.npz"))
    for part in ("train", "val", "test"):
        assert_all_unseen(f"{part}.npz", seen)
    assert not np.array_equal(np.load("val.npz")["negatives"], np.load("test.npz")["negatives"])

    cli("shuffle train.npz --axis rows --seed 0 -o train.npz")
    others = "--exclude train.npz:item --exclude val.npz:item"
    cli("drop test.npz negatives -o test.npz")
    cli(f"negatives test.npz --count 6 --seed 0 {others} --as negatives -o o.npz")
    assert_all_unseen("o.npz", seen)


@pytest.mark.parametrize(
    ("split", "output"),
    [
        ("{split: {per: user, counts: [-1, 1]}}, EDGES", "{split}.npz"),
        ("EDGES, {split: {by: entries, folds: 2, seed: 0}}", "{split}-{fold}.npz"),
    ],
)
def test_each_part_s_matrix_avoids_those_of_the_others(cli, seen, split, output):
    split = split.replace("EDGES", "{from-edges: {key: [user, item], bipartite: true}}")
    steps = "{from-table: t.csv}, {remap-ids: {key: [user, item]}}, " + split + ", {negatives: {count: 6, seed: 0}}"
    cli(write_pipeline(steps, f"parts/{output}"))
    drawn = [np.load(path)["x"] for path in Path("parts").iterdir()]
    assert len({each.tobytes() for each in drawn}) == len(drawn) > 1
    for each in drawn:
        assert not any(set(row + 100) & set(items) for row, items in zip(each, seen.values(), strict=True))


def test_parts_with_other_users_exclude_nothing(cli, seen):
    steps = HISTORIES + ", {split: {fractions: [0.5, 0.5]}}, {negatives: {count: 6, seed: 0, as: negatives}}"
    cli(write_pipeline(steps, "{split}.npz"))
    assert_all_unseen("test.npz", seen)


@pytest.mark.parametrize(
    ("between", "message"), [("{drop: user}", "Draw before the split"), ("{shard: {count: 2}}", "cut again")]
)
def test_parts_whose_rows_cannot_be_matched_are_refused(cli, seen, between, message):
    steps = f"""{{from-table: t.csv}}, {{remap-ids: {{key: item}}}}, {{split: {{per: user, counts: [-1, 1]}}}},
      {{collect: {{per: user}}}}, {between}, {{negatives: {{count: 1, seed: 0}}}}"""
    assert message in cli.refuses(write_pipeline(steps, "{split}-{shard}.npz" if "shard" in between else "{split}.npz"))


def test_an_excluded_matrix_is_matched_by_its_maps(cli, seen):
    steps = "{from-table: t.csv}, {remap-ids: {key: [user, item]}}, {from-edges: {key: [user, item], bipartite: true}}"
    cli(write_pipeline(steps + ", {split: {by: entries, fractions: [0.5, 0.5], seed: 0}}", "{split}.npz"))
    cli("negatives test.npz --count 6 --seed 0 --exclude train.npz -o want.npz")
    for axis in ("user_ids", "item_ids"):
        cli(f"shuffle train.npz --axis {axis} --seed 1 -o train.npz")
    cli("negatives test.npz --count 6 --seed 0 --exclude train.npz -o got.npz")
    np.testing.assert_array_equal(np.load("got.npz")["x"], np.load("want.npz")["x"])
    cli("take train.npz --axis item_ids --index 0,1,2 -o few.npz")
    assert "are not the item_ids" in cli.refuses("negatives test.npz --count 1 --seed 0 --exclude few.npz -o o.npz")


@pytest.mark.parametrize("nodes", [6, 7])
@pytest.mark.parametrize("flag", ["", "--directed", "--bipartite"])
def test_all_the_absent_edges_can_be_drawn_and_no_more(cli, nodes, flag):
    """The input is symmetric, and the held-out edges are stored in one direction."""
    rng = np.random.default_rng(nodes)
    graph, held_out = rng.random((2, nodes, nodes)) < 0.2
    graph |= graph.T
    np.save("graph.npy", graph), np.save("held_out.npy", held_out)
    absent = ~(graph | held_out | (np.eye(nodes, dtype=bool) & (flag != "--bipartite")))
    want = as_pairs(np.argwhere(absent if flag else np.triu(absent & absent.T)).T)
    command = f"negatives graph.npy --pairs {flag} --exclude held_out.npy --seed 0 -o o.npy --count"
    cli(f"{command} {len(want)}")
    assert sorted(as_pairs(np.load("o.npy") if flag else np.sort(np.load("o.npy"), axis=0))) == want
    assert f"has {len(want)} absent edges" in cli.refuses(f"{command} {len(want) + 1}")


@pytest.mark.parametrize("settings", ["", TIGHT])
def test_pairs_are_as_many_as_the_edges_by_default(cli, settings):
    graph = np.triu(np.random.default_rng(0).random((40, 40)) < 0.3)
    sp.save_npz("in.npz", sp.csc_array(graph | graph.T))
    cli(f"negatives in.npz --pairs --seed 5 -o o.npy {settings}")
    want = draw_pairs(graph, np.triu(graph, 1).sum(), 5, "undirected")
    np.testing.assert_array_equal(np.load("o.npy"), want, strict=True)


def test_pairs_are_uniform_over_nodes_and_directions():
    nodes = 10**9
    edges = tp.negatives(sp.coo_array((nodes, nodes)), 4000, seed=0, pairs=True, undirected=True)
    sources, targets = edges * 4 // nodes
    assert_uniform(zip(sources.tolist(), targets.tolist(), strict=True), itertools.product(range(4), repeat=2))


def test_square_ratings_are_bipartite_and_reserved_nodes_get_no_pair(cli):
    Path("t.csv").write_text("user,item\na,x\nb,y\nc,z\na,y\nb,x\n")
    steps = """{from-table: t.csv}, {remap-ids: {key: [user, item], reserve: 1}},
      {from-edges: {key: [user, item], bipartite: true}}, {negatives: {pairs: true, count: 4, seed: 0}}"""
    cli(write_pipeline(steps))
    assert sorted(as_pairs(np.load("o.npz")["x"])) == [(1, 3), (2, 3), (3, 1), (3, 2)]


def test_pairs_follow_the_nodes_of_their_graph(cli):
    np.savez("in.npz", edges=[[0, 1, 2, 3, 4], [1, 2, 3, 4, 0]], x=np.arange(6.0), edge_attr=np.arange(5))
    cli("from-edges in.npz --key edges -o graph.npz")
    assert "--as" in cli.refuses("negatives graph.npz --pairs --seed 0 -o o.npz")
    cli("negatives graph.npz --pairs --seed 0 --as absent -o o.npz")
    cli("shuffle o.npz --axis nodes --seed 0 -o shuffled.npz")
    after = np.load("shuffled.npz")
    np.testing.assert_array_equal(after["x"][after["absent"]], np.load("o.npz")["absent"])


def test_a_square_table_is_a_graph_only_when_told_and_then_by_its_names(cli):
    """The edge from b to a lies on the diagonal, as the rows and the columns are in different orders."""
    Path("in.csv").write_text(",a,b,c\nb,1,0,0\na,0,0,0\nc,0,0,0\n")
    assert "may or may not be the same nodes" in cli.refuses("negatives in.csv --pairs --seed 0 -o o.npz")
    cli("negatives in.csv --pairs --undirected --count 2 --seed 0 -o o.npz")
    got = np.load("o.npz")
    assert sorted(as_pairs(np.sort(got["index"][got["x"]], axis=0))) == [("a", "c"), ("b", "c")]
    assert "has 2 absent" in cli.refuses("negatives in.csv --pairs --undirected --count 3 --seed 0 -o o.npz")


def test_integers_that_may_be_ids_need_a_sparse_layout(cli):
    np.save("in.npy", [[0, 0, 2], [0, 1, 2]])
    np.save("none.npy", np.zeros((2, 3)))
    for inputs in ("in.npy", "none.npy --exclude in.npy"):
        assert "to-csr" in cli.refuses(f"negatives {inputs} --count 1 --seed 0 -o o.npy")
    cli("to-csr in.npy -o in.npz")
    cli("negatives in.npz --count 1 --seed 0 -o o.npy")
    assert np.load("o.npy")[1] == 0


@pytest.mark.parametrize("count", ["", ", count: 40"])
def test_the_parts_of_a_split_divide_one_draw_of_pairs(cli, count):
    graph = np.triu(np.random.default_rng(0).random((20, 20)) < 0.3, 1)
    sp.save_npz("in.npz", sp.csr_array(graph | graph.T))
    split = "{split: {by: entries, undirected: true, fractions: [0.6, 0.2, 0.2], seed: 0}}"
    cli(write_pipeline(f"{{load: in.npz}}, {split}, {{negatives: {{pairs: true, seed: 4{count}}}}}", "{split}.npy"))
    drawn = np.hstack([np.load(f"{part}.npy") for part in ("train", "val", "test")])
    np.testing.assert_array_equal(drawn, draw_pairs(graph, 120 if count else graph.sum(), 4, "undirected"))


def test_draws_do_not_take_the_place_of_rated_items(cli):
    Path("t.csv").write_text("user,item,rating\n1,a,5\n1,b,3\n2,c,4\n")
    assert "beside rating" in cli.refuses(write_pipeline(HISTORIES + ", {negatives: {count: 1, seed: 0}}"))


def test_pairs_in_a_table_are_node_numbers_as_edges_are(cli):
    Path("t.csv").write_text("source,target\na,b\nb,c\n")
    cli(write_pipeline("{from-table: t.csv}, remap-ids, from-edges, symmetrize"))
    assert "node_ids are left out" in cli("negatives o.npz --pairs --count 1 --seed 0 -o o.csv").err
    assert Path("o.csv").read_text() in ("source,target\n0,2\n", "source,target\n2,0\n")
