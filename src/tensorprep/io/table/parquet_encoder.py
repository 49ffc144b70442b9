"""Encodes a Parquet column chunk of plain numbers. It takes about 60% of pyarrow's time, mostly to compress.

The numbers that are keys here are those of the fields in parquet.thrift.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from isal import isal_zlib

from tensorprep.backend import native
from tensorprep.backend.ids import IdBitmap, IdTable
from tensorprep.backend.sorting import bits_for
from tensorprep.engine.sources.streams import block_spans
from tensorprep.io.table import thrift
from tensorprep.io.table.arrow import ArrowField, null_mask, to_numpy
from tensorprep.io.table.parquet_format import (
    PHYSICAL_DTYPES,
    Encoding,
    PageType,
    PhysicalType,
    encode_levels_without_nulls,
    find_physical_type,
)
from tensorprep.io.table.parquet_joining import EncodedChunk
from tensorprep.io.table.thrift import BINARY, INT32, INT64, LIST, STRUCT
from tensorprep.model.tensors import Array

_LEAST_ROWS = 1 << 14
"""For fewer, Python's share of the time is more than is saved."""
_PAGE_ROWS = 1 << 16
_BITS_PER_ROW = 16
"""Integers that are spread more thinly than this are not numbered by a bitmap."""
_MOST_HASHED = 1 << 18
"""A table of so many values takes about 20 MiB."""
_CODECS = {"none": 0, "snappy": 1, "zstd": 6}


def try_encode_numbers(field: ArrowField, cells: Any, codec: str, *, repeats: bool) -> EncodedChunk | None:
    """Return a chunked array encoded, unless it is short, of another type, or has a NaN or only nulls.

    `repeats` says whether a dictionary is worth hashing for.
    """
    physical = find_physical_type(field.type)
    if physical is None or len(cells) < _LEAST_ROWS or cells.null_count == len(cells):
        return None
    values = np.concatenate([to_numpy(each, np.dtype(PHYSICAL_DTYPES[physical])) for each in cells.chunks])
    valid = ~np.concatenate(list(map(null_mask, cells.chunks))) if cells.null_count else None
    values = values if valid is None else values.compress(valid)
    least, greatest = values.min(), values.max()
    if np.isnan(least):
        return None
    if values.dtype.kind == "f":  # a bound of zero must cover both of its signs
        least, greatest = -(0 - least), greatest + 0
    pages = _Pages(codec)
    dictionary, codes = _number_values(values, least, greatest, repeats=repeats)
    metadata: thrift.Struct = {
        1: [INT32, PhysicalType[physical]],
        2: [LIST, (INT32, [Encoding.PLAIN, Encoding.RLE] + [Encoding.RLE_DICTIONARY] * (codes is not None))],
        3: [LIST, (BINARY, [field.name.encode()])],
        4: [INT32, _CODECS[codec]],
        5: [INT64, len(cells)],
        9: [INT64, 0],
    }
    if codes is not None:
        pages.add(PageType.DICTIONARY, [len(dictionary), Encoding.PLAIN], dictionary)
        metadata |= {9: [INT64, pages.size], 11: [INT64, 0]}
    pages.add_data(dictionary, codes, valid, len(cells), has_levels=field.nullable)
    bounds = [BINARY, greatest.tobytes()], [BINARY, least.tobytes()]
    statistics = {1: bounds[0], 2: bounds[1], 3: [INT64, cells.null_count], 5: bounds[0], 6: bounds[1]}
    metadata |= {6: [INT64, pages.raw_size], 7: [INT64, pages.size], 12: [STRUCT, statistics]}
    return EncodedChunk(dict(sorted(metadata.items())), pages.pieces)


def _number_values(values: Array, least: Any, greatest: Any, *, repeats: bool) -> tuple[Array, Array | None]:
    """Return the distinct values and the place of each value among them, or if most differ, the values alone."""
    if values.dtype.kind == "i" and int(greatest) - int(least) < (limit := _BITS_PER_ROW * len(values)):
        lowest = 0 if least >= 0 and greatest < limit else least
        ids, bitmap = values - lowest if lowest else values, IdBitmap(limit)
        bitmap.try_add(ids)
        if len(bitmap) <= len(values) // 2:
            return (bitmap.ids() + lowest).astype(values.dtype), bitmap.rank(ids, np.dtype(np.int32))
    elif repeats:
        listed, places = native.find_repeats(values) or (values, None)
        table, codes = IdTable(values.dtype), np.empty(len(listed), np.int32)
        for start, stop in block_spans(len(listed), _PAGE_ROWS):
            codes[start:stop] = table.encode(listed[start:stop])
            if len(table) > min(_MOST_HASHED, len(values) // 2):
                return values, None
        return table.ids(), codes if places is None else native.gather(codes, places)
    return values, None


def _encode_levels(rows: int, valid: Array | None) -> tuple[bytes, Any]:
    """Return the size of the definition levels, and those: a 1 for each row that is not null."""
    runs = encode_levels_without_nulls(rows) if valid is None else native.encode_runs(valid.astype(np.int32), 1)
    return len(runs).to_bytes(4, "little"), runs


class _Pages:
    def __init__(self, codec: str) -> None:
        self._codec = codec
        self.pieces: list[Any] = []
        self.size = self.raw_size = 0

    def add_data(self, values: Array, codes: Array | None, valid: Array | None, rows: int, *, has_levels: bool) -> None:
        """With `codes`, the values are their dictionary. Neither has an item for a null."""
        encoding = Encoding.PLAIN if codes is None else Encoding.RLE_DICTIONARY
        bits, done = max(1, bits_for(len(values))), 0
        for start, stop in block_spans(rows, _PAGE_ROWS):
            present = None if valid is None else valid[start:stop]
            levels = _encode_levels(stop - start, present) if has_levels else ()
            span = slice(done, done + (stop - start if present is None else int(np.count_nonzero(present))))
            data = [values[span]] if codes is None else [bytes([bits]), native.encode_runs(codes[span], bits)]
            self.add(PageType.DATA, [stop - start, encoding, Encoding.RLE, Encoding.RLE], *levels, *data)
            done = span.stop

    def add(self, type: int, described: list[int], *contents: Any) -> None:
        """`described` is the first fields of the header that this type of page has."""
        raw = b"".join(contents)
        stored = raw if self._codec == "none" else pa.compress(raw, self._codec, asbytes=True)
        checksum = int(np.uint32(isal_zlib.crc32(stored)).view(np.int32))
        own = {5 if type == PageType.DATA else 7: [STRUCT, _number_fields(described)]}
        header = thrift.encode_struct(_number_fields([type, len(raw), len(stored), checksum]) | own)
        self.pieces += [header, stored]
        self.size += len(header) + len(stored)
        self.raw_size += len(header) + len(raw)


def _number_fields(values: list[int]) -> thrift.Struct:
    return {number: [INT32, value] for number, value in enumerate(values, 1)}
