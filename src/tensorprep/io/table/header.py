"""Where a text table starts, and whether its first row is a header. docs/tables.md states the rule."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from enum import Flag, auto
from itertools import chain, pairwise
from typing import NamedTuple, TypeAlias

from tensorprep.io.table.dialect import Dialect, Kind, Line, are_values, kind_of, kind_of_column
from tensorprep.model.errors import FileError
from tensorprep.model.table import ID_NAME, TableOptions

Rows: TypeAlias = Sequence[Sequence[str]]

_USUAL_NAME = re.compile(
    f"{ID_NAME}|"
    r"(?i:(?:gene|cell|feature|sample|user|item|movie|node|label|source|src|target|dst|weight|rating)(?:s|id)?)"
)
_MISTYPED_NUMBER = re.compile(r"[-+.]?[0-9].*|[0-9a-f]{8,}")
_YEAR = re.compile("(?:1[89]|20)[0-9]{2}")
_DIGIT = re.compile("[0-9]")
_NAMES_VALUES = {(Kind.TEXT, Kind.NUMBER), (Kind.TEXT, Kind.KEYWORD), (Kind.TEXT, Kind.TIME), (Kind.TIME, Kind.NUMBER)}
"""The kinds of a first cell and of those below it that show a header."""


class Vote(Flag):
    """What the first row is taken for."""

    NONE = 0
    HEADER = auto()
    DATA = auto()
    BOTH = HEADER | DATA


class _Column(NamedTuple):
    first: str
    below: list[str]
    """Without the gaps."""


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
    kept = [line for line in lines if not dialect.is_comment(line.text)]
    rows = [dialect.split(line.text) for line in kept]
    if not rows:
        return Layout(dialect, lines[-1].number + 1 if lines else 1, [], _names_in_comment(dialect, lines))
    start = _count_titles(kept, rows, dialect.width, options)
    top, first, below = kept[start], rows[start], [row for row in rows[start + 1 :] if len(row) >= dialect.width]
    commented = _names_in_comment(dialect, [line for line in lines if line.number < top.number])
    as_data = Layout(dialect, top.number, [first, *below], commented, kept[:start])
    if options.header is False or (options.header is None and commented and not any(dialect.holds_values)):
        return as_data
    vote = Vote.HEADER if options.header else _vote(first, below)
    as_data = as_data._replace(possible_header=vote in (Vote.NONE, Vote.BOTH))
    if vote is Vote.NONE:
        vote = _default(as_data, options, bare=bare, is_csv=is_csv)
    if vote is Vote.DATA:
        return as_data
    if vote is not Vote.HEADER:
        return as_data._replace(
            doubt=f"{top} may be a header or a row of data. Say which with from-table's --header yes|no."
        )
    if options.header is None and below and _is_second_header(below[0], dialect):
        problem = f"{kept[start + 1]} has text above the numbers, and may be part of the header."
        return as_data._replace(doubt=f"{problem} Put # in front of it, or keep it with from-table's --header yes.")
    names = [""] * _has_row_names(top, first, below, dialect, options)
    names += dialect._replace(gaps=frozenset()).split(top.text)
    width = len(names) if any(names[dialect.width :]) else dialect.width  # the rows are then refused, as too short
    dialect = dialect._replace(has_header=True, width=width)
    return Layout(dialect, top.number + top.text.count("\n") + 1, below, (names + [""] * width)[:width], kept[:start])


def _vote(first: Sequence[str], rows: Rows) -> Vote:
    """Return the votes of the columns: by the kinds of their cells, and failing that by the look of their text."""
    belows = [[cell for cell in cells if kind_of(cell) is not Kind.GAP] for cells in zip(*rows, strict=False)]
    columns = list(map(_Column, first, belows or [[]] * len(first)))
    numbers = [column for column in columns if kind_of(column.first) is Kind.NUMBER]
    if any(belows[len(first) :]):  # R leaves out the name of the row names
        return Vote.DATA if numbers else Vote.HEADER
    if len(first) > 1 and not first[0] and all(first[1:]) and _are_row_names([row[0] for row in rows]):
        return Vote.HEADER
    names = [each for each in columns if (kind_of(each.first), kind_of_column(each.below)) in _NAMES_VALUES]
    if len(first) == 1 and names and _MISTYPED_NUMBER.fullmatch(first[0]) and kind_of(first[0]) is Kind.TEXT:
        return Vote.DATA
    has_usual_name = any(is_usual_name(cell) and 2 * below.count(cell) <= len(below) for cell, below in columns)
    if vote := _vote_on_labels(numbers, columns[0], is_named=bool(names) or has_usual_name):
        return vote
    if names:
        return Vote.BOTH if numbers or all(cell in below for cell, below in names) else Vote.HEADER
    recurs = not set(first).isdisjoint(chain(*belows))
    is_data = recurs or any(kind_of(cell) not in (Kind.TEXT, Kind.GAP) for cell in first)
    if has_usual_name and not any(cell in below for cell, below in numbers):
        return Vote.BOTH if is_data else Vote.HEADER
    if is_data:
        return Vote.DATA
    stands_out = len(first) > 1 and any(map(_stands_out, columns))
    return (Vote.HEADER if stands_out else Vote.NONE) | (Vote.DATA if any(map(_blends_in, columns)) else Vote.NONE)


def _vote_on_labels(numbers: Sequence[_Column], leftmost: _Column, *, is_named: bool) -> Vote:
    """Return the vote of a row's numbers if they may be labels: years, or numbers of columns."""
    cells, below = [column.first for column in numbers], [cell for column in numbers for cell in column.below]
    if not cells or not _is_sorted(cells) or len(set(cells)) < len(cells):
        return Vote.NONE
    are_years = all(map(_YEAR.fullmatch, cells)) and not any(map(_YEAR.fullmatch, below))
    are_positions = cells == list(map(str, range(len(cells))))
    above_fractions = bool(below) and not any(re.fullmatch("[-+]?[0-9]+", cell) for cell in below)
    if is_named:
        has_equal_steps = len(cells) > 2 and len({float(right) - float(left) for left, right in pairwise(cells)}) == 1
        return Vote.HEADER if are_years or has_equal_steps or (above_fractions and len(cells) > 1) else Vote.NONE
    if above_fractions and (are_years or are_positions):
        follow_word = are_years and leftmost not in numbers and _stands_out(leftmost)
        return Vote.HEADER if len(cells) > 2 or follow_word else Vote.BOTH
    if are_years:
        return Vote.BOTH if below and len(cells) > 1 else Vote.NONE
    may_be_edges = _is_sorted(numbers[0].below)  # an edge list may begin 0,1,2
    is_doubtful = above_fractions or (are_positions and not may_be_edges)
    return Vote.BOTH if is_doubtful and len(cells) > 2 else Vote.NONE


def _default(layout: Layout, options: TableOptions, *, bare: bool, is_csv: bool) -> Vote:
    """Decide for a row of text that has no sign of either."""
    is_alone, is_list = len(layout.sample) == 1, layout.dialect.width == 1 or not layout.dialect.is_delimited
    if options.names:
        return Vote.DATA
    if not is_alone and layout.sample[0][1:].count("") > layout.sample[1].count(""):  # it may also be a title
        return Vote.NONE
    if is_csv and (is_alone or not bare):
        return Vote.HEADER
    if bare:
        return Vote.DATA if is_list or is_alone else Vote.NONE
    return Vote.NONE if is_list else Vote.HEADER


def _is_sorted(cells: Sequence[str]) -> bool:
    return all(map(str.isdecimal, cells)) and list(cells) == sorted(cells, key=float)


def _stands_out(column: _Column) -> bool:
    """Whether the text below all has digits, or capitals, or is all repeated, and the first cell is not so."""
    cell, below = column
    if kind_of(cell) is not Kind.TEXT:
        return False
    if below and all(map(_DIGIT.search, below)) and not _DIGIT.search(cell):
        return True
    if len(below) > 1 and all(each[0].isupper() for each in below) and cell.islower():
        return True
    return len(below) >= 10 and min(Counter(below).values()) >= 3 and cell not in below


def _blends_in(column: _Column) -> bool:
    """Whether the first cell is a gap such as NA, or an id with digits and the length or first letter of one below."""
    cell, below = column
    is_alike = any(len(each) == len(cell) or each[0] == cell[:1] for each in below)
    return (is_alike and all(map(_DIGIT.search, [cell, *below]))) or (cell != "" and kind_of(cell) is Kind.GAP)


def _are_row_names(cells: Sequence[str]) -> bool:
    """Whether they are distinct, and no fractions."""
    are_labels = all(cell.isdecimal() or (cell and kind_of(cell) is not Kind.NUMBER) for cell in cells)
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
    raise FileError(f"the header, {top}, is shorter than the rows of {dialect.width} cells.", hint)


def _is_second_header(row: Sequence[str], dialect: Dialect) -> bool:
    """Whether it has text, such as units, and no value in several columns of values, or is a lone name."""
    cells = [cell for cell, holds in zip(row, dialect.holds_values, strict=False) if holds]
    present = [cell for cell in cells if kind_of(cell) is not Kind.GAP or cell.startswith("-")]
    is_telling = len(present) > 1 or (dialect.width == 1 and any(map(is_usual_name, present)))
    return is_telling and all(kind_of(cell) in (Kind.TEXT, Kind.GAP) for cell in present)


def _count_titles(lines: Sequence[Line], rows: Rows, width: int, options: TableOptions) -> int:
    """Return how many rows stand above the table: short rows of text, with a header or a blank line after them."""
    filled = [len(row) if all(row[1:]) else sum(map(bool, row)) for row in rows]  # an index has no name
    full = max(filled)
    is_short = [count <= min(full - 1, 2) or len(row) <= full // 2 for row, count in zip(rows, filled, strict=True)]
    for start in range(is_short.index(False) if full else 0, 0, -1):
        if any(map(are_values, rows[:start])):
            continue
        is_set_apart = lines[start].number > lines[start - 1].number + 1
        if is_set_apart and all(len(row) < width or not any(row[1:]) for row in rows[:start]):
            return start
        vote = _vote(rows[start], [row for row in rows[start + 1 :] if len(row) >= width])
        is_header = vote is Vote.HEADER or (is_set_apart and vote is Vote.NONE)
        if is_header and options.header is not False:
            return start
    return 0


def _names_in_comment(dialect: Dialect, lines: Sequence[Line]) -> list[str] | None:
    """Return the names in the last of these lines, since SNAP and numpy.savetxt put the header in a comment."""
    if not lines or not lines[-1].text.lstrip().startswith(("#", "%")):
        return None
    names = dialect.split(lines[-1].text.lstrip("#% \t"))
    fits = len(names) == dialect.width and all(kind_of(name) is Kind.TEXT for name in names)
    return names if fits and (dialect.width > 1 or " " not in names[0]) else None


def is_usual_name(cell: str) -> bool:
    return bool(_USUAL_NAME.fullmatch(cell))
