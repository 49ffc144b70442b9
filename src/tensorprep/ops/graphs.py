"""The ops on an adjacency matrix: `self-loops`, `symmetrize` and `subgraph`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

import numpy as np

from tensorprep.backend.blocks import coordinates
from tensorprep.backend.casting import exact_scalar
from tensorprep.engine.alignment import Alignment
from tensorprep.engine.axes import NODES, free_label
from tensorprep.engine.executors import components
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.entries import (
    KEEP,
    DuplicateMerger,
    concat_entries,
    eliminate_zeros,
    filter_entries,
    to_canonical,
    to_coo,
)
from tensorprep.engine.executors.layouts import restore_layout, to_layout
from tensorprep.engine.executors.merge import merge
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.joining import pad_with_zeros, sum_sizes
from tensorprep.engine.runtime.context import budget, detail, note
from tensorprep.engine.sources.basic import Streamed, from_array, on_device
from tensorprep.engine.sources.cache import cache_for_two_passes, cache_unless_rereadable
from tensorprep.engine.sources.streams import block_spans
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import index_dtype, is_complex
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Positions, Source, positions_to_array
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Coo
from tensorprep.model.variable import Effect, Variable
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import ArrayOp
from tensorprep.ops.base.graph_op import GraphOp, find_matrices, is_square, require_matrix, require_square
from tensorprep.ops.base.kinds import FLAG, KEY, NAME, NUMBER, choice
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.alignment import align, settle_rivals
from tensorprep.ops.shared.graph_arrays import align_nodes, find_stray_ids, is_edge_attribute_name
from tensorprep.ops.shared.row_filter import RowFilter

_NODE_ARRAY = r"(?i)[xy]|.*(node|feat|attr|label|class|mask|name|emb|pos).*"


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
        edges = filter_entries(source if layout in ("csr", "csc") else to_coo(source), _off_diagonal_mask)
        if self.action == "remove":
            return restore_layout(edges, layout)
        loops = on_device(self._loops(source))
        if layout not in ("csr", "csc"):
            return restore_layout(concat_entries([edges, loops]), layout)
        if source.spec.canonical:
            return merge(source, to_layout(loops, layout), "last")
        return merge(to_canonical(edges, DuplicateMerger(KEEP)), to_layout(loops, layout), KEEP)

    def _loops(self, graph: Source) -> Source:
        def produce() -> Iterator[Block]:
            for start, stop in block_spans(graph.shape[0], budget().block_items):
                nodes = np.arange(start, stop, dtype=index_dtype(*graph.shape))
                yield Coo(np.full(len(nodes), exact_scalar(self.weight, graph.spec.dtype)), (nodes, nodes), graph.shape)

        return Streamed(Spec("coo", graph.shape, graph.spec.dtype, graph.shape[0], canonical=True), produce)


def _off_diagonal_mask(block: Block, rows: Positions) -> Array:
    sources, targets = coordinates(block, rows)
    return sources != targets


class Symmetrize(GraphOp, ArrayOp):
    """Give every edge its reverse.

    With max, an edge that runs both ways keeps the larger weight, and any other keeps its own, even a negative one.
    With sum, the result is A + A.T. A stored zero is no edge. --bipartite takes a matrix of any shape, such as users by
    items, and gives [[0, A], [A.T, 0]]: the rows are the first nodes, and the columns follow.
    """

    name = "symmetrize"
    example = "adjacency.npz -o out/adjacency.npz"
    adds_reverse_edges = True

    combine: str = param(choice("max", "sum"), "How the two directions' weights combine.", "max", main=True)
    bipartite: bool = param(FLAG, "Take rows and columns as different nodes.", False)

    def select_keys(self, bundle: Bundle) -> list[str]:
        return find_matrices(bundle, self.key) if self.bipartite else super().select_keys(bundle)

    def prepare(self, bundle: Bundle) -> Bundle:
        return bundle if self.bipartite else super().prepare(bundle)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CHANGES

    def plan(self, spec: Spec) -> Spec:
        if self.bipartite:
            require_matrix(spec)
            return Spec(spec.layout, (sum_sizes(spec.shape),) * 2, spec.dtype)
        require_square(spec)
        if self.combine == "max" and is_complex(spec.dtype):
            raise UsageError("complex numbers have no max.", hint="Use --combine sum.")
        return spec.replace(nnz=None)

    def run(self, source: Source) -> Source:
        if source.spec.layout in ("csr", "csc") and not self.bipartite:
            matrix = eliminate_zeros(to_canonical(source))
            return Streamed(matrix.spec, lambda: self._merge_with_transpose(matrix))
        edges = eliminate_zeros(to_coo(cache_unless_rereadable(to_canonical(source))))
        if self.bipartite:
            return to_layout(_link_rows_and_columns(edges), source.spec.layout)
        both_ways = concat_entries([edges, transpose(edges, (1, 0))])
        merger = DuplicateMerger(self.combine, announce=False)
        if source.spec.layout == "coo":
            return to_canonical(both_ways, merger)
        return to_layout(both_ways, source.spec.layout, merger)

    def place_entries(self, source: Source) -> Source:
        if not self.bipartite:
            return source
        size = sum(source.shape)
        return pad_with_zeros(pad_with_zeros(to_coo(source), 1, source.shape[0], size), 0, 0, size)

    def _merge_with_transpose(self, matrix: Source) -> Iterator[Block]:
        forward, backward = cache_for_two_passes(matrix)
        return merge(forward, to_layout(transpose(backward, (1, 0)), matrix.spec.layout), self.combine).blocks()

    def sorts_or_multiplies(self, spec: Spec) -> bool:
        return spec.sparse

    def reorders(self) -> bool:
        return True


def _link_rows_and_columns(edges: Source) -> Source:
    """Return `[[0, A], [A.T, 0]]` of a COO matrix. Only the lower half needs a sort."""
    rows, columns = edges.shape
    upper = pad_with_zeros(to_canonical(edges), 1, rows, rows + columns)
    lower = pad_with_zeros(to_canonical(transpose(edges, (1, 0))), 1, 0, rows + columns)
    return concat([upper, lower], 0).with_spec(canonical=True)


class Subgraph(RowFilter, GraphOp, BundleOp):
    """Keep some nodes, the edges among them, and their rows of every node array.

    A node array has a row for each node, or failing that a column. Edge lists are renumbered, and edge attributes
    follow their edges.
    The old id of each new node is stored as a map.
    If the map exists already, it follows like any node array, and so still leads back to the first ids.
    Lists of node ids, such as train_idx, are filtered and renumbered if --ids names them. An array that may be such
    a list is refused until --ids or --not-ids does.
    """

    name = "subgraph"
    takes_masked = True
    example = "adjacency.npz --index 0,1,2,7 -o out/small.npz"

    map: str = param(NAME, "The name of the map.", "node_ids")
    largest_component: bool = param(
        FLAG, "Keep the largest weakly connected component. Of equal ones, that with the smallest node.", False
    )
    ids: tuple[str, ...] = param(
        KEY, "A list of node ids, or of pairs, to filter and renumber. Repeatable; globs work.", (), repeated=True
    )
    not_ids: tuple[str, ...] = param(
        KEY, "An array that only looks like a list of node ids. Repeatable; globs work.", (), repeated=True
    )

    def validate(self) -> None:
        if self.ids and self.as_:
            raise UsageError("--ids does not go with --as, which leaves the other arrays as they are.")
        has_filter = any(each is not None for each in (self.index, self.mask, self.names, self.among, self.where))
        if has_filter == self.largest_component:
            only = "only " if has_filter else ""
            raise UsageError(f"give {only}one of --index, --mask, --names, --where, --largest-component.")
        if has_filter:
            super().validate()

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        return [*super().extra_reads(bundle), *(self.select_keys(bundle) if self.largest_component else ())]

    def held_bytes(self, bundle: Bundle) -> int:
        if not self.largest_component:
            return super().held_bytes(bundle)
        return components.BYTES_PER_NODE * (self._align_nodes(bundle).length or 0)

    def select_keys(self, bundle: Bundle) -> list[str]:
        """An array of --key that is no graph is a node array."""
        keys = super().select_keys(bundle)
        return [key for key in keys if is_square(bundle.arrays[key].spec)] or keys

    def plan(self, bundle: Bundle) -> Bundle:
        nodes = self._align_nodes(bundle)
        count = self.count_rows(nodes)
        changed = nodes.with_planned(count, alone=self.as_ is not None)
        return self._store(bundle, nodes, changed, Planned(Spec("dense", (count,), np.dtype(np.int64))))

    def run(self, bundle: Bundle) -> Bundle:
        nodes = self._align_nodes(bundle)
        kept = self._find_nodes(nodes)
        ids, counts = np.unique(kept, return_counts=True)
        if len(ids) < len(kept):
            raise DataError(f"node {ids[counts > 1][0]} is asked for more than once.")
        if not self.as_:
            self._refuse_doubts(nodes)
        return self._store(bundle, nodes, nodes.select(kept, alone=self.as_ is not None), from_array(kept))

    def _find_nodes(self, nodes: Alignment) -> Array:
        if not self.largest_component:
            return positions_to_array(self.find_rows(nodes))
        key, *others = self.select_keys(nodes.bundle)
        if others:
            raise UsageError(
                f"--largest-component takes one graph, not {format_list([key, *others])}.",
                hint="Pick it with --key. Other sparse square matrices follow.",
            )
        kept = components.find_largest_component(nodes.bundle.find(key))
        note(f"the largest component has {len(kept):,} of the {nodes.length:,} nodes.")
        return kept

    def _align_nodes(self, bundle: Bundle) -> Alignment:
        graphs = self.select_keys(bundle)
        nodes = align_nodes(bundle, graphs, bundle.matching(self.ids))
        if self.as_:
            return nodes._replace(axes=dict.fromkeys(graphs, (0, 1)))
        if named := [key for key in bundle.matching(self.key) if key not in nodes.axes]:
            tied = align(nodes.bundle, [*graphs, *named], nodes.label)
            nodes = tied._replace(axes=nodes.axes | tied.axes)
        return settle_rivals(nodes, moves_all=False)

    def _refuse_doubts(self, nodes: Alignment) -> None:
        """Refuse the arrays that neither labels, lengths nor usual names place."""
        bundle = nodes.bundle
        not_ids = bundle.matching(self.not_ids)
        if keys := [key for key in find_stray_ids(nodes) if key not in not_ids]:
            raise UsageError(
                f"the nodes get new numbers, which would outdate any node ids in {format_list(keys)}.",
                hint=f"For each, add --ids {keys[0]} to renumber it, or --not-ids {keys[0]}.",
            )
        unlabelled = [key for key in bundle.arrays if bundle[key].spec.rank and not bundle[key].related_axes]
        others = [key for key in unlabelled if key not in nodes.axes and not bundle[key].standalone]
        if keys := list(filter(is_edge_attribute_name, others)):
            raise UsageError(
                f"{bundle.describe(keys)} cannot follow the edges, as it has no row for each.", hint="Drop it first."
            )
        graph, known = bundle[self.select_keys(bundle)[0]].spec, [self.map, *bundle.matching(self.key)]
        keys = [key for key in unlabelled if key in nodes.axes and key not in known]
        keys = [key for key in keys if not re.fullmatch(_NODE_ARRAY, key)]
        if keys and graph.layout == "coo" and graph.nnz == nodes.length:
            raise UsageError(
                f"there are as many edges as nodes, so {format_list(keys)} may describe either.",
                hint="Name the graph and each node array with --key. Call an edge attribute edge_attr or the like.",
            )
        if others:
            detail(f"not node arrays, so carried unchanged: {format_list(others)}.")

    def _store(self, bundle: Bundle, nodes: Alignment, changed: Bundle, ids: Source) -> Bundle:
        """Return the result with `ids` as the map, unless an existing map has followed the selection."""
        label = nodes.label
        if self.as_:
            label = free_label(NODES, nodes.bundle)
            graphs = {key: changed[key].replace(dims=(label, label), entry_dim=None) for key in nodes.axes}
            changed = self.store_results(bundle, graphs)
        if self.map in nodes.axes and changed.arrays[self.map].spec.rank == 1:
            return changed
        if self.map in changed.arrays:
            raise UsageError(
                f"there is already an array '{self.map}', and it is no list of nodes.", hint="Choose another --map."
            )
        return changed.with_variables({self.map: Variable(ids, (label,))}).with_default_dims([self.map])
