"""Caches for sources that are read more than once."""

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
from tensorprep.engine.sources.basic import Streamed
from tensorprep.engine.sources.positions import plan_windows, positions_in_range
from tensorprep.engine.sources.streams import has_long_rows, split_block
from tensorprep.engine.sources.vectors import HeldVector
from tensorprep.model.source import Access, Bounds, ListSpans, Positions, ReadCost, Source, Unmade
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Block

_LOW_SELECTIVITY = 0.25
_GAP_ITEMS = 1 << 16
"""Reading so many spilled values in vain costs about as much as another block."""
_DECODED_SHARE = 0.125
"""The share of the budget up to which a compressed array is held. Spilling one is no faster than decoding it again."""


class Spooled(Source):
    """An array whose blocks are all in a spool, and so can be read again in any part."""

    def __init__(self, spec: Spec, spool: Spool, stored: Iterable[Block]) -> None:
        """The arrays of the `stored` blocks are handles from `spool`."""
        self.spec, self._spool = spec, spool
        self.cost = ReadCost.of_held(spec)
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
            gap = (stop - start) * _GAP_ITEMS // max(1, math.prod(self._stored[number].data.shape))
            for first, last, own in plan_windows(wanted, stop - start, stop - start, max(1, gap)):
                yield blocks.take(blocks.cut(self._stored[number], first, last), own)
            done += len(wanted)


def _read_stored_block(stored: Block) -> Iterator[Block]:
    return split_block(blocks.cut(stored, 0, blocks.length(stored)), budget().block_items)


class Cached(Source):
    """Computes a source on first use, and keeps it in memory or on disk as the budget allows."""

    def __init__(self, source: Source) -> None:
        self.spec, self._source = source.spec, source
        self.cost = ReadCost.of_held(source.spec)
        self._filled: Spooled | HeldVector | None = None
        self._lock = threading.Lock()
        flat = source.flat() if has_long_rows(source.spec) else None
        self._flat = flat and Cached(flat)

    @property
    def is_filled(self) -> bool:
        return self._filled is not None

    def fill(self) -> Spooled | HeldVector:
        with self._lock:
            if self._filled is None:
                stream = self._source.blocks()
                self._filled = HeldVector.try_hold(self.spec, stream) or self._spool(stream)
            return self._filled

    def count_entries(self) -> int:
        """Return how many values a COO, CSR or CSC array stores. This fills the cache."""
        self.fill()
        assert self.spec.nnz is not None
        return self.spec.nnz

    def _spool(self, stream: Iterable[Block]) -> Spooled:
        spool = Spool()
        spooled = Spooled(self.spec, spool, (block.map_arrays(spool.store) for block in stream))
        # With a count, a writer need not spool its indices.
        if self.spec.layout in ("coo", "csr", "csc", "list"):
            self.spec = self.spec.replace(nnz=spooled.count_entries())
        return spooled

    def unmade_blocks(self, positions: Positions, items: int) -> Iterator[Unmade] | None:
        held = find_held_vector(self)
        return held.unmade_blocks(positions, items) if held else None

    def blocks(self) -> Iterator[Block]:
        return self.fill().blocks()

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        yield from self.fill().blocks_at(positions)

    def flat(self) -> Source | None:
        return self._flat

    def long_lists(self) -> ListSpans | None:
        return self._source.long_lists()


class DecodedOnce(Source):
    """Caches the decompressed values of an array the first time that all of it is read.

    Unlike `Cached`, it keeps the source's `stored_as`, so that outputs do not depend on whether it fitted the budget.
    """

    def __init__(self, source: Source) -> None:
        self.spec, self.stored_as, self.id_count = source.spec, source.stored_as, source.id_count
        self.cost = source.derived_cost(computes=False, decodes=False)
        self._source, self.cache = source, Cached(source)

    def blocks(self) -> Iterator[Block]:
        return self.cache.blocks()

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        return self._choose_source(positions).blocks_at(positions)

    def unmade_blocks(self, positions: Positions, items: int) -> Iterator[Unmade] | None:
        return self._choose_source(positions).unmade_blocks(positions, items)

    def _choose_source(self, positions: Positions) -> Source:
        is_all = len(positions) == self.shape[self.spec.major or 0]
        return self.cache if self.cache.is_filled or is_all else self._source

    def bounds(self) -> Bounds | None:
        return self._source.bounds()

    def flat(self) -> Source | None:
        return self.cache.flat()


def find_held_vector(source: Source) -> HeldVector | None:
    """Return what a cache holds, if that is a vector in one piece. This fills it."""
    cache = source.cache if isinstance(source, DecodedOnce) else source
    filled = cache.fill() if isinstance(cache, Cached) and cache.spec.dense and cache.spec.rank == 1 else None
    return filled if isinstance(filled, HeldVector) else None


def cache_unless_rereadable(source: Source) -> Source:
    """Return a cache if a second pass over `source` would sort or decode again, or read far more than it gives."""
    if not source.spec.rank:
        return source  # a spool holds rows
    if _is_worth_computing_once(source.spec, source.cost):
        return Cached(source)
    return DecodedOnce(source) if _is_worth_decoding_once(source.spec, source.cost) else source


def _is_worth_computing_once(spec: Spec, cost: ReadCost) -> bool:
    if not cost.computes:
        return False
    if cost.access is Access.STREAM or cost.selectivity < _LOW_SELECTIVITY:
        return True
    # On a GPU, each pass would upload it.
    return runtime().device.gpu and (spec.nbytes or 0) <= budget().device_total // 2


def _is_worth_decoding_once(spec: Spec, cost: ReadCost) -> bool:
    """Return whether each pass decompresses numbers that are few enough to hold."""
    nbytes = cost.input_bytes if spec.nbytes is None else spec.nbytes
    return cost.decodes and spec.numeric and nbytes is not None and nbytes <= _DECODED_SHARE * budget().total


def cache_for_two_passes(source: Source) -> tuple[Source, Source]:
    """Return two sources of a COO, CSR or CSC array, each to be read once.

    An array that needs a `Cached` is computed now, and each of its blocks is freed once both have yielded it.
    """
    cache = cache_unless_rereadable(source)
    if not isinstance(cache, Cached):
        return cache, cache
    spooled = cache.fill()
    assert isinstance(spooled, Spooled)
    return spooled.stream_once(), spooled.stream_once()


def cache_unless_random_access(source: Source) -> Source:
    """Return `source` if any part of it is cheap to read again, else a cache of it."""
    if source.access is Access.RANDOM or not source.spec.rank:
        return source
    return source.cache if isinstance(source, DecodedOnce) else Cached(source)
