"""Joins Parquet files of one schema without decoding them. pyarrow encodes a file on one thread, so we make many."""

from __future__ import annotations

import io
from collections.abc import Iterable

from tensorprep.io.storage.output_file import OutputFile
from tensorprep.io.table import thrift

_MAGIC = b"PAR1"
# The numbers of fields in parquet.thrift.
_FILE_ROWS, _FILE_GROUPS = 3, 4
_GROUP_COLUMNS, _GROUP_OFFSETS, _GROUP_ORDINAL = 1, (5,), 7
_CHUNK_METADATA, _CHUNK_OFFSETS = 3, (2,)
_PAGE_OFFSETS = (9, 10, 11)


def join_files(files: Iterable[memoryview], output: OutputFile) -> None:
    """Write the row groups of one file or more, which have no page index or bloom filter, as one file."""
    output.write(_MAGIC)
    groups, rows = [], 0
    for file in files:
        footer_start = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
        footer = thrift.read_struct(io.BytesIO(file[footer_start:]))
        rows += footer[_FILE_ROWS][1]
        for group in footer[_FILE_GROUPS][1][1]:
            _move_group(group, output.position - len(_MAGIC))
            groups.append(thrift.encode_struct(group))
        output.write(file[len(_MAGIC) : footer_start])
    footer[_FILE_ROWS][1], footer[_FILE_GROUPS][1] = rows, (thrift.STRUCT, groups)
    encoded = thrift.encode_struct(footer)
    output.write(encoded + len(encoded).to_bytes(4, "little") + _MAGIC)


def _move_group(group: thrift.Struct, distance: int) -> None:
    group.pop(_GROUP_ORDINAL, None)  # it serves only encryption
    _move(group, _GROUP_OFFSETS, distance)
    for chunk in group[_GROUP_COLUMNS][1][1]:
        _move(chunk, _CHUNK_OFFSETS, distance)
        _move(chunk[_CHUNK_METADATA][1], _PAGE_OFFSETS, distance)


def _move(struct: thrift.Struct, offsets: Iterable[int], distance: int) -> None:
    for number in offsets:
        if number in struct and struct[number][1]:  # 0 stands for none
            struct[number][1] += distance
