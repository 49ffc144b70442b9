"""Exits with an error unless our output holds the peer's arrays: `python compare.py OURS PEER`."""

import sys
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
import scipy.sparse as sp

STEP = 1 << 24


def arrays(path: str) -> Mapping[str, np.ndarray]:
    if path.endswith(".shards"):
        return {"cells": summarize_cells(sorted(Path(path).iterdir()))}
    if path.endswith(".npy"):
        return {"x": np.load(path, mmap_mode="r")}
    if path.endswith(".safetensors"):
        from safetensors import deserialize

        return {name: np.frombuffer(each["data"], np.uint16) for name, each in deserialize(Path(path).read_bytes())}
    if path.endswith(".parquet"):
        import polars as pl

        return {column.name: column.to_numpy() for column in pl.read_parquet(path)}
    if path.endswith(".npz"):
        return np.load(path)
    file = h5py.File(path)
    if "uns/pca" in file:
        return {key: file[key] for key in ("X/data", "var/highly_variable", "uns/pca/variance")}
    x = file["X"]
    return parts_of(sp.csr_array(x[:])) if isinstance(x, h5py.Dataset) else x


def parts_of(matrix: sp.csr_array) -> dict[str, np.ndarray]:
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}


def summarize_cells(shards: list[Path]) -> np.ndarray:
    """Return a checksum of each cell, in the order of their names. Shuffles differ from tool to tool."""
    import anndata

    checksums = {}
    for cells in map(anndata.read_h5ad, shards):
        checksums |= zip(cells.obs_names, cells.X @ np.arange(cells.n_vars), strict=True)
    return np.array([checksums[name] for name in sorted(checksums)], np.int64)


if __name__ == "__main__":
    ours, peer = arrays(sys.argv[1]), arrays(sys.argv[2])
    for name in set(peer) - {"format", "_is_array"}:
        got, want = ours[name][:], peer[name][:]
        assert got.shape == want.shape, name
        got, want = got.ravel(), want.ravel()
        for start in range(0, len(want), STEP):
            piece = slice(start, start + STEP)
            if not np.array_equal(got[piece], want[piece]):
                tolerance = 1e-4 if want.dtype.kind == "f" else 0
                np.testing.assert_allclose(got[piece], want[piece], rtol=tolerance, atol=tolerance / 10, err_msg=name)
