"""An array's values with their positions, the same whatever its layout."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorprep.engine.executors.entries import DuplicateMerger, to_canonical, to_coo
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.select import select
from tensorprep.engine.sources.basic import Streamed, host_blocks, load_values
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.streams import with_offsets
from tensorprep.model.dtypes import VALID, VALUE, is_masked, masked_dtype
from tensorprep.model.missing import missing_mask, null_mask, with_missing
from tensorprep.model.source import Source, all_as
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Block, Compressed, Coo, Dense, Ragged, RowSparse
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
        assert isinstance(block, RowSparse)
        row, *others = map(int, np.unravel_index(place, block.data.shape))
        return (int(block.indices[row]), *others)


def read_cells(source: Source) -> Iterator[Cells]:
    """Yield each position at most once, with duplicates summed. Positions that a sparse array leaves out are zero."""
    distinct = to_canonical(source, DuplicateMerger(announce=False)) if source.spec.sparse else flatten(source)
    return (Cells(block, start, source.shape) for start, block in with_offsets(host_blocks(distinct)))


def split_gaps(values: Array) -> tuple[Array, Array]:
    """Return the values in their plain dtype, and a mask of those that are missing or NaN."""
    return values[VALUE] if is_masked(values.dtype) else values, missing_mask(values)


def list_lengths(lists: Source) -> Source:
    """Return the length of each list, which is missing where the list is."""

    def measure() -> Iterator[Block]:
        for block in all_as(Ragged, lists.blocks()):
            yield Dense(with_missing(np.diff(block.indptr).astype(np.int64), ~block.valid_mask()))

    return Streamed(Spec("dense", lists.shape, masked_dtype(np.dtype(np.int64))), measure)


def locate_element(lists: Source, number: int) -> Shape:
    """Return the row of an element that is counted through all the lists, and its position in that row."""
    for start, block in with_offsets(lists.blocks()):
        assert isinstance(block, Ragged)
        if number < len(block.data):
            row = int(np.searchsorted(block.indptr, number, side="right")) - 1
            return start + row, number - int(block.indptr[row])
        number -= len(block.data)
    raise IndexError(number)


def format_position(position: Shape) -> str:
    return f"[{', '.join(map(str, position))}]"


def format_value(value: Array, *, nullable: bool = False) -> str:
    """Return numbers with just the digits that tell them apart, text in quotes, and a gap as `<NA>` or `NaT`."""
    if isinstance(value, np.void) and is_masked(value.dtype):
        return str(value[VALUE]) if value[VALID] else str(MISSING)
    if nullable and isinstance(value, np.floating) and null_mask(np.asarray(value)):
        return str(MISSING)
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


def read_leading_lists(lists: Source, rows: int, elements: int) -> Iterator[Array | None]:
    """Yield the start of each of the first lists, or None for one that is missing."""
    for block in all_as(Ragged, select(lists, range(min(rows, lists.shape[0])), 0).blocks()):
        for (start, stop), valid in zip(pairwise(block.indptr), block.valid_mask(), strict=True):
            yield block.data[start:stop][:elements] if valid else None


def leading_entries(source: Source) -> Iterator[tuple[Shape, Array]]:
    """Yield positions and values in the order stored. In a dense array, zeros are not entries."""
    for block in all_as(Coo, host_blocks(to_coo(source))):
        for place, value in enumerate(block.data):
            yield tuple(int(coord[place]) for coord in block.coords), value
