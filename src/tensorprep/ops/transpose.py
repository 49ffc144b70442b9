"""`transpose`."""

from __future__ import annotations

from tensorprep.engine.layouts import layout_spec, restored
from tensorprep.engine.transpose import transpose
from tensorprep.model.bundle import AxisLabels, Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape, Spec
from tensorprep.ops.base.array_op import ArrayOp, Effect
from tensorprep.ops.base.kinds import INTEGERS
from tensorprep.ops.base.op import param


class Transpose(ArrayOp):
    """Reverse or permute the axes.

    The layout stays, so CSR gives CSR. Row-sparse becomes COO when its first axis moves.
    """

    name = "transpose"
    group = "Shape and type"
    example = "ratings.npz -o out/by_item.npz"

    axes: Shape | None = param(INTEGERS, "The old axes in their new order. [default: reversed]", None, main=True)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.MOVES

    def result(self, spec: Spec) -> Spec:
        axes = self._axes(spec)
        shape = tuple(spec.shape[axis] for axis in axes)
        if spec.layout in ("csr", "csc"):
            return layout_spec(Spec("coo", shape, spec.dtype, spec.nnz), spec.layout).but(canonical=False)
        return Spec("coo" if spec.layout == "row_sparse" and axes[0] else spec.layout, shape, spec.dtype)

    def compute(self, source: Source) -> Source:
        return restored(transpose(source, self._axes(source.spec)), self.result(source.spec).layout)

    def result_labels(self, labels: AxisLabels, spec: Spec, result: Spec) -> AxisLabels:
        return tuple(labels[axis] for axis in self._axes(spec))

    def _axes(self, spec: Spec) -> list[int]:
        axes = list(reversed(range(spec.rank))) if self.axes is None else [spec.axis(axis) for axis in self.axes]
        if sorted(axes) != list(range(spec.rank)):
            raise UsageError(f"--axes must name each of the {spec.rank} axes once, not {','.join(map(str, axes))}.")
        return axes
