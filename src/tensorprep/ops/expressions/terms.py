"""An expression whose names have been found: a tree of terms, each with its dtype, shape and axis labels."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from tensorprep.model.dtypes import DType
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import PartialShape
from tensorprep.model.variable import Dims
from tensorprep.model.wording import format_list, format_shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Term:
    dtype: DType
    shape: PartialShape = ()
    labels: Dims = ()
    """One for each axis."""
    weak: bool = False
    """Whether it was typed out, and so takes the dtype of what it meets, as a Python number does in NumPy."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Term):
    value: Any


@dataclass(frozen=True, eq=False, kw_only=True)
class Input(Term):
    """An array. Its `shape` is the source's, with the axes of size 1 that broadcasting has added."""

    key: str
    source: Source


@dataclass(frozen=True, eq=False, kw_only=True)
class Call(Term):
    function: str
    arguments: tuple[Term, ...]
    argument_dtype: DType | None = None
    """What the arguments are promoted to first, apart from the condition of `where`."""
    keeps_zeros: bool = False
    """For a division, whether 0 / 0 is 0."""


def list_inputs(term: Term) -> Iterator[Input]:
    if isinstance(term, Input):
        yield term
    elif isinstance(term, Call):
        for argument in term.arguments:
            yield from list_inputs(argument)


def describe(term: Term) -> str:
    """Return what to call a term in a message."""
    if isinstance(term, Constant):
        return repr(term.value)
    keys = format_list(dict.fromkeys(f"'{each.key}'" for each in list_inputs(term)), 3)
    return keys if isinstance(term, Input) else f"the result from {keys}"


def place_axes(term: Term, positions: Sequence[int], rank: int) -> Term:
    """Return the term with its axes at these ascending positions among `rank`. The others have size 1."""
    if isinstance(term, Constant) or rank == len(term.shape):
        return term
    sizes, labels = (dict(zip(positions, each, strict=True)) for each in (term.shape, term.labels))
    changes: dict[str, Any] = {
        "shape": tuple(sizes.get(axis, 1) for axis in range(rank)),
        "labels": tuple(labels.get(axis) for axis in range(rank)),
    }
    if isinstance(term, Call):
        changes["arguments"] = tuple(place_axes(argument, positions, rank) for argument in term.arguments)
    return replace(term, **changes)


def broadcast(terms: Sequence[Term], own_labels: Collection[str]) -> tuple[tuple[Term, ...], PartialShape, Dims]:
    """Return the terms with their axes in the result's places, and the result's shape and labels.

    An axis goes to the one that has its label, and otherwise counts from the end, as in NumPy. `own_labels` are the
    input's. Another file may have its own word for one of those axes.
    """
    widest, *others = sorted(terms, key=lambda term: (-len(term.shape), not any(term.labels)))
    frame, placed = widest, {widest: widest}
    for term in others:
        placed[term] = place_axes(term, _find_positions(term, frame), len(frame.shape))
        if term.shape:
            frame = _merge_axes(frame, placed[term], term, own_labels)
    return tuple(placed[term] for term in terms), frame.shape, frame.labels


def _find_positions(term: Term, frame: Term) -> list[int]:
    positions = list(range(len(frame.shape) - len(term.shape), len(frame.shape)))
    for axis, label in enumerate(term.labels):
        if label is None or label not in frame.labels or term.shape[axis] == 1:
            continue
        if frame.labels.count(label) == 1 and term.labels.count(label) == 1:
            positions[axis] = frame.labels.index(label)
        elif len(term.shape) < len(frame.shape):
            raise UsageError(
                f"{describe(term)} runs over {label}, as several axes of {describe(frame)} do.",
                hint="Write NAME[:, None] for a value for each row, or NAME[None, :] for each column.",
            )
    if any(first >= second for first, second in pairwise(positions)):
        raise UsageError(
            f"the axes of {describe(term)} and {describe(frame)} are in different orders.", hint="Transpose one first."
        )
    return positions


def _merge_axes(frame: Term, placed: Term, given: Term, own_labels: Collection[str]) -> Term:
    """Return `frame` with the shape and labels that it has once it is broadcast with `placed`."""
    shape, labels = list(frame.shape), list(frame.labels)
    for axis, (size, label) in enumerate(zip(placed.shape, placed.labels, strict=True)):
        ours = labels[axis]
        if size == 1 and (shape[axis] != 1 or ours):
            continue
        if shape[axis] == 1:
            shape[axis], labels[axis] = size, label
            continue
        if label and ours and label != ours and (label in own_labels) == (ours in own_labels):
            raise UsageError(f"{describe(given)} runs over {label}, where {describe(frame)} runs over {ours}.")
        if None not in (size, shape[axis]) and size != shape[axis]:
            fits_rows = len(frame.shape) > 1 and given.shape == frame.shape[:1]
            raise UsageError(
                f"{describe(frame)} ({format_shape(frame.shape)}) and {describe(given)} "
                f"({format_shape(given.shape)}) do not broadcast together.",
                hint=f"For a value for each row, write NAME[:{', None' * (len(shape) - 1)}]." if fits_rows else "",
            )
        if shape[axis] is None:
            shape[axis] = size
        if not ours or label in own_labels:
            labels[axis] = label
    return replace(frame, shape=tuple(shape), labels=tuple(labels))
