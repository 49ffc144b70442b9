"""`reshape`."""

from __future__ import annotations

from tensorprep.engine.layouts import layout_spec, restored, to_layout
from tensorprep.engine.reshape import reshape
from tensorprep.model.bundle import AxisLabels, Bundle
from tensorprep.model.indexing import labels_after_reshape, resolve_reshape
from tensorprep.model.source import Source
from tensorprep.model.spec import PartialShape, Spec
from tensorprep.ops.base.array_op import ArrayOp, Effect
from tensorprep.ops.base.kinds import NEW_SHAPE
from tensorprep.ops.base.op import param


class Reshape(ArrayOp):
    """Give an array another shape, in row-major order.

    The layout stays where it can hold the result. Otherwise a sparse array becomes COO.
    """

    name = "reshape"
    group = "Shape and type"
    example = "images.npz --key images --shape -1,64 -o out/flat.npz"

    shape: PartialShape = param(
        NEW_SHAPE, "The new shape. One size may be -1, and keep is that axis's old size.", main=True
    )

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.MOVES

    def result(self, spec: Spec) -> Spec:
        shape = resolve_reshape(spec.shape, self.shape)
        if not spec.sparse or not shape:
            return Spec("dense", shape, spec.dtype)
        if spec.layout in ("csr", "csc") and len(shape) == 2:
            return layout_spec(Spec("coo", shape, spec.dtype, spec.nnz), spec.layout).but(canonical=False)
        rows_stay = spec.layout == "row_sparse" and shape[0] == spec.shape[0]
        return Spec("row_sparse" if rows_stay else "coo", shape, spec.dtype)

    def compute(self, source: Source) -> Source:
        result = self.result(source.spec)
        return restored(reshape(source if self.shape else to_layout(source, "dense"), result.sizes), result.layout)

    def result_labels(self, labels: AxisLabels, spec: Spec, result: Spec) -> AxisLabels:
        return labels_after_reshape(labels, spec.shape, result.shape)
