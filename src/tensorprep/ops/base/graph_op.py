"""Ops on a square adjacency matrix."""

from __future__ import annotations

from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.spec import Spec, may_match
from tensorprep.ops.base.array_op import Keyed

EDGE_KEYS = ("edges", "edge_index")
"""What edge lists are usually called."""


class GraphOp(Keyed):
    group = "Graphs"

    def chosen(self, bundle: Bundle) -> list[str]:
        return (not self.key and lone_graph(bundle)) or super().chosen(bundle)


def lone_graph(bundle: Bundle) -> list[str]:
    """The key of a file's one square matrix, preferring a sparse one, or nothing."""
    square = [key for key, source in bundle.arrays.items() if is_square(source.spec)]
    graphs = [key for key in square if bundle.arrays[key].spec.sparse] or square
    return graphs if len(graphs) == 1 else []


def is_square(spec: Spec) -> bool:
    return spec.rank == 2 and spec.numeric and spec.shape[0] == spec.shape[1]


def require_square(spec: Spec) -> None:
    spec.require_numbers()
    if spec.rank != 2 or not may_match(spec.shape, spec.shape[::-1]):
        raise UsageError(f"a graph is a square matrix, not {spec}. from-edges makes one from an edge list.")
