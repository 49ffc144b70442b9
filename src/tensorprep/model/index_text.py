"""Parses NumPy's index notation. Nothing is evaluated."""

from __future__ import annotations

import re
from types import EllipsisType
from typing import Any, NoReturn, TypeAlias

import numpy as np

from tensorprep.model.errors import UsageError
from tensorprep.model.scalars import parse_integer
from tensorprep.model.spec import MAX_RANK

IndexItem: TypeAlias = int | slice | EllipsisType | np.ndarray[Any, Any] | None

_TOKEN = r"\.\.\.|[-+]?\w[\w.+]*|\S"
_NEW_AXIS = ("None", "newaxis", "np.newaxis")
_BOOLEANS = {"True": True, "true": True, "False": False, "false": False}


def parse_index(text: str) -> tuple[IndexItem, ...]:
    wrapped = re.fullmatch(r"\s*[A-Za-z_]\w*\[(.*)\]\s*", text, re.DOTALL)
    return _Parser(wrapped[1] if wrapped else text).items()


def index_array(values: object) -> np.ndarray[Any, Any]:
    """A nested list as an int64 index or a mask."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise UsageError("the lists inside an index must have equal lengths.") from None
    if array.dtype == bool:
        return array
    if array.size and (array.dtype.kind not in "iu" or int(array.max()) >= 2**63):
        raise UsageError(f"an index holds whole numbers or booleans, not {array.dtype} values.")
    return array.astype(np.int64)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens: list[str] = ["", *reversed(re.findall(_TOKEN, text))]

    def items(self) -> tuple[IndexItem, ...]:
        items = [self._item()]
        while self._accept(",") and self._tokens[-1]:
            items.append(self._item())
        if self._tokens[-1]:
            self._fail("a comma")
        return tuple(items)

    def _item(self) -> IndexItem:
        if self._accept("...", "Ellipsis"):
            return ...
        if self._accept("["):
            return index_array(self._list(depth=1))
        if self._tokens[-1] in ("", ","):
            self._fail("a number, a range, a list, None or ...")
        bounds = [self._bound()]
        while len(bounds) < 3 and self._accept(":"):
            bounds.append(self._bound())
        return slice(*bounds) if len(bounds) > 1 else bounds[0]

    def _bound(self) -> int | None:
        return None if self._tokens[-1] in ("", ",", ":") or self._accept(*_NEW_AXIS) else self._integer()

    def _list(self, depth: int) -> list[object]:
        if depth > MAX_RANK:
            self._fail(f"at most {MAX_RANK} levels of lists")
        values: list[object] = []
        while not self._accept("]"):
            if self._accept("["):
                values.append(self._list(depth + 1))
            else:
                values.append(_BOOLEANS[self._tokens.pop()] if self._tokens[-1] in _BOOLEANS else self._integer())
            if not self._accept(",") and self._tokens[-1] != "]":
                self._fail("a comma or ]")
        return values

    def _integer(self) -> int:
        try:
            value = parse_integer(self._tokens[-1])
        except UsageError:
            self._fail("a whole number")
        self._tokens.pop()
        return value

    def _accept(self, *tokens: str) -> bool:
        return self._tokens[-1] in tokens and bool(self._tokens.pop())

    def _fail(self, expected: str) -> NoReturn:
        found = f"'{self._tokens[-1][:40]}'" if self._tokens[-1] else "the end"
        raise UsageError(
            f"cannot read the index '{self._text[:80]}': expected {expected}, found {found}. "
            "Write it as in NumPy, such as '0:100, ..., None'."
        )
