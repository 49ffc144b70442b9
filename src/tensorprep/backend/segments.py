"""Primitives over segments: consecutive stretches of an array, delimited as by an `indptr`."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from tensorprep.backend import native
from tensorprep.backend.arrays import module_of, on_host
from tensorprep.backend.sorting import run_starts, stable_order
from tensorprep.model.tensors import Array

Fold: TypeAlias = Literal["add", "minimum", "maximum"]
Term: TypeAlias = Literal["value", "magnitude", "square", "value or zero"]
"""What a sum adds for each value. The last counts NaN as zero."""
_TERMS: tuple[Term, ...] = ("value", "magnitude", "square")


def offsets_of(counts: Array) -> Array:
    xp = module_of(counts)
    offsets = xp.zeros(len(counts) + 1, np.int64)
    offsets[1:] = xp.cumsum(counts, dtype=np.int64)
    return offsets


def lengths_of(offsets: Array) -> Array:
    return offsets[1:] - offsets[:-1]


def spread(values: Array, offsets: Array) -> Array:
    """Each segment's value, once for every item in it."""
    if on_host(values):
        return np.repeat(values, lengths_of(offsets), axis=0)
    xp = module_of(values)
    return values[xp.searchsorted(offsets, xp.arange(int(offsets[-1]), dtype=np.int64), side="right") - 1]


def segment_ids(offsets: Array) -> Array:
    return spread(module_of(offsets).arange(len(offsets) - 1, dtype=np.int64), offsets)


def gather_segments(values: Array, starts: Array, offsets: Array) -> Array:
    """The stretches of `values` that begin at `starts`, laid end to end as `offsets` says."""
    if values.ndim == 1 and native.serves(values, starts):
        return native.gather_segments(values, starts, offsets)
    places = module_of(values).arange(int(offsets[-1]), dtype=np.int64)
    return values[places + spread(starts - offsets[:-1], offsets)]


def fold_at(fold: Fold, totals: Array, ids: Array, values: Array) -> None:
    """Fold each value into `totals[id]`, in place. The order is fixed, so float sums repeat exactly."""
    if on_host(totals):
        with np.errstate(all="ignore"):
            getattr(np, fold).at(totals, ids, values)
    elif len(ids):
        _fold_without_atomics(fold, totals, ids, values)


def _fold_without_atomics(fold: Fold, totals: Array, ids: Array, values: Array) -> None:
    """CuPy's `ufunc.at` adds in no fixed order and lacks small integers, so neighbours are folded as a tree."""
    xp = module_of(totals)
    combine = getattr(xp, fold)
    if bool((ids[1:] < ids[:-1]).any()):
        order = stable_order(ids)
        ids, values = ids[order], values[order]
    else:
        values = values.copy()
    while True:
        first = run_starts([ids])
        starts = xp.flatnonzero(first)
        if len(starts) == len(ids):
            break
        odd = ((xp.arange(len(ids)) - starts[xp.cumsum(first) - 1]) & 1) == 1
        right = xp.flatnonzero(odd)
        values[right - 1] = combine(values[right - 1], values[right])
        ids, values = ids[~odd], values[~odd]
    totals[ids] = combine(totals[ids], values)


def terms(values: Array, term: Term) -> Array:
    """What a sum adds up for each value, in double precision at least."""
    wide = values.astype(np.promote_types(values.dtype, np.float64))
    if term == "value":
        return wide
    if term == "value or zero":
        return module_of(values).where(wide == wide, wide, 0)
    magnitudes = module_of(values).abs(wide)
    return magnitudes if term == "magnitude" else magnitudes * magnitudes


def segment_sums(values: Array, offsets: Array, term: Term = "value") -> Array:
    """Each segment's terms added from left to right, so that zeros between them change nothing."""
    if term in _TERMS and values.dtype.char in "fd" and native.serves(values, offsets):
        return native.segment_sums(values, offsets, _TERMS.index(term))
    addends = terms(values, term)
    sums = module_of(values).zeros(len(offsets) - 1, addends.dtype)
    fold_at("add", sums, segment_ids(offsets), addends)
    return sums
