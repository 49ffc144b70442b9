"""`concat`."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from tensorprep.engine.packing import (
    has_missing_values,
    packing_of,
    require_same_units,
    retype_attributes,
    unpack_arrays,
)
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import from_array, load_values
from tensorprep.model.attributes import without_keys
from tensorprep.model.bundle import Bundle, Member
from tensorprep.model.dtypes import TEXT
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Categories, Spec
from tensorprep.model.text import text_array
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import key_context, require_free
from tensorprep.ops.base.kinds import AXIS, FILE, KEY, NAME, WORDS, choice
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.alignment import Alignment, align
from tensorprep.ops.shared.joining import NameMatcher, join, joined_spec, sum_sizes


class _Inputs(NamedTuple):
    bundles: list[Bundle]
    rows: list[Alignment]
    joined: dict[str, tuple[int, ...]]
    """The keys that every input has, with the axes to join them on."""
    matching: NameMatcher


class Concat(BundleOp):
    """Join files along an axis, array by array.

    Genes, netCDF coordinates and id maps are matched by name, and graphs become block-diagonal. Scalars and other
    arrays that do not run along the axis come from the first input.
    """

    name = "concat"
    group = "Rows"
    example = "images.npz images.npz -o out/twice.npz"

    with_: tuple[Bundle, ...] = param(FILE, "The files to append.", (), main=True, positional=True, repeated=True)
    axis: int | str | None = param(AXIS, "The axis: a number, or a label such as cells. [default: 0]", None)
    key: tuple[str, ...] = param(KEY, "The arrays to join. Repeatable; globs and groups work.", (), repeated=True)
    join: str | None = param(
        choice("inner", "outer"), "Where names differ: keep those in all, or fill with zeros.", None
    )
    label: str | None = param(NAME, "Add an array of this name that says which input each row came from.", None)
    samples: tuple[str, ...] | None = param(WORDS, "What --label calls the inputs. [default: their file names]", None)

    def validate(self) -> None:
        if self.samples is not None and self.label is None:
            raise UsageError("--samples goes with --label.")

    def plan(self, bundle: Bundle) -> Bundle:
        inputs, results = self._inputs(bundle), {}
        bundle = inputs.bundles[0]
        for key, source in bundle.arrays.items():
            loose = inputs.matching.axes(key)
            if key in inputs.joined:
                with key_context(bundle, key):
                    spec = joined_spec([each.arrays[key].spec for each in inputs.bundles], inputs.joined[key], loose)
                results[key] = Planned(spec)
            elif loose:
                shape = tuple(None if axis in loose else size for axis, size in enumerate(source.spec.shape))
                results[key] = Planned(source.spec.replace(shape=shape, nnz=None))
        length = sum_sizes([rows.length for rows in inputs.rows])
        result = _result(inputs, results)
        hidden = {key: Member(Planned(result.find(key).spec.with_size(0, None))) for key in _hidden_names(result)}
        return self._labelled(
            result.replace(members={**result.members, **hidden}), inputs, Planned(Spec("dense", (length,), TEXT))
        )

    def run(self, bundle: Bundle) -> Bundle:
        self.plan(bundle)
        inputs, results = self._inputs(bundle), {}
        for key in inputs.bundles[0].arrays:
            if key in inputs.joined:
                sources = [inputs.matching.matched(key, number) for number in range(len(inputs.bundles))]
                with key_context(bundle, key):
                    results[key] = join(sources, inputs.joined[key], key)
            elif inputs.matching.axes(key) and key not in inputs.rows[0].axes:
                results[key] = inputs.matching.merged(key)
        result = _result(inputs, results)
        result = _with_hidden_names(result, inputs)
        _note_losses(result, inputs)
        if self.label is None:
            return result
        samples = zip(self._samples(inputs), inputs.rows, strict=True)
        origins = [from_array(np.broadcast_to(np.str_(name), rows.length or 0)) for name, rows in samples]
        return self._labelled(result, inputs, join(origins, [0], self.label))

    def _inputs(self, bundle: Bundle) -> _Inputs:
        bundles, rows = [bundle, *(_keyed_like(bundle, other) for other in self.with_)], []
        if self.samples is not None and len(self.samples) != len(bundles):
            raise UsageError(f"--samples names {len(self.samples)} inputs, and there are {len(bundles)}.")
        bundles = _with_same_packing(_with_same_masks(bundles), fills_with_zeros=self.join == "outer")
        for number, given in enumerate(bundles, 1):
            with error_context(f"input {number}"):
                given.require_intact()
                rows.append(align(given, self.key, self.axis))
        label = rows[0].label
        optional = label and (bundle.places or bundle.conventions.details.get("dialect"))
        joined = {key: axes for key, axes in rows[0].axes.items() if all(each.axes.get(key) == axes for each in rows)}
        for number, each in enumerate(rows, 1):
            # Where the format says what is aligned, only the main matrix must be in every input.
            unmatched = [key for key in each.axes if key not in joined and (not optional or key == each.bundle.main)]
            if unmatched or not joined or (optional and each.label not in (label, None)):
                raise UsageError(
                    f"'{(unmatched or list(each.axes))[0]}' of input {number} has no match in every other input.",
                    hint="Pick what to join with --key, or convert the inputs to one format.",
                )
        for key in rows[0].axes:
            _require_same_meaning(key, bundles)
        return _Inputs(bundles, rows, joined, NameMatcher(bundles, label, self.join))

    def _samples(self, inputs: _Inputs) -> list[str]:
        """The names given, or the first that tell the inputs apart: their files', their folders' or numbers."""
        paths = [os.path.abspath(each.origin) for each in inputs.bundles]
        stems = [os.path.basename(path).partition(".")[0] for path in paths]
        folders = [os.path.basename(os.path.dirname(path)) for path in paths]
        distinct = (names for names in (stems, folders) if len(set(names)) == len(paths))
        return list(self.samples or next(distinct, map(str, range(len(paths)))))

    def _labelled(self, result: Bundle, inputs: _Inputs, origins: Source) -> Bundle:
        """With --label, a column beside the names of the rows."""
        if self.label is None:
            return result
        axis = inputs.rows[0].label
        table = "" if "/" in self.label else posixpath.dirname(result.names.get(axis or "", ""))
        key = posixpath.join(table, self.label)
        require_free(result, key)
        if axis is None:
            return result.with_arrays({key: origins})
        categories = Categories(text_array(list(dict.fromkeys(self._samples(inputs)))))
        return result.with_arrays({key: origins.with_spec(categories=categories)}).replace(
            axes={**result.axes, key: (axis,)}
        )


def _keyed_like(first: Bundle, other: Bundle) -> Bundle:
    """Lone arrays, main matrices and the names of an axis are joined whatever each file calls them."""
    pairs = [(other.main, first.main), *((key, first.names.get(label)) for label, key in other.names.items())]
    if len(first.arrays) == len(other.arrays) == 1:
        pairs = [(*other.arrays, *first.arrays)]  # type: ignore[list-item]
    moves = {old: new for old, new in pairs if old in other.arrays and new in first.arrays and new not in other.arrays}
    return other.renamed(lambda key: moves.get(key) or key)


def _with_same_masks(bundles: list[Bundle]) -> list[Bundle]:
    """Return the inputs with a column that is nullable in one of them, as `values` and `mask`, made so in all."""
    masks = (key for bundle in bundles for key in bundle.arrays if key.endswith("/mask"))
    columns = {key.removesuffix("/mask") for key in masks}

    def with_mask(bundle: Bundle, key: str) -> Bundle:
        spec = bundle.arrays[key].spec.replace(dtype=np.dtype(bool))
        mask = Planned(spec) if None in spec.shape else from_array(np.broadcast_to(np.False_, spec.sizes))
        masked = bundle.renamed(lambda name: f"{key}/values" if name == key else name)
        masked = masked.with_arrays({f"{key}/mask": mask}).with_labels({f"{key}/mask": (bundle.label(key),)})
        return masked.replace(attrs={**without_keys(masked.attrs, [f"{key}/values"]), key: {}})

    return [reduce(with_mask, sorted(columns & bundle.arrays.keys()), bundle) for bundle in bundles]


def _with_same_packing(bundles: list[Bundle], *, fills_with_zeros: bool) -> list[Bundle]:
    """Return the inputs with each array unpacked whose stored numbers do not mean the same in all."""
    keys = [key for key in bundles[0].arrays if all(key in bundle.arrays for bundle in bundles)]
    keys = [key for key in keys if fills_with_zeros or len({packing_of(bundle, key) for bundle in bundles}) > 1]
    first, *others = [unpack_arrays(bundle, keys) for bundle in bundles]
    # Gaps in a later input are gaps in the result.
    gaps = {key: {"_FillValue": np.full(1, np.nan)} for key in keys if any(has_missing_values(b, key) for b in others)}
    return [
        first.replace(attrs={**first.attrs, **{key: {**gaps[key], **first.attrs.get(key, {})} for key in gaps}}),
        *others,
    ]


def _require_same_meaning(key: str, bundles: list[Bundle]) -> None:
    require_same_units(key, (bundle.attrs.get(key, {}) for bundle in bundles))
    labels = bundles[0].axes.get(key, ())
    for number, bundle in enumerate(bundles, 1):
        theirs = bundle.axes.get(key, ())
        if any(label and label in theirs and bundle.label(key, axis) != label for axis, label in enumerate(labels)):
            raise UsageError(
                f"'{key}' is {' x '.join(map(str, labels))} in input 1, and {' x '.join(map(str, theirs))} "
                f"in input {number}.",
                hint="Transpose it first.",
            )


def _hidden_names(bundle: Bundle) -> list[str]:
    return [key for key, member in bundle.members.items() if member.owner is None and bundle.label(key)]


def _with_hidden_names(result: Bundle, inputs: _Inputs) -> Bundle:
    """Return the result with the names of arrays that were read alone joined too."""
    members = without_keys(result.members, _hidden_names(result))
    for label, key in result.names.items():
        if key not in result.arrays and all(label in bundle.names for bundle in inputs.bundles):
            names = [bundle.find(bundle.names[label]) for bundle in inputs.bundles]
            joined = label == inputs.rows[0].label
            members[key] = Member(join(names, [0], key) if joined else inputs.matching.merged_names(names, label))
    names_left = {label: key for label, key in result.names.items() if key in result.arrays or key in members}
    return result.replace(members=members, names=names_left)


def _result(inputs: _Inputs, results: Mapping[str, Source]) -> Bundle:
    def stays(key: str) -> bool:
        return key in inputs.joined or key not in inputs.rows[0].axes

    first = inputs.bundles[0]
    attrs = {
        key: retype_attributes(without_keys(first.attrs[key], ["actual_range"]), results[key].spec.dtype)
        for key in inputs.joined
        if key in first.attrs
    }
    return first.with_results(results, same_values=True).replace(attrs={**first.attrs, **attrs}).only(stays)


def _note_losses(result: Bundle, inputs: _Inputs) -> None:
    given = dict.fromkeys(key for each in inputs.bundles for key in [*each.arrays, *each.opaque])
    if lost := [key for key in given if key not in result.arrays and key not in result.opaque]:
        note(f"left out, for not being in every input: {format_list(lost)}.")
    later = {key for each in inputs.bundles[1:] for key in [*each.arrays, *each.opaque]}
    accounted_for = {*inputs.joined, *result.names.values(), *lost}
    if shadowed := [key for key in given if key in later and key not in accounted_for]:
        note(f"taken from the first input that has them: {format_list(shadowed)}.")
    label = inputs.rows[0].label or ""
    across = {each for key in inputs.joined for each in result.axes.get(key, ()) if each and each != label}
    if unnamed := sorted(across.difference(*(inputs.matching.axes(key).values() for key in inputs.joined))):
        note(f"not every input names its {format_list(unnamed)}, so they are joined by position.")
    if label in result.names:
        names = load_values(result.find(result.names[label]))
        if len(set(names.ravel().tolist())) < len(names):
            note(f"some {label} share a name. --label tells those of different inputs apart.")
