"""Writes arrays as HDF5 datasets. The bytes depend on the values alone, not on the memory budget or threads."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, tee
from typing import Any, NamedTuple

import h5py
import numpy as np

from tensorprep.engine.runtime.context import ordered_map
from tensorprep.engine.sources.basic import drain, host_blocks
from tensorprep.engine.sources.cursor import cut_spans, rechunk
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.parts import Columns
from tensorprep.engine.sources.streams import with_offsets
from tensorprep.io.hdf5.chunks import encode_chunk, shuffle_pays
from tensorprep.io.hdf5.output_file import trim_cache
from tensorprep.io.tree.regions import (
    Region,
    block_shape,
    origin_of,
    relative_to,
    shape_of,
    span_of,
    span_regions,
    split_region,
    whole_region,
)
from tensorprep.model.dtypes import DType, is_str, is_temporal
from tensorprep.model.errors import UsageError
from tensorprep.model.missing import spell_missing
from tensorprep.model.source import Source
from tensorprep.model.spec import PartialShape, Shape
from tensorprep.model.tensors import Array
from tensorprep.model.text import encode_text

_CHUNK_BYTES = 1 << 19
_TEXT_BYTES_PER_WRITE = 1 << 20
_BYTES_PER_STRING = 64


class RowType(NamedTuple):
    """The dtype and shape of each row of a dataset whose length is not known beforehand."""

    dtype: DType
    row_shape: Shape = ()

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize


def write_dense(group: h5py.Group, name: str, source: Source, compress: str) -> None:
    dtype, shape = _stored_dtype(name, source.spec.dtype), source.shape
    if 0 in shape:
        drain(source)
        group.create_dataset(name, shape, dtype)
    elif compress != "none" and shape and not dtype.hasobject:
        _write_compressed(group, name, source, compress)
    else:
        fill_dataset(group.create_dataset(name, shape, dtype), _stored_blocks(flatten(source), dtype))


def fill_dataset(dataset: h5py.Dataset, blocks: Iterable[Array]) -> None:
    """Write all of a dataset's values, which come as flat blocks in row-major order."""
    start, shape = 0, dataset.shape
    for values in blocks:
        for region in span_regions(start, start + len(values), shape):
            first, last = span_of(region, shape)
            dataset[region] = values[first - start : last - start].reshape(shape_of(region))
        start += len(values)
        if values.dtype.hasobject:
            trim_cache(dataset.file)


def _stored_blocks(flat: Source, dtype: DType) -> Iterator[Array]:
    """Return the blocks of values to write, in the stored dtype."""
    blocks = (spell_missing(block.data, flat.spec) for block in host_blocks(flat))
    if is_temporal(dtype):
        return (values.view(dtype) for values in blocks)
    if not dtype.hasobject:
        return blocks
    if not dtype.names:
        return regroup_strings(map(encode_text, blocks), dtype)
    count = max(1, _TEXT_BYTES_PER_WRITE // (flat.spec.itemsize + _BYTES_PER_STRING))
    return (records.astype(dtype) for (records,) in rechunk(zip(blocks), count))


def regroup_strings(blocks: Iterable[list[bytes]], dtype: DType) -> Iterator[Array]:
    """Yield the strings cut by their lengths alone, since the cuts decide where HDF5 puts them."""
    waiting: list[bytes] = []
    size = 0
    for strings in filter(None, blocks):
        ends = size + np.cumsum(np.fromiter(map(len, strings), np.int64, len(strings)) + _BYTES_PER_STRING)
        start = written = 0
        while (last := int(ends.searchsorted(written + _TEXT_BYTES_PER_WRITE))) < len(strings):
            yield np.array(waiting + strings[start : last + 1], dtype)
            waiting, start, written = [], last + 1, int(ends[last])
        waiting += strings[start:]
        size = int(ends[-1]) - written
    if waiting:
        yield np.array(waiting, dtype)


def _write_compressed(group: h5py.Group, name: str, source: Source, compress: str) -> None:
    shape, dtype = source.shape, source.spec.dtype
    chunks = block_shape(shape, _CHUNK_BYTES // dtype.itemsize)
    regions, ahead = tee(split_region(whole_region(shape), chunks))
    blocks = ((start, block.data) for start, block in with_offsets(host_blocks(flatten(source))))
    flat_chunks = cut_spans(blocks, (span_of(region, shape) for region in ahead), np.zeros(0, dtype))
    first = next(flat_chunks)
    dataset = _ChunkedDataset(group, name, shape, first.reshape(chunks), compress)

    def encode(item: tuple[Array, Region]) -> list[_EncodedChunk]:
        values, region = item
        return dataset.encode(values.reshape(shape_of(region)), region)

    for encoded in ordered_map(encode, zip(chain([first], flat_chunks), regions, strict=True)):
        dataset.write(encoded)


def write_columns(group: h5py.Group, columns: Mapping[str, RowType], stream: Iterable[Columns], compress: str) -> None:
    """Write datasets side by side, whose common length is not known beforehand."""
    row_bytes = [column.row_bytes for column in columns.values()]
    blocks = rechunk(stream, max(1, _CHUNK_BYTES // max(1, *row_bytes)))
    head = list(islice(blocks, 2))
    if not head or (len(head) == 1 and compress == "none") or 0 in row_bytes:
        whole = [*head, *blocks]
        for number, (name, column) in enumerate(columns.items()):
            nothing = np.zeros((0, *column.row_shape), column.dtype)
            group.create_dataset(name, data=np.concatenate([nothing, *(block[number] for block in whole)]))
        return
    datasets = []
    for name, values in zip(columns, head[0], strict=True):
        first_chunk = values[whole_region(block_shape(values.shape, _CHUNK_BYTES // values.itemsize))]
        datasets.append(_ChunkedDataset(group, name, (None, *values.shape[1:]), first_chunk, compress))

    def encode(item: tuple[int, Columns]) -> tuple[int, list[list[_EncodedChunk]]]:
        number, block = item
        start = number * len(head[0][0])
        rows = slice(start, start + len(block[0]))
        pairs = zip(datasets, block, strict=True)
        return rows.stop, [each.encode(values, (rows, *whole_region(values.shape[1:]))) for each, values in pairs]

    for length, encoded in ordered_map(encode, enumerate(chain(head, blocks))):
        for dataset, chunks in zip(datasets, encoded, strict=True):
            dataset.grow(length)
            dataset.write(chunks)


class _EncodedChunk(NamedTuple):
    origin: Shape
    data: Any


class _ChunkedDataset:
    """A dataset whose chunks are encoded on any thread. A first axis of size None starts empty, and can grow."""

    def __init__(self, group: h5py.Group, name: str, shape: PartialShape, first_chunk: Array, compress: str) -> None:
        self._row_shape, self._chunks, self._compress = shape[1:], first_chunk.shape, compress
        self._shuffle = shuffle_pays(first_chunk, compress)
        self._dataset = group.create_dataset(
            name,
            (shape[0] or 0, *shape[1:]),
            _stored_dtype(name, first_chunk.dtype),
            maxshape=shape,
            chunks=self._chunks,
            shuffle=self._shuffle,
            compression=None if compress == "none" else "gzip",
        )

    def encode(self, values: Array, region: Region) -> list[_EncodedChunk]:
        """Return the chunks that hold the values of a region."""
        encoded = []
        for chunk in split_region(region, self._chunks):
            data = encode_chunk(values[relative_to(chunk, region)], self._chunks, self._compress, self._shuffle)
            encoded.append(_EncodedChunk(origin_of(chunk), data))
        return encoded

    def grow(self, length: int) -> None:
        self._dataset.id.set_extent((length, *self._row_shape))

    def write(self, chunks: Iterable[_EncodedChunk]) -> None:
        for origin, data in chunks:
            self._dataset.id.write_direct_chunk(origin, data)


def _stored_dtype(name: str, dtype: DType) -> DType:
    if is_str(dtype):
        return h5py.string_dtype()
    if is_temporal(dtype):
        return h5py.opaque_dtype(dtype)
    if dtype.names and any(is_str(dtype[field].base) for field in dtype.names):
        return np.dtype([(field, _stored_dtype(name, dtype[field].base), dtype[field].shape) for field in dtype.names])
    try:
        h5py.h5t.py_create(dtype)
    except TypeError:
        raise UsageError(
            f"HDF5 has no type for '{name}', which holds {dtype}.", hint="Write .npz, or drop it."
        ) from None
    return dtype
