"""The ops that change or tidy a layout."""

from __future__ import annotations

from typing import ClassVar, Self

from tensorprep.backend.duplicates import POLICIES
from tensorprep.engine.axes import EDGES, ENDS
from tensorprep.engine.executors.entries import DuplicateMerger, eliminate_zeros, to_canonical, to_coo
from tensorprep.engine.executors.layouts import layout_spec, to_layout
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_complex, is_integer
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Layout, Spec
from tensorprep.model.table import find_edge_columns
from tensorprep.model.variable import Effect
from tensorprep.ops.base.array_op import ArrayOp
from tensorprep.ops.base.graph_op import EDGE_KEYS
from tensorprep.ops.base.kinds import FLAG, choice
from tensorprep.ops.base.op import Op, param


class Merging(Op):
    """The option of the ops that merge duplicate entries."""

    duplicates: str = param(choice(*POLICIES), "What to do with duplicates: entries at one position.", "sum")

    def merger(self, spec: Spec) -> DuplicateMerger:
        if self.duplicates in ("min", "max") and is_complex(spec.dtype):
            raise UsageError(f"complex numbers have no {self.duplicates}.", hint="Choose another --duplicates.")
        return DuplicateMerger(self.duplicates)


class ZeroDropping(Op):
    """The option of the ops that can leave out stored zeros."""

    drop_zeros: bool = param(FLAG, "Leave out stored zeros.", False)

    def _drop_zeros_if_asked(self, source: Source) -> Source:
        return eliminate_zeros(source) if self.drop_zeros and source.spec.sparse else source


class LayoutOp(Merging, ArrayOp):
    """An op that converts to `layout`."""

    group = "Layouts"
    layout: ClassVar[Layout]

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CONVERTS

    def plan(self, spec: Spec) -> Spec:
        self.merger(spec)
        return layout_spec(spec, self.layout)

    def run(self, source: Source) -> Source:
        return to_layout(source, self.layout, self.merger(source.spec))


def _refuse_edge_list(bundle: Bundle, key: str) -> None:
    """Refuse to store the ids of an edge list as the values of a sparse matrix."""
    variable, spec = bundle[key], bundle[key].spec
    if not spec.dense or spec.rank != 2:
        return
    has_usual_name = key in EDGE_KEYS and is_integer(spec.dtype) and (2 in spec.shape or spec.shape[1] == 3)
    has_edge_axes = ENDS in variable.dims or (variable.dim() == EDGES and variable.refers_to is not None)
    has_edge_header = len(variable.columns) <= 4 and find_edge_columns(list(variable.columns))
    if has_usual_name or has_edge_axes or has_edge_header:
        raise UsageError(
            f"'{key}' is an edge list ({spec}), whose ids would become the values of the matrix.",
            hint="Make the graph with from-edges first.",
        )


class SparseLayoutOp(ZeroDropping, LayoutOp):
    def for_array(self, bundle: Bundle, key: str) -> Self:
        _refuse_edge_list(bundle, key)
        return self

    def run(self, source: Source) -> Source:
        return self._drop_zeros_if_asked(super().run(source))


class ToCoo(ZeroDropping, ArrayOp):
    """Store an array of any rank as coordinates and values.

    Entries keep their order and their duplicates; coalesce sorts and merges them.
    """

    name = "to-coo"
    group = "Layouts"
    example = "graph.npz --key features -o out/graph.npz"

    def for_array(self, bundle: Bundle, key: str) -> Self:
        _refuse_edge_list(bundle, key)
        return self

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CONVERTS

    def plan(self, spec: Spec) -> Spec:
        result = layout_spec(spec, "coo")
        return result.replace(nnz=None) if self.drop_zeros else result

    def run(self, source: Source) -> Source:
        return self._drop_zeros_if_asked(to_coo(source))


class ToCsr(SparseLayoutOp):
    """Store a matrix as compressed rows, with sorted indices.

    Zeros in dense or row-sparse input are not entries.
    """

    name = "to-csr"
    example = "ratings.npz -o out/ratings.npz"
    layout = "csr"
    needs_whole_rows = True


class ToCsc(SparseLayoutOp):
    """Store a matrix as compressed columns, with sorted indices.

    Zeros in dense or row-sparse input are not entries.
    """

    name = "to-csc"
    example = "ratings.npz --duplicates last -o out/ratings.npz"
    layout = "csc"


class ToDense(LayoutOp):
    """Store every value, zeros included.

    Works at any rank, a block of rows at a time.
    """

    name = "to-dense"
    example = "ratings.npz -o out/ratings.npy"
    layout = "dense"
    takes_masked = True


class ToRowSparse(SparseLayoutOp):
    """Store only the rows that hold a value other than zero.

    Works at any rank. Each stored row is dense.
    """

    name = "to-row-sparse"
    example = "ratings.npz -o out/ratings.npz"
    layout = "row_sparse"


class Coalesce(Merging, ZeroDropping, ArrayOp):
    """Sort a sparse array's entries and merge duplicates.

    The layout stays.
    """

    name = "coalesce"
    group = "Layouts"
    example = "ratings.npz --duplicates max -o out/ratings.npz"

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CONVERTS

    def plan(self, spec: Spec) -> Spec:
        self.merger(spec)
        return spec.replace(nnz=None)

    def sorts_or_multiplies(self, spec: Spec) -> bool:
        return spec.layout in ("coo", "csr", "csc") and not spec.canonical

    def run(self, source: Source) -> Source:
        return self._drop_zeros_if_asked(to_canonical(source, self.merger(source.spec)))
