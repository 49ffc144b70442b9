"""A list of ids, names or edges: the array `x`, with its columns and its unparsed items as hidden members."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

import numpy as np

from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.runtime.context import budget, note
from tensorprep.engine.sources.basic import Streamed, from_array
from tensorprep.engine.sources.streams import merge_small_blocks, split_block
from tensorprep.io.registry import extensions
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.text.list_parsing import (
    SPACES,
    WHOLE_LINE,
    Column,
    Dialect,
    Line,
    data_lines,
    doubt_about,
    is_comment,
    is_number,
    scan,
    shared_dtype,
    sniff,
)
from tensorprep.io.text.stream import Chunk, bad_line, compression, read_chunks, text_head
from tensorprep.model.bundle import UNNAMED, Bundle, Conventions, Member, Opaque, Relation
from tensorprep.model.dtypes import TEXT, DType, is_signed
from tensorprep.model.errors import FileError, error_context
from tensorprep.model.source import Block, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Dense

AS_TYPED = "text"
MAX_COLUMNS = 10_000
_SAMPLE_LINES = 100
_WORDS = """
barcode cell class col column count dest destination dst edge end ensembl feature from gene head id idx index indices
item key label mask movie name node number position rating relation row sample score source src start symbol tail
target time timestamp to type user val value vertex weight word
"""
_USUAL = re.compile(f"(?i)(?:(?:{'|'.join(_WORDS.split())})s?[ ._-]?){{1,4}}")


def read_list(file: InputFile) -> Bundle:
    sample = list(islice(data_lines(read_chunks(file)), _SAMPLE_LINES))
    if sample and re.fullmatch("sep=.", sample[0].text):  # a hint to spreadsheets
        del sample[0]
    if not sample:
        note(f"{file.name} has only blank lines and comments, so the list is empty.")
        return Bundle(
            {UNNAMED: from_array(np.zeros(0, np.int64))}, members={AS_TYPED: Member(from_array(np.zeros(0, str)))}
        )
    return _List(file, sample).bundle()


class _List:
    def __init__(self, file: InputFile, sample: Sequence[Line]) -> None:
        self._file, self._top, self._dialect = file, sample[0], sniff(sample)
        if self._dialect.width > MAX_COLUMNS:
            raise bad_line(*self._top, f"has more than {MAX_COLUMNS:,} items. Write one a line.")
        first = self._dialect.items(self._top)
        self._first = first if len(first) == self._dialect.width else self._dialect.row(self._top)
        self._role = classify_first_line(self._first, [self._dialect.row(line) for line in sample[1:]])
        self._headed = self._role in (FirstLine.HEADER, FirstLine.ABOVE_NUMBERS)
        rows = Rows(file, self._dialect, self._top.number + self._headed)
        self._columns = scan(rows.chunks(), self._dialect)
        self._rows = rows._replace(length=self._columns[0].count)
        # pandas and R put row numbers in a first column without a name.
        numbered = self._headed and not self._first[0] and is_signed(self._columns[0].dtype)
        self._places = range(numbered, self._dialect.width)

    def bundle(self) -> Bundle:
        names = self._first if self._headed else self._names_in_comment()
        if UNNAMED in names and len(self._places) > 1:
            name = self._file.name
            note(f"{name}:x is the whole list. Its column called x is {name}:{names.index(UNNAMED)}.")
        bundle = Bundle(
            members={name: self._member(source) for name, source in self._members(names).items()},
            conventions=Conventions("text", bool(compression(self._file)), {"columns": list(names)}),
        )
        if doubt := self._doubt(self._places):
            return bundle.replace(opaque={UNNAMED: Opaque(doubt, damaged=True)})
        return bundle.replace(arrays={UNNAMED: self._noting(self._array(self._rows, self._places), names=False)})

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
        above = dict(islice(next(read_chunks(self._file)).lines(), self._top.number)).get(self._top.number - 1, "")
        names = above.lstrip("#% \t").split(None if self._dialect.separator == SPACES else self._dialect.separator)
        return [name.strip() for name in names] if is_comment(above) and len(names) == self._dialect.width else []

    def _noting(self, source: Source, *, names: bool) -> Source:
        """What was taken for granted is said when the array is read, as it depends on how that is."""

        def blocks() -> Iterator[Block]:
            for assumption in self._assumptions(names or source.spec.dtype == TEXT, names):
                note(f"{self._file.name}: {assumption}")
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
    for chunk in read_chunks(file):
        if match := re.search(r"(?m)^[#%]\w.*", chunk.text):
            return Line(chunk.first + chunk.text.count("\n", 0, match.start()), match[0])
    return None


def _refusing(length: int, message: str) -> Source:
    """A column that would be numbers but for some line, which reading it names."""

    def blocks() -> Iterator[Block]:
        raise FileError(message)

    return Streamed(Spec("dense", (length,), np.dtype(np.float64)), blocks)


class Rows(NamedTuple):
    file: InputFile
    dialect: Dialect
    start: int
    """The number of the first line that counts."""
    length: int = 0

    def chunks(self) -> Iterator[Chunk]:
        for chunk in read_chunks(self.file):
            yield chunk if chunk.first >= self.start else chunk.after(self.start - 1)

    def as_typed(self, places: Sequence[int]) -> Source:
        def pieces() -> Iterator[Array]:
            with error_context(self.file.name):
                for chunk in self.chunks():
                    rows = [[row[place] for place in places] for row in map(self.dialect.row, data_lines([chunk]))]
                    if rows:
                        yield np.array(rows, TEXT)

        return self._table(len(places), TEXT, pieces)

    def as_numbers(self, columns: Sequence[Column]) -> Source:
        dtype = shared_dtype(columns)

        def pieces() -> Iterator[Array]:
            for kept in zip(*(column.pieces for column in columns), strict=True):
                yield np.stack([values[:] for values in kept], axis=1, dtype=dtype)

        return self._table(len(columns), dtype, pieces)

    def _table(self, width: int, dtype: DType, pieces: Callable[[], Iterable[Array]]) -> Source:
        def blocks() -> Iterator[Block]:
            whole = (Dense(values if width > 1 else values[:, 0]) for values in pieces())
            stream = (block for each in whole for block in split_block(each, budget().block_items))
            return stream if dtype == TEXT else merge_small_blocks(stream, budget().block_items)

        return Streamed(Spec("dense", (self.length, width) if width > 1 else (self.length,), dtype), blocks)


class FirstLine(Enum):
    DATA = auto()
    HEADER = auto()
    """It is made of the words that headers use, or leaves a row-number column unnamed."""
    ABOVE_NUMBERS = auto()
    """A header to a list of numbers, but the first name to a list of names."""
    UNKNOWN = auto()
    """Text above text, which counts as data."""


def classify_first_line(first: Sequence[str], below: Sequence[Sequence[str]]) -> FirstLine:
    """`below` is a sample of the other rows."""
    if len(first) > 1 and not first[0] and below and all(row[0].isdigit() for row in below):
        return FirstLine.HEADER
    if any(map(_is_value, first)):
        mixed = any(_USUAL.fullmatch(item) and _holds_values(below, place) for place, item in enumerate(first))
        return FirstLine.HEADER if mixed else FirstLine.DATA
    recurs = not set(first).isdisjoint(item for row in below for item in row)
    if all(map(_USUAL.fullmatch, first)) and not recurs:
        return FirstLine.HEADER
    if any(_holds_values(below, place) and not re.match("[-+.]?[0-9]", item) for place, item in enumerate(first)):
        return FirstLine.ABOVE_NUMBERS
    return FirstLine.DATA if recurs else FirstLine.UNKNOWN


def is_reversed(header: Sequence[str]) -> bool:
    """Whether it puts an edge's target before its source."""
    patterns = ("(?i)target|dst|dest|destination|to", "(?i)source|src|from")
    return len(header) > 1 and all(map(re.fullmatch, patterns, header))


def _is_value(item: str) -> bool:
    return is_number(item) or item.lower() in ("true", "false")


def _holds_values(rows: Sequence[Sequence[str]], place: int) -> bool:
    return 2 * sum(_is_value(row[place]) for row in rows) > len(rows)


def is_list(file: InputFile) -> bool:
    """Not JSON or markup, and not text under another format's name, such as a failed download."""
    head = text_head(file)
    if head is None or file.name.lower().endswith(tuple(extensions())):
        return False
    return not head.startswith(("{", "[", "<", "%PDF"))
