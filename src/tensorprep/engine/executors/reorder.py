"""Rows in any order, with repeats, from one ascending pass over the source.

Rows that fit the budget are held, or mapped, and gathered from, or if they are wide, read from the file straight into
their blocks. Others are read in runs. Each run is put in the order of its rows' destinations and kept, and each block
of the result is then put together from a slice of every run.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, pairwise, starmap
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.segments import locate_segments, offsets_from_counts, segment_lengths
from tensorprep.engine.runtime.context import budget, device_map, runtime
from tensorprep.engine.runtime.reporting import current_stage
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import InMemory, Streamed, load, read_rows
from tensorprep.engine.sources.cache import find_held_vector
from tensorprep.engine.sources.positions import compose, ranks_in, unique_positions
from tensorprep.engine.sources.streams import (
    balanced_cuts,
    block_spans,
    groups_with_offsets,
    join_group,
    rows_per_block,
)
from tensorprep.engine.sources.vectors import HeldVector
from tensorprep.model.dtypes import TEXT
from tensorprep.model.source import Positions, Select, Source, Unmade, positions_to_array
from tensorprep.model.tensors import Array, Block, Segmented

BYTES_PER_POSITION = 16
"""The positions themselves, and the masks and counts that go with them."""
_PARTS_PER_RUN = 8
_BYTES_PER_WEIGHT = 16
"""The most that a value of a block takes, with its index."""
_MOST_ROWS_PER_WANTED = 4
_WIDE_ROW_BYTES = 6 << 10
"""A system call for each such row costs no more than mapping it."""


class _Run(NamedTuple):
    rows: Block
    destinations: Array

    def discard(self, spool: Spool) -> None:
        self.rows.map_arrays(spool.discard)
        spool.discard(self.destinations)


class Reordered(Source):
    """Any positions on the major axis. Where the source lies in place, any part of them may be quick to read."""

    def __init__(self, source: Source, order: Positions) -> None:
        self.spec = source.spec.with_size(source.spec.major or 0, len(order))
        self._order, self._stage = order, current_stage()
        self._locate = source.row_locator() if _are_read_one_by_one(source, order) else None
        self._source = source if self._locate else _MappedWhole.if_worthwhile(source, order)
        if self._locate or isinstance(self._source, _MappedWhole):
            self.cost = source.derived_cost(computes=True)

    def blocks(self) -> Iterator[Block]:
        return self.blocks_at(range(len(self._order)))

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        order = self._order if len(positions) == len(self._order) else compose(self._order, positions)

        def produce() -> Iterator[Block]:
            if self._locate is None:
                return reorder_rows(self._source, order)
            return device_map(lambda unmade: unmade.make(), self._plan_reads(order, budget().block_items))

        with self._stage.active():
            return Streamed(self.spec, produce).blocks()

    def unmade_blocks(self, positions: Positions, items: int) -> Iterator[Unmade] | None:
        if not (self._locate or isinstance(self._source, _MappedWhole)):
            return None
        order = self._order if len(positions) == len(self._order) else compose(self._order, positions)
        if self._locate:
            return self._plan_reads(order, items)
        return _plan_takes(self._source.whole(), positions_to_array(order), items)

    def bound_nnz(self, positions: Positions | None = None) -> int | None:
        return self._source.bound_nnz(self._order) if positions is None else None

    def _plan_reads(self, order: Positions, items: int) -> Iterator[Unmade]:
        assert self._locate
        with runtime().reporter.progress("reordering", int(len(order) * _row_bytes(self._source))) as advance:
            for span in block_spans(len(order), budget().cache_items):
                ascending, places = np.unique(positions_to_array(order[slice(*span)]), return_inverse=True)
                located = self._locate(ascending)
                located.prefetch(slice(None))
                for start, stop in pairwise(balanced_cuts(offsets_from_counts(located.sizes[places]), items)):
                    advance(int((stop - start) * _row_bytes(self._source)))
                    yield Unmade(stop - start, partial(located.take, places[start:stop]))

    def select_earlier(self, select: Select, positions: Positions, axis: int) -> Source | None:
        with self._stage.active():
            return select(self._source, compose(self._order, positions), axis) if axis == self.spec.major else None


class _MappedWhole(Source):
    """A stored array that is validated and mapped once for all that gather from it, such as the shards of a shuffle."""

    def __init__(self, source: Source) -> None:
        self.spec, self.cost, self._source = source.spec, source.derived_cost(), source
        self._whole: Block | None = None
        self._lock = threading.Lock()

    @classmethod
    def if_worthwhile(cls, source: Source, order: Positions) -> Source:
        nbytes = source.spec.nbytes or 0
        if not (source.is_in_place and _is_mostly_wanted(source, order) and budget().try_hold(nbytes)):
            return source
        mapped = cls(source)
        weakref.finalize(mapped, budget().release, nbytes)
        return mapped

    def blocks(self) -> Iterator[Block]:
        return self._source.blocks()

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        return self._source.blocks_at(positions)

    def bound_nnz(self, positions: Positions | None = None) -> int | None:
        return self._source.bound_nnz(positions)

    def whole(self) -> Block:
        with self._lock:
            self._whole = self._whole or self._source.whole()
            return self._whole


def _is_mostly_wanted(source: Source, positions: Positions) -> bool:
    return source.shape[source.spec.major or 0] <= _MOST_ROWS_PER_WANTED * len(positions)


def _row_bytes(source: Source) -> float:
    return (source.spec.nbytes or 0) / max(source.shape[source.spec.major or 0], 1)


def _are_read_one_by_one(source: Source, order: Positions) -> bool:
    """What fits the budget fits the system's cache too, so that the disk is read only once."""
    if source.cost.is_remote or source.cost.has_checksum or _row_bytes(source) < _WIDE_ROW_BYTES:
        return False
    are_repeated = len(order) > source.shape[source.spec.major or 0]
    return source.is_in_place and not are_repeated and budget().has_room(int(len(order) * _row_bytes(source)))


def reorder_rows(source: Source, positions: Positions) -> Iterator[Block]:
    budget().require(BYTES_PER_POSITION * len(positions), f"reordering {len(positions):,} rows")
    if isinstance(source, InMemory | _MappedWhole):
        yield from _take_in_blocks(source.whole(), positions_to_array(positions))
        return
    if _is_mostly_wanted(source, positions) and (held := find_held_vector(source)):
        yield from held.blocks_at(positions)
        return
    wanted, positions = _rows_to_read(source, positions), positions_to_array(positions)
    subset = source.spec.with_size(source.spec.major or 0, len(wanted)).replace(nnz=source.spec.nnz)
    if held := HeldVector.try_hold(subset, read_rows(source, wanted)):
        yield from held.blocks_at(ranks_in(wanted, positions))
        return
    # Loading holds a sparse array twice, but a dense one once.
    nbytes = (subset.nbytes or 0) * (1 if subset.dense else 2)
    is_size_known = subset.nbytes is not None and subset.dtype != TEXT
    if not is_size_known or nbytes > budget().total // 4 or not budget().try_hold(nbytes):
        yield from _through_runs(source, wanted, positions, _run_items(subset.stored_count, len(positions)))
        return
    with _releasing(nbytes):
        rows = load(Streamed(subset, lambda: read_rows(source, wanted)))
        yield from _take_in_blocks(rows, ranks_in(wanted, positions))


@contextmanager
def _releasing(nbytes: int) -> Iterator[None]:
    release = partial(budget().release, nbytes)  # a generator may be closed after its run has ended
    try:
        yield
    finally:
        release()


def _rows_to_read(source: Source, positions: Positions) -> Positions:
    """Return the distinct positions, or all rows where reading those is less work than leaving some out."""
    size = source.shape[source.spec.major or 0]
    is_small = source.spec.numeric and 0 < 8 * (source.spec.nbytes or 0) <= budget().total
    if is_small and not source.cost.computes and _is_mostly_wanted(source, positions):
        return range(size)
    return unique_positions(positions, size)


def _run_items(values: int | None, rows: int) -> int:
    """Return how many values make a run.

    Small runs reuse memory, but each costs a pass over the positions, and a slice for every block of the result.
    """
    if values is None:
        return budget().run_items
    enough = max(_PARTS_PER_RUN * budget().block_items, 8 * rows, math.isqrt(values * budget().cache_items))
    return min(enough, budget().run_items)


def _through_runs(source: Source, wanted: Positions, positions: Array, items: int) -> Iterator[Block]:
    spool = Spool()
    counts = np.zeros(0 if source.spec.dense else len(positions), np.int64)
    are_small = items <= budget().row_items

    def make_runs(item: tuple[int, list[Block]]) -> list[_Run]:
        start, block = item[0], join_group(item[1])
        ids = wanted[start : start + blocks.length(block)]
        if not len(ids):
            return []
        destinations = np.flatnonzero((positions >= ids[0]) & (positions <= ids[-1]))
        places = ranks_in(ids, positions[destinations])
        if isinstance(block, Segmented):
            counts[destinations] = _row_weights(block)[places]
        # A run in parts is freed as it is read, which leaves room for a cache of the result.
        spans = starmap(slice, _block_spans(block, places, max(1, items // _PARTS_PER_RUN) if are_small else items))
        return [
            _Run(blocks.take(block, places[span]).map_arrays(spool.store), spool.store(destinations[span]))
            for span in spans
        ]

    groups = groups_with_offsets(read_rows(source, wanted), items)
    # An array of unknown size may turn out to be one run, which is simply gathered from.
    head = list(islice(groups, 1))
    first_run = head[0][1] if head else []
    nbytes = _BYTES_PER_WEIGHT * sum(map(blocks.weight, first_run))
    if head and sum(map(blocks.length, first_run)) == len(wanted) and budget().try_hold(nbytes):
        with _releasing(nbytes):
            yield from _take_in_blocks(join_group(first_run), ranks_in(wanted, positions))
        return
    groups = chain(head, groups)
    runs = list(chain.from_iterable((device_map if are_small else map)(make_runs, groups)))
    if source.spec.dense:
        edges = [*range(0, len(positions), rows_per_block(source.shape[1:], source.spec.dtype, items)), len(positions)]
    else:
        edges = balanced_cuts(offsets_from_counts(counts), items)
    waiting = [(run, run.destinations[:].searchsorted(edges)) for run in runs]
    del runs
    with runtime().reporter.progress("reordering", source.spec.nbytes) as advance:
        for number, (start, stop) in enumerate(pairwise(edges)):
            slices = [(run, cuts[number], cuts[number + 1]) for run, cuts in waiting if cuts[number] < cuts[number + 1]]
            yield from _assemble_from_runs(slices, start, stop)
            for run in (run for run, cuts in waiting if cuts[number + 1] == cuts[-1]):
                run.discard(spool)
            waiting = [(run, cuts) for run, cuts in waiting if cuts[number + 1] < cuts[-1]]
            advance((source.spec.nbytes or 0) * (stop - start) // len(positions))


def _assemble_from_runs(slices: list[tuple[_Run, int, int]], start: int, stop: int) -> Iterator[Block]:
    order = np.empty(stop - start, np.int64)
    order[np.concatenate([run.destinations[first:last] for run, first, last in slices]) - start] = np.arange(len(order))
    return _take_in_blocks(blocks.join([blocks.cut(run.rows, first, last) for run, first, last in slices]), order)


def _take_in_blocks(block: Block, places: Array) -> Iterator[Block]:
    return device_map(lambda unmade: unmade.make(), _plan_takes(block, places, budget().block_items))


def _plan_takes(block: Block, places: Array, items: int) -> Iterator[Unmade]:
    for start, stop in _block_spans(block, places, items):
        yield Unmade(stop - start, partial(blocks.take, block, places[start:stop]))


def _block_spans(block: Block, places: Array, items: int) -> Iterator[tuple[int, int]]:
    """Return spans of `places` whose rows hold about `items` values."""
    if isinstance(block, Segmented):
        return pairwise(balanced_cuts(locate_segments(blocks.weight_offsets(block), places)[1], items))
    return block_spans(len(places), rows_per_block(block.shape[1:], block.data.dtype, items))


def _row_weights(block: Segmented) -> Array:
    return segment_lengths(blocks.weight_offsets(block))
