"""Primitives over the rows of a CSR block. For a CSC block, read columns for rows."""

from __future__ import annotations

from tensorprep.backend import native
from tensorprep.backend.arrays import array_module
from tensorprep.backend.masks import all_true
from tensorprep.backend.segments import repeat_segments
from tensorprep.model.dtypes import INT32_MAX, DType, is_bool
from tensorprep.model.tensors import Array, Compressed


def indices_ascend(block: Compressed) -> bool:
    """Return whether the indices of every row are sorted and without duplicates."""
    if native.supports_compressed(block):
        return native.indices_ascend(block)
    rising = array_module(block.data).ones(len(block.indices) + 1, bool)
    rising[1:-1] = block.indices[1:] > block.indices[:-1]
    rising[block.indptr] = True
    return all_true(rising)


def select_columns(block: Compressed, table: Array) -> tuple[Array, Array, Array]:
    """Return the data, indices and indptr that remain, given each column's new number as int32, or -1."""
    if native.supports_compressed(block):
        return native.select_columns(block, table)
    xp, moved = array_module(block.data), table[block.indices]
    kept = xp.flatnonzero(moved >= 0)
    return block.data[kept], moved[kept], xp.searchsorted(kept, block.indptr)


def can_slice_columns(block: Compressed) -> bool:
    return native.supports_compressed(block) and block.shape[1 - block.major] <= INT32_MAX


def slice_columns(block: Compressed, columns: range) -> tuple[Array, Array, Array]:
    """As `select_columns`, with no table to miss the cache. Only where `can_slice_columns`."""
    return native.select_columns(block, columns)


def divide_rows(block: Compressed, divisors: Array, dtype: DType) -> Array:
    """Return the values divided by their row's divisor, in double precision, and rounded to `dtype`."""
    if _can_scale_natively(block, dtype):
        return native.scale_entries(block, divisors, None, dtype)
    xp = array_module(block.data)
    results = xp.empty(block.data.shape, dtype)
    return xp.divide(block.data, repeat_segments(divisors, block.indptr), out=results, casting="same_kind")


def scale_entries(block: Compressed, row_factors: Array, column_factors: Array, dtype: DType) -> Array:
    """Return each value times the factors of its row and its column, in double precision.

    The factor of the matrix's row comes first, in CSC too, so that products round alike.
    """
    if _can_scale_natively(block, dtype):
        return native.scale_entries(block, row_factors, column_factors, dtype)
    factors = repeat_segments(row_factors, block.indptr), column_factors[block.indices]
    return factors[block.major] * block.data * factors[1 - block.major]


def _can_scale_natively(block: Compressed, dtype: DType) -> bool:
    return dtype in native.FLOATS and native.supports_compressed(block) and native.supports_numbers(block.data)


def try_merge_rows(left: Compressed, right: Compressed, policy: str) -> Compressed | None:
    """Return two sorted blocks as one, or None if that takes a sort: for other types, or to report an overflow."""
    dtype = left.data.dtype
    alike = left.indices.dtype == right.indices.dtype and dtype.char in native.MERGED_TYPES
    if not (alike and policy in native.MERGE_POLICIES and all(map(native.supports_compressed, (left, right)))):
        return None
    return native.merge_rows(left, right, "max" if policy == "sum" and is_bool(dtype) else policy)
