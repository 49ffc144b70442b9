"""The first few values of an array, read without the rest where its layout allows."""

from __future__ import annotations

from collections.abc import Iterator

from tensorprep.engine.entries import Merger
from tensorprep.engine.inspection.cells import stored_entries
from tensorprep.engine.layouts import to_layout
from tensorprep.engine.select import select
from tensorprep.engine.sources import load_values
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array


def corner(source: Source, rows: int, columns: int) -> Array:
    """Dense values from the start of the last two axes, at position 0 of the others."""
    rank = source.spec.rank
    limits = [*[1] * (rank - 2), rows, columns][:rank]
    # The major axis goes first, so that its selection reaches the reader.
    for axis in sorted(range(rank), key=lambda axis: axis != source.spec.major):
        source = select(source, range(min(limits[axis], source.shape[axis])), axis)
    return load_values(to_layout(source, "dense", Merger(announce=False)), "the corner")


def leading_entries(source: Source) -> Iterator[tuple[Shape, Array]]:
    """Positions and values in the order stored. In a dense array, zeros are not entries."""
    for block in stored_entries(source):
        for place, value in enumerate(block.data):
            yield tuple(int(coord[place]) for coord in block.coords), value
