"""Columns of text that stay in UTF-8 buffers, so that ids are selected and numbered without Python objects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import InMemory
from tensorprep.engine.sources.cache import Spooled
from tensorprep.engine.sources.streams import split_block
from tensorprep.model.dtypes import TEXT
from tensorprep.model.source import Positions, Source, all_as
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Block, Dense, Ragged


class Utf8Column(Source):
    """A vector of `TEXT`, kept as `byte_rows`: a list of uint8 for each item. Rows are selected and joined as such."""

    def __init__(self, byte_rows: Source, *, nullable: bool = False) -> None:
        self.spec = Spec("dense", byte_rows.shape[:1], TEXT, nullable=nullable)
        self.cost, self.byte_rows = byte_rows.derived_cost(), byte_rows

    @classmethod
    def from_utf8(cls, text: Utf8, *, nullable: bool = False) -> Utf8Column:
        return cls(InMemory(to_byte_rows(text)), nullable=nullable)

    @classmethod
    def from_spool(cls, spool: Spool, stored: Sequence[Block], *, nullable: bool = False) -> Utf8Column:
        """Return the column of blocks that `store_utf8` has given."""
        rows, size = sum(block.shape[0] for block in stored), sum(len(block.data) for block in stored)
        return cls(Spooled(Spec("list", (rows,), np.dtype(np.uint8), size), spool, stored), nullable=nullable)

    def with_byte_rows(self, byte_rows: Source) -> Source:
        return Utf8Column(byte_rows, nullable=self.spec.nullable).with_spec(categories=self.spec.categories)

    def blocks(self) -> Iterator[Block]:
        return _decode(self.byte_rows.blocks())

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        return _decode(self.byte_rows.blocks_at(positions))


def to_byte_rows(text: Utf8) -> Ragged:
    return Ragged(text.data, text.offsets)


def store_utf8(spool: Spool, text: Utf8) -> Block:
    return to_byte_rows(text).map_arrays(spool.store)


def utf8_blocks(source: Source) -> Iterator[Utf8]:
    """Yield the items of any array of `TEXT`, flattened."""
    if isinstance(source, Utf8Column):
        return _to_utf8(source.byte_rows.blocks())
    return (Utf8.from_text(block.data) for block in source.blocks())


def _to_utf8(byte_rows: Iterable[Block]) -> Iterator[Utf8]:
    return (Utf8(block.indptr, block.data) for block in all_as(Ragged, byte_rows))


def _decode(byte_rows: Iterable[Block]) -> Iterator[Block]:
    """As Python objects, short items take many times their room, so they are decoded a few at a time."""
    smaller = (part for block in byte_rows for part in split_block(block, budget().block_items // 4))
    return (Dense(text.to_text()) for text in _to_utf8(smaller))
