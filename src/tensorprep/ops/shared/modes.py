"""The most frequent value of each column."""

from __future__ import annotations

import math

import numpy as np

from tensorprep.engine.executors.factorize import factorize
from tensorprep.engine.executors.groups import Groups
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import Mapped, host_blocks, load_values
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.model.source import Positions, Source, positions_to_array
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Dense

_BYTES_PER_PAIR = 64


def find_modes(source: Source, groups: Groups | None) -> Array:
    """Return a row of modes for each group, or one for all rows. A tie goes to the least value.

    Gaps are passed over, unless there is nothing else.
    """
    shape = (1 if groups is None else groups.size, *source.shape[1:])
    width = math.prod(shape[1:])
    (codes,), distinct = factorize([flatten(to_layout(source, "dense"))])
    count = distinct.shape[0]

    def pair_with_line(block: Block, places: Positions) -> Block:
        rows, columns = np.divmod(positions_to_array(places).astype(np.int64), width)
        lines = columns if groups is None else groups.codes[rows].astype(np.int64) * width + columns
        return Dense(lines * count + block.data)

    (pair_codes,), pairs = factorize([Mapped(codes, Spec("dense", codes.shape, np.dtype(np.int64)), pair_with_line)])
    budget().require(_BYTES_PER_PAIR * (pairs.shape[0] + math.prod(shape)), f"counting {pairs.shape[0]:,} values")
    counts = np.zeros(pairs.shape[0], np.int64)
    for block in host_blocks(pair_codes):
        np.add.at(counts, block.data, 1)
    lines, values = np.divmod(load_values(pairs), count)
    if Groups(values, distinct).has_missing():
        counts[values == count - 1] = 0
    order = np.lexsort((-counts, lines))
    best = order[np.diff(lines[order], prepend=-1) > 0]  # every line has a value or a gap
    return load_values(select(distinct, values[best]), "the modes").reshape(shape)
