"""Putting the named axes of several inputs, such as their genes or id maps, in one order."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorprep.engine.executors.select import select
from tensorprep.engine.joining import join, select_or_fill
from tensorprep.engine.matching import ABSENT, number_names, spell_name
from tensorprep.engine.sources.cache import Cached
from tensorprep.model.attributes import require_same_units
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_str_or_bytes
from tensorprep.model.errors import DataError
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Axis, Effect, Variable

_FEW_INPUTS = 4


class _JoinedAxis(NamedTuple):
    """The names that an axis has in the result."""

    length: int
    targets: list[Array]
    """For each input, the position of each of its names in the result, or `ABSENT`."""

    def is_complete(self, number: int) -> bool:
        """Return whether an input has all of the result's names."""
        return bool(np.count_nonzero(self.targets[number] != ABSENT) == self.length)

    def make_indexer(self, numbers: Sequence[int]) -> Array:
        """Return where each of the result's names first occurs in these inputs, laid end to end, or `ABSENT`."""
        targets = np.concatenate([self.targets[number] for number in numbers])
        found, first = np.unique(targets, return_index=True)
        indexer = np.full(self.length, ABSENT)
        indexer[found[found != ABSENT]] = first[found != ABSENT]
        return indexer


class SharedAxes:
    """The axes that all the inputs of a join name, except the one that they are joined on.

    `how` is "inner" or "outer", as in pandas. With None, all must have the same names, in any order.
    """

    def __init__(self, bundles: Sequence[Bundle], joined_labels: Collection[Axis], how: str | None) -> None:
        self._bundles, self._how = bundles, how
        shared = (label for label in bundles[0].indexes if all(label in bundle.indexes for bundle in bundles))
        self.labels = {label for label in shared if label not in joined_labels}
        self._joined: dict[Axis, _JoinedAxis] = {}

    def matched_axes(self, key: str) -> dict[int, Axis]:
        """Return the label of each axis of an array that is matched by name."""
        dims = next(bundle[key].dims for bundle in self._bundles if bundle.has(key))
        return {axis: label for axis, label in enumerate(dims) if label and label in self.labels}

    def reindex(self, key: str, number: int, source: Source, *, gaps: bool = False) -> Source:
        """Return the data of `key` in input `number` in the result's order.

        Names that it lacks get zeros, as counts do. They get gaps with `gaps`, and at coordinates.
        """
        bundle = self._bundles[number]
        for axis, label in self.matched_axes(key).items():
            is_coordinate = bundle.defines_axes and not is_str_or_bytes(bundle.find(bundle.indexes[label]).spec.dtype)
            indexer = self._join_axis(label).make_indexer([number])
            source = select_or_fill(source, indexer, axis, zeros=source.spec.sparse or not (gaps or is_coordinate))
        return self._renumber(source, key, number)

    def merge_annotation(self, key: str, holders: Sequence[int]) -> Variable:
        """Return an array that is not joined, such as a column of `var`, from the inputs that have it.

        The first of those with a gene gives its row.
        """
        axes, first = self.matched_axes(key), self._bundles[holders[0]][key]
        if all(self._join_axis(label).is_complete(holders[0]) for label in axes.values()):
            result = first.moved(partial(self.reindex, key, holders[0]))
            return first if result.data is first.data else result
        if len(axes) > 1:
            return first.with_data(self.reindex(key, holders[0], first.source, gaps=True), Effect.CONVERTS)
        ((axis, label),) = axes.items()
        joined = join([self._renumber(self._bundles[each].find(key), key, each) for each in holders], [axis], key)
        indexer = self._join_axis(label).make_indexer(holders)
        return first.with_data(select_or_fill(joined, indexer, axis, zeros=joined.spec.sparse), Effect.CONVERTS)

    def agrees(self, key: str, number: int, merged: Source) -> bool:
        """Return whether the result's array has the values of this input's, wherever that has any."""
        from tensorprep.engine.inspection.comparison import have_same_values

        own = self._bundles[number].find(key)
        for axis, label in self.matched_axes(key).items():
            if self._bundles[number].label(key, axis) != label:
                return False
            targets = self._join_axis(label).targets[number]
            kept = np.flatnonzero(targets != ABSENT)
            own, merged = select(own, kept, axis), select(merged, targets[kept], axis)
        return have_same_values(self._renumber(own, key, number), merged)

    def _renumber(self, ids: Source, key: str, number: int) -> Source:
        """Return the ids of one input as positions in the merged map, and other values as they are."""
        label = self._bundles[number][key].refers_to
        if label is None or label not in self.labels:
            return ids
        targets = self._join_axis(label).targets[number]
        if ABSENT in targets:
            raise DataError(f"--join inner would leave ids in '{key}' without their {label}.", hint="Use --join outer.")
        if np.array_equal(targets, np.arange(len(targets))):
            return ids
        from tensorprep.engine.references import renumber_ids

        return renumber_ids(ids, targets, key)

    def _join_axis(self, label: Axis) -> _JoinedAxis:
        if label not in self._joined:
            indexes = [bundle[bundle.indexes[label]] for bundle in self._bundles]
            require_same_units([self._bundles[0].indexes[label]], [each.attrs for each in indexes])
            joined = _join_names(names := _drop_copies([each.source for each in indexes]), self._how, label)
            targets = dict(zip(names, joined.targets, strict=True))
            self._joined[label] = joined._replace(targets=[targets.get(n, targets[0]) for n in range(len(indexes))])
        return self._joined[label]


def _drop_copies(names: list[Source]) -> dict[int, Source]:
    """Return the inputs' names by number, without those that equal the first's. Matching holds all that it is given."""
    from tensorprep.engine.inspection.comparison import have_same_values

    if len(names) <= _FEW_INPUTS:
        return dict(enumerate(names))
    first = Cached(names[0])
    return {0: names[0]} | {
        number: each
        for number, each in enumerate(names[1:], 1)
        if each.spec.dtype != first.spec.dtype or not have_same_values(first, each)
    }


def _join_names(inputs: dict[int, Source], how: str | None, label: Axis) -> _JoinedAxis:
    """Return the result's names in anndata's order: the first input's, or sorted for an outer join."""
    names = list(inputs.values())
    codes = [each + 1 for each in number_names(names)]  # gaps count as one name, 0
    if all(np.array_equal(each, codes[0]) for each in codes):
        return _JoinedAxis(len(codes[0]), [np.arange(len(codes[0]))] * len(codes))
    for own, (number, source) in zip(codes, inputs.items(), strict=True):
        if len(repeated := np.flatnonzero(np.bincount(own)[own] > 1)):
            raise DataError(
                f"the inputs' {label} differ, and input {number + 1} has '{spell_name(source, repeated[0])}' more "
                "than once, so they cannot be matched.",
                hint="Give the duplicates unique names first.",
            )
    every = np.concatenate(codes)
    counts = np.bincount(every)
    kept, total = codes[0][counts[codes[0]] == len(codes)], np.count_nonzero(counts)
    if how is None and len(kept) < total:
        raise DataError(
            f"only {len(kept):,} of {total:,} {label} are in every input.", hint="Choose --join inner or outer."
        )
    if how == "inner" and not len(kept):
        examples = " and ".join(f"'{spell_name(each, 0)}'" for each in names[:2] if each.shape[0])
        raise DataError(
            f"the inputs share none of their {total:,} {label}, such as {examples}.",
            hint="Name them alike, or keep them all with --join outer.",
        )
    if how == "outer":
        from tensorprep.engine.executors.ordering import make_sort_key

        distinct, first = np.unique(every, return_index=True)
        order = make_sort_key(select(join(names, [0], label).with_spec(categories=None), first), label).codes
        kept = distinct[np.argsort(order, kind="stable")]
    positions = np.full(len(counts), ABSENT)
    positions[kept] = np.arange(len(kept))
    return _JoinedAxis(len(kept), [positions[own] for own in codes])
