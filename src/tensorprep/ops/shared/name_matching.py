"""Putting the named axes of several inputs, such as their genes or id maps, in one order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.engine.axis_names import load_names
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import note
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_integer_or_float
from tensorprep.model.errors import DataError
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array
from tensorprep.ops.shared.alignment import renumber_ids
from tensorprep.ops.shared.joining import join, pad_with_zeros

_ABSENT = -1


class _Join(NamedTuple):
    """The names that an axis has in the result."""

    length: int
    targets: list[Array]
    """For each input, the position of each of its names in the result, or `_ABSENT`."""

    def is_complete(self, number: int) -> bool:
        """Return whether an input has all of the result's names."""
        return bool(np.count_nonzero(self.targets[number] != _ABSENT) == self.length)

    def make_indexer(self, numbers: Sequence[int]) -> Array:
        """Return where each of the result's names first occurs in these inputs, laid end to end, or `_ABSENT`."""
        targets = np.concatenate([self.targets[number] for number in numbers])
        found, first = np.unique(targets, return_index=True)
        indexer = np.full(self.length, _ABSENT)
        indexer[found[found != _ABSENT]] = first[found != _ABSENT]
        return indexer


class NameMatcher:
    """Matches every axis that all the bundles name, except the one that they are joined on.

    `how` is "inner" or "outer", as in pandas. With None, all must have the same names, in any order.
    """

    def __init__(self, bundles: Sequence[Bundle], joined_label: str | None, how: str | None) -> None:
        self._bundles, self._how = bundles, how
        shared = (label for label in bundles[0].names if all(label in bundle.names for bundle in bundles))
        self.labels = {label for label in shared if label != joined_label}
        self._joins: dict[str, _Join] = {}

    def matched_axes(self, key: str) -> dict[int, str]:
        """Return the label of each axis of an array that is matched by name."""
        labels = self._bundles[0].axes.get(key, ())
        return {axis: label for axis, label in enumerate(labels) if label and label in self.labels}

    def reindex(self, key: str, number: int) -> Source:
        """Return the array of input `number` in the result's order, with zeros for the names that it lacks."""
        bundle = self._bundles[number]
        source = bundle.arrays[key]
        for axis, label in self.matched_axes(key).items():
            indexer, size = self._join_axis(label).make_indexer([number]), source.shape[axis]
            if (indexer == _ABSENT).any():
                source = pad_with_zeros(source, axis, 0, size + 1)
            source = select(source, np.where(indexer == _ABSENT, size, indexer), axis)
        if bundle.id_axes.get(key) in self.labels:
            return self._renumber(source, key, number)
        return source

    def merge_annotation(self, key: str) -> Source:
        """Return an array that is not joined, such as a column of `var`. The first input with a gene gives its row."""
        axes = self.matched_axes(key)
        if all(self._join_axis(label).is_complete(0) for label in axes.values()):
            return self.reindex(key, 0)
        axis, label = next(iter(axes.items()))
        if len(axes) > 1 or not all(key in bundle.arrays for bundle in self._bundles):
            note(f"'{key}' is zero or empty for the {label} that the first input lacks.")
            return self.reindex(key, 0)
        return self.merge_sources([bundle.arrays[key] for bundle in self._bundles], label, axis)

    def merge_sources(self, sources: Sequence[Source], label: str, axis: int = 0) -> Source:
        """Return one array over a matched axis, given one from each input."""
        return select(join(sources, [axis], label), self._join_axis(label).make_indexer(range(len(sources))), axis)

    def _renumber(self, ids: Source, key: str, number: int) -> Source:
        """Return the ids of one input as positions in the merged map."""
        label = self._bundles[number].id_axes[key]
        merged = self._join_axis(label)
        targets = merged.targets[number]
        if (targets == _ABSENT).any():
            raise DataError(f"--join inner would leave ids in '{key}' without their {label}.", hint="Use --join outer.")
        if (targets == np.arange(len(targets))).all():
            return ids
        return renumber_ids(ids, targets, key)

    def _join_axis(self, label: str) -> _Join:
        if label not in self._joins:
            names = load_names(list(self._bundles), label)
            joined = _join_names([each.tolist() for each in names], self._how, label)
            is_coordinate = is_integer_or_float(names[0].dtype) and self._bundles[0].encoding.details.get("dialect")
            if is_coordinate and not all(map(joined.is_complete, range(len(names)))):
                raise DataError(
                    f"--join outer would fill with zeros where an input lacks some {label}.", hint="Use inner."
                )
            self._joins[label] = joined
        return self._joins[label]


def _join_names(all_names: list[list[str]], how: str | None, label: str) -> _Join:
    """Return the result's names in anndata's order: the first input's, or sorted for an outer join."""
    first = all_names[0]
    if all(names == first for names in all_names):
        return _Join(len(first), [np.arange(len(first))] * len(all_names))
    counts: Counter[str] = Counter()
    for number, names in enumerate(all_names, 1):
        _require_unique(names, number, label)
        counts.update(names)
    common = [name for name in first if counts[name] == len(all_names)]
    if how is None and len(common) < len(counts):
        raise DataError(
            f"only {len(common):,} of {len(counts):,} {label} are in every input.", hint="Choose --join inner or outer."
        )
    if how == "inner" and not common:
        note(f"the inputs share none of their {len(counts):,} {label}. Check that they name them alike.")
    position_of = {name: position for position, name in enumerate(sorted(counts) if how == "outer" else common)}
    targets = [np.array([position_of.get(name, _ABSENT) for name in names], np.int64) for names in all_names]
    return _Join(len(position_of), targets)


def _require_unique(names: list[str], number: int, label: str) -> None:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(
            f"the inputs' {label} differ, and input {number} has '{duplicates[0]}' more than once, so they cannot be "
            "matched.",
            hint="Give the duplicates unique names first.",
        )
