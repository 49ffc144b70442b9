"""`from-edges`."""

from __future__ import annotations

import re

import numpy as np

from tensorprep.engine.packing import read_unpacked
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import load_values
from tensorprep.engine.sources.stored import StoredCoo
from tensorprep.model.bundle import AxisLabels, Bundle
from tensorprep.model.dtypes import is_integer_or_float
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.ops.base.array_op import Keyed
from tensorprep.ops.base.graph_op import EDGE_ATTRIBUTES, EDGE_KEYS, with_map_as_node_array
from tensorprep.ops.base.kinds import ARRAY
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.alignment import EDGES
from tensorprep.ops.shared.coordinates import FromCoordinates, coordinate_streams, infer_size, ones
from tensorprep.ops.shared.operands import Inline, require_vector

_FEATURES = r"(?i)(node_?)?(x|feat|feats|features|attr|attrs)"


class FromEdges(FromCoordinates, Keyed, BundleOp):
    """Turn a 2 x E or E x 2 edge list into a square COO adjacency matrix.

    In an E x 3 list, the last column holds the weights. The node count comes from --nodes, or from the rows of a
    feature array such as x or node_features, or else from the largest id.
    """

    name = "from-edges"
    group = "Construction"
    example = "graph.npz --key edges --as adj -o out/graph.npz"

    weights: Source | None = param(ARRAY, "One weight for each edge. [default: float32 ones]", None)
    nodes: Source | None = param(ARRAY, "The number of nodes, or an array with a row for each.", None, main=True)

    def plan(self, bundle: Bundle) -> Bundle:
        key = self._edges_key(bundle)
        edges, axis = read_unpacked(bundle, key).spec, self._entry_axis(bundle.arrays[key].spec)
        if not is_integer_or_float(edges.dtype):
            raise UsageError(f"edges must be whole numbers, not {edges}.", hint="remap-ids turns names into numbers.")
        dtype = edges.dtype if edges.shape[1 - axis] == 3 else np.dtype(np.float32)
        if self.weights:
            require_vector(self.weights.spec, "--weights", edges.shape[axis])
            self.weights.spec.require_numbers()
            dtype = self.weights.spec.dtype
        nodes, _ = self._node_count(bundle, key)
        return self._stored(bundle, key, Planned(Spec("coo", (nodes, nodes), dtype, edges.shape[axis])))

    def run(self, bundle: Bundle) -> Bundle:
        key = self._edges_key(bundle)
        edges = read_unpacked(bundle, key)
        sources, targets, *third = coordinate_streams(edges, self._entry_axis(edges.spec))
        if third:
            note("the third column is taken as the weights.")
        nodes, features = self._node_count(bundle, key)
        if features:
            note(f"{nodes:,} nodes, one for each row of '{features}'.")
        if nodes is None:
            nodes = max(infer_size(sources, "the edge list"), infer_size(targets, "the edge list"))
            note(f"{nodes:,} nodes, inferred from the largest id. If later ones have no edges, set --nodes.")
        weights = self.weights or (third[0] if third else ones(sources.shape[0]))
        return self._stored(bundle, key, StoredCoo(f"'{key}'", (nodes, nodes), weights, [sources, targets]))

    def _stored(self, bundle: Bundle, key: str, graph: Source) -> Bundle:
        """Edge attributes get the label of the edge list's axis, which the graph's entries run over."""
        axis = self._entry_axis(bundle.arrays[key].spec)
        label = bundle.label(key, axis) or EDGES
        axes: dict[str, AxisLabels] = dict.fromkeys(self._edge_attributes(bundle, key, graph.spec), (label,))
        if axes and self.as_ not in (None, key):
            axes[key] = (None, label) if axis else (label,)
        changed = (
            bundle.with_results({key: graph}).replace(places={}).with_labels({key: ()}).replace(places=bundle.places)
        )
        result = self.store_results(bundle, changed, [key]).with_labels(axes)
        if label in result.axis_lengths():
            result = result.replace(entry_axes={**result.entry_axes, self.as_ or key: label})
        return with_map_as_node_array(result, bundle.id_axes.get(key))

    def _edge_attributes(self, bundle: Bundle, edges_key: str, graph: Spec) -> list[str]:
        """Return the unlabelled arrays with a row for each edge. With as many nodes, only their names can tell."""
        keys = [
            key
            for key, source in bundle.arrays.items()
            if key != edges_key and key not in bundle.axes and source.spec.shape[:1] == (graph.nnz,) != (None,)
        ]
        if graph.shape[0] not in (graph.nnz, None):
            return keys
        return [key for key in keys if re.fullmatch(EDGE_ATTRIBUTES, key) or bundle.arrays[key] is self.weights]

    def _edges_key(self, bundle: Bundle) -> str:
        usual = [key for key in EDGE_KEYS if key in bundle.arrays]
        key, *others = usual if len(usual) == 1 and not self.key else self.select_keys(bundle)
        if others:
            raise UsageError(f"one array holds the edges, not {bundle.describe([key, *others])}.")
        return key

    def _entry_axis(self, edges: Spec) -> int:
        weighted = edges.shape[1:] == (3,) and not self.weights and (edges.shape[0] != 2 or self.entries == "rows")
        return 0 if weighted and self.entries != "columns" else self.entry_axis(edges, (2,), None)

    def _node_count(self, bundle: Bundle, edges_key: str) -> tuple[int | None, str | None]:
        """The count, if specs tell it, and the key of the features that it was taken from."""
        if isinstance(self.nodes, Planned) and not self.nodes.spec.rank:
            return None, None
        if self.nodes and (isinstance(self.nodes, Inline) or not self.nodes.spec.rank):
            counts = load_values(self.nodes).ravel().tolist()
            if len(counts) != 1 or type(counts[0]) not in (int, float) or not 0 <= counts[0] < 2**63 or counts[0] % 1:
                raise UsageError("--nodes is one whole number, or the address of an array with a row for each node.")
            return int(counts[0]), None
        if self.nodes:
            return self.nodes.spec.shape[self.nodes.spec.axis(0)], None
        features = [key for key, source in bundle.arrays.items() if re.fullmatch(_FEATURES, key) and source.spec.rank]
        features = [key for key in features if key != edges_key]
        return (bundle.arrays[features[0]].spec.shape[0], features[0]) if len(features) == 1 else (None, None)
