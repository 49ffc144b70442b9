"""The Arrow type that holds every value of a JSON field without loss, learnt from the values one by one.

pyarrow's own inference would round large integers, and make dates of some strings in some blocks.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tensorprep.io.table.arrow import ArrowType, Cells, null_mask, to_numpy
from tensorprep.model.dtypes import EXACT_IN_FLOAT, INT64_MAX

MAX_KEYS = 10_000
"""Each key is a column with a cell in every row."""
_MAX_DEPTH = 30
_MAX_DIGITS = 38
_KINDS = {dict: "an object", list: "a list", str: "text", bool: "a boolean", int: "a number", float: "a number"}


class MisfitError(Exception):
    """A value that its field cannot hold. The message goes on from the field's name."""


class JsonField:
    """What has been seen at one place in the records: the records themselves, a key, or the elements of lists."""

    def __init__(self, path: tuple[str, ...] = (), depth: int = 0) -> None:
        self.path, self._depth = path, depth
        self.kind: str | None = None
        self.children: dict[str, JsonField] = {}
        """By key. The elements of lists have the empty key."""
        self.problem = ""
        """Why no type holds its values, if none does."""
        self._has_floats, self._least, self._greatest = False, 0, 0

    def learn(self, value: Any, line: int, problems: list[str]) -> None:
        """A key whose value does not fit is given up, and added to `problems`."""
        if value is None or self.problem:
            return
        kind = _KINDS[type(value)]
        self.kind = self.kind or kind
        if kind != self.kind:
            raise MisfitError(f"has {kind} where it had {self.kind} before")
        if isinstance(value, dict):
            self._learn_object(value, line, problems)
        elif isinstance(value, list):
            element = self._child("", self.path)
            for item in _pick_telling(value):
                element.learn(item, line, problems)
        elif isinstance(value, str):
            _require_unicode(value)
        elif kind == "a number":
            self._learn_number(value)

    def _learn_object(self, record: dict[str, Any], line: int, problems: list[str]) -> None:
        for key, value in record.items():
            child = self.children.get(key) or self._child(key, (*self.path, key))
            try:
                child.learn(value, line, problems)
            except MisfitError as error:
                child.problem = f"in line {line:,}, '{'/'.join(child.path)}' {error}"
                problems.append(child.problem)

    def _child(self, key: str, path: tuple[str, ...]) -> JsonField:
        if key not in self.children:
            _require_unicode(key)
            if len(self.children) == MAX_KEYS:
                raise MisfitError(f"goes beyond {MAX_KEYS:,} different keys")
            if self._depth == _MAX_DEPTH:
                raise MisfitError(f"is nested more than {_MAX_DEPTH} deep")
            self.children[key] = JsonField(path, self._depth + 1)
        return self.children[key]

    def _learn_number(self, number: float) -> None:
        if isinstance(number, int):
            self._least, self._greatest = min(self._least, number), max(self._greatest, number)
        else:
            self._has_floats = True
        largest = max(self._least, self._greatest, key=abs)
        if self._has_floats and abs(largest) > EXACT_IN_FLOAT:
            raise MisfitError(f"has both floats and the integer {str(largest)[:40]}, which a float may round")
        if abs(largest) >= 10**_MAX_DIGITS:
            raise MisfitError(f"has an integer of more than {_MAX_DIGITS} digits")

    def confirm(self, cells: Cells) -> bool:
        """Learn the extremes of cells of this type. Return False if they may not be what the text said."""
        type = cells.type
        if pa.types.is_struct(type):
            return all(self.children[field.name].confirm(cells.field(place)) for place, field in enumerate(type))
        if pa.types.is_list(type):
            return self.children[""].confirm(cells.values)
        if self.kind != "a number" or pa.types.is_decimal(type):
            return not pa.types.is_decimal(type)
        values = to_numpy(cells, np.dtype(np.float64 if self._has_floats else str(type)))
        values = values[~null_mask(cells)] if cells.null_count else values
        if self._has_floats:
            return not (np.abs(values) >= EXACT_IN_FLOAT).any()
        self._learn_number(int(values.min(initial=0)))
        self._learn_number(int(values.max(initial=0)))
        return True

    def to_type(self, *, to_parse: bool) -> ArrowType:
        """Keys that were given up are not parsed. They, and objects that never have a key, then have the type null."""
        if self.problem:
            return pa.null()
        if self.kind == "a list":
            return pa.list_(self.children[""].to_type(to_parse=to_parse))
        if self.kind == "an object" and (self.children or to_parse or not self._depth):
            kept = [(key, child) for key, child in self.children.items() if not (to_parse and child.problem)]
            return pa.struct([(key, child.to_type(to_parse=to_parse)) for key, child in kept])
        if self.kind != "a number":
            return {"text": pa.string(), "a boolean": pa.bool_()}.get(self.kind or "", pa.null())
        if self._has_floats:
            return pa.float64()
        if self._least >= -INT64_MAX - 1 and self._greatest <= INT64_MAX:
            return pa.int64()
        return pa.uint64() if self._least == 0 and self._greatest < 2**64 else pa.decimal128(_MAX_DIGITS)

    def walk(self) -> Iterator[JsonField]:
        yield self
        for child in () if self.problem else self.children.values():
            yield from child.walk()


def _pick_telling(items: list[Any]) -> list[Any]:
    """Return items from which as much is learnt as from all, so that a list of tokens takes no loop in Python."""
    types = set(map(type, items))
    if types == {int}:
        return [min(items), max(items)]
    return items[:1] if types == {float} else items


def _require_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise MisfitError(f"has the escape {text[error.start]!a}, which is only half of a character") from None
