"""The pipelines in sample_data, each against a script that does the same job without tensorprep."""

import shutil
from pathlib import Path

import anndata
import networkx
import numpy as np
import pandas
import pytest
import scipy.sparse
from oracles.pack import pack_lists, to_matrices
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neighbors import NearestNeighbors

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


def assert_close(actual, expected, dtype):
    assert actual.dtype == dtype
    dense = [each.toarray() if scipy.sparse.issparse(each) else each for each in (actual, expected)]
    np.testing.assert_allclose(*dense, rtol=1e-4, atol=1e-5)


def normalized(adjacency):
    degrees = adjacency.sum(axis=1)
    scale = np.divide(1, np.sqrt(degrees), out=np.zeros(len(degrees)), where=degrees > 0)
    return scale[:, None] * adjacency * scale


@pytest.mark.parametrize("date", [None, "2024-04-01"])
def test_recommender(cli, date):
    table = pandas.read_csv("ratings.csv")
    while (rare := np.minimum(*(table.groupby(key)[key].transform("size") for key in ("user", "item"))) < 10).any():
        table = table[~rare]
    user_ids, users = np.unique(table.user, return_inverse=True)
    item_ids, items = np.unique(table["item"], return_inverse=True)
    if date:
        held_out = (table.time >= date).to_numpy()
        job = Path("recommender.yaml")
        job.write_text(
            job.read_text().replace("{per: user, order: time, counts: [-1, 1]}", f"{{on: time, at: {date}}}")
        )
    else:
        held_out = table.index.isin(table.sort_values("time", kind="stable").groupby("user").tail(1).index)

    cli("run recommender.yaml")
    for split, chosen in {"test": held_out, "train": ~held_out}.items():
        expected = np.zeros((len(user_ids), len(item_ids)))
        expected[users[chosen], items[chosen]] = table.rating[chosen]
        matrix = scipy.sparse.load_npz(f"out/recommender/{split}.npz")
        assert matrix.format == "csr" and matrix.nnz > 0
        np.testing.assert_array_equal(matrix.toarray(), expected)
    maps = np.load("out/recommender/ids.npz")
    assert (maps["user_ids"].tolist(), maps["item_ids"].tolist()) == (user_ids.tolist(), item_ids.tolist())
    liked = scipy.sparse.csr_array(expected > 0)
    both_ways = scipy.sparse.block_array([[None, liked], [liked.T, None]]).toarray()
    assert_close(scipy.sparse.load_npz("out/recommender/adjacency.npz"), normalized(both_ways), np.float32)


def test_graph(cli):
    given = dict(np.load("graph.npz"))
    graph = networkx.Graph(given["edges"].tolist())
    graph.remove_edges_from(list(networkx.selfloop_edges(graph)))
    nodes = sorted(max(networkx.connected_components(graph), key=len))
    adjacency = networkx.to_numpy_array(graph, nodes)
    smoothing = normalized(adjacency + np.eye(len(nodes)))

    cli("run graph.yaml")
    result = np.load("out/graph/nodes.npz")
    assert result["node_ids"].tolist() == nodes
    for key in ("features", "labels"):
        np.testing.assert_array_equal(result[key], given[key][nodes], strict=True)
    for key, ids in np.load("node_splits.npz").items():
        assert result[key].tolist() == [nodes.index(node) for node in ids if node in nodes]
    assert_close(result["propagated"], np.linalg.matrix_power(smoothing, 3) @ given["features"][nodes], np.float32)
    np.testing.assert_array_equal(result["edge_index"], np.nonzero(smoothing), strict=True)
    assert_close(result["edge_weight"], smoothing[smoothing > 0], np.float32)

    links = {split: np.load(f"out/graph/links-{split}.npy") for split in ("train", "val", "test")}
    for (sources, targets), share in zip(links.values(), (0.8, 0.1, 0.1), strict=True):
        assert {*zip(sources, targets, strict=True)} == {*zip(targets, sources, strict=True)}
        assert abs(len(sources) - share * adjacency.sum()) <= 2
    assert sorted(np.hstack([*links.values()]).T.tolist()) == np.argwhere(adjacency).tolist()

    negatives = [np.load(f"out/graph/negatives-{split}.npy") for split in links]
    assert [2 * each.shape[1] for each in negatives] == [each.shape[1] for each in links.values()]
    sources, targets = np.hstack(negatives)
    assert not (adjacency + np.eye(len(nodes)))[sources, targets].any()
    assert len({frozenset(pair) for pair in zip(sources, targets, strict=True)}) == len(sources)


def test_tf_idf(cli):
    counts = scipy.sparse.load_npz("documents.npz")
    order = np.random.RandomState(0).permutation(counts.shape[0])
    train, test = map(np.sort, np.split(order, [round(0.8 * len(order))]))
    fitted = TfidfTransformer().fit(counts[train])

    cli("run tf_idf.yaml")
    for split, rows in {"train": train, "test": test}.items():
        assert_close(scipy.sparse.load_npz(f"out/tf_idf/{split}.npz"), fitted.transform(counts[rows]), np.float32)


def test_images(cli):
    given = np.load("photos.npz")
    order = np.random.RandomState(0).permutation(len(given["labels"]))
    train, test = map(np.sort, np.split(order, [round(0.75 * len(order))]))
    padded = np.pad(given["images"], [(0, 0), (1, 1), (1, 1), (0, 0)])
    scaled = (padded - padded[train].mean(axis=(0, 1, 2))) / padded[train].std(axis=(0, 1, 2))

    cli("run images.yaml")
    for split, rows in {"train": train, "test": test}.items():
        result = np.load(f"out/images/{split}.npz")
        assert_close(result["images"], scaled[rows].transpose(0, 3, 1, 2), np.float32)
        assert_close(result["labels"], np.eye(3)[given["labels"][rows]], np.float32)


def test_windows(cli):
    readings = np.stack([np.load(f"sensors/{number}.npy") for number in (1, 2, 3, 10)], axis=1)
    expected = np.stack([readings[start : start + 12] for start in range(0, len(readings) - 11, 4)])

    cli("run windows.yaml")
    np.testing.assert_array_equal(np.load("out/windows.npy"), expected, strict=True)


def test_single_cell(cli):
    scanpy = pytest.importorskip("scanpy")  # it trails the newest Python
    cells = scanpy.read_10x_mtx("tenx")
    counts = cells.X.toarray()
    has_genes = (counts > 0).sum(axis=1) >= 200
    is_alive = counts[:, cells.var_names.str.startswith("MT-")].sum(axis=1) / counts.sum(axis=1) < 0.2
    assert not has_genes.all() and not is_alive[has_genes].all()
    cells = cells[has_genes & is_alive].copy()
    cells.X = cells.X.toarray().astype(np.float64)
    scanpy.pp.filter_genes(cells, min_cells=3)
    cells.X *= np.median(totals := cells.X.sum(axis=1, keepdims=True)) / totals
    scanpy.pp.log1p(cells)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=2000)
    scanpy.pp.pca(cells, 50, dtype="float64")
    distances, nearest = NearestNeighbors(n_neighbors=14).fit(cells.obsm["X_pca"]).kneighbors()

    cli("run single_cell.yaml")
    result = anndata.read_h5ad("out/single_cell.h5ad")
    assert (list(result.obs_names), list(result.var_names)) == (list(cells.obs_names), list(cells.var_names))
    assert_close(result.X, cells.X, np.float64)
    assert list(result.var["highly_variable"]) == list(cells.var["highly_variable"])
    np.testing.assert_allclose(result.obsm["X_pca"], cells.obsm["X_pca"], atol=1e-4)
    np.testing.assert_allclose(np.take_along_axis(result.obsp["distances"].toarray(), nearest, 1), distances, 1e-4)


def test_pseudobulk(cli):
    cells = anndata.read_h5ad("raw_counts.h5ad")
    cells = cells[(cells.X.toarray() > 0).sum(axis=1) >= 15]

    cli("run pseudobulk.yaml")
    sums = anndata.read_h5ad("out/pseudobulk/sums.h5ad")
    assert list(sums.obs_names) == sorted(set(cells.obs["sample"]))
    for sample in sums.obs_names:
        own = cells[cells.obs["sample"] == sample].to_df()
        np.testing.assert_array_equal(sums[sample].X.toarray()[0], own.sum())
        pandas.testing.assert_frame_equal(anndata.read_h5ad(f"out/pseudobulk/samples/{sample}.h5ad").to_df(), own)


def test_embedding(cli):
    table, updates = np.load("graph.npz")["features"], np.load("updates.npz")
    trainable = updates["index"] < 5
    table[updates["index"][trainable]] = updates["rows"][trainable]

    cli("run embedding.yaml")
    np.testing.assert_array_equal(np.load("out/table.npy"), table, strict=True)


@pytest.mark.parametrize("name", ["folds", "clicks", "side_features", "sensor_windows", "single_cell"])
def test_a_job_is_short(name):
    assert len(Path(f"{name}.yaml").read_text().splitlines()) <= 15


def test_folds(cli):
    table = pandas.read_csv("patients.csv", na_values="?").rename_axis("row").reset_index()
    table.to_csv("numbered.csv", index=False, na_rep="?")
    cli("run folds.yaml --set table=numbered.csv")
    held_out = []
    for fold in range(5):
        parts = [np.load(f"out/folds/{fold}-{split}.npz") for split in ("train", "test")]
        train = table.iloc[parts[0]["row"]]
        age = table.age.fillna(train.age.median())
        expected = np.column_stack(
            [
                (age - age[train.index].mean()) / age[train.index].std(ddof=0),
                np.searchsorted(train.dose.quantile([0.25, 0.5, 0.75]), table.dose, side="right"),
                pandas.get_dummies(table.ward.fillna(train.ward.mode()[0])),
            ]
        )
        for part in parts:
            assert_close(part["x"], expected[part["row"]], np.float32)
            np.testing.assert_array_equal(part["recovered"], table.recovered[part["row"]])
        held_out += parts[1]["row"].tolist()
    assert sorted(held_out) == list(table.row)


def test_clicks(cli):
    names = ["C1", "C2", "C3"]
    days = [pandas.read_csv(f"clicks/day_{day}.tsv", sep="\t", dtype=dict.fromkeys(names, str)) for day in range(3)]
    train = pandas.concat(days[:2])
    kept = {name: train[name].value_counts().loc[lambda n: n >= 3].index.sort_values() for name in names}

    cli("run clicks.yaml")
    for split, table in (("train", train), ("test", days[2])):
        got = np.load(f"out/clicks/{split}.npz")
        assert_close(got["dense"], np.log1p(table[["I1", "I2"]].fillna(0)), np.float32)
        np.testing.assert_array_equal(got["ids"].T, [kept[name].get_indexer(table[name]) + 1 for name in names])
        np.testing.assert_array_equal(got["label"], table.label)
        assert got["C2_ids"][1:].tolist() == kept["C2"].tolist()


def test_side_features(cli):
    users = pandas.read_csv("users.csv")
    users = users.assign(age=users.age.fillna(users.age.median()))
    table = pandas.read_csv("ratings.csv").merge(users, "left", left_on="user", right_on="id")
    expected = np.column_stack([table.age, pandas.get_dummies(table.plan)])

    cli("run side_features.yaml")
    for split, rows in (("train", table.time < "2024-04-01"), ("test", table.time >= "2024-04-01")):
        got = np.load(f"out/side_features/{split}.npz")
        assert_close(got["user_features"][got["user"]], expected[rows], np.float32)
        np.testing.assert_array_equal(got["rating"], table.rating[rows])


@pytest.mark.parametrize("method", ["wrap", "best-fit"])
def test_packed_tokens(cli, method):
    documents = [[*ids.tolist(), 50256] for ids in pandas.read_parquet("tokens.parquet").input_ids]

    cli(f"run packed_tokens.yaml --set method={method}")
    for split, part in (("train", documents[:-10]), ("val", documents[-10:])):
        tokens, positions = to_matrices(pack_lists(part, method, 32), 32, 50256, np.uint16)
        got = np.load(f"out/packed_tokens/{split}.npz")
        np.testing.assert_array_equal(got["input_ids"], tokens, strict=True)
        np.testing.assert_array_equal(got["position_ids"], positions, strict=True)


def test_sensor_windows(cli):
    table = pandas.read_csv("readings.csv", parse_dates=["time"], index_col="time")
    hourly = table.groupby("sensor").value.resample("1h").mean().groupby("sensor").ffill()
    is_train = hourly.index.get_level_values("time") < "2024-03-04"
    scaled = (hourly - hourly[is_train].mean()) / hourly[is_train].std(ddof=0)

    cli("run sensor_windows.yaml")
    for split, part in (("train", scaled[is_train]), ("test", scaled[~is_train])):
        windows = [np.lib.stride_tricks.sliding_window_view(part[sensor], 6) for sensor in ("attic", "cellar")]
        assert_close(np.load(f"out/sensor_windows/{split}.npz")["value"], np.concatenate(windows), np.float64)


def test_histories(cli):
    table = pandas.read_csv("reviews.csv")
    while (rare := np.minimum(*(table.groupby(key)[key].transform("size") for key in ("user", "item"))) < 5).any():
        table = table[~rare]
    item_ids, numbers = np.unique(table["item"], return_inverse=True)
    lists = table.assign(item=numbers + 1).sort_values("time", kind="stable").groupby("user")["item"].agg(list)

    cli("run histories.yaml")
    data = np.load("out/histories.npz")
    assert data["user"].tolist() == lists.index.tolist()
    assert data["item_ids"][1:].tolist() == item_ids.tolist()
    assert data["item"].tolist() == [([0] * 20 + items[:-2])[-20:] for items in lists]
    assert np.column_stack([data["valid"], data["test"]]).tolist() == [items[-2:] for items in lists]
    for items, drawn in zip(lists, data["negatives"], strict=True):
        assert len(set(drawn) & set(range(1, len(item_ids) + 1)) - set(items)) == 100
