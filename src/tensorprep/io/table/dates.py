"""Parses text as dates or durations in one format.

ISO 8601 is Arrow's cast. Any other format is cut into its fields by one regular expression, and each distinct day goes
to Python's `strptime`. Arrow's `strptime` would read 31 February as 2 March, and has no fractions of a second.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tensorprep.io.table.arrow import Cells, compute, from_strings, null_mask, to_numpy
from tensorprep.io.table.date_formats import DURATION, YEAR_FIRST, ZONE, DateFormat
from tensorprep.model.dtypes import INT64_MAX
from tensorprep.model.tensors import Array

_CALENDAR_CODES = "Yymbdj"
_NAT = np.iinfo(np.int64).min
_DAY_SECONDS = 86_400
_ENDS_IN_UTC = "(Z|[-+]00(:?00)?)$"


class ParsedTimes(NamedTuple):
    values: Array
    """In the coarsest unit that holds them. NaT stands for a cell that is null, or not valid in the format."""
    zoned: Array
    """Where a cell gave its zone. Those values are in UTC."""
    has_offsets: bool = False
    """Whether some zone is not UTC."""


def parse_times(cells: Cells, format: DateFormat) -> ParsedTimes:
    if format == YEAR_FIRST:
        with suppress(ValueError):
            return _cast_iso(cells)
    groups = compute().extract_regex(cells.cast(pa.string()), format.pattern)
    fields = {field.name: groups.field(field.name) for field in groups.type}
    seconds, valid = _read_clock(fields, len(cells), format)
    valid &= ~null_mask(groups)
    zoned = _lengths(fields, "z", len(cells)) > 0
    if format.is_duration:
        return ParsedTimes(_with_fractions(seconds, valid, fields, "m8"), zoned)
    days = _read_days(fields)
    valid &= days != _NAT
    if (valid & (_lengths(fields, "H", len(cells)) > 0)).any():
        offsets = _map_distinct(fields.get("z"), _zone_seconds)
        seconds += np.where(valid, days, 0) * _DAY_SECONDS - offsets
        return ParsedTimes(_with_fractions(seconds, valid, fields, "M8"), zoned, bool(np.any(valid & (offsets != 0))))
    return ParsedTimes(np.where(valid, days, _NAT).view("M8[D]").astype(f"M8[{_calendar_unit(fields)}]"), zoned)


def _cast_iso(cells: Cells) -> ParsedTimes:
    """Raise a ValueError unless every cell is in strict ISO 8601, and all or none have a zone."""
    missing, longest = null_mask(cells), compute().max(compute().binary_length(cells)).as_py() or 0
    if longest <= len("2024-01-31"):
        days = to_numpy(cells.cast(pa.date32()), np.dtype(np.int32)).astype("M8[D]")
        return ParsedTimes(np.where(missing, np.datetime64("NaT", "D"), days), np.zeros(len(cells), bool))
    zone = "UTC" if re.search(f":[0-9.]+(?:{ZONE})$", cells[int(missing.argmin())].as_py()) else None
    has_offsets = bool(zone) and compute().match_substring_regex(cells, _ENDS_IN_UTC).false_count > 0
    for unit in ("s", "us", "ns"):
        if unit == "ns" and not all("1678" < end.as_py() < "2262" for end in compute().min_max(cells).values()):
            break  # it would wrap
        with suppress(pa.ArrowInvalid):
            values = to_numpy(cells.cast(pa.timestamp(unit, zone)), np.dtype(f"M8[{unit}]"))
            values = np.where(missing, np.array("NaT", values.dtype), values)
            return ParsedTimes(values, ~missing & bool(zone), has_offsets)
    raise ValueError


def _calendar_unit(fields: Mapping[str, Cells]) -> str:
    if fields.keys() & {"d", "j"}:
        return "D"
    return "M" if fields.keys() & {"m", "b"} else "Y"


def _read_days(fields: Mapping[str, Cells]) -> Array:
    codes = [code for code in _CALENDAR_CODES if code in fields]
    space = from_strings([" "]).cast(pa.string())[0]
    dates = compute().binary_join_element_wise(*(fields[code] for code in codes), space)
    return _map_distinct(dates, partial(_day_number, " ".join(f"%{code}" for code in codes)))


@lru_cache(1 << 15)
def _day_number(codes: str, text: str) -> int:
    try:
        return (datetime.strptime(text, codes) - datetime(1970, 1, 1)).days
    except ValueError:
        return _NAT


def _read_clock(fields: Mapping[str, Cells], count: int, format: DateFormat) -> tuple[Array, Array]:
    """Return the seconds since midnight, or those of a duration, and where they are valid."""
    hours, minutes, seconds = (np.broadcast_to(_map_distinct(fields.get(code), _to_int), count) for code in "HMS")
    half_day = _map_distinct(fields.get("p"), lambda letter: {"a": 1, "p": 2}.get(letter.lower(), 0))
    has_any_hours = format == DURATION and _lengths(fields, "S", count) > 0  # 45:30 is more likely minutes
    valid = np.where(half_day, hours <= 12, (hours < 24) | has_any_hours) & (seconds < 60)
    if "H" in fields:
        valid &= minutes < 60
    hours = np.where(half_day, hours % 12 + 12 * (half_day - 1), hours)
    return 3600 * hours + 60 * minutes + seconds, valid


def _with_fractions(seconds: Array, valid: Array, fields: Mapping[str, Cells], kind: str) -> Array:
    """Return the times in seconds, microseconds or nanoseconds, as the longest fraction needs."""
    longest = _lengths(fields, "f", len(seconds))[valid].max(initial=0)
    unit, digits = next(each for each in (("s", 0), ("us", 6), ("ns", 9)) if each[1] >= longest)
    whole_days = _map_distinct(fields.get("days"), _to_int) * _DAY_SECONDS
    valid = valid & (np.abs(seconds) + np.abs(whole_days) < INT64_MAX // 10**digits)
    counts = seconds * 10**digits
    if digits:
        counts += to_numpy(compute().ascii_rpad(fields["f"], digits, "0").cast(pa.int64()), np.dtype(np.int64))
    counts = np.where(_lengths(fields, "minus", len(seconds)), -counts, counts) + whole_days * 10**digits
    return np.where(valid, counts, _NAT).view(f"{kind}[{unit}]")


def _to_int(text: str) -> int:
    return int(text or 0)


def _zone_seconds(zone: str) -> int:
    digits = re.sub("[^0-9]", "", zone).ljust(4, "0")
    seconds = 3600 * int(digits[:2]) + 60 * int(digits[2:])
    return -seconds if zone.startswith("-") else seconds


def _lengths(fields: Mapping[str, Cells], code: str, count: int) -> Array:
    if code not in fields:
        return np.zeros(count, np.int32)
    return to_numpy(compute().binary_length(fields[code]), np.dtype(np.int32))


def _map_distinct(field: Cells | None, function: Callable[[str], int]) -> Any:
    """Return the function of each item, which is called once for each distinct one. A field that is absent is 0."""
    if field is None:
        return 0
    encoded = compute().dictionary_encode(field, null_encoding="encode")
    results = np.array([function(text or "") for text in encoded.dictionary.to_pylist()], np.int64)
    return results[to_numpy(encoded.indices, np.dtype(np.int32))]
