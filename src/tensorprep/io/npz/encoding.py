"""Turns values into zip members: checksummed and compressed on all threads, then written in place."""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from tensorprep.backend.arrays import view_as_bytes
from tensorprep.engine.runtime.context import ordered_map
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.cursor import rechunk
from tensorprep.engine.sources.parts import Columns, SparseParts
from tensorprep.engine.sources.streams import block_spans
from tensorprep.io.compression import RAW_DEFLATE, fast_deflate
from tensorprep.io.npz.archive import MAX_SLACK, ArchiveWriter
from tensorprep.io.npz.member import DEFLATED, STORED
from tensorprep.io.npz.npy import encode_header
from tensorprep.io.raw import write_raw
from tensorprep.model.dtypes import DType
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array

_BLOCK_BYTES = 1 << 20
_SAMPLE_BYTES = 1 << 15
_END_OF_DEFLATE = b"\x03\x00"
_MOVE_BYTES = 4 << 20
Checksum = tuple[int, int]
"""The CRC and the size of some bytes."""


class EncodedBlock(NamedTuple):
    stored: Array
    crc: int
    size: int


def encode_columns(stream: Iterable[Columns], row_bytes: int, compress: str) -> Iterator[list[EncodedBlock]]:
    """Yield an encoded block for each column. `row_bytes` is the size of one row of the widest."""
    if compress != "none":
        stream = rechunk(stream, max(1, _BLOCK_BYTES // max(row_bytes, 1)))
    return ordered_map(partial(_encode_each, compress), stream)


def encode_parts(parts: SparseParts, row_bytes: int, compress: str) -> Iterator[list[EncodedBlock]]:
    """As `encode_columns`. Blocks that are only checksummed need not be cut anew, or leave their thread."""
    if compress == "none":
        return parts.map_columns(partial(_encode_each, compress))
    return encode_columns(parts.columns(), row_bytes, compress)


def _encode_each(compress: str, columns: Columns) -> list[EncodedBlock]:
    return [_encode(column, compress) for column in columns]


def deflate_verbatim(data: bytes | memoryview) -> bytes:
    """Return deflate blocks that hold `data` verbatim, and so can be patched."""
    parts: list[bytes | memoryview] = []
    for start, stop in block_spans(len(data), 0xFFFF):
        parts += [struct.pack("<BHH", 0, stop - start, (stop - start) ^ 0xFFFF), data[start:stop]]
    return b"".join(parts)


def _encode(values: Array, compress: str) -> EncodedBlock:
    raw = view_as_bytes(values)
    stored = raw if compress == "none" else np.frombuffer(_deflate(raw.data, compress), np.uint8)
    return EncodedBlock(stored, isal_zlib.crc32(raw.data), len(raw))


def _deflate(raw: memoryview, compress: str) -> bytes:
    """Return deflate blocks that end on a byte and are not the last, so that they join. libdeflate's cannot."""
    if compress == "small":
        careful = zlib.compressobj(6, wbits=RAW_DEFLATE)
        return careful.compress(raw) + careful.flush(zlib.Z_SYNC_FLUSH)
    return deflate_verbatim(raw) if _is_noise(raw) else fast_deflate(raw, whole_stream=False)


def _is_noise(raw: memoryview) -> bool:
    """Return whether a large block would shrink by less than an eighth. Such bytes are the slowest to deflate."""
    sample = raw[len(raw) // 2 :][:_SAMPLE_BYTES]
    return len(raw) >= _BLOCK_BYTES // 2 and len(fast_deflate(sample, whole_stream=False)) > len(sample) * 7 // 8


class PartMember(NamedTuple):
    key: str
    dtype: DType
    leading: Shape = ()
    """The axes before that of the entries. Each of their rows is a column of the stream."""
    trailing: Shape = ()

    @property
    def columns(self) -> int:
        return math.prod(self.leading)

    def shape(self, entries: Callable[[], int]) -> Shape:
        return (*self.leading, entries(), *self.trailing)


def write_array(
    archive: ArchiveWriter,
    key: str,
    dtype: DType,
    shape: Callable[[], Shape],
    blocks: Iterable[EncodedBlock],
    *,
    deflated: bool,
) -> None:
    """Write one member. `shape` is asked before the blocks for its rank, and after them for its sizes."""
    file, wrap = archive.file, deflate_verbatim if deflated else bytes
    archive.begin(f"{key}.npy", DEFLATED if deflated else STORED)
    header_offset, checksum = file.reserve(len(wrap(encode_header(dtype, shape())))), (0, 0)
    for block in blocks:
        file.write(block.stored[:])
        checksum = _join_checksums(checksum, (block.crc, block.size))
    file.write(_END_OF_DEFLATE if deflated else b"")
    header = encode_header(dtype, shape())
    file.patch(header_offset, wrap(header))
    archive.end(f"{key}.npy", *_join_checksums(_checksum_of(header), checksum))


def write_stored_array(archive: ArchiveWriter, key: str, source: Source, dtype: DType) -> None:
    """Write a dense array of fixed-width values as one member that is not compressed."""
    header = encode_header(dtype, source.shape)
    archive.begin(f"{key}.npy", STORED)
    archive.file.write(header)
    checksums = write_raw(archive.file, source, dtype, lambda data: _checksum_of(data.data))
    archive.end(f"{key}.npy", *reduce(_join_checksums, checksums, _checksum_of(header)))


def write_unknown_size(
    archive: ArchiveWriter,
    members: Sequence[PartMember],
    entries: Callable[[], int],
    stream: Iterable[list[EncodedBlock]],
    *,
    deflated: bool,
) -> None:
    """Write members of unknown size. The first goes straight out, and the others wait in a spool."""
    spool = Spool()
    waiting: list[list[EncodedBlock]] = [[] for member in members[1:] for _ in range(member.columns)]

    def first_column() -> Iterator[EncodedBlock]:
        for first, *others in stream:
            for blocks, block in zip(waiting, others, strict=True):
                blocks.append(block._replace(stored=spool.store(block.stored)))
            yield first

    columns = iter([first_column(), *waiting])
    for member in members:
        blocks = chain.from_iterable(islice(columns, member.columns))
        write_array(archive, member.key, member.dtype, partial(member.shape, entries), blocks, deflated=deflated)


def write_known_size(
    archive: ArchiveWriter, members: Sequence[PartMember], entries: int, stream: Iterable[list[EncodedBlock]]
) -> None:
    """Write stored members of known size all at once, each column in its final place."""
    headers = [encode_header(member.dtype, member.shape(lambda: entries)) for member in members]
    starts = []
    for member, header in zip(members, headers, strict=True):
        archive.begin(f"{member.key}.npy", STORED)
        archive.file.write(header)
        starts += [archive.file.reserve(entries * member.dtype.itemsize) for _ in range(member.columns)]
    written = [(0, 0)] * len(starts)
    for blocks in stream:
        for column, block in enumerate(blocks):
            archive.file.patch(starts[column] + written[column][1], block.stored)
            written[column] = _join_checksums(written[column], (block.crc, block.size))
    assert written[0][1] == entries * members[0].dtype.itemsize, "the spec miscounted the entries"
    columns = iter(written)
    for member, header in zip(members, headers, strict=True):
        archive.end(
            f"{member.key}.npy", *reduce(_join_checksums, islice(columns, member.columns), _checksum_of(header))
        )


def write_bounded_size(
    archive: ArchiveWriter,
    members: Sequence[PartMember],
    most: int,
    stream: Iterable[list[EncodedBlock]],
    *,
    may_pad: bool,
) -> None:
    """Write two stored members with a close bound on their length, the second where the bound puts it.

    With `may_pad`, a small gap that is left becomes padding in its header. Any other is closed by moving it.
    """
    values, indices = members
    file, name = archive.file, f"{indices.key}.npy"
    header_sizes = [len(encode_header(member.dtype, (most,))) for member in (values, indices)]
    values_end = (
        archive.data_offset(f"{values.key}.npy", file.position) + header_sizes[0] + most * values.dtype.itemsize
    )
    start, written = archive.data_offset(name, values_end) + header_sizes[1], (0, 0)
    file.preallocate(start + most * indices.dtype.itemsize)

    def entries() -> int:
        return written[1] // indices.dtype.itemsize

    def first_column() -> Iterator[EncodedBlock]:
        nonlocal written
        for first, second in stream:
            file.patch(start + written[1], second.stored)
            written = _join_checksums(written, (second.crc, second.size))
            assert entries() <= most, "the source exceeded its bound"
            yield first

    write_array(archive, values.key, values.dtype, partial(values.shape, entries), first_column(), deflated=False)
    header = encode_header(indices.dtype, indices.shape(entries))
    gap = start - len(header) - archive.data_offset(name, file.position)
    archive.begin(name, STORED, slack=gap if may_pad and gap <= MAX_SLACK else 0)
    file.write(header)
    if file.position == start:
        file.reserve(written[1])
    else:
        for first, last in block_spans(written[1], _MOVE_BYTES):
            file.write(file.read(start + first, last - first))
    archive.end(name, *_join_checksums(_checksum_of(header), written))


def _checksum_of(data: bytes | memoryview) -> Checksum:
    return isal_zlib.crc32(data), len(data)


def _join_checksums(first: Checksum, second: Checksum) -> Checksum:
    return isal_zlib.crc32_combine(first[0], *second), first[1] + second[1]
