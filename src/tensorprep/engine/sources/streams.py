"""The sizes of blocks, and arithmetic on the positions of their rows."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise, starmap
from typing import TypeVar

import numpy as np

from tensorprep.backend import blocks
from tensorprep.engine.runtime.context import budget, ordered_map
from tensorprep.model.dtypes import INT64_MAX, TEXT, DType, item_bytes
from tensorprep.model.source import Span
from tensorprep.model.spec import Shape, Spec, product
from tensorprep.model.tensors import Block, Segmented
from tensorprep.model.wording import format_shape

T = TypeVar("T")
ROWS_IN_FLIGHT = 4
_FIRST_LEAD, _MOST_LEAD = 4, 16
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


def map_spans(function: Callable[[slice], None], size: int) -> None:
    """Call the function for each block's worth of `range(size)`, on all threads."""
    for _ in ordered_map(function, starmap(slice, block_spans(size, budget().block_items))):
        pass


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


def balanced_cuts(offsets: np.ndarray[tuple[int], np.dtype[np.int64]], most: int) -> list[int]:
    """Return where to cut rows that start at `offsets`, into blocks of one row or at most `most` values and rows."""
    costs, cuts = offsets + np.arange(len(offsets)), [0]
    while cuts[-1] < len(offsets) - 1:
        cuts.append(max(cuts[-1] + 1, int(costs.searchsorted(costs[cuts[-1]] + most, side="right")) - 1))
    return cuts


def look_ahead(items: Iterable[T], announce: Callable[[T], object] | None = None) -> Iterator[T]:
    """Yield the items, each some turns after it was made and announced. The lead grows, as a caller may stop early."""
    remaining, waiting, count = iter(items), deque[T](), _FIRST_LEAD
    while True:
        for item in islice(remaining, count):
            if announce:
                announce(item)
            waiting.append(item)
        if not waiting:
            return
        yield waiting.popleft()
        count = min(4, _MOST_LEAD - len(waiting))
