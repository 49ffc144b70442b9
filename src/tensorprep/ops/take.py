"""`take`."""

from __future__ import annotations

from tensorprep.engine.reorder import BYTES_PER_POSITION
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.ops.base.alignment import Alignment, align
from tensorprep.ops.base.picker import Picker
from tensorprep.ops.base.selection_op import Selection, SelectionOp, Size


class Take(Picker, SelectionOp):
    """Keep the rows given by an index, a mask, names or a condition.

    Every array follows, so data and labels stay aligned.
    """

    name = "take"
    group = "Rows"
    example = "images.npz --where 'labels == 3' -o out/threes.npz"

    def alignment(self, bundle: Bundle) -> Alignment:
        """A condition on an array of genes selects genes."""
        comparisons = self.where.comparisons if self.where else []
        tested = {label for each in comparisons for label in bundle.axes.get(each.key, ())[:1] if label}
        axis = next(iter(tested)) if self.axis is None and len(tested) == 1 else self.axis
        rows = align(bundle, self.key, axis, spread=self.as_ is None)
        if rows.label and tested - {rows.label}:
            raise UsageError(f"--where tests {' and '.join(sorted(tested))}, but the axis runs over {rows.label}.")
        return rows

    def held_bytes(self, bundle: Bundle) -> int:
        return BYTES_PER_POSITION * (self.picked_count(self.alignment(bundle)) or 0)

    def sizes(self, rows: Alignment) -> list[Size]:
        return [Size(self.picked_count(rows))]

    def selections(self, rows: Alignment, length: int) -> list[Selection]:
        return [Selection(self.picked(rows))]
