"""Putting given rows in the place of an array's own."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import DeviceCache, to_device_of
from tensorprep.backend.coordinates import isin_sorted
from tensorprep.backend.sorting import group_starts, stable_order
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.elementwise import round_widened
from tensorprep.engine.executors.entries import DuplicateMerger, concat_entries, filter_entries_by_index, to_coo
from tensorprep.engine.executors.layouts import restore_layout, to_layout
from tensorprep.engine.executors.select import row_sparse_from_rows, select, split_row_sparse
from tensorprep.engine.executors.zip import zip_blocks
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import Mapped, Streamed, load
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.long_rows import split_rows, stack_rows
from tensorprep.engine.sources.streams import has_long_rows
from tensorprep.engine.sources.widened import widen
from tensorprep.model.dtypes import index_dtype, is_narrow_float
from tensorprep.model.errors import DataError
from tensorprep.model.source import Positions, Source, positions_to_array
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Block, Coo, Dense


def sort_updates(ids: Array, updates: Source, axis: int, policy: str) -> tuple[Array, Source]:
    """Return host `ids` made strictly ascending, and their updates to match. `policy` merges duplicates."""
    order = stable_order(ids)
    ascending = ids[order]
    first = group_starts([ascending])
    if first.all():
        return ascending, select(updates, order, axis)
    if policy == "error":
        place = int(order[~first].min())
        raise DataError(
            f"the index {ids[place]} has a duplicate at position {place}.",
            hint="Choose --duplicates first, last or sum.",
        )
    if policy in ("first", "last"):
        chosen = first if policy == "first" else np.append(first[1:], True)
        return ascending[first], select(updates, order[chosen], axis)
    if is_narrow_float(updates.spec.dtype):
        distinct, sums = sort_updates(ids, widen(updates), axis, policy)
        return distinct, round_widened(sums, updates.spec.dtype)
    updates.spec.require_numbers()
    shape = (*updates.shape[:axis], int(first.sum()), *updates.shape[axis + 1 :])
    summed = remap_coordinates(updates, ascending[first].searchsorted(ids), axis, shape)
    return ascending[first], to_layout(summed, updates.spec.layout, DuplicateMerger(policy, announce=False))


def remap_coordinates(source: Source, ids: Array, axis: int, shape: Shape) -> Source:
    """Return the entries as COO of `shape`, with coordinate `i` on `axis` changed to `ids[i]`."""
    entries, table = to_coo(source), DeviceCache(ids.astype(index_dtype(*shape)))

    def move(block: Coo, _: Positions) -> Coo:
        moved = table.on_device_of(block.data)[block.coords[axis]]
        return Coo(block.data, (*block.coords[:axis], moved, *block.coords[axis + 1 :]), shape)

    return Mapped(entries, entries.spec.replace(shape=shape, canonical=False), move)


def scatter(target: Source, ascending: Array, updates: Source, axis: int) -> Source:
    """Return `target` with position `ascending[i]` of `axis` taken from position `i` of `updates`, of its dtype."""
    if updates.spec.nullable:
        target = target.with_spec(nullable=True)
    spec = target.spec.replace(nnz=None, canonical=False)
    if not len(ascending):
        return target
    if has_long_rows(spec):
        return _scatter_long_rows(target, ascending, restore_layout(updates, "dense"), axis)
    if axis == spec.major:
        return _scatter_major(target, ascending, restore_layout(updates, spec.layout), axis)
    if spec.dense:
        return Streamed(spec, lambda: _scatter_minor(target, ascending, restore_layout(updates, "dense"), axis))
    if spec.layout == "row_sparse" and axis == 0:
        return Streamed(spec, lambda: _scatter_row_sparse(target, ascending, restore_layout(updates, "dense")))
    kept = filter_entries_by_index(to_coo(target), ascending, axis, invert=True)
    return restore_layout(
        concat_entries([kept, remap_coordinates(updates, ascending, axis, target.shape)]), spec.layout
    )


def _scatter_major(target: Source, ascending: Array, updates: Source, axis: int) -> Source:
    """Patch the blocks on their way through."""
    cached = Cached(updates)
    cached.fill()

    def patch(block: Block, rows: Positions) -> Block:
        wanted: Positions
        if isinstance(rows, range) and rows.step == 1:
            first, last = ascending.searchsorted([rows.start, rows.start + len(rows)])
            wanted, places = range(first, last), ascending[first:last] - rows.start
        else:
            places = np.flatnonzero(isin_sorted(positions_to_array(rows), ascending))
            wanted = ascending.searchsorted(positions_to_array(rows)[places])
        if not len(places):
            return block
        new = load(select(cached, wanted, axis))
        if isinstance(block, Dense):
            return _assign(block, places, new.data, 0)
        order = np.arange(len(rows))
        order[places] = len(rows) + np.arange(len(places))
        return blocks.take(blocks.join([block, new]), order)

    return Mapped(target, target.spec.replace(nnz=None, canonical=False), patch)


def _assign(block: Block, places: Array, new: Array, axis: int) -> Dense:
    return Dense(blocks.put_along(block.data, to_device_of(places, block.data), to_device_of(new, block.data), axis))


def _scatter_minor(target: Source, ascending: Array, updates: Source, axis: int) -> Iterator[Block]:
    places = DeviceCache(ascending)
    for old, new in zip_blocks([target, updates]):
        yield _assign(old, places.on_device_of(old.data), new.data, axis)


def _scatter_long_rows(target: Source, ascending: Array, updates: Source, axis: int) -> Source:
    old, new = split_rows(target), split_rows(updates)
    if axis:
        return stack_rows(target.spec, lambda row: scatter(old(row), ascending, new(row), axis - 1))
    update_of = {row: number for number, row in enumerate(ascending.tolist())}
    return stack_rows(target.spec, lambda row: new(update_of[row]) if row in update_of else old(row))


def _scatter_row_sparse(target: Source, ascending: Array, updates: Source) -> Iterator[Block]:
    ids, rows = split_row_sparse(target)
    budget().require(24 * (len(ids) + len(ascending)), "the ids of the stored rows")
    merged, rows = sort_updates(np.concatenate([ids, ascending]), concat([rows, updates], 0), 0, "last")
    return row_sparse_from_rows(target.shape, merged, rows).blocks()
