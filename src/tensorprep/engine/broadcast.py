"""Bringing one number for each line, such as its sum, to each of the line's values."""

from __future__ import annotations

from tensorprep.backend import blocks
from tensorprep.backend.arrays import module_of, positions_beside
from tensorprep.backend.segments import spread
from tensorprep.model.source import Block, Positions
from tensorprep.model.tensors import Array, Compressed, Dense, RowSparse


def from_block(totals: Array, block: Block, axis: int) -> Array:
    """The totals along `axis` of this block alone, in a shape that broadcasts against its values."""
    return (
        spread(totals, block.indptr) if isinstance(block, Compressed) else module_of(totals).expand_dims(totals, axis)
    )


def from_whole(totals: Array, block: Block, rows: Positions, axis: int) -> Array:
    """The same, for the totals of the whole array. `rows` are the block's positions in it."""
    if isinstance(block, Dense | RowSparse):
        if axis:
            totals = totals[block.indices if isinstance(block, RowSparse) else positions_beside(rows, totals)]
        return module_of(totals).expand_dims(totals, axis)
    coords = blocks.coordinates(block, rows)
    return totals[coords[:axis] + coords[axis + 1 :]] if len(coords) > 1 else totals
