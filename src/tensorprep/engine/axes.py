"""Which axes run over the same things: within a bundle, and when two bundles are put together."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from itertools import count

import numpy as np

from tensorprep.engine.runtime.context import note
from tensorprep.model.attributes import require_same_units
from tensorprep.model.bundle import Bundle, find_default_dims
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned
from tensorprep.model.spec import may_match
from tensorprep.model.table import COLUMNS, ROWS
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Axis

NODES, EDGES, ENDS = "nodes", "edges", "ends"
"""The axes of a graph. A 2 x E edge list runs over `ends` and `edges`."""


def free_label(label: Axis, *bundles: Bundle, taken: Collection[Axis] = ()) -> Axis:
    """Return `label`, numbered if one of the bundles has it already."""
    used = {*taken, *(axis for bundle in bundles for each in bundle.variables.values() for axis in each.related_axes)}
    if label not in used:
        return label
    numbered = (f"{unnumbered(label)}_{number}" for number in count(2))
    return next(each for each in numbered if each not in used)


def unnumbered(label: Axis) -> Axis:
    """Return the label that `free_label` made this one of."""
    return re.sub(r"_[0-9]+$", "", label)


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
    if not {first, second} <= {label for key in bundle.data_keys() for label in bundle.variables[key].dims}:
        return False
    links = {frozenset(each.related_axes) for each in bundle.variables.values()}
    related = {first}
    while more := {axis for link in links if link & related for axis in link} - related:
        related |= more
    return second not in related


def has_names(bundle: Bundle, label: Axis) -> bool:
    """Return whether the positions of an axis have names. A table's first column is not that if it repeats."""
    if label not in bundle.indexes:
        return False
    names = bundle.find(bundle.indexes[label])
    if unnumbered(label) != ROWS or isinstance(names, Planned):
        return True
    from tensorprep.engine.matching import has_repeats

    return not has_repeats(names)


def order_by_name(base: Bundle, other: Bundle, label: Axis, theirs: Axis | None = None) -> Array | None:
    """Return where `other` has each of the names of an axis of `base`, or None if no reordering is called for.

    `theirs` is the axis in `other`, if its label differs. Both must have the same names, or one have none.
    """
    if label not in base.indexes or not has_names(other, theirs or label) or not has_names(base, label):
        return None
    keys = base.indexes[label], other.indexes[theirs or label]
    ours, known = base.find(keys[0]), other.find(keys[1])
    if isinstance(ours, Planned) or isinstance(known, Planned):
        return None
    from tensorprep.engine.matching import ABSENT, have_same_names, match, spell_name

    require_same_units([keys[0]], [base[keys[0]].attrs, other[keys[1]].attrs])
    if have_same_names(ours, known):
        return None
    order = match(ours, known, f"the {theirs or label} of {other.origin or 'the other array'}")
    if ours.shape == known.shape and np.array_equal(np.sort(order), np.arange(len(order))):
        return order
    absent = np.flatnonzero(order == ABSENT)
    example = f", such as '{spell_name(ours, int(absent[0]))}'" if len(absent) else ""
    if base.origin == other.origin and theirs in (None, label):
        raise DataError(f"the parts have different {label}.", hint="Choose them from one part, with fit: in take.")
    raise DataError(
        f"the {theirs or label} of {other.origin or 'one array'} are not the {label} of "
        f"{base.origin or 'the other'}{example}.",
        hint="Pick those that are needed first, with take --names.",
    )


def tie(bundle: Bundle, label: Axis, other: Axis) -> Bundle:
    """Return the bundle with the axis `other` made one with `label`: matched by name if both have names."""
    if label == other:
        return bundle
    sizes = bundle.sizes.get(label), bundle.sizes.get(other)
    if not may_match(sizes[:1], sizes[1:]):
        raise UsageError(f"there are {sizes[0]:,} {label} and {sizes[1]:,} {other}, so they are not the same things.")
    bundle = _reordered(bundle, other, order_by_name(bundle, bundle, label, other))
    if label in bundle.indexes and other in bundle.indexes:
        bundle = bundle.with_fields(index_of={bundle.indexes[other]: None})
    return bundle.relabelled({other: label})


def reconcile_axes(base: Bundle, added: Bundle, *, same_rows: bool = False) -> Bundle:
    """Return `added`, ready to be merged into `base`: an axis keeps a label of `base` only if it is that axis.

    Where both name its positions, `added` is put in the order of `base`. Each table has its own rows, and each list its
    own edges, unless both come from one file or the caller vouches for the `same_rows`.
    """
    added = added.relabelled(_find_default_labels(base, added))
    same_rows |= bool(base.origin) and os.path.normpath(base.origin) == os.path.normpath(added.origin)
    new_labels: dict[Axis, Axis] = {}
    for label in [label for label in added.sizes if label in base.sizes]:
        is_same = may_match((base.sizes[label],), (added.sizes[label],))
        if is_same and label in added.indexes and has_names(base, label) and has_names(added, label):
            try:
                added = _reordered(added, label, order_by_name(base, added, label))
            except DataError:
                if _must_be_same(base, added, label):
                    raise
                is_same = False
        elif unnumbered(label) in (ROWS, EDGES):
            is_same &= same_rows
        elif is_same and label in base.indexes:
            note(f"the {label} of what is added have no names, so they are placed by position.")
        if not is_same:
            new_labels[label] = free_label(label, base, added, taken=new_labels.values())
    return added.relabelled(new_labels)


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


def _reordered(bundle: Bundle, label: Axis, order: Array | None) -> Bundle:
    if order is None:
        return bundle
    from tensorprep.engine.alignment import align_label

    note(f"the {label} of '{bundle.indexes[label]}' are in another order, and are matched by name.")
    return align_label(bundle, label).select(order)
