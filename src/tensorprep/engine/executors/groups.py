"""The one grouping, which `sort`, `--groups`, `--per` and `k-core` share: a vector's values as ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.backend.blocks import take_along
from tensorprep.backend.sorting import KEY_BITS, group_starts, stable_order
from tensorprep.engine.executors.factorize import factorize, look_up
from tensorprep.engine.executors.select import select
from tensorprep.engine.sources.basic import load_values
from tensorprep.model.dtypes import is_float, is_masked, is_str_or_bytes, is_unsigned
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array

BYTES_PER_SORTED_POSITION = 48
"""A key, its packed copy, and the keys and positions before and after the sort."""
TextCheck = Callable[[Source, str], None]
"""May refuse to order text, given its distinct values in that order and their name in messages."""


class Groups(NamedTuple):
    codes: Array
    """The group of each position, as host int32. Groups are numbered in the order of their names."""
    names: Source
    """The values that occur, ascending or in a categorical's own order. NaN and missing values come last."""

    @property
    def size(self) -> int:
        return self.names.shape[0]

    def counts(self) -> Array:
        return np.bincount(self.codes, minlength=self.size)

    def has_missing(self) -> bool:
        """Return whether the last group is that of NaN and missing values."""
        if not self.size:
            return False
        return bool(missing_mask(load_values(select(self.names, range(self.size - 1, self.size))))[0])


def find_groups(source: Source, what: str) -> Groups:
    """Return the groups of equal values in a dense vector. `what` names it in messages."""
    (codes,), names = factorize([source])
    if (categories := source.spec.categories) is not None:
        rank = {name: number for number, name in enumerate(categories.values.tolist())}
        found = load_values(names)
        order = np.lexsort(([rank.get(name, len(rank)) for name in fill_missing(found).tolist()], missing_mask(found)))
        codes = look_up(codes, np.argsort(order).astype(np.int32))
        names = select(names, order.astype(np.int64)).with_spec(categories=categories)
    return Groups(load_values(codes, what), names)


def order_by_codes(keys: Sequence[Array]) -> Array:
    """Return the stable order of positions by arrays of non-negative integers, the first of which counts most."""
    *others, last = _pack_codes(keys)
    order = stable_order(last)
    for codes in reversed(others):
        order = take_along(order, stable_order(take_along(codes, order)))
    return order


def _pack_codes(keys: Sequence[Array]) -> list[Array]:
    """Return as few int64 keys as give the same order, since each costs a sort."""
    packed: list[Array] = []
    free_bits = 0
    for codes in keys:
        bits = int(codes.max(initial=0)).bit_length()
        if bits == 64:  # one more than a non-negative int64 has
            packed += [(codes >> 1).astype(np.int64), (codes & 1).astype(np.int64)]
            free_bits = KEY_BITS - 1
        elif packed and bits <= free_bits:
            packed[-1] <<= bits
            packed[-1] |= codes.astype(np.int64)
            free_bits -= bits
        else:
            packed.append(codes.astype(np.int64))
            free_bits = KEY_BITS - bits
    return packed


def number_combinations(keys: Sequence[Array]) -> tuple[Array, int]:
    """Return the rank of each position's combination of codes, and how many combinations occur."""
    order = order_by_codes(keys)
    starts = group_starts([take_along(codes, order) for codes in keys])
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.cumsum(starts) - 1
    return ranks, int(np.count_nonzero(starts))


class SortKey(NamedTuple):
    codes: Array
    """Host uint64 that ascend in the order wanted, and are equal where the values are."""
    missing: Array
    """The positions of NaN and missing values, which have the largest code in either direction."""


def make_sort_key(
    source: Source, what: str, *, descending: bool = False, check_text: TextCheck | None = None
) -> SortKey:
    """Return the key that sorts a dense vector. Numbers and dates, which may all differ, are not hashed."""
    if source.spec.categories is None and not is_str_or_bytes(source.spec.dtype):
        values = load_values(source, what)
        codes, missing = _to_ordered_bits(values), np.flatnonzero(missing_mask(values))
    else:
        groups = find_groups(source, what)
        if check_text and source.spec.categories is None:
            check_text(groups.names, what)
        missing_code = groups.size - 1 if groups.has_missing() else groups.size
        codes, missing = groups.codes.astype(np.uint64), np.flatnonzero(groups.codes == missing_code)
    if len(missing) == len(codes):
        return SortKey(np.zeros_like(codes), missing)
    if descending:
        np.invert(codes, out=codes)
    codes[missing] = np.iinfo(np.uint64).max
    codes -= codes.min()
    codes[missing] = 0
    if len(missing):
        if codes.max() == np.iinfo(np.uint64).max:  # no code is left for the gaps
            codes = np.unique(codes, return_inverse=True)[1].astype(np.uint64)
        codes[missing] = codes.max() + np.uint64(1)
    return SortKey(codes, missing)


def _to_ordered_bits(values: Array) -> Array:
    """Return a new uint64 array that orders as these real numbers or dates do."""
    if is_masked(values.dtype):
        values = fill_missing(values)
    if is_unsigned(values.dtype):
        return values.astype(np.uint64)
    if values.itemsize > 8:
        return np.unique(values, return_inverse=True)[1].astype(np.uint64)
    if is_float(values.dtype):
        floats = values.astype(np.promote_types(values.dtype, np.float32))
        magnitudes = np.abs(floats).view(f"i{floats.itemsize}")  # their bits order as integers do
        values = np.where(floats < 0, -magnitudes, magnitudes)
    codes = values.astype(np.int64).view(np.uint64)
    codes ^= np.uint64(1 << 63)
    return codes
