"""The graphs that scanpy makes of each cell's nearest neighbours."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tensorprep.backend.distances import to_rows
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import ordered_map
from tensorprep.engine.sources.basic import Mapped, Streamed, host_blocks
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.cursor import zip_rows
from tensorprep.model.dtypes import FLOAT32, index_dtype
from tensorprep.model.source import Positions, Source, Span
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Compressed

_NARROWEST = 1e-3
"""UMAP's least width of a row's kernel, as a share of its mean distance."""
_BISECTIONS = 28


def to_distance_graph(ids: Source, distances: Source) -> Source:
    """Return a CSR matrix with each row's neighbours, nearest first, as scanpy expects. A duplicate's 0 is stored."""
    count, k = ids.shape

    def produce() -> Iterator[Block]:
        for _, (columns, values) in zip_rows([ids, distances]):
            indices, rows = columns.data.ravel().astype(index_dtype(count)), len(columns.data)
            yield Compressed(values.data.ravel(), indices, np.arange(rows + 1) * k, (rows, count))

    return Streamed(Spec("csr", (count, count), distances.spec.dtype, count * k), produce)


def to_connectivities(graph: Source, k: int) -> Source:
    """Return UMAP's weights A for a distance graph, made symmetric as A + A.T - A * A.T."""

    def weigh(block: Block, _: Positions) -> Block:
        return block.with_data(_find_weights(block.data.reshape(-1, k)).ravel())

    weights = Cached(to_layout(Mapped(graph, graph.spec.replace(dtype=FLOAT32), weigh), "csr"))
    flipped = to_layout(transpose(weights, (1, 0)), "csr")
    flipped_on_host = Streamed(flipped.spec, lambda: host_blocks(flipped))
    spec = Spec("csr", graph.shape, FLOAT32, canonical=True)
    return Streamed(spec, lambda: ordered_map(_unite, zip_rows([flipped_on_host, weights])))


def _find_weights(distances: Array) -> Array:
    """Return exp(-(d - r) / s), where r is a row's least distance above 0, and s makes it add up to log2(k + 1)."""
    k, farthest = distances.shape[1], distances[:, -1:].astype(np.float64)
    shares = distances / np.where(farthest > 0, farthest, 1)
    gaps = np.minimum(np.where(shares > 0, shares, 1).min(axis=1, keepdims=True) - shares, 0)
    # scanpy's mean includes the cell itself.
    low = _NARROWEST * np.maximum(shares.sum(axis=1, keepdims=True), 1) / (k + 1)
    high = np.full_like(low, 2)
    for _ in range(_BISECTIONS):
        middle = np.sqrt(low * high)
        is_too_wide = np.exp(gaps / middle).sum(axis=1, keepdims=True) >= math.log2(k + 1)
        low, high = np.where(is_too_wide, low, middle), np.where(is_too_wide, middle, high)
    return np.exp(gaps / high).astype(np.float32)


def _unite(item: tuple[Span, list[Block]]) -> Compressed:
    first, second = map(to_rows, item[1])
    union = first + second - first * second
    return Compressed(union.data.astype(np.float32), union.indices, union.indptr.astype(np.int64), union.shape)
