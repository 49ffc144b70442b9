"""Summaries of an array of any size: its statistics, its categories, a histogram, and a grid of pooled values."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.engine.executors.entries import to_coo
from tensorprep.engine.executors.groups import find_groups
from tensorprep.engine.executors.select import select
from tensorprep.engine.inspection.cells import list_lengths, read_cells, split_gaps
from tensorprep.engine.sources.basic import host_blocks, load_values
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.streams import has_long_rows, with_offsets
from tensorprep.model.dtypes import (
    VALUE,
    is_complex,
    is_float,
    is_inexact,
    is_masked,
    is_real,
    is_temporal,
    value_dtype,
)
from tensorprep.model.errors import UsageError
from tensorprep.model.missing import fill_missing, missing_mask, null_mask
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Dense
from tensorprep.model.text import to_text
from tensorprep.model.wording import format_shape


class Statistics(NamedTuple):
    """The first four are of the finite values, zeros that are not stored included. Complex numbers have none."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    nonzero: int
    nan: int
    """Missing values count too, as they do for `isnan`."""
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
        if source.spec.nullable and (gaps := null_mask(values)).any():
            values, nan = values[~gaps], nan + int(np.count_nonzero(gaps))
        values = values[VALUE] if is_masked(values.dtype) else values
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


def count_missing(source: Source) -> int:
    """Return how many values are missing. NaN is, unless the array tells it from a gap or can have none."""
    if not (source.spec.nullable or is_temporal(source.spec.dtype)):
        return 0
    return sum(int(np.count_nonzero(null_mask(each.values))) for each in read_cells(source))


class TimeRange(NamedTuple):
    min: str | None
    max: str | None


def find_time_range(source: Source) -> TimeRange:
    extremes: list[Array] = []
    for each in read_cells(source):
        if len(times := each.values[~np.isnat(each.values)]):
            candidates = [*extremes, times.min(), times.max()]
            extremes = [min(candidates), max(candidates)]
    return TimeRange(*map(str, extremes)) if extremes else TimeRange(None, None)


class ListLengths(NamedTuple):
    missing: int
    shortest: float | None
    longest: float | None
    mean: float | None


def measure_lists(lists: Source) -> ListLengths:
    lengths = compute_statistics(list_lengths(lists))
    return ListLengths(lengths.nan, lengths.min, lengths.max, lengths.mean)


class CategoryCounts(NamedTuple):
    distinct: int
    """The values that occur, not counting a missing one."""
    missing: int
    commonest: list[dict[str, str | int]]
    """Each has a `value` and its `count`. Equally common ones are in sorted order, or a categorical's own."""


def count_categories(source: Source, most: int = 10) -> CategoryCounts:
    groups = find_groups(flatten(source), "the codes of its values")
    counts, missing = groups.counts(), 0
    if missing_mask(load_values(select(groups.names, range(groups.size)[-1:]))).any():
        counts, missing = counts[:-1], int(counts[-1])
    order = np.argsort(-counts, kind="stable")[:most]
    names = to_text(fill_missing(load_values(select(groups.names, order))))
    commonest = [{"value": name, "count": int(count)} for name, count in zip(names, counts[order], strict=True)]
    return CategoryCounts(len(counts), missing, commonest)


class Histogram(NamedTuple):
    counts: list[int]
    edges: list[float]
    """One more than the bins, each of which includes its lower edge. Of floats, the last includes both."""
    not_finite: int

    @property
    def of_integers(self) -> bool:
        return isinstance(self.edges[0], int)


def compute_histogram(source: Source, most_bins: int) -> Histogram:
    """Count the finite values in equal bins over their range, zeros that are not stored included.

    Each bin of integers holds equally many whole numbers.
    """
    dtype = value_dtype(source.spec.dtype)
    if not is_real(dtype):
        raise UsageError(f"a histogram needs real numbers, not {source.spec}.", hint="Try info --stats.")
    summary = compute_statistics(source)
    if summary.min is None or summary.max is None:
        raise UsageError("there is no finite value to count.")
    edges = _bin_edges(summary.min, summary.max, most_bins)
    inner = np.array(edges[1:-1], np.float64 if is_float(dtype) else dtype)
    counts, zeros = np.zeros(len(edges) - 1, np.int64), math.prod(source.shape)
    for each in read_cells(source):
        values, gaps = split_gaps(each.values)
        finite = values[np.isfinite(values) & ~gaps]
        counts += np.bincount(inner.searchsorted(finite, side="right"), minlength=len(counts))
        zeros -= len(each.values)
    totals = counts.tolist()  # a sparse array may leave out more zeros than int64 can count
    totals[np.count_nonzero(inner <= 0)] += zeros
    return Histogram(totals, edges, summary.nan + summary.inf)


def _bin_edges(low: float, high: float, most_bins: int) -> list[float]:
    if isinstance(low, int) and isinstance(high, int):
        width = (high - low) // most_bins + 1
        return list(range(low, high + width + 1, width))
    if low == high:
        return [low, high]
    return (np.linspace(low / 2, high / 2, most_bins + 1) * 2).tolist()  # halved, so that the range cannot overflow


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
        if self.pattern:
            return "share of non-zeros"
        return "mean value" if self.pooled else "value"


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
