"""Streams a table's columns as Arrow's cells, in batches whose sizes depend only on the values."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorprep.backend import blocks
from tensorprep.backend.arrays import to_host
from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.executors.entries import to_coo
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import host_blocks
from tensorprep.engine.sources.cache import cache_unless_random_access
from tensorprep.engine.sources.text import Utf8Column, to_byte_rows
from tensorprep.io.table.arrow import Cells, from_lists, from_numpy, from_utf8, with_nulls
from tensorprep.model.dtypes import TEXT, VALUE, DType, is_masked, is_str_or_bytes, is_temporal, is_timedelta
from tensorprep.model.errors import DataError, error_context
from tensorprep.model.missing import null_mask
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Coo, Ragged
from tensorprep.model.text import to_text

BATCH_BYTES = 2 << 20
_COLUMN_BYTES = 512
"""A batch has this much at least for each column, since each costs time however few rows it has."""
_FIRST_BATCH_ROWS = 64
_LAST_ASCII = 0x7F
_MAX_STREAMS = 16
"""Each column that is streamed holds a block and its reader's buffers, so more than these go through the spool."""
_STREAM_BYTES_PER_ITEM = 128
"""A budget with this much for each value of a block, in each column, has room for more streams."""
_ARROW_UNITS = {"Y": "D", "M": "D", "W": "D", "h": "s", "m": "s"} | {
    unit: unit for unit in ("D", "s", "ms", "us", "ns")
}


class Batch(NamedTuple):
    rows: int
    columns: list[Cells]
    """The cells of each column. Those of a matrix are flattened."""
    nbytes: int
    """About the memory that writing it takes. Narrow values count as 8 bytes."""


def read_batches(sources: Sequence[tuple[str, Source]], batch_bytes: int = BATCH_BYTES) -> Iterator[Batch]:
    """Yield the rows of these named arrays. A sparse one gives its entries: a column for each axis, and the values."""
    row_bytes = max(1, sum(_estimate_row_bytes(source.spec) for _, source in sources))
    batch_bytes = max(batch_bytes, _COLUMN_BYTES * len(sources))
    most = max(1, min(_FIRST_BATCH_ROWS, batch_bytes // row_bytes))
    all_stream = len(sources) <= max(_MAX_STREAMS, budget().total // (_STREAM_BYTES_PER_ITEM * budget().block_items))
    readers = [_ColumnReader(name, source, None if all_stream else lambda: most) for name, source in sources]
    while rows := min([reader.count_rows(most) for reader in readers]):
        columns = [cells for reader in readers for cells in reader.read(rows)]
        nbytes = max(sum(cells.nbytes for cells in columns), rows * row_bytes)
        most = max(1, min(4 * rows, rows * batch_bytes // nbytes))  # only the last batch can tell how long text is
        yield Batch(rows, columns, nbytes)
    assert not any(reader.count_rows(1) for reader in readers), "a table's columns are equally long"


def _estimate_row_bytes(spec: Spec) -> int:
    value_bytes = max(8, spec.itemsize)
    return 8 * spec.rank + value_bytes if spec.sparse else math.prod(spec.sizes[1:]) * value_bytes


class _ColumnReader:
    """Reads one array a few rows at a time."""

    def __init__(self, name: str, source: Source, spooled_rows: Callable[[], int] | None) -> None:
        """With `spooled_rows`, the array goes to the spool, and only that many of its rows are held at a time."""
        self._name, self._nullable, self._is_text = name, source.spec.nullable, source.spec.dtype == TEXT
        self._is_text &= source.spec.dense and source.spec.rank == 1
        if isinstance(source, Utf8Column):
            source = source.byte_rows
        if source.spec.sparse:
            stream = host_blocks(to_coo(source))
        else:
            stream = _read_spooled(source, spooled_rows) if spooled_rows else host_blocks(source)
        if self._is_text and source.spec.dense:  # as bytes, so that the lengths limit a batch
            stream = (to_byte_rows(Utf8.from_text(block.data)) for block in stream)
        self._stream = filter(blocks.length, stream)
        self._held: deque[Block] = deque()

    def count_rows(self, most: int) -> int:
        """Return how many rows the next batch can have: fewer than `most` at the end, or where lists are long."""
        rows, room = 0, BATCH_BYTES
        for block in chain(list(self._held), self._read_ahead()):
            length = min(blocks.length(block), most - rows)
            if isinstance(block, Ragged):
                most_values, values = room // block.data.itemsize, int(block.indptr[length])
                if values > most_values:
                    return max(1, rows + int(block.indptr.searchsorted(most_values, side="right")) - 1)
                room -= values * block.data.itemsize
            rows += length
            if rows == most:
                break
        return rows

    def _read_ahead(self) -> Iterator[Block]:
        for block in self._stream:
            self._held.append(block)
            yield block

    def read(self, rows: int) -> list[Cells]:
        """Return the cells of the next rows, which `count_rows` has counted."""
        pieces = []
        while rows:
            block = self._held.popleft()
            if (length := blocks.length(block)) > rows:
                self._held.appendleft(blocks.cut(block, rows, length))
                block = blocks.cut(block, 0, rows)
            pieces.append(block)
            rows -= blocks.length(block)
        with error_context(f"'{self._name}'"):
            return self._to_cells(blocks.join(pieces))

    def _to_cells(self, block: Block) -> list[Cells]:
        if isinstance(block, Ragged) and self._is_text:
            return [_to_strings(Utf8(block.indptr, block.data))]
        values = to_cells(block.data, nullable=self._nullable)
        if isinstance(block, Coo):
            return [*(from_numpy(coord.astype(np.int64)) for coord in block.coords), values]
        return [from_lists(block.indptr, values, block.valid) if isinstance(block, Ragged) else values]


def _read_spooled(source: Source, count_rows: Callable[[], int]) -> Iterator[Block]:
    source, remaining = cache_unless_random_access(source), range(source.shape[0])
    while remaining:
        positions, remaining = remaining[: count_rows()], remaining[count_rows() :]
        for block in source.blocks_at(positions):
            yield block.map_arrays(to_host)


def has_arrow_unit(dtype: DType) -> bool:
    """Return whether dates or durations can be given one of Arrow's units."""
    unit = np.datetime_data(dtype)[0]
    return unit in _ARROW_UNITS and not (is_timedelta(dtype) and unit in "YM")


def to_cells(values: Array, *, nullable: bool = False) -> Cells:
    """Return the values, flattened, in Arrow's nearest type. Gaps are null, but NaN only among `nullable` floats."""
    values = values.ravel()
    if is_str_or_bytes(values.dtype):
        return _to_strings(Utf8.from_text(to_text(values)))
    if is_masked(values.dtype):
        return with_nulls(from_numpy(values[VALUE]), null_mask(values))
    if not is_temporal(values.dtype):
        return with_nulls(from_numpy(values), null_mask(values)) if nullable else from_numpy(values)
    unit = _ARROW_UNITS[np.datetime_data(values.dtype)[0]]
    if unit != "D" or is_timedelta(values.dtype):
        return with_nulls(
            from_numpy(values.astype(f"{values.dtype.char}8[{unit.replace('D', 's')}]")), np.isnat(values)
        )
    days = with_nulls(from_numpy(values.astype("datetime64[D]").view(np.int64)), np.isnat(values))
    try:
        return days.cast(pa.int32()).cast(pa.date32())
    except pa.ArrowInvalid:
        raise DataError("a date is too far from 1970 for a table.", hint="Write .npz instead.") from None


def _to_strings(text: Utf8) -> Cells:
    cells = from_utf8(text, nullable=True)
    try:
        cells.validate(full=text.data.max(initial=0) > _LAST_ASCII)
    except pa.ArrowInvalid:
        raise DataError("its text is not all UTF-8, as a table's must be.", hint="Write .npz or .h5 instead.") from None
    return cells
