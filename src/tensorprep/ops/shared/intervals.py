"""The intervals of `resample`, aligned and labelled as pandas has them by default."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tensorprep.model.dtypes import (
    DType,
    common_dtype,
    format_dtype,
    is_datetime,
    is_integer,
    is_integer_or_float,
    is_temporal,
)
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.tensors import Array
from tensorprep.model.times import convert_times, has_fixed_unit, parse_duration
from tensorprep.model.zones import find_zone, require_zone, to_local
from tensorprep.ops.base.kinds import Kind

_DAY = np.dtype("M8[D]")
_NAME_ZONE = "Say whose days count, as in --zone Europe/Paris or --zone UTC."
_EXAMPLES = "Write it as in 15min, 1h, 1d, 1w, 1month, 1MS or 1year, or as a number for numbers."


class Period(NamedTuple):
    """A unit of the calendar, which is `length` days or months. Each has a number."""

    unit: str
    length: int = 1
    shift: int = 0
    """How many units before 1970 the period 0 began."""
    labels_end: bool = False

    def number(self, days: Array) -> Array:
        return (days.astype(f"M8[{self.unit}]").view(np.int64) + self.shift) // self.length

    def first_day(self, numbers: Array) -> Array:
        return (numbers * self.length - self.shift).astype(f"M8[{self.unit}]").astype(_DAY)


_PERIODS = {
    **dict.fromkeys(("d", "D", "day", "days"), Period("D")),
    **dict.fromkeys(("w", "W", "week", "weeks"), Period("D", 7, shift=3, labels_end=True)),  # from Monday
    **dict.fromkeys(("M", "ME", "mo", "month", "months"), Period("M", labels_end=True)),
    **dict.fromkeys(("q", "Q", "QE", "quarter", "quarters"), Period("M", 3, labels_end=True)),
    **dict.fromkeys(("y", "Y", "YE", "year", "years"), Period("M", 12, labels_end=True)),
    "MS": Period("M"),
    "QS": Period("M", 3),
    "YS": Period("M", 12),
}


class Intervals(ABC):
    """Numbered intervals of values. Their numbers may be counted from the least value of each group, its `origin`."""

    dtype: DType
    """That of the labels."""

    def origins(self, least: Array) -> Array:
        return np.zeros(len(least), np.int64)

    @abstractmethod
    def locate(self, values: Array, origins: Array) -> Array:
        """Return the number of each value's interval."""

    @abstractmethod
    def starts(self, numbers: Array, origins: Array) -> Array:
        """Return the least value of each interval."""

    def labels(self, numbers: Array, origins: Array) -> Array:
        return self.starts(numbers, origins)


def _spell_every(value: object) -> str:
    if not isinstance(value, timedelta):
        return str(value)
    if value % timedelta(days=1):
        return f"{value // timedelta(microseconds=1)}us"
    return f"{value.days}d"  # as in pandas, these are days of the calendar


EVERY = Kind("INTERVAL", str, "float | timedelta", convert=_spell_every)


def make_intervals(every: str, dtype: DType, zone: str | None) -> Intervals:
    """Return the intervals that `--every` means for values of this type, or refuse it."""
    length = parse_every(every)
    if isinstance(length, Fraction):
        if not is_integer_or_float(dtype):
            raise UsageError(f"--every {every} is a number, but --on holds {format_dtype(dtype)}.", hint=_EXAMPLES)
        return _NumberIntervals(length, dtype)
    if not (is_temporal(dtype) and has_fixed_unit(dtype)):
        raise UsageError(
            f"--every {every} is a length of time, but --on holds {format_dtype(dtype)}.",
            hint="For numbers, give a number in their own units. To read a column as dates, use "
            "from-table --date-format, with NAME=%s for Unix timestamps, or for those cast --dtype 'datetime64[s]'.",
        )
    if isinstance(length, np.timedelta64):
        divides_hour = length <= np.timedelta64(1, "h") and not np.timedelta64(1, "h") % length
        if divides_hour and find_zone(zone) is None:
            zone = None  # nearly all offsets are whole hours, which would move no edge
        require_zone(zone, _NAME_ZONE)
        return _FixedIntervals(length, dtype, zone)
    count, period = length
    if is_datetime(dtype):
        require_zone(zone, _NAME_ZONE)
        return _CalendarIntervals(count, period, dtype, zone)
    if period.unit != "D":
        raise UsageError(f"--every {every} has no fixed length, and --on holds durations.", hint="Give it in days.")
    return _FixedIntervals(np.timedelta64(count * period.length, "D"), dtype, None)


def parse_every(text: str) -> Fraction | np.timedelta64 | tuple[int, Period]:
    """Parse a number, a duration, or so many periods of the calendar."""
    length: Fraction | np.timedelta64
    if re.fullmatch(r"[0-9]{0,18}\.?[0-9]{1,18}([eE][-+]?[0-9]{1,2})?", text):
        length = Fraction(text)
    elif (match := re.fullmatch("([1-9][0-9]{0,5})? ?([a-zA-Z]+)", text)) and match[2] in _PERIODS:
        return int(match[1] or 1), _PERIODS[match[2]]
    else:
        try:
            length = parse_duration(f"1{text}" if text.isalpha() else text)
        except UsageError:
            raise UsageError(f"--every '{text}' is not an interval.", hint=_EXAMPLES) from None
    if not length or text.startswith("-"):
        raise UsageError(f"--every {text} is not above 0.")
    return length


class _NumberIntervals(Intervals):
    """Intervals between the multiples of a number."""

    def __init__(self, length: Fraction, dtype: DType) -> None:
        self._length = length
        self._is_exact = is_integer(dtype) and length.denominator == 1 and length < 2**63
        self.dtype = np.dtype(np.int64 if self._is_exact else np.float64)

    def locate(self, values: Array, origins: Array) -> Array:
        quotients = values / np.float64(self._length)
        limit = 2**62 / float(self._length) if self._is_exact else 2**52
        if not (is_near := np.abs(quotients) < limit).all():
            raise DataError(
                f"--on holds {values[~is_near][0]}, which is too large for intervals of {float(self._length):g}.",
                hint="Drop such rows first, with take --where, or give a longer interval.",
            )
        if self._is_exact:
            return values.astype(np.int64) // int(self._length)
        # 0.3 / 0.1 is below 3, so the nearest edge decides, rounded as the values were.
        nearest = np.rint(quotients).astype(np.int64)
        edges = self.starts(nearest, origins)
        return nearest - (values < (edges if is_integer(values.dtype) else edges.astype(values.dtype)))

    def starts(self, numbers: Array, origins: Array) -> Array:
        if self._is_exact:
            return numbers * int(self._length)
        return numbers * float(self._length.numerator) / float(self._length.denominator)


class _FixedIntervals(Intervals):
    """Equal lengths of time, from the midnight before the first date, or from the first duration."""

    def __init__(self, length: np.timedelta64, dtype: DType, zone: str | None) -> None:
        units = [np.dtype(f"{dtype.kind}8[{unit}]") for unit in ("s", np.datetime_data(length.dtype)[0])]
        self.dtype, self._zone = common_dtype([dtype, *units]) or dtype, zone
        step, is_changed = convert_times(np.array(length), np.dtype(f"m8[{np.datetime_data(self.dtype)[0]}]"))
        if is_changed:
            raise UsageError(f"an interval of {length} does not fit {self.dtype}.", hint="Give a shorter one.")
        self._step = int(step.view(np.int64))

    def origins(self, least: Array) -> Array:
        if is_datetime(self.dtype):
            least = _find_midnights(_find_local_days(least, self._zone), self._zone)
        return _convert(least, self.dtype).view(np.int64)

    def locate(self, values: Array, origins: Array) -> Array:
        elapsed = (_convert(values, self.dtype).view(np.int64) - origins).view(np.uint64)  # it may take all 64 bits
        return np.minimum(elapsed // np.uint64(self._step), 2**62).view(np.int64)

    def starts(self, numbers: Array, origins: Array) -> Array:
        return (origins + numbers * self._step).view(self.dtype)


class _CalendarIntervals(Intervals):
    """So many periods in local time. The first interval begins with the first date's period, or ends with it."""

    def __init__(self, count: int, period: Period, dtype: DType, zone: str | None) -> None:
        self._count, self._period, self._zone = count, period, zone
        self.dtype = np.promote_types(dtype, _DAY if find_zone(zone) is UTC else "M8[s]")

    def origins(self, least: Array) -> Array:
        first = self._period.number(_find_local_days(least, self._zone))
        return first - (self._count - 1) if self._period.labels_end else first

    def locate(self, values: Array, origins: Array) -> Array:
        return (self._period.number(_find_local_days(values, self._zone)) - origins) // self._count

    def starts(self, numbers: Array, origins: Array) -> Array:
        return self._to_times(self._period.first_day(origins + numbers * self._count))

    def labels(self, numbers: Array, origins: Array) -> Array:
        if not self._period.labels_end:
            return self.starts(numbers, origins)
        return self._to_times(self._period.first_day(origins + (numbers + 1) * self._count) - np.timedelta64(1, "D"))

    def _to_times(self, days: Array) -> Array:
        return _convert(_find_midnights(days, self._zone), self.dtype)


def _convert(times: Array, dtype: DType) -> Array:
    if times.dtype == dtype:
        return times
    converted, is_changed = convert_times(times, dtype)
    if is_changed.any():
        raise DataError(f"{times[is_changed][0]} does not fit {dtype}.", hint="Use a coarser unit of time.")
    return converted


def _find_local_days(times: Array, zone: str | None) -> Array:
    return to_local(times, zone).astype(_DAY)


def _find_midnights(days: Array, zone: str | None) -> Array:
    """Return the first moment of each local day, in UTC, also where the clocks skip or repeat midnight."""
    rules = find_zone(zone)
    if rules is None or rules is UTC:
        return days
    distinct = np.unique(days)
    known = distinct.clip(np.datetime64(date.min), np.datetime64(date.max)).tolist()
    offsets = [rules.utcoffset(datetime(day.year, day.month, day.day)) or timedelta() for day in known]
    return (distinct - np.array(offsets, "m8[s]"))[np.searchsorted(distinct, days)]
