"""Primitives that order entries, by way of one int64 key each."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorprep.backend import fused, native
from tensorprep.backend.arrays import array_module, on_host, to_host
from tensorprep.backend.buckets import Buckets, Pairs, SortedEntries
from tensorprep.backend.masks import all_true
from tensorprep.model.dtypes import DType
from tensorprep.model.tensors import Array

KEY_BITS = 62


def bits_for(size: int) -> int:
    return max(size - 1, 0).bit_length()


def pack(coords: Sequence[Array], bits: Sequence[int]) -> Array:
    """Return keys that order as the coordinates do. `bits` must add up to at most `KEY_BITS`."""
    if len(coords) == 2 and fused.supports_indices(*coords):
        return fused.pack(coords[0], coords[1], bits[1])
    keys = coords[0].astype(np.int64, copy=len(coords) > 1)
    for coord, width in zip(coords[1:], bits[1:], strict=True):
        keys <<= width
        keys |= coord
    return keys


def unpack(keys: Array, bits: Sequence[int], dtype: DType) -> tuple[Array, ...]:
    return tuple(
        ((keys >> sum(bits[axis + 1 :])) & ((1 << width) - 1)).astype(dtype) for axis, width in enumerate(bits)
    )


def stable_order(keys: Array) -> Array:
    """Return the stable argsort of non-negative integers."""
    if native.supports(keys):
        return native.stable_order(keys)
    place_bits = bits_for(len(keys))
    if on_host(keys) and len(keys) and int(keys.max()).bit_length() + place_bits <= KEY_BITS:
        # NumPy vectorises only its unstable sort, which is stable on keys made distinct by their place.
        distinct = keys.astype(np.int64) << place_bits
        distinct |= np.arange(len(keys))
        distinct.sort()
        distinct &= (1 << place_bits) - 1
        return distinct
    return array_module(keys).argsort(keys, kind="stable")


def one_bucket(pairs: Pairs) -> Buckets:
    return partition(pairs, 0, sum(pairs.bits), 1)


def partition(pairs: Pairs, low: int, shift: int, count: int) -> Buckets:
    """Return the pairs as one run, in the stable order of `(key - low) >> shift`, which is below `count`."""
    coords, bits, values = pairs
    if native.supports(values, *coords):
        if len(coords) == 2 and native.supports_indices(*coords) and coords[0].dtype == coords[1].dtype:
            return native.partition(coords[0], coords[1], bits[1], values, low, shift, count)
        keys = coords[0] if len(coords) == 1 and native.supports_indices(*coords) else pack(coords, bits)
        return native.partition(keys, keys, 0, values, low, shift, count)  # `key << 0 | key` is the key
    keys, offsets = pack(coords, bits), np.array([0, len(values)], np.int64)
    if count > 1:
        bucket = (keys - low) >> shift
        order = stable_order(bucket)
        keys, values, offsets = keys[order], values[order], to_host(indptr_from_sorted(bucket[order], 0, count))
    return Buckets(([keys], [values]), offsets[:, None], values.dtype, low, shift)


def sort_entries(
    buckets: Buckets, bits: Sequence[int], dtype: DType, *, distinct: bool, sorted_bits: int = 0
) -> SortedEntries:
    """Return the pairs of all runs, stably sorted and unpacked. The low `sorted_bits` are in order."""
    if len(bits) == 2 and buckets.has_records:
        return native.sort_entries(buckets, sorted_bits, bits[1], dtype, distinct)
    keys, values = buckets.keys_and_values()
    if len(bits) == 2 and fused.supports(keys, values):
        return fused.sort_entries(keys, values, bits[1], dtype, distinct)
    leading = keys >> sorted_bits
    order = stable_order(leading - leading.min() if len(keys) else leading)
    entries = split_duplicates((keys[order],), values[order], distinct)
    return entries._replace(coords=unpack(entries.coords[0], bits, dtype))


def sort_wide_entries(coords: Sequence[Array], values: Array, *, distinct: bool) -> SortedEntries:
    """Sort entries whose coordinates do not fit one key."""
    xp = array_module(values)
    order = xp.lexsort(xp.stack([coord.astype(np.int64) for coord in reversed(coords)]))
    return split_duplicates(tuple(coord[order] for coord in coords), values[order], distinct)


def split_duplicates(coords: tuple[Array, ...], values: Array, distinct: bool) -> SortedEntries:
    xp, first = array_module(values), group_starts(coords) if distinct else None
    if first is None or all_true(first):
        return SortedEntries(coords, values, xp.zeros(0, np.int64), values[:0])
    duplicates = xp.flatnonzero(~first)
    places = duplicates - xp.arange(1, len(duplicates) + 1)
    return SortedEntries(tuple(coord[first] for coord in coords), values[first], places, values[duplicates])


def indptr_from_sorted(ids: Array, start: int, stop: int) -> Array:
    """Return the int64 `indptr` of sorted `ids`, all of which lie in `range(start, stop)`."""
    if native.supports_indices(ids):
        return native.indptr_from_sorted(ids, start, stop)
    if fused.supports_indices(ids):
        return fused.indptr_from_sorted(ids, start, stop)
    xp = array_module(ids)
    return xp.searchsorted(ids, xp.arange(start, stop + 1, dtype=np.int64)).astype(np.int64, copy=False)


def group_starts(columns: Sequence[Array]) -> Array:
    """Return a mask of the rows that differ from the row before in some column."""
    first = array_module(columns[0]).ones(len(columns[0]), bool)
    first[1:] = columns[0][1:] != columns[0][:-1]
    for column in columns[1:]:
        first[1:] |= column[1:] != column[:-1]
    return first
