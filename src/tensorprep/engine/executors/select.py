"""The selection executor: positions along any axis of any layout, pushed down to the reader where it can be."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from functools import cached_property

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import DeviceCache, array_module, on_host, to_device_of, to_host
from tensorprep.backend.compressed import can_slice_columns, select_columns, slice_columns
from tensorprep.backend.coordinates import Locator
from tensorprep.engine.executors.entries import KEEP, DuplicateMerger, to_canonical
from tensorprep.engine.executors.reorder import Reordered
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import Mapped, SelectedRows, Streamed
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.long_lists import SpannedLists
from tensorprep.engine.sources.long_rows import select_long_rows, split_rows, stack_rows
from tensorprep.engine.sources.positions import compose, is_increasing
from tensorprep.engine.sources.streams import has_long_rows
from tensorprep.engine.sources.text import Utf8Column
from tensorprep.model.dtypes import INT32_MAX, index_dtype
from tensorprep.model.source import Positions, Source, all_as, first_position, positions_to_array
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Block, Compressed, Coo, Dense, Ragged, RowSparse


def select(source: Source, positions: Positions, axis: int = 0) -> Source:
    """Return `np.take(source, positions, axis)` in the same layout. The positions must be in range."""
    if isinstance(positions, range) and len(positions) < 2:
        positions = range(positions.start, positions.start + len(positions))
    in_order = is_increasing(positions)
    if in_order and len(positions) == source.shape[axis]:
        return source
    if isinstance(source, Utf8Column):
        return source.with_byte_rows(select(source.byte_rows, positions))
    if source.spec.ragged and (spans := source.long_lists()):
        return SpannedLists(spans.select(positions))
    spec = source.spec.with_size(axis, len(positions))
    if has_long_rows(source.spec) or has_long_rows(spec):
        return _select_from_long_rows(source, spec, positions, axis)
    if axis != spec.major:
        spec = spec.replace(canonical=spec.canonical and in_order)
    if earlier := _try_select_earlier(source, positions, axis, spec):
        return earlier
    if axis == spec.major:
        return SelectedRows(source, positions) if in_order else Reordered(source, positions)
    if spec.layout == "row_sparse" and axis == 0 and not in_order:
        return _reorder_stored_rows(source, spec, positions)
    result = _select_within_blocks(source, spec, positions, axis)
    return to_canonical(result, DuplicateMerger(KEEP)) if spec.layout in ("csr", "csc") and not in_order else result


def _try_select_earlier(source: Source, positions: Positions, axis: int, spec: Spec) -> Source | None:
    """Return the selection as made from the source's inputs. It has `spec`, so that no later step can tell."""
    earlier = source.select_earlier(select, positions, axis) if len(positions) else None
    if earlier is None:
        return None
    earlier = copy(earlier)
    earlier.spec, earlier.stored_as, earlier.id_count = spec, None, None
    return earlier


def _select_within_blocks(source: Source, spec: Spec, chosen: Positions, chosen_axis: int) -> Source:
    def reselect(positions: Positions, axis: int) -> Source | None:
        can_merge = axis == chosen_axis and is_increasing(chosen) and is_increasing(positions)
        return select(source, compose(chosen, positions), axis) if can_merge else None

    size = source.shape[chosen_axis]
    selector = _Selector(chosen if isinstance(chosen, range) else positions_to_array(chosen), chosen_axis, size)
    return Mapped(source, spec, selector.apply, growth=len(chosen) / max(size, 1), reselect=reselect)


def row_sparse_from_rows(shape: Shape, indices: Array, rows: Source) -> Source:
    """Return the row-sparse array that has dense `rows` at the strictly ascending host `indices`."""

    def place(block: Dense, at: Positions) -> RowSparse:
        start = first_position(at)
        return RowSparse(block.data, to_device_of(indices[start : start + len(at)], block.data), shape)

    return Mapped(rows, rows.spec.with_layout("row_sparse", shape, rows.spec.cells), place)


def split_row_sparse(source: Source) -> tuple[Array, Source]:
    """Return a row-sparse array as its row ids, on the host, and its dense rows."""
    source = Cached(source)
    ids = np.concatenate(
        [np.zeros(0, np.int64), *(to_host(block.indices) for block in all_as(RowSparse, source.blocks()))]
    )
    spec = source.spec.with_layout("dense", (len(ids), *source.shape[1:]))
    return ids, Streamed(spec, lambda: (Dense(block.data) for block in source.blocks()))


def _select_from_long_rows(source: Source, spec: Spec, positions: Positions, axis: int) -> Source:
    if axis == 0:
        return select_long_rows(source, positions)
    row = split_rows(source)
    return stack_rows(spec, lambda number: select(row(number), positions, axis - 1))


def _reorder_stored_rows(source: Source, spec: Spec, positions: Positions) -> Source:
    def produce() -> Iterator[Block]:
        ids, rows = split_row_sparse(source)
        places, destinations = Locator(positions, source.shape[0]).locate(ids)
        order = np.argsort(destinations)
        return row_sparse_from_rows(
            (len(positions), *source.shape[1:]), destinations[order], select(rows, places[order])
        ).blocks()

    return Streamed(spec, produce)


class _Selector:
    """Selects within each block, on an axis that blocks do not divide."""

    def __init__(self, positions: Positions, axis: int, size: int) -> None:
        self._axis, self._count, self._size = axis, len(positions), size
        self._positions = positions if isinstance(positions, range) else DeviceCache(positions)
        self._locators: dict[bool, Locator] = {}
        self._given = positions

    def _positions_for(self, block: Block) -> Positions:
        return self._positions if isinstance(self._positions, range) else self._positions.on_device_of(block.data)

    def _locator(self, block: Block) -> Locator:
        here = on_host(block.data)
        if here not in self._locators:
            self._locators[here] = Locator(self._positions_for(block), self._size)
        return self._locators[here]

    @cached_property
    def _table(self) -> DeviceCache | None:
        """The new number of each position, or -1. None if the axis is long, or a position is selected twice."""
        if self._size > min(budget().block_items * 4, INT32_MAX):
            return None
        table = np.full(self._size, -1, np.int32)
        table[positions_to_array(self._given)] = np.arange(self._count)
        return DeviceCache(table) if np.count_nonzero(table >= 0) == self._count else None

    def apply(self, block: Block, _: Positions) -> Block:
        assert not isinstance(block, Ragged)
        axis = self._axis
        shape = (*block.shape[:axis], self._count, *block.shape[axis + 1 :])
        if isinstance(block, Dense):
            return Dense(blocks.take_along(block.data, self._positions_for(block), axis))
        if isinstance(block, RowSparse) and axis:
            return RowSparse(blocks.take_along(block.data, self._positions_for(block), axis), block.indices, shape)
        if isinstance(block, Compressed) and isinstance(self._given, range) and can_slice_columns(block):
            return Compressed(*slice_columns(block, self._given), shape, block.major)
        if isinstance(block, Compressed) and self._table is not None:
            return Compressed(*select_columns(block, self._table.on_device_of(block.data)), shape, block.major)
        places, moved = self._locator(block).locate(block.coords[axis] if isinstance(block, Coo) else block.indices)
        moved = moved.astype(index_dtype(*shape))
        if isinstance(block, RowSparse):
            return RowSparse(block.data[places], moved, shape)
        if isinstance(block, Compressed):
            indptr = array_module(places).searchsorted(places, block.indptr)
            return Compressed(block.data[places], moved, indptr, shape, block.major)
        coords = tuple(moved if other == axis else coord[places] for other, coord in enumerate(block.coords))
        return Coo(block.data[places], coords, shape)
