"""One column of a text table: its cells chunk by chunk, and the one type that fits them all."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tensorprep.backend.casting import convert, exact_scalar, lossy_mask
from tensorprep.backend.masks import first_true
from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.runtime.context import ordered_map
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.cache import Spooled
from tensorprep.engine.sources.text import Utf8Column, store_utf8, utf8_blocks
from tensorprep.io.table.arrow import Cells, compute, from_utf8, to_utf8, with_nulls
from tensorprep.io.table.cells import Numbers, find_misfit, guess_dtype, matches, mostly_numbers, parse_numbers, trim
from tensorprep.io.table.dates import looks_like_date, parse_dates, spellings_of
from tensorprep.io.table.dialect import NO_VALUE, NUMBER
from tensorprep.model.dtypes import (
    EXACT_IN_FLOAT,
    INT32_MAX,
    INT64_MAX,
    DType,
    is_datetime,
    is_float,
    is_inexact,
    is_integer,
    is_numeric,
    kind_of,
)
from tensorprep.model.errors import error_context
from tensorprep.model.scalars import parse_number
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.wording import format_count

LineOfRow = Callable[[int], int]

_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)


@dataclass(frozen=True)
class _StoredNumbers:
    """A spool's handle on one chunk's numbers, which gives them in the column's final dtype."""

    values: Array
    missing: Array | None
    lowest: float
    highest: float
    """Of the integers. Floats count as 0."""
    dtype: DType
    fill: Any = np.nan

    @property
    def shape(self) -> Shape:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> Array:
        values = self.values[rows].astype(self.dtype, copy=False)
        return values if self.missing is None else np.where(self.missing[rows], self.dtype.type(self.fill), values)


class ParsedCells(NamedTuple):
    stored: _StoredNumbers | Block
    """Numbers, or the rows of bytes of text."""
    missing: int
    misfit: tuple[str, bool] | None = None
    """Why they are not numbers after all, and whether that is because they look like ids."""
    error: str | None = None


class Column:
    """`parse` may run on any thread. `add` takes its results in order, and `finish` settles the type."""

    def __init__(
        self, key: str, sample: list[str], spool: Spool, dtype: DType | None = None, fill: str | None = None
    ) -> None:
        """`dtype` is the type that the user asked for, and `fill` what they want in empty cells."""
        self.key, self._asked, self._fill, self._spool = key, dtype, fill, spool
        self._sample = [cell for cell in sample if not re.fullmatch(NO_VALUE, cell)]
        self._chunks: list[ParsedCells] = []
        self.decimal_comma = False
        self.misfit: tuple[str, bool] | None = None
        self.error: str | None = None
        """Why the column cannot be read at all."""
        self.notes: list[str] = []
        self._expected = guess_dtype(sample)
        """The dtype to try first, or None for text."""
        if dtype is not None and not is_numeric(dtype):
            self._expected = None
        elif self._expected is None and (dtype is not None or mostly_numbers(sample)):
            self._expected = _INT64

    @property
    def length(self) -> int:
        return sum(chunk.stored.shape[0] for chunk in self._chunks)

    @property
    def missing(self) -> int:
        return sum(chunk.missing for chunk in self._chunks)

    @property
    def largest_integer(self) -> float:
        return max((max(each.highest, -each.lowest) for each in self._numbers()), default=0)

    @property
    def expected_dtype(self) -> DType | None:
        """What its next cells will be tried as, or None if they are text or have decimal commas."""
        return None if self.decimal_comma else self._expected

    def parse(self, cells: Cells, line_of_row: LineOfRow, *, has_spaces: bool) -> ParsedCells:
        expected = self._expected
        if expected is None:
            return self.parse_text(cells, line_of_row, has_spaces=has_spaces)
        digits = (
            compute().replace_substring(compute().replace_substring(cells, ".", "?"), ",", ".")
            if self.decimal_comma
            else cells
        )
        numbers = parse_numbers(digits, expected, keep_ids=self._asked is None)
        if numbers is not None:
            return self.store_numbers(numbers, line_of_row)
        row, reason, is_id = find_misfit(digits, cells)
        misfit = f"line {line_of_row(row):,} {reason}"
        text = self.parse_text(cells, line_of_row, has_spaces=has_spaces)._replace(misfit=(misfit, is_id))
        return text if self._asked is None else text._replace(error=f"{misfit}, so it is not {self._asked}")

    def parse_text(self, cells: Cells, line_of_row: LineOfRow, *, has_spaces: bool) -> ParsedCells:
        cells = trim(cells) if has_spaces else cells
        error = None
        if (row := _first_invalid_text(cells)) is not None:
            error = f"line {line_of_row(row):,} is not UTF-8. Save the file as UTF-8, or give from-table its --encoding"
        fills = self._fill is not None and not self._holds_dates
        text = to_utf8(cells, self._fill.encode()) if self._fill is not None and fills else to_utf8(cells)
        return ParsedCells(store_utf8(self._spool, text), 0 if fills else cells.null_count, error=error)

    def store_numbers(self, numbers: Numbers, line_of_row: LineOfRow) -> ParsedCells:
        (values, missing), error = numbers, None
        if self._asked is not None:
            values = convert(numbers.values, self._asked)
            lossy = lossy_mask(numbers.values, values)
            if lossy is not None and (row := first_true(lossy)) is not None:
                error = f"line {line_of_row(row):,} holds {numbers.values[row]}, which does not fit {self._asked}"
            elif missing is not None and self._numeric_fill is None and not is_inexact(self._asked):
                line = line_of_row(int(missing.argmax()))
                error = f"line {line:,} has no value, and {self._asked} has no NaN. Give one with --missing"
        lowest, highest = (int(values.min()), int(values.max())) if is_integer(values.dtype) and len(values) else (0, 0)
        mask = None if missing is None else self._spool.store(missing)
        stored = _StoredNumbers(
            self._spool.store(_narrowed(values, lowest, highest)), mask, lowest, highest, values.dtype
        )
        return ParsedCells(stored, 0 if missing is None else int(missing.sum()), error=error)

    def add(self, parsed: ParsedCells) -> None:
        self._chunks.append(parsed)
        self.error = self.error or parsed.error
        self.misfit = self.misfit or parsed.misfit
        if parsed.misfit:
            self._expected = None
        elif self._expected is not None and self._asked is None and _holds_floats(parsed):
            self._expected = _FLOAT64

    def chunks_to_reread(self) -> list[int]:
        """Return the chunks that were read as numbers, if the column has turned out to be text."""
        if self._expected is not None and self._number_dtype() is not None:
            return []
        if self._expected is not None:
            self._expected, self.misfit = None, ("no type of number holds all of its values exactly", True)
        return [number for number, chunk in enumerate(self._chunks) if isinstance(chunk.stored, _StoredNumbers)]

    def replace_chunk(self, number: int, parsed: ParsedCells) -> None:
        self._chunks[number] = parsed

    def finish(self) -> Source:
        """Return the column as an array, and set its `notes`."""
        if self._expected is not None:
            return self._finish_numbers()
        stored = [chunk.stored for chunk in self._chunks if not isinstance(chunk.stored, _StoredNumbers)]
        text = Utf8Column.from_spool(self._spool, stored, nullable=self.missing > 0)
        if self.misfit:
            self.notes.append(f"'{self.key}' is read as text, as {self.misfit[0]}.")
        elif self._holds_dates and not self.error and (dates := self._finish_dates(text)):
            return dates
        if self.missing:
            self.notes.append(f"'{self.key}' has {format_count(self.missing, 'empty cell')}, kept as missing values.")
        return text

    def _numbers(self) -> list[_StoredNumbers]:
        """Return the chunks of numbers, without those that have no values and so say nothing of the type."""
        chunks = (chunk.stored for chunk in self._chunks if chunk.missing < chunk.stored.shape[0])
        return [stored for stored in chunks if isinstance(stored, _StoredNumbers)]

    @property
    def _numeric_fill(self) -> float | None:
        return parse_number(self._fill) if self._fill is not None and re.fullmatch(NUMBER, self._fill) else None

    def _number_dtype(self) -> DType | None:
        """Return the dtype that holds every chunk's numbers exactly, and what fills the gaps, if one does."""
        if self._asked is not None:
            return self._asked
        kinds = {kind_of(each.dtype) for each in self._numbers()} or {"i"}
        fill = self._numeric_fill
        if "b" in kinds and len(kinds) > 1:
            return None
        if self.missing and not (isinstance(fill, int) and abs(fill) <= INT64_MAX):
            kinds.add("f")
        elif self.missing and fill is not None and (fill not in (0, 1) or "b" not in kinds):
            kinds = kinds - {"b"} | {"i"}
        if "f" in kinds:
            return _FLOAT64 if self.largest_integer <= EXACT_IN_FLOAT else None
        if "u" in kinds:
            lowest = min(each.lowest for each in self._numbers())
            return np.dtype(np.uint64) if min(lowest, (fill or 0) * bool(self.missing)) >= 0 else None
        return np.dtype(bool) if kinds == {"b"} else _INT64

    def _finish_numbers(self) -> Source:
        dtype, fill = self._number_dtype(), self._numeric_fill
        assert dtype is not None
        if self.missing and fill is None:
            self.notes.append(f"'{self.key}' has {format_count(self.missing, 'cell')} without a value, read as NaN.")
        if self.decimal_comma and is_float(dtype):
            self.notes.append(f"'{self.key}' is read with a decimal comma.")
        with error_context(f"--missing, in '{self.key}'"):
            filler = exact_scalar(fill, dtype) if self.missing and fill is not None else np.nan
        handles = (chunk.stored for chunk in self._chunks if isinstance(chunk.stored, _StoredNumbers))
        stored = (Dense(replace(handle, dtype=dtype, fill=filler)) for handle in handles)
        return Spooled(Spec("dense", (self.length,), dtype), self._spool, stored)

    @property
    def _holds_dates(self) -> bool:
        if self._asked is not None:
            return is_datetime(self._asked)
        return bool(self._sample) and looks_like_date(self._sample[0]) and all(map(looks_like_date, self._sample))

    def _finish_dates(self, text: Source) -> Source | None:
        """Return the column as datetimes, if just one spelling fits all of it."""
        readings = {}
        for spelling in spellings_of(self._sample[0]) if self._sample else ["year first"]:
            with suppress(ValueError):
                readings[spelling] = list(ordered_map(partial(self._store_dates, spelling), utf8_blocks(text)))
        if len(readings) != 1:
            problem = "can be read day first or month first" if readings else "are not all valid, and spelt alike"
            if self._asked is None:
                self.notes.append(f"'{self.key}' is read as text, as its dates {problem}. Write them as 2024-01-31.")
            else:
                self.error = f"its dates {problem}. Write them as 2024-01-31"
            return None
        (chunks,) = readings.values()
        dtype = np.result_type(np.dtype("datetime64[D]"), *(each.dtype for each in chunks))
        stored = (Dense(_StoredNumbers(each, None, 0, 0, dtype)) for each in chunks)
        return Spooled(Spec("dense", (self.length,), dtype), self._spool, stored)

    def _store_dates(self, spelling: str, text: Utf8) -> Array:
        cells = from_utf8(text, nullable=True)
        return self._spool.store(parse_dates(with_nulls(cells, matches(cells, NO_VALUE)), spelling))


def _first_invalid_text(cells: Cells) -> int | None:
    """Return the first row that is not UTF-8."""
    try:
        cells.validate(full=True)
    except pa.ArrowInvalid:
        items = cells.cast(pa.binary()).to_pylist()
        return next(row for row, item in enumerate(items) if item and item.decode(errors="ignore").encode() != item)
    return None


def _holds_floats(parsed: ParsedCells) -> bool:
    return isinstance(parsed.stored, _StoredNumbers) and is_float(parsed.stored.dtype)


def _narrowed(values: Array, lowest: int, highest: int) -> Array:
    """Return the values in 32 bits if those hold them exactly. Touching new memory is much of a parse's time."""
    if values.dtype == _INT64 and max(highest, -lowest) <= INT32_MAX:
        return values.astype(np.int32)
    if values.dtype == _FLOAT64:
        with np.errstate(over="ignore"):
            single = values.astype(np.float32)
        return single if np.array_equal(single, values) else values
    return values
