"""Dropping some of a sparse array's entries, and adding others."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorprep.backend import blocks
from tensorprep.backend.arrays import Table, module_of, nonzero_rows
from tensorprep.backend.coordinates import among
from tensorprep.engine.entries import as_coo
from tensorprep.engine.sources import Mapped, Streamed
from tensorprep.model.source import Block, Positions, Source
from tensorprep.model.tensors import Array, RowSparse


def entries_where(source: Source, wanted: Callable[[Block, Positions], Array]) -> Source:
    """The entries of a sparse array that a mask keeps. For row-sparse, the mask is over stored rows."""

    def keep(block: Block, rows: Positions) -> Block:
        places = module_of(block.data).flatnonzero(wanted(block, rows))
        return blocks.take(block, places) if isinstance(block, RowSparse) else blocks.keep_entries(block, places)

    return Mapped(source, source.spec.but(nnz=None), keep)


def without_zeros(source: Source) -> Source:
    """A sparse array without its stored zeros, or for row-sparse, its rows of them."""
    return entries_where(source, lambda block, _: nonzero_rows(block.data))


def entries_at(source: Source, ascending: Array, axis: int, *, invert: bool = False) -> Source:
    """The entries whose coordinate on `axis` is, or with `invert` is not, among the host ids `ascending`."""
    table = Table(ascending)

    def wanted(block: Block, rows: Positions) -> Array:
        ids = block.indices if isinstance(block, RowSparse) else blocks.coordinates(block, rows)[axis]
        return among(ids, table.beside(ids)) != invert

    return entries_where(source, wanted)


def overlaid(sources: Sequence[Source]) -> Source:
    """The entries of arrays of one shape and dtype, as one COO array."""
    entries = [as_coo(source) for source in sources]
    spec = entries[0].spec.but(nnz=None, canonical=False)
    return Streamed(spec, lambda: (block for source in entries for block in source.blocks()))
