"""Which axes of which arrays run over the same things, so that one selection applies to them all."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorprep.backend.arrays import DeviceCache
from tensorprep.engine.executors.select import make_selector, select
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources import validation
from tensorprep.engine.sources.basic import Deferred, Mapped, on_device, unwrap_upload
from tensorprep.model.bundle import UNALIGNED, Bundle, Member
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Block, Planned, Positions, Source, positions_to_array
from tensorprep.model.tensors import Array, Dense
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import axis_of_label, key_context, require_axis

EDGES = "edges"
"""The label that `from-edges` gives to edge attributes. Nothing is aligned with it by length: that is for nodes."""


class Alignment(NamedTuple):
    """The arrays of a bundle that run over one axis, and so are selected from together."""

    bundle: Bundle
    axes: dict[str, tuple[int, ...]]
    """The places of that axis in each array. An array has none while planning cannot tell whether it follows."""
    length: int | None
    label: str | None = None

    def planned(self, size: int | None) -> dict[str, Source]:
        """Return stand-ins for the arrays after a selection of `size` positions."""
        results: dict[str, Source] = {}
        for key, axes in self.axes.items():
            spec = self.bundle.arrays[key].spec
            for axis in axes:
                spec = spec.with_size(axis, size)
            results[key] = Planned(spec if axes else spec.replace(shape=(None,) * spec.rank, nnz=None))
        return results

    def selector(self, uses: int = 1) -> Callable[[Positions], dict[str, Source]]:
        """Return a function from positions to the selected arrays, to be called `uses` times."""
        self._note_pitfalls()
        firsts = {
            key: make_selector(on_device(self.bundle.arrays[key]), axes[0], uses) for key, axes in self.axes.items()
        }

        def selected(positions: Positions) -> dict[str, Source]:
            results = {key: first(positions) for key, first in firsts.items()}
            for key, axes in self.axes.items():
                for axis in axes[1:]:
                    results[key] = select(results[key], positions, axis)
            return {key: unwrap_upload(result) for key, result in results.items()}

        return selected

    def with_planned(self, size: int | None) -> Bundle:
        """Return the bundle as a selection of `size` positions will leave it."""
        return self._with_results(self.planned(size), lambda source: Planned(source.spec.with_size(0, size)))

    def with_selected(self, results: Mapping[str, Source], positions: Positions) -> Bundle:
        """Return the bundle with the selected arrays in place, and with all else that runs over the axis in step."""

        def follow(source: Source) -> Source:
            return Deferred(source.spec.with_size(0, len(positions)), partial(select, source, positions))

        return self._with_ids_in_step(self._with_results(results, follow), positions)

    def detached(self, bundle: Bundle) -> Bundle:
        """Return the bundle without the axis's label, for a selection that other arrays do not follow."""
        axes = {
            key: tuple(None if axis in places else label for axis, label in enumerate(bundle.axes.get(key, ())))
            for key, places in self.axes.items()
        }
        return bundle.replace(axes={**bundle.axes, **axes})

    @property
    def _labels(self) -> set[str]:
        found = (self.bundle.label(key, axis) for key, axes in self.axes.items() for axis in axes)
        return {label for label in found if label}

    def _with_results(self, results: Mapping[str, Source], follow: Callable[[Source], Source]) -> Bundle:
        before, labels = self.bundle, self._labels

        def follows(key: str, member: Member) -> bool:
            if member.owner is None:
                return before.label(key) in labels
            return member.has_owners_rows and self.axes.get(member.owner) == (0,)

        members = {
            key: member._replace(source=follow(member.source))
            for key, member in before.members.items()
            if follows(key, member)
        }
        after = before.with_results(results, same_values=True)
        # What followed by its length is now known to run over the axis, whatever lengths meet later.
        newcomers = [key for key, axes in self.axes.items() if self.label and axes == (0,) and not before.label(key)]
        return after.replace(
            members={**after.members, **members},
            axes={**after.axes, **{key: (self.label, *after.axes.get(key, ())[1:]) for key in newcomers}},
            entry_axes={key: label for key, label in after.entry_axes.items() if label not in labels},
        )

    def _with_ids_in_step(self, bundle: Bundle, positions: Positions) -> Bundle:
        """Ids that count along the axis are renumbered where it was only put in another order."""
        keys = [key for key, label in bundle.id_axes.items() if label in self._labels]
        if not keys:
            return bundle
        numbers = np.full(self.length or 0, -1)
        numbers[positions_to_array(positions)] = np.arange(len(positions))
        if (numbers < 0).any():
            note(f"the ids in {format_list(keys)} still count the {self.label} as they were before this step.")
            return bundle.replace(id_axes={key: label for key, label in bundle.id_axes.items() if key not in keys})
        note(f"the ids in {format_list(keys)} are renumbered, to follow the {self.label}.")
        renumbered = {key: renumber_ids(bundle.arrays[key], numbers, key) for key in keys}
        return bundle.with_results(renumbered, same_rows=True).replace(id_axes=bundle.id_axes)

    def _note_pitfalls(self) -> None:
        for key, axes in self.axes.items():
            spec = self.bundle.arrays[key].spec
            square = spec.sparse and spec.shape == (self.length, self.length)
            if square and len(axes) == 1 and key not in self.bundle.axes:
                note(f"only one axis of the square '{key}' is selected. For a graph's nodes, use subgraph.")
        left = [key for key in _unlabelled(self.bundle) if key not in self.axes]
        left = [key for key in left if self.bundle.arrays[key].spec.shape[0] == self.length]
        if left and self.label not in (None, EDGES):
            note(f"nothing ties {format_list(left)} to the {self.label}. To follow, add it with --key.")
        stranded = [key for key, member in self.bundle.opaque.items() if self.length in (member.shape or ())[:1]]
        if stranded:
            note(f"{format_list(stranded)} cannot be read, and so cannot follow the selection.")


def align(bundle: Bundle, patterns: Sequence[str], axis: int | str | None, *, spread: bool = True) -> Alignment:
    """Return the chosen arrays, or else all that run over the axis. With `spread`, a label brings all that carry it."""
    keys = bundle.matching(patterns)
    if not spread:
        keys = keys or [bundle.default_key()]
        axes = {key: _own_axes(bundle, key, axis) for key in keys}
        return make_alignment(bundle, axes, bundle.label(keys[0], axes[keys[0]][0]))
    if keys:
        return _align_with_keys(bundle, keys, axis)
    label = axis if isinstance(axis, str) else _default_label(bundle, axis)
    if label is None:
        assert not isinstance(axis, str)
        bundle.require_intact()
        keys = _unlabelled(bundle, axis or 0) or [bundle.default_key()]
        return make_alignment(bundle, {key: _own_axes(bundle, key, axis) for key in keys})
    axes = _carrying(bundle, label)
    if not axes:
        known = (
            f"The axes are {format_list(bundle.axis_lengths())}." if bundle.axis_lengths() else "Give it as a number."
        )
        raise UsageError(f"there is no axis called '{label}'.", hint=known)
    return make_alignment(bundle, axes | _following_by_length(bundle, label, axis), label)


def make_alignment(bundle: Bundle, axes: dict[str, tuple[int, ...]], label: str | None = None) -> Alignment:
    sizes = {bundle.arrays[key].spec.shape[axis] for key, places in axes.items() for axis in places} - {None}
    if len(sizes) > 1:
        remedy = "Pick those that belong together with --key."
        if label and all(key in bundle.axes for key in axes):
            remedy = f"All must have the same number of {label}."
        raise UsageError(f"the arrays differ in length: {bundle.describe(axes)}.", hint=remedy)
    return Alignment(bundle, axes, next(iter(sizes), None), label)


def _align_with_keys(bundle: Bundle, keys: Sequence[str], axis: int | str | None) -> Alignment:
    own = {key: _own_axes(bundle, key, axis) for key in keys if key in bundle.axes or not isinstance(axis, str)}
    own = own or {keys[0]: _own_axes(bundle, keys[0], axis)}
    firsts = {bundle.label(key, own[key][0]): key for key in reversed(own)}
    labels = [label for label in reversed(firsts) if label]
    for each in bundle.axes.values():
        if len(both := [label for label in labels if label in each]) > 1:
            raise UsageError(
                f"'{firsts[both[1]]}' does not run over {both[0]}, as '{firsts[both[0]]}' does.",
                hint="Select from one at a time.",
            )
    axes = {key: own.get(key) or (bundle.arrays[key].spec.axis(0),) for key in keys}
    for label in labels:
        axes |= _carrying(bundle, label)
    return make_alignment(bundle, axes, next(iter(labels), None))


def _own_axes(bundle: Bundle, key: str, axis: int | str | None) -> tuple[int, ...]:
    """Return where an array has the axis: twice, for a graph over a labelled one."""
    require_axis(bundle, axis, key)
    with key_context(bundle, key):
        number = axis_of_label(bundle, key, axis) if isinstance(axis, str) else bundle.arrays[key].spec.axis(axis or 0)
    label = bundle.label(key, number)
    return _places(bundle, key, label) if label else (number,)


def _places(bundle: Bundle, key: str, label: str) -> tuple[int, ...]:
    return tuple(place for place, each in enumerate(bundle.axes.get(key, ())) if each == label)


def _carrying(bundle: Bundle, label: str) -> dict[str, tuple[int, ...]]:
    for key, member in bundle.opaque.items():
        if label in bundle.axes.get(key, ()):
            raise UsageError(f"'{key}' runs over the {label} and cannot follow them, as it is {member.reason}.")
    return {key: places for key in bundle.arrays if (places := _places(bundle, key, label))}


def _unlabelled(bundle: Bundle, axis: int = 0) -> list[str]:
    """Return the keys of the arrays that only their length can align on this axis."""
    return [
        key
        for key, source in bundle.arrays.items()
        if source.spec.rank and bundle.axes.get(key) != UNALIGNED and not bundle.label(key, axis % source.spec.rank)
    ]


def _default_label(bundle: Bundle, axis: int | None) -> str | None:
    """Return the label that an axis number means when no array is named, or None for the unlabelled arrays."""
    if bundle.main and bundle.main in bundle.arrays and bundle.main in bundle.axes:
        return bundle.label(bundle.main, _own_axes(bundle, bundle.main, axis)[0])
    keys = [key for key in bundle.data_keys() if bundle.arrays[key].spec.rank > max(axis or 0, -1 - (axis or 0))]
    labels = dict.fromkeys(filter(None, (bundle.label(key, _own_axes(bundle, key, axis)[0]) for key in keys)))
    if EDGES in labels and (len(labels) > 1 or _unlabelled(bundle)):
        del labels[EDGES]
    usual = dict(enumerate(next(iter(bundle.places.values()), ()))).get(axis or 0)
    if len(labels) != 1 and usual in bundle.axis_lengths():  # a file without its main matrix
        return usual
    if len(labels) > 1:
        raise UsageError(
            f"the arrays run over different axes: {format_list(labels)}.", hint="Say which with --axis or --key."
        )
    return next(iter(labels), None)


def _following_by_length(bundle: Bundle, label: str, axis: int | str | None) -> dict[str, tuple[int, ...]]:
    """Return the unlabelled arrays that go with a labelled axis."""
    if label == EDGES:
        return {}
    if not isinstance(axis, str) and not bundle.places:  # as in a file without labels, all must be as long
        keys = [key for key in _unlabelled(bundle, axis or 0) if not _places(bundle, key, label)]
        return {key: _own_axes(bundle, key, axis) for key in keys if bundle.id_axes.get(key) != label}
    lengths, axes = bundle.axis_lengths(), dict[str, tuple[int, ...]]()
    for key in _unlabelled(bundle):
        size = bundle.arrays[key].spec.shape[0]
        if _places(bundle, key, label) or bundle.id_axes.get(key) == label:
            continue
        if size is None or lengths[label] is None:
            axes[key] = ()
        elif size == lengths[label]:
            if rivals := [other for other in lengths if other != label and lengths[other] == size]:
                raise UsageError(
                    f"'{key}' has {size:,} rows, which fits both {label} and {rivals[0]}.",
                    hint="Give it a key that says which, such as obs/NAME, or name the arrays that follow with --key.",
                )
            axes[key] = (0,)
    return axes


def renumber_ids(source: Source, numbers: Array, key: str) -> Source:
    """Return the ids with each `i` replaced by `numbers[i]`, in their own dtype where that holds them all."""
    dtype = np.promote_types(source.spec.dtype, np.min_scalar_type(-len(numbers) - 1))
    table = DeviceCache(numbers.astype(dtype))

    def renumber(block: Block, _: Positions) -> Block:
        return Dense(table.on_device_of(block.data)[validation.validate_indices(block.data, len(numbers), f"'{key}'")])

    return Mapped(source, source.spec.replace(dtype=dtype), renumber, elementwise=True)
