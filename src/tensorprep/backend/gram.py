"""The Gram matrix `X.T @ X` of sparse rows. Each cell's terms are added in the order of the rows."""

from __future__ import annotations

import numpy as np

from tensorprep.backend import native
from tensorprep.backend.arrays import array_module
from tensorprep.backend.segments import fold_at, gather_segments, offsets_from_counts, repeat_segments
from tensorprep.model.tensors import Array, Compressed


def add_gram(gram: Array, rows: Compressed, first: int, step: int, most: int) -> None:
    """Add canonical float64 rows to the upper triangle of `gram`, in every `step`th of its rows from `first`.

    So threads can share one matrix. About `most` products are held at a time.
    """
    if native.supports_compressed(rows):
        native.add_gram(gram, rows, first, step)
        return
    xp, columns = array_module(gram), rows.indices.astype(np.int64)
    chosen = xp.flatnonzero(columns % step == first)
    tails = repeat_segments(rows.indptr[1:], rows.indptr)[chosen] - chosen  # each entry meets the rest of its row
    count = max(1, most // int(tails.max())) if len(chosen) else 1
    for start in range(0, len(chosen), count):
        entries, offsets = chosen[start : start + count], offsets_from_counts(tails[start : start + count])
        cells = repeat_segments(columns[entries] * len(gram), offsets) + gather_segments(columns, entries, offsets)
        products = repeat_segments(rows.data[entries], offsets) * gather_segments(rows.data, entries, offsets)
        fold_at("add", gram.reshape(-1), cells, products)


def highest_sparse_density(like: Array) -> float:
    """Return the share of stored values above which dense tiles are quicker, on the device of `like`."""
    return 1 / 3 if native.supports(like) else 1 / 16
