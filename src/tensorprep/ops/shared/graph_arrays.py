"""Giving the arrays beside a graph their axes. Only those without labels go by their lengths and usual names."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tensorprep.engine.alignment import (
    Alignment,
    align_label,
    find_labelled_axes,
    find_unlabelled,
    find_unlabelled_rows,
    make_alignment,
)
from tensorprep.engine.axes import EDGES, ENDS, NODES, free_label, tie
from tensorprep.engine.sources.basic import host_blocks
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_bool, is_integer, is_integer_or_float, value_dtype
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.table import find_edge_columns
from tensorprep.model.variable import Axis, Variable
from tensorprep.model.wording import format_list
from tensorprep.ops.base.graph_op import EDGE_KEYS, require_square

_EDGE_ATTRIBUTE = r"(?i)(.*/)?edges?[_.-]?(attrs?|feats?|features?|weights?|types?|labels?|times?|ids?|masks?)"
_SPLIT, _IDS = "(train|training|val|valid|validation|dev|test)", "(idxs?|inds?|index|indices|ids?|nids?|nodes?)"
_ID_LIST = rf"(?i)(.*[/_.-])?({_SPLIT}[/_.-]?{_IDS}|{_IDS}[/_.-]?{_SPLIT})"


def align_nodes(bundle: Bundle, graphs: Sequence[str], id_lists: Sequence[str] = ()) -> Alignment:
    """Return both axes of the `graphs` as one, with each array that runs over those nodes.

    In its bundle, the edge lists and the `id_lists` refer to the nodes, and edge attributes run over edges.
    """
    bundle, label = _with_one_node_axis(bundle, graphs)
    bundle = bundle.with_variables({key: _as_id_list(bundle, key, label) for key in id_lists})
    if bundle.defines_axes:
        return align_label(bundle, label)
    bundle = _with_edge_arrays(bundle, graphs[0], label)
    axes, count = find_labelled_axes(bundle, {label}), bundle.sizes[label]
    id_rows = {bundle[key].spec.shape[0] for key in find_unlabelled(bundle) if bundle[key].refers_to == label}
    for key in find_unlabelled(bundle):
        spec = bundle.arrays[key].spec
        if key in axes or bundle[key].refers_to == label:
            continue
        if count is None or None in spec.shape:
            axes[key] = ()  # whether it is a node array is not yet known
        elif spec.sparse and spec.shape == (count, count):
            axes[key] = (0, 1)
        elif spec.shape[0] == count:
            axes[key] = (0,)
        elif spec.shape[-1] == count and not bundle.label(key, spec.rank - 1) and spec.shape[0] not in id_rows:
            axes[key] = (spec.rank - 1,)
    return make_alignment(bundle, axes, label)


def _with_one_node_axis(bundle: Bundle, graphs: Sequence[str]) -> tuple[Bundle, Axis]:
    for key in graphs:
        require_square(bundle.arrays[key].spec)
    labels = list(dict.fromkeys(label for key in graphs for label in bundle[key].dims if label))
    # The ids of a graph that has no labels can only be of its nodes.
    referred = {each.refers_to for each in bundle.variables.values() if each.refers_to}
    count = bundle.arrays[graphs[0]].spec.shape[0]
    maps = sorted(each for each in referred if bundle.sizes.get(each, count) == count)
    label = labels[0] if labels else maps[0] if len(maps) == 1 else NODES
    if not labels and bundle.sizes.get(label, count) != count:
        label = free_label(label, bundle)
    for other in labels[1:]:
        bundle = tie(bundle, label, other)
    return bundle.with_fields(dims=dict.fromkeys(graphs, (label, label))), label


def _with_edge_arrays(bundle: Bundle, graph: str, nodes: Axis) -> Bundle:
    """Return the bundle with the edge lists and edge attributes known as such, where only their names said so."""
    label = bundle[graph].entry_dim or EDGES
    columns = find_edge_columns([key for key in bundle.arrays if is_integer(bundle.arrays[key].spec.dtype)])
    found = (
        {key: bundle[key].replace(refers_to=nodes) for key in columns.ids if not bundle[key].refers_to}
        if columns
        else {}
    )
    for key in (key for key in EDGE_KEYS if key in bundle.arrays):
        variable = bundle[key]
        if variable.spec.dense and variable.spec.rank == 2 and nodes not in variable.related_axes:
            found[key] = as_edge_list(variable, edge_list_axis(bundle, key), label, nodes)
    bundle = bundle.with_variables(found)
    counts = {bundle.sizes.get(label)} | {each.spec.shape[0] for each in found.values() if each.spec.rank == 1}
    if counts == {None}:
        return with_entry_attributes(bundle, graph)
    attributes = [key for count in counts for key in find_edge_attributes(bundle, count, bundle.sizes[nodes])]
    return with_first_axis(bundle, attributes, label)


def with_entry_attributes(bundle: Bundle, graph: str) -> Bundle:
    """Return the bundle with the unlabelled arrays that have a row for each stored entry of a graph tied to those."""
    spec, label = bundle[graph].spec, bundle[graph].entry_dim or EDGES
    if label in bundle.sizes or bundle.defines_axes or not spec.sparse:
        return bundle
    nodes = spec.nnz if spec.nnz in spec.shape else spec.shape[0]
    attributes = [key for key in find_edge_attributes(bundle, spec.nnz, nodes) if key != graph]
    if not attributes:
        return bundle
    return with_first_axis(bundle.with_fields(entry_dim={graph: label}), attributes, label)


def find_edge_attributes(bundle: Bundle, edges: int | None, nodes: int | None) -> list[str]:
    """Return the unlabelled arrays with a row for each edge. With as many nodes, only their names can tell."""
    keys = [] if edges is None else find_unlabelled_rows(bundle, edges)
    keys = [key for key in keys if not re.fullmatch(_ID_LIST, key)]
    if nodes not in (edges, None):
        return keys
    return [key for key in keys if is_edge_attribute_name(key) or bundle[key].refers_to]


def is_edge_attribute_name(key: str) -> bool:
    return bool(re.fullmatch(_EDGE_ATTRIBUTE, key))


def find_stray_ids(nodes: Alignment) -> list[str]:
    """Return the arrays that may list nodes, by their names or their values, and that nothing would renumber."""
    bundle, found = nodes.bundle, []
    for key, source in bundle.arrays.items():
        variable, spec = bundle[key], source.spec
        is_list = spec.dense and (spec.rank == 1 or (spec.rank == 2 and not {1, 2}.isdisjoint(spec.shape)))
        if not is_list or variable.refers_to or variable.index_of or not is_integer_or_float(value_dtype(spec.dtype)):
            continue
        is_unrelated = not (variable.related_axes or bundle.defines_axes or key in nodes.axes)
        if re.fullmatch(_ID_LIST, key) or (is_unrelated and _are_all_below(source, nodes.length or 0)):
            found.append(key)
    return found


def require_ids_follow(rows: Alignment) -> None:
    """Refuse to renumber the nodes of a graph beside what may be a list of them, in an op that has no --ids."""
    bundle = rows.bundle
    has_matrix = any(len(axes) > 1 for axes in rows.axes.values())
    has_edge_list = any(ENDS in each.dims and each.refers_to in rows.labels for each in bundle.variables.values())
    if (has_matrix or has_edge_list) and (keys := find_stray_ids(rows)):
        raise UsageError(
            f"the nodes get new numbers, which would outdate any node ids in {format_list(keys)}.",
            hint=f"Drop what is not needed, or first mark the ids, with subgraph --ids {keys[0]} on the nodes to keep.",
        )


def require_ids_mapped(bundle: Bundle, keys: Sequence[str]) -> None:
    """Refuse to number the nodes of an edge list anew without the lists of nodes that are beside it."""
    if not any(key in EDGE_KEYS for key in keys) and not find_edge_columns(keys):
        return
    if left := [key for key in bundle.data_keys() if key not in keys and re.fullmatch(_ID_LIST, key)]:
        raise UsageError(
            f"the nodes get new numbers, which would outdate any node ids in {format_list(left)}.",
            hint="Name the edges and each such list with --key, and add --shared. Rename an array that lists no nodes.",
        )


def _are_all_below(source: Source, count: int) -> bool:
    """Return whether the array holds integers, all from 0 and below `count`."""
    if isinstance(source, Planned) or not is_integer(source.spec.dtype) or not source.spec.cells:
        return False
    blocks = host_blocks(flatten(source))
    return all(block.data.min(initial=0) >= 0 and block.data.max(initial=0) < count for block in blocks)


def with_first_axis(bundle: Bundle, keys: Sequence[str], label: Axis) -> Bundle:
    return bundle.with_fields(dims={key: (label, *bundle[key].dims[1:]) for key in keys})


def as_edge_list(variable: Variable, axis: int, edges: Axis | None, nodes: Axis | None) -> Variable:
    """Return a matrix of ids as a list whose `axis` runs over edges. With weights in it, it has no axis of ends."""
    edges, ends = variable.dim(axis) or edges, None if variable.spec.shape[1 - axis] == 3 else ENDS
    return variable.replace(dims=(ends, edges) if axis else (edges, ends), refers_to=nodes, columns={})


def edge_list_axis(bundle: Bundle, key: str) -> int:
    """Return the axis that runs over the edges of a 2 x E or E x 2 list. A list with weights is refused."""
    variable = bundle[key]
    if ENDS in variable.dims:
        return 1 - variable.dims.index(ENDS)
    spec = variable.spec
    axes = [axis for axis in (0, 1) if spec.rank == 2 and spec.shape[1 - axis] == 2]
    axes = [axis for axis in axes if variable.dim(axis)] or axes
    if len(axes) != 1:
        raise UsageError(
            f"'{key}' is {spec}, so it is not clear which of its values are nodes.",
            hint="Drop it first: the matrix has the same edges.",
        )
    return axes[0]


def _as_id_list(bundle: Bundle, key: str, nodes: Axis) -> Variable:
    """Return a vector of ids, a row or column of them, or a list of pairs, as referring to the nodes."""
    variable, spec = bundle[key], bundle[key].spec
    if nodes in variable.dims:
        raise UsageError(f"'{key}' has a row for each node, so --ids cannot filter it.")
    if not spec.dense or spec.rank not in (1, 2) or not is_integer(value_dtype(spec.dtype)):
        hint = "A mask follows the nodes without --ids." if is_bool(spec.dtype) else ""
        raise UsageError(f"--ids takes dense lists of integers, and '{key}' is {spec}.", hint=hint)
    variable = variable.replace(refers_to=nodes, standalone=True)
    if spec.rank == 1:
        return variable
    if spec.shape[1] == 1:
        return as_edge_list(variable, 0, None, nodes)
    is_one_row = spec.shape[0] == 1 and spec.shape[1] != 2
    return as_edge_list(variable, 1 if is_one_row else edge_list_axis(bundle, key), None, nodes)
