"""Summaries of an array of any size: its statistics, and a grid of pooled values that can be drawn."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.engine.executors.entries import to_coo
from tensorprep.engine.inspection.cells import read_cells
from tensorprep.engine.sources.basic import host_blocks
from tensorprep.engine.sources.streams import has_long_rows, with_offsets
from tensorprep.model.dtypes import is_complex, is_float, is_inexact
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Dense
from tensorprep.model.wording import format_shape


class Statistics(NamedTuple):
    """The first four are of the finite values, zeros that are not stored included. Complex numbers have none."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    nonzero: int
    nan: int
    inf: int


class _Moments(NamedTuple):
    size: int = 0
    mean: float = 0.0
    std: float = 0.0

    def joined(self, other: _Moments) -> _Moments:
        """Return the moments of both samples, without a sum of squares, which would cancel or overflow."""
        size = self.size + other.size
        if not self.size or not other.size:
            return self if self.size else other
        ours, theirs = self.size / size, other.size / size
        apart = (other.mean / 2 - self.mean / 2) * (2 * math.sqrt(ours * theirs))
        std = math.hypot(self.std * math.sqrt(ours), other.std * math.sqrt(theirs), apart)
        return _Moments(size, self.mean * ours + other.mean * theirs, std)


def compute_statistics(source: Source) -> Statistics:
    """Return the statistics of an array of numbers."""
    moments, extremes = _Moments(), []
    seen = nonzero = nan = inf = 0
    for each in read_cells(source):
        values = each.values
        seen += len(values)
        nonzero += int(np.count_nonzero(values))
        if is_inexact(values.dtype) and not (finite := np.isfinite(values)).all():
            missing = int(np.count_nonzero(np.isnan(values)))
            nan, inf = nan + missing, inf + int(np.count_nonzero(~finite)) - missing
            values = values[finite]
        if len(values) and not is_complex(values.dtype):
            low, high = (_plain(value) for value in (values.min(), values.max()))
            extremes += [low, high]
            moments = moments.joined(_moments(values, max(high, -low)))
    if (zeros := math.prod(source.shape) - seen) and not is_complex(source.spec.dtype):
        extremes.append(_plain(source.spec.dtype.type(0)))
        moments = moments.joined(_Moments(zeros))
    if not extremes:
        return Statistics(None, None, None, None, nonzero, nan, inf)
    return Statistics(min(extremes), max(extremes), moments.mean, moments.std, nonzero, nan, inf)


def _plain(value: Array) -> float:
    return float(value) if is_float(value.dtype) else int(value)


def _moments(values: Array, largest: float) -> _Moments:
    scale = 1 if 1e-100 < largest < 1e100 or not largest else largest
    scaled = (values if scale == 1 else values / scale).astype(np.float64)
    mean = scaled.mean()
    scaled -= mean
    return _Moments(len(values), float(mean) * scale, math.sqrt(np.square(scaled, out=scaled).mean()) * scale)


class Grid(NamedTuple):
    values: Array
    """For each tile, the share of its values that are not zero, or their mean. NaN where none is finite."""
    shape: tuple[int, int]
    """The rows and columns that it covers."""
    pattern: bool

    @property
    def pooled(self) -> bool:
        return self.values.shape != self.shape

    @property
    def meaning(self) -> str:
        return "share of non-zeros" if self.pattern else "mean value" if self.pooled else "value"


def plane_shape(shape: Shape) -> tuple[int, int]:
    """Return the rows and columns to draw. A vector is one row. Axes after the second are pooled."""
    if not shape or 0 in shape:
        raise UsageError(f"there is nothing to draw in an array of shape {format_shape(shape)}.")
    return (1, shape[0]) if len(shape) == 1 else (shape[0], shape[1])


def pool_into_grid(source: Source, most: tuple[int, int], *, pattern: bool) -> Grid:
    """Return at most that many rows and columns of tiles. Complex values count by their magnitude."""
    source.spec.require_numbers()
    shape = plane_shape(source.shape)
    rows, columns = (_edges(size, min(size, limit)) for size, limit in zip(shape, most, strict=True))
    totals = _Totals(rows, columns, pattern)
    for start, block in with_offsets(host_blocks(to_coo(source) if has_long_rows(source.spec) else source)):
        if not block.data.size:
            continue
        if isinstance(block, Dense) and source.spec.rank > 1:
            totals.add_rows(block.data, start)
        else:
            entries = blocks.to_coo(block, start, source.shape)
            coords = entries.coords if source.spec.rank > 1 else (np.zeros(len(entries.data), int), *entries.coords)
            totals.add_entries(entries.data, coords[0], coords[1])
    sizes = np.outer(np.diff(rows).astype(float), np.diff(columns)) * float(math.prod(source.shape[2:]))
    with np.errstate(all="ignore"):
        means = totals.sums / (sizes - totals.skipped)
    # Duplicate entries are counted as they come, which spares a sort.
    return Grid(np.minimum(means, 1) if pattern else np.where(np.isfinite(means), means, np.nan), shape, pattern)


def _edges(size: int, tiles: int) -> Array:
    return np.array([size * tile // tiles for tile in range(tiles + 1)], np.int64)


def _tiles(edges: Array, ids: Array) -> Array:
    return edges.searchsorted(ids, side="right") - 1


class _Totals:
    def __init__(self, rows: Array, columns: Array, pattern: bool) -> None:
        self._rows, self._columns, self._pattern = rows, columns, pattern
        self.sums, self.skipped = np.zeros((2, len(rows) - 1, len(columns) - 1))

    def add_rows(self, values: Array, start: int) -> None:
        tiles = _tiles(self._rows, np.arange(start, start + len(values)))
        present, firsts = np.unique(tiles, return_index=True)
        for total, terms in self._terms(values.reshape(*values.shape[:2], -1)):
            by_column = np.add.reduceat(terms.sum(axis=2, dtype=np.float64), self._columns[:-1], axis=1)
            total[present] += np.add.reduceat(by_column, firsts, axis=0)

    def add_entries(self, values: Array, rows: Array, columns: Array) -> None:
        tiles = _tiles(self._rows, rows) * self.sums.shape[1] + _tiles(self._columns, columns)
        for total, terms in self._terms(values):
            np.add.at(total.reshape(-1), tiles, terms.astype(np.float64))

    def _terms(self, values: Array) -> list[tuple[Array, Array]]:
        """Return what to add to which total."""
        if self._pattern:
            return [(self.sums, values != 0)]
        values = np.abs(values) if is_complex(values.dtype) else values
        finite = np.isfinite(values)
        if finite.all():
            return [(self.sums, values)]
        return [(self.sums, np.where(finite, values, 0)), (self.skipped, ~finite)]
