"""Text as dates, where one spelling fits a whole column."""

from __future__ import annotations

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa

from tensorprep.io.table.arrow import Cells, compute, null_mask, to_numpy
from tensorprep.model.tensors import Array

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR, _DAY, _MONTH = "(?P<year>[0-9]{4})", "(?P<day>[0-9]{1,2})", "(?P<month>[0-9]{1,2})"
_MONTH_NAME = f"(?P<month>(?i:{'|'.join(_MONTHS)}))[a-z]*\\.?"
_ZONE = " ?(?:Z|UTC|[-+][0-9]{2}:?(?:[0-9]{2})?)"
_TWELVE_HOURS = " (?:0?[1-9]|1[0-2]):[0-9]{2}(?::[0-9]{2})? ?(?i:[ap]m)"
_TIME = rf"(?P<time>(?:{_TWELVE_HOURS}|[T ][0-9]{{1,2}}:[0-9]{{2}}(?::[0-9]{{2}}(?:\.[0-9]{{1,9}})?)?(?:{_ZONE})?)?)"
SPELLINGS = {
    "year first": f"^{_YEAR}[-/]{_MONTH}[-/]{_DAY}{_TIME}$",
    "day first": f"^{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}{_TIME}$",
    "month first": f"^{_MONTH}[-/]{_DAY}[-/]{_YEAR}{_TIME}$",
    "day and month name": f"^{_DAY}[-/ ]{_MONTH_NAME}[-/ ]{_YEAR}{_TIME}$",
    "month name and day": f"^{_MONTH_NAME}[-/ ]{_DAY},?[-/ ]{_YEAR}{_TIME}$",
    "digits only": f"^{_YEAR}(?P<month>[0-9]{{2}})(?P<day>[0-9]{{2}})(?P<time>)$",
}


def looks_like_date(cell: str) -> bool:
    """Digits alone look like a number, and are a date only on request."""
    return 8 <= len(cell) <= 48 and not cell.isdecimal() and bool(spellings_of(cell))


def spellings_of(cell: str) -> list[str]:
    return [name for name, pattern in SPELLINGS.items() if re.match(pattern, cell)]


def parse_dates(cells: Cells, spelling: str) -> Array:
    """Return the cells as datetimes in the coarsest unit that holds them, or raise a ValueError.

    Null cells are NaT. Times with a zone are converted to UTC.
    """
    if spelling == "year first":
        with suppress(ValueError):
            return _parse_iso(cells)
    return _parse_iso(_to_iso(cells, SPELLINGS[spelling]))


def _parse_iso(cells: Cells) -> Array:
    longest = compute().max(compute().binary_length(cells)).as_py() or 0
    if longest <= len("2024-01-31"):
        days = to_numpy(cells.cast(pa.date32()), np.dtype(np.int32))
        return np.where(null_mask(cells), np.datetime64("NaT"), days.astype("datetime64[D]"))
    zone = "UTC" if re.search(f":[0-9.]+{_ZONE}$", cells.drop_null()[0].as_py()) else None
    for unit in ("s", "us", "ns"):
        with suppress(pa.ArrowInvalid):
            values = to_numpy(cells.cast(pa.timestamp(unit, zone)), np.dtype(f"datetime64[{unit}]"))
            return np.where(null_mask(cells), np.datetime64("NaT"), values)
    raise ValueError


def _to_iso(cells: Cells, pattern: str) -> Cells:
    if compute().match_substring_regex(cells, pattern).false_count:
        raise ValueError
    order = "\\{year}-\\{month}-\\{day}\\{time}".format_map(re.compile(pattern).groupindex)
    cells = compute().replace_substring_regex(cells, pattern, order)
    if _MONTH_NAME in pattern:
        for number, name in enumerate(_MONTHS, 1):
            cells = compute().replace_substring_regex(cells, f"(?i)-{name}-", f"-{number}-")
    for short, padded in (
        ("^([0-9]{4})-([0-9])-", r"\1-0\2-"),
        ("^([0-9-]{8})([0-9])($|[T ])", r"\10\2\3"),
        ("^([0-9-]{10}[T ])([0-9]):", r"\10\2:"),
        (" ?UTC$", "Z"),
        (" ([-+Z][0-9:]*)$", r"\1"),
    ):
        cells = compute().replace_substring_regex(cells, short, padded)
    return _to_24_hours(cells) if compute().ends_with(cells, "m", ignore_case=True).true_count else cells


def _to_24_hours(cells: Cells) -> Cells:
    for hour in range(24):
        typed = f"(?i) {hour % 12 or 12:02}(:[0-9:]+) ?{'ap'[hour // 12]}m$"
        cells = compute().replace_substring_regex(cells, typed, rf" {hour:02}\1")
    return cells
