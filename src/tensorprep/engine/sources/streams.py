"""The sizes of blocks, and arithmetic on the positions of their rows."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.engine.runtime.context import budget
from tensorprep.model.dtypes import INT64_MAX, TEXT, DType, item_bytes
from tensorprep.model.source import Positions, Span, positions_to_array
from tensorprep.model.spec import Shape, Spec, product
from tensorprep.model.tensors import Block, Segmented
from tensorprep.model.wording import format_shape

ROWS_IN_FLIGHT = 4
_TEMPORARY_BYTES = 12
"""For each value: its coordinates, or its copy in double precision."""


def has_long_rows(spec: Spec) -> bool:
    """Return whether the array is dense, with rows too long for the budget to hold in blocks. See `long_rows`."""
    if not spec.dense or spec.rank < 2 or 0 in spec.shape:
        return False
    return (product(spec.shape[1:]) or 0) * blocks.item_weight(spec.dtype) > budget().row_items


def rows_per_block(row_shape: Shape, dtype: DType, items: int | None = None) -> int:
    """Return how many whole dense rows make a block. A row that cannot be held is refused."""
    cells = math.prod(row_shape)
    budget().require(row_memory(cells, dtype), f"a row of {format_shape(row_shape)} values")
    if not cells:
        return INT64_MAX // 2  # empty rows cost nothing, however many there are
    return max(1, (items or budget().block_items) // (cells * blocks.item_weight(dtype)))


def row_memory(values: int, dtype: DType) -> int:
    """Return the bytes needed to work on rows of this many values, each in one piece."""
    return ROWS_IN_FLIGHT * values * (item_bytes(dtype) + _TEMPORARY_BYTES)


def block_spans(size: int, most: int) -> Iterator[Span]:
    return ((start, min(start + most, size)) for start in range(0, size, most))


def split_block(block: Block, items: int) -> Iterator[Block]:
    """Yield the block as views of at most `items` values, or one row."""
    if blocks.weight(block) <= items or blocks.length(block) < 2:
        yield block
    elif isinstance(block, Segmented) or block.data.dtype == TEXT:
        yield from (blocks.cut(block, *span) for span in pairwise(balanced_cuts(blocks.weight_offsets(block), items)))
    else:
        most = rows_per_block(block.data.shape[1:], block.data.dtype, items)
        yield from (blocks.cut(block, *span) for span in block_spans(blocks.length(block), most))


def merge_small_blocks(stream: Iterable[Block], items: int) -> Iterator[Block]:
    """Yield neighbouring blocks joined, up to `items` values."""
    return map(join_group, group_small_blocks(stream, items))


def group_small_blocks(stream: Iterable[Block], items: int) -> Iterator[list[Block]]:
    """Yield lists of neighbouring blocks, each of one block or of up to `items` values."""
    waiting: list[Block] = []
    total = 0
    for block in stream:
        if waiting and total + blocks.weight(block) > items:
            yield waiting
            waiting, total = [], 0
        waiting.append(block)
        total += blocks.weight(block)
    if waiting:
        yield waiting


def groups_with_offsets(stream: Iterable[Block], items: int) -> Iterator[tuple[int, list[Block]]]:
    """Yield each list of `group_small_blocks` with the number of rows before it."""
    start = 0
    for group in group_small_blocks(stream, items):
        first, start = start, start + sum(map(blocks.length, group))
        yield first, group


def join_group(group: list[Block]) -> Block:
    """Return the blocks as one, and empty the list, so that their memory is freed."""
    joined = blocks.join(group)
    group.clear()
    return joined


def with_offsets(stream: Iterable[Block]) -> Iterator[tuple[int, Block]]:
    """Yield each block with the number of rows before it."""
    start = 0
    for block in stream:
        yield start, block
        start += blocks.length(block)


class Window(NamedTuple):
    start: int
    stop: int
    wanted: Positions
    """Counted from `start`."""


def is_increasing(positions: Positions) -> bool:
    if isinstance(positions, range):
        return positions.step > 0 or len(positions) < 2
    return bool((positions[1:] > positions[:-1]).all())


def count_below(positions: Positions, bound: int) -> int:
    return bisect_left(positions, bound) if isinstance(positions, range) else int(positions.searchsorted(bound))


def positions_in_range(positions: Positions, start: int, stop: int) -> Positions:
    """Return the positions from `start` to `stop`, counted from `start`."""
    inside = positions[count_below(positions, start) : count_below(positions, stop)]
    if not len(inside):
        return range(0)
    first, last = int(inside[0]) - start, int(inside[-1]) - start
    if last - first + 1 == len(inside):
        return range(first, last + 1)
    return range(first, last + 1, inside.step) if isinstance(inside, range) else inside - start


def compose(outer: Positions, inner: Positions) -> Positions:
    """Return `outer[inner]`, for an ascending `inner`."""
    if isinstance(inner, range):
        return outer[inner.start : inner.stop : inner.step] if len(inner) > 1 else outer[inner.start :][: len(inner)]
    return inner * outer.step + outer.start if isinstance(outer, range) else outer[inner]


def unique_positions(positions: Positions, size: int) -> Positions:
    """Return the positions in ascending order, once each."""
    if isinstance(positions, range):
        return positions if positions.step > 0 else positions[::-1]
    if size > 8 * len(positions):
        return np.unique(positions)
    present = np.zeros(size, bool)
    present[positions] = True
    return range(size) if present.all() else np.flatnonzero(present)


def plan_windows(positions: Positions, size: int, most: int, gap: int) -> Iterator[Window]:
    """Yield windows of at most `most` rows that cover the positions, reading through gaps of up to `gap` rows."""
    for first, last in _dense_ranges(positions, gap):
        # Reading through to the ends lets a checksum be verified.
        first, last = 0 if first < gap else first, size if size - last < gap else last
        for start in range(first, last, most):
            stop = min(start + most, last)
            yield Window(start, stop, positions_in_range(positions, start, stop))


def _dense_ranges(positions: Positions, gap: int) -> Iterator[tuple[int, int]]:
    if not len(positions):
        return
    if isinstance(positions, range) and positions.step <= gap:
        breaks = []
    else:
        breaks = (np.flatnonzero(np.diff(positions_to_array(positions)) > gap) + 1).tolist()
    for first, end in pairwise([0, *breaks, len(positions)]):
        yield int(positions[first]), int(positions[end - 1]) + 1


def balanced_cuts(offsets: np.ndarray[tuple[int], np.dtype[np.int64]], most: int) -> list[int]:
    """Return where to cut rows that start at `offsets`, into blocks of one row or at most `most` values and rows."""
    costs, cuts = offsets + np.arange(len(offsets)), [0]
    while cuts[-1] < len(offsets) - 1:
        cuts.append(max(cuts[-1] + 1, int(costs.searchsorted(costs[cuts[-1]] + most, side="right")) - 1))
    return cuts
