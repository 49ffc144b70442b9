"""The ops that overwrite rows: `index-copy` and `retain`."""

from __future__ import annotations

import numpy as np

from tensorprep.backend.arrays import to_device_of
from tensorprep.backend.coordinates import isin_sorted
from tensorprep.engine.executors.elementwise import cast, convert_dtype
from tensorprep.engine.executors.entries import filter_entries_by_index
from tensorprep.engine.executors.scatter import scatter, sort_updates
from tensorprep.engine.executors.select import split_row_sparse
from tensorprep.engine.joining import make_nullable, make_zeros
from tensorprep.engine.sources.basic import Mapped, on_device
from tensorprep.engine.sources.long_rows import split_rows, stack_rows
from tensorprep.engine.sources.streams import has_long_rows
from tensorprep.model.attributes import require_same_units
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import (
    common_dtype,
    format_dtype,
    is_convertible,
    is_masked,
    is_narrow_float,
    is_str_or_bytes,
    is_temporal,
    kind_of,
    nullable_dtype,
    value_dtype,
)
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Positions, Source, positions_to_array
from tensorprep.model.spec import Spec, may_match
from tensorprep.model.tensors import Dense
from tensorprep.model.variable import Effect
from tensorprep.model.wording import format_shape
from tensorprep.ops.base.array_op import ArrayOp, AxisOp
from tensorprep.ops.base.kinds import ARRAY, FLAG, choice
from tensorprep.ops.base.op import param
from tensorprep.ops.shared.operands import Inline, make_scalar, read_index, require_index


class IndexCopy(AxisOp):
    """Replace rows: out[index[i]] = new[i].

    Both arrays may be dense or sparse, and nothing is broadcast. Without --index, the new array is row-sparse and
    of the target's shape, and its stored rows are copied.
    """

    name = "index-copy"
    group = "Rows"
    example = "graph.npz --key features --index updates.npz:index --new updates.npz:rows -o out/graph.npz"
    takes_narrow_floats = True
    takes_masked = True

    index: Source | None = param(ARRAY, "The rows to replace.", None)
    new: Source = param(ARRAY, "Their new values.", main=True)
    duplicates: str = param(choice("error", "first", "last", "sum"), "What to do with a duplicate index.", "error")
    cast: bool = param(FLAG, "Convert the new values to the target's dtype, if none changes.", False)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CHANGES

    def plan(self, spec: Spec) -> Spec:
        new, axis = self.new.spec, self.along(spec)
        if self.index:
            require_index(self.index.spec, "--index")
        elif new.layout != "row_sparse" or axis:
            raise UsageError(
                "--index is missing.", hint="Only a row-sparse --new says by itself which rows it replaces."
            )
        needed = spec.with_size(axis, self.index.spec.shape[0]).shape if self.index else spec.shape
        if not may_match(new.shape, needed):
            raise UsageError(f"--new has shape {format_shape(new.shape)}, where {format_shape(needed)} is needed.")
        convertible = is_convertible(new.dtype) and is_convertible(spec.dtype)
        nullable = spec.nullable or new.nullable
        if kind_of(new.dtype) == kind_of(spec.dtype) and (is_str_or_bytes(spec.dtype) or is_temporal(spec.dtype)):
            return spec.replace(dtype=common_dtype([spec.dtype, new.dtype]) or spec.dtype, nullable=nullable)
        if value_dtype(new.dtype) != value_dtype(spec.dtype) and not (
            convertible and (self.cast or isinstance(self.new, Inline))
        ):
            raise UsageError(
                f"--new holds {format_dtype(new.dtype)} and the target {format_dtype(spec.dtype)}.",
                hint="Add --cast to convert it." if convertible else "",
            )
        if new.nullable and not spec.nullable and spec.dense:
            spec = spec.replace(dtype=nullable_dtype(spec.dtype), nullable=True)
        return spec.replace(nnz=None, canonical=False)

    def run_bundle(self, bundle: Bundle) -> Bundle:
        """Run with the other axes of --new, such as its genes, matched to the target's by name."""
        new = self.new
        for key in self.select_keys(bundle):
            if origin := self.origins.get(self.new):
                require_same_units([key], [bundle[key].attrs, origin.bundle[origin.key].attrs])
        indexed = self.for_array(bundle, key).along(bundle.arrays[key].spec)
        for axis in range(new.spec.rank):
            if axis != indexed:
                new = self.align_operand(new, bundle, bundle.label(key, axis), axis)
        return AxisOp.run_bundle(self.replace(new=new), bundle)

    def held_bytes(self, bundle: Bundle) -> int:
        return 32 * ((self.index.spec.cells or 0) if self.index else 0)

    def run(self, source: Source) -> Source:
        axis = self.along(source.spec)
        result = self.plan(source.spec)
        dtype, source, new = result.dtype, convert_dtype(source, result.dtype), self.new
        if result.nullable and result.dense and new.spec.dense:
            source, new = on_device(make_nullable(source)), make_nullable(new)
        if is_convertible(dtype):
            new = cast(on_device(new), dtype, remedy="Cast the target to a wider type first.")
            new = on_device(new)  # a type that had to stay on the host may have become one that need not
        else:
            new = convert_dtype(new, dtype)
        if self.index:
            ids, updates = sort_updates(
                read_index(self.index, source.shape[axis], "--index"), new, axis, self.duplicates
            )
        else:
            ids, updates = split_row_sparse(new)
        return scatter(source, ids, updates, axis).with_spec(nullable=result.nullable)


class Retain(ArrayOp):
    """Keep the shape, and set all but the given rows to zero.

    A sparse array stores nothing for the other rows, nor for a given row that it lacked.
    """

    name = "retain"
    group = "Construction"
    example = "ratings.npz --rows 0,2,5 -o out/ratings.npz"
    takes_narrow_floats = True
    takes_masked = True

    rows: Source = param(ARRAY, "The rows to keep, in any order.", main=True)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CHANGES

    def plan(self, spec: Spec) -> Spec:
        if not is_narrow_float(spec.dtype) and not is_masked(spec.dtype):
            spec.require_numbers()
        spec.axis(0)
        require_index(self.rows.spec, "--rows")
        return spec.replace(nnz=None)

    def run(self, source: Source) -> Source:
        kept = np.unique(read_index(self.rows, source.shape[0], "--rows"))
        if source.spec.sparse:
            return filter_entries_by_index(source, kept, 0)
        if has_long_rows(source.spec):
            row, zeros = split_rows(source), make_zeros(source.spec.replace(shape=source.shape[1:]))
            numbers = set(kept.tolist())
            return stack_rows(source.spec, lambda number: row(number) if number in numbers else zeros)

        def clear(block: Dense, rows: Positions) -> Dense:
            values = block.data.copy()
            values[to_device_of(np.flatnonzero(~isin_sorted(positions_to_array(rows), kept)), values)] = make_scalar(
                0, values.dtype
            )
            return Dense(values)

        return Mapped(source, source.spec, clear)
