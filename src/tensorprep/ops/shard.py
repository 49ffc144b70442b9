"""`shard`."""

from __future__ import annotations

from tensorprep.ops.base.alignment import Alignment
from tensorprep.ops.base.kinds import COUNT
from tensorprep.ops.base.op import param
from tensorprep.ops.base.selection_op import Selection, SelectionOp, Size, require_few_parts


class Shard(SelectionOp):
    """Cut the rows of every array into consecutive pieces.

    Outputs name them by {i} or {shard}, from 0.
    """

    name = "shard"
    group = "Rows"
    example = "images.npz --count 4 -o 'out/shard-{i:02d}.npz'"
    labels = ("i", "shard")

    count: int | None = param(COUNT, "How many shards. Their lengths differ by at most one.", None, main=True)
    size: int | None = param(COUNT, "Rows in each shard. The last may have fewer.", None)

    def validate(self) -> None:
        self.exactly_one("count", "size")

    def sizes(self, rows: Alignment) -> list[Size]:
        if rows.length is None:
            return [Size(None, {"i": i, "shard": i}) for i in sorted({0, (self.count or 2) - 1})]
        count = self._count(rows.length)
        return [Size(len(self._rows(i, rows.length)), {"i": i, "shard": i}) for i in sorted({0, count - 1}) if count]

    def selections(self, rows: Alignment, length: int) -> list[Selection]:
        return [Selection(self._rows(i, length), {"i": i, "shard": i}) for i in range(self._count(length))]

    def _count(self, length: int) -> int:
        return require_few_parts(self.count or -(-length // (self.size or 1)))

    def _rows(self, i: int, length: int) -> range:
        if self.size:
            return range(length)[i * self.size : (i + 1) * self.size]
        each, longer = divmod(length, self._count(length))
        return range(i * each + min(i, longer), (i + 1) * each + min(i + 1, longer))
