"""Computes a source once, for those who will read it many times."""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections.abc import Iterator

from tensorprep.backend import blocks
from tensorprep.engine.runtime.context import budget, runtime
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import InMemory, Mapped, Uploaded
from tensorprep.engine.sources.stored import StoredSparse
from tensorprep.engine.sources.streams import has_long_rows, positions_in_range
from tensorprep.model.source import Access, Block, Positions, Source


class Cached(Source):
    """Fills on first use, in memory or on disk as the budget allows."""

    def __init__(self, source: Source) -> None:
        self.spec, self._source = source.spec, source
        self.access = Access.STREAM if source.spec.major is None else Access.RANDOM
        self._spool = Spool()
        self._kept: list[Block] = []
        self._starts: list[int] = []
        self._lock = threading.Lock()
        flat = source.flat() if has_long_rows(source.spec) else None
        self._flat = flat and Cached(flat)

    def fill(self) -> None:
        with self._lock:
            if self._starts:
                return
            kept, starts = [], [0]
            for block in self._source.blocks():
                if blocks.length(block):
                    kept.append(block.map_arrays(self._spool.store))
                    starts.append(starts[-1] + blocks.length(block))
            self._kept, self._starts = kept, starts

    def blocks(self) -> Iterator[Block]:
        self.fill()
        return (blocks.cut(kept, 0, blocks.length(kept)) for kept in self._kept)

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        self.fill()
        done = 0
        while done < len(positions):
            number = bisect_right(self._starts, positions[done]) - 1
            start, stop = self._starts[number : number + 2]
            wanted = positions_in_range(positions, start, stop)
            first, last = int(wanted[0]), int(wanted[-1]) + 1
            yield blocks.take(blocks.cut(self._kept[number], first, last), positions_in_range(wanted, first, last))
            done += len(wanted)

    def flat(self) -> Source | None:
        return self._flat


def cache_unless_rereadable(source: Source) -> Source:
    """Return `source` if a second pass over it sorts nothing again, else a cache of it."""
    fits = (source.spec.nbytes or 0) <= budget().total // 2
    if runtime().device.gpu and source.spec.rank and isinstance(source, Uploaded | Mapped) and fits:
        return Cached(source)  # or each pass would upload it
    return source if source.access > Access.STREAM or isinstance(source, StoredSparse | InMemory) else Cached(source)


def cache_unless_random_access(source: Source) -> Source:
    """Return `source` if any part of it is cheap to read again, else a cache of it."""
    return source if source.access is Access.RANDOM or not source.spec.rank else Cached(source)
