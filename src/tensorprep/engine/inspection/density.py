"""An array of any size, pooled into a grid that can be drawn."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.engine.inspection.cells import stored_cells
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Dense
from tensorprep.model.wording import shape_text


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


def plane(shape: Shape) -> tuple[int, int]:
    """A vector is drawn as one row. Axes after the second are pooled."""
    if not shape or 0 in shape:
        raise UsageError(f"there is nothing to draw in an array of shape {shape_text(shape)}.")
    return (1, shape[0]) if len(shape) == 1 else (shape[0], shape[1])


def pooled(source: Source, most: tuple[int, int], *, pattern: bool) -> Grid:
    """At most that many rows and columns of tiles. Complex values count by their magnitude."""
    source.spec.require_numbers()
    shape = plane(source.shape)
    rows, columns = (_edges(size, min(size, limit)) for size, limit in zip(shape, most, strict=True))
    totals = _Totals(rows, columns, pattern)
    for block, start in stored_cells(source):
        if not block.data.size:
            continue
        if isinstance(block, Dense) and source.spec.rank > 1:
            totals.add_rows(block.data, start)
        else:
            entries = blocks.entries(block, start, source.shape)
            coords = entries.coords if source.spec.rank > 1 else (np.zeros(len(entries.data), int), *entries.coords)
            totals.add_entries(entries.data, coords[0], coords[1])
    sizes = np.outer(np.diff(rows).astype(float), np.diff(columns)) * float(math.prod(source.shape[2:]))
    with np.errstate(all="ignore"):
        means = totals.sums / (sizes - totals.skipped)
    # Repeated entries are counted as they come, which spares a sort.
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
        """What to add to which total."""
        if self._pattern:
            return [(self.sums, values != 0)]
        values = np.abs(values) if values.dtype.kind == "c" else values
        finite = np.isfinite(values)
        if finite.all():
            return [(self.sums, values)]
        return [(self.sums, np.where(finite, values, 0)), (self.skipped, ~finite)]
