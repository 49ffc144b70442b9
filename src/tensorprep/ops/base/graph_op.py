"""Ops on a square adjacency matrix."""

from __future__ import annotations

from collections.abc import Sequence

from tensorprep.engine.runtime.context import note
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.spec import Spec, may_match
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import Keyed

EDGE_KEYS = ("edges", "edge_index")
"""What edge lists are usually called."""
EDGE_ATTRIBUTES = (
    r"(?i)(.*/)?(?!edges_ids$)edges?[_.-]?(attrs?|feats?|features?|weights?|types?|labels?|times?|ids?|masks?)"
)
"""What edge attributes are usually called. `edges_ids` is none: it is the map that `remap-ids` makes of the nodes."""


class GraphOp(Keyed):
    group = "Graphs"

    def select_keys(self, bundle: Bundle) -> list[str]:
        return find_graphs(bundle, self.key)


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


def require_square(spec: Spec) -> None:
    spec.require_numbers()
    if spec.rank != 2 or not may_match(spec.shape, spec.shape[::-1]):
        raise UsageError(f"a graph is a square matrix, not {spec}.", hint="from-edges makes one from an edge list.")


def with_map_as_node_array(bundle: Bundle, label: str | None) -> Bundle:
    """Return the bundle with a graph's id map aligned by its length, as the graph and its other node arrays are."""
    if label is None or bundle.names.get(label) not in bundle.arrays or label in bundle.place_labels:
        return bundle
    return bundle.replace(
        axes={key: labels for key, labels in bundle.axes.items() if labels != (label,)},
        names={each: key for each, key in bundle.names.items() if each != label},
        id_axes={key: bundle.names[label] if each == label else each for key, each in bundle.id_axes.items()},
    )


def note_detached_entries(before: Bundle, after: Bundle) -> None:
    """Say which edge attributes no longer line up with the entries of their graph after a step."""
    attached = set(after.entry_axes.values())
    attached.update(label for key, label in before.entry_axes.items() if label in after.axes.get(key, ()))
    detached = {label: key for key, label in before.entry_axes.items() if key in after.arrays and label not in attached}
    for label, key in detached.items():
        if attributes := [name for name in after.arrays if label in after.axes.get(name, ())]:
            note(
                f"the entries of '{key}' no longer line up with {format_list(attributes)}. "
                "Only the matrix's own values, which from-edges takes from --weights, move with its entries."
            )
