"""Putting given rows in the place of an array's own."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import Table, beside
from tensorprep.backend.coordinates import among
from tensorprep.backend.sorting import run_starts, stable_order
from tensorprep.engine.cache import Cached
from tensorprep.engine.concat import concat
from tensorprep.engine.entries import Merger, as_coo
from tensorprep.engine.filters import entries_at, overlaid
from tensorprep.engine.layouts import restored, to_layout
from tensorprep.engine.runtime import runtime
from tensorprep.engine.select import row_sparse, select, stored_rows
from tensorprep.engine.sources import Mapped, Streamed, load
from tensorprep.engine.stored import read_spans
from tensorprep.engine.streams import rows_per_block, spans
from tensorprep.model.errors import DataError
from tensorprep.model.source import Block, Positions, Source, as_array
from tensorprep.model.spec import Shape, index_dtype
from tensorprep.model.tensors import Array, Coo, Dense


def in_order(ids: Array, lines: Source, axis: int, policy: str) -> tuple[Array, Source]:
    """Host `ids` made strictly ascending, and their lines along `axis` to match. `policy` deals with repeats."""
    order = stable_order(ids)
    ascending = ids[order]
    first = run_starts([ascending])
    if first.all():
        return ascending, select(lines, order, axis)
    if policy == "error":
        place = int(order[~first].min())
        raise DataError(
            f"the index {ids[place]} is repeated at position {place}. Choose --duplicates first, last or sum."
        )
    if policy in ("first", "last"):
        chosen = first if policy == "first" else np.append(first[1:], True)
        return ascending[first], select(lines, order[chosen], axis)
    lines.spec.require_numbers()
    shape = (*lines.shape[:axis], int(first.sum()), *lines.shape[axis + 1 :])
    piled = relabelled(lines, ascending[first].searchsorted(ids), axis, shape)
    return ascending[first], to_layout(piled, lines.spec.layout, Merger(policy, announce=False))


def relabelled(source: Source, ids: Array, axis: int, shape: Shape) -> Source:
    """The entries as COO of `shape`, with coordinate `i` on `axis` changed to `ids[i]`."""
    entries, table = as_coo(source), Table(ids.astype(index_dtype(*shape)))

    def move(block: Coo, _: Positions) -> Coo:
        moved = table.beside(block.data)[block.coords[axis]]
        return Coo(block.data, (*block.coords[:axis], moved, *block.coords[axis + 1 :]), shape)

    return Mapped(entries, entries.spec.but(shape=shape, canonical=False), move)


def scatter(target: Source, ascending: Array, lines: Source, axis: int) -> Source:
    """`target` with line `ascending[i]` on `axis` replaced by line `i` of `lines`, which has its dtype."""
    spec = target.spec.but(nnz=None, canonical=False)
    if not len(ascending):
        return target
    if axis == spec.major:
        return _patched(target, ascending, restored(lines, spec.layout), axis)
    if not spec.sparse:
        return Streamed(spec, lambda: _columns_replaced(target, ascending, restored(lines, "dense"), axis))
    if spec.layout == "row_sparse" and axis == 0:
        return Streamed(spec, lambda: _stored_rows_replaced(target, ascending, restored(lines, "dense")))
    kept = entries_at(as_coo(target), ascending, axis, invert=True)
    return restored(overlaid([kept, relabelled(lines, ascending, axis, target.shape)]), spec.layout)


def _patched(target: Source, ascending: Array, lines: Source, axis: int) -> Source:
    """Blocks are patched on their way through."""
    updates = Cached(lines)
    updates.fill()

    def patch(block: Block, rows: Positions) -> Block:
        first, last = ascending.searchsorted([rows[0], rows[-1] + 1]) if len(rows) else (0, 0)
        wanted: Positions
        if isinstance(rows, range) and rows.step == 1:
            wanted, places = range(first, last), ascending[first:last] - rows.start
        else:
            wanted = first + np.flatnonzero(among(ascending[first:last], as_array(rows)))
            places = as_array(rows).searchsorted(ascending[wanted])
        if not len(places):
            return block
        new = load(select(updates, wanted, axis))
        if isinstance(block, Dense):
            return _assigned(block, places, new.data, 0)
        order = np.arange(len(rows))
        order[places] = len(rows) + np.arange(len(places))
        return blocks.take(blocks.join([block, new]), order)

    return Mapped(target, target.spec.but(nnz=None, canonical=False), patch)


def _assigned(block: Dense, places: Array, new: Array, axis: int) -> Dense:
    values = block.data.astype(np.result_type(block.data.dtype, new.dtype))  # free text may grow wider
    values[(slice(None),) * axis + (beside(places, values),)] = beside(new, values)
    return Dense(values)


def _columns_replaced(target: Source, ascending: Array, lines: Source, axis: int) -> Iterator[Block]:
    size, most = target.shape[0], rows_per_block(target.shape[1:], target.spec.dtype)
    places = Table(ascending)
    for old, new in zip(read_spans(target, spans(size, most)), read_spans(lines, spans(size, most)), strict=True):
        yield _assigned(Dense(old), places.beside(old), new, axis)


def _stored_rows_replaced(target: Source, ascending: Array, lines: Source) -> Iterator[Block]:
    ids, rows = stored_rows(target)
    runtime().require(24 * (len(ids) + len(ascending)), "the ids of the stored rows")
    merged, rows = in_order(np.concatenate([ids, ascending]), concat([rows, lines], 0), 0, "last")
    return row_sparse(target.shape, merged, rows).blocks()
