"""ISA-L's deflate, made to give the same bytes every time."""

from __future__ import annotations

from isal import isal_zlib

RAW_DEFLATE, _ZLIB_STREAM = -15, 15
BEST_COMPRESSION = 1032
"""Deflate cannot do better than this to one."""
_PRIMER_BYTES = 16


def fast_deflate(data: memoryview, *, whole_stream: bool) -> bytes:
    """Return a zlib stream, or else raw blocks that end on a byte and are not the last, so that more can follow."""
    compressor = isal_zlib.compressobj(1, wbits=_ZLIB_STREAM if whole_stream else RAW_DEFLATE)
    # Without a short first block, the output now and then depends on the compressor's address.
    primer = compressor.compress(data[:_PRIMER_BYTES]) + compressor.flush(isal_zlib.Z_SYNC_FLUSH)
    body = compressor.compress(data[_PRIMER_BYTES:])
    return b"".join((primer, body, compressor.flush(isal_zlib.Z_FINISH if whole_stream else isal_zlib.Z_SYNC_FLUSH)))
