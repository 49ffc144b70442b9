"""Which of the dimensions that the arrays of a store name are the same, by the rule of xarray's `DataTree`."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tensorprep.engine.sources.basic import load_values
from tensorprep.model.attributes import read_text_attribute
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_float
from tensorprep.model.variable import Axis, Dims


class Dimensions:
    """A dimension is known by its path: that of a group whose arrays name it, and then its name.

    It is the same as the nearest one of that name above it, unless their lengths or their coordinates differ.
    """

    def __init__(self, bundle: Bundle, names: Mapping[str, Sequence[str]]) -> None:
        """`names` has the dimension names of each array. An empty one names nothing."""
        self._bundle = bundle
        self._paths = {
            key: [name and posixpath.join(posixpath.dirname(key), name) for name in own] for key, own in names.items()
        }
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for key, paths in self._paths.items():
            for path, length in zip(paths, bundle.arrays[key].shape, strict=True):
                self._lengths[path].add(length)
        self._labels: dict[str, Axis] = {}
        self._coordinates: dict[Axis, list[str]] = defaultdict(list)
        for path in sorted(filter(None, self._lengths), key=lambda path: (path.count("/"), path)):
            label = self._labels[path] = self._find_inherited(path) or path
            if self._is_coordinate(path):
                self._coordinates[label].append(path)

    def dims(self, key: str) -> Dims:
        """Where one name has several lengths, as in an image pyramid, each array gets its own label."""
        labels = (self._labels.get(path) for path in self._paths.get(key, ()))
        return tuple(f"{key}/{label}" if label and len(self._lengths[label]) > 1 else label for label in labels)

    def indexes(self) -> dict[str, Axis]:
        """Return the axis that each coordinate names. If two child groups name it differently, neither does."""
        return {
            first: label
            for label, (first, *others) in self._coordinates.items()
            if self.dims(first) == (label,) and (first == label or all(self._are_equal(first, key) for key in others))
        }

    def _is_coordinate(self, key: str) -> bool:
        return self._paths.get(key) == [key]

    def _find_inherited(self, path: str) -> Axis | None:
        *groups, name = path.split("/")
        candidates = ("/".join([*groups[:depth], name]) for depth in reversed(range(len(groups))))
        above = [each for each in candidates if self._lengths.get(each) == self._lengths[path]]
        if not above:
            return None
        coordinate = next(filter(self._is_coordinate, above), None)
        if coordinate and self._is_coordinate(path) and not self._are_equal(coordinate, path):
            return None
        return self._labels[above[0]]

    def _are_equal(self, *keys: str) -> bool:
        first, second = (self._bundle.variables[key] for key in keys)
        if read_text_attribute(first.attrs, "units") != read_text_attribute(second.attrs, "units"):
            return False
        has_nan = is_float(first.spec.dtype) and is_float(second.spec.dtype)
        return np.array_equal(load_values(first.source), load_values(second.source), equal_nan=has_nan)
