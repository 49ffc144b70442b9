"""Writes streams of rows as HDF5 datasets. The bytes depend on the values alone, not on blocks or threads."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

import h5py
import numpy as np

from tensorprep.engine.runtime.context import ordered_map
from tensorprep.engine.sources.basic import host_blocks, load_values
from tensorprep.engine.sources.parts import Columns, rechunk
from tensorprep.io.hdf5.chunks import encode_chunk, shuffle_pays, tiles
from tensorprep.io.hdf5.output_file import trim_cache
from tensorprep.model.dtypes import DType, is_str
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array
from tensorprep.model.text import encode_text, spell_missing

_CHUNK_BYTES = 1 << 19
_TEXT_ROWS = 1 << 14
_Chunks = list[tuple[Shape, Any]]
"""Stored bytes, by their origin within a band of rows."""


class Column(NamedTuple):
    dtype: DType
    row_shape: Shape = ()

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize


def write_dense(group: h5py.Group, name: str, source: Source, compress: str) -> None:
    dtype, shape = source.spec.dtype, source.shape
    stored = _stored_dtype(name, dtype)
    if not shape:
        group.create_dataset(name, data=_stored_values(load_values(source), stored), dtype=stored)
        return
    stream = ((spell_missing(block.data, source.spec),) for block in host_blocks(source))
    if compress != "none" and not stored.hasobject and 0 not in shape:
        write_columns(group, {name: Column(dtype, shape[1:])}, stream, compress)
        return
    dataset, start = group.create_dataset(name, shape, stored), 0
    for (values,) in rechunk(stream, _TEXT_ROWS) if stored.hasobject else stream:
        if values.size:
            dataset[start : start + len(values)] = _stored_values(values, stored)
        if stored.hasobject:
            trim_cache(group.file)
        start += len(values)


def write_columns(group: h5py.Group, columns: Mapping[str, Column], stream: Iterable[Columns], compress: str) -> None:
    """Datasets of one length, which is not known beforehand, filled side by side."""
    rows = max(1, _CHUNK_BYTES // max(1, *(column.row_bytes for column in columns.values())))
    pieces = rechunk(stream, rows)
    head = list(islice(pieces, 2))
    if not head or (len(head) == 1 and compress == "none") or not all(c.row_bytes for c in columns.values()):
        whole = [*head, *pieces]
        for number, (name, column) in enumerate(columns.items()):
            nothing = np.zeros((0, *column.row_shape), column.dtype)
            group.create_dataset(name, data=np.concatenate([nothing, *(piece[number] for piece in whole)]))
        return
    datasets = [_Chunked(group, name, first, compress) for name, first in zip(columns, head[0], strict=True)]

    def encode(piece: Columns) -> tuple[int, list[_Chunks]]:
        return len(piece[0]), [dataset.encode(values) for dataset, values in zip(datasets, piece, strict=True)]

    for count, encoded in ordered_map(encode, chain(head, pieces)):
        for dataset, chunks in zip(datasets, encoded, strict=True):
            dataset.append(count, chunks)


class _Chunked:
    """A dataset that grows by a chunk's worth of rows at a time. `first` sets the dtype and the chunks."""

    def __init__(self, group: h5py.Group, name: str, first: Array, compress: str) -> None:
        self._rows, self._row_shape = 0, first.shape[1:]
        self._chunks, self._compress = _chunk_shape(first), compress
        self._shuffle = shuffle_pays(first[tuple(map(slice, self._chunks))], compress)
        self._dataset = group.create_dataset(
            name,
            (0, *self._row_shape),
            first.dtype,
            maxshape=(None, *self._row_shape),
            chunks=self._chunks,
            shuffle=self._shuffle,
            compression=None if compress == "none" else "gzip",
        )

    def encode(self, values: Array) -> _Chunks:
        return [
            (origin, encode_chunk(values[region], self._chunks, self._compress, self._shuffle))
            for origin, region in tiles(values.shape, self._chunks)
        ]

    def append(self, rows: int, chunks: _Chunks) -> None:
        self._dataset.id.set_extent((self._rows + rows, *self._row_shape))
        for origin, data in chunks:
            self._dataset.id.write_direct_chunk((self._rows, *origin[1:]), data)
        self._rows += rows


def _chunk_shape(rows: Array) -> Shape:
    """All of these rows, and all of each unless a single row is larger than a chunk should be."""
    shape = list(rows.shape)
    for axis in range(1, len(shape)):
        shape[axis] = max(1, min(shape[axis], _CHUNK_BYTES // (math.prod(shape[axis + 1 :]) * rows.itemsize)))
    return tuple(shape)


def _stored_dtype(name: str, dtype: DType) -> DType:
    if is_str(dtype):
        return h5py.string_dtype()
    if dtype.names and any(is_str(dtype[field].base) for field in dtype.names):
        return np.dtype([(field, _stored_dtype(name, dtype[field].base), dtype[field].shape) for field in dtype.names])
    try:
        h5py.h5t.py_create(dtype)
    except TypeError:
        raise UsageError(
            f"HDF5 has no type for '{name}', which holds {dtype}.", hint="Write .npz, or drop it."
        ) from None
    return dtype


def _stored_values(values: Array, stored: DType) -> Array:
    if is_str(values.dtype):
        return np.array(encode_text(values), stored).reshape(values.shape)
    return values.astype(stored) if stored.hasobject else values
