"""Makes one benchmark input without tensorprep: `python inputs.py NAME SCALE`, in the folder to fill."""

import os
import sys
from collections.abc import Callable

import h5py
import numpy as np
import scipy.io
import scipy.sparse as sp

WIDTH = 128
rng = np.random.default_rng(0)


def random_graph(scale: float) -> sp.coo_array:
    nodes, entries = int(2e6 * scale), int(2e7 * scale)
    coords = tuple(rng.integers(0, nodes, (2, entries), dtype=np.int32))
    return sp.coo_array((rng.random(entries, dtype=np.float32), coords), shape=(nodes, nodes))


def power_law_graph(scale: float) -> sp.coo_array:
    """A tenth of the entries are in the first row."""
    graph = random_graph(scale)
    graph.row = (graph.shape[0] * rng.random(graph.nnz) ** 6.3).astype(np.int32)
    return graph


def with_int64_indices(graph: sp.coo_array) -> sp.coo_array:
    graph.coords = tuple(coord.astype(np.int64) for coord in graph.coords)
    return graph


def counts(cells: int) -> sp.csr_array:
    per_cell, gap = 1000, 30
    genes = rng.integers(0, gap, (cells, per_cell), dtype=np.int32) + np.arange(per_cell, dtype=np.int32) * gap
    values = rng.geometric(0.5, genes.size).astype(np.float32)
    indptr = np.arange(cells + 1, dtype=np.int32) * per_cell
    return sp.csr_array((values, genes.ravel(), indptr), shape=(cells, per_cell * gap))


def table(scale: float) -> np.ndarray:
    return rng.standard_normal((int(1e6 * scale), WIDTH), dtype=np.float32)


def write_cells(path: str, scale: float) -> None:
    matrix = counts(int(4e4 * scale))
    with h5py.File(path, "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": matrix.shape})
        for name in ("data", "indices", "indptr"):
            group.create_dataset(name, data=getattr(matrix, name), compression="gzip")


def write_images(path: str, scale: float) -> None:
    images = rng.integers(0, 32, (int(5e4 * scale), 32, 32, 3), dtype=np.uint8)
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=images, chunks=(64, 32, 32, 3), compression="gzip", compression_opts=1)


def write_updates(path: str, scale: float) -> None:
    rows = int(1e6 * scale)
    np.savez(path, index=rng.choice(rows, rows // 20, replace=False), rows=table(scale / 20))


def write_cell_updates(path: str, scale: float) -> None:
    cells = int(4e4 * scale)
    sp.save_npz(path, counts(cells // 20), compressed=False)
    np.save("cell-index.npy", rng.choice(cells, cells // 20, replace=False))


def write_sparse_table(path: str, scale: float) -> None:
    values = table(scale)
    values[values < 1.28] = 0
    np.savez(path, x=values)


def popular_ids(count: int, among: int) -> np.ndarray:
    """A few ids take most of the draws."""
    return (among * rng.random(count) ** 5).astype(np.int64)


def write_ratings(path: str, scale: float) -> None:
    import polars as pl

    with open(path, "wb") as file:
        for part in range(int(10 * scale)):
            rows = 1_000_000
            columns = {"user": 3 * rng.integers(0, int(3e5 * scale), rows), "item": 7 * popular_ids(rows, 80_000)}
            table = pl.DataFrame(
                columns | {"rating": rng.integers(1, 11, rows) / 2, "time": rng.integers(1e9, 2e9, rows)}
            )
            if "text" in path:
                table = table.with_columns(user=pl.format("user{}", "user"), item=pl.format("SKU{}", "item"))
            table.write_csv(file, include_header=not part)


def write_parquet(path: str, scale: float) -> None:
    import polars as pl

    write_ratings(f"{path}.csv", scale)
    pl.scan_csv(f"{path}.csv").sink_parquet(path, compression="snappy")
    os.remove(f"{path}.csv")


def write_anndata(path: str, scale: float) -> None:
    import anndata

    cells = int(4e4 * scale)
    samples = [f"donor{number:02d}" for number in rng.integers(0, 12, cells)]
    anndata.AnnData(sp.csr_matrix(counts(cells)), {"sample": samples}).write_h5ad(path)


def write_tissue(path: str, scale: float) -> None:
    """Cells of 60 types, in each of which a twentieth of the genes has another rate. So components mean something."""
    import anndata

    types, genes = 60, 20_000
    rates = rng.lognormal(-3.4, 1.2, genes) * rng.lognormal(0, 1.5 * (rng.random((types, genes)) < 0.05))
    shares = 0.95 ** np.arange(types)
    kinds = rng.choice(types, (int(100 * scale), 500), p=shares / shares.sum())
    parts = [sp.csr_matrix(rng.poisson(rates[some]), dtype=np.float32) for some in kinds]
    anndata.AnnData(sp.vstack(parts)).write_h5ad(path)


def edge_list(scale: float) -> np.ndarray:
    nodes, edges = int(1e6 * scale), int(1e7 * scale)
    return np.stack([rng.integers(0, nodes, edges), popular_ids(edges, nodes)])


def transition_matrix(scale: float) -> sp.csr_array:
    ends, nodes = edge_list(2 * scale).astype(np.int32) // 2, int(1e6 * scale)
    return sp.csr_array((np.full(ends.shape[1], 0.05, np.float32), tuple(ends)), (nodes, nodes))


def photos(count: float) -> np.ndarray:
    return rng.integers(0, 256, (int(count), 64, 64, 3), np.uint8) >> np.arange(3, dtype=np.uint8)


def write_checkpoint(path: str, scale: float) -> None:
    from safetensors.numpy import save_file

    save_file(
        {f"layer.{n}.weight": rng.standard_normal((2048, 1024), np.float32) for n in range(int(64 * scale))}, path
    )


def write_svmlight(path: str, scale: float) -> None:
    from sklearn.datasets import dump_svmlight_file

    matrix = counts(int(1e4 * scale)) / 8
    dump_svmlight_file(matrix, rng.integers(0, 9, matrix.shape[0]), path, zero_based=False)


def write_zarr(path: str, scale: float) -> None:
    import zarr

    zarr.create_array(path, data=table(scale).round(1), chunks=(8192, WIDTH))


def stored(make: Callable[[float], sp.sparray]) -> Callable[[str, float], None]:
    return lambda path, scale: sp.save_npz(path, make(scale), compressed=False)


WRITERS: dict[str, Callable[[str, float], None]] = {
    "ratings.csv": write_ratings,
    "ratings-text.csv": write_ratings,
    "ratings.parquet": write_parquet,
    "wide.npy": lambda path, scale: np.save(path, table(scale).reshape(-1, 2 * WIDTH)),
    "cells.h5ad": write_anndata,
    "tissue.h5ad": write_tissue,
    "edges.npy": lambda path, scale: np.save(path, edge_list(scale)),
    "adjacency.npz": stored(transition_matrix),
    "features.npy": lambda path, scale: np.save(path, rng.standard_normal((int(1e6 * scale), 64), np.float32)),
    "vectors.npy": lambda path, scale: np.save(path, rng.standard_normal((int(2e5 * scale), 64), np.float32)),
    "queries.npy": lambda path, _: np.save(path, rng.spawn(1)[0].standard_normal((10_000, 64), np.float32)),
    "train-images.npy": lambda path, scale: np.save(path, photos(2e4 * scale)),
    "test-images.npy": lambda path, scale: np.save(path, photos(1e4 * scale)),
    "model.safetensors": write_checkpoint,
    "counts.svm": write_svmlight,
    "table.zarr": write_zarr,
    "counts.mtx": lambda path, scale: scipy.io.mmwrite(path, counts(int(2e4 * scale)).astype(np.int64)),
    "coo.npz": stored(random_graph),
    "coo-deflated.npz": lambda path, scale: sp.save_npz(path, random_graph(scale)),
    "coo-skewed.npz": stored(power_law_graph),
    "coo-sorted.npz": stored(lambda scale: random_graph(scale).tocsr().tocoo()),
    "coo-as-csr.npz": stored(lambda scale: random_graph(scale).tocsr()),
    "coo-int64.npz": stored(lambda scale: with_int64_indices(random_graph(scale))),
    "counts.npz": stored(lambda scale: counts(int(4e4 * scale))),
    "cell-updates.npz": write_cell_updates,
    "cells.h5": write_cells,
    "dense.npz": lambda path, scale: np.savez(path, x=table(scale)),
    "mostly-zero.npz": write_sparse_table,
    "updates.npz": write_updates,
    "images.h5": write_images,
    "picks.npy": lambda path, scale: np.save(path, rng.integers(0, int(5e4 * scale), int(1e4 * scale))),
}

if __name__ == "__main__":
    WRITERS[sys.argv[1]](sys.argv[1], float(sys.argv[2]))
