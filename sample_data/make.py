"""Makes the sample files in this folder, or in the one named: `python make.py [FOLDER]`. All values are made up."""

import gzip
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
import scipy.sparse

NODES, FEATURES = 30, 8
USERS, ITEMS = 30, 40
IMAGES, CLASSES = 100, 4
CELLS, GENES = 40, 25


def ratings(folder, rng):
    """Stars by user and item, in no order. One user rated an item twice."""
    users, items = np.divmod(rng.choice(USERS * ITEMS, 150, replace=False), ITEMS)
    stars = rng.integers(1, 6, 150).astype(np.float32)
    users[-1], items[-1] = users[0], items[0]
    stars[[0, -1]] = 4, 5
    scipy.sparse.save_npz(folder / "ratings.npz", scipy.sparse.coo_array((stars, (users, items)), (USERS, ITEMS)))


def graph(folder, rng):
    """A directed graph with one self loop, whose last node has no edges."""
    linked = NODES - 1
    edges = np.column_stack(np.divmod(rng.choice(linked * linked, 80, replace=False), linked))
    edges = np.vstack([edges[edges[:, 0] != edges[:, 1]], [3, 3]])
    features = rng.standard_normal((NODES, FEATURES), np.float32)
    np.savez(folder / "graph.npz", edges=edges, features=features, labels=rng.integers(0, 3, NODES))
    adjacency = scipy.sparse.csr_array((np.ones(len(edges), np.float32), edges.T), (NODES, NODES))
    scipy.sparse.save_npz(folder / "adjacency.npz", adjacency)


def updates(folder, rng):
    """New values for some rows of the graph's features."""
    index = np.array([7, 0, 12, 4, 2])
    np.savez(folder / "updates.npz", index=index, rows=rng.standard_normal((len(index), FEATURES), np.float32))


def images(folder, rng):
    """Noisy pictures with a bright band whose position is the label."""
    labels = rng.integers(0, CLASSES, IMAGES)
    pixels = rng.integers(0, 64, (IMAGES, 8, 8), np.uint8)
    pixels[np.arange(IMAGES), 2 * labels] += 190
    np.savez(folder / "images.npz", images=pixels, labels=labels, weights=rng.uniform(0.5, 1.5, IMAGES))


def events(folder, rng):
    """Clicks over four weeks, with raw ids and the day of each. Some pairs recur."""
    users = rng.choice(np.arange(100_000, 999_999), USERS, replace=False)
    items = rng.choice(np.arange(5_000, 9_999), ITEMS, replace=False)
    np.savez(
        folder / "events.npz",
        user=rng.permutation(np.resize(users, 200)),
        item=rng.permutation(np.resize(items, 200)),
        time=np.sort(np.resize(np.arange(28), 200)),
    )


def cells(folder, rng):
    """Counts by cell and gene. Three cells have almost none, and one has none."""
    counts = rng.poisson(rng.gamma(0.6, 3, GENES), (CELLS, GENES)).astype(np.int32)
    counts[[5, 17, 22, 31]] = 0
    counts[[5, 17, 31], [3, 8, 20]] = 1, 2, 1
    matrix = scipy.sparse.csr_array(counts)
    with h5py.File(folder / "cells.h5ad", "w") as file:
        encoded(file, "anndata", "0.1.0")
        x = encoded(file.create_group("X"), "csr_matrix", "0.1.0", shape=matrix.shape)
        x.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
        obs = table(file, "obs", [f"cell{number:02d}" for number in range(CELLS)], ["cell_type"])
        cell_type = encoded(obs.create_group("cell_type"), "categorical", "0.2.0", ordered=False)
        strings(cell_type, "categories", ["B", "NK", "T"])
        encoded(cell_type.create_dataset("codes", data=rng.integers(0, 3, CELLS, np.int8)), "array", "0.2.0")
        var = table(file, "var", [f"gene{number:02d}" for number in range(GENES)], ["mito"])
        encoded(var.create_dataset("mito", data=np.arange(GENES) < 3), "array", "0.2.0")


def encoded(node, kind, version, **attributes):
    node.attrs.update({"encoding-type": kind, "encoding-version": version, **attributes})
    return node


def strings(group, name, values):
    encoded(group.create_dataset(name, data=values, dtype=h5py.string_dtype()), "string-array", "0.2.0")


def table(file, name, index, columns):
    group = encoded(file.create_group(name), "dataframe", "0.2.0", _index="_index")
    group.attrs["column-order"] = np.array(columns, h5py.string_dtype())
    strings(group, "_index", index)
    return group


def ratings_table(folder, rng):
    """Half stars with the day of each, as a site would export them. Items have text ids."""
    users = rng.choice(np.arange(100_000, 999_999), USERS, replace=False)
    items = [f"{number:05d}" for number in rng.choice(30_000, ITEMS, replace=False)]
    popularity = np.outer(rng.uniform(0.1, 1, USERS), rng.uniform(0.05, 1, ITEMS)).ravel()
    pairs = rng.choice(USERS * ITEMS, 600, replace=False, p=popularity / popularity.sum())
    days = np.datetime64("2024-01-01") + np.sort(rng.integers(0, 120, len(pairs)))
    rows = zip(*np.divmod(pairs, ITEMS), rng.integers(1, 11, len(pairs)) / 2, days, strict=True)
    lines = [f"{users[user]},B{items[item]},{stars},{day}" for user, item, stars, day in rows]
    (folder / "ratings.csv").write_text("\n".join(["user,item,rating,time", *lines, ""]))


def node_splits(folder, rng):
    """Ids of the graph's nodes for training and testing. The node without edges is among them."""
    order = rng.permutation(NODES)
    np.savez(folder / "node_splits.npz", train_idx=order[:20], test_idx=order[20:])


def documents(folder, rng):
    """Word counts by document. A few words are common, and most are rare."""
    counts = rng.poisson(3 / np.arange(1, 81), (60, 80)).astype(np.int32)
    scipy.sparse.save_npz(folder / "documents.npz", scipy.sparse.csr_array(counts))


def photos(folder, rng):
    """Colour pictures, channels last, whose brightest channel is the label."""
    labels = rng.integers(0, 3, 40)
    pixels = rng.integers(0, (60, 90, 120), (40, 6, 6, 3), np.uint8)
    pixels[np.arange(40), :, :, labels] += 130
    np.savez(folder / "photos.npz", images=pixels, labels=labels)


def sensors(folder, rng):
    """A file for each sensor, with two readings an hour over two days."""
    (folder / "sensors").mkdir(exist_ok=True)
    for number in (1, 2, 3, 10):
        np.save(folder / "sensors" / f"{number}.npy", rng.standard_normal((48, 2), np.float32).cumsum(axis=0))


def raw_counts(folder, rng):
    """Counts from three samples, with mitochondrial genes, some dying cells and some nearly empty ones."""
    names = [f"MT-{number}" for number in range(4)] + [f"GENE{number}" for number in range(76)]
    rates = rng.gamma(0.5, 2, len(names)) * rng.gamma(2, 0.5, (90, len(names)))
    rates[::11, :4] = 15
    rates[5::17] /= 20
    matrix = scipy.sparse.csr_array(rng.poisson(rates).astype(np.float32))
    with h5py.File(folder / "raw_counts.h5ad", "w") as file:
        encoded(file, "anndata", "0.1.0")
        x = encoded(file.create_group("X"), "csr_matrix", "0.1.0", shape=matrix.shape)
        x.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
        obs = table(file, "obs", [f"cell{number:02d}" for number in range(len(rates))], ["sample"])
        strings(obs, "sample", rng.choice(["donor1", "donor2", "donor3"], len(rates)).tolist())
        table(file, "var", names, [])


def write_table(path, columns, delimiter=","):
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(delimiter.join(map(str, row)) + "\n" for row in rows))


def with_gaps(values, rng, mark=""):
    return np.where(rng.random(len(values)) < 0.15, mark, np.asarray(values, str))


def patients(folder, rng):
    """A plain table, with question marks for what is not known."""
    columns = {
        "age": with_gaps(rng.integers(18, 90, 80), rng, "?"),
        "dose": rng.lognormal(2, 1, 80).round(1),
        "ward": with_gaps(rng.choice(["east", "north", "west"], 80), rng, "?"),
        "recovered": (rng.random(80) < 0.7).astype(int),
    }
    write_table(folder / "patients.csv", columns)


def clicks(folder, rng):
    """Three days of a click log: a label, counts, and hashed categories."""
    (folder / "clicks").mkdir(exist_ok=True)
    hashes = np.array([f"{value:08x}" for value in rng.integers(2**32, size=30)])
    for day in range(3):
        counts = {f"I{number}": with_gaps(rng.geometric(0.2, 50) - 1, rng) for number in (1, 2)}
        categories = {f"C{number}": with_gaps(hashes[rng.zipf(1.4, 50) % 30], rng) for number in (1, 2, 3)}
        write_table(
            folder / "clicks" / f"day_{day}.tsv", {"label": rng.integers(0, 2, 50), **counts, **categories}, "\t"
        )


def users(folder, rng):
    """What is known of the users of ratings.csv, in another order."""
    ids = rng.permutation(np.unique(np.loadtxt(folder / "ratings.csv", int, delimiter=",", skiprows=1, usecols=0)))
    ages, plans = with_gaps(rng.integers(18, 70, len(ids)), rng), rng.choice(["family", "free", "solo"], len(ids))
    write_table(folder / "users.csv", {"id": ids, "age": ages, "plan": plans})


def readings(folder, rng):
    """Two sensors that report at odd times over four days."""
    minutes = np.sort(rng.choice(4 * 24 * 60, 240, replace=False))
    times = np.datetime64("2024-03-01T00:00") + minutes.astype("timedelta64[m]")
    values = (20 + 5 * np.sin(minutes / 229) + rng.standard_normal(240)).round(2)
    write_table(
        folder / "readings.csv", {"sensor": rng.choice(["attic", "cellar"], 240), "time": times, "value": values}
    )


def monthly(folder, rng):
    """Two years of temperatures on a small grid, in a netCDF file for each month."""
    (folder / "monthly").mkdir(exist_ok=True)
    for month in np.arange("2022-01", "2024-01", dtype="datetime64[M]"):
        season = 8 * np.cos(month.astype(int) * np.pi / 6)
        variables = {
            "time": (("time",), np.array([0.0, 10, 20]), f"days since {month}-01"),
            "lat": (("lat",), np.array([45.0, 50]), "degrees_north"),
            "lon": (("lon",), np.array([0.0, 5, 10]), "degrees_east"),
            "tas": (("time", "lat", "lon"), rng.normal(284 - season, 2, (3, 2, 3)).astype(np.float32), "K"),
        }
        with scipy.io.netcdf_file(folder / "monthly" / f"{month}.nc", "w") as file:
            for name, (dims, values, units) in variables.items():
                if dims == (name,):
                    file.createDimension(name, len(values))
                variable = file.createVariable(name, values.dtype, dims)
                variable[:], variable.units = values, units


def tokens(folder, rng):
    """Documents as a tokenizer leaves them. Its vocabulary ends with the end-of-text token, 50256."""
    documents = [rng.integers(0, 50256, length) for length in rng.geometric(1 / 40, 60)]
    lists = pa.array(documents, pa.list_(pa.int32()))
    pq.write_table(pa.table({"id": np.arange(len(documents)), "input_ids": lists}), folder / "tokens.parquet")


def reviews(folder, rng):
    """Enough items for each user to lack a hundred, and many reviews on one day."""
    seen = [rng.choice(170, count, replace=False) for count in rng.integers(2, 36, 70)]
    order = rng.permutation(sum(map(len, seen)))
    users, items = np.repeat(np.arange(len(seen)), list(map(len, seen)))[order], np.concatenate(seen)[order]
    columns = {"user": users + 1, "item": [f"B{item:03d}" for item in items], "rating": rng.integers(1, 6, len(order))}
    write_table(
        folder / "reviews.csv", columns | {"time": np.datetime64("2024-01-01") + rng.integers(0, 40, len(order))}
    )


def tenx(folder, rng):
    """Cell Ranger's folder for three kinds of cell. Some are dying or nearly empty, and two genes share a symbol."""
    names = [f"MT-{number}" for number in range(10)] + [f"GENE{number}" for number in range(2289)] + ["GENE0"]
    profiles = rng.lognormal(-2.0, 0.8, len(names)) * rng.lognormal(0, 0.7, (3, len(names)))
    rates = profiles[np.arange(90) % 3] * rng.gamma(20, 0.05, (90, 1))
    rates[:, :10] = 2
    rates[::13, :10] = 15
    rates[5::17] /= 10
    counts = rng.poisson(rates)
    cells, genes = counts.nonzero()
    files = {
        "barcodes.tsv": ["".join(rng.choice(list("ACGT"), 16)) + "-1" for _ in counts],
        "features.tsv": [f"ID{number:05d}\t{name}\tGene Expression" for number, name in enumerate(names)],
        "matrix.mtx": [
            "%%MatrixMarket matrix coordinate integer general",
            f"{len(names)} {len(counts)} {len(cells)}",
            *(f"{gene + 1} {cell + 1} {counts[cell, gene]}" for cell, gene in zip(cells, genes, strict=True)),
        ],
    }
    (folder / "tenx").mkdir(exist_ok=True)
    for name, lines in files.items():
        (folder / "tenx" / f"{name}.gz").write_bytes(gzip.compress("\n".join([*lines, ""]).encode(), mtime=0))


if __name__ == "__main__":
    target = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    makers = [ratings, graph, updates, images, events, cells, ratings_table]
    makers += [node_splits, documents, photos, sensors, raw_counts, patients, clicks, users, readings, monthly]
    makers += [tokens, reviews, tenx]
    for seed, make in enumerate(makers):
        make(target, np.random.default_rng(seed))
