"""Ops that work on each chosen array by itself."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Self

from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import on_device
from tensorprep.engine.upload import unless_idle
from tensorprep.model.bundle import AxisLabels, Bundle
from tensorprep.model.errors import UsageError, about
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.model.wording import listed
from tensorprep.ops.base.kinds import AXIS, KEY, NAME
from tensorprep.ops.base.op import BundleOp, Op, param


class Keyed(Op):
    """The parameters that say which arrays an op touches."""

    key: tuple[str, ...] = param(KEY, "The array to work on. Repeatable; globs and groups work.", (), repeated=True)
    as_: str | None = param(NAME, "Keep the original, and store the result under this name.", None)

    def chosen(self, bundle: Bundle) -> list[str]:
        return bundle.matching(self.key) if self.key else [bundle.default_key()]

    def stored(self, bundle: Bundle, results: dict[str, Source], axes: dict[str, AxisLabels]) -> Bundle:
        """`bundle` with the results in place of their originals, or with --as, beside the one."""
        if self.as_ is not None:
            if len(results) != 1:
                raise UsageError(
                    f"--as names one result, but there are several: {bundle.describe(results)}. Pick with --key."
                )
            (key,) = results
            require_free(bundle, self.as_, key)
            results, axes = {self.as_: results[key]}, {self.as_: axes.get(key, ())}
        labels = {key: labels for key, labels in {**bundle.axes, **axes}.items() if any(labels)}
        return bundle.with_arrays(results).but(axes=labels)


class ArrayOp(Keyed, BundleOp):
    @abstractmethod
    def result(self, spec: Spec) -> Spec:
        """What `compute` will give, or a refusal. Sizes may be unknown."""

    @abstractmethod
    def compute(self, source: Source) -> Source: ...

    def result_labels(self, labels: AxisLabels, spec: Spec, result: Spec) -> AxisLabels:
        """What the result's axes run over."""
        return labels if result.shape == spec.shape else ()

    def for_array(self, bundle: Bundle, key: str) -> Self:
        return self

    def infer(self, bundle: Bundle) -> Bundle:
        return self._each(bundle, lambda op, source: Planned(op.result(source.spec)))

    def apply(self, bundle: Bundle) -> Bundle:
        return self._each(bundle, lambda op, source: unless_idle(op.compute(on_device(source))))

    def _each(self, bundle: Bundle, make: Callable[[Self, Source], Source]) -> Bundle:
        results, axes = {}, {}
        for key in self.chosen(bundle):
            source = bundle.arrays[key]
            with naming(bundle, key):
                op = self.for_array(bundle, key)
                results[key] = make(op, source)
            axes[key] = op.result_labels(bundle.axes.get(key, ()), source.spec, results[key].spec)
        return self.stored(bundle, results, axes)


class AxisOp(ArrayOp):
    """An array op along an axis, which may be given by its label."""

    axis: int | str | None = param(AXIS, "The axis: a number, or cells or genes. [default: 0]", None)

    def default_axis(self) -> int:
        return 0

    def along(self, spec: Spec) -> int:
        return spec.axis(self.axis if isinstance(self.axis, int) else self.default_axis())

    def for_array(self, bundle: Bundle, key: str) -> Self:
        require_axis(bundle, self.axis, key)
        return self.but(axis=labelled_axis(bundle, key, self.axis)) if isinstance(self.axis, str) else self


def naming(bundle: Bundle, key: str) -> AbstractContextManager[None]:
    """Errors name the array, where there is more than one."""
    return about(f"'{key}'") if len(bundle.arrays) > 1 else nullcontext()


def labelled_axis(bundle: Bundle, key: str, label: str) -> int:
    labels = bundle.axes.get(key, ())
    if label not in labels:
        known = f"Its axes are {listed(filter(None, labels))}." if any(labels) else "Give the axis as a number."
        raise UsageError(f"there is no axis called '{label}'. {known}")
    return labels.index(label)


def require_axis(bundle: Bundle, axis: int | str | None, key: str | None) -> None:
    labels = bundle.axes.get(key or "", ())
    if axis is None and bundle.axis_required and len(labels) > 1:
        raise UsageError(f"the rows of this file are {labels[0]}. Say --axis {labels[1]} or --axis {labels[0]}.")


def require_free(bundle: Bundle, name: str, replacing: str | None = None) -> None:
    if name != replacing and (name in bundle.arrays or name in bundle.opaque):
        raise UsageError(f"there is already an array '{name}'. Choose another name, or drop it first.")


def note_dtype(before: Spec, after: Spec) -> None:
    if before.dtype != after.dtype:
        runtime().note(f"{before.dtype} values give a {after.dtype} result.")


def note_summed_axis(axis: int | str | None, done: str) -> None:
    """`--axis cells` picks cells elsewhere, and here gives a result for each gene."""
    if axis == "cells":
        runtime().note(f"--axis cells runs over cells, so each gene is {done}. For each cell, say --axis genes.")
