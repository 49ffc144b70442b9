"""Conditions such as `labels == 3 and obs/kind in [B, T]`. They are parsed, never evaluated as code."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tensorprep.engine.packing import read_unpacked
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import load_values
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_integer_or_float, is_str, kind_of
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.scalars import parse_flag, parse_number
from tensorprep.model.tensors import Array
from tensorprep.model.text import decode_if_bytes, spell_missing
from tensorprep.model.wording import format_list
from tensorprep.ops.base.kinds import Kind
from tensorprep.ops.shared.operands import as_bound, require_vector

_TOKEN = r"""'[^']*'|"[^"]*"|[<>=!]=|[^\s<>=!\[\](),'"]+|\S"""
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def _parse_date(text: str) -> np.datetime64:
    try:
        return np.datetime64(text)
    except ValueError:
        raise UsageError(f"'{text}' is not a date such as 2024-01-31 or 2024-01-31T12:00.") from None


_PARSERS: dict[str, Callable[[str], Any]] = {"S": str, "U": str, "b": parse_flag, "M": _parse_date}


class Comparison(NamedTuple):
    key: str
    sign: str
    """One of the six, or `in` or `not in`."""
    values: tuple[str, ...]

    def operands(self, kind: str) -> list[Any]:
        """The values as an array of that dtype kind compares with them."""
        parse = _PARSERS.get(kind, parse_number)
        with error_context(f"--where, on '{self.key}'"):
            return [parse(value) for value in self.values]

    def mask(self, bundle: Bundle) -> Array:
        source = read_unpacked(bundle, self.key)
        column = spell_missing(decode_if_bytes(load_values(source, f"'{self.key}'")), source.spec)
        operands = self.operands(kind_of(column.dtype))
        categories = source.spec.categories
        if categories is not None and categories.ordered and self.sign[0] in "<>":
            return self._in_order_of(categories.values, column, operands[0])
        if is_str(column.dtype) and self.sign[0] not in "<>":
            for absent in (value for value in operands if value not in column):
                note(f"'{absent}' is nowhere in '{self.key}'.")
        operands = (
            [as_bound(each, column.dtype) for each in operands] if is_integer_or_float(column.dtype) else operands
        )
        with np.errstate(all="ignore"):
            if self.sign in _COMPARISONS:
                return _COMPARISONS[self.sign](column, operands[0])
            found = reduce(operator.or_, (column == value for value in operands), np.zeros(len(column), bool))
        return found if self.sign == "in" else ~found

    def _in_order_of(self, categories: Array, column: Array, bound: object) -> Array:
        """Ordered categories compare by their order, as in pandas."""
        order = categories.tolist()
        if bound not in order:
            raise UsageError(f"'{bound}' is not among the ordered categories of '{self.key}': {format_list(order)}.")
        passing = [name for place, name in enumerate(order) if _COMPARISONS[self.sign](place, order.index(bound))]
        return np.isin(column, passing)


class Condition(NamedTuple):
    alternatives: tuple[tuple[Comparison, ...], ...]
    """Joined by `or`, and within each by `and`."""

    @property
    def comparisons(self) -> list[Comparison]:
        return [comparison for alternative in self.alternatives for comparison in alternative]

    def check(self, bundle: Bundle, length: int | None) -> None:
        for comparison in self.comparisons:
            spec = bundle.find(comparison.key).spec
            require_vector(spec, f"'{comparison.key}' in --where", length)
            if kind_of(spec.dtype) not in "biufSUM":
                raise UsageError(f"--where compares real numbers, dates or text, and '{comparison.key}' is {spec}.")
            comparison.operands(kind_of(spec.dtype))

    def positions(self, bundle: Bundle) -> Array:
        masks = (
            reduce(operator.and_, (each.mask(bundle) for each in alternative)) for alternative in self.alternatives
        )
        return np.flatnonzero(reduce(operator.or_, masks))


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens: list[str] = ["", *reversed(re.findall(_TOKEN, text))]

    def condition(self) -> Condition:
        alternatives = [[self._comparison()]]
        while self._tokens[-1]:
            if self._expect("and", "or") == "or":
                alternatives.append([])
            alternatives[-1].append(self._comparison())
        return Condition(tuple(map(tuple, alternatives)))

    def _comparison(self) -> Comparison:
        key, sign = self._word().removeprefix(":"), self._expect(*_COMPARISONS, "in", "not")
        if sign in _COMPARISONS:
            return Comparison(key, sign, (self._word(),))
        sign = f"not {self._expect('in')}" if sign == "not" else sign
        closing = {"[": "]", "(": ")"}[self._expect("[", "(")]
        values = [self._word()]
        while self._expect(",", closing) == ",":
            values.append(self._word())
        return Comparison(key, sign, tuple(values))

    def _word(self) -> str:
        token = self._tokens[-1]
        if len(token) > 1 and token[0] in "'\"":
            return self._tokens.pop()[1:-1]
        return self._tokens.pop() if token and token[0] not in "<>=![](),'\"" else self._fail("a key or a value")

    def _expect(self, *tokens: str) -> str:
        return self._tokens.pop() if self._tokens[-1] in tokens else self._fail(f"one of {' '.join(tokens)}")

    def _fail(self, expected: str) -> NoReturn:
        found = f"'{self._tokens[-1]}'" if self._tokens[-1] else "the end"
        raise UsageError(
            f"cannot read '{self._text[:80]}': expected {expected}, found {found}.", hint="An example is 'labels == 3'."
        )


CONDITION = Kind("CONDITION", lambda text: _Parser(text).condition())
