"""Splits the lines of a list into items, and finds the type of each column."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.engine.runtime.spool import Spool
from tensorprep.io.text.entries import EXACT_IN_FLOAT, number_columns
from tensorprep.io.text.stream import Chunk, bad_line
from tensorprep.model.dtypes import TEXT, DType, is_bool, is_float, is_signed, kind_of
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_count

NUMBER = r"[-+]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|(?i:inf|infinity|nan))"
SPACES, WHOLE_LINE = " ", "\n"
_SEPARATORS = "\t;,|"
"""In order of precedence: items between tabs may hold semicolons, and those between semicolons, commas."""
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1f\ud800-\udfff]")
_BLANK = re.compile(r'(?:[\s,;|]|"")*+')
_COMMENT_AFTER = re.compile(r"\s#(\s.*)?$")
_QUOTED = re.compile('"[^"]*"')
_INTEGER = r"[-+]?[0-9]++"
_LOCAL_NUMBER = r"[-+\u2212]?[0-9]++(?:[., '\xa0\u202f][0-9]{3})*(?:[.,][0-9]++)?"
"""With a decimal comma or thousands separators, which cannot be told apart."""


class Line(NamedTuple):
    number: int
    text: str


class Dialect(NamedTuple):
    separator: str
    width: int = 0

    def items(self, line: Line) -> list[str]:
        """Without the empty ones that spreadsheets leave at the end."""
        separator, text = self.separator, line.text
        if separator == WHOLE_LINE:
            items = [text.strip(" \t,;")]
            items = [items[0][1:-1].replace('""', '"')] if re.fullmatch(r'"(?:[^"]|"")*+"', items[0]) else items
        elif '"' not in text:
            items = text.split(None if separator == SPACES else separator)
        else:
            text = text.replace("\t", " ").strip() if separator == SPACES else text.rstrip()
            try:
                (items,) = csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True)
            except csv.Error:
                raise bad_line(*line, "has a quote that does not close around one item.") from None
        items = [item.strip() for item in items]
        while items and not items[-1]:
            items.pop()
        return items

    def row(self, line: Line) -> list[str]:
        items = self.items(line)
        if len(items) != self.width:
            raise bad_line(
                *line,
                f"has {format_count(len(items), 'item')}, where the others have {self.width}. "
                "If it is not data, put # in front of it.",
            )
        if "" in items:
            raise bad_line(*line, "has an empty item. Fill it in, or remove the line.")
        return items


def data_lines(chunks: Iterable[Chunk]) -> Iterator[Line]:
    """Lines that are neither blank nor comments."""
    for chunk in chunks:
        for number, text in chunk.lines():
            if is_comment(text) or _BLANK.fullmatch(text):
                continue
            if "#" in text:
                before, quote, after = text.rpartition('"')
                text = before + quote + _COMMENT_AFTER.sub("", after)
            if _NOT_TEXT.search(text):
                raise bad_line(number, text, "is not UTF-8 text. Save the file as UTF-8.")
            yield Line(number, text)


def is_comment(text: str) -> bool:
    return text.lstrip().startswith(("#", "%"))


def is_number(item: str) -> bool:
    return bool(re.fullmatch(NUMBER, item))


def sniff(sample: Sequence[Line]) -> Dialect:
    """The dialect of most of these lines. The first may be a header, so it counts only if it is alone."""
    lines = sample[1:] or sample
    bare = [_QUOTED.sub("q", line.text).strip(" \t,;") for line in lines]
    words = [text.split() for text in bare]
    found = [each for each in _SEPARATORS if 2 * sum(each in text for text in bare) >= len(bare)]
    numeric = 2 * sum(all(map(is_number, row)) for row in words) > len(words)
    if numeric and max(map(len, words)) > 1:
        separator = "\t" if "\t" in sample[0].text and not any(" " in text for text in bare) else SPACES
    elif found:
        separator = found[0]
    else:
        even = len({*map(len, words)}) == 1 and len(words[0]) > 1 and len(sample[0].text.split()) >= len(words[0])
        separator = SPACES if even else WHOLE_LINE
    widths = [len(Dialect(separator).items(line)) for line in lines]
    return Dialect(separator, max(widths, key=widths.count))


class Column:
    def __init__(self) -> None:
        self.pieces: list[Array] = []
        """The values of each chunk that holds only numbers, or only true and false."""
        self.count = 0
        self.largest_integer = 0
        self._spool = Spool()
        self._numbers = 0
        self._first_other = ""

    @property
    def dtype(self) -> DType:
        kinds = {kind_of(piece.dtype) for piece in self.pieces}
        if sum(map(len, self.pieces)) < self.count or kinds > {"b"}:
            return TEXT
        return np.dtype(bool if "b" in kinds else np.float64 if "f" in kinds else np.int64)

    @property
    def doubt(self) -> str | None:
        """Why a column that is mostly numbers cannot be read as numbers."""
        return self._first_other if self.dtype == TEXT and 2 * self._numbers >= self.count else None

    def add_values(self, values: Array) -> None:
        self.pieces.append(self._spool.store(values))
        self.count += len(values)
        self._numbers += len(values) * (not is_bool(values.dtype))
        if is_signed(values.dtype) and len(values):
            self.largest_integer = max(self.largest_integer, int(values.max()), -int(values.min()))

    def add_items(self, items: Sequence[str], lines: Sequence[Line]) -> None:
        text = "\n".join(items) + "\n"
        values = _values(text, items)
        if values is not None:
            self.add_values(values)
        else:
            self.count += len(items)
            self._numbers += len(re.findall(f"(?m)^(?:{NUMBER}|{_LOCAL_NUMBER})$", text))
        self._first_other = self._first_other or _other(items, lines)


def scan(chunks: Iterable[Chunk], dialect: Dialect) -> list[Column]:
    columns = [Column() for _ in range(dialect.width)]
    for chunk in chunks:
        if numbers := _plain_numbers(chunk, dialect):
            for column, values in zip(columns, numbers, strict=True):
                column.add_values(values)
        elif lines := list(data_lines([chunk])):
            for column, items in zip(columns, zip(*map(dialect.row, lines), strict=True), strict=True):
                column.add_items(items, lines)
    return columns


def _plain_numbers(chunk: Chunk, dialect: Dialect) -> list[Array] | None:
    """The fast route, for a chunk of nothing but numbers of the same kinds as on its first line."""
    separator = None if dialect.separator in (SPACES, WHOLE_LINE) else dialect.separator
    first = chunk.text.lstrip("\n").partition("\n")[0].split(separator)
    if len(first) != dialect.width or not chunk.text.isascii():
        return None
    dtypes = [np.int64 if re.fullmatch(_INTEGER, item.strip()) else np.float64 for item in first]
    try:
        return number_columns(chunk.text, dtypes, separator)
    except ValueError:
        return None


def _values(text: str, items: Sequence[str]) -> Array | None:
    if re.fullmatch(f"(?:{_INTEGER}\n)++", text):
        try:
            return np.array(list(map(int, items)), np.int64)
        except (OverflowError, ValueError):
            return None
    if re.fullmatch(f"(?:{NUMBER}\n)++", text):
        return np.array(list(map(float, items)))
    if re.fullmatch("(?i)(?:true\n|false\n)++", text):
        return np.array([item.lower() == "true" for item in items])
    return None


def _other(items: Sequence[str], lines: Sequence[Line]) -> str:
    """Words for the first item that is not a number of ours."""
    for item, line in zip(items, lines, strict=True):
        found = f"line {line.number:,} holds {item[:40]!r}"
        if re.fullmatch(_INTEGER, item):
            if len(item) > 30 or not -(2**63) <= int(item) < 2**63:
                return f"{found}, which does not fit int64"
        elif not re.fullmatch(NUMBER, item):
            local = re.fullmatch(_LOCAL_NUMBER, item)
            return f"{found}; write numbers as in 1234.5" if local else f"{found} among numbers"
    return ""


def shared_dtype(columns: Sequence[Column]) -> DType:
    dtypes = {column.dtype for column in columns}
    return TEXT if TEXT in dtypes else np.result_type(*dtypes)


def doubt_about(columns: Sequence[Column]) -> str | None:
    """Why these columns cannot be one array."""
    if doubts := [column.doubt for column in columns if column.doubt]:
        return doubts[0]
    largest = max(column.largest_integer for column in columns)
    if largest > EXACT_IN_FLOAT and is_float(shared_dtype(columns)):
        return f"the integer {largest} would be rounded to fit beside fractions; read one column, as FILE:0"
    return None
