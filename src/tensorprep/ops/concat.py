"""`concat`."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tensorprep.engine.runtime import runtime
from tensorprep.engine.select import select
from tensorprep.engine.sources import held, load_values, on_device
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import TEXT, Spec
from tensorprep.model.tensors import Array
from tensorprep.model.wording import listed
from tensorprep.ops.base.alignment import Alignment, align
from tensorprep.ops.base.array_op import naming, require_free
from tensorprep.ops.base.joining import join, joined_spec, rearranged, shared_names
from tensorprep.ops.base.kinds import AXIS, FILE, KEY, NAME, WORDS, choice
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.base.operands import as_text


class _Inputs(NamedTuple):
    bundles: list[Bundle]
    rows: list[Alignment]
    joined: dict[str, tuple[int, ...]]
    """The keys that every input has, with the axes to join them on."""
    named: list[str]
    """The labels of the other axes, whose positions are matched by name."""

    def named_axes(self, key: str) -> dict[int, str]:
        return {
            axis: label for axis, label in enumerate(self.bundles[0].axes.get(key, ())) if label in self.named and label
        }


class Concat(BundleOp):
    """Join files along an axis, array by array.

    In .h5ad and 10x files the other axis is matched by name, and graphs become block-diagonal. Scalars and other
    arrays that do not run along the axis come from the first input.
    """

    name = "concat"
    group = "Rows"
    example = "images.npz images.npz -o out/twice.npz"

    with_: tuple[Bundle, ...] = param(FILE, "The files to append.", (), main=True, positional=True, repeated=True)
    axis: int | str | None = param(AXIS, "The axis: a number, or cells or genes. [default: 0]", None)
    key: tuple[str, ...] = param(KEY, "The arrays to join. Repeatable; globs and groups work.", (), repeated=True)
    join: str | None = param(
        choice("inner", "outer"), "Where names differ: keep those in all, or fill with zeros.", None
    )
    label: str | None = param(NAME, "Add an array of this name that says which input each row came from.", None)
    samples: tuple[str, ...] | None = param(WORDS, "What --label calls the inputs. [default: their file names]", None)

    def infer(self, bundle: Bundle) -> Bundle:
        inputs, results = self._inputs(bundle), {}
        for key, source in bundle.arrays.items():
            loose = list(inputs.named_axes(key))
            if key in inputs.joined:
                with naming(bundle, key):
                    spec = joined_spec([each.arrays[key].spec for each in inputs.bundles], inputs.joined[key], loose)
                results[key] = Planned(spec)
            elif loose:
                shape = tuple(None if axis in loose else size for axis, size in enumerate(source.spec.shape))
                results[key] = Planned(source.spec.but(shape=shape, nnz=None))
        lengths = [rows.length for rows in inputs.rows]
        total = None if None in lengths else sum(length or 0 for length in lengths)
        return self._result(inputs, results, Planned(Spec("dense", (total,), TEXT)))

    def apply(self, bundle: Bundle) -> Bundle:
        inputs, results = self._inputs(bundle), {}
        places = {label: _places_by_name(inputs.bundles, label, self.join) for label in inputs.named}
        for key in bundle.arrays:
            if key in inputs.joined:
                sources = [_matched(inputs, key, number, places) for number in range(len(inputs.bundles))]
                results[key] = join(sources, inputs.joined[key], key)
            elif inputs.named_axes(key):
                results[key] = _annotation(inputs, key, places)
        result = self._result(inputs, results, self._origins(inputs))
        _note_losses(inputs, result)
        return result

    def _inputs(self, bundle: Bundle) -> _Inputs:
        bundles = [bundle, *(_keyed_like(bundle, other) for other in self.with_)]
        rows = [align(each, self.key, self.axis) for each in bundles]
        label = rows[0].label
        joined = {key: axes for key, axes in rows[0].axes.items() if all(each.axes.get(key) == axes for each in rows)}
        for number, each in enumerate(rows):
            unmatched = [key for key in each.axes if key not in joined and (label is None or key == each.bundle.main)]
            if unmatched or not joined:
                raise UsageError(
                    f"'{(unmatched or list(each.axes))[0]}' of input {number + 1} has no match in every other input. "
                    "Pick what to join with --key, or convert the inputs to one format."
                )
        if self.samples is not None and len(self.samples) != len(bundles):
            raise UsageError(f"--samples names {len(self.samples)} inputs, and there are {len(bundles)}.")
        named = [other for other in bundle.names if label and other != label and all(other in b.names for b in bundles)]
        return _Inputs(bundles, rows, joined, named)

    def _origins(self, inputs: _Inputs) -> Source:
        stems = [os.path.basename(each.origin).partition(".")[0] for each in inputs.bundles]
        samples = self.samples or (stems if len(set(stems)) == len(stems) else list(map(str, range(len(stems)))))
        lengths = [rows.length or 0 for rows in inputs.rows] if self.label else [0] * len(stems)
        return join(
            [held(np.broadcast_to(name, n)) for name, n in zip(np.array(samples), lengths, strict=True)], [0], ""
        )

    def _result(self, inputs: _Inputs, results: Mapping[str, Source], origins: Source) -> Bundle:
        first, rows = inputs.bundles[0], inputs.rows[0]
        bundle = first.only(lambda key: key in inputs.joined or key not in rows.axes).with_arrays(results)
        if self.label is None:
            return bundle
        beside_names = "/" not in self.label and rows.label in first.names
        key = (
            posixpath.join(posixpath.dirname(first.names[rows.label or ""]), self.label) if beside_names else self.label
        )
        require_free(bundle, key)
        return bundle.with_arrays({key: origins}).but(
            axes={**bundle.axes, key: (rows.label,)} if rows.label else bundle.axes
        )


def _keyed_like(first: Bundle, other: Bundle) -> Bundle:
    """Lone arrays are joined whatever they are called."""
    if len(first.arrays) == len(other.arrays) == 1:
        return other.renamed(lambda key: next(iter(first.arrays)) if key in other.arrays else key)
    return other


def _places_by_name(bundles: list[Bundle], label: str, how: str | None) -> list[Array]:
    return shared_names([as_text(load_values(each.find(each.names[label]))) for each in bundles], how, label)


def _matched(inputs: _Inputs, key: str, number: int, places: Mapping[str, list[Array]]) -> Source:
    source = on_device(inputs.bundles[number].arrays[key])
    for axis, label in inputs.named_axes(key).items():
        source = rearranged(source, places[label][number], axis)
    return source


def _annotation(inputs: _Inputs, key: str, places: Mapping[str, list[Array]]) -> Source:
    """An array of genes alone. Each gene's row comes from the first input that has the gene."""
    (axis, label), *more = inputs.named_axes(key).items()
    sources = [each.arrays[key] for each in inputs.bundles if key in each.arrays]
    if (places[label][0] >= 0).all():
        return _matched(inputs, key, 0, places)
    if more or len(sources) < len(inputs.bundles):
        runtime().note(f"'{key}' is zero or empty for the {label} that the first input lacks.")
        return _matched(inputs, key, 0, places)
    chosen, start = np.full(len(places[label][0]), -1), 0
    for source, found in zip(sources, places[label], strict=True):
        chosen = np.where((chosen < 0) & (found >= 0), found + start, chosen)
        start += source.shape[axis]
    return select(join(sources, [axis], key), chosen, axis)


def _note_losses(inputs: _Inputs, result: Bundle) -> None:
    lost = {key: None for each in inputs.bundles for key in [*each.arrays, *each.opaque]}
    lost = {key: None for key in lost if key not in result.arrays and key not in result.opaque}
    if lost:
        runtime().note(f"left out, for not being in every input: {listed(lost)}.")
    shadowed = [
        key for key in result.arrays if key not in inputs.joined and any(key in b.arrays for b in inputs.bundles[1:])
    ]
    if shadowed := [key for key in shadowed if key not in result.names.values()]:
        runtime().note(f"taken from the first input that has them: {listed(shadowed)}.")
    names = result.names.get(inputs.rows[0].label or "")
    if names and len(np.unique(values := load_values(result.arrays[names]))) < len(values):
        runtime().note(f"some {inputs.rows[0].label} of different inputs share a name. --label tells them apart.")
