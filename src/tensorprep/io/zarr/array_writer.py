"""Writes Zarr arrays in chunks of consecutive values. The bytes depend on neither the budget nor the threads."""

from __future__ import annotations

import json
import math
import posixpath
import threading
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, tee
from typing import Any, NamedTuple

import numcodecs
import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import LocalStore

from tensorprep.engine.runtime.context import budget, ordered_map
from tensorprep.engine.sources.basic import drain, from_array, host_blocks
from tensorprep.engine.sources.cache import cache_unless_random_access
from tensorprep.engine.sources.cursor import cut_spans, rechunk
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.parts import Columns
from tensorprep.engine.sources.streams import with_offsets
from tensorprep.engine.sources.text import utf8_blocks
from tensorprep.io.tree.regions import Region, block_shape, relative_to, shape_of, span_of, split_region, whole_region
from tensorprep.io.zarr.attributes import to_json
from tensorprep.io.zarr.chunks import Pieces, encode_chunk, encode_shard
from tensorprep.io.zarr.encoding import Version
from tensorprep.io.zarr.fill_values import FILL_VALUE, encode_fill_value
from tensorprep.io.zarr.xarray import DIMENSIONS
from tensorprep.model.attributes import Attributes, read_attribute, without_keys
from tensorprep.model.dtypes import TEXT, DType, format_dtype, is_str, item_bytes
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import spell_missing
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array

_CHUNK_BYTES = 1 << 20
_CHUNKS_PER_WRITE, _CHUNKS_PER_SHARD = 4, 32
_CODECS: dict[str, tuple[Any, int]] = {"fast": ("lz4", 5), "small": ("zstd", 5)}


class Style(NamedTuple):
    version: Version
    compress: str
    is_sharded: bool
    allow_nan: bool


class _Write(NamedTuple):
    """Values for a region of whole chunks."""

    array: zarr.Array[Any]
    region: Region
    values: Array


class FolderStore(LocalStore):
    """Writes nothing once it is closed. After an error, zarr-python's threads would otherwise make the folder anew."""

    def __init__(self, root: Any, *, read_only: bool = False) -> None:
        super().__init__(root, read_only=read_only)
        self._lock, self._is_closed = threading.Lock(), False

    async def set(self, key: str, value: Buffer) -> None:
        self.write(key, value.as_buffer_like())

    def write(self, key: str, *pieces: Any) -> None:
        with self._lock:
            if not self._is_closed:
                (self.root / key).parent.mkdir(parents=True, exist_ok=True)
                with open(self.root / key, "wb") as file:
                    file.writelines(pieces)

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        if not (self.root / key).exists():
            await self.set(key, value)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True


class ArrayWriter:
    def __init__(self, store: FolderStore, style: Style) -> None:
        self._store, self._style = store, style
        self._chunks_per_write = _CHUNKS_PER_SHARD if style.is_sharded else _CHUNKS_PER_WRITE
        self.lost_attributes: list[str] = []
        if style.is_sharded:
            budget().require(8 * _CHUNKS_PER_SHARD * _CHUNK_BYTES, "writing shards")

    def write_group(self, path: str, attributes: Attributes) -> None:
        zarr.create_group(
            self._store, path=path, zarr_format=self._style.version, attributes=self._to_json(path, attributes)
        )

    def write_dense(self, path: str, source: Source, attributes: Attributes) -> None:
        shape, spec = source.shape, source.spec
        flat = flatten(source) if 0 not in shape else source
        items = max(1, _CHUNK_BYTES // max(item_bytes(spec.dtype), 1))
        if spec.dtype == TEXT and 0 not in shape:
            flat = cache_unless_random_access(flat)
            items = _count_strings_per_chunk(flat, items)
        chunks = block_shape(tuple(max(size, 1) for size in shape), items)
        array, block = self._create(path, shape, spec.dtype, attributes, chunks)
        if 0 in shape:
            drain(source)
            return
        regions, ahead = tee(split_region(whole_region(shape), block))
        blocks = ((start, spell_missing(each.data, spec)) for start, each in with_offsets(host_blocks(flat)))
        spans = cut_spans(blocks, (span_of(region, shape) for region in ahead), np.zeros(0, spec.dtype))
        writes = (_Write(array, region, values) for region, values in zip(regions, spans, strict=True))
        self._write_all(writes, spec.dtype)

    def write_columns(self, columns: Mapping[str, tuple[Shape, DType]], stream: Iterable[Columns]) -> None:
        """Write arrays side by side, whose common length is not known beforehand. Their shapes begin with 0."""
        row_bytes = max(math.prod(shape[1:]) * dtype.itemsize for shape, dtype in columns.values())
        rows = max(1, _CHUNK_BYTES // max(row_bytes, 1))
        blocks = rechunk(stream, rows * self._chunks_per_write)
        head = list(islice(blocks, 2))
        if len(head) < 2:
            for number, (path, (shape, dtype)) in enumerate(columns.items()):
                self.write_dense(path, from_array(head[0][number] if head else np.zeros(shape, dtype)), {})
            return
        room, length = 2 * len(head[0][0]), 0
        arrays = [
            self._create(path, (room, *shape[1:]), dtype, {}, (rows, *(max(size, 1) for size in shape[1:])))[0]
            for path, (shape, dtype) in columns.items()
        ]
        for block in chain((head.pop(0) for _ in range(2)), blocks):
            start, length = length, length + len(block[0])
            for array, values in zip(arrays, block, strict=True):
                if length > array.shape[0]:  # resizing takes time in proportion to the chunks, so it is done rarely
                    array.resize((2 * start, *array.shape[1:]))
                region = (slice(start, length), *whole_region(values.shape[1:]))
                self._write_all([_Write(array, region, values)], array.dtype)
        for array in arrays:
            array.resize((length, *array.shape[1:]))

    def _write_all(self, writes: Iterable[_Write], dtype: DType) -> None:
        if self._style.version == 2 or dtype.kind not in "biufc":
            results = ordered_map(_write_region, writes, serial=True)
        elif self._style.is_sharded:
            results = map(self._write_shard, writes)
        else:
            results = ordered_map(self._write_chunk, chain.from_iterable(map(_split_into_chunks, writes)))
        for _ in results:
            pass

    def _write_chunk(self, write: _Write) -> None:
        self._store.write(_find_file(write), *self._encode_chunk(write))

    def _write_shard(self, write: _Write) -> None:
        chunks, shape = list(ordered_map(self._encode_chunk, _split_into_chunks(write))), write.array.shards
        pieces = encode_shard(chunks, shape, write.array.chunks) if shape else chunks[0]
        self._store.write(_find_file(write), *pieces)

    def _encode_chunk(self, write: _Write) -> Pieces:
        values = write.values.astype(write.array.dtype, copy=False)
        return encode_chunk(values, write.array.chunks, _CODECS.get(self._style.compress))

    def replace_attributes(self, path: str, attributes: Attributes) -> None:
        """Give a copied array these attributes, among which may be new names for its dimensions."""
        array = zarr.open_array(self._store, path=path, zarr_format=self._style.version)
        described = self._describe(path, array.dtype, attributes)
        if "fill_value" in described and FILL_VALUE in array.attrs:  # the copy keeps it where the original did
            described["attributes"][FILL_VALUE] = array.attrs[FILL_VALUE]
        array.attrs.put(described["attributes"])
        if names := described.get("dimension_names"):  # zarr-python has no way to change them
            file = self._store.root / path / "zarr.json"
            file.write_text(json.dumps(json.loads(file.read_bytes()) | {"dimension_names": names}, indent=2))

    def _create(
        self, path: str, shape: Shape, dtype: DType, attributes: Attributes, chunks: Shape
    ) -> tuple[zarr.Array[Any], Shape]:
        """Return a new array, and the shape of what is written at once."""
        sizes = tuple(max(size, 1) for size in shape)
        block = list(chunks)
        if cut := [axis for axis, size in enumerate(sizes) if chunks[axis] < size]:
            block[cut[-1]] *= min(self._chunks_per_write, -(-sizes[cut[-1]] // chunks[cut[-1]]))
        try:
            array = zarr.create_array(
                self._store,
                name=path,
                shape=shape,
                dtype=str if is_str(dtype) else dtype,
                chunks=chunks,
                shards=tuple(block) if self._style.is_sharded and cut else None,
                compressors=self._compressors(),
                zarr_format=self._style.version,
                config={"write_empty_chunks": True},
                **self._describe(path, dtype, attributes),
            )
        except (ValueError, TypeError) as error:
            raise UsageError(
                f"Zarr cannot hold '{path}', which is of {format_dtype(dtype)} ({str(error)[:120]}).",
                hint="Write .npz, or drop it.",
            ) from error
        return array, tuple(block)

    def _describe(self, path: str, dtype: DType, attributes: Attributes) -> dict[str, Any]:
        """Return the arguments that put the dimensions and the fill value where xarray looks for them."""
        rest = dict(attributes if self._style.allow_nan else _declare_nan_as_fill_value(attributes))
        fill = _read_scalar(rest, FILL_VALUE)
        if self._style.version == 3:
            if fill is not None:
                rest[FILL_VALUE] = encode_fill_value(fill, dtype)
            return {"dimension_names": rest.pop(DIMENSIONS, None), "attributes": self._to_json(path, rest)}
        if DIMENSIONS in rest:
            return {"fill_value": fill, "attributes": self._to_json(path, without_keys(rest, [FILL_VALUE]))}
        return {"attributes": self._to_json(path, rest)}

    def _to_json(self, path: str, attributes: Attributes) -> dict[str, Any]:
        values, lost = to_json(attributes, allow_nan=self._style.allow_nan)
        self.lost_attributes += [f"'{name}' of /{path}" for name in lost]
        return values

    def _compressors(self) -> Any:
        blosc = _CODECS.get(self._style.compress)
        if self._style.version == 2:
            return numcodecs.Blosc(*blosc) if blosc else None
        if not blosc:
            return [Crc32cCodec()]
        name, level = blosc
        return [BloscCodec(cname=name, clevel=level), Crc32cCodec()]


def _count_strings_per_chunk(flat: Source, usual: int) -> int:
    """Return the `usual` count, halved until no chunk is far too large, unless a single string makes it so."""
    counts = [usual >> halvings for halvings in range(usual.bit_length())]
    largest = dict.fromkeys(counts, 0)
    for lengths in rechunk((np.diff(text.offsets).astype(np.int64) for text in utf8_blocks(flat)), usual):
        for count in counts:
            largest[count] = max(largest[count], np.add.reduceat(lengths, np.arange(0, len(lengths), count)).max())
    return next(count for count in counts if largest[count] <= _CHUNK_BYTES + largest[1])


def _read_scalar(attributes: Attributes, name: str) -> Any:
    """Return an attribute as a Python scalar, or None if it is absent or has several values."""
    values = np.ravel(read_attribute(attributes, name))
    return values.item() if values.size == 1 else None


def _declare_nan_as_fill_value(attributes: Attributes) -> Attributes:
    """Return the attributes without a `missing_value` of NaN, whose string xarray would take for another one."""
    missing = _read_scalar(attributes, "missing_value")
    if not (isinstance(missing, float) and math.isnan(missing)):
        return attributes
    return {FILL_VALUE: missing, **without_keys(attributes, ["missing_value"])}


def _find_file(write: _Write) -> str:
    """Return the key of the chunk or shard at which the region starts."""
    array = write.array
    position = tuple(side.start // size for side, size in zip(write.region, array.shards or array.chunks, strict=True))
    return posixpath.join(array.path, array.metadata.encode_chunk_key(position))


def _split_into_chunks(write: _Write) -> Iterator[_Write]:
    values = write.values.reshape(shape_of(write.region))
    for region in split_region(write.region, write.array.chunks):
        yield _Write(write.array, region, np.asarray(values[relative_to(region, write.region)]))


def _write_region(write: _Write) -> None:
    array, region, values = write
    try:
        array[region] = values.reshape(shape_of(region))
    except UnicodeError:
        raise DataError(
            f"'{array.path}' holds bytes that are not UTF-8, as Zarr's text must be.", hint="Write .h5."
        ) from None
