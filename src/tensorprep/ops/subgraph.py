"""`subgraph`."""

from __future__ import annotations

import numpy as np

from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import held
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Source, as_array
from tensorprep.model.spec import Spec
from tensorprep.model.wording import listed
from tensorprep.ops.base.alignment import Alignment, align, aligned
from tensorprep.ops.base.graph_op import EDGE_KEYS, GraphOp, is_square, require_square
from tensorprep.ops.base.kinds import NAME
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.base.picker import Picker


class Subgraph(Picker, GraphOp, BundleOp):
    """Keep some nodes, the edges among them, and their rows of every node array.

    A node array has a row for each node, or failing that a column. The old id of each new node is stored as a map.
    If the map exists already, it follows like any node array, and so still leads back to the first ids.
    """

    name = "subgraph"
    example = "adjacency.npz --index 0,1,2,7 -o out/small.npz"

    map: str = param(NAME, "The name of the map.", "node_ids")

    def infer(self, bundle: Bundle) -> Bundle:
        nodes = self._nodes(bundle)
        count = self.picked_count(nodes)
        return self._stored(nodes, nodes.planned(count), Planned(Spec("dense", (count,), np.dtype(np.int64))))

    def apply(self, bundle: Bundle) -> Bundle:
        nodes = self._nodes(bundle)
        kept = as_array(self.picked(nodes))
        ids, counts = np.unique(kept, return_counts=True)
        if len(ids) < len(kept):
            raise DataError(f"node {ids[counts > 1][0]} is asked for more than once.")
        others = [key for key, source in bundle.arrays.items() if key not in nodes.axes and source.spec.rank]
        if others and not nodes.label and not self.as_:
            runtime().note(f"not node arrays, so carried unchanged: {listed(others)}.")
        return self._stored(nodes, nodes.selector()(kept), held(kept))

    def _nodes(self, bundle: Bundle) -> Alignment:
        graphs = self.chosen(bundle)
        for key in graphs:
            require_square(bundle.arrays[key].spec)
        if graphs[0] in bundle.axes and not self.as_:
            return align(bundle, graphs, 0)
        count = bundle.arrays[graphs[0]].spec.shape[0]
        axes: dict[str, tuple[int, ...]] = dict.fromkeys(graphs, (0, 1))
        for key, source in {} if self.as_ else bundle.arrays.items():
            spec = source.spec
            if key in EDGE_KEYS and not spec.sparse:
                continue
            if key not in axes and spec.rank and (count is None or None in spec.shape):
                axes[key] = ()  # whether it is a node array is not yet known
            elif key not in axes and count in spec.shape[:1] + spec.shape[-1:]:
                axes[key] = (
                    (0, 1) if spec.sparse and is_square(spec) else (0,) if spec.shape[0] == count else (spec.rank - 1,)
                )
        return aligned(bundle, axes)

    def _stored(self, nodes: Alignment, results: dict[str, Source], ids: Source) -> Bundle:
        undecided = {key: nodes.bundle.arrays[key].spec for key, axes in nodes.axes.items() if not axes}
        results |= {key: Planned(spec.but(shape=(None,) * spec.rank, nnz=None)) for key, spec in undecided.items()}
        bundle = self.stored(nodes.bundle, results, {})
        if self.map in results and results[self.map].spec.rank == 1:
            return bundle
        if self.map in bundle.arrays:
            raise UsageError(
                f"there is already an array '{self.map}', and it is no list of nodes. Choose another --map."
            )
        axes = {**bundle.axes, self.map: (nodes.label,)} if nodes.label else bundle.axes
        return bundle.with_arrays({self.map: ids}).but(axes=axes)
