"""`split`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import to_device_of
from tensorprep.backend.masks import first_true
from tensorprep.engine.alignment import Alignment
from tensorprep.engine.executors.elementwise import masked_to_float
from tensorprep.engine.executors.entries import DuplicateMerger, filter_entries, to_canonical, to_coo
from tensorprep.engine.executors.groups import Groups, find_groups
from tensorprep.engine.executors.layouts import layout_spec, restore_layout
from tensorprep.engine.executors.ordering import BYTES_PER_SORTED_POSITION, order_by_codes
from tensorprep.engine.executors.partition import FEW_PARTS, make_selector
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.runtime.context import budget, note
from tensorprep.engine.sources.basic import Mapped, load_values, on_device
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.positions import true_positions
from tensorprep.model.bundle import AxisPlace, Bundle, Part, ValueName
from tensorprep.model.dtypes import index_dtype
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import missing_mask
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Coo
from tensorprep.model.variable import Effect
from tensorprep.ops.base.graph_op import require_square
from tensorprep.ops.base.kinds import ALL_NAMES, ARRAY, FLAG, INTEGERS, NUMBERS, SEED, WORDS, choice, integer, list_of
from tensorprep.ops.base.op import param
from tensorprep.ops.base.output_fields import ANY_GROUP, FOLD, GROUP, SPLIT, USUAL_SPLITS
from tensorprep.ops.base.selection_op import Labels, PartSize, Selection, SelectionOp, require_few_parts
from tensorprep.ops.rows import permutation
from tensorprep.ops.shared.alignment import align_alone
from tensorprep.ops.shared.assignment import (
    Threshold,
    assign_splits,
    assign_within_groups,
    complete_counts,
    counts_from_fractions,
    make_digitizer,
    positions_by_part,
    read_threshold,
    require_cuttable,
    resolve_dates,
    to_numbers,
)
from tensorprep.ops.shared.folds import (
    fold_sizes,
    group_folds,
    require_classes_fill_folds,
    stratified_folds,
    stratified_group_folds,
)
from tensorprep.ops.shared.operands import load_text, require_sortable, require_vector
from tensorprep.ops.shared.row_groups import GroupedOp
from tensorprep.ops.shared.text_order import require_quantities
from tensorprep.ops.shared.undirected import (
    align_edges,
    find_edge_ends,
    has_symmetric_pattern,
    is_symmetric_list,
    number_entries,
    number_listed_edges,
)

_THRESHOLDS = list_of(read_threshold, "X,Y,...", "Sequence[Threshold | date] | Threshold | date")
_CONFLICTS = {
    "at": ("stratify", "seed", "order", "per", "groups", "undirected"),
    "folds": ("per",),
    "groups": ("order", "per", "undirected"),
    "undirected": ("stratify", "order", "per", "directed"),
    "order": ("seed",),
    "per": ("stratify",),
}
"""For an option, those that it leaves nothing to decide."""
_ROW_VALUES = ("on", "stratify", "order", "per", "groups")
"""The options that have a value for each row."""
_TRAIN_AND_TEST = (operator.ne, operator.eq)
"""How the fold that holds a position out compares with the fold whose part it is in."""
_Assigner = Callable[[Coo, Positions], Array]
"""Gives the number of the part of each entry in a block."""


class Split(GroupedOp, SelectionOp):
    """Divide rows, or a sparse array's entries, into train and test sets, or into groups.

    Outputs name the parts by {split}. Rows keep their order within a part, and are assigned in order unless --seed or
    --order is given. --groups alone makes a part for each value, named by {group}. With --by entries, duplicates are
    merged first and every part keeps the full shape. --per divides each group by itself, and one that is too small
    stays in the first part.

    --folds makes a train and a test part for each fold, named by {fold}, from 0, and {split}. Every row is in one test
    part. With --stratify, --groups or both, the folds are balanced as scikit-learn's are.
    """

    name = "split"
    group = "Rows"
    example = "images.npz --fractions 0.8,0.2 --stratify :labels --seed 0 -o 'out/{split}.npz'"
    output_fields = (SPLIT, GROUP, FOLD)
    parts_are_named = True

    fractions: tuple[float, ...] | None = param(NUMBERS, "Each part's share. They add up to 1.", None, main=True)
    counts: Shape | None = param(INTEGERS, "Each part's size. One may be -1, for the rest.", None)
    at: tuple[Threshold, ...] | None = param(
        _THRESHOLDS, "Thresholds, as numbers or dates. A value equal to one goes to the later part.", None
    )
    folds: int | None = param(integer(2), "Cross-validate: make this many pairs of train and test parts.", None)
    on: Source | None = param(ARRAY, "Each row's value for --at. [default: the position on --axis]", None)
    parts: tuple[str, ...] | None = param(WORDS, "The parts' names. [default: train,test or train,val,test]", None)
    by: str = param(choice("rows", "entries"), "What is divided.", "rows")
    stratify: Source | None = param(ARRAY, "Each row's class. Every part gets its share of each class.", None)
    seed: int | None = param(SEED, "Assign at random, from this seed.", None)
    order: Source | None = param(ARRAY, "Each row's value, such as a time. Assign from the smallest.", None)
    groups: Source | None = param(
        ALL_NAMES, "Each row's group, which stays whole. --fractions and --counts then count groups.", None
    )
    undirected: bool = param(FLAG, "Keep both directions of an edge together, and count them as one.", False)
    directed: bool = param(FLAG, "Let the two directions of an edge part, though every edge has both.", False)

    def validate(self) -> None:
        if self._has_part_for_each_group:
            if self.parts or self.seed is not None:
                raise UsageError(
                    "--groups alone takes neither --parts nor --seed.", hint="Add --fractions or --counts."
                )
        else:
            self._validate_sizes()
        for name, others in _CONFLICTS.items():
            for other in others:
                if self._is_given(name) and self._is_given(other):
                    raise UsageError(f"--{name} leaves no choice for --{other}, so they do not go together.")
        if self.groups and self.stratify and not self.folds:
            raise UsageError("--groups and --stratify go together only with --folds.")
        if self.on and self.at is None:
            raise UsageError("--on goes with --at.", hint="To assign rows in the order of some values, use --order.")
        for name in _ROW_VALUES:
            if self.by == "entries" and self._is_given(name):
                raise UsageError(f"--{name} has a value for each row, so it does not go with --by entries.")

    def _validate_sizes(self) -> None:
        self.exactly_one("fractions", "counts", "at", "folds")
        if self.fractions is not None and not (math.isclose(sum(self.fractions), 1) and min(self.fractions) >= 0):
            raise UsageError(
                f"--fractions adds up to {sum(self.fractions):g}.", hint="They must add up to 1, none below 0."
            )
        if self.counts is not None and (not self.counts or min(self.counts) < -1 or self.counts.count(-1) > 1):
            raise UsageError("--counts are sizes, and at most one is -1.")
        if self.at is not None:
            resolve_dates(self.at)
        if len(set(self.part_names)) != self._part_count or not all(self.part_names):
            raise UsageError(f"--parts must give {self._part_count} different names.")

    @property
    def _thresholds(self) -> list[Threshold]:
        origin = self.origins.get(self.on) if self.on else None
        return resolve_dates(self.at or (), origin.bundle[origin.key].zone if origin else None)

    def _is_given(self, name: str) -> bool:
        value = getattr(self, name)
        return bool(value) if name == "per" else value is not None and value is not False

    @property
    def _has_part_for_each_group(self) -> bool:
        return self.groups is not None and not any(map(self._is_given, ("fractions", "counts", "at", "folds")))

    @property
    def _part_count(self) -> int:
        if self.folds:
            return 2
        if self.at is not None:
            return len(self.at) + 1
        return len(self.fractions or self.counts or ())

    @property
    def part_names(self) -> tuple[str, ...]:
        return self.parts or USUAL_SPLITS.get(self._part_count) or tuple(map(str, range(self._part_count)))

    @property
    def _labels(self) -> list[Labels]:
        if not self.folds:
            return [{SPLIT: name} for name in self.part_names]
        require_few_parts(2 * self.folds)
        return [{FOLD: fold, SPLIT: name} for fold in range(self.folds) for name in self.part_names]

    def _require_enough_for_folds(self, total: int, what: str) -> None:
        if self.folds and self.folds > total:
            raise UsageError(
                f"--folds is {self.folds:,}, which is more than the number of {what}, {total:,}.",
                hint="Each fold must hold out one at least. Ask for fewer folds.",
            )

    def _part_sizes(self, total: int) -> list[int]:
        """Return the size of each part, or of each fold's test part."""
        if self.folds:
            self._require_enough_for_folds(total, "edges" if self.undirected else self.by)
            return fold_sizes(total, self.folds)
        if self.counts:
            return complete_counts(self.counts, total)
        return counts_from_fractions(self.fractions or (), total)

    def alignment(self, bundle: Bundle) -> Alignment:
        if self.undirected:
            return align_edges(bundle, find_edge_ends(bundle, self.key, self.axis), self.key)
        return self.align_with(bundle, [self.order, *self.per, self.groups, self.on, self.stratify])

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        if self.undirected and self.by == "rows":
            return [*super().extra_reads(bundle), *find_edge_ends(bundle, self.key, self.axis).keys]
        return super().extra_reads(bundle)

    def whole_groups_key(self, bundle: Bundle) -> str | None:
        origin = self.origins.get(self.groups) if self.groups else None
        return origin.key if origin and origin.bundle is bundle else None

    def plan(self, rows: Alignment) -> list[PartSize]:
        self._check_row_values(rows.length)
        if self._has_part_for_each_group:
            return [PartSize(None, {GROUP: ANY_GROUP})]
        if rows.length is None or self.at is not None or self.per or self.groups or self.undirected:
            return [PartSize(None, labels) for labels in self._labels]
        sizes = self._part_sizes(rows.length)
        if self.folds:
            sizes = [size for held_out in sizes for size in (rows.length - held_out, held_out)]
        return [PartSize(size, labels) for size, labels in zip(sizes, self._labels, strict=True)]

    def _check_row_values(self, length: int | None) -> None:
        for flag, operand in (("--on", self.on), ("--stratify", self.stratify)):
            if operand:
                require_vector(operand.spec, flag, length)
        if self.order:
            require_sortable(self.order.spec, "--order", length)
        self.check_per(length)
        if self.groups:
            spec = self.groups.spec
            require_sortable(spec.replace(shape=spec.shape[:1]) if _is_of_windows(spec) else spec, "--groups", length)
        if self.on:
            require_cuttable(self.on.spec)
        if self.at is not None:
            make_digitizer(self._thresholds, self.on.spec.dtype if self.on else np.dtype(np.int64))

    def run(self, rows: Alignment, length: int) -> list[Selection]:
        if self.groups and self._has_part_for_each_group:
            return _select_groups(self._find_groups(rows, self.groups, "--groups"))
        positions: list[Positions]
        if self.at is not None and not self.on:
            ends = [
                0,
                *(math.ceil(min(max(threshold, 0), length)) for threshold in to_numbers(self._thresholds)),
                length,
            ]
            positions = [range(start, stop) for start, stop in pairwise(ends)]
        elif self.folds:
            positions = _positions_by_fold(self._assign_rows(rows, length), self.folds)
        else:
            positions = positions_by_part(self._assign_rows(rows, length), self._part_count)
        if self.at is not None and not all(map(len, positions)):
            note(f"--at leaves no rows for {self.part_names[list(map(len, positions)).index(0)]}.")
        return [Selection(each, labels) for each, labels in zip(positions, self._labels, strict=True)]

    def _assign_rows(self, rows: Alignment, length: int) -> Array:
        """Return the number of each row's part, or of the fold that holds it out."""
        if self.on:
            values = load_values(self.align_operand(self.on, rows.bundle, rows.label), "--on")
            if (position := first_true(missing_mask(values))) is not None:
                raise DataError(f"--on is NaN or missing at position {position}, which belongs to no part.")
            return make_digitizer(self._thresholds, values.dtype)(values)
        if self.undirected:
            codes, count = number_listed_edges(rows.bundle, find_edge_ends(rows.bundle, self.key, self.axis))
            return self._assign(count)[codes]
        if self.groups:
            groups = self._find_groups(rows, self.groups, "--groups")
            return self._assign_groups(rows, groups)[groups.codes]
        if self.per:
            budget().require(BYTES_PER_SORTED_POSITION * length, f"grouping {length:,} rows")
            return self._assign_within_groups(rows, self.grouping(rows.bundle, rows.label).groups_of(length))
        if not self.directed and is_symmetric_list(rows):
            raise _reversed_edges_error("edge list")
        classes = order = None
        if self.order:
            order = order_by_codes([self._read_order(rows, self.order)])
        if self.stratify and self.folds:
            found = self._find_classes(rows, self.stratify, self.folds)
            return stratified_folds(found, self._default_order(length) if order is None else order, self.folds)
        if self.stratify:
            values = self.align_operand(self.stratify, rows.bundle, rows.label).with_spec(categories=None)
            classes = find_groups(values, "--stratify").codes if values.spec.nullable else load_values(values)
        return self._assign(length, order, classes)

    def _assign_groups(self, rows: Alignment, groups: Groups) -> Array:
        self._require_enough_for_folds(groups.size, "groups")
        if self.folds and self.stratify:
            classes = self._find_classes(rows, self.stratify, self.folds)
            return stratified_group_folds(groups, classes, self._default_order(groups.size), self.folds)
        if self.folds and self.seed is None:
            return group_folds(groups, self.folds)
        return self._assign(groups.size)

    def _default_order(self, total: int) -> Array:
        return np.arange(total) if self.seed is None else permutation(total, self.seed)

    def _find_classes(self, rows: Alignment, operand: Source, folds: int) -> Groups:
        classes = self._find_groups(rows, operand, "--stratify")
        require_classes_fill_folds(classes, folds)
        return classes

    def _assign(self, total: int, order: Array | None = None, classes: Array | None = None) -> Array:
        """Return the part of each of `total` rows, groups or edges."""
        counts = self._part_sizes(total)
        budget().require(total * (10 if classes is None else 56), f"splitting {total:,} positions")
        return assign_splits(counts, self._default_order(total) if order is None else order, classes)

    def _find_groups(self, rows: Alignment, operand: Source, flag: str) -> Groups:
        budget().require(BYTES_PER_SORTED_POSITION * operand.shape[0], f"grouping {operand.shape[0]:,} rows")
        values = self.align_operand(operand, rows.bundle, rows.label)
        groups = _group_windows(values, flag) if _is_of_windows(values.spec) else find_groups(values, flag)
        if groups.has_missing():
            note(f"the rows in which {flag} is NaN or missing are one group.")
        return groups

    def _read_order(self, rows: Alignment, operand: Source) -> Array:
        budget().require(BYTES_PER_SORTED_POSITION * operand.shape[0], f"sorting {operand.shape[0]:,} rows")
        codes, missing = self.sort_key(rows, operand, "--order", check_text=require_quantities)
        if len(missing):
            raise DataError(
                f"--order is NaN or missing at position {missing[0]}, so that row has no place in the order.",
                hint="Drop such rows first, with take --where.",
            )
        return codes

    def _assign_within_groups(self, rows: Alignment, groups: Groups) -> Array:
        if self.order:
            order = order_by_codes([groups.codes, self._read_order(rows, self.order)])
        elif self.seed is not None:
            shuffled = permutation(len(groups.codes), self.seed)
            order = shuffled[order_by_codes([groups.codes[shuffled]])]
        else:
            order = order_by_codes([groups.codes])
        sizes, size_numbers = np.unique(groups.counts(), return_inverse=True)
        counts = np.array([self._divide_group(size) for size in sizes.tolist()], np.int64)
        counts = counts.reshape(len(sizes), self._part_count)[size_numbers]
        if whole := np.count_nonzero(~counts[:, 1:].any(axis=1)):
            note(f"{whole:,} of the {groups.size:,} groups are too small to divide, and stay in {self.part_names[0]}.")
        return assign_within_groups(counts, order)

    def _divide_group(self, size: int) -> list[int]:
        """Return the size of each part of a group. The others get nothing unless the first gets some."""
        undivided = [size] + [0] * (self._part_count - 1)
        if self.counts and size < sum(count for count in self.counts if count != -1):
            return undivided
        counts = self._part_sizes(size)
        first_share, *_ = self.counts or self.fractions or ()
        return undivided if first_share and not counts[0] else counts

    def plan_parts(self, bundle: Bundle) -> list[Part]:
        if self.by == "rows":
            return super().plan_parts(bundle)
        key, _ = self._key_and_axis(bundle)
        planned = Planned(masked_to_float(bundle.arrays[key]).spec.replace(nnz=None))
        return self._entry_parts(bundle, key, [planned] * len(self._labels))

    def run_parts(self, bundle: Bundle) -> Sequence[Part]:
        if self.by == "rows":
            return super().run_parts(bundle)
        key, axis = self._key_and_axis(bundle)
        source = on_device(masked_to_float(bundle.arrays[key]))
        entries = Cached(to_canonical(to_coo(source), DuplicateMerger()))
        assign = self._make_entry_assigner(entries, axis)
        if self.folds:
            parts = _fold_entries(entries, assign, self.folds)
        else:
            parts = _partition_entries(entries, assign, self._part_count)
        return self._entry_parts(bundle, key, [restore_layout(part, source.spec.layout) for part in parts])

    def _make_entry_assigner(self, entries: Source, axis: int) -> _Assigner:
        if self.at is not None:
            digitize = make_digitizer(self._thresholds, np.dtype(np.int64))
            return lambda block, _: digitize(block.coords[axis])
        total = sum(len(block.data) for block in entries.blocks())
        if self.undirected:
            codes, count = number_entries(entries, total)
            assigned = self._assign(count)[codes]
        else:
            assigned = self._assign(total)
            if not self.directed and has_symmetric_pattern(entries):
                raise _reversed_edges_error("matrix")
        return lambda block, positions: to_device_of(blocks.take_along(assigned, positions, 0), block.data)

    def _key_and_axis(self, bundle: Bundle) -> tuple[str, int]:
        """Return the array whose entries are split, and the axis that --at is for."""
        key, *others = self.select_keys(bundle)
        if others:
            raise UsageError(f"--by entries splits one array, not {bundle.describe([key, *others])}.")
        if self.at is not None and self.axis is None:
            raise UsageError("with --by entries, --at needs the --axis whose coordinate it cuts.")
        if self.at is not None:
            to_numbers(self._thresholds)
        if self.undirected:
            require_square(bundle.arrays[key].spec)
        layout_spec(masked_to_float(bundle.arrays[key]).spec, "coo")
        if self.axis is None:
            return key, 0
        return key, align_alone(bundle, [key], self.axis).axes[key][0]

    def _entry_parts(self, bundle: Bundle, key: str, results: Sequence[Source]) -> list[Part]:
        parts, before = [], bundle[key]
        for result, labels in zip(results, self._labels, strict=True):
            variable = before.with_data(result, Effect.CONVERTS)
            part = self.store_results(bundle, {key: variable.replace(entry_dim=None) if self.as_ else variable})
            if before.entry_dim in bundle.sizes and not self.as_:
                from tensorprep.engine.edge_attributes import follow_by_coordinates

                part = follow_by_coordinates(part, key, before.source)
            parts.append(Part(part, labels, cuts=(AxisPlace(None, 0, of_entries=True),)))
        return parts


def _reversed_edges_error(what: str) -> DataError:
    return DataError(
        f"the {what} is symmetric, so edges of one part would be in another, reversed.",
        hint="Add --undirected to keep both directions together, or --directed if they are different edges.",
    )


def _is_of_windows(spec: Spec) -> bool:
    """Return whether the groups are as `batch --per` leaves them, with a value for each row of each window."""
    return spec.dense and spec.rank == 2 and spec.shape[1] != 0


def _group_windows(values: Source, flag: str) -> Groups:
    groups = find_groups(flatten(values), flag)
    codes = groups.codes.reshape(values.shape)
    if (row := first_true(codes.min(axis=1) != codes.max(axis=1))) is not None:
        raise DataError(f"{flag} has several values in row {row}.", hint="Make windows of one group with batch --per.")
    return groups._replace(codes=codes[:, 0].copy())


def _positions_by_fold(assigned: Array, folds: int) -> list[Positions]:
    """Return the positions of each fold's train and test parts."""
    total = len(assigned)
    each = max(total // 4, 8 * min(total, budget().cache_items))  # few positions are listed, and many are bits
    budget().require(folds * each, f"marking {total:,} rows for each of {folds:,} folds")
    return [true_positions([compare(assigned, fold)], total) for fold in range(folds) for compare in _TRAIN_AND_TEST]


def _fold_entries(entries: Source, assign: _Assigner, folds: int) -> list[Source]:
    def is_in_part(fold: int, compare: Callable[[Array, int], Array], block: Coo, positions: Positions) -> Array:
        return compare(assign(block, positions), fold)

    return [
        filter_entries(entries, partial(is_in_part, fold, compare))
        for fold in range(folds)
        for compare in _TRAIN_AND_TEST
    ]


def _select_groups(groups: Groups) -> list[Selection]:
    """Return a part for each group, named by its value as text."""
    require_few_parts(groups.size)
    names = load_text(groups.names).tolist()
    if groups.has_missing():
        names[-1] = "NA"
        while names[-1] in names[:-1]:
            names[-1] += "_"
    positions = positions_by_part(groups.codes, groups.size)
    return [Selection(each, {GROUP: ValueName(name)}) for each, name in zip(positions, names, strict=True)]


def _partition_entries(entries: Source, assign: _Assigner, count: int) -> list[Source]:
    """Return the entries of a COO array that are assigned to each of `count` parts."""

    def is_in_part(number: int, block: Coo, positions: Positions) -> Array:
        return assign(block, positions) == number

    if count <= FEW_PARTS:
        return [filter_entries(entries, partial(is_in_part, number)) for number in range(count)]
    shape = (count, *entries.shape)

    def add_part_axis(block: Coo, positions: Positions) -> Coo:
        numbers = assign(block, positions).astype(index_dtype(*shape))
        return Coo(block.data, (numbers, *block.coords), shape)

    stacked = Mapped(entries, entries.spec.replace(shape=shape, canonical=False), add_part_axis)
    select_part = make_selector(stacked, 0, count)
    return [reshape(select_part(range(number, number + 1)), entries.shape) for number in range(count)]
