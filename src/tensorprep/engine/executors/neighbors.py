"""The neighbours executor: each task takes some queries past all rows, a tile at a time, with a running top k.

Products only make a shortlist (`backend/nearest.py`), and direct distances decide (`backend/distances.py`).
"""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blas, blocks
from tensorprep.backend.distances import Measure, Metric, Rows, find_surplus_copies, row_sums, to_rows, to_segments
from tensorprep.backend.nearest import Candidates, Factor, Filter, Shortlist, find_center
from tensorprep.backend.sorting import stable_order
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.runtime.context import budget, device_map, ordered_map, runtime
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import Mapped, Streamed, host_blocks
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.streams import block_spans, merge_small_blocks, split_block, with_offsets
from tensorprep.model.dtypes import EXACT_IN_FLOAT, FLOAT32, DType, is_integer
from tensorprep.model.errors import DataError
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Layout, Spec
from tensorprep.model.tensors import Array, Block, Compressed, Dense

QUERIES_PER_TASK = 1024
"""On the CPU, with as many rows to a tile. Smaller products are slower, and larger ones leave the cache."""
_GPU_QUERIES_PER_TASK, _GPU_TILE_CELLS = 4096, 1 << 26
_BYTES_PER_CANDIDATE = 200
_WIDEST_FOR_FLOAT32 = 1 << 14
"""Beyond this, the bound on the error would rule out too little."""
_PRODUCTS_PER_DISTANCE = 200
"""About how many cells of a product take as long as one direct distance."""
_FLOAT64, _INT64 = np.dtype(np.float64), np.dtype(np.int64)


def find_neighbors(rows: Source, queries: Source | None, k: int, metric: Metric, dtype: DType) -> tuple[Source, Source]:
    """Return the positions of each query's k nearest rows, and their distances as `dtype`.

    Without `queries`, each row is one, and is not its own neighbour.
    """
    layout: Layout = "csr" if rows.spec.sparse else "dense"
    rows, queries = to_layout(rows, layout), queries and to_layout(queries, layout)
    shape = ((queries or rows).shape[0], k)
    # One search gives both results, side by side.
    spec = Spec("dense", (shape[0], 2 * k), _FLOAT64)
    both = Cached(Streamed(spec, lambda: _Search(rows, queries, k, metric).blocks()))
    ids = Mapped(both, Spec("dense", shape, _INT64), lambda block, _: Dense(block.data[:, :k].astype(np.int64)))
    return ids, Mapped(both, Spec("dense", shape, dtype), partial(_extract_distances, k, dtype))


def task_bytes(spec: Spec, k: int) -> int:
    """Return the memory that the threads need for one query each: its candidates, and its row or index of columns."""
    return budget().threads * (_BYTES_PER_CANDIDATE * k + (8 if spec.sparse else 64) * (spec.shape[1] or 0))


def _extract_distances(k: int, dtype: DType, block: Block, rows: Positions) -> Dense:
    with np.errstate(over="ignore"):
        distances = block.data[:, k:].astype(dtype)
    if len(places := np.argwhere(np.isinf(distances))):
        hint = "Scale the values down." if dtype == _FLOAT64 else "Cast to float64 first."
        raise DataError(f"a distance in row {rows[places[0][0]]} is too large for {dtype}.", hint=hint)
    return Dense(distances)


class _Panel(NamedTuple):
    """Consecutive rows, in a spool."""

    start: int
    stored: Block
    least: float
    largest: float
    """The least stored value, and the greatest magnitude."""

    @property
    def length(self) -> int:
        return blocks.length(self.stored)

    def load(self) -> Rows:
        return to_rows(blocks.cut(self.stored, 0, self.length))


def _store_panels(source: Source, metric: Metric, spool: Spool, what: str) -> list[_Panel]:
    def store(item: tuple[int, Block]) -> _Panel:
        start, block = item
        least, greatest = _check_rows(block, start, metric, what)
        return _Panel(start, block.map_arrays(spool.store), least, max(greatest, -least))

    most = min(budget().block_items, QUERIES_PER_TASK**2)
    pieces = (piece for block in host_blocks(source) if blocks.length(block) for piece in split_block(block, most))
    return list(ordered_map(store, with_offsets(merge_small_blocks(pieces, most))))


def _check_rows(block: Block, start: int, metric: Metric, what: str) -> tuple[float, float]:
    """Return the least and the greatest stored value, or refuse rows that have no distance."""
    values, offsets = (block.data, block.indptr) if isinstance(block, Compressed) else to_segments(block.data)

    def refuse(wrong: Array, reason: str, hint: str) -> DataError:
        place = int(wrong.argmax())
        row = start + offsets.searchsorted(place, side="right") - 1
        return DataError(f"row {row} of {what} holds {values[place]}, {reason}.", hint=hint)

    least, greatest = (values.min().item(), values.max().item()) if len(values) else (0, 0)
    if not (math.isfinite(least) and math.isfinite(greatest)):
        raise refuse(~np.isfinite(values), "so it has no distances", "Fill gaps with impute, or drop such rows.")
    if is_integer(values.dtype) and max(greatest, -least) > EXACT_IN_FLOAT:
        extreme = greatest if greatest > -least else least
        raise refuse(values == extreme, "which float64 may round", "If that does no harm, cast to float64 first.")
    if metric == "cosine" and len(zeros := np.flatnonzero(row_sums(to_rows(block), "nonzero") == 0)):
        raise DataError(
            f"row {start + zeros[0]} of {what} is all zeros, so it has no cosine with any other.",
            hint="Drop such rows first, or use --metric l2.",
        )
    return float(least), float(greatest)


class _Found(NamedTuple):
    """Pairs whose distance is known."""

    queries: Array
    rows: Array
    keys: Array


class _Search:
    def __init__(self, rows: Source, queries: Source | None, k: int, metric: Metric) -> None:
        self._spec, self._is_self, self._spool = rows.spec, queries is None, Spool()
        self._k = k + self._is_self
        self._panels = _store_panels(rows, metric, self._spool, "the array")
        self._queries = _store_panels(queries, metric, self._spool, "--queries") if queries else self._panels
        everything = [*self._panels, *self._queries]
        is_wide = _FLOAT64 in (rows.spec.dtype.newbyteorder("="), (queries or rows).spec.dtype.newbyteorder("="))
        self._measure = Measure(metric, max(each.largest for each in everything), is_wide)
        # A product of sparse rows is then zero only where they share no column, which gives the worst possible key.
        least = min(each.least for each in everything)
        self._zeros_tie = metric != "l2" and least > 1e-100 * self._measure.largest

        self._on_gpu = runtime().device.gpu and rows.spec.dense
        self._put = runtime().device.put if self._on_gpu else np.asarray
        self._most_pairs = min(QUERIES_PER_TASK**2, 2 * budget().row_items)
        """That a task has on the host at a time."""
        self._cells = min(_GPU_TILE_CELLS, budget().device_total // 64) if self._on_gpu else self._most_pairs
        self._filters = self._choose_filters()
        self._held = list(device_map(self._hold_factor, self._panels))

    def _choose_filters(self) -> list[Filter]:
        """Return the filters to try. float32 is twice as quick, but too coarse for tight, distant clusters."""
        if self._spec.sparse:
            return [Filter(self._measure, _FLOAT64, None)]
        some = self._panels[:: -(-len(self._panels) // 16)]
        sample = np.concatenate([each.load()[:: max(16, each.length // 64)].copy() for each in some])
        center = find_center(sample, self._measure)
        drops_bits = self._on_gpu and os.environ.get("CUPY_TF32", "0") != "0"  # beyond the bound on the error
        dtypes = [_FLOAT64] if drops_bits or self._spec.sizes[1] > _WIDEST_FOR_FLOAT32 else [FLOAT32, _FLOAT64]
        return [Filter(self._measure, dtype, center) for dtype in dtypes]

    def _hold_factor(self, panel: _Panel) -> tuple[Array, Factor | None]:
        """Return the panel's surplus copies, and its factor if there is room. Spilling it would be no quicker."""
        rows, first = panel.load(), self._filters[0]
        with np.errstate(all="ignore"):
            surplus = find_surplus_copies(rows, self._k)
            nbytes = panel.length * (rows.shape[1] + 2) * first.dtype.itemsize
            if self._spec.sparse or not budget().has_room(nbytes, on_gpu=self._on_gpu):
                return self._spool.store(surplus), None
            values, errors, _ = first.prepare_rows(rows, surplus)
        return self._spool.store(surplus), Factor(*(self._spool.store(self._put(each)) for each in (values, errors)))

    def blocks(self) -> Iterator[Block]:
        total, lock = 4 * self._spec.sizes[0] * sum(each.length for each in self._queries), threading.Lock()
        with runtime().reporter.progress("searching", total) as advance:

            def count_pairs(pairs: int) -> None:
                with lock:
                    advance(4 * pairs)  # the bar shows the bytes of a whole matrix of distances

            search = partial(self._search, count_pairs=count_pairs)
            yield from (map if self._on_gpu else ordered_map)(search, self._cut_queries())

    def _cut_queries(self) -> Iterator[tuple[int, Rows]]:
        """Yield the queries of each task, with the position of the first. The threads get equal shares."""
        most = _GPU_QUERIES_PER_TASK if self._on_gpu else math.isqrt(self._most_pairs)
        most, threads = max(1, min(most, self._most_pairs // (4 * self._k))), 1 if self._on_gpu else budget().threads
        for panel in self._queries:
            rows, tasks = panel.load(), -(-panel.length // most)
            if len(self._queries) < threads:
                tasks = -(-tasks // threads) * threads
            for start, stop in block_spans(panel.length, -(-panel.length // tasks)):
                yield panel.start + start, rows[start:stop]

    def _search(self, task: tuple[int, Rows], count_pairs: Callable[[int], None]) -> Dense:
        start, queries = task
        with blas.one_thread(), np.errstate(all="ignore"):
            found = next(filter(None, (self._scan(queries, each, count_pairs) for each in self._filters)))
            ids, keys = found.rows.reshape(-1, self._k), found.keys.reshape(-1, self._k)
            if self._is_self:
                is_other = ids != np.arange(start, start + len(ids))[:, None]
                is_other[is_other.all(axis=1), -1] = False
                ids, keys = ids[is_other].reshape(len(ids), -1), keys[is_other].reshape(len(ids), -1)
            return Dense(np.hstack([ids, self._measure.to_distances(keys, queries)]))

    def _scan(self, queries: Rows, screen: Filter, count_pairs: Callable[[int], None]) -> _Found | None:
        """Return the nearest rows of each query in order, or None if a finer filter would be quicker."""
        count, factor = queries.shape[0], screen.prepare_queries(queries)
        shortlist, wanted = Shortlist(self._put(factor.errors), self._k), count * self._k
        found = self._start_with_blank_queries(queries, shortlist)
        patience = 8 * wanted + count * self._spec.sizes[0] // _PRODUCTS_PER_DISTANCE
        done = 0
        for first_row, scores, errors in self._score_tiles(factor, screen):
            for candidates in shortlist.screen(scores, errors, first_row, self._most_pairs // 4 + 1):
                shortlist.add(candidates)
                if shortlist.size > 3 * wanted:
                    shortlist.prune()
                    if shortlist.size > 2 * wanted:  # ties, or pairs that the filter cannot tell apart
                        patience -= shortlist.size
                        if patience < 0 and screen is not self._filters[-1]:
                            count_pairs(-done)
                            return None
                        found = self._decide(queries, shortlist.pop_all(), found)
            count_pairs(scores.size)
            done += scores.size
        if shortlist.size:
            shortlist.prune()
            found = self._decide(queries, shortlist.pop_all(), found)
        return found

    def _start_with_blank_queries(self, queries: Rows, shortlist: Shortlist) -> _Found:
        """Return the answer for queries of zeros under dot, for which all rows tie."""
        blank = np.flatnonzero((row_sums(queries, "nonzero") == 0) & (self._measure.metric == "dot"))
        shortlist.close(blank)
        return _Found(blank.repeat(self._k), np.tile(np.arange(self._k), len(blank)), np.zeros(len(blank) * self._k))

    def _score_tiles(self, queries: Factor, screen: Filter) -> Iterator[tuple[int, Array, Array]]:
        """Yield each tile's first row, its scores and its rows' errors.

        They come in no order. In sorted data, each would otherwise improve on the last.
        """
        left = queries.values.T if self._spec.sparse else self._put(queries.values)
        for number in _scatter(len(self._panels)):
            panel, (surplus, factor) = self._panels[number], self._held[number]
            if factor is None or screen is not self._filters[0]:
                factor = screen.prepare_rows(panel.load(), surplus[:])
                if self._spec.dense:
                    factor = Factor(self._put(factor.values), self._put(factor.errors))
            spans = list(block_spans(panel.length, max(1, self._cells // left.shape[0])))
            for tile in (slice(*spans[each]) for each in _scatter(len(spans))):
                first_row = panel.start + tile.start
                if factor.offsets is None:
                    yield first_row, left @ factor.values[tile].transpose(), factor.errors[tile]
                    continue
                scores = blocks.transpose_copy((factor.values[tile] @ queries.values).toarray(), (1, 0))
                if self._zeros_tie:
                    later = scores[:, max(0, self._k - first_row) :]
                    later[later == 0] = np.inf
                scores += factor.offsets[tile]
                yield first_row, scores, factor.errors[tile]

    def _decide(self, queries: Rows, candidates: Candidates, found: _Found) -> _Found:
        """Return the best k of each query, in order, among the candidates and what was found before."""
        order = stable_order(candidates.rows)
        which, ids, keys = candidates.queries[order], candidates.rows[order], np.empty(len(order))
        cuts = ids.searchsorted([*(each.start for each in self._panels), self._spec.sizes[0]])
        for number in np.flatnonzero(np.diff(cuts)):
            panel = self._panels[number]
            rows = panel.load()
            longest = max(int(np.diff(to_segments(each)[1]).max()) for each in (queries, rows))
            step = max(1, 2 * budget().cache_items // max(longest, 1))
            for start in range(cuts[number], cuts[number + 1], step):
                some = slice(start, min(start + step, cuts[number + 1]))
                keys[some] = self._measure.keys(queries[which[some]], rows[ids[some] - panel.start])
        which, ids, keys = map(np.concatenate, zip(found, (which, ids, keys), strict=True))
        order = np.lexsort((ids, keys, which))
        ascending = which[order]
        order = order[np.arange(len(order)) - ascending.searchsorted(ascending) < self._k]
        return _Found(which[order], ids[order], keys[order])


def _scatter(count: int) -> list[int]:
    """Return `range(count)` in an order that spreads evenly, by the golden ratio."""
    return sorted(range(count), key=lambda number: number * 0.6180339887498949 % 1)
