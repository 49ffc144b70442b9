"""The typed columns of a table, from the matrix that it was stored as."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache

from tensorprep.engine.sources.basic import read_rows
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.positions import compose
from tensorprep.io.labels.entries import ArrayEntry, Json, entries_from_json, parse_dtype
from tensorprep.model.dtypes import TEXT, DType, is_masked, nullable_dtype, value_dtype
from tensorprep.model.lazy import LazyMapping, lazy
from tensorprep.model.missing import fill_missing, missing_mask, with_missing
from tensorprep.model.source import Access, Positions, ReadCost, Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import HeaderCell
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.text import to_text
from tensorprep.model.variable import Variable


def split_columns(key: str, matrix: Variable, runs: list[Json]) -> Mapping[str, Variable]:
    """Return the columns that `runs` describe. The matrix is transposed once, and only if a column is read."""
    entries, spec = dict(entries_from_json(runs)), matrix.spec
    if not spec.dense or spec.rank not in (1, 2) or len(entries) != (*spec.shape, 1)[1]:
        return {}
    if spec.rank == 1:
        return dict.fromkeys(entries, matrix)
    specs = {entry: _column_spec(entry, spec) for entry in set(entries.values())}
    positions = {name: position for position, name in enumerate(entries)}
    transposed = cache(lambda: Cached(flatten(lazy("engine.executors.transpose:transpose")(matrix.source, (1, 0)))))

    def make_column(name: str) -> Variable:
        source = _MatrixColumn(key, specs[entries[name]], transposed, positions[name])
        return Variable(source, matrix.dims[:1], encoding=HeaderCell(name, name) if matrix.dim(1) else None)

    return LazyMapping(entries, make_column)


class _MatrixColumn(Source):
    cost = ReadCost(Access.RANDOM)

    def __init__(self, key: str, spec: Spec, transposed: Callable[[], Source], position: int) -> None:
        """`transposed` gives the matrix's values, one column after another."""
        self.spec, self._key, self._transposed = spec, key, transposed
        self._rows = range(position * self.shape[0], (position + 1) * self.shape[0])

    def blocks(self) -> Iterator[Block]:
        return self.blocks_at(range(self.shape[0]))

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        for block in read_rows(self._transposed(), compose(self._rows, positions)):
            yield Dense(_convert(self._key, block.data, self.spec.dtype))


def _column_spec(entry: ArrayEntry, matrix: Spec) -> Spec:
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
    to_exact = lazy("io.missing:to_exact")
    if is_masked(dtype):
        return with_missing(to_exact(key, fill_missing(values), value_dtype(dtype)), missing_mask(values))
    return to_exact(key, fill_missing(values) if is_masked(values.dtype) else values, dtype)
