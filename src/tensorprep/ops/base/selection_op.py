"""Ops that select positions on one axis, from every array that runs over it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tensorprep.engine.alignment import Alignment
from tensorprep.engine.executors.ordering import SortKey, TextCheck, make_sort_key
from tensorprep.engine.runtime.context import budget
from tensorprep.model.bundle import AxisPlace, Bundle, Part
from tensorprep.model.errors import UsageError
from tensorprep.model.lazy import map_sequence
from tensorprep.model.source import Positions, Source
from tensorprep.ops.base.array_op import Keyed
from tensorprep.ops.base.kinds import AXIS
from tensorprep.ops.base.op import param
from tensorprep.ops.shared.alignment import align, align_alone, note_left_behind
from tensorprep.ops.shared.graph_arrays import require_ids_follow

Labels = Mapping[str, str | int]
_MAX_PARTS = 1_000_000
_PART_BYTES, _FREE_PARTS = 1600, 55_000
"""For the names of a part and of its files. So many fit in what the process is allowed beyond the budget."""


class PartSize(NamedTuple):
    size: int | None
    labels: Labels = {}


class Selection(NamedTuple):
    positions: Positions
    labels: Labels = {}


class SelectionOp(Keyed):
    """An op that says which positions make each part. The aligned arrays are selected from for it."""

    takes_masked = True

    axis: int | str | None = param(AXIS, "The axis: a number, or a label such as cells. [default: 0]", None)

    @abstractmethod
    def plan(self, rows: Alignment) -> list[PartSize]:
        """Return the length of each part, from specs alone. Of very many parts, the first and last are enough."""

    @abstractmethod
    def run(self, rows: Alignment, length: int) -> list[Selection]:
        """Return the positions of each part, on an axis of this length."""

    def alignment(self, bundle: Bundle) -> Alignment:
        return self.align_over(bundle, ())

    def align_with(self, bundle: Bundle, operands: Iterable[Source | None]) -> Alignment:
        """Return the alignment on --axis, or else on the axis of these operands: values of genes select genes."""
        return self.align_over(bundle, self.tested_labels(bundle, operands))

    def align_over(self, bundle: Bundle, tested: Collection[str]) -> Alignment:
        """Return the alignment for a selection by arrays on these axes."""
        # Cutting a graph into parts on both axes would lose the edges between the parts.
        rows_only = bool(self.output_fields) or isinstance(self.axis, int)
        if self.as_ is None:
            return align(bundle, self.key, self.axis, tested=tested, rows_only=rows_only)
        axis = next(iter(tested)) if self.axis is None and len(tested) == 1 else self.axis
        return align_alone(bundle, self.key, axis, rows_only=rows_only)

    def sort_key(
        self,
        rows: Alignment,
        operand: Source,
        flag: str,
        *,
        descending: bool = False,
        check_text: TextCheck | None = None,
    ) -> SortKey:
        values = self.align_operand(operand, rows.bundle, rows.label)
        return make_sort_key(values, flag, descending=descending, check_text=check_text)

    def plan_parts(self, bundle: Bundle) -> list[Part]:
        rows = self.alignment(bundle)
        return [
            Part(self._store(rows, rows.with_planned(size, alone=self.as_ is not None)), labels, cuts=self._cuts(rows))
            for size, labels in self.plan(rows)
        ]

    def run_parts(self, bundle: Bundle) -> Sequence[Part]:
        self.plan_parts(bundle)
        rows = self.alignment(bundle)
        require_ids_follow(rows)
        selections = self.run(rows, rows.length or 0)
        note_left_behind(rows)
        results = rows.select_parts([selection.positions for selection in selections], alone=self.as_ is not None)
        cuts = self._cuts(rows)

        def make_part(number: int) -> Part:
            return Part(self._store(rows, results[number]), selections[number].labels, cuts=cuts)

        return map_sequence(make_part, range(len(selections)))

    def _cuts(self, rows: Alignment) -> tuple[AxisPlace, ...]:
        if not self.output_fields:
            return ()
        numbers = [rows.axes.get(rows.bundle.main or ""), *rows.axes.values()]
        return (AxisPlace(rows.label, next((axes[0] for axes in numbers if axes), 0)),)

    def _store(self, rows: Alignment, changed: Bundle) -> Bundle:
        if self.as_ is None:
            return changed
        return self.store_results(rows.bundle, {key: changed[key].replace(entry_dim=None) for key in rows.axes})


def require_few_parts(count: int) -> int:
    if count > _MAX_PARTS:
        raise UsageError(f"that makes {count:,} parts, and the most is {_MAX_PARTS:,}.", hint="Make each larger.")
    budget().require((count - _FREE_PARTS) * _PART_BYTES, f"keeping track of {count:,} parts")
    return count


def first_and_last(count: int) -> list[int]:
    """Return the numbers of the parts that stand for all `count` in a plan."""
    return sorted({0, count - 1}) if count else []
