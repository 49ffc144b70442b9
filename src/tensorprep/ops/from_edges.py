"""`from-edges`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.backend.buckets import SortedEntries
from tensorprep.backend.duplicates import POLICIES
from tensorprep.engine.alignment import find_labelled_axes, find_unlabelled
from tensorprep.engine.axes import EDGES, ENDS, NODES, free_label, tie
from tensorprep.engine.executors.elementwise import cast
from tensorprep.engine.executors.entries import KEEP, DuplicateMerger, to_canonical
from tensorprep.engine.runtime.context import detail, note
from tensorprep.engine.sources.basic import from_array, host_blocks, load_values
from tensorprep.engine.sources.stored import StoredCoo
from tensorprep.model.bundle import UNNAMED, AxisPlace, Bundle
from tensorprep.model.dtypes import FLOAT32, FLOAT64, is_integer, is_integer_or_float
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import PartialShape, Shape, Spec, may_match
from tensorprep.model.table import AS_NUMBERS, WEIGHTED_EDGES, EdgeColumns, find_edge_columns
from tensorprep.model.variable import Axis, Dims, Variable, unnumbered
from tensorprep.model.wording import format_list, format_shape
from tensorprep.ops.base.array_op import require_free
from tensorprep.ops.base.fitted_op import FittedOp, Learns, State
from tensorprep.ops.base.graph_op import EDGE_KEYS
from tensorprep.ops.base.kinds import ARRAY, FLAG, choice
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.layouts import Coalesce
from tensorprep.ops.shared.coordinates import FromCoordinates, coordinate_streams, infer_size, labels_that_fit, ones
from tensorprep.ops.shared.edge_lists import PICK_COLUMNS, EdgeTable, ReadsEdgeLists
from tensorprep.ops.shared.graph_arrays import as_edge_list, find_edge_attributes, with_first_axis
from tensorprep.ops.shared.operands import Inline, require_vector, without_gaps

_FEATURES = r"(?i)(node_?)?(x|feat|feats|features|attr|attrs)"
_EARLIEST_TIME = 10**7
"""Unix times and dates such as 20240131 are larger."""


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
    left_out: Sequence[str] = ()
    """The other columns of such a file."""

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
        parts = [without_gaps(self.bundle.find(key), key=key) for key in self.keys]
        if len(parts) > 1:
            return parts
        spec = parts[0].spec
        if planning:
            return [Planned(spec.replace(shape=(spec.shape[self.axis],)))] * (spec.shape[1 - self.axis] or 2)
        return coordinate_streams(parts[0], self.axis)


class FromEdges(FittedOp, FromCoordinates, ReadsEdgeLists, BundleOp):
    """Turn an edge list into a square COO adjacency matrix.

    The list is 2 x E, E x 2 or, with weights, E x 3; or it is columns called source, target and weight, or those that
    --key names in that order. The node count comes from --nodes, or from the rows of a feature array such as x or
    node_features, or from the map of the ids, or else from the largest id.

    A pair that has several weights is refused until --duplicates chooses. Without weights, each repeat is an entry of
    1, and later steps add those up.
    """

    name = "from-edges"
    group = "Construction"
    example = "graph.npz --key edges --as adj -o out/graph.npz"

    weights: Source | None = param(ARRAY, "One weight for each edge. [default: float32 ones]", None)
    nodes: Source | None = param(ARRAY, "The number of nodes, or an array with a row for each.", None, main=True)
    bipartite: bool = param(
        FLAG, "Count sources and targets apart, as users and items, for a matrix of any shape.", False
    )
    weighted: bool | None = param(
        FLAG._replace(metavar="yes|no"), "Whether a third column holds the weights. [default: by its name]", None
    )
    duplicates: str | None = param(
        choice(*POLICIES, KEEP), "What to do with a pair that is listed again. keep leaves each as an entry.", None
    )
    others: str | None = param(
        choice("keep", "drop"), "What becomes of a text file's other columns. keep makes them edge attributes.", None
    )

    def validate(self) -> None:
        if self.weights and self.weighted is not None:
            raise UsageError("--weighted does not go with --weights.")
        if self.bipartite and self.nodes:
            raise UsageError("--nodes does not go with --bipartite.", hint="To give a shape, use from-parts.")

    def plan(self, bundle: Bundle) -> Bundle:
        edges = self._find_edges(bundle)
        sources, targets, *weights = (each.spec for each in self._read(edges, planning=True))
        for key, spec in zip(edges.id_keys, (sources, targets), strict=False):
            require_vector(spec, f"'{key}'", sources.shape[0])
            if not is_integer_or_float(spec.dtype):
                raise UsageError(
                    f"edges must be whole numbers, not {spec}.", hint="remap-ids turns names into numbers."
                )
        dtype = FLOAT32
        for spec in weights:
            require_vector(spec, "--weights", sources.shape[0])
            spec.require_numbers()
            dtype = spec.dtype
        nodes = self._count_nodes(edges)
        result = self._store(edges, Planned(Spec("coo", (nodes, nodes), dtype, sources.shape[0])))
        merging = self._merging_step(edges)
        return merging.plan_bundle(result) if merging else result

    def run(self, bundle: Bundle) -> Bundle:
        edges = self._find_edges(bundle)
        sources, targets, *weights = self._read(edges, planning=False)
        has_name = len(edges.keys) > 1 and (self.key or not edges.keys[-1].isdecimal())
        if weights and not (self.weights or self.weighted or has_name):
            _refuse_times(weights[0])
        if edges.left_out and not self.as_:
            note(f"the graph is made of {format_list(edges.keys)}. --others keep adds {format_list(edges.left_out)}.")
        nodes = self._count_nodes(edges)
        if nodes is not None and not self.nodes:
            detail(f"{nodes:,} nodes, one for each row of '{self._find_features(edges)}'.")
        shape = self._infer_shape(edges, sources, targets) if nodes is None else (nodes, nodes)
        values = weights[0] if weights else ones(sources.shape[0])
        graph = StoredCoo(f"'{self._result_key(edges)}'", shape, values, [sources, targets])
        if weights and self.duplicates is None:
            for _ in to_canonical(graph, _RepeatRefuser()).blocks():
                pass
        result = self._store(edges, graph)
        merging = self._merging_step(edges)
        return merging.run_bundle(result) if merging else result

    def _merging_step(self, edges: _EdgeList) -> Coalesce | None:
        if self.duplicates is None or self.duplicates == KEEP:
            return None
        return Coalesce({"key": (self._result_key(edges),), "duplicates": self.duplicates})

    def _read(self, edges: _EdgeList, *, planning: bool) -> list[Source]:
        """Return the sources, the targets, and the weights if the graph has any."""
        sources, targets, *weights = edges.read(planning=planning)
        if self.weighted and not weights:
            raise UsageError("--weighted yes finds no column of weights.", hint=PICK_COLUMNS)
        if self.weighted is False or not (self.weights or weights):
            return [sources, targets]
        values = self.weights or weights[0]
        if self.duplicates == "mean" and is_integer(values.spec.dtype):
            values = Planned(values.spec.replace(dtype=FLOAT64)) if planning else cast(values, FLOAT64)
        return [sources, targets, values]

    def _find_edges(self, bundle: Bundle) -> _EdgeList:
        if self.others == "drop" and WEIGHTED_EDGES in bundle.views:
            bundle = bundle.views[WEIGHTED_EDGES]()
        if self.entries != "columns":
            if bare := self.find_bare_edges(bundle, edge_per_line=self.entries == "rows"):
                attributes, bare = bare.attribute_keys, self._choose_weights(bare)
                if bare.possible_weights and not (bare.columns.weight or self.weights) and self.weighted is None:
                    raise UsageError(
                        f"nothing says whether the weights are in {format_list(bare.possible_weights)}.",
                        hint="Add --weighted yes, or --weighted no with --others keep or drop; "
                        "or name the source, the target and the weight with --key.",
                    )
                self._refuse_to_lose([key for key in attributes if key in bare.other_keys])
                table, columns = _with_numbers(bare.table, bundle, bare.columns), bare.columns
                listed = table.find(columns.nodes) if columns.nodes else None
                is_bare = not (bare.other_keys and self.others == "keep")
                return _EdgeList(table, _list_keys(columns), 0, listed, is_bare, () if self.others else bare.other_keys)
            if named := self._table_columns(bundle):
                named = self._choose_weights(EdgeTable(bundle, named)).columns
                return _EdgeList(_with_numbers(bundle, bundle, named), _list_keys(named))
        key = self._matrix_key(bundle)
        return _EdgeList(bundle, [key], self._entry_axis(bundle, key))

    def _refuse_to_lose(self, keys: Sequence[str]) -> None:
        if keys and not (self.others or self.as_):
            raise UsageError(
                f"the graph has no place for {format_list(keys)}, which would be lost.",
                hint="Add --others keep for edge attributes, or --others drop for the matrix alone.",
            )

    def _choose_weights(self, edges: EdgeTable) -> EdgeTable:
        """Return the list with the column of weights that --weighted asks for, or with none."""
        if self.weighted is False:
            return edges._replace(columns=edges.columns._replace(weight=None))
        candidates = edges.possible_weights or edges.other_keys
        if self.weighted and not edges.columns.weight and len(candidates) == 1:
            return edges._replace(columns=edges.columns._replace(weight=candidates[0]))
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
        if not usual:  # the list that remap-ids has numbered, beside what was joined to its map
            usual = [key for key, source in bundle.arrays.items() if source.spec.rank == 2 and bundle[key].refers_to]
            usual = [key for key in usual if bundle.label(key) == EDGES]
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

    def learns(self, bundle: Bundle) -> Learns | None:
        return Learns.SHAPE if self._count_nodes(self._find_edges(bundle)) is None else None

    def move_axis(self, bundle: Bundle, axis: AxisPlace) -> AxisPlace:
        is_edges = axis.label == self._find_edges(bundle).label if axis.label else axis.number == 0
        return axis._replace(of_entries=True) if is_edges else axis

    def for_next_step(self, options: Collection[str]) -> FromEdges:
        return self.replace(duplicates=self.duplicates or KEEP) if "duplicates" in options else self

    def signature(self) -> str:
        return self.name + " bipartite" * self.bipartite

    def learn(self, train: Bundle, bundle: Bundle) -> State:
        edges = self._find_edges(train)
        sources, targets, *_ = self._read(edges, planning=False)
        return {"sizes": from_array(np.array(self._infer_shape(edges, sources, targets)))}

    def _infer_shape(self, edges: _EdgeList, sources: Source, targets: Source) -> Shape:
        if self.state is not None:
            return tuple(self.load_learnt("sizes").tolist())
        maps = [edges.bundle.indexes[label] for label in edges.maps if label and label in edges.bundle.indexes]
        if len(maps) == 2 and (len(edges.keys) > 1 if self.bipartite else maps[0] == maps[1]):
            shape = tuple(edges.bundle.find(key).shape[0] for key in maps)
            detail(f"the shape {format_shape(shape)} is that of the ids in {format_list(dict.fromkeys(maps))}.")
            return shape
        rows = infer_size(edges.listed_nodes or sources, "the edge list")
        columns = infer_size(targets, "the edge list")
        if self.bipartite:
            if self.fit is None:
                note(f"the shape {format_shape((rows, columns))} is inferred from the largest ids. --fit can set it.")
            return rows, columns
        nodes = max(rows, columns)
        if self.adjacency_list and rows != nodes:
            raise DataError(
                f"the neighbours go up to {nodes - 1:,}, but the lines only to {rows - 1:,}.",
                hint=f"If the lines are users and their items, add --bipartite, and otherwise --nodes {nodes}.",
            )
        if self.fit is None:
            note(f"{nodes:,} nodes, inferred from the largest id. If later ones have no edges, set --nodes.")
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
        keeps_list = self.as_ is not None and self.as_ not in edges.keys
        if not keeps_list:
            bundle = bundle.only(lambda name: name not in edges.keys)
        attributes = find_edge_attributes(bundle, graph.spec.nnz, graph.spec.shape[0])
        attributes += [name for name in find_unlabelled(bundle) if bundle.arrays[name] is self.weights]
        bundle = with_first_axis(bundle, attributes, label)
        is_apart = keeps_list and self._merging_step(edges)  # merged entries are no longer the list's rows
        if find_labelled_axes(bundle, {label}).keys() - edges.id_keys and not is_apart:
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


class _RepeatRefuser(DuplicateMerger):
    def merge(self, entries: SortedEntries, position: Callable[[int], Sequence[int]]) -> None:
        if len(entries.duplicate_places):
            source, target = position(int(entries.duplicate_places[0]))
            raise DataError(
                f"the edge from {source} to {target} is listed more than once, each time with a weight.",
                hint="Give from-edges --duplicates sum, first, last, min, max or mean, or keep for separate entries.",
            )


def _refuse_times(column: Source) -> None:
    """Refuse a third column without a name if all its values could be times, as in SNAP's temporal networks."""
    if not column.shape[0] or not is_integer_or_float(column.spec.dtype):
        return
    if all((block.data.astype(float) >= _EARLIEST_TIME).all() for block in host_blocks(column)):
        raise DataError(
            f"every value of the third column is {_EARLIEST_TIME:,} or more, so it may hold timestamps or weights.",
            hint="Add --weighted yes or no.",
        )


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
