"""`matmul`."""

from __future__ import annotations

from tensorprep.engine.axis_names import share_names
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.product import matmul, product_dtype
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.sources.basic import on_device
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec, may_match
from tensorprep.model.table import COLUMNS, ROWS
from tensorprep.model.variable import Axis, Dims, unnumbered
from tensorprep.model.wording import format_shape
from tensorprep.ops.base.array_op import ArrayOp
from tensorprep.ops.base.kinds import ARRAY, integer
from tensorprep.ops.base.op import param


class Matmul(ArrayOp):
    """Multiply by a matrix, on the left or on the right.

    One of the two may be sparse, and the result is dense. Integers give int64. With an adjacency matrix on the left,
    --repeat 3 propagates features over three hops.

    Dense floats are multiplied by BLAS, which gives the same bytes on any threads and budget, but not on every
    machine. A sum of n products then differs from a sparse factor's by at most n x epsilon x the sum of their
    magnitudes, where epsilon is 2^-23 for float32 and 2^-52 for float64, and twice that for complex numbers.
    """

    name = "matmul"
    group = "Values"
    example = "graph.npz --key features --left adjacency.npz --repeat 2 -o out/graph.npz"

    left: Source | None = param(ARRAY, "A, for A @ IN.", None)
    right: Source | None = param(ARRAY, "A, for IN @ A.", None)
    repeat: int = param(integer(1, 100), "Multiply by the square A this many times.", 1)

    labels_of_factor: Dims = (None, None)

    def validate(self) -> None:
        self.exactly_one("left", "right")

    @property
    def _factor(self) -> Source:
        factor = self.left or self.right
        assert factor
        return factor

    def select_keys(self, bundle: Bundle) -> list[str]:
        """A factor from the input is not itself multiplied, so of two matrices it is the other."""
        origin = self.origins.get(self._factor)
        others = [
            key for key in bundle.data_keys() if origin and key != origin.key and bundle.arrays[key].spec.rank == 2
        ]
        if not self.key and origin and origin.bundle is bundle and len(others) == 1:
            return others
        return super().select_keys(bundle)

    def for_array(self, bundle: Bundle, key: str) -> Matmul:
        """Put the factor in the order of the array's names, where both have them."""
        factor, source = self._factor, bundle.arrays[key]
        labels = tuple(self.operand_label(factor, axis) for axis in range(2))
        inner = 1 if self.left else 0
        label = bundle.label(key, 0 if self.left else source.spec.rank - 1)
        self._require_same_nodes(bundle, key, label, labels[inner])
        if not isinstance(source, Planned) and not isinstance(factor, Planned):
            axes = [inner, 1 - inner] if labels[0] == labels[1] else [inner]
            for axis in axes if factor.spec.rank == 2 else [0]:
                factor = self.align_operand(factor, bundle, label, axis)
        origin = self.origins.get(self._factor)
        own = labels if origin and origin.bundle is bundle else (None, None)
        return self.replace(labels_of_factor=own, **{"left" if self.left else "right": factor})

    def _require_same_nodes(self, bundle: Bundle, key: str, ours: Axis | None, theirs: Axis | None) -> None:
        """Refuse to take a table's rows by position for numbered things, such as a graph's nodes."""
        if ours is None or theirs is None or ours == theirs:
            return
        origin = self.origins[self._factor]
        are_indexed = ours in bundle.indexes and theirs in origin.bundle.indexes
        if are_indexed or share_names(bundle, ours, origin.bundle, theirs) is not False:
            return
        sides = [(bundle, key, ours), (origin.bundle, origin.key, theirs)]
        for (_, column, rows), (holder, name, numbered) in (sides, sides[::-1]):
            id_map = holder.indexes.get(numbered) if unnumbered(numbered) not in (ROWS, COLUMNS) else None
            is_graph = holder is bundle and origin.bundle is bundle and holder[name].dims == (numbered, numbered)
            if unnumbered(rows) == ROWS and not holder.defines_axes and (id_map or is_graph):
                by_name = f"Put them in that order with take --names :{id_map} --among COLUMN. " if id_map else ""
                raise UsageError(
                    f"nothing says that the rows of '{column}' are in the order of the {numbered} of '{name}'.",
                    hint=f"{by_name}If they are, say so with rename {rows}={numbered}.",
                )

    def plan(self, spec: Spec) -> Spec:
        factor = self._factor.spec
        left, right = (factor, spec) if self.left else (spec, factor)
        for each in (spec, factor):
            each.require_numbers()
            if each.rank not in (1, 2) or (each.rank == 1 and each.sparse):
                raise UsageError(f"a factor is a matrix or a dense vector, not {each}.")
        if spec.sparse and factor.sparse:
            raise UsageError("both factors are sparse, and one must be dense.", hint="Use to-dense on the narrower.")
        if not may_match(left.shape[-1:], right.shape[:1]):
            raise UsageError(
                f"{format_shape(left.shape)} cannot be multiplied by {format_shape(right.shape)}.",
                hint="The columns of the left must be as many as the rows of the right.",
            )
        if self.repeat > 1 and not (factor.rank == 2 and may_match(factor.shape, factor.shape[::-1])):
            raise UsageError(f"--repeat needs a square matrix, not {factor}.")
        return Spec("dense", left.shape[:-1] + right.shape[1:], product_dtype(left.dtype, right.dtype))

    def result_labels(self, labels: Dims, spec: Spec, result: Spec) -> Dims:
        """A square factor on the left mixes the rows, which stay the same things. New columns are not the old ones."""
        factor = self._factor.spec
        if factor.rank == 1:
            return labels[1:] if self.left else labels[:-1]
        if self.right:
            return (*labels[:-1], self.labels_of_factor[1])
        same_rows = may_match(factor.shape, factor.shape[::-1]) and not self.labels_of_factor[0]
        return (labels[0] if same_rows else self.labels_of_factor[0], *labels[1:])

    def sorts_or_multiplies(self, spec: Spec) -> bool:
        return True

    def run(self, source: Source) -> Source:
        shape, factor = self.plan(source.spec).sizes, on_device(self._factor)
        left, right = (factor, source) if self.left else (source, factor)
        if left.spec.rank == 1:
            left = reshape(left, (1, *left.shape))
        if right.spec.rank == 1:
            right = reshape(right, (*right.shape, 1))
        if self.repeat > 1 and self.left:
            left = cache_unless_rereadable(to_layout(left, "csr") if left.spec.sparse else left)
        product = matmul(left, right)
        for _ in range(self.repeat - 1):
            product = matmul(left, product) if self.left else matmul(product, right)
        return reshape(product, shape)
