"""An array's values with their positions, the same whatever its layout."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorprep.engine.executors.entries import DuplicateMerger, to_canonical, to_coo
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.select import select
from tensorprep.engine.sources.basic import host_blocks, load_values
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.streams import with_offsets
from tensorprep.model.source import Source, all_as
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Block, Compressed, Coo, Dense
from tensorprep.model.text import ERRORS, MISSING


class Cells(NamedTuple):
    block: Block
    start: int
    """The rows before the block. A dense block is flat, so for that, the values."""
    shape: Shape
    """Of the whole array."""

    @property
    def values(self) -> Array:
        return self.block.data.ravel()

    def position(self, place: int) -> Shape:
        """Return where `values[place]` stands in the whole array."""
        block = self.block
        if isinstance(block, Coo):
            return tuple(int(coord[place]) for coord in block.coords)
        if isinstance(block, Compressed):
            line = self.start + int(np.searchsorted(block.indptr, place, side="right")) - 1
            return (line, int(block.indices[place]))[:: -1 if block.major else 1]
        if isinstance(block, Dense):
            return tuple(map(int, np.unravel_index(self.start + place, self.shape)))
        row, *others = map(int, np.unravel_index(place, block.data.shape))
        return (int(block.indices[row]), *others)


def read_cells(source: Source) -> Iterator[Cells]:
    """Yield each position at most once, with duplicates summed. Positions that a sparse array leaves out are zero."""
    distinct = to_canonical(source, DuplicateMerger(announce=False)) if source.spec.sparse else flatten(source)
    return (Cells(block, start, source.shape) for start, block in with_offsets(host_blocks(distinct)))


def format_position(position: Shape) -> str:
    return f"[{', '.join(map(str, position))}]"


def format_value(value: np.generic | str) -> str:
    """Return numbers with just the digits that tell them apart, and text in quotes."""
    if isinstance(value, bytes):
        value = value.decode(errors=ERRORS)
    if isinstance(value, str) and value is not MISSING:
        return repr(str(value))
    return str(value)


def read_corner(source: Source, rows: int, columns: int) -> Array:
    """Return dense values from the start of the last two axes, at position 0 of the others."""
    rank = source.spec.rank
    limits = [*[1] * (rank - 2), rows, columns][:rank]
    # The major axis goes first, so that its selection reaches the reader.
    for axis in sorted(range(rank), key=lambda axis: axis != source.spec.major):
        source = select(source, range(min(limits[axis], source.shape[axis])), axis)
    return load_values(to_layout(source, "dense", DuplicateMerger(announce=False)), "the corner")


def leading_entries(source: Source) -> Iterator[tuple[Shape, Array]]:
    """Yield positions and values in the order stored. In a dense array, zeros are not entries."""
    for block in all_as(Coo, host_blocks(to_coo(source))):
        for place, value in enumerate(block.data):
            yield tuple(int(coord[place]) for coord in block.coords), value
