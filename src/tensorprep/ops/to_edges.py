"""`to-edges`."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from tensorprep.backend.masks import any_true
from tensorprep.engine.axes import EDGES, ENDS, free_label
from tensorprep.engine.edge_attributes import follow_by_coordinates, follow_entries, has_edge_attributes
from tensorprep.engine.executors.elementwise import masked_to_float
from tensorprep.engine.executors.entries import coo_blocks, eliminate_zeros, to_canonical, to_coo
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.runtime.context import detail
from tensorprep.engine.sources.basic import Streamed, on_device
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.long_rows import stack_rows
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Dense
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import require_free
from tensorprep.ops.base.graph_op import EDGE_KEYS, GraphOp, find_matrices, is_square, require_matrix
from tensorprep.ops.base.kinds import FLAG, NAME
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.graph_arrays import align_nodes, is_edge_attribute_name, with_entry_attributes

_INT64 = np.dtype(np.int64)


class ToEdges(GraphOp, BundleOp):
    """Turn an adjacency matrix into a 2 x E list of int64, as PyG and DGL take it.

    Edges are sorted by source and then by target. Duplicates add up, and a zero is no edge. For PyG, add
    --as edge_index. Edge attributes are sorted along with the edges. Weights other than 1 need --weights or
    --drop-weights.
    """

    name = "to-edges"
    example = "adjacency.npz --as edge_index --weights edge_weight -o out/edges.npz"

    weights: str | None = param(NAME, "Store the weights too, under this name.", None)
    drop_weights: bool = param(FLAG, "Leave out the weights.", False)

    def validate(self) -> None:
        if self.weights and self.drop_weights:
            raise UsageError("--weights does not go with --drop-weights.")

    def select_keys(self, bundle: Bundle) -> list[str]:
        keys = find_matrices(bundle, self.key)
        if len(keys) > 1:
            raise UsageError(f"there are several graphs: {bundle.describe(keys)}.", hint="Pick one with --key.")
        return keys

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        return self.select_keys(bundle)

    def reorders(self) -> bool:
        return True

    def plan(self, bundle: Bundle) -> Bundle:
        bundle, key = self._with_labels(bundle)
        spec = masked_to_float(bundle.arrays[key]).spec
        if has_edge_attributes(bundle, bundle[key]):
            bundle = follow_entries(bundle, key, None)
        edges, weights = Planned(Spec("dense", (2, None), _INT64)), Planned(Spec("dense", (None,), spec.dtype))
        return self._store(bundle, key, edges, weights)

    def run(self, bundle: Bundle) -> Bundle:
        bundle, key = self._with_labels(bundle)
        graph = masked_to_float(bundle.arrays[key])
        entries = Cached(eliminate_zeros(to_canonical(to_coo(on_device(graph)))))
        count, is_weighted = _count_edges(entries)
        if has_edge_attributes(bundle, bundle[key]):
            keeps_layout = graph.spec.layout in ("csr", "dense")
            sorted_graph = restore_layout(entries, graph.spec.layout) if keeps_layout else entries.with_spec(nnz=count)
            bundle = follow_by_coordinates(bundle.with_arrays({key: sorted_graph}), key, graph)
        else:
            self._refuse_stray_attributes(bundle, key)
        if is_weighted and not (self.weights or self.drop_weights):
            raise DataError(
                f"'{key}' has weights other than 1, which a list of pairs cannot hold.",
                hint="Store them with --weights NAME, or add --drop-weights.",
            )
        return self._store(bundle, key, _list_edges(entries, count), _list_weights(entries, count))

    def _refuse_stray_attributes(self, bundle: Bundle, key: str) -> None:
        """Refuse edge attributes that would pass for the new list's, though they are not in its order."""
        others = [name for name in bundle.data_keys() if name != key and bundle[name].spec.rank]
        lists = [name for name in others if bundle[name].refers_to and EDGES in bundle[name].dims]
        stray = [name for name in others if bundle.label(name) == EDGES or is_edge_attribute_name(name)]
        stray = [name for name in stray if name not in lists and bundle[name].spec.dense]
        if stray and lists and (self.as_ or key) not in EDGE_KEYS:
            detail(f"{format_list(stray)} still goes with {format_list(lists)}.")
        elif stray:
            raise UsageError(
                f"the edges of '{key}' are not those of {format_list(stray)}, which would not line up with the list.",
                hint="Drop those arrays first, or make the graph by from-edges without --as, so that they follow.",
            )

    def _with_labels(self, bundle: Bundle) -> tuple[Bundle, str]:
        """Return the bundle with the node arrays labelled, since the list cannot show how many nodes there are."""
        (key,) = self.select_keys(bundle)
        bundle = self.prepare(bundle)
        graph = bundle[key]
        require_matrix(masked_to_float(graph.source).spec)
        if graph.spec.shape[0] is None or not is_square(graph.spec) or graph.dim(0) != graph.dim(1):
            return with_entry_attributes(bundle, key), key
        nodes = align_nodes(bundle, [key])
        dims = {
            name: tuple(nodes.label if axis in axes else label for axis, label in enumerate(bundle[name].all_dims))
            for name, axes in nodes.axes.items()
        }
        return nodes.bundle.with_fields(dims=dims), key

    def _store(self, bundle: Bundle, key: str, edges: Source, weights: Source) -> Bundle:
        name, graph = self.as_ or key, bundle[key]
        require_free(bundle, name, key)
        label = graph.entry_dim if has_edge_attributes(bundle, graph) else free_label(EDGES, bundle)
        nodes = graph.dim(0) if graph.dim(0) == graph.dim(1) else None
        result = bundle.with_variables({name: Variable(edges, (ENDS, label), refers_to=nodes, computed=True)})
        if not self.weights:
            return result
        require_free(result, self.weights)
        return result.with_variables({self.weights: Variable(weights, (label,))}).with_default_dims([self.weights])


def _count_edges(entries: Source) -> tuple[int, bool]:
    """Return the number of entries, and whether any is other than 1."""
    count, is_weighted = 0, False
    for block in entries.blocks():
        count += len(block.data)
        is_weighted = is_weighted or any_true(block.data != 1)
    return count, is_weighted


def _list_edges(entries: Source, count: int) -> Source:
    def list_nodes(axis: int) -> Source:
        spec = Spec("dense", (count,), _INT64)
        return Streamed(spec, lambda: (Dense(block.coords[axis].astype(_INT64)) for block in coo_blocks(entries)))

    return stack_rows(Spec("dense", (2, count), _INT64), list_nodes)


def _list_weights(entries: Source, count: int) -> Source:
    spec = Spec("dense", (count,), entries.spec.dtype)
    return Streamed(spec, lambda: (Dense(block.data) for block in entries.blocks()))
