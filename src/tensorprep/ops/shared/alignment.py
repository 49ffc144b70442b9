"""Which axis an op's `--key` and `--axis` mean, and which arrays run over it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NoReturn

from tensorprep.engine.alignment import (
    Alignment,
    AxisNumbers,
    axes_with_labels,
    find_labelled_axes,
    find_unlabelled,
    find_unlabelled_rows,
    make_alignment,
)
from tensorprep.engine.axes import EDGES, ENDS, free_label, may_be_same, tie
from tensorprep.engine.axis_names import share_names
from tensorprep.engine.runtime.context import detail, note
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.variable import Axis, unnumbered
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import axis_of_label, key_context, require_axis
from tensorprep.ops.base.graph_op import may_be_graph


def align(
    bundle: Bundle,
    patterns: Sequence[str],
    axis: int | str | None,
    *,
    tested: Collection[Axis] = (),
    rows_only: bool = False,
) -> Alignment:
    """Return the arrays that run over the axis that `patterns` and `axis` mean.

    `tested` are the axes of the arrays that the op selects by. With `rows_only`, a graph keeps all its columns.
    """
    keys = bundle.matching(patterns)
    if keys:
        rows = _align_keys(bundle, keys, axis, tested)
    elif isinstance(axis, str):
        rows = _align_label(bundle, axis, None)
    elif axis is None and len(tested) == 1:
        rows = settle_rivals(_align_label(bundle, next(iter(tested)), None), moves_all=False)
    elif label := _default_label(bundle, axis):
        rows = settle_rivals(_align_label(bundle, label, axis or 0), moves_all=not tested, axis=axis or 0)
    else:
        bundle.require_intact()
        unlabelled = find_unlabelled(bundle, axis or 0) or [bundle.default_key()]
        rows = make_alignment(bundle, {key: _resolve_axis(bundle, key, axis) for key in unlabelled})
    if not keys:
        _refuse_unreadable_rows(rows)
    if axis is None and not rows_only:
        _refuse_undeclared_graph(rows)
    return _keep_all_columns(rows) if rows_only and not bundle.defines_axes else rows


def align_alone(
    bundle: Bundle, patterns: Sequence[str], axis: int | str | None, *, rows_only: bool = False
) -> Alignment:
    """Return only the arrays that `patterns` match, or the main one, for a result that is stored beside them."""
    keys = bundle.matching(patterns) or [bundle.default_key()]
    axes = {key: _resolve_axis(bundle, key, axis) for key in keys}
    if rows_only and not bundle.defines_axes:
        axes = {key: numbers[:1] for key, numbers in axes.items()}
    return make_alignment(bundle, axes, bundle.label(keys[0], axes[keys[0]][0]))


def settle_rivals(rows: Alignment, *, moves_all: bool, axis: int = 0) -> Alignment:
    """Return the alignment with the axes of other origin that may be the same things, or refuse to leave them behind.

    One that has names, as this one has, is matched by them. Any other moves too if the op `moves_all`.
    """
    bundle, label, axes = rows.bundle, rows.label or "", rows.axes
    for rival in dict.fromkeys(filter(None, _leading_labels(bundle, axis))):
        is_known = None not in (bundle.sizes[rival], rows.length) or moves_all
        if rival == label or not is_known or not may_be_same(rows.bundle, label, rival):
            continue
        theirs = find_labelled_axes(bundle, {rival})
        if share_names(bundle, label, bundle, rival) is not False or {label, rival} <= bundle.indexes.keys():
            bundle = tie(bundle, label, rival)
        elif not moves_all:
            _refuse_rival(bundle, label, rival)
        axes = axes | theirs
    return make_alignment(bundle, axes, label)


def _refuse_rival(bundle: Bundle, label: Axis, rival: Axis) -> NoReturn:
    ours, theirs = ([key for key in bundle.data_keys() if each in bundle[key].dims] for each in (label, rival))
    # An id map has its axis's label as its key, so that one cannot be the old name in `rename`.
    new, old = sorted((label, rival), key=lambda each: (not bundle.has(each), each != unnumbered(each)))
    raise UsageError(
        f"the {rival} of {format_list(theirs, 6)} are as many as the {label} of {format_list(ours, 6)}, and may or may "
        "not be the same things.",
        hint=f"If they are, name an array of each with --key, or use rename {old}={new}. If not, say --axis {label}.",
    )


def _align_keys(bundle: Bundle, keys: Sequence[str], axis: int | str | None, tested: Collection[Axis]) -> Alignment:
    """Return these arrays, and all that share their labels. Naming arrays together ties their axes."""
    deciding = keys
    if isinstance(axis, str):  # an array without that label then follows by its first axis
        deciding = [key for key in keys if axis in bundle[key].dims] or keys[:1]
    axes = {key: _resolve_axis(bundle, key, axis if key in deciding else 0) for key in keys}
    key_of = {bundle.label(key, axes[key][0]): key for key in reversed([*deciding, *keys])}
    labels = [label for label in reversed(key_of) if label]
    if not labels:
        return make_alignment(bundle, axes)
    label = axis if isinstance(axis, str) else labels[0]
    make_alignment(bundle, axes)  # it refuses unequal lengths, and names the arrays
    for other in [*labels, *(each for each in tested if may_be_same(bundle, label, each))]:
        if any(other != label and {label, other} <= set(each.dims) for each in bundle.variables.values()):
            raise UsageError(
                f"'{key_of[other]}' does not run over {label}, as '{key_of[label]}' does.",
                hint="Select from one at a time.",
            )
        bundle = tie(bundle, label, other)
    return make_alignment(bundle, axes | find_labelled_axes(bundle, {label}), label)


def _align_label(bundle: Bundle, label: Axis, axis: int | None) -> Alignment:
    """Return the arrays that have the label, and those without labels that go with it. `axis` may have found it."""
    axes = find_labelled_axes(bundle, {label})
    if label not in bundle.sizes:
        hint = f"The axes are {format_list(bundle.sizes)}." if bundle.sizes else "Give it as a number."
        raise UsageError(f"there is no axis called '{label}'.", hint=hint)
    if unnumbered(label) == EDGES and len(_leading_labels(bundle, None)) > 1:
        return make_alignment(bundle, axes, label)  # what has no label beside a graph is about its nodes
    others = [key for key in find_unlabelled(bundle, axis or 0) if key not in axes and bundle[key].refers_to != label]
    if axis is None or bundle.default_dims:
        axes |= _align_by_length(bundle, label, others if not axis else find_unlabelled(bundle), axes)
    else:  # as in a file without labels, all must be as long
        axes |= {key: _resolve_axis(bundle, key, axis) for key in others if bundle.arrays[key].spec.rank > axis}
        axes |= _align_by_length(bundle, label, [key for key in others if not _fits_rows(bundle, key)], axes)
    return make_alignment(bundle, axes, label)


def _fits_rows(bundle: Bundle, key: str) -> bool:
    """Return whether an array is as long as the first axis of a labelled one, which plain files align it with."""
    lengths = (bundle.sizes[label] for label in _leading_labels(bundle, 0) if label)
    return bundle.arrays[key].spec.shape[0] in lengths


def _align_by_length(bundle: Bundle, label: Axis, keys: Sequence[str], labelled: AxisNumbers) -> AxisNumbers:
    """Return the first axis of those of these unlabelled arrays that only this axis fits."""
    length = bundle.sizes[label]
    rivals = [other for other, size in bundle.sizes.items() if other not in (label, ENDS) and size == length]
    rivals = [other for other in rivals if unnumbered(other) != EDGES and not _is_column_axis_of(bundle, other, label)]
    for key in find_unlabelled(bundle):
        if bundle[key].refers_to == label and bundle.arrays[key].spec.shape[0] == length:
            rivals.append(f"the rows of '{key}'")
    axes: AxisNumbers = {}
    for key in (key for key in keys if key not in labelled):
        size = bundle.arrays[key].spec.shape[0]
        if size is None or length is None:
            axes[key] = ()
        elif size == length and rivals:
            raise UsageError(
                f"'{key}' has {size:,} rows, which fits both {label} and {rivals[0]}.",
                hint="Give it a key that says which, such as obs/NAME, or name the arrays that follow with --key.",
            )
        elif size == length:
            axes[key] = (0,)
    return axes


def _is_column_axis_of(bundle: Bundle, other: Axis, label: Axis) -> bool:
    """Return whether `other` is only a later axis of the arrays on `label`. Plain files align by first axes alone."""
    return not bundle.defines_axes and any(
        each.dim() == label and other in each.dims for each in bundle.variables.values()
    )


def _resolve_axis(bundle: Bundle, key: str, axis: int | str | None) -> tuple[int, ...]:
    """Return the axes of an array that --axis means, which for a graph are two. The first is the one named."""
    require_axis(bundle, axis, key)
    variable = bundle[key]
    if axis is None and variable.dim(0) == ENDS:
        axis = 1
    with key_context(bundle, key):
        number = axis_of_label(bundle, key, axis) if isinstance(axis, str) else variable.spec.axis(axis or 0)
    label = variable.dim(number)
    return (number, *(each for each in axes_with_labels(variable, {label} if label else ()) if each != number))


def _leading_labels(bundle: Bundle, axis: int | None) -> list[Axis | None]:
    """Return the distinct labels that the data arrays have on this axis."""
    number = axis or 0
    least_rank = number + 1 if number >= 0 else -number
    keys = [key for key in bundle.data_keys() if bundle.arrays[key].spec.rank >= least_rank]
    variables = (bundle.variables[key] for key in keys)
    return list(
        dict.fromkeys(
            each.dim(1 if axis is None and each.dim() == ENDS else number % each.spec.rank)
            for each in variables
            if any(each.dims) or not each.standalone
        )
    )


def _default_label(bundle: Bundle, axis: int | None) -> Axis | None:
    """Return the label that an axis number means when no array is named, or None for the unlabelled arrays."""
    if bundle.main and bundle.main in bundle.arrays and any(bundle[bundle.main].dims):
        return bundle.label(bundle.main, _resolve_axis(bundle, bundle.main, axis)[0])
    for key in bundle.arrays if bundle.axis_required else ():
        require_axis(bundle, axis, key)
    if not bundle.arrays:
        return next(iter(bundle.sizes), None)
    labels = [label for label in _leading_labels(bundle, axis) if label]
    of_nodes = [label for label in labels if unnumbered(label) not in (EDGES, ENDS)]
    labels = of_nodes or labels
    number, main_dims = axis or 0, next(iter(bundle.default_dims.values()), ())
    if len(labels) != 1 and 0 <= number < len(main_dims) and main_dims[number] in bundle.sizes:
        return main_dims[number]  # a file without its main matrix
    if all(may_be_same(bundle, labels[0], label) for label in labels):
        return next(iter(labels), None)
    for key in bundle.data_keys():
        if set(labels) <= set(bundle[key].dims):
            return bundle.label(key, _resolve_axis(bundle, key, axis)[0])  # the others describe this one's axes
    raise UsageError(
        f"the arrays run over different axes: {format_list(labels)}.", hint="Say which with --axis or --key."
    )


def _keep_all_columns(rows: Alignment) -> Alignment:
    """Return the alignment with one axis of each graph. The other becomes an axis of its own."""
    graphs = {key: axes for key, axes in rows.axes.items() if len(axes) > 1}
    if not graphs or rows.label is None:
        return rows
    whole, variables = free_label(rows.label, rows.bundle), {}
    for key, variable in rows.bundle.variables.items():
        if key in graphs:
            dims = tuple(whole if axis in graphs[key][1:] else label for axis, label in enumerate(variable.dims))
            variables[key] = variable.replace(dims=dims)
        elif variable.refers_to == rows.label:
            raise UsageError(
                f"only the rows of '{next(iter(graphs))}' are moved, so the ids in '{key}' would point at other "
                f"{rows.label}.",
                hint=f"Drop '{key}' first. To keep it true, use subgraph, take --axis {rows.label} or "
                "concat --block-diagonal.",
            )
    axes = {key: numbers[:1] for key, numbers in rows.axes.items()}
    return rows._replace(bundle=rows.bundle.with_variables(variables), axes=axes)


def _refuse_unreadable_rows(rows: Alignment) -> None:
    """Refuse to leave behind a member that would follow by its length if it could be read, such as pickled labels."""
    for key, member in rows.bundle.opaque.items():
        variable = rows.bundle[key]
        is_tied_otherwise = variable.packed or variable.standalone or variable.dim() or member.link
        if member.shape and member.shape[0] == rows.length and _moves_first_axis(rows) and not is_tied_otherwise:
            raise UsageError(
                f"'{key}' has as many rows as the arrays, and cannot follow them, as it is {member.reason}.",
                hint="Drop it first, or name the arrays to move with --key.",
            )


def _moves_first_axis(rows: Alignment) -> bool:
    return any(0 in axes for axes in rows.axes.values())


def _refuse_undeclared_graph(rows: Alignment) -> None:
    """Refuse to move the rows of a square sparse matrix along with other arrays, as its columns may be those rows."""
    for key, axes in rows.axes.items():
        if len(rows.axes) > 1 and len(axes) == 1 and may_be_graph(rows.bundle[key]) and not rows.bundle[key].dims:
            raise UsageError(
                f"'{key}' is square and sparse, so it may be a graph, whose columns would have to follow its rows.",
                hint="For a graph, use subgraph. To move only the rows, say --axis 0.",
            )


def note_left_behind(rows: Alignment) -> None:
    """Say what a selection leaves as it is, because the options did not name it."""
    bundle = rows.bundle
    for key, axes in rows.axes.items():
        if len(axes) == 1 and may_be_graph(bundle[key]):
            note(f"only one axis of the square '{key}' is selected. For a graph's nodes, use subgraph.")
    if rows.label and unnumbered(rows.label) != EDGES:
        others = [key for key in find_unlabelled_rows(bundle, rows.length) if key not in rows.axes]
        if as_long := [key for key in others if not bundle[key].refers_to]:
            detail(f"nothing ties {format_list(as_long)} to the {rows.label}. To follow, add it with --key.")


def list_outdated(rows: Alignment, kept: Collection[str]) -> list[str]:
    """Return the keys of all else that runs over the rows."""
    outdated = {*rows.followers, *find_unlabelled_rows(rows.bundle, rows.length)}
    return [key for key in rows.bundle.variables if key in outdated and key not in kept]
