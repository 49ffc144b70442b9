"""Computes a source once, for those who will read it many times."""

from __future__ import annotations

import math
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate

from tensorprep.backend import blocks
from tensorprep.engine.runtime.context import budget, runtime
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import InMemory, Mapped, SelectedRows, Streamed, Uploaded
from tensorprep.engine.sources.stored import StoredSparse
from tensorprep.engine.sources.streams import has_long_rows, positions_in_range, split_block
from tensorprep.model.source import Access, Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Block

_SMALL_SHARE = 0.25
_DECODED_SHARE = 0.125
"""The share of the budget up to which a compressed array is held. Spilling one is no faster than decoding it again."""


class Spooled(Source):
    """An array whose blocks are all in a spool, and so can be read again in any part."""

    def __init__(self, spec: Spec, spool: Spool, stored: Iterable[Block]) -> None:
        """The arrays of the `stored` blocks are handles from `spool`."""
        self.spec, self._spool = spec, spool
        self.access = Access.STREAM if spec.major is None else Access.RANDOM
        self._stored = [block for block in stored if blocks.length(block)]
        self._starts = list(accumulate(map(blocks.length, self._stored), initial=0))

    def count_entries(self) -> int:
        return sum(len(block.data) for block in self._stored)

    def blocks(self) -> Iterator[Block]:
        for stored in self._stored:
            yield from _read_stored_block(stored)

    def stream_once(self) -> Source:
        """Return a source that drops each block after yielding it, and so can be read only once."""
        unread = [(deque(self._stored), self._spool)]

        def produce() -> Iterator[Block]:
            assert unread, "a second pass"
            waiting, _spool = unread.pop()  # the blocks count against the budget while their spool lives
            while waiting:
                yield from _read_stored_block(waiting.popleft())

        return Streamed(self.spec.replace(nnz=self.count_entries()), produce)

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        done = 0
        while done < len(positions):
            number = bisect_right(self._starts, positions[done]) - 1
            start, stop = self._starts[number : number + 2]
            wanted = positions_in_range(positions, start, stop)
            first, last = int(wanted[0]), int(wanted[-1]) + 1
            yield blocks.take(blocks.cut(self._stored[number], first, last), positions_in_range(wanted, first, last))
            done += len(wanted)


def _read_stored_block(stored: Block) -> Iterator[Block]:
    return split_block(blocks.cut(stored, 0, blocks.length(stored)), budget().block_items)


class Cached(Source):
    """Computes a source on first use, and keeps it in memory or on disk as the budget allows."""

    def __init__(self, source: Source) -> None:
        self.spec, self._source = source.spec, source
        self.access = Access.STREAM if source.spec.major is None else Access.RANDOM
        self._spooled: Spooled | None = None
        self._lock = threading.Lock()
        flat = source.flat() if has_long_rows(source.spec) else None
        self._flat = flat and Cached(flat)

    @property
    def is_filled(self) -> bool:
        return self._spooled is not None

    def fill(self) -> Spooled:
        with self._lock:
            if self._spooled is None:
                spool = Spool()
                stored = (block.map_arrays(spool.store) for block in self._source.blocks())
                self._spooled = Spooled(self.spec, spool, stored)
                if self.spec.layout in (
                    "coo",
                    "csr",
                    "csc",
                    "list",
                ):  # with a count, a writer need not spool its indices
                    self.spec = self.spec.replace(nnz=self._spooled.count_entries())
            return self._spooled

    def blocks(self) -> Iterator[Block]:
        return self.fill().blocks()

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        yield from self.fill().blocks_at(positions)

    def flat(self) -> Source | None:
        return self._flat


class DecodedOnce(Source):
    """Caches the decompressed values of an array the first time that all of it is read.

    Unlike `Cached`, it keeps the source's attributes, so that outputs do not depend on whether it fitted the budget.
    """

    def __init__(self, source: Source) -> None:
        self.spec, self.access, self.stored_as = source.spec, source.access, source.stored_as
        self.max_nnz, self.id_count, self.selectivity = source.max_nnz, source.id_count, source.selectivity
        self._source, self._cache = source, Cached(source)

    def blocks(self) -> Iterator[Block]:
        return self._cache.blocks()

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        return (self._cache if self._cache.is_filled else self._source).blocks_at(positions)

    def flat(self) -> Source | None:
        return self._cache.flat()


def cache_unless_rereadable(source: Source) -> Source:
    """Return a cache if a second pass over `source` would sort or decode again, or read far more than it gives."""
    if isinstance(source, Mapped) and source.selectivity < _SMALL_SHARE:
        return Cached(source)
    fits = (source.spec.nbytes or 0) <= budget().device_total // 2
    if runtime().device.gpu and source.spec.rank and isinstance(source, Uploaded | Mapped) and fits:
        return Cached(source)  # or each pass would upload it
    if source.access is Access.STREAM and not isinstance(source, StoredSparse | InMemory | DecodedOnce):
        return Cached(source)
    return DecodedOnce(source) if _is_worth_decoding_once(source) else source


def _is_worth_decoding_once(source: Source) -> bool:
    """Return whether each pass decompresses numbers that are few enough to hold."""
    if not source.spec.numeric:
        return False
    chain = [source]
    while isinstance(last := chain[-1], Mapped | SelectedRows | Uploaded):
        chain.append(last.source)
    # Where the entries are not counted yet, the size of what they come from has to do.
    nbytes = next((each.spec.nbytes for each in chain if each.spec.nbytes is not None), math.inf)
    return _decodes_on_each_pass(last) and nbytes <= _DECODED_SHARE * budget().total


def _decodes_on_each_pass(source: Source) -> bool:
    if isinstance(source, StoredSparse):
        return any(map(_decodes_on_each_pass, source.parts.values()))
    return source.access is Access.SKIP and not isinstance(source, DecodedOnce)


def cache_for_two_passes(source: Source) -> tuple[Source, Source]:
    """Return two sources of a COO, CSR or CSC array, each to be read once.

    An array that needs a `Cached` is computed now, and each of its blocks is freed once both have yielded it.
    """
    cache = cache_unless_rereadable(source)
    if not isinstance(cache, Cached):
        return cache, cache
    spooled = cache.fill()
    return spooled.stream_once(), spooled.stream_once()


def cache_unless_random_access(source: Source) -> Source:
    """Return `source` if any part of it is cheap to read again, else a cache of it."""
    return source if source.access is Access.RANDOM or not source.spec.rank else Cached(source)
