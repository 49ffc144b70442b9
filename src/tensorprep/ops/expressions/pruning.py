"""Rules out spans of rows for a condition from their least and greatest values, so that they need not be read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from tensorprep.engine.executors.select import select
from tensorprep.engine.sources.positions import true_positions
from tensorprep.model.source import Positions, Source
from tensorprep.model.tensors import Array
from tensorprep.ops.expressions.calls import evaluate_block
from tensorprep.ops.expressions.terms import Call, Constant, Input, Term

_MONOTONIC_TESTS = {name: [name] for name in ("less", "less_equal", "greater", "greater_equal")}
_MONOTONIC_TESTS["equal"] = ["less_equal", "greater_equal"]
"""If a value of a span passes the comparison, then each of these is passed by one of the span's bounds."""


class _Spans(NamedTuple):
    lengths: Array
    may_pass: Array


def prune(term: Term) -> tuple[Term, Positions] | None:
    """Return a condition on only the rows where it may be true, and those rows. None if no row is ruled out."""
    spans = _test_spans(term)
    if spans is None or spans.may_pass.all():
        return None
    rows = true_positions(map(np.broadcast_to, spans.may_pass, spans.lengths), int(spans.lengths.sum()))
    return _narrow(term, cache(lambda source: select(source.resolve(), rows)), len(rows)), rows


def _test_spans(term: Term) -> _Spans | None:
    if not isinstance(term, Call):
        return None
    if term.function not in ("logical_and", "logical_or"):
        return _compare_bounds(term) if term.function in _MONOTONIC_TESTS else None
    left, right = map(_test_spans, term.arguments)
    if left and right and np.array_equal(left.lengths, right.lengths):
        return _Spans(left.lengths, getattr(np, term.function)(left.may_pass, right.may_pass))
    return (left or right) if term.function == "logical_and" else None


def _compare_bounds(call: Call) -> _Spans | None:
    """The bounds are compared by the code that compares the values, so dtypes and units mean the same."""
    column, constant = call.arguments
    if not (isinstance(column, Input) and isinstance(constant, Constant) and (bounds := column.source.bounds())):
        return None
    may_pass = np.ones(len(bounds.lengths), bool)
    for function in _MONOTONIC_TESTS[call.function]:
        test, key = replace(call, function=function), (column.source, column.shape)
        may_pass &= evaluate_block(test, {key: bounds.least}).data | evaluate_block(test, {key: bounds.greatest}).data
    return _Spans(bounds.lengths, may_pass | ~bounds.known)


def _narrow(term: Term, select_rows: Callable[[Source], Source], length: int) -> Term:
    if isinstance(term, Input) and term.source.spec.rank:
        return replace(term, source=select_rows(term.source), shape=(length,))
    if isinstance(term, Call):
        arguments = tuple(_narrow(each, select_rows, length) for each in term.arguments)
        is_vector = any(each.shape == (length,) for each in arguments)
        return replace(term, arguments=arguments, shape=(length,) if is_vector else term.shape)
    return term
