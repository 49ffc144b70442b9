"""`to-coo`."""

from __future__ import annotations

from tensorprep.engine.entries import as_coo
from tensorprep.engine.layouts import layout_spec
from tensorprep.model.bundle import Bundle
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.ops.base.array_op import ArrayOp, Effect
from tensorprep.ops.base.layout_op import DroppingZeros


class ToCoo(DroppingZeros, ArrayOp):
    """Store an array of any rank as coordinates and values.

    Entries keep their order and their repeats; coalesce sorts and merges them.
    """

    name = "to-coo"
    group = "Layouts"
    example = "graph.npz --key features -o out/graph.npz"

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CONVERTS

    def result(self, spec: Spec) -> Spec:
        return layout_spec(spec, "coo").but(nnz=None) if self.drop_zeros else layout_spec(spec, "coo")

    def compute(self, source: Source) -> Source:
        return self.dropped(as_coo(source))
