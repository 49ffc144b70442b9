"""`coalesce`."""

from __future__ import annotations

from tensorprep.engine.entries import canonical
from tensorprep.model.bundle import Bundle
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.ops.base.array_op import ArrayOp, Effect
from tensorprep.ops.base.layout_op import DroppingZeros, Merging


class Coalesce(Merging, DroppingZeros, ArrayOp):
    """Sort a sparse array's entries and merge those at one position.

    The layout stays.
    """

    name = "coalesce"
    group = "Layouts"
    example = "ratings.npz --duplicates max -o out/ratings.npz"

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CONVERTS

    def result(self, spec: Spec) -> Spec:
        self.merger(spec)
        return spec.but(nnz=None)

    def compute(self, source: Source) -> Source:
        return self.dropped(canonical(source, self.merger(source.spec)))
