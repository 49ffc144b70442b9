"""What `from-parts` and `from-edges` share: reading coordinates out of dense arrays."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tensorprep.backend.casting import to_index_array
from tensorprep.engine.executors.indexing import index, split_coordinate_matrix
from tensorprep.engine.sources.basic import from_array, host_blocks
from tensorprep.engine.sources.streams import with_offsets
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import PartialShape, Spec, may_match
from tensorprep.model.variable import Dims
from tensorprep.model.wording import format_shape
from tensorprep.ops.base.kinds import choice
from tensorprep.ops.base.op import Op, param


class FromCoordinates(Op):
    entries: str | None = param(
        choice("rows", "columns"), "Whether each entry is a row or a column of a square index.", None
    )

    def entry_axis(self, spec: Spec, ranks: tuple[int, ...], count: int | None) -> int:
        """Return the axis of a coordinate matrix that runs over `count` entries of an array of one of `ranks`."""
        if not spec.dense or spec.rank != 2:
            raise UsageError(f"the coordinates must be a dense matrix, not {spec}.")
        axes = [0, 1] if self.entries is None else [("rows", "columns").index(self.entries)]
        fitting = [
            axis
            for axis in axes
            if spec.shape[1 - axis] in ranks and (count is None or spec.shape[axis] in (count, None))
        ]
        if not fitting:
            each = f"{ranks[0]} coordinates" if len(ranks) < 3 else "the coordinates"
            raise UsageError(
                f"the shape {format_shape(spec.shape)} does not give {each} for each of {count or 'the'} entries."
            )
        if len(fitting) > 1:
            raise UsageError(
                f"an index of shape {format_shape(spec.shape)} reads both ways.", hint="Add --entries rows or columns."
            )
        return fitting[0]


def coordinate_streams(matrix: Source, entry_axis: int) -> list[Source]:
    """Return the coordinates on each axis as a source of their own."""
    if entry_axis:
        return split_coordinate_matrix(matrix, "the index")
    return [index(matrix, (slice(None), column)) for column in range(matrix.shape[1])]


def infer_size(ids: Source, what: str) -> int:
    """Return one more than the largest id."""
    if ids.id_count is not None:
        return ids.id_count
    checked = (to_index_array(block.data, what, start) for start, block in with_offsets(host_blocks(ids)))
    return max((max(int(values.max()), 0) + 1 for values in checked if values.size), default=0)


def ones(count: int) -> Source:
    """Return float32 ones, the default values, which take no memory."""
    return from_array(np.broadcast_to(np.float32(1), count))


def labels_that_fit(bundle: Bundle, labels: Iterable[str | None], shape: PartialShape) -> Dims:
    """Return the labels for the axes of `shape`, with None for each whose axis in the bundle has another length."""
    lengths = bundle.sizes
    pairs = zip(labels, shape, strict=False)
    return tuple(
        label if label and label in lengths and may_match((lengths[label],), (size,)) else None for label, size in pairs
    )
