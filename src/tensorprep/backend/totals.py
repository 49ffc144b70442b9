"""Folding a block's values into totals: its own, or running ones.

Floats are added in double precision and in ascending order of position. Zeros then change nothing, so a sum is the
same in every layout and wherever the blocks are cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tensorprep.backend import native
from tensorprep.backend.arrays import array_module, on_host
from tensorprep.backend.segments import (
    Fold,
    Term,
    fold_at,
    repeat_segments,
    segment_ids,
    segment_lengths,
    segment_sums,
    sum_terms,
)
from tensorprep.model.dtypes import EXACT_IN_FLOAT, DType, is_exact
from tensorprep.model.tensors import Array, B, Block, Compressed, Dense, Segmented

_LANES = 32
_REDUCTION_NAMES = {"add": "sum", "minimum": "min", "maximum": "max"}


class Accumulator(NamedTuple):
    """One kind of total. A result may need several, such as a sum and a count."""

    term: Term | Callable[[Array], Array]
    """What is folded for each value. A function must not give floats to add."""
    fold: Fold = "add"
    initial: Any = 0
    centers: Array | None = None
    """For deviations: one for each total, in the totals' shape."""
    prepare: Callable[[Array], Array] | None = None
    """What is done to the values first, such as filling their gaps."""

    def terms(self, values: Array, centers: Array | None = None) -> Array:
        return sum_terms(values, self.term, centers) if isinstance(self.term, str) else self.term(values)

    def start(self, count: int, values: Array) -> Array:
        """Return totals to which nothing has been added, on the device of `values`."""
        return array_module(values).full(count, self.initial, self.terms(values.ravel()[:0], 0).dtype)

    def allows_any_order(self, dtype: DType, length: int) -> bool:
        """Return whether it is an extreme, or a sum that so many values of this type can never make round."""
        if self.term not in ("nonzero", "value", "magnitude", "square"):
            return self.fold != "add"
        largest_term = 256 ** (dtype.itemsize * (2 if self.term == "square" else 1))
        return self.term == "nonzero" or (is_exact(dtype) and largest_term * length <= EXACT_IN_FLOAT)

    def native_term(self, values: Array) -> str | None:
        if isinstance(self.term, str) and self.term in native.TERMS and native.supports_numbers(values):
            return self.term
        return None


def _prepared(block: B, accumulator: Accumulator) -> tuple[B, Accumulator]:
    if accumulator.prepare is None:
        return block, accumulator
    return replace(block, data=accumulator.prepare(block.data)), accumulator._replace(prepare=None)


def fold_block(block: Block, axis: int, accumulator: Accumulator) -> Array:
    """Return the totals of a block that holds all of `axis`, and no duplicates."""
    block, accumulator = _prepared(block, accumulator)
    if not isinstance(block, Segmented):
        return _fold_dense(block.data, axis, accumulator)
    if accumulator.term == "nonzero" and on_host(block.data) and (block.data != 0).all():  # as a rule, none is stored
        return segment_lengths(block.indptr).astype(np.float64)
    if isinstance(accumulator.term, str):
        return segment_sums(block.data, block.indptr, accumulator.term, accumulator.centers)
    totals = accumulator.start(len(block.indptr) - 1, block.data)
    if accumulator.fold != "add" and on_host(block.data):
        filled = np.flatnonzero(segment_lengths(block.indptr))
        fold = getattr(np, accumulator.fold)
        totals[filled] = fold(totals[filled], fold.reduceat(accumulator.terms(block.data), block.indptr[filled]))
    else:
        add_entries(totals, segment_ids(block.indptr), block.data, accumulator)
    return totals


def _fold_dense(values: Array, axis: int, accumulator: Accumulator) -> Array:
    xp, shape = array_module(values), values.shape[:axis] + values.shape[axis + 1 :]
    if not values.size:
        return accumulator.start(math.prod(shape), values).reshape(shape)
    if on_host(values) and isinstance(accumulator.term, str) and math.prod(values.shape[axis + 1 :]) == 1:
        # Along the last axis NumPy would add pairwise. Along any other it adds in order.
        offsets = xp.arange(math.prod(shape) + 1, dtype=np.int64) * values.shape[axis]
        return segment_sums(values.ravel(), offsets, accumulator.term, accumulator.centers).reshape(shape)
    if term := accumulator.native_term(values):
        # Each position before the axis is a group of rows.
        outer, totals = math.prod(shape[:axis]), accumulator.start(math.prod(shape), values)
        groups = np.arange(outer, dtype=np.int32).repeat(values.shape[axis])
        native.add_rows(totals, values.reshape(len(groups), -1), groups, term, accumulator.centers)
        return totals.reshape(shape)
    centers = None if accumulator.centers is None else xp.expand_dims(accumulator.centers, axis)
    with np.errstate(all="ignore"):
        terms = xp.ascontiguousarray(accumulator.terms(values, centers))
        return getattr(terms, _REDUCTION_NAMES[accumulator.fold])(axis=axis)


def add_entries(totals: Array, slots: Array, values: Array, accumulator: Accumulator) -> None:
    """Fold each value into `totals[slot]`, in place."""
    if accumulator.prepare:
        values = accumulator.prepare(values)
    centers = None if accumulator.centers is None else accumulator.centers.ravel()[slots]
    with np.errstate(all="ignore"):
        fold_at(accumulator.fold, totals, slots, accumulator.terms(values, centers))


def add_rows(totals: Array, block: Dense | Compressed, groups: Array | None, accumulator: Accumulator) -> None:
    """Fold the rows of a block (or CSC's columns) into flat totals of groups x the other axes, in place."""
    block, accumulator = _prepared(block, accumulator)
    term = accumulator.native_term(block.data)
    if not block.data.size:
        return
    if isinstance(block, Dense):
        rows = block.data.reshape(len(block.data), -1)
        if term and groups is None and accumulator.centers is None and rows.itemsize == 1 and rows.shape[1] < _LANES:
            _add_narrow_bytes(totals, rows, term)
        elif term:
            native.add_rows(totals, rows, groups, term, accumulator.centers)
        else:
            _add_dense_rows(totals, rows, groups, accumulator)
    elif term and native.supports_indices(block.indices):
        native.add_compressed(totals, block, groups, term, accumulator.centers)
    else:
        width = block.shape[1 - block.major]
        starts = 0 if groups is None else repeat_segments(groups.astype(np.int64) * width, block.indptr)
        add_entries(totals, block.indices + starts, block.data, accumulator)


def _add_narrow_bytes(totals: Array, rows: Array, term: str) -> None:
    """Sums of bytes are exact in any order, so short rows are laid side by side, which vectorises."""
    whole, lanes = len(rows) // _LANES * _LANES, np.zeros((_LANES, rows.shape[1]))
    native.add_rows(lanes.reshape(-1), rows[:whole].reshape(-1, lanes.size), None, term, None)
    native.add_rows(totals, rows[whole:], None, term, None)
    totals += lanes.sum(axis=0)


def _add_dense_rows(totals: Array, rows: Array, groups: Array | None, accumulator: Accumulator) -> None:
    xp = array_module(rows)
    if groups is not None:
        slots = groups.astype(np.int64)[:, None] * rows.shape[1] + xp.arange(rows.shape[1])
        add_entries(totals, slots.ravel(), rows.ravel(), accumulator)
        return
    with np.errstate(all="ignore"):
        terms = accumulator.terms(rows, None if accumulator.centers is None else accumulator.centers.ravel())
        if isinstance(accumulator.term, str):
            terms[0] += totals
            totals[:] = _fold_dense(terms, 0, Accumulator("value"))
        else:
            # NumPy is slow on short rows, so these are laid side by side. Their order does not matter here.
            whole, name = len(terms) // _LANES * _LANES, _REDUCTION_NAMES[accumulator.fold]
            if whole and on_host(terms):
                lanes = getattr(terms[:whole].reshape(whole // _LANES, _LANES, -1), name)(axis=0)
                terms = np.concatenate([lanes, terms[whole:]])
            totals[:] = getattr(xp, accumulator.fold)(totals, getattr(terms, name)(axis=0))


def shift_and_divide(values: Array, shifts: Array | None, divisors: Array, dtype: DType) -> Array:
    """Return `(values - shifts) / divisors`, computed in double precision and rounded to `dtype`.

    The shifts and divisors have one shape, which broadcasts to that of the values.
    """
    if values.size and dtype in native.FLOATS and divisors.dtype == np.float64 and native.supports_numbers(values):
        return native.shift_and_divide(values, shifts, divisors, dtype)
    xp, centered = array_module(values), values if shifts is None else values - shifts
    return xp.divide(centered, divisors, out=xp.empty(values.shape, dtype), casting="same_kind")
