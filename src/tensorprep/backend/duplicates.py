"""Merging the values that share a position."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorprep.backend.arrays import module_of
from tensorprep.backend.casting import convert, damaged
from tensorprep.backend.coordinates import first_true
from tensorprep.backend.segments import fold_at, kept, terms
from tensorprep.backend.sorting import run_starts
from tensorprep.model.errors import DataError
from tensorprep.model.tensors import Array

POLICIES = ("sum", "error", "first", "last", "min", "max", "mean")


def merge_runs(values: Array, first: Array, policy: str, position: Callable[[int], str]) -> Array:
    """One value for each run, where the mask `first` marks the starts. `position` words a place for a message."""
    xp = module_of(values)
    repeats = xp.flatnonzero(~first)
    if policy == "error":
        raise DataError(
            f"position {position(int(repeats[0]))} is stored more than once. "
            "Choose --duplicates sum, first, last, min, max or mean."
        )
    merged = kept(values, first)
    if policy == "first":
        return merged
    # Repeats are usually rare, so only the runs that have them are folded.
    run_of_repeat = repeats - xp.arange(1, len(repeats) + 1)
    opens = run_starts([run_of_repeat])
    runs, ids = run_of_repeat[opens], xp.cumsum(opens) - 1
    folded, wrong = _fold(merged[runs], ids, values[repeats], policy)
    place = None if wrong is None else first_true(wrong)
    if place is not None:
        where = position(int(repeats[opens][place]))
        raise DataError(
            f"the {policy} of the entries at {where} does not fit {values.dtype}. "
            "Widen the type with cast first, or choose another --duplicates."
        )
    merged[runs] = folded
    return merged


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
