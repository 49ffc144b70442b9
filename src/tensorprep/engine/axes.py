"""Which axes run over the same things: within a bundle, and when two bundles are put together."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from itertools import count

from tensorprep.engine.axis_names import AxisNames, find_names, order_by_name, share_names
from tensorprep.engine.runtime.context import detail
from tensorprep.model.bundle import Bundle, find_default_dims
from tensorprep.model.errors import UsageError
from tensorprep.model.spec import may_match
from tensorprep.model.table import COLUMNS, ROWS
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Axis, Variable, unnumbered

NODES, EDGES, ENDS = "nodes", "edges", "ends"
"""The axes of a graph. A 2 x E edge list runs over `ends` and `edges`."""


def is_id_matrix(variable: Variable) -> bool:
    """Return whether each row lists positions on an axis, as of its neighbours. An edge list is not that."""
    return bool(variable.refers_to) and ENDS not in variable.dims and variable.spec.dense and variable.spec.rank == 2


def free_label(label: Axis, *bundles: Bundle, taken: Collection[Axis] = ()) -> Axis:
    """Return `label`, numbered if one of the bundles has it already."""
    used = {*taken, *(axis for bundle in bundles for each in bundle.variables.values() for axis in each.related_axes)}
    if label not in used:
        return label
    numbered = (f"{unnumbered(label)}_{number}" for number in count(2))
    return next(each for each in numbered if each not in used)


def may_be_same(bundle: Bundle, first: Axis, second: Axis) -> bool:
    """Return whether two axes could run over the same things: they are as long, and nothing relates them.

    Axes that one array runs over or refers to differ, as do those that one format declares. One that only its index
    still has is about other things than any array is.
    """
    if first == second:
        return True
    if not may_match((bundle.sizes.get(first, -1),), (bundle.sizes.get(second, -2),)):
        return False
    if bundle.defines_axes and ROWS not in map(unnumbered, (first, second)):
        return False
    if not {first, second} <= {label for key in bundle.data_keys() for label in bundle.variables[key].related_axes}:
        return False
    links = {frozenset(each.related_axes) for each in bundle.variables.values()}
    related = {first}
    while more := {axis for link in links if link & related for axis in link} - related:
        related |= more
    return second not in related


def tie(bundle: Bundle, label: Axis, other: Axis) -> Bundle:
    """Return the bundle with the axis `other` made one with `label`: matched by name if both have names."""
    if label == other:
        return bundle
    sizes = bundle.sizes.get(label), bundle.sizes.get(other)
    if not may_match(sizes[:1], sizes[1:]):
        raise UsageError(f"there are {sizes[0]:,} {label} and {sizes[1]:,} {other}, so they are not the same things.")
    bundle = reorder_axis(bundle, other, order_by_name(bundle, bundle, label, other))
    if label in bundle.indexes and other in bundle.indexes:
        bundle = bundle.with_fields(index_of={bundle.indexes[other]: None})
    return bundle.relabelled({other: label})


def tie_tables(bundle: Bundle, label: Axis) -> Bundle:
    """Return the bundle with each table that has a row for each name of this axis put on it."""
    for rows in [each for each in bundle.sizes if unnumbered(each) == ROWS and each != label]:
        if may_be_same(bundle, label, rows) and share_names(bundle, label, bundle, rows):
            bundle = tie(bundle, label, rows)
    return bundle


def reconcile_axes(base: Bundle, added: Bundle, *, same_rows: bool = False) -> Bundle:
    """Return `added`, ready to be merged into `base`: an axis has a label of `base` only if it is that axis.

    Where both name its positions, `added` is put in the order of `base`. Otherwise each table has its own rows, and
    each list its own edges, unless both come from one file or the caller vouches for the `same_rows`.
    """
    added = added.relabelled(_find_default_labels(base, added))
    same_rows |= bool(base.origin) and os.path.normpath(base.origin) == os.path.normpath(added.origin)
    new_labels: dict[Axis, Axis] = {}
    for label in added.sizes:
        ours = _find_same_axis(base, added, label, same_rows)
        if ours is None and label in base.sizes:
            new_labels[label] = free_label(label, base, added, taken=new_labels.values())
        elif ours is not None:
            added = reorder_axis(added, label, order_by_name(base, added, ours, label))
            new_labels[label] = ours
            if (names := find_names(added, label)) and _has_namesake(base, ours, names) and not same_rows:
                added = added.with_fields(listed={names.key: False})
    return added.relabelled(new_labels)


def _find_same_axis(base: Bundle, added: Bundle, label: Axis, same_rows: bool) -> Axis | None:
    """Return the axis of `base` that runs over the same things as this one of `added`, if any does."""
    as_long = [ours for ours, size in base.sizes.items() if may_match((size,), (added.sizes[label],))]
    is_table = unnumbered(label) == ROWS
    for ours in sorted(as_long, key=lambda each: each != label):
        if ours != label and (ours in added.sizes or not (is_table or unnumbered(ours) == ROWS)):
            continue
        shared = share_names(base, ours, added, label)
        if shared or (shared is None and ours == label):
            return ours
    if label not in as_long:
        return None
    if label in base.indexes and label in added.indexes:
        return label if _must_be_same(base, added, label) or _have_equal_indexes(base, added, label) else None
    if unnumbered(label) in (ROWS, EDGES):
        return label if same_rows else None
    if label in base.indexes:
        detail(f"the {label} of what is added have no names, so they are placed by position.")
    return label


def _have_equal_indexes(base: Bundle, added: Bundle, label: Axis) -> bool:
    from tensorprep.engine.matching import have_same_names

    return have_same_names(base.find(base.indexes[label]), added.find(added.indexes[label]))


def _has_namesake(base: Bundle, label: Axis, names: AxisNames) -> bool:
    """Return whether `base` has these names of an axis under the same key, so that they need not be added."""
    ours = find_names(base, label)
    return ours is not None and ours.key == names.key and names.key in base.arrays


def _find_default_labels(base: Bundle, added: Bundle) -> dict[Axis, Axis]:
    """Return the axes of `base` that the keys of `added` put its own on: the rows of `obs/y` are cells."""
    known = set(_list_labels(base.default_dims.values()))
    found: set[tuple[Axis | None, Axis | None]] = set()
    for key in added.arrays if base.default_dims else ():
        found.update(zip(added.variables[key].dims, find_default_dims(key, base.default_dims) or (), strict=False))
    pairs = [(own, default) for own, default in found if own and default and own not in known]
    return {own: default for own, default in pairs if sum(each == own for each, _ in pairs) == 1}


def _list_labels(all_dims: Iterable[Iterable[Axis | None]]) -> list[Axis]:
    return [label for dims in all_dims for label in dims if label]


def _must_be_same(base: Bundle, added: Bundle, label: Axis) -> bool:
    """Return whether other names are a mistake, as they would put one cell's values beside another's."""
    only_accompanies = not added.variables[added.indexes[label]].listed and unnumbered(label) not in (ROWS, COLUMNS)
    return only_accompanies or label in _list_labels(base.default_dims.values())


def reorder_axis(bundle: Bundle, label: Axis, order: Array | None) -> Bundle:
    if order is None:
        return bundle
    from tensorprep.engine.alignment import align_label

    names = find_names(bundle, label)
    detail(f"the {label} of '{names and names.key}' are in another order, and are matched by name.")
    return align_label(bundle, label).select(order)
