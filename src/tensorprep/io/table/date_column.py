"""Decides whether a column of text holds dates or durations, and in which format."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorprep.backend.masks import first_true
from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.runtime.context import ordered_map
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import read_rows
from tensorprep.engine.sources.cache import Spooled
from tensorprep.engine.sources.text import utf8_blocks
from tensorprep.io.table.arrow import from_strings, from_utf8, null_mask, with_nulls
from tensorprep.io.table.cells import matches
from tensorprep.io.table.date_formats import DIGITS_ONLY, DURATION, GUESSED, YEAR_FIRST, DateFormat, looks_like_time
from tensorprep.io.table.dates import parse_times
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import NO_VALUE
from tensorprep.model.tensors import Array, Dense
from tensorprep.model.times import convert_times
from tensorprep.model.zones import NO_ZONE, UNKNOWN_ZONE

NO_TIME = f"{NO_VALUE}|(?i:nat|nan)"
_DOUBTFUL_YEARS = np.datetime64("2040"), np.datetime64("2069")
"""What strptime makes of the years 40 to 68, which in a file are as likely to be those of births."""


class UnreadableDatesError(Exception):
    """Says why a column of dates has no one reading."""

    def __init__(self, problem: str, *, may_stay_text: bool = False) -> None:
        super().__init__(problem)
        self.may_stay_text = may_stay_text
        """Whether the text is in the order of time anyway, or may well be something else."""


def is_most(flags: Sequence[bool] | Array) -> bool:
    return 2 * int(np.count_nonzero(flags)) > len(flags)


def valid_mask(sample: Sequence[str], format: DateFormat) -> Array:
    if not any(map(format.matches, sample)):
        return np.zeros(len(sample), bool)
    cells = from_strings([cell if format.matches(cell) else None for cell in sample])
    return ~np.isnat(parse_times(cells, format).values)


def choose_formats(sample: Sequence[str], given: DateFormat | None, *, required: bool) -> list[DateFormat]:
    """Return the formats that fit the most of these cells, or none if they are not mostly dates."""
    if given and is_most([given.matches(cell) for cell in sample]):
        return [given]
    if not (required or is_most([looks_like_time(cell) for cell in sample])):
        return []
    if is_most(valid_mask(sample, YEAR_FIRST)):  # the usual case, which has no rival
        return [YEAR_FIRST]
    masks = {format: valid_mask(sample, format) for format in (GUESSED + DIGITS_ONLY if required else GUESSED)}
    if not is_most(np.any(list(masks.values()), axis=0)):
        return [given or YEAR_FIRST] if required else []
    most = max(mask.sum() for mask in masks.values())
    return [format for format, mask in masks.items() if mask.sum() == most]


class _Piece(NamedTuple):
    """One block of a column, as one format reads it."""

    stored: Array
    gaps: int
    first_invalid: int | None
    zoned: int
    """How many of its times gave a zone."""
    has_offsets: bool


class _Reading:
    """A whole column as one format reads it, up to the first cell that does not fit."""

    def __init__(self, text: Source, format: DateFormat, spool: Spool) -> None:
        self.format, self._spool = format, spool
        self.pieces: list[_Piece] = []
        self.valid_rows = 0
        for piece in ordered_map(partial(_parse_piece, format, spool), utf8_blocks(text)):
            self.pieces.append(piece)
            if piece.first_invalid is not None:
                self.valid_rows += piece.first_invalid
                break
            self.valid_rows += len(piece.stored)

    @property
    def zone(self) -> str:
        if any(piece.has_offsets for piece in self.pieces):
            return UNKNOWN_ZONE  # even one offset does not tell that of another season
        return "UTC" if any(piece.zoned for piece in self.pieces) else NO_ZONE

    def equals(self, other: _Reading) -> bool:
        pairs = zip(self.pieces, other.pieces, strict=True)
        return all(np.array_equal(ours.stored[:], theirs.stored[:], equal_nan=True) for ours, theirs in pairs)

    def has_doubtful_century(self) -> bool:
        if "%y" not in self.format.codes:
            return False
        start, stop = _DOUBTFUL_YEARS
        return any(((values >= start) & (values < stop)).any() for values in (each.stored[:] for each in self.pieces))

    def to_source(self) -> Source:
        """Return the times in the finest of the pieces' units."""
        dtype = np.result_type(*(piece.stored.dtype for piece in self.pieces)) if self.pieces else np.dtype("M8[D]")
        blocks = []
        for piece in self.pieces:
            stored = piece.stored
            if stored.dtype != dtype:
                converted, changed = convert_times(stored[:], dtype)
                if changed.any():
                    raise UnreadableDatesError(f"{stored[:][changed][0]} does not fit {dtype}, which the others need")
                stored = self._spool.store(converted)
            blocks.append(Dense(stored))
        spec = Spec("dense", (self.valid_rows,), dtype, nullable=any(piece.gaps for piece in self.pieces))
        return Spooled(spec, self._spool, blocks)


def _parse_piece(format: DateFormat, spool: Spool, text: Utf8) -> _Piece:
    cells = from_utf8(text, nullable=True)
    cells = with_nulls(cells, matches(cells, NO_TIME))
    values, zoned, has_offsets = parse_times(cells, format)
    present = ~null_mask(cells)
    first_invalid = first_true(np.isnat(values) & present)
    zoned_count = int(np.count_nonzero(zoned & present))
    return _Piece(spool.store(values), cells.null_count, first_invalid, zoned_count, has_offsets)


class Dates(NamedTuple):
    values: Source
    format: DateFormat
    zone: str


def read_dates(text: Source, formats: Sequence[DateFormat], spool: Spool, example: str, *, given: bool) -> Dates:
    """Return the column as times, if all the formats that fit it agree. `example` is one cell."""
    readings = [_Reading(text, format, spool) for format in formats]
    best = max(readings, key=lambda reading: reading.valid_rows)
    spelt = spell_like(best.format, example)
    if best.valid_rows < text.shape[0]:
        (cell,) = next(read_rows(text, range(best.valid_rows, best.valid_rows + 1))).data
        may_stay_text = best.format == DURATION or _sort_as_text(example, cell)
        problem = f"row {best.valid_rows + 1:,} holds {cell[:40]!r}, which is not valid as {spelt}"
        raise UnreadableDatesError(problem, may_stay_text=may_stay_text and not given)
    rivals = [each for each in readings if each.valid_rows == best.valid_rows and each is not best]
    if others := [spell_like(each.format, example) for each in rivals if not each.equals(best)]:
        raise UnreadableDatesError(f"dates such as {example!r} can be read as {spelt} or as {' or '.join(others)}")
    if not given and best.has_doubtful_century():
        raise UnreadableDatesError(f"the century is not clear: {spelt} reads the years 40 to 68 as 2040 to 2068")
    if not given and best.format.codes == "%b %y" and not _has_later_year(best):
        raise UnreadableDatesError(f"{example!r} can be read as {spelt}, or as a day without a year")
    if 0 < sum(piece.zoned for piece in best.pieces) < best.valid_rows - sum(piece.gaps for piece in best.pieces):
        raise UnreadableDatesError("some times have a zone, and others have none")
    return Dates(best.to_source(), best.format, best.zone)


def _sort_as_text(example: str, misfit: str) -> bool:
    """Whether the dates are in ISO's order, and the cell that does not fit is no date in another."""
    iso = re.compile("[0-9]{4}-[0-9]{2}")
    return bool(iso.match(example) and (iso.match(misfit) or not looks_like_time(misfit)))


def _has_later_year(reading: _Reading) -> bool:
    """Whether some two-digit year could not be the day of a month."""
    first, last = np.datetime64("2001-01"), np.datetime64("2031-12")
    return any(((values < first) | (values > last)).any() for values in (each.stored[:] for each in reading.pieces))


def spell_like(format: DateFormat, example: str) -> str:
    """Return a guessed format's codes with the separators that this cell has, as `--date-format` would need them."""
    separators = re.findall("[-/, ]+", example)
    if format not in GUESSED or len(separators) < len(re.findall("[/ ]", format.codes)):
        return format.codes
    return re.sub("[/ ]", lambda _: separators.pop(0), format.codes)
