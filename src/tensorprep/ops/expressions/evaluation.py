"""Turns a term into a lazy array, which computes all of its operations on one block at a time."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.masks import all_finite
from tensorprep.engine.executors.broadcast import Broadcast, map_broadcast
from tensorprep.engine.executors.entries import eliminate_zeros
from tensorprep.engine.executors.lists import Flattened
from tensorprep.engine.runtime.context import note, runtime
from tensorprep.engine.sources.basic import host_blocks
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.model.dtypes import is_bool, is_exact, is_inexact, is_masked, nullable_dtype
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.source import Source
from tensorprep.model.spec import PartialShape, Spec, may_match
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_count, format_shape
from tensorprep.ops.expressions.calls import InputValues, Result, evaluate_block, overflows
from tensorprep.ops.expressions.functions import apply_function
from tensorprep.ops.expressions.terms import Call, Constant, Input, Term, list_inputs
from tensorprep.ops.shared.lists import count_elements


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
        return _dense_spec(term, term.shape).replace(layout="list" if term.ragged else "dense")
    if len(sparse) == len(inputs):
        _require_zeros_stay(term)
    return Spec(sparse[0].source.spec.layout, term.shape, term.dtype)


def _dense_spec(term: Term, shape: PartialShape) -> Spec:
    return Spec("dense", shape, nullable_dtype(term.dtype) if term.nullable else term.dtype, nullable=term.nullable)


def evaluate_term(term: Term, name: str, *, use_device: bool = True) -> Source:
    """Return a term's values as a lazy array. Notes and errors call it `name`."""
    if term.ragged:
        return _evaluate_lists(term, name)
    spec = plan_term(term)
    if spec.sparse:
        _require_zeros_stay(term)
    counter = _NonFiniteCounter(term, name)

    def compute(values: InputValues) -> Array:
        with error_context(name):
            result = _to_block(evaluate_block(term, values), spec)
        if is_inexact(spec.dtype):
            counter.add(result, values)
        return result

    result = _map_inputs(term, spec, compute, after=counter.report, use_device=use_device)
    return eliminate_zeros(result) if spec.sparse and is_bool(spec.dtype) else result


def _evaluate_lists(term: Term, name: str) -> Source:
    """Compute on the elements of the lists as vectors, beside which each row's own values are repeated."""
    keys = {each.source: each.key for each in list_inputs(term) if each.ragged}
    lists = {source: Flattened(source.resolve()) for source in keys}
    lengths = {keys[source]: each.lengths for source, each in lists.items()}
    count_elements(lengths, hint="Lists are combined element by element, so they need the same lengths.")
    first, *others = lists.values()

    @cache
    def to_vector(source: Source) -> Source:
        return lists[source].elements if source in lists else first.repeat(source.resolve())

    def flatten_term(part: Term) -> Term:
        if isinstance(part, Input) and part.source.spec.shape == term.shape:
            return replace(part, source=to_vector(part.source), shape=first.elements.shape, ragged=False)
        if isinstance(part, Call):
            arguments = tuple(map(flatten_term, part.arguments))
            return replace(part, arguments=arguments, shape=first.elements.shape, ragged=False)
        return part

    return first.to_lists(evaluate_term(flatten_term(term), name, use_device=False), others)


def _map_inputs(
    term: Term,
    spec: Spec,
    compute: Callable[[InputValues], Array],
    *,
    after: Callable[[], None] | None = None,
    use_device: bool = False,
) -> Source:
    """Return the array of `spec` that `compute` gives from each block of the term's distinct inputs."""
    inputs = list(dict.fromkeys((each.source, each.shape) for each in list_inputs(term)))
    operands = [Broadcast(source.resolve(), spec.replace(shape=shape).sizes) for source, shape in inputs]
    device = runtime().device
    dtypes = [spec.dtype, *(source.spec.dtype for source, _ in inputs)]
    upload = use_device and device.gpu and all(map(device.supports_dtype, dtypes))
    return map_broadcast(
        operands, spec, lambda arrays: compute(dict(zip(inputs, arrays, strict=True))), after=after, upload=upload
    )


def _to_block(result: Result, spec: Spec) -> Array:
    if is_masked(spec.dtype):
        return result.masked()
    if spec.sparse and result.gaps is not None:
        raise DataError("a sparse array cannot hold missing values.", hint="Use to-dense first, or fill the gaps.")
    return result.data


class _NonFiniteCounter:
    """Counts the NaNs and infinities that come from finite values, as log(0) does. Those of an overflow are refused."""

    def __init__(self, term: Term, name: str) -> None:
        self._term, self._name, self._count = term, name, 0
        self._lock = threading.Lock()

    def add(self, result: Array, inputs: InputValues) -> None:
        if all_finite(result):
            return
        new = ~apply_function("isfinite", result)
        for values in inputs.values():
            if is_inexact(values.dtype):
                new = new & apply_function("isfinite", values)
            elif not is_exact(values.dtype):
                new = new & ~missing_mask(values)
        if count := int(new.sum()):
            self._refuse_overflow(to_host(new), inputs)
        with self._lock:
            self._count += count

    def _refuse_overflow(self, mask: Array, inputs: InputValues) -> None:
        """Only these results are looked into, as an overflow within a finite one, such as a sigmoid, is harmless."""
        chosen = {key: np.broadcast_to(to_host(values), mask.shape)[mask] for key, values in inputs.items()}
        if overflows(self._term, chosen):
            raise DataError(
                f"a value of {self._name} overflows, and would be infinite or NaN.",
                hint="Widen an operand first, as in float64(x), or limit it with minimum and maximum.",
            )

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
        return call.arguments[1 if evaluate_block(call.arguments[0], {}).data else 2]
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
        return np.asarray(evaluate_block(term, {}).data).item() or None
    shape = tuple(0 if 0 in sizes else max(sizes) for sizes in zip(*(each.shape for each in inputs), strict=True))
    spec = _dense_spec(term, shape)
    values = _map_inputs(term, spec, lambda inputs: _to_block(evaluate_block(term, inputs), spec))
    for block in host_blocks(flatten(values)):
        if term.nullable and missing_mask(block.data).any():
            return "missing"
        numbers = fill_missing(block.data) if term.nullable else block.data
        if numbers.any():
            return numbers[numbers != 0][0]
    return None
