"""Values as the bytes of a zip member, checksummed and compressed piece by piece on all threads."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from tensorprep.backend.arrays import as_bytes
from tensorprep.engine.parts import Columns, in_fixed_pieces
from tensorprep.engine.streams import spans
from tensorprep.engine.threads import ordered_map
from tensorprep.io.deflating import RAW_DEFLATE, fast_deflate
from tensorprep.model.tensors import Array

_PIECE_BYTES = 1 << 20
_SAMPLE_BYTES = 1 << 15
LAST_BLOCK = b"\x03\x00"


class Piece(NamedTuple):
    stored: Array
    crc: int
    size: int


def encoded(stream: Iterable[Columns], row_bytes: int, compress: str) -> Iterator[list[Piece]]:
    """A piece for each column. `row_bytes` is the size of one row of the widest."""
    if compress != "none":
        stream = in_fixed_pieces(stream, max(1, _PIECE_BYTES // max(row_bytes, 1)))
    return ordered_map(lambda columns: [_encode(column, compress) for column in columns], stream)


def stored_block(data: bytes | memoryview) -> bytes:
    """Deflate blocks that hold `data` verbatim, and so can be patched."""
    parts: list[bytes | memoryview] = []
    for start, stop in spans(len(data), 0xFFFF):
        parts += [struct.pack("<BHH", 0, stop - start, (stop - start) ^ 0xFFFF), data[start:stop]]
    return b"".join(parts)


def _encode(values: Array, compress: str) -> Piece:
    raw = as_bytes(values)
    stored = raw if compress == "none" else np.frombuffer(_deflate(raw.data, compress), np.uint8)
    return Piece(stored, isal_zlib.crc32(raw.data), len(raw))


def _deflate(raw: memoryview, compress: str) -> bytes:
    """Blocks that end on a byte and are not the last, so that pieces join into one stream. libdeflate's cannot."""
    if compress == "small":
        careful = zlib.compressobj(6, wbits=RAW_DEFLATE)
        return careful.compress(raw) + careful.flush(zlib.Z_SYNC_FLUSH)
    return stored_block(raw) if _is_noise(raw) else fast_deflate(raw, whole_stream=False)


def _is_noise(raw: memoryview) -> bool:
    """Whether a large piece would shrink by less than an eighth. Such bytes are the slowest to deflate and inflate."""
    sample = raw[len(raw) // 2 :][:_SAMPLE_BYTES]
    return len(raw) >= _PIECE_BYTES // 2 and len(fast_deflate(sample, whole_stream=False)) > len(sample) * 7 // 8
