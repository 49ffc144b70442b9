"""Cutting a stream anew, and pairing streams. `Cursor` does the cutting, and the functions say where."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat, tee
from typing import Any, Generic, Self, TypeVar

import numpy as np

from tensorprep.backend import blocks
from tensorprep.model.source import Source, Span
from tensorprep.model.tensors import Array, Block, Dense

Rows = TypeVar("Rows")
"""An array, a block, or a tuple of equally long arrays."""


class Cursor(Generic[Rows]):
    """Gives any ascending spans of a stream's rows. Only a span that lies in several of its pieces is copied."""

    def __init__(self, pieces: Iterable[tuple[int, Rows]]) -> None:
        """Each piece comes with the number of its first row. Rows that nobody asks for may be left out."""
        self._pieces = iter(pieces)
        self._held: deque[tuple[int, int, Rows]] = deque()

    @classmethod
    def over(cls, stream: Iterable[Rows]) -> Self:
        """Return a cursor over consecutive pieces."""
        return cls(_numbered(stream))

    def piece_end(self, row: int) -> int:
        """Return where the piece that holds `row` ends, or `row` itself if the stream has ended before."""
        self._hold(row, row + 1)
        return next((end for _, end, _ in self._held), row)

    def read(self, start: int, stop: int) -> Rows:
        """Return rows `start:stop`, or as many as there are, which must be one at least."""
        self._hold(start, stop)
        touched = [(first, end, piece) for first, end, piece in self._held if first < stop]
        return _join([_cut(piece, max(start - first, 0), min(stop, end) - first) for first, end, piece in touched])

    def finish(self) -> None:
        """Let a stream whose rows have all been read run to its end, where it makes its checks and notes."""
        next(self._pieces, None)

    def _hold(self, start: int, stop: int) -> None:
        while self._held and self._held[0][1] <= start:
            self._held.popleft()
        if self._held and self._held[-1][1] >= stop:
            return
        for first, piece in self._pieces:
            end = first + _length(piece)
            if end > max(first, start):
                self._held.append((first, end, piece))
                if end >= stop:
                    return


def cut_spans(pieces: Iterable[tuple[int, Array]], wanted: Iterable[Span], nothing: Array) -> Iterator[Array]:
    """Yield the rows of each span, out of a `Cursor`'s pieces. `nothing` answers an empty span."""
    cursor = Cursor(pieces)
    for start, stop in wanted:
        rows = cursor.read(start, stop) if stop > start else nothing
        assert len(rows) == stop - start, "the stream ended early"
        yield rows
    cursor.finish()


def rechunk(stream: Iterable[Rows], sizes: int | Iterable[int]) -> Iterator[Rows]:
    """Yield the rows in chunks of exactly this size, or of each of these in turn, but for the last chunk.

    What a writer encodes from them then does not depend on the block size.
    """
    cursor, start = Cursor.over(stream), 0
    for size in repeat(sizes) if isinstance(sizes, int) else sizes:
        if cursor.piece_end(start) == start:
            return
        yield cursor.read(start, start + size)
        start += size


def read_spans(source: Source, wanted: Iterable[Span]) -> Iterator[Array]:
    """Yield the rows of each span of a dense source. Spans ascend and may overlap."""
    if read := source.span_reader():
        return read(wanted)
    pieces = _numbered(block.data for block in source.blocks())
    return cut_spans(pieces, wanted, np.zeros((0, *source.shape[1:]), source.spec.dtype))


def zip_rows(sources: Sequence[Source], spans: Iterable[Span] | None = None) -> Iterator[tuple[Span, list[Block]]]:
    """Yield spans of equally long sources, each with its block of every source.

    Dense sources may be given the spans. Otherwise a span ends wherever any source's block does, so nothing is copied.
    """
    if spans is None:
        cursors, start = [Cursor.over(source.blocks()) for source in sources], 0
        while (stop := min(cursor.piece_end(start) for cursor in cursors)) > start:
            yield (start, stop), [cursor.read(start, stop) for cursor in cursors]
            start = stop
        return
    own, *copies = tee(spans, len(sources) + 1)
    for span, *arrays in zip(own, *map(read_spans, sources, copies), strict=True):
        yield span, list(map(Dense, arrays))


def _numbered(stream: Iterable[Rows]) -> Iterator[tuple[int, Rows]]:
    start = 0
    for piece in stream:
        yield start, piece
        start += _length(piece)


def _length(rows: Any) -> int:
    if isinstance(rows, Block):
        return blocks.length(rows)
    return len(rows[0]) if isinstance(rows, tuple) else len(rows)


def _cut(rows: Any, start: int, stop: int) -> Any:
    if isinstance(rows, Block):
        return blocks.cut(rows, start, stop)
    return tuple(column[start:stop] for column in rows) if isinstance(rows, tuple) else rows[start:stop]


def _join(pieces: list[Any]) -> Any:
    if isinstance(pieces[0], Block):
        return blocks.join(pieces)
    if isinstance(pieces[0], tuple):
        return tuple(map(blocks.concatenate, zip(*pieces, strict=True)))
    return blocks.concatenate(pieces)
