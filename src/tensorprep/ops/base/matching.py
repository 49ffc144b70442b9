"""Brings the inputs of a join into one order on the axes that have names, such as genes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorprep.engine.names import load_names
from tensorprep.engine.runtime import runtime
from tensorprep.engine.select import select
from tensorprep.engine.sources import on_device
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array
from tensorprep.ops.base.ids import renumber_ids
from tensorprep.ops.base.joining import join, padded


class Matching:
    def __init__(self, bundles: Sequence[Bundle], joined_label: str | None, how: str | None) -> None:
        """Every axis that all the bundles name is matched, but for the one that they are joined on."""
        self._bundles, self._how = bundles, how
        shared = (label for label in bundles[0].names if all(label in bundle.names for bundle in bundles))
        self._labels = [label for label in shared if label != joined_label]
        self._known_places: dict[str, list[Array]] = {}

    def axes(self, key: str) -> dict[int, str]:
        """The matched axes of an array, with their labels."""
        labels = self._bundles[0].axes.get(key, ())
        return {axis: label for axis, label in enumerate(labels) if label and label in self._labels}

    def matched(self, key: str, number: int) -> Source:
        """The array of one input in the result's order, with zeros for the names that it lacks."""
        source = on_device(self._bundles[number].arrays[key])
        for axis, label in self.axes(key).items():
            places, size = self._places(label)[number], source.shape[axis]
            source = padded(source, axis, 0, size + 1) if (places < 0).any() else source
            source = select(source, np.where(places < 0, size, places), axis)
        if (counted := self._bundles[number].id_axes.get(key, "")) in self._labels:
            source = self._renumbered(source, key, counted, number)
        return source

    def _renumbered(self, ids: Source, key: str, label: str, number: int) -> Source:
        """Return the ids of one input as positions in the joined map."""
        bundle, places = self._bundles[number], self._places(label)[number]
        numbers = np.full(bundle.find(bundle.names[label]).shape[0], -1)
        numbers[places[places >= 0]] = np.flatnonzero(places >= 0)
        if (numbers < 0).any():
            raise DataError(f"--join inner would leave ids in '{key}' without their {label}. Use --join outer.")
        return ids if (numbers == np.arange(len(numbers))).all() else renumber_ids(ids, numbers, key)

    def merged(self, key: str) -> Source:
        """An array of genes alone. Each gene's row comes from the first input that has the gene."""
        (axis, label), *more = self.axes(key).items()
        if all((self._places(each)[0] >= 0).all() for each in self.axes(key).values()):
            return self.matched(key, 0)
        if more or not all(key in bundle.arrays for bundle in self._bundles):
            runtime().note(f"'{key}' is zero or empty for the {label} that the first input lacks.")
            return self.matched(key, 0)
        return self.merged_names([bundle.arrays[key] for bundle in self._bundles], label, axis)

    def merged_names(self, sources: Sequence[Source], label: str, axis: int = 0) -> Source:
        """Return one array out of those that describe each input's positions on a matched axis."""
        chosen, start = np.full(len(self._places(label)[0]), -1), 0
        for source, places in zip(sources, self._places(label), strict=True):
            chosen = np.where((chosen < 0) & (places >= 0), places + start, chosen)
            start += source.shape[axis]
        return select(join(sources, [axis], label), chosen, axis)

    def _places(self, label: str) -> list[Array]:
        """For each input, where it has each of the result's names. -1 is where it does not."""
        if label not in self._known_places:
            names = load_names(list(self._bundles), label)
            places = _places_of_shared([each.tolist() for each in names], self._how, label)
            has_coordinates = names[0].dtype.kind in "iuf" and self._bundles[0].conventions.details.get("dialect")
            if has_coordinates and any((each < 0).any() for each in places):
                raise DataError(f"--join outer would fill with zeros where an input lacks some {label}. Use inner.")
            self._known_places[label] = places
        return self._known_places[label]


def _places_of_shared(all_names: list[list[str]], how: str | None, label: str) -> list[Array]:
    """The order is anndata's: the first input's, or sorted for an outer join of lists that differ."""
    if all(names == all_names[0] for names in all_names):
        return [np.arange(len(all_names[0]))] * len(all_names)
    lookups = [_lookup(names, number, label) for number, names in enumerate(all_names, 1)]
    union = set().union(*lookups)
    common = [name for name in all_names[0] if all(name in lookup for lookup in lookups)]
    if how is None and len(common) < len(union):
        raise DataError(
            f"only {len(common):,} of {len(union):,} {label} are in every input. Choose --join inner or outer."
        )
    if how == "inner" and not common:
        runtime().note(f"the inputs share none of their {len(union):,} {label}. Check that they name them alike.")
    chosen = sorted(union) if how == "outer" else common
    return [np.array([lookup.get(name, -1) for name in chosen], np.int64) for lookup in lookups]


def _lookup(names: list[str], number: int, label: str) -> dict[str, int]:
    lookup = {name: place for place, name in enumerate(names)}
    if len(lookup) < len(names):
        repeated = next(name for place, name in enumerate(names) if lookup[name] != place)
        raise DataError(
            f"the inputs' {label} differ, and input {number} has '{repeated}' more than once, so they cannot be "
            "matched. Give them unique names first."
        )
    return lookup
