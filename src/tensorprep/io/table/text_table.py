"""A table in a text file: its layout from a sample, and then its columns from one pass."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice

from tensorprep.engine.runtime.context import detail, ordered_map
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.table.cell_store import CellStore
from tensorprep.io.table.cells import Numbers
from tensorprep.io.table.column import ColumnOptions, ColumnParser, ParsedCells, TextColumn
from tensorprep.io.table.date_formats import compile_format
from tensorprep.io.table.decimals import find_decimal_marks, find_doubtful_number
from tensorprep.io.table.dialect import ANY_DELIMITER, SPACES, Dialect, Line, find_dialect
from tensorprep.io.table.formulas import unescape_name
from tensorprep.io.table.header import Layout, find_layout
from tensorprep.io.table.records import CommentGuard, RecordChunk, RecordParser, read_chunks, read_sample
from tensorprep.io.table.reporting import Remark
from tensorprep.io.text.stream import Lines, count_lines
from tensorprep.model.dtypes import TEXT, DType, is_float, value_dtype
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.table import ROWS, HeaderCell, TableOptions, find_column
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_count, format_list

MAX_COLUMNS = 100_000
_EMPTY_ROW = r'\s*|""|(?:[\s,;|]|""){2,}+'  # a lone comma may be a token

Rewrite = Callable[[bytes], bytes]
"""Turns whole lines of another kind of list into lines of a table."""


class TextTable:
    """Making one reads only the first lines."""

    def __init__(self, file: InputFile, options: TableOptions, *, bare: bool, rewrite: Rewrite | None = None) -> None:
        """`bare` is for a file that is given by itself, and may be a plain list, rather than to `from-table`."""
        self.file, self.options, self._rewrite = file, options, rewrite
        self.notes: list[Remark] = []
        """What the user should be told of the table as a whole."""
        self.has_edge_attributes = False
        """Whether it is networkx's edge list, with more than weights."""
        given = Dialect(options.delimiter or ANY_DELIMITER, options.escape or "", options.quoted)
        sample = read_sample(self._read_lines(1), given)
        lost = self._adopt_other_format(sample) if rewrite is None else None
        if self._rewrite is not rewrite:
            sample = read_sample(self._read_lines(1), given)
        layout = self._find_layout(sample, given, bare=bare)
        self.layout = layout._replace(doubt=lost or layout.doubt)
        self.notes += [Remark("left out, above the table: {}.", str(line)) for line in self.layout.titles]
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

    def _adopt_other_format(self, sample: Sequence[Line]) -> str | None:
        """Choose the rewriting for a GEO series matrix or networkx's edge list. Return what it would lose, if any."""
        if sample and sample[0].text.lower().startswith("!series_"):
            self._rewrite = partial(re.compile(rb"(?m)^!.*").sub, b"#")
        elif self.options.delimiter is None and _is_networkx(sample):
            self._rewrite = _networkx_to_weights
            names = self.options.names or ("source", "target", "weight")
            self.options = self.options._replace(names=names, header=False)
            others = {name for line in sample for name in re.findall(r"'(\w+)': ", line.text)} - {"weight"}
            self.has_edge_attributes = bool(others)
            if others and self.options.columns is None:
                return (
                    f"the edge attributes {format_list(sorted(others))} cannot be read. "
                    f"To leave them out, give from-edges --others drop, or from-table --columns {','.join(names)}."
                )
        return None

    def _find_layout(self, sample: Sequence[Line], given: Dialect, *, bare: bool) -> Layout:
        lines = [line for line in sample if not re.fullmatch(_EMPTY_ROW, line.text)]
        if lines and (hint := re.fullmatch("sep=(.)", lines[0].text)):  # Excel's way to name the delimiter
            given, lines = given._replace(delimiter=self.options.delimiter or hint[1]), lines[1:]
        ending = re.search(r"\.([ct]sv)(\.gz|\.bz2)?$", self.file.name.lower())
        dialect = find_dialect(lines, given, is_csv=ending is not None and ending[1] == "csv")
        lines = [line for line in lines if line.text != dialect.delimiter]
        layout = find_layout(lines, dialect, self.options, bare=bare, is_csv=ending is not None)
        dialect, first_row = layout.dialect, layout.first_row
        header = "a header" if dialect.has_header else "no header"
        detail(f"{self.file.name}: split at {dialect.delimiter!r}, with {header}, from line {first_row}.")
        if dialect.width > 1:
            return layout
        if not dialect.has_header:  # a lone column may begin with missing values
            first_row = min([first_row, *(line.number for line in sample if line.text == '""')])
        texts = [line.text for line in sample if line.number >= first_row - dialect.has_header]
        is_double_spaced = len(texts) > 3 and not any(texts[1::2])  # as the csv module writes text files on Windows
        dialect = dialect._replace(has_blank_gaps=ending is not None and not is_double_spaced)
        return layout._replace(dialect=dialect, first_row=first_row)

    def _find_names(self) -> list[str]:
        names = list(self.options.names or map(unescape_name, self.layout.names or []))
        if self.options.names and self.layout.sample and not self.width - self._padding <= len(names) <= self.width:
            raise UsageError(f"--names gives {format_count(len(names), 'name')}, and there are {self.width} columns.")
        if not self.layout.sample and len(names) > self.width:
            self.layout = self.layout._replace(dialect=self.layout.dialect._replace(width=len(names)))
        return names + [""] * (self.width - len(names))

    @cached_property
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
        if self.layout.doubt:
            raise FileError(self.layout.doubt)
        dialect, last = self.layout.dialect, self.width - 1
        columns, commented = self._parse(dialect, types)
        if commented and last in columns:
            failure = columns[last].failure
            is_text = (types[last] == TEXT and not as_matrix) or (failure is not None and not failure.looks_like_id)
            if is_text and dialect.delimiter != SPACES and (last or dialect.has_header):
                columns = self._parse(dialect._replace(keeps_trailing_comments=True), types)[0]
            else:
                columns[last].notes.append(Remark(f"what follows # is a comment, from {commented} on."))
        if not (self.options.decimal or self._decimal_marks):
            columns |= self._refuse_doubtful_numbers(columns)
        return columns

    def _refuse_doubtful_numbers(self, columns: Mapping[int, TextColumn]) -> dict[int, TextColumn]:
        """Return, with an error, the columns in which 1.500 or 1,500 may have either meaning."""
        suspects = [
            position
            for position, column in columns.items()
            if column.failure or is_float(value_dtype(column.values.spec.dtype))
        ]
        as_text = self._parse(self.layout.dialect, dict.fromkeys(suspects, TEXT))[0] if suspects else {}
        refused = {}
        for position, text in as_text.items():
            if cell := find_doubtful_number(text.values):
                error = f"{cell} may be a fraction or thousands. Give from-table --decimal point or --decimal comma"
                refused[position] = columns[position]._replace(error=error, failure=None, notes=[])
        return refused

    def _parse(self, dialect: Dialect, types: Mapping[int, DType | None]) -> tuple[dict[int, TextColumn], Line | None]:
        """Return the columns, and the first row that has lost a trailing comment."""
        store, parser = CellStore(), RecordParser(dialect, self._padding)
        columns = {position: self._new_column(position, dtype, store) for position, dtype in types.items()}
        shortened: Sequence[Line] = ()
        skipped: Sequence[Line] = ()

        def parse(chunk: RecordChunk) -> tuple[RecordChunk, list[ParsedCells]]:
            expected = {position: column.expected_dtype for position, column in columns.items()}
            if numbers := parser.try_parse_numbers(chunk, expected):
                plain, line_of_row = zip(columns.values(), numbers, strict=True), partial(parser.line_of_row, chunk)
                return chunk, [column.store_numbers(Numbers(values, None), line_of_row) for column, values in plain]
            chunk, cells = parser.parse(chunk, list(columns))
            has_spaces = b" " in chunk.data or (dialect.delimiter != "\t" and b"\t" in chunk.data)
            has_spaces &= not chunk.is_trimmed
            pairs, line_of_row = zip(columns.values(), cells, strict=True), partial(parser.line_of_row, chunk)
            return chunk, [column.parse(each, line_of_row, has_spaces=has_spaces) for column, each in pairs]

        guard = CommentGuard(dialect)
        for chunk, parsed in ordered_map(parse, parser.whole_records(self._read_lines(self.layout.first_row))):
            guard.check(chunk)
            shortened, skipped = shortened or chunk.shortened, skipped or chunk.skipped
            for column, each in zip(columns.values(), parsed, strict=True):
                column.add(each)
        self._reread_as_text(parser, columns)
        if skipped:
            self.notes.append(Remark(f"comments and blank lines are skipped, from {skipped[0]} on."))
        if 0 in columns and self.names_rows(0) and columns[0].failure:
            columns[0].failure = columns[0].failure._replace(looks_like_id=True)
        return {position: column.finish() for position, column in columns.items()}, next(iter(shortened), None)

    def _new_column(self, position: int, dtype: DType | None, store: CellStore) -> ColumnParser:
        sample = [row[position] for row in self.layout.sample if position < len(row)]
        date_format = self._date_formats.get(position, self._date_formats.get(None))
        wanted = ColumnOptions(dtype, self.options.missing, date_format, self._choose_decimal(sample))
        return ColumnParser(self.keys[position], sample, store, wanted)

    def _choose_decimal(self, sample: Sequence[str]) -> str | None:
        """Return a column's decimal mark, or None if its numbers are plain."""
        if self.options.decimal:
            return self.options.decimal
        if "," not in self._decimal_marks and not any("," in cell for cell in sample):
            return None
        if find_decimal_marks(sample) == {"."}:
            return "."
        return "," if "," in self._decimal_marks else None

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that the first rows show. Only between semicolons is a comma looked for."""
        if self.layout.dialect.delimiter != ";":
            return {"."}
        return find_decimal_marks([cell for row in self.layout.sample for cell in row])

    def _reread_as_text(self, parser: RecordParser, columns: Mapping[int, ColumnParser]) -> None:
        """Parse again the chunks in which a column was taken for numbers before a later cell showed it to be text."""
        wanted = {position: set(column.chunks_to_reread()) for position, column in columns.items()}
        count = max((max(numbers) + 1 for numbers in wanted.values() if numbers), default=0)
        for number, chunk in enumerate(islice(parser.whole_records(self._read_lines(self.layout.first_row)), count)):
            if positions := [position for position, numbers in wanted.items() if number in numbers]:
                chunk, cells = parser.parse(chunk, positions)
                line_of_row = partial(parser.line_of_row, chunk)
                for position, each in zip(positions, cells, strict=True):
                    parsed = columns[position].parse_text(each, line_of_row, has_spaces=not chunk.is_trimmed)
                    columns[position].replace_chunk(number, parsed)

    def _read_lines(self, first_line: int) -> Iterator[Lines]:
        for chunk in read_chunks(self.file, self.options.encoding, first_line):
            if self._rewrite is None:
                yield chunk
            elif data := self._rewrite(bytes(chunk.data)):
                yield Lines(chunk.first, data, count_lines(data))


def _unique_keys(names: Sequence[str], notes: list[Remark]) -> list[str]:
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
            notes.append(Remark("columns have other keys than their names: {}.", f"'{key}' for {name!r}"))
        keys[key] = None
    return list(keys)


def _is_networkx(sample: Sequence[Line]) -> bool:
    """Whether each line ends with a dict of attributes, as `write_edgelist` has it by default."""
    rows = [line.text for line in sample if line.text.strip() and not line.text.startswith("#")]
    return bool(rows) and all(re.fullmatch(r"[^{]+[\s,;]\{('.*)?\}\s*", text) for text in rows)


def _networkx_to_weights(data: bytes) -> bytes:
    data = re.sub(rb"(?m)\{(?:.*, )?'weight': (?:np\.\w+\()?([^,})\n]*).*\} *$", rb"\1", data)
    return re.sub(rb"(?m)\{.*\} *$", b"1.0", data)
