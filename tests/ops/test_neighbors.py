"""`neighbors` beyond its oracle: hard values, the work that ties take, names, splits and errors."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse as sp
from oracles.neighbors import nearest

import tensorprep as tp
from tensorprep.backend import native
from tensorprep.backend.distances import Measure

TIGHT = "--memory 128K --threads 2"


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def whole(*shape):
    return np.random.default_rng(1).integers(1, 4, shape)


HARD = {
    "far from the origin": (normal(90, 4) + 1e4).astype(np.float32),
    "distant clusters": (normal(90, 4) + 1e6 * whole(90, 1)).astype(np.float32),
    "an outlier": np.vstack([normal(89, 4), np.full((1, 4), 1e18)]).astype(np.float32),
    "ties": whole(90, 4).astype(np.uint8) + 252,
    "duplicates": normal(4, 4)[whole(90)],
    "float16": (normal(90, 4) * 1e4).astype(np.float16),
    "subnormal float32": (normal(90, 4) * 1e-41).astype(np.float32),
    "tiny": normal(90, 4) * 1e-300,
    "huge": normal(90, 4) * 1e150,
    "closer than float32 tells": normal(90, 4) * 1e-4 + 1e3 * np.sign(normal(90, 1)),
    "large integers": whole(90, 4) * 2**20 + whole(4, 90).T,
}


def search(cli, line):
    cli(f"neighbors {line} -o out.npz")
    with np.load("out.npz") as file:
        return file["neighbors"], file["distances"]


@pytest.fixture
def direct_pairs(monkeypatch):
    """The number of pairs in each batch of direct distances."""
    counts, keys = [], Measure.keys
    monkeypatch.setattr(Measure, "keys", lambda *given: counts.append(given[1].shape[0]) or keys(*given))
    return counts


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("name", HARD)
def test_hard_values_give_the_exact_answer_in_any_layout_and_budget(cli, name, metric):
    rows = HARD[name]
    np.save("x.npy", rows), np.save("q.npy", rows[::15])
    sp.save_npz("x.npz", sp.csr_array(rows.astype(np.float32) if rows.dtype == np.float16 else rows))
    options = f"--queries q.npy --k 3 --metric {metric}"
    ids, distances = search(cli, f"x.npy {options}")
    wanted_ids, wanted = nearest(rows, rows[::15], 3, metric)
    np.testing.assert_allclose(distances, wanted.astype(distances.dtype), 2e-7, 2e-15 * (metric == "cosine"))
    if (name, metric) != ("closer than float32 tells", "cosine"):  # whose angles float64 cannot tell either
        np.testing.assert_array_equal(ids, wanted_ids)
    for other in (search(cli, f"x.npy {options} {TIGHT}"), search(cli, f"x.npz {options}")):
        assert (other[0].tobytes(), other[1].tobytes()) == (ids.tobytes(), distances.tobytes())


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_rows_of_very_different_magnitudes(metric):
    rows = normal(30, 3) * np.repeat([1e-250, 1, 1e250], 10)[:, None]
    found, (ids, distances) = tp.neighbors(rows, 4, metric=metric), nearest(rows, None, 4, metric)
    clear = slice(10 if metric == "l2" else 30)  # from a larger row, all smaller ones are as far in float64
    np.testing.assert_array_equal(found["neighbors"][clear], ids[clear])
    np.testing.assert_allclose(found["distances"], distances, rtol=1e-12)


def test_bfloat16_is_searched_as_its_values():
    rows = normal(30, 3).astype(ml_dtypes.bfloat16)
    found = tp.neighbors(rows, 4, queries=rows[:5])
    np.testing.assert_array_equal(found["neighbors"], nearest(rows.astype(float), rows[:5].astype(float), 4, "l2")[0])
    assert found["distances"].dtype == np.float32


EASY = {
    "sorted": (np.sort(normal(1500, 1), axis=0) * [1, 2], "l2"),
    "distant clusters": (normal(1500, 4) + 1e5 * whole(1500, 1), "l2"),
    "mostly one row": (normal(1500, 20) * (whole(1500, 1) == 1), "l2"),
    "queries of zeros": (normal(1500, 4) * (whole(1500, 1) == 1), "dot"),
    "no shared columns": (sp.eye_array(1500, format="csr"), "cosine"),
}


@pytest.mark.parametrize("name", EASY)
def test_few_distances_are_computed_directly(direct_pairs, name):
    rows, metric = EASY[name]
    ids = tp.neighbors(rows, 3, metric=metric)["neighbors"]
    assert sum(direct_pairs) < 20 * 1500
    dense = rows.toarray() if sp.issparse(rows) else rows
    for row in (0, 1, 2, 700, 1499):
        keys = np.linalg.norm(dense - dense[row], axis=1) if metric == "l2" else -dense @ dense[row]
        keys[row] = np.inf
        np.testing.assert_array_equal(ids[row], np.argsort(keys, kind="stable")[:3])


@pytest.mark.parametrize("sparse", [False, True])
def test_the_kernel_shortlists_what_numpy_does(monkeypatch, direct_pairs, sparse):
    rows = sp.csr_array(whole(150, 6)) if sparse else whole(150, 6)
    with_kernel, pairs = tp.neighbors(rows, 5)["neighbors"], sum(direct_pairs)
    monkeypatch.setattr(native, "kernels", None)
    np.testing.assert_array_equal(tp.neighbors(rows, 5)["neighbors"], with_kernel)
    assert sum(direct_pairs) == 2 * pairs


def test_names_follow_and_columns_are_matched_by_name(cli):
    Path("towns.csv").write_text("town,east,north\nA,0,0\nB,10,0\nC,0,11\n")
    Path("places.csv").write_text("place,north,east\nmill,10,1\nfarm,0,8\n")
    ids, distances = search(cli, "towns.csv --queries places.csv --k 1")
    assert (ids.tolist(), distances[1]) == ([[2], [1]], 2)
    assert [np.load("out.npz")[key].tolist() for key in ("place", "neighbor_names")] == [["mill", "farm"], [*"ABC"]]
    cli("take out.npz --axis searched --index 2,1,0 -o moved.npz")
    assert np.load("moved.npz")["neighbors"].tolist() == [[0], [1]]
    Path("places.csv").write_text("place,north,up\nmill,10,1\n")
    assert "'east'" in cli.refuses("neighbors towns.csv --queries places.csv --k 1 -o out.npz")


def test_ids_follow_a_shuffle(cli):
    np.savez("in.npz", x=normal(20, 3), y=np.arange(20))
    cli("neighbors in.npz --key x --k 2 --as near -o near.npz"), cli("shuffle near.npz --seed 0 -o moved.npz")
    moved = np.load("moved.npz")
    assert set(moved) == {"x", "y", "near", "near_distances"}
    np.testing.assert_array_equal(moved["near"], nearest(moved["x"], None, 2, "l2")[0])


def test_each_part_of_a_split_is_searched_alone_and_a_later_split_is_refused(cli):
    np.save("x.npy", normal(20, 3))
    steps = ["{split: {counts: [12, 8]}}", "{neighbors: 2}"]
    Path("p.yaml").write_text(f"input: x.npy\nsteps: [{', '.join(steps)}]\noutput: '{{split}}.npz'")
    cli("run p.yaml")
    np.testing.assert_array_equal(np.load("test.npz")["neighbors"], nearest(normal(20, 3)[12:], None, 2, "l2")[0])
    Path("p.yaml").write_text(f"input: x.npy\nsteps: [{', '.join(steps[::-1])}]\noutput: '{{split}}.npz'")
    assert "neighbours among those that would now be held out" in cli.refuses("run p.yaml")


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([[1, 2], [3, np.nan]], "--k 1", "row 1 of the array holds nan"),
        ([[1, 2], [3, 4]], "--k 1 --queries inf.npy", "row 2 of --queries holds inf"),
        ([[1, 2], [3, 4]], "--k 2", "has 2 rows, and none is its own neighbour"),
        ([[1, 2], [3, 4]], "--k 3 --queries 1,2", "at most 2"),
        ([[1, 2], [3, 4]], "--k 1 --queries 1,2,3", "they have 3 columns, and the rows to search have 2"),
        ([[1, 2], [0, 0]], "--k 1 --metric cosine", "row 1 of the array is all zeros"),
        ([[1, 2], [0, 2**53 + 1]], "--k 1", "holds 9007199254740993"),
        (np.float32([[3e38], [-3e38]]), "--k 1", "too large for float32"),
        ([[1e200], [1e200]], "--k 1 --metric dot", "too large for float64"),
        ([1, 2, 3], "--k 1", "needs a matrix"),
        ([[1j], [2]], "--k 1", "needs real numbers"),
    ],
)
def test_bad_input_is_refused(cli, rows, options, message):
    np.save("x.npy", rows), np.save("inf.npy", [[0, 0], [0, 0], [np.inf, 0]])
    assert message in cli.refuses(f"neighbors x.npy {options} -o out.npz")


def test_a_gap_is_refused(cli):
    Path("x.csv").write_text("a,b\n1,2\n3,\n5,6\n")
    assert "row 1" in cli.refuses("neighbors x.csv --k 1 -o out.npz")


@pytest.fixture
def cells(cli):
    anndata = pytest.importorskip("anndata")
    scores = normal(80, 5).astype(np.float32)
    scores[10:20], scores[31] = scores[9], scores[30]
    anndata.AnnData(sp.csr_matrix(whole(80, 7)), obsm={"X_pca": scores}).write_h5ad("a.h5ad")
    return anndata


def umap_weights(distances):
    """One row's, as the paper defines them, with the floor that umap-learn puts on the width."""
    from scipy.optimize import brentq

    if not distances.any():
        return np.ones_like(distances)
    gaps, count = np.maximum(distances - distances[distances > 0].min(), 0), len(distances) + 1
    floor = 1e-3 * distances.sum() / count

    def excess(width):
        return np.exp(-gaps / width).sum() - np.log2(count)

    return np.exp(-gaps / (floor if excess(floor) >= 0 else brentq(excess, floor, 1e6)))


@pytest.mark.parametrize(("k", "metric"), [(1, "l2"), (2, "cosine"), (6, "l2")])
def test_anndata_gets_scanpy_s_graphs(cli, cells, k, metric):
    cli("neighbors a.h5ad --k 9 -o earlier.h5ad")
    cli(f"neighbors earlier.h5ad --k {k} --metric {metric} -o b.h5ad")
    got = cells.read_h5ad("b.h5ad")
    ids, distances = nearest(got.obsm["X_pca"], None, k, metric)
    np.testing.assert_array_equal(got.obsp["distances"].indices.reshape(80, k), ids)
    np.testing.assert_allclose(got.obsp["distances"].data.reshape(80, k), distances, rtol=1e-6)
    weights = np.zeros((80, 80))
    np.put_along_axis(weights, ids, np.array([umap_weights(row) for row in distances]), axis=1)
    graph = got.obsp["connectivities"].toarray()
    np.testing.assert_allclose(graph, weights + weights.T - weights * weights.T, atol=1e-5)
    assert (graph == graph.T).all()
    assert got.uns["neighbors"]["params"]["n_neighbors"] == k + 1
    cli(f"neighbors a.h5ad --k {k} --metric {metric} -o c.h5ad {TIGHT}"), cli("diff b.h5ad c.h5ad")


def test_other_searches_of_anndata(cli, cells):
    scores = cells.read_h5ad("a.h5ad").obsm["X_pca"]
    cells.read_h5ad("a.h5ad")[40:45].write_h5ad("new.h5ad")
    assert search(cli, "a.h5ad --queries new.h5ad --k 1")[0].ravel().tolist() == [40, 41, 42, 43, 44]
    np.testing.assert_array_equal(search(cli, "a.h5ad:obsm/X_pca --k 2")[0], nearest(scores, None, 2, "l2")[0])
    cli("neighbors a.h5ad --key X --k 3 --as raw -o b.h5ad")
    assert cells.read_h5ad("b.h5ad").uns["raw"]["connectivities_key"] == "raw_connectivities"
    assert "would be 'uns/raw'" in cli.refuses("neighbors b.h5ad --queries new.h5ad --k 1 --as raw -o c.h5ad")
    cli("drop a.h5ad obsm/X_pca -o bare.h5ad")
    assert "Run pca first, or give --key X" in cli.refuses("neighbors bare.h5ad --k 3 -o b.h5ad")
