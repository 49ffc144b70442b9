"""The values of two arrays of one shape, side by side."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.engine.executors.entries import DuplicateMerger, sorted_entries
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.inspection.cells import Cells, stored_cells
from tensorprep.engine.sources.basic import drain
from tensorprep.model.dtypes import INT64_MAX
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Dense


class Paired(NamedTuple):
    left: Array
    right: Array
    position: Callable[[int], Shape]


def paired(left: Source, right: Source) -> Iterator[Paired]:
    """Of two sparse arrays, only the positions that either stores."""
    if 0 in left.shape:
        drain(left)
        drain(right)
        return iter(())
    if left.spec.sparse and right.spec.sparse:
        return _paired_entries(left, right)
    return _paired_rows(*(to_layout(source, "dense", DuplicateMerger(announce=False)) for source in (left, right)))


def _paired_rows(left: Source, right: Source) -> Iterator[Paired]:
    streams = [(each.values for each in stored_cells(source) if each.values.size) for source in (left, right)]
    first, second = (next(stream, None) for stream in streams)
    start, row_shape = 0, left.shape[1:]
    while first is not None and second is not None:
        count = min(len(first), len(second))
        rows = first[:count].reshape((-1, *row_shape) if left.shape else ())
        yield Paired(first[:count], second[:count], Cells(Dense(rows), start).position)
        start += count // math.prod(row_shape)
        first = first[count:] if len(first) > count else next(streams[0], None)
        second = second[count:] if len(second) > count else next(streams[1], None)


class _Keys:
    """One sortable key for each position: its flat index, or where that would overflow, its coordinates' bytes."""

    def __init__(self, shape: Shape, order: Sequence[int]) -> None:
        self.order, self._sizes = order, [shape[axis] for axis in order]
        self._flat = math.prod(shape) <= INT64_MAX

    def of(self, coords: Sequence[Array]) -> Array:
        ordered = [coords[axis] for axis in self.order]
        if self._flat:
            return np.ravel_multi_index(ordered, self._sizes)
        return np.stack(ordered, axis=1).astype(">i8").view(f"S{8 * len(ordered)}").ravel()

    def locator(self, keys: Array) -> Callable[[int], Shape]:
        def position(place: int) -> Shape:
            key = keys[place : place + 1]
            ordered = np.unravel_index(key[0], self._sizes) if self._flat else key.view(">i8")
            return tuple(int(ordered[self.order.index(axis)]) for axis in range(len(self.order)))

        return position


class _Side:
    """The sorted entries of one array that have been read and not yet paired."""

    def __init__(self, source: Source, keys: _Keys) -> None:
        entries = sorted_entries(source, keys.order, source.spec.rank, DuplicateMerger(announce=False))
        self._stream = ((keys.of(block.coords), block.data) for block in entries if len(block.data))
        self.keys = keys.of([np.zeros(0, np.int64)] * source.spec.rank)
        self._values = np.zeros(0, source.spec.dtype)

    def refill(self) -> bool:
        if not len(self.keys):
            self.keys, self._values = next(self._stream, (self.keys, self._values))
        return bool(len(self.keys))

    def take_through(self, last: Array) -> tuple[Array, Array]:
        count = int(self.keys.searchsorted(last, side="right"))
        taken = self.keys[:count], self._values[:count]
        self.keys, self._values = self.keys[count:], self._values[count:]
        return taken


def _paired_entries(left: Source, right: Source) -> Iterator[Paired]:
    by_columns = left.spec.layout == right.spec.layout == "csc"
    keys = _Keys(left.shape, [1, 0] if by_columns else list(range(left.spec.rank)))
    sides = _Side(left, keys), _Side(right, keys)
    while ends := [side.keys[-1] for side in sides if side.refill()]:
        (ours, first), (theirs, second) = (side.take_through(min(ends)) for side in sides)
        if not np.array_equal(ours, theirs):
            both = np.sort(np.concatenate([ours, theirs]), kind="stable")
            both = both[np.append(True, both[1:] != both[:-1])]
            ours, first, second = both, _spread(first, ours, both), _spread(second, theirs, both)
        yield Paired(first, second, keys.locator(ours))


def _spread(values: Array, keys: Array, among: Array) -> Array:
    result = np.zeros(len(among), values.dtype)
    result[among.searchsorted(keys)] = values
    return result
