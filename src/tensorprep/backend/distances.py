"""Distances between pairs of rows, computed directly, on the host.

They are float64 sums from left to right, so they are the same for dense and sparse rows, however pairs are batched.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tensorprep.backend.segments import Term, repeat_segments, segment_ids, segment_sums
from tensorprep.model.tensors import Array, Block, Compressed

Metric: TypeAlias = Literal["l2", "cosine", "dot"]
Rows: TypeAlias = Any
"""A NumPy matrix, or a canonical `csr_array` of SciPy, which has the same operators."""
_TOP_EXPONENT = 40
"""Values are scaled up to 2^40. That leaves the most room below, while sums of squares still fit float32."""


def to_rows(block: Block) -> Rows:
    if not isinstance(block, Compressed):
        return block.data
    from scipy.sparse import csr_array

    return csr_array((block.data.astype(np.float64), block.indices, block.indptr), shape=block.shape)


def to_segments(rows: Rows) -> tuple[Array, Array]:
    """Return the stored values, and where each row starts among them."""
    if isinstance(rows, np.ndarray):
        return rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1]
    return rows.data, rows.indptr


def row_sums(rows: Rows, term: Term = "value") -> Array:
    return segment_sums(*to_segments(rows), term)


def scale_rows(rows: Rows, factors: Array) -> Rows:
    if isinstance(rows, np.ndarray):
        return rows * factors[:, None]
    return type(rows)((rows.data * repeat_segments(factors, rows.indptr), rows.indices, rows.indptr), shape=rows.shape)


def safe_scale(largest: Array) -> Array:
    """Return a power of two by which values up to `largest` can be multiplied, exactly, for their squares to fit."""
    return np.ldexp(1.0, np.minimum(_TOP_EXPONENT - np.frexp(largest)[1], 1000))


def row_scales(rows: Rows) -> Array:
    """Return the `safe_scale` of each row."""
    if isinstance(rows, np.ndarray):
        return safe_scale(np.abs(rows).max(axis=1))
    largest = np.zeros(rows.shape[0])
    np.maximum.at(largest, segment_ids(rows.indptr), np.abs(rows.data))
    return safe_scale(largest)


class Measure(NamedTuple):
    """A metric, fitted to the range of the data."""

    metric: Metric
    largest: float
    """The greatest magnitude among the rows and the queries."""
    wide: bool
    """Whether squares may leave the range of float64. Those of float32 and of integers cannot."""

    @property
    def scale(self) -> float:
        return float(safe_scale(self.largest))

    def keys(self, queries: Rows, rows: Rows) -> Array:
        """Return what each pair is ordered by: its distance, or a negative multiple of its inner product."""
        queries, rows = queries.astype(np.float64, copy=False), rows.astype(np.float64, copy=False)
        if self.metric == "l2":
            differences = queries - rows
            scales = row_scales(differences) if self.wide else 1
            return np.sqrt(row_sums(scale_rows(differences, scales) if self.wide else differences, "square")) / scales
        if self.metric == "dot":
            return -row_sums(self.rescaled(queries) * (rows * self.scale))
        queries, rows = self.rescaled(queries), self.rescaled(rows)
        products = row_sums(queries * rows)
        # For whole numbers this is one rounding of an exact ratio, so that equal angles tie.
        squares = products * products / (row_sums(queries, "square") * row_sums(rows, "square"))
        return 1 - np.copysign(np.sqrt(np.minimum(squares, 1)), products)

    def to_distances(self, keys: Array, queries: Rows) -> Array:
        """Return what is reported for the keys, which have a row for each query."""
        if self.metric != "dot":
            return keys
        scales = row_scales(queries.astype(np.float64)) if self.wide else np.ones(len(keys))
        exponents = np.frexp(scales)[1] + np.frexp(self.scale)[1] - 2
        return np.ldexp(0 - keys, -exponents[:, None])

    def rescaled(self, rows: Rows) -> Rows:
        """Return rows with the same directions, whose squares fit float64."""
        return scale_rows(rows, row_scales(rows)) if self.wide else rows


def find_surplus_copies(rows: Rows, most: int) -> Array:
    """Return the positions of rows that are equal to `most` earlier ones. It may miss some."""
    if isinstance(rows, np.ndarray):
        hashes = np.einsum("ij,j->i", rows, np.cos(np.arange(rows.shape[1], dtype=np.float32)))
    else:
        hashes = segment_sums(rows.data * np.cos(rows.indices), rows.indptr)
    ascending = np.sort(hashes)
    if not (ascending[most:] == ascending[:-most]).any():
        return np.zeros(0, np.int64)
    order = np.argsort(hashes, kind="stable")
    rows, places = rows[order], np.arange(len(order))
    is_first = np.append(True, (rows[1:] != rows[:-1]).sum(axis=1) > 0)
    return order[places - np.maximum.accumulate(places * is_first) >= most]
