"""A short, wide matrix, such as COO coordinates or 2 x E edges, as one stream for each row."""

from __future__ import annotations

from tensorprep.engine.indexing import index
from tensorprep.engine.stored import StoredDense
from tensorprep.model.errors import DataError
from tensorprep.model.source import Source
from tensorprep.model.spec import MAX_RANK


def matrix_rows(matrix: Source, what: str) -> list[Source]:
    if matrix.spec.sparse or matrix.spec.rank != 2 or matrix.shape[0] > MAX_RANK:
        raise DataError(f"{what} is {matrix.spec}, not a dense matrix with a row for each axis.")
    rows = range(matrix.shape[0])
    return [(matrix.row(row) if isinstance(matrix, StoredDense) else None) or index(matrix, (row,)) for row in rows]
