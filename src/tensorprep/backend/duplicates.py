"""Merging the values that share a position."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorprep.backend.arrays import array_module
from tensorprep.backend.buckets import SortedEntries
from tensorprep.backend.casting import convert, lossy_mask
from tensorprep.backend.masks import first_true
from tensorprep.backend.segments import fold_at, sum_terms
from tensorprep.backend.sorting import group_starts
from tensorprep.model.dtypes import is_bool, is_exact, is_unsigned
from tensorprep.model.errors import DataError
from tensorprep.model.tensors import Array

POLICIES = ("sum", "error", "first", "last", "min", "max", "mean")


def merge_duplicates(entries: SortedEntries, policy: str, position: Callable[[int], str]) -> None:
    """Fold the duplicates into the entries' values, in place. `position` formats an entry's coordinates."""
    if policy == "error":
        raise DataError(
            f"position {position(int(entries.duplicate_places[0]))} is stored more than once.",
            hint="Choose --duplicates sum, first, last, min, max or mean.",
        )
    if policy == "first":
        return
    opens = group_starts([entries.duplicate_places])
    places, ids = entries.duplicate_places[opens], array_module(opens).cumsum(opens) - 1
    folded, wrong = _fold(entries.values[places], ids, entries.duplicate_values, policy)
    first_wrong = None if wrong is None else first_true(wrong)
    if first_wrong is not None:
        raise DataError(
            f"the {policy} of the entries at {position(int(places[first_wrong]))} does not fit {folded.dtype}.",
            hint="First cast to a type that holds it.",
        )
    entries.values[places] = folded


def overflow_mask(totals: Array, estimates: Array) -> Array:
    """Return a mask of the 64-bit integer sums that wrapped around, given the same sums in floating point."""
    return array_module(totals).abs(totals.astype(np.float64) - estimates) > 2.0**62


def _fold(heads: Array, ids: Array, rest: Array, policy: str) -> tuple[Array, Array | None]:
    """Return each first value folded with its duplicates, and a mask of the results that the dtype cannot hold."""
    xp, dtype = array_module(heads), heads.dtype
    if policy == "last":
        return rest[xp.searchsorted(ids, xp.arange(len(heads)), side="right") - 1], None
    if policy in ("min", "max") or (policy == "sum" and is_bool(dtype)):
        fold_at("minimum" if policy == "min" else "maximum", heads, ids, rest)
        return heads, None
    totals = sum_terms(heads, "value")
    fold_at("add", totals, ids, sum_terms(rest, "value"))
    wrong = xp.zeros(len(heads), bool)
    if is_exact(dtype):
        exact = heads.astype(np.uint64 if is_unsigned(dtype) else np.int64)
        fold_at("add", exact, ids, rest.astype(exact.dtype))
        totals, wrong = exact, overflow_mask(exact, totals)
    if policy == "mean":
        counts = (xp.bincount(ids) + 1).astype(totals.dtype)
        if is_exact(dtype):
            wrong |= totals % counts != 0
        totals = totals // counts if is_exact(dtype) else totals / counts
    result = convert(totals, dtype)
    lost = lossy_mask(totals, result)
    return result, wrong if lost is None else wrong | lost
