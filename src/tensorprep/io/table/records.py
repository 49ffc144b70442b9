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

from tensorprep.backend import native
from tensorprep.engine.runtime.context import budget
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.table.arrow import Cells
from tensorprep.io.table.cells import PlainCells
from tensorprep.io.table.dialect import SPACES, WHOLE_LINE, Dialect, Line
from tensorprep.io.table.splitting import has_quoted_spaces, split_records, trim_outside_quotes
from tensorprep.io.text.stream import LONGEST_LINE, Lines, bad_line, count_lines, is_utf8, read_lines
from tensorprep.model.dtypes import TEXT, DType
from tensorprep.model.text import ERRORS
from tensorprep.model.wording import format_count

_CHUNK_BYTES = 4 << 20
_MIN_CHUNK_BYTES = 1 << 17
_MIN_CHUNK_LINES = 512
_LONGEST_CHUNK_BYTES = 16 << 20
SAMPLE_RECORDS = 100
_MIN_SAMPLE_RECORDS, _SAMPLE_BYTES = 5, 1 << 19
"""A sample of very long records ends early."""
_NOT_BLANK = re.compile(r"\S")
_QUOTE, _NEWLINE = b'"\n'
_UNIT_SEPARATOR = "\x1f"
"""Takes the place of a delimiter that Arrow cannot, which is any but a single byte."""


class RecordChunk(NamedTuple):
    """Whole records of a table, with what tidying them has found."""

    first_line: int
    data: bytes | bytearray
    lines: int
    is_tidy: bool = False
    skipped: Sequence[Line] = ()
    """The lines, now blank, that might be taken for rows: comments, and blank lines within a list."""
    shortened: Sequence[Line] = ()
    """The rows that have lost a trailing comment."""
    marked: Sequence[Line] = ()
    """The rows that begin as a comment would."""
    is_trimmed: bool = False
    """Whether the spaces around its cells are gone, so that those left were within quotes."""


def read_chunks(file: InputFile, encoding: str | None, first_line: int) -> Iterator[Lines]:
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
            yield wanted
        end = lines.first + lines.length
        if count >= _MIN_CHUNK_LINES or (count and len(data) + size > most):
            yield Lines(end - count, data, count)
            data, count = bytearray(), 0
    if count:
        yield Lines(end - count, data, count)


def read_sample(chunks: Iterator[Lines], dialect: Dialect) -> list[Line]:
    """Return the first records."""
    sample: list[Line] = []
    rows = size = 0
    for number, data, _ in chunks:
        for record in dialect.grammar.record.finditer(data.decode(errors=ERRORS)):
            sample.append(Line(number, record[0][:-1]))
            number += record[0].count("\n")
            rows += record[0][0] not in "#%\n"
            size += len(record[0])
            if rows == SAMPLE_RECORDS or (rows >= _MIN_SAMPLE_RECORDS and size > _SAMPLE_BYTES):
                return sample
    return sample


class CommentGuard:
    """Refuses a comment that has several cells where rows begin with the same mark, as it may be a faulty row."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._rows: dict[str, Line] = {}
        self._comments: dict[str, Line] = {}

    def check(self, chunk: RecordChunk) -> None:
        dialect = self._dialect
        for line in chunk.marked:
            self._rows.setdefault(dialect.find_mark(line.text), line)
        for line in chunk.skipped:
            if dialect.is_delimited and dialect.delimiter in line.text:
                self._comments.setdefault(dialect.find_mark(line.text), line)
        for mark, row in self._rows.items():
            if comment := self._comments.get(mark):
                problem = f"does not fit the table, and may be no comment, as {row} is a row."
                raise bad_line(*comment, f"{problem} Correct its cells or quote them, or delete it.")


class RecordParser:
    """Splits the chunks of one dialect into cells."""

    def __init__(self, dialect: Dialect, padding: int) -> None:
        """The last `padding` columns have no name, and may be left off."""
        self._dialect, self._least_width = dialect, dialect.width - padding
        is_single_byte = dialect.is_delimited and len(dialect.delimiter.encode()) == 1
        self._separator = dialect.delimiter if is_single_byte else _UNIT_SEPARATOR

    def whole_records(self, chunks: Iterator[Lines]) -> Iterator[RecordChunk]:
        """Yield the chunks, cut so that none ends within quotes or, in a lone column, with blank lines."""
        rest, end, has_gaps = b"", 0, False
        for first, data, length in chunks:
            start, end = first - count_lines(rest), first + length
            if rest:
                data, rest = rest + data, b""
            if self._dialect.has_blank_gaps:
                text = data.rstrip(b"\n")
                size = len(text) + 1 if text else 0
                data, rest = data[:size], bytes(data[size:])
                has_gaps = has_gaps or data.startswith(b"\n") or b"\n\n" in data
            chunk = RecordChunk(start, data, end - start - len(rest))
            if self._dialect.quoted is not False and b'"' in data and not self._has_regular_quotes(data):
                chunk, open_record = self._tidy(chunk, more_follows=True)
                rest = open_record + rest
            yield chunk
        if rest.strip(b"\n") or (rest and has_gaps):  # blank lines at the end count only if there are others
            yield self._tidy(RecordChunk(end - count_lines(rest), rest, count_lines(rest)))[0]

    def parse(self, chunk: RecordChunk, positions: Sequence[int]) -> tuple[RecordChunk, list[Cells]]:
        """Return the chunk as it was parsed, and these columns as strings, in which empty cells are null."""
        if not chunk.is_tidy:
            if not self._may_need_tidying(chunk.data):
                with suppress(pa.ArrowInvalid):
                    parsed, columns = self._split(chunk, positions)
                    if len(columns[0]) == chunk.lines:
                        return parsed, columns
            chunk, _ = self._tidy(chunk)
        return self._split(chunk, positions)

    def try_parse_plain(self, chunk: RecordChunk, dtypes: Mapping[int, DType]) -> list[PlainCells] | None:
        """Return these columns if the lines are plain, so that one pass gives their values."""
        dialect, data = self._dialect, chunk.data
        if chunk.is_tidy or (dialect.quoted is not False and b'"' in data) or self._may_need_tidying(data):
            return None
        if TEXT in dtypes.values() and not is_utf8(data):
            return None
        data, separator = self._to_separators(data), self._separator.encode()
        return native.parse_plain_rows(data, chunk.lines, separator, dialect.width, dtypes, dialect.gaps)

    def line_of_row(self, chunk: RecordChunk, row: int) -> int:
        """Return the number of the line on which a row of a parsed chunk starts."""
        if not chunk.is_tidy:
            return chunk.first_line + row
        text, records = chunk.data.decode(errors=ERRORS), Dialect(self._separator).grammar.record
        starts = (record.start() for record in records.finditer(text) if record[0] != "\n")
        return chunk.first_line + text.count("\n", 0, next(islice(starts, row, None)))

    def _split(self, chunk: RecordChunk, positions: Sequence[int]) -> tuple[RecordChunk, list[Cells]]:
        data = chunk.data if chunk.is_tidy else self._to_separators(chunk.data)
        has_quotes = b'"' in data and (chunk.is_tidy or self._dialect.quoted is not False)
        if has_quotes and has_quoted_spaces(data, self._separator):
            chunk, data = chunk._replace(is_trimmed=True), trim_outside_quotes(data, self._separator)
        return chunk, split_records(data, self._separator, self._dialect.width, positions, has_quotes=has_quotes)

    def _to_separators(self, data: bytes | bytearray) -> bytes | bytearray:
        """Return regular records with the one byte that Arrow takes for each delimiter outside quotes."""
        if self._dialect.delimiter in (self._separator, WHOLE_LINE):
            return data
        parts = [bytes(data)] if self._dialect.quoted is False else bytes(data).split(b'"')
        unquoted = b'"'.join(parts[::2])
        if self._dialect.delimiter == SPACES:
            unquoted = unquoted.replace(b"\t", b" ")
            while b"  " in unquoted:
                unquoted = unquoted.replace(b"  ", b" ")
            unquoted = unquoted.replace(b"\n ", b"\n").replace(b" \n", b"\n").removeprefix(b" ")
        unquoted = unquoted.replace(self._dialect.delimiter.encode(), self._separator.encode())
        parts[::2] = unquoted.split(b'"', len(parts) // 2)
        return b'"'.join(parts)

    def _may_need_tidying(self, data: bytes | bytearray) -> bool:
        """Whether it may hold what Arrow would accept and we would not: a comment, an escape or a line of spaces."""
        if self._dialect.delimiter == WHOLE_LINE and (b" " in data or b"\t" in data):
            return True
        if self._dialect.escape and self._dialect.escape.encode() in data:
            return True
        return (b"#" in data or b"%" in data) and bool(re.search(rb"(?m)^[ \t]*[#%]|[ \t]#\s", data))

    def _has_regular_quotes(self, data: bytes | bytearray) -> bool:
        """Whether Arrow can read the quotes: they pair up, each pair around a whole cell."""
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == _QUOTE)
        may_adjoin = np.zeros(256, bool)
        may_adjoin[[_QUOTE, _NEWLINE, ord(self._separator)]] = True
        if len(quotes) % 2 or self._separator != self._dialect.delimiter or self._dialect.escape:
            return False
        return bool(may_adjoin[codes[quotes[::2] - 1]].all() and may_adjoin[codes[quotes[1::2] + 1]].all())

    @cached_property
    def _regular_records(self) -> re.Pattern[str]:
        """Matches as many as follow each other, which may be none. Arrow reads these as we would."""
        dialect, escape = self._dialect, re.escape(self._dialect.escape)
        delimiters = re.escape(
            self._separator + {SPACES: " \t", WHOLE_LINE: ""}.get(dialect.delimiter, dialect.delimiter)
        )
        pairs_quotes = self._separator != dialect.delimiter and dialect.delimiter != WHOLE_LINE
        cell = rf'[^"\n{escape}{delimiters}]*+' if pairs_quotes else rf'(?! *")[^\n{escape}{delimiters}]*+'
        if dialect.quoted is not False and dialect.delimiter != WHOLE_LINE:
            # A cell with both line breaks and delimiters may be a quotation that runs over rows.
            for excluded in [""] if dialect.delimiter in ",;" else [delimiters, "\n"]:
                cell = f'(?>"(?:[^"{escape}{excluded}]++|"")*+"|{cell})'
        irregular = rf'[ \t]*[#%]|(?:[ \t{delimiters}]|"")*+$'
        if dialect.allows_trailing_comments:
            irregular += r"|[^\n#]*+#"
        margin = "" if dialect.is_delimited else r"[ \t]*+"
        cells = f"{cell}(?:{dialect.grammar.delimiter}{cell}){{{dialect.width - 1}}}"
        return re.compile(rf"(?m)(?:(?!{irregular}){margin}{cells}{margin}\n)*+")

    def _tidy(self, chunk: RecordChunk, *, more_follows: bool = False) -> tuple[RecordChunk, bytes]:
        """Return the chunk with only records that Arrow can read, and any last one whose quotes are still open."""
        text, record = chunk.data.decode(errors=ERRORS), self._dialect.grammar.record
        closed = text + '"\n' * more_follows  # a record that is open runs on into this
        parts, skipped, shortened = list[bytes | bytearray](), list[Line](), list[Line]()
        marked: list[Line] = []
        start, number = 0, chunk.first_line
        while True:
            regular = next(self._regular_records.finditer(text, start))[0]
            parts.append(self._to_separators(regular.encode(errors=ERRORS)))
            start, number = start + len(regular), number + regular.count("\n")
            match = record.match(closed if len(text) - start <= LONGEST_LINE else text, start)
            if match is None or match.end() > len(text):
                break
            line, start = Line(number, match[0][:-1]), match.end()
            cells = self._read_irregular(line)
            quoted = ('"' + cell.replace('"', '""') + '"' for cell in cells)
            parts.append(self._separator.join(quoted).encode(errors=ERRORS) + b"\n")
            number += match[0].count("\n")
            if cells and self._dialect.strip_comment(line.text) != line.text:
                shortened.append(line)
            if cells and self._dialect.find_mark(line.text):
                marked.append(line)
            is_in_list = self._dialect.width == 1 and _NOT_BLANK.search(text, start)
            if not cells and (is_in_list or re.match(r"\s*[#%].", line.text)):
                skipped.append(line)
        tidy = chunk._replace(data=b"".join(parts), is_tidy=True, skipped=skipped, shortened=shortened, marked=marked)
        return tidy, text[start:].encode(errors=ERRORS)

    def _read_irregular(self, line: Line) -> list[str]:
        """Return the cells of a record, which are none for a comment or an empty row."""
        dialect, text = self._dialect, line.text
        if dialect.is_comment(text):
            return []
        has_backslash = '\\"' in text and not dialect.escape
        # Files with other delimiters seldom quote, so there a quote that does not close is text.
        is_strict = dialect.delimiter in ",;" or (has_backslash and dialect.delimiter != WHOLE_LINE)
        if is_strict and dialect.quoted is not False and dialect.has_open_quote(text):
            remedy = "--escape backslash" if has_backslash else "--quote none, if quotes are only text"
            raise bad_line(*line, f"has a quote that does not close around one cell. from-table takes {remedy}.")
        if "\n" in text and dialect.delimiter not in ",;" and dialect.quoted is None:
            self._require_no_rows_in_quotes(line)
        cells = dialect.split(text, as_typed=True)
        if cells == [""] * dialect.width and (
            dialect.width > 1 or text == '""' or (dialect.has_blank_gaps and not text)
        ):
            return cells
        if not any(cells) or (dialect.holds_values == (True,) and not cells[0].strip(",;")):
            return []
        if len(cells) < self._least_width or any(cells[dialect.width :]):
            problem = f"has {format_count(len(cells), 'cell')}, where the others have {dialect.width}."
            remedy = "If it is not data, put # in front of it."
            if "\\" in text:
                remedy += " If a backslash escapes, give from-table --escape backslash."
            if dialect.delimiter == SPACES:
                remedy += " For a node and its neighbours on each line, from-edges has --adjacency-list."
            raise bad_line(*line, f"{problem} {remedy}")
        return (cells + [""] * dialect.width)[: dialect.width]

    def _require_no_rows_in_quotes(self, record: Line) -> None:
        """Refuse a record whose lines are each a whole row, as where a quotation runs over rows of a TSV."""
        unquoted, lines = self._dialect._replace(quoted=False), record.text.split("\n")
        if all(len(unquoted.split(line)) == unquoted.width > 1 for line in lines if line):
            remedy = "If quotes are only text, give from-table --quote none, and otherwise --quote double."
            raise bad_line(record.number, lines[0], f"opens a quote that runs over whole rows. {remedy}")
