"""Reads spans of an HDF5 dataset's values within the memory budget, decoding each chunk once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice, pairwise, tee

import h5py
import numpy as np

from tensorprep.engine.runtime.context import budget, ordered_map
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.streams import Span, cut_spans
from tensorprep.io.hdf5 import regions
from tensorprep.io.hdf5.chunks import filters_of, open_chunks
from tensorprep.io.hdf5.nodes import Node, read_errors
from tensorprep.io.hdf5.regions import Region
from tensorprep.io.storage.tracking import per_run
from tensorprep.model.dtypes import TEXT, is_numeric, to_native_order
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array
from tensorprep.model.text import ERRORS, memory_of
from tensorprep.model.wording import format_shape, format_size

TASK_BYTES = 1 << 20
"""What a thread may decode at once, however small the budget."""
_LARGEST_TASK_BYTES = 4 << 20
_LONG_STRING_BYTES = 1 << 17
"""A block of text fits the budget even if all its strings suddenly turn out to be this long."""
_MIN_STRINGS = 128
_CHUNK_COPIES = 4
"""A chunk as stored, inflated, unshuffled, and in its place."""


class DatasetReader:
    """Takes the cheapest way to a dataset's values.

    Unfiltered numbers in row order are read in place. Other chunks are decoded a row of chunks at a time, on threads.
    A row of chunks that is too large for that, as when each chunk is a column, goes through a `Spool`.
    """

    def __init__(self, node: Node) -> None:
        self._node, self._name = node, node.name
        dataset = node.open()
        self._stored_dtype, self._dtype = dataset.dtype, to_native_order(dataset.dtype.base)
        self._shape: Shape = dataset.shape + dataset.dtype.shape
        self._chunks: Shape | None = None
        self._decoder = None
        self._extents: tuple[Array, Array] | None = None
        """Where each range of the values' bytes starts, and where it lies in the file."""
        is_plain = _is_stored_as_in_memory(node, dataset)
        if _reads_whole_chunks(dataset):
            self._chunks = dataset.chunks + dataset.dtype.shape
            if filters_of(dataset):
                nbytes = math.prod(self._chunks) * self._dtype.itemsize
                what = f"decoding a chunk of {format_shape(dataset.chunks)} values ({format_size(nbytes)})"
                budget().require(_CHUNK_COPIES * nbytes, what)
            self._decoder = open_chunks(node) if is_plain else None
            self._extents = self._decoder.find_extents() if self._decoder else None
        elif is_plain and _is_contiguous(dataset):
            self._extents = np.zeros(1, np.int64), np.array([dataset.id.get_offset()])

    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        """Yield the values of each span, flattened. Spans ascend and may overlap."""
        if self._chunks is None:
            return map(self._read_span, wanted)
        if self._extents is not None:
            return ordered_map(self._read_span, wanted, serial=True)
        asked, ahead = tee(wanted)
        most = max(TASK_BYTES, budget().total // (8 * (budget().threads + 2))) // self._dtype.itemsize
        chunk_row = regions.chunk_row_shape(self._shape, self._chunks)
        if math.prod(chunk_row) > most:
            blocks = self._read_through_spool(ahead, chunk_row, most)
        else:
            blocks = self._read_touched_blocks(ahead, chunk_row, most)
        return cut_spans(blocks, asked, np.zeros(0, self._dtype))

    def _read_span(self, span: Span) -> Array:
        if self._extents is None:
            return self._read_by_regions(*span, self._read_region)
        (starts, offsets), file = self._extents, self._node.file.input
        start, stop = (position * self._dtype.itemsize for position in span)
        first = int(starts.searchsorted(start, side="right")) - 1
        cuts = [start, *starts[first + 1 : starts.searchsorted(stop)].tolist(), stop]
        with read_errors(self._name):
            if len(cuts) == 2:
                data = file.array_at(int(offsets[first] + start - starts[first]), stop - start)
            else:
                data = np.empty(stop - start, np.uint8)
                for number, (begin, end) in enumerate(pairwise(cuts), first):
                    file.read_into(data[begin - start : end - start], int(offsets[number] + begin - starts[number]))
        return data.view(self._stored_dtype).astype(self._dtype, copy=False)

    def _read_by_regions(self, start: int, stop: int, read: Callable[[Region], Array]) -> Array:
        parts = [read(region).ravel() for region in regions.span_regions(start, stop, self._shape)]
        return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, self._dtype), *parts], dtype=self._dtype)

    def _read_region(self, region: Region) -> Array:
        with read_errors(self._name):
            if self._decoder is not None:
                return self._decoder.read(region).astype(self._dtype, copy=False)
            dataset, rank = self._node.open(), len(self._shape) - self._stored_dtype.ndim
            if self._stored_dtype == TEXT:
                dataset = dataset.asstr("utf-8", ERRORS)
            # HDF5 cannot select within an item that is itself an array.
            items: Array = np.asarray(dataset[region[:rank]], self._dtype)
            return items[..., *region[rank:]]

    def _read_touched_blocks(self, wanted: Iterable[Span], chunk_row: Shape, most: int) -> Iterator[tuple[int, Array]]:
        """Blocks are small, so that little is decoded in vain. A thread takes several, as each handover costs."""
        itemsize = self._dtype.itemsize
        block = regions.block_shape(self._shape, TASK_BYTES // 4 // itemsize, chunk_row)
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

    def _read_through_spool(self, wanted: Iterable[Span], chunk_row: Shape, most: int) -> Iterator[tuple[int, Array]]:
        done = 0
        for start, stop in wanted:
            while (position := max(start, done)) < stop:
                first, end = regions.span_of(regions.block_at(position, self._shape, chunk_row), self._shape)
                spooled = _recent_chunk_rows()(self, first, chunk_row, most)
                done = min(position + most, end)
                yield position, self._read_by_regions(position, done, spooled.read)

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


_recent_readers = per_run(lambda: lru_cache(64)(DatasetReader))
_recent_chunk_rows = per_run(lambda: lru_cache(2)(DatasetReader._spool_chunk_row))


def open_reader(node: Node) -> DatasetReader:
    """Return a dataset's reader. The last few are kept, as listing a dataset's chunks takes time."""
    with read_errors(node.name):
        return _recent_readers()(node)


def read_text_blocks(
    read: Callable[[int, int], Array], spans: Iterable[Span], width: int = 1
) -> Iterator[tuple[int, Array]]:
    """Yield the strings of the spans, as `read` gives them, in blocks of about a megabyte, each with its start.

    HDF5 tells a string's length only by reading it, so each block is sized by the last. A row has `width` strings.
    """
    count, most = 1, max(_MIN_STRINGS, budget().total // _LONG_STRING_BYTES) // width
    for start, stop in spans:
        while start < stop:
            values = read(start, min(start + count, stop))
            yield start, values
            start += len(values)
            count = max(1, min(most, 4 * count, len(values) * TASK_BYTES // max(memory_of(values), 1)))


def _reads_whole_chunks(dataset: h5py.Dataset) -> bool:
    """Return whether it is best read by chunks. HDF5 reads part of a large one directly, unless it is filtered."""
    if not dataset.chunks or not dataset.size or dataset.dtype.hasobject:
        return False
    return bool(filters_of(dataset)) or math.prod(dataset.chunks) * dataset.dtype.itemsize <= TASK_BYTES


def _is_stored_as_in_memory(node: Node, dataset: h5py.Dataset) -> bool:
    """Return whether the input's own bytes are those of the NumPy dtype."""
    dtype = dataset.dtype
    if not is_numeric(dtype) or dtype.char in "gG" or not dataset.shape or not dataset.size:
        return False
    return node.id[0] == node.file.input.stamp and dataset.id.get_type() == h5py.h5t.py_create(dtype, logical=True)


def _is_contiguous(dataset: h5py.Dataset) -> bool:
    """Return whether all of its values have been written, in one piece within its file."""
    return (
        dataset.id.get_create_plist().get_layout() == h5py.h5d.CONTIGUOUS
        and not dataset.external
        and dataset.id.get_storage_size() == dataset.nbytes
    )
