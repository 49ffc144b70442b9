"""`subgraph`."""

from __future__ import annotations

import re

import numpy as np

from tensorprep.backend.coordinates import among
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import held, host_blocks
from tensorprep.model.bundle import UNALIGNED, Bundle
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Source, as_array
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array
from tensorprep.model.wording import listed
from tensorprep.ops.base.alignment import Alignment, align, aligned
from tensorprep.ops.base.graph_op import EDGE_ATTRIBUTES, EDGE_KEYS, GraphOp, is_square, require_square
from tensorprep.ops.base.kinds import NAME
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.base.picker import Picker


class Subgraph(Picker, GraphOp, BundleOp):
    """Keep some nodes, the edges among them, and their rows of every node array.

    A node array has a row for each node, or failing that a column. After from-edges, edge attributes follow too.
    The old id of each new node is stored as a map.
    If the map exists already, it follows like any node array, and so still leads back to the first ids.
    """

    name = "subgraph"
    example = "adjacency.npz --index 0,1,2,7 -o out/small.npz"

    map: str = param(NAME, "The name of the map.", "node_ids")

    def infer(self, bundle: Bundle) -> Bundle:
        nodes = self._nodes(bundle)
        count = self.picked_count(nodes)
        changed = nodes.with_planned(count)
        for label in self._edge_labels(bundle).values():
            changed = align(changed, (), label).with_planned(None)
        return self._stored(nodes, changed, Planned(Spec("dense", (count,), np.dtype(np.int64))))

    def apply(self, bundle: Bundle) -> Bundle:
        nodes = self._nodes(bundle)
        kept = as_array(self.picked(nodes))
        ids, counts = np.unique(kept, return_counts=True)
        if len(ids) < len(kept):
            raise DataError(f"node {ids[counts > 1][0]} is asked for more than once.")
        self._note_assumptions(nodes)
        changed = nodes.with_selected(nodes.selector()(kept), kept)
        for key, label in self._edge_labels(bundle).items():
            changed = _with_edges_among(changed, bundle.arrays[key], ids, label)
            changed = changed.but(entry_axes={**changed.entry_axes, key: label})
        return self._stored(nodes, changed, held(kept))

    def _edge_labels(self, bundle: Bundle) -> dict[str, str]:
        """Return, for each graph whose entries are in the order of some edge attributes, the label of those."""
        lengths = {} if self.as_ else bundle.axis_lengths()
        graphs = self.chosen(bundle)
        by_label = {label: key for key, label in bundle.entry_axes.items() if key in graphs and label in lengths}
        return {key: label for label, key in by_label.items()}

    def _nodes(self, bundle: Bundle) -> Alignment:
        graphs = self.chosen(bundle)
        for key in graphs:
            require_square(bundle.arrays[key].spec)
        label = bundle.label(graphs[0])
        if label and label == bundle.label(graphs[0], 1) and not self.as_:
            return align(bundle, graphs, 0)
        count = bundle.arrays[graphs[0]].spec.shape[0]
        own_labels = {None, *(label for key in graphs for label in bundle.axes.get(key, ()))}
        axes: dict[str, tuple[int, ...]] = dict.fromkeys(graphs, (0, 1))
        for key, source in {} if self.as_ else bundle.arrays.items():
            spec = source.spec
            of_edges = (key in EDGE_KEYS and not spec.sparse) or re.fullmatch(EDGE_ATTRIBUTES, key)
            if key in axes or of_edges or not spec.rank or bundle.axes.get(key) == UNALIGNED:
                continue
            candidates = [axis for axis in (0, spec.rank - 1) if bundle.label(key, axis) in own_labels]
            if count is None or None in spec.shape:
                axes[key] = ()  # whether it is a node array is not yet known
            elif fitting := [axis for axis in candidates if spec.shape[axis] == count]:
                axes[key] = (0, 1) if spec.sparse and is_square(spec) else (fitting[0],)
        return aligned(bundle, axes)

    def _note_assumptions(self, nodes: Alignment) -> None:
        if nodes.label or self.as_:
            return
        bundle, graphs = nodes.bundle, self.chosen(nodes.bundle)
        following = set(self._edge_labels(bundle).values())
        others = [
            key
            for key, source in bundle.arrays.items()
            if key not in nodes.axes and source.spec.rank and following.isdisjoint(bundle.axes.get(key, ()))
        ]
        if others:
            runtime().note(f"not node arrays, so carried unchanged: {listed(others)}.")
        node_arrays = [key for key in nodes.axes if key not in graphs and key != self.map]
        if node_arrays and bundle.arrays[graphs[0]].spec.nnz == nodes.length:
            runtime().note(f"there are as many edges as nodes. Taken as node arrays: {listed(node_arrays)}.")

    def _stored(self, nodes: Alignment, changed: Bundle, ids: Source) -> Bundle:
        bundle = self.stored(nodes.bundle, nodes.detached(changed) if self.as_ else changed, nodes.axes)
        if self.map in nodes.axes and bundle.arrays[self.map].spec.rank == 1:
            return bundle
        if self.map in bundle.arrays:
            raise UsageError(
                f"there is already an array '{self.map}', and it is no list of nodes. Choose another --map."
            )
        return bundle.with_arrays({self.map: ids}).with_labels({self.map: (nodes.label,)})


def _with_edges_among(bundle: Bundle, graph: Source, nodes: Array, label: str) -> Bundle:
    """Return the bundle with the attributes of only those edges of a COO graph that join the ascending `nodes`."""
    inside = [among(block.coords[0], nodes) & among(block.coords[1], nodes) for block in host_blocks(graph)]
    kept = np.flatnonzero(np.concatenate([np.zeros(0, bool), *inside]))
    edges = align(bundle, (), label)
    lists = [key for key in edges.axes if key in EDGE_KEYS]
    if lists:
        runtime().note(f"{listed(lists)} keeps the edges of the subgraph, with the nodes' old ids.")
    return edges.with_selected(edges.selector()(kept), kept)
