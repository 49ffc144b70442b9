"""The C++ versions of single primitives, where they were built. Each releases the interpreter lock.

The kernels take bytes and a width, so that they serve every dtype and read unaligned maps in place.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from tensorprep.backend.arrays import as_bytes, on_host
from tensorprep.model.spec import DType
from tensorprep.model.tensors import Array

_HUGE_PAGE = 2 << 20


def _import_kernels() -> Any:
    try:
        return None if os.environ.get("TENSORPREP_NO_NATIVE") else import_module("tensorprep.backend._native")
    except ImportError:
        return None


kernels = _import_kernels()


def serves(*arrays: Array) -> bool:
    return kernels is not None and all(on_host(array) and array.itemsize in (1, 2, 4, 8, 16) for array in arrays)


def pack(major: Array, minor: Array, minor_bits: int) -> Array:
    keys = np.empty(len(major), np.int64)
    kernels.pack(as_bytes(major), major.itemsize, as_bytes(minor), minor.itemsize, minor_bits, keys)
    return keys


def unpack(keys: Array, minor_bits: int, dtype: DType) -> tuple[Array, Array]:
    major, minor = np.empty(len(keys), dtype), np.empty(len(keys), dtype)
    kernels.unpack(keys, minor_bits, as_bytes(major), as_bytes(minor), dtype.itemsize)
    return major, minor


def partition(keys: Array, values: Array, low: int, shift: int, buckets: int) -> tuple[Array, Array, Array]:
    new_keys, new_values = _empty_in_huge_pages(keys), _empty_in_huge_pages(values)
    offsets = np.empty(buckets + 1, np.int64)
    kernels.partition(keys, as_bytes(values), values.itemsize, low, shift, new_keys, as_bytes(new_values), offsets)
    return new_keys, new_values, offsets


def sort_buckets(pieces: Sequence[tuple[Array, Array, Array]], sorted_bits: int) -> tuple[Array, Array]:
    count, dtype = sum(len(keys) for keys, _, _ in pieces), pieces[0][1].dtype
    new_keys, new_values = np.empty(count, np.int64), np.empty(count, dtype)
    given = [(keys, as_bytes(values), offsets) for keys, values, offsets in pieces]
    kernels.sort_buckets(given, dtype.itemsize, sorted_bits, new_keys, as_bytes(new_values))
    return new_keys, new_values


def compress(ids: Array, start: int, stop: int) -> Array:
    indptr = np.empty(stop - start + 1, np.int64)
    kernels.compress(as_bytes(ids), ids.itemsize, start, indptr)
    return indptr


def gather_segments(values: Array, starts: Array, offsets: Array) -> Array:
    gathered = np.empty(int(offsets[-1]), values.dtype)
    kernels.gather_segments(as_bytes(values), values.itemsize, starts.astype(np.int64), offsets, as_bytes(gathered))
    return gathered


def segment_sums(values: Array, offsets: Array, term: int) -> Array:
    sums = np.empty(len(offsets) - 1, np.float64)
    kernels.segment_sums(as_bytes(values), values.itemsize, offsets.astype(np.int64), term, sums)
    return sums


def transpose(matrix: Array) -> Array:
    flipped = np.empty(matrix.shape[::-1], matrix.dtype)
    kernels.transpose(as_bytes(matrix), matrix.itemsize, *matrix.shape, as_bytes(flipped))
    return flipped


def _empty_in_huge_pages(like: Array) -> Array:
    """Memory that is kept for long is touched once, so page faults are much of its cost."""
    if like.nbytes < 2 * _HUGE_PAGE:
        return np.empty(like.shape, like.dtype)
    memory = np.empty(like.nbytes + _HUGE_PAGE, np.uint8)
    start = -memory.__array_interface__["data"][0] % _HUGE_PAGE
    return memory[start : start + like.nbytes].view(like.dtype)
