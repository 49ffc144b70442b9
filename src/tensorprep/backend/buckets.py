"""The inputs, intermediate buckets and results of a sort of entries."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from tensorprep.backend.arrays import concatenate_on_device
from tensorprep.model.dtypes import DType
from tensorprep.model.tensors import Array


class Pairs(NamedTuple):
    """Values, each with a key that is its coordinates packed into one int64."""

    coords: Sequence[Array]
    bits: Sequence[int]
    """How many each coordinate takes in the key."""
    values: Array


class Buckets(NamedTuple):
    """(key, value) pairs in runs, each of which is grouped by the same ascending ranges of keys."""

    columns: tuple[list[Array], ...]
    """Each run's int64 keys, and each run's values. The C++ kernel has one column instead, of rows of bytes that hold
    a key, counted from its bucket's first, and a value."""
    offsets: Array
    """On the host. In run `r`, the pairs of bucket `b` start at `offsets[b, r] - offsets[0, r]`."""
    dtype: DType
    """That of the values."""
    low: int = 0
    shift: int = 0
    """The keys of bucket `b` start at `low + (b << shift)`."""

    @property
    def has_records(self) -> bool:
        return len(self.columns) == 1

    @property
    def run_sizes(self) -> Array:
        return self.offsets[-1] - self.offsets[0]

    def slice(self, first: int, last: int, runs: Array | None = None) -> Buckets:
        """Return these buckets of these runs, or of all that hold any of their pairs. What was spilled is read."""
        runs = np.flatnonzero(self.offsets[last] > self.offsets[first]) if runs is None else runs
        offsets = self.offsets[first : last + 1].take(runs, axis=1)
        starts, stops = (offsets[[0, -1]] - self.offsets[0, runs]).tolist()
        spans = list(zip(runs.tolist(), starts, stops, strict=True))
        columns = tuple([column[run][start:stop] for run, start, stop in spans] for column in self.columns)
        return Buckets(columns, offsets, self.dtype, self.low + (first << self.shift), self.shift)

    def keys_and_values(self) -> tuple[Array, ...]:
        """Return the pairs of one run after another."""
        joined = tuple(column[0] if len(column) == 1 else concatenate_on_device(column) for column in self.columns)
        if not self.has_records:
            return joined
        records = joined[0].view([("key", record_key_dtype(self.shift)), ("value", self.dtype)]).ravel()
        starts = self.low + (np.arange(len(self.offsets) - 1) << self.shift)
        sizes = np.diff(self.offsets, axis=0).T
        return np.repeat(np.tile(starts, len(sizes)), sizes.ravel()) + records["key"], records["value"]


def record_key_dtype(shift: int) -> DType:
    return np.dtype(np.uint32 if shift <= 32 else np.int64)


def join_runs(parts: Sequence[Buckets]) -> Buckets:
    """Return the runs of all the parts, which have the same buckets."""
    parts = [part for part in parts if part.run_sizes.any()] or parts[:1]  # an empty one may be on another device
    columns = tuple(list(chain(*same)) for same in zip(*(part.columns for part in parts), strict=True))
    return parts[0]._replace(columns=columns, offsets=np.hstack([part.offsets for part in parts]))


class SortedEntries(NamedTuple):
    """Sorted entries. Duplicates may have been split off, each with the index of the entry whose position it has."""

    coords: tuple[Array, ...]
    values: Array
    duplicate_places: Array
    duplicate_values: Array
