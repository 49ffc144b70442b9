"""A table in a text file: its layout from a sample, and then its columns from one pass."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice

from tensorprep.engine.runtime.context import ordered_map
from tensorprep.engine.runtime.spool import Spool
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.table.cells import Numbers
from tensorprep.io.table.column import ColumnOptions, ColumnParser, ParsedCells, TextColumn
from tensorprep.io.table.date_formats import compile_format
from tensorprep.io.table.dialect import SPACES, Dialect, Layout, Line, describe_line, find_layout
from tensorprep.io.table.records import RecordChunk, RecordParser, read_chunks, read_sample
from tensorprep.io.text.stream import count_lines
from tensorprep.model.dtypes import TEXT, DType
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.table import ROWS, HeaderCell, TableOptions, find_column
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_count, format_list

MAX_COLUMNS = 100_000

Rewrite = Callable[[bytes], bytes]
"""Turns whole lines of another kind of list into lines of a table."""


class TextTable:
    """Making one reads only the first lines."""

    def __init__(
        self, file: InputFile, options: TableOptions, *, header_by_default: bool, rewrite: Rewrite | None = None
    ) -> None:
        """With `header_by_default`, a first row of text is a header unless something says that it is not."""
        self.file, self.options, self._rewrite = file, options, rewrite
        self.notes: list[str] = []
        """What the reader should be told of the table as a whole."""
        sample = read_sample(self._read_lines(1))
        if rewrite is None and options.delimiter is None and _is_networkx(sample):
            self._adopt_networkx(sample)
            sample = read_sample(self._read_lines(1))
        is_csv = bool(re.search(r"(?i)\.csv(\.gz|\.bz2)?$", file.name))
        self.layout = find_layout(sample, self.options, header_by_default=header_by_default, is_csv=is_csv)
        self.notes += self.layout.notes
        if self.width == 1 and not self.layout.dialect.has_header:  # a lone column may begin with missing values
            gaps = [line.number for line in sample if line.text == '""']
            self.layout = self.layout._replace(first_row=min([self.layout.first_row, *gaps]))
        self._skipped = [line for line in sample if line.number < self.layout.first_row and line.text[:1] in "#%"]
        self._skipped = [line for line in self._skipped if line.text]
        if self.width > MAX_COLUMNS:
            raise FileError(
                f"line {self.layout.first_row} has more than {MAX_COLUMNS:,} cells.", hint="Write one a line."
            )
        self.names = self._find_names()
        """The name of each column, or empty text where it has none."""
        self.keys = _unique_keys(self.names, self.notes)
        self._date_formats = {
            None if name is None else find_column(name, self.keys): compile_format(codes)
            for name, codes in options.date_formats
        }

    @property
    def width(self) -> int:
        return self.layout.dialect.width

    def _adopt_networkx(self, sample: Sequence[Line]) -> None:
        self._rewrite = _networkx_to_weights
        self.options = self.options._replace(names=self.options.names or ("source", "target", "weight"), header=False)
        if others := {name for line in sample for name in re.findall(r"'(\w+)': ", line.text)} - {"weight"}:
            self.notes.append(f"of the edge attributes only the weight is read, not {format_list(sorted(others))}.")

    def _find_names(self) -> list[str]:
        names = list(self.options.names or self.layout.names or [])
        if self.options.names and self.layout.sample and not self.width - self._padding <= len(names) <= self.width:
            raise UsageError(f"--names gives {format_count(len(names), 'name')}, and there are {self.width} columns.")
        if not self.layout.sample and len(names) > self.width:
            self.layout = self.layout._replace(dialect=self.layout.dialect._replace(width=len(names)))
        return names + [""] * (self.width - len(names))

    @property
    def _padding(self) -> int:
        """How many of the last columns have neither a name nor, in the sample, a value."""
        rows = [self.layout.names or [], *self.layout.sample]
        used = max((position + 1 for row in rows for position, cell in enumerate(row) if cell), default=1)
        return max(self.width - used, 0)

    def names_rows(self, position: int) -> bool:
        """Whether it is the unnamed first column, in which pandas and R write the names of the rows."""
        return position == 0 and not self.names[0] and any(self.names)

    def describe(self, position: int, column: Variable) -> Variable:
        """Return a column with what the header says of it."""
        cell = HeaderCell(self.names[position], self.keys[position]) if any(self.names) else None
        return column.replace(index_of=ROWS if self.names_rows(position) else None, encoding=cell)

    def is_padding(self, position: int, column: TextColumn) -> bool:
        """Whether a column that has been read is only the empty cells that spreadsheets leave beside a table."""
        unnamed = not self.names[position] and (any(self.names) or position >= self.width - self._padding)
        return unnamed and column.gaps == column.values.shape[0] and position > 0

    def read_columns(self, types: Mapping[int, DType | None], *, as_matrix: bool = False) -> dict[int, TextColumn]:
        """Parse the columns at these positions, each to the given dtype or else to the one that fits.

        A last column of text keeps what looked like comments, unless it is text only to be part of a matrix.
        """
        dialect, last = self.layout.dialect, self.width - 1
        columns, commented = self._parse(dialect, types)
        if commented and last in columns:
            failure = columns[last].failure
            is_text = (types[last] == TEXT and not as_matrix) or (failure is not None and not failure.looks_like_id)
            if is_text and dialect.delimiter != SPACES and (last or dialect.has_header):
                return self._parse(dialect._replace(keeps_trailing_comments=True), types)[0]
            columns[last].notes.append(f"what follows # is taken as a comment, from {describe_line(commented)} on.")
        return columns

    def _parse(self, dialect: Dialect, types: Mapping[int, DType | None]) -> tuple[dict[int, TextColumn], Line | None]:
        """Return the columns, and the first row that has lost a trailing comment."""
        spool, parser = Spool(), RecordParser(dialect, self._padding)
        columns = {position: self._new_column(position, dtype, spool) for position, dtype in types.items()}
        skipped = _SkippedLines(self._skipped)

        def parse(chunk: RecordChunk) -> tuple[RecordChunk, list[ParsedCells]]:
            expected = {position: column.expected_dtype for position, column in columns.items()}
            if numbers := parser.try_parse_numbers(chunk, expected):
                plain, line_of_row = zip(columns.values(), numbers, strict=True), partial(parser.line_of_row, chunk)
                return chunk, [column.store_numbers(Numbers(values, None), line_of_row) for column, values in plain]
            chunk, cells = parser.parse(chunk, list(columns))
            line_of_row, has_spaces = partial(parser.line_of_row, chunk), _has_spaces(chunk, self.layout)
            pairs = zip(columns.values(), cells, strict=True)
            return chunk, [column.parse(each, line_of_row, has_spaces=has_spaces) for column, each in pairs]

        for chunk, parsed in ordered_map(parse, parser.whole_records(self._read_lines(self.layout.first_row))):
            skipped.add(chunk)
            for column, each in zip(columns.values(), parsed, strict=True):
                column.add(each)
        self._reread_as_text(parser, columns)
        self.notes += [text for text in skipped.describe() if text not in self.notes]
        return {position: column.finish() for position, column in columns.items()}, skipped.first_shortened

    def _new_column(self, position: int, dtype: DType | None, spool: Spool) -> ColumnParser:
        sample = [row[position] for row in self.layout.sample if position < len(row)]
        date_format = self._date_formats.get(position, self._date_formats.get(None))
        wanted = ColumnOptions(dtype, self.options.missing, date_format)
        column = ColumnParser(self.keys[position], sample, spool, wanted)
        if self._has_decimal_commas:  # then 1.234 may be a thousand, and is no number of ours
            column.decimal_comma = all(re.fullmatch(r"(-?[0-9]+(,[0-9]+|\.[0-9]{3})?)?", cell) for cell in sample)
        elif self.layout.dialect.delimiter == ";" and dtype is None and (cell := _find_dotted_thousands(sample)):
            column.notes.append(f"in '{column.key}', the point in {cell} is read as decimal, not as marking thousands.")
        return column

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Where semicolons part the cells, commas are usually decimal. Only 1,234 could as well be a thousand."""
        decimal = re.compile(r"-?(0,[0-9]+|[0-9]{4,},[0-9]+|[0-9]+,([0-9]{1,2}|[0-9]{4,}))")
        cells = (cell for row in self.layout.sample for cell in row)
        return self.layout.dialect.delimiter == ";" and any(map(decimal.fullmatch, cells))

    def _reread_as_text(self, parser: RecordParser, columns: Mapping[int, ColumnParser]) -> None:
        """Parse again the chunks in which a column was taken for numbers before a later cell showed it to be text."""
        wanted = {position: set(column.chunks_to_reread()) for position, column in columns.items()}
        count = max((max(numbers) + 1 for numbers in wanted.values() if numbers), default=0)
        for number, chunk in enumerate(islice(parser.whole_records(self._read_lines(self.layout.first_row)), count)):
            if positions := [position for position, numbers in wanted.items() if number in numbers]:
                chunk, cells = parser.parse(chunk, positions)
                for position, each in zip(positions, cells, strict=True):
                    parsed = columns[position].parse_text(each, partial(parser.line_of_row, chunk), has_spaces=True)
                    columns[position].replace_chunk(number, parsed)

    def _read_lines(self, first_line: int) -> Iterator[RecordChunk]:
        for chunk in read_chunks(self.file, self.options.encoding, first_line):
            if self._rewrite is None:
                yield chunk
            elif data := self._rewrite(bytes(chunk.data)):
                yield RecordChunk(chunk.first_line, data, count_lines(data))


class _SkippedLines:
    """Counts the comments and empty rows. Empty rows at the very end are not worth a note."""

    def __init__(self, comments: Sequence[Line]) -> None:
        self._counts = {"comment line": len(comments), "empty row": 0}
        self._firsts = {"comment line": comments[0]} if comments else {}
        self._at_end = 0
        self._comments_above = len(comments)
        self.first_shortened: Line | None = None

    def add(self, chunk: RecordChunk) -> None:
        self.first_shortened = self.first_shortened or next(iter(chunk.shortened), None)
        for line in chunk.skipped or ():
            kind = "comment line" if line.text.lstrip()[:1] in ("#", "%") else "empty row"
            self._counts[kind] += 1
            self._firsts.setdefault(kind, line)
        if chunk.data:
            blank = chunk.data.endswith(b"\n\n") or chunk.data == b"\n"
            kept = len(chunk.data.rstrip(b"\n")) if blank else len(chunk.data) - 1
            self._at_end = len(chunk.data) - kept - 1 if kept else self._at_end + len(chunk.data)

    def describe(self) -> Iterator[str]:
        for kind, line in self._firsts.items():
            if kind == "comment line" or self._counts[kind] > self._at_end:
                yield f"skipped {format_count(self._counts[kind], kind)}, from {describe_line(line)} on."
        if self._counts["comment line"] > self._comments_above:
            yield "to keep a row that begins with # or %, put its first cell in quotes."


def _find_dotted_thousands(sample: Sequence[str]) -> str | None:
    """Return a cell such as 1.500, if all the cells could be integers that are written so."""
    if all(re.fullmatch(r"(0|-?[1-9][0-9]{0,2}(\.[0-9]{3})?)?", cell) for cell in sample):
        return next((cell for cell in sample if "." in cell), None)
    return None


def _has_spaces(chunk: RecordChunk, layout: Layout) -> bool:
    return b" " in chunk.data or (layout.dialect.delimiter != "\t" and b"\t" in chunk.data)


def _unique_keys(names: Sequence[str], notes: list[str]) -> list[str]:
    """Return the key of each column: its name where that can be one, and otherwise its position."""
    keys: dict[str, None] = {}
    for position, name in enumerate(names):
        usable = name and "\0" not in name and not {"", ".", ".."} & set(name.split("/"))
        key = name if usable else str(position)
        if position == 0 and not name and any(names):
            key = "index"  # of pandas, or R's row names
        while key in keys or (key != name and key in names):
            key = f"{key}_{position}"
        if name and key != name:
            notes.append(f"the column {name!r} at position {position} is called '{key}'.")
        keys[key] = None
    return list(keys)


def _is_networkx(sample: Sequence[Line]) -> bool:
    """Whether each line ends with a dict of attributes, as `write_edgelist` has it by default."""
    rows = [line.text for line in sample if line.text.strip() and not line.text.startswith("#")]
    return bool(rows) and all(re.fullmatch(r"[^{]+[\s,;]\{('.*)?\}\s*", text) for text in rows)


def _networkx_to_weights(data: bytes) -> bytes:
    data = re.sub(rb"(?m)\{(?:.*, )?'weight': (?:np\.\w+\()?([^,})\n]*).*\} *$", rb"\1", data)
    return re.sub(rb"(?m)\{.*\} *$", b"1.0", data)
