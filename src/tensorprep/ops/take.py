"""`take`."""

from __future__ import annotations

from tensorprep.engine.reorder import BYTES_PER_POSITION
from tensorprep.model.bundle import Bundle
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
        """A condition or a mask of genes selects genes."""
        tested = self.tested_labels(bundle)
        axis = next(iter(tested)) if self.axis is None and len(tested) == 1 else self.axis
        return align(bundle, self.key, axis, spread=self.as_ is None)

    def held_bytes(self, bundle: Bundle) -> int:
        return BYTES_PER_POSITION * (self.picked_count(self.alignment(bundle)) or 0)

    def sizes(self, rows: Alignment) -> list[Size]:
        return [Size(self.picked_count(rows))]

    def selections(self, rows: Alignment, length: int) -> list[Selection]:
        return [Selection(self.picked(rows))]
