"""Matching the positions of two files, such as their cells or coordinates, by their names."""

from __future__ import annotations

import numpy as np

from tensorprep.engine.packing import read_unpacked, require_same_units
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import load_values
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_integer_or_float
from tensorprep.model.errors import DataError
from tensorprep.model.tensors import Array
from tensorprep.model.text import spell_missing, to_text


def load_names(bundles: list[Bundle], label: str) -> list[Array]:
    """Return each bundle's names for the positions of an axis, as numbers if all are, and otherwise as text."""
    keys = [bundle.names[label] for bundle in bundles]
    require_same_units(keys[0], (bundle.attrs.get(key, {}) for bundle, key in zip(bundles, keys, strict=True)))
    found = [load_values(read_unpacked(bundle, key)) for bundle, key in zip(bundles, keys, strict=True)]
    if all(is_integer_or_float(names.dtype) for names in found):
        return found
    specs = (bundle.find(key).spec for bundle, key in zip(bundles, keys, strict=True))
    return [spell_missing(to_text(names), spec) for names, spec in zip(found, specs, strict=True)]


def order_by_name(home: Bundle, other: Bundle, label: str) -> Array | None:
    """Return where `other` has each of the names of `home`, or None if they are in one order or either has none."""
    if label not in home.names or label not in other.names:
        return None
    ours, theirs = load_names([home, other], label)
    if np.array_equal(ours, theirs):
        return None
    our_order, their_order = np.argsort(ours), np.argsort(theirs)
    ascending = ours[our_order]
    if not np.array_equal(ascending, theirs[their_order]) or (ascending[1:] == ascending[:-1]).any():
        raise _mismatch(home, other, label)
    order = np.empty(len(ours), np.int64)
    order[our_order] = their_order
    return order


def reconcile_labels(home: Bundle, added: Bundle, *, compare_names: bool = True) -> Bundle:
    """Return `added`, ready to be merged into `home` by position.

    An axis that has the label of one at home, and is another axis, gets a label of its own. If it is an axis of the
    format and only its names differ, that is refused, as it would put one cell's values beside another's.
    """
    ours, theirs, new_labels = home.axis_lengths(), added.axis_lengths(), {}
    for label in [label for label in theirs if label in ours]:
        same = None in (ours[label], theirs[label]) or ours[label] == theirs[label]
        if same and compare_names and label in home.names:
            same = _has_same_names(home, added, label)
        if not same:
            numbered = (f"{label}_{number}" for number in range(2, len(ours) + len(theirs) + 2))
            new_labels[label] = next(each for each in numbered if each not in ours and each not in theirs)
    return added.relabelled(new_labels)


def _has_same_names(home: Bundle, added: Bundle, label: str) -> bool:
    if label not in added.names:
        note(f"the {label} of what is added have no names, so they are placed by position.")
        return True
    if np.array_equal(*load_names([home, added], label)):
        return True
    if label in home.place_labels or added.names[label] not in added.arrays:
        raise _mismatch(home, added, label)
    return False


def _mismatch(home: Bundle, other: Bundle, label: str) -> DataError:
    return DataError(
        f"the {label} of {other.origin} are not those of {home.origin}, in the same order.",
        hint="Put them in that order first, with take --names.",
    )
