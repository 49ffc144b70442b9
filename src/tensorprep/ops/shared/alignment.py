"""Which axes of which arrays run over the same things, so that one selection applies to them all."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorprep.backend.arrays import DeviceCache
from tensorprep.engine.executors.partition import make_selector
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources import validation
from tensorprep.engine.sources.basic import Deferred, Mapped
from tensorprep.model.attributes import without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Planned, Positions, Source, positions_to_array
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import axis_of_label, key_context, require_axis

EDGES = "edges"
"""The label that `from-edges` gives to edge attributes. Nothing is aligned with it by length: that is for nodes."""


class Alignment(NamedTuple):
    """The arrays of a bundle that run over one axis, and so are selected from together."""

    bundle: Bundle
    axes: dict[str, tuple[int, ...]]
    """Which axes of each array those are. An array has none while planning cannot tell whether it follows."""
    length: int | None
    label: str | None = None

    def planned(self, size: int | None) -> dict[str, Source]:
        """Return stand-ins for the arrays after a selection of `size` positions."""
        results: dict[str, Source] = {}
        for key, axes in self.axes.items():
            spec = self.bundle.arrays[key].spec
            for axis in axes or range(spec.rank):
                spec = spec.with_size(axis, size if axes else None)
            results[key] = Planned(spec)
        return results

    def selector(self, uses: int = 1) -> Callable[[Positions], dict[str, Source]]:
        """Return a function from positions to the selected arrays, to be called `uses` times."""
        self._note_pitfalls()
        selectors = {key: make_selector(self.bundle.arrays[key], axes[0], uses) for key, axes in self.axes.items()}

        def select_arrays(positions: Positions) -> dict[str, Source]:
            results = {}
            for key, select_first_axis in selectors.items():
                result = select_first_axis(positions)
                for axis in self.axes[key][1:]:
                    result = select(result, positions, axis)
                results[key] = result
            return results

        return select_arrays

    def with_planned(self, size: int | None) -> Bundle:
        """Return the bundle as a selection of `size` positions will leave it."""
        members = {key: Planned(source.spec.with_size(0, size)) for key, source in self._aligned_members().items()}
        return self._with_results(self.planned(size), members)

    def select(self, positions: Positions, *, alone: bool = False) -> Bundle:
        """Return the bundle after a selection. Unless it is `alone`, hidden members and ids are kept in step."""
        return self.select_parts([positions], alone=alone)[0]

    def select_parts(self, selections: Sequence[Positions], *, alone: bool = False) -> list[Bundle]:
        """Return what `select` does for each of the selections, computing no array more than once."""
        select_arrays = self.selector(len(selections))
        if alone:
            return [self.bundle.with_arrays(select_arrays(positions)) for positions in selections]
        hidden, id_keys = self._aligned_members(), self.id_keys()
        selectors = {key: make_selector(source, 0, len(selections)) for key, source in hidden.items()}
        bundles = []
        for positions in selections:
            members = {
                key: Deferred(source.spec.with_size(0, len(positions)), partial(selectors[key], positions))
                for key, source in hidden.items()
            }
            bundle = self._with_results(select_arrays(positions), members)
            bundles.append(self._update_ids(bundle, id_keys, positions) if id_keys else bundle)
        return bundles

    def detached(self, bundle: Bundle) -> Bundle:
        """Return the bundle without the axis's label, for a selection that other arrays do not follow."""
        axes = {
            key: tuple(None if axis in selected else label for axis, label in enumerate(bundle.axes.get(key, ())))
            for key, selected in self.axes.items()
        }
        return bundle.replace(axes={**bundle.axes, **axes})

    def id_keys(self) -> list[str]:
        """Return the keys of the arrays whose values are positions on this axis."""
        bundle, labels = self.bundle, self._labels()
        return [
            key
            for key, label in bundle.id_axes.items()
            if label in labels or self.axes.get(bundle.find_id_map(label) or "") == (0,)
        ]

    def _labels(self) -> set[str]:
        found = (self.bundle.label(key, axis) for key, axes in self.axes.items() for axis in axes)
        return {label for label in found if label}

    def _aligned_members(self) -> dict[str, Source]:
        """Return the hidden members that run over the axis."""
        labels = self._labels()

        def is_aligned(key: str, member: Member) -> bool:
            if member.owner is None:
                return self.bundle.label(key) in labels
            return member.has_owners_rows and self.axes.get(member.owner) == (0,)

        return {key: member.source for key, member in self.bundle.members.items() if is_aligned(key, member)}

    def _with_results(self, results: Mapping[str, Source], hidden: Mapping[str, Source]) -> Bundle:
        before, labels = self.bundle, self._labels()
        after = before.with_results(results, same_values=True)
        members = {key: before.members[key]._replace(source=source) for key, source in hidden.items()}
        # What followed by its length is now known to run over the axis, whatever lengths meet later.
        to_label = [key for key, axes in self.axes.items() if self.label and axes == (0,) and not before.label(key)]
        return after.replace(
            members={**after.members, **members},
            axes={**after.axes, **{key: (self.label, *after.axes.get(key, ())[1:]) for key in to_label}},
            entry_axes={key: label for key, label in after.entry_axes.items() if label not in labels},
        )

    def _update_ids(self, bundle: Bundle, keys: list[str], positions: Positions) -> Bundle:
        """Renumber the ids in `keys` if the axis has kept all its positions, or else say that they are outdated."""
        counted = self.label or bundle.id_axes[keys[0]]
        numbers = _invert_selection(positions, self.length or 0)
        if numbers is None or any(bundle.arrays[key].spec.sparse for key in keys):
            note(f"the ids in {format_list(keys)} still count the {counted} as they were before this step.")
            return bundle.replace(id_axes=without_keys(bundle.id_axes, set(keys)))
        note(f"the ids in {format_list(keys)} are renumbered, to follow the {counted}.")
        renumbered = {key: renumber_ids(bundle.arrays[key], numbers, key) for key in keys}
        return bundle.with_results(renumbered, same_rows=True).replace(id_axes=bundle.id_axes)

    def _note_pitfalls(self) -> None:
        bundle = self.bundle
        for key, axes in self.axes.items():
            spec = bundle.arrays[key].spec
            square = spec.sparse and spec.shape == (self.length, self.length)
            if square and len(axes) == 1 and key not in bundle.axes:
                note(f"only one axis of the square '{key}' is selected. For a graph's nodes, use subgraph.")
        if self.label not in (None, EDGES):
            handled = {*self.axes, *bundle.id_axes}
            others = [key for key in _unlabelled_keys(bundle) if key not in handled]
            if as_long := [key for key in others if bundle.arrays[key].spec.shape[0] == self.length]:
                note(f"nothing ties {format_list(as_long)} to the {self.label}. To follow, add it with --key.")
        if unreadable := [key for key, member in bundle.opaque.items() if self.length in (member.shape or ())[:1]]:
            note(f"{format_list(unreadable)} cannot be read, and so cannot follow the selection.")


def align(bundle: Bundle, patterns: Sequence[str], axis: int | str | None, *, spread: bool = True) -> Alignment:
    """Return the arrays that `patterns` match, or else all that run over the axis.

    With `spread`, a label on that axis brings in every other array that has it.
    """
    keys = bundle.matching(patterns)
    if not spread:
        keys = keys or [bundle.default_key()]
        axes = {key: _resolve_axis(bundle, key, axis) for key in keys}
        return make_alignment(bundle, axes, bundle.label(keys[0], axes[keys[0]][0]))
    if keys:
        return _align_with_keys(bundle, keys, axis)
    label = axis if isinstance(axis, str) else _default_label(bundle, axis)
    if label is None:
        assert not isinstance(axis, str)
        bundle.require_intact()
        keys = _unlabelled_keys(bundle, axis or 0) or [bundle.default_key()]
        return make_alignment(bundle, {key: _resolve_axis(bundle, key, axis) for key in keys})
    axes = find_labelled_axes(bundle, {label})
    if not axes:
        known = format_list(bundle.sizes)
        hint = f"The axes are {known}." if known else "Give it as a number."
        raise UsageError(f"there is no axis called '{label}'.", hint=hint)
    by_length = _align_by_length(bundle, label, axis)
    _require_distinct_from_id_rows(bundle, label, by_length)
    return make_alignment(bundle, axes | by_length, label)


def make_alignment(bundle: Bundle, axes: dict[str, tuple[int, ...]], label: str | None = None) -> Alignment:
    """Return the alignment of these axes, which must have one length."""
    sizes = {bundle.arrays[key].spec.shape[axis] for key, places in axes.items() for axis in places} - {None}
    if len(sizes) > 1:
        remedy = "Pick those that belong together with --key."
        if label and all(key in bundle.axes for key in axes):
            remedy = f"All must have the same number of {label}."
        raise UsageError(f"the arrays differ in length: {bundle.describe(axes)}.", hint=remedy)
    return Alignment(bundle, axes, next(iter(sizes), None), label)


def find_labelled_axes(bundle: Bundle, labels: Set[str]) -> dict[str, tuple[int, ...]]:
    """Return the axes of each array that have one of these labels. An unreadable member that has one is refused."""
    for key, member in bundle.opaque.items():
        for label in bundle.axes.get(key, ()):
            if label in labels:
                raise UsageError(f"'{key}' runs over the {label} and cannot follow them, as it is {member.reason}.")
    return {key: axes for key in bundle.arrays if (axes := _axes_with_labels(bundle, key, labels))}


def find_unlabelled_rows(bundle: Bundle, length: int | None) -> list[str]:
    """Return the keys of the arrays with this many rows and no label for them, other than the maps of ids."""
    maps = {bundle.find_id_map(label) for label in bundle.id_axes.values()}
    return [key for key in _unlabelled_keys(bundle) if bundle.arrays[key].spec.shape[0] == length and key not in maps]


def _align_with_keys(bundle: Bundle, keys: Sequence[str], axis: int | str | None) -> Alignment:
    deciding = keys
    if isinstance(axis, str):  # an array without labels then follows by its first axis
        deciding = [key for key in keys if key in bundle.axes] or keys[:1]
    resolved = {key: _resolve_axis(bundle, key, axis) for key in deciding}
    first_key_of: dict[str, str] = {}
    for key, axes in resolved.items():
        if label := bundle.label(key, axes[0]):
            first_key_of.setdefault(label, key)
    for labels in bundle.axes.values():
        if len(rivals := first_key_of.keys() & labels) > 1:
            first, second, *_ = (label for label in first_key_of if label in rivals)
            raise UsageError(
                f"'{first_key_of[second]}' does not run over {first}, as '{first_key_of[first]}' does.",
                hint="Select from one at a time.",
            )
    chosen = {key: resolved.get(key) or (bundle.arrays[key].spec.axis(0),) for key in keys}
    return make_alignment(
        bundle, chosen | find_labelled_axes(bundle, first_key_of.keys()), next(iter(first_key_of), None)
    )


def _resolve_axis(bundle: Bundle, key: str, axis: int | str | None) -> tuple[int, ...]:
    """Return the axes of an array that --axis means: two, for a graph whose axes have one label."""
    require_axis(bundle, axis, key)
    with key_context(bundle, key):
        number = axis_of_label(bundle, key, axis) if isinstance(axis, str) else bundle.arrays[key].spec.axis(axis or 0)
    label = bundle.label(key, number)
    return _axes_with_labels(bundle, key, {label}) if label else (number,)


def _axes_with_labels(bundle: Bundle, key: str, labels: Set[str]) -> tuple[int, ...]:
    return tuple(axis for axis, label in enumerate(bundle.axes.get(key, ())) if label in labels)


def _unlabelled_keys(bundle: Bundle, axis: int = 0) -> list[str]:
    """Return the keys of the arrays that only their length can align on this axis."""
    return [
        key
        for key, source in bundle.arrays.items()
        if source.spec.rank and bundle.axes.get(key) != UNALIGNED and not bundle.label(key, axis % source.spec.rank)
    ]


def _default_label(bundle: Bundle, axis: int | None) -> str | None:
    """Return the label that an axis number means when no array is named, or None for the unlabelled arrays."""
    if bundle.main and bundle.main in bundle.arrays and bundle.main in bundle.axes:
        return bundle.label(bundle.main, _resolve_axis(bundle, bundle.main, axis)[0])
    number = axis or 0
    least_rank = number + 1 if number >= 0 else -number
    keys = [key for key in bundle.data_keys() if bundle.arrays[key].spec.rank >= least_rank]
    labels = dict.fromkeys(filter(None, (bundle.label(key, _resolve_axis(bundle, key, axis)[0]) for key in keys)))
    if EDGES in labels and (len(labels) > 1 or _unlabelled_keys(bundle)):
        del labels[EDGES]
    main_labels = next(iter(bundle.places.values()), ())
    if len(labels) != 1 and 0 <= number < len(main_labels) and main_labels[number] in bundle.sizes:
        return main_labels[number]  # a file without its main matrix
    for key in keys:
        if len(labels) > 1 and labels.keys() <= set(bundle.axes.get(key, ())):
            return bundle.label(key, _resolve_axis(bundle, key, axis)[0])  # the others describe this one's axes
    if len(labels) > 1:
        raise UsageError(
            f"the arrays run over different axes: {format_list(labels)}.", hint="Say which with --axis or --key."
        )
    return next(iter(labels), None)


def _align_by_length(bundle: Bundle, label: str, axis: int | str | None) -> dict[str, tuple[int, ...]]:
    """Return the axes of the unlabelled arrays that go with a labelled axis."""
    if label == EDGES:
        return {}

    def candidates(number: int) -> list[str]:
        keys = _unlabelled_keys(bundle, number)
        return [key for key in keys if label not in (*bundle.axes.get(key, ()), bundle.id_axes.get(key))]

    if not isinstance(axis, str) and not bundle.places:  # as in a file without labels, all must be as long
        keys = [key for key in candidates(axis or 0) if bundle.arrays[key].spec.rank > (axis or 0)]
        return {key: _resolve_axis(bundle, key, axis) for key in keys}
    lengths = bundle.sizes
    rivals = [other for other, length in lengths.items() if other != label and length == lengths[label]]
    axes: dict[str, tuple[int, ...]] = {}
    for key in candidates(0):
        size = bundle.arrays[key].spec.shape[0]
        if size is None or lengths[label] is None:
            axes[key] = ()
        elif size == lengths[label]:
            if rivals:
                raise UsageError(
                    f"'{key}' has {size:,} rows, which fits both {label} and {rivals[0]}.",
                    hint="Give it a key that says which, such as obs/NAME, or name the arrays that follow with --key.",
                )
            axes[key] = (0,)
    return axes


def _require_distinct_from_id_rows(bundle: Bundle, label: str, by_length: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse to align an array with a map by length if it could as well be a column beside the map's ids."""
    key = next((key for key, axes in by_length.items() if axes == (0,)), None)
    length = bundle.sizes[label]
    if key is None or length is None or bundle.arrays[key].spec.shape[0] != length:
        return
    for ids, counted in bundle.id_axes.items():
        if counted == label and not bundle.label(ids) and bundle.arrays[ids].spec.shape[:1] == (length,):
            raise UsageError(
                f"'{key}' has {length:,} rows, which fits both {label} and the rows of '{ids}'.",
                hint="Name the arrays that follow with --key.",
            )


def _invert_selection(positions: Positions, length: int) -> Array | None:
    """Return the new position of each old one, or None if the selection leaves any out."""
    if len(positions) < length:
        return None
    numbers = np.full(length, -1)
    numbers[positions_to_array(positions)] = np.arange(len(positions))
    return None if (numbers < 0).any() else numbers


def renumber_ids(source: Source, numbers: Array, key: str) -> Source:
    """Return the ids with each `i` replaced by `numbers[i]`, in their own dtype where that holds them all."""
    dtype = np.promote_types(source.spec.dtype, np.min_scalar_type(-int(numbers.max(initial=0)) - 1))
    table = DeviceCache(numbers.astype(dtype))

    def renumber(block: Block, _: Positions) -> Block:
        return Dense(table.on_device_of(block.data)[validation.validate_indices(block.data, len(numbers), f"'{key}'")])

    return Mapped(source, source.spec.replace(dtype=dtype), renumber, elementwise=True)
