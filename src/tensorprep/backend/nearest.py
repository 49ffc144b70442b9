"""Finding the few pairs that may be nearest, by a product with a bound on its error. Written for NumPy and CuPy.

A pair's score is one inner product, `[q, 1] . [row, offset]`. Up to a constant for each query, what the pair is ordered
by lies between `score - query's error` and `score + 2 x row's error + query's error`. So a product only rules pairs
out, and how it rounds never shows in a result.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorprep.backend import native
from tensorprep.backend.arrays import array_module, to_device_of, to_host
from tensorprep.backend.distances import Measure, Rows, scale_rows
from tensorprep.backend.segments import segment_lengths
from tensorprep.backend.sorting import stable_order
from tensorprep.model.dtypes import DType
from tensorprep.model.tensors import Array

_FLOAT64 = np.finfo(np.float64)


class Factor(NamedTuple):
    """One side of the product."""

    values: Rows
    """Dense ones have their 1 or their offset as a last column."""
    errors: Array
    offsets: Array | None = None
    """Of sparse rows."""


class Filter(NamedTuple):
    """Makes the factors. Cosine is l2 between unit vectors."""

    measure: Measure
    dtype: DType
    center: Array | None
    """Taken off dense rows once they are scaled, as the error grows with their squared length."""

    def prepare_rows(self, rows: Rows, surplus: Array) -> Factor:
        """The rows at `surplus` are ruled out for every query."""
        values, squares = self._transform(rows, unit=self.measure.metric == "cosine")
        is_dot = self.measure.metric == "dot"
        errors = self._relative_error(rows) * (np.sqrt(squares + self._underflow(rows)) if is_dot else squares)
        offsets = -errors if is_dot else squares - errors
        offsets[surplus] = np.inf
        if not isinstance(values, np.ndarray):
            return Factor(values, errors, offsets)
        return Factor(np.column_stack([values, offsets]), errors)

    def prepare_queries(self, queries: Rows) -> Factor:
        metric = self.measure.metric
        values, squares = self._transform(queries, unit=metric != "l2")
        errors = self._relative_error(queries) * squares * (metric != "dot") + self._underflow(queries)
        if metric == "cosine":  # for making unit vectors, and for the direct formula
            errors += 16 * (queries.shape[1] + 4) * float(_FLOAT64.eps)
        if metric == "l2":  # for a distance that is itself subnormal
            errors += float((self.measure.scale * _FLOAT64.smallest_subnormal) ** 2 / _FLOAT64.eps)
        values = values * (-1 if metric == "dot" else -2)
        if not isinstance(values, np.ndarray):
            return Factor(values.T.tocsr(), errors)  # SciPy would convert it for each tile
        return Factor(np.column_stack([values, np.ones_like(errors)]), errors)

    def _transform(self, rows: Rows, *, unit: bool) -> tuple[Rows, Array]:
        """Return the rows as they are multiplied, and their squared lengths."""
        rows = to_unit_length(rows, self.measure) if unit else rows * np.float64(self.measure.scale)
        if self.center is not None:
            rows -= self.center
        rows = rows.astype(self.dtype, copy=False)
        return rows, _squared_lengths(rows)

    def _relative_error(self, rows: Rows) -> float:
        """Return the error of a score, as a share of both squared lengths, or for dot of the row's length.

        With d columns and in units of epsilon: 2 for rounding the factors, d + 1 for a product in any order, d / 2 for
        the offset, and d + 4 for the direct sum. The rest covers the rounding of the bounds themselves.
        """
        return 4 * (rows.shape[1] + 4) * float(np.finfo(self.dtype).eps)

    def _underflow(self, rows: Rows) -> float:
        """Return what a score loses if subnormal terms are taken for zero, as on a GPU."""
        return 16 * (rows.shape[1] + 4) * float(np.finfo(self.dtype).tiny)


def to_unit_length(rows: Rows, measure: Measure) -> Rows:
    rows = measure.rescaled(rows.astype(np.float64, copy=False))
    lengths = np.sqrt(_squared_lengths(rows))
    return scale_rows(rows, 1 / np.where(lengths, lengths, 1))


def _squared_lengths(rows: Rows) -> Array:
    return np.einsum("ij,ij->i", rows, rows) if isinstance(rows, np.ndarray) else (rows * rows).sum(axis=1)


def find_center(sample: Array, measure: Measure) -> Array | None:
    """Return the median of some dense rows, which outliers do not move."""
    if measure.metric == "dot":
        return None
    scaled = to_unit_length(sample, measure) if measure.metric == "cosine" else sample * np.float64(measure.scale)
    return np.sort(scaled, axis=0)[len(scaled) // 2]


class Candidates(NamedTuple):
    """Pairs of a query and a row, on the host, with the bounds of each but for the query's error."""

    queries: Array
    rows: Array
    lower: Array
    upper: Array


class Shortlist:
    """A running top k for some queries: every pair so far that is not certain to have k better ones."""

    def __init__(self, errors: Array, k: int) -> None:
        """`errors` are those of the queries, on the device that will have the scores."""
        self._k, self._margins = k, 2 * errors
        self._limits = array_module(errors).full(len(errors), np.finfo(errors.dtype).max, errors.dtype)
        self._parts: list[Candidates] = []
        self._buffer = np.zeros(0, np.int64)
        self.size = 0

    def screen(self, scores: Array, errors: Array, first_row: int, most: int) -> Iterator[Candidates]:
        """Yield the candidates in a tile, which has a row for each query, at most `most` at a time."""
        xp, width = array_module(scores), scores.shape[1]
        places, offsets = self._find_within_limits(scores)
        if len(crowded := xp.flatnonzero(segment_lengths(offsets) > 4 * self._k)):
            self._tighten(crowded, xp.sort(scores[crowded] + 2 * errors)[:, self._k - 1])
            places, _ = self._find_within_limits(scores)
        for start in range(0, len(places), most):
            some = places[start : start + most]
            queries = some // width
            rows, lower = some - queries * width, scores.ravel()[some]
            yield Candidates(*map(to_host, (queries, rows + first_row, lower, lower + 2 * errors[rows])))

    def add(self, candidates: Candidates) -> None:
        self._parts.append(candidates)
        self.size += len(candidates.rows)

    def prune(self) -> None:
        """Lower each query's limit to its k-th best upper bound, and drop what lies beyond."""
        found = self.pop_all()
        order = np.argsort(found.upper)
        order = order[stable_order(found.queries[order])]
        counts = np.bincount(found.queries)
        full = np.flatnonzero(counts >= self._k)
        bounds = found.upper[order[(np.cumsum(counts) - counts)[full] + self._k - 1]]
        self._tighten(to_device_of(full, self._limits), to_device_of(bounds, self._limits))
        kept = np.flatnonzero(found.lower <= to_host(self._limits)[found.queries])
        self.add(Candidates(*(column[kept] for column in found)))

    def close(self, queries: Array) -> None:
        """Take no more candidates for these queries."""
        self._limits[to_device_of(queries, self._limits)] = -np.inf

    def pop_all(self) -> Candidates:
        parts, self._parts, self.size = self._parts, [], 0
        return Candidates(*map(np.concatenate, zip(*parts, strict=True)))

    def _find_within_limits(self, scores: Array) -> tuple[Array, Array]:
        """Return the flat positions of such scores, which last until the next call, and where each query's start."""
        if native.supports(scores) and scores.flags.c_contiguous:
            if len(self._buffer) < scores.size:
                self._buffer = np.empty(scores.size, np.int64)
            return native.find_at_most(scores, self._limits, self._buffer)
        xp, (count, width) = array_module(scores), scores.shape
        places = xp.flatnonzero(scores <= self._limits[:, None])
        return places, xp.searchsorted(places, xp.arange(count + 1, dtype=np.int64) * width)

    def _tighten(self, queries: Array, bounds: Array) -> None:
        xp = array_module(bounds)
        self._limits[queries] = xp.minimum(self._limits[queries], bounds + self._margins[queries])
