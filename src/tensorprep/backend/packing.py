"""Primitives that put documents of tokens into rows, on the host."""

from __future__ import annotations

from bisect import bisect_left, insort

import numpy as np

from tensorprep.backend import native
from tensorprep.backend.segments import gather_segments, offsets_from_counts
from tensorprep.model.tensors import Array


def append_to_segments(values: Array, offsets: Array, item: Array, chosen: Array) -> Array:
    """Return the values with `item` after each segment that the mask chooses. `np.insert` takes ten times as long."""
    longer = offsets + offsets_from_counts(chosen)
    result = gather_segments(np.append(values, item), offsets[:-1], longer)
    result[longer[1:][chosen] - 1] = item
    return result


def fit_best(lengths: Array, size: int) -> Array:
    """Return a row for each piece in turn: the one with the least room that holds it, the earliest of equals."""
    if native.supports(lengths):
        return native.fit_best(lengths, size)
    rows, used = [], 0
    open_rows: list[tuple[int, int]] = []
    for length in lengths.tolist():
        best = bisect_left(open_rows, (length, 0))
        room, row = open_rows.pop(best) if best < len(open_rows) else (size, used)
        used = max(used, row + 1)
        if room > length:
            insort(open_rows, (room - length, row))
        rows.append(row)
    return np.array(rows, np.int64)
