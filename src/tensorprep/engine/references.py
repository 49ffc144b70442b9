"""Keeping true what refers to an axis that is selected from: ids, and the entries of sparse arrays."""

from __future__ import annotations

from functools import partial

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.engine.alignment import Alignment, Move, find_labelled_axes, find_unlabelled_rows, make_alignment
from tensorprep.engine.axes import EDGES, ENDS
from tensorprep.engine.edge_attributes import follow_entries, has_edge_attributes, select_entries, trace_entries
from tensorprep.engine.runtime.context import budget, note
from tensorprep.engine.sources import validation
from tensorprep.engine.sources.basic import Mapped, load_values
from tensorprep.engine.sources.long_lists import unless_long_lists
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_masked, masked_dtype, value_dtype
from tensorprep.model.errors import UsageError
from tensorprep.model.missing import fill_missing, missing_mask, with_missing
from tensorprep.model.source import Planned, Positions, Source, positions_to_array
from tensorprep.model.tensors import Array, Block
from tensorprep.model.variable import Effect, Variable, unnumbered
from tensorprep.model.wording import format_list

_GONE = -1


def update_references(rows: Alignment, bundle: Bundle, move: Move, positions: Positions | None) -> Bundle:
    """Return `bundle`, whose arrays `move` has selected from, with the rest in step. Planning has no `positions`."""
    labels = rows.labels
    for key, variable in rows.bundle.variables.items():
        if variable.entry_dim in labels:
            entries = select_entries(variable.source, positions)
            bundle = bundle.with_variables({key: variable.with_data(entries, Effect.CONVERTS)})
        elif variable.entry_dim and key in rows.axes and has_edge_attributes(bundle, bundle[key]):
            order = None if positions is None else trace_entries(variable.source, partial(move, rows.axes[key]))
            bundle = follow_entries(bundle, key, order, others=rows.axes)
    id_keys = [key for key in bundle.arrays if bundle[key].refers_to in labels]
    if not id_keys:
        return bundle
    for key in id_keys:
        require_only_ids(bundle, key)
    numbers = None
    if positions is not None:
        budget().require(8 * (rows.length or 0), f"the new number of each of the {rows.label}")
        numbers = np.full(rows.length or 0, _GONE)
        numbers[positions_to_array(positions)] = np.arange(len(positions))
    for items in _group_by_items(rows, bundle, id_keys) if numbers is None or _GONE in numbers else ():
        bundle = _drop_dangling_items(items._replace(bundle=bundle), id_keys, numbers)
    if numbers is None:
        return bundle
    note(f"the ids in {format_list(id_keys)} are renumbered, to follow the {rows.label}.")
    return bundle.with_arrays({key: renumber_ids(bundle.arrays[key], numbers, key) for key in id_keys})


def require_only_ids(bundle: Bundle, key: str) -> None:
    """Refuse to renumber an edge list that has its weights in a third column."""
    variable = bundle[key]
    if item_axis(variable) is None and unnumbered(variable.dim() or "") == EDGES:
        raise UsageError(
            f"'{key}' is {variable.spec}, so it is not clear which of its values are nodes.",
            hint="Drop it first, once from-edges has made a matrix of it.",
        )


def item_axis(ids: Variable) -> int | None:
    """Return the axis that runs over the items of a vector of ids or of an edge list. Other ids have no items."""
    if ENDS in ids.dims and ids.spec.rank == 2:
        return 1 - ids.dims.index(ENDS)
    return 0 if ids.spec.layout == "dense" and ids.spec.rank == 1 else None


def _group_by_items(rows: Alignment, bundle: Bundle, id_keys: list[str]) -> list[Alignment]:
    """Return, for each list of ids, all that runs over its items, such as the other columns of its table."""
    groups: dict[object, Alignment] = {}
    for key in id_keys:
        axis = item_axis(bundle[key])
        if axis is None or key in rows.axes:
            continue
        label, length = bundle[key].dim(axis), rows.bundle.arrays[key].spec.shape[axis]
        if label:
            axes = find_labelled_axes(bundle, {label})
        elif bundle[key].standalone:
            axes = {}
        else:
            axes = {each: (0,) for each in find_unlabelled_rows(rows.bundle, length) if each not in rows.axes}
        groups[label or (length if axes else key)] = make_alignment(bundle, axes | {key: (axis,)}, label)
    return list(groups.values())


def _drop_dangling_items(items: Alignment, id_keys: list[str], numbers: Array | None) -> Bundle:
    """Return the bundle without the items that name a position which is gone, as a subgraph loses edges."""
    if numbers is None:
        return items.with_planned(None)
    kept = np.ones(items.length or 0, bool)
    for key in (key for key in id_keys if key in items.axes and item_axis(items.bundle[key]) is not None):
        budget().require(24 * (items.bundle.arrays[key].spec.cells or 0), f"renumbering '{key}'")
        ids = load_values(items.bundle.arrays[key], f"'{key}'")
        stays = (_look_up(ids, numbers, key) != _GONE) | missing_mask(ids)
        kept &= np.atleast_2d(np.moveaxis(stays, items.axes[key][0], -1)).all(axis=0)
    if kept.all():
        return items.bundle
    count = f"{np.count_nonzero(kept):,} of the {len(kept):,}"
    note(f"kept the {count} items of {format_list(items.axes)} that refer only to what is selected.")
    return items.select(np.flatnonzero(kept))


def renumber_ids(source: Source, numbers: Array, key: str) -> Source:
    """Return the ids with each `i` replaced by `numbers[i]`, in their own dtype where that holds them all.

    An id whose new number is -1 becomes a gap.
    """
    if source.spec.sparse:
        raise UsageError(f"the ids in '{key}' are {source.spec}, and sparse ones cannot be renumbered.")
    if isinstance(source, Planned):
        return source
    dtype = np.promote_types(value_dtype(source.spec.dtype), np.min_scalar_type(int(numbers.max(initial=0))))
    if is_masked(source.spec.dtype) or (_GONE in numbers and _names_what_is_gone(source, numbers, key)):
        dtype = masked_dtype(dtype)
    return Mapped(source, source.spec.replace(dtype=dtype), partial(_renumber, numbers, dtype, key), elementwise=True)


def _names_what_is_gone(source: Source, numbers: Array, key: str) -> bool:
    return any(_GONE in _look_up(to_host(block.data), numbers, key) for block in unless_long_lists(source).blocks())


def _renumber(numbers: Array, dtype: np.dtype[np.generic], key: str, block: Block, _: Positions) -> Block:
    ids = to_host(block.data)
    new = _look_up(ids, numbers, key)
    if is_masked(dtype):
        return block.with_data(with_missing(new.astype(value_dtype(dtype)), missing_mask(ids) | (new == _GONE)))
    return block.with_data(new.astype(dtype))


def _look_up(ids: Array, numbers: Array, key: str) -> Array:
    plain = fill_missing(ids) if is_masked(ids.dtype) else ids
    return numbers[validation.validate_indices(plain, len(numbers), f"'{key}'")]
