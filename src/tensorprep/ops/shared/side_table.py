"""The columns of a table that is held in memory, so that a stream can take any of its rows."""

from __future__ import annotations

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import to_host
from tensorprep.backend.utf8 import MISSING_BYTES, Utf8
from tensorprep.engine.executors.elementwise import convert_dtype
from tensorprep.engine.executors.layouts import layout_spec, to_layout
from tensorprep.engine.executors.select import select
from tensorprep.engine.joining import join, make_gaps, pad_with_zeros
from tensorprep.engine.matching import ABSENT
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import Mapped, load, load_values
from tensorprep.engine.sources.streams import has_long_rows
from tensorprep.engine.sources.text import Utf8Column, to_byte_rows, utf8_blocks
from tensorprep.model.dtypes import TEXT, nullable_dtype
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Block

_WHAT = "the table to join"
_INDEX_BYTES = 8


class RowTaker:
    """Takes the same rows from each column of a table. The row `ABSENT` gives gaps, or if sparse no entries."""

    def __init__(self, rows: Source, *, has_gaps: bool) -> None:
        self._rows, self._has_gaps = rows, has_gaps
        self._held_bytes = 0

    def take(self, column: Source, *, zeros: bool = False) -> Source:
        """With `zeros`, a dense column has those in place of gaps."""
        spec = self._plan(column.spec, zeros)
        if isinstance(self._rows, Planned):
            return Planned(spec)
        column = column.resolve()
        gap_row = column.shape[0]
        if spec.sparse:
            column = to_layout(column, spec.layout)
        if spec.dense and spec.rank == 1 and spec.dtype == TEXT:
            byte_rows = self._take_held(_load_text(column), Spec("list", spec.shape, np.dtype(np.uint8)), gap_row)
            return Utf8Column(byte_rows, nullable=spec.nullable).with_spec(categories=spec.categories)
        if self._has_gaps and (spec.sparse or zeros):
            column = pad_with_zeros(column, 0, 0, gap_row + 1)
        elif self._has_gaps:
            column = join([column, make_gaps(column.spec.with_size(0, 1))], [0], _WHAT)
        if spec.major is None or has_long_rows(spec):
            rows = load_values(self._rows, "the rows to join").astype(np.int64)
            return select(column, np.where(rows == ABSENT, gap_row, rows))
        return self._take_held(load(column, f"a column of {_WHAT}").map_arrays(to_host), spec, gap_row)

    def _plan(self, column: Spec, zeros: bool) -> Spec:
        if column.sparse:
            column = layout_spec(column, "csr" if column.rank == 2 else "coo").replace(canonical=column.rank == 2)
        elif self._has_gaps and column.dense and not zeros:
            make_gaps(column.replace(shape=(1,)))  # it refuses a type that has none
            column = column.replace(dtype=nullable_dtype(column.dtype), categories=column.categories, nullable=True)
        return column.with_size(0, self._rows.spec.shape[0])

    def _take_held(self, held: Block, spec: Spec, gap_row: int) -> Source:
        self._held_bytes += blocks.weight(held) * (held.data.itemsize + _INDEX_BYTES * spec.sparse)
        budget().require(self._held_bytes, _WHAT)

        def take_rows(block: Block, _: Positions) -> Block:
            rows = to_host(block.data)
            return blocks.take(held, np.where(rows == ABSENT, gap_row, rows) if self._has_gaps else rows)

        return Mapped(self._rows, spec, take_rows, growth=self._row_weight(held, spec))

    def _row_weight(self, held: Block, spec: Spec) -> float:
        """Return the values in a row of the result. Popular rows may be far longer than the table's average."""
        if spec.dense or not self._rows.shape[0]:
            return blocks.weight(held) / max(1, blocks.length(held))
        lengths = np.diff(blocks.weight_offsets(held))
        return 1 + sum(int(lengths[to_host(rows.data)].sum()) for rows in self._rows.blocks()) / self._rows.shape[0]


def _load_text(column: Source) -> Block:
    """Return the bytes of each text, with a gap after the last."""
    pieces, size = [], 0
    for text in utf8_blocks(convert_dtype(column, TEXT)):
        pieces.append(to_byte_rows(text))
        size += text.data.nbytes + text.offsets.nbytes
        budget().require(2 * size, f"a column of {_WHAT}")
    return blocks.join([*pieces, to_byte_rows(Utf8.from_items([MISSING_BYTES]))])
