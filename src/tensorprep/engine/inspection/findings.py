"""What `check` looks for in an array's values and indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.backend.coordinates import first_true
from tensorprep.engine.inspection.cells import cells, format_position, format_value, stored_entries
from tensorprep.model.dtypes import is_bool, is_float, is_integer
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
    """One sentence for each rule that some value breaks. The zeros that a sparse array leaves out are values."""
    counts, firsts, seen = [0] * len(rules), [""] * len(rules), 0
    for each in cells(source):
        values = each.values
        seen += len(values)
        for number, rule in enumerate(rules):
            wrong = rule.broken_by(values)
            counts[number] += int(np.count_nonzero(wrong))
            if not firsts[number] and (place := first_true(wrong)) is not None:
                firsts[number] = f"{format_value(values[place])} at {format_position(each.position(place))}"
    zeros = math.prod(source.shape) - seen
    for rule, count, first in zip(rules, counts, firsts, strict=True):
        if count:
            yield f"{format_count(count, 'value is', 'values are')} {rule.wording}, first {first}."
        if zeros and rule.broken_by(np.zeros(1, source.spec.dtype))[0]:
            subject = format_count(zeros, "zero is", "zeros are")
            yield f"{subject} not stored, and {rule.wording}. --skip-zeros allows that."


def find_unsorted_entry(source: Source) -> str | None:
    """Words for the first entry of a sparse array that does not come strictly after the one before it."""
    order = slice(None, None, -1 if source.spec.layout == "csc" else 1)
    last = np.full((source.spec.rank, 1), -1, np.int64)
    for block in stored_entries(source):
        coords = np.hstack([last, np.stack(block.coords[order])])
        rising = np.zeros(len(block.data), bool)
        for ids in coords[::-1]:
            rising = (ids[1:] > ids[:-1]) | (rising & (ids[1:] == ids[:-1]))
        if (place := first_true(~rising)) is not None:
            before, entry = (format_position(tuple(coords[order, at].tolist())) for at in (place, place + 1))
            return f"{entry} is stored twice." if entry == before else f"{entry} is stored after {before}."
        last = coords[:, -1:]
    return None
