"""`shuffle`."""

from __future__ import annotations

from tensorprep.engine.reorder import BYTES_PER_POSITION
from tensorprep.model.bundle import Bundle
from tensorprep.ops.base.alignment import Alignment
from tensorprep.ops.base.kinds import SEED
from tensorprep.ops.base.op import param
from tensorprep.ops.base.permutation import permutation
from tensorprep.ops.base.selection_op import Selection, SelectionOp, Size


class Shuffle(SelectionOp):
    """Put the rows of every array in one random order.

    The order is numpy.random.RandomState(SEED).permutation(rows), in every release.
    """

    name = "shuffle"
    group = "Rows"
    example = "images.npz --seed 7 -o out/images.npz"

    seed: int = param(SEED, "The seed of the order.", main=True)

    def held_bytes(self, bundle: Bundle) -> int:
        return BYTES_PER_POSITION * (self.alignment(bundle).length or 0)

    def sizes(self, rows: Alignment) -> list[Size]:
        return [Size(rows.length)]

    def selections(self, rows: Alignment, length: int) -> list[Selection]:
        return [Selection(permutation(length, self.seed))]
