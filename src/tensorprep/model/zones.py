"""The time zone of a column of dates, as `Variable.zone` has it."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache

import numpy as np

from tensorprep.model.dtypes import DType, is_datetime
from tensorprep.model.errors import UsageError
from tensorprep.model.tensors import Array

NO_ZONE = ""
UNKNOWN_ZONE = "unknown"
"""The values are in UTC, and nothing gives their local time: text had offsets, or several zones were joined."""
_DAY = 86_400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_KNOWN_DAYS = (-719_000, 2_932_000)
"""Since 1970, within the years 1 to 9999 of `datetime`."""


def can_have_zone(dtype: DType, zone: str | None) -> bool:
    """Return whether the zone stays true of such values. Whole days are no longer moments."""
    return is_datetime(dtype) and (not zone or np.datetime_data(dtype)[0] not in ("Y", "M", "W", "D"))


def common_zone(zones: Iterable[str | None]) -> str | None:
    """Return the zone of dates that come from columns with these."""
    known = {zone for zone in zones if zone is not None}
    if len(known - {NO_ZONE}) > 1:
        return UNKNOWN_ZONE
    return max(known, default=None)


def find_zone(zone: str | None) -> tzinfo | None:
    """Return the rules that give a column's local times, or None if they are not known."""
    from zoneinfo import ZoneInfo

    if not zone or zone == "UTC":
        return UTC
    if re.fullmatch("[-+][0-9]{2}:?[0-9]{2}", zone):
        try:
            return datetime.strptime(zone, "%z").tzinfo
        except ValueError:
            return None
    try:
        return ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        return None


def require_zone(zone: str | None, hint: str) -> None:
    if find_zone(zone) is None:
        raise UsageError(f"the local times are not known, as these {_explain_unknown(zone)}.", hint=hint)


def _explain_unknown(zone: str | None) -> str:
    return "have offsets from UTC, or several zones" if zone == UNKNOWN_ZONE else f"have the unknown zone {zone!r}"


def to_local(times: Array, zone: str | None) -> Array:
    """Return what the clocks of a known zone show at these times in UTC, in seconds or the times' finer unit."""
    rules, times = find_zone(zone), times.astype(np.promote_types(times.dtype, "M8[s]"), copy=False)
    if rules is UTC or not times.size:
        return times
    seconds = times.astype("M8[s]", copy=False).view(np.int64)
    days = np.clip(seconds // _DAY, *_KNOWN_DAYS)
    distinct = np.unique(days)
    before, change, after = np.array([_find_offsets(rules, day) for day in distinct.tolist()]).T
    places = distinct.searchsorted(days)
    return times + np.where(seconds < change[places], before[places], after[places]).astype("m8[s]")


@lru_cache(maxsize=1 << 15)
def _find_offsets(rules: tzinfo, day: int) -> tuple[int, int, int]:
    """Return the offset at the start of a day in UTC, the second at which it changes, and the offset from then on."""

    def offset(second: int) -> int:
        local = (_EPOCH + timedelta(seconds=second)).astimezone(rules)
        return (local.utcoffset() or timedelta()) // timedelta(seconds=1)

    seconds = range(day * _DAY, (day + 1) * _DAY)
    before, after = offset(seconds[0]), offset(seconds[-1])
    unchanged = 0 if before == after else bisect_left(seconds, True, key=lambda second: offset(second) != before)
    return before, seconds[unchanged], after


def find_offset(local: np.datetime64, zone: str | None) -> timedelta:
    """Return how far a zone is ahead of UTC at a local time, which must occur there exactly once."""
    seconds, rules = local.astype("M8[s]"), find_zone(zone)
    if rules is None:
        raise UsageError(
            f"{local} has no offset, and the times {_explain_unknown(zone)}.",
            hint=f"Type one, as in {seconds}-05:00, or {seconds}Z for UTC.",
        )
    clock = max(seconds, np.datetime64(datetime.min, "s")).item()
    first, second = (clock.replace(tzinfo=rules, fold=fold) for fold in (0, 1))
    before, after = (each.utcoffset() or timedelta() for each in (first, second))
    if before != after:
        problem = "occurs twice" if before > after else "does not exist"
        raise UsageError(
            f"{local} {problem} in {zone}, as the clocks change.",
            hint=f"Type its offset: {first.isoformat()} or {second.isoformat()}.",
        )
    return before
