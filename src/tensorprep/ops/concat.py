"""`concat`: find what the inputs have in common, join that, and say what became of the rest."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tensorprep.engine.executors.elementwise import cast, map_elements
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.packing import read_unpacked, require_same_units
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import from_array, load_values
from tensorprep.model.attributes import PACKING, RANGES, retype_attributes, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Categories, Spec, may_match
from tensorprep.model.table import ROWS
from tensorprep.model.text import text_array
from tensorprep.model.wording import format_list, format_shape
from tensorprep.ops.base.array_op import key_context, require_free
from tensorprep.ops.base.graph_op import find_graphs, is_square
from tensorprep.ops.base.kinds import AXIS, FILE, FLAG, KEY, NAME, WORDS, choice
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.alignment import Alignment, align, find_labelled_axes
from tensorprep.ops.shared.compatibility import (
    check_unmatched_axes,
    check_unmatched_ids,
    make_compatible,
    require_same_meaning,
)
from tensorprep.ops.shared.graph_arrays import align_nodes, find_edge_axes, is_edge_list
from tensorprep.ops.shared.joining import join, joined_spec, sum_sizes
from tensorprep.ops.shared.name_matching import NameMatcher

_INT64 = np.dtype(np.int64)
_Axes = dict[str, tuple[int, ...]]


class _Inputs(NamedTuple):
    """The inputs, and what is to be done with each of their arrays."""

    bundles: list[Bundle]
    rows: list[Alignment]
    joined: _Axes
    """The keys that every input has, with the axes to join them on: none, while planning cannot tell."""
    dropped: set[str]
    """The keys of the first input that would be joined, had every input got them."""
    shifted: set[str]
    """The joined keys that hold positions on the joined axis, such as edge lists."""
    entry_axes: dict[str, str]
    """The joined COO arrays whose entries still line up with their edge attributes."""
    matcher: NameMatcher


class Concat(BundleOp):
    """Join files along an axis, array by array.

    Genes, netCDF coordinates and id maps are matched by name. A square matrix is stacked like any other, unless
    --block-diagonal is given or both its axes have the joined label, as in AnnData's obsp. Scalars and other arrays
    that do not run along the axis come from the first input.

    An input may be a quoted glob, such as 'parts/*.npy' or 'parts/*.npz:KEY'. Its matches are taken in natural
    order, with 2.npy before 10.npy, and never include the output.
    """

    name = "concat"
    group = "Rows"
    example = "images.npz images.npz -o out/twice.npz"
    more_inputs = "with"

    with_: tuple[Bundle, ...] = param(FILE, "The files to append.", (), main=True, positional=True, repeated=True)
    axis: int | str | None = param(AXIS, "The axis: a number, or a label such as cells. [default: 0]", None)
    key: tuple[str, ...] = param(KEY, "The arrays to join. Repeatable; globs and groups work.", (), repeated=True)
    join: str | None = param(
        choice("inner", "outer"), "Where names differ: keep those in all, or fill with zeros.", None
    )
    label: str | None = param(NAME, "Add an array of this name that says which input each row came from.", None)
    samples: tuple[str, ...] | None = param(WORDS, "What --label calls the inputs. [default: their file names]", None)
    block_diagonal: bool = param(
        FLAG, "Join graphs as a disjoint union, with their node and edge arrays. --key names the matrix.", False
    )
    stack: bool = param(FLAG, "Join arrays of one shape along a new first axis. Sparse ones become COO.", False)

    def validate(self) -> None:
        if self.stack and (self.block_diagonal or self.axis not in (None, 0)):
            raise UsageError("--stack joins on a new first axis, and takes neither --axis nor --block-diagonal.")
        if self.samples is not None and self.label is None:
            raise UsageError("--samples goes with --label.")
        if self.samples is not None and len(self.samples) != len(self.with_) + 1:
            raise UsageError(f"--samples names {len(self.samples)} inputs, and there are {len(self.with_) + 1}.")
        if self.block_diagonal and self.axis is not None:
            raise UsageError("--block-diagonal joins on both axes, and takes no --axis.")

    def plan(self, bundle: Bundle) -> Bundle:
        inputs = self._match_inputs(bundle)
        results: dict[str, Source] = {}
        for key in inputs.bundles[0].arrays:
            if key in inputs.joined or inputs.matcher.matched_axes(key):
                with key_context(bundle, key):
                    if self.stack and key in inputs.joined and not inputs.matcher.matched_axes(key):
                        _require_one_shape(inputs.bundles, key)
                    results[key] = Planned(_plan_array(inputs, key))
        result = _build_result(inputs, results)
        hidden = {
            key: result.members[key]._replace(source=Planned(result.find(key).spec.with_size(0, None)))
            for key in _hidden_names(result)
        }
        result = result.replace(members={**result.members, **hidden})
        if self.label is None:
            return result
        length = sum_sizes([rows.length for rows in inputs.rows])
        return self._add_sample_column(result, inputs, Planned(Spec("dense", (length,), TEXT)))

    def run(self, bundle: Bundle) -> Bundle:
        inputs = self._match_inputs(bundle)
        _check_unmatched(inputs)
        results = {}
        for key in inputs.bundles[0].arrays:
            if key in inputs.joined:
                with key_context(bundle, key):
                    results[key] = _join_array(inputs, key)
            elif inputs.matcher.matched_axes(key) and key not in inputs.dropped:
                results[key] = inputs.matcher.merge_annotation(key)
        result = _join_hidden_names(_build_result(inputs, results), inputs)
        _note_pitfalls(result, inputs)
        if self.label is None:
            return result
        samples = zip(self._sample_names(inputs), inputs.rows, strict=True)
        columns = [from_array(np.broadcast_to(np.str_(name), rows.length or 0)) for name, rows in samples]
        return self._add_sample_column(result, inputs, join(columns, [0], self.label))

    def _match_inputs(self, bundle: Bundle) -> _Inputs:
        joins_rows = self.axis in (None, 0, ROWS) and not self.block_diagonal
        bundles = make_compatible([bundle, *self.with_], fills_with_zeros=self.join == "outer", joins_rows=joins_rows)
        rows = [self._align_input(each, number) for number, each in enumerate(bundles, 1)]
        bundles = [each.bundle for each in rows]
        joined = _common_axes([each.axes for each in rows])
        _require_counterparts(rows, joined)
        matcher = NameMatcher(bundles, rows[0].label, self.join)
        entry_axes = {
            key: label
            for key, label in bundles[0].entry_axes.items()
            if key in joined
            and not matcher.matched_axes(key)
            and all(each.entry_axes.get(key) == label for each in bundles)
        }
        if self.block_diagonal:
            edge_axes = [find_edge_axes(nodes) for nodes in rows]
        else:
            edge_axes = [find_labelled_axes(each, set(entry_axes.values())) for each in bundles]
        joined = _common_axes(edge_axes) | joined
        candidates = [*rows[0].axes, *edge_axes[0]]
        for key in candidates:
            require_same_meaning(key, bundles)
        shifted = {key for each in rows for key in each.id_keys() if key in joined}
        if self.block_diagonal:
            shifted.update(key for key in edge_axes[0] if key in joined and is_edge_list(bundles[0], key))
        return _Inputs(bundles, rows, joined, set(candidates) - joined.keys(), shifted, entry_axes, matcher)

    def _align_input(self, bundle: Bundle, number: int) -> Alignment:
        with error_context(f"input {number}"):
            bundle.require_intact()
            if self.stack:
                return _add_first_axis(bundle, bundle.matching(self.key) or bundle.data_keys())
            if self.block_diagonal:
                return align_nodes(bundle, find_graphs(bundle, self.key))
            return align(bundle, self.key, self.axis)

    def _sample_names(self, inputs: _Inputs) -> list[str]:
        """Return --samples, or else what tells the inputs apart: their views, file names, folders or numbers."""
        if self.samples:
            return list(self.samples)
        paths = [os.path.abspath(each.origin).split(os.sep) for each in inputs.bundles]
        views = [each.encoding.details.get("view", "") for each in inputs.bundles]
        stems = [steps[-1].partition(".")[0] for steps in paths]
        folders = list(zip(*(reversed(steps[:-1]) for steps in paths), strict=False))
        is_folder = os.path.isdir(inputs.bundles[0].origin)  # as in SAMPLE/outs/filtered_feature_bc_matrix
        for names in (views, stems, *(folders if is_folder else folders[:1])):
            if all(names) and len(set(names)) == len(paths):
                return list(names)
        return [str(number) for number in range(len(paths))]

    def _add_sample_column(self, result: Bundle, inputs: _Inputs, column: Source) -> Bundle:
        """Return the result with the array of --label, in the group that holds the names of the rows."""
        assert self.label
        key, axis_label = self.label, inputs.rows[0].label
        if axis_label and axis_label in result.names and "/" not in key:
            key = posixpath.join(posixpath.dirname(result.names[axis_label]), key)
        require_free(result, key)
        if axis_label is None:
            return result.with_arrays({key: column})
        categories = Categories(text_array(list(dict.fromkeys(self._sample_names(inputs)))))
        result = result.with_arrays({key: column.with_spec(categories=categories)})
        return result.replace(axes={**result.axes, key: (axis_label,)})


def _add_first_axis(bundle: Bundle, keys: list[str]) -> Alignment:
    """Return the alignment of these arrays on a new first axis of length 1."""
    results: dict[str, Source] = {}
    for key in keys:
        source = bundle.arrays[key]
        spec = source.spec.replace(layout="coo" if source.spec.sparse else "dense", shape=(1, *source.spec.shape))
        if None in spec.shape:
            results[key] = Planned(spec)
        else:
            results[key] = restore_layout(reshape(source, spec.sizes), spec.layout)
    stacks = bundle.with_results(results, same_values=True).replace(places={}, entry_axes={}, axis_required=False)
    stacks = stacks.with_labels({key: (None, *bundle.axes.get(key, ())) for key in keys})
    return Alignment(stacks, dict.fromkeys(keys, (0,)), 1)


def _require_one_shape(bundles: list[Bundle], key: str) -> None:
    first, *others = (bundle.arrays[key].spec.shape[1:] for bundle in bundles)
    for bundle, shape in zip(bundles[1:], others, strict=True):
        if not may_match(first, shape):
            raise UsageError(
                f"--stack needs one shape, but the first input is {format_shape(first)} and "
                f"{bundle.origin or 'another'} is {format_shape(shape)}.",
                hint="Make them equal with pad, or leave out --stack.",
            )


def _common_axes(all_axes: list[_Axes]) -> _Axes:
    """Return the keys that have the same axes in every input, and with no axes, those that are undecided in any."""
    common = {}
    for key, axes in all_axes[0].items():
        found = {each.get(key) for each in all_axes}
        if found == {axes}:
            common[key] = axes
        elif () in found and None not in found:
            common[key] = ()
    return common


def _require_counterparts(rows: list[Alignment], joined: _Axes) -> None:
    """Refuse an array that some input lacks. Where the format says what is aligned, only the main one is needed."""
    label, first = rows[0].label, rows[0].bundle
    only_main = label and (first.places or first.encoding.details.get("dialect"))
    for number, each in enumerate(rows, 1):
        unmatched = [key for key, axes in each.axes.items() if axes and key not in joined]
        if only_main:
            unmatched = [key for key in unmatched if key == each.bundle.main]
        if unmatched or not joined or (only_main and each.label not in (label, None)):
            raise UsageError(
                f"'{(unmatched or list(each.axes))[0]}' of input {number} has no match in every other input.",
                hint="Pick what to join with --key, or convert the inputs to one format.",
            )


def _check_unmatched(inputs: _Inputs) -> None:
    """Check the ids and the labelled axes that are joined without being matched by name."""
    unmatched: set[str] = set()
    for key, axes in inputs.joined.items():
        if key not in inputs.shifted:
            check_unmatched_ids(key, inputs.bundles, inputs.matcher.labels)
        handled = {*axes, *inputs.matcher.matched_axes(key)}
        for bundle in inputs.bundles:
            labels = enumerate(bundle.axes.get(key, ()))
            unmatched.update(label for axis, label in labels if label and axis not in handled)
    check_unmatched_axes(sorted(unmatched), inputs.bundles)


def _plan_array(inputs: _Inputs, key: str) -> Spec:
    spec, matched_axes = inputs.bundles[0].arrays[key].spec, inputs.matcher.matched_axes(key)
    if inputs.joined.get(key):
        specs = [bundle.arrays[key].spec for bundle in inputs.bundles]
        if key in inputs.shifted:
            specs = [each.replace(dtype=_INT64) for each in specs]
        return joined_spec(specs, inputs.joined[key], matched_axes)
    for axis in range(spec.rank) if key in inputs.joined else matched_axes:
        spec = spec.with_size(axis, None)
    return spec


def _join_array(inputs: _Inputs, key: str) -> Source:
    sources = [inputs.matcher.reindex(key, number) for number in range(len(inputs.bundles))]
    if key in inputs.shifted:
        offsets = accumulate((rows.length or 0 for rows in inputs.rows), initial=0)
        sources = list(map(_shift_ids, sources, offsets))
    return join(sources, inputs.joined[key], key)


def _shift_ids(ids: Source, offset: int) -> Source:
    ids.spec.require_numbers()
    return map_elements(cast(ids, _INT64, remedy="Ids are whole numbers."), _INT64, lambda values: values + offset)


def _build_result(inputs: _Inputs, results: Mapping[str, Source]) -> Bundle:
    """Return the first input with the results in place."""
    first = inputs.bundles[0]
    attrs = dict(first.attrs)
    for key in inputs.joined.keys() & attrs.keys():
        attrs[key] = retype_attributes(without_keys(attrs[key], ["actual_range"]), results[key].spec.dtype)
    result = first.with_results(results, same_values=True).only(lambda key: key not in inputs.dropped)
    result = result.replace(
        attrs={path: attrs[path] for path in result.attrs}, entry_axes={**result.entry_axes, **inputs.entry_axes}
    )
    return _adopt_id_maps(result, inputs)


def _adopt_id_maps(result: Bundle, inputs: _Inputs) -> Bundle:
    """Return the result with the maps of joined ids that only a later input has."""
    arrays, axes, names, id_axes = dict(result.arrays), dict(result.axes), dict(result.names), dict(result.id_axes)
    for bundle in inputs.bundles[1:]:
        for key, label in bundle.id_axes.items():
            map_key = bundle.names.get(label, "")
            if key in inputs.joined and map_key in bundle.arrays and map_key not in result.arrays:
                arrays[map_key], axes[map_key], names[label] = bundle.arrays[map_key], (label,), map_key
                id_axes[key] = label
    return result.replace(arrays=arrays, axes=axes, names=names, id_axes=id_axes)


def _hidden_names(bundle: Bundle) -> set[str]:
    """Return the keys of the names that came with an array that was read alone, as `FILE:X`."""
    return {key for key, member in bundle.members.items() if member.owner is None and bundle.label(key)}


def _join_hidden_names(result: Bundle, inputs: _Inputs) -> Bundle:
    members = without_keys(result.members, _hidden_names(result))
    for label, key in result.names.items():
        if key in result.arrays or not all(label in bundle.names for bundle in inputs.bundles):
            continue
        require_same_units([key], (bundle.attrs_of(bundle.names[label]) for bundle in inputs.bundles))
        sources = [read_unpacked(bundle, bundle.names[label]) for bundle in inputs.bundles]
        is_joined = label == inputs.rows[0].label
        source = join(sources, [0], key) if is_joined else inputs.matcher.merge_sources(sources, label)
        members[key] = Member(source, attrs=without_keys(result.attrs_of(key), (*PACKING, *RANGES)))
    names = {label: key for label, key in result.names.items() if key in result.arrays or key in members}
    return result.replace(members=members, names=names)


def _note_pitfalls(result: Bundle, inputs: _Inputs) -> None:
    given = dict.fromkeys(key for each in inputs.bundles for key in [*each.arrays, *each.opaque])
    if lost := [key for key in given if key not in result.arrays and key not in result.opaque]:
        note(f"left out, for not being in every input: {format_list(lost)}.")
    later = {key for each in inputs.bundles[1:] for key in [*each.arrays, *each.opaque]}
    accounted_for = {*inputs.joined, *result.names.values(), *lost}
    if shadowed := [key for key in given if key in later and key not in accounted_for]:
        note(f"taken from the first input that has them: {format_list(shadowed)}.")
    if stacked := [key for key in inputs.joined if _is_stacked_graph(inputs, key)]:
        note(f"square, but stacked like any matrix: {format_list(stacked)}. To join graphs, add --block-diagonal.")
    label = inputs.rows[0].label
    if label and label in result.names:
        names = load_values(result.find(result.names[label]))
        if len(set(names.ravel().tolist())) < len(names):
            note(f"some {label} share a name. --label says which input each came from, and make-unique renames them.")


def _is_stacked_graph(inputs: _Inputs, key: str) -> bool:
    if len(inputs.bundles) == 1 or len(inputs.joined[key]) != 1 or key in inputs.bundles[0].axes:
        return False
    specs = [bundle.arrays[key].spec for bundle in inputs.bundles]
    return all(map(is_square, specs)) and any(spec.sparse for spec in specs)
