"""The stable order of positions by some vectors: each becomes integer codes, which are sorted on all threads."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np

from tensorprep.backend import sorting
from tensorprep.backend.blocks import take_along
from tensorprep.backend.buckets import Buckets, Pairs
from tensorprep.backend.segments import gather_segments, offsets_from_counts
from tensorprep.backend.sorting import KEY_BITS, group_starts
from tensorprep.engine.executors.groups import find_groups
from tensorprep.engine.executors.sort import Keys, map_buckets
from tensorprep.engine.runtime.context import budget, ordered_map
from tensorprep.engine.sources.basic import load_values
from tensorprep.engine.sources.cache import find_held_vector
from tensorprep.engine.sources.positions import true_positions
from tensorprep.engine.sources.streams import block_spans, map_spans
from tensorprep.model.dtypes import INT32_MAX, index_dtype, is_float, is_masked, is_str_or_bytes, is_unsigned
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.source import Positions, Source, Span
from tensorprep.model.tensors import Array

T = TypeVar("T")
BYTES_PER_SORTED_POSITION = 48
"""A key, its packed copy, and the keys and positions before and after the sort."""
_LARGEST_CODE = 2**64 - 1

TextCheck = Callable[[Source, str], None]
"""Raises if this distinct text, which a flag gave, is not to be put in order."""


class SortKey(NamedTuple):
    codes: Array
    """Host int32 or uint64, from 0, that ascend in the order wanted, and are equal where the values are."""
    missing: Array
    """The positions of NaN and missing values, which have the largest code in either direction."""


def make_sort_key(
    source: Source, what: str, *, descending: bool = False, check_text: TextCheck | None = None
) -> SortKey:
    """Return the key that sorts a dense vector. Numbers and dates, which may all differ, are not hashed."""
    if source.spec.categories is not None or is_str_or_bytes(source.spec.dtype):
        groups = find_groups(source, what)
        if check_text and source.spec.categories is None:
            check_text(groups.names, what)
        gap = groups.size - 1 if groups.has_missing() else groups.size
        return _encode(groups.codes, lambda codes: codes == gap, descending)
    budget().require((source.spec.itemsize + 8) * source.shape[0], f"holding {what}")
    held = find_held_vector(source)
    values = held.values if held else load_values(source, what)
    if values.itemsize > 8 and is_float(values.dtype):
        distinct, ranks = np.unique(values, return_inverse=True)
        return _encode(ranks, lambda codes: np.isnan(distinct)[codes], descending)
    return _encode(values, missing_mask, descending)


def _encode(values: Array, find_gaps: Callable[[Array], Array], descending: bool) -> SortKey:
    """Return codes with as few bits as subtracting and shifting can leave, since each bit costs time in the sort."""

    def measure(span: Span) -> tuple[Array, list[int], int]:
        own, gaps = _to_ordered_integers(values[slice(*span)]), np.flatnonzero(find_gaps(values[slice(*span)]))
        own = np.delete(own, gaps) if len(gaps) else own
        bounds = [int(own.min()), int(own.max())] if len(own) else []
        differing = np.bitwise_or.reduce(own) ^ np.bitwise_and.reduce(own) if len(own) else 0
        return gaps + span[0], bounds, int(differing)

    found = list(ordered_map(measure, block_spans(len(values), budget().block_items)))
    missing = np.concatenate([np.zeros(0, np.int64), *(gaps for gaps, _, _ in found)])
    bounds = [bound for _, each, _ in found for bound in each] or [0]
    low, high = min(bounds), max(bounds)
    varying = reduce(operator.or_, [*(bits for _, _, bits in found), *(bound ^ low for bound in bounds)])
    shift = max((varying & -varying).bit_length() - 1, 0)
    gap_code = ((high - low) >> shift) + 1
    codes = np.empty(len(values), np.int32 if gap_code <= INT32_MAX else np.uint64)

    def fill(span: slice) -> None:
        own = _to_ordered_integers(values[span])
        distances = (high - own if descending else own - low).view(np.uint64)
        codes[span] = distances >> np.uint64(shift) if shift else distances

    map_spans(fill, len(codes))
    if len(missing) and gap_code > _LARGEST_CODE:
        distinct, ranks = np.unique(codes, return_inverse=True)
        codes, gap_code = ranks.astype(np.uint64), len(distinct)
    codes[missing] = min(gap_code, _LARGEST_CODE)
    return SortKey(codes, missing)


def _to_ordered_integers(values: Array) -> Array:
    """Return int64 that order as these real numbers or dates do."""
    if is_masked(values.dtype):
        values = fill_missing(values)
    if is_unsigned(values.dtype) and values.itemsize == 8:
        return (values ^ np.uint64(1 << 63)).view(np.int64)
    if is_float(values.dtype):
        floats = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
        magnitudes = np.abs(floats).view(f"i{floats.itemsize}")  # their bits order as integers do
        values = np.where(floats < 0, -magnitudes, magnitudes)
    return values.astype(np.int64, copy=False)


class _Digit(NamedTuple):
    """Some bits of each position's code."""

    codes: Array
    bits: int
    shift: int = 0

    def read(self, rows: slice | Array) -> Array:
        codes = self.codes[rows] if isinstance(rows, slice) else take_along(self.codes, rows)
        if codes.itemsize < 8:
            return codes if codes.dtype == np.int32 else codes.astype(np.int64)
        is_whole = not self.shift and self.bits < KEY_BITS
        return (codes if is_whole else codes >> self.shift & (1 << self.bits) - 1).view(np.int64)


def _to_digits(keys: Sequence[Array]) -> list[_Digit]:
    """Return the keys, with any that is too wide for one sort cut in two."""
    digits = []
    for codes in keys:
        bits = int(codes.max(initial=0)).bit_length()
        digits += [_Digit(codes, bits - KEY_BITS, KEY_BITS)] if bits > KEY_BITS else []
        digits.append(_Digit(codes, min(bits, KEY_BITS)))
    return digits


def _sort_positions(
    digits: Sequence[_Digit], order: Array | None, finish: Callable[[Array, Array], T], *, by_groups: bool = False
) -> Iterator[T]:
    """Sort the positions, which ties leave in `order`, by digits that fit one key.

    Yield `finish` of each piece's groups and positions. With `by_groups`, those are the codes of all digits but the
    last, and no group is in two pieces.
    """
    count, bits = len(digits[0].codes), [digit.bits for digit in digits]

    def supply(span: Span) -> Pairs:
        rows = slice(*span) if order is None else order[slice(*span)]
        dtype = index_dtype(count)
        positions = np.arange(*span, dtype=dtype) if order is None else np.asarray(rows, dtype)
        return Pairs([digit.read(rows) for digit in digits], bits, positions)

    def sort(buckets: Buckets) -> T:
        widths = [sum(bits[:-1]), bits[-1]]
        entries = sorting.sort_entries(buckets, widths, index_dtype(1 << max(widths)), distinct=False)
        return finish(entries.coords[0], entries.values)

    suppliers = (partial(supply, span) for span in block_spans(count, budget().block_items // 2 + 1))
    keys = Keys(0, 1 << sum(bits), bits[-1]) if by_groups else Keys(0, 1 << sum(bits), parts_ties=True)
    return map_buckets(sort, suppliers, keys, count)


def order_by_codes(keys: Sequence[Array]) -> Array:
    """Return the stable order of positions by arrays of non-negative integers, the first of which counts most."""
    digits, order = _to_digits(keys), None
    while digits:
        last = [digits.pop()]
        while digits and sum(digit.bits for digit in [digits[-1], *last]) <= KEY_BITS:
            last.insert(0, digits.pop())
        pieces = _sort_positions(last, order, lambda _, positions: positions)
        order, filled = np.empty(len(keys[0]), np.int64), 0
        for piece in pieces:
            order[filled : filled + len(piece)] = piece
            filled += len(piece)
    return order


def first_of_groups(groups: Sequence[Array], ranks: Array, count: int) -> Positions:
    """Return the ascending positions of the `count` least ranks in each group. Ties go to the earlier position."""

    kept = np.zeros(len(ranks), bool)

    def keep(codes: Sequence[Array], positions: Array) -> None:
        starts = np.flatnonzero(group_starts(codes))
        offsets = offsets_from_counts(np.minimum(np.diff(starts, append=len(positions)), count))
        kept[gather_segments(positions, starts, offsets).astype(np.intp)] = True

    digits = _to_digits([*groups, ranks])
    if sum(digit.bits for digit in digits) <= KEY_BITS:
        list(_sort_positions(digits, None, lambda codes, positions: keep([codes], positions), by_groups=True))
    else:
        order = order_by_codes([*groups, ranks])
        keep([take_along(codes, order) for codes in groups], order)
    return true_positions([kept], len(kept))


def number_combinations(keys: Sequence[Array]) -> tuple[Array, int]:
    """Return the rank of each position's combination of codes, and how many combinations occur."""
    order = order_by_codes(keys)
    starts = group_starts([take_along(codes, order) for codes in keys])
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.cumsum(starts) - 1
    return ranks, int(np.count_nonzero(starts))
