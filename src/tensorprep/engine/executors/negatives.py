"""The negatives executor: uniform draws among the cells that a matrix does not store, on the host.

It works on patterns, which are COO matrices whose values do not matter. A draw is a rank among the free cells. The cell
of that rank is the rank plus the number of entries before it, so no draw is rejected, however full the matrix is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from tensorprep.backend.masks import first_true
from tensorprep.backend.sampling import random_below, random_bits, sample_ranges
from tensorprep.backend.sorting import KEY_BITS
from tensorprep.engine.executors.elementwise import masked_to_float
from tensorprep.engine.executors.entries import DuplicateMerger, concat_entries, to_canonical, to_coo
from tensorprep.engine.executors.lists import elements_with_rows
from tensorprep.engine.runtime.context import budget, ordered_map
from tensorprep.engine.sources.basic import Streamed, host_blocks
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.long_rows import flatten, stack_rows
from tensorprep.engine.sources.streams import balanced_cuts, block_spans, has_long_rows, with_offsets
from tensorprep.engine.sources.widened import widen
from tensorprep.model.dtypes import INT64_MAX
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.source import Source, all_as
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Block, Coo, Dense
from tensorprep.model.wording import format_count, format_shape

_INT64, _BOOL = np.dtype(np.int64), np.dtype(bool)
_MAX_CELLS = 1 << KEY_BITS
_BYTES_PER_DRAW = 96
"""The temporaries of `sample_ranges`."""


def matrix_pattern(matrix: Source) -> Source:
    """Return the stored entries of a sparse matrix, or the nonzeros of a dense one."""
    matrix = widen(masked_to_float(matrix))
    # CSR is sorted row by row, which spares a lone matrix the sort of all its entries.
    entries = to_coo(to_canonical(matrix, _keep_first()) if matrix.spec.layout == "csr" else matrix)
    spec = Spec("coo", matrix.shape, _BOOL, entries.spec.nnz, entries.spec.canonical)
    return Streamed(spec, lambda: (_mark(block.coords, matrix.shape) for block in _entry_blocks(entries)))


def id_pattern(ids: Source, width: int) -> Source:
    """Return an entry for each id in each row of lists, a matrix or a vector. Gaps and padding give none."""
    shape = (ids.shape[0], width)

    def produce() -> Iterator[Block]:
        for rows, values in _ids_with_rows(ids):
            numbers = fill_missing(values)
            is_id = ~missing_mask(values) & (numbers >= 0) & (numbers < width)
            yield _mark((rows[is_id], numbers[is_id].astype(_INT64, copy=False)), shape)

    return Streamed(Spec("coo", shape, _BOOL), produce)


def _ids_with_rows(ids: Source) -> Iterator[tuple[Array, Array]]:
    if ids.spec.ragged:
        yield from elements_with_rows(ids)
        return
    for start, block in with_offsets(host_blocks(flatten(ids))):
        yield np.arange(start, start + len(block.data)) // math.prod(ids.shape[1:]), block.data


def renumber(pattern: Source, axis: int, numbers: Array, size: int) -> Source:
    """Return the pattern with position `i` of an axis moved to `numbers[i]` of `size`, or left out if that is -1."""
    spec = pattern.spec.with_size(axis, size).replace(canonical=False)

    def produce() -> Iterator[Block]:
        for block in _entry_blocks(pattern):
            coords = list(block.coords)
            coords[axis] = numbers[coords[axis]]
            yield _mark(coords, spec.sizes).entries(coords[axis] >= 0)

    return Streamed(spec, produce)


def union(patterns: Sequence[Source]) -> Cached:
    """Return the entries of all the patterns, sorted and once each."""
    return _sort_distinct(patterns[0] if len(patterns) == 1 else concat_entries(patterns))


def _sort_distinct(entries: Source) -> Cached:
    return Cached(to_canonical(entries, _keep_first()))


def _keep_first() -> DuplicateMerger:
    return DuplicateMerger("first", announce=False)


def _mark(coords: Sequence[Array], shape: Shape) -> Coo:
    return Coo(np.ones(len(coords[0]), bool), tuple(coords), shape)


def _entry_blocks(entries: Source) -> Iterator[Coo]:
    return (block for block in all_as(Coo, host_blocks(entries)) if len(block.data))


def draw_columns(patterns: Sequence[Source], count: int, seed: int) -> Source:
    """Return, for each row, `count` distinct columns that no pattern has."""
    taken = union(patterns)
    height, width = taken.shape
    spec = Spec("dense", (height, count), _INT64)
    _require_free_columns(taken, count)
    budget().require(_BYTES_PER_DRAW * count, f"drawing {count:,} columns for a row")

    def tasks() -> Iterator[tuple[int, Array]]:
        for start, indptr in _row_offsets(taken):
            for first, last in pairwise(balanced_cuts(indptr + count * np.arange(len(indptr)), budget().cache_items)):
                yield start + first, indptr[first : last + 1]

    def draw(task: tuple[int, Array]) -> Block:
        """The cells of these rows, and the free ones among them, are each numbered from the first row on."""
        start, indptr = task
        rows, done = np.arange(len(indptr)), 0
        seeds = random_bits(np.uint64(seed), start + rows[:-1])
        ranks = sample_ranges(seeds, rows * width - (indptr - indptr[0]), count)
        columns = ranks - rows[:-1, None] * width
        for block in all_as(Coo, taken.blocks_at(range(indptr[0], indptr[-1]))):
            columns += _count_free_before(block, start, done).searchsorted(ranks, side="right")
            done += len(block.data)
        return Dense(columns)

    return Streamed(spec, lambda: ordered_map(draw, tasks(), serial=has_long_rows(spec)))


def _count_free_before(entries: Coo, first_row: int, done: int) -> Array:
    """Return how many free cells lie between the start of `first_row` and each entry. `done` entries came earlier."""
    rows, columns = entries.coords
    return (rows.astype(_INT64) - first_row) * entries.shape[1] + columns - np.arange(done, done + len(rows))


def _row_offsets(taken: Source) -> Iterator[tuple[int, Array]]:
    """Yield the first row and the `indptr` of consecutive ranges of rows, whose cells can be numbered in 64 bits."""
    height, width = taken.shape
    most = max(1, min(budget().block_items, _MAX_CELLS // max(width, 1)))
    row = offset = done = 0
    for rows in chain((block.coords[0].astype(_INT64) for block in _entry_blocks(taken)), [np.array([height])]):
        # The block's last row may go on in the next.
        for first, last in block_spans(int(rows[-1]) - row, most):
            ends = done + rows.searchsorted(np.arange(row + first, row + last), side="right")
            yield row + first, np.concatenate([[offset], ends])
            offset = int(ends[-1])
        row, done = int(rows[-1]), done + len(rows)


def _require_free_columns(taken: Source, count: int) -> None:
    for start, indptr in _row_offsets(taken):
        free = taken.shape[1] - np.diff(indptr)
        if (place := first_true(free < count)) is not None:
            raise DataError(
                f"row {start + place} has {format_count(int(free[place]), 'free column')} of {taken.shape[1]:,}, "
                f"and --count is {count:,}.",
                hint="Lower --count, or drop such rows first.",
            )


class Pairs:
    """Every pair that may be drawn, as the first `size` cells of a matrix of `shape`.

    A bipartite graph is that matrix itself. In any other, the edge from `i` to the node `d` further on, counting round
    the end, is cell `(d - 1, i)`. So loops have no cell, and the shorter direction of every edge is in the first half.
    """

    def __init__(self, shape: Shape, *, bipartite: bool, undirected: bool) -> None:
        self._bipartite, self._undirected = bipartite, undirected
        self.shape = shape if bipartite else (max(shape[0] - 1, 0), shape[1])
        self.size = math.prod(self.shape) // (2 if undirected else 1)
        if self.size >= _MAX_CELLS:
            raise UsageError(f"pairs are drawn from fewer than 2^{KEY_BITS} cells, not from {format_shape(shape)}.")

    def to_cells(self, pattern: Source) -> Source:
        nodes = self.shape[1]

        def produce() -> Iterator[Block]:
            for block in _entry_blocks(pattern):
                sources, targets = (each.astype(_INT64, copy=False) for each in block.coords)
                cells = ((targets - sources) % nodes - 1) * nodes + sources
                if self._undirected:
                    cells = np.minimum(cells, ((sources - targets) % nodes - 1) * nodes + targets)
                yield _mark(np.divmod(cells[sources != targets], nodes), self.shape)

        return pattern if self._bipartite else Streamed(Spec("coo", self.shape, _BOOL), produce)

    def to_ends(self, cells: Array, seed: Array) -> tuple[Array, Array]:
        rows, columns = np.divmod(cells, self.shape[1])
        if self._bipartite:
            return rows, columns
        sources, targets = columns, (columns + rows + 1) % self.shape[1]
        if not self._undirected:
            return sources, targets
        # A fixed direction would tell a model which edges are the negative ones.
        turned = random_bits(seed, cells) % 2 == 1
        return np.where(turned, targets, sources), np.where(turned, sources, targets)


def draw_pairs(patterns: Sequence[Source], pairs: Pairs, each: int | None, seed: int, own: int) -> Source:
    """Return a 2 x N list of distinct pairs that no pattern has.

    The patterns in turn get `each` pairs of one draw, or else as many as they have. These are those of pattern `own`.
    """
    cells = [pairs.to_cells(pattern) for pattern in patterns]
    counts = [each or 0] * (own + 1)
    for number in range(own + 1) if each is None else ():
        cells[number] = distinct = union([cells[number]])
        counts[number] = distinct.count_entries()
    count = sum(counts)
    share = range(count - counts[own], count)
    taken = union(cells)
    free = pairs.size - taken.count_entries()
    if free < count:
        raise DataError(
            f"the graph has {format_count(free, 'absent edge')}, and {count:,} are asked for.", hint="Lower --count."
        )
    rank_seed, direction_seed = random_bits(np.uint64(seed), np.arange(2))
    ranks, total = _draw_distinct(free, count, rank_seed)
    drawn = _sort_distinct(
        Streamed(Spec("coo", (total,), _INT64, ranks.spec.nnz), lambda: _find_cells(ranks, taken, total))
    )

    def list_nodes(end: int) -> Source:
        def produce() -> Iterator[Block]:
            return (Dense(pairs.to_ends(block.data, direction_seed)[end]) for block in drawn.blocks_at(share))

        return Streamed(Spec("dense", (len(share),), _INT64), produce)

    return stack_rows(Spec("dense", (2, len(share)), _INT64), list_nodes)


def _draw_distinct(size: int, count: int, seed: Array) -> tuple[Source, int]:
    """Return `count` or more numbers below `size`, and how many draws that took.

    The numbers are the positions in a sorted COO vector, whose values say which draw first gave each. Unlike the steps
    of a shuffle, independent draws need no memory of each other, and the sort that finds their repeats can spill.
    """

    def draw(span: tuple[int, int]) -> Block:
        numbers = np.arange(*span)
        return Coo(numbers, (random_below(seed, numbers, np.array([size])),), (size,))

    def draw_all(total: int) -> Source:
        spec = Spec("coo", (size,), _INT64, total)
        return Streamed(spec, lambda: ordered_map(draw, block_spans(total, budget().block_items)))

    expected = size * math.log1p(count / (size - count + 0.5))
    total = math.ceil(expected + 4 * math.sqrt(expected))
    while (ranks := _sort_distinct(draw_all(total))).count_entries() < count:
        total *= 2
    return ranks, total


def _find_cells(ranks: Source, taken: Source, total: int) -> Iterator[Block]:
    """Yield the free cell of each rank, as the value at its draw's number. Both inputs ascend, and are read once."""
    entries, done, free_before = _entry_blocks(taken), 0, np.zeros(0, _INT64)
    for block in _entry_blocks(ranks):
        while len(block.data):
            if not len(free_before) or free_before[-1] <= block.coords[0][0]:
                done += len(free_before)
                following = next(entries, None)
                free_before = _count_free_before(following, 0, done) if following else np.array([INT64_MAX])
            cut = int(block.coords[0].searchsorted(free_before[-1]))
            head, block = block.entries(slice(cut)), block.entries(slice(cut, None))
            cells = free_before.searchsorted(head.coords[0], side="right") + done + head.coords[0]
            yield Coo(cells, (head.data,), (total,))
