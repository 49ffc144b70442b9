"""How the lines of a text table split into cells: its delimiter, its quotes and its comments."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from tensorprep.io.table.date_formats import looks_like_date
from tensorprep.model.text import ERRORS

Bytes: TypeAlias = bytes | bytearray

SPACES = " "
"""The delimiter that stands for any run of spaces and tabs."""
WHOLE_LINE = "\n"
"""The delimiter of a list with one item a line."""
UNIT_SEPARATOR = "\x1f"
"""Takes the place of a delimiter that Arrow cannot, which is any but a single byte."""

NUMBER = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity|nan))"
BOOLEAN = "(?i:true|false)"
NO_VALUE = r"(?i:n/?a|#n/a|null|none|<na>)|\\N|"
"""What marks a missing value among numbers. Among text, only an empty cell does."""

_SPREADSHEET_ERROR = r"#(?:(?i:n/a)|NAME\?|[A-Z/0]+!)(?:[,;|\t\x1f]|$)"
_DELIMITERS = ("\t", "::", ";", ",", "|")
"""In order of precedence, for a tie: cells between tabs may hold semicolons, and those between semicolons, commas."""


class Line(NamedTuple):
    number: int
    text: str


class Dialect(NamedTuple):
    delimiter: str
    width: int = 1
    holds_values: tuple[bool, ...] = ()
    """For each column, whether it mostly holds numbers, booleans or dates."""
    has_header: bool = False
    keeps_trailing_comments: bool = False

    @property
    def separator(self) -> str:
        """The one byte that parts cells, once `unify_delimiters` has run."""
        single = len(self.delimiter.encode()) == 1 and self.is_delimited
        return self.delimiter if single else UNIT_SEPARATOR

    @property
    def is_delimited(self) -> bool:
        """False for a plain list: one item a line, or words between spaces."""
        return self.delimiter not in (SPACES, WHOLE_LINE)

    @property
    def allows_trailing_comments(self) -> bool:
        """Whether a comment may follow the last cell: where that is a number, or the file is a plain list."""
        may_follow = self.holds_values[-1:] == (True,) or not self.is_delimited
        return may_follow and not self.keeps_trailing_comments

    def strip_comment(self, text: str) -> str:
        """Return a record without the comment that follows its last cell, if it has one."""
        shorter = _strip_trailing_comment(text) if self.allows_trailing_comments else text
        return shorter if shorter.count(self.separator) >= self.width - 1 else text

    def unify_delimiters(self, data: Bytes) -> Bytes:
        """Return whole lines with each delimiter that is outside quotes as `separator`."""
        separator = self.separator.encode()
        if self.delimiter in (self.separator, WHOLE_LINE):
            return data
        if self.delimiter == SPACES:
            if b'"' not in data:
                return _collapse_spaces(data).replace(b" ", separator)
            data, delimiter = re.sub(rb"(?m)^[ \t]+|[ \t]+$", b"", data), rb"[ \t]+"
        else:
            if b'"' not in data:
                return data.replace(self.delimiter.encode(), separator)
            delimiter = re.escape(self.delimiter.encode())
        quoted_or_delimiter = rb'(?m)(^|%s)("(?:[^"\n]|"")*+"(?=%s|$))?' % (delimiter, delimiter)
        return re.sub(quoted_or_delimiter, lambda match: (match[1] and separator) + (match[2] or b""), data)

    def split(self, text: str) -> list[str]:
        """Return the cells of one record, whose delimiters are unified. A quote that does not close is a ValueError."""
        text = self.strip_comment(text)
        if self.delimiter == WHOLE_LINE:
            cell = text.strip(" \t")
            return [cell[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*+"', cell) else cell]
        padded_quote = rf'" +(?={re.escape(self.separator)}|$)'
        try:
            (cells,) = csv.reader(
                [re.sub(padded_quote, '"', text)], delimiter=self.separator, skipinitialspace=True, strict=True
            )
        except csv.Error as error:
            if self.delimiter in ",;" or '\\"' in text:
                raise ValueError from error
            cells = text.split(self.separator)  # files with other delimiters seldom quote, or escape quotes
        return [cell.strip(" \t") for cell in cells]

    def unify(self, text: str) -> str:
        return self.unify_delimiters(text.encode(errors=ERRORS) + b"\n")[:-1].decode(errors=ERRORS)

    def split_line(self, text: str) -> list[str]:
        """Return the cells of a record as the file has it, whether or not its quotes close."""
        text = self.unify(text)
        try:
            return self.split(text)
        except ValueError:
            return text.split(self.separator)

    def is_comment(self, text: str) -> bool:
        """Whether a line that begins with # or % is no row of the table, as `#1,5` or the token `##ing` would be."""
        text = text.lstrip(" \t")
        if not text.startswith(("#", "%")) or re.match(_SPREADSHEET_ERROR, text):
            return False
        if self.holds_values[:1] == (True,):
            if self.has_header and re.match(r"[#%]+[^#%\s]", text):  # such as #2, in place of a number
                return not self._fits(["", *self.split_line(text)[1:]])
            return True
        if not self.is_delimited and re.match(r"[#%]+\s+\S", text):
            cells = text.split(self.separator)
            return not (any(self.holds_values) and self._fits(cells))
        return not self._fits(self.split_line(text))

    def _fits(self, cells: Sequence[str]) -> bool:
        values = (cell for cell, holds in zip(cells, self.holds_values, strict=False) if holds)
        return len(cells) == self.width and all(map(is_value, values))


def is_value(cell: str) -> bool:
    return bool(re.fullmatch(f"{NUMBER}|{BOOLEAN}|{NO_VALUE}", cell)) or looks_like_date(cell)


def mostly_values(cells: Sequence[str]) -> bool:
    """Whether most cells that are not empty are values, with either decimal mark."""
    present = [cell.replace(",", ".") if cell[0].isdigit() or cell[0] == "-" else cell for cell in cells if cell]
    return 2 * sum(map(is_value, present)) > len(present) > 0


def describe_line(line: Line) -> str:
    return f"line {line.number:,} ({line.text[:60].replace(UNIT_SEPARATOR, ' ')!r})"


def find_dialect(lines: Sequence[Line], delimiter: str | None, *, is_csv: bool) -> Dialect:
    """Return the dialect that gives the most lines one number of cells, and then the most columns of values."""
    plain = [line.text for line in lines if not line.text.lstrip().startswith(("#", "%"))]
    texts = plain or [line.text for line in lines if not re.match(r"\s*[#%]+\s", line.text)]
    texts = [_strip_trailing_comment(text) if re.search(r'[0-9"]\s+#', text) else text for text in texts]
    if delimiter:
        return _split_all(delimiter, texts).dialect
    splits = [_split_all(each, texts) for each in _DELIMITERS if any(each in text for text in texts)]
    splits = [split for split in splits if _is_plausible(split, is_csv=is_csv)]
    if any(len(words) > 1 and all(map(is_value, words)) for words in (text.split(" ") for text in texts)):
        splits = [split for split in splits if split.dialect.delimiter != "\t"]  # tabs are among the spaces
    if splits:
        return max(splits, key=lambda split: (len(split.agreeing), sum(split.dialect.holds_values))).dialect
    words = _split_all(SPACES, texts)
    if _is_plausible(words, is_csv=is_csv):
        return words.dialect
    numeric = [row for row in words.rows if all(map(is_value, row))]
    if 2 * len(numeric) > len(texts) and any(len(row) > 1 for row in numeric):
        return Dialect(SPACES, max(map(len, words.rows)), (True,))  # ragged lines of numbers, which will be refused
    spans_lines = is_csv and any("\n" in text for text in texts)
    return _split_all(WHOLE_LINE, texts).dialect._replace(delimiter="," if spans_lines else WHOLE_LINE)


class _Split(NamedTuple):
    """The first lines, as one delimiter splits them."""

    dialect: Dialect
    rows: list[list[str]]
    agreeing: list[list[str]]
    """The rows that have the usual number of cells."""


def _split_all(delimiter: str, texts: Sequence[str]) -> _Split:
    rows = list(map(Dialect(delimiter).split_line, texts))
    widths = Counter(map(len, reversed(rows[1:] or rows)))
    width = max(widths, key=widths.__getitem__, default=1)
    agreeing = [row for row in rows if len(row) == width]
    columns = zip(*(agreeing[1:] or agreeing), strict=True)
    return _Split(Dialect(delimiter, width, tuple(map(mostly_values, columns))), rows, agreeing)


def _is_plausible(split: _Split, *, is_csv: bool) -> bool:
    """Whether it gives a table, and does not only cut up the text of one column."""
    dialect, rows, agreeing = split
    most_agree = 2 * len(agreeing) >= len(rows) - (len(rows) > 2) or (len(rows) <= 8 and len(agreeing) >= 2)
    if dialect.width < 2 or not most_agree:
        return False
    splits_first_line, has_values = len(rows[0]) > 1, any(dialect.holds_values)
    if dialect.delimiter != SPACES:
        return dialect.delimiter in ",\t" or splits_first_line or has_values
    if is_csv:
        recurs = not set(rows[0]).isdisjoint(cell for row in rows[1:] for cell in row)  # as an edge list's nodes do
        return splits_first_line and (has_values or recurs)
    return has_values or len(agreeing) == len(rows)


def _strip_trailing_comment(text: str) -> str:
    return re.sub(r'(?<=\S)[ \t\x1f]+#(?:[ \t\x1f][^"]*)?$', "", text) if "#" in text else text


def _collapse_spaces(data: Bytes) -> Bytes:
    data = data.replace(b"\t", b" ")
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.replace(b"\n ", b"\n").replace(b" \n", b"\n").removeprefix(b" ")
