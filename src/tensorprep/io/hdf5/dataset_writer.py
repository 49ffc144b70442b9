"""Writes streams of rows as HDF5 datasets. The bytes depend on the values alone, not on blocks or threads."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

import h5py
import numpy as np

from tensorprep.engine.parts import Columns, in_fixed_pieces
from tensorprep.engine.sources import host_blocks, load_values
from tensorprep.engine.threads import ordered_map
from tensorprep.io.hdf5.chunks import encode_chunk, tiles
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import DType, Shape
from tensorprep.model.tensors import Array

_CHUNK_BYTES = 1 << 19
_TEXT_ROWS = 1 << 14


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
    stream = ((block.data,) for block in host_blocks(source))
    if compress != "none" and not stored.hasobject and 0 not in shape:
        write_columns(group, {name: Column(dtype, shape[1:])}, stream, compress)
        return
    dataset, start = group.create_dataset(name, shape, stored), 0
    for (values,) in in_fixed_pieces(stream, _TEXT_ROWS) if stored.hasobject else stream:
        if values.size:
            dataset[start : start + len(values)] = _stored_values(values, stored)
        start += len(values)


def write_columns(group: h5py.Group, columns: Mapping[str, Column], stream: Iterable[Columns], compress: str) -> None:
    """Datasets of one length, which is not known beforehand, filled side by side."""
    rows = max(1, _CHUNK_BYTES // max(1, *(column.row_bytes for column in columns.values())))
    pieces = in_fixed_pieces(stream, rows)
    head = list(islice(pieces, 2))
    if not head or (len(head) == 1 and compress == "none") or not all(c.row_bytes for c in columns.values()):
        whole = [*head, *pieces]
        for number, (name, column) in enumerate(columns.items()):
            nothing = np.zeros((0, *column.row_shape), column.dtype)
            group.create_dataset(name, data=np.concatenate([nothing, *(piece[number] for piece in whole)]))
        return
    datasets = [_growing(group, name, column, len(head[0][0]), compress) for name, column in columns.items()]
    chunks = [dataset.chunks for dataset in datasets]

    def encode(piece: Columns) -> tuple[int, list[list[tuple[Shape, Any]]]]:
        return len(piece[0]), [
            list(_chunks_of(values, shape, compress)) for values, shape in zip(piece, chunks, strict=True)
        ]

    start = 0
    for count, encoded in ordered_map(encode, chain(head, pieces)):
        for dataset, column, stored in zip(datasets, columns.values(), encoded, strict=True):
            dataset.id.set_extent((start + count, *column.row_shape))
            for origin, data in stored:
                dataset.id.write_direct_chunk((start, *origin[1:]), data)
        start += count


def _growing(group: h5py.Group, name: str, column: Column, rows: int, compress: str) -> h5py.Dataset:
    chunks = [rows, *column.row_shape]
    for axis in range(1, len(chunks)):  # a single row may be larger than a chunk should be
        rest = math.prod(chunks[axis + 1 :]) * column.dtype.itemsize
        chunks[axis] = max(1, min(chunks[axis], _CHUNK_BYTES // rest))
    return group.create_dataset(
        name,
        (0, *column.row_shape),
        column.dtype,
        maxshape=(None, *column.row_shape),
        chunks=tuple(chunks),
        compression=None if compress == "none" else "gzip",
    )


def _chunks_of(values: Array, chunks: Shape, compress: str) -> Iterator[tuple[Shape, Any]]:
    return ((origin, encode_chunk(values[region], chunks, compress)) for origin, region in tiles(values.shape, chunks))


def _stored_dtype(name: str, dtype: DType) -> DType:
    if dtype.kind == "U":
        return h5py.string_dtype()
    if dtype.names and any(dtype[field].base.kind == "U" for field in dtype.names):
        return np.dtype([(field, _stored_dtype(name, dtype[field].base), dtype[field].shape) for field in dtype.names])
    try:
        h5py.h5t.py_create(dtype)
    except TypeError:
        raise UsageError(f"HDF5 has no type for '{name}', which holds {dtype}. Write .npz, or drop it.") from None
    return dtype


def _stored_values(values: Array, stored: DType) -> Array:
    if values.dtype.kind == "U":
        encoded = [text.encode(errors="surrogateescape") for text in values.ravel().tolist()]
        return np.array(encoded, stored).reshape(values.shape)
    return values.astype(stored) if stored.hasobject else values
