"""Decodes a Parquet column chunk of plain numbers under Snappy, the usual kind, in two thirds of pyarrow's time.

Anything else, and any sign of damage, is left to pyarrow, so that every message comes from one reader.
"""

from __future__ import annotations

import io
from typing import Any

import cramjam
import numpy as np
from isal import isal_zlib

from tensorprep.backend import native
from tensorprep.io.storage.input_file import Bytes, InputFile
from tensorprep.io.table import thrift
from tensorprep.io.table.arrow import ArrowField, Cells, from_numpy, with_nulls
from tensorprep.io.table.parquet_format import (
    PHYSICAL_DTYPES,
    Encoding,
    PageType,
    encode_levels_without_nulls,
    find_chunk_start,
    find_physical_type,
)
from tensorprep.model.tensors import Array

_LEAST_ROWS = 1 << 11
_MOST_HEADER_BYTES = 256
_DICTIONARY_ENCODINGS = (Encoding.PLAIN_DICTIONARY, Encoding.RLE_DICTIONARY)


def try_decode_numbers(file: InputFile, chunk: Any, field: ArrowField, rows: int, *, has_levels: bool) -> Cells | None:
    """Return all the cells of a chunk, which the footer describes, or None."""
    if find_physical_type(field.type) != chunk.physical_type or chunk.compression != "SNAPPY":
        return None
    if chunk.num_values != rows or rows < _LEAST_ROWS:
        return None
    start = find_chunk_start(chunk)
    if not 0 < start <= start + chunk.total_compressed_size <= file.size:
        return None
    decoder = _ChunkDecoder(np.empty(rows, PHYSICAL_DTYPES[chunk.physical_type]), has_levels=has_levels)
    try:
        decoder.decode(file.array_at(start, chunk.total_compressed_size))
    except (ValueError, TypeError, AttributeError, cramjam.DecompressionError, *thrift.MALFORMED):
        return None
    cells = from_numpy(decoder.values)
    return (cells if decoder.missing is None else with_nulls(cells, decoder.missing)).view(field.type)


class _ChunkDecoder:
    """The numbers that index a page's header are those of its fields in parquet.thrift."""

    def __init__(self, values: Array, *, has_levels: bool) -> None:
        self.values, self._has_levels = values, has_levels
        self.missing: Array | None = None
        self._dictionary, self._done = values[:0], 0

    def decode(self, data: Bytes) -> None:
        while self._done < len(self.values):
            stream = io.BytesIO(data[:_MOST_HEADER_BYTES].data)
            header = thrift.read_values(stream)
            page, data = data[stream.tell() :][: header[3]], data[stream.tell() + header[3] :]
            _require(len(page) == header[3] and header[2] <= 2 * self.values.nbytes)
            _require(4 not in header or isal_zlib.crc32(page.data) == header[4] % 2**32)
            if header[1] == PageType.DICTIONARY:
                _require(header[7][2] in (Encoding.PLAIN, Encoding.PLAIN_DICTIONARY) and not self._done)
                self._dictionary = _decompress(page, header[2]).view(self.values.dtype).reshape(header[7][1])
            elif header[1] == PageType.DATA:
                self._add_version_1(_decompress(page, header[2]), header[5])
            else:
                _require(header[1] == PageType.DATA_V2)
                self._add_version_2(page, header[2], header[8])

    def _add_version_1(self, page: Bytes, header: dict[int, Any]) -> None:
        _require(header[3] == Encoding.RLE or not self._has_levels)
        end = 4 + int.from_bytes(page[:4].data, "little") if self._has_levels else 0
        self._add_rows(header[1], header[2], page[4:end], page[end:])

    def _add_version_2(self, page: Bytes, size: int, header: dict[int, Any]) -> None:
        end = header[5]
        _require(end >= 0 and not header[6])
        data = _decompress(page[end:], size - end) if header.get(7, True) else page[end:]
        self._add_rows(header[1], header[4], page[:end], data)

    def _add_rows(self, rows: int, encoding: int, levels: Bytes, data: Bytes) -> None:
        span = slice(self._done, self._done + rows)
        _require(self._done < span.stop <= len(self.values))
        self._done = span.stop
        has_nulls = self._has_levels and levels.tobytes() != encode_levels_without_nulls(rows)
        if not has_nulls:
            self.values[span] = self._decode_values(encoding, data, rows)
            return
        valid = native.decode_runs(levels, 1, rows).astype(bool)
        self.missing = np.zeros(len(self.values), bool) if self.missing is None else self.missing
        self.missing[span], self.values[span] = ~valid, 0
        self.values[span][np.flatnonzero(valid)] = self._decode_values(encoding, data, int(np.count_nonzero(valid)))

    def _decode_values(self, encoding: int, data: Bytes, count: int) -> Array:
        if encoding == Encoding.PLAIN:
            return data.view(self.values.dtype).reshape(count)
        _require(encoding in _DICTIONARY_ENCODINGS)
        return native.gather(self._dictionary, native.decode_runs(data[1:], int(data[0]), count))


def _decompress(data: Bytes, size: int) -> Bytes:
    result = np.empty(size, np.uint8)
    _require(cramjam.snappy.decompress_raw_into(data.data, result.data) == size)
    return result


def _require(is_usual: bool) -> None:
    if not is_usual:
        raise ValueError("the chunk is left to pyarrow")
