"""Dates and durations: how they are typed, and how those of different units compare.

NumPy compares two times in the finer of their units. A value that this cannot hold wraps, or in recent versions raises.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorprep.model.dtypes import INT64_MAX, DType, is_datetime
from tensorprep.model.errors import UsageError
from tensorprep.model.tensors import Array
from tensorprep.model.zones import find_offset

if TYPE_CHECKING:
    from fractions import Fraction

_SECOND = 10**18
_ATTOSECONDS = {
    "W": 604_800 * _SECOND,
    "D": 86_400 * _SECOND,
    "h": 3_600 * _SECOND,
    "m": 60 * _SECOND,
    "s": _SECOND,
    "ms": 10**15,
    "us": 10**12,
    "ns": 10**9,
    "ps": 10**6,
    "fs": 10**3,
    "as": 1,
}
"""The length of each of NumPy's units that has a fixed one, longest first."""
_TYPED_UNITS = {
    **dict.fromkeys(("w", "W", "week", "weeks"), "W"),
    **dict.fromkeys(("d", "D", "day", "days"), "D"),
    **dict.fromkeys(("h", "hour", "hours"), "h"),
    **dict.fromkeys(("m", "min", "minute", "minutes"), "m"),
    **dict.fromkeys(("s", "sec", "second", "seconds"), "s"),
    **{unit: unit for unit in ("ms", "us", "ns")},
}
_DATE = (
    r"(?P<day>[0-9]{4}-[0-9]{2}(?:-[0-9]{2})?)"
    r"(?:(?P<clock>[T ][0-9]{2}(?::[0-9]{2}){0,2})(?:\.(?P<fraction>[0-9]{1,18}))?"
    r" ?(?:(?P<sign>[-+])(?P<hours>[01][0-9]|2[0-3])(?::?(?P<minutes>[0-5][0-9]))?|UTC)?)?Z?"
)
_AMOUNT = r"([0-9]{1,20}(?:\.[0-9]{1,18})?) ?([a-zA-Z]++) ?"


def parse_time(text: str, zone: str | None = None) -> np.datetime64:
    """Parse an ISO 8601 date, with or without a time of day, to UTC. One without an offset is local to `zone`."""
    from fractions import Fraction

    match, time = re.fullmatch(_DATE, text.strip()), None
    if match and (not match["fraction"] or match["clock"].count(":") == 2):
        with suppress(ValueError):
            time = np.datetime64(match["day"] + (match["clock"] or ""))
    if match is None or time is None:
        raise UsageError(f"'{text}' is not a date such as 2024-01-31 or 2024-01-31T12:00.")
    if match["sign"]:
        offset = np.timedelta64(60 * int(match["hours"]) + int(match["minutes"] or 0), "m")
        time = time - offset if match["sign"] == "+" else time + offset
    elif zone and not text.strip().endswith(("Z", "UTC")) and (ahead := find_offset(time, zone)):
        time = time - np.timedelta64(int(ahead.total_seconds()), "s")
    if fraction := Fraction(f"0.{match['fraction'] or 0}"):
        return np.datetime64(*_count_in_longest_unit(int(time.astype(np.int64)) + fraction, text))
    return time


def parse_duration(text: str) -> np.timedelta64:
    """Parse a duration such as 90m, 1.5h, 7d or 1h30m. Zero needs no unit."""
    from fractions import Fraction

    match = re.fullmatch(rf"([-+]?)((?:{_AMOUNT})+|0)", text.strip())
    amounts = re.findall(_AMOUNT, match[2]) if match else []
    if match is None or any(unit not in _TYPED_UNITS for _, unit in amounts):
        raise UsageError(
            f"'{text}' is not a duration such as 90m, 2h or 7d.", hint="The units are w, d, h, m, s, ms, us and ns."
        )
    attoseconds = sum(Fraction(number) * _ATTOSECONDS[_TYPED_UNITS[unit]] for number, unit in amounts)
    seconds = Fraction(-attoseconds if match[1] == "-" else attoseconds, _SECOND)
    return np.timedelta64(*_count_in_longest_unit(seconds, text))


def _count_in_longest_unit(seconds: Fraction, text: str) -> tuple[int, Any]:
    for unit, length in _ATTOSECONDS.items():
        count, rest = divmod(seconds * _SECOND, length)
        if not rest and abs(count) <= INT64_MAX and unit != "W":
            return count, unit
    raise UsageError(f"'{text}' has more digits than a time of 64 bits can hold.")


def has_fixed_unit(dtype: DType) -> bool:
    """Return whether times of this dtype can be counted in seconds, as durations in months or years cannot."""
    return is_datetime(dtype) or np.datetime_data(dtype)[0] in _ATTOSECONDS


def compare_times(compare: Callable[[Array, Array], Array], left: Array, right: Array) -> Array:
    """Return `compare`, such as `np.less`, of two dates or two durations in any units. NaT fails every comparison."""
    if left.dtype != right.dtype and not right.ndim:
        converted, changed = convert_times(right, left.dtype)
        right = right if changed else converted
    return _compare_present(compare, left, right) & ~np.isnat(left) & ~np.isnat(right)


def convert_times(values: Array, dtype: DType) -> tuple[Array, Array]:
    """Return the times in another unit, and a mask of those that it rounds or cannot hold."""
    try:
        converted = values.astype(dtype, copy=False)
    except OverflowError:
        converted = _convert_within_range(values, dtype)
    return converted, (_compare_present(np.not_equal, values, converted) | np.isnat(converted)) & ~np.isnat(values)


def _convert_within_range(values: Array, dtype: DType) -> Array:
    """Convert the times that `dtype` can hold, and make the others NaT. Recent NumPy refuses all for one of those."""
    least, greatest = np.array([-INT64_MAX, INT64_MAX]).view(dtype)
    try:
        fits = _compare_present(np.greater_equal, values, least) & _compare_present(np.less_equal, values, greatest)
        return np.where(fits, values, np.array("NaT", values.dtype)).astype(dtype)
    except OverflowError:  # the ratio of the units does not fit in 64 bits
        return np.zeros(values.shape, dtype)


def _compare_present(compare: Callable[[Array, Array], Array], left: Array, right: Array) -> Array:
    if left.dtype == right.dtype or not (has_fixed_unit(left.dtype) and has_fixed_unit(right.dtype)):
        return compare(left, right)
    ours, theirs = _to_seconds(left), _to_seconds(right)
    same_second = ours.whole == theirs.whole
    return np.where(same_second, compare(ours.attoseconds, theirs.attoseconds), compare(ours.whole, theirs.whole))


class _Seconds(NamedTuple):
    whole: Array
    attoseconds: Array


def _to_seconds(times: Array) -> _Seconds:
    unit, _ = np.datetime_data(times.dtype)
    unit = unit if unit in _ATTOSECONDS else "D"
    counts, length = times.astype(f"{times.dtype.kind}8[{unit}]", copy=False).view(np.int64), _ATTOSECONDS[unit]
    if length >= _SECOND:
        limit = INT64_MAX // (length // _SECOND)  # 292 billion years
        return _Seconds(np.clip(counts, -limit, limit) * (length // _SECOND), 0)
    whole, rest = np.divmod(counts, _SECOND // length)
    return _Seconds(whole, rest * length)
