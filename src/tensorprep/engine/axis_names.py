"""The names of an axis's positions, and how those of two axes compare."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from tensorprep.model.attributes import require_same_units
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_integer, is_str_or_bytes
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.table import ID_NAME, ROWS
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Axis, Variable, unnumbered


class AxisNames(NamedTuple):
    key: str
    variable: Variable
    is_index: bool
    """False for a table's first column, which counts only where the other side turns out to have the same names."""

    @property
    def is_planned(self) -> bool:
        return isinstance(self.variable.data, Planned)


def find_names(bundle: Bundle, label: Axis) -> AxisNames | None:
    """Return the index of an axis, or else the first column of a table, if that holds integers or text."""
    if label in bundle.indexes:
        return AxisNames(bundle.indexes[label], bundle[bundle.indexes[label]], is_index=True)
    if unnumbered(label) != ROWS:
        return None
    columns = list(islice(_list_columns(bundle, label), 2))
    if len(columns) < 2:
        return None
    variable = bundle[columns[0]]
    if (
        not isinstance(variable.data, Source)
        or not variable.spec.dense
        or variable.spec.rank != 1
        or variable.refers_to
    ):
        return None
    is_key = is_integer(variable.spec.dtype) or is_str_or_bytes(variable.spec.dtype)
    return AxisNames(columns[0], variable, is_index=False) if is_key else None


def find_row_names(bundle: Bundle, label: Axis) -> str | None:
    """Return the key of an axis's index, or of a table's first column if that is called like an id."""
    names = find_names(bundle, label)
    return names.key if names and (names.is_index or re.fullmatch(ID_NAME, posixpath.basename(names.key))) else None


def _list_columns(bundle: Bundle, label: Axis) -> Iterator[str]:
    for key, variable in bundle.variables.items():
        if variable.dim() == label:
            yield from (f"{key}/{name}" for name in variable.columns) if variable.columns else [key]


def _find_comparable_names(
    base: Bundle, label: Axis, other: Bundle, theirs: Axis
) -> tuple[AxisNames, AxisNames] | None:
    """Return the names of both axes, if at least one is an index or both are columns of one name."""
    ours, known = find_names(base, label), find_names(other, theirs)
    if ours is None or known is None:
        return None
    are_namesakes = posixpath.basename(ours.key) == posixpath.basename(known.key)
    return (ours, known) if ours.is_index or known.is_index or are_namesakes else None


def share_names(base: Bundle, label: Axis, other: Bundle, theirs: Axis) -> bool | None:
    """Return whether two axes have the same names, once each and in any order, or None if planning cannot tell."""
    names = _find_comparable_names(base, label, other, theirs)
    if names is None:
        return False
    if any(each.is_planned for each in names):
        return None
    return _find_permutation(*names) is not None


def order_by_name(base: Bundle, other: Bundle, label: Axis, theirs: Axis | None = None) -> Array | None:
    """Return where `other` has each of the names of an axis of `base`, or None if no reordering is called for.

    `theirs` is the axis in `other`, if its label differs. Two indexes must have the same names.
    """
    theirs = theirs or label
    names = _find_comparable_names(base, label, other, theirs)
    if names is None or any(each.is_planned for each in names):
        return None
    ours, known = names
    if ours.variable.data is known.variable.data:
        return None
    require_same_units([ours.key], [ours.variable.attrs, known.variable.attrs])
    order = _find_permutation(ours, known)
    if order is not None:
        return None if np.array_equal(order, np.arange(len(order))) else order
    if not (_is_binding(ours, label) and _is_binding(known, theirs)):
        return None
    from tensorprep.engine.matching import ABSENT, have_same_names, match, spell_name

    if have_same_names(ours.variable.source, known.variable.source):
        return None
    holder = f"the {theirs} of {other.origin or repr(known.key)}"
    absent = np.flatnonzero(match(ours.variable.source, known.variable.source, holder) == ABSENT)
    example = f", such as '{spell_name(ours.variable.source, int(absent[0]))}'" if len(absent) else ""
    raise DataError(
        f"{holder} are not the {label} of {base.origin or repr(ours.key)}{example}.",
        hint="Pick those that are needed first, with take --names.",
    )


def _find_permutation(ours: AxisNames, known: AxisNames) -> Array | None:
    """Return where `known` has each of our names, if both have the same ones once each."""
    from tensorprep.engine.matching import ABSENT, number_names

    first, second = ours.variable.source, known.variable.source
    if first.spec.rank != 1 or first.shape != second.shape:
        return None
    try:
        wanted, codes = number_names([first, second])
    except UsageError:  # names of different kinds, such as dates and numbers
        return None
    order = np.argsort(codes)
    ascending = codes[order]
    if ABSENT in codes or (ascending[1:] == ascending[:-1]).any() or not np.array_equal(np.sort(wanted), ascending):
        return None
    return order[ascending.searchsorted(wanted)]


def _is_binding(names: AxisNames, label: Axis) -> bool:
    """Return whether other names would be a mistake. A table's index that repeats is only a column."""
    from tensorprep.engine.matching import has_repeats

    return names.is_index and (unnumbered(label) != ROWS or not has_repeats(names.variable.source))
