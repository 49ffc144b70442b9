"""Loom: a dense matrix of genes x cells, with layers, annotations, and graphs as edge lists."""

from __future__ import annotations

import posixpath
from functools import partial

from tensorprep.engine.entries import as_coo
from tensorprep.engine.runtime import runtime
from tensorprep.engine.stored import StoredCoo
from tensorprep.io.format import Output
from tensorprep.io.hdf5.axes import CELLS, GENES, labelled, labels_at, require_aligned, require_keys
from tensorprep.io.hdf5.dialect import Dialect, is_whole
from tensorprep.io.hdf5.sparse_groups import PartFinder, address, join_parts, split_parts
from tensorprep.io.hdf5.views import dense_parts
from tensorprep.model.bundle import Bundle, Places
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source

_NAME = "loom"
_GRAPHS = {"row_graphs": 0, "col_graphs": 1, "row_edges": 0, "col_edges": 1}
"""The axis of the matrix that each group's graphs are over. The last two are from before version 2."""
_PLACES: Places = {
    "matrix": (GENES, CELLS),
    "layers": (GENES, CELLS),
    "row_attrs": (GENES,),
    "col_attrs": (CELLS,),
    **{group: ((GENES, CELLS)[axis],) * 2 for group, axis in _GRAPHS.items()},
}
_USUAL_NAMES = {
    CELLS: ("col_attrs/CellID", "col_attrs/obs_names", "col_attrs/colnames"),
    GENES: ("row_attrs/Accession", "row_attrs/Gene", "row_attrs/var_names", "row_attrs/rownames"),
}


def _recognises(bundle: Bundle) -> bool:
    has_groups = "row_attrs" in bundle.attrs and "col_attrs" in bundle.attrs
    return has_groups and "matrix" in bundle.arrays and bundle.arrays["matrix"].spec.rank == 2


def _read(bundle: Bundle) -> Bundle:
    def graph(key: str, part: PartFinder) -> Source:
        nodes = bundle.arrays["matrix"].shape[_GRAPHS[posixpath.dirname(key)]]
        return StoredCoo(address(bundle, key), (nodes, nodes), part("w"), [part("a"), part("b")])

    for key in [key for key in bundle.attrs if posixpath.dirname(key) in _GRAPHS and key not in bundle.arrays]:
        bundle = join_parts(bundle, key, partial(graph, key))
    names = {label: next((key for key in keys if key in bundle.arrays), "") for label, keys in _USUAL_NAMES.items()}
    return labelled(bundle, _PLACES, names, "matrix").but(axis_required=True)


def _check(bundle: Bundle) -> None:
    if not is_whole(bundle, _NAME):
        raise UsageError("only a whole loom file can be written as one.")
    require_keys(bundle, ["matrix"])
    require_aligned(bundle, _PLACES)
    for key, source in bundle.arrays.items():
        if source.spec.sparse and labels_at(key, _PLACES) and posixpath.dirname(key) not in _GRAPHS:
            raise UsageError(f"'{key}' must be dense.")


def _store(bundle: Bundle, output: Output) -> Bundle:
    for key, source in bundle.arrays.items():
        if posixpath.dirname(key) in _GRAPHS:
            if source.spec.layout != "coo":
                runtime().note(f"a loom graph is coo, so '{key}' is written as that.")
            parts = dense_parts(as_coo(source), output.options.index_dtype)
            bundle = split_parts(bundle, key, {"a": parts["coords_0"], "b": parts["coords_1"], "w": parts["data"]})
    required: dict[str, dict[str, object]] = {"row_attrs": {}, "col_attrs": {}}
    return bundle.but(attrs={**required, **bundle.attrs})


DIALECT = Dialect(_NAME, _recognises, _read, _store, _check, (".loom",), ("LOOM_SPEC_VERSION",))
