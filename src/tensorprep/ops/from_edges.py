"""`from-edges`."""

from __future__ import annotations

import re
from typing import NamedTuple

from tensorprep.engine.alignment import find_labelled_axes, find_unlabelled
from tensorprep.engine.axes import EDGES, ENDS, NODES, free_label, tie
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import load_values
from tensorprep.engine.sources.stored import StoredCoo
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import FLOAT32, is_integer_or_float
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import PartialShape, Shape, Spec, may_match
from tensorprep.model.table import AS_NUMBERS, EdgeColumns, find_edge_columns, is_weight_name
from tensorprep.model.variable import Axis, Dims, Variable, unnumbered
from tensorprep.model.wording import format_list, format_shape
from tensorprep.ops.base.array_op import require_free
from tensorprep.ops.base.graph_op import EDGE_KEYS
from tensorprep.ops.base.kinds import ARRAY, FLAG
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.coordinates import FromCoordinates, coordinate_streams, infer_size, labels_that_fit, ones
from tensorprep.ops.shared.edge_lists import PICK_COLUMNS, ReadsEdgeLists
from tensorprep.ops.shared.graph_arrays import as_edge_list, find_edge_attributes, with_first_axis
from tensorprep.ops.shared.operands import Inline, require_vector, without_gaps

_FEATURES = r"(?i)(node_?)?(x|feat|feats|features|attr|attrs)"


class _EdgeList(NamedTuple):
    """An edge list in a bundle: one matrix, or columns."""

    bundle: Bundle
    keys: list[str]
    """Of the matrix, or of the sources, the targets and any weights."""
    axis: int = 0
    """The one that runs over the edges."""
    listed_nodes: Source | None = None
    """Nodes that exist whether or not they have edges."""
    is_bare: bool = False
    """Whether it is a bare text file, of which only the graph is kept."""

    @property
    def id_keys(self) -> list[str]:
        return self.keys[:2]

    @property
    def label(self) -> Axis | None:
        return self.bundle.label(self.keys[0], self.axis)

    @property
    def maps(self) -> list[Axis | None]:
        """The axes that the sources and the targets refer to."""
        return [self.bundle[key].refers_to for key in (self.id_keys[0], self.id_keys[-1])]

    def read(self, *, planning: bool) -> list[Source]:
        """Return the sources, the targets and any weights."""
        parts = [without_gaps(self.bundle.find(key), f"'{key}'") for key in self.keys]
        if len(parts) > 1:
            return parts
        spec = parts[0].spec
        if planning:
            return [Planned(spec.replace(shape=(spec.shape[self.axis],)))] * (spec.shape[1 - self.axis] or 2)
        return coordinate_streams(parts[0], self.axis)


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
        edges = self._find_edges(bundle)
        sources, targets, *weights = (each.spec for each in edges.read(planning=True))
        for key, spec in zip(edges.id_keys, (sources, targets), strict=False):
            require_vector(spec, f"'{key}'", sources.shape[0])
            if not is_integer_or_float(spec.dtype):
                raise UsageError(
                    f"edges must be whole numbers, not {spec}.", hint="remap-ids turns names into numbers."
                )
        dtype = FLOAT32
        for spec in [self.weights.spec] if self.weights else weights:
            require_vector(spec, "--weights", sources.shape[0])
            spec.require_numbers()
            dtype = spec.dtype
        nodes = self._count_nodes(edges)
        return self._store(edges, Planned(Spec("coo", (nodes, nodes), dtype, sources.shape[0])))

    def run(self, bundle: Bundle) -> Bundle:
        edges = self._find_edges(bundle)
        sources, targets, *weights = edges.read(planning=False)
        is_named = len(edges.keys) > 1 and (self.key or is_weight_name(edges.keys[-1]))
        if weights and not self.weights and not is_named:
            note("the third column is taken as the weights. If it is not, pick the columns with --key, once for each.")
        nodes = self._count_nodes(edges)
        if nodes is not None and not self.nodes:
            note(f"{nodes:,} nodes, one for each row of '{self._find_features(edges)}'.")
        shape = self._infer_shape(edges, sources, targets) if nodes is None else (nodes, nodes)
        values = self.weights or (weights[0] if weights else ones(sources.shape[0]))
        return self._store(edges, StoredCoo(f"'{self._result_key(edges)}'", shape, values, [sources, targets]))

    def _find_edges(self, bundle: Bundle) -> _EdgeList:
        if self.entries != "columns":
            if bare := self.find_bare_edges(bundle, edge_per_line=self.entries == "rows"):
                table, columns = _with_numbers(bare.table, bundle, bare.columns), bare.columns
                if bare.other_keys and not self.as_:
                    note(
                        f"the edges run from '{columns.source}' to '{columns.target}', without {format_list(bare.other_keys)}."
                    )
                listed = table.find(columns.nodes) if columns.nodes else None
                return _EdgeList(table, _list_keys(columns), listed_nodes=listed, is_bare=True)
            if named := self._table_columns(bundle):
                return _EdgeList(_with_numbers(bundle, bundle, named), _list_keys(named))
        key = self._matrix_key(bundle)
        return _EdgeList(bundle, [key], self._entry_axis(bundle, key))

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
        if self.entries is None and edges.rank == 2 and bundle.label(key) == ENDS:
            return 1
        weighted = edges.shape[1:] == (3,) and not self.weights and (edges.shape[0] != 2 or self.entries == "rows")
        return 0 if weighted and self.entries != "columns" else self.entry_axis(edges, (2,), None)

    def _find_features(self, edges: _EdgeList) -> str | None:
        """Return the key of the one array whose usual name says that it has a row for each node."""
        bundle = edges.bundle
        keys = [key for key in bundle.arrays if re.fullmatch(_FEATURES, key) and key not in edges.keys]
        keys = [key for key in keys if bundle[key].spec.rank and not (edges.label and bundle.label(key) == edges.label)]
        return keys[0] if len(keys) == 1 and not self.bipartite and not self.nodes else None

    def _count_nodes(self, edges: _EdgeList) -> int | None:
        """Return the count, if specs tell it."""
        if self.nodes:
            return _read_node_count(self.nodes)
        features = self._find_features(edges)
        return edges.bundle[features].spec.shape[0] if features else None

    def _infer_shape(self, edges: _EdgeList, sources: Source, targets: Source) -> Shape:
        maps = [edges.bundle.indexes[label] for label in edges.maps if label and label in edges.bundle.indexes]
        if len(maps) == 2 and (len(edges.keys) > 1 if self.bipartite else maps[0] == maps[1]):
            shape = tuple(edges.bundle.find(key).shape[0] for key in maps)
            note(f"the shape {format_shape(shape)} is that of the ids in {format_list(dict.fromkeys(maps))}.")
            return shape
        rows = infer_size(edges.listed_nodes or sources, "the edge list")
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

    def _result_key(self, edges: _EdgeList) -> str:
        if self.as_ or len(edges.keys) == 1:
            return self.as_ or edges.keys[0]
        return "adjacency" if UNNAMED in edges.bundle.arrays and not edges.is_bare else UNNAMED

    def _store(self, edges: _EdgeList, graph: Source) -> Bundle:
        """Return the bundle with the graph, whose entries run over the edges, as the list's other columns do."""
        key = self._result_key(edges)
        bundle, dims = self._label_nodes(edges, graph.spec.shape)
        result = Variable(graph, dims, computed=True)
        if edges.is_bare and not self.as_:
            return bundle.replace(items={key: result})
        bundle, label = _label_edges(edges, bundle, dims)
        if not self.as_ or self.as_ in edges.keys:
            bundle = bundle.only(lambda name: name not in edges.keys)
        attributes = find_edge_attributes(bundle, graph.spec.nnz, graph.spec.shape[0])
        attributes += [name for name in find_unlabelled(bundle) if bundle.arrays[name] is self.weights]
        bundle = with_first_axis(bundle, attributes, label)
        if find_labelled_axes(bundle, {label}).keys() - edges.id_keys:
            result = result.replace(entry_dim=label)
        require_free(bundle, key)
        main = key if len(edges.keys) > 1 else bundle.main
        return bundle.with_variables({key: result}).with_default_dims([key]).replace(main=main)

    def _label_nodes(self, edges: _EdgeList, shape: PartialShape) -> tuple[Bundle, Dims]:
        """Return the graph's axes: those that the ids refer to, or that of the array which has a row for each node."""
        bundle, (sources, targets) = edges.bundle, edges.maps
        if self.bipartite:
            dims = labels_that_fit(bundle, edges.maps, shape) if len(edges.keys) > 1 else ()
            return bundle, dims if any(dims) else ()
        if sources and targets and sources != targets:
            raise UsageError(
                f"'{edges.keys[0]}' and '{edges.keys[1]}' have different maps, so one number means two nodes.",
                hint="Add --bipartite, or number them with remap-ids --shared.",
            )
        given = next(iter(self.tested_labels(bundle, [self.nodes])), None)
        features = self._find_features(edges)
        candidates = [sources, given, features and bundle.label(features), NODES]
        fitting = [each for each in candidates if each and may_match((bundle.sizes.get(each),), shape[:1])]
        label = fitting[0] if fitting else free_label(NODES, bundle)
        if given and given in fitting:
            bundle = tie(bundle, label, given)
        return bundle, (label, label)


def _label_edges(edges: _EdgeList, bundle: Bundle, dims: Dims) -> tuple[Bundle, Axis]:
    """Return the bundle with the list on an axis of edges and referring to the graph's `dims`, and that axis."""
    label = edges.label
    if label is None:
        label = free_label(EDGES, bundle)
    elif unnumbered(label) != EDGES and not bundle.defines_axes:
        rows, label = label, free_label(EDGES, bundle)
        bundle = bundle.relabelled({rows: label})
    sources, targets = dims or (None, None)
    if len(edges.keys) == 1:
        (key,) = edges.keys
        return bundle.with_variables({key: as_edge_list(bundle[key], edges.axis, label, sources)}), label
    references = {key: axis for key, axis in zip(edges.id_keys, (sources, targets), strict=True) if axis}
    return with_first_axis(bundle, edges.keys, label).with_fields(refers_to=references), label


def _list_keys(columns: EdgeColumns) -> list[str]:
    return [key for key in (columns.source, columns.target, columns.weight) if key is not None]


def _with_numbers(table: Bundle, file: Bundle, columns: EdgeColumns) -> Bundle:
    """Return the table with a text file's `007` read as 7."""
    views = {key: file.views.get(f"{AS_NUMBERS}/{key}") for key in columns.ids}
    return table.with_arrays({key: source for key, view in views.items() if view for source in view().arrays.values()})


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
