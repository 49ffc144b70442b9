"""Which axes of which arrays run over the same things, so that one selection applies to them all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorprep.engine.runtime import runtime
from tensorprep.engine.select import select, selector
from tensorprep.engine.sources import on_device
from tensorprep.engine.upload import unless_idle
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.wording import listed
from tensorprep.ops.base.array_op import labelled_axis, naming, require_axis


class Alignment(NamedTuple):
    bundle: Bundle
    axes: dict[str, tuple[int, ...]]
    length: int | None
    label: str | None = None

    def planned(self, size: int | None) -> dict[str, Source]:
        results: dict[str, Source] = {}
        for key, axes in self.axes.items():
            spec = self.bundle.arrays[key].spec
            for axis in axes:
                spec = spec.resized(axis, size)
            results[key] = Planned(spec)
        return results

    def selector(self, uses: int = 1) -> Callable[[Positions], dict[str, Source]]:
        """A function from positions to the selected arrays, to be called `uses` times."""
        self.note_pitfalls()
        firsts = {key: selector(on_device(self.bundle.arrays[key]), axes[0], uses) for key, axes in self.axes.items()}

        def selected(positions: Positions) -> dict[str, Source]:
            results = {key: first(positions) for key, first in firsts.items()}
            for key, axes in self.axes.items():
                for axis in axes[1:]:
                    results[key] = select(results[key], positions, axis)
            return {key: unless_idle(result) for key, result in results.items()}

        return selected

    def note_pitfalls(self) -> None:
        for key, axes in self.axes.items():
            spec = self.bundle.arrays[key].spec
            if spec.sparse and spec.shape == (self.length, self.length) and len(axes) == 1 and not self.label:
                runtime().note(f"only one axis of the square '{key}' is selected. For a graph's nodes, use subgraph.")
        unplaced = [
            key
            for key, source in self.bundle.arrays.items()
            if self.label and key not in self.axes and key not in self.bundle.axes and "/" not in key
            if source.spec.shape[:1] == (self.length,)
        ]
        if unplaced:
            runtime().note(
                f"the format does not tie {listed(unplaced)} to the {self.label}. To follow, add it with --key."
            )
        stranded = [key for key, member in self.bundle.opaque.items() if self.length in (member.shape or ())[:1]]
        if stranded:
            runtime().note(f"{listed(stranded)} cannot be read, and so cannot follow the selection.")


def align(bundle: Bundle, patterns: Sequence[str], axis: int | str | None, *, spread: bool = True) -> Alignment:
    """The chosen arrays, or else all that have an axis. With `spread`, an axis that has a label brings its like."""
    keys = bundle.matching(patterns)
    label = axis_label(bundle, keys, axis)
    axes: dict[str, tuple[int, ...]] = {}
    if label is not None:
        following = bundle.axes if spread else keys or [bundle.default_key()]
        for key in following:
            places = tuple(place for place, each in enumerate(bundle.axes.get(key, ())) if each == label)
            axes |= {key: places} if places else {}
    elif not keys:
        bundle.require_intact()
        keys = [key for key, source in bundle.arrays.items() if source.spec.rank] or [bundle.default_key()]
    for key in keys:
        if key not in axes:
            if label and key in bundle.axes:
                raise UsageError(f"'{key}' does not run over {label}, as '{keys[0]}' does. Select from one at a time.")
            with naming(bundle, key):
                number = labelled_axis(bundle, key, axis) if isinstance(axis, str) else axis or 0
                axes[key] = (bundle.arrays[key].spec.axis(number),)
    return aligned(bundle, axes, label)


def aligned(bundle: Bundle, axes: dict[str, tuple[int, ...]], label: str | None = None) -> Alignment:
    sizes = {bundle.arrays[key].spec.shape[axis] for key, places in axes.items() for axis in places} - {None}
    if len(sizes) > 1:
        remedy = (
            f"All must have the same number of {label}." if label else "Pick those that belong together with --key."
        )
        raise UsageError(f"the arrays differ in length: {bundle.describe(axes)}. {remedy}")
    return Alignment(bundle, axes, next(iter(sizes), None), label)


def axis_label(bundle: Bundle, keys: Sequence[str], axis: int | str | None) -> str | None:
    """What the axis runs over, where the format says."""
    if isinstance(axis, str):
        return axis if any(axis in labels for labels in bundle.axes.values()) else None
    lead = keys[0] if keys else bundle.main if bundle.main in bundle.axes else next(iter(bundle.axes), None)
    if lead is None or lead not in bundle.axes:
        return None
    require_axis(bundle, axis, lead)
    if not keys and lead != bundle.main and len(bundle.arrays) > 1:  # a file without its main matrix
        return dict(enumerate(bundle.names)).get(axis or 0)
    labels, number = bundle.axes[lead], bundle.arrays[lead].spec.axis(axis or 0)
    return labels[number] if number < len(labels) else None
