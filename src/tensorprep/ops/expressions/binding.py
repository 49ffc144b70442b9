"""Finds the arrays that an expression names, and gives each operation NumPy's dtype. It reads no values."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorprep.backend.casting import exact_scalar
from tensorprep.engine.sources.widened import widen
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import (
    TEXT,
    DType,
    format_dtype,
    is_bool,
    is_complex,
    is_exact,
    is_integer,
    is_numeric,
    is_str_or_bytes,
    kind_of,
)
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.scalars import parse_flag, parse_number
from tensorprep.model.wording import format_list, format_shape
from tensorprep.ops.expressions.evaluation import evaluate_block
from tensorprep.ops.expressions.functions import (
    CASTS,
    COMPARISONS,
    LOGICAL,
    format_call,
    spell_function,
    suggest_widening,
)
from tensorprep.ops.expressions.syntax import Literal, Name, NewAxes, Node, Operation, Test, WordTest, unquote
from tensorprep.ops.expressions.terms import Call, Constant, Input, Term, broadcast, describe, list_inputs, place_axes
from tensorprep.ops.expressions.text_tests import compare_text
from tensorprep.ops.shared.operands import to_comparable

_BOOL = np.dtype(bool)
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Binder:
    """Turns syntax into terms over the arrays of a bundle and the `operands`, whose names come first.

    Without `use_labels`, arrays are aligned by position alone.
    """

    def __init__(self, bundle: Bundle, operands: Mapping[str, Term] = {}, *, use_labels: bool = True) -> None:
        self._bundle, self._use_labels = bundle, use_labels
        self._own_labels = bundle.sizes.keys()
        self._found = dict(operands)

    def bind(self, node: Node) -> Term:
        match node:
            case Literal(value):
                return make_constant(value)
            case Name(key):
                return self._find(key)
            case NewAxes(operand, is_new):
                return _add_axes(self.bind(operand), is_new)
            case Test(operand, sign, words):
                term = self.bind(operand)
                return self._test(term, sign, _parse_words(term, sign, words))
            case WordTest():
                return self._bind_word_test(node)
            case Operation(function, arguments):
                return self._call(function, [self.bind(argument) for argument in arguments])

    def _has(self, key: str) -> bool:
        return key in self._found or self._bundle.has(key)

    def _find(self, key: str) -> Term:
        if key not in self._found:
            self._require_array(key)
            source = widen(self._bundle.find(key))
            spec = source.spec
            labels = tuple(self._bundle.label(key, axis) if self._use_labels else None for axis in range(spec.rank))
            self._found[key] = Input(dtype=spec.dtype, shape=spec.shape, labels=labels, key=key, source=source)
        return self._found[key]

    def _require_array(self, key: str) -> None:
        """Refuse a name that no array has, with a hint if it looks like a division or like part of a key."""
        try:
            self._bundle.find(key)
        except UsageError as error:
            for top, bottom in ((key[:cut], key[cut + 1 :]) for cut, letter in enumerate(key) if letter == "/"):
                if all(self._has(side) or side.replace(".", "").isdecimal() for side in (top, bottom)):
                    error.hint = f"To divide, put spaces around the slash: {top} / {bottom}."
            if longer := [name for name in self._bundle.arrays if name.startswith((f"{key}-", f"{key}+"))]:
                error.hint = f"Put such a key in backticks: `{longer[0]}`."
            raise

    def _bind_word_test(self, node: WordTest) -> Term:
        key = node.key if self._has(node.key) else unquote(node.key, "`")
        if not self._has(key) and node.arithmetic and not _has_only_literals(node.arithmetic):
            return self.bind(node.arithmetic)
        term, word = self._find(key), node.words[0]
        if node.sign in COMPARISONS and word.startswith("`") and self._has(unquote(word, "`")):
            return self._compare(node.sign, term, self._find(unquote(word, "`")))
        try:
            values = _parse_words(term, node.sign, node.words)
        except UsageError as error:
            looks_like_date = re.match(r"[0-9]{4}-[0-9]", word)
            if node.sign not in COMPARISONS or not isinstance(node.arithmetic, Operation) or looks_like_date:
                raise
            right = node.arithmetic.arguments[1]
            if isinstance(right, Name) and "/" not in right.key and not self._has(right.key):
                error.hint = f"Nor is it an array. {self._bundle.suggest_key(right.key)}"
                raise
            return self._compare(node.sign, term, self.bind(right))
        return self._test(term, node.sign, values)

    def _test(self, term: Term, sign: str, values: Sequence[Any]) -> Term:
        """Compare a term with values of its own kind."""
        noted_key = term.key if isinstance(term, Input) else None
        if sign in _ORDERINGS and (order := _ordered_categories(term)) is not None:
            if values[0] not in order:
                raise UsageError(
                    f"'{values[0]}' is not among the ordered categories of {describe(term)}: {format_list(order)}."
                )
            bound = order.index(values[0])
            values = [name for rank, name in enumerate(order) if _ORDERINGS[sign](rank, bound)]
            sign, noted_key = "in", None
        if not is_str_or_bytes(term.dtype):
            constants = [_to_comparable(make_constant(value), term) for value in values]
            return self._make_call("isin" if sign == "in" else COMPARISONS[sign], [term, *constants], _BOOL)
        if not isinstance(term, Input):
            raise UsageError(f"{describe(term)} is text, not an array.", hint="Put a key in backticks, not in quotes.")
        mask = compare_text(term.source, "in" if sign in ("==", "!=") else sign, values, noted_key)
        passes = replace(term, dtype=_BOOL, source=mask)
        return self._call("logical_not", [passes]) if sign == "!=" else passes

    def _compare(self, sign: str, left: Term, right: Term) -> Term:
        if isinstance(left, Constant) and not isinstance(right, Constant):
            return self._compare(_MIRRORED.get(sign, sign), right, left)
        if isinstance(right, Constant) and isinstance(right.value, str):
            return self._test(left, sign, _parse_words(left, sign, [f"'{right.value}'"]))
        kinds = {_comparable_kind(term, sign) for term in (left, right)}
        if len(kinds) > 1:
            raise UsageError(
                f"{describe(left)} ({format_dtype(left.dtype)}) cannot be compared with {describe(right)} "
                f"({format_dtype(right.dtype)}).",
                hint="Put text and dates in quotes.",
            )
        if isinstance(right, Constant):
            return self._test(left, sign, [right.value])
        if sign in _ORDERINGS and (_ordered_categories(left) or _ordered_categories(right)):
            raise UsageError("ordered categories can be compared with one of their values, but not with an array.")
        return self._make_call(COMPARISONS[sign], [left, right], _BOOL)

    def _call(self, function: str, arguments: Sequence[Term]) -> Term:
        if function in COMPARISONS.values():
            return self._compare(spell_function(function), *arguments)
        if function in LOGICAL.values():
            for argument in arguments:
                require_boolean(argument, f"'{spell_function(function)}'")
            return self._make_call(function, arguments, _BOOL)
        conditions, numbers = (arguments[:1], arguments[1:]) if function == "where" else ((), arguments)
        for condition in conditions:
            require_boolean(condition, "the first argument of where")
        for number in numbers:
            _require_numbers(number, function)
        if function in CASTS:
            return self._make_call("cast", arguments, np.dtype(function))
        common, dtype = _resolve_dtypes(function, numbers)
        converted = [_adopt_dtype(number, common) for number in numbers]
        term = self._make_call(function, [*conditions, *converted], dtype, common)
        if isinstance(term, Constant) and all(number.weak for number in numbers):
            return make_constant(term.value.item())
        if isinstance(term, Call) and function == "divide":
            return replace(term, keeps_zeros=_scales_by_vector(*term.arguments))
        return term

    def _make_call(self, function: str, terms: Sequence[Term], dtype: DType, common: DType | None = None) -> Term:
        arguments, shape, labels = broadcast(terms, self._own_labels)
        call = Call(
            dtype=dtype, shape=shape, labels=labels, function=function, arguments=arguments, argument_dtype=common
        )
        return _fold_constants(call) if all(isinstance(term, Constant) for term in terms) else call


def make_constant(value: Any) -> Constant:
    if isinstance(value, str):
        return Constant(dtype=TEXT, value=value)
    if isinstance(value, bool | np.generic):
        return Constant(dtype=np.asarray(value).dtype, value=np.asarray(value)[()])
    return Constant(dtype=np.dtype(type(value)), value=value, weak=True)


def _fold_constants(call: Call) -> Constant:
    value, given = np.asarray(evaluate_block(call, {}))[()], [evaluate_block(each, {}) for each in call.arguments]
    if not np.isfinite(value) and np.isfinite(given).all():
        raise UsageError(
            f"{format_call(call.function, given)} is not finite.", hint="If that is meant, write inf or nan."
        )
    return Constant(dtype=call.dtype, value=value)


def require_boolean(term: Term, subject: str) -> None:
    if not is_bool(term.dtype):
        raise UsageError(
            f"{subject} needs true or false, and {describe(term)} is {format_dtype(term.dtype)}.",
            hint="Compare it with something, as in x != 0.",
        )


def _require_numbers(term: Term, function: str) -> None:
    if not is_numeric(term.dtype):
        raise UsageError(
            f"'{spell_function(function)}' needs numbers, and {describe(term)} is {format_dtype(term.dtype)}.",
            hint="Put a key in backticks, not in quotes." if isinstance(term, Constant) else "",
        )


def _has_only_literals(node: Node) -> bool:
    """Return whether a comparison such as `'my key' > 3` would name no array, so that its left side must be a key."""
    if isinstance(node, Test):
        return isinstance(node.operand, Literal)
    return isinstance(node, Operation) and all(isinstance(argument, Literal) for argument in node.arguments)


def _ordered_categories(term: Term) -> list[Any] | None:
    categories = term.source.spec.categories if isinstance(term, Input) else None
    return categories.values.tolist() if categories and categories.ordered else None


def _comparable_kind(term: Term, sign: str) -> str:
    """Return which of numbers, text and dates a term holds, and refuse one that `sign` cannot compare."""
    kind = "number" if is_numeric(term.dtype) else {"S": "text", "U": "text", "M": "date"}.get(kind_of(term.dtype))
    if kind is None or (is_complex(term.dtype) and sign in _ORDERINGS):
        raise UsageError(
            f"'{sign}' compares real numbers, dates or text, and {describe(term)} is {format_dtype(term.dtype)}."
        )
    return kind


def _parse_words(term: Term, sign: str, words: Sequence[str]) -> list[Any]:
    """Return the words as the kind of value that the term holds."""
    kind = _comparable_kind(term, sign)
    if sign == "like" and kind != "text":
        raise UsageError(f"'like' needs text, and {describe(term)} is {format_dtype(term.dtype)}.")
    parse = _PARSERS.get(kind_of(term.dtype), parse_number)
    with error_context(f"on {describe(term)}"):
        return [parse(unquote(word)) for word in words]


def _parse_date(text: str) -> np.datetime64:
    try:
        return np.datetime64(text)
    except ValueError:
        raise UsageError(f"'{text}' is not a date such as 2024-01-31 or 2024-01-31T12:00.") from None


_PARSERS: dict[str, Callable[[str], Any]] = {"S": str, "U": str, "b": parse_flag, "M": _parse_date}


def _to_comparable(constant: Constant, other: Term) -> Constant:
    if not constant.weak:
        return constant
    return replace(constant, value=to_comparable(constant.value, other.dtype))


def _add_axes(term: Term, is_new: Sequence[bool]) -> Term:
    """Apply a subscript such as `[:, None]`. Axes that it leaves out follow, as in NumPy."""
    left_out = len(term.shape) - is_new.count(False)
    if left_out < 0:
        raise UsageError(f"{describe(term)} ({format_shape(term.shape)}) has too few axes for its subscript.")
    is_new = [*is_new, *[False] * left_out]
    return place_axes(term, [axis for axis, new in enumerate(is_new) if not new], len(is_new))


def _resolve_dtypes(function: str, arguments: Sequence[Term]) -> tuple[DType, DType]:
    """Return the dtype that NumPy promotes the arguments to, and the result's. Integers never become float16."""
    samples = [each.dtype.type(0).item() if each.weak else each.dtype for each in arguments]
    common = np.result_type(*samples)
    if function == "where":
        return common, common
    try:
        if is_complex(common) and function in ("minimum", "maximum"):
            raise TypeError
        common, *_, result = getattr(np, function).resolve_dtypes((*[common] * len(arguments), None))
    except TypeError:
        hint = "Use not, and, or; or make numbers of them, as in int8(x)." if is_bool(common) else ""
        raise UsageError(f"'{spell_function(function)}' does not work on {common}.", hint=hint) from None
    if result == np.float16 and all(is_exact(each.dtype) for each in arguments):
        return np.dtype(np.float32), np.dtype(np.float32)
    return common, result


def _adopt_dtype(term: Term, dtype: DType) -> Term:
    """Return numbers that were typed out in the dtype of the operation, which must hold them."""
    if not term.weak:
        return term
    if not isinstance(term, Constant):
        if not is_integer(dtype):
            return term
        return Call(dtype=dtype, shape=term.shape, labels=term.labels, function="cast", arguments=(term,))
    try:
        return Constant(dtype=dtype, value=exact_scalar(term.value, dtype))
    except UsageError as error:
        error.hint = suggest_widening(dtype)
        raise


def _scales_by_vector(numerator: Term, divisor: Term) -> bool:
    """Return whether an array, or a product, is divided by a value for each of its rows or columns."""
    is_product = isinstance(numerator, Call) and numerator.function in ("multiply", "divide", "cast")
    ours, theirs = (
        max((each.source.spec.rank for each in list_inputs(term)), default=0) for term in (numerator, divisor)
    )
    is_broadcast = 0 < theirs < ours or (theirs == ours > 1 and divisor.shape.count(1) > numerator.shape.count(1))
    return (isinstance(numerator, Input) or is_product) and is_broadcast
