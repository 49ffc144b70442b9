"""`retain`."""

from __future__ import annotations

import numpy as np

from tensorprep.backend.arrays import beside
from tensorprep.backend.coordinates import among
from tensorprep.engine.filters import entries_at
from tensorprep.engine.sources import Mapped
from tensorprep.model.bundle import Bundle
from tensorprep.model.source import Positions, Source, as_array
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Dense
from tensorprep.ops.base.array_op import ArrayOp, Effect
from tensorprep.ops.base.kinds import ARRAY
from tensorprep.ops.base.op import param
from tensorprep.ops.base.operands import read_index, require_index


class Retain(ArrayOp):
    """Keep the shape, and set all but the given rows to zero.

    A sparse array stores nothing for the other rows, nor for a given row that it lacked.
    """

    name = "retain"
    group = "Construction"
    example = "ratings.npz --rows 0,2,5 -o out/ratings.npz"

    rows: Source = param(ARRAY, "The rows to keep, in any order.", main=True)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CHANGES

    def result(self, spec: Spec) -> Spec:
        spec.require_numbers()
        spec.axis(0)
        require_index(self.rows.spec, "--rows")
        return spec.but(nnz=None)

    def compute(self, source: Source) -> Source:
        kept = np.unique(read_index(self.rows, source.shape[0], "--rows"))
        if source.spec.sparse:
            return entries_at(source, kept, 0)

        def clear(block: Dense, rows: Positions) -> Dense:
            values = block.data.copy()
            values[beside(np.flatnonzero(~among(as_array(rows), kept)), values)] = 0
            return Dense(values)

        return Mapped(source, source.spec, clear)
