"""`concat`: find what the inputs have in common, join that, and say what became of the rest."""

from __future__ import annotations

import os
import posixpath

import numpy as np

from tensorprep.engine.alignment import Alignment
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.joining import join, sum_sizes
from tensorprep.engine.matching import has_repeats
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import from_array
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import TEXT
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Categories, Spec, may_match
from tensorprep.model.table import COLUMNS, ROWS
from tensorprep.model.text import text_array
from tensorprep.model.variable import Variable, unnumbered
from tensorprep.model.wording import format_shape
from tensorprep.ops.base.array_op import key_context, require_free
from tensorprep.ops.base.graph_op import find_graphs, may_be_graph
from tensorprep.ops.base.kinds import AXIS, FILE, FLAG, KEY, NAME, WORDS, choice
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.alignment import align, settle_rivals
from tensorprep.ops.shared.compatibility import (
    fill_absent_columns,
    fill_row_numbers,
    make_compatible,
    order_by_time,
)
from tensorprep.ops.shared.concatenation import Concatenation, JoinRules
from tensorprep.ops.shared.graph_arrays import align_nodes, require_ids_follow
from tensorprep.ops.shared.index_bases import unify_index_bases


class Concat(BundleOp):
    """Join files along an axis, array by array.

    Columns, genes, netCDF coordinates and id maps are matched by name.
    Graphs need --block-diagonal, or --axis to be stacked like any matrix; AnnData's obsp is joined on
    both axes. Scalars and other arrays that do not run along the axis are kept if the inputs agree on them. Tables
    go side by side with --axis 1.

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
    others: str | None = param(
        choice("first", "drop"),
        "Where the inputs differ in an array that is not joined: take the first input's, or leave it out.",
        None,
    )
    by_position: bool = param(
        FLAG, "Take an input without the names of an axis, or without the map of its ids, to have the others'.", False
    )
    order: str | None = param(choice("time", "given"), "How to join netCDF files whose times are out of order.", None)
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
        bundles = unify_index_bases(bundles)
        if self.axis in (1, -1, COLUMNS) and not (self.key or self.label):
            from tensorprep.ops.shared.side_by_side import join_columns

            if table := join_columns(bundles, by_position=self.by_position):
                return table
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
        order = (
            range(len(rows)) if planning or self.order == "given" else order_by_time(rows, is_asked=bool(self.order))
        )
        rows = fill_row_numbers([rows[number] for number in order])
        rules = JoinRules(self.join, self.others, self.by_position, self.block_diagonal)
        inputs = Concatenation(fill_absent_columns(rows) if self.join == "outer" else rows, rules)
        if self.axis is None and not self.stack:
            _refuse_stacked_graphs(inputs)
        for key in inputs.joined if self.stack else ():
            if not inputs.shared.matched_axes(key):
                with key_context(bundles[0], key):
                    _require_one_shape(inputs.bundles, key)
        result = inputs.build(planning=planning)
        if not planning:
            _note_repeated_names(result, inputs.rows[0].label)
        if self.label is None:
            return result
        names = self._sample_names(bundles)
        return self._add_sample_column(result, inputs, [names[number] for number in order], planning)

    def _align_input(self, bundle: Bundle, number: int) -> Alignment:
        with error_context(f"input {number}"):
            bundle.require_intact()
            if self.stack:
                return _add_first_axis(bundle, bundle.matching(self.key) or bundle.data_keys())
            if self.block_diagonal:
                nodes = settle_rivals(align_nodes(bundle, find_graphs(bundle, self.key)), moves_all=True)
                require_ids_follow(nodes)
                return nodes
            return align(bundle, self.key, self.axis, rows_only=True)

    def _sample_names(self, bundles: list[Bundle]) -> list[str]:
        """Return --samples, or else what tells the inputs apart: their views, file names, folders or numbers."""
        if self.samples:
            return list(self.samples)
        paths = [os.path.abspath(each.origin).split(os.sep) for each in bundles]
        views = [each.view for each in bundles]
        stems = [steps[-1].partition(".")[0] for steps in paths]
        folders = list(zip(*(reversed(steps[:-1]) for steps in paths), strict=False))
        depth = None if bundles[0].encoding.is_folder else 1  # as in SAMPLE/outs/filtered_feature_bc_matrix
        for names in (views, stems, *folders[:depth]):
            if all(names) and len(set(names)) == len(paths):
                return list(names)
        return [str(number) for number in range(len(paths))]

    def _add_sample_column(self, result: Bundle, inputs: Concatenation, names: list[str], planning: bool) -> Bundle:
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


def _require_one_shape(bundles: list[Bundle], key: str) -> None:
    first, *others = (bundle.arrays[key].spec.shape[1:] for bundle in bundles)
    for bundle, shape in zip(bundles[1:], others, strict=True):
        if not may_match(first, shape):
            raise UsageError(
                f"--stack needs one shape, but the first input is {format_shape(first)} and "
                f"{bundle.origin or 'another'} is {format_shape(shape)}.",
                hint="Make them equal with pad, or leave out --stack.",
            )


def _note_repeated_names(result: Bundle, label: str | None) -> None:
    if label is None or label not in result.indexes or unnumbered(label) == ROWS:
        return
    names = result.find(result.indexes[label])
    if names.spec.rank == 1 and has_repeats(names):
        note(f"some {label} share a name. --label says which input each came from, and make-unique renames them.")


def _refuse_stacked_graphs(inputs: Concatenation) -> None:
    """Refuse to put one graph's rows below another's, where a column would stand for a node of each."""
    for key, axes in inputs.joined.items() if len(inputs.bundles) > 1 else ():
        variables = [bundle[key] for bundle in inputs.bundles]
        if len(axes) != 1 or not all(key in bundle.arrays for bundle in inputs.bundles):
            continue
        if all(map(may_be_graph, variables)) and (len(inputs.joined) > 1 or any(each.dims for each in variables)):
            raise UsageError(
                f"'{key}' is square and sparse in every input, as a graph is.",
                hint="Join graphs with --block-diagonal, or stack the rows with --axis 0.",
            )
