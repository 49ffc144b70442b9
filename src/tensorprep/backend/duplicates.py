"""Merging the values that share a position."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorprep.backend.arrays import module_of
from tensorprep.backend.buckets import Sorted
from tensorprep.backend.casting import convert, damaged
from tensorprep.backend.coordinates import first_true
from tensorprep.backend.segments import fold_at, terms
from tensorprep.backend.sorting import run_starts
from tensorprep.model.errors import DataError
from tensorprep.model.tensors import Array

POLICIES = ("sum", "error", "first", "last", "min", "max", "mean")


def merge_repeats(entries: Sorted, policy: str, position: Callable[[int], str]) -> None:
    """Fold the repeats into the entries' values, in place. `position` words an entry's place for a message."""
    if policy == "error":
        raise DataError(
            f"position {position(int(entries.repeat_places[0]))} is stored more than once. "
            "Choose --duplicates sum, first, last, min, max or mean."
        )
    if policy == "first":
        return
    opens = run_starts([entries.repeat_places])
    places, ids = entries.repeat_places[opens], module_of(opens).cumsum(opens) - 1
    folded, wrong = _fold(entries.values[places], ids, entries.repeat_values, policy)
    first_wrong = None if wrong is None else first_true(wrong)
    if first_wrong is not None:
        raise DataError(
            f"the {policy} of the entries at {position(int(places[first_wrong]))} does not fit {folded.dtype}. "
            "Widen the type with cast first, or choose another --duplicates."
        )
    entries.values[places] = folded


def wrapped(totals: Array, estimates: Array) -> Array:
    """A mask of the 64-bit integer sums that wrapped around, given the same sums in floating point."""
    return module_of(totals).abs(totals.astype(np.float64) - estimates) > 2.0**62


def _fold(heads: Array, ids: Array, rest: Array, policy: str) -> tuple[Array, Array | None]:
    """Each head folded with its repeats, and a mask of the results that the dtype cannot hold."""
    xp, dtype = module_of(heads), heads.dtype
    if policy == "last":
        return rest[xp.searchsorted(ids, xp.arange(len(heads)), side="right") - 1], None
    if policy in ("min", "max") or (policy == "sum" and dtype.kind == "b"):
        fold_at("minimum" if policy == "min" else "maximum", heads, ids, rest)
        return heads, None
    totals = terms(heads, "value")
    fold_at("add", totals, ids, terms(rest, "value"))
    wrong = xp.zeros(len(heads), bool)
    if dtype.kind in "biu":
        exact = heads.astype(np.uint64 if dtype.kind == "u" else np.int64)
        fold_at("add", exact, ids, rest.astype(exact.dtype))
        totals, wrong = exact, wrapped(exact, totals)
    if policy == "mean":
        counts = (xp.bincount(ids) + 1).astype(totals.dtype)
        if dtype.kind in "biu":
            wrong |= totals % counts != 0
        totals = totals // counts if dtype.kind in "biu" else totals / counts
    result = convert(totals, dtype)
    lost = damaged(totals, result)
    return result, wrong if lost is None else wrong | lost
