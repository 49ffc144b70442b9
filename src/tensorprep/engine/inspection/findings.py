"""What `check` looks for in an array's values and indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.backend.coordinates import first_true
from tensorprep.engine.inspection.cells import cells, position_text, stored_entries, value_text
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array
from tensorprep.model.wording import counted


class Rule(NamedTuple):
    broken_by: Callable[[Array], Array]
    """A mask of the values that break it."""
    wording: str


FINITE = Rule(lambda values: ~np.isfinite(values), "not finite")


def within(low: float, high: float, *, skip_zeros: bool = False) -> Rule:
    def outside(values: Array) -> Array:
        bounds = low, high
        values = values.astype(np.uint8) if values.dtype.kind == "b" else values
        if values.dtype.kind in "iu":  # against a float, a large integer would be rounded
            bounds = _whole(low, math.ceil), _whole(high, math.floor)
        with np.errstate(over="ignore"):
            wrong = ~((values >= bounds[0]) & (values <= bounds[1]))
            if values.dtype.kind == "f":  # a bound beyond the dtype's range has become infinite
                wrong |= np.isinf(values) & (values != np.float64(low)) & (values != np.float64(high))
        return wrong & (values != 0) if skip_zeros else wrong

    return Rule(outside, f"outside {low} to {high}")


def _whole(bound: float, rounded: Callable[[float], int]) -> float:
    return bound if math.isinf(bound) else rounded(bound)


def broken_rules(source: Source, rules: Sequence[Rule]) -> Iterator[str]:
    """One sentence for each rule that some value breaks. The zeros that a sparse array leaves out are values."""
    counts, firsts, seen = [0] * len(rules), [""] * len(rules), 0
    for each in cells(source):
        values = each.values
        seen += len(values)
        for number, rule in enumerate(rules):
            wrong = rule.broken_by(values)
            counts[number] += int(np.count_nonzero(wrong))
            if not firsts[number] and (place := first_true(wrong)) is not None:
                firsts[number] = f"{value_text(values[place])} at {position_text(each.position(place))}"
    zeros = math.prod(source.shape) - seen
    for rule, count, first in zip(rules, counts, firsts, strict=True):
        if count:
            yield f"{counted(count, 'value is', 'values are')} {rule.wording}, first {first}."
        if zeros and rule.broken_by(np.zeros(1, source.spec.dtype))[0]:
            yield f"{counted(zeros, 'zero is', 'zeros are')} not stored, and {rule.wording}. --skip-zeros allows that."


def first_disorder(source: Source) -> str | None:
    """Words for the first entry of a sparse array that does not come strictly after the one before it."""
    order = slice(None, None, -1 if source.spec.layout == "csc" else 1)
    last = np.full((source.spec.rank, 1), -1, np.int64)
    for block in stored_entries(source):
        coords = np.hstack([last, np.stack(block.coords[order])])
        rising = np.zeros(len(block.data), bool)
        for ids in coords[::-1]:
            rising = (ids[1:] > ids[:-1]) | (rising & (ids[1:] == ids[:-1]))
        if (place := first_true(~rising)) is not None:
            before, entry = (position_text(tuple(coords[order, at].tolist())) for at in (place, place + 1))
            return f"{entry} is stored twice." if entry == before else f"{entry} is stored after {before}."
        last = coords[:, -1:]
    return None
