"""Computes a term: all of its operations on one block at a time."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from tensorprep.backend.arrays import array_module, to_host
from tensorprep.backend.casting import convert, lossy_mask
from tensorprep.backend.masks import all_true, any_true
from tensorprep.engine.executors.broadcast import Broadcast, map_broadcast
from tensorprep.engine.executors.entries import eliminate_zeros
from tensorprep.engine.runtime.context import note, runtime
from tensorprep.engine.sources.basic import host_blocks
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.model.dtypes import is_bool, is_inexact, is_integer, is_str_or_bytes
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.missing import spell_missing
from tensorprep.model.source import Source
from tensorprep.model.spec import PartialShape, Spec, may_match
from tensorprep.model.tensors import Array
from tensorprep.model.text import decode_if_bytes
from tensorprep.model.wording import format_count, format_shape
from tensorprep.ops.expressions.functions import Fault, apply_function, apply_to_integers, format_call
from tensorprep.ops.expressions.terms import Call, Constant, Input, Term, list_inputs

_Values: TypeAlias = Mapping[tuple[Source, PartialShape], Array]
"""One block's values of each input, by its source and shape."""
_Guards: TypeAlias = tuple[tuple[Array, bool], ...]
"""Masks, each with the value that it has where a result will be used. Elsewhere, as in `where`, nothing is refused."""


def plan_term(term: Term) -> Spec:
    """Return the spec of a term's values. It has the layout of the first sparse input, if there is one."""
    inputs = list(list_inputs(term))
    sparse = [each for each in inputs if each.source.spec.sparse]
    for each in sparse:
        if not may_match(each.source.spec.shape, term.shape):
            raise UsageError(
                f"the sparse '{each.key}' ({format_shape(each.source.spec.shape)}) cannot be broadcast to "
                f"{format_shape(term.shape)}.",
                hint="Use to-dense on it first.",
            )
    if not sparse:
        return Spec("dense", term.shape, term.dtype)
    if len(sparse) == len(inputs):
        _require_zeros_stay(term)
    return Spec(sparse[0].source.spec.layout, term.shape, term.dtype)


def evaluate_term(term: Term, name: str, *, use_device: bool = True) -> Source:
    """Return a term's values as a lazy array. Notes and errors call it `name`."""
    spec = plan_term(term)
    if spec.sparse:
        _require_zeros_stay(term)
    counter = _NonFiniteCounter(name)

    def compute(values: _Values) -> Array:
        with error_context(name):
            result = evaluate_block(term, values)
        if is_inexact(spec.dtype):
            counter.add(result, values.values())
        return result

    result = _map_inputs(term, spec, compute, after=counter.report, use_device=use_device)
    return eliminate_zeros(result) if spec.sparse and is_bool(spec.dtype) else result


def _map_inputs(
    term: Term,
    spec: Spec,
    compute: Callable[[_Values], Array],
    *,
    after: Callable[[], None] | None = None,
    use_device: bool = False,
) -> Source:
    """Return the array of `spec` that `compute` gives from each block of the term's distinct inputs."""
    inputs = list(dict.fromkeys((each.source, each.shape) for each in list_inputs(term)))
    operands = [Broadcast(source.resolve(), spec.replace(shape=shape).sizes) for source, shape in inputs]
    device = runtime().device
    upload = use_device and device.gpu and all(device.supports_dtype(source.spec.dtype) for source, _ in inputs)
    return map_broadcast(
        operands, spec, lambda arrays: compute(dict(zip(inputs, arrays, strict=True))), after=after, upload=upload
    )


def evaluate_block(term: Term, values: _Values) -> Array:
    with np.errstate(all="ignore"):
        return _evaluate(term, values, ())


def _evaluate(term: Term, values: _Values, guards: _Guards) -> Array:
    if isinstance(term, Constant):
        return term.value
    if isinstance(term, Input):
        array = values[term.source, term.shape]
        if is_str_or_bytes(term.dtype):
            return spell_missing(decode_if_bytes(np.asarray(array)), term.source.spec)
        return array
    assert isinstance(term, Call)
    arguments = [_evaluate(term.arguments[0], values, guards)]
    used_where = {"where": (True, False), "logical_and": (True,), "logical_or": (False,)}.get(term.function)
    for number, argument in enumerate(term.arguments[1:]):
        own_guards = (*guards, (arguments[0], used_where[number])) if used_where else guards
        arguments.append(_evaluate(argument, values, own_guards))
    if term.argument_dtype is not None:
        start = int(term.function == "where")
        arguments[start:] = [each.astype(term.argument_dtype, copy=False) for each in arguments[start:]]
    result, faults = _apply(term, arguments)
    for fault in faults:
        _refuse_if_used(fault, term, arguments, guards)
    return result


def _apply(call: Call, arguments: Sequence[Array]) -> tuple[Array, list[Fault]]:
    first, *others = arguments
    if call.function == "cast":
        return _cast(first, call)
    if call.function == "isin":
        nothing = np.False_ if np.isscalar(first) else array_module(first).zeros(first.shape, bool)
        return reduce(operator.or_, (first == value for value in others), nothing), []
    if call.keeps_zeros:
        return _divide_keeping_zeros(*arguments), []
    if is_integer(call.dtype):
        return apply_to_integers(call.function, arguments)
    return apply_function(call.function, *arguments), []


def _cast(values: Array, call: Call) -> tuple[Array, list[Fault]]:
    values = np.asarray(values) if np.isscalar(values) else values
    result = convert(values, call.dtype)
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


class _NonFiniteCounter:
    """Counts the NaNs and infinities that come from finite values, and says how many there were."""

    def __init__(self, name: str) -> None:
        self._name, self._count = name, 0
        self._lock = threading.Lock()

    def add(self, result: Array, inputs: Iterable[Array]) -> None:
        finite = apply_function("isfinite", result)
        if all_true(finite):
            return
        new = ~finite
        for values in inputs:
            if is_inexact(values.dtype):
                new = new & apply_function("isfinite", values)
        with self._lock:
            self._count += int(new.sum())

    def report(self) -> None:
        count, self._count = self._count, 0
        if count:
            note(f"{format_count(count, 'value')} of {self._name} became NaN or infinite, from finite values.")


def _require_zeros_stay(term: Term) -> None:
    """Refuse a term that is not zero wherever all of its sparse inputs are."""
    value = _find_nonzero(_substitute_zeros(term))
    if value is not None:
        key = next(each.key for each in list_inputs(term) if each.source.spec.sparse)
        hint = f"Use to-dense first if that is meant, or change only the other values, with where({key} != 0, ..., 0)."
        raise UsageError(f"zeros of the sparse '{key}' would become {value}.", hint=hint)


def _substitute_zeros(term: Term) -> Term:
    """Return the term with 0 for each sparse input.

    Calls that then give only zeros become 0 too, so that `X * a * b` is not tried on every row with every column.
    """
    zero = Constant(dtype=term.dtype, value=np.zeros((), term.dtype)[()])
    if isinstance(term, Input) and term.source.spec.sparse:
        return zero
    if not isinstance(term, Call) or not any(each.source.spec.sparse for each in list_inputs(term)):
        return term
    call = replace(term, arguments=tuple(map(_substitute_zeros, term.arguments)))
    if call.function == "where" and not any(list_inputs(call.arguments[0])):
        return call.arguments[1 if evaluate_block(call.arguments[0], {}) else 2]
    if call.function not in ("multiply", "divide"):
        return call
    try:
        return zero if _find_nonzero(call) is None else call
    except DataError:  # it may be in a branch that is not taken
        return call


def _find_nonzero(term: Term) -> object:
    """Return the first value other than zero of a term without sparse inputs, or None."""
    inputs = list(list_inputs(term))
    if not inputs:
        return np.asarray(evaluate_block(term, {})).item() or None
    shape = tuple(0 if 0 in sizes else max(sizes) for sizes in zip(*(each.shape for each in inputs), strict=True))
    values = _map_inputs(term, Spec("dense", shape, term.dtype), partial(evaluate_block, term))
    for block in host_blocks(flatten(values)):
        if block.data.any():
            return block.data[block.data != 0][0]
    return None
