"""Parses the columns of a text table in one pass. Several files go through the same parsers, as if they were one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from itertools import islice

import pyarrow as pa

from tensorprep.engine.runtime.context import ordered_map
from tensorprep.io.table.arrow import Cells
from tensorprep.io.table.cell_store import CellStore
from tensorprep.io.table.column import ColumnOptions, ColumnParser, ParsedCells, TextColumn
from tensorprep.io.table.date_formats import compile_format
from tensorprep.io.table.decimals import find_decimal_marks, find_doubtful_number
from tensorprep.io.table.dialect import GAP, SPACES, Line
from tensorprep.io.table.records import CommentGuard, RecordChunk, RecordParser
from tensorprep.io.table.reporting import Remark
from tensorprep.io.table.text_table import TextTable
from tensorprep.model.dtypes import TEXT, DType, is_float, value_dtype
from tensorprep.model.errors import FileError, error_context
from tensorprep.model.table import find_column

_Parsers = Mapping[int, ColumnParser]


def parse_columns(
    table: TextTable, types: Mapping[int, DType | None], *, files: Sequence[TextTable] = (), as_matrix: bool = False
) -> dict[int, TextColumn]:
    """Parse the columns at these positions, each to the given dtype or else to the one that fits.

    With `files`, the rows are those of each in turn, and `table` is the one that has all the columns.
    A last column of text keeps what looked like comments, unless it is text only to be part of a matrix.
    """
    if table.layout.doubt:
        raise FileError(table.layout.doubt)
    parts = [_Part(each, table.keys, is_alone=len(files) < 2) for each in files or [table]]
    reader = _ColumnReader(table, parts)
    columns = reader.parse(types)
    commented = [part for part in parts if part.commented and part.last_column in columns]
    cut_short = [part for part in commented if _is_text_to_the_end(part, columns, types, as_matrix=as_matrix)]
    for part in cut_short:
        part.keep_trailing_comments()
    if cut_short:
        columns = reader.parse(types)
    for part in commented:
        if part not in cut_short:
            remark = Remark(f"what follows # is a comment, from {part.commented}{part.of_file} on.")
            columns[part.last_column].notes.append(remark)
    if not (table.options.decimal or reader.decimal_marks):
        columns |= reader.refuse_doubtful_numbers(columns)
    return columns


def _is_text_to_the_end(
    part: _Part, columns: Mapping[int, TextColumn], types: Mapping[int, DType | None], *, as_matrix: bool
) -> bool:
    """Return whether a file's last column is text, of which what follows a # is then a part."""
    failure, dialect = columns[part.last_column].failure, part.dialect
    is_text = (types[part.last_column] == TEXT and not as_matrix) or (failure is not None and not failure.looks_like_id)
    return is_text and dialect.delimiter != SPACES and (dialect.width > 1 or dialect.has_header)


class _Part:
    """One file of a table. Columns are numbered as in the whole table."""

    def __init__(self, table: TextTable, keys: Sequence[str], *, is_alone: bool) -> None:
        self.table, self.dialect = table, table.layout.dialect
        self.of_file = "" if is_alone else f" of {table.file.name}"
        own = {key: position for position, key in enumerate(table.keys)}
        self._positions = {column: own[key] for column, key in enumerate(keys) if key in own}
        self.last_column = keys.index(table.keys[-1]) if table.keys[-1] in keys else -1
        self._parser = RecordParser(self.dialect, table.padding)
        self.commented: Line | None = None
        """The first row that has lost a trailing comment."""
        self.skipped: Line | None = None
        self._guard = CommentGuard(self.dialect)

    def keep_trailing_comments(self) -> None:
        self.dialect = self.dialect._replace(keeps_trailing_comments=True)
        self._parser = RecordParser(self.dialect, self.table.padding)

    def sample(self, column: int) -> list[str]:
        position = self._positions.get(column)
        if position is None:
            return []
        return [
            "" if row[position] == GAP else row[position] for row in self.table.layout.sample if position < len(row)
        ]

    def chunks(self) -> Iterator[RecordChunk]:
        with self._naming_errors():
            yield from self._parser.whole_records(self.table.read_lines(self.table.layout.first_row))

    def parse(self, chunk: RecordChunk, columns: _Parsers) -> tuple[RecordChunk, list[ParsedCells]]:
        dtypes = {
            self._positions[column]: dtype
            for column, parser in columns.items()
            if column in self._positions and (dtype := parser.plain_dtype) is not None
        }
        if len(dtypes) == len(columns) and (plain := self._parser.try_parse_plain(chunk, dtypes)):
            pairs, locate = zip(columns.values(), plain, strict=True), partial(self.locate, chunk)
            return chunk, [parser.parse_plain(each, locate) for parser, each in pairs]
        chunk, cells = self.split(chunk, list(columns))
        has_spaces = b" " in chunk.data or (self.dialect.delimiter != "\t" and b"\t" in chunk.data)
        has_spaces &= not chunk.is_trimmed
        pairs, locate = zip(columns.values(), cells, strict=True), partial(self.locate, chunk)
        return chunk, [parser.parse(each, locate, has_spaces=has_spaces) for parser, each in pairs]

    def split(self, chunk: RecordChunk, columns: Sequence[int]) -> tuple[RecordChunk, list[Cells]]:
        """Return the chunk as it was parsed, and its cells, which are null in a column that the file lacks."""
        present = [column for column in columns if column in self._positions]
        with self._naming_errors():
            chunk, cells = self._parser.parse(chunk, [self._positions[column] for column in present] or [0])
        found, rows = dict(zip(present, cells, strict=False)), len(cells[0])
        return chunk, [found[column] if column in found else pa.nulls(rows, pa.string()) for column in columns]

    def check_comments(self, chunk: RecordChunk) -> None:
        """Take the parsed chunks in order."""
        with self._naming_errors():
            self._guard.check(chunk)
        self.commented = self.commented or next(iter(chunk.shortened), None)
        self.skipped = self.skipped or next(iter(chunk.skipped), None)

    def locate(self, chunk: RecordChunk, row: int) -> str:
        return f"line {self._parser.line_of_row(chunk, row):,}{self.of_file}"

    def _naming_errors(self) -> AbstractContextManager[None]:
        return error_context(self.table.file.name) if self.of_file else nullcontext()


class _ColumnReader:
    def __init__(self, table: TextTable, parts: Sequence[_Part]) -> None:
        self._table, self._parts, self._options = table, parts, table.options
        self._sampled = [part for part in parts if part.table.layout.sample]
        self._date_formats = {
            None if name is None else find_column(name, table.keys): compile_format(codes)
            for name, codes in self._options.date_formats
        }

    def parse(self, types: Mapping[int, DType | None]) -> dict[int, TextColumn]:
        store = CellStore()
        columns = {position: self._new_column(position, dtype, store) for position, dtype in types.items()}

        def parse_chunk(item: tuple[_Part, RecordChunk]) -> tuple[_Part, RecordChunk, list[ParsedCells]]:
            part, chunk = item
            return part, *part.parse(chunk, columns)

        for part, chunk, parsed in ordered_map(parse_chunk, self._chunks()):
            part.check_comments(chunk)
            for column, each in zip(columns.values(), parsed, strict=True):
                column.add(each)
        self._reread_as_text(columns)
        for part in self._parts:
            if part.skipped:
                part.table.notes.append(Remark(f"comments and blank lines are skipped, from {part.skipped} on."))
        if 0 in columns and self._table.names_rows(0) and columns[0].failure:
            columns[0].failure = columns[0].failure._replace(looks_like_id=True)
        return {position: column.finish() for position, column in columns.items()}

    def _chunks(self) -> Iterator[tuple[_Part, RecordChunk]]:
        return ((part, chunk) for part in self._parts for chunk in part.chunks())

    def _new_column(self, position: int, dtype: DType | None, store: CellStore) -> ColumnParser:
        sample = [cell for part in self._sampled for cell in part.sample(position)]
        date_format = self._date_formats.get(position, self._date_formats.get(None))
        decimal = self._choose_decimal(sample)
        wanted = ColumnOptions(dtype, self._options.missing, date_format, decimal, self._options.na)
        return ColumnParser(self._table.keys[position], sample, store, wanted)

    def _choose_decimal(self, sample: Sequence[str]) -> str | None:
        """Return a column's decimal mark, or None if its numbers are plain."""
        if self._options.decimal:
            return self._options.decimal
        if "," not in self.decimal_marks and not any("," in cell for cell in sample):
            return None
        if find_decimal_marks(sample) == {"."}:
            return "."
        return "," if "," in self.decimal_marks else None

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that the first rows show. Only between semicolons is a comma looked for."""
        if self._table.layout.dialect.delimiter != ";":
            return {"."}
        return find_decimal_marks([cell for part in self._sampled for row in part.table.layout.sample for cell in row])

    def _reread_as_text(self, columns: _Parsers) -> None:
        """Parse again the chunks in which a column was taken for numbers before a later cell showed it to be text."""
        wanted = {position: set(column.chunks_to_reread()) for position, column in columns.items()}
        count = max((max(numbers) + 1 for numbers in wanted.values() if numbers), default=0)
        for number, (part, chunk) in enumerate(islice(self._chunks(), count)):
            if positions := [position for position, numbers in wanted.items() if number in numbers]:
                chunk, cells = part.split(chunk, positions)
                locate = partial(part.locate, chunk)
                for position, each in zip(positions, cells, strict=True):
                    parsed = columns[position].parse_text(each, locate, has_spaces=not chunk.is_trimmed)
                    columns[position].replace_chunk(number, parsed)

    def refuse_doubtful_numbers(self, columns: Mapping[int, TextColumn]) -> dict[int, TextColumn]:
        """Return, with an error, the columns in which 1.500 or 1,500 may have either meaning."""
        suspects = [
            position
            for position, column in columns.items()
            if column.failure or is_float(value_dtype(column.values.spec.dtype))
        ]
        as_text = self.parse(dict.fromkeys(suspects, TEXT)) if suspects else {}
        refused = {}
        for position, text in as_text.items():
            if cell := find_doubtful_number(text.values):
                error = f"{cell} may be a fraction or thousands. Give from-table --decimal point or --decimal comma"
                refused[position] = columns[position]._replace(error=error, failure=None, notes=[])
        return refused
