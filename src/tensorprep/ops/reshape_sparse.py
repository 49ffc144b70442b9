"""`reshape-sparse`."""

from __future__ import annotations

from tensorprep.engine.entries import as_coo
from tensorprep.engine.layouts import layout_spec
from tensorprep.engine.reshape import reshape
from tensorprep.model.bundle import AxisLabels, Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.indexing import labels_after_reshape, resolve_reshape
from tensorprep.model.source import Source
from tensorprep.model.spec import PartialShape, Spec
from tensorprep.ops.base.array_op import ArrayOp, Effect
from tensorprep.ops.base.kinds import NEW_SHAPE
from tensorprep.ops.base.op import param


class ReshapeSparse(ArrayOp):
    """Give an array another shape, as COO, exact in 64 bits.

    Each entry keeps its row-major position. Entry order, repeats and values are untouched.
    """

    name = "reshape-sparse"
    group = "Shape and type"
    example = "ratings.npz --shape 2,3,-1 -o out/ratings.npz"

    shape: PartialShape = param(
        NEW_SHAPE, "The new shape. One size may be -1, and keep is that axis's old size.", main=True
    )

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CONVERTS

    def result(self, spec: Spec) -> Spec:
        if not self.shape:
            raise UsageError("a sparse array needs at least one axis.")
        return layout_spec(spec, "coo").but(shape=resolve_reshape(spec.shape, self.shape))

    def compute(self, source: Source) -> Source:
        return reshape(as_coo(source), self.result(source.spec).sizes)

    def result_labels(self, labels: AxisLabels, spec: Spec, result: Spec) -> AxisLabels:
        return labels_after_reshape(labels, spec.shape, result.shape)
