"""Computes a term on the values of one block, with their gaps."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorprep.backend.arrays import array_module, on_host, to_host
from tensorprep.backend.casting import convert, lossy_mask
from tensorprep.backend.masks import any_true
from tensorprep.engine.runtime.context import note
from tensorprep.model.dtypes import (
    VALUE,
    DType,
    is_bool,
    is_exact,
    is_inexact,
    is_integer,
    is_masked,
    is_str_or_bytes,
    is_temporal,
)
from tensorprep.model.errors import DataError
from tensorprep.model.missing import missing_mask, missing_value, with_missing
from tensorprep.model.source import Source
from tensorprep.model.spec import PartialShape
from tensorprep.model.tensors import Array
from tensorprep.model.text import decode_if_bytes
from tensorprep.ops.expressions.functions import (
    DATE_PARTS,
    GAP_TESTS,
    ORDERINGS,
    Fault,
    apply_function,
    apply_to_integers,
    format_call,
    spell_function,
)
from tensorprep.ops.expressions.terms import Call, Constant, Input, Term
from tensorprep.ops.expressions.text_tests import find_misordered_numbers
from tensorprep.ops.expressions.time_functions import apply_to_times, find_date_part

InputValues: TypeAlias = Mapping[tuple[Source, PartialShape], Array]
"""One block's values of each input, by its source and shape."""
_Guards: TypeAlias = tuple[tuple[Array, bool], ...]
"""Masks, each with the value that it has where a result will be used. Elsewhere, as in `where`, nothing is refused."""
_IN_PLACE = ("add", "subtract", "multiply", "divide")
_GIVE_NEW_ARRAYS = (*_IN_PLACE, "power", "sqrt", "log", "log1p", "exp", "tanh", "abs", "minimum", "maximum")


class Result(NamedTuple):
    """A term's values. Floats, times and text hold their own gaps, so that arithmetic on floats need not look."""

    data: Array
    gaps: Array | None = None
    """Where integers or booleans are missing, or None if none is. A boolean is false there."""

    def masked(self) -> Array:
        """Return integers or booleans in their masked dtype."""
        return with_missing(*np.broadcast_arrays(self.data, False if self.gaps is None else self.gaps))


def evaluate_block(term: Term, values: InputValues) -> Result:
    with np.errstate(all="ignore"):
        return _evaluate(term, values, ())


def overflows(term: Term, values: InputValues) -> bool:
    """Return whether a float grows beyond its dtype, in any part of the term. The values are on the host."""
    try:
        with np.errstate(all="ignore", over="raise"):
            _evaluate(term, values, ())
    except FloatingPointError:
        return True
    return False


def _evaluate(term: Term, values: InputValues, guards: _Guards) -> Result:
    if isinstance(term, Constant):
        return Result(term.value)
    if isinstance(term, Input):
        array = values[term.source, term.shape]
        if is_masked(array.dtype):
            return _with_gaps(array[VALUE], _unless_empty(missing_mask(array)))
        return Result(decode_if_bytes(np.asarray(array)) if is_str_or_bytes(term.dtype) else array)
    assert isinstance(term, Call)
    if term.function == "where":
        return _evaluate_where(term, values, guards)
    if term.function in ("logical_and", "logical_or"):
        return _evaluate_logic(term, values, guards)
    arguments = [_promote(_evaluate(each, values, guards), term.argument_dtype) for each in term.arguments]
    if term.function == "is_true":
        return Result(arguments[0].data)
    if term.function in GAP_TESTS:
        return Result(_test_for_gaps(term.function, arguments[0]))
    gaps = _find_gaps(term, arguments)
    data = [each.data for each in arguments]
    result, faults = _apply(term, data)
    for fault in faults:
        _refuse_if_used(fault, term, data, guards if gaps is None else (*guards, (gaps, False)))
    return _with_gaps(result, gaps)


def _evaluate_where(call: Call, values: InputValues, guards: _Guards) -> Result:
    """A missing condition picks the second branch, as in SQL."""
    condition = _evaluate(call.arguments[0], values, guards).data
    branches = [
        _promote(_evaluate(branch, values, (*guards, (condition, used))), call.argument_dtype)
        for branch, used in zip(call.arguments[1:], (True, False), strict=True)
    ]
    data = apply_function("where", condition, *(each.data for each in branches))
    if all(each.gaps is None for each in branches):
        return Result(data)
    gaps = [np.False_ if each.gaps is None else each.gaps for each in branches]
    return Result(data, _unless_empty(apply_function("where", condition, *gaps)))


def _evaluate_logic(call: Call, values: InputValues, guards: _Guards) -> Result:
    """The result is missing unless a side that is present decides it: false decides `and`, and true decides `or`."""
    find_deciding = _find_false if call.function == "logical_and" else operator.attrgetter("data")
    left = _evaluate(call.arguments[0], values, guards)
    decided = find_deciding(left)
    right = _evaluate(call.arguments[1], values, (*guards, (decided, False)))
    data, gaps = apply_function(call.function, left.data, right.data), _union([left.gaps, right.gaps])
    return Result(data, None if gaps is None else _unless_empty(gaps & ~(decided | find_deciding(right))))


def _find_false(booleans: Result) -> Array:
    return ~booleans.data if booleans.gaps is None else ~(booleans.data | booleans.gaps)


def _promote(argument: Result, dtype: DType | None) -> Result:
    return argument if dtype is None else _with_gaps(argument.data.astype(dtype, copy=False), argument.gaps)


def _test_for_gaps(function: str, argument: Result) -> Array:
    """A gap counts as NaN does."""
    data = argument.data
    passes = missing_mask(data) if function == "ismissing" else apply_function(function, data)
    if argument.gaps is None or function == "isinf":
        return passes
    return passes & ~argument.gaps if function == "isfinite" else passes | argument.gaps


def _find_gaps(call: Call, arguments: Sequence[Result]) -> Array | None:
    """Return where the result must be made missing."""
    masks = [each.gaps for each in arguments]
    passes_nan_on = is_inexact(call.dtype) and call.function != "power"  # nan ** 0 is 1
    if not passes_nan_on:
        for term, argument in zip(call.arguments, arguments, strict=True):
            if term.nullable and not is_exact(argument.data.dtype):
                masks.append(_unless_empty(missing_mask(argument.data)))
    return _union(masks)


def _union(masks: Iterable[Array | None]) -> Array | None:
    present = [mask for mask in masks if mask is not None]
    return reduce(operator.or_, present) if present else None


def _unless_empty(mask: Array) -> Array | None:
    return mask if any_true(mask) else None


def _with_gaps(data: Array, gaps: Array | None) -> Result:
    if gaps is None:
        return Result(data)
    if is_exact(data.dtype):
        return Result(data & ~gaps if is_bool(data.dtype) else data, gaps)
    return Result(apply_function("where", gaps, missing_value(data.dtype)[()], data))


def _apply(call: Call, arguments: Sequence[Array]) -> tuple[Array, list[Fault]]:
    first, *others = arguments
    if call.function in DATE_PARTS:
        return find_date_part(call.function, first, call.zone), []
    if is_temporal(call.arguments[0].dtype):
        return apply_to_times(call.function, arguments, call.dtype)
    if call.function == "cast":
        return _cast(first, call.dtype)
    if call.function == "isin":
        nothing = np.False_ if np.isscalar(first) else array_module(first).zeros(first.shape, bool)
        return reduce(operator.or_, (first == value for value in others), nothing), []
    if call.keeps_zeros:
        return _divide_keeping_zeros(*arguments), []
    if is_integer(call.dtype):
        return apply_to_integers(call.function, arguments)
    if (spare := _find_spare_array(call, arguments)) is not None:
        return getattr(np, call.function)(*arguments, out=spare), []
    result = apply_function(call.function, *arguments)
    if is_str_or_bytes(call.arguments[0].dtype) and spell_function(call.function) in ORDERINGS:
        return result, [find_misordered_numbers(call.function, *arguments)]
    return result, []


def _find_spare_array(call: Call, arguments: Sequence[Array]) -> Array | None:
    """Return an intermediate result that arithmetic with a scalar may overwrite, which keeps it in cache."""
    if call.function not in _IN_PLACE:
        return None
    arrays = [(term, each) for term, each in zip(call.arguments, arguments, strict=True) if each.ndim]
    if len(arrays) != 1:
        return None
    term, array = arrays[0]
    is_own = isinstance(term, Call) and term.function in _GIVE_NEW_ARRAYS
    return array if is_own and all(map(on_host, arguments)) and array.dtype == call.dtype else None


def _cast(values: Array, dtype: DType) -> tuple[Array, list[Fault]]:
    values = np.asarray(values) if np.isscalar(values) else values
    result = convert(values, dtype)
    changed = lossy_mask(values, result)
    if changed is None:
        return result, []
    return result, [Fault(changed, "would change the value", "Choose a wider type, or round with floor or rint.")]


def _divide_keeping_zeros(values: Array, divisors: Array) -> Array:
    result = apply_function("divide", values, divisors)
    if not any_true(divisors == 0) or not any_true(undefined := (divisors == 0) & (values == 0)):
        return result
    note("some rows or columns are divided by 0. Their zeros stay zero, where NumPy would give NaN.")
    return apply_function("where", undefined, result.dtype.type(0), result)


def _refuse_if_used(fault: Fault, call: Call, arguments: Sequence[Array], guards: _Guards) -> None:
    if not any_true(fault.mask):
        return
    wrong = to_host(fault.mask)
    for mask, used in guards:
        wrong = wrong & (to_host(mask) == used)
    wrong, *operands = np.broadcast_arrays(wrong, *map(to_host, arguments))
    if wrong.any():
        function = call.dtype.name if call.function == "cast" else call.function
        example = format_call(function, [each.flat[wrong.argmax()] for each in operands])
        raise DataError(f"{example} {fault.problem}.", hint=fault.hint)
