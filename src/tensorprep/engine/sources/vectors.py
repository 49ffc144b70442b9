"""A vector that is held in one piece, as a table's columns are while it is filtered or sorted."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from tensorprep.backend.blocks import take_along
from tensorprep.engine.runtime.context import budget, ordered_map, runtime
from tensorprep.engine.sources.positions import positions_in_range
from tensorprep.engine.sources.streams import block_spans, with_offsets
from tensorprep.model.bitmap import Bitmap
from tensorprep.model.dtypes import FLOAT32, FLOAT64
from tensorprep.model.source import Positions, ReadCost, Source, Unmade
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Dense

_NARROWER = {np.dtype(np.int64): np.dtype(np.int32), FLOAT64: FLOAT32}
_TASK_ITEMS = 1 << 18
"""A table's columns are read side by side, each with some blocks in flight."""


class HeldVector(Source):
    """Holds 64-bit numbers in 32 bits if that changes none, as fresh memory can take longer than the work on it."""

    def __init__(self, spec: Spec, stream: Iterable[Block]) -> None:
        self.spec, self.cost = spec, ReadCost.of_held(spec)
        self.values = _load_narrow(spec, stream)
        """In the narrower dtype, if there is one."""

    @classmethod
    def try_hold(cls, spec: Spec, stream: Iterable[Block]) -> HeldVector | None:
        """Return None, and leave the stream unread, unless it is of numbers on the host and small beside the budget."""
        is_vector = spec.dense and spec.rank == 1 and spec.numeric and not runtime().device.gpu
        nbytes = spec.nbytes or 0
        if not (is_vector and budget().has_room(4 * nbytes) and budget().try_hold(nbytes)):
            return None
        unused = nbytes
        try:
            held = cls(spec, stream)
            unused -= held.values.nbytes
        finally:
            budget().release(unused)
        weakref.finalize(held.values, budget().release, held.values.nbytes)
        return held

    def blocks(self) -> Iterator[Block]:
        return self.blocks_at(range(len(self.values)))

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        """The positions may come in any order."""
        return ordered_map(lambda unmade: unmade.make(), self.unmade_blocks(positions, budget().block_items))

    def unmade_blocks(self, positions: Positions, items: int) -> Iterator[Unmade]:
        for start, stop in block_spans(len(positions), min(items, _TASK_ITEMS)):
            yield Unmade(stop - start, partial(self._take, positions, start, stop))

    def _take(self, positions: Positions, start: int, stop: int) -> Block:
        if isinstance(positions, Bitmap):
            first, end = int(positions[start]), int(positions[stop - 1]) + 1
            values = take_along(self.values[first:end], positions_in_range(positions, first, end))
        else:
            values = take_along(self.values, positions[start:stop])
        return Dense(values.astype(self.spec.dtype, copy=False))


def _load_narrow(spec: Spec, stream: Iterable[Block]) -> Array:
    values = np.empty(spec.sizes, _NARROWER.get(spec.dtype, spec.dtype))
    for start, block in with_offsets(stream):
        span = slice(start, start + len(block.data))
        with np.errstate(all="ignore"):
            values[span] = block.data
        if values.dtype != spec.dtype and not np.array_equal(values[span], block.data):
            narrow, values = values, np.empty(spec.sizes, spec.dtype)
            values[:start], values[span] = narrow[:start], block.data
            del narrow
    return values
