"""The ops that rearrange axes: `reshape`, `reshape-sparse` and `transpose`."""

from __future__ import annotations

from tensorprep.engine.executors.entries import to_coo
from tensorprep.engine.executors.layouts import layout_spec, restore_layout, to_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.transpose import transpose
from tensorprep.model.bundle import AxisPlace, Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.indexing import labels_after_reshape, resolve_reshape
from tensorprep.model.source import Source
from tensorprep.model.spec import PartialShape, Shape, Spec
from tensorprep.model.variable import Dims, Effect
from tensorprep.ops.base.array_op import ArrayOp
from tensorprep.ops.base.kinds import INTEGERS, NEW_SHAPE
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

    def plan(self, spec: Spec) -> Spec:
        shape = resolve_reshape(spec.shape, self.shape)
        if not spec.sparse or not shape:
            return Spec("dense", shape, spec.dtype)
        if spec.layout in ("csr", "csc") and len(shape) == 2:
            return layout_spec(Spec("coo", shape, spec.dtype, spec.nnz), spec.layout).replace(canonical=False)
        rows_stay = spec.layout == "row_sparse" and shape[0] == spec.shape[0]
        return Spec("row_sparse" if rows_stay else "coo", shape, spec.dtype)

    def sorts_or_multiplies(self, spec: Spec) -> bool:
        return spec.layout in ("csr", "csc")

    def run(self, source: Source) -> Source:
        result = self.plan(source.spec)
        if not result.rank:
            source = to_layout(source, "dense")
        return restore_layout(reshape(source, result.sizes), result.layout)

    def result_labels(self, labels: Dims, spec: Spec, result: Spec) -> Dims:
        return labels_after_reshape(labels, spec.shape, result.shape)


class ReshapeSparse(ArrayOp):
    """Give an array another shape, as COO, exact in 64 bits.

    Each entry keeps its row-major position. Entry order, duplicates and values are untouched.
    """

    name = "reshape-sparse"
    group = "Shape and type"
    example = "ratings.npz --shape 2,3,-1 -o out/ratings.npz"

    shape: PartialShape = param(
        NEW_SHAPE, "The new shape. One size may be -1, and keep is that axis's old size.", main=True
    )

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CONVERTS

    def plan(self, spec: Spec) -> Spec:
        if not self.shape:
            raise UsageError("a sparse array needs at least one axis.")
        return layout_spec(spec, "coo").replace(shape=resolve_reshape(spec.shape, self.shape))

    def run(self, source: Source) -> Source:
        return reshape(to_coo(source), self.plan(source.spec).sizes)

    def place_entries(self, source: Source) -> Source:
        return self.run(source)

    def result_labels(self, labels: Dims, spec: Spec, result: Spec) -> Dims:
        return labels_after_reshape(labels, spec.shape, result.shape)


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

    def plan(self, spec: Spec) -> Spec:
        axes = self._resolve_axes(spec)
        shape = tuple(spec.shape[axis] for axis in axes)
        if spec.layout in ("csr", "csc"):
            return layout_spec(Spec("coo", shape, spec.dtype, spec.nnz), spec.layout).replace(canonical=False)
        return Spec("coo" if spec.layout == "row_sparse" and axes[0] else spec.layout, shape, spec.dtype)

    def run(self, source: Source) -> Source:
        return restore_layout(transpose(source, self._resolve_axes(source.spec)), self.plan(source.spec).layout)

    def sorts_or_multiplies(self, spec: Spec) -> bool:
        return spec.layout in ("csr", "csc")

    def reorders(self) -> bool:
        return True

    def result_labels(self, labels: Dims, spec: Spec, result: Spec) -> Dims:
        return tuple(labels[axis] for axis in self._resolve_axes(spec))

    def move_axis(self, bundle: Bundle, axis: AxisPlace) -> AxisPlace:
        axes = self._resolve_axes(bundle[self.select_keys(bundle)[0]].spec)
        return axis._replace(number=axes.index(axis.number)) if axis.number in axes else axis

    def _resolve_axes(self, spec: Spec) -> list[int]:
        if self.axes is None:
            return list(reversed(range(spec.rank)))
        axes = [spec.axis(axis) for axis in self.axes]
        if sorted(axes) != list(range(spec.rank)):
            raise UsageError(f"--axes must name each of the {spec.rank} axes once, not {','.join(map(str, axes))}.")
        return axes
