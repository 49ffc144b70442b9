"""The typed columns of a table, from the matrix that it was stored as."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.sources.basic import Deferred, Mapped
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.long_rows import flatten, split_rows, unflatten
from tensorprep.io.labels.entries import Entry, Json, entries_from_json, parse_dtype
from tensorprep.io.missing import to_exact
from tensorprep.model.dtypes import TEXT, DType, is_masked, nullable_dtype, value_dtype
from tensorprep.model.missing import fill_missing, missing_mask, with_missing
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Dense
from tensorprep.model.text import to_text
from tensorprep.model.variable import Variable


def split_columns(key: str, matrix: Variable, runs: list[Json]) -> dict[str, Variable]:
    """Return the columns that `runs` describe. The matrix is transposed once, and only if a column is read."""
    entries, spec = dict(entries_from_json(runs)), matrix.spec
    if not spec.dense or spec.rank not in (1, 2) or len(entries) != (*spec.shape, 1)[1]:
        return {}
    if spec.rank == 1:
        return dict.fromkeys(entries, Variable(matrix.source, matrix.dims))

    @cache
    def column_getter() -> Callable[[int], Source]:
        transposed = transpose(matrix.source, (1, 0))
        return split_rows(unflatten(Cached(flatten(transposed)), transposed.shape))

    def build(position: int, column: Spec) -> Source:
        convert = partial(_convert, key, dtype=column.dtype)
        return Mapped(column_getter()(position), column, lambda block, _: Dense(convert(block.data)))

    specs = {entry: _column_spec(entry, spec) for entry in set(entries.values())}
    return {
        name: Variable(Deferred(specs[entry], partial(build, position, specs[entry])), matrix.dims[:1])
        for position, (name, entry) in enumerate(entries.items())
    }


def _column_spec(entry: Entry, matrix: Spec) -> Spec:
    dtype = parse_dtype(entry.dtype or "")
    if entry.nullable:
        dtype = nullable_dtype(dtype)
    return Spec("dense", matrix.shape[:1], dtype, categories=entry.categories, nullable=entry.nullable)


def _convert(key: str, values: Array, dtype: DType) -> Array:
    """Return a column of the matrix in its own dtype."""
    if dtype == TEXT:
        return to_text(values)
    if values.dtype == dtype:
        return values
    if is_masked(dtype):
        return with_missing(to_exact(key, fill_missing(values), value_dtype(dtype)), missing_mask(values))
    return to_exact(key, fill_missing(values) if is_masked(values.dtype) else values, dtype)
