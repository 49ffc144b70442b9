"""Arithmetic on ascending positions, whether a range or an array."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorprep.model.source import Positions, as_array


class Window(NamedTuple):
    start: int
    stop: int
    wanted: Positions
    """Counted from `start`."""


def ascends(positions: Positions) -> bool:
    if isinstance(positions, range):
        return positions.step > 0 or len(positions) < 2
    return bool((positions[1:] > positions[:-1]).all())


def count_below(positions: Positions, bound: int) -> int:
    return bisect_left(positions, bound) if isinstance(positions, range) else int(positions.searchsorted(bound))


def between(positions: Positions, start: int, stop: int) -> Positions:
    """The positions from `start` to `stop`, counted from `start`."""
    inside = positions[count_below(positions, start) : count_below(positions, stop)]
    if not len(inside):
        return range(0)
    first, last = int(inside[0]) - start, int(inside[-1]) - start
    if last - first + 1 == len(inside):
        return range(first, last + 1)
    return range(first, last + 1, inside.step) if isinstance(inside, range) else inside - start


def compose(outer: Positions, inner: Positions) -> Positions:
    """`outer[inner]`, for an ascending `inner`."""
    if isinstance(inner, range):
        return outer[inner.start : inner.stop : inner.step] if len(inner) > 1 else outer[inner.start :][: len(inner)]
    return inner * outer.step + outer.start if isinstance(outer, range) else outer[inner]


def distinct(positions: Positions, size: int) -> Positions:
    """The positions in ascending order, once each."""
    if isinstance(positions, range):
        return positions if positions.step > 0 else positions[::-1]
    if size > 8 * len(positions):
        return np.unique(positions)
    present = np.zeros(size, bool)
    present[positions] = True
    return range(size) if present.all() else np.flatnonzero(present)


def windows(positions: Positions, size: int, most: int, gap: int) -> Iterator[Window]:
    """Stretches of at most `most` rows that cover the positions, reading through gaps of up to `gap` rows."""
    for first, last in _runs(positions, gap):
        # Reading through to the ends lets a checksum be verified.
        first, last = 0 if first < gap else first, size if size - last < gap else last
        for start in range(first, last, most):
            stop = min(start + most, last)
            yield Window(start, stop, between(positions, start, stop))


def _runs(positions: Positions, gap: int) -> Iterator[tuple[int, int]]:
    if not len(positions):
        return
    if isinstance(positions, range) and positions.step <= gap:
        breaks = []
    else:
        breaks = (np.flatnonzero(np.diff(as_array(positions)) > gap) + 1).tolist()
    for first, end in pairwise([0, *breaks, len(positions)]):
        yield int(positions[first]), int(positions[end - 1]) + 1


def even_cuts(offsets: np.ndarray[tuple[int], np.dtype[np.int64]], most: int) -> list[int]:
    """Where to cut rows that start at `offsets`, so that a piece is one row or at most `most` values and rows."""
    costs, cuts = offsets + np.arange(len(offsets)), [0]
    while cuts[-1] < len(offsets) - 1:
        cuts.append(max(cuts[-1] + 1, int(costs.searchsorted(costs[cuts[-1]] + most, side="right")) - 1))
    return cuts
