"""What goes into a sort of entries, and what comes out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.model.dtypes import DType
from tensorprep.model.tensors import Array


class Pairs(NamedTuple):
    """Values, each with a key that is its coordinates packed into one int64."""

    coords: Sequence[Array]
    bits: Sequence[int]
    """How many each coordinate takes in the key."""
    values: Array


class Buckets(NamedTuple):
    """(key, value) pairs that are grouped by ascending ranges of keys."""

    arrays: tuple[Array, ...]
    """The int64 keys and the values. The C++ kernel has one array of records, whose keys count from their bucket's."""
    offsets: Array
    """On the host. The pairs of bucket `b` start at `offsets[b] - offsets[0]`."""
    low: int = 0
    shift: int = 0
    """The keys of bucket `b` start at `low + (b << shift)`."""

    @property
    def has_records(self) -> bool:
        return len(self.arrays) == 1

    @property
    def dtype(self) -> DType:
        return self.arrays[0].dtype["value"] if self.has_records else self.arrays[1].dtype

    def slice(self, first: int, last: int) -> Buckets:
        places = slice(int(self.offsets[first] - self.offsets[0]), int(self.offsets[last] - self.offsets[0]))
        low = self.low + (first << self.shift)
        return Buckets(tuple(array[places] for array in self.arrays), self.offsets[first : last + 1], low, self.shift)

    def keys_and_values(self) -> tuple[Array, ...]:
        if not self.has_records:
            return self.arrays
        starts = self.low + (np.arange(len(self.offsets) - 1) << self.shift)
        return np.repeat(starts, np.diff(self.offsets)) + self.arrays[0]["key"], self.arrays[0]["value"]


class SortedEntries(NamedTuple):
    """Sorted entries. Duplicates may have been split off, each with the index of the entry whose position it has."""

    coords: tuple[Array, ...]
    values: Array
    duplicate_places: Array
    duplicate_values: Array
