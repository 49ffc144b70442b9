"""How a text table is laid out: its delimiter, its comments, and what stands above the data."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from tensorprep.io.table.date_formats import looks_like_date, looks_like_time
from tensorprep.model.table import TableOptions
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

_DELIMITERS = ("\t", "::", ";", ",", "|", SPACES)
"""In order of precedence: cells between tabs may hold semicolons, and those between semicolons, commas."""
_COLUMN_NAME = re.compile(
    r"(?i:(?:[a-z]+[ ._-])?(?:id|idx|index|name|symbol|barcode)s?)|[a-z]+(?:Id|ID)|"
    r"(?i:(?:gene|cell|feature|sample|user|item|movie|node|label|source|src|target|dst|weight|rating)(?:s|id)?)"
)
"""Decides only where nothing else tells a first line of text from the text below it."""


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
        single = len(self.delimiter.encode()) == 1 and self.delimiter not in (SPACES, WHOLE_LINE)
        return self.delimiter if single else UNIT_SEPARATOR

    @property
    def allows_trailing_comments(self) -> bool:
        """Whether a comment may follow the last cell: where that is a number, or the file is a plain list."""
        may_follow = self.holds_values[-1:] == (True,) or self.delimiter in (SPACES, WHOLE_LINE)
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
            if self.delimiter in ",;":
                raise ValueError from error
            cells = text.split(self.separator)  # files with other delimiters seldom quote, or escape quotes
        return [cell.strip(" \t") for cell in cells]

    def is_comment(self, text: str) -> bool:
        """Whether a line that begins with # or % is no row of the table, as `#1,5` or the token `##ing` would be."""
        text = text.lstrip(" \t")
        if not text.startswith(("#", "%")):
            return False
        if self.holds_values[:1] == (True,):
            if self.has_header and re.match(r"[#%]+[^#%\s]", text):  # such as #DIV/0! or #2, in place of a number
                return not self._fits(["", *_split_leniently(self, text)[1:]])
            return not re.match(rf"(?i)#n/a(?:{re.escape(self.separator)}|$)", text)
        if self.delimiter in (SPACES, WHOLE_LINE) and re.match(r"[#%]+\s+\S", text):
            cells = text.split(self.separator)
            return not (any(self.holds_values) and self._fits(cells))
        return not self._fits(_split_leniently(self, text))

    def _fits(self, cells: Sequence[str]) -> bool:
        values = (cell for cell, holds in zip(cells, self.holds_values, strict=False) if holds)
        return len(cells) == self.width and all(map(is_value, values))


class Layout(NamedTuple):
    dialect: Dialect
    first_row: int
    """The number of the line on which the data starts."""
    sample: list[list[str]]
    """The cells of the first rows."""
    names: list[str] | None = None
    """One for each column. That of an unnamed column is empty."""
    notes: tuple[str, ...] = ()
    """What was assumed, or passed over."""
    possible_header: bool = False
    """Whether the first row is text above text, and might as well be a header."""


def is_value(cell: str) -> bool:
    return bool(re.fullmatch(f"{NUMBER}|{BOOLEAN}|{NO_VALUE}", cell)) or looks_like_date(cell)


def find_layout(lines: Sequence[Line], options: TableOptions, *, header_by_default: bool, is_csv: bool) -> Layout:
    """Return the layout that the first records of a file suggest, where the options do not settle it."""
    lines = [line for line in lines if not re.fullmatch(r'(?:[\s,;|]|"")*+', line.text) or len(line.text) == 1]
    lines = [line for line in lines if line.text.strip()]
    delimiter = options.delimiter
    if lines and (hint := re.fullmatch("sep=(.)", lines[0].text)):  # Excel's way to name the delimiter
        delimiter, lines = delimiter or hint[1], lines[1:]
    dialect = _find_dialect(lines, delimiter, is_csv=is_csv)
    notes = _note_csv_delimiter(dialect, lines) if is_csv and not delimiter else []
    unified = [(line, _unify(dialect, line.text)) for line in lines]
    rows = [(line, _split_leniently(dialect, text)) for line, text in unified if not dialect.is_comment(text)]
    end = lines[-1].number + 1 if lines else 1
    if not rows:
        return Layout(dialect, end, [], _names_in_comment(dialect, lines))
    titles = _count_titles(rows, dialect, options)
    (top, first), below = rows[titles], [cells for _, cells in rows[titles + 1 :] if len(cells) >= dialect.width]
    notes += [f"{describe_line(line)} stands above the table, and is left out." for line, _ in rows[:titles]]
    commented = _names_in_comment(dialect, [line for line in lines if line.number < top.number])
    headed = options.header
    if headed is None:
        headed = False if commented and not any(dialect.holds_values) else _is_header(first, below, dialect)
        if headed is None and options.names:
            headed = False
        if (headed or (headed is None and header_by_default)) and not _is_plain_header(first, dialect):
            notes.append(f"{describe_line(top)} is taken as a header.")
    if not (headed or (headed is None and header_by_default)):
        stands_out = options.header is None and not (commented or any(map(is_value, first)) or _recurs(first, below))
        return Layout(dialect, top.number, [first, *below], commented, tuple(notes), headed is None or stands_out)
    dialect = dialect._replace(has_header=True)
    names = [""] * _lacks_first_name(first, below, dialect) + first
    if any(names[dialect.width :]):
        dialect = dialect._replace(width=len(names))  # the rows are then refused, as too short
    names = (names + [""] * dialect.width)[: dialect.width]
    return Layout(dialect, top.number + top.text.count("\n") + 1, below, names, tuple(notes))


def describe_line(line: Line) -> str:
    return f"line {line.number:,} ({line.text[:60].replace(UNIT_SEPARATOR, ' ')!r})"


def _note_csv_delimiter(dialect: Dialect, lines: Sequence[Line]) -> list[str]:
    """Return a note if a .csv is split at something unexpected, or could have been."""
    is_split = dialect.delimiter != WHOLE_LINE
    delimiter = dialect.delimiter if is_split else _find_dialect(lines, None, is_csv=False).delimiter
    if delimiter in (",", "\t", WHOLE_LINE):
        return []
    shown = "spaces" if delimiter == SPACES else repr(delimiter)
    return [f"its lines are {'split' if is_split else 'not split'} at {shown}. from-table's --delimiter decides."]


def _find_dialect(lines: Sequence[Line], delimiter: str | None, *, is_csv: bool) -> Dialect:
    """Return the dialect in which the most lines have one number of cells, if that is more than one."""
    plain = [line.text for line in lines if not line.text.lstrip().startswith(("#", "%"))]
    texts = plain or [line.text for line in lines if not re.match(r"\s*[#%]+\s", line.text)]
    texts = [_strip_trailing_comment(text) if re.search(r'[0-9"]\s+#', text) else text for text in texts]
    best, best_rows, most_agreeing = Dialect(delimiter or WHOLE_LINE), list(map(Dialect(WHOLE_LINE).split, texts)), 0
    for candidate in map(Dialect, [delimiter] if delimiter else _DELIMITERS):
        rows = [_split_leniently(candidate, _unify(candidate, text)) for text in texts]
        widths = Counter(map(len, reversed(rows[1:] or rows))).most_common(1)
        width = widths[0][0] if widths else 1
        if is_csv and not delimiter and not _may_split_csv(candidate, rows, width):
            continue
        rows = [row for row in rows if len(row) == width]
        if (delimiter or _is_plausible(candidate, rows, len(texts))) and len(rows) > most_agreeing:
            best, best_rows, most_agreeing = candidate._replace(width=width), rows, len(rows)
            if len(rows) >= 0.9 * len(texts):
                break
    if not delimiter and not most_agreeing:
        words = [text.split() for text in texts]
        if _is_ragged_numbers(words):
            return Dialect(SPACES, max(map(len, words)), (True,))  # ragged lines of numbers, which will be refused
        if is_csv and any("\n" in text for text in texts):
            best = Dialect(",")  # a plain list has no cells that span lines
    columns = zip(*(best_rows[1:] or best_rows), strict=True)
    return best._replace(holds_values=tuple(map(_mostly_values, columns)))


def _may_split_csv(dialect: Dialect, rows: Sequence[Sequence[str]], width: int) -> bool:
    """Whether there is reason to split a .csv at this delimiter, which a lone column may as well hold as text."""
    if dialect.delimiter in (",", "\t") or not rows:
        return True
    splits_first_line = len(rows[0]) > 1
    columns = zip(*(row for row in rows if len(row) == width), strict=True)
    has_numbers = any(re.fullmatch(NUMBER, column[-1]) for column in columns)
    if dialect.delimiter == SPACES:
        return splits_first_line and (has_numbers or _recurs(rows[0], rows[1:]))  # as the nodes of an edge list do
    return splits_first_line or has_numbers


def _is_plausible(dialect: Dialect, rows: Sequence[Sequence[str]], lines: int) -> bool:
    """Whether `rows`, which have one width, are enough of the lines. Names may hold spaces, so those need more."""
    if not rows or len(rows[0]) < 2:
        return False
    if dialect.delimiter == SPACES and not any(map(_mostly_values, zip(*rows, strict=True))):
        return len(rows) == lines
    return 2 * len(rows) >= lines - (lines > 2) or (lines <= 8 and len(rows) >= 2)


def _is_ragged_numbers(rows: Sequence[Sequence[str]]) -> bool:
    numeric = [row for row in rows if all(map(is_value, row))]
    return 2 * len(numeric) > len(rows) and any(len(row) > 1 for row in numeric)


def _mostly_values(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell]
    return 2 * sum(map(is_value, present)) > len(present) > 0


def _count_titles(rows: Sequence[tuple[Line, list[str]]], dialect: Dialect, options: TableOptions) -> int:
    """Return how many rows stand above the table: short rows of text, with a header or a blank line after them."""
    # pandas and R leave the first cell of a header empty
    filled = [len(cells) if all(cells[1:]) else sum(map(bool, cells)) for _, cells in rows]
    full = max(filled)
    count = next(number for number, cells in enumerate(filled) if cells > max(full // 2, min(full - 1, 2)) - (full < 2))
    for number in range(count, 0, -1):
        (line, cells), (previous, _) = rows[number], rows[number - 1]
        below = [cells for _, cells in rows[number + 1 :] if len(cells) >= dialect.width]
        set_apart = line.number > previous.number + 1 and all(len(cells) < dialect.width for _, cells in rows[:number])
        is_text = not any(all(map(is_value, cells)) for _, cells in rows[:number])
        may_be_header = options.header is not False and not (below and counts_rows([cells, *below]))
        if is_text and (set_apart or (may_be_header and _is_header(cells, below, dialect))):
            return number
    return 0


def _is_header(first: Sequence[str], below: Sequence[Sequence[str]], dialect: Dialect) -> bool | None:
    """Return whether a first row is a header, or None if nothing tells."""
    if _lacks_first_name(first, below, dialect) and not any(map(is_value, first)):
        return True
    if len(first) < dialect.width and any(any(row[len(first) :]) for row in below):
        return False
    if len(first) > 1 and not first[0] and all(first[1:]) and _has_row_names(below):
        names_are_numbers = any(map(is_value, first[1:]))
        if counts_rows(below) or not names_are_numbers:
            return True  # pandas leaves it empty
    above_values = [cell for cell, holds in zip(first, dialect.holds_values, strict=False) if holds]
    if below and any(not is_value(cell) and not re.match(r"[-+.]?[0-9]|[0-9a-f]{8,}$", cell) for cell in above_values):
        return True
    if _recurs(first, below):
        return False
    if any(map(_COLUMN_NAME.fullmatch, first)):
        return True
    if any(cell and is_value(cell) for cell in first):
        return False
    if dialect.width == 1 and 2 * sum(looks_like_time(row[0]) for row in below) > len(below):
        return not looks_like_time(first[0])
    if dialect.width > 1 and below:
        with_digits = [all(re.search("[0-9]", cell) for cell in column) for column in zip(*below, strict=False)]
        if numbered := [cell for cell, has_digits in zip(first, with_digits, strict=False) if has_digits]:
            return not all(re.search("[0-9]", cell) for cell in numbered)
    return None


def _recurs(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether some text of the first row is also below it."""
    return not set(first).isdisjoint(cell for row in below for cell in row if not is_value(cell))


def _is_plain_header(first: Sequence[str], dialect: Dialect) -> bool:
    """Whether no reader would take it for data, so that there is nothing to say."""
    if dialect.width == 1:
        return dialect.holds_values == (True,) and bool(_COLUMN_NAME.fullmatch(first[0]))
    return any(dialect.holds_values) and not any(cell and is_value(cell) for cell in first)


def _lacks_first_name(first: Sequence[str], below: Sequence[Sequence[str]], dialect: Dialect) -> bool:
    """Whether the header is one short, as R leaves out the name of the row names."""
    return len(first) == dialect.width - 1 and _has_row_names(below) and any(row[-1] for row in below)


def _has_row_names(rows: Sequence[Sequence[str]]) -> bool:
    names = [row[0] for row in rows]
    if not names or not all(names) or len(set(names)) < len(names):
        return False
    return not any(map(is_value, names)) or (all(map(str.isdecimal, names)) and (names[0] != "0" or counts_rows(rows)))


def counts_rows(rows: Sequence[Sequence[str]]) -> bool:
    return any([row[0] for row in rows] == [str(start + n) for n in range(len(rows))] for start in (0, 1))


def _names_in_comment(dialect: Dialect, lines: Sequence[Line]) -> list[str] | None:
    """Return the names in the last of these lines, since SNAP and numpy.savetxt put the header in a comment."""
    if not lines or not lines[-1].text.lstrip().startswith(("#", "%")):
        return None
    names = _split_leniently(dialect, _unify(dialect, lines[-1].text.lstrip("#% \t")))
    fits = len(names) == dialect.width and all(names) and not any(map(is_value, names))
    return names if fits and (dialect.width > 1 or " " not in names[0]) else None


def _strip_trailing_comment(text: str) -> str:
    return re.sub(r'(?<=\S)[ \t\x1f]+#(?:[ \t\x1f][^"]*)?$', "", text) if "#" in text else text


def _unify(dialect: Dialect, text: str) -> str:
    data = dialect.unify_delimiters(text.encode(errors=ERRORS) + b"\n")
    return data[:-1].decode(errors=ERRORS)


def _split_leniently(dialect: Dialect, text: str) -> list[str]:
    try:
        return dialect.split(text)
    except ValueError:
        return text.split(dialect.separator)


def _collapse_spaces(data: Bytes) -> Bytes:
    data = data.replace(b"\t", b" ")
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.replace(b"\n ", b"\n").replace(b" \n", b"\n").removeprefix(b" ")
