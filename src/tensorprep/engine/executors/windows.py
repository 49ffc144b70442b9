"""Windows of rows that may overlap, stacked along a new first axis."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import array_module
from tensorprep.engine.executors.entries import KEEP, DuplicateMerger, coo_blocks, to_canonical
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.select import select
from tensorprep.engine.sources.basic import Streamed
from tensorprep.engine.sources.cache import cache_unless_random_access
from tensorprep.engine.sources.cursor import read_spans
from tensorprep.engine.sources.long_rows import stack_rows
from tensorprep.engine.sources.streams import block_spans, has_long_rows, rows_per_block
from tensorprep.model.dtypes import index_dtype
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Block, Coo, Dense


def count_windows(length: int, size: int, stride: int) -> int:
    """Return how many whole windows fit in `length` rows."""
    return max(0, (length - size) // stride + 1)


def stack_windows(source: Source, size: int, stride: int) -> Source:
    """Return the whole windows of `size` rows that start every `stride` rows. A sparse array becomes COO."""
    source.spec.refuse_lists("stacked along a new axis")
    length, *row_shape = source.shape
    shape = (count_windows(length, size, stride), size, *row_shape)
    if stride == size and length % size == 0:
        return reshape(source, shape)
    if source.spec.sparse:
        entries = Streamed(source.spec.with_layout("coo", shape), lambda: _copy_entries(source, shape, stride))
        return to_canonical(entries, DuplicateMerger(KEEP))
    spec = source.spec.replace(shape=shape)
    if has_long_rows(spec) or has_long_rows(source.spec):
        rows = cache_unless_random_access(source)
        return stack_rows(spec, lambda number: select(rows, range(number * stride, number * stride + size)))
    return Streamed(spec, lambda: _copy_rows(source, shape, stride))


def _copy_rows(source: Source, shape: Shape, stride: int) -> Iterator[Block]:
    count, size, *row_shape = shape
    most = rows_per_block((size, *row_shape), source.spec.dtype)
    if stride > size:  # the rows between windows are read too
        most = max(1, most * size // stride)
    spans = ((first * stride, (end - 1) * stride + size) for first, end in block_spans(count, most))
    for rows in read_spans(source, spans):
        xp = array_module(rows)
        starts = xp.arange(count_windows(len(rows), size, stride)) * stride
        yield Dense(blocks.take_along(rows, starts[:, None] + xp.arange(size), 0))


def _copy_entries(source: Source, shape: Shape, stride: int) -> Iterator[Block]:
    """Yield each entry once for each window that holds its row."""
    count, size = shape[:2]
    for block in coo_blocks(source):
        rows = block.coords[0].astype(np.int64)
        for back in range(-(-size // stride)):
            windows = rows // stride - back
            places = rows - windows * stride
            copies = Coo(block.data, (windows, places, *block.coords[1:]), shape)
            copies = copies.entries((windows >= 0) & (windows < count) & (places < size))
            yield Coo(copies.data, tuple(coord.astype(index_dtype(*shape)) for coord in copies.coords), shape)
