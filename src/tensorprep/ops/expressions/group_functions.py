"""The functions that look at all the rows of a group. Each call becomes an input of the expression around it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeGuard

import numpy as np

from tensorprep.engine.executors import scans
from tensorprep.engine.executors.elementwise import convert_dtype
from tensorprep.engine.matching import ABSENT
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import Deferred, Mapped, from_array, load_values, on_device
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.model.dtypes import FLOAT64, format_dtype, is_datetime, is_numeric, is_timedelta, kind_of, value_dtype
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import missing_value
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Dense
from tensorprep.model.variable import Axis
from tensorprep.model.wording import format_list, format_shape
from tensorprep.ops.expressions.evaluation import evaluate_term, plan_term
from tensorprep.ops.expressions.functions import TOTALS
from tensorprep.ops.expressions.syntax import Literal, Node, Operation, list_operations
from tensorprep.ops.expressions.terms import Constant, Input, Term, describe, make_input, zone_of
from tensorprep.ops.reduce import Reduce, group_reduction
from tensorprep.ops.shared.operands import require_sortable
from tensorprep.ops.shared.row_groups import Grouping

_ZERO_IF_EMPTY = ("sum", "count")


class LearntTotals:
    """The totals of other rows, as a fitted step's state has them."""

    def __init__(self, state: Mapping[str, Source], grouping: Grouping, *, needs_overlap: bool) -> None:
        """With `needs_overlap`, rows that share no group with the others are refused."""
        self.state, self._grouping, self._needs_overlap = state, grouping, needs_overlap

    @cached_property
    def _positions(self) -> Array:
        positions = self._grouping.locate_in(self.state)
        unseen = np.flatnonzero(positions == ABSENT)
        if not len(unseen):
            return positions
        example = self._grouping.spell(unseen[0])
        if self._needs_overlap and (positions == ABSENT).all():
            raise DataError(
                f"the training part has none of this part's groups, such as {example}, and so no totals for them.",
                hint="For each part's own totals, add fit: each. For gaps, name the training part, as in fit: train.",
            )
        note(f"groups that were not learnt, such as {example}, have a count and sum of 0, and no other totals.")
        return positions

    def load(self, key: str, unseen: Array) -> Array:
        """Return a total for each of the rows' groups. Its dtype is that of `unseen`, the total of no values."""
        known = load_values(convert_dtype(self.state[key], unseen.dtype), "the totals of --fit")
        return np.concatenate([known, np.broadcast_to(unseen, (1, *known.shape[1:]))])[self._positions]


class GroupFunctions:
    """Binds the calls in one expression, whose `tree` and the `prefix` give each total its key in a state."""

    def __init__(self, tree: Node, grouping: Grouping, learnt: LearntTotals | None = None, prefix: str = "") -> None:
        self._grouping, self._learnt = grouping, learnt
        calls = (each for each in list_operations(tree) if each.function in TOTALS)
        self._keys = {id(call): f"{prefix}{call.function}_{number}" for number, call in enumerate(calls)}
        self.totals: dict[str, Source] = {}
        """The rows' own totals, with a row for each group, by their keys in a state."""
        self.labels: set[Axis | None] = set()
        """The axes that the calls run along."""
        self.held_bytes = 0
        """The most memory that a call needs beyond blocks."""

    def bind(self, call: Operation, term: Term, options: Sequence[Term]) -> Input:
        """Return a call on a term. For count, that is true where a value is present."""
        function = call.function
        self._require_rows(function, term)
        spec = term.source.spec if _is_plain_array(term) else plan_term(term)
        if not spec.dense:
            raise UsageError(f"{function} needs a dense array, and {describe(term)} is {spec}.", hint="Use reduce.")
        values = Deferred(spec, partial(_evaluate, term, function))
        if function in TOTALS:
            result = self._total(function, self._keys[id(call)], values, options)
        else:
            result = self._scan(function, values, options)
        labels = (term.labels[0] or self._grouping.label, *term.labels[1:])
        self.labels.add(labels[0])
        zone = zone_of([term]) if is_datetime(result.spec.dtype) else None
        return replace(make_input(f"{function}({_spell(term)})", result, labels, zone=zone), argument=term)

    def recall(self, call: Operation) -> Input | None:
        """Return a total from a saved state alone, as new data may lack the array that it is of."""
        function, grouping, key = call.function, self._grouping, self._keys.get(id(call), "")
        if not (self._learnt and key in self._learnt.state and grouping.keys):
            return None
        spec = self._learnt.state[key].spec
        spec = spec.replace(shape=(grouping.keys[0].spec.shape[0], *spec.shape[1:]))
        labels = (grouping.label, *[None] * (spec.rank - 1))
        return make_input(f"{function}(...)", self._spread_learnt(function, key, spec, self._learnt), labels)

    def _require_rows(self, function: str, term: Term) -> None:
        if not term.shape:
            raise UsageError(f"{function} needs an array, and {describe(term)} is a single value.")
        if len(term.shape) > 1 and function in TOTALS and not self._grouping.keys:
            raise UsageError(
                f"{function} of {describe(term)} ({format_shape(term.shape)}) could be along any axis.",
                hint="To work along an axis, use reduce or normalize. For groups of rows, add --per.",
            )
        ours, theirs = term.labels[0], self._grouping.label
        if ours and theirs and ours != theirs:
            raise UsageError(f"--per runs over {theirs}, and the rows of {describe(term)} are {ours}.")
        self._grouping.check(term.shape[0])

    def _total(self, function: str, key: str, values: Source, options: Sequence[Term]) -> Source:
        dtype = value_dtype(values.spec.dtype)
        if kind_of(dtype) not in "biufcmM":
            raise UsageError(f"{function} needs numbers or times, not {format_dtype(dtype)}.")
        ddof = _read_integer(options, 1, "the ddof of std", least=0) if function == "std" else 0
        method = "sum" if function == "count" else function
        planned = group_reduction(method, None, ddof=ddof).plan(values.spec)
        totals = Deferred(planned, partial(self._reduce, method, ddof, values))
        self.totals[key] = totals
        spec = Spec("dense", values.spec.shape, planned.dtype, nullable=planned.nullable or bool(ddof))
        if self._learnt:
            return self._spread_learnt(function, key, spec, self._learnt)

        def build() -> Source:
            return self._spread(load_values(convert_dtype(totals.resolve(), spec.dtype), "the totals"), spec)

        return Deferred(spec, build)

    def _reduce(self, method: str, ddof: int, values: Source) -> Source:
        op = group_reduction(method, self._grouping.groups_of(values.shape[0]), ddof=ddof)
        return cache_unless_rereadable(op.run(on_device(values.resolve())))

    def _spread(self, totals: Array, spec: Spec) -> Source:
        """Return the array of `spec` in which each row has its group's total."""
        codes, width = from_array(self._grouping.groups_of(spec.sizes[0]).codes), math.prod(spec.sizes[1:])
        return Mapped(codes, spec, lambda block, _: Dense(totals.take(block.data, axis=0)), growth=max(width, 1))

    def _spread_learnt(self, function: str, key: str, spec: Spec, learnt: LearntTotals) -> Source:
        is_zero = function in _ZERO_IF_EMPTY
        if self._grouping.keys and not is_zero:
            spec = scans.with_room_for_gaps(spec)
        zero = convert_dtype(from_array(np.zeros(1, value_dtype(spec.dtype))), spec.dtype)

        def build() -> Source:
            if learnt.state[key].shape[1:] != spec.shape[1:]:
                raise UsageError(f"the {function} of --fit is {learnt.state[key].spec}, and these rows are {spec}.")
            unseen = missing_value(spec.dtype) if spec.nullable and not is_zero else load_values(zero).reshape(())
            return self._spread(learnt.load(key, unseen), spec)

        return Deferred(spec, build)

    def _scan(self, function: str, values: Source, options: Sequence[Term]) -> Source:
        grouping, spec = self._grouping, values.spec
        scan: Callable[..., Source]
        if function == "lag":
            scan = partial(scans.lag, steps=_read_integer(options, 1, "the n of lag"))
            spec = scans.with_room_for_gaps(spec)
        elif function == "rank":
            require_sortable(spec, "the argument of rank")
            scan = partial(scans.rank, ties=_read_ties(options))
            spec = Spec("dense", spec.shape, FLOAT64, nullable=True)
        else:
            scan, spec = _plan_cumsum(spec)
        self.held_bytes = max(self.held_bytes, scans.held_bytes(function, spec.shape[0], grouped=bool(grouping.keys)))
        return Deferred(spec, lambda: scan(values.resolve(), grouping.groups))


def mixes_rows(value: Node, ignored: Collection[str] = ()) -> bool:
    """Return whether a row's result depends on later rows. An n of lag that is not typed out may be negative."""
    for call in list_operations(value):
        match call:
            case Operation("lag", (_, Literal(int(steps)))) if steps >= 0:
                continue
            case Operation("lag", (_, _)):
                return True
        if call.function in (*TOTALS, "rank") and call.function not in ignored:
            return True
    return False


def _plan_cumsum(spec: Spec) -> tuple[Callable[..., Source], Spec]:
    dtype = value_dtype(spec.dtype)
    if not is_numeric(dtype):
        hint = "Make numbers of durations first, as in cumsum(d / '1s')." if is_timedelta(dtype) else ""
        raise UsageError(f"cumsum needs numbers, not {format_dtype(dtype)}.", hint=hint)
    dtype = Reduce({"method": "sum", "axis": (0,)}).plan(spec).dtype
    result = Spec("dense", spec.shape, dtype)
    return partial(scans.cumsum, dtype=dtype), scans.with_room_for_gaps(result) if spec.nullable else result


def _is_plain_array(term: Term) -> TypeGuard[Input]:
    return isinstance(term, Input) and term.shape == term.source.spec.shape


def _evaluate(term: Term, function: str) -> Source:
    return term.source.resolve() if _is_plain_array(term) else evaluate_term(term, f"the argument of {function}")


def _spell(term: Term) -> str:
    return term.key if isinstance(term, Input) else "..."


def _read_integer(options: Sequence[Term], default: int, what: str, least: int | None = None) -> int:
    if not options:
        return default
    (option,) = options
    if not isinstance(option, Constant) or kind_of(option.dtype) not in "iu":
        raise UsageError(f"{what} must be a whole number, not {describe(option)}.")
    if least is not None and option.value < least:
        raise UsageError(f"{what} must be at least {least}, not {option.value}.")
    return int(option.value)


def _read_ties(options: Sequence[Term]) -> str:
    if not options:
        return scans.TIES[0]
    (option,) = options
    if not isinstance(option, Constant) or option.value not in scans.TIES:
        raise UsageError(
            f"{describe(option)} is not a rule for ties.",
            hint=f"The rules are {format_list(scans.TIES, 5)}, as in rank(x, 'min'). For descending, write rank(-x).",
        )
    return str(option.value)
