"""Text as Arrow keeps it: the UTF-8 bytes end to end, and where each item starts. No item is a Python object."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tensorprep.backend.segments import gather_segments, offsets_from_counts
from tensorprep.model.tensors import Array
from tensorprep.model.text import MISSING, text_array

MISSING_BYTES = b"\xff"
"""Stands for `MISSING`. No text encodes to it, and it sorts last."""


@dataclass(frozen=True, eq=False, repr=False)
class Utf8:
    """Texts as their bytes laid end to end, as in Arrow."""

    offsets: Array
    """int32 or int64, starting at 0."""
    data: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @classmethod
    def from_items(cls, items: Sequence[bytes]) -> Utf8:
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        return cls(offsets_from_counts(lengths), np.frombuffer(b"".join(items), np.uint8))

    @classmethod
    def from_text(cls, values: Array) -> Utf8:
        """Encode an array of `str`, flattened."""
        items = values.ravel().tolist()
        return cls.from_items(
            [MISSING_BYTES if item is MISSING else item.encode("utf-8", "surrogatepass") for item in items]
        )

    def to_items(self) -> list[bytes]:
        data = self.data.tobytes()
        return [data[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def to_text(self) -> Array:
        items = self.to_items()
        return text_array(
            [MISSING if item == MISSING_BYTES else item.decode("utf-8", "surrogatepass") for item in items]
        )

    def has_missing(self) -> bool:
        return bool((self.data == MISSING_BYTES[0]).any())

    def lengths(self) -> Array:
        """Return the characters in each item."""
        continuations = np.flatnonzero((self.data & 0xC0) == 0x80)
        return np.diff(self.offsets - continuations.searchsorted(self.offsets))

    def to_fixed_width(self, width: int) -> Array:
        """Return the items as NumPy strings of `width` characters. None may be longer, or missing."""
        utf32 = self.data.tobytes().decode("utf-8", "surrogatepass").encode("utf-32-le", "surrogatepass")
        padded = np.zeros((len(self), width), np.uint32)
        padded[np.arange(width) < self.lengths()[:, None]] = np.frombuffer(utf32, "<u4")
        return padded.view((np.str_, width)).ravel()

    def take(self, positions: Array) -> Utf8:
        starts = self.offsets[positions]
        offsets = offsets_from_counts(self.offsets[positions + 1] - starts)
        return Utf8(offsets, gather_segments(self.data, starts, offsets))
