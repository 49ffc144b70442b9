"""Re-cutting streams of blocks."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise

from tensorprep.backend import blocks
from tensorprep.backend.arrays import concatenate_anywhere, to_host
from tensorprep.engine.positions import even_cuts
from tensorprep.engine.runtime import runtime
from tensorprep.model.source import Block
from tensorprep.model.spec import INT64_MAX, DType, Shape, Spec, product
from tensorprep.model.tensors import Array, Compressed
from tensorprep.model.wording import shape_text

Span = tuple[int, int]
_ROW_COPIES = 4


def rows_per_block(row_shape: Shape, dtype: DType, items: int | None = None) -> int:
    """How many dense rows make a block. A row that cannot be held is refused."""
    cells = math.prod(row_shape)
    require_row(cells * dtype.itemsize, f"a row of {shape_text(row_shape)} values")
    if not cells:
        return INT64_MAX // 2  # empty rows cost nothing, however many there are
    return max(1, (items or runtime().block_items) // (cells * blocks.item_weight(dtype)))


def require_row(nbytes: int, what: str) -> None:
    """Rows are never cut, and a few are in flight at once."""
    runtime().require(_ROW_COPIES * nbytes, what)


def row_memory(spec: Spec) -> int:
    """What `require_row` will ask for, as far as the spec tells."""
    dense_rows = spec.layout in ("dense", "row_sparse")
    return _ROW_COPIES * (product(spec.shape[1:]) or 0) * spec.dtype.itemsize if dense_rows else 0


def spans(size: int, most: int) -> Iterator[Span]:
    return ((start, min(start + most, size)) for start in range(0, size, most))


def split(block: Block, items: int) -> Iterator[Block]:
    """The block as views of at most `items` values, or one row."""
    if blocks.weight(block) <= items or blocks.length(block) < 2:
        yield block
    elif isinstance(block, Compressed):
        yield from (blocks.cut(block, *span) for span in pairwise(even_cuts(to_host(block.indptr), items)))
    else:
        most = rows_per_block(block.data.shape[1:], block.data.dtype, items)
        yield from (blocks.cut(block, *span) for span in spans(blocks.length(block), most))


def gathered(stream: Iterable[Block], items: int) -> Iterator[Block]:
    """Neighbouring blocks joined, up to `items` values."""
    waiting: list[Block] = []
    total = 0
    for block in stream:
        if waiting and total + blocks.weight(block) > items:
            yield _flush(waiting)
            total = 0
        waiting.append(block)
        total += blocks.weight(block)
    if waiting:
        yield _flush(waiting)


def _flush(waiting: list[Block]) -> Block:
    joined = blocks.join(waiting)
    waiting.clear()
    return joined


def numbered(stream: Iterable[Block]) -> Iterator[tuple[int, Block]]:
    """Each block with the number of rows before it."""
    start = 0
    for block in stream:
        yield start, block
        start += blocks.length(block)


def cut_spans(pieces: Iterator[tuple[int, Array]], wanted: Iterable[Span], nothing: Array) -> Iterator[Array]:
    """The rows of each span, out of pieces that come with their first row's number.

    Spans ascend and may overlap. `nothing` answers an empty one.
    """
    held: deque[tuple[int, Array]] = deque()
    for start, stop in wanted:
        if start == stop:
            yield nothing
            continue
        while True:
            while held and held[0][0] + len(held[0][1]) <= start:
                held.popleft()
            if held and held[-1][0] + len(held[-1][1]) >= stop:
                break
            held.append(next(pieces))
        parts = [piece[max(start - first, 0) : stop - first] for first, piece in held if first < stop]
        yield parts[0] if len(parts) == 1 else concatenate_anywhere(parts)
    # A reader may have checks to make at its end.
    for _ in pieces:
        break
