"""What goes into a sort of entries, and what comes out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorprep.model.tensors import Array


class Buckets(NamedTuple):
    """(key, value) pairs that are grouped by ascending ranges of keys."""

    keys: Array
    """int64. The C++ kernel saves memory where it can, with uint32 keys that count from their bucket's start."""
    values: Array
    offsets: Array
    """On the host. The pairs of bucket `b` start at `offsets[b] - offsets[0]`."""
    low: int = 0
    shift: int = 0
    """The keys of bucket `b` start at `low + (b << shift)`."""

    def slice(self, first: int, last: int) -> Buckets:
        places = slice(int(self.offsets[first] - self.offsets[0]), int(self.offsets[last] - self.offsets[0]))
        low = self.low + (first << self.shift)
        return Buckets(self.keys[places], self.values[places], self.offsets[first : last + 1], low, self.shift)

    def whole_keys(self) -> Array:
        if self.keys.dtype == np.int64:
            return self.keys
        starts = self.low + (np.arange(len(self.offsets) - 1) << self.shift)
        return np.repeat(starts, np.diff(self.offsets)) + self.keys


class SortedEntries(NamedTuple):
    """Sorted entries. Duplicates may have been split off, each with the index of the entry whose position it has."""

    coords: tuple[Array, ...]
    values: Array
    duplicate_places: Array
    duplicate_values: Array
