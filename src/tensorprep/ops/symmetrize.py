"""`symmetrize`."""

from __future__ import annotations

from tensorprep.engine.cache import rereadable
from tensorprep.engine.entries import Merger, as_coo, canonical
from tensorprep.engine.filters import overlaid, without_zeros
from tensorprep.engine.layouts import to_layout
from tensorprep.engine.transpose import transpose
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.ops.base.array_op import ArrayOp, Effect
from tensorprep.ops.base.graph_op import GraphOp, require_square
from tensorprep.ops.base.kinds import choice
from tensorprep.ops.base.op import param


class Symmetrize(GraphOp, ArrayOp):
    """Give every edge its reverse.

    With max, an edge that runs both ways keeps the larger weight. With sum, the result is A + A.T.
    A stored zero is no edge.
    """

    name = "symmetrize"
    example = "adjacency.npz -o out/adjacency.npz"

    combine: str = param(choice("max", "sum"), "How the two directions' weights combine.", "max", main=True)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CHANGES

    def result(self, spec: Spec) -> Spec:
        require_square(spec)
        if self.combine == "max" and spec.dtype.kind == "c":
            raise UsageError("complex numbers have no max. Use --combine sum.")
        return spec.but(nnz=None)

    def compute(self, source: Source) -> Source:
        edges = without_zeros(as_coo(rereadable(canonical(source))))
        both_ways, merger = overlaid([edges, transpose(edges, (1, 0))]), Merger(self.combine, announce=False)
        return (
            canonical(both_ways, merger)
            if source.spec.layout == "coo"
            else to_layout(both_ways, source.spec.layout, merger)
        )
