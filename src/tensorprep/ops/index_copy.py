"""`index-copy`."""

from __future__ import annotations

import numpy as np

from tensorprep.engine.cast import cast
from tensorprep.engine.packing import require_same_units
from tensorprep.engine.scatter import in_order, scatter
from tensorprep.engine.select import stored_rows
from tensorprep.engine.sources import on_device
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import TEXT, Spec, may_match
from tensorprep.model.wording import dtype_text, shape_text
from tensorprep.ops.base.array_op import AxisOp, Effect
from tensorprep.ops.base.joining import in_dtype
from tensorprep.ops.base.kinds import ARRAY, FLAG, choice
from tensorprep.ops.base.op import param
from tensorprep.ops.base.operands import Inline, read_index, require_index


class IndexCopy(AxisOp):
    """Replace rows: out[index[i]] = new[i].

    Both arrays may be dense or sparse, and nothing is broadcast. Without --index, the new array is row-sparse and
    of the target's shape, and its stored rows are copied.
    """

    name = "index-copy"
    group = "Rows"
    example = "graph.npz --key features --index updates.npz:index --new updates.npz:rows -o out/graph.npz"

    index: Source | None = param(ARRAY, "The rows to replace.", None)
    new: Source = param(ARRAY, "Their new values.", main=True)
    duplicates: str = param(choice("error", "first", "last", "sum"), "What to do with a repeated index.", "error")
    cast: bool = param(FLAG, "Convert the new values to the target's dtype, if none changes.", False)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CHANGES

    def result(self, spec: Spec) -> Spec:
        new, axis = self.new.spec, self.along(spec)
        if self.index:
            require_index(self.index.spec, "--index")
        elif new.layout != "row_sparse" or axis:
            raise UsageError("--index is missing. Only a row-sparse --new says by itself which rows it replaces.")
        needed = spec.resized(axis, self.index.spec.shape[0]).shape if self.index else spec.shape
        if not may_match(new.shape, needed):
            raise UsageError(f"--new has shape {shape_text(new.shape)}, where {shape_text(needed)} is needed.")
        convertible = new.numeric and spec.numeric
        if new.dtype.kind == spec.dtype.kind and spec.dtype.kind in "SU":
            return spec.but(
                dtype=np.result_type(spec.dtype, new.dtype) if spec.dtype.itemsize * new.dtype.itemsize else TEXT
            )
        if new.dtype != spec.dtype and not (convertible and (self.cast or isinstance(self.new, Inline))):
            remedy = " Add --cast to convert it." if convertible else ""
            raise UsageError(f"--new holds {dtype_text(new.dtype)} and the target {dtype_text(spec.dtype)}.{remedy}")
        return spec.but(nnz=None, canonical=False)

    def apply(self, bundle: Bundle) -> Bundle:
        """The axes other than the one that is indexed, such as genes, are matched by name."""
        new = self.new
        for key in self.chosen(bundle):
            if origin := self.origins.get(self.new):
                require_same_units(key, [bundle.attrs.get(key, {}), origin.bundle.attrs.get(origin.key, {})])
        indexed = self.for_array(bundle, key).along(bundle.arrays[key].spec)
        for axis in range(new.spec.rank):
            if axis != indexed:
                new = self.align_operand(new, bundle, bundle.label(key, axis), axis)
        return AxisOp.apply(self.but(new=new), bundle)

    def held_bytes(self, bundle: Bundle) -> int:
        return 32 * ((self.index.spec.cells or 0) if self.index else 0)

    def compute(self, source: Source) -> Source:
        axis = self.along(source.spec)
        dtype = self.result(source.spec).dtype
        if source.spec.numeric:
            new = cast(on_device(self.new), dtype, remedy="Cast the target to a wider type first.")
            new = on_device(new)  # a type that had to stay on the host may have become one that need not
        else:
            source, new = in_dtype(source, dtype), in_dtype(self.new, dtype)
        if self.index:
            ids, lines = in_order(read_index(self.index, source.shape[axis], "--index"), new, axis, self.duplicates)
        else:
            ids, lines = stored_rows(new)
        return scatter(source, ids, lines, axis)
