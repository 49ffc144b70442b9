"""Where a text table starts, and whether its first row is a header. docs/tables.md states the rule."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from tensorprep.io.table.date_formats import looks_like_time
from tensorprep.io.table.dialect import NO_VALUE, Dialect, Line, describe_line, is_value, mostly_values
from tensorprep.model.errors import FileError
from tensorprep.model.table import TableOptions

Rows: TypeAlias = Sequence[Sequence[str]]

_USUAL_NAME = re.compile(
    r"(?i:(?:[a-z]+[ ._-])?(?:id|idx|index|name|symbol|barcode)s?)|[a-z]+(?:Id|ID)|"
    r"(?i:(?:gene|cell|feature|sample|user|item|movie|node|label|source|src|target|dst|weight|rating)(?:s|id)?)"
)
_MISTYPED_NUMBER = r"[-+.]?[0-9].*|[0-9a-f]{8,}"
_YEAR = re.compile("(?:1[89]|20)[0-9]{2}")


class FirstRow(Enum):
    HEADER = "header"
    DATA = "data"
    CONFLICTING = "has signs of both"
    UNKNOWN = "has no sign of either"


class Layout(NamedTuple):
    dialect: Dialect
    first_row: int
    """The number of the line on which the data starts."""
    sample: list[list[str]]
    """The cells of the first rows."""
    names: list[str] | None = None
    """One for each column. That of an unnamed column is empty."""
    titles: Sequence[Line] = ()
    """The lines above the table that are no comments."""
    possible_header: bool = False
    """Whether the first row of `sample` may be called a header, by asking for a column under that name."""
    doubt: str | None = None
    """Why the file cannot be read until an option decides."""


def find_layout(lines: Sequence[Line], dialect: Dialect, options: TableOptions, *, bare: bool, is_csv: bool) -> Layout:
    """Return the layout of a file that begins with these lines. `is_csv` is true for .csv and .tsv."""
    kept = [line for line in lines if not dialect.is_comment(dialect.unify(line.text))]
    rows = [dialect.split_line(line.text) for line in kept]
    if not rows:
        return Layout(dialect, lines[-1].number + 1 if lines else 1, [], _names_in_comment(dialect, lines))
    start = _count_titles(kept, rows, dialect.width, options)
    top, first, below = kept[start], rows[start], [row for row in rows[start + 1 :] if len(row) >= dialect.width]
    commented = _names_in_comment(dialect, [line for line in lines if line.number < top.number])
    as_data = Layout(dialect, top.number, [first, *below], commented, kept[:start])
    if options.header is False or (options.header is None and commented and not any(dialect.holds_values)):
        return as_data
    verdict = FirstRow.HEADER if options.header else _judge(first, below)
    as_data = as_data._replace(possible_header=verdict in (FirstRow.UNKNOWN, FirstRow.CONFLICTING))
    if verdict is FirstRow.UNKNOWN:
        verdict = _default(as_data, options, bare=bare, is_csv=is_csv)
    if verdict is FirstRow.DATA:
        return as_data
    if verdict is not FirstRow.HEADER:
        doubt = f"{describe_line(top)} may be a header or a row of data. Say which with from-table's --header yes|no."
        return as_data._replace(doubt=doubt)
    if options.header is None and below and _is_second_header(below[0], dialect):
        problem = f"{describe_line(kept[start + 1])} has text above the numbers, and may be part of the header."
        return as_data._replace(doubt=f"{problem} Put # in front of it, or keep it with from-table's --header yes.")
    names = [""] * _has_row_names(top, first, below, dialect, options) + first
    width = len(names) if any(names[dialect.width :]) else dialect.width  # the rows are then refused, as too short
    dialect = dialect._replace(has_header=True, width=width)
    return Layout(dialect, top.number + top.text.count("\n") + 1, below, (names + [""] * width)[:width], kept[:start])


def _judge(first: Sequence[str], below: Rows) -> FirstRow:
    """Compare a row with those below it. The first sign decides, in the order that docs/tables.md gives."""
    columns = [[cell for cell in column if not _is_gap(cell)] for column in zip(*below, strict=False)]
    columns = columns or [[] for _ in first]
    pairs = [(cell, column) for cell, column in zip(first, columns, strict=False) if not _is_gap(cell)]
    numbers = [(cell, column) for cell, column in pairs if _is_number(cell)]
    if any(columns[len(first) :]):  # R leaves out the name of the row names
        return FirstRow.DATA if numbers else FirstRow.HEADER
    if len(first) > 1 and not first[0] and all(first[1:]) and _are_row_names([row[0] for row in below]):
        return FirstRow.HEADER
    names_values = any(_names_values(cell, column, is_alone=len(pairs) == 1) for cell, column in pairs)
    has_usual_name = any(is_usual_name(cell) and 2 * column.count(cell) <= len(column) for cell, column in pairs)
    recurs = not {cell for cell, _ in pairs}.isdisjoint(cell for column in columns for cell in column)
    stands_out = len(first) > 1 and not recurs and any(_stands_out(cell, column) for cell, column in pairs)
    follow_word = stands_out and not _is_number(first[0])
    if verdict := _judge_labels(numbers, is_named=names_values or has_usual_name, follow_word=follow_word):
        return verdict
    if names_values:
        return FirstRow.CONFLICTING if numbers else FirstRow.HEADER
    if any(cell in column for cell, column in numbers):
        return FirstRow.DATA
    if has_usual_name:
        return FirstRow.CONFLICTING if numbers or recurs else FirstRow.HEADER
    if numbers or recurs or any(is_value(cell) or looks_like_time(cell) for cell in first if cell):
        return FirstRow.DATA
    if stands_out:
        return FirstRow.HEADER
    return FirstRow.DATA if any(_is_like(cell, column) for cell, column in pairs) else FirstRow.UNKNOWN


def _judge_labels(numbers: Sequence[tuple[str, list[str]]], *, is_named: bool, follow_word: bool) -> FirstRow | None:
    """Judge a row by its numbers, each with its column, if they may be labels: years, or numbers of columns."""
    cells, below = [cell for cell, _ in numbers], [cell for _, column in numbers for cell in column]
    if not cells or not _is_sorted(cells) or len(set(cells)) < len(cells):
        return None
    are_years = all(map(_YEAR.fullmatch, cells)) and not any(map(_YEAR.fullmatch, below))
    are_positions = cells == list(map(str, range(len(cells))))
    above_fractions = bool(below) and not any(re.fullmatch("[-+]?[0-9]+", cell) for cell in below)
    if is_named:
        has_equal_steps = len(cells) > 2 and len({float(right) - float(left) for left, right in pairwise(cells)}) == 1
        return FirstRow.HEADER if are_years or has_equal_steps or (above_fractions and len(cells) > 1) else None
    if above_fractions and (are_years or are_positions):
        return FirstRow.HEADER if len(cells) > 2 or (are_years and follow_word) else FirstRow.CONFLICTING
    if are_years:
        return FirstRow.CONFLICTING if below and len(cells) > 1 else None
    may_be_edges = _is_sorted(numbers[0][1])  # an edge list may begin 0,1,2
    is_doubtful = above_fractions or (are_positions and not may_be_edges)
    return FirstRow.CONFLICTING if is_doubtful and len(cells) > 2 else None


def _default(layout: Layout, options: TableOptions, *, bare: bool, is_csv: bool) -> FirstRow:
    """Decide for a row of text that has no sign of either."""
    is_alone, is_list = len(layout.sample) == 1, layout.dialect.width == 1 or not layout.dialect.is_delimited
    if options.names:
        return FirstRow.DATA
    if not is_alone and layout.sample[0][1:].count("") > layout.sample[1].count(""):  # it may also be a title
        return FirstRow.UNKNOWN
    if is_csv and (is_alone or not bare):
        return FirstRow.HEADER
    if bare:
        return FirstRow.DATA if is_list or is_alone else FirstRow.UNKNOWN
    return FirstRow.UNKNOWN if is_list else FirstRow.HEADER


def is_usual_name(cell: str) -> bool:
    return bool(_USUAL_NAME.fullmatch(cell))


def _is_gap(cell: str) -> bool:
    """Whether it is empty, `NA` or the like, or a mark such as `?` or `-`."""
    return bool(re.fullmatch(rf"{NO_VALUE}|[?.*-]+", cell))


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[.,]?[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?", cell)) and not looks_like_time(cell)


def _is_sorted(cells: Sequence[str]) -> bool:
    return all(map(str.isdecimal, cells)) and list(cells) == sorted(cells, key=float)


def _names_values(cell: str, column: Sequence[str], *, is_alone: bool) -> bool:
    """Whether it is a word above numbers, booleans or times, or a date above numbers."""
    if looks_like_time(cell):
        return bool(column) and all(map(_is_number, column))
    if is_value(cell) or _is_number(cell) or (is_alone and re.fullmatch(_MISTYPED_NUMBER, cell)):
        return False
    return mostly_values(column) or 2 * sum(map(looks_like_time, column)) > len(column)


def _stands_out(cell: str, column: Sequence[str]) -> bool:
    """Whether the text below it all has digits, or capitals, or is all repeated, and it is not so."""
    if column and all(map(_has_digit, column)) and not _has_digit(cell):
        return True
    if len(column) > 1 and all(each[0].isupper() for each in column) and cell.islower():
        return True
    return len(column) >= 10 and min(Counter(column).values()) >= 3


def _is_like(cell: str, column: Sequence[str]) -> bool:
    """Whether it is an id such as those below it: with digits, and with the length or the first letter of one."""
    is_alike = any(len(each) == len(cell) or each[0] == cell[0] for each in column)
    return is_alike and all(map(_has_digit, [cell, *column]))


def _has_digit(cell: str) -> bool:
    return bool(re.search("[0-9]", cell))


def _are_row_names(cells: Sequence[str]) -> bool:
    """Whether they are distinct, and no fractions."""
    are_labels = all(cell.isdecimal() or (cell and not _is_number(cell)) for cell in cells)
    return are_labels and len(set(cells)) == len(cells) > 0


def _has_row_names(top: Line, names: Sequence[str], below: Rows, dialect: Dialect, options: TableOptions) -> bool:
    """Whether the header is short of the first column's name, as R writes it, and not of the last one's."""
    if len(names) >= dialect.width or not any(any(row[len(names) :]) for row in below):
        return False
    is_one_short = len(names) == dialect.width - 1
    if options.row_names is not None or options.names:
        return bool(options.row_names) and is_one_short
    cells = [row[0] for row in below]
    may_be_data = len(names) == 1 or all(map(str.isdecimal, cells))
    is_like_r = top.text.startswith('"') or dialect.delimiter not in ",;" or not may_be_data
    names_first_column = is_usual_name(names[0]) and not top.text.startswith('"')
    if is_one_short and is_like_r and _are_row_names(cells) and not names_first_column:
        return True
    hint = "Give from-table --row-names yes if the first column has no name, or no if the last has none."
    if len(names) == 1 and dialect.delimiter == ",":
        hint += " For one column with decimal commas, give --delimiter none --decimal comma."
    raise FileError(f"the header, {describe_line(top)}, is shorter than the rows of {dialect.width} cells.", hint)


def _is_second_header(row: Sequence[str], dialect: Dialect) -> bool:
    """Whether it has text, such as units, and no value in several columns of values, or is a lone name."""
    cells = [cell for cell, holds in zip(row, dialect.holds_values, strict=False) if holds]
    present = [cell for cell in cells if not re.fullmatch(rf"{NO_VALUE}|[?.*]+", cell)]
    is_telling = len(present) > 1 or (dialect.width == 1 and any(map(is_usual_name, present)))
    return is_telling and not any(is_value(cell) or _is_number(cell) for cell in present)


def _count_titles(lines: Sequence[Line], rows: Rows, width: int, options: TableOptions) -> int:
    """Return how many rows stand above the table: short rows of text, with a header or a blank line after them."""
    filled = [len(row) if all(row[1:]) else sum(map(bool, row)) for row in rows]  # an index has no name
    full = max(filled)
    is_short = [count <= min(full - 1, 2) or len(row) <= full // 2 for row, count in zip(rows, filled, strict=True)]
    for start in range(is_short.index(False) if full else 0, 0, -1):
        if any(all(map(is_value, row)) for row in rows[:start]):
            continue
        is_set_apart = lines[start].number > lines[start - 1].number + 1
        if is_set_apart and all(len(row) < width or not any(row[1:]) for row in rows[:start]):
            return start
        verdict = _judge(rows[start], [row for row in rows[start + 1 :] if len(row) >= width])
        is_header = verdict is FirstRow.HEADER or (is_set_apart and verdict is FirstRow.UNKNOWN)
        if is_header and options.header is not False:
            return start
    return 0


def _names_in_comment(dialect: Dialect, lines: Sequence[Line]) -> list[str] | None:
    """Return the names in the last of these lines, since SNAP and numpy.savetxt put the header in a comment."""
    if not lines or not lines[-1].text.lstrip().startswith(("#", "%")):
        return None
    names = dialect.split_line(lines[-1].text.lstrip("#% \t"))
    fits = len(names) == dialect.width and all(names) and not any(map(is_value, names))
    return names if fits and (dialect.width > 1 or " " not in names[0]) else None
