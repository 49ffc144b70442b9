"""Primitives over coordinates: flat positions, bounds, and finding them in a selection."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorprep.backend import fused, native
from tensorprep.backend.arrays import array_module
from tensorprep.backend.masks import any_true, first_true
from tensorprep.backend.segments import gather_segments, offsets_from_counts, segment_ids
from tensorprep.backend.sorting import indptr_from_sorted, stable_order
from tensorprep.model.dtypes import index_dtype
from tensorprep.model.source import Positions
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array

_SMALL_AXIS = 1 << 20


def ravel(coords: Sequence[Array], shape: Shape) -> Array:
    flat = coords[0].astype(np.int64)
    for coord, size in zip(coords[1:], shape[1:], strict=True):
        flat *= size
        flat += coord
    return flat


def unravel(flat: Array, shape: Shape) -> tuple[Array, ...]:
    dtype, coords = index_dtype(*shape), []
    for size in shape[:0:-1]:
        # Division by a scalar is vectorised and the remainder is not.
        above = flat // max(size, 1)
        coords.append((flat - above * size).astype(dtype))
        flat = above
    return (flat.astype(dtype), *reversed(coords))


def reshape_coords(coords: Sequence[Array], old: Shape, new: Shape) -> tuple[Array, ...]:
    """Return the coordinates in `new` that have the same row-major positions."""
    if native.supports_indices(*coords):
        return native.reshape(coords, old, new)
    if fused.supports_reshape(coords, new):
        return fused.reshape(coords, old, new)
    return unravel(ravel(coords, old), new)


def first_out_of_bounds(ids: Array, size: int) -> int | None:
    """Return the place of the first id that is not in `range(size)`."""
    if not ids.size:
        return None
    if fused.supports_indices(ids):
        return fused.first_out_of_bounds(ids, size)
    # Seen as unsigned, a negative id is huge, so one pass checks both ends.
    is_unaligned = native.supports_indices(ids) and not ids.flags.aligned  # as in an npz, which NumPy would copy
    most = native.unsigned_max(ids) if is_unaligned else int(ids.view(f"u{ids.itemsize}").max())
    if most < min(size, int(np.iinfo(ids.dtype).max)):
        return None
    return first_true((ids < 0) | (ids >= size))


def isin_sorted(ids: Array, ascending: Array) -> Array:
    """Return a mask of the ids that `ascending` holds."""
    xp = array_module(ids)
    if not len(ascending):
        return xp.zeros(len(ids), bool)
    return ascending[xp.minimum(xp.searchsorted(ascending, ids), len(ascending) - 1)] == ids


class Locator:
    """Finds where coordinates on an axis of `size` land when `positions` are selected from it."""

    def __init__(self, positions: Positions, size: int) -> None:
        self._positions = positions
        if isinstance(positions, range):
            return
        self._order = stable_order(positions)
        self._sorted = positions[self._order]
        self._repeats = any_true(self._sorted[1:] == self._sorted[:-1])
        self._table = (
            indptr_from_sorted(self._sorted, 0, size) if size <= max(_SMALL_AXIS, 2 * len(positions)) else None
        )

    def locate(self, coords: Array) -> tuple[Array, Array]:
        """Return the places of the selected coordinates, once for each time selected, and their new values."""
        xp = array_module(coords)
        if isinstance(self._positions, range):
            return _locate_in_range(self._positions, coords.astype(np.int64))
        if self._table is None:
            starts, stops = (xp.searchsorted(self._sorted, coords, side=side) for side in ("left", "right"))
        else:
            starts, stops = self._table[coords], self._table[1:][coords]
        if not self._repeats:
            found = xp.flatnonzero(stops > starts)
            return found, self._order[starts[found]]
        offsets = offsets_from_counts(stops - starts)
        return segment_ids(offsets), gather_segments(self._order, starts, offsets)


def _locate_in_range(positions: range, coords: Array) -> tuple[Array, Array]:
    distance, step = coords - positions.start, positions.step
    places = distance if step == 1 else distance // step
    inside = (places >= 0) & (places < len(positions))
    if step != 1:
        inside &= places * step == distance
    found = array_module(coords).flatnonzero(inside)
    return found, places[found]
