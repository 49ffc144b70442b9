"""`split`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import to_device_of
from tensorprep.backend.coordinates import first_true
from tensorprep.engine.executors.entries import DuplicateMerger, filter_entries, to_canonical, to_coo
from tensorprep.engine.executors.layouts import layout_spec, restore_layout
from tensorprep.engine.packing import unpack_arrays
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import load_values, on_device
from tensorprep.engine.sources.cache import Cached
from tensorprep.model.bundle import Bundle, Part
from tensorprep.model.dtypes import is_real
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Coo
from tensorprep.ops.base.kinds import ARRAY, INTEGERS, NUMBERS, SEED, WORDS, choice
from tensorprep.ops.base.op import param
from tensorprep.ops.base.selection_op import PartSize, Selection, SelectionOp
from tensorprep.ops.rows import permutation
from tensorprep.ops.shared.alignment import Alignment, align
from tensorprep.ops.shared.operands import as_bound, require_vector

_USUAL_NAMES = {2: ("train", "test"), 3: ("train", "val", "test")}


class Split(SelectionOp):
    """Deal rows, or a sparse array's entries, out to train and test sets.

    Outputs name them by {split}. Rows keep their order within a part, and are dealt in order unless --seed is given.
    With --by entries, repeats are merged first and every part keeps the full shape.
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
    by: str = param(choice("rows", "entries"), "What is dealt out.", "rows")
    stratify: Source | None = param(ARRAY, "Each row's class. Every part gets its share of each class.", None)
    seed: int | None = param(SEED, "Deal at random, from this seed.", None)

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
        if len(set(self.part_names)) != self._count or not all(self.part_names):
            raise UsageError(f"--parts must give {self._count} different names.")

    @property
    def _count(self) -> int:
        return len(self.fractions or self.counts or ()) or len(self.at or ()) + 1

    @property
    def part_names(self) -> tuple[str, ...]:
        return self.parts or _USUAL_NAMES.get(self._count) or tuple(map(str, range(self._count)))

    def _counts(self, total: int) -> list[int]:
        return (
            complete_counts(self.counts, total) if self.counts else counts_from_fractions(self.fractions or (), total)
        )

    def _by_threshold(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            bounds = (as_bound(threshold, values.dtype) for threshold in self.at or (math.inf,))
            return sum((values >= bound).astype(np.int32) for bound in bounds)

    def plan(self, rows: Alignment) -> list[PartSize]:
        for flag, operand in (("--on", self.on), ("--stratify", self.stratify)):
            if operand:
                require_vector(operand.spec, flag, rows.length)
        if self.on and not is_real(self.on.spec.dtype):
            raise UsageError(f"--on must hold real numbers, not {self.on.spec}.", hint="For dates, use take --where.")
        counts = [None] * self._count if rows.length is None or self.at is not None else self._counts(rows.length)
        return [PartSize(count, {"split": name}) for count, name in zip(counts, self.part_names, strict=True)]

    def run(self, rows: Alignment, length: int) -> list[Selection]:
        if self.at is not None and not self.on:
            ends = [0, *(math.ceil(min(max(threshold, 0), length)) for threshold in self.at), length]
            return [
                Selection(range(*span), {"split": name})
                for span, name in zip(pairwise(ends), self.part_names, strict=True)
            ]
        if self.on:
            values = load_values(self.align_operand(self.on, rows.bundle, rows.label), "--on")
            if (place := first_true(values != values)) is not None:
                raise DataError(f"--on is NaN at position {place}, which belongs to no part.")
            parts = self._by_threshold(values)
        else:
            classes = self.stratify and load_values(self.align_operand(self.stratify, rows.bundle, rows.label))
            parts = assign_splits(self._counts(length), self.seed, classes)
        return [
            Selection(np.flatnonzero(parts == number), {"split": name}) for number, name in enumerate(self.part_names)
        ]

    def plan_parts(self, bundle: Bundle) -> list[Part]:
        if self.by == "rows":
            return super().plan_parts(bundle)
        key, _ = self._entries_of(bundle)
        bundle = unpack_arrays(bundle, [key])
        planned = Planned(bundle.arrays[key].spec.replace(nnz=None))
        return self._entry_parts(bundle, key, lambda _: planned)

    def run_parts(self, bundle: Bundle) -> list[Part]:
        if self.by == "rows":
            return super().run_parts(bundle)
        key, axis = self._entries_of(bundle)
        bundle = unpack_arrays(bundle, [key])
        source = on_device(bundle.arrays[key])
        entries = Cached(to_canonical(to_coo(source), DuplicateMerger()))
        total = sum(len(block.data) for block in entries.blocks())
        assigned = None if self.at is not None else assign_splits(self._counts(total), self.seed, None)

        def belongs(number: int, block: Coo, places: Positions) -> Array:
            if assigned is None:
                return self._by_threshold(block.coords[axis]) == number
            return to_device_of(blocks.take_along(assigned, places, 0) == number, block.data)

        return self._entry_parts(
            bundle,
            key,
            lambda number: restore_layout(filter_entries(entries, partial(belongs, number)), source.spec.layout),
        )

    def _entries_of(self, bundle: Bundle) -> tuple[str, int]:
        key, *others = self.select_keys(bundle)
        if others:
            raise UsageError(f"--by entries splits one array, not {bundle.describe([key, *others])}.")
        if self.at is not None and self.axis is None:
            raise UsageError("with --by entries, --at needs the --axis whose coordinate it cuts.")
        layout_spec(bundle.arrays[key].spec, "coo")
        return key, 0 if self.axis is None else align(bundle, [key], self.axis, spread=False).axes[key][0]

    def _entry_parts(self, bundle: Bundle, key: str, part: Callable[[int], Source]) -> list[Part]:
        return [
            Part(self.store_results(bundle, bundle.with_results({key: part(n)}), [key]), {"split": name})
            for n, name in enumerate(self.part_names)
        ]


def counts_from_fractions(fractions: Sequence[float], total: int) -> list[int]:
    """Rounded at the boundaries, so that they add up."""
    ends = [min(total, int(share * total + 0.5)) for share in accumulate(fractions[:-1])]
    return [stop - start for start, stop in pairwise([0, *ends, total])]


def complete_counts(counts: Sequence[int], total: int) -> list[int]:
    rest = total - sum(count for count in counts if count != -1)
    if rest < 0 or (rest and -1 not in counts):
        raise UsageError(
            f"--counts adds up to {total - rest:,}, and there are {total:,}.", hint="A count of -1 takes the rest."
        )
    return [rest if count == -1 else count for count in counts]


def assign_splits(counts: Sequence[int], seed: int | None, classes: Array | None) -> Array:
    """The part of each position: in order, at random with a seed, and with `classes` the same share of each."""
    total = sum(counts)
    budget().require(total * (10 if classes is None else 56), f"dealing out {total:,} positions")
    order = np.arange(total) if seed is None else permutation(total, seed)
    if classes is not None:
        order = order[_stratified_order(classes[order])]
    parts = np.empty(total, np.min_scalar_type(len(counts)))
    for number, (start, stop) in enumerate(pairwise([0, *accumulate(counts)])):
        parts[order[start:stop]] = number
    return parts


def _stratified_order(classes: Array) -> Array:
    """An order in which every stretch holds each class in proportion, so that any cut is a stratified one."""
    _, ids, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    by_class = np.argsort(ids, kind="stable")
    rank = np.empty(len(ids))
    rank[by_class] = np.arange(len(ids)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.argsort((rank + 0.5) / sizes[ids], kind="stable")
