"""Which part of a split each position goes to: by sizes, within groups, or by thresholds."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from tensorprep.backend.arrays import DeviceCache, array_module
from tensorprep.backend.sorting import stable_order
from tensorprep.engine.executors.partition import FEW_PARTS
from tensorprep.model.dtypes import (
    DType,
    is_bool,
    is_datetime,
    is_float,
    is_masked,
    is_real,
    is_str_or_bytes,
    is_temporal,
    value_dtype,
)
from tensorprep.model.errors import UsageError
from tensorprep.model.missing import fill_missing
from tensorprep.model.source import Positions
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array
from tensorprep.model.times import compare_times, has_fixed_unit, parse_duration, parse_time
from tensorprep.ops.base.kinds import read_number
from tensorprep.ops.shared.operands import value_range

Threshold: TypeAlias = float | str | np.datetime64 | np.timedelta64
"""A date stays text until the zone of the values is known."""
_TIME_KINDS = {"M": "date", "m": "duration"}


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
        _, ids, sizes = np.unique(classes[order], return_inverse=True, return_counts=True)
        by_class = stable_order(ids)
        return assign_within_groups(_apportion(counts, sizes, by_class), order[by_class])
    parts = np.empty(len(order), np.min_scalar_type(len(counts)))
    for number, (start, stop) in enumerate(pairwise([0, *accumulate(counts)])):
        parts[order[start:stop]] = number
    return parts


def _apportion(counts: Sequence[int], sizes: Array, by_class: Array) -> Array:
    """Return how many rows of each class go to each part, by the largest remainders of their shares.

    `by_class` has the places of the rows, class by class. A tie goes to the class whose next row is earlier.
    """
    ends, left = np.cumsum(sizes), sizes.astype(np.int64)
    table = np.zeros((len(sizes), len(counts)), np.int64)
    for number, count in enumerate(counts):
        shares, remainders = np.divmod(left * count, max(int(left.sum()), 1))
        next_rows = by_class[np.minimum(ends - left + shares, len(by_class) - 1)]
        shares[np.lexsort((next_rows, -remainders))[: count - int(shares.sum())]] += 1
        table[:, number] = shares
        left -= shares
    return table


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
    """Return a number, a date or a duration, given as text or as a Python value."""
    if isinstance(value, np.timedelta64):
        return value
    if isinstance(value, np.datetime64):
        return str(value.astype(np.promote_types(value.dtype, "M8[D]")))
    if isinstance(value, datetime.timedelta):
        return np.timedelta64(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, str) and re.match(r"[0-9]{4}-", value):
        return value
    if isinstance(value, str) and re.fullmatch(r"[-+]?[0-9].*[a-zA-Z]", value):
        return parse_duration(value)
    return read_number(value)


def resolve_dates(thresholds: Sequence[Threshold], zone: str | None = None) -> list[Threshold]:
    """Return the thresholds, which must ascend, with each date in UTC. One without an offset is local to `zone`."""
    resolved: list[Threshold] = [parse_time(each, zone) if isinstance(each, str) else each for each in thresholds]
    _require_ascending(resolved)
    return resolved


def _require_ascending(thresholds: Sequence[Threshold]) -> None:
    kinds = sorted(set(map(_describe_kind, thresholds)))
    if len(kinds) > 1:
        raise UsageError(f"--at has both {kinds[0]}s and {kinds[1]}s.")
    values: list[Any] = list(thresholds)
    if kinds == ["number"]:
        ascends = all(low < high for low, high in pairwise([-math.inf, *values]))
    else:
        ascends = all(compare_times(np.less, low, high) for low, high in pairwise(values))
    if not ascends:
        raise UsageError("the thresholds of --at must ascend.")


def _describe_kind(threshold: Threshold) -> str:
    return _TIME_KINDS.get(np.asarray(threshold).dtype.kind, "number")


def require_cuttable(spec: Spec) -> None:
    """Refuse an array for `--on` that thresholds cannot cut."""
    dtype = value_dtype(spec.dtype)
    if not (is_real(dtype) or (is_temporal(dtype) and has_fixed_unit(dtype))):
        hint = "To read text as dates, use from-table --date-format." if is_str_or_bytes(dtype) else ""
        raise UsageError(
            f"--on must hold real numbers or dates, or durations of a fixed length, not {spec}.", hint=hint
        )


def make_digitizer(thresholds: Sequence[Threshold], dtype: DType) -> Callable[[Array], Array]:
    """Return the function that gives, for each value of `dtype`, how many of the thresholds it reaches.

    None of the values may be missing.
    """
    if is_temporal(dtype):
        return _make_time_digitizer(thresholds, dtype)
    bounds = _to_bounds(to_numbers(thresholds), value_dtype(dtype))
    table = DeviceCache(bounds)

    def digitize(values: Array) -> Array:
        values = (fill_missing(values) if is_masked(dtype) else values).astype(bounds.dtype, copy=False)
        return array_module(values).searchsorted(table.on_device_of(values), values, side="right")

    return digitize


def _make_time_digitizer(thresholds: Sequence[Threshold], dtype: DType) -> Callable[[Array], Array]:
    kind = _TIME_KINDS[dtype.kind]
    for each in thresholds:
        if _describe_kind(each) != kind:
            raise UsageError(
                f"--at {each} is a {_describe_kind(each)}, but --on holds {kind}s.",
                hint=f"Write it as in {'2024-01-31' if is_datetime(dtype) else '90m'}.",
            )

    def digitize(values: Array) -> Array:
        reached = np.zeros(values.shape, np.min_scalar_type(len(thresholds)))
        for each in thresholds:
            reached += compare_times(np.greater_equal, values, each)
        return reached

    return digitize


def to_numbers(thresholds: Sequence[Threshold]) -> list[float]:
    """Return thresholds that are to cut numbers. A time is refused, as nothing says what the numbers count."""
    numbers = []
    for each in thresholds:
        if isinstance(each, np.datetime64):
            seconds = each.astype("datetime64[s]").astype(np.int64)
            raise UsageError(
                f"--at {each} is a date, but it is to cut numbers.",
                hint="Give --on a column of dates, or --at a number in the column's own units. "
                f"If those are seconds since 1970, that date is {seconds}.",
            )
        if isinstance(each, np.timedelta64):
            raise UsageError(f"--at {each} is a duration, but it is to cut numbers.", hint="Give --at a number.")
        assert not isinstance(each, str)  # see resolve_dates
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
