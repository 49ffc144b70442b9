"""Reads spans of a chunked array's values within the memory budget, decoding each chunk once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice, tee

import numpy as np

from tensorprep.engine.runtime.context import budget, ordered_map
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.cursor import cut_spans
from tensorprep.io.storage.tracking import per_run
from tensorprep.io.tree import regions
from tensorprep.io.tree.regions import Region
from tensorprep.model.dtypes import TEXT, DType, item_bytes
from tensorprep.model.source import Span
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_shape, format_size

RegionReader = Callable[[Region], Array]

TASK_BYTES = 1 << 20
"""What a thread may decode at once, however small the budget."""
_LARGEST_TASK_BYTES = 4 << 20
_CHUNKS_PER_READ = 512
"""The libraries spend time and kilobytes on each chunk of a read, however small the chunk is."""
_CHUNK_COPIES = 4
"""A chunk as stored, inflated, unshuffled, and in its place."""


def require_room_for_chunk(chunks: Shape, dtype: DType) -> None:
    nbytes = math.prod(chunks) * item_bytes(dtype)
    budget().require(
        _CHUNK_COPIES * nbytes, f"decoding a chunk of {format_shape(chunks)} values ({format_size(nbytes)})"
    )


def read_by_regions(span: Span, shape: Shape, dtype: DType, read: RegionReader) -> Array:
    """Return the values of a span, flattened."""
    parts = [read(region).ravel() for region in regions.span_regions(*span, shape)]
    return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, dtype), *parts], dtype=dtype)


class ChunkedReader:
    """Decodes a row of chunks at a time, on threads.

    A row of chunks that is too large for that, as when each chunk is a column, goes through a `Spool`.
    """

    def __init__(
        self, shape: Shape, chunks: Shape, dtype: DType, read_region: RegionReader, block_bytes: int = TASK_BYTES // 4
    ) -> None:
        """Small chunks are read `block_bytes` at a time."""
        self._shape, self._chunks, self._dtype = shape, chunks, dtype
        self._read_few_chunks, self._block_bytes = read_region, block_bytes
        self._read_items = _CHUNKS_PER_READ * math.prod(map(min, chunks, shape))
        self._last_listed: Region | None = None

    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        """Yield the values of each span, flattened. Spans ascend and may overlap."""
        asked, ahead = tee(wanted)
        most, chunk_row = self._count_task_items(), regions.chunk_row_shape(self._shape, self._chunks)
        if math.prod(chunk_row) > most:
            blocks = self._read_through_spool(ahead, chunk_row, most)
        else:
            blocks = self._read_touched_blocks(ahead, chunk_row, most)
        return cut_spans(blocks, asked, np.zeros(0, self._dtype))

    def list_next_regions(self, start: int, stop: int) -> Iterator[Region]:
        """Yield the regions that are decoded for a span, except one that the span before it ended in."""
        chunk_row = regions.chunk_row_shape(self._shape, self._chunks)
        for region in self._touched_blocks([(start, stop)], self._choose_block(chunk_row, self._count_task_items())):
            if region != self._last_listed:
                self._last_listed = region
                yield region

    def _count_task_items(self) -> int:
        return max(TASK_BYTES, budget().total // (8 * (budget().threads + 2))) // item_bytes(self._dtype)

    def _choose_block(self, chunk_row: Shape, most: int) -> Shape:
        if self._dtype == TEXT:
            return chunk_row
        items = min(most, self._block_bytes // item_bytes(self._dtype), self._read_items)
        return regions.block_shape(self._shape, items, chunk_row)

    def _read_touched_blocks(self, wanted: Iterable[Span], chunk_row: Shape, most: int) -> Iterator[tuple[int, Array]]:
        """Blocks are small, so that little is decoded in vain. A thread takes several, as each handover costs."""
        if self._dtype == TEXT:  # whose size is known only once it is decoded
            return map(self._read_block, self._touched_blocks(wanted, chunk_row))
        itemsize, block = item_bytes(self._dtype), self._choose_block(chunk_row, most)
        count = max(1, min(most // 4, _LARGEST_TASK_BYTES // itemsize) // math.prod(block))
        touched = self._touched_blocks(wanted, block)
        batches = iter(lambda: list(islice(touched, count)), [])
        return chain.from_iterable(ordered_map(lambda batch: list(map(self._read_block, batch)), batches))

    def _touched_blocks(self, wanted: Iterable[Span], block: Shape) -> Iterator[Region]:
        done = 0
        for start, stop in wanted:
            while (position := max(start, done)) < stop:
                region = regions.block_at(position, self._shape, block)
                _, done = regions.span_of(region, self._shape)
                yield region

    def _read_block(self, region: Region) -> tuple[int, Array]:
        start, _ = regions.span_of(region, self._shape)
        return start, self._read_region(region).ravel()

    def _read_region(self, region: Region) -> Array:
        """Return the values of a region of whole chunks."""
        shape = regions.shape_of(region)
        if math.prod(shape) <= self._read_items:
            return self._read_few_chunks(region)
        values = np.empty(shape, self._dtype)
        for part in regions.split_region(region, regions.block_shape(shape, self._read_items, self._chunks)):
            values[regions.relative_to(part, region)] = self._read_few_chunks(part)
        return values

    def _read_through_spool(self, wanted: Iterable[Span], chunk_row: Shape, most: int) -> Iterator[tuple[int, Array]]:
        done = 0
        for start, stop in wanted:
            while (position := max(start, done)) < stop:
                first, end = regions.span_of(regions.block_at(position, self._shape, chunk_row), self._shape)
                spooled = _recent_chunk_rows()(self, first, chunk_row, most)
                done = min(position + most, end)
                yield position, read_by_regions((position, done), self._shape, self._dtype, spooled.read)

    def _spool_chunk_row(self, start: int, chunk_row: Shape, most: int) -> _SpooledRegion:
        tile = regions.block_shape(chunk_row, most, self._chunks)
        tiles = list(regions.split_region(regions.block_at(start, self._shape, chunk_row), tile))
        decode_all = ordered_map if math.prod(tile) <= most else map  # a huge chunk is decoded on its own
        return _SpooledRegion(tiles, decode_all(self._read_region, tiles))


class _SpooledRegion:
    """The values of a region, kept as the tiles in which they were decoded."""

    def __init__(self, tiles: list[Region], values: Iterable[Array]) -> None:
        self._spool, self._tiles = Spool(), tiles
        self._stored = list(map(self._spool.store, map(np.ravel, values)))

    def read(self, region: Region) -> Array:
        """Return a region of consecutive values. Its share of each tile is then consecutive too."""
        values = np.empty(regions.shape_of(region), self._stored[0].dtype)
        for tile, stored in zip(self._tiles, self._stored, strict=True):
            if common := regions.intersect(region, tile):
                start, stop = regions.span_of(regions.relative_to(common, tile), regions.shape_of(tile))
                values[regions.relative_to(common, region)] = stored[start:stop].reshape(regions.shape_of(common))
        return values


_recent_chunk_rows = per_run(lambda: lru_cache(2)(ChunkedReader._spool_chunk_row))
