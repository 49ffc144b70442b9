"""Which of the arrays beside an adjacency matrix describe its nodes, and which its edges."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tensorprep.model.bundle import UNALIGNED, Bundle
from tensorprep.model.errors import UsageError
from tensorprep.ops.base.graph_op import EDGE_ATTRIBUTES, EDGE_KEYS, is_square, require_square
from tensorprep.ops.shared.alignment import EDGES, Alignment, align, find_labelled_axes, make_alignment


def align_nodes(bundle: Bundle, graphs: Sequence[str], *, spread: bool = True) -> Alignment:
    """Return both axes of the `graphs`, and with `spread`, the axis of each array that runs over their nodes."""
    for key in graphs:
        require_square(bundle.arrays[key].spec)
    axes: dict[str, tuple[int, ...]] = dict.fromkeys(graphs, (0, 1))
    if not spread:
        return make_alignment(bundle, axes)
    label = bundle.label(graphs[0])
    if label and label == bundle.label(graphs[0], 1):
        return align(bundle, graphs, 0)
    count = bundle.arrays[graphs[0]].spec.shape[0]
    node_labels = {None, *(label for key in graphs for label in bundle.axes.get(key, ()))}
    id_maps = {*bundle.id_axes.values(), *(f"{key}_ids" for key in graphs)}
    for key, source in bundle.arrays.items():
        spec = source.spec
        of_edges = is_edge_list(bundle, key) or (re.fullmatch(EDGE_ATTRIBUTES, key) and key not in id_maps)
        if key in axes or of_edges or not spec.rank or bundle.axes.get(key) == UNALIGNED:
            continue
        candidates = [axis for axis in (0, spec.rank - 1) if bundle.label(key, axis) in node_labels]
        if count is None or None in spec.shape:
            axes[key] = ()  # whether it is a node array is not yet known
        elif fitting := [axis for axis in candidates if spec.shape[axis] == count]:
            axes[key] = (0, 1) if spec.sparse and is_square(spec) else (fitting[0],)
    # Columns of node ids have a row for each edge, even where there are as many edges as nodes.
    for key in make_alignment(bundle, axes).id_keys():
        if not bundle.label(key) and key not in graphs:
            axes.pop(key, None)
    return make_alignment(bundle, axes)


def find_edge_axes(nodes: Alignment) -> dict[str, tuple[int, ...]]:
    """Return the axis that runs over edges in each edge list, column of node ids and edge attribute."""
    bundle = nodes.bundle
    axes = find_labelled_axes(bundle, {EDGES, *bundle.entry_axes.values()})
    id_keys = set(nodes.id_keys())
    others = {
        key: source.spec
        for key, source in bundle.arrays.items()
        if source.spec.rank and key not in nodes.axes and key not in bundle.axes
    }
    for key in others:
        if key in id_keys or re.fullmatch(EDGE_ATTRIBUTES, key):
            axes[key] = (0,)
    for key in EDGE_KEYS:
        if key in bundle.arrays and key not in nodes.axes and is_edge_list(bundle, key):
            axes[key] = (edge_list_axis(bundle, key),)
    edge_counts = {bundle.arrays[key].spec.shape[numbers[0]] for key, numbers in axes.items()}
    return {key: (0,) for key, spec in others.items() if spec.shape[0] in edge_counts} | axes


def is_edge_list(bundle: Bundle, key: str) -> bool:
    return key in EDGE_KEYS and not bundle.arrays[key].spec.sparse


def edge_list_axis(bundle: Bundle, key: str) -> int:
    """Return the axis that runs over the edges of a 2 x E or E x 2 list. A list with weights is refused."""
    spec = bundle.arrays[key].spec
    axes = [axis for axis in (0, 1) if spec.rank == 2 and spec.shape[1 - axis] == 2]
    axes = [axis for axis in axes if bundle.label(key, axis)] or axes
    if len(axes) != 1 or bundle.label(key, 1 - axes[0]):
        raise UsageError(
            f"'{key}' is {spec}, so it is not clear which of its values are nodes.",
            hint="Drop it first: the matrix has the same edges.",
        )
    return axes[0]
