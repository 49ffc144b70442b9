"""The batch executor: any rows of several arrays, read ahead, a window at a time and in ascending order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice, pairwise, starmap
from typing import NamedTuple, TypeVar

import numpy as np

from tensorprep.backend import blocks
from tensorprep.engine.executors.row_readers import RowReader, Take, Window
from tensorprep.engine.runtime.context import budget, ordered_map, runtime
from tensorprep.model.source import Positions, Source, Span, positions_to_array

T = TypeVar("T")
Order = Callable[[int, int], Positions]
"""Gives the rows at a span of places."""
_MOST_READ_BYTES = 16 << 20
"""Reading more at once is no quicker, unless one window is larger."""
_BYTES_PER_PLACE = 64
_WINDOWS_HELD = 4
"""The one in use, the last or the next, and one that is being read, in its blocks and joined."""
_TASK_BYTES = 4 << 20
_MOST_BATCHES_PER_TASK = 32


class _Share(NamedTuple):
    """Those rows of a batch that were read together."""

    batch: int
    rows: Positions
    span: slice
    """Where they are in their window."""
    takes: Sequence[Take]


def read_batches(
    readers: Mapping[str, RowReader],
    order: Order,
    spans: Iterable[Span],
    window: int,
    finish: Callable[[Source], T],
    check: Callable[[], None],
) -> Iterator[dict[str, T]]:
    """Yield `finish` of each array's rows for each span of places. `check` is called after each read.

    The spans ascend and are not empty. The rows of `window` places are read together, if they fit the budget.
    """
    stored = [part for reader in readers.values() for part in reader.stored]

    def read(pieces: list[tuple[int, Span]]) -> list[_Share]:
        rows = [order(*span) for _, span in pieces]
        together = Window(_join_rows(rows))
        try:
            takes = [each.read(together) for each in stored]
        finally:
            check()
        slices = starmap(slice, pairwise(np.cumsum([0, *map(len, rows)]).tolist()))
        return [_Share(batch, own, span, takes) for (batch, _), own, span in zip(pieces, rows, slices, strict=True)]

    def assemble(shares: list[_Share]) -> dict[str, T]:
        rows = np.concatenate([positions_to_array(share.rows) for share in shares])
        joined = (blocks.join([share.takes[number](share.span) for share in shares]) for number in range(len(stored)))
        return {key: finish(reader.finish(joined, rows)) for key, reader in readers.items()}

    def assemble_some(task: list[list[_Share]]) -> list[dict[str, T]]:
        try:
            return list(map(assemble, task))
        finally:
            if any(each.is_wide for each in stored):  # the others were read with their window
                check()

    spans = iter(spans)
    first = list(islice(spans, 1))
    if not first:
        return
    size = first[0][1] - first[0][0]
    stored_bytes = sum(each.row_bytes for each in stored) + _BYTES_PER_PLACE
    is_mixed = not isinstance(order(*first[0]), range)
    held_bytes = stored_bytes - sum(each.row_bytes for each in stored if each.is_wide)
    places = _places_per_read(window if is_mixed else size, stored_bytes, held_bytes)
    reads = _plan_reads(chain(first, spans), places)
    done = ordered_map(read, reads, serial=True) if all(each.is_on_host for each in stored) else map(read, reads)
    batches = (list(shares) for _, shares in groupby(chain.from_iterable(done), lambda share: share.batch))
    batch_bytes = size * (sum(each.row_bytes for each in readers.values()) + _BYTES_PER_PLACE)
    yield from _map_batches(assemble_some, batches, batch_bytes, budget().free - _WINDOWS_HELD * places * held_bytes)
    for reader in readers.values():
        reader.end_pass()


def _map_batches(
    assemble: Callable[[list[list[_Share]]], list[T]], batches: Iterator[list[_Share]], batch_bytes: float, room: float
) -> Iterator[T]:
    """Make the batches on threads, several small ones in a task, and as far ahead as there is room for."""
    count = max(1, min(_MOST_BATCHES_PER_TASK, int(min(_TASK_BYTES, room / 8) / batch_bytes)))
    tasks = iter(lambda: list(islice(batches, count)), [])
    lead = int(room / (count * batch_bytes)) - 2  # the loop still has one batch while it is given the next
    is_threaded = lead > 0 and not runtime().device.gpu
    for made in runtime().pool.map(assemble, tasks, lead=lead) if is_threaded else map(assemble, tasks):
        made.reverse()
        while made:
            yield made.pop()


def _places_per_read(window: int, stored_bytes: float, held_bytes: float) -> int:
    """Return a multiple of the window, or as much of one as there is room for, in the budget or the system's cache."""
    room = max(1, int(budget().free / max(stored_bytes, 1.5 * _WINDOWS_HELD * held_bytes)))
    if room < window:
        return -(-window // -(-window // room))
    return window * max(1, min(room, int(_MOST_READ_BYTES / stored_bytes)) // window)


def _plan_reads(spans: Iterable[Span], size: int) -> Iterator[list[tuple[int, Span]]]:
    """Yield, for each `size` places, the batches that lie in them, with their spans there."""
    pieces = (
        (batch, (max(start, first), min(stop, first + size)))
        for batch, (start, stop) in enumerate(spans)
        for first in range(start - start % size, stop, size)
    )
    return (list(group) for _, group in groupby(pieces, lambda piece: piece[1][0] // size))


def _join_rows(pieces: Sequence[Positions]) -> Positions:
    count, first = sum(map(len, pieces)), int(pieces[0][0])
    if all(isinstance(each, range) and each.step == 1 for each in pieces) and pieces[-1][-1] == first + count - 1:
        return range(first, first + count)
    return np.concatenate(list(map(positions_to_array, pieces)))
