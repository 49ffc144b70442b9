"""The merge executor: the entries of two sorted CSR or CSC matrices together, row by row and without a sort."""

from __future__ import annotations

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.compressed import try_merge_rows
from tensorprep.engine.executors.entries import KEEP, DuplicateMerger, sort_indices
from tensorprep.engine.runtime.context import device_map
from tensorprep.engine.sources.basic import Streamed
from tensorprep.engine.sources.cursor import zip_rows
from tensorprep.model.source import Source, Span, all_as
from tensorprep.model.tensors import Block, Compressed


def merge(left: Source, right: Source, policy: str) -> Source:
    """Return one matrix out of two of one spec. `policy` says what a position that both store gets.

    With `KEEP`, they must share no position, and may have duplicates. Otherwise both are canonical.
    """

    def merge_blocks(item: tuple[Span, list[Block]]) -> Compressed:
        span, pair = item
        second, first = all_as(Compressed, pair)
        merged = try_merge_rows(first, second, "last" if policy == KEEP else policy)
        return merged or _merge_by_sorting(first, second, range(*span), policy)

    # The right side may be a sort, which reads all its input at once. Passes that overlap would mix their notes.
    return Streamed(left.spec.replace(nnz=None), lambda: device_map(merge_blocks, zip_rows([right, left])))


def _merge_by_sorting(first: Compressed, second: Compressed, rows: range, policy: str) -> Compressed:
    """Put each row of the second after that of the first, and sort the indices."""
    count = len(rows)
    (both,) = all_as(
        Compressed, [blocks.take(blocks.join([first, second]), np.arange(2 * count).reshape(2, -1).T.ravel())]
    )
    joined = both.with_lines(both.data, both.indices, both.indptr[::2])
    return sort_indices(joined, rows, DuplicateMerger(policy, announce=False))
