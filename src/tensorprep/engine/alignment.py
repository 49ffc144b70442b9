"""Selecting positions on an axis, from everything that runs over it or refers to it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from tensorprep.engine.executors.partition import select_each
from tensorprep.engine.executors.select import select
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.lazy import LazyMapping, map_sequence
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.variable import Axis, Opaque, Variable

AxisNumbers = dict[str, tuple[int, ...]]
"""Some axes of each of some arrays, by key."""
Move = Callable[[tuple[int, ...], Source], Source]
"""Selects on these axes of an array."""


class Alignment(NamedTuple):
    """The arrays of a bundle that run over one axis, and so are selected from together."""

    bundle: Bundle
    axes: AxisNumbers
    """Which axes of each listed array those are. An array has none while planning cannot tell whether it follows."""
    length: int | None
    label: Axis | None = None

    @property
    def labels(self) -> set[Axis]:
        """`label`, and those of other axes that are taken to be the same things."""
        found = (self.bundle.variables[key].dim(axis) for key, axes in self.axes.items() for axis in axes)
        return {label for label in (self.label, *found) if label}

    @property
    def followers(self) -> AxisNumbers:
        """`axes`, with those of the variables that are unlisted, or that can only be moved in their packed form."""
        labels, bundle = self.labels, self.bundle
        others = {
            key: axes_with_labels(each, labels) for key, each in bundle.variables.items() if key not in bundle.arrays
        }
        return self.axes | {key: axes for key, axes in others.items() if axes}

    def with_planned(self, size: int | None, *, alone: bool = False) -> Bundle:
        """Return the bundle as a selection of `size` positions will leave it."""

        def plan(axes: tuple[int, ...], source: Source) -> Source:
            spec = source.spec
            for axis in axes or range(spec.rank):
                spec = spec.with_size(axis, size if axes else None)
            return Planned(spec)

        return self._apply(plan, None, alone)

    def select(self, positions: Positions, *, alone: bool = False) -> Bundle:
        """Return the bundle after a selection. If it is `alone`, nothing follows the arrays of `axes`."""
        return self.select_parts([positions], alone=alone)[0]

    def select_parts(self, selections: Sequence[Positions], *, alone: bool = False) -> Sequence[Bundle]:
        """Return what `select` does for each of the selections, computing no array more than once."""
        selector_for = cache(lambda source, axis: select_each(source.resolve(), axis, selections))

        def move(number: int, axes: tuple[int, ...], source: Source) -> Source:
            source = selector_for(source, axes[0])(number)
            for axis in axes[1:]:
                source = select(source, selections[number], axis)
            return source

        numbers = range(len(selections))
        return map_sequence(lambda number: self._apply(partial(move, number), selections[number], alone), numbers)

    def _apply(self, move: Move, positions: Positions | None, alone: bool) -> Bundle:
        """Return the bundle with every follower moved. `positions` is None while planning."""
        moved = {}
        for key, axes in (self.axes if alone else self.followers).items():
            variable = self.bundle.variables[key]
            dims = list(variable.all_dims if key in self.axes else variable.dims)
            for axis in axes:  # what followed by its length is now known to run over the axis
                dims[axis] = None if alone else dims[axis] or self.label
            moved[key] = variable.moved(partial(move, axes), tuple(dims) if any(dims) else (), whole_rows=axes == (0,))
            if variable.columns:
                moved[key] = moved[key].replace(columns=_select_columns(variable.columns, axes, move, positions))
        result = self.bundle.with_variables(moved)
        if alone or not any(each.refers_to or each.entry_dim for each in result.variables.values()):
            return result
        from tensorprep.engine.references import update_references

        return update_references(self, result, move, positions)


def _select_columns(
    columns: Mapping[str, Variable], axes: tuple[int, ...], move: Move, positions: Positions | None
) -> Mapping[str, Variable]:
    """Return the columns of a derived matrix after a selection. There may be very many, and few are ever read."""
    if axes == (0,):
        return LazyMapping(columns, lambda name: columns[name].moved(partial(move, axes), whole_rows=True))
    if positions is None:
        return columns
    names = list(columns)
    kept = dict.fromkeys(names[position] for position in positions)
    return LazyMapping(kept, columns.__getitem__) if axes == (1,) and len(kept) == len(positions) else {}


def make_alignment(bundle: Bundle, axes: AxisNumbers, label: Axis | None = None) -> Alignment:
    """Return the alignment of these axes, which must have one length."""
    sizes = {bundle.arrays[key].spec.shape[axis] for key, numbers in axes.items() for axis in numbers} - {None}
    if len(sizes) > 1:
        remedy = "Pick those that belong together with --key."
        if label and all(label in bundle.variables[key].dims for key in axes):
            remedy = f"All must have the same number of {label}."
        raise UsageError(f"the arrays differ in length: {bundle.describe(axes)}.", hint=remedy)
    return Alignment(bundle, axes, next(iter(sizes), bundle.sizes.get(label or "")), label)


def align_label(bundle: Bundle, label: Axis) -> Alignment:
    """Return the alignment of the arrays that have this label."""
    return make_alignment(bundle, find_labelled_axes(bundle, {label}), label)


def find_labelled_axes(bundle: Bundle, labels: Collection[Axis]) -> AxisNumbers:
    """Return the axes of each array that have one of these labels. A member that has one and cannot move is refused."""
    found = {}
    for key, variable in bundle.variables.items():
        if axes := axes_with_labels(variable, labels):
            if isinstance(variable.data, Opaque) and not variable.packed:
                raise UsageError(
                    f"'{key}' runs over the {variable.dims[axes[0]]} and cannot follow them, "
                    f"as it is {variable.data.reason}."
                )
            if key in bundle.arrays:
                found[key] = axes
    return found


def axes_with_labels(variable: Variable, labels: Collection[Axis]) -> tuple[int, ...]:
    """Return the axes that have one of the labels. A link has none of its own."""
    return () if variable.link else tuple(axis for axis, label in enumerate(variable.dims) if label in labels)


def find_unlabelled(bundle: Bundle, axis: int = 0) -> list[str]:
    """Return the keys of the arrays that only their length can align on this axis."""
    return [
        key
        for key, source in bundle.arrays.items()
        if source.spec.rank and not bundle[key].standalone and not bundle[key].dim(axis % source.spec.rank)
    ]


def find_unlabelled_rows(bundle: Bundle, length: int | None) -> list[str]:
    """Return the keys of the arrays with this many rows and no label for them."""
    return [key for key in find_unlabelled(bundle) if bundle.arrays[key].spec.shape[0] == length]
