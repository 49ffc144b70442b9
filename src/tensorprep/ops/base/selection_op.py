"""Ops that select positions on one axis, from every array that runs over it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from tensorprep.model.bundle import Bundle, Part
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Positions, Source
from tensorprep.ops.base.array_op import Keyed
from tensorprep.ops.base.kinds import AXIS
from tensorprep.ops.base.op import param
from tensorprep.ops.shared.alignment import Alignment, align

Labels = Mapping[str, str | int]
_MAX_PARTS = 1_000_000


class PartSize(NamedTuple):
    size: int | None
    labels: Labels = {}


class Selection(NamedTuple):
    positions: Positions
    labels: Labels = {}


class SelectionOp(Keyed):
    axis: int | str | None = param(AXIS, "The axis: a number, or a label such as cells. [default: 0]", None)

    @abstractmethod
    def plan(self, rows: Alignment) -> list[PartSize]:
        """The length of each part, from specs alone."""

    @abstractmethod
    def run(self, rows: Alignment, length: int) -> list[Selection]: ...

    def alignment(self, bundle: Bundle) -> Alignment:
        return align(bundle, self.key, self.axis, spread=self.as_ is None)

    def plan_parts(self, bundle: Bundle) -> list[Part]:
        rows = self.alignment(bundle)
        return [Part(self._stored(rows, rows.with_planned(size)), labels) for size, labels in self.plan(rows)]

    def run_parts(self, bundle: Bundle) -> list[Part]:
        self.plan_parts(bundle)
        rows = self.alignment(bundle)
        selections = self.run(rows, rows.length or 0)
        select = rows.selector(len(selections))
        return [
            Part(self._stored(rows, self._selected(rows, select(positions), positions)), labels)
            for positions, labels in selections
        ]

    def _selected(self, rows: Alignment, results: dict[str, Source], positions: Positions) -> Bundle:
        return rows.bundle.with_arrays(results) if self.as_ else rows.with_selected(results, positions)

    def _stored(self, rows: Alignment, changed: Bundle) -> Bundle:
        return self.store_results(rows.bundle, rows.detached(changed) if self.as_ else changed, rows.axes)


def require_few_parts(count: int) -> int:
    if count > _MAX_PARTS:
        raise UsageError(f"that makes {count:,} parts, and the most is {_MAX_PARTS:,}.", hint="Make each larger.")
    return count
