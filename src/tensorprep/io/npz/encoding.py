"""Values as the bytes of a zip member, checksummed and compressed piece by piece on all threads."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from tensorprep.backend.arrays import as_bytes
from tensorprep.engine.parts import Columns, in_fixed_pieces
from tensorprep.engine.threads import ordered_map
from tensorprep.io.deflating import RAW_DEFLATE, fast_deflate
from tensorprep.model.tensors import Array

_PIECE_BYTES = 1 << 20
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


def stored_block(data: bytes) -> bytes:
    """Deflate blocks that hold `data` verbatim, and so can be patched."""
    chunks = [data[start : start + 0xFFFF] for start in range(0, len(data), 0xFFFF)]
    return b"".join(b"\0" + len(c).to_bytes(2, "little") + (len(c) ^ 0xFFFF).to_bytes(2, "little") + c for c in chunks)


def _encode(values: Array, compress: str) -> Piece:
    raw = as_bytes(values)
    stored = raw if compress == "none" else np.frombuffer(_deflate(raw.data, compress), np.uint8)
    return Piece(stored, isal_zlib.crc32(raw.data), len(raw))


def _deflate(raw: memoryview, compress: str) -> bytes:
    """Blocks that end on a byte and are not the last, so that pieces join into one stream. libdeflate's cannot."""
    if compress == "small":
        careful = zlib.compressobj(6, wbits=RAW_DEFLATE)
        return careful.compress(raw) + careful.flush(zlib.Z_SYNC_FLUSH)
    return fast_deflate(raw, whole_stream=False)
