"""`concat`: find what the inputs have in common, join that, and say what became of the rest."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tensorprep.engine.alignment import Alignment, AxisNumbers, find_labelled_axes
from tensorprep.engine.axes import EDGES, unnumbered
from tensorprep.engine.executors.elementwise import cast, map_elements
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.joining import join, joined_spec, sum_sizes
from tensorprep.engine.matching import has_repeats
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import from_array
from tensorprep.model.attributes import without_keys
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import TEXT
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Categories, Spec, may_match
from tensorprep.model.table import ROWS
from tensorprep.model.text import text_array
from tensorprep.model.variable import Effect, Opaque, Variable
from tensorprep.model.wording import format_list, format_shape
from tensorprep.ops.base.array_op import key_context, require_free
from tensorprep.ops.base.graph_op import find_graphs, is_square
from tensorprep.ops.base.kinds import AXIS, FILE, FLAG, KEY, NAME, WORDS, choice
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.alignment import align, settle_rivals
from tensorprep.ops.shared.compatibility import (
    check_unmatched_axes,
    check_unmatched_ids,
    fill_absent_columns,
    fill_row_numbers,
    make_compatible,
    order_by_time,
    require_same_meaning,
)
from tensorprep.ops.shared.graph_arrays import align_nodes
from tensorprep.ops.shared.name_matching import SharedAxes
from tensorprep.ops.shared.operands import without_gaps

_INT64 = np.dtype(np.int64)


class _Inputs(NamedTuple):
    """The inputs, and what is to be done with each of their arrays."""

    rows: list[Alignment]
    joined: AxisNumbers
    """The keys that every input has, with the axes to join them on: none, while planning cannot tell."""
    dropped: set[str]
    """The keys of the first input that would be joined, had every input got them."""
    entry_keys: set[str]
    """The joined sparse arrays whose entries still line up with their edge attributes."""
    shared: SharedAxes

    @property
    def bundles(self) -> list[Bundle]:
        return [each.bundle for each in self.rows]

    def is_shifted(self, key: str) -> bool:
        """Return whether an array holds positions on the joined axis, as an edge list does."""
        return any(each.label and each.bundle[key].refers_to == each.label for each in self.rows)


class Concat(BundleOp):
    """Join files along an axis, array by array.

    Columns, genes, netCDF coordinates and id maps are matched by name, and files of successive times go in the
    order of those. A square matrix is stacked like any other, unless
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
        choice("inner", "outer"),
        "Where names differ: keep those in all, or fill in the rest: counts with zeros, and others with gaps.",
        None,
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
        return self._concat([bundle, *self.with_], planning=True)

    def run(self, bundle: Bundle) -> Bundle:
        return self._concat([bundle, *self.with_], planning=False)

    @property
    def _joins_rows(self) -> bool:
        return self.axis in (None, 0, ROWS) and not self.block_diagonal

    def _concat(self, bundles: list[Bundle], *, planning: bool) -> Bundle:
        """Bare tables are joined as their columns, which may differ in order and type, and then are a matrix again."""
        matrices = [each[UNNAMED] for each in bundles if UNNAMED in each.arrays]
        are_tables = bool(matrices) and all(each.columns for each in matrices)
        if not are_tables or not self._joins_rows or self.stack or UNNAMED in self.key:
            return self._join(bundles, planning)
        from tensorprep.engine.tables import has_header, to_matrix, to_table

        headers = {has_header(list(each.columns)) for each in matrices}
        if len(headers) > 1:
            return self._join(bundles, planning)
        table = self._join(list(map(to_table, bundles)), planning)
        return to_matrix(table, header=headers.pop()) if len(matrices) == len(bundles) and not self.label else table

    def _join(self, bundles: list[Bundle], planning: bool) -> Bundle:
        bundles = make_compatible(bundles, joins_rows=self._joins_rows)
        rows = [self._align_input(each, number) for number, each in enumerate(bundles, 1)]
        order = range(len(rows)) if planning else order_by_time(rows)
        inputs = self._match_inputs([rows[number] for number in order])
        if not planning:
            _check_unmatched(inputs)
        first, results = inputs.bundles[0], {}
        for key in first.variables:
            with key_context(first, key):
                if key in inputs.joined:
                    results[key] = self._join_variable(inputs, key, planning)
                elif key not in inputs.dropped and (axes := inputs.shared.matched_axes(key)):
                    results[key] = _planned(first[key], axes) if planning else inputs.shared.merge_annotation(key)
        result = _adopt_id_maps(first.with_variables(results), inputs)
        result = result.replace(items=without_keys(result.variables, inputs.dropped))
        if not planning:
            _note_pitfalls(result, inputs)
        if self.label is None:
            return result
        names = self._sample_names(bundles)
        return self._add_sample_column(result, inputs, [names[number] for number in order], planning)

    def _match_inputs(self, rows: list[Alignment]) -> _Inputs:
        if self.join == "outer":
            rows = fill_absent_columns(rows)
        rows = fill_row_numbers(rows)
        bundles = [each.bundle for each in rows]
        joined = _common_axes([each.followers for each in rows])
        self._require_counterparts(rows, joined)
        shared = SharedAxes(bundles, rows[0].labels, self.join)
        entry_keys = {
            key for key, axes in joined.items() if _keeps_entries(bundles, key, axes) and not shared.matched_axes(key)
        }
        edges = [_align_edges(each, entry_keys, with_ids=self.block_diagonal) for each in rows]
        joined = _common_axes(edges) | joined
        for key, axes in list(joined.items()):
            if not bundles[0][key].listed and not bundles[0][key].index_of:
                del joined[key]
            elif axes:
                require_same_meaning(key, bundles)
        return _Inputs(rows, joined, {*rows[0].followers, *edges[0]} - joined.keys(), entry_keys, shared)

    def _require_counterparts(self, rows: list[Alignment], joined: AxisNumbers) -> None:
        """Refuse an array that some input lacks. Where the format says what is aligned, only the main one is needed."""
        label = rows[0].label
        only_main = bool(label) and (rows[0].bundle.defines_axes or self.join == "inner")
        for number, each in enumerate(rows, 1):
            unmatched = [
                key for key, axes in each.followers.items() if axes and key not in joined and each.bundle[key].listed
            ]
            if only_main:
                unmatched = [key for key in unmatched if key == each.bundle.main]
            if unmatched or not joined.keys() & each.axes or (only_main and each.label not in (label, None)):
                raise UsageError(
                    f"'{(unmatched or list(each.axes))[0]}' of input {number} has no match in every other input.",
                    hint="Choose --join inner or outer for a table's columns, pick what to join with --key, "
                    "or convert the inputs to one format.",
                )

    def _align_input(self, bundle: Bundle, number: int) -> Alignment:
        with error_context(f"input {number}"):
            bundle.require_intact()
            if self.stack:
                return _add_first_axis(bundle, bundle.matching(self.key) or bundle.data_keys())
            if self.block_diagonal:
                return settle_rivals(align_nodes(bundle, find_graphs(bundle, self.key)), moves_all=True)
            return align(bundle, self.key, self.axis, rows_only=True)

    def _join_variable(self, inputs: _Inputs, key: str, planning: bool) -> Variable:
        variables = [bundle.variables[key] for bundle in inputs.bundles]
        first = variables[0]
        if self.stack and not inputs.shared.matched_axes(key):
            _require_one_shape(inputs.bundles, key)
        join_sources = partial(_plan_array if planning else _join_array, inputs, key)
        packed = None
        only_appends = inputs.joined[key] == (0,) and not (inputs.shared.matched_axes(key) or first.refers_to)
        if _are_packed_alike(variables) and (only_appends or self._rearranges_packed(first)):
            forms = [each.packed for each in variables if each.packed]
            packed = forms[0].replace(data=join_sources([each.source for each in forms]))
        unreadable = next((each.data for each in variables if isinstance(each.data, Opaque)), None)
        if unreadable and not packed:
            raise UsageError(
                f"it is {unreadable.reason}, and is not stored alike in every input.", hint="Drop it first."
            )
        result = first.with_data(unreadable or join_sources([each.source for each in variables]), Effect.CONVERTS)
        return result.replace(
            attrs=without_keys(result.attrs, ["actual_range"]),
            refers_to=next(filter(None, (each.refers_to for each in variables)), None),
            entry_dim=first.entry_dim if key in inputs.entry_keys else None,
            packed=packed,
            encoding=first.encoding,
        )

    def _rearranges_packed(self, variable: Variable) -> bool:
        """Return whether a packed form with the array's own shape can be matched by name, as nothing is filled in."""
        return self.join != "outer" and not variable.refers_to and bool(variable.packed and variable.packed.spec.dense)

    def _sample_names(self, bundles: list[Bundle]) -> list[str]:
        """Return --samples, or else what tells the inputs apart: their views, file names, folders or numbers."""
        if self.samples:
            return list(self.samples)
        paths = [os.path.abspath(each.origin).split(os.sep) for each in bundles]
        views = [each.view for each in bundles]
        stems = [steps[-1].partition(".")[0] for steps in paths]
        folders = list(zip(*(reversed(steps[:-1]) for steps in paths), strict=False))
        is_folder = os.path.isdir(bundles[0].origin)  # as in SAMPLE/outs/filtered_feature_bc_matrix
        for names in (views, stems, *(folders if is_folder else folders[:1])):
            if all(names) and len(set(names)) == len(paths):
                return list(names)
        return [str(number) for number in range(len(paths))]

    def _add_sample_column(self, result: Bundle, inputs: _Inputs, names: list[str], planning: bool) -> Bundle:
        """Return the result with the array of --label, in the group that holds the names of the rows."""
        assert self.label
        key, axis = self.label, inputs.rows[0].label
        if axis and axis in result.indexes and "/" not in key:
            key = posixpath.join(posixpath.dirname(result.indexes[axis]), key)
        require_free(result, key)
        lengths = [rows.length for rows in inputs.rows]
        column: Source = Planned(Spec("dense", (sum_sizes(lengths),), TEXT))
        if not planning:
            pieces = zip(names, lengths, strict=True)
            column = join(
                [from_array(np.broadcast_to(np.str_(name), length or 0)) for name, length in pieces], [0], key
            )
        if axis is None:
            return result.with_arrays({key: column})
        categories = Categories(text_array(list(dict.fromkeys(names))))
        return result.with_variables({key: Variable(column.with_spec(categories=categories), (axis,))})


def _add_first_axis(bundle: Bundle, keys: list[str]) -> Alignment:
    """Return the alignment of these arrays on a new first axis of length 1."""

    def add_axis(source: Source) -> Source:
        source.spec.refuse_lists("stacked")
        spec = source.spec.with_layout("coo" if source.spec.sparse else "dense", (1, *source.spec.shape))
        return Planned(spec) if None in spec.shape else restore_layout(reshape(source, spec.sizes), spec.layout)

    stacks = {key: bundle[key].moved(add_axis, (None, *bundle[key].dims)).replace(entry_dim=None) for key in keys}
    stacked = bundle.with_variables(stacks).replace(default_dims={}, axis_required=False)
    return Alignment(stacked, dict.fromkeys(keys, (0,)), 1)


def _keeps_entries(bundles: list[Bundle], key: str, axes: tuple[int, ...]) -> bool:
    """Return whether joining leaves the entries of each input in their order, one input after another."""
    first = bundles[0][key]
    if not first.entry_dim or first.spec.major not in (None, *axes):
        return False
    return all((each[key].entry_dim, each[key].spec.layout) == (first.entry_dim, first.spec.layout) for each in bundles)


def _align_edges(rows: Alignment, entry_keys: set[str], *, with_ids: bool) -> AxisNumbers:
    """Return what is joined along with the matrices: their edge attributes, and `with_ids` the lists of their nodes."""
    bundle = rows.bundle
    labels, axes = {bundle[key].entry_dim for key in entry_keys}, {}
    if with_ids:
        from tensorprep.engine.references import item_axis, require_only_ids

        labels.add(EDGES)
        for key in (key for key in bundle.arrays if bundle[key].refers_to == rows.label and key not in rows.axes):
            require_only_ids(bundle, key)
            axes[key] = (item_axis(bundle[key]) or 0,)
            labels.add(bundle.label(key, axes[key][0]))
    return axes | find_labelled_axes(bundle, {label for label in labels if label})


def _are_packed_alike(variables: list[Variable]) -> bool:
    forms = [each.packed and (each.packed.encoding, each.packed.spec.dtype) for each in variables]
    return all(form and form == forms[0] for form in forms)


def _require_one_shape(bundles: list[Bundle], key: str) -> None:
    first, *others = (bundle.arrays[key].spec.shape[1:] for bundle in bundles)
    for bundle, shape in zip(bundles[1:], others, strict=True):
        if not may_match(first, shape):
            raise UsageError(
                f"--stack needs one shape, but the first input is {format_shape(first)} and "
                f"{bundle.origin or 'another'} is {format_shape(shape)}.",
                hint="Make them equal with pad, or leave out --stack.",
            )


def _common_axes(all_axes: list[AxisNumbers]) -> AxisNumbers:
    """Return the keys that have the same axes in every input, and with no axes, those that are undecided in any."""
    common = {}
    for key, axes in all_axes[0].items():
        found = {each.get(key) for each in all_axes}
        if found == {axes}:
            common[key] = axes
        elif () in found and None not in found:
            common[key] = ()
    return common


def _check_unmatched(inputs: _Inputs) -> None:
    """Check the ids and the labelled axes that are joined without being matched by name."""
    unmatched: set[str] = set()
    for key, axes in inputs.joined.items():
        if not inputs.is_shifted(key):
            check_unmatched_ids(key, inputs.bundles, inputs.shared.labels)
        handled = {*axes, *inputs.shared.matched_axes(key)}
        for bundle in inputs.bundles:
            unmatched.update(label for axis, label in enumerate(bundle[key].dims) if label and axis not in handled)
    check_unmatched_axes(sorted(unmatched), inputs.bundles)


def _planned(variable: Variable, unknown_axes: Iterable[int]) -> Variable:
    return variable.moved(partial(_with_unknown_sizes, list(unknown_axes)))


def _with_unknown_sizes(axes: Sequence[int], source: Source) -> Source:
    return Planned(
        source.spec.replace(
            shape=tuple(None if axis in axes else size for axis, size in enumerate(source.spec.shape)), nnz=None
        )
    )


def _plan_array(inputs: _Inputs, key: str, sources: list[Source]) -> Source:
    if not inputs.joined[key]:
        return _with_unknown_sizes(range(sources[0].spec.rank), sources[0])
    specs = [each.spec.replace(dtype=_INT64) if inputs.is_shifted(key) else each.spec for each in sources]
    return Planned(joined_spec(specs, inputs.joined[key], inputs.shared.matched_axes(key)))


def _join_array(inputs: _Inputs, key: str, sources: list[Source]) -> Source:
    sources = [inputs.shared.reindex(key, number, source) for number, source in enumerate(sources)]
    if inputs.is_shifted(key):
        offsets = accumulate((rows.length or 0 for rows in inputs.rows), initial=0)
        sources = list(map(_shift_ids, sources, offsets))
    return join(sources, inputs.joined[key], key)


def _shift_ids(ids: Source, offset: int) -> Source:
    ids = without_gaps(ids)
    ids.spec.require_numbers()
    return map_elements(cast(ids, _INT64, remedy="Ids are whole numbers."), _INT64, lambda values: values + offset)


def _adopt_id_maps(result: Bundle, inputs: _Inputs) -> Bundle:
    """Return the result with the maps of joined ids that only a later input has."""
    wanted = {result[key].refers_to for key in inputs.joined} - result.indexes.keys()
    maps = {
        key: bundle[key]
        for bundle in reversed(inputs.bundles)
        for label, key in bundle.indexes.items()
        if label in wanted and key not in result.variables
    }
    return result.with_variables(maps)


def _note_pitfalls(result: Bundle, inputs: _Inputs) -> None:
    given = dict.fromkeys(key for each in inputs.bundles for key in [*each.arrays, *each.opaque])
    if lost := [key for key in given if key not in result.arrays and key not in result.opaque]:
        note(f"left out, for not being in every input: {format_list(lost)}.")
    later = {key for each in inputs.bundles[1:] for key in [*each.arrays, *each.opaque]}
    accounted_for = {*inputs.joined, *result.indexes.values(), *lost}
    if shadowed := [key for key in given if key in later and key not in accounted_for]:
        note(f"taken from the first input that has them: {format_list(shadowed)}.")
    if stacked := [key for key in inputs.joined if _is_stacked_graph(inputs, key)]:
        note(f"square, but stacked like any matrix: {format_list(stacked)}. To join graphs, add --block-diagonal.")
    label = inputs.rows[0].label
    names = result.find(result.indexes[label]) if label and label in result.indexes else None
    if label and unnumbered(label) != ROWS and names and names.spec.rank == 1 and has_repeats(names):
        note(f"some {label} share a name. --label says which input each came from, and make-unique renames them.")


def _is_stacked_graph(inputs: _Inputs, key: str) -> bool:
    if len(inputs.bundles) == 1 or len(inputs.joined[key]) != 1 or key not in inputs.bundles[0].arrays:
        return False
    if len({label and unnumbered(label) for label in inputs.bundles[0][key].dims}) > 1:
        return False
    specs = [bundle.arrays[key].spec for bundle in inputs.bundles]
    return all(map(is_square, specs)) and any(spec.sparse for spec in specs)
