"""Finds the arrays that an expression names, and gives each operation NumPy's dtype. It reads no values."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorprep.backend.casting import exact_scalar
from tensorprep.engine.sources.basic import Mapped
from tensorprep.engine.sources.widened import widen
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import (
    TEXT,
    DType,
    format_dtype,
    is_bool,
    is_complex,
    is_datetime,
    is_exact,
    is_integer,
    is_numeric,
    is_str_or_bytes,
    is_temporal,
    is_timedelta,
    kind_of,
    masked_dtype,
)
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.members import find_member
from tensorprep.model.missing import with_missing
from tensorprep.model.scalars import parse_flag, parse_number
from tensorprep.model.tensors import Dense
from tensorprep.model.text import decode_if_bytes
from tensorprep.model.times import has_fixed_unit, parse_duration, parse_time
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_list, format_shape
from tensorprep.model.zones import find_zone, require_zone
from tensorprep.ops.expressions.broadcasting import broadcast
from tensorprep.ops.expressions.calls import evaluate_block
from tensorprep.ops.expressions.functions import (
    CASTS,
    COMPARISONS,
    DATE_PARTS,
    GAP_TESTS,
    GROUP_FUNCTIONS,
    LIST_FUNCTIONS,
    LOGICAL,
    ORDERINGS,
    format_call,
    spell_function,
    suggest_widening,
)
from tensorprep.ops.expressions.list_functions import bind_list_function, require_value_per_list, rows_to_lists
from tensorprep.ops.expressions.syntax import (
    Literal,
    Name,
    NewAxes,
    Node,
    Operation,
    Test,
    WordTest,
    list_keys,
    unquote,
)
from tensorprep.ops.expressions.terms import (
    Call,
    Constant,
    Input,
    Term,
    describe,
    list_inputs,
    make_input,
    place_axes,
    refuse_lists,
    zone_of,
)
from tensorprep.ops.expressions.text_tests import TextTest, Word, compare_text
from tensorprep.ops.expressions.time_functions import looks_like_date, parse_time_or_duration, resolve_time_dtypes
from tensorprep.ops.shared.operands import to_comparable

if TYPE_CHECKING:
    from tensorprep.ops.expressions.group_functions import GroupFunctions

_BOOL = np.dtype(bool)
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_KINDS = {**dict.fromkeys("biufc", "number"), "S": "text", "U": "text", "M": "date", "m": "duration"}
_PARSERS: dict[str, Callable[[str], Any]] = {"b": parse_flag, "m": parse_duration}


class Binder:
    """Turns syntax into terms over the arrays of a bundle and the `operands`, whose names come first.

    Without `use_labels`, arrays are aligned by position alone. `groups` is needed if a function of groups is called.
    """

    def __init__(
        self,
        bundle: Bundle,
        operands: Mapping[str, Term] = {},
        *,
        use_labels: bool = True,
        groups: GroupFunctions | None = None,
    ) -> None:
        self._bundle, self._use_labels, self._groups = bundle, use_labels, groups
        self._found = dict(operands)
        self._matrices_are_lists = False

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
                return self._test(term, sign, self._parse_words(term, sign, words))
            case WordTest():
                return self._bind_word_test(node)
            case Operation(function) if function in GROUP_FUNCTIONS:
                return self._bind_group_function(node)
            case Operation(function, (argument,)) if function in LIST_FUNCTIONS:
                return self._bind_list_function(function, argument)
            case Operation(function, arguments):
                return self._call(function, [self.bind(argument) for argument in arguments])

    def _bind_group_function(self, node: Operation) -> Term:
        assert self._groups
        argument, *options = node.arguments
        if not all(map(self._has, list_keys(argument))) and (learnt := self._groups.recall(node)):
            return learnt
        term = self.bind(argument)
        hint = "For a value for each list, use reduce --axis 1, or len. For groups of elements, use explode first."
        refuse_lists(term, node.function, hint)
        if node.function == "count":
            term = self._call("logical_not", [self._call("ismissing", [term])])
        return self._groups.bind(node, term, [self.bind(each) for each in options])

    def _bind_list_function(self, function: str, argument: Node) -> Term:
        within = copy(self)
        within._matrices_are_lists = True
        term = within.bind(argument)
        if not term.ragged:
            raise UsageError(
                f"{function} needs lists or the rows of a dense matrix, and {describe(term)} is neither.",
                hint="To read a table's text as lists, use from-table --lists.",
            )
        if function != "len":
            require_boolean(term, function)
        return bind_list_function(function, term)

    def _has(self, key: str) -> bool:
        return key in self._found or self._bundle.has(key)

    def _find(self, name: str) -> Term:
        if name not in self._found:
            key = name
            if name == UNNAMED and self._bundle.has(name) and name in self._bundle[name].columns:
                key = f"{UNNAMED}/{name}"  # a table's own column x, and not the matrix of all its columns
            self._require_array(key)
            source = widen(self._bundle.find(key))
            labels = [self._bundle.label(key, axis) if self._use_labels else None for axis in range(source.spec.rank)]
            self._found[name] = make_input(key, source, tuple(labels), zone=self._bundle[key].zone)
        return rows_to_lists(self._found[name], self._bundle) if self._matrices_are_lists else self._found[name]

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
            elif re.fullmatch(r"[0-9.]+(?:[wdhms]|[mun]s|min)", key):
                error.hint = f"Put a duration in quotes: '{key}'."
            raise

    def _bind_word_test(self, node: WordTest) -> Term:
        key = node.key if self._has(node.key) else unquote(node.key, "`")
        if not self._has(key) and node.arithmetic and not _has_only_literals(node.arithmetic):
            return self.bind(node.arithmetic)
        term, word = self._find(key), node.words[0]
        if node.sign in COMPARISONS and word.startswith("`") and self._has(unquote(word, "`")):
            return self._compare(node.sign, term, self._find(unquote(word, "`")))
        try:
            values = self._parse_words(term, node.sign, node.words)
        except UsageError as error:
            if node.sign not in COMPARISONS or not isinstance(node.arithmetic, Operation) or looks_like_date(word):
                raise
            right = node.arithmetic.arguments[1]
            if isinstance(right, Name) and "/" not in right.key and not self._has(right.key):
                error.hint = f"Nor is it an array. {self._bundle.suggest_key(right.key)}"
                raise
            if is_temporal(term.dtype) and not any(list_keys(right)):
                raise
            return self._compare(node.sign, term, self.bind(right))
        return self._test(term, node.sign, values)

    def _parse_words(self, term: Term, sign: str, words: Sequence[str]) -> list[Any]:
        """Return the words as the kind of value that the term holds."""
        if _comparable_kind(term, sign) == "text":
            return [Word(unquote(word), unquote(word) != word, self._has(word)) for word in words]
        if sign == "like":
            raise UsageError(f"'like' needs text, and {describe(term)} is {format_dtype(term.dtype)}.")
        parse = _PARSERS.get(kind_of(term.dtype), parse_number)
        if is_datetime(term.dtype):
            parse = partial(parse_time, zone=zone_of([term]))
        with error_context(f"on {describe(term)}"):
            return [parse(unquote(word)) for word in words]

    def _test(self, term: Term, sign: str, values: Sequence[Any]) -> Term:
        """Compare a term with values of its own kind."""
        if sign in ORDERINGS and (order := _ordered_categories(term)) is not None:
            return self._test_rank(term, sign, values[0], order)
        if is_str_or_bytes(term.dtype):
            return _test_text(term, sign, values)
        constants = [_to_comparable(make_constant(value), term) for value in values]
        _require_comparable_units([term, *constants])
        return self._make_call("isin" if sign == "in" else COMPARISONS[sign], [term, *constants], _BOOL)

    def _test_rank(self, term: Term, sign: str, value: Any, order: list[Any]) -> Term:
        name = value.text if isinstance(value, Word) else value
        if name not in order:
            raise UsageError(f"'{name}' is not among the ordered categories of {describe(term)}: {format_list(order)}.")
        return self._test(_to_ranks(term), sign, [order.index(name)])

    def _compare(self, sign: str, left: Term, right: Term) -> Term:
        if isinstance(left, Constant) and not isinstance(right, Constant):
            return self._compare(_MIRRORED.get(sign, sign), right, left)
        if isinstance(right, Constant) and (isinstance(right.value, str) or is_temporal(left.dtype)):
            return self._test(left, sign, self._parse_words(left, sign, [f"'{right.value}'"]))
        if isinstance(right, Constant) and is_str_or_bytes(left.dtype) and right.weak and sign in ORDERINGS:
            return self._test(left, sign, self._parse_words(left, sign, [str(right.value)]))
        kinds = [_comparable_kind(term, sign) for term in (left, right)]
        if len(set(kinds)) > 1:
            hint = "To read a table's column as another type, use from-table --types."
            raise UsageError(
                f"{describe(left)} ({kinds[0]}) cannot be compared with {describe(right)} ({kinds[1]}).",
                hint="Put text and dates in quotes." if isinstance(right, Constant) else hint,
            )
        if isinstance(right, Constant):
            return self._test(left, sign, [right.value])
        if sign in ORDERINGS and (_ordered_categories(left) or _ordered_categories(right)):
            if _ordered_categories(left) != _ordered_categories(right):
                raise UsageError(f"{describe(left)} and {describe(right)} do not have the same ordered categories.")
            left, right = _to_ranks(left), _to_ranks(right)
        _require_comparable_units([left, right])
        _require_same_zone([left, right])
        return self._make_call(COMPARISONS[sign], [left, right], _BOOL)

    def _call(self, function: str, arguments: Sequence[Term]) -> Term:
        if function in COMPARISONS.values():
            return self._compare(spell_function(function), *arguments)
        if function in LOGICAL.values():
            for argument in arguments:
                require_boolean(argument, f"'{spell_function(function)}'")
            return self._make_call(function, arguments, _BOOL)
        if function == "ismissing":
            _require_array_of_values(arguments[0])
            return self._make_call(function, arguments, _BOOL)
        if function in DATE_PARTS:
            return self._take_date_part(function, *arguments)
        conditions, numbers = (arguments[:1], arguments[1:]) if function == "where" else ((), arguments)
        for condition in conditions:
            require_boolean(condition, "the first argument of where")
        if any(is_temporal(each.dtype) for each in numbers):
            return self._call_on_times(function, conditions, numbers)
        for number in numbers:
            _require_numbers(number, function)
        if function in CASTS:
            return self._cast(arguments[0], np.dtype(function))
        common, dtype = _resolve_dtypes(function, numbers)
        converted = [_adopt_dtype(number, common) for number in numbers]
        term = self._make_call(function, [*conditions, *converted], dtype, common)
        if isinstance(term, Constant) and all(number.weak for number in numbers):
            return make_constant(term.value.item())
        if isinstance(term, Call) and function == "divide":
            return replace(term, keeps_zeros=_scales_by_vector(*term.arguments))
        return term

    def _take_date_part(self, part: str, term: Term, given_zone: Term | None = None) -> Term:
        if not is_datetime(term.dtype) or isinstance(term, Constant):
            raise UsageError(
                f"{part} needs an array of dates, and {describe(term)} is {format_dtype(term.dtype)}.",
                hint="To read a table's column as dates, use from-table --date-format, with NAME=%s for Unix "
                "timestamps. For other arrays of those, use cast --dtype 'datetime64[s]'.",
            )
        zone, example = zone_of([term]), f"as in {part}(t, 'Europe/Paris') or {part}(t, 'UTC')"
        if given_zone is not None:
            zone = given_zone.value if isinstance(given_zone, Constant) else None
            if not isinstance(zone, str) or not find_zone(zone):
                raise UsageError(f"{describe(given_zone)} is not a time zone.", hint=f"Name one, {example}.")
        require_zone(zone, hint=f"Name the zone, {example}.")
        call = self._make_call(part, [term], np.dtype(np.int32))
        assert isinstance(call, Call)
        return replace(call, zone=zone)

    def _cast(self, term: Term, dtype: DType) -> Term:
        if not isinstance(term, Constant) or not term.weak:
            return self._make_call("cast", [term], dtype)
        with suppress(UsageError):
            value = exact_scalar(term.value, dtype)
            if not isinstance(term.value, int) or int(value) == term.value:
                return Constant(dtype=dtype, value=value)
        raise UsageError(f"{dtype} cannot hold {term.value}.", hint="Choose a wider type, or round with floor or rint.")

    def _call_on_times(self, function: str, conditions: Sequence[Term], arguments: Sequence[Term]) -> Term:
        if function in GAP_TESTS:
            return self._make_call(function, arguments, _BOOL)
        _require_same_zone(arguments)
        times = [_read_as_time(each, zone_of(arguments)) for each in arguments]
        *dtypes, result = resolve_time_dtypes(function, [each.dtype for each in times])
        converted = [
            each if each.dtype == dtype else self._make_call("cast", [each], dtype)
            for each, dtype in zip(times, dtypes, strict=True)
        ]
        return self._make_call(function, [*conditions, *converted], result)

    def _make_call(self, function: str, terms: Sequence[Term], dtype: DType, common: DType | None = None) -> Term:
        if lists := next((each for each in terms if each.ragged), None):
            require_value_per_list(terms, lists)
        arguments, shape, labels = broadcast(terms, self._bundle)
        call = Call(
            dtype=dtype,
            nullable=_may_give_gaps(function, arguments),
            shape=shape,
            labels=labels,
            ragged=lists is not None,
            function=function,
            arguments=arguments,
            argument_dtype=common,
        )
        return _fold_constants(call) if all(isinstance(term, Constant) for term in terms) else call


def make_constant(value: Any) -> Constant:
    if isinstance(value, str):
        return Constant(dtype=TEXT, value=value)
    if isinstance(value, bool | np.generic):
        return Constant(dtype=np.asarray(value).dtype, value=np.asarray(value)[()])
    return Constant(dtype=np.dtype(type(value)), value=value, weak=True)


def _fold_constants(call: Call) -> Constant:
    value = np.asarray(evaluate_block(call, {}).data)[()]
    given = [evaluate_block(each, {}).data for each in call.arguments]
    if not np.isfinite(value) and np.isfinite(given).all():
        raise UsageError(
            f"{format_call(call.function, given)} is not finite.", hint="If that is meant, write inf or nan."
        )
    return Constant(dtype=call.dtype, value=value)


def _may_give_gaps(function: str, arguments: Sequence[Term]) -> bool:
    if function == "where":
        condition, if_true, if_false = arguments
        if isinstance(condition, Call) and condition.function == "logical_not" and not condition.nullable:
            return _may_give_gaps(function, [condition.arguments[0], if_false, if_true])
        return if_true.nullable or (if_false.nullable and not _finds_gaps_of(condition, if_false))
    return function not in GAP_TESTS and any(each.nullable for each in arguments)


def _finds_gaps_of(condition: Term, term: Term) -> bool:
    """Return whether the condition is `ismissing` of this array, as when `where` fills its gaps."""
    if not isinstance(condition, Call) or condition.function not in ("ismissing", "isnan"):
        return False
    (tested,) = condition.arguments
    if not (isinstance(tested, Input) and isinstance(term, Input)):
        return False
    return tested.source is term.source and tested.shape == term.shape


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


def _require_array_of_values(term: Term) -> None:
    if isinstance(term, Constant):
        raise UsageError(f"{describe(term)} is not an array.", hint="Put a key in backticks, not in quotes.")
    _comparable_kind(term, "==")


def _read_as_time(term: Term, zone: str | None) -> Term:
    """Return text that was typed beside a time as a date or a duration, and any other term as it is."""
    if isinstance(term, Constant) and isinstance(term.value, str):
        return make_constant(parse_time_or_duration(term.value, zone))
    return term


def _require_same_zone(terms: Sequence[Term]) -> None:
    dates = [each for each in terms if isinstance(each, Input) and is_datetime(each.dtype)]
    keys = {bool(each.zone): each.key for each in dates if each.zone is not None}
    if True in keys and False in keys:
        raise UsageError(
            f"the times in '{keys[True]}' have a zone, and those in '{keys[False]}' have none.",
            hint=f"Shift the latter to UTC, as in ({keys[False]} - '2h'), or by '0h' if they are.",
        )


def _require_comparable_units(terms: Sequence[Term]) -> None:
    if len({has_fixed_unit(each.dtype) for each in terms if is_timedelta(each.dtype)}) > 1:
        raise UsageError(f"{describe(terms[0])} cannot be compared: months and years have no fixed length.")


def _test_text(term: Term, sign: str, words: Sequence[Word]) -> Term:
    if not isinstance(term, Input):
        raise UsageError(f"{describe(term)} is text, not an array.", hint="Put a key in backticks, not in quotes.")
    if sign in ORDERINGS and words[0].is_key:
        raise UsageError(
            f"'{term.key}' is text, and {words[0].text} is the name of an array.",
            hint=f"Write `{words[0].text}` for the array, or '{words[0].text}' for the text.",
        )
    return replace(term, dtype=_BOOL, source=compare_text(term.source, TextTest(term.key, sign, words)))


def _to_ranks(categorical: Term) -> Term:
    """Return the position of each value among its categories."""
    assert isinstance(categorical, Input)
    refuse_lists(categorical, "a comparison by rank", "Use explode first, or name the categories with in [...].")
    codes = find_member(Variable(categorical.source), "codes")
    assert codes is not None
    ranks = codes.source
    if categorical.nullable:
        spec = ranks.spec.replace(dtype=masked_dtype(ranks.spec.dtype))
        ranks = Mapped(ranks, spec, lambda block, _: Dense(with_missing(block.data, block.data < 0)), elementwise=True)
    return replace(categorical, dtype=codes.spec.dtype, source=ranks)


def _has_only_literals(node: Node) -> bool:
    """Return whether a comparison such as `'my key' > 3` would name no array, so that its left side must be a key."""
    if isinstance(node, Test):
        return isinstance(node.operand, Literal)
    return isinstance(node, Operation) and all(isinstance(argument, Literal) for argument in node.arguments)


def _ordered_categories(term: Term) -> list[Any] | None:
    categories = term.source.spec.categories if isinstance(term, Input) else None
    return list(decode_if_bytes(categories.values)) if categories and categories.ordered else None


def _comparable_kind(term: Term, sign: str) -> str:
    """Return which kind of value a term holds, and refuse one that `sign` cannot compare."""
    kind = _KINDS.get(kind_of(term.dtype))
    if kind is None or (is_complex(term.dtype) and sign in ORDERINGS):
        raise UsageError(
            f"'{sign}' compares real numbers, times or text, and {describe(term)} is {format_dtype(term.dtype)}."
        )
    return kind


def _to_comparable(constant: Constant, other: Term) -> Constant:
    if not constant.weak:
        return constant
    return replace(constant, value=to_comparable(constant.value, other.dtype))


def _add_axes(term: Term, is_new: Sequence[bool]) -> Term:
    """Apply a subscript such as `[:, None]`. Axes that it leaves out follow, as in NumPy."""
    refuse_lists(term, "a subscript", "Make a matrix of them first, with pad.")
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


def _highest_rank(term: Term) -> int:
    """Return the most axes that an input has. Lists count as two."""
    return max((each.source.spec.rank + each.ragged for each in list_inputs(term)), default=0)


def _scales_by_vector(numerator: Term, divisor: Term) -> bool:
    """Return whether an array, or a product, is divided by a value for each of its rows or columns."""
    is_product = isinstance(numerator, Call) and numerator.function in ("multiply", "divide", "cast")
    ours, theirs = map(_highest_rank, (numerator, divisor))
    is_broadcast = 0 < theirs < ours or (theirs == ours > 1 and divisor.shape.count(1) > numerator.shape.count(1))
    return (isinstance(numerator, Input) or is_product) and is_broadcast
