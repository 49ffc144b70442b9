"""What `check` looks for in an array's values and indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.backend.masks import first_true
from tensorprep.engine.executors.entries import coo_blocks
from tensorprep.engine.inspection.cells import format_position, format_value, read_cells
from tensorprep.engine.sources.validation import OrderCheck
from tensorprep.model.dtypes import is_bool, is_float, is_integer, is_masked
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_count


class ValueRule(NamedTuple):
    broken_by: Callable[[Array], Array]
    """A mask of the values that break it."""
    wording: str


FINITE = ValueRule(lambda values: ~np.isfinite(values), "not finite")


def range_rule(low: float, high: float, *, skip_zeros: bool = False) -> ValueRule:
    def outside(values: Array) -> Array:
        bounds = low, high
        values = values.astype(np.uint8) if is_bool(values.dtype) else values
        if is_integer(values.dtype):  # against a float, a large integer would be rounded
            bounds = _whole(low, math.ceil), _whole(high, math.floor)
        with np.errstate(over="ignore"):
            wrong = ~((values >= bounds[0]) & (values <= bounds[1]))
            if is_float(values.dtype):  # a bound beyond the dtype's range has become infinite
                wrong |= np.isinf(values) & (values != np.float64(low)) & (values != np.float64(high))
        return wrong & (values != 0) if skip_zeros else wrong

    return ValueRule(outside, f"outside {low} to {high}")


def _whole(bound: float, rounded: Callable[[float], int]) -> float:
    return bound if math.isinf(bound) else rounded(bound)


def find_violations(source: Source, rules: Sequence[ValueRule]) -> Iterator[str]:
    """Yield a sentence for each rule that some value breaks. The zeros that a sparse array leaves out are values."""
    counts, firsts, seen = [0] * len(rules), [""] * len(rules), 0
    for each in read_cells(source):
        values = each.values
        seen += len(values)
        for number, rule in enumerate(rules):
            wrong = _find_broken(rule, values)
            counts[number] += int(np.count_nonzero(wrong))
            if not firsts[number] and (place := first_true(wrong)) is not None:
                value = format_value(values[place], nullable=source.spec.nullable)
                firsts[number] = f"{value} at {format_position(each.position(place))}"
    zeros = math.prod(source.shape) - seen
    for rule, count, first in zip(rules, counts, firsts, strict=True):
        if count:
            yield f"{format_count(count, 'value is', 'values are')} {rule.wording}, first {first}."
        if zeros and _find_broken(rule, np.zeros(1, source.spec.dtype))[0]:
            subject = format_count(zeros, "zero is", "zeros are")
            yield f"{subject} not stored, and {rule.wording}. --skip-zeros allows that."


def _find_broken(rule: ValueRule, values: Array) -> Array:
    """A gap breaks every rule, as NaN does."""
    if not is_masked(values.dtype):
        return rule.broken_by(values)
    return rule.broken_by(fill_missing(values)) | missing_mask(values)


def find_unsorted_entry(source: Source) -> str | None:
    """Return a sentence on the first entry of a sparse array that does not come strictly after the one before it."""
    order = OrderCheck(source.spec)
    for entries in coo_blocks(source):
        if found := order.first_unsorted(entries):
            entry, before = format_position(found.position), format_position(found.previous)
            return f"{entry} is stored twice." if entry == before else f"{entry} is stored after {before}."
    return None
