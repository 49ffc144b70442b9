"""A list of ids, names or edges: the array `x`, with its columns and its unparsed items as hidden members."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from tensorprep.engine.reshape import reshape
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import Streamed, held
from tensorprep.io.input_file import InputFile
from tensorprep.io.text.columns import doubt_about, scan, shared_dtype
from tensorprep.io.text.dialect import SPACES, WHOLE_LINE, Dialect, Line, data_lines, is_comment, sniff
from tensorprep.io.text.list_header import FirstLine, is_reversed, judge
from tensorprep.io.text.rows import Rows
from tensorprep.io.text.stream import bad_line, chunks, compression
from tensorprep.model.bundle import UNNAMED, Bundle, Conventions, Member, Opaque, Relation
from tensorprep.model.errors import FileError
from tensorprep.model.source import Block, Source
from tensorprep.model.spec import TEXT, Spec

AS_TYPED = "text"
MOST_COLUMNS = 10_000
_SAMPLE_LINES = 100


def read_list(file: InputFile) -> Bundle:
    sample = list(islice(data_lines(chunks(file)), _SAMPLE_LINES))
    if sample and re.fullmatch("sep=.", sample[0].text):  # a hint to spreadsheets
        del sample[0]
    if not sample:
        runtime().note(f"{file.name} has only blank lines and comments, so the list is empty.")
        return Bundle({UNNAMED: held(np.zeros(0, np.int64))}, members={AS_TYPED: Member(held(np.zeros(0, str)))})
    return _List(file, sample).bundle()


class _List:
    def __init__(self, file: InputFile, sample: Sequence[Line]) -> None:
        self._file, self._top, self._dialect = file, sample[0], sniff(sample)
        if self._dialect.width > MOST_COLUMNS:
            raise bad_line(*self._top, f"has more than {MOST_COLUMNS:,} items. Write one a line.")
        first = self._dialect.items(self._top)
        self._first = first if len(first) == self._dialect.width else self._dialect.row(self._top)
        self._role = judge(self._first, [self._dialect.row(line) for line in sample[1:]])
        self._headed = self._role in (FirstLine.HEADER, FirstLine.ABOVE_NUMBERS)
        rows = Rows(file, self._dialect, self._top.number + self._headed)
        self._columns = scan(rows.chunks(), self._dialect)
        self._rows = rows._replace(length=self._columns[0].count)
        # pandas and R put row numbers in a first column without a name.
        numbered = self._headed and not self._first[0] and self._columns[0].dtype.kind == "i"
        self._places = range(numbered, self._dialect.width)

    def bundle(self) -> Bundle:
        names = self._first if self._headed else self._names_in_comment()
        if UNNAMED in names and len(self._places) > 1:
            name = self._file.name
            runtime().note(f"{name}:x is the whole list. Its column called x is {name}:{names.index(UNNAMED)}.")
        bundle = Bundle(
            members={name: self._member(source) for name, source in self._members(names).items()},
            conventions=Conventions("text", bool(compression(self._file)), {"columns": list(names)}),
        )
        if doubt := self._doubt(self._places):
            return bundle.but(opaque={UNNAMED: Opaque(doubt, damaged=True)})
        return bundle.but(arrays={UNNAMED: self._noting(self._array(self._rows, self._places), names=False)})

    def _member(self, source: Source) -> Member:
        has_same_rows = source.shape[0] == self._rows.length
        return Member(source, UNNAMED, Relation.VIEW if has_same_rows else Relation.PART)

    def _members(self, names: Sequence[str]) -> dict[str, Source]:
        members = {AS_TYPED: self._noting(self._as_names(), names=True)}
        columns = [(str(place), place, self._rows) for place in range(self._dialect.width)]
        if names:
            columns += [(name, place, self._rows) for place, name in enumerate(names)]
        elif self._role is FirstLine.UNKNOWN:  # to ask for a column by its first item is to call that a header
            below = self._rows._replace(start=self._top.number + 1, length=self._rows.length - 1)
            columns += [(name, place, below) for place, name in enumerate(self._first)]
        for name, place, rows in columns:
            members.setdefault(name, self._array(rows, [place]))
            members.setdefault(f"{AS_TYPED}/{name}", rows.as_typed([place]))
        return members

    def _array(self, rows: Rows, places: Sequence[int]) -> Source:
        columns = [self._columns[place] for place in places]
        if doubt := self._doubt(places):
            return _refusing(rows.length, f"{self._file.name}: {doubt}.")
        return rows.as_typed(places) if shared_dtype(columns) == TEXT else rows.as_numbers(columns)

    def _doubt(self, places: Sequence[int]) -> str | None:
        doubt = doubt_about([self._columns[place] for place in places])
        return doubt and f"{doubt}. To read every item as text, use {self._file.name}:{AS_TYPED}"

    def _as_names(self) -> Source:
        """Spaces may be part of a name, and a first line that may be a name is one."""
        rows, places = self._rows, self._places
        if self._role is FirstLine.ABOVE_NUMBERS and self._dialect.width == 1:
            rows = rows._replace(start=self._top.number, length=rows.length + 1)
        if self._dialect.separator == SPACES and shared_dtype(self._columns) == TEXT and not self._headed:
            return rows._replace(dialect=Dialect(WHOLE_LINE, 1)).as_typed([0])
        typed = rows.as_typed(places)
        return reshape(typed, (len(places),)) if rows.length == 1 and len(places) > 1 else typed

    def _names_in_comment(self) -> list[str]:
        """SNAP and numpy.savetxt name the columns in a comment just above them."""
        above = dict(islice(next(chunks(self._file)).lines(), self._top.number)).get(self._top.number - 1, "")
        names = above.lstrip("#% \t").split(None if self._dialect.separator == SPACES else self._dialect.separator)
        return [name.strip() for name in names] if is_comment(above) and len(names) == self._dialect.width else []

    def _noting(self, source: Source, *, names: bool) -> Source:
        """What was taken for granted is said when the array is read, as it depends on how that is."""

        def blocks() -> Iterator[Block]:
            for note in self._assumptions(names or source.spec.dtype == TEXT, names):
                runtime().note(f"{self._file.name}: {note}")
            return source.blocks()

        return Streamed(source.spec, blocks)

    def _assumptions(self, text: bool, names: bool) -> Iterator[str]:
        top = f"line {self._top.number} ({self._top.text[:60]!r})"
        plain_header = self._role is FirstLine.HEADER and shared_dtype(self._columns) != TEXT
        kept = names and self._role is FirstLine.ABOVE_NUMBERS and self._dialect.width == 1
        if self._headed and not plain_header and not kept:
            yield f"{top} is taken as a header."
        if self._role is FirstLine.UNKNOWN and not names and self._rows.length > 1:
            yield f"{top} is taken as data. If it is a header, put # in front of it."
        if self._headed and is_reversed(self._first[self._places.start :]):
            yield f"{top} has the target first. Columns stay in that order, so as edges they point backwards."
        if self._places.start:
            yield "the first column has no name, so it is taken for row numbers and left out."
        if text and (hidden := _comment_like_a_name(self._file)):
            yield f"line {hidden.number} ({hidden.text[:60]!r}) is taken as a comment. If it is a name, quote it."


def _comment_like_a_name(file: InputFile) -> Line | None:
    for chunk in chunks(file):
        if match := re.search(r"(?m)^[#%]\w.*", chunk.text):
            return Line(chunk.first + chunk.text.count("\n", 0, match.start()), match[0])
    return None


def _refusing(length: int, message: str) -> Source:
    """A column that would be numbers but for some line, which reading it names."""

    def blocks() -> Iterator[Block]:
        raise FileError(message)

    return Streamed(Spec("dense", (length,), np.dtype(np.float64)), blocks)
