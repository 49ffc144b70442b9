"""The time zone of a column of dates, as `Variable.zone` has it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np

from tensorprep.model.dtypes import DType, is_datetime
from tensorprep.model.errors import UsageError

NO_ZONE = ""
UNKNOWN_ZONE = "unknown"
"""The values are in UTC, and nothing gives their local time: text had offsets, or several zones were joined."""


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


def find_offset(local: np.datetime64, zone: str | None) -> timedelta:
    """Return how far a zone is ahead of UTC at a local time, which must occur there exactly once."""
    seconds, rules = local.astype("M8[s]"), find_zone(zone)
    if rules is None:
        why = "have offsets from UTC, or several zones" if zone == UNKNOWN_ZONE else f"have the unknown zone {zone!r}"
        raise UsageError(
            f"{local} has no offset, and the times {why}.",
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
