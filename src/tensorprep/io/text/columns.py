"""One pass over a list's rows, which finds each column's type and keeps its numbers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np

from tensorprep.engine.spool import Spool
from tensorprep.io.text.dialect import NUMBER, SPACES, WHOLE_LINE, Dialect, Line, data_lines
from tensorprep.io.text.numbers import EXACT_IN_FLOAT, number_columns
from tensorprep.io.text.stream import Chunk
from tensorprep.model.spec import TEXT, DType
from tensorprep.model.tensors import Array

_INTEGER = r"[-+]?[0-9]++"
_LOCAL_NUMBER = r"[-+\u2212]?[0-9]++(?:[., '\xa0\u202f][0-9]{3})*(?:[.,][0-9]++)?"
"""With a decimal comma or thousands separators, which cannot be told apart."""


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
        kinds = {piece.dtype.kind for piece in self.pieces}
        if sum(map(len, self.pieces)) < self.count or kinds > {"b"}:
            return TEXT
        return np.dtype(bool if "b" in kinds else np.float64 if "f" in kinds else np.int64)

    @property
    def doubt(self) -> str | None:
        """Why a column that is mostly numbers cannot be read as numbers."""
        return self._first_other if self.dtype == TEXT and 2 * self._numbers >= self.count else None

    def add_values(self, values: Array) -> None:
        self.pieces.append(self._spool.keep(values))
        self.count += len(values)
        self._numbers += len(values) * (values.dtype.kind != "b")
        if values.dtype.kind == "i" and len(values):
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
    if largest > EXACT_IN_FLOAT and shared_dtype(columns).kind == "f":
        return f"the integer {largest} would be rounded to fit beside fractions; read one column, as FILE:0"
    return None
