"""The CUDA versions of single primitives, as `native` has the C++ ones. Each replaces several of CuPy's launches.

They check no bounds: indices were validated when they were read.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

import numpy as np

from tensorprep.backend.arrays import array_module, on_host
from tensorprep.backend.buckets import SortedEntries
from tensorprep.backend.launch import WORDS, launch
from tensorprep.backend.native import TERMS
from tensorprep.model.dtypes import DType, index_dtype
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Compressed

enabled = not os.environ.get("TENSORPREP_NO_NATIVE")
"""Without these kernels, the plain CuPy primitives do the work. Those are their oracle on a GPU."""

_MAX_RESHAPE_RANK = 4
_LONGEST_MEAN_SUM = 4096
"""One thread adds each sum, so a few long ones would leave the GPU idle."""


def supports(*arrays: Array) -> bool:
    """Return whether the kernels can move these arrays' items as words."""
    return enabled and all(not on_host(array) and array.data.ptr % array.itemsize == 0 for array in arrays)


def supports_indices(*arrays: Array) -> bool:
    return supports(*arrays) and all(array.dtype in (np.int32, np.int64) for array in arrays)


def supports_reshape(coords: Sequence[Array], new: Shape) -> bool:
    alike = len(coords) <= 2 and coords[0].dtype == coords[-1].dtype
    return alike and len(new) <= _MAX_RESHAPE_RANK and supports_indices(*coords)


def supports_sums(values: Array, count: int) -> bool:
    """Return whether the kernels should make so many sums of these values."""
    is_real = values.ndim == 1 and values.dtype.char not in "FD"
    return supports(values) and is_real and len(values) <= _LONGEST_MEAN_SUM * count


def supports_product(dtype: DType) -> bool:
    return enabled and dtype in (np.float32, np.float64)


def first_true(mask: Array) -> int | None:
    return _find_first("first_true", _words(mask))


def first_out_of_bounds(ids: Array, size: int) -> int | None:
    return _find_first("first_out_of_bounds", _flat(ids), size)


def _find_first(kernel: str, items: Array, *arguments: int) -> int | None:
    first = array_module(items).full(1, len(items), np.int64)
    launch(kernel, len(items), items, *arguments, first)
    place = int(first[0])
    return place if place < len(items) else None


def reshape(coords: Sequence[Array], old: Shape, new: Shape) -> tuple[Array, ...]:
    major, minor = _flat(coords[0]), _flat(coords[-1])
    moved = array_module(major).empty((len(new), len(major)), index_dtype(*new))
    sizes = [*new[:0:-1], *[1] * (_MAX_RESHAPE_RANK - len(new))]
    divisors = [number for size in sizes for number in _divisor(size)]
    launch("reshape", len(major), major, minor, old[1] if len(old) == 2 else 0, len(new), *divisors, moved)
    return tuple(moved[axis] for axis in range(len(new)))


def indptr_from_sorted(ids: Array, start: int, stop: int) -> Array:
    indptr = array_module(ids).empty(stop - start + 1, np.int64)
    launch("indptr_from_sorted", len(indptr), _flat(ids), len(ids), start, indptr)
    return indptr


def pack(major: Array, minor: Array, minor_bits: int) -> Array:
    keys = array_module(major).empty(len(major), np.int64)
    launch("pack_keys", len(keys), _flat(major), _flat(minor), minor_bits, keys)
    return keys


def sort_entries(keys: Array, values: Array, minor_bits: int, dtype: DType, distinct: bool) -> SortedEntries:
    """The host waits once, to learn how many entries are distinct."""
    xp, count = array_module(keys), len(keys)
    order, in_order, stays = xp.argsort(keys, kind="stable"), xp.empty(count, np.int64), xp.empty(count, np.int64)
    launch("order_keys", count, _flat(keys), order, distinct, in_order, stays)
    ranks = xp.cumsum(stays)
    kept = int(ranks[-1]) if distinct and count else count
    major, minor, new_values = xp.empty(kept, dtype), xp.empty(kept, dtype), xp.empty(kept, values.dtype)
    places, duplicates = xp.empty(count - kept, np.int64), xp.empty(count - kept, values.dtype)
    results = major, minor, _words(new_values), places, _words(duplicates)
    launch("unpack_entries", count, in_order, order, ranks, _words(values), minor_bits, *results)
    return SortedEntries((major, minor), new_values, places, duplicates)


def gather_rows(rows: Array, index: Array) -> Array:
    gathered = array_module(rows).empty((*index.shape, *rows.shape[1:]), rows.dtype)
    _move_rows("gather_rows", rows, index, gathered, math.prod(rows.shape[1:]) * rows.itemsize)
    return gathered


def scatter_rows(target: Array, index: Array, rows: Array) -> None:
    """Change a contiguous `target` in place. No index may occur twice."""
    assert (rows.dtype, rows.shape) == (target.dtype, (len(index), *target.shape[1:]))
    _move_rows("scatter_rows", rows, index, target, math.prod(target.shape[1:]) * target.itemsize)


def _move_rows(kernel: str, rows: Array, index: Array, target: Array, row_bytes: int) -> None:
    if not index.size or not row_bytes:
        return
    rows = _flat(rows)
    word_bytes = math.gcd(max(WORDS), row_bytes, rows.data.ptr, target.data.ptr)
    width, given, results = row_bytes // word_bytes, _words(rows, word_bytes), _words(target, word_bytes)
    launch(kernel, index.size * width, given, _flat(index), *_divisor(width), results)


def gather_segments(values: Array, starts: Array, offsets: Array) -> Array:
    gathered = array_module(values).empty(int(offsets[-1]), values.dtype)
    segments = _flat(starts, np.int64), _flat(offsets, np.int64), len(starts)
    launch("gather_segments", len(gathered), _words(values), *segments, _words(gathered))
    return gathered


def repeat_segments(values: Array, offsets: Array) -> Array:
    repeated = array_module(values).empty(int(offsets[-1]), values.dtype)
    launch("repeat_segments", len(repeated), _words(values), _flat(offsets, np.int64), len(values), _words(repeated))
    return repeated


def segment_sums(values: Array, offsets: Array, term: str, centers: Array | None) -> Array:
    sums = array_module(values).empty(len(offsets) - 1, np.float64)
    floats = _flat(values, np.float32 if values.dtype == np.float32 else np.float64)
    centers = sums if centers is None else _flat(centers, np.float64)  # without centers, they are not read
    launch("segment_sums", len(sums), floats, _flat(offsets, np.int64), TERMS.index(term), centers, sums)
    return sums


def add_at_sorted(totals: Array, ids: Array, values: Array) -> None:
    launch("add_at_sorted", len(ids), _flat(ids), _flat(values), totals)


def multiply(left: Compressed, right: Array) -> Array:
    product = array_module(right).empty((left.shape[0], right.shape[1]), right.dtype)
    rows = _flat(left.data), _flat(left.indices), _flat(left.indptr, np.int64)
    launch("multiply_compressed", product.size, *rows, _flat(right), *_divisor(right.shape[1]), product)
    return product


def _flat(array: Array, dtype: type | None = None) -> Array:
    """Return the array as a contiguous vector, without a copy if it is contiguous and of that dtype."""
    if dtype is not None:
        array = array.astype(dtype, copy=False)
    return (array if array.flags.c_contiguous else array.copy()).ravel()


def _words(array: Array, nbytes: int | None = None) -> Array:
    return _flat(array).view(WORDS[nbytes or array.itemsize])


def _divisor(value: int) -> tuple[int, int, int]:
    """Return the fields of a kernel's `Divisor`. The multiplier has 64 bits, and is passed as a signed number."""
    value = max(value, 1)
    shift = (value - 1).bit_length()
    multiplier = (((1 << shift) - value) << 64) // value + 1
    return value, multiplier - (multiplier >> 63 << 64), shift
