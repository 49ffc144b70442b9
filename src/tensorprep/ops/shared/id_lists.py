"""Lists of node ids beside a graph, such as `train_idx`, which a subgraph filters and renumbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorprep.engine.executors.elementwise import cast
from tensorprep.engine.runtime.context import budget, note
from tensorprep.engine.sources import validation
from tensorprep.engine.sources.basic import from_array, host_blocks, load_values
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_bool, is_integer
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_list
from tensorprep.ops.shared.alignment import Alignment, find_labelled_axes, make_alignment
from tensorprep.ops.shared.graph_arrays import edge_list_axis


def find_list_axis(bundle: Bundle, key: str) -> int:
    """Return the axis that runs over the items of a vector of ids, a column of them, or a list of pairs."""
    spec = bundle.arrays[key].spec
    if spec.sparse or spec.rank not in (1, 2) or not is_integer(spec.dtype):
        hint = "A mask follows the nodes without --ids." if is_bool(spec.dtype) else ""
        raise UsageError(f"--ids takes dense lists of integers, and '{key}' is {spec}.", hint=hint)
    if spec.shape[1:] in ((), (1,)):
        return 0
    if spec.shape[0] == 1 and spec.shape[1] != 2:
        return 1
    return edge_list_axis(bundle, key)


def plan_id_lists(bundle: Bundle, keys: Sequence[str]) -> Bundle:
    """Return the bundle as `renumber_id_lists` will leave it."""
    for group in _group_by_label(bundle, keys):
        bundle = _align_items(bundle, group).with_planned(None)
    return bundle


def renumber_id_lists(bundle: Bundle, keys: Sequence[str], kept: Array, node_count: int) -> Bundle:
    """Return the bundle with the lists holding places among the `kept` nodes, without the items that name others.

    Arrays that share a list's label lose the same items.
    """
    budget().require(8 * node_count, "the new number of each node")
    numbers = np.full(node_count, -1)
    numbers[kept] = np.arange(len(kept))
    for group in _group_by_label(bundle, keys):
        items = _align_items(bundle, group)
        ids = {key: _look_up_ids(bundle.arrays[key], numbers, key) for key in group}
        inside = np.ones(items.length or 0, bool)
        for key, values in ids.items():
            inside &= np.atleast_2d(np.moveaxis(values >= 0, items.axes[key][0], -1)).all(axis=0)
        positions = np.flatnonzero(inside)
        note(f"{len(positions):,} of the {len(inside):,} items of {format_list(items.axes)} are in the subgraph.")
        results = {}
        for key, values in ids.items():
            renumbered = from_array(values.take(positions, items.axes[key][0]))
            results[key] = cast(renumbered, bundle.arrays[key].spec.dtype, remedy=f"Cast '{key}' to int64 first.")
        bundle = items.select(positions).with_results(results)
    return bundle


def looks_like_id_list(source: Source, node_count: int) -> bool:
    """Return whether the array is a list of integers, or of pairs of them, that could all be nodes."""
    spec = source.spec
    is_list = spec.rank == 1 or (spec.rank == 2 and min(source.shape) <= 2)
    if spec.sparse or not (is_list and is_integer(spec.dtype) and spec.cells):
        return False
    return all(
        block.data.min(initial=0) >= 0 and block.data.max(initial=0) < node_count
        for block in host_blocks(flatten(source))
    )


def _look_up_ids(ids: Source, numbers: Array, key: str) -> Array:
    budget().require(24 * (ids.spec.cells or 0), f"renumbering '{key}'")
    return numbers[validation.validate_indices(load_values(ids, f"'{key}'"), len(numbers), f"'{key}'")]


def _group_by_label(bundle: Bundle, keys: Sequence[str]) -> list[list[str]]:
    """Return the lists that share an axis together, such as a table's sources and targets, and each other alone."""
    groups: dict[str | int, list[str]] = {}
    for number, key in enumerate(keys):
        groups.setdefault(bundle.label(key, find_list_axis(bundle, key)) or number, []).append(key)
    return list(groups.values())


def _align_items(bundle: Bundle, group: Sequence[str]) -> Alignment:
    axis = find_list_axis(bundle, group[0])
    label = bundle.label(group[0], axis)
    return make_alignment(bundle, find_labelled_axes(bundle, {label}) if label else {group[0]: (axis,)}, label)
