"""Cuts a text table into chunks of whole records, and has Arrow split those into cells.

Arrow takes a chunk as it is where every line is a regular record. Otherwise the chunk is tidied first, which costs a
regular expression over all of it and Python only for the lines that are irregular.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from tensorprep.backend import native
from tensorprep.engine.runtime.context import budget
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.table.arrow import Cells
from tensorprep.io.table.dialect import SPACES, WHOLE_LINE, Bytes, Dialect, Line
from tensorprep.io.table.escapes import Escapes
from tensorprep.io.text.stream import LONGEST_LINE, bad_line, count_lines, read_lines
from tensorprep.model.dtypes import DType
from tensorprep.model.tensors import Array
from tensorprep.model.text import ERRORS
from tensorprep.model.wording import format_count

_CHUNK_BYTES = 4 << 20
_MIN_CHUNK_BYTES = 1 << 17
_MIN_CHUNK_LINES = 512
_LONGEST_CHUNK_BYTES = 16 << 20
_SAMPLE_RECORDS = 100
_MIN_SAMPLE_RECORDS, _SAMPLE_BYTES = 5, 1 << 19
"""A sample of very long records ends early."""
_QUOTE, _NEWLINE = b'"\n'


class RecordChunk(NamedTuple):
    """Lines of a table, with what tidying them has found."""

    first_line: int
    data: Bytes
    """Whole lines, each of which ends with a line feed."""
    lines: int
    skipped: tuple[Line, ...] | None = None
    """For a tidied chunk, the lines that are now blank: comments and empty rows."""
    shortened: tuple[Line, ...] = ()
    """For a tidied chunk, the rows that have lost a trailing comment."""


def read_chunks(file: InputFile, encoding: str | None, first_line: int) -> Iterator[RecordChunk]:
    """Yield the file from this line on. Long lines make larger chunks, as each column of a chunk costs time."""
    size = min(_CHUNK_BYTES, max(_MIN_CHUNK_BYTES, 4 * budget().block_items))
    most = min(_LONGEST_CHUNK_BYTES, budget().total // (12 * (budget().threads + 1)))
    data, count = bytearray(), 0
    for lines in read_lines(file, encoding, size):
        wanted = lines.after(first_line - 1)
        if count or wanted.length < _MIN_CHUNK_LINES:
            data += wanted.data
            count += wanted.length
        else:
            yield RecordChunk(*wanted)
        end = lines.first + lines.length
        if count >= _MIN_CHUNK_LINES or (count and len(data) + size > most):
            yield RecordChunk(end - count, data, count)
            data, count = bytearray(), 0
    if count:
        yield RecordChunk(end - count, data, count)


def read_sample(chunks: Iterator[RecordChunk]) -> list[Line]:
    """Return the first records. One may span lines, within quotes that stand between any usual delimiters."""
    record = re.compile(rb'((?:(?<![^,;\t|\n])"(?:[^"]|"")*+"(?![^,;\t|\n])|[^\n"]++|")*+)\n')
    sample: list[Line] = []
    rows = size = 0
    for chunk in chunks:
        number = chunk.first_line
        for match in record.finditer(chunk.data):
            sample.append(Line(number, match[1].decode(errors=ERRORS)))
            number += match[0].count(b"\n")
            rows += match[0][:1] not in b"#%\n"
            size += len(match[0])
            if rows == _SAMPLE_RECORDS or (rows >= _MIN_SAMPLE_RECORDS and size > _SAMPLE_BYTES):
                return sample
    return sample


class RecordParser:
    """Splits the chunks of one dialect into cells."""

    def __init__(self, dialect: Dialect, escapes: Escapes, padding: int) -> None:
        """The last `padding` columns have no name, and may be left off."""
        self._dialect, self._least_width = dialect, dialect.width - padding
        self._separator, self._escapes = dialect.separator.encode(), escapes
        self._column_names = list(map(str, range(dialect.width)))

    def whole_records(self, chunks: Iterator[RecordChunk]) -> Iterator[RecordChunk]:
        """Yield the chunks with their delimiters unified, and cut so that none ends within quotes."""
        waiting = None
        for chunk in chunks:
            chunk = chunk._replace(data=self._dialect.unify_delimiters(chunk.data))
            if waiting:
                chunk = RecordChunk(waiting.first_line, waiting.data + chunk.data, waiting.lines + chunk.lines)
            if b'"' in chunk.data and not self._has_regular_quotes(chunk.data):
                chunk, waiting = self._tidy(chunk, more_follows=True)
            else:
                waiting = None
            if self._dialect.delimiter not in ",;" and self._escapes.quoted is None and b'"' in chunk.data:
                self._require_no_rows_in_quotes(chunk)
            yield chunk
        if waiting:
            yield self._tidy(waiting)[0]

    def parse(self, chunk: RecordChunk, positions: Sequence[int]) -> tuple[RecordChunk, list[Cells]]:
        """Return the chunk as it was parsed, and these columns as strings, in which empty cells are null."""
        if chunk.skipped is None:
            if not self._may_need_tidying(chunk.data):
                with suppress(pa.ArrowInvalid):
                    columns = self._split(chunk, positions)
                    if len(columns[0]) == chunk.lines:
                        return chunk._replace(skipped=()), columns
            chunk, _ = self._tidy(chunk)
        return chunk, self._split(chunk, positions)

    def try_parse_numbers(self, chunk: RecordChunk, dtypes: Mapping[int, DType | None]) -> list[Array] | None:
        """Return these columns if they hold only plainly spelt numbers, which then need not become strings first."""
        if chunk.skipped is not None:
            return None
        return native.parse_plain_rows(chunk.data, chunk.lines, self._separator, self._dialect.width, dtypes)

    def line_of_row(self, chunk: RecordChunk, row: int) -> int:
        """Return the number of the line on which a row of a parsed chunk starts."""
        starts = (record.start() for record in self._any_record.finditer(chunk.data) if record[0] != b"\n")
        return chunk.first_line + chunk.data.count(b"\n", 0, next(islice(starts, row, None)))

    def _split(self, chunk: RecordChunk, positions: Sequence[int]) -> list[Cells]:
        wanted = list(map(str, positions))
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(chunk.data or b"\n")),
            csv.ReadOptions(use_threads=False, block_size=len(chunk.data) + 1, column_names=self._column_names),
            csv.ParseOptions(delimiter=self._dialect.separator, quote_char='"' if b'"' in chunk.data else False),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=wanted,
                null_values=[""],
                strings_can_be_null=True,
            ),
            memory_pool=pa.system_memory_pool(),
        )
        columns = (column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns)
        return list(map(self._escapes.restore, columns))

    def _require_no_rows_in_quotes(self, chunk: RecordChunk) -> None:
        """Refuse a quoted cell whose lines are each a whole row, as where a quotation runs over rows of a TSV."""
        data, end = chunk.data, 0
        # Passes over text, quotes within it, and quoted cells of one line, up to a quoted cell of several.
        pattern = rb'(?:[^"]++|(?<=[^%s\n])"|"(?:[^"\n]++|"")*+")*+("(?:[^"]++|"")*+")' % re.escape(self._separator)
        while match := re.compile(pattern).match(data, end):
            start, end = data.rfind(b"\n", 0, match.start(1)) + 1, match.end()
            lines = data[start : data.index(b"\n", end)].split(b"\n")
            if all(line.count(self._separator) == self._dialect.width - 1 > 0 for line in lines if line):
                problem = "opens a quote that runs over whole rows."
                remedy = "If quotes are only text, give from-table --quote none, and otherwise --quote double."
                number = chunk.first_line + data.count(b"\n", 0, start)
                raise bad_line(number, lines[0].decode(errors=ERRORS), f"{problem} {remedy}")

    def _may_need_tidying(self, data: Bytes) -> bool:
        """Whether it may hold what Arrow would accept and we would not: a comment, or a line that is only padding."""
        if self._dialect.delimiter == WHOLE_LINE and (b" " in data or b"\t" in data):
            return True
        return (b"#" in data or b"%" in data) and bool(re.search(rb"(?m)^[ \t]*[#%]|[ \t\x1f]#\s", data))

    def _has_regular_quotes(self, data: Bytes) -> bool:
        """Whether the quotes pair up, each pair around a whole cell."""
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == _QUOTE)
        may_adjoin = np.zeros(256, bool)
        may_adjoin[[_QUOTE, _NEWLINE, *self._separator]] = True
        if len(quotes) % 2 or self._dialect.delimiter == WHOLE_LINE:
            return False
        return bool(may_adjoin[codes[quotes[::2] - 1]].all() and may_adjoin[codes[quotes[1::2] + 1]].all())

    @cached_property
    def _regular_records(self) -> re.Pattern[bytes]:
        """Matches as many as follow each other, which may be none."""
        separator = re.escape(self._separator)
        cell = rb'(?:"(?:[^"]++|"")*+"|(?! *")[^%s\n]*+)' % separator
        if self._dialect.delimiter == WHOLE_LINE:
            cell = rb'[^\s"\x1f](?:[^\n\x1f]*[^\s\x1f])?(?=\n)'
        irregular = rb'[ \t]*[#%%]|(?:[ \t%s]|"")*+\n' % separator
        if self._dialect.allows_trailing_comments:
            irregular += rb"|[^\n#]*+#"
        return re.compile(
            rb"(?:(?!%s)%s(?:%s%s){%d}\n)*+" % (irregular, cell, separator, cell, self._dialect.width - 1)
        )

    @cached_property
    def _any_record(self) -> re.Pattern[bytes]:
        """Allows spaces around quotes. Its group is set if the data ends within them."""
        separator = re.escape(self._separator)
        cell = rb'(?: *"(?:[^"]++|"")*+(?:" *(?=[%s\n])|(\Z))|[^%s\n]*+)' % (separator, separator)
        if self._dialect.delimiter == WHOLE_LINE:
            return re.compile(rb"[^\n]*+\n")
        return re.compile(rb"[ \t]*[#%%][^\n]*+\n|(?:%s%s?)*?(?:\n|\Z)" % (cell, separator))

    def _tidy(self, chunk: RecordChunk, *, more_follows: bool = False) -> tuple[RecordChunk, RecordChunk | None]:
        """Return the chunk with only regular records and blank lines, and any last record that is still open."""
        data, parts, skipped, shortened = chunk.data, list[Bytes](), list[Line](), list[Line]()
        start, number, rest = 0, chunk.first_line, None
        while (end := next(self._regular_records.finditer(data, start)).end()) < len(data):
            parts.append(data[start:end])
            number += parts[-1].count(b"\n")
            record = self._any_record.match(data, end)
            assert record
            start = record.end()
            if record.lastindex:
                if more_follows and len(data) - end <= LONGEST_LINE:
                    rest = RecordChunk(number, data[end:], count_lines(data[end:]))
                    break
                start = data.index(b"\n", end) + 1
            line = Line(number, data[end : start - 1].decode(errors=ERRORS))
            cells = self._read_irregular(line)
            if cells is None:
                skipped.append(line)
            elif self._dialect.strip_comment(line.text) != line.text:
                shortened.append(line)
            parts.append(self._format_record(cells or []))
            number += line.text.count("\n") + 1
        else:
            parts.append(data[start:])
        return RecordChunk(chunk.first_line, b"".join(parts), chunk.lines, tuple(skipped), tuple(shortened)), rest

    def _read_irregular(self, line: Line) -> list[str] | None:
        """Return the cells of a record, or None for a comment or an empty row."""
        dialect, text = self._dialect, line.text
        if dialect.is_comment(text):
            return None
        shown = text.replace(dialect.separator, dialect.delimiter)
        try:
            cells = dialect.split(text)
        except ValueError:
            remedy = "--escape backslash" if '\\"' in text else "--quote none, if quotes are only text"
            problem = f"has a quote that does not close around one cell. from-table takes {remedy}."
            raise bad_line(line.number, shown, problem) from None
        is_all_gaps = text == '""' if dialect.width == 1 else cells == [""] * dialect.width
        if is_all_gaps:
            return cells
        if not any(cells) or (dialect.holds_values == (True,) and not cells[0].strip(",;")):
            return None
        if len(cells) < self._least_width or any(cells[dialect.width :]):
            problem = f"has {format_count(len(cells), 'cell')}, where the others have {dialect.width}."
            remedy = "If it is not data, put # in front of it."
            if "\\" in text:
                remedy += " If a backslash escapes, give from-table --escape backslash."
            if dialect.delimiter == SPACES:
                remedy += " For a node and its neighbours on each line, from-edges has --adjacency-list."
            raise bad_line(line.number, shown, f"{problem} {remedy}")
        return (cells + [""] * dialect.width)[: dialect.width]

    def _format_record(self, cells: Sequence[str]) -> bytes:
        quoted = ('"' + cell.replace('"', '""') + '"' for cell in cells)
        return self._dialect.separator.join(quoted).encode(errors=ERRORS) + b"\n"
