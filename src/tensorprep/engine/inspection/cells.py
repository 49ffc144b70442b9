"""An array's values with their positions, the same whatever its layout."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.engine.entries import Merger, canonical
from tensorprep.engine.sources import host_blocks
from tensorprep.engine.streams import numbered
from tensorprep.model.source import Block, Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Compressed, Coo, RowSparse


class Cells(NamedTuple):
    block: Block
    start: int
    """The rows before the block."""

    @property
    def values(self) -> Array:
        return self.block.data.ravel()

    def position(self, place: int) -> Shape:
        """Where `values[place]` stands in the whole array."""
        block = self.block
        if isinstance(block, Coo):
            return tuple(int(coord[place]) for coord in block.coords)
        if isinstance(block, Compressed):
            line = self.start + int(np.searchsorted(block.indptr, place, side="right")) - 1
            return (line, int(block.indices[place]))[:: -1 if block.major else 1]
        if not block.data.shape:
            return ()
        row, *others = map(int, np.unravel_index(place, block.data.shape))
        return (int(block.indices[row]) if isinstance(block, RowSparse) else self.start + row, *others)


def stored_cells(source: Source) -> Iterator[Cells]:
    """As they lie: in any order, and perhaps with repeats."""
    return (Cells(block, start) for start, block in numbered(host_blocks(source)))


def cells(source: Source) -> Iterator[Cells]:
    """Each position at most once, with repeats added up. Positions that a sparse array leaves out are zero."""
    return stored_cells(canonical(source, Merger(announce=False)))


def stored_entries(source: Source) -> Iterator[Coo]:
    return (blocks.entries(each.block, each.start, source.shape) for each in stored_cells(source))


def position_text(position: Shape) -> str:
    return f"[{', '.join(map(str, position))}]"


def value_text(value: np.generic) -> str:
    """Numbers with just the digits that tell them apart."""
    if isinstance(value, np.str_ | np.bytes_):
        return repr(as_text(np.array(value)).item())
    return str(value)


def as_text(values: Array) -> Array:
    return np.strings.decode(values, "utf-8", "surrogateescape") if values.dtype.kind == "S" else values
