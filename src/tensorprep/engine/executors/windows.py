"""Windows of rows that may overlap, stacked along a new first axis."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import DeviceCache, array_module, to_device_of
from tensorprep.engine.executors.entries import KEEP, DuplicateMerger, coo_blocks, to_canonical
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.select import select
from tensorprep.engine.sources.basic import Streamed
from tensorprep.engine.sources.cache import cache_unless_random_access
from tensorprep.engine.sources.cursor import read_spans
from tensorprep.engine.sources.long_rows import stack_rows
from tensorprep.engine.sources.streams import block_spans, has_long_rows, rows_per_block
from tensorprep.model.dtypes import index_dtype
from tensorprep.model.source import Source, positions_to_array
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Block, Coo, Dense


def count_windows(length: int, size: int, stride: int) -> int:
    """Return how many whole windows fit in `length` rows."""
    return max(0, (length - size) // stride + 1)


def stack_windows(source: Source, size: int, stride: int, starts: range | Array | None = None) -> Source:
    """Return the whole windows of `size` rows that start every `stride` rows. A sparse array becomes COO.

    `starts` are their first rows, if the array is made of runs that each have windows of their own, from end to end.
    """
    source.spec.refuse_lists("stacked along a new axis")
    length, *row_shape = source.shape
    if starts is None:
        starts = range(0, length - size + 1, stride)
    shape = (len(starts), size, *row_shape)
    if stride == size and length % size == 0:
        return reshape(source, shape)
    if source.spec.sparse:
        entries = Streamed(source.spec.with_layout("coo", shape), lambda: _copy_entries(source, shape, stride, starts))
        return to_canonical(entries, DuplicateMerger(KEEP))
    spec = source.spec.replace(shape=shape)
    if has_long_rows(spec) or has_long_rows(source.spec):
        rows = cache_unless_random_access(source)
        return stack_rows(spec, lambda number: select(rows, range(starts[number], starts[number] + size)))
    return Streamed(spec, lambda: _copy_rows(source, shape, stride, starts))


def _copy_rows(source: Source, shape: Shape, stride: int, starts: range | Array) -> Iterator[Block]:
    count, size, *row_shape = shape
    most = rows_per_block((size, *row_shape), source.spec.dtype)
    if stride > size:  # the rows between windows are read too
        most = max(1, most * size // stride)
    spans = ((int(starts[first]), int(starts[end - 1]) + size) for first, end in block_spans(count, most))
    for (first, end), rows in zip(block_spans(count, most), read_spans(source, spans), strict=True):
        offsets = to_device_of(positions_to_array(starts[first:end]) - starts[first], rows)
        yield Dense(blocks.take_along(rows, offsets[:, None] + array_module(rows).arange(size), 0))


def _copy_entries(source: Source, shape: Shape, stride: int, starts: range | Array) -> Iterator[Block]:
    """Yield each entry once for each window that holds its row."""
    count, size = shape[:2]
    table = None if isinstance(starts, range) else DeviceCache(starts)
    for block in coo_blocks(source):
        rows, xp = block.coords[0].astype(np.int64), array_module(block.data)
        firsts = None if table is None else table.on_device_of(rows)
        latest = rows // stride if firsts is None else xp.searchsorted(firsts, rows, side="right") - 1
        for back in range(-(-size // stride)):
            windows = latest - back
            places = rows - (windows * stride if firsts is None else firsts[xp.maximum(windows, 0)])
            copies = Coo(block.data, (windows, places, *block.coords[1:]), shape)
            copies = copies.entries((windows >= 0) & (windows < count) & (places < size))
            yield Coo(copies.data, tuple(coord.astype(index_dtype(*shape)) for coord in copies.coords), shape)
