"""Which part of a split each position goes to: by sizes, within groups, or by thresholds."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from tensorprep.backend.arrays import DeviceCache, array_module
from tensorprep.backend.sorting import stable_order
from tensorprep.engine.executors.partition import FEW_PARTS
from tensorprep.model.dtypes import DType, is_bool, is_datetime, is_float
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Positions
from tensorprep.model.tensors import Array
from tensorprep.ops.base.kinds import read_number
from tensorprep.ops.shared.operands import value_range

Threshold: TypeAlias = float | np.datetime64


def counts_from_fractions(fractions: Sequence[float], total: int) -> list[int]:
    """Return the size of each part. It is the boundaries that are rounded, so that the sizes add up."""
    ends = [min(total, int(share * total + 0.5)) for share in accumulate(fractions[:-1])]
    return [stop - start for start, stop in pairwise([0, *ends, total])]


def complete_counts(counts: Sequence[int], total: int) -> list[int]:
    """Return the sizes with -1 replaced by what the others leave of `total`."""
    rest = total - sum(count for count in counts if count != -1)
    if rest < 0 or (rest and -1 not in counts):
        raise UsageError(
            f"--counts adds up to {total - rest:,}, and there are {total:,}.", hint="A count of -1 takes the rest."
        )
    return [rest if count == -1 else count for count in counts]


def assign_splits(counts: Sequence[int], order: Array, classes: Array | None = None) -> Array:
    """Return the part of each position, filling the parts in this order. With `classes`, each gets its share of all."""
    if classes is not None:
        order = order[_stratified_order(classes[order])]
    parts = np.empty(len(order), np.min_scalar_type(len(counts)))
    for number, (start, stop) in enumerate(pairwise([0, *accumulate(counts)])):
        parts[order[start:stop]] = number
    return parts


def _stratified_order(classes: Array) -> Array:
    """Return an order in which every range holds each class in proportion, so that any cut is stratified."""
    _, ids, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    by_class = np.argsort(ids, kind="stable")
    rank = np.empty(len(ids))
    rank[by_class] = np.arange(len(ids)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.argsort((rank + 0.5) / sizes[ids], kind="stable")


def assign_within_groups(counts: Array, order: Array) -> Array:
    """Return the part of each position. `order` lists them group by group, and `counts` is groups x parts."""
    group_count, part_count = counts.shape
    numbers = np.arange(part_count, dtype=np.min_scalar_type(part_count))
    parts = np.empty(len(order), numbers.dtype)
    parts[order] = np.repeat(np.tile(numbers, group_count), counts.ravel())
    return parts


def positions_by_part(assigned: Array, count: int) -> list[Positions]:
    """Return the ascending positions that are assigned to each of `count` parts."""
    if count <= FEW_PARTS:
        return [np.flatnonzero(assigned == number) for number in range(count)]
    ends = np.cumsum(np.bincount(assigned, minlength=count))
    return list(np.split(stable_order(assigned), ends[:-1]))


def read_threshold(value: Any) -> Threshold:
    """Return a number or a date, given as text or as a Python value."""
    if isinstance(value, datetime.date | np.datetime64):
        value = str(value)
    if not (isinstance(value, str) and re.match(r"[0-9]{4}-", value)):
        return read_number(value)
    if match := re.fullmatch(r"([0-9-]+(?:[T ][0-9:.]+)?)(?:Z|\+00:00)?", value):
        with suppress(ValueError):
            return np.datetime64(match[1])
    raise UsageError(f"'{value}' is not a date such as 2024-01-31 or 2024-01-31T12:00.", hint="Times are in UTC.")


def require_ascending(thresholds: Sequence[Threshold]) -> None:
    dates = [each for each in thresholds if isinstance(each, np.datetime64)]
    if 0 < len(dates) < len(thresholds):
        raise UsageError("--at has both dates and numbers.")
    ordered: list[Any] = dates or [-math.inf, *thresholds]
    if not all(low < high for low, high in pairwise(ordered)):
        raise UsageError("the thresholds of --at must ascend.")


def make_digitizer(thresholds: Sequence[Threshold], dtype: DType) -> Callable[[Array], Array]:
    """Return the function that gives, for each value of `dtype`, how many of the thresholds it reaches."""
    if is_datetime(dtype):
        bounds = np.array([_round_date_up(each, dtype) for each in thresholds], dtype)
    else:
        bounds = _to_bounds(to_numbers(thresholds), dtype)
    table = DeviceCache(bounds)

    def digitize(values: Array) -> Array:
        values = values.astype(bounds.dtype, copy=False)
        return array_module(values).searchsorted(table.on_device_of(values), values, side="right")

    return digitize


def to_numbers(thresholds: Sequence[Threshold]) -> list[float]:
    """Return thresholds that are to cut numbers. A date is refused, as nothing says what the numbers count."""
    numbers = []
    for each in thresholds:
        if isinstance(each, np.datetime64):
            seconds = each.astype("datetime64[s]").astype(np.int64)
            raise UsageError(
                f"--at {each} is a date, but it is to cut numbers.",
                hint="Give --on a column of dates, or --at a number in the column's own units. "
                f"If those are seconds since 1970, that date is {seconds}.",
            )
        numbers.append(each)
    return numbers


def _to_bounds(thresholds: Sequence[float], dtype: DType) -> Array:
    if is_float(dtype):
        with np.errstate(over="ignore"):  # a fraction rounds as the values did, so that a float32 0.1 reaches 0.1
            rounded = [dtype.type(each) if isinstance(each, float) else float(each) for each in thresholds]
        return np.sort(np.array(rounded, np.promote_types(dtype, np.float64)))
    if is_bool(dtype):
        dtype = np.dtype(np.uint8)
    least, greatest = value_range(dtype)
    return np.array([math.ceil(max(each, least)) for each in thresholds if each <= greatest], dtype)


def _round_date_up(threshold: Threshold, dtype: DType) -> np.datetime64:
    """Return the first date of `dtype` that reaches the threshold."""
    if not isinstance(threshold, np.datetime64):
        raise UsageError(f"--at {threshold} is a number, but --on holds dates.", hint="Write it as in 2024-01-31.")
    rounded = threshold.astype(dtype)
    if rounded.astype(threshold.dtype) == threshold:
        return rounded
    if np.can_cast(threshold.dtype, dtype):  # the unit is fine enough, so the cast overflowed
        raise UsageError(f"--at {threshold} is outside the dates that {dtype} can hold.")
    return rounded + 1
