"""The ops on an adjacency matrix: `self-loops`, `symmetrize` and `subgraph`."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from tensorprep.backend.blocks import coordinates
from tensorprep.backend.casting import exact_scalar
from tensorprep.backend.coordinates import isin_sorted
from tensorprep.engine.executors.entries import (
    DuplicateMerger,
    concat_entries,
    eliminate_zeros,
    filter_entries,
    to_canonical,
    to_coo,
)
from tensorprep.engine.executors.layouts import restore_layout, to_layout
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import budget, note
from tensorprep.engine.sources.basic import Streamed, from_array, host_blocks, on_device
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.streams import block_spans
from tensorprep.model.bundle import UNALIGNED, Bundle
from tensorprep.model.dtypes import index_dtype, is_complex
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Block, Planned, Positions, Source, all_as, positions_to_array
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Coo
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import ArrayOp, Effect
from tensorprep.ops.base.graph_op import EDGE_ATTRIBUTES, EDGE_KEYS, GraphOp, is_square, require_square
from tensorprep.ops.base.kinds import NAME, NUMBER, choice
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.alignment import Alignment, align, make_alignment
from tensorprep.ops.shared.row_filter import RowFilter


class SelfLoops(GraphOp, ArrayOp):
    """Set or clear the diagonal, keeping the dtype.

    add gives every node exactly one loop, in place of any that it had.
    """

    name = "self-loops"
    example = "adjacency.npz add -o out/adjacency.npz"

    action: str = param(choice("add", "remove"), "What to do.", main=True, positional=True)
    weight: float = param(NUMBER, "The weight of an added loop.", 1)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CHANGES

    def plan(self, spec: Spec) -> Spec:
        require_square(spec)
        exact_scalar(self.weight, spec.dtype)
        return spec.replace(nnz=None, canonical=False)

    def run(self, source: Source) -> Source:
        layout = source.spec.layout
        edges = filter_entries(source if layout in ("csr", "csc") else to_coo(source), _off_diagonal)
        if self.action == "add":
            loops = Streamed(Spec("coo", source.shape, source.spec.dtype), lambda: self._loops(source))
            edges = concat_entries([edges, on_device(loops)])
        return restore_layout(edges, layout)

    def _loops(self, source: Source) -> Iterator[Block]:
        for start, stop in block_spans(source.shape[0], budget().block_items):
            nodes = np.arange(start, stop, dtype=index_dtype(*source.shape))
            yield Coo(np.full(len(nodes), exact_scalar(self.weight, source.spec.dtype)), (nodes, nodes), source.shape)


def _off_diagonal(block: Block, rows: Positions) -> Array:
    sources, targets = coordinates(block, rows)
    return sources != targets


class Symmetrize(GraphOp, ArrayOp):
    """Give every edge its reverse.

    With max, an edge that runs both ways keeps the larger weight. With sum, the result is A + A.T.
    A stored zero is no edge.
    """

    name = "symmetrize"
    example = "adjacency.npz -o out/adjacency.npz"

    combine: str = param(choice("max", "sum"), "How the two directions' weights combine.", "max", main=True)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CHANGES

    def plan(self, spec: Spec) -> Spec:
        require_square(spec)
        if self.combine == "max" and is_complex(spec.dtype):
            raise UsageError("complex numbers have no max.", hint="Use --combine sum.")
        return spec.replace(nnz=None)

    def run(self, source: Source) -> Source:
        edges = eliminate_zeros(to_coo(cache_unless_rereadable(to_canonical(source))))
        both_ways, merger = (
            concat_entries([edges, transpose(edges, (1, 0))]),
            DuplicateMerger(self.combine, announce=False),
        )
        return (
            to_canonical(both_ways, merger)
            if source.spec.layout == "coo"
            else to_layout(both_ways, source.spec.layout, merger)
        )

    def reorders(self) -> bool:
        return True


class Subgraph(RowFilter, GraphOp, BundleOp):
    """Keep some nodes, the edges among them, and their rows of every node array.

    A node array has a row for each node, or failing that a column. After from-edges, edge attributes follow too.
    The old id of each new node is stored as a map.
    If the map exists already, it follows like any node array, and so still leads back to the first ids.
    """

    name = "subgraph"
    example = "adjacency.npz --index 0,1,2,7 -o out/small.npz"

    map: str = param(NAME, "The name of the map.", "node_ids")

    def plan(self, bundle: Bundle) -> Bundle:
        nodes = self._nodes(bundle)
        count = self.filtered_count(nodes)
        changed = nodes.with_planned(count)
        for label in self._edge_labels(bundle).values():
            changed = align(changed, (), label).with_planned(None)
        return self._stored(nodes, changed, Planned(Spec("dense", (count,), np.dtype(np.int64))))

    def run(self, bundle: Bundle) -> Bundle:
        nodes = self._nodes(bundle)
        kept = positions_to_array(self.filtered_positions(nodes))
        ids, counts = np.unique(kept, return_counts=True)
        if len(ids) < len(kept):
            raise DataError(f"node {ids[counts > 1][0]} is asked for more than once.")
        self._note_assumptions(nodes)
        changed = nodes.with_selected(nodes.selector()(kept), kept)
        for key, label in self._edge_labels(bundle).items():
            changed = _with_edges_among(changed, bundle.arrays[key], ids, label)
            changed = changed.replace(entry_axes={**changed.entry_axes, key: label})
        return self._stored(nodes, changed, from_array(kept))

    def _edge_labels(self, bundle: Bundle) -> dict[str, str]:
        """Return, for each graph whose entries are in the order of some edge attributes, the label of those."""
        lengths = {} if self.as_ else bundle.axis_lengths()
        graphs = self.select_keys(bundle)
        by_label = {label: key for key, label in bundle.entry_axes.items() if key in graphs and label in lengths}
        return {key: label for label, key in by_label.items()}

    def _nodes(self, bundle: Bundle) -> Alignment:
        graphs = self.select_keys(bundle)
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
        return make_alignment(bundle, axes)

    def _note_assumptions(self, nodes: Alignment) -> None:
        if nodes.label or self.as_:
            return
        bundle, graphs = nodes.bundle, self.select_keys(nodes.bundle)
        following = set(self._edge_labels(bundle).values())
        others = [
            key
            for key, source in bundle.arrays.items()
            if key not in nodes.axes and source.spec.rank and following.isdisjoint(bundle.axes.get(key, ()))
        ]
        if others:
            note(f"not node arrays, so carried unchanged: {format_list(others)}.")
        node_arrays = [key for key in nodes.axes if key not in graphs and key != self.map]
        if node_arrays and bundle.arrays[graphs[0]].spec.nnz == nodes.length:
            note(f"there are as many edges as nodes. Taken as node arrays: {format_list(node_arrays)}.")

    def _stored(self, nodes: Alignment, changed: Bundle, ids: Source) -> Bundle:
        bundle = self.store_results(nodes.bundle, nodes.detached(changed) if self.as_ else changed, nodes.axes)
        if self.map in nodes.axes and bundle.arrays[self.map].spec.rank == 1:
            return bundle
        if self.map in bundle.arrays:
            raise UsageError(
                f"there is already an array '{self.map}', and it is no list of nodes.", hint="Choose another --map."
            )
        return bundle.with_arrays({self.map: ids}).with_labels({self.map: (nodes.label,)})


def _with_edges_among(bundle: Bundle, graph: Source, nodes: Array, label: str) -> Bundle:
    """Return the bundle with the attributes of only those edges of a COO graph that join the ascending `nodes`."""
    inside = [
        isin_sorted(block.coords[0], nodes) & isin_sorted(block.coords[1], nodes)
        for block in all_as(Coo, host_blocks(graph))
    ]
    kept = np.flatnonzero(np.concatenate([np.zeros(0, bool), *inside]))
    edges = align(bundle, (), label)
    lists = [key for key in edges.axes if key in EDGE_KEYS]
    if lists:
        note(f"{format_list(lists)} keeps the edges of the subgraph, with the nodes' old ids.")
    return edges.with_selected(edges.selector()(kept), kept)
