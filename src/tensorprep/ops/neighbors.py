"""`neighbors`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tensorprep.backend.distances import Metric
from tensorprep.engine.alignment import find_unlabelled_rows
from tensorprep.engine.axes import free_label
from tensorprep.engine.axis_names import find_row_names, order_by_name
from tensorprep.engine.executors.neighbors import QUERIES_PER_TASK, find_neighbors, task_bytes
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import from_array, load_values
from tensorprep.engine.sources.widened import widen
from tensorprep.model.bundle import UNNAMED, AxisPlace, Bundle
from tensorprep.model.dtypes import FLOAT32, float_dtype, is_real
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec, may_match
from tensorprep.model.variable import Axis, Variable
from tensorprep.model.wording import format_count
from tensorprep.ops.base.array_op import key_context, make_label, require_free
from tensorprep.ops.base.kinds import COUNT, KEY, MATRIX, NAME, choice
from tensorprep.ops.base.op import BundleOp, Origin, param
from tensorprep.ops.shared.feature_types import PCA_SCORES, find_cell_axis
from tensorprep.ops.shared.id_columns import refuse_id_column
from tensorprep.ops.shared.operands import without_gaps

_CELLS, _QUERIES = "cells", "queries"
_NEIGHBORS, _SEARCHED, _NAMES = "neighbors", "searched", "neighbor_names"
_SAME_FIT = "Project the queries onto the same components, with pca --fit."


class Neighbors(BundleOp):
    """Find the k nearest rows of each row, or of each query, exactly.

    The array is replaced by `neighbors`, the positions of those rows, and `distances`. They are ordered by distance and
    then by position. A row is not its own neighbour, but its duplicates are. l2 is the Euclidean distance, not squared,
    and cosine is 1 - cos. With dot, `distances` are inner products, the largest first.

    AnnData is searched in obsm/X_pca, and gets obsp/distances, obsp/connectivities and uns/neighbors, as from scanpy
    with n_neighbors = k + 1. With --queries from another file, the result has their rows, names and other columns.
    """

    name = "neighbors"
    group = "Values"
    example = "graph.npz --key features --k 3 -o out/neighbors.npz"
    needs_whole_rows = True
    leak = "has given each row neighbours among those that would now be held out."

    k: int = param(COUNT, "How many neighbours to find for each row.", main=True)
    queries: Source | None = param(MATRIX, "Find the neighbours of these rows instead, among those of IN.", None)
    metric: Metric = param(choice("l2", "cosine", "dot"), "What near means.", "l2")
    key: tuple[str, ...] = param(KEY, "The matrix to search. [default for AnnData: obsm/X_pca]", (), repeated=True)
    as_: str | None = param(NAME, "Keep the matrix, and store NAME and NAME_distances; as scanpy's key_added.", None)

    def plan(self, bundle: Bundle) -> Bundle:
        return self._search(bundle, planning=True)

    def run(self, bundle: Bundle) -> Bundle:
        return self._search(bundle, planning=False)

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        key = self._find_key(bundle)
        return [*super().extra_reads(bundle), *([key] if self._keeps_matrix(bundle, key) else [])]

    def mixed_axes(self, bundle: Bundle) -> Mapping[str, Sequence[AxisPlace]]:
        key = self._find_key(bundle)
        return {} if self.queries else {self._names[0]: [AxisPlace(_as_rows(bundle[key], planning=True).dim(), 0)]}

    def multiplied_bytes(self, bundle: Bundle) -> int:
        rows = bundle[self._find_key(bundle)].spec
        queries = self.queries.spec if self.queries else rows
        return (rows.nbytes or 0) * ((queries.shape[0] or 0) // QUERIES_PER_TASK) if rows.dense else 0

    @property
    def _names(self) -> tuple[str, str]:
        return (self.as_, f"{self.as_}_distances") if self.as_ else (_NEIGHBORS, "distances")

    def _find_key(self, bundle: Bundle) -> str:
        if self.key:
            keys = bundle.matching(self.key)
            if len(keys) > 1:
                raise UsageError(
                    f"--key names {bundle.describe(keys)}.", hint="Name one matrix. column-stack makes one of columns."
                )
            return keys[0]
        if PCA_SCORES in bundle.arrays:
            return PCA_SCORES
        queries = super().extra_reads(bundle)
        others = [key for key in bundle.data_keys() if key not in queries]
        key = others[0] if len(others) == 1 else bundle.matrix_key()
        if _has_cells(bundle, key):
            raise UsageError(f"there is no '{PCA_SCORES}' to search.", hint=f"Run pca first, or give --key {key}.")
        return key

    def _keeps_matrix(self, bundle: Bundle, key: str) -> bool:
        return self.as_ is not None or _has_cells(bundle, key)

    def _search(self, bundle: Bundle, *, planning: bool) -> Bundle:
        key = self._find_key(bundle)
        origin = self._find_queries(key)
        is_foreign = origin is not None and origin.bundle is not bundle
        bundle = _label_rows(bundle, key, origin)
        with key_context(bundle, key):
            rows = _as_rows(bundle[key], planning=planning)
        queries = origin and self._match_columns(bundle, key, rows, origin, planning=planning)
        self._check_k(rows.spec)
        dtype = np.promote_types(float_dtype(rows.spec.dtype), FLOAT32)
        if planning:
            shape = ((queries or rows).spec.shape[0], self.k)
            found: Sequence[Source] = [Planned(Spec("dense", shape, np.dtype(each))) for each in (np.int64, dtype)]
        else:
            refuse_id_column(bundle[key])
            found = find_neighbors(rows.source, queries.source if queries else None, self.k, self.metric, dtype)
        if _has_cells(bundle, key) and not origin and self.metric != "dot":
            return self._store_graphs(bundle, key, *found)
        label = rows.dim()
        if origin and queries and is_foreign and not self.as_:
            return _store_for_queries(bundle, label, origin, queries.dim(), *found)
        if origin and queries:
            bundle, label = _add_query_axis(bundle, origin, queries.dim())
        return self._store_lists(bundle, key, Variable(found[0], (label,), refers_to=rows.dim()), found[1])

    def _find_queries(self, key: str) -> Origin | None:
        """A whole file of queries is searched under the same key, as a second AnnData is in its components."""
        if self.queries is None:
            return None
        origin = self.origins.get(self.queries)
        if origin is None:
            return Origin(Bundle({UNNAMED: self.queries}), UNNAMED)
        return origin._replace(key=key) if origin.key == origin.bundle.main and key in origin.bundle.arrays else origin

    def _match_columns(self, bundle: Bundle, key: str, rows: Variable, origin: Origin, *, planning: bool) -> Variable:
        """Return the queries, with their columns in the order of the rows' where both have names."""
        from tensorprep.engine.executors.select import select

        with error_context("--queries"):
            queries = origin.bundle[origin.key].replace(data=origin.bundle.find(origin.key))
            if queries.spec.dense and queries.spec.rank == 1:
                spec = queries.spec.replace(shape=(1, *queries.spec.shape))
                queries = Variable(Planned(spec) if planning else reshape(queries.source, spec.sizes))
            queries = _as_rows(queries, planning=planning)
            ours, theirs = rows.spec.shape[1], queries.spec.shape[1]
            is_reduced = key == PCA_SCORES or any(_find_fit(bundle, key))
            if not may_match((ours,), (theirs,)):
                raise UsageError(
                    f"they have {theirs:,} columns, and the rows to search have {ours:,}.",
                    hint=_SAME_FIT if is_reduced else "Give both the same columns, as with take --names or pad.",
                )
            if not planning:
                _require_same_components(bundle, key, origin)
            label, their_label = rows.dim(1), queries.dim(1)
            if planning or not label or not their_label:
                return queries
            order = order_by_name(bundle, origin.bundle, label, their_label)
            return queries if order is None else queries.replace(data=select(queries.source, order, 1))

    def _check_k(self, spec: Spec) -> None:
        count = spec.shape[0]
        if count is not None and self.k > (most := count - (self.queries is None)):
            others = "" if self.queries else ", and none is its own neighbour"
            raise UsageError(
                f"--k is {self.k:,}, but the array has {format_count(count, 'row')}{others}.",
                hint=f"Ask for at most {most:,}." if most > 0 else "",
            )
        budget().require(task_bytes(spec, self.k), f"a row of {spec.shape[1] or 0} values with {self.k} neighbours")

    def _store_lists(self, bundle: Bundle, key: str, ids: Variable, distances: Source) -> Bundle:
        keeps = self._keeps_matrix(bundle, key)
        for name in self._names:
            require_free(bundle, name, None if keeps else key)
        results = dict(zip(self._names, (ids, Variable(distances, ids.dims)), strict=True))
        stored = bundle.with_variables({name: each.replace(computed=True) for name, each in results.items()})
        if keeps or key in results:
            return stored
        # The names of the columns go with them, unless another array has those too.
        columns, stored = bundle.label(key, 1) or "", stored.only(lambda name: name != key)
        if [each for each in stored.arrays if columns in stored[each].related_axes] == [bundle.indexes.get(columns)]:
            stored = stored.only(lambda name: name != bundle.indexes[columns])
        return stored.replace(main=None if bundle.main == key else bundle.main)

    def _store_graphs(self, bundle: Bundle, key: str, ids: Source, distances: Source) -> Bundle:
        """Return the bundle with what scanpy's `pp.neighbors` adds. An earlier result is replaced, as there."""
        from tensorprep.ops.shared.connectivities import to_connectivities, to_distance_graph

        if isinstance(ids, Planned):
            spec = Spec("csr", (ids.spec.shape[0],) * 2, distances.spec.dtype)
            graphs: list[Source] = [Planned(spec), Planned(spec.replace(dtype=FLOAT32))]
        else:
            graph = to_distance_graph(ids, distances)
            graphs = [graph, to_connectivities(graph, self.k)]
        group, prefix = f"uns/{self.as_ or _NEIGHBORS}", f"{self.as_}_" if self.as_ else ""
        notes: dict[str, object] = {
            "params/n_neighbors": self.k + 1,
            "params/method": "umap",
            "params/metric": "euclidean" if self.metric == "l2" else self.metric,
            "params/random_state": 0,
        }
        if key.startswith("obsm/") or key == bundle.main:
            notes["params/use_rep"] = "X" if key == bundle.main else key.removeprefix("obsm/")
        added = {}
        for name, each in zip(("distances", "connectivities"), graphs, strict=True):
            added[f"obsp/{prefix}{name}"] = Variable(each, (_CELLS, _CELLS), computed=True)
            notes[f"{name}_key"] = prefix + name
        for name, value in notes.items():
            added[f"{group}/{name}"] = Variable(from_array(np.array(value)), standalone=True)
        return bundle.without(group).with_variables(added)


def _has_cells(bundle: Bundle, key: str) -> bool:
    """Return whether the array is part of single-cell data. Read alone, as `FILE:KEY`, it is a plain matrix."""
    return _CELLS in bundle[key].dims and bundle.indexes.get(_CELLS) in bundle.arrays


def _as_rows(variable: Variable, *, planning: bool) -> Variable:
    """Return a matrix of real numbers with a row for each thing, though its format may store genes x cells."""
    source = Planned(variable.spec) if planning else variable.source
    source.spec.refuse_lists("searched")
    if source.spec.rank != 2 or source.spec.shape[1] == 0:
        raise UsageError(
            f"this needs a matrix with a vector in each row, not {source.spec}.", hint="Use reshape or column-stack."
        )
    source, dims = widen(without_gaps(source)), variable.all_dims
    if not is_real(source.spec.dtype) or source.spec.itemsize > 8:
        raise UsageError(f"this needs real numbers of up to 64 bits, not {source.spec}.")
    if dims[0] == dims[1] or not find_cell_axis(variable):
        return Variable(source, dims)
    flipped = Planned(source.spec.replace(shape=source.spec.shape[::-1])) if planning else transpose(source, (1, 0))
    return Variable(flipped, dims[::-1])


def _label_rows(bundle: Bundle, key: str, queries: Origin | None) -> Bundle:
    """Return the bundle with a label for the ids to refer to, also on the arrays that are aligned by length."""
    if not bundle[key].spec.rank or bundle.label(key):
        return bundle
    own_queries = queries.key if queries and queries.bundle is bundle else None
    label, aligned = make_label(bundle, key, 0), find_unlabelled_rows(bundle, bundle[key].spec.shape[0])
    keys = {key, *(each for each in aligned if each != own_queries)}
    return bundle.with_fields(dims={each: (label, *bundle[each].dims[1:]) for each in keys})


def _find_fit(bundle: Bundle, key: str) -> list[Source | None]:
    """Return the variances and the loadings that `pca` has stored beside these scores, or None for each."""
    name = key.removeprefix("obsm/")
    keys = [f"{key}_variance", f"{key}_components"] if name == key else [f"uns/{name}/variance", f"varm/{name}"]
    return [bundle.arrays.get(each) for each in (["uns/pca/variance", "varm/PCs"] if key == PCA_SCORES else keys)]


def _require_same_components(bundle: Bundle, key: str, queries: Origin) -> None:
    """The variances tell one fit from another whatever has become of the genes, so they are asked first."""
    ours, theirs = _find_fit(bundle, key), _find_fit(queries.bundle, queries.key)
    for mine, other in zip(ours, theirs, strict=True):
        if mine and other:
            if not np.array_equal(*(load_values(each).astype(FLOAT32) for each in (mine, other))):
                raise UsageError(f"they have other principal components than '{key}'.", hint=_SAME_FIT)
            return
    loadings = bundle.arrays.get(f"{key}_components")
    if loadings and loadings.shape == (bundle[key].spec.shape[1],) * 2:  # otherwise the width has told
        raise UsageError(
            f"'{key}' holds principal components, and nothing says that the queries do.",
            hint=f"{_SAME_FIT} Save them as .npz, which records that.",
        )


def _store_for_queries(
    searched: Bundle, rows: Axis | None, origin: Origin, label: Axis | None, ids: Source, distances: Source
) -> Bundle:
    """Return the result beside the queries' names and other columns, with the names of the rows that were searched."""
    theirs, matrix = origin.bundle, origin.bundle[origin.key]
    if label is None and matrix.spec.rank == 2:
        theirs = _label_rows(theirs, origin.key, None)
        label = theirs.label(origin.key)
    label = label or _QUERIES
    columns = {key for key in theirs.arrays if theirs[key].all_dims == (label,) and not theirs[key].refers_to}
    result = theirs.only(columns.__contains__).replace(main=None) if columns else Bundle()
    added = {
        _NEIGHBORS: Variable(ids, (label,), computed=True),
        "distances": Variable(distances, (label,), computed=True),
    }
    if index := theirs.indexes.get(label):
        result = result.with_variables({index: theirs[index].replace(listed=True)})
    if names := find_row_names(searched, rows or ""):
        axis = free_label(_SEARCHED, result, taken=[label])
        added[_NEIGHBORS] = added[_NEIGHBORS].replace(refers_to=axis)
        added[_NAMES] = Variable(searched.find(names), (axis,), index_of=axis, auxiliary=True)
    for name in added:
        require_free(result, name)
    return result.with_variables(added)


def _add_query_axis(bundle: Bundle, origin: Origin, theirs: Axis | None) -> tuple[Bundle, Axis]:
    """Return the label of the queries, and the bundle with their names."""
    label, variable = free_label(_QUERIES, bundle), origin.bundle[origin.key]
    if origin.key in bundle.arrays and bundle[origin.key].data is variable.data and variable.spec.rank == 2:
        if theirs := theirs or bundle.label(origin.key):
            return bundle, theirs
        return bundle.with_fields(dims={origin.key: (label, *variable.dims[1:])}), label
    if theirs is None or theirs not in origin.bundle.indexes:
        return bundle, label
    require_free(bundle, label)
    names = Variable(origin.bundle.find(origin.bundle.indexes[theirs]), (label,), index_of=label)
    return bundle.with_variables({label: names}), label
