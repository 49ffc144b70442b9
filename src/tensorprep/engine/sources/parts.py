"""A sparse or list array as the dense parts that files store, for writers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.segments import offsets_from_counts
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import Streamed, from_array, map_blocks
from tensorprep.engine.sources.cache import Spooled, cache_unless_rereadable
from tensorprep.engine.sources.cursor import rechunk
from tensorprep.engine.sources.long_lists import span_elements
from tensorprep.engine.sources.streams import split_block
from tensorprep.model.dtypes import DType, index_dtype
from tensorprep.model.errors import DataError
from tensorprep.model.source import Source, all_as
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Compressed, Coo, Dense, Ragged

T = TypeVar("T")
Columns = tuple[Array, ...]
_POINTERS_PER_BLOCK = 1 << 18


class SparseParts:
    """The parts with a row for each entry stream side by side. `indptr` is kept until its dtype is known."""

    def __init__(self, source: Source, forced_index_dtype: DType | None = None) -> None:
        self._source, self._forced = source, forced_index_dtype
        self._spool = Spool()
        self._pointers: list[Array] = [np.zeros(1, np.int32)]
        self.entries = 0
        spec = source.spec
        self.compressed = spec.layout in ("csr", "csc")
        self.row_shape = source.shape[1:] if spec.layout == "row_sparse" else ()
        """The shape of one row of `data`."""
        self.index_dtype = self._dtype_for(*source.shape)
        indices = [f"coords_{axis}" for axis in range(spec.rank)] if spec.layout == "coo" else ["indices"]
        self.dtypes = {"data": spec.dtype} | dict.fromkeys(indices, self.index_dtype)

    def columns(self) -> Iterator[Columns]:
        """Yield blocks of the parts that `dtypes` names."""
        return self.map_columns(lambda columns: columns)

    def map_columns(self, function: Callable[[Columns], T]) -> Iterator[T]:
        """Yield `function` of each of `columns`, called by the thread that has just computed them."""

        def split(block: Block, _: int) -> tuple[int, Array | None, T]:
            block = block.map_arrays(to_host)
            assert not isinstance(block, Dense | Ragged)
            indices = block.coords if isinstance(block, Coo) else (block.indices,)
            result = function((block.data, *(ids.astype(self.index_dtype, copy=False) for ids in indices)))
            return len(block.data), block.indptr if isinstance(block, Compressed) else None, result

        for entries, indptr, result in map_blocks(self._source, split):
            if indptr is not None:
                ends = indptr[1:].astype(index_dtype(self.entries + entries))
                ends += self.entries
                self._pointers.append(self._spool.store(ends))
            self.entries += entries
            yield result

    def pointers(self) -> tuple[DType, Iterator[Array]]:
        """Return the dtype and blocks of `indptr`, once `columns` has run to its end."""
        dtype = self._dtype_for(*self._source.shape, self.entries)
        pieces = (piece[:].astype(dtype, copy=False) for piece in self._pointers)
        return dtype, rechunk(pieces, _POINTERS_PER_BLOCK)

    def _dtype_for(self, *bounds: int) -> DType:
        needed = index_dtype(*bounds)
        if self._forced is not None and self._forced.itemsize < needed.itemsize:
            raise DataError(f"{self._forced} indices cannot count to {max(bounds):,}.", hint="Use --index-dtype int64.")
        return needed if self._forced is None else self._forced


def list_parts(source: Source) -> dict[str, Source]:
    """Return lists as the dense arrays `data`, `indptr` and, if any list is missing, `valid`. This reads them once."""
    if spans := source.long_lists():
        parts = {"data": span_elements(spans), "indptr": from_array(offsets_from_counts(spans.lengths))}
        return parts if spans.valid.all() else parts | {"valid": from_array(spans.valid)}
    source, spool = cache_unless_rereadable(source), Spool()
    pointers, flags = [Dense(np.zeros(1, np.int64))], []
    elements, any_missing = 0, False
    for block in all_as(Ragged, source.blocks()):
        valid = block.valid_mask()
        pointers.append(Dense(spool.store(block.indptr[1:].astype(np.int64) + elements)))
        flags.append(Dense(spool.store(valid)))
        elements += len(block.data)
        any_missing |= not valid.all()
    parts = {
        "data": list_elements(source, elements),
        "indptr": Spooled(Spec("dense", (source.shape[0] + 1,), np.dtype(np.int64)), spool, pointers),
    }
    if any_missing:
        parts["valid"] = Spooled(Spec("dense", source.shape, np.dtype(bool)), spool, flags)
    return parts


def list_elements(source: Source, count: int | None = None) -> Source:
    """Return the elements of all lists as one vector. Unless their `count` is known, that takes a pass."""
    if spans := source.long_lists():
        return span_elements(spans)
    count = source.spec.nnz if count is None else count
    if count is None:
        return list_parts(source)["data"]

    def produce() -> Iterator[Block]:
        for block in source.blocks():
            yield from split_block(Dense(block.data), budget().block_items)

    return Streamed(source.spec.with_layout("dense", (count,)), produce)
