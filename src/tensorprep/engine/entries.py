"""An array of any layout as a stream of entries: as stored, or sorted with repeats merged."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tensorprep.backend import blocks, sorting
from tensorprep.backend.arrays import module_of
from tensorprep.backend.buckets import Buckets, Sorted
from tensorprep.backend.duplicates import merge_repeats
from tensorprep.backend.segments import segment_ids
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sort import Keys, Pairs, map_buckets
from tensorprep.engine.sources import Mapped, Streamed, load
from tensorprep.engine.streams import numbered
from tensorprep.model.source import Block, Positions, Source
from tensorprep.model.spec import Shape, Spec, index_dtype
from tensorprep.model.tensors import Compressed, Coo
from tensorprep.model.wording import counted

KEEP = "keep"
"""The duplicates policy that sorts repeated entries without merging them."""


class Merger:
    """Merges repeated entries by a policy, and says how many there were."""

    def __init__(self, policy: str = "sum", *, announce: bool = True) -> None:
        self.policy, self._announce = policy, announce
        self._merged = 0
        self._lock = threading.Lock()

    @property
    def distinct(self) -> bool:
        return self.policy != KEEP

    def merge(self, entries: Sorted, position: Callable[[int], Sequence[int]]) -> None:
        """In place. `position` gives the coordinates of the entry at a place, for a message."""
        if len(entries.repeat_places):
            merge_repeats(entries, self.policy, lambda place: f"({', '.join(map(str, position(place)))})")
            with self._lock:
                self._merged += len(entries.repeat_places)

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
    result = spec.but(nnz=None, canonical=True) if merger.distinct else spec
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
    coords = [segment_ids(block.indptr), indices]
    bits = [sorting.bits_for(len(rows)), sorting.bits_for(block.shape[1 - block.major])]
    if sum(bits) > sorting.KEY_BITS:
        entries = sorting.sort_wide_entries(coords, block.data, distinct=merger.distinct)
    else:
        pairs = sorting.one_bucket(sorting.pack(coords, bits), block.data)
        entries = sorting.sort_entries([pairs], bits, index_dtype(*block.shape), distinct=merger.distinct)
    lines, indices = entries.coords
    flip = -1 if block.major else 1
    merger.merge(entries, lambda place: (int(rows[int(lines[place])]), int(indices[place]))[::flip])
    return block.with_lines(entries.values, indices, sorting.compress(lines, 0, len(rows)))


def _sort_by_key(source: Source, order: Sequence[int], bits: list[int], whole: int, merger: Merger) -> Iterator[Coo]:
    spec, shape = source.spec, source.shape
    # Between CSR and CSC, the entries arrive in the order of the axis that is sorted last.
    sorted_bits = bits[-1] if spec.rank == 2 and spec.major == order[-1] else 0

    def pairs(start: int, block: Block) -> Pairs:
        entries = blocks.entries(block, start, shape)
        return sorting.pack([entries.coords[axis] for axis in order], bits), entries.data

    def sort(pieces: list[Buckets]) -> Coo:
        dtype = index_dtype(*shape)
        entries = sorting.sort_entries(pieces, bits, dtype, distinct=merger.distinct, sorted_bits=sorted_bits)
        return _merged(entries, order, shape, merger)

    keys = Keys(0, shape[order[0]] << sum(bits[1:]), sum(bits[whole:]))
    suppliers = (partial(pairs, start, block) for start, block in numbered(source.blocks()))
    return map_buckets(sort, suppliers, keys, spec.stored)


def _sort_whole(entries: Coo, order: Sequence[int], merger: Merger) -> Coo:
    """For shapes whose positions do not fit one key."""
    if not len(entries.data):
        return entries
    coords = [entries.coords[axis] for axis in order]
    ordered = sorting.sort_wide_entries(coords, entries.data, distinct=merger.distinct)
    return _merged(ordered, order, entries.shape, merger)


def _merged(entries: Sorted, order: Sequence[int], shape: Shape, merger: Merger) -> Coo:
    """With the axes, which were sorted in `order`, back in their own."""
    coords = tuple(entries.coords[order.index(axis)] for axis in range(len(shape)))
    merger.merge(entries, lambda place: [int(coord[place]) for coord in coords])
    return Coo(entries.values, coords, shape)


def _first(rows: Positions) -> int:
    return int(rows[0]) if len(rows) else 0
