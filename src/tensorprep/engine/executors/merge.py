"""The merge executor: the entries of two sorted CSR or CSC matrices together, row by row and without a sort."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.compressed import try_merge_rows
from tensorprep.engine.executors.entries import KEEP, DuplicateMerger, sort_indices
from tensorprep.engine.runtime.context import device_map
from tensorprep.engine.sources.basic import Streamed
from tensorprep.model.source import Source, all_as
from tensorprep.model.tensors import Compressed


def merge(left: Source, right: Source, policy: str) -> Source:
    """Return one matrix out of two of one spec. `policy` says what a position that both store gets.

    With `KEEP`, they must share no position, and may have duplicates. Otherwise both are canonical.
    """

    def merge_blocks(item: tuple[range, Compressed, Compressed]) -> Compressed:
        rows, first, second = item
        merged = try_merge_rows(first, second, "last" if policy == KEEP else policy)
        return merged or _merge_by_sorting(first, second, rows, policy)

    return Streamed(left.spec.replace(nnz=None), lambda: device_map(merge_blocks, _zip_rows(left, right)))


def _zip_rows(left: Source, right: Source) -> Iterator[tuple[range, Compressed, Compressed]]:
    """Yield the same rows of both, cut wherever either's blocks end."""
    others, start = (block for block in all_as(Compressed, right.blocks()) if blocks.length(block)), 0
    # A side that must be sorted reads all its input now. Passes over one source that overlap would mix their notes.
    other, used = next(others, None), 0
    for block in all_as(Compressed, left.blocks()):
        done = 0
        while done < blocks.length(block):
            if other is None or used == blocks.length(other):
                other, used = next(others), 0
            count = min(blocks.length(block) - done, blocks.length(other) - used)
            pair = all_as(Compressed, (blocks.cut(block, done, done + count), blocks.cut(other, used, used + count)))
            yield range(start, start + count), next(pair), next(pair)
            start, done, used = start + count, done + count, used + count
    next(others, None)  # a stream makes its checks and notes at its end


def _merge_by_sorting(first: Compressed, second: Compressed, rows: range, policy: str) -> Compressed:
    """Put each row of the second after that of the first, and sort the indices."""
    count = len(rows)
    (both,) = all_as(
        Compressed, [blocks.take(blocks.join([first, second]), np.arange(2 * count).reshape(2, -1).T.ravel())]
    )
    joined = both.with_lines(both.data, both.indices, both.indptr[::2])
    return sort_indices(joined, rows, DuplicateMerger(policy, announce=False))
