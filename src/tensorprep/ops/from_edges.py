"""`from-edges`."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from tensorprep.engine.packing import read_unpacked
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import load_values
from tensorprep.engine.sources.stored import StoredCoo
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import is_integer_or_float
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.table import AS_NUMBERS, ROWS, EdgeColumns, find_edge_columns
from tensorprep.model.variable import Dims
from tensorprep.model.wording import format_list, format_shape
from tensorprep.ops.base.array_op import require_free
from tensorprep.ops.base.graph_op import EDGE_ATTRIBUTES, EDGE_KEYS, with_map_as_node_array
from tensorprep.ops.base.kinds import ARRAY, FLAG
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.alignment import EDGES
from tensorprep.ops.shared.coordinates import FromCoordinates, coordinate_streams, infer_size, labels_that_fit, ones
from tensorprep.ops.shared.edge_lists import (
    PICK_COLUMNS,
    ReadsEdgeLists,
    has_member,
    note_third_column,
    with_columns_shown,
    without_matrix,
)
from tensorprep.ops.shared.operands import Inline, require_vector

_FEATURES = r"(?i)(node_?)?(x|feat|feats|features|attr|attrs)"


class _EdgeList(NamedTuple):
    """An edge list in a bundle: one matrix, or columns."""

    key: str
    """Of the matrix, or of the result that takes the place of the columns."""
    columns: EdgeColumns | None
    spec: Spec
    """Of the sources."""
    weights: Spec | None


class FromEdges(FromCoordinates, ReadsEdgeLists, BundleOp):
    """Turn an edge list into a square COO adjacency matrix.

    The list is 2 x E, E x 2 or, with weights, E x 3; or it is columns called source, target and weight, or those that
    --key names in that order. The node count comes from --nodes, or from the rows of a feature array such as x or
    node_features, or from the map of the ids, or else from the largest id.
    """

    name = "from-edges"
    group = "Construction"
    example = "graph.npz --key edges --as adj -o out/graph.npz"

    weights: Source | None = param(ARRAY, "One weight for each edge. [default: float32 ones]", None)
    nodes: Source | None = param(ARRAY, "The number of nodes, or an array with a row for each.", None, main=True)
    bipartite: bool = param(
        FLAG, "Count sources and targets apart, as users and items, for a matrix of any shape.", False
    )

    def validate(self) -> None:
        if self.bipartite and self.nodes:
            raise UsageError("--nodes does not go with --bipartite.", hint="To give a shape, use from-parts.")

    def plan(self, bundle: Bundle) -> Bundle:
        bundle = with_columns_shown(bundle, self.key)
        edges = self._find_edges(bundle)
        weights = self.weights.spec if self.weights else edges.weights
        if weights:
            require_vector(weights, "--weights", edges.spec.shape[0])
            weights.require_numbers()
        nodes, _ = self._node_count(bundle, edges)
        spec = Spec("coo", (nodes, nodes), weights.dtype if weights else np.dtype(np.float32), edges.spec.shape[0])
        return self._store(bundle, edges, Planned(spec))

    def run(self, bundle: Bundle) -> Bundle:
        bundle = with_columns_shown(bundle, self.key)
        edges = self._find_edges(bundle)
        sources, targets, *weights = self._read_columns(bundle, edges)
        nodes, features = self._node_count(bundle, edges)
        if features:
            note(f"{nodes:,} nodes, one for each row of '{features}'.")
        shape = self._infer_shape(bundle, edges, sources, targets) if nodes is None else (nodes, nodes)
        values = self.weights or (weights[0] if weights else ones(sources.shape[0]))
        return self._store(bundle, edges, StoredCoo(f"'{edges.key}'", shape, values, [sources, targets]))

    def _find_edges(self, bundle: Bundle) -> _EdgeList:
        columns = None
        if self.entries != "columns":
            columns = self.text_file_columns(bundle, edge_per_line=self.entries == "rows") or self._table_columns(
                bundle
            )
        if columns is None:
            key = self._matrix_key(bundle)
            matrix = read_unpacked(bundle, key).spec
            axis = self._entry_axis(bundle, key)
            ids = [matrix.replace(shape=(matrix.shape[axis],))]
            edges = _EdgeList(key, None, ids[0], ids[0] if matrix.shape[1 - axis] == 3 else None)
        else:
            ids = [_read_numbers(bundle, key).spec for key in columns.ids[:2]]
            for name, spec in zip(columns.ids, ids, strict=False):
                require_vector(spec, f"'{name}'", ids[0].shape[0])
            weights = None if columns.weight is None else _read_numbers(bundle, columns.weight).spec
            edges = _EdgeList(
                UNNAMED if columns.source in bundle.members else _free_key(bundle), columns, ids[0], weights
            )
        for spec in ids:
            if not is_integer_or_float(spec.dtype):
                raise UsageError(
                    f"edges must be whole numbers, not {spec}.", hint="remap-ids turns names into numbers."
                )
        return edges

    def _table_columns(self, bundle: Bundle) -> EdgeColumns | None:
        if not self.key:
            return None if any(key in bundle.arrays for key in EDGE_KEYS) else find_edge_columns(bundle.data_keys())
        keys = bundle.matching(self.key)
        if len(keys) in (2, 3) and all(bundle.arrays[key].spec.rank == 1 for key in keys):
            return EdgeColumns(*keys)
        return None

    def _matrix_key(self, bundle: Bundle) -> str:
        usual = [key for key in EDGE_KEYS if key in bundle.arrays]
        if len(usual) == 1 and not self.key:
            return usual[0]
        keys = bundle.data_keys()
        if not self.key and len(keys) > 1 and all(bundle.arrays[key].spec.rank == 1 for key in keys):
            raise UsageError(f"nothing says which of {format_list(keys)} are source and target.", hint=PICK_COLUMNS)
        key, *others = self.select_keys(bundle)
        if others:
            raise UsageError(
                f"the edges are one matrix, or two or three columns, not {bundle.describe([key, *others])}."
            )
        return key

    def _entry_axis(self, bundle: Bundle, key: str) -> int:
        edges = bundle.arrays[key].spec
        if self.entries is None and edges.shape[1:] in ((2,), (3,)) and bundle.label(key) == EDGES:
            return 0
        weighted = edges.shape[1:] == (3,) and not self.weights and (edges.shape[0] != 2 or self.entries == "rows")
        return 0 if weighted and self.entries != "columns" else self.entry_axis(edges, (2,), None)

    def _read_columns(self, bundle: Bundle, edges: _EdgeList) -> list[Source]:
        """Return the sources, the targets and any weights."""
        if edges.columns:
            if not self.key and not self.weights:
                note_third_column(edges.columns)
            return [_read_numbers(bundle, key) for key in edges.columns[:3] if key is not None]
        matrix = read_unpacked(bundle, edges.key)
        if edges.weights:
            note("the third column is taken as the weights.")
        return coordinate_streams(matrix, self._entry_axis(bundle, edges.key))

    def _node_count(self, bundle: Bundle, edges: _EdgeList) -> tuple[int | None, str | None]:
        """Return the count, if specs tell it, and the key of the features that it was taken from."""
        if self.nodes:
            return _read_node_count(self.nodes), None
        features = [
            key
            for key, source in bundle.arrays.items()
            if re.fullmatch(_FEATURES, key) and source.spec.rank and key != edges.key and bundle.label(key) != ROWS
        ]
        if len(features) != 1 or self.bipartite:
            return None, None
        return bundle.arrays[features[0]].spec.shape[0], features[0]

    def _infer_shape(self, bundle: Bundle, edges: _EdgeList, sources: Source, targets: Source) -> Shape:
        maps = _find_maps(bundle, edges)
        if maps and (edges.columns if self.bipartite else maps[0] == maps[1]):
            shape = tuple(bundle.find(key).shape[0] for key in maps)
            note(f"the shape {format_shape(shape)} is that of the ids in {format_list(dict.fromkeys(maps))}.")
            return shape
        listed = edges.columns and edges.columns.nodes
        rows = infer_size(_read_numbers(bundle, listed) if listed else sources, "the edge list")
        columns = infer_size(targets, "the edge list")
        if self.bipartite:
            note(
                f"the shape {format_shape((rows, columns))} is inferred from the largest ids, "
                "so train and test sets may differ in shape. To set it, use from-parts --shape."
            )
            return rows, columns
        nodes = max(rows, columns)
        note(f"{nodes:,} nodes, inferred from the largest id. If later ones have no edges, set --nodes.")
        if self.adjacency_list and rows != nodes:
            note("if the lines are users and their items, add --bipartite.")
        return nodes, nodes

    def _store(self, bundle: Bundle, edges: _EdgeList, graph: Source) -> Bundle:
        if edges.columns is None:
            return self._store_for_matrix(bundle, edges.key, graph)
        if edges.columns.source in bundle.members:
            changed = without_matrix(bundle).with_results({UNNAMED: graph})
            return self.store_results(bundle, changed, [UNNAMED])
        return self._store_for_columns(bundle, edges.columns, self.as_ or edges.key, graph)

    def _store_for_columns(self, bundle: Bundle, columns: EdgeColumns, key: str, graph: Source) -> Bundle:
        """The table's other columns become edge attributes."""
        rest = bundle if self.as_ else bundle.only(lambda name: name not in columns)
        require_free(rest, key)
        result = rest.with_results({key: graph}).replace(main=key)
        if (label := bundle.label(columns.source)) in result.sizes:
            result = result.relabelled({label: EDGES}).replace(entry_axes={**result.entry_axes, key: EDGES})
        maps = [bundle.id_axes.get(name) for name in columns[:2]]
        if self.bipartite:
            return result.with_labels({key: labels_that_fit(result, maps, graph.spec.shape)})
        if None not in maps and maps[0] != maps[1]:
            raise UsageError(
                f"'{columns.source}' and '{columns.target}' have different maps, so one number means two nodes.",
                hint="Add --bipartite, or number them with remap-ids --shared.",
            )
        return with_map_as_node_array(result, maps[0])

    def _store_for_matrix(self, bundle: Bundle, key: str, graph: Source) -> Bundle:
        """Edge attributes get the label of the edge list's axis, which the graph's entries run over."""
        axis = self._entry_axis(bundle, key)
        label = bundle.label(key, axis) or EDGES
        axes: dict[str, Dims] = dict.fromkeys(self._edge_attributes(bundle, key, graph.spec), (label,))
        if axes and self.as_ not in (None, key):
            axes[key] = (None, label) if axis else (label,)
        changed = (
            bundle.with_results({key: graph}).replace(places={}).with_labels({key: ()}).replace(places=bundle.places)
        )
        result = self.store_results(bundle, changed, [key]).with_labels(axes)
        if label in result.sizes:
            result = result.replace(entry_axes={**result.entry_axes, self.as_ or key: label})
        return with_map_as_node_array(result, bundle.id_axes.get(key, f"{key}_ids"))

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


def _find_maps(bundle: Bundle, edges: _EdgeList) -> list[str]:
    """Return the keys of the maps that the sources and the targets refer to, if the bundle holds both."""
    names = edges.columns[:2] if edges.columns else (edges.key, edges.key)
    maps = [key for name in names if (key := bundle.find_id_map(bundle.id_axes.get(name or "")))]
    return maps if len(maps) == 2 else []


def _free_key(bundle: Bundle) -> str:
    return "adjacency" if UNNAMED in bundle.arrays else UNNAMED


def _read_numbers(bundle: Bundle, key: str) -> Source:
    """Return a column, reading a text file's `007` as 7."""
    as_numbers = f"{AS_NUMBERS}/{key}"
    return read_unpacked(bundle, as_numbers if has_member(bundle, as_numbers) else key)


def _read_node_count(nodes: Source) -> int | None:
    """Return the number that `--nodes` holds, as OGB has it in a list of one, or else the number of its rows."""
    is_count = isinstance(nodes, Inline) or not nodes.spec.rank or (nodes.spec.shape == (1,) and nodes.spec.numeric)
    if not is_count:
        return nodes.spec.shape[0]
    if isinstance(nodes, Planned):
        return None
    counts = load_values(nodes).ravel().tolist()
    if len(counts) != 1 or type(counts[0]) not in (int, float) or not 0 <= counts[0] < 2**63 or counts[0] % 1:
        raise UsageError("--nodes is one whole number, or the address of an array with a row for each node.")
    return int(counts[0])
