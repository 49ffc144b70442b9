"""CF times: counts of a unit since a reference date, as in `days since 2020-1-1 0:0:0 +02:00`, and durations."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from tensorprep.model.attributes import Attributes, read_text_attribute
from tensorprep.model.dtypes import INT64_MAX, DType, is_float
from tensorprep.model.tensors import Array

NAT = -INT64_MAX - 1
"""The count that NumPy and xarray use for a missing time."""
SECOND = 10**9
DAY = 86400 * SECOND


class TimeUnit(NamedTuple):
    name: str
    """As it is written."""
    code: str
    """NumPy's."""
    nanoseconds: int
    other_names: tuple[str, ...] = ()


TIME_UNITS = (
    TimeUnit("weeks", "W", 7 * DAY),
    TimeUnit("days", "D", DAY, ("d",)),
    TimeUnit("hours", "h", 3600 * SECOND, ("h", "hr", "hrs")),
    TimeUnit("minutes", "m", 60 * SECOND, ("min", "mins")),
    TimeUnit("seconds", "s", SECOND, ("s", "sec", "secs")),
    TimeUnit("milliseconds", "ms", 10**6, ("ms", "msec", "msecs", "millisec", "millisecs")),
    TimeUnit("microseconds", "us", 10**3, ("us", "usec", "usecs", "microsec", "microsecs")),
    TimeUnit("nanoseconds", "ns", 1, ("ns", "nsec", "nsecs", "nanosec", "nanosecs")),
)
NANOSECONDS = {unit.code: unit.nanoseconds for unit in TIME_UNITS}
_STEPS = {name: unit.nanoseconds for unit in TIME_UNITS for name in (unit.name, unit.name[:-1], *unit.other_names)}
RESOLUTIONS = ("ns", "us", "ms", "s")

PROLEPTIC = "proleptic_gregorian"
_MIXED_CALENDARS = ("standard", "gregorian")
"""These are Julian until the reform."""
_REFORM_DATE = (1582, 10, 15)
_REFORM = -141427 * DAY

_REFERENCE = re.compile(
    r"""(?P<year>[+-]?\d{1,4}|[+-]?\d{5,6}(?=-)) (?: -?(?P<month>\d\d?) (?: -?(?P<day>\d\d?) )? )?
    (?: (?:t|\s+) (?P<hour>\d\d?) (?: :?(?P<minute>\d\d?) (?: :?(?P<second>\d\d?) (?:\.(?P<fraction>\d*))? )? )? )?
    \s* (?:z|utc|gmt)?
    (?: \s* (?P<sign>[+-]|(?<=\s)) (?P<zone_hours>\d\d??) (?: :?(?P<zone_minutes>\d\d) )? )?""",
    re.VERBOSE,
)


class TimeScale(NamedTuple):
    """What the counts of an array mean. Equal scales may be spelled differently."""

    step: int
    """The nanoseconds in one count."""
    origin: int | None = None
    """The nanoseconds from 1970 to the reference date, in UTC. Durations have none."""
    is_mixed: bool = False
    """Whether its calendar is Julian before 1582, which datetime64 is not."""

    def choose_dtype(self, least: float, most: float, finest: str = "ns") -> DType | None:
        """Return the finest type that holds counts in this range, or None if there is none."""
        for code in RESOLUTIONS[RESOLUTIONS.index(finest) :]:
            dtype = np.dtype(f"{'m' if self.origin is None else 'M'}8[{code}]")
            if self.holds(dtype, least, most):
                return dtype
        return None

    def holds(self, dtype: DType, least: float, most: float) -> bool:
        """Return whether times of this type stand for all counts in the range."""
        tick, origin = _tick_of(dtype), self.origin or 0
        first, last = origin + least * self.step, origin + most * self.step
        if self.step % tick or origin % tick or (self.is_mixed and first < _REFORM):
            return False
        return -INT64_MAX * tick <= first and last <= INT64_MAX * tick

    def to_times(self, counts: Array, dtype: DType) -> Array:
        """Return the times of counts that the type `holds`."""
        tick = _tick_of(dtype)
        whole = np.floor(counts) if is_float(counts.dtype) else counts
        # The origin and the product may each be out of range. Their sum is not, and unsigned arithmetic wraps.
        origin = np.uint64((self.origin or 0) // tick % 2**64)
        ticks = (whole.astype(np.int64).view(np.uint64) * np.uint64(self.step // tick) + origin).view(np.int64)
        if is_float(counts.dtype):
            ticks += _round_fractions(counts, self.step // tick)
        return ticks.view(dtype)


def read_time_scale(attrs: Attributes) -> TimeScale | None:
    """Return the scale that the attributes give, or None unless they describe times that NumPy can hold."""
    unit, *reference = re.split(r"\s+since\s+", (read_text_attribute(attrs, "units") or "").strip().lower(), maxsplit=1)
    if unit not in _STEPS:
        return None
    if not reference:
        return TimeScale(_STEPS[unit]) if read_duration_unit(attrs) else None
    calendar = (read_text_attribute(attrs, "calendar") or "standard").strip().lower()
    if calendar != PROLEPTIC and calendar not in _MIXED_CALENDARS:
        return None
    is_mixed = calendar in _MIXED_CALENDARS
    origin = _parse_reference(reference[0], is_mixed)
    return None if origin is None else TimeScale(_STEPS[unit], origin, is_mixed)


def read_duration_unit(attrs: Attributes) -> str | None:
    """Return the unit in the attribute `dtype`, by which xarray tells durations from other numbers."""
    found = re.fullmatch(r"timedelta64\[(\w+)\]", read_text_attribute(attrs, "dtype") or "")
    if not found:
        return None
    return found[1] if found[1] in RESOLUTIONS else "s"


def _tick_of(dtype: DType) -> int:
    return NANOSECONDS[np.datetime_data(dtype)[0]]


def _parse_reference(text: str, is_mixed: bool) -> int | None:
    """Return the nanoseconds since 1970, or None if the text is no date."""
    found = _REFERENCE.fullmatch(text)
    if not found:
        return None
    year, month, day = (int(found[name] or 1) for name in ("year", "month", "day"))
    hour, minute, second, zone_hours, zone_minutes = (
        int(found[name] or 0) for name in ("hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    days = _count_days(year, month, day, is_julian=is_mixed and (year, month, day) < _REFORM_DATE)
    if days is None or max(hour, zone_hours) > 24 or max(minute, second, zone_minutes) > 60:
        return None
    zone = (60 * zone_hours + zone_minutes) * (-1 if found["sign"] == "-" else 1)
    seconds = 60 * (60 * hour + minute - zone) + second
    return days * DAY + seconds * SECOND + int((found["fraction"] or "").ljust(9, "0")[:9])


def _count_days(year: int, month: int, day: int, *, is_julian: bool) -> int | None:
    """Return the days from 1970 to a date, or None if there is no such date."""
    if not 1 <= month <= 12 or (is_julian and year == 0):
        return None
    shift = 0
    if is_julian:
        # The Julian calendar repeats every 1461 days, and had the Gregorian one's dates from 201 to 299.
        cycles, rest = divmod(year + (year < 0) - 204, 4)
        year, shift = 204 + rest, 1461 * cycles
    months = np.array([0, 1]) + 12 * (year - 1970) + month - 1
    first, following = months.astype("M8[M]").astype("M8[D]").astype(np.int64).tolist()
    return int(shift + first + day - 1) if 1 <= day <= following - first else None


def _round_fractions(counts: Array, ticks_per_count: int) -> Array:
    """Return the fractions of counts in ticks, as the roundest time that the float could stand for.

    45000.1 days is meant to be at 02:24, though the nearest float is some nanoseconds away.
    """
    exact = (counts - np.floor(counts)) * ticks_per_count
    tolerance = np.spacing(np.abs(counts)) * ticks_per_count
    result = np.rint(exact)
    for step in (10**3, 10**6, 10**9):
        rounded = np.rint(exact / step) * step
        result = np.where(np.abs(rounded - exact) <= tolerance, rounded, result)
    return result.astype(np.int64)
