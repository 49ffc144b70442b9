"""The pipelines in sample_data, each against a script that does the same job without tensorprep."""

import shutil
from pathlib import Path

import anndata
import npz_files
import numpy as np
import pytest
import scipy.sparse

SAMPLES = Path(__file__).parents[1] / "sample_data"


@pytest.fixture(autouse=True)
def samples(cli, tmp_path):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out", ".*"))


@pytest.mark.parametrize(("option", "rows"), [("", 20), ("--set rows=150", 150)])
def test_demo(cli, option, rows):
    expected, updates = scipy.sparse.load_npz("ratings.npz").toarray().reshape(-1, 8), np.load("updates.npz")
    expected[updates["index"]] = updates["rows"]

    cli(f"run demo.yaml {option}")
    result = scipy.sparse.load_npz("out/demo.npz")
    assert result.format == "csr"
    np.testing.assert_array_equal(result.toarray(), expected[:rows], strict=True)


def test_graph(cli):
    graph, updates = dict(np.load("graph.npz")), np.load("updates.npz")
    adjacency = np.eye(30)
    adjacency[tuple(graph["edges"].T)] = 1
    adjacency = np.maximum(adjacency, adjacency.T)
    degrees = adjacency.sum(axis=1)
    adjacency /= np.sqrt(np.outer(degrees, degrees))
    graph["features"][updates["index"]] = updates["rows"]
    nodes = [0, 1, 2, 3, 4, 7, 9, 12, 15, 21, 29]

    cli("run graph.yaml")
    result = npz_files.load_all("out/graph.npz")
    assert set(result) == {"adj", "features", "labels", "node_ids"}
    assert (result["adj"].layout, result["adj"].dense.dtype) == ("csr", np.float32)
    np.testing.assert_allclose(result["adj"].dense, adjacency[np.ix_(nodes, nodes)], rtol=1e-6)
    for key in ("features", "labels"):
        np.testing.assert_array_equal(result[key].dense, graph[key][nodes], strict=True)
    assert result["node_ids"].dense.tolist() == nodes


@pytest.mark.parametrize(("least", "kept"), [(10, 36), (0, 40)])
def test_single_cell(cli, least, kept):
    cells = anndata.read_h5ad("cells.h5ad")
    counts = cells.X.toarray()
    totals = counts.sum(axis=1)
    wanted = totals >= least
    expected = np.log1p(counts * 1e4 / np.maximum(totals, 1)[:, None])[wanted]

    cli(f"run single_cell.yaml --set min_counts={least}")
    result = anndata.read_h5ad("out/cells.h5ad")
    assert (result.X.format, result.X.dtype, result.n_obs) == ("csr", np.float32, kept)
    np.testing.assert_allclose(result.X.toarray(), expected, rtol=1e-6)
    assert result.obs.equals(cells.obs.assign(total_counts=totals)[wanted])
    assert result.var.equals(cells.var)


def test_recommender(cli):
    events = np.load("events.npz")
    user_ids, users = np.unique(events["user"], return_inverse=True)
    item_ids, items = np.unique(events["item"], return_inverse=True)

    cli("run recommender.yaml")
    maps = np.load("out/recommender/events.npz")
    assert (maps["user_ids"].tolist(), maps["item_ids"].tolist()) == (user_ids.tolist(), item_ids.tolist())
    for split, chosen in {"train": events["time"] < 21, "test": events["time"] >= 21}.items():
        clicks = np.zeros((30, 28 * 40), np.float32)
        np.add.at(clicks, (users[chosen], (events["time"] * 40 + items)[chosen]), 1)
        for i, expected in enumerate(np.split(clicks, 3)):
            shard = scipy.sparse.load_npz(f"out/recommender/{split}-{i}.npz")
            assert shard.format == "csr"
            np.testing.assert_array_equal(shard.toarray(), expected, strict=True)


def test_images(cli):
    expected = {key: array[:80] for key, array in np.load("images.npz").items()}
    expected["images"] = expected["images"][:, None, 1:7, 1:7]
    row_of = {weight: row for row, weight in enumerate(expected["weights"])}
    shuffled = np.random.RandomState(0).permutation(80).tolist()

    cli("run images.yaml")
    rows = {}
    for split, sizes in {"train": [16, 16, 16, 12], "test": [16, 4]}.items():
        batches = [np.load(path) for path in sorted(Path("out/images").glob(f"{split}-*.npz"))]
        assert [len(batch["labels"]) for batch in batches] == sizes
        rows[split] = [row_of[weight] for batch in batches for weight in batch["weights"]]
        assert rows[split] == sorted(rows[split], key=shuffled.index)
        for key, array in expected.items():
            joined = np.concatenate([batch[key] for batch in batches])
            np.testing.assert_array_equal(joined, array[rows[split]], strict=True)
    assert sorted(rows["train"] + rows["test"]) == list(range(80))
    surplus = np.bincount(expected["labels"][rows["test"]]) - np.bincount(expected["labels"]) / 4
    assert np.abs(surplus).max() < 1


def test_embedding(cli):
    table, updates = np.load("graph.npz")["features"], np.load("updates.npz")
    trainable = updates["index"] < 5
    table[updates["index"][trainable]] = updates["rows"][trainable]

    cli("run embedding.yaml")
    np.testing.assert_array_equal(np.load("out/table.npy"), table, strict=True)
