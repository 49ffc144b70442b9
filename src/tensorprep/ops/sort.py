"""`sort`."""

from __future__ import annotations

from tensorprep.engine.alignment import Alignment
from tensorprep.engine.executors.ordering import BYTES_PER_SORTED_POSITION, order_by_codes
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.ops.base.kinds import ARRAY, FLAG
from tensorprep.ops.base.op import param
from tensorprep.ops.base.selection_op import PartSize, Selection, SelectionOp
from tensorprep.ops.shared.operands import require_sortable
from tensorprep.ops.shared.text_order import require_intended_text


class Sort(SelectionOp):
    """Put the rows of every array in the order of some values.

    Rows with equal values keep their order, and NaN and missing values come last, with --descending too. Text sorts
    by code point, and a categorical in its own order. The axis is the one that --on runs over.
    """

    name = "sort"
    group = "Rows"
    example = "events.npz --on :user :time -o out/sorted.npz"

    on: tuple[Source, ...] = param(ARRAY, "Each row's value. Further arrays break ties.", main=True, repeated=True)
    descending: bool = param(FLAG, "Put the largest values first.", False)
    as_text: bool = param(FLAG, "Sort text by code point, also where most of it is numbers or times.", False)

    def validate(self) -> None:
        if not self.on:
            raise UsageError("--on names no array.")

    def alignment(self, bundle: Bundle) -> Alignment:
        return self.align_with(bundle, self.on)

    def held_bytes(self, bundle: Bundle) -> int:
        return (BYTES_PER_SORTED_POSITION + 16 * (len(self.on) - 1)) * (self.alignment(bundle).length or 0)

    def reorders(self) -> bool:
        return True

    def plan(self, rows: Alignment) -> list[PartSize]:
        for operand in self.on:
            require_sortable(operand.spec, "--on", rows.length)
        return [PartSize(rows.length)]

    def run(self, rows: Alignment, length: int) -> list[Selection]:
        check = None if self.as_text else require_intended_text
        keys = [self.sort_key(rows, on, "--on", descending=self.descending, check_text=check).codes for on in self.on]
        return [Selection(order_by_codes(keys))]
