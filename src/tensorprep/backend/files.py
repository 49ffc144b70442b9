"""Reads by position from a file descriptor: one range of bytes, or many at once."""

from __future__ import annotations

import os

import numpy as np

from tensorprep.backend import native
from tensorprep.backend.arrays import view_as_bytes
from tensorprep.model.tensors import Array

_PAGE_BYTES = 4096
_PROBES = 16


def read_exactly(descriptor: int, array: Array, offset: int) -> bool:
    """Fill a contiguous array from a file. False if the file ends first."""
    rest = view_as_bytes(array).data
    while len(rest):
        count = os.preadv(descriptor, [rest], offset)
        if not count:
            return False
        rest, offset = rest[count:], offset + count
    return True


def read_ranges(descriptor: int, array: Array, offsets: Array, lengths: Array) -> bool:
    """Fill a contiguous array with ranges of a file, which may come in any order. False if the file ends first."""
    rest = view_as_bytes(array)
    if native.kernels is not None:
        if (failure := native.kernels.read_ranges(descriptor, offsets, lengths, rest)) > 0:
            raise OSError(failure, os.strerror(failure))
        return not failure
    offsets, lengths = _join_ranges(offsets, lengths, 0)
    for offset, length in zip(offsets.tolist(), lengths.tolist(), strict=True):
        if not read_exactly(descriptor, rest[:length], offset):
            return False
        rest = rest[length:]
    return True


def prefetch_ranges(descriptor: int, offsets: Array, lengths: Array) -> None:
    """Ask the system to read these ranges into its cache, all at once, without waiting for them."""
    if native.kernels is not None and not _are_cached(descriptor, offsets[:: len(offsets) // _PROBES + 1]):
        native.kernels.prefetch_ranges(descriptor, *_join_ranges(offsets, lengths, _PAGE_BYTES))


def _are_cached(descriptor: int, offsets: Array) -> bool:
    """Asking for pages that are there already takes about a twentieth of an epoch."""
    try:
        return all(os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT) for offset in offsets.tolist())
    except (OSError, AttributeError):  # it would wait, or the system cannot tell
        return False


def _join_ranges(offsets: Array, lengths: Array, gap: int) -> tuple[Array, Array]:
    """Return the ranges with each that starts within `gap` bytes of the last one's end added to that."""
    if len(offsets) < 2:
        return offsets, lengths
    stops = offsets + lengths
    skipped = offsets[1:] - stops[:-1]
    is_bound = np.ones(len(offsets) + 1, bool)
    is_bound[1:-1] = (skipped < 0) | (skipped > gap)
    starts = offsets[is_bound[:-1]]
    return starts, stops[is_bound[1:]] - starts
