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
from tensorprep.io.table.dialect import SPACES, Dialect, Line, describe_line, find_dialect
from tensorprep.io.table.escapes import Escapes
from tensorprep.io.table.formulas import unescape_name
from tensorprep.io.table.header import Layout, find_layout
from tensorprep.io.table.records import RecordChunk, RecordParser, read_chunks, read_sample
from tensorprep.io.table.reporting import Remark
from tensorprep.io.text.stream import count_lines
from tensorprep.model.dtypes import TEXT, DType, is_float, value_dtype
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.table import ROWS, HeaderCell, TableOptions, find_column
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_count, format_list

MAX_COLUMNS = 100_000

Rewrite = Callable[[bytes], bytes]
"""Turns whole lines of another kind of list into lines of a table."""


class TextTable:
    """Making one reads only the first lines."""

    def __init__(self, file: InputFile, options: TableOptions, *, bare: bool, rewrite: Rewrite | None = None) -> None:
        """`bare` is for a file that is given by itself, and may be a plain list, rather than to `from-table`."""
        self.file, self.options, self._rewrite, self._escapes = file, options, rewrite, Escapes(options)
        self.notes: list[Remark] = []
        """What the user should be told of the table as a whole."""
        sample = read_sample(self._read_lines(1))
        lost = self._adopt_other_format(sample) if rewrite is None else None
        if self._rewrite is not rewrite:
            sample = read_sample(self._read_lines(1))
        ending = re.search(r"(?i)\.([ct]sv)(\.gz|\.bz2)?$", file.name)
        self.layout = self._find_layout(sample, ending[1].lower() if ending else None, bare=bare)
        self.layout = self.layout._replace(doubt=lost or self.layout.doubt)
        self.notes += [Remark("left out, above the table: {}.", describe_line(line)) for line in self.layout.titles]
        self._has_blank_gaps = bool(ending) and self.width == 1 and not _is_double_spaced(sample, self.layout)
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
            if others and self.options.columns is None:
                return (
                    f"the edge attributes {format_list(sorted(others))} cannot be read. "
                    f"To leave them out, give from-table --columns {','.join(names)}."
                )
        return None

    def _find_layout(self, sample: Sequence[Line], ending: str | None, *, bare: bool) -> Layout:
        lines = [line for line in sample if not re.fullmatch(r'(?:[\s,;|]|"")*+', line.text) or len(line.text) == 1]
        lines = [line for line in lines if line.text.strip()]
        delimiter = self.options.delimiter
        if lines and (hint := re.fullmatch("sep=(.)", lines[0].text)):  # Excel's way to name the delimiter
            delimiter, lines = delimiter or hint[1], lines[1:]
        dialect = find_dialect(lines, delimiter, is_csv=ending == "csv")
        lines = [line for line in lines if line.text != dialect.delimiter]
        layout = find_layout(lines, dialect, self.options, bare=bare, is_csv=ending is not None)
        header = "a header" if layout.dialect.has_header else "no header"
        detail(f"{self.file.name}: split at {dialect.delimiter!r}, with {header}, from line {layout.first_row}.")
        if dialect.width == 1 and not layout.dialect.has_header:  # a lone column may begin with missing values
            gaps = [line.number for line in sample if line.text == '""']
            return layout._replace(first_row=min([layout.first_row, *gaps]))
        return layout

    def _find_names(self) -> list[str]:
        header = (unescape_name(self._escapes.restore_name(name)) for name in self.layout.names or [])
        names = list(self.options.names or header)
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
                columns[last].notes.append(Remark(f"what follows # is a comment, from {describe_line(commented)} on."))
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
        store, parser = CellStore(), RecordParser(dialect, self._escapes, self._padding)
        columns = {position: self._new_column(position, dtype, store) for position, dtype in types.items()}
        shortened: list[Line] = []
        skipped: list[Line] = []

        def parse(chunk: RecordChunk) -> tuple[RecordChunk, list[ParsedCells]]:
            expected = {position: column.expected_dtype for position, column in columns.items()}
            if numbers := parser.try_parse_numbers(chunk, expected):
                plain, line_of_row = zip(columns.values(), numbers, strict=True), partial(parser.line_of_row, chunk)
                return chunk, [column.store_numbers(Numbers(values, None), line_of_row) for column, values in plain]
            chunk, cells = parser.parse(chunk, list(columns))
            line_of_row, has_spaces = partial(parser.line_of_row, chunk), _has_spaces(chunk, self.layout)
            pairs = zip(columns.values(), cells, strict=True)
            return chunk, [column.parse(each, line_of_row, has_spaces=has_spaces) for column, each in pairs]

        for chunk, parsed in ordered_map(parse, parser.whole_records(self._read_rows())):
            shortened = shortened or list(chunk.shortened)
            skipped = skipped or self._find_possible_rows(chunk)
            for column, each in zip(columns.values(), parsed, strict=True):
                column.add(each)
        self._reread_as_text(parser, columns)
        if skipped:
            self.notes.append(Remark(f"comments and blank lines are skipped, from {describe_line(skipped[0])} on."))
        if 0 in columns and self.names_rows(0) and columns[0].failure:
            columns[0].failure = columns[0].failure._replace(looks_like_id=True)
        return {position: column.finish() for position, column in columns.items()}, next(iter(shortened), None)

    def _find_possible_rows(self, chunk: RecordChunk) -> list[Line]:
        """Return the skipped lines that are worth a note: comments among the rows, and blank lines within a list."""
        if self.width == 1 and chunk.skipped and b"\n\n" in chunk.data.rstrip(b"\n"):
            return list(chunk.skipped)
        return [line for line in chunk.skipped or () if re.match(r"\s*[#%].", line.text)]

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
        for number, chunk in enumerate(islice(parser.whole_records(self._read_rows()), count)):
            if positions := [position for position, numbers in wanted.items() if number in numbers]:
                chunk, cells = parser.parse(chunk, positions)
                for position, each in zip(positions, cells, strict=True):
                    parsed = columns[position].parse_text(each, partial(parser.line_of_row, chunk), has_spaces=True)
                    columns[position].replace_chunk(number, parsed)

    def _read_rows(self) -> Iterator[RecordChunk]:
        chunks = self._read_lines(self.layout.first_row)
        return _blank_lines_to_gaps(chunks) if self._has_blank_gaps else chunks

    def _read_lines(self, first_line: int) -> Iterator[RecordChunk]:
        for chunk in read_chunks(self.file, self.options.encoding, first_line):
            chunk = chunk._replace(data=self._escapes.hide(chunk.data))
            if self._rewrite is None:
                yield chunk
            elif data := self._rewrite(bytes(chunk.data)):
                yield RecordChunk(chunk.first_line, data, count_lines(data))


def _is_double_spaced(sample: Sequence[Line], layout: Layout) -> bool:
    """Whether a blank line follows each line, as where the csv module writes to a text file on Windows."""
    texts = [line.text for line in sample if line.number >= layout.first_row - layout.dialect.has_header]
    return len(texts) > 3 and not any(texts[1::2])


def _blank_lines_to_gaps(chunks: Iterator[RecordChunk]) -> Iterator[RecordChunk]:
    """Spell a lone column's missing values as we do. Blank lines at the end count only if there are others."""
    waiting, has_gaps, end = 0, False, 1
    for chunk in chunks:
        text, end = chunk.data.rstrip(b"\n"), chunk.first_line + chunk.lines
        if not text:
            waiting += chunk.lines
            continue
        data = b"\n" * waiting + text + b"\n"
        first_line, waiting = chunk.first_line - waiting, len(chunk.data) - len(text) - 1
        if data.startswith(b"\n") or b"\n\n" in data:
            has_gaps = True
            data = re.sub(rb'(?m)^(?:("(?:[^"]|"")*+"\n)|\n)', lambda match: match[1] or b'""\n', data)
        yield RecordChunk(first_line, data, end - waiting - first_line)
    if has_gaps and waiting:
        yield RecordChunk(end - waiting, b'""\n' * waiting, waiting)


def _has_spaces(chunk: RecordChunk, layout: Layout) -> bool:
    return b" " in chunk.data or (layout.dialect.delimiter != "\t" and b"\t" in chunk.data)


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
