"""One column of a text table: its cells chunk by chunk, and the one type that fits them all."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import filterfalse, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tensorprep.backend import blocks
from tensorprep.backend.casting import convert, exact_scalar, lossy_mask
from tensorprep.backend.masks import first_true
from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.runtime.context import detail
from tensorprep.engine.sources.text import Utf8Column
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.table.arrow import Cells, to_utf8
from tensorprep.io.table.cell_store import CellStore, Piece, StoredColumn
from tensorprep.io.table.cells import (
    Numbers,
    PlainCells,
    find_misfit,
    guess_dtype,
    mostly_numbers,
    parse_numbers,
    spell_gaps,
    trim,
    with_gaps,
)
from tensorprep.io.table.date_column import (
    NO_TIME,
    UnreadableDatesError,
    choose_formats,
    is_most,
    read_dates,
    spell_like,
    valid_mask,
)
from tensorprep.io.table.date_formats import DURATION, DateFormat, looks_like_time
from tensorprep.io.table.decimals import to_plain_numbers
from tensorprep.io.table.dialect import NUMBER
from tensorprep.io.table.formulas import unescape_formulas
from tensorprep.io.table.reporting import Refused, Remark, with_notes
from tensorprep.model.dtypes import (
    EXACT_IN_FLOAT,
    INT64_MAX,
    TEXT,
    DType,
    is_datetime,
    is_float,
    is_integer,
    is_numeric,
    is_temporal,
    kind_of,
    nullable_dtype,
)
from tensorprep.model.errors import FileError, error_context
from tensorprep.model.missing import fill_missing, with_missing
from tensorprep.model.scalars import parse_number
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import ROWS, AsTyped
from tensorprep.model.tensors import Array, Block, Dense, Ragged
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_count

Locate = Callable[[int], str]
"""Returns where a row of a chunk is, such as `line 7`."""

_SAMPLE_CELLS = 100
_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
_NO_GAPS = np.zeros(0, bool)


class ColumnOptions(NamedTuple):
    """What the user has said that bears on one column."""

    dtype: DType | None = None
    fill: str | None = None
    """What goes in empty cells."""
    date_format: DateFormat | None = None
    decimal: str | None = None
    """The decimal mark, if the other mark may group thousands."""
    na: tuple[str, ...] = ()


class ParseFailure(NamedTuple):
    """Why a column that was taken for numbers is text."""

    message: str
    looks_like_id: bool
    """True for what is a number but would not stay as typed, such as 007. False for a typo."""


class TextColumn(NamedTuple):
    """A column that has been parsed, with what there is to say of it."""

    key: str
    values: Source
    gaps: int
    notes: list[Remark]
    largest_integer: float
    failure: ParseFailure | None
    error: str | None
    """Why the values may not be read."""
    as_typed: Variable | None
    """The cells of a column of times."""
    zone: str | None

    def require_readable(self) -> None:
        if self.error:
            raise FileError(f"in the column '{self.key}', {self.error}.")

    def to_variable(self, file: InputFile, table_notes: Sequence[Remark]) -> Variable:
        """Return the column as a bare file has it: its notes, or its error, come only if it is read."""
        values = with_notes(self.values, file, [*table_notes, *self.notes])
        if self.error:
            values = Refused(values.spec, file, f"in the column '{self.key}', {self.error}.")
        packed = self.as_typed and self.as_typed.replace(data=with_notes(self.as_typed.source, file, table_notes))
        return Variable(values, (ROWS,), packed=packed, zone=self.zone, inferred_unit=is_temporal(values.spec.dtype))


class ParsedCells(NamedTuple):
    piece: Piece
    rows: int
    missing: int
    bounds: tuple[int, int] | None = None
    """The lowest and highest of its integers, among which floats count as 0. None for text."""
    failure: ParseFailure | None = None
    error: str | None = None


class ColumnParser:
    """`parse` may run on any thread. `add` takes its results in order, and `finish` settles the type."""

    def __init__(self, key: str, sample: list[str], store: CellStore, wanted: ColumnOptions) -> None:
        self.key, self._store, self._number = key, store, store.add_column()
        self._asked, self._fill, self._date_format, self._decimal, na = wanted
        self._gaps = spell_gaps(na, self._decimal)
        self._sample = list(filterfalse(re.compile(NO_TIME).fullmatch, sample))
        self._holds_numbers = bytearray()
        """A flag for each chunk."""
        self._kinds, self._lowest, self._highest = "", 0, 0
        """Of the numbers so far."""
        self._missing_numbers = self._missing_texts = self._text_bytes = 0
        self.failure: ParseFailure | None = None
        self.error: str | None = None
        """Why the column cannot be read at all."""
        self.notes: list[Remark] = []
        self._expected = guess_dtype(sample)
        """The dtype to try first, or None for text."""
        self._as_typed: Variable | None = None
        self._zone: str | None = None
        self._date_formats = self._choose_date_formats()
        if self._date_formats or (self._asked is not None and not is_numeric(self._asked)):
            self._expected = None
        elif self._expected is None and (self._asked is not None or mostly_numbers(sample)):
            self._expected = _INT64
        elif self._decimal and self._expected is not None:
            self._expected = _INT64  # 1.500 may be an integer

    def _choose_date_formats(self) -> list[DateFormat]:
        """Return the formats that its dates may have, or none if it holds no dates."""
        given = self._date_format
        if self._asked is not None:
            return choose_formats(self._sample, given, required=True) if is_datetime(self._asked) else []
        if self._expected is None:
            return choose_formats(self._sample, given, required=False)
        # Numbers are dates only in a format that was given, such as %Y%m%d.
        return [given] if given and self._sample and valid_mask(self._sample, given).all() else []

    @property
    def length(self) -> int:
        return self._store.starts[-1]

    @property
    def missing(self) -> int:
        return self._missing_numbers + self._missing_texts

    @property
    def largest_integer(self) -> float:
        return max(self._highest, -self._lowest)

    @property
    def plain_dtype(self) -> DType | None:
        """What its next cells are if they are plain, or None if even those have to be respelt, filled or cast."""
        if self._decimal == "," and self._gaps:  # they are spelt otherwise than in the other columns
            return None
        if self._expected is None:
            return TEXT if self._fill is None or self._date_formats else None
        return self._expected if self._expected in (_INT64, _FLOAT64) and not self._decimal else None

    def parse_plain(self, cells: PlainCells, locate: Locate) -> ParsedCells:
        values, missing = cells
        gaps = int(np.count_nonzero(missing))
        if isinstance(values, Utf8):
            return ParsedCells((values.data, values.offsets), len(values), gaps)
        return self._store_numbers(Numbers(values, missing if gaps else None), locate)

    def parse(self, cells: Cells, locate: Locate, *, has_spaces: bool) -> ParsedCells:
        expected = self._expected
        if expected is None:
            return self.parse_text(cells, locate, has_spaces=has_spaces)
        cells = with_gaps(cells, self._gaps)
        digits = to_plain_numbers(cells, self._decimal) if self._decimal else cells
        numbers = parse_numbers(digits, expected, keep_ids=self._asked is None)
        if numbers is not None:
            return self._store_numbers(numbers, locate)
        row, reason, is_id = find_misfit(digits, cells)
        misfit = f"{locate(row)} {reason}"
        text = self.parse_text(cells, locate, has_spaces=has_spaces)._replace(failure=ParseFailure(misfit, is_id))
        return text if self._asked is None else text._replace(error=f"{misfit}, so it is not {self._asked}")

    def parse_text(self, cells: Cells, locate: Locate, *, has_spaces: bool) -> ParsedCells:
        cells = with_gaps(cells, self._gaps)
        cells = trim(cells) if has_spaces or (self._date_formats and ord(" ") in to_utf8(cells).data) else cells
        error = None
        if (row := _first_invalid_text(cells)) is not None:
            error = f"{locate(row)} is not UTF-8. Save the file as UTF-8, or give from-table its --encoding"
        elif ord("'") in to_utf8(cells).data:  # spares most tables the import of Arrow's kernels
            cells = unescape_formulas(cells)
        fills = self._fill is not None and not self._date_formats
        text = to_utf8(cells, self._fill.encode()) if self._fill is not None and fills else to_utf8(cells)
        return ParsedCells((text.data, text.offsets), len(cells), 0 if fills else cells.null_count, error=error)

    def _store_numbers(self, numbers: Numbers, locate: Locate) -> ParsedCells:
        (values, missing), error = numbers, None
        if self._asked is not None:
            values = convert(numbers.values, self._asked)
            lossy = lossy_mask(numbers.values, values)
            if lossy is not None and (row := first_true(lossy)) is not None:
                error = f"{locate(row)} holds {numbers.values[row]}, which does not fit {self._asked}"
        lowest, highest = (int(values.min()), int(values.max())) if is_integer(values.dtype) and len(values) else (0, 0)
        piece = _narrowed(values, lowest, highest), _NO_GAPS if missing is None else missing
        gaps = 0 if missing is None else int(np.count_nonzero(missing))
        return ParsedCells(piece, len(values), gaps, (lowest, highest), error=error)

    def add(self, parsed: ParsedCells) -> None:
        self._holds_numbers.append(parsed.bounds is not None)
        self._keep(len(self._holds_numbers) - 1, parsed)
        self.error = self.error or parsed.error
        self.failure = self.failure or parsed.failure
        if parsed.failure:
            self._expected = None
        elif self._expected is not None and self._asked is None and is_float(parsed.piece[0].dtype):
            self._expected = _FLOAT64

    def _keep(self, chunk: int, parsed: ParsedCells) -> None:
        self._store.put(chunk, self._number, parsed.rows, parsed.piece)
        if parsed.bounds is None:
            self._missing_texts += parsed.missing
            self._text_bytes += len(parsed.piece[0])
            return
        self._missing_numbers += parsed.missing
        if parsed.missing < parsed.rows:  # gaps alone say nothing of the type
            self._lowest, self._highest = min(self._lowest, parsed.bounds[0]), max(self._highest, parsed.bounds[1])
            if (kind := kind_of(parsed.piece[0].dtype)) not in self._kinds:
                self._kinds += kind

    def chunks_to_reread(self) -> list[int]:
        """If the column has turned out to be text, forget its numbers, and return the chunks that held them."""
        if self._expected is not None and self._number_dtype() is not None:
            return []
        if self._expected is not None:
            self._expected, self.failure = None, ParseFailure("no type of number holds all of its values exactly", True)
        self._missing_numbers = self._lowest = self._highest = 0
        return [number for number, flag in enumerate(self._holds_numbers) if flag]

    def replace_chunk(self, number: int, parsed: ParsedCells) -> None:
        self._keep(number, parsed)

    def finish(self) -> TextColumn:
        values = self._finish_text() if self._expected is None else self._finish_numbers()
        return TextColumn(
            self.key,
            values,
            self.missing,
            self.notes,
            self.largest_integer,
            self.failure,
            self.error,
            self._as_typed,
            self._zone,
        )

    def _finish_text(self) -> Source:
        spec = Spec("list", (self.length,), np.dtype(np.uint8), self._text_bytes)
        text = Utf8Column(StoredColumn(spec, self._store, self._number, _cut_text), nullable=self.missing > 0)
        if self.failure and not self._sample:
            self._sample_again(text)
        if self.failure and self.failure.looks_like_id:
            detail(f"'{self.key}' is read as text, as {self.failure.message}.")
        elif self.failure:
            self._note_text(self.failure.message)
        elif self._date_formats and not self.error:
            if dates := self._finish_dates(text):
                return dates
        elif self._asked is None and is_most([looks_like_time(cell) for cell in self._sample]):
            self._note_text("its cells are not valid dates or times")
        if self.missing:
            detail(f"'{self.key}' has {format_count(self.missing, 'empty cell')}, kept as missing values.")
        return text

    def _note_text(self, reason: str) -> None:
        self.notes.append(Remark("kept as text: {}.", f"'{self.key}' ({reason})"))

    def _sample_again(self, text: Source) -> None:
        """Judge a column whose first rows were empty, and which was so tried as numbers, by its first values."""
        cells = (cell for block in text.blocks() for cell in fill_missing(block.data).tolist() if cell)
        self._sample = list(islice((cell for cell in cells if not re.fullmatch(NO_TIME, cell)), _SAMPLE_CELLS))
        if self._asked is None and not mostly_numbers(self._sample):
            self.failure, self._date_formats = None, self._choose_date_formats()

    @property
    def _numeric_fill(self) -> float | None:
        return parse_number(self._fill) if self._fill is not None and re.fullmatch(NUMBER, self._fill) else None

    def _number_dtype(self) -> DType | None:
        """Return the dtype that holds every chunk's numbers exactly, and what fills the gaps, if one does."""
        if self._asked is not None:
            return self._asked
        kinds = set(self._kinds or "i")
        fill = self._numeric_fill
        if "b" in kinds and len(kinds) > 1:
            return None
        if self.missing and fill is not None:
            if not isinstance(fill, int) or abs(fill) > INT64_MAX:
                kinds.add("f")
            elif fill not in (0, 1) or "b" not in kinds:
                kinds = kinds - {"b"} | {"i"}
        if "f" in kinds:
            return _FLOAT64 if self.largest_integer <= EXACT_IN_FLOAT else None
        if "u" in kinds:
            return np.dtype(np.uint64) if min(self._lowest, (fill or 0) * bool(self.missing)) >= 0 else None
        return np.dtype(bool) if kinds == {"b"} else _INT64

    def _finish_numbers(self) -> Source:
        dtype, fill = self._number_dtype(), self._numeric_fill
        assert dtype is not None
        nullable = self.missing > 0 and fill is None
        if nullable:
            detail(f"'{self.key}' has {format_count(self.missing, 'cell')} without a value.")
        if self._decimal == "," and is_float(dtype):
            detail(f"'{self.key}' is read with a decimal comma.")
        with error_context(f"--missing, in '{self.key}'"):
            filler = exact_scalar(fill, dtype) if self.missing and fill is not None else None
        spec = Spec("dense", (self.length,), nullable_dtype(dtype) if nullable else dtype, nullable=nullable)
        return StoredColumn(spec, self._store, self._number, partial(_cut_numbers, dtype, filler, nullable))

    def _finish_dates(self, text: Source) -> Source | None:
        """Return the column as times, or None if it stays text. With an `error`, the result is only its spec."""
        formats, example = self._date_formats, next(iter(self._sample), "")
        given = self._date_format in formats
        try:
            dates, format, self._zone = read_dates(text, formats, self._store.spool, example, given=given)
            formats = [format]
        except UnreadableDatesError as problem:
            if problem.may_stay_text and self._asked is None:
                self._note_text(str(problem))
                return None
            option = f"--date-format '{self.key}={spell_like(formats[0], example)}'"
            remedy = "Correct that" if given else f"Give from-table the right format, as in {option}"
            self.error = f"{problem}. {remedy}, or keep the text with --types '{self.key}=str'"
            dates = Planned(Spec("dense", text.shape, np.dtype("M8[D]"), nullable=text.spec.nullable))
        if formats == [DURATION] and not given and _may_be_minutes(self._sample):
            self.error = (
                f"{example!r} may be hours and minutes, or minutes and seconds. "
                f"Give from-table --date-format '{self.key}=%H:%M' or '{self.key}=%M:%S'"
            )
        self._as_typed = Variable(text, (ROWS,), encoding=AsTyped(tuple(each.codes for each in formats)))
        return dates


def _may_be_minutes(sample: Sequence[str]) -> bool:
    """Whether cells such as 3:45 are unlike a clock's: none has two digits for the hour, or one is beyond 24."""
    if not sample or not all(re.fullmatch("[0-9]+:[0-9]+", cell) for cell in sample):
        return False
    hours = [cell.partition(":")[0] for cell in sample]
    return all(len(each) == 1 for each in hours) or max(map(int, hours)) > 24


def _first_invalid_text(cells: Cells) -> int | None:
    """Return the first row that is not UTF-8."""
    try:
        cells.validate(full=True)
    except pa.ArrowInvalid:
        items = cells.cast(pa.binary()).to_pylist()
        return next(row for row, item in enumerate(items) if item and item.decode(errors="ignore").encode() != item)
    return None


def _cut_text(piece: Piece, start: int, stop: int) -> Block:
    return blocks.cut(Ragged(*piece), start, stop)


def _cut_numbers(dtype: DType, fill: Any, nullable: bool, piece: Piece, start: int, stop: int) -> Block:
    """Return rows of a piece in the column's final dtype, with `fill` for gaps unless it is `nullable`."""
    stored, missing = piece
    values = stored[start:stop].astype(dtype, copy=False)
    if nullable:
        return Dense(with_missing(values, missing[start:stop] if len(missing) else np.zeros(len(values), bool)))
    return Dense(np.where(missing[start:stop], dtype.type(fill), values) if len(missing) else values)


def _narrowed(values: Array, lowest: int, highest: int) -> Array:
    """Return the values in the fewest bits that hold them exactly. Touching new memory is much of a parse's time."""
    if values.dtype == _INT64:
        return values.astype(np.min_scalar_type(min(lowest, -highest - 1)), copy=False)
    if values.dtype == _FLOAT64:
        with np.errstate(over="ignore"):
            single = values.astype(np.float32)
        return single if np.array_equal(single, values) else values
    return values
