"""`split`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from tensorprep.backend.arrays import beside
from tensorprep.backend.coordinates import first_true
from tensorprep.engine.cache import Cached
from tensorprep.engine.entries import Merger, as_coo, canonical
from tensorprep.engine.filters import entries_where
from tensorprep.engine.layouts import layout_spec, restored
from tensorprep.engine.packing import unpack_arrays
from tensorprep.engine.sources import load_values, on_device
from tensorprep.model.bundle import Bundle, Part
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Coo
from tensorprep.ops.base.alignment import Alignment, align
from tensorprep.ops.base.kinds import ARRAY, INTEGERS, NUMBERS, SEED, WORDS, choice
from tensorprep.ops.base.op import param
from tensorprep.ops.base.operands import as_bound, require_vector
from tensorprep.ops.base.selection_op import Selection, SelectionOp, Size
from tensorprep.ops.base.shares import completed_counts, counts_from_fractions, dealt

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
            raise UsageError(f"--fractions adds up to {sum(self.fractions):g}. They must add up to 1, none below 0.")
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
            completed_counts(self.counts, total) if self.counts else counts_from_fractions(self.fractions or (), total)
        )

    def _by_threshold(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            bounds = (as_bound(threshold, values.dtype) for threshold in self.at or (math.inf,))
            return sum((values >= bound).astype(np.int32) for bound in bounds)

    def sizes(self, rows: Alignment) -> list[Size]:
        for flag, operand in (("--on", self.on), ("--stratify", self.stratify)):
            if operand:
                require_vector(operand.spec, flag, rows.length)
        if self.on and self.on.spec.dtype.kind not in "biuf":
            raise UsageError(f"--on must hold real numbers, not {self.on.spec}. For dates, use take --where.")
        counts = [None] * self._count if rows.length is None or self.at is not None else self._counts(rows.length)
        return [Size(count, {"split": name}) for count, name in zip(counts, self.part_names, strict=True)]

    def selections(self, rows: Alignment, length: int) -> list[Selection]:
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
            parts = dealt(self._counts(length), self.seed, classes)
        return [
            Selection(np.flatnonzero(parts == number), {"split": name}) for number, name in enumerate(self.part_names)
        ]

    def plan(self, bundle: Bundle) -> list[Part]:
        if self.by == "rows":
            return super().plan(bundle)
        key, _ = self._entries_of(bundle)
        bundle = unpack_arrays(bundle, [key])
        planned = Planned(bundle.arrays[key].spec.but(nnz=None))
        return self._entry_parts(bundle, key, lambda _: planned)

    def run(self, bundle: Bundle) -> list[Part]:
        if self.by == "rows":
            return super().run(bundle)
        key, axis = self._entries_of(bundle)
        bundle = unpack_arrays(bundle, [key])
        source = on_device(bundle.arrays[key])
        entries = Cached(canonical(as_coo(source), Merger()))
        total = sum(len(block.data) for block in entries.blocks())
        assigned = None if self.at is not None else dealt(self._counts(total), self.seed, None)

        def belongs(number: int, block: Coo, places: Positions) -> Array:
            if assigned is None:
                return self._by_threshold(block.coords[axis]) == number
            return beside(assigned[places.start : places.stop] == number, block.data)

        return self._entry_parts(
            bundle, key, lambda number: restored(entries_where(entries, partial(belongs, number)), source.spec.layout)
        )

    def _entries_of(self, bundle: Bundle) -> tuple[str, int]:
        key, *others = self.chosen(bundle)
        if others:
            raise UsageError(f"--by entries splits one array, not {bundle.describe([key, *others])}.")
        if self.at is not None and self.axis is None:
            raise UsageError("with --by entries, --at needs the --axis whose coordinate it cuts.")
        layout_spec(bundle.arrays[key].spec, "coo")
        return key, 0 if self.axis is None else align(bundle, [key], self.axis, spread=False).axes[key][0]

    def _entry_parts(self, bundle: Bundle, key: str, part: Callable[[int], Source]) -> list[Part]:
        return [
            Part(self.stored(bundle, bundle.with_results({key: part(n)}), [key]), {"split": name})
            for n, name in enumerate(self.part_names)
        ]
