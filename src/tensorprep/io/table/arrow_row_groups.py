"""Reads the wanted rows of one column, with its row groups decoded on all threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorprep.backend import blocks
from tensorprep.engine.runtime.context import budget, note_each, ordered_map
from tensorprep.engine.sources.positions import count_below, positions_in_range
from tensorprep.engine.sources.streams import look_ahead, merge_small_blocks, split_block, with_offsets
from tensorprep.io.table.arrow_cells import ColumnCells, ColumnChunk, task_items
from tensorprep.model.dtypes import is_float, value_dtype
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Access, Bounds, Positions, Source, positions_to_array
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Block, Dense

_TASK_ITEMS = 1 << 18
"""Row groups share a task up to this many values."""
_GROUP_ITEMS = 1 << 10
"""The values that take as long to decode as a row group takes to open."""
_TINY_ITEMS = 1 << 11
_GAP_ITEMS = 1 << 16
"""Passing over fewer values than this saves no time."""
_LOOK_AHEAD = 1 << 10

_Batches = Iterator[tuple[Block, Positions]]
"""Decoded blocks, each with the rows that are wanted of it."""


class _Decoded(NamedTuple):
    blocks: list[Block]
    rest: _Batches | None


class RowGroups(Source):
    """A column, of which only the row groups that hold wanted rows are read."""

    def __init__(
        self,
        spec: Spec,
        subject: str,
        cells: ColumnCells,
        read: Callable[[ColumnChunk], Iterator[Block]],
        notes: tuple[str, ...] = (),
        *,
        as_stored: bool = False,
    ) -> None:
        """The notes are given when the column is read, as they matter only then.

        With `as_stored`, `read` neither fills nor converts the values, so the footers' statistics hold for them.
        """
        self.spec, self._subject, self._cells, self._read, self._notes = spec, subject, cells, read, notes
        self.cost, self._as_stored = cells.cost, as_stored

    def bounds(self) -> Bounds | None:
        if not self._as_stored or self.spec.rank != 1 or not self.spec.dense or not self._cells.chunks:
            return None
        chunks, dtype = self._cells.chunks, value_dtype(self.spec.dtype)
        found = [chunk.read_extremes(self._cells.type) for chunk in chunks]
        stored = np.array([each or (0, 0) for each in found], np.float64 if is_float(dtype) else np.int64)
        least, greatest = stored.astype(dtype).T  # unsigned integers are stored as signed ones of the same bits
        known = np.array(list(map(bool, found))) & (least <= greatest)  # which NaN and NaT are not
        return Bounds(np.array([chunk.rows for chunk in chunks]), least, greatest, known)

    def blocks(self) -> Iterator[Block]:
        return self.blocks_at(range(self.shape[0]))

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        if 0 in self.shape[1:]:
            yield Dense(np.zeros((len(positions), *self.shape[1:]), self.spec.dtype))
            return
        for text in self._notes:
            note_each(text, self._subject)
        wanted = self._find_chunks(positions)
        if self.cost.is_remote:
            wanted = look_ahead(wanted, _fetch_ahead)
        tasks = (self._read_chunks(chunks, positions) for chunks in _plan_tasks(wanted))
        # Tiny row groups take their time in Python, where threads only wait for one another.
        are_tiny = (self.spec.stored_count or self.shape[0]) < _TINY_ITEMS * len(self._cells.chunks)
        for first, rest in (map if are_tiny else ordered_map)(_decode_some, tasks):
            yield from first
            if rest:
                yield from _decode_in_turn(rest)

    def _find_chunks(self, positions: Positions) -> Iterator[ColumnChunk]:
        done = 0
        while done < len(positions):
            chunk = self._cells.find_chunk(int(positions[done]))
            if chunk.part.cost.access is Access.RANDOM:
                chunk = _narrow(chunk, positions, done)
            yield chunk
            done = count_below(positions, chunk.start + chunk.rows)

    def _read_chunks(self, chunks: Iterable[ColumnChunk], positions: Positions) -> _Batches:
        with value_errors(self._subject):
            for chunk in chunks:
                end = chunk.start + chunk.rows
                for offset, block in with_offsets(self._read(chunk)):
                    start = chunk.start + offset
                    stop = start + blocks.length(block)
                    yield block, positions_in_range(positions, start, stop)
                    if stop < end and count_below(positions, stop) == count_below(positions, end):
                        break


def _fetch_ahead(chunk: ColumnChunk) -> None:
    if chunk.leaf and chunk.part.cost.is_remote:
        chunk.part.fetch_ahead(chunk.leaf, chunk.group, range(chunk.skipped, chunk.skipped + chunk.rows))


def _narrow(chunk: ColumnChunk, positions: Positions, done: int) -> ColumnChunk:
    """Return the chunk's rows from the next that is wanted, up to a wide gap or as many as a task holds."""
    start, items = int(positions[done]), chunk.estimate_items()
    stop = min(chunk.start + chunk.rows, start + max(1, chunk.rows * task_items() // items))
    end = count_below(positions, stop)
    ahead = positions_to_array(positions[done : min(end, done + _LOOK_AHEAD)])
    gaps = np.flatnonzero(np.diff(ahead) > 1 + chunk.rows * _GAP_ITEMS // items)
    return chunk.cut(start, int(ahead[gaps[0]] if len(gaps) else positions[end - 1]) + 1)


def _plan_tasks(chunks: Iterable[ColumnChunk]) -> Iterator[list[ColumnChunk]]:
    """Group small neighbours. Those too large for a task are grouped as well, so that only one is open at a time."""
    most = task_items()
    task: list[ColumnChunk] = []
    total, was_large = 0, False
    for chunk in chunks:
        items = chunk.estimate_items()
        is_large, total = items > most, total + max(items, _GROUP_ITEMS)
        if task and total > min(most, _TASK_ITEMS) and not (is_large and was_large):
            yield task
            task, total = [], max(items, _GROUP_ITEMS)
        task.append(chunk)
        was_large = is_large
    if task:
        yield task


def _decode_some(batches: _Batches) -> _Decoded:
    """Select from as many batches as a task may hold. A selection can be a view, so a batch counts in full."""
    selected: list[Block] = []
    room, rest = task_items(), None
    for block, wanted in batches:
        if len(wanted):
            selected += split_block(blocks.take(block, wanted), budget().block_items)
            room -= blocks.weight(block)
        if room < 0:
            rest = batches
            break
    return _Decoded(list(merge_small_blocks(selected, budget().cache_items)), rest)


def _decode_in_turn(batches: _Batches) -> Iterator[Block]:
    """A row group can only be decoded from its start, so this takes one thread, just ahead of the consumer."""
    for some, rest in ordered_map(_decode_some, repeat(batches), serial=True):
        yield from some
        if rest is None:
            return


@contextmanager
def value_errors(subject: str) -> Iterator[None]:
    """Name the column in errors about its values. Those about the file already name their part."""
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(f"{subject} cannot be converted: {error}.", hint="Give it another type with --types.") from None
    except (DataError, UsageError) as error:
        error.context.insert(0, subject)
        raise
