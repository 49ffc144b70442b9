"""An expression whose names have been found: a tree of terms, each with its dtype, shape and axis labels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensorprep.model.dtypes import DType, is_datetime, is_temporal, value_dtype
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import PartialShape
from tensorprep.model.variable import Dims
from tensorprep.model.wording import format_list
from tensorprep.model.zones import common_zone


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Term:
    """What is known of an expression's values before any is computed."""

    dtype: DType
    """Of the values that are present: never a masked dtype."""
    nullable: bool = False
    shape: PartialShape = ()
    labels: Dims = ()
    """One for each axis."""
    weak: bool = False
    """Whether it was typed out, and so takes the dtype of what it meets, as a Python number does in NumPy."""
    ragged: bool = False
    """Whether it has a list in each row. `dtype` and `nullable` are then those of the elements."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Constant(Term):
    """A single value."""

    value: Any


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Input(Term):
    """An array. Its `shape` is the source's, with the axes of size 1 that broadcasting has added."""

    key: str
    source: Source
    positions: tuple[int, ...]
    """Where each axis of the source is in `shape`."""
    zone: str | None = None
    """As `Variable.zone`."""
    argument: Term | None = None
    """For the result of a function of groups or of lists, what it is computed from."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Call(Term):
    """A function or an operator, applied to other terms."""

    function: str
    arguments: tuple[Term, ...]
    argument_dtype: DType | None = None
    """What the arguments are promoted to first, apart from the condition of `where`."""
    keeps_zeros: bool = False
    """For a division, whether 0 / 0 is 0."""
    zone: str | None = None
    """For a part of a date, whose clock it is read from."""


def make_input(key: str, source: Source, labels: Dims, *, weak: bool = False, zone: str | None = None) -> Input:
    spec = source.spec
    nullable = spec.nullable or is_temporal(spec.dtype)
    dtype = value_dtype(spec.dtype)
    return Input(
        dtype=dtype,
        nullable=nullable,
        shape=spec.shape,
        labels=labels,
        weak=weak,
        ragged=spec.ragged,
        zone=zone,
        key=key,
        source=source,
        positions=tuple(range(spec.rank)),
    )


def refuse_lists(term: Term, subject: str, hint: str) -> None:
    if term.ragged:
        raise UsageError(f"{describe(term)} holds lists, which {subject} cannot take.", hint=hint)


def list_inputs(term: Term) -> Iterator[Input]:
    if isinstance(term, Input):
        yield term
    elif isinstance(term, Call):
        for argument in term.arguments:
            yield from list_inputs(argument)


def list_arrays(term: Term) -> Iterator[Input]:
    """Yield the named arrays that a term reads, also through the functions of groups and of lists."""
    for each in list_inputs(term):
        yield from list_arrays(each.argument) if each.argument else [each]


def zone_of(terms: Sequence[Term]) -> str | None:
    """Return the zone of the dates among these terms, if any comes from a column that has one."""
    zones = [each.zone for each in terms if isinstance(each, Input) and is_datetime(each.dtype)]
    zones += [zone_of(each.arguments) for each in terms if isinstance(each, Call) and is_datetime(each.dtype)]
    return common_zone(zones) or None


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
    if isinstance(term, Input):
        changes["positions"] = tuple(positions[axis] for axis in term.positions)
        changes["argument"] = term.argument and place_axes(term.argument, positions, rank)
    if isinstance(term, Call):
        changes["arguments"] = tuple(place_axes(argument, positions, rank) for argument in term.arguments)
    return replace(term, **changes)
