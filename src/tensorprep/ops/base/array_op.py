"""Ops that work on each chosen array by itself."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from enum import IntEnum
from typing import ClassVar, Self

from tensorprep.engine.packing import unpack_arrays
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import on_device, unwrap_upload
from tensorprep.engine.sources.widened import widen
from tensorprep.model.attributes import MEANING, RANGES, UNITS, Attributes, retype_attributes, without_keys
from tensorprep.model.bundle import Bundle, Part
from tensorprep.model.dtypes import FLOAT32, format_dtype, is_narrow_float
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.model.variable import Dims
from tensorprep.model.wording import format_list
from tensorprep.ops.base.kinds import AXIS, KEY, NAME
from tensorprep.ops.base.op import Op, param


class Keyed(Op):
    """The parameters that say which arrays an op touches."""

    key: tuple[str, ...] = param(KEY, "The array to work on. Repeatable; globs and groups work.", (), repeated=True)
    as_: str | None = param(NAME, "Keep the original, and store the result under this name.", None)

    def select_keys(self, bundle: Bundle) -> list[str]:
        """Return the keys of the arrays to work on."""
        return bundle.matching(self.key) if self.key else [bundle.default_key()]

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        if self.as_ is None:
            return super().extra_reads(bundle)
        return [*super().extra_reads(bundle), *(bundle.matching(self.key) or bundle.arrays)]

    def store_results(self, bundle: Bundle, changed: Bundle, keys: Collection[str]) -> Bundle:
        """Return `changed`, in which `keys` hold the results. With --as, return `bundle` with the one result added."""
        if self.as_ is None:
            return changed
        if len(keys) != 1:
            raise UsageError(
                f"--as names one result, but there are several: {bundle.describe(keys)}.", hint="Pick with --key."
            )
        (key,) = keys
        require_free(bundle, self.as_, key)
        result = bundle.with_results({self.as_: changed.arrays[key]}).with_labels({self.as_: changed.axes.get(key, ())})
        attrs = changed.attrs.get(key, {})
        if self.as_ != key:
            attrs = {name: value for name, value in attrs.items() if name in MEANING}
        if attrs:
            result = result.replace(attrs={**result.attrs, self.as_: attrs})
        if key in changed.id_axes:
            result = result.replace(id_axes={**result.id_axes, self.as_: changed.id_axes[key]})
        return result


class Effect(IntEnum):
    """What an op does to values, which decides what stays true of them."""

    MOVES = 0
    """It only moves stored numbers, so packed ones can stay packed."""
    CONVERTS = 1
    """The same values, in another dtype or layout."""
    CHANGES = 2
    """Other values, in the same units."""
    RESCALES = 3
    """Other values, in other units."""


class ArrayOp(Keyed):
    """An op that turns each chosen array into another. Labels, attributes and --as are handled for it.

    No other array follows it, and a result of the same shape is taken to have every position where it was. So an op
    that moves positions along an axis, as a flip or a roll does, must be a `SelectionOp`: as an `ArrayOp`, it would
    part a matrix's rows from their names. The `run` of a flip is `[Selection(range(length)[::-1])]`.
    """

    uses_device: ClassVar[bool] = True
    """False for an op that only selects. Like a `SelectionOp`, it then works where the arrays are, and uploads none."""
    keeps_narrow_floats: ClassVar[bool] = True
    """Whether a dense result from bfloat16 or FP8 is rounded to that type. If not, it stays float32."""

    def effect(self, bundle: Bundle, key: str) -> Effect:
        """Return what the op does to the values of this array."""
        return Effect.RESCALES

    @abstractmethod
    def plan(self, spec: Spec) -> Spec:
        """Return the spec of what `run` will give, or refuse the array. Sizes may be unknown."""

    @abstractmethod
    def run(self, source: Source) -> Source:
        """Return the result as a lazy array."""

    def result_labels(self, labels: Dims, spec: Spec, result: Spec) -> Dims:
        """Return what the result's axes run over, given a label or None for each axis of the input."""
        return labels if result.shape == spec.shape else ()

    def for_array(self, bundle: Bundle, key: str) -> Self:
        """Return the op as it should act on this array, given what the bundle knows of it."""
        return self

    def plan_parts(self, bundle: Bundle) -> list[Part]:
        return [Part(self.plan_bundle(bundle))]

    def run_parts(self, bundle: Bundle) -> list[Part]:
        self.plan_bundle(bundle)
        return [Part(self.run_bundle(bundle))]

    def plan_bundle(self, bundle: Bundle) -> Bundle:
        return self._map_arrays(bundle, lambda op, source: Planned(op.plan(source.spec)))

    def run_bundle(self, bundle: Bundle) -> Bundle:
        if not self.uses_device:
            return self._map_arrays(bundle, lambda op, source: op.run(source))
        return self._map_arrays(bundle, lambda op, source: unwrap_upload(op.run(on_device(source))))

    def _map_arrays(self, bundle: Bundle, make: Callable[[Self, Source], Source]) -> Bundle:
        keys = self.select_keys(bundle)
        effects = {key: self.effect(bundle, key) for key in keys}
        given = unpack_arrays(bundle, [key for key in keys if effects[key] > Effect.MOVES])
        results, axes, attrs, same_rows = {}, {}, dict(given.attrs), True
        for key in keys:
            spec = given.arrays[key].spec
            with key_context(given, key):
                op = self.for_array(given, key)
                is_widened = is_narrow_float(spec.dtype) and effects[key] > Effect.MOVES and not op.takes_narrow_floats
                results[key] = make(op, widen(given.arrays[key]) if is_widened else given.arrays[key])
                if is_widened:
                    results[key] = op._narrow_again(results[key], spec)
            labels = tuple(given.label(key, axis) for axis in range(spec.rank))
            axes[key] = op.result_labels(labels, spec, results[key].spec)
            same_rows &= op._keeps_rows(labels, spec, results[key].spec)
            if key in attrs:
                attrs[key] = update_attributes(effects[key], key, attrs[key], spec, results[key].spec)
        same_values = all(effect <= Effect.CONVERTS for effect in effects.values())
        changed = given.with_results(results, same_rows=same_rows, same_values=same_values).replace(attrs=attrs)
        changed = changed.with_labels(axes, use_places=False)
        names = {label: key for label, key in changed.names.items() if changed.label(key) == label}
        result = self.store_results(bundle, changed.replace(names=names), keys)
        return result.replace(computed=bundle.computed | {self.as_ or key for key in keys})

    def _narrow_again(self, result: Source, before: Spec) -> Source:
        """Return what was computed in float32 in the narrow float that it came from, where that suits it."""
        if self.keeps_narrow_floats and result.spec.dtype == FLOAT32 and not result.spec.sparse:
            if isinstance(result, Planned):
                return Planned(result.spec.replace(dtype=before.dtype))
            from tensorprep.engine.executors.elementwise import round_widened

            return round_widened(result, before.dtype)
        if not isinstance(result, Planned):
            note_dtype(before, result.spec)
        return result

    def _keeps_rows(self, labels: Dims, spec: Spec, result: Spec) -> bool:
        """Return whether the result's first axis is the input's, so that hidden members with those rows still fit."""
        # `result_labels` knows where each axis goes. The first may have no label, so it is lent one to be traced by.
        marker = "<first axis>"
        return self.result_labels((marker, *labels[1:]), spec, result)[:1] == (marker,)


def update_attributes(effect: Effect, key: str, attrs: Attributes, before: Spec, after: Spec) -> Attributes:
    """Return the attributes that are still true."""
    outdated = {Effect.CHANGES: RANGES, Effect.RESCALES: (*RANGES, *UNITS)}.get(effect, ())
    if dropped := [name for name in outdated if name in attrs]:
        note(f"the {format_list(dropped)} of '{key}' would no longer hold, and so the result has none.")
    attrs = without_keys(attrs, outdated)
    if before.dtype != after.dtype:
        return retype_attributes(attrs, after.dtype)
    return attrs


class AxisOp(ArrayOp):
    """An array op along an axis, which may be given by its label. To move positions, write a `SelectionOp`."""

    axis: int | str | None = param(AXIS, "The axis: a number, or a label such as cells. [default: 0]", None)

    def default_axis(self) -> int:
        return 0

    def along(self, spec: Spec) -> int:
        """Return the number of the axis to work along, counted from the front."""
        return spec.axis(self.axis if isinstance(self.axis, int) else self.default_axis())

    def for_array(self, bundle: Bundle, key: str) -> Self:
        require_axis(bundle, self.axis, key)
        if isinstance(self.axis, str):
            return self.replace(axis=axis_of_label(bundle, key, self.axis))
        return self


class AxesOp(ArrayOp):
    """An array op along one axis or several, which may be given by their labels."""

    axis: tuple[int | str, ...] | None

    def default_axis(self) -> int:
        return 0

    def along(self, spec: Spec) -> list[int]:
        """Return the numbers of the axes to work along, counted from the front."""
        axes = [spec.axis(axis) for axis in self.axis or [self.default_axis()] if isinstance(axis, int)]
        if len(set(axes)) < len(axes):
            raise UsageError("--axis names an axis twice.")
        return axes

    def for_array(self, bundle: Bundle, key: str) -> Self:
        require_axis(bundle, self.axis[0] if self.axis else None, key)
        axes = (axis_of_label(bundle, key, axis) if isinstance(axis, str) else axis for axis in self.axis or ())
        return self.replace(axis=tuple(axes))


def key_context(bundle: Bundle, key: str) -> AbstractContextManager[None]:
    """Return a context in which errors name the array, if there is more than one."""
    return error_context(f"'{key}'") if len(bundle.arrays) > 1 else nullcontext()


def axis_of_label(bundle: Bundle, key: str, label: str) -> int:
    labels = bundle.axes.get(key, ())
    if label not in labels:
        known = f"Its axes are {format_list(filter(None, labels))}." if any(labels) else "Give the axis as a number."
        raise UsageError(f"there is no axis called '{label}'.", hint=known)
    return labels.index(label)


def require_axis(bundle: Bundle, axis: int | str | None, key: str | None) -> None:
    """Refuse to guess the axis in a format whose rows are not what people expect, such as 10x."""
    labels = bundle.axes.get(key or "", ())
    if axis is None and bundle.axis_required and len(labels) > 1:
        raise UsageError(
            f"the rows of this file are {labels[0]}.", hint=f"Say --axis {labels[1]} or --axis {labels[0]}."
        )


def require_free(bundle: Bundle, name: str, replacing: str | None = None) -> None:
    """Refuse a name that another array has."""
    if name != replacing and (name in bundle.arrays or name in bundle.opaque):
        raise UsageError(f"there is already an array '{name}'.", hint="Choose another name, or drop it first.")


def note_dtype(before: Spec, after: Spec) -> None:
    if before.dtype != after.dtype:
        note(f"{format_dtype(before.dtype)} values give a {format_dtype(after.dtype)} result.")


def note_summed_axis(axis: tuple[int | str, ...] | None, done: str) -> None:
    """Warn that `--axis cells`, which elsewhere picks cells, here gives a result for each gene."""
    if axis == ("cells",):
        note(f"--axis cells runs over cells, so each gene is {done}. For each cell, say --axis genes.")
