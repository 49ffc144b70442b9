"""Conditions such as `labels == 3 and obs/kind in [B, T]`. They are parsed, never evaluated as code."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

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
from tensorprep.model.tokens import END, TokenStream
from tensorprep.model.wording import format_list
from tensorprep.ops.base.kinds import Kind
from tensorprep.ops.shared.operands import require_vector, to_comparable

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
    """A comparison operator such as `<=`, or `in` or `not in`."""
    values: tuple[str, ...]

    def parse_values(self, kind: str) -> list[Any]:
        """Return the values in the type that an array of this dtype kind is compared with."""
        parse = _PARSERS.get(kind, parse_number)
        with error_context(f"--where, on '{self.key}'"):
            return [parse(value) for value in self.values]

    def evaluate(self, bundle: Bundle) -> Array:
        """Return a mask of the rows that pass."""
        source = read_unpacked(bundle, self.key)
        column = spell_missing(decode_if_bytes(load_values(source, f"'{self.key}'")), source.spec)
        operands = self.parse_values(kind_of(column.dtype))
        categories = source.spec.categories
        if categories is not None and categories.ordered and self.sign[0] in "<>":
            return self._compare_categories(categories.values, column, operands[0])
        if is_str(column.dtype) and self.sign[0] not in "<>":
            for absent in (value for value in operands if value not in column):
                note(f"'{absent}' is nowhere in '{self.key}'.")
        if is_integer_or_float(column.dtype):
            operands = [to_comparable(each, column.dtype) for each in operands]
        with np.errstate(all="ignore"):
            if self.sign in _COMPARISONS:
                return _COMPARISONS[self.sign](column, operands[0])
            found = reduce(operator.or_, (column == value for value in operands), np.zeros(len(column), bool))
        return found if self.sign == "in" else ~found

    def _compare_categories(self, categories: Array, column: Array, bound: object) -> Array:
        """Compare ordered categories by their order, as pandas does."""
        order = categories.tolist()
        if bound not in order:
            raise UsageError(f"'{bound}' is not among the ordered categories of '{self.key}': {format_list(order)}.")
        passing = [name for rank, name in enumerate(order) if _COMPARISONS[self.sign](rank, order.index(bound))]
        return np.isin(column, passing)


class Condition(NamedTuple):
    alternatives: tuple[tuple[Comparison, ...], ...]
    """Joined by `or`, and within each by `and`."""

    @property
    def comparisons(self) -> list[Comparison]:
        return [comparison for alternative in self.alternatives for comparison in alternative]

    def check(self, bundle: Bundle, length: int | None) -> None:
        """Refuse a condition that does not suit the bundle's specs, or an axis of this length."""
        for comparison in self.comparisons:
            spec = bundle.find(comparison.key).spec
            require_vector(spec, f"'{comparison.key}' in --where", length)
            if kind_of(spec.dtype) not in "biufSUM":
                raise UsageError(f"--where compares real numbers, dates or text, and '{comparison.key}' is {spec}.")
            comparison.parse_values(kind_of(spec.dtype))

    def find_positions(self, bundle: Bundle) -> Array:
        masks = (
            reduce(operator.and_, (each.evaluate(bundle) for each in alternative)) for alternative in self.alternatives
        )
        return np.flatnonzero(reduce(operator.or_, masks))


def parse_condition(text: str) -> Condition:
    tokens = TokenStream(text, _TOKEN, "the condition", hint="An example is 'labels == 3'.")
    alternatives = [[_parse_comparison(tokens)]]
    while tokens.peek() != END:
        if tokens.expect("and", "or") == "or":
            alternatives.append([])
        alternatives[-1].append(_parse_comparison(tokens))
    return Condition(tuple(map(tuple, alternatives)))


def _parse_comparison(tokens: TokenStream) -> Comparison:
    key = _parse_word(tokens).removeprefix(":")
    sign = tokens.expect(*_COMPARISONS, "in", "not")
    if sign in _COMPARISONS:
        return Comparison(key, sign, (_parse_word(tokens),))
    if sign == "not":
        tokens.expect("in")
        sign = "not in"
    closing = {"[": "]", "(": ")"}[tokens.expect("[", "(")]
    values = [_parse_word(tokens)]
    while tokens.expect(",", closing) == ",":
        values.append(_parse_word(tokens))
    return Comparison(key, sign, tuple(values))


def _parse_word(tokens: TokenStream) -> str:
    """Parse a key or a value, which may be in quotes."""
    token = tokens.peek()
    if len(token) > 1 and token[0] in "'\"":
        return tokens.take()[1:-1]
    if token == END or token[0] in "<>=![](),'\"":
        tokens.fail("a key or a value")
    return tokens.take()


CONDITION = Kind("CONDITION", parse_condition)
