"""Reads spans of an HDF5 dataset's values within the memory budget, decoding each chunk once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache

import h5py
import numpy as np

from tensorprep.engine.runtime.context import budget, ordered_map
from tensorprep.engine.sources.extents import Extents
from tensorprep.io.hdf5.chunks import filters_of, find_only_chunk, open_chunks
from tensorprep.io.hdf5.nodes import Node, read_errors
from tensorprep.io.storage.tracking import per_run
from tensorprep.io.tree.chunked import TASK_BYTES, ChunkedReader, read_by_regions, require_room_for_chunk
from tensorprep.io.tree.regions import Region
from tensorprep.model.dtypes import TEXT, is_numeric, to_native_order
from tensorprep.model.source import Span
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array
from tensorprep.model.text import ERRORS, memory_of

_LONG_STRING_BYTES = 1 << 17
"""A block of text fits the budget even if all its strings suddenly turn out to be this long."""
_MIN_STRINGS = 128


class DatasetReader:
    """Reads a dataset by the fastest method that its storage allows.

    Unfiltered numbers in row order are read in place, and other chunks through a `ChunkedReader`.
    """

    def __init__(self, node: Node) -> None:
        self._node, self._name = node, node.name
        dataset = node.open()
        self._stored_dtype, self._dtype = dataset.dtype, to_native_order(dataset.dtype.base)
        self._shape: Shape = dataset.shape + dataset.dtype.shape
        self._chunks: Shape | None = None
        self._decoder = None
        self.extents: Extents | None = None
        is_plain = _is_stored_as_in_memory(node, dataset)
        if _reads_whole_chunks(dataset):
            self._chunks = dataset.chunks + dataset.dtype.shape
            if filters_of(dataset):
                require_room_for_chunk(self._chunks, self._dtype)
            self._decoder = open_chunks(node) if is_plain else None
            if self._decoder and (found := self._decoder.find_extents()):
                self.extents = Extents(node.file.input, self._stored_dtype, *found)
            elif is_plain and (offset := find_only_chunk(dataset)):
                self.extents = Extents.contiguous(node.file.input, self._stored_dtype, offset)
        elif is_plain and _is_contiguous(dataset):
            self.extents = Extents.contiguous(node.file.input, self._stored_dtype, dataset.id.get_offset())

    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        """Yield the values of each span, flattened. Spans ascend and may overlap."""
        if self.extents is not None:
            return read_in_place(self._node, self.extents, wanted)
        if self._chunks is None:
            return (read_by_regions(span, self._shape, self._dtype, self._read_region) for span in wanted)
        return self._chunked.read(wanted)

    def fetch_ahead(self, start: int, stop: int) -> None:
        """Start to fetch a span. Of what HDF5 itself must read, the file's own read-ahead takes care."""
        if self.extents is not None:
            self.extents.prefetch(np.array([start]), np.array([stop - start]))
        elif self._decoder is not None:
            for region in self._chunked.list_next_regions(start, stop):
                self._decoder.fetch_ahead(region)

    @cached_property
    def _chunked(self) -> ChunkedReader:
        assert self._chunks
        return ChunkedReader(self._shape, self._chunks, self._dtype, self._read_region)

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


_recent_readers = per_run(lambda: lru_cache(64)(DatasetReader))


def open_reader(node: Node) -> DatasetReader:
    """Return a dataset's reader. The last few are kept, as listing a dataset's chunks takes time."""
    with read_errors(node.name):
        return _recent_readers()(node)


def read_in_place(node: Node, extents: Extents, wanted: Iterable[Span]) -> Iterator[Array]:
    """As `DatasetReader.read`, for values whose places are known. HDF5 need not have the file open."""

    def read(span: Span) -> Array:
        firsts, counts = np.array([span[0]]), np.array([span[1] - span[0]])
        offsets, lengths = extents.find_ranges(firsts, counts)
        with read_errors(node.name):
            if len(offsets) > 1:
                return extents.gather(firsts, counts)
            data = node.file.input.array_at(int(offsets[0]), int(lengths[0]))
        return data.view(extents.dtype).astype(to_native_order(extents.dtype), copy=False)

    return map(read, wanted) if len(extents.starts) == 1 else ordered_map(read, wanted, serial=True)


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
