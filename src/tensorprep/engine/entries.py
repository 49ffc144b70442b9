"""An array of any layout as a stream of entries: as stored, or sorted with repeats merged."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from tensorprep.backend import blocks, sorting
from tensorprep.backend.arrays import module_of
from tensorprep.backend.duplicates import merge_runs
from tensorprep.backend.segments import kept, segment_ids
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sort import Keys, Pairs, sort_stream
from tensorprep.engine.sources import Mapped, Streamed, load
from tensorprep.engine.streams import numbered
from tensorprep.model.source import Block, Positions, Source
from tensorprep.model.spec import Spec, index_dtype
from tensorprep.model.tensors import Array, Compressed, Coo
from tensorprep.model.wording import counted

KEEP = "keep"
"""The duplicates policy that sorts repeated entries without merging them."""


class Merger:
    """Merges repeated entries by a policy, and says how many there were."""

    def __init__(self, policy: str = "sum", *, announce: bool = True) -> None:
        self.policy, self._announce = policy, announce
        self._merged = 0
        self._lock = threading.Lock()

    def merge(self, keys: Sequence[Array], values: Array, position: Callable[[int], str]) -> tuple[Array | None, Array]:
        """For sorted entries: a mask of those that stay, or None if all do, and their values."""
        if self.policy == KEEP:
            return None, values
        first = sorting.run_starts(keys)
        if bool(first.all()):
            return None, values
        merged = merge_runs(values, first, self.policy, position)
        with self._lock:
            self._merged += len(values) - len(merged)
        return first, merged

    def report(self) -> None:
        count, self._merged = self._merged, 0
        if count and self._announce:
            runtime().note(f"merged {counted(count, 'repeated entry', 'repeated entries')} by {self.policy}.")


def coo_spec(spec: Spec) -> Spec:
    if spec.layout == "coo":
        return spec
    in_order = spec.layout in ("dense", "row_sparse") or (spec.layout == "csr" and spec.canonical)
    return spec.but(layout="coo", nnz=spec.nnz if spec.layout in ("csr", "csc") else None, canonical=in_order)


def as_coo(source: Source) -> Source:
    """The entries in their stored order."""
    if source.spec.layout == "coo":
        return source
    return Mapped(source, coo_spec(source.spec), lambda block, rows: blocks.entries(block, _first(rows), source.shape))


def sorted_entries(source: Source, order: Sequence[int], whole: int, merger: Merger) -> Iterator[Coo]:
    """Entries sorted by the axes in `order`. Those that agree on the first `whole` of them share a block."""
    spec, shape = source.spec, source.shape
    stored_order = [1, 0] if spec.layout == "csc" else list(range(spec.rank))
    if list(order) == stored_order and (spec.layout != "coo" or (spec.canonical and whole == spec.rank)):
        yield from as_coo(canonical(source, merger)).blocks()
        return
    bits = [sorting.bits_for(shape[axis]) for axis in order]
    if sum(bits) > sorting.KEY_BITS:
        yield _sort_whole(load(as_coo(source), "an array of more than 2^62 cells"), order, merger)
    elif 0 not in shape:
        yield from _sort_by_key(source, order, bits, whole, merger)
    else:
        yield from as_coo(source).blocks()
    merger.report()


def canonical(source: Source, merger: Merger | None = None) -> Source:
    """The same layout with sorted indices and no repeats."""
    spec, merger = source.spec, merger or Merger()
    if spec.canonical or spec.layout in ("dense", "row_sparse"):
        return source
    result = spec if merger.policy == KEEP else spec.but(nnz=None, canonical=True)
    if spec.layout == "coo":
        return Streamed(result, lambda: sorted_entries(source, range(spec.rank), spec.rank, merger))
    return Mapped(source, result, partial(sort_lines, merger=merger), after=merger.report)


def sort_lines(block: Compressed, rows: Positions, merger: Merger) -> Compressed:
    """The block with the indices of each row in order."""
    xp, indices = module_of(block.data), block.indices
    rising = xp.ones(len(indices) + 1, bool)
    rising[1:-1] = indices[1:] > indices[:-1]
    rising[block.indptr] = True
    if bool(rising.all()):
        return block
    lines = segment_ids(block.indptr)
    bits = [sorting.bits_for(len(rows)), sorting.bits_for(block.shape[1 - block.major])]
    if sum(bits) > sorting.KEY_BITS:
        order = xp.lexsort(xp.stack([indices.astype(np.int64), lines]))
        indices, values = indices[order], block.data[order]
    else:
        keys, values = sorting.sort_pairs(sorting.pack([lines, indices], bits), block.data)
        indices = sorting.unpack(keys, bits, index_dtype(*block.shape))[1]

    def position(place: int) -> str:
        return str((int(rows[int(lines[place])]), int(indices[place]))[:: -1 if block.major else 1])

    stays, values = merger.merge([lines, indices], values, position)
    if stays is None:
        return block.with_lines(values, indices, block.indptr)
    return block.with_lines(values, kept(indices, stays), sorting.compress(kept(lines, stays), 0, len(rows)))


def _sort_by_key(source: Source, order: Sequence[int], bits: list[int], whole: int, merger: Merger) -> Iterator[Coo]:
    spec, shape = source.spec, source.shape

    def pairs(start: int, block: Block) -> Pairs:
        entries = blocks.entries(block, start, shape)
        return sorting.pack([entries.coords[axis] for axis in order], bits), entries.data

    def decode(keys: Array, values: Array) -> Coo:
        coords = dict(zip(order, sorting.unpack(keys, bits, index_dtype(*shape)), strict=True))
        return Coo(values, tuple(coords[axis] for axis in range(spec.rank)), shape)

    def finish(keys: Array, values: Array) -> Coo:
        stays, values = merger.merge([keys], values, lambda place: _position(decode(keys, values), place))
        return decode(keys if stays is None else kept(keys, stays), values)

    # Between CSR and CSC, the entries arrive in the order of the axis that is sorted last.
    sorted_bits = bits[-1] if spec.rank == 2 and spec.major == order[-1] else 0
    keys = Keys(0, shape[order[0]] << sum(bits[1:]), sum(bits[whole:]), sorted_bits)
    suppliers = (partial(pairs, start, block) for start, block in numbered(source.blocks()))
    return sort_stream(suppliers, keys, spec.stored, finish)


def _sort_whole(entries: Coo, order: Sequence[int], merger: Merger) -> Coo:
    """For shapes whose positions do not fit one key."""
    if not len(entries.data):
        return entries
    xp = module_of(entries.data)
    ordered = entries.entries(xp.lexsort(xp.stack([entries.coords[axis].astype(np.int64) for axis in reversed(order)])))
    stays, values = merger.merge(ordered.coords, ordered.data, partial(_position, ordered))
    return ordered if stays is None else ordered.entries(stays).with_data(values)


def _position(entries: Coo, place: int) -> str:
    return f"({', '.join(str(int(coord[place])) for coord in entries.coords)})"


def _first(rows: Positions) -> int:
    return int(rows[0]) if len(rows) else 0
