"""Refusing a sparse array whose entries are not already sorted and distinct."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import to_host
from tensorprep.backend.coordinates import first_true
from tensorprep.engine.sources import Streamed
from tensorprep.engine.streams import numbered
from tensorprep.model.errors import DataError
from tensorprep.model.source import Block, Source


def strictly_sorted(source: Source) -> Source:
    """The same COO, CSR or CSC array, checked as it streams."""
    return Streamed(source.spec.but(canonical=True), lambda: _checked(source))


def _checked(source: Source) -> Iterator[Block]:
    flip = -1 if source.spec.layout == "csc" else 1
    previous, seen = (-1,) * source.spec.rank, 0
    for start, block in numbered(source.blocks()):
        coords = [to_host(coord) for coord in blocks.entries(block, start, source.shape).coords[::flip]]
        rising = np.zeros(len(block.data), bool)
        for coord, last in zip(coords[::-1], previous[::-1], strict=True):
            steps = np.diff(coord, prepend=last)
            rising = (steps > 0) | ((steps == 0) & rising)
        if (place := first_true(~rising)) is not None:
            position = tuple(int(coord[place]) for coord in coords[::flip])
            raise DataError(
                f"entry {seen + place}, at {position}, is out of order or repeated. coalesce would mend that."
            )
        if len(rising):
            previous, seen = tuple(int(coord[-1]) for coord in coords), seen + len(rising)
        yield block
