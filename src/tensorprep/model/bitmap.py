"""Ascending positions on a long axis, held as one bit for each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

PAGE_BITS = 512
"""The positions before each page are counted, so that finding one takes no pass over all the bits."""
LISTED_BITS = 1 << 18
"""So many bits are unpacked at a time."""


class Bitmap:
    """Reads like the int64 array of its positions, which would take up to 64 times the memory."""

    def __init__(self, masks: Iterable[Any], size: int) -> None:
        """The masks cover an axis of this size, in turn. The length of each but the last is a multiple of 8."""
        self.size = size
        self.bits = np.zeros((size // PAGE_BITS + 1) * PAGE_BITS // 8, np.uint8)
        filled = 0
        for bits in (np.packbits(mask, bitorder="little") for mask in masks):
            self.bits[filled : filled + len(bits)] = bits
            filled += len(bits)
        counts = np.bitwise_count(self.bits.view(np.uint64)).reshape(-1, PAGE_BITS // 64).sum(axis=1, dtype=np.int64)
        self._before_page = np.concatenate([[0], counts.cumsum()])

    def __len__(self) -> int:
        return int(self._before_page[-1])

    def __getitem__(self, places: int | slice) -> Any:
        """Return one position, or the array of an ascending slice."""
        if not isinstance(places, slice):
            place = range(len(self))[places]
            return self[place : place + 1][0]
        start, stop, step = places.indices(len(self))
        first_page = int(self._before_page.searchsorted(start, side="right")) - 1
        end_page = int(self._before_page.searchsorted(stop))
        end, skipped = end_page * PAGE_BITS, self._before_page[first_page]
        pieces = [
            np.flatnonzero(self.mask(first, min(first + LISTED_BITS, end))) + first
            for first in range(first_page * PAGE_BITS, end, LISTED_BITS)
        ]
        return np.concatenate([np.zeros(0, np.int64), *pieces])[start - skipped : stop - skipped : step]

    def __iter__(self) -> Iterator[int]:
        for start in range(0, len(self), PAGE_BITS):
            yield from self[start : start + PAGE_BITS].tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self[:]

    def searchsorted(self, bound: int) -> int:
        """Return how many positions are below `bound`."""
        page = min(bound, self.size) // PAGE_BITS
        return int(self._before_page[page] + np.count_nonzero(self.mask(page * PAGE_BITS, bound)))

    def mask(self, start: int, stop: int) -> Any:
        """Return whether each of these positions is set, as far as the axis reaches."""
        stop = min(stop, self.size)
        bits = np.unpackbits(self.bits[start // 8 : -(-stop // 8)], bitorder="little").view(bool)
        return bits[start % 8 :][: max(stop - start, 0)]
