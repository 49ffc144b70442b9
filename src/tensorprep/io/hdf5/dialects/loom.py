"""Loom: a dense matrix of genes x cells, with layers, annotations, and graphs as edge lists."""

from __future__ import annotations

import posixpath
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorprep.engine.executors.elementwise import cast
from tensorprep.engine.executors.entries import to_coo
from tensorprep.engine.runtime.context import detail, note_each
from tensorprep.engine.sources.basic import load_values
from tensorprep.engine.sources.stored import StoredCoo
from tensorprep.io.registry import Output
from tensorprep.io.tree.conventions import (
    CELLS,
    GENES,
    apply_default_dims,
    dims_at,
    is_whole,
    require_aligned,
    require_keys,
)
from tensorprep.io.tree.dialects import Dialect
from tensorprep.io.tree.sparse_groups import PartFinder, address, join_parts, split_parts
from tensorprep.io.tree.views import decode_text, dense_parts, map_on_host, mark_stored, to_fixed_bytes
from tensorprep.io.writing import stored_parts
from tensorprep.model.attributes import read_text_attribute
from tensorprep.model.bundle import Bundle, DefaultDims
from tensorprep.model.dtypes import TEXT, is_bool, is_float, is_str, is_str_or_bytes
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array
from tensorprep.model.text import decode_if_bytes
from tensorprep.model.variable import Variable

_NAME = "loom"
_GRAPHS = {"row_graphs": 0, "col_graphs": 1, "row_edges": 0, "col_edges": 1}
"""The axis of the matrix that each group's graphs are over. The last two are from before version 2."""
_DEFAULT_DIMS: DefaultDims = {
    "matrix": (GENES, CELLS),
    "layers": (GENES, CELLS),
    "row_attrs": (GENES,),
    "col_attrs": (CELLS,),
    **{group: ((GENES, CELLS)[axis],) * 2 for group, axis in _GRAPHS.items()},
}
_NUMBERS = "?efd" + np.typecodes["AllInteger"]
_VERSION = "LOOM_SPEC_VERSION"
_USUAL_INDEXES = {
    CELLS: ("col_attrs/CellID", "col_attrs/obs_names", "col_attrs/colnames"),
    GENES: ("row_attrs/Accession", "row_attrs/Gene", "row_attrs/var_names", "row_attrs/rownames"),
}


class _TextEncoding(NamedTuple):
    stored: Source
    """The column as the file has it, which tells whether it was written in ASCII or in UTF-8."""


def _recognises(bundle: Bundle) -> bool:
    has_groups = "row_attrs" in bundle.groups and "col_attrs" in bundle.groups
    return has_groups and "matrix" in bundle.arrays and bundle.arrays["matrix"].spec.rank == 2


def _read(bundle: Bundle) -> Bundle:
    def build_graph(key: str, part: PartFinder) -> Source:
        nodes = bundle.arrays["matrix"].shape[_GRAPHS[posixpath.dirname(key)]]
        return StoredCoo(address(bundle, key), (nodes, nodes), part("w"), [part("a"), part("b")])

    graphs = [path for path in bundle.groups if posixpath.dirname(path) in _GRAPHS]
    bundle = join_parts(bundle, {key: partial(build_graph, key) for key in graphs})
    texts = [key for key, source in bundle.arrays.items() if _is_text_column(key, source)]
    bundle = bundle.with_variables({key: _decode_text_column(bundle.variables[key]) for key in texts})
    indexes = {label: next((key for key in keys if key in bundle.arrays), "") for label, keys in _USUAL_INDEXES.items()}
    return apply_default_dims(bundle, _DEFAULT_DIMS, indexes, "matrix").replace(axis_required=True)


def _is_text_column(key: str, source: Source) -> bool:
    return len(dims_at(key, _DEFAULT_DIMS)) == 1 and is_str_or_bytes(source.spec.dtype)


def _decode_text_column(stored: Variable) -> Variable:
    text = mark_stored(map_on_host(stored.source, TEXT, _unescape), {"": stored.source}, _NAME)
    return stored.replace(data=text, encoding=_TextEncoding(stored.source))


def _unescape(values: Array) -> Array:
    """Return the text with its XML character references decoded, as loompy shows it."""
    import html  # every HDF5 command loads this module

    return np.array([html.unescape(text) for text in decode_if_bytes(values).ravel().tolist()], TEXT).reshape(
        values.shape
    )


def _escape(encoding: str, values: Array) -> Array:
    """Reverse `_unescape`, writing references for the characters that `encoding` lacks."""
    import html

    def escape(text: str) -> str:
        if html.unescape(text) != text:
            text = text.replace("&", "&amp;")
        return text.encode(encoding, "xmlcharrefreplace").decode()

    return np.array([escape(text) for text in values.ravel().tolist()], TEXT).reshape(values.shape)


def _check(bundle: Bundle) -> None:
    if not is_whole(bundle, _NAME):
        raise UsageError("only a whole loom file can be written as one.")
    require_keys(bundle, ["matrix"])
    require_aligned(bundle, _DEFAULT_DIMS)
    for key, source in bundle.arrays.items():
        if not dims_at(key, _DEFAULT_DIMS):
            continue
        if key != "matrix" and posixpath.dirname(key) not in _DEFAULT_DIMS.keys() - {"matrix"}:
            raise UsageError(
                f"'{key}' must be one level within a group such as col_attrs or layers.", hint="Rename it."
            )
        if source.spec.sparse and posixpath.dirname(key) not in _GRAPHS:
            raise UsageError(f"'{key}' must be dense.")
        if source.spec.dtype.char not in _NUMBERS and not _is_text_column(key, source):
            raise UsageError(f"loom has no type for '{key}', which is {source.spec}.")


def _store(bundle: Bundle, output: Output) -> Bundle:
    parts = {}
    for key, source in bundle.arrays.items():
        if posixpath.dirname(key) in _GRAPHS:
            parts[key] = _graph_parts(key, source, output)
        elif _is_text_column(key, source):
            parts[key] = {"": _encode_text(bundle, key)}
        elif dims_at(key, _DEFAULT_DIMS) and is_bool(source.spec.dtype):
            note_each("loom has no booleans, so these are written as uint8: {}.", key)
            parts[key] = {"": cast(source, np.dtype(np.uint8))}
    return split_parts(bundle.replace(groups={"row_attrs": {}, "col_attrs": {}, **bundle.groups}), parts)


def _graph_parts(key: str, graph: Source, output: Output) -> dict[str, Source]:
    if graph.spec.layout != "coo":
        detail(f"a loom graph is coo, so '{key}' is written as that.")
    if not is_float(graph.spec.dtype):
        detail(f"a loom graph's weights are floats, so '{key}' is written as float64.")
        graph = cast(graph, np.dtype(np.float64), remedy="Loom has no wider type for weights.")
    parts = dense_parts(to_coo(graph), output.options.index_dtype)
    if is_float(parts["coords_0"].spec.dtype):  # as early versions of loompy wrote them, and later ones refuse
        parts = dense_parts(to_coo(graph), np.dtype(np.int64))
    return {"a": parts["coords_0"], "b": parts["coords_1"], "w": parts["data"]}


def _encode_text(bundle: Bundle, key: str) -> Source:
    """Return text of variable length for version 3, and bytes of one width before it, as loompy demands."""
    source, has_variable_length = bundle.arrays[key], _version(bundle) == "3.0.0"
    stored = stored_parts(source, _NAME).get("")
    if stored is not None and is_str(stored.spec.dtype) == has_variable_length:
        return stored
    # loompy skips bytes beyond ASCII. Other programs read UTF-8, so a column that was stored in it stays so.
    charset = "utf-8" if _was_utf8(bundle.variables[key]) else "ascii"
    escaped = map_on_host(decode_text(source), TEXT, partial(_escape, charset))
    return escaped if has_variable_length else to_fixed_bytes(escaped)


def _was_utf8(column: Variable) -> bool:
    if not isinstance(column.encoding, _TextEncoding):
        return False
    return not all(text.isascii() for text in load_values(column.encoding.stored).ravel().tolist())


def _version(bundle: Bundle) -> str | None:
    stored = bundle.arrays.get(f"attrs/{_VERSION}")
    if _VERSION in bundle.groups[""] or stored is None:
        return read_text_attribute(bundle.groups[""], _VERSION)
    return "".join(map(str, decode_if_bytes(load_values(stored)).ravel()))


DIALECT = Dialect(_NAME, _recognises, _read, _store, _check, (".loom",), (_VERSION,), typical_members=("row_attrs",))
