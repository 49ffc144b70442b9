"""Matching the positions of two files, such as their cells or coordinates, by their names."""

from __future__ import annotations

from itertools import count

import numpy as np

from tensorprep.engine.packing import read_unpacked, require_same_units
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import load_values
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_integer_or_float
from tensorprep.model.errors import DataError
from tensorprep.model.missing import spell_missing
from tensorprep.model.source import Planned
from tensorprep.model.tensors import Array
from tensorprep.model.text import to_text


def load_names(bundles: list[Bundle], label: str) -> list[Array]:
    """Return each bundle's names for the positions of an axis."""
    return load_comparable([(bundle, bundle.names[label]) for bundle in bundles])


def load_comparable(arrays: list[tuple[Bundle, str]]) -> list[Array]:
    """Return the array under each key of its bundle: as numbers if all are, and otherwise as text."""
    require_same_units([arrays[0][1]], (bundle.attrs_of(key) for bundle, key in arrays))
    sources = [read_unpacked(bundle, key) for bundle, key in arrays]
    if all(is_integer_or_float(source.spec.dtype) for source in sources):
        return [load_values(source) for source in sources]
    return [spell_missing(to_text(load_values(source)), source.spec) for source in sources]


def order_by_name(base: Bundle, other: Bundle, label: str) -> Array | None:
    """Return where `other` has each of the names of `base`, or None if they are in one order or either has none."""
    if label not in base.names or label not in other.names:
        return None
    if any(isinstance(each.find(each.names[label]), Planned) for each in (base, other)):
        return None
    ours, theirs = load_names([base, other], label)
    if np.array_equal(ours, theirs):
        return None
    our_order, their_order = np.argsort(ours), np.argsort(theirs)
    ascending = ours[our_order]
    if not np.array_equal(ascending, theirs[their_order]) or (ascending[1:] == ascending[:-1]).any():
        if base.origin == other.origin:
            raise DataError(f"the parts have different {label}.", hint="Choose them from one part, with fit: in take.")
        raise _mismatch_error(base, other, label)
    order = np.empty(len(ours), np.int64)
    order[our_order] = their_order
    return order


def reconcile_labels(base: Bundle, added: Bundle, *, compare_names: bool = True) -> Bundle:
    """Return `added`, ready to be merged into `base` by position.

    An axis whose label `base` uses for another length or other names gets a new label. If the format defines that
    label, other names are refused instead, as they would put one cell's values beside another's.
    """
    ours, theirs, new_labels = base.sizes, added.sizes, {}
    for label in [label for label in theirs if label in ours]:
        same = None in (ours[label], theirs[label]) or ours[label] == theirs[label]
        if same and compare_names and label in base.names:
            same = _has_same_names(base, added, label)
        if not same:
            numbered = (f"{label}_{number}" for number in count(2))
            new_labels[label] = next(each for each in numbered if each not in ours and each not in theirs)
            if label in added.names and added.names[label] not in added.arrays and label not in base.place_labels:
                note(f"what is added has another length of {label}, so its axis is {new_labels[label]}, without names.")
    return added.relabelled(new_labels)


def _has_same_names(base: Bundle, added: Bundle, label: str) -> bool:
    if label not in added.names:
        note(f"the {label} of what is added have no names, so they are placed by position.")
        return True
    if np.array_equal(*load_names([base, added], label)):
        return True
    if label in base.place_labels or added.names[label] not in added.arrays:
        raise _mismatch_error(base, added, label)
    return False


def _mismatch_error(base: Bundle, other: Bundle, label: str) -> DataError:
    holder = "the result" if other.origin == base.origin else other.origin
    return DataError(
        f"the {label} of {holder} are not those of {base.origin}, in the same order.",
        hint="Put them in that order first, with take --names.",
    )
