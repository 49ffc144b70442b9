"""The factorize executor: each value's number among the sorted distinct values. Only those are sorted, and held."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import DeviceCache, to_host
from tensorprep.backend.ids import IdBitmap, Ids, IdTable, to_ids
from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.executors.lists import Flattened
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import Mapped, from_array
from tensorprep.engine.sources.cache import Spooled, cache_unless_random_access
from tensorprep.engine.sources.long_rows import flatten, unflatten
from tensorprep.engine.sources.text import Utf8Column, utf8_blocks
from tensorprep.model.dtypes import TEXT, DType, can_hold_gaps
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Dense

_CODE = np.dtype(np.int32)
_MAX_BITMAP_BITS = 1 << 28
_BITS_PER_ID = 1024
"""Ids that are spread more thinly than this are hashed."""
_BYTES_PER_BIT = 32
"""The memory that listing the distinct ids takes, for each bit that is set."""


class Factorized(NamedTuple):
    codes: list[Source]
    """For each source, in its shape, the position of each value among `distinct`."""
    distinct: Source
    """In ascending order, with NaN and missing values last."""


def factorize(sources: Sequence[Source], dtype: DType = _CODE) -> Factorized:
    """Number the values of dense arrays or lists of one dtype together. The codes are int32 or int64."""
    if lists := {source: Flattened(source) for source in sources if source.spec.ragged}:
        found = factorize([lists[each].elements if each in lists else each for each in sources], dtype)
        pairs = zip(sources, found.codes, strict=True)
        return found._replace(codes=[lists[each].to_lists(codes) if each in lists else codes for each, codes in pairs])
    numbered = None
    if IdBitmap.supports(sources[0].spec.dtype):
        sources = list(map(cache_unless_random_access, sources))
        numbered = _try_number_by_bitmap(sources, dtype)
    if numbered is None:
        numbered = _number_by_hashing(sources, dtype)
    if len(sources) == 1:
        numbered.codes[0].id_count = numbered.distinct.shape[0]
    return numbered


def _try_number_by_bitmap(sources: Sequence[Source], dtype: DType) -> Factorized | None:
    cells = sum(source.spec.cells or 0 for source in sources)
    bitmap = IdBitmap(min(_MAX_BITMAP_BITS, _BITS_PER_ID * cells, budget().total // _BYTES_PER_BIT))
    if not all(bitmap.try_add(ids) for source in sources for ids in _id_blocks(source)):
        return None

    def rank(block: Block, _: Positions) -> Block:
        return Dense(bitmap.rank(to_host(block.data), dtype))

    codes: list[Source] = [Mapped(each, Spec("dense", each.shape, dtype), rank, elementwise=True) for each in sources]
    return Factorized(codes, from_array(bitmap.ids().astype(sources[0].spec.dtype)))


def _number_by_hashing(sources: Sequence[Source], dtype: DType) -> Factorized:
    table = IdTable(sources[0].spec.dtype)
    first_seen = [encode(source, table) for source in sources]
    order = table.argsort()
    ranks = np.empty(len(order), dtype)
    ranks[order] = np.arange(len(order))
    nullable = any(source.spec.nullable for source in sources)
    return Factorized([look_up(codes, ranks) for codes in first_seen], take_ids(table, order, nullable=nullable))


def encode(source: Source, table: IdTable) -> Source:
    """Add a dense array's values to the table, and return their codes, which are kept in a spool."""
    spool, stored = Spool(), []
    for ids in _id_blocks(source):
        stored.append(Dense(spool.store(table.encode(ids))))
        budget().require(2 * table.nbytes, f"the table of {len(table):,} distinct values")  # it doubles as it grows
    return unflatten(Spooled(Spec("dense", (source.spec.cells,), _CODE), spool, stored), source.shape)


def _id_blocks(source: Source) -> Iterator[Ids]:
    if source.spec.dtype == TEXT:
        return utf8_blocks(source)
    return (to_ids(to_host(block.data)) for block in flatten(source).blocks())


def take_ids(table: IdTable, codes: Array, *, nullable: bool = False) -> Source:
    ids = table.ids()
    if isinstance(ids, Utf8):
        return Utf8Column.from_utf8(ids.take(codes), nullable=nullable)
    return from_array(ids[codes]).with_spec(nullable=nullable and can_hold_gaps(table.dtype))


def look_up(codes: Source, values: Array) -> Source:
    """Return `values[codes]`, for codes that are known to be in range."""
    table = DeviceCache(values)

    def gather(block: Block, _: Positions) -> Block:
        return block.with_data(blocks.take_along(table.on_device_of(block.data), block.data))

    return Mapped(codes, codes.spec.replace(dtype=values.dtype), gather, elementwise=True)
