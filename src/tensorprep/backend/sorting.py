"""Primitives that order entries, by way of one int64 key each."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorprep.backend import native
from tensorprep.backend.arrays import module_of, on_host, to_host
from tensorprep.backend.buckets import Buckets
from tensorprep.model.spec import DType
from tensorprep.model.tensors import Array

KEY_BITS = 62


def bits_for(size: int) -> int:
    return max(size - 1, 0).bit_length()


def pack(coords: Sequence[Array], bits: Sequence[int]) -> Array:
    """Keys that order as the coordinates do. `bits` must add up to at most `KEY_BITS`."""
    if len(coords) == 2 and native.serves(*coords):
        return native.pack(coords[0], coords[1], bits[1])
    keys = coords[0].astype(np.int64)
    for coord, width in zip(coords[1:], bits[1:], strict=True):
        keys <<= width
        keys |= coord
    return keys


def unpack(keys: Array, bits: Sequence[int], dtype: DType) -> tuple[Array, ...]:
    if len(bits) == 2 and native.serves(keys):
        return native.unpack(keys, bits[1], dtype)
    return tuple(
        ((keys >> sum(bits[axis + 1 :])) & ((1 << width) - 1)).astype(dtype) for axis, width in enumerate(bits)
    )


def stable_order(keys: Array) -> Array:
    """The stable argsort of non-negative integers."""
    if native.serves(keys):
        return sort_pairs(np.require(keys, np.int64, ["C", "A"]), np.arange(len(keys)))[1]
    place_bits = bits_for(len(keys))
    if on_host(keys) and len(keys) and int(keys.max()).bit_length() + place_bits <= KEY_BITS:
        # NumPy vectorises only its unstable sort, which is stable on keys made distinct by their place.
        distinct = keys.astype(np.int64) << place_bits
        distinct |= np.arange(len(keys))
        distinct.sort()
        distinct &= (1 << place_bits) - 1
        return distinct
    return module_of(keys).argsort(keys, kind="stable")


def sort_pairs(keys: Array, values: Array) -> tuple[Array, Array]:
    """Both arrays in the stable order of the keys."""
    return sort_buckets([one_bucket(keys, values)])


def one_bucket(keys: Array, values: Array) -> Buckets:
    return Buckets(keys, values, np.array([0, len(keys)], np.int64))


def partition(keys: Array, values: Array, low: int, shift: int, buckets: int) -> Buckets:
    """Both arrays in the stable order of `(keys - low) >> shift`."""
    if native.serves(keys, values):
        return Buckets(*native.partition(keys, values, low, shift, buckets), low, shift)
    bucket = (keys - low) >> shift
    order = stable_order(bucket)
    return Buckets(keys[order], values[order], to_host(compress(bucket[order], 0, buckets)), low, shift)


def sort_buckets(pieces: Sequence[Buckets], sorted_bits: int = 0) -> tuple[Array, Array]:
    """The pairs of the same buckets of several blocks, stably sorted. The lowest `sorted_bits` ascend already."""
    if native.serves(pieces[0].keys, pieces[0].values):
        return native.sort_buckets(pieces, sorted_bits)
    keys, values = joined(pieces)
    leading = keys >> sorted_bits
    order = stable_order(leading - leading.min() if len(keys) else leading)
    return keys[order], values[order]


def joined(pieces: Sequence[Buckets]) -> tuple[Array, Array]:
    if len(pieces) == 1:
        return pieces[0].whole_keys(), pieces[0].values
    concatenate = module_of(pieces[0].keys).concatenate
    return concatenate([piece.whole_keys() for piece in pieces]), concatenate([piece.values for piece in pieces])


def compress(ids: Array, start: int, stop: int) -> Array:
    """The int64 `indptr` of sorted `ids`, all of which lie in `range(start, stop)`."""
    if native.serves(ids):
        return native.compress(ids, start, stop)
    xp = module_of(ids)
    return xp.searchsorted(ids, xp.arange(start, stop + 1, dtype=np.int64)).astype(np.int64, copy=False)


def run_starts(columns: Sequence[Array]) -> Array:
    """A mask of the rows that differ from the row before in some column."""
    first = module_of(columns[0]).ones(len(columns[0]), bool)
    first[1:] = columns[0][1:] != columns[0][:-1]
    for column in columns[1:]:
        first[1:] |= column[1:] != column[:-1]
    return first
