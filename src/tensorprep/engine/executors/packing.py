"""The packing executor: lists of tokens into rows of one size, on the host.

Where each token goes follows from the lengths of the documents alone. So a `Packing` is made from those, and then
arranges any vector that runs over the tokens.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np

from tensorprep.backend.packing import append_to_segments, fit_best
from tensorprep.backend.segments import gather_segments, offsets_from_counts, repeat_segments
from tensorprep.backend.sorting import stable_order
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import Streamed, host_blocks, map_blocks
from tensorprep.engine.sources.cursor import Cursor
from tensorprep.engine.sources.long_lists import cut_lists
from tensorprep.engine.sources.long_rows import Reshaped
from tensorprep.engine.sources.parts import list_elements
from tensorprep.engine.sources.streams import balanced_cuts, block_spans
from tensorprep.model.errors import FileError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Dense, Ragged

POSITION = np.dtype(np.int32)
_WINDOW_TOKENS, _WINDOW_ROWS, _WINDOW_PIECES = 1 << 21, 1 << 8, 1 << 17
"""These decide the result of best-fit, so they must not follow the budget."""


def window_tokens(size: int) -> int:
    """Return the most tokens that best-fit arranges at a time."""
    return max(_WINDOW_TOKENS, _WINDOW_ROWS * size)


def join_documents(lists: Source, count: int, end: Array | None) -> Source:
    """Return the `count` tokens of the lists as one vector, with `end` after each list."""
    if end is None:
        return list_elements(lists, count)
    spec, is_last = lists.spec.with_layout("dense", (count + lists.shape[0],)), None
    if spans := lists.long_lists():
        lists, owners = cut_lists(spans, budget().block_items)
        is_last = np.diff(owners, append=-1) != 0

    def append_ends(block: Block, start: int) -> Block:
        assert isinstance(block, Ragged)
        (rows,) = block.shape
        chosen = np.ones(rows, bool) if is_last is None else is_last[start : start + rows]
        return Dense(append_to_segments(block.data, block.indptr, end, chosen))

    return Streamed(spec, lambda: map_blocks(lists, append_ends))


class Packing(ABC):
    """Where the tokens of some documents go, in `rows` of `size`."""

    rows: int

    def __init__(self, lengths: Source, tokens: int, size: int) -> None:
        """The `lengths` add up to `tokens`."""
        self._lengths, self.tokens, self.size = lengths, tokens, size

    @property
    def padding(self) -> int:
        return self.rows * self.size - self.tokens

    def arrange(self, tokens: Source, fill: Array | None) -> Source:
        """Return the rows of a vector that has a value for each token. Only `padding` needs a `fill`."""
        fill = np.zeros((), tokens.spec.dtype) if fill is None else fill
        return self._to_rows(tokens.spec, lambda: self._arrange(_counted(tokens), fill))

    def positions(self) -> Source:
        """Return rows that count from 0 in each piece of a document, and in each run of padding."""
        return self._to_rows(Spec("dense", (), POSITION), lambda: (each.astype(POSITION) for each in self._positions()))

    def _to_rows(self, spec: Spec, produce: Callable[[], Iterator[Array]]) -> Source:
        flat = spec.with_layout("dense", (self.rows * self.size,)).replace(categories=None)
        return Reshaped(Streamed(flat, lambda: map(Dense, produce())), (self.rows, self.size))

    @abstractmethod
    def _arrange(self, tokens: Iterator[Array], fill: Array) -> Iterator[Array]:
        """Yield the values of the rows, end to end."""

    @abstractmethod
    def _positions(self) -> Iterator[Array]:
        """Yield the positions, likewise."""


class Wrap(Packing):
    """The documents end to end, cut wherever a row is full. Only `positions` reads the lengths."""

    def __init__(self, lengths: Source, tokens: int, size: int) -> None:
        super().__init__(lengths, tokens, size)
        self.rows = -(-tokens // size)

    def _arrange(self, tokens: Iterator[Array], fill: Array) -> Iterator[Array]:
        yield from tokens
        for start, stop in block_spans(self.padding, budget().block_items):
            yield np.full(stop - start, fill)

    def _positions(self) -> Iterator[Array]:
        done = 0
        for lengths in self._lengths.blocks():
            for _, places in _count_up(lengths.data):
                yield np.minimum(places, np.arange(done, done + len(places)) % self.size)
                done += len(places)
        yield from (places for _, places in _count_up(np.array([self.padding])))


class BestFit(Packing):
    """Best-fit decreasing, in windows of consecutive pieces. A document is cut only if it is longer than a row."""

    def __init__(self, lengths: Source, tokens: int, size: int) -> None:
        super().__init__(lengths, tokens, size)
        self._spool = Spool()
        self._windows: list[tuple[int, Array, Array]] = []
        """Each window's number of tokens, and the starts and lengths of the spans that make up its rows."""
        self.rows = 0
        for pieces in _split_windows(self._cut_pieces(), window_tokens(size)):
            starts, lengths_in_rows = _fit_window(pieces, size)
            self._windows.append((int(pieces.sum()), self._spool.store(starts), self._spool.store(lengths_in_rows)))
            self.rows += int(lengths_in_rows.sum()) // size

    def _cut_pieces(self) -> Iterator[Array]:
        for block in self._lengths.blocks():
            for documents, places in _count_up(-(-block.data // self.size)):
                yield np.minimum(self.size, block.data[documents] - places * self.size)

    def _arrange(self, tokens: Iterator[Array], fill: Array) -> Iterator[Array]:
        cursor, done, items = Cursor.over(tokens), 0, budget().block_items
        held = np.empty(max((count for count, _, _ in self._windows), default=0) + self.size, fill.dtype)
        for count, stored_starts, stored_lengths in self._windows:
            for start, stop in block_spans(count, items):
                held[start:stop] = cursor.read(done + start, done + stop)
            held[count : count + self.size], done = fill, done + count
            starts, offsets = stored_starts[:], offsets_from_counts(stored_lengths[:])
            for first, last in pairwise(balanced_cuts(offsets, items)):
                yield gather_segments(held, starts[first:last], offsets[first : last + 1] - offsets[first])
        cursor.finish()

    def _positions(self) -> Iterator[Array]:
        return (places for _, _, lengths in self._windows for _, places in _count_up(lengths[:]))


def _counted(tokens: Source) -> Iterator[Array]:
    """Yield the values, whose number was taken on trust from a file's metadata."""
    count = 0
    for block in host_blocks(tokens):
        count += len(block.data)
        yield block.data
    if count != tokens.shape[0]:
        raise FileError(f"there are {count:,} tokens, and the file's metadata gives {tokens.shape[0]:,}.")


def _count_up(counts: Array) -> Iterator[tuple[Array, Array]]:
    """Yield blocks of all the pairs `(i, j)` with `j < counts[i]`, in order."""
    offsets = offsets_from_counts(counts)
    for start, stop in block_spans(int(offsets[-1]), budget().cache_items):
        first, last = offsets.searchsorted((start, stop - 1), side="right")
        owners = repeat_segments(
            np.arange(first - 1, last), np.clip(offsets[first - 1 : last + 1], start, stop) - start
        )
        yield owners, np.arange(start, stop) - offsets[owners]


def _split_windows(pieces: Iterable[Array], most_tokens: int) -> Iterator[Array]:
    cursor, start = Cursor.over(pieces), 0
    while cursor.piece_end(start) > start:
        ahead = cursor.read(start, start + _WINDOW_PIECES)
        count = int(np.cumsum(ahead).searchsorted(most_tokens, side="right"))
        yield ahead[:count]
        start += count


def _fit_window(pieces: Array, size: int) -> tuple[Array, Array]:
    """Return the starts and lengths of the spans that fill the rows. Those of padding start after the last token."""
    longest_first = stable_order(size - pieces)
    rows = np.empty_like(pieces)
    rows[longest_first] = fit_best(pieces[longest_first], size)
    # Rows go by their first pieces, or each window would run from its long documents to its short ones.
    _, firsts = np.unique(rows, return_index=True)
    room = np.full(len(firsts), size)
    np.subtract.at(room, rows, pieces)
    order, offsets = stable_order(np.append(firsts[rows], firsts)), offsets_from_counts(pieces)
    return np.append(offsets[:-1], np.full(len(firsts), offsets[-1]))[order], np.append(pieces, room)[order]
