"""Arrays of ids, whose values are positions on another axis."""

from __future__ import annotations

import numpy as np

from tensorprep.backend.arrays import Table
from tensorprep.engine import validation
from tensorprep.engine.sources import Mapped
from tensorprep.model.source import Block, Positions, Source
from tensorprep.model.tensors import Array, Dense


def renumber_ids(source: Source, numbers: Array, key: str) -> Source:
    """Return the ids with each `i` replaced by `numbers[i]`, in their own dtype where that holds them all."""
    dtype = np.promote_types(source.spec.dtype, np.min_scalar_type(-len(numbers) - 1))
    table = Table(numbers.astype(dtype))

    def renumber(block: Block, _: Positions) -> Block:
        return Dense(table.beside(block.data)[validation.ids(block.data, len(numbers), f"'{key}'")])

    return Mapped(source, source.spec.but(dtype=dtype), renumber)
