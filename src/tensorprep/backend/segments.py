"""Primitives over segments: consecutive slices of an array, delimited as by an `indptr`."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from tensorprep.backend import fused, native
from tensorprep.backend.arrays import array_module, nonzero_mask, on_host
from tensorprep.backend.masks import any_true
from tensorprep.backend.sorting import group_starts, stable_order
from tensorprep.model.tensors import Array

Fold: TypeAlias = Literal["add", "minimum", "maximum"]
Term: TypeAlias = Literal["value", "magnitude", "square", "nonzero", "deviation", "squared deviation"]
"""What a sum adds for each value. A zero has no deviation from the center, so that it need not be stored."""


def offsets_from_counts(counts: Array) -> Array:
    xp = array_module(counts)
    offsets = xp.zeros(len(counts) + 1, np.int64)
    offsets[1:] = xp.cumsum(counts, dtype=np.int64)
    return offsets


def segment_lengths(offsets: Array) -> Array:
    return offsets[1:] - offsets[:-1]


def repeat_segments(values: Array, offsets: Array) -> Array:
    """Return each segment's value, once for every item in it. The offsets start at 0."""
    if values.ndim == 1 and native.supports(values):
        return native.repeat_segments(values, offsets)
    if on_host(values):
        return np.repeat(values, segment_lengths(offsets), axis=0)
    if values.ndim == 1 and fused.supports(values):
        return fused.repeat_segments(values, offsets)
    xp = array_module(values)
    return values[xp.searchsorted(offsets, xp.arange(int(offsets[-1]), dtype=np.int64), side="right") - 1]


def segment_ids(offsets: Array) -> Array:
    return repeat_segments(array_module(offsets).arange(len(offsets) - 1, dtype=np.int64), offsets)


def number_within_runs(lengths: Array) -> Array:
    """Return `range(length)` for each of the lengths, one after another."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def locate_segments(offsets: Array, chosen: Array) -> tuple[Array, Array]:
    """Return where the chosen segments start, and their offsets once they are laid end to end."""
    if offsets.dtype == np.int64 and offsets.flags.c_contiguous and native.supports_indices(offsets, chosen):
        return native.locate_segments(offsets, chosen)
    starts = offsets[chosen]
    return starts, offsets_from_counts(offsets[chosen + 1] - starts)


def gather_segments(values: Array, starts: Array, offsets: Array) -> Array:
    """Return the segments of `values` that begin at `starts`, laid end to end as `offsets` says."""
    if values.ndim == 1 and native.supports(values, starts):
        return native.gather_segments(values, starts, offsets)
    if values.ndim == 1 and fused.supports(values, starts):
        return fused.gather_segments(values, starts, offsets)
    places = array_module(values).arange(int(offsets[-1]), dtype=np.int64)
    return values[places + repeat_segments(starts - offsets[:-1], offsets)]


def fold_at(fold: Fold, totals: Array, ids: Array, values: Array) -> None:
    """Fold each value into `totals[id]`, in place. The order is fixed, so float sums repeat exactly."""
    if on_host(totals):
        with np.errstate(all="ignore"):
            getattr(np, fold).at(totals, ids, np.require(values, requirements="A"))  # or it takes ten times as long
        return
    if any_true(ids[1:] < ids[:-1]):
        order = stable_order(ids)
        ids, values = ids[order], values[order]
    adds_doubles = fold == "add" and totals.dtype == values.dtype == np.float64 and totals.flags.c_contiguous
    if adds_doubles and fused.supports_sums(values, len(totals)) and fused.supports_indices(ids):
        fused.add_at_sorted(totals, ids, values)
    elif len(ids):
        _fold_without_atomics(fold, totals, ids, values.copy())


def _fold_without_atomics(fold: Fold, totals: Array, ids: Array, values: Array) -> None:
    """Fold sorted ids as a tree, since CuPy's `ufunc.at` adds in no fixed order and lacks small integers."""
    xp = array_module(totals)
    combine = getattr(xp, fold)
    while True:
        first = group_starts([ids])
        starts = xp.flatnonzero(first)
        if len(starts) == len(ids):
            break
        odd = ((xp.arange(len(ids)) - starts[xp.cumsum(first) - 1]) & 1) == 1
        right = xp.flatnonzero(odd)
        values[right - 1] = combine(values[right - 1], values[right])
        ids, values = ids[~odd], values[~odd]
    totals[ids] = combine(totals[ids], values)


def sum_terms(values: Array, term: Term, centers: Array | None = None) -> Array:
    """Return what a sum adds up for each value, in double precision at least. `centers` broadcast against them."""
    xp = array_module(values)
    if term == "nonzero":
        return nonzero_mask(values).astype(np.float64)
    wide = values.astype(np.promote_types(values.dtype, np.float64))
    if term in ("deviation", "squared deviation"):
        wide = xp.where(nonzero_mask(values), wide - centers, 0)
    if term in ("value", "deviation"):
        return wide
    magnitudes = xp.abs(wide)
    return magnitudes if term == "magnitude" else magnitudes * magnitudes


def segment_sums(values: Array, offsets: Array, term: Term = "value", centers: Array | None = None) -> Array:
    """Return each segment's terms added from left to right, so that zeros between them change nothing."""
    if term in native.TERMS and native.supports_numbers(values):
        return native.segment_sums(values, offsets, term, centers)
    if term in native.TERMS and fused.supports_sums(values, len(offsets) - 1):
        return fused.segment_sums(values, offsets, term, centers)
    addends = sum_terms(values, term, None if centers is None else repeat_segments(centers.ravel(), offsets))
    sums = array_module(values).zeros(len(offsets) - 1, addends.dtype)
    fold_at("add", sums, segment_ids(offsets), addends)
    return sums
