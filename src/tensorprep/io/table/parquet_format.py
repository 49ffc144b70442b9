"""The enumerations of parquet.thrift, and the columns whose pages we read and write ourselves."""

from __future__ import annotations

import sys
from enum import IntEnum
from typing import Any

import pyarrow as pa

from tensorprep.backend import native
from tensorprep.io.table import thrift
from tensorprep.io.table.arrow import ArrowType

PHYSICAL_DTYPES = {"INT32": "<i4", "INT64": "<i8", "FLOAT": "<f4", "DOUBLE": "<f8"}
_PHYSICAL_TYPES = [(pa.int32(), "INT32"), (pa.int64(), "INT64"), (pa.float32(), "FLOAT"), (pa.float64(), "DOUBLE")]


class PhysicalType(IntEnum):
    INT32 = 1
    INT64 = 2
    FLOAT = 4
    DOUBLE = 5


class PageType(IntEnum):
    DATA = 0
    DICTIONARY = 2
    DATA_V2 = 3


class Encoding(IntEnum):
    PLAIN = 0
    PLAIN_DICTIONARY = 2
    RLE = 3
    RLE_DICTIONARY = 8


def find_physical_type(type: ArrowType) -> str | None:
    """Return the type that stores these values bit for bit, if there is one and the kernels can encode it."""
    if native.kernels is None or sys.byteorder != "little":
        return None
    if pa.types.is_timestamp(type):
        return None if type.unit == "s" else "INT64"  # Parquet has no seconds
    return "INT32" if type == pa.date32() else next((name for each, name in _PHYSICAL_TYPES if type == each), None)


def find_chunk_start(chunk: Any) -> int:
    """Return the offset of a column chunk's first page. Some writers give 0 for a dictionary that is not there."""
    return min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)


def encode_levels_without_nulls(rows: int) -> bytes:
    """Return the definition levels of a page in which no row is null: one run of ones."""
    return thrift.encode_varint(rows << 1) + b"\1"
