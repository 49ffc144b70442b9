"""Finds the damage that zarr-python would read as values: an empty shard, and a Blosc chunk that is cut short."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numcodecs
import zarr
from zarr.abc.buffer import Buffer
from zarr.abc.codec import BytesBytesCodec, Codec
from zarr.codecs import ShardingCodec
from zarr.storage import LocalStore, ZipStore

_BLOSC_HEADER_BYTES = 16


class InputFolderStore(LocalStore):
    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Buffer | None:
        return _refuse_empty(key, await super().get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Buffer | None:
        return _refuse_empty(key, super().get_sync(key, **options))


class InputZipStore(ZipStore):
    def __init__(self, path: str) -> None:
        super().__init__(path, mode="r")
        self._process = os.getpid()

    def close(self) -> None:
        if self._is_open:  # it is opened with its first array, and ZipStore cannot close before
            super().close()

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Buffer | None:
        if self._process != os.getpid():  # forked processes would share one position in the file
            self._process = os.getpid()
            self.__setstate__(self.__getstate__())
        return _refuse_empty(key, await super().get(key, prototype, byte_range))


def _refuse_empty(key: str, content: Buffer | None) -> Buffer | None:
    if content is not None and not len(content):
        raise ValueError(f"{key} is empty or cut short")
    return content


def with_blosc_checked(array: zarr.Array[Any]) -> zarr.Array[Any]:
    """Return the array, refusing chunks that are shorter than they declare. Blosc would read beyond their end."""
    metadata = array.metadata
    if metadata.zarr_format == 3:
        metadata = replace(metadata, codecs=tuple(_insert_checks(metadata.codecs)))
    else:
        filters = metadata.filters and tuple(map(_swap_blosc, metadata.filters))
        metadata = replace(metadata, compressor=_swap_blosc(metadata.compressor), filters=filters)
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path))


def _insert_checks(codecs: Iterable[Codec]) -> Iterator[Codec]:
    for codec in codecs:
        if isinstance(codec, ShardingCodec):
            yield replace(codec, codecs=tuple(_insert_checks(codec.codecs)))
            continue
        yield codec
        if codec.to_dict()["name"] in ("blosc", "numcodecs.blosc"):
            yield _BloscCheck()


def _swap_blosc(codec: Any) -> Any:
    return _CheckedBlosc() if isinstance(codec, numcodecs.Blosc) else codec  # decoding needs no settings


def _require_whole(chunk: Any) -> None:
    content = memoryview(chunk).cast("B")
    declared = max(int.from_bytes(content[12:_BLOSC_HEADER_BYTES], "little"), _BLOSC_HEADER_BYTES)
    if len(content) < declared:
        raise ValueError(f"it has {len(content):,} of its {declared:,} bytes")


@dataclass(frozen=True)
class _BloscCheck(BytesBytesCodec):
    is_fixed_size = True

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: Any) -> Buffer:
        _require_whole(chunk_data.as_numpy_array())
        return chunk_data

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        return input_byte_length


class _CheckedBlosc(numcodecs.Blosc):  # type: ignore[misc]
    def decode(self, buf: Any, out: Any = None) -> Any:
        _require_whole(buf)
        return super().decode(buf, out)
