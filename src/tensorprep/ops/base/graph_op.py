"""Ops on a square adjacency matrix."""

from __future__ import annotations

from collections.abc import Sequence

from tensorprep.engine.axes import reorder_axis
from tensorprep.engine.axis_names import order_by_name, share_names
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.spec import Spec, may_match
from tensorprep.model.variable import Variable, unnumbered
from tensorprep.ops.base.array_op import Keyed

EDGE_KEYS = ("edges", "edge_index")
"""What edge lists are usually called."""


class GraphOp(Keyed):
    group = "Graphs"

    def select_keys(self, bundle: Bundle) -> list[str]:
        return find_graphs(bundle, self.key)

    def prepare(self, bundle: Bundle) -> Bundle:
        return with_columns_matched(bundle, self.select_keys(bundle))


def with_columns_matched(bundle: Bundle, keys: Sequence[str]) -> Bundle:
    """Return the bundle with the columns of these matrices in the order of their rows, where both have those names."""
    for key in keys:
        rows, columns = bundle.label(key, 0), bundle.label(key, 1)
        if rows and columns and rows != columns and share_names(bundle, rows, bundle, columns):
            bundle = reorder_axis(bundle, columns, order_by_name(bundle, bundle, rows, columns))
    return bundle


def find_graphs(bundle: Bundle, patterns: Sequence[str]) -> list[str]:
    """Return the keys that `patterns` match, or else that of the one square matrix, preferring a sparse one."""
    if patterns:
        return bundle.matching(patterns)
    square = [key for key, source in bundle.arrays.items() if is_square(source.spec)]
    graphs = [key for key in square if bundle.arrays[key].spec.sparse] or square
    return graphs if len(graphs) == 1 else [bundle.default_key()]


def find_matrices(bundle: Bundle, patterns: Sequence[str]) -> list[str]:
    """As `find_graphs`, where a graph may be bipartite: the one sparse matrix counts, whatever its shape."""
    sparse = [key for key, source in bundle.arrays.items() if source.spec.sparse and source.spec.rank == 2]
    if len(sparse) == 1 and not patterns:
        return sparse
    return find_graphs(bundle, patterns)


def require_matrix(spec: Spec) -> None:
    spec.require_numbers()
    if spec.rank != 2:
        raise UsageError(f"a graph is a matrix, not {spec}.")


def is_square(spec: Spec) -> bool:
    return spec.rank == 2 and spec.numeric and spec.shape[0] == spec.shape[1]


def may_be_graph(variable: Variable) -> bool:
    """Return whether it is a square sparse matrix whose labels do not say that its axes are different things."""
    labels = {label and unnumbered(label) for label in variable.dims}
    return variable.spec.sparse and is_square(variable.spec) and len(labels) < 2 and not variable.inferred_width


def require_square(spec: Spec) -> None:
    spec.require_numbers()
    if spec.rank != 2 or not may_match(spec.shape, spec.shape[::-1]):
        raise UsageError(f"a graph is a square matrix, not {spec}.", hint="from-edges makes one from an edge list.")
