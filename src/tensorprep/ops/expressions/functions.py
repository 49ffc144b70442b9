"""The functions of expressions and of `map`, on the values of one block, and the integer results that they refuse."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tensorprep.backend.arrays import array_module, on_host
from tensorprep.backend.division import divide_on_gpu
from tensorprep.backend.masks import choose
from tensorprep.backend.repeats import try_apply_to_repeats
from tensorprep.model.dtypes import DType, is_float
from tensorprep.model.tensors import Array

OPERATORS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "//": "floor_divide",
    "%": "remainder",
    "**": "power",
}
COMPARISONS = {"==": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
GAP_TESTS = ("ismissing", "isnan", "isinf", "isfinite")
"""The functions whose result is never missing."""
LOGICAL = {"and": "logical_and", "or": "logical_or", "not": "logical_not"}
CASTS = (*(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)), "float16", "float32", "float64")
TOTALS = ("sum", "mean", "median", "std", "min", "max", "count")
GROUP_FUNCTIONS = (*TOTALS, "rank", "cumsum", "lag")
LIST_FUNCTIONS = ("len", "any", "all")
"""The functions that give one value for each list."""
DATE_PARTS = ("year", "month", "day", "hour", "minute", "weekday", "dayofyear")
TAKE_AN_OPTION = ("std", "rank", "lag", *DATE_PARTS)
"""The functions that may have one more argument."""
FUNCTIONS = {
    **dict.fromkeys(("log", "log1p", "log2", "log10", "exp", "expm1", "sqrt", "sin", "cos", "tanh"), 1),
    **dict.fromkeys(("abs", "sign", "floor", "ceil", "rint", *GAP_TESTS), 1),
    "minimum": 2,
    "maximum": 2,
    "where": 3,
    **dict.fromkeys((*CASTS, *GROUP_FUNCTIONS, *LIST_FUNCTIONS, *DATE_PARTS), 1),
}
"""The number of arguments of each function that is called by name. Most are NumPy's and CuPy's, under that name."""

_SPELLINGS = {function: sign for sign, function in (OPERATORS | COMPARISONS | LOGICAL).items()} | {"negative": "-"}
_EXTREME_AT_BOUNDS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_MAY_WRAP = (*_EXTREME_AT_BOUNDS, "floor_divide", "power", "negative", "abs")


class Fault(NamedTuple):
    """The results of a call that are wrong, and why."""

    mask: Array
    problem: str
    hint: str


def apply_function(function: str, *arguments: Array) -> Array:
    """Call a function on the device that holds the arguments. Scalars may be on the host."""
    xp = next((array_module(each) for each in arguments if not np.isscalar(each) and not on_host(each)), np)
    if function == "where":
        return choose(*arguments) if xp is np else xp.where(xp.asarray(arguments[0]), *arguments[1:])
    if function in ("floor_divide", "remainder") and xp is not np:
        return divide_on_gpu(xp, function, *arguments)
    if function in ("minimum", "maximum") and xp is np and _is_float_bound(*arguments):
        bounds = (arguments[1], np.inf) if function == "maximum" else (-np.inf, arguments[1])
        return arguments[0].clip(*bounds)  # four times as quick
    quick = try_apply_to_repeats(function, arguments[0])
    return getattr(xp, function)(*arguments) if quick is None else quick


def _is_float_bound(values: Array, bound: Array) -> bool:
    return np.ndim(values) > np.ndim(bound) == 0 and is_float(values.dtype) and values.dtype == bound.dtype


def spell_function(function: str) -> str:
    """Return a function's name or sign as the user types it."""
    return _SPELLINGS.get(function, function)


def format_call(function: str, arguments: Sequence[object]) -> str:
    if function in (OPERATORS | COMPARISONS).values():
        return f" {spell_function(function)} ".join(map(str, arguments))
    return f"{spell_function(function)}({', '.join(map(str, arguments))})"


def suggest_widening(dtype: DType) -> str:
    wider = f"int{16 * dtype.itemsize}" if dtype.kind in "iu" and dtype.itemsize < 8 else "float64"
    return f"Widen an operand first, as in {wider}(x), or with cast --dtype {wider}."


def apply_to_integers(function: str, arguments: Sequence[Array]) -> tuple[Array, list[Fault]]:
    """Return the result of a function that gives integers, and where it may be wrong."""
    faults, last = [], arguments[-1]
    if function in ("floor_divide", "remainder"):
        faults.append(Fault(last == 0, "divides by zero", "Guard it, as in where(b != 0, a // b, 0)."))
    if function == "power":
        faults.append(Fault(last < 0, "is not an integer", "Use floats, as in float64(x)."))
        arguments = [arguments[0], apply_function("maximum", last, last.dtype.type(0))]  # or NumPy would raise
    if function == "remainder" and isinstance(last, np.integer) and last > 0 and isinstance(arguments[0], np.ndarray):
        return arguments[0] - arguments[0] // last * last, []  # NumPy vectorises only the division
    result = apply_function(function, *arguments)
    if function in _MAY_WRAP and result.size and not _bounds_fit(function, arguments, result.dtype):
        estimate = apply_function(function, *(each.astype(np.float64) for each in arguments))
        wrapped = apply_function("abs", estimate - result) > 2.0 ** (8 * result.itemsize - 2)
        faults.append(Fault(wrapped, f"does not fit {result.dtype}", suggest_widening(result.dtype)))
    return result, faults


def _bounds_fit(function: str, arguments: Sequence[Array], dtype: DType) -> bool:
    """Return whether the least and greatest arguments show that no result wraps, which is much the quicker test."""
    if function not in _EXTREME_AT_BOUNDS:
        return False
    limits, bounds = np.iinfo(dtype), [(int(each.min()), int(each.max())) for each in arguments]
    return all(limits.min <= _EXTREME_AT_BOUNDS[function](*corner) <= limits.max for corner in product(*bounds))
