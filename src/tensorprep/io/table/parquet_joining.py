"""Puts a Parquet file together from column chunks, which can then be encoded apart and on all threads."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tensorprep.io.storage.output_file import OutputFile
from tensorprep.io.table import thrift
from tensorprep.io.table.thrift import INT64, LIST, STRUCT

_MAGIC = b"PAR1"
# The numbers of fields in parquet.thrift.
_FILE_ROWS, _FILE_GROUPS = 3, 4
_GROUP_CHUNKS, _GROUP_RAW_SIZE, _GROUP_ROWS, _GROUP_OFFSET, _GROUP_SIZE = 1, 2, 3, 5, 6
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3
_PATH, _RAW_SIZE, _SIZE, _PAGE_OFFSETS = 3, 6, 7, (9, 11)


class EncodedChunk(NamedTuple):
    metadata: thrift.Struct
    """Its offsets count from its own first byte."""
    pieces: list[Any]

    @property
    def column_name(self) -> str:
        return self.metadata[_PATH][1][1][0].decode()


class EncodedGroup(NamedTuple):
    rows: int
    chunks: Sequence[EncodedChunk]


def split_chunks(file: memoryview) -> list[EncodedChunk]:
    """Return the chunks of a file, which has no page index or bloom filter."""
    chunks = []
    for group in _read_footer(file)[_FILE_GROUPS][1][1]:
        for metadata in (chunk[_CHUNK_METADATA][1] for chunk in group[_GROUP_CHUNKS][1][1]):
            start = min(metadata[number][1] for number in _PAGE_OFFSETS if number in metadata)
            chunks.append(EncodedChunk(_move(metadata, -start), [file[start : start + metadata[_SIZE][1]]]))
    return chunks


def join_groups(empty_file: memoryview, groups: Iterable[EncodedGroup], output: OutputFile) -> None:
    """Write the row groups, with the schema and metadata of a file that has none."""
    output.write(_MAGIC)
    described, rows = [], 0
    for group in groups:
        rows += group.rows
        described.append(thrift.encode_struct(_write_group(group, output)))
    footer = _read_footer(empty_file)
    footer[_FILE_ROWS], footer[_FILE_GROUPS] = [INT64, rows], [LIST, (STRUCT, described)]
    encoded = thrift.encode_struct(footer)
    output.write(encoded + len(encoded).to_bytes(4, "little") + _MAGIC)


def _write_group(group: EncodedGroup, output: OutputFile) -> thrift.Struct:
    start = output.position
    chunks: list[thrift.Struct] = []
    for metadata, pieces in group.chunks:
        chunks.append({_CHUNK_OFFSET: [INT64, 0], _CHUNK_METADATA: [STRUCT, _move(metadata, output.position)]})
        for piece in pieces:
            output.write(piece)
    return {
        _GROUP_CHUNKS: [LIST, (STRUCT, chunks)],
        _GROUP_RAW_SIZE: [INT64, sum(chunk.metadata[_RAW_SIZE][1] for chunk in group.chunks)],
        _GROUP_ROWS: [INT64, group.rows],
        _GROUP_OFFSET: [INT64, start],
        _GROUP_SIZE: [INT64, output.position - start],
    }


def _read_footer(file: memoryview) -> thrift.Struct:
    return thrift.read_struct(io.BytesIO(file[len(file) - 8 - int.from_bytes(file[-8:-4], "little") :]))


def _move(metadata: thrift.Struct, distance: int) -> thrift.Struct:
    return metadata | {each: [INT64, metadata[each][1] + distance] for each in _PAGE_OFFSETS if each in metadata}
