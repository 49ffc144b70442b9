"""The C++ versions of single primitives, where they were built. Each releases the interpreter lock.

The kernels take bytes and a width, so that they serve every dtype and read unaligned maps in place.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from tensorprep.backend.arrays import on_host, view_as_bytes
from tensorprep.backend.buckets import Buckets, SortedEntries
from tensorprep.model.dtypes import DType, index_dtype
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Compressed, Dense

_HUGE_PAGE = 2 << 20


def _import_kernels() -> Any:
    best = None
    with suppress(ImportError):
        if not os.environ.get("TENSORPREP_NO_NATIVE"):
            best = import_module("tensorprep.backend._native")
            best = import_module("tensorprep.backend._native_avx2") if best.has_avx2() else best
    return best


kernels = _import_kernels()


def supports(*arrays: Array) -> bool:
    """Return whether the kernels can move these arrays' items as plain bytes."""
    return kernels is not None and all(on_host(array) and _is_plain(array.dtype) for array in arrays)


def supports_indices(*arrays: Array) -> bool:
    """Return whether the kernels can compute with these arrays, which they take for int32 or int64 by their width."""
    return supports(*arrays) and all(array.dtype in (np.int32, np.int64) for array in arrays)


def _is_plain(dtype: DType) -> bool:
    return dtype.itemsize in (1, 2, 4, 8, 16) and dtype.isnative and not dtype.hasobject


def pack(major: Array, minor: Array, minor_bits: int) -> Array:
    keys = np.empty(len(major), np.int64)
    kernels.pack(view_as_bytes(major), major.itemsize, view_as_bytes(minor), minor.itemsize, minor_bits, keys)
    return keys


def partition(keys: Array, values: Array, low: int, shift: int, buckets: int) -> tuple[Array, Array, Array]:
    key_dtype = np.dtype(np.uint32 if shift <= 32 else np.int64)
    new_keys, new_values = (_empty_in_huge_pages(len(keys), dtype) for dtype in (key_dtype, values.dtype))
    offsets = np.empty(buckets + 1, np.int64)
    results = view_as_bytes(new_keys), key_dtype.itemsize, view_as_bytes(new_values), offsets
    kernels.partition(keys, view_as_bytes(values), values.itemsize, low, shift, *results)
    return new_keys, new_values, offsets


def sort_pairs(keys: Array, values: Array) -> tuple[Array, Array]:
    new_keys, new_values = np.empty_like(keys), np.empty(values.shape, values.dtype)
    kernels.sort_pairs(keys, view_as_bytes(values), values.itemsize, new_keys, view_as_bytes(new_values))
    return new_keys, new_values


def sort_entries(
    runs: Sequence[Buckets], sorted_bits: int, minor_bits: int, dtype: DType, distinct: bool
) -> SortedEntries:
    head, count = runs[0], sum(len(run.keys) for run in runs)
    major, minor, values = np.empty(count, dtype), np.empty(count, dtype), np.empty(count, head.values.dtype)
    places, duplicates = np.empty(count * distinct, np.int64), np.empty(count * distinct, values.dtype)
    given = [(view_as_bytes(run.keys), view_as_bytes(run.values), run.offsets) for run in runs]
    layout = head.keys.itemsize, values.itemsize, head.low, head.shift, sorted_bits, minor_bits, dtype.itemsize
    found = kernels.sort_entries(
        given, *layout, *map(view_as_bytes, (major, minor, values)), places, view_as_bytes(duplicates)
    )
    kept = count - found
    return SortedEntries((major[:kept], minor[:kept]), values[:kept], places[:found], duplicates[:found])


def reshape(coords: Sequence[Array], old: Shape, new: Shape) -> tuple[Array, ...]:
    moved = np.empty((len(new), len(coords[0])), index_dtype(*new))
    axes = [(view_as_bytes(coord), coord.itemsize, size) for coord, size in zip(coords, old, strict=True)]
    kernels.reshape(axes, new, moved.itemsize, moved.shape[1], view_as_bytes(moved))
    return tuple(moved)


def indptr_from_sorted(ids: Array, start: int, stop: int) -> Array:
    indptr = np.empty(stop - start + 1, np.int64)
    kernels.compress(view_as_bytes(ids), ids.itemsize, start, indptr)
    return indptr


def gather_segments(values: Array, starts: Array, offsets: Array) -> Array:
    gathered = np.empty(int(offsets[-1]), values.dtype)
    kernels.gather_segments(
        view_as_bytes(values), values.itemsize, starts.astype(np.int64), offsets, view_as_bytes(gathered)
    )
    return gathered


def gather(values: Array, indices: Array) -> Array:
    gathered = np.empty(indices.shape, values.dtype)
    given = view_as_bytes(values), values.itemsize, view_as_bytes(indices), indices.itemsize
    kernels.gather(*given, view_as_bytes(gathered))
    return gathered


TERMS = ("value", "magnitude", "square", "nonzero", "deviation", "squared deviation")
_NO_CENTERS, _NO_GROUPS = np.zeros(0), np.zeros(0, np.int32)


def supports_numbers(values: Array) -> bool:
    """Return whether the kernels can compute with these values, in double precision."""
    return supports(values) and values.dtype.char in "?bBhHiIlqefd"


def _to_kernel_numbers(values: Array) -> tuple[Array, str]:
    """Return the bytes of the values and NumPy's code for their type, widened to one for which kernels are built."""
    code = {"?": "B", "b": "i", "h": "i", "I": "l", "q": "l", "e": "f"}.get(values.dtype.char, values.dtype.char)
    return view_as_bytes(values.astype(code, copy=False)), code


def _term_arguments(term: str, centers: Array | None) -> tuple[int, Array]:
    return TERMS.index(term), _NO_CENTERS if centers is None else centers.ravel()


def segment_sums(values: Array, offsets: Array, term: str, centers: Array | None) -> Array:
    sums = np.empty(len(offsets) - 1, np.float64)
    kernels.segment_sums(*_to_kernel_numbers(values), offsets.astype(np.int64), *_term_arguments(term, centers), sums)
    return sums


def add_rows(totals: Array, rows: Array, groups: Array | None, term: str, centers: Array | None) -> None:
    codes = _NO_GROUPS if groups is None else groups
    kernels.add_rows(*_to_kernel_numbers(rows), rows.shape[1], codes, *_term_arguments(term, centers), totals)


def add_compressed(totals: Array, block: Compressed, groups: Array | None, term: str, centers: Array | None) -> None:
    structure = view_as_bytes(block.indices), block.indices.itemsize, block.indptr.astype(np.int64, copy=False)
    width, codes = block.shape[1 - block.major], _NO_GROUPS if groups is None else groups
    kernels.add_compressed(
        *_to_kernel_numbers(block.data), *structure, width, codes, *_term_arguments(term, centers), totals
    )


def shift_and_divide(values: Array, shifts: Array, divisors: Array, dtype: DType) -> Array:
    results = np.empty(values.shape, dtype)
    repeats = max(1, 256 // shifts.size)  # a short period would keep the loop from vectorising
    tiled = (np.tile(each.ravel(), repeats) for each in (shifts, divisors))
    kernels.shift_and_divide(*_to_kernel_numbers(values), *tiled, results.reshape(-1))
    return results


def multiply(left: Dense | Compressed, right: Array) -> Array:
    product = np.empty((left.shape[0], right.shape[1]), right.dtype)
    if isinstance(left, Dense):
        kernels.multiply_dense(view_as_bytes(left.data), right, product)
    else:
        structure = view_as_bytes(left.indices), left.indices.itemsize, left.indptr.astype(np.int64, copy=False)
        kernels.multiply_compressed(view_as_bytes(left.data), *structure, right, product)
    return product


def transpose(matrix: Array) -> Array:
    flipped = np.empty(matrix.shape[::-1], matrix.dtype)
    kernels.transpose(view_as_bytes(matrix), matrix.itemsize, *matrix.shape, view_as_bytes(flipped))
    return flipped


def parse_plain_numbers(data: Array, offsets: Array, dtype: DType) -> Array | None:
    """Return UTF-8 items as int64 or float64 if all are spelt like -12 or 0.5, without leading zeros, or else None."""
    if kernels is None or offsets.dtype != np.int32 or dtype not in (np.int64, np.float64):
        return None
    values = np.empty(len(offsets) - 1, dtype)
    parse = kernels.parse_plain_integers if dtype == np.int64 else kernels.parse_plain_floats
    return values if parse(data, offsets, values) else None


def _empty_in_huge_pages(count: int, dtype: DType) -> Array:
    """Allocate memory that is touched only once, and whose cost is therefore mostly page faults."""
    nbytes = count * dtype.itemsize
    if nbytes < 2 * _HUGE_PAGE:
        return np.empty(count, dtype)
    memory = np.empty(nbytes + _HUGE_PAGE, np.uint8)
    start = -memory.ctypes.data % _HUGE_PAGE
    return memory[start : start + nbytes].view(dtype)
