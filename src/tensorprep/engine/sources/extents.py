"""Where an array's values lie in a file, so that any of them can be read straight into their place."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from tensorprep.backend.segments import offsets_from_counts, segment_ids
from tensorprep.model.dtypes import DType, to_native_order
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array


class RangeFile(Protocol):
    def read_ranges(self, array: Array, offsets: Array, lengths: Array) -> None:
        """Fill a contiguous array with these ranges of bytes, which may come in any order."""

    def prefetch_ranges(self, offsets: Array, lengths: Array) -> None:
        """Say that these ranges of bytes will soon be read."""


class Extents(NamedTuple):
    """Values in row-major order, as consecutive pieces that each lie somewhere in a file."""

    file: RangeFile
    dtype: DType
    """As stored, in either byte order."""
    starts: Array
    """Where each piece starts among the values' bytes."""
    offsets: Array
    """Where it lies in the file."""

    @classmethod
    def contiguous(cls, file: RangeFile, dtype: DType, offset: int) -> Extents:
        return cls(file, dtype, np.zeros(1, np.int64), np.array([offset], np.int64))

    def gather(self, firsts: Array, counts: Array, shape: Shape | None = None) -> Array:
        """Return `counts` values from each of `firsts`, end to end, as a vector or in `shape`."""
        values = np.empty(shape or int(counts.sum()), self.dtype)
        if values.size:
            self.file.read_ranges(values, *self.find_ranges(firsts, counts))
        return values.astype(to_native_order(self.dtype), copy=False)

    def prefetch(self, firsts: Array, counts: Array) -> None:
        if counts.any():
            self.file.prefetch_ranges(*self.find_ranges(firsts, counts))

    def find_ranges(self, firsts: Array, counts: Array) -> tuple[Array, Array]:
        """Return the offsets and lengths in the file of those values."""
        begins, lengths = firsts * self.dtype.itemsize, counts * self.dtype.itemsize
        if len(self.starts) == 1:
            return begins + self.offsets[0], lengths
        ends, pieces = begins + lengths, self.starts.searchsorted(begins, side="right") - 1
        crossing = np.flatnonzero(ends > self.starts.take(pieces + 1, mode="clip"))
        crossing = crossing[pieces[crossing] + 1 < len(self.starts)]
        if len(crossing):
            crossed = np.ones_like(pieces)
            crossed[crossing] = self.starts.searchsorted(ends[crossing]) - pieces[crossing]
            bounds = offsets_from_counts(crossed)
            owners = segment_ids(bounds)
            pieces = (pieces - bounds[:-1])[owners] + np.arange(len(owners))
            begins = np.maximum(begins[owners], self.starts[pieces])
            stops = np.roll(begins, -1)
            stops[bounds[1:] - 1] = ends
            lengths = stops - begins
        return self.offsets[pieces] + begins - self.starts[pieces], lengths
