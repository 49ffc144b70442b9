"""How the lines of a text table split into cells: its delimiter, its quotes and its comments."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from tensorprep.io.table.date_formats import looks_like_time
from tensorprep.model.table import BOOLEAN, NO_VALUE

SPACES = " "
"""The delimiter that stands for any run of spaces and tabs."""
WHOLE_LINE = "\n"
"""The delimiter of a list with one item a line."""
ANY_DELIMITER = ",;|\t"
"""Stands for each of its characters, until the delimiter is known."""

NUMBER = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity|nan))"

GAP = "\\N"
"""What stands for the user's own spellings of a missing value, while the layout and the types are found."""

_DELIMITERS = ("\t", "::", ";", ",", "|", SPACES)
"""In order of precedence, for a tie: cells between tabs may hold semicolons, and those between semicolons, commas."""
_DELIMITER_PATTERNS = {SPACES: r"[ \t]++(?!$)", WHOLE_LINE: "(?!)", ANY_DELIMITER: f"[{ANY_DELIMITER}]"}
_SPREADSHEET_ERROR = r"#(?:(?i:n/a)|NAME\?|[A-Z/0]+!)(?:[,;|\s]|$)"
_NUMBER_OR_BOOLEAN = re.compile(f"{NUMBER}|{BOOLEAN}")
_TRAILING_COMMENT = re.compile(r'(?<=\S)[ \t]+#(?:[ \t][^"]*)?$')


class Kind(Enum):
    GAP = auto()
    NUMBER = auto()
    KEYWORD = auto()  # true, false, inf or nan, any of which may also be a name
    TIME = auto()
    TEXT = auto()


def kind_of(cell: str) -> Kind:
    """Return what a cell holds. A number may have either decimal mark, and a gap may be a mark such as `?`."""
    if _NUMBER_OR_BOOLEAN.fullmatch(cell):
        return Kind.KEYWORD if cell[-1].isalpha() else Kind.NUMBER
    if re.fullmatch(f"{NO_VALUE}|[?.*-]+", cell):
        return Kind.GAP
    if looks_like_time(cell):
        return Kind.TIME
    return Kind.NUMBER if re.fullmatch(NUMBER, re.sub("(?<=[0-9])[.,](?=[0-9])", "", cell)) else Kind.TEXT


def are_values(cells: Iterable[str]) -> bool:
    return Kind.TEXT not in map(kind_of, cells)


def kind_of_column(cells: Iterable[str]) -> Kind:
    """Return TEXT if half the cells are, apart from gaps, and otherwise the commonest kind."""
    kinds = Counter(map(kind_of, cells))
    del kinds[Kind.GAP]
    if not kinds:
        return Kind.GAP
    return Kind.TEXT if 2 * kinds[Kind.TEXT] >= kinds.total() else max(kinds, key=kinds.__getitem__)


class Line(NamedTuple):
    number: int
    text: str

    def __str__(self) -> str:
        return f"line {self.number:,} ({self.text[:60]!r})"


class Grammar(NamedTuple):
    delimiter: str
    cell: re.Pattern[str]
    """Takes in the delimiter before it. Its groups are the text within quotes, and the text without any."""
    record: re.Pattern[str]
    """Takes in the line feed after it. One that may be a comment has one line."""


@cache
def compile_grammar(delimiter: str, escape: str, quoted: bool | None) -> Grammar:
    """Return the patterns of a table. A quote that does not close around a whole cell is part of its text."""
    between = _DELIMITER_PATTERNS.get(delimiter, re.escape(delimiter))
    escaped = f"{re.escape(escape)}.?" if escape else "(?!)"
    ends_quote = re.escape(f'"{escape}\n' if delimiter == WHOLE_LINE else f'"{escape}')
    in_quotes = rf' *"((?:[^{ends_quote}]++|""|{escaped})*+)" *(?={between}|[ \t]*$)'
    plain = rf"((?:[^{re.escape(delimiter + escape)}\t\n]++|{escaped}|(?!{between}).)*+)"
    cell = f"(?>(?!)()|{plain})" if quoted is False else f"(?>{in_quotes}|{plain})"
    record = rf"[ \t]*[#%].*\n|{cell}(?:{between}{cell})*+[ \t]*\n"
    return Grammar(between, re.compile(rf"(?m)(?:\A|{between}){cell}"), re.compile(f"(?m){record}"))


class Dialect(NamedTuple):
    delimiter: str
    escape: str = ""
    quoted: bool | None = None
    """False if a quote is text like any other."""
    gaps: frozenset[str] = frozenset()
    """The user's own spellings of a missing value."""
    width: int = 1
    holds_values: tuple[bool, ...] = ()
    """For each column, whether it mostly holds numbers, booleans or times."""
    has_header: bool = False
    keeps_trailing_comments: bool = False
    has_blank_gaps: bool = False
    """Whether a blank line is a missing value, as in a CSV of one column."""

    @property
    def grammar(self) -> Grammar:
        return compile_grammar(self.delimiter, self.escape, self.quoted)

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
        if "#" not in text or not self.allows_trailing_comments:
            return text
        shorter = _TRAILING_COMMENT.sub("", text)
        return shorter if len(self.grammar.cell.findall(shorter)) >= self.width else text

    def split(self, text: str, *, as_typed: bool = False) -> list[str]:
        """Return the cells of one record, without quotes. `as_typed` keeps quoted spaces and the spelling of `gaps`."""
        text = self.strip_comment(text)
        found = self.grammar.cell.findall(text if self.is_delimited else text.strip(" \t"))
        cells = [in_quotes.replace('""', '"') or plain for in_quotes, plain in found]
        if self.escape and self.escape in text:  # before anything else it is text, as in Spark
            special = re.escape(f'" {ANY_DELIMITER}{self.delimiter[0]}{self.escape}')
            cells = [re.sub(f"{re.escape(self.escape)}([{special}])", r"\1", cell) for cell in cells]
        if as_typed:
            return [cell if quoted else cell.strip(" \t") for cell, (quoted, _) in zip(cells, found, strict=True)]
        return [GAP if cell in self.gaps else cell for cell in (cell.strip(" \t") for cell in cells)]

    def has_open_quote(self, text: str) -> bool:
        """Whether a cell begins with a quote that does not close around it."""
        return any(
            plain.lstrip(" ").startswith('"') for _, plain in self.grammar.cell.findall(self.strip_comment(text))
        )

    @staticmethod
    def find_mark(text: str) -> str:
        """Return the # or % with which a line begins, if it may make that a comment."""
        text = text.lstrip(" \t")
        return text[0] if text.startswith(("#", "%")) and not re.match(_SPREADSHEET_ERROR, text) else ""

    def is_comment(self, text: str) -> bool:
        """Whether a line that begins with # or % is no row of the table, as `#1,5` or the token `##ing` would be."""
        text = text.lstrip(" \t")
        if not self.find_mark(text):
            return False
        cells = self.split(text)
        if self.holds_values[:1] == (True,) and cells[0] != GAP:
            if not (self.has_header and re.match(r"[#%]+[^#%\s]", text)):
                return True
            cells[0] = ""  # such as #2, in place of a number
        elif not self.is_delimited and not any(self.holds_values) and re.match(r"[#%]+\s+\S", text):
            return True
        values = (cell for cell, holds in zip(cells, self.holds_values, strict=False) if holds)
        return len(cells) != self.width or not are_values(values)


def find_dialect(lines: Sequence[Line], given: Dialect, *, is_csv: bool, unlikely: Collection[str] = ()) -> Dialect:
    """Return the dialect that gives the most lines one number of cells, and then the most columns of values.

    An `unlikely` delimiter, which is known to occur within cells, counts only if the first line has it.
    """
    plain = [line.text for line in lines if not line.text.lstrip().startswith(("#", "%"))]
    texts = plain or [line.text for line in lines if not re.match(r"\s*[#%]+\s", line.text)]
    texts = [_TRAILING_COMMENT.sub("", text) if re.search(r'[0-9"]\s+#', text) else text for text in texts]
    if given.delimiter != ANY_DELIMITER:
        return _measure(given, texts)[0]
    scores: dict[Dialect, tuple[int, int]] = {}
    for delimiter in _DELIMITERS:
        if delimiter == SPACES and (scores or kind_of_column(texts) is Kind.TIME):
            break  # spaces are the last resort, and do not part a day from its time
        if any(delimiter in text for text in (texts[:1] if delimiter in unlikely else texts)):
            dialect, rows = _measure(given._replace(delimiter=delimiter), texts)
            if agreeing := _count_agreeing(dialect, rows, is_csv=is_csv):
                scores[dialect] = agreeing, sum(dialect.holds_values)
    if scores:
        return max(scores, key=scores.__getitem__)
    spans_lines = is_csv and any("\n" in text for text in texts)
    dialect, _ = _measure(given._replace(delimiter=WHOLE_LINE), texts)
    return dialect._replace(delimiter=",") if spans_lines else dialect


def _measure(dialect: Dialect, texts: Sequence[str]) -> tuple[Dialect, list[list[str]]]:
    """Return the dialect with the usual width of the rows and what their columns hold, and those rows."""
    rows = list(map(dialect.split, texts))
    widths = Counter(map(len, reversed(rows[1:] or rows)))
    width = max(widths, key=widths.__getitem__, default=1)
    agreeing = [row for row in rows if len(row) == width]
    kinds = map(kind_of_column, zip(*(agreeing[1:] or agreeing), strict=True))
    return dialect._replace(width=width, holds_values=tuple(kind not in (Kind.TEXT, Kind.GAP) for kind in kinds)), rows


def _count_agreeing(dialect: Dialect, rows: Sequence[Sequence[str]], *, is_csv: bool) -> int:
    """Return how many rows have the usual width, or 0 if the delimiter only cuts up the text of one column."""
    agreeing = sum(len(row) == dialect.width for row in rows)
    most_agree = 2 * agreeing >= len(rows) - (len(rows) > 2) or (len(rows) <= 8 and agreeing >= 2)
    is_table = dialect.width > 1 and most_agree
    splits_first_line, has_values = len(rows[0]) > 1, any(dialect.holds_values)
    if dialect.delimiter == "\t":  # tabs may be among the spaces
        is_table &= not any(len(row) == 1 and " " in row[0] and are_values(row[0].split()) for row in rows)
    elif dialect.delimiter != SPACES:
        is_table &= dialect.delimiter == "," or splits_first_line or has_values
    elif 2 * sum(map(are_values, rows)) > len(rows) and any(len(row) > 1 and are_values(row) for row in rows):
        is_table = True  # lines of numbers, which are refused if they are ragged
    elif is_csv:
        recurs = not set(rows[0]).isdisjoint(cell for row in rows[1:] for cell in row)  # as an edge list's nodes do
        is_table &= splits_first_line and (has_values or recurs)
    else:
        is_table &= has_values or agreeing == len(rows)
    return agreeing if is_table else 0
