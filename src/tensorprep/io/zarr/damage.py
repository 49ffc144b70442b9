"""Finds the damage that zarr-python would read as values: an empty shard, and a Blosc chunk that is cut short."""

from __future__ import annotations

import threading
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numcodecs
import zarr
from zarr.abc.buffer import Buffer
from zarr.abc.codec import BytesBytesCodec, Codec
from zarr.abc.store import OffsetByteRequest, RangeByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.codecs import ShardingCodec
from zarr.storage import LocalStore, ZipStore

from tensorprep.io.npz.member import STORED, ZipMember
from tensorprep.io.storage.input_file import InputFile

_BLOSC_HEADER_BYTES = 16


class InputFolderStore(LocalStore):
    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Buffer | None:
        return refuse_empty(key, await super().get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Buffer | None:
        return refuse_empty(key, super().get_sync(key, **options))


class InputZipStore(ZipStore):
    """Reads by position from the input, so that it is one version, also in a forked process."""

    def __init__(self, file: InputFile, members: Iterable[ZipMember]) -> None:
        super().__init__(file.name, mode="r")
        self._file = file
        self._members = {} if file.is_local else {member.name: member for member in members}
        self._lock, self._zf, self._is_open = threading.RLock(), zipfile.ZipFile(file.open_stream()), True

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Buffer | None:
        member = self._members.get(key)
        if byte_range and member and member.method == STORED:  # zipfile would read all that lies before the range
            return refuse_empty(key, read_range(self._file, member.offset, member.size, byte_range, prototype))
        return refuse_empty(key, await super().get(key, prototype, byte_range))

    def fetch_ahead(self, keys: Iterable[str], *, whole: bool = True) -> None:
        for member in filter(None, map(self._members.get, keys)):
            self._file.fetch_ahead(member.offset, member.stored_size if whole else 0)


def read_range(file: InputFile, offset: int, size: int, byte_range: Any, prototype: Any) -> Buffer:
    """Return what zarr-python asks for of the `size` bytes at `offset`."""
    start, stop = 0, size
    if isinstance(byte_range, RangeByteRequest):
        start, stop = min(byte_range.start, size), min(byte_range.end, size)
    elif isinstance(byte_range, OffsetByteRequest):
        start = min(byte_range.offset, size)
    elif byte_range is not None:
        start = max(0, size - byte_range.suffix)
    return (prototype or default_buffer_prototype()).buffer.from_bytes(file.bytes_at(offset + start, stop - start))


def refuse_empty(key: str, content: Buffer | None) -> Buffer | None:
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
