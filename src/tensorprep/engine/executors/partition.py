"""Cutting one array into many parts, in time that does not grow with the number of parts."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorprep.engine.executors.entries import KEEP, DuplicateMerger, to_canonical, to_coo
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.select import row_sparse_from_rows, select, split_row_sparse
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.sources.cache import Cached, cache_unless_random_access
from tensorprep.model.dtypes import INT64_MAX
from tensorprep.model.source import Access, Positions, Source

Selector = Callable[[Positions], Source]
FEW_PARTS = 8
"""For so many parts, a pass over the array for each costs less than sorting it."""
_FEW_DENSE_PARTS = 32
_MAX_INDEXED_LENGTH = 1 << 29


def make_selector(source: Source, axis: int, uses: int) -> Selector:
    """Return `select` on an axis of `source`, prepared for being called `uses` times.

    For many parts, the array is stored once with that axis first, so that each part reads only its own values. The
    entries of a COO part then come sorted.
    """
    spec = source.spec
    if uses > FEW_PARTS and axis != spec.major:
        if spec.layout == "row_sparse" and axis:
            return _select_within_stored_rows(source, axis, uses)
        if spec.layout == "csr":
            columns = Cached(restore_layout(source, "csc"))
            return lambda positions: restore_layout(select(columns, positions, 1), "csr")
        if spec.sparse and _is_worth_indexing(source, axis, uses):
            return _select_through_csr(source, axis)
        if spec.dense and uses > _FEW_DENSE_PARTS:
            forward, back = _orders_with_axis_first(axis, spec.rank)
            moved = Cached(transpose(source, forward))
            return lambda positions: transpose(select(moved, positions), back)
    if uses > (1 if source.access is Access.STREAM else FEW_PARTS):
        source = cache_unless_random_access(source)
    return lambda positions: select(source, positions, axis)


def _is_worth_indexing(source: Source, axis: int, uses: int) -> bool:
    """Return whether an `indptr` over the axis is possible, and shorter than a pass over the entries for each part."""
    entries, length = source.spec.stored_count, source.shape[axis]
    if not 0 < math.prod(source.shape) <= INT64_MAX or length > _MAX_INDEXED_LENGTH:
        return False
    return entries is None or length <= uses * entries


def _select_through_csr(source: Source, axis: int) -> Selector:
    forward, back = _orders_with_axis_first(axis, source.spec.rank)
    moved = transpose(source, forward)
    length, *row_shape = moved.shape
    rows = Cached(restore_layout(reshape(moved, (length, math.prod(row_shape))), "csr"))

    def select_part(positions: Positions) -> Source:
        part = reshape(select(rows, positions), (len(positions), *row_shape))
        if axis:
            part = to_canonical(transpose(to_coo(part), back), DuplicateMerger(KEEP))
        return restore_layout(part, source.spec.layout)

    return select_part


def _select_within_stored_rows(source: Source, axis: int, uses: int) -> Selector:
    ids, rows = split_row_sparse(source)
    select_values = make_selector(rows, axis, uses)
    return lambda positions: row_sparse_from_rows(
        source.spec.with_size(axis, len(positions)).sizes, ids, select_values(positions)
    )


def _orders_with_axis_first(axis: int, rank: int) -> tuple[list[int], list[int]]:
    """Return the order of axes that moves `axis` to the front, and the order that moves it back."""
    forward = [axis, *range(axis), *range(axis + 1, rank)]
    return forward, [forward.index(number) for number in range(rank)]
