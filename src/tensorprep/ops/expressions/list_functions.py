"""Lists in expressions: what they can meet, and the functions that give one value for each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorprep.engine.executors.elementwise import map_elements
from tensorprep.engine.executors.lists import list_lengths
from tensorprep.engine.joining import to_lists
from tensorprep.engine.sources.basic import Deferred
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.missing import fill_missing
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec, may_match
from tensorprep.model.wording import format_shape
from tensorprep.ops.expressions.evaluation import evaluate_term
from tensorprep.ops.expressions.terms import Input, Term, describe, list_inputs, make_input

_BOOL = np.dtype(bool)


def bind_list_function(function: str, term: Term) -> Input:
    """Return `len`, `any` or `all` as an input of the expression around it. A missing list counts as an empty one."""

    def build() -> Source:
        lists = term.source.resolve() if isinstance(term, Input) else evaluate_term(term, f"the argument of {function}")
        return list_lengths(lists) if function == "len" else _test_lists(lists, function == "any")

    spec = Spec("dense", term.shape, np.dtype(np.int64) if function == "len" else _BOOL)
    key = f"{function}({term.key if isinstance(term, Input) else '...'})"
    return replace(make_input(key, Deferred(spec, build), term.labels), argument=term)


def _test_lists(lists: Source, deciding: bool) -> Source:
    """Return `deciding` for each list of booleans that holds it, and otherwise its opposite. Gaps decide nothing."""
    from tensorprep.engine.executors.reduce import reduce
    from tensorprep.ops.shared.statistics import count_nonzero

    decides = map_elements(lists, _BOOL, lambda values: fill_missing(values, not deciding) == deciding)
    return reduce(decides, 1, lambda lines: (count_nonzero(lines) > 0) == deciding, _BOOL)


def rows_to_lists(term: Term, bundle: Bundle) -> Term:
    """Return the rows of a dense matrix as lists, and any other term as it is."""
    if not (isinstance(term, Input) and term.source.spec.dense and len(term.shape) == 2):
        return term
    were_lists = term.key in bundle.arrays and bundle[term.key].inferred_width
    spec = term.source.spec.with_layout("list", term.shape[:1])
    lists = Deferred(spec, lambda: to_lists(term.source.resolve(), were_lists=were_lists))
    return make_input(term.key, lists, term.labels[:1], zone=term.zone)


def require_value_per_list(terms: Sequence[Term], lists: Term) -> None:
    for term in terms:
        is_single = term.shape in ((), (1,)) and not term.ragged
        is_sparse = any(each.source.spec.sparse for each in list_inputs(term))
        if is_sparse or not (is_single or may_match(term.shape, lists.shape)):
            raise UsageError(
                f"the lists of {describe(lists)} ({format_shape(lists.shape)}) cannot meet {describe(term)} "
                f"({format_shape(term.shape)}).",
                hint="They go with numbers, a dense vector with a value for each list, or lists of the same lengths.",
            )
