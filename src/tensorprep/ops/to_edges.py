"""`to-edges`."""

from __future__ import annotations

import re
from collections.abc import Collection

import numpy as np

from tensorprep.backend.arrays import positions_on_device_of
from tensorprep.backend.masks import any_true
from tensorprep.engine.executors.entries import coo_blocks, eliminate_zeros, to_canonical, to_coo
from tensorprep.engine.packing import read_unpacked
from tensorprep.engine.runtime.context import budget, note
from tensorprep.engine.sources.basic import Mapped, Streamed, host_blocks, on_device
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.long_rows import stack_rows
from tensorprep.model.attributes import without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import require_free
from tensorprep.ops.base.graph_op import EDGE_ATTRIBUTES, GraphOp, find_matrices, require_matrix
from tensorprep.ops.base.kinds import NAME
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.alignment import EDGES, align, find_labelled_axes

_INT64 = np.dtype(np.int64)


class ToEdges(GraphOp, BundleOp):
    """Turn an adjacency matrix into a 2 x E list of int64, as PyG and DGL take it.

    Edges are sorted by source and then by target. Duplicates add up, and a zero is no edge. For PyG, add
    --as edge_index. After from-edges, edge attributes are sorted along with the edges.
    """

    name = "to-edges"
    example = "adjacency.npz --as edge_index --weights edge_weight -o out/edges.npz"

    weights: str | None = param(NAME, "Store the weights too, under this name.", None)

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
        (key,) = self.select_keys(bundle)
        spec = read_unpacked(bundle, key).spec
        require_matrix(spec)
        edges, weights = Planned(Spec("dense", (2, None), _INT64)), Planned(Spec("dense", (None,), spec.dtype))
        return self._store(bundle, key, edges, weights, _attribute_label(bundle, key) or _free_label(bundle))

    def run(self, bundle: Bundle) -> Bundle:
        (key,) = self.select_keys(bundle)
        graph = read_unpacked(bundle, key)
        entries = Cached(eliminate_zeros(to_canonical(to_coo(on_device(graph)))))
        count, is_weighted = _count_edges(entries)
        if is_weighted and self.weights is None:
            note(f"'{key}' has weights other than 1, which the list leaves out. To keep them, add --weights NAME.")
        label = _attribute_label(bundle, key)
        if label and count == graph.spec.nnz:
            bundle = align(bundle, (), label).select(_sorted_order(graph))
            bundle = bundle.with_results({key: entries.with_spec(nnz=count)}, same_values=True)
            bundle = bundle.replace(entry_axes={**bundle.entry_axes, key: label})
        else:
            label = _free_label(bundle)
            _note_unaligned_attributes(bundle, key)
        return self._store(bundle, key, _list_edges(entries, count), _list_weights(entries, count), label)

    def _store(self, bundle: Bundle, key: str, edges: Source, weights: Source, label: str) -> Bundle:
        name = self.as_ or key
        require_free(bundle, name, key)
        attrs = without_keys(bundle.attrs, [name])
        result = bundle.with_results({name: edges}).with_labels({name: (None, label)}, use_places=False)
        if self.weights:
            require_free(result, self.weights)
            result = result.with_results({self.weights: weights}).with_labels({self.weights: (label,)})
        return result.replace(attrs=attrs, computed=bundle.computed | {name})


def _attribute_label(bundle: Bundle, key: str) -> str | None:
    """Return the label of the edge attributes that line up with the graph's entries, if there are any."""
    label = bundle.entry_axes.get(key)
    return label if label in bundle.sizes else None


def _free_label(bundle: Bundle) -> str:
    label, taken = EDGES, bundle.sizes
    while label in taken:
        label = f"new_{label}"
    return label


def _note_unaligned_attributes(bundle: Bundle, key: str) -> None:
    labelled = find_labelled_axes(bundle, {EDGES, bundle.entry_axes.get(key, EDGES)})
    attributes = [name for name in bundle.arrays if name in labelled or re.fullmatch(EDGE_ATTRIBUTES, name)]
    if others := [name for name in attributes if name != key]:
        note(f"the list is sorted and merged, and does not line up with {format_list(others)}.")


def _count_edges(entries: Source) -> tuple[int, bool]:
    """Return the number of entries, and whether any is other than 1."""
    count, is_weighted = 0, False
    for block in entries.blocks():
        count += len(block.data)
        is_weighted = is_weighted or any_true(block.data != 1)
    return count, is_weighted


def _sorted_order(graph: Source) -> Array:
    """Return the stored place of each entry of a COO array without duplicates, in sorted order."""

    def number_entries(block: Block, places: Positions) -> Block:
        return block.with_data(positions_on_device_of(places, block.data))

    budget().require(16 * (graph.spec.nnz or 0), "the order of the edge attributes")
    numbered = Mapped(graph, graph.spec.replace(dtype=_INT64), number_entries)
    return np.concatenate([np.zeros(0, _INT64), *(block.data for block in host_blocks(to_canonical(numbered)))])


def _list_edges(entries: Source, count: int) -> Source:
    def list_nodes(axis: int) -> Source:
        spec = Spec("dense", (count,), _INT64)
        return Streamed(spec, lambda: (Dense(block.coords[axis].astype(_INT64)) for block in coo_blocks(entries)))

    return stack_rows(Spec("dense", (2, count), _INT64), list_nodes)


def _list_weights(entries: Source, count: int) -> Source:
    spec = Spec("dense", (count,), entries.spec.dtype)
    return Streamed(spec, lambda: (Dense(block.data) for block in entries.blocks()))
