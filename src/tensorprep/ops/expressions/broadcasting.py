"""Which axes of two terms meet: those with one label, and otherwise those that NumPy would pair."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from tensorprep.engine.axes import may_be_same
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.spec import PartialShape, may_match
from tensorprep.model.table import ROWS
from tensorprep.model.variable import Axis, Dims, unnumbered
from tensorprep.model.wording import format_shape
from tensorprep.ops.expressions.terms import Term, describe, place_axes

OTHER_ROWS: Axis = "the rows of another file"
"""The label of a table's rows in an array of --with. They may stand for any axis of the input."""
_NEW_AXIS_HINT = "Write NAME[:, None] for a value for each row, or NAME[None, :] for each column."


class UntiedAxesError(UsageError):
    """Two axes of the input meet, and nothing says whether they are the same things. `label` is the input's earlier."""

    def __init__(self, message: str, bundle: Bundle, labels: Sequence[Axis]) -> None:
        self.label, self.other = (label for label in bundle.sizes if label in labels)
        hint = f"If they are the same, in the same order, say so first: rename {self.other}={self.label}."
        super().__init__(message, hint=hint)


def broadcast(terms: Sequence[Term], bundle: Bundle) -> tuple[tuple[Term, ...], PartialShape, Dims]:
    """Return the terms with their axes in the result's places, and the result's shape and labels.

    An axis goes to the one that has its label, and otherwise counts from the end, as in NumPy. Another file may have
    its own word for an axis of `bundle`.
    """
    widest, *others = sorted(terms, key=lambda term: (-len(term.shape), not any(term.labels)))
    frame, placed = widest, {widest: widest}
    for term in others:
        placed[term] = place_axes(term, _find_positions(term, frame, bundle), len(frame.shape))
        if term.shape:
            frame = _merge_axes(frame, placed[term], term, bundle)
    return tuple(placed[term] for term in terms), frame.shape, frame.labels


def _find_positions(term: Term, frame: Term, bundle: Bundle) -> list[int]:
    positions = list(range(len(frame.shape) - len(term.shape), len(frame.shape)))
    is_narrower = len(term.shape) < len(frame.shape)
    for axis, label in enumerate(term.labels):
        if label is None or term.shape[axis] == 1:
            continue
        if label == OTHER_ROWS:
            if is_narrower and _fits_table_rows(term, frame):
                positions[axis] = 0
        elif label not in frame.labels:
            for ours in frame.labels if is_narrower else ():
                _require_unrelated(term, label, frame, ours, bundle)
        elif frame.labels.count(label) == 1 and term.labels.count(label) == 1:
            positions[axis] = frame.labels.index(label)
        elif is_narrower:
            raise UsageError(
                f"{describe(term)} runs over {label}, as several axes of {describe(frame)} do.", hint=_NEW_AXIS_HINT
            )
    if any(first >= second for first, second in pairwise(positions)):
        raise UsageError(
            f"the axes of {describe(term)} and {describe(frame)} are in different orders.", hint="Transpose one first."
        )
    return positions


def _fits_table_rows(column: Term, frame: Term) -> bool:
    """Return whether another table's column has a value for each row of ours. Refuse one that fits either way."""
    has_rows = frame.labels[0] == OTHER_ROWS or unnumbered(frame.labels[0] or "") == ROWS
    if not (has_rows and may_match(column.shape, frame.shape[:1])):
        return False
    if column.shape != frame.shape[-1:]:
        return True
    raise UsageError(
        f"{describe(column)} fits both the rows and the columns of {describe(frame)}.", hint=_NEW_AXIS_HINT
    )


def _require_unrelated(term: Term, label: Axis, frame: Term, ours: Axis | None, bundle: Bundle) -> None:
    if ours and may_be_same(bundle, ours, label):
        raise UntiedAxesError(_describe_mismatch(term, label, frame, ours), bundle, (ours, label))


def _describe_mismatch(term: Term, label: Axis, frame: Term, ours: Axis) -> str:
    return f"{describe(term)} runs over {label}, where {describe(frame)} runs over {ours}."


def _are_different_axes(first: Axis | None, second: Axis | None, bundle: Bundle) -> bool:
    """Return whether the labels differ, and are both the input's or both from elsewhere."""
    if first == second or not {first, second}.isdisjoint((None, OTHER_ROWS)):
        return False
    return (first in bundle.sizes) == (second in bundle.sizes)


def _merge_axes(frame: Term, placed: Term, given: Term, bundle: Bundle) -> Term:
    """Return `frame` with the shape and labels that it has once it is broadcast with `placed`."""
    shape, labels = list(frame.shape), list(frame.labels)
    for axis, (size, label) in enumerate(zip(placed.shape, placed.labels, strict=True)):
        ours = labels[axis]
        if size == 1 and (shape[axis] != 1 or ours):
            continue
        if shape[axis] == 1:
            shape[axis], labels[axis] = size, label
            continue
        if label and ours and _are_different_axes(label, ours, bundle):
            _require_unrelated(given, label, frame, ours, bundle)
            raise UsageError(_describe_mismatch(given, label, frame, ours))
        if None not in (size, shape[axis]) and size != shape[axis]:
            fits_rows = len(frame.shape) > 1 and given.shape == frame.shape[:1]
            raise UsageError(
                f"{describe(frame)} ({format_shape(frame.shape)}) and {describe(given)} "
                f"({format_shape(given.shape)}) do not broadcast together.",
                hint=f"For a value for each row, write NAME[:{', None' * (len(shape) - 1)}]." if fits_rows else "",
            )
        if shape[axis] is None:
            shape[axis] = size
        if not ours or label in bundle.sizes:
            labels[axis] = label
    return replace(frame, shape=tuple(shape), labels=tuple(labels))
