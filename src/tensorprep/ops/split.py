"""`split`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import DeviceCache, array_module, to_device_of
from tensorprep.backend.coordinates import first_true
from tensorprep.engine.executors.entries import DuplicateMerger, filter_entries, to_canonical, to_coo
from tensorprep.engine.executors.layouts import layout_spec, restore_layout
from tensorprep.engine.executors.partition import FEW_PARTS, make_selector
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.packing import unpack_arrays
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import Mapped, load_values, on_device
from tensorprep.engine.sources.cache import Cached
from tensorprep.model.bundle import Bundle, Part
from tensorprep.model.dtypes import DType, index_dtype, is_bool, is_float, is_real
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Coo
from tensorprep.ops.base.kinds import ARRAY, INTEGERS, NUMBERS, SEED, WORDS, choice
from tensorprep.ops.base.op import param
from tensorprep.ops.base.selection_op import PartSize, Selection, SelectionOp
from tensorprep.ops.rows import permutation
from tensorprep.ops.shared.alignment import Alignment, align
from tensorprep.ops.shared.operands import require_vector, value_range

_USUAL_NAMES = {2: ("train", "test"), 3: ("train", "val", "test")}
_Assigner = Callable[[Coo, Positions], Array]
"""Gives the number of the part of each entry in a block."""


class Split(SelectionOp):
    """Divide rows, or a sparse array's entries, into train and test sets.

    Outputs name them by {split}. Rows keep their order within a part, and are assigned in order unless --seed is
    given. With --by entries, duplicates are merged first and every part keeps the full shape.
    """

    name = "split"
    group = "Rows"
    example = "images.npz --fractions 0.8,0.2 --stratify :labels --seed 0 -o 'out/{split}.npz'"
    labels = ("split",)
    parts_are_named = True

    fractions: tuple[float, ...] | None = param(NUMBERS, "Each part's share. They add up to 1.", None, main=True)
    counts: Shape | None = param(INTEGERS, "Each part's size. One may be -1, for the rest.", None)
    at: tuple[float, ...] | None = param(NUMBERS, "Thresholds. A value equal to one goes to the later part.", None)
    on: Source | None = param(ARRAY, "Each row's value for --at. [default: the position on --axis]", None)
    parts: tuple[str, ...] | None = param(WORDS, "The parts' names. [default: train,test or train,val,test]", None)
    by: str = param(choice("rows", "entries"), "What is divided.", "rows")
    stratify: Source | None = param(ARRAY, "Each row's class. Every part gets its share of each class.", None)
    seed: int | None = param(SEED, "Assign at random, from this seed.", None)

    def validate(self) -> None:
        how = self.exactly_one("fractions", "counts", "at")
        if self.fractions is not None and not (math.isclose(sum(self.fractions), 1) and min(self.fractions) >= 0):
            raise UsageError(
                f"--fractions adds up to {sum(self.fractions):g}.", hint="They must add up to 1, none below 0."
            )
        if self.counts is not None and (not self.counts or min(self.counts) < -1 or self.counts.count(-1) > 1):
            raise UsageError("--counts are sizes, and at most one is -1.")
        if self.at is not None and not all(low < high for low, high in pairwise([-math.inf, *self.at])):
            raise UsageError("the thresholds of --at must ascend.")
        if how == "at" and (self.stratify or self.seed is not None):
            raise UsageError("--at leaves no choice, so --stratify and --seed do not go with it.")
        if (self.on and how != "at") or (self.by == "entries" and (self.on or self.stratify)):
            raise UsageError("--on goes with --at, and neither --on nor --stratify goes with --by entries.")
        if len(set(self.part_names)) != self._part_count or not all(self.part_names):
            raise UsageError(f"--parts must give {self._part_count} different names.")

    @property
    def _part_count(self) -> int:
        if self.at is not None:
            return len(self.at) + 1
        return len(self.fractions or self.counts or ())

    @property
    def part_names(self) -> tuple[str, ...]:
        return self.parts or _USUAL_NAMES.get(self._part_count) or tuple(map(str, range(self._part_count)))

    def _part_sizes(self, total: int) -> list[int]:
        if self.counts:
            return complete_counts(self.counts, total)
        return counts_from_fractions(self.fractions or (), total)

    def plan(self, rows: Alignment) -> list[PartSize]:
        for flag, operand in (("--on", self.on), ("--stratify", self.stratify)):
            if operand:
                require_vector(operand.spec, flag, rows.length)
        if self.on and not is_real(self.on.spec.dtype):
            raise UsageError(f"--on must hold real numbers, not {self.on.spec}.", hint="For dates, use take --where.")
        if rows.length is None or self.at is not None:
            return [PartSize(None, {"split": name}) for name in self.part_names]
        sizes = self._part_sizes(rows.length)
        return [PartSize(size, {"split": name}) for size, name in zip(sizes, self.part_names, strict=True)]

    def run(self, rows: Alignment, length: int) -> list[Selection]:
        positions: list[Positions]
        if self.at is not None and not self.on:
            ends = [0, *(math.ceil(min(max(threshold, 0), length)) for threshold in self.at), length]
            positions = [range(start, stop) for start, stop in pairwise(ends)]
        else:
            positions = _group_positions(self._assign_rows(rows, length), self._part_count)
        return [Selection(each, {"split": name}) for each, name in zip(positions, self.part_names, strict=True)]

    def _assign_rows(self, rows: Alignment, length: int) -> Array:
        """Return the number of each row's part."""
        if self.on:
            values = load_values(self.align_operand(self.on, rows.bundle, rows.label), "--on")
            if (position := first_true(values != values)) is not None:
                raise DataError(f"--on is NaN at position {position}, which belongs to no part.")
            return _make_digitizer(self.at or (), values.dtype)(values)
        classes = None
        if self.stratify:
            classes = load_values(self.align_operand(self.stratify, rows.bundle, rows.label))
        return assign_splits(self._part_sizes(length), self.seed, classes)

    def plan_parts(self, bundle: Bundle) -> list[Part]:
        if self.by == "rows":
            return super().plan_parts(bundle)
        key, _ = self._key_and_axis(bundle)
        bundle = unpack_arrays(bundle, [key])
        planned = Planned(bundle.arrays[key].spec.replace(nnz=None))
        return self._entry_parts(bundle, key, [planned] * self._part_count)

    def run_parts(self, bundle: Bundle) -> list[Part]:
        if self.by == "rows":
            return super().run_parts(bundle)
        key, axis = self._key_and_axis(bundle)
        bundle = unpack_arrays(bundle, [key])
        source = on_device(bundle.arrays[key])
        entries = Cached(to_canonical(to_coo(source), DuplicateMerger()))
        parts = _partition_entries(entries, self._make_entry_assigner(entries, axis), self._part_count)
        return self._entry_parts(bundle, key, [restore_layout(part, source.spec.layout) for part in parts])

    def _make_entry_assigner(self, entries: Source, axis: int) -> _Assigner:
        if self.at is not None:
            digitize = _make_digitizer(self.at, np.dtype(np.int64))
            return lambda block, _: digitize(block.coords[axis])
        total = sum(len(block.data) for block in entries.blocks())
        assigned = assign_splits(self._part_sizes(total), self.seed, None)
        return lambda block, positions: to_device_of(blocks.take_along(assigned, positions, 0), block.data)

    def _key_and_axis(self, bundle: Bundle) -> tuple[str, int]:
        """Return the array whose entries are split, and the axis that --at is for."""
        key, *others = self.select_keys(bundle)
        if others:
            raise UsageError(f"--by entries splits one array, not {bundle.describe([key, *others])}.")
        if self.at is not None and self.axis is None:
            raise UsageError("with --by entries, --at needs the --axis whose coordinate it cuts.")
        layout_spec(bundle.arrays[key].spec, "coo")
        if self.axis is None:
            return key, 0
        return key, align(bundle, [key], self.axis, spread=False).axes[key][0]

    def _entry_parts(self, bundle: Bundle, key: str, results: Sequence[Source]) -> list[Part]:
        return [
            Part(self.store_results(bundle, bundle.with_results({key: result}), [key]), {"split": name})
            for result, name in zip(results, self.part_names, strict=True)
        ]


def counts_from_fractions(fractions: Sequence[float], total: int) -> list[int]:
    """Return the size of each part. It is the boundaries that are rounded, so that the sizes add up."""
    ends = [min(total, int(share * total + 0.5)) for share in accumulate(fractions[:-1])]
    return [stop - start for start, stop in pairwise([0, *ends, total])]


def complete_counts(counts: Sequence[int], total: int) -> list[int]:
    """Return the sizes with -1 replaced by what the others leave of `total`."""
    rest = total - sum(count for count in counts if count != -1)
    if rest < 0 or (rest and -1 not in counts):
        raise UsageError(
            f"--counts adds up to {total - rest:,}, and there are {total:,}.", hint="A count of -1 takes the rest."
        )
    return [rest if count == -1 else count for count in counts]


def assign_splits(counts: Sequence[int], seed: int | None, classes: Array | None) -> Array:
    """Return the part of each position: in order, at random with a seed, and with `classes` the same share of each."""
    total = sum(counts)
    budget().require(total * (10 if classes is None else 56), f"splitting {total:,} positions")
    order = np.arange(total) if seed is None else permutation(total, seed)
    if classes is not None:
        order = order[_stratified_order(classes[order])]
    parts = np.empty(total, np.min_scalar_type(len(counts)))
    for number, (start, stop) in enumerate(pairwise([0, *accumulate(counts)])):
        parts[order[start:stop]] = number
    return parts


def _stratified_order(classes: Array) -> Array:
    """Return an order in which every range holds each class in proportion, so that any cut is stratified."""
    _, ids, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    by_class = np.argsort(ids, kind="stable")
    rank = np.empty(len(ids))
    rank[by_class] = np.arange(len(ids)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.argsort((rank + 0.5) / sizes[ids], kind="stable")


def _make_digitizer(thresholds: Sequence[float], dtype: DType) -> Callable[[Array], Array]:
    """Return the function that gives, for each value of `dtype`, how many of the thresholds it reaches."""
    if is_float(dtype):
        with np.errstate(over="ignore"):  # a fraction rounds as the values did, so that a float32 0.1 reaches 0.1
            rounded = [dtype.type(each) if isinstance(each, float) else float(each) for each in thresholds]
        bounds = np.sort(np.array(rounded, np.promote_types(dtype, np.float64)))
    else:
        if is_bool(dtype):
            dtype = np.dtype(np.uint8)
        least, greatest = value_range(dtype)
        bounds = np.array([math.ceil(max(each, least)) for each in thresholds if each <= greatest], dtype)
    table = DeviceCache(bounds)

    def digitize(values: Array) -> Array:
        values = values.astype(bounds.dtype, copy=False)
        return array_module(values).searchsorted(table.on_device_of(values), values, side="right")

    return digitize


def _group_positions(assigned: Array, count: int) -> list[Positions]:
    """Return the ascending positions that are assigned to each of `count` parts."""
    if count <= FEW_PARTS:
        return [np.flatnonzero(assigned == number) for number in range(count)]
    ends = np.cumsum(np.bincount(assigned, minlength=count))
    return list(np.split(np.argsort(assigned, kind="stable"), ends[:-1]))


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
