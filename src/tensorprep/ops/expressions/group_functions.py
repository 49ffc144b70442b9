"""The functions that look at all the rows of a group. Each call becomes an input of the expression around it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeGuard

import numpy as np

from tensorprep.engine.executors import scans
from tensorprep.engine.executors.elementwise import convert_dtype
from tensorprep.engine.sources.basic import Deferred, from_array, load_values, on_device
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.model.dtypes import FLOAT64, format_dtype, is_datetime, is_numeric, is_timedelta, kind_of, value_dtype
from tensorprep.model.errors import UsageError
from tensorprep.model.missing import missing_value
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.variable import Axis
from tensorprep.model.wording import format_list, format_shape
from tensorprep.ops.expressions.evaluation import evaluate_term, plan_term
from tensorprep.ops.expressions.functions import TOTALS
from tensorprep.ops.expressions.grouping import Grouping, LearntTotals
from tensorprep.ops.expressions.syntax import Node, Operation, list_operations
from tensorprep.ops.expressions.terms import Constant, Input, Term, describe, make_input, zone_of
from tensorprep.ops.reduce import Reduce
from tensorprep.ops.shared.operands import require_sortable

_ZERO_IF_EMPTY = ("sum", "count")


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
        for key in self._grouping.keys:
            require_sortable(key.spec, "--per", term.shape[0])

    def _total(self, function: str, key: str, values: Source, options: Sequence[Term]) -> Source:
        grouping, dtype = self._grouping, value_dtype(values.spec.dtype)
        if kind_of(dtype) not in "biufcmM":
            raise UsageError(f"{function} needs numbers or times, not {format_dtype(dtype)}.")
        ddof = _read_integer(options, 1, "the ddof of std", least=0) if function == "std" else 0
        method = "sum" if function == "count" else function
        op = Reduce({"method": method, "axis": (0,), "ddof": ddof, "groups": values})
        planned = op.plan(values.spec)
        totals = Deferred(planned, lambda: self._reduce(op, values))
        self.totals[key] = totals
        spec = Spec("dense", values.spec.shape, planned.dtype, nullable=planned.nullable or bool(ddof))
        if self._learnt:
            return self._spread_learnt(function, key, spec, self._learnt)
        spec = scans.with_room_for_gaps(spec) if grouping.may_have_gaps else spec

        def build() -> Source:
            return grouping.spread(load_values(convert_dtype(totals.resolve(), spec.dtype), "the totals").copy(), spec)

        return Deferred(spec, build)

    def _reduce(self, op: Reduce, values: Source) -> Source:
        groups = self._grouping.groups_of(values.shape[0])
        return cache_unless_rereadable(op.replace(found_groups=groups).run(on_device(values.resolve())))

    def _spread_learnt(self, function: str, key: str, spec: Spec, learnt: LearntTotals) -> Source:
        grouping, is_zero = self._grouping, function in _ZERO_IF_EMPTY
        if grouping.may_have_gaps or (grouping.keys and not is_zero):
            spec = scans.with_room_for_gaps(spec)
        zero = convert_dtype(from_array(np.zeros(1, value_dtype(spec.dtype))), spec.dtype)

        def build() -> Source:
            if learnt.state[key].shape[1:] != spec.shape[1:]:
                raise UsageError(f"the {function} of --fit is {learnt.state[key].spec}, and these rows are {spec}.")
            unseen = missing_value(spec.dtype) if spec.nullable and not is_zero else load_values(zero).reshape(())
            return grouping.spread(learnt.load(key, unseen), spec)

        return Deferred(spec, build)

    def _scan(self, function: str, values: Source, options: Sequence[Term]) -> Source:
        grouping, spec = self._grouping, values.spec
        scan: Callable[..., Source]
        if function == "lag":
            scan, spec = (
                partial(scans.lag, steps=_read_integer(options, 1, "the n of lag")),
                scans.with_room_for_gaps(spec),
            )
        elif function == "rank":
            require_sortable(spec, "the argument of rank")
            scan, spec = (
                partial(scans.rank, ties=_read_ties(options)),
                Spec("dense", spec.shape, FLOAT64, nullable=True),
            )
        else:
            scan, spec = _plan_cumsum(spec)

        def build() -> Source:
            result, groups = scan(values.resolve(), grouping.groups), grouping.groups
            if groups is None or not grouping.may_have_gaps:
                return result
            return scans.blank_rows(result, grouping.is_missing[groups.codes])

        return Deferred(scans.with_room_for_gaps(spec) if grouping.may_have_gaps else spec, build)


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
