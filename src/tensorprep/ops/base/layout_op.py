"""What the ops that change or tidy a layout share."""

from __future__ import annotations

from typing import ClassVar, Self

from tensorprep.backend.duplicates import POLICIES
from tensorprep.engine.entries import Merger
from tensorprep.engine.filters import without_zeros
from tensorprep.engine.layouts import layout_spec, to_layout
from tensorprep.engine.runtime import runtime
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Layout, Spec
from tensorprep.ops.base.array_op import ArrayOp, Effect
from tensorprep.ops.base.graph_op import EDGE_KEYS
from tensorprep.ops.base.kinds import FLAG, choice
from tensorprep.ops.base.op import Op, param


class Merging(Op):
    duplicates: str = param(choice(*POLICIES), "What to do with entries at one position.", "sum")

    def merger(self, spec: Spec) -> Merger:
        if self.duplicates in ("min", "max") and spec.dtype.kind == "c":
            raise UsageError(f"complex numbers have no {self.duplicates}. Choose another --duplicates.")
        return Merger(self.duplicates)


class DroppingZeros(Op):
    drop_zeros: bool = param(FLAG, "Leave out stored zeros.", False)

    def dropped(self, source: Source) -> Source:
        return without_zeros(source) if self.drop_zeros and source.spec.sparse else source


class LayoutOp(Merging, ArrayOp):
    group = "Layouts"
    layout: ClassVar[Layout]

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CONVERTS

    def result(self, spec: Spec) -> Spec:
        self.merger(spec)
        return layout_spec(spec, self.layout)

    def compute(self, source: Source) -> Source:
        return to_layout(source, self.layout, self.merger(source.spec))


class SparseLayoutOp(DroppingZeros, LayoutOp):
    def for_array(self, bundle: Bundle, key: str) -> Self:
        spec = bundle.arrays[key].spec
        if key in EDGE_KEYS and not spec.sparse and 2 in spec.shape:
            runtime().note("this stores the edge list itself as a matrix. For the graph, use from-edges first.")
        return self

    def compute(self, source: Source) -> Source:
        return self.dropped(super().compute(source))
