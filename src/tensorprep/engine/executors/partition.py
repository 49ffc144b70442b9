"""Cutting one array into many parts, in time that does not grow with the number of parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.segments import offsets_from_counts
from tensorprep.engine.executors.entries import KEEP, DuplicateMerger, to_canonical, to_coo
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.select import row_sparse_from_rows, select, split_row_sparse
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import Streamed
from tensorprep.engine.sources.cache import Cached, cache_unless_random_access
from tensorprep.engine.sources.positions import is_increasing, positions_in_range
from tensorprep.engine.sources.streams import (
    groups_with_offsets,
    has_long_rows,
    join_group,
    merge_small_blocks,
    split_block,
)
from tensorprep.engine.sources.text import Utf8Column
from tensorprep.model.dtypes import INT64_MAX
from tensorprep.model.source import Access, Positions, Source, positions_to_array
from tensorprep.model.tensors import Array, Block

Selector = Callable[[Positions], Source]
FEW_PARTS = 8
"""For so many parts, a pass over the array for each costs less than sorting it."""
_FEW_DENSE_PARTS = 32
_MAX_INDEXED_LENGTH = 1 << 29
_BLOCKS_PER_RUN = 8
_PAGE_BYTES = 4096


def select_each(source: Source, axis: int, parts: Sequence[Positions]) -> Callable[[int], Source]:
    """Return a function that gives `select(source, parts[number], axis)`, for being called with every number."""
    if isinstance(source, Utf8Column):
        select_bytes = select_each(source.byte_rows, 0, parts)
        return lambda number: source.with_byte_rows(select_bytes(number))
    if axis == source.spec.major and _is_worth_distributing(source, parts):
        return _Distributed(source, parts).select_part
    selector = make_selector(source, axis, len(parts))
    return lambda number: selector(parts[number])


def _is_worth_distributing(source: Source, parts: Sequence[Positions]) -> bool:
    """Return whether the parts ascend, and are so interleaved that each would take a pass of its own."""
    spec = source.spec
    length = source.shape[spec.major or 0]
    if len(parts) <= FEW_PARTS or has_long_rows(spec) or sum(map(len, parts)) > length:
        return False
    is_small = spec.nbytes is not None and spec.nbytes <= budget().total // 8
    has_wide_rows = spec.nbytes is not None and spec.nbytes >= _PAGE_BYTES * length
    if source.access is Access.RANDOM and (is_small or has_wide_rows):
        return False
    rows_spanned = sum(int(part[-1]) - int(part[0]) + 1 for part in parts if len(part))
    return rows_spanned > FEW_PARTS * length and all(map(is_increasing, parts))


class _Distributed:
    """An array that is read once, in runs. Each run is kept with its rows in the order of their parts."""

    def __init__(self, source: Source, parts: Sequence[Positions]) -> None:
        self._source, self._parts = source, parts
        self._spool = Spool()

    @cached_property
    def _runs(self) -> list[tuple[Block, Array]]:
        """The rows of each run, and where each part starts in them."""
        runs = []
        items = min(budget().run_items, _BLOCKS_PER_RUN * budget().block_items)
        for start, group in groups_with_offsets(self._source.blocks(), items):
            run = join_group(group)
            wanted = [positions_in_range(part, start, start + blocks.length(run)) for part in self._parts]
            rows = blocks.take(run, np.concatenate(list(map(positions_to_array, wanted))))
            runs.append((rows.map_arrays(self._spool.store), offsets_from_counts(np.array(list(map(len, wanted))))))
        return runs

    def select_part(self, number: int) -> Source:
        def read_slices() -> Iterator[Block]:
            for rows, starts in self._runs:
                start, stop = starts[number : number + 2].tolist()
                if start < stop:
                    yield from split_block(blocks.cut(rows, start, stop), budget().block_items)

        spec = self._source.spec.with_size(self._source.spec.major or 0, len(self._parts[number]))
        return Streamed(spec, lambda: merge_small_blocks(read_slices(), budget().cache_items))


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
