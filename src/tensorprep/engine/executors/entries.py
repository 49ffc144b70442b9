"""An array of any layout as a stream of entries: as stored, filtered, or sorted with duplicates merged."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tensorprep.backend import blocks, sorting
from tensorprep.backend.arrays import DeviceCache, array_module, nonzero_mask, nonzero_row_mask, on_host
from tensorprep.backend.buckets import Buckets, Pairs, SortedEntries
from tensorprep.backend.compressed import indices_ascend
from tensorprep.backend.coordinates import isin_sorted, unravel
from tensorprep.backend.duplicates import merge_duplicates
from tensorprep.backend.segments import segment_ids
from tensorprep.engine.executors.sort import Keys, map_buckets
from tensorprep.engine.runtime.context import budget, note
from tensorprep.engine.sources.basic import Mapped, Streamed, load
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.streams import groups_with_offsets, has_long_rows, join_group, row_memory
from tensorprep.model.dtypes import index_dtype
from tensorprep.model.source import Positions, Source, all_as, first_position
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Block, Compressed, Coo, RowSparse
from tensorprep.model.wording import format_count

KEEP = "keep"
"""The duplicates policy that sorts duplicates without merging them."""


class DuplicateMerger:
    """Merges duplicate entries by a policy, and says how many there were."""

    def __init__(self, policy: str = "sum", *, announce: bool = True) -> None:
        self.policy, self._announce = policy, announce
        self._merged = 0
        self._lock = threading.Lock()

    @property
    def distinct(self) -> bool:
        return self.policy != KEEP

    def merge(self, entries: SortedEntries, position: Callable[[int], Sequence[int]]) -> None:
        """Merge in place. `position` gives the coordinates of the entry at a place, for a message."""
        if len(entries.duplicate_places):
            merge_duplicates(entries, self.policy, lambda place: f"({', '.join(map(str, position(place)))})")
            with self._lock:
                self._merged += len(entries.duplicate_places)

    def report(self) -> None:
        count, self._merged = self._merged, 0
        if count and self._announce:
            note(f"merged {format_count(count, 'duplicate entry', 'duplicate entries')} by {self.policy}.")


def coo_spec(spec: Spec) -> Spec:
    if spec.layout == "coo":
        return spec
    spec.refuse_lists("given another layout")
    in_order = spec.layout in ("dense", "row_sparse") or (spec.layout == "csr" and spec.canonical)
    return spec.replace(layout="coo", nnz=spec.nnz if spec.layout in ("csr", "csc") else None, canonical=in_order)


def to_coo(source: Source) -> Source:
    """Return the entries in their stored order."""
    if source.spec.layout == "coo":
        return source
    if has_long_rows(source.spec):

        def find_entries(block: Block, places: Positions) -> Coo:
            found = array_module(block.data).flatnonzero(nonzero_mask(block.data))
            return Coo(block.data[found], unravel(found + first_position(places), source.shape), source.shape)

        return Mapped(flatten(source), coo_spec(source.spec), find_entries)
    return Mapped(
        source, coo_spec(source.spec), lambda block, rows: blocks.to_coo(block, first_position(rows), source.shape)
    )


def coo_blocks(source: Source) -> Iterator[Coo]:
    """Yield the entries of an array of any layout, in their stored order."""
    return all_as(Coo, to_coo(source).blocks())


def sorted_entries(source: Source, order: Sequence[int], whole: int, merger: DuplicateMerger) -> Iterator[Coo]:
    """Yield the entries sorted by the axes in `order`. Those that agree on the first `whole` of them share a block."""
    if has_long_rows(source.spec):
        source = to_coo(source)
    spec, shape = source.spec, source.shape
    stored_order = [1, 0] if spec.layout == "csc" else list(range(spec.rank))
    already_sorted = spec.layout != "coo" or (spec.canonical and whole in (1, spec.rank))
    if list(order) == stored_order and already_sorted:
        stream = coo_blocks(to_canonical(source, merger))
        yield from _whole_rows(stream) if spec.layout == "coo" and whole < spec.rank else stream
        return
    bits = [sorting.bits_for(shape[axis]) for axis in order]
    if sum(bits) > sorting.KEY_BITS:
        entries = load(to_coo(source), "an array of more than 2^62 cells")
        yield _sort_whole(blocks.to_coo(entries, 0, shape), order, merger)
    elif 0 not in shape:
        yield from _sort_by_key(source, order, bits, whole, merger)
    else:
        yield from coo_blocks(source)
    merger.report()


def _whole_rows(stream: Iterator[Coo]) -> Iterator[Coo]:
    """Yield sorted entries cut only between rows. Just the rows that span blocks are copied."""
    open_row: list[Coo] = []
    for block in (block for block in stream if len(block.data)):
        rows = block.coords[0]
        xp = array_module(rows)
        first_end = int(xp.searchsorted(rows, open_row[0].coords[0][:1], side="right")[0]) if open_row else 0
        last_start = max(first_end, int(xp.searchsorted(rows, rows[-1:])[0]))
        open_row += [block.entries(slice(first_end))] if first_end else []
        count = sum(len(part.data) for part in open_row)
        budget().require(row_memory(count, block.data.dtype), f"a row of over {count:,} entries")
        if first_end == len(rows):
            continue
        if open_row:
            yield from all_as(Coo, [blocks.join(open_row)])
        if last_start > first_end:
            yield block.entries(slice(first_end, last_start))
        open_row = [block.entries(slice(last_start, None))]
    if open_row:
        yield from all_as(Coo, [blocks.join(open_row)])


def to_canonical(source: Source, merger: DuplicateMerger | None = None) -> Source:
    """Return the same layout with sorted indices and no duplicates."""
    spec, merger = source.spec, merger or DuplicateMerger()
    if spec.canonical or spec.layout in ("dense", "row_sparse", "list"):
        return source
    result = spec.replace(nnz=None, canonical=True) if merger.distinct else spec
    if spec.layout == "coo":
        return Streamed(result, lambda: sorted_entries(source, range(spec.rank), spec.rank, merger))
    return Mapped(source, result, partial(sort_indices, merger=merger), after=merger.report, keeps_entries=True)


def sort_indices(block: Compressed, rows: Positions, merger: DuplicateMerger) -> Compressed:
    """Return the block with the indices of each row in order."""
    if indices_ascend(block):
        return block
    coords = [segment_ids(block.indptr), block.indices]
    bits = [sorting.bits_for(len(rows)), sorting.bits_for(block.shape[1 - block.major])]
    if sum(bits) > sorting.KEY_BITS:
        entries = sorting.sort_wide_entries(coords, block.data, distinct=merger.distinct)
    else:
        pairs = sorting.one_bucket(Pairs(coords, bits, block.data))
        entries = sorting.sort_entries(pairs, bits, index_dtype(*block.shape), distinct=merger.distinct)
    lines, indices = entries.coords
    flip = -1 if block.major else 1
    merger.merge(entries, lambda place: (int(rows[int(lines[place])]), int(indices[place]))[::flip])
    return block.with_lines(entries.values, indices, sorting.indptr_from_sorted(lines, 0, len(rows)))


def _sort_by_key(
    source: Source, order: Sequence[int], bits: list[int], whole: int, merger: DuplicateMerger
) -> Iterator[Coo]:
    spec, shape = source.spec, source.shape
    # Between CSR and CSC, the entries arrive in the order of the axis that is sorted last.
    sorted_bits = bits[-1] if spec.rank == 2 and spec.major == order[-1] else 0

    def pairs(start: int, group: list[Block]) -> Pairs:
        entries = blocks.to_coo(join_group(group), start, shape)
        return Pairs([entries.coords[axis] for axis in order], bits, entries.data)

    def sort(buckets: Buckets) -> Coo:
        dtype = index_dtype(*shape)
        entries = sorting.sort_entries(buckets, bits, dtype, distinct=merger.distinct, sorted_bits=sorted_bits)
        return _merge_duplicates(entries, order, shape, merger)

    keys = Keys(0, shape[order[0]] << sum(bits[1:]), sum(bits[whole:]))
    # Every bucket is gathered from every block, so many small blocks would take quadratic time.
    suppliers = (partial(pairs, *item) for item in groups_with_offsets(source.blocks(), budget().block_items))
    return map_buckets(sort, suppliers, keys, spec.stored_count)


def _sort_whole(entries: Coo, order: Sequence[int], merger: DuplicateMerger) -> Coo:
    """Sort entries whose positions do not fit one 64-bit key."""
    if not len(entries.data):
        return entries
    coords = [entries.coords[axis] for axis in order]
    ordered = sorting.sort_wide_entries(coords, entries.data, distinct=merger.distinct)
    return _merge_duplicates(ordered, order, entries.shape, merger)


def _merge_duplicates(entries: SortedEntries, order: Sequence[int], shape: Shape, merger: DuplicateMerger) -> Coo:
    """Return the merged entries, with the axes that were sorted in `order` back in their own order."""
    coords = tuple(entries.coords[order.index(axis)] for axis in range(len(shape)))
    merger.merge(entries, lambda place: [int(coord[place]) for coord in coords])
    return Coo(entries.values, coords, shape)


def filter_entries(source: Source, wanted: Callable[[Block, Positions], Array]) -> Source:
    """Return the entries of a sparse array that a mask keeps. For row-sparse, the mask is over stored rows."""

    def keep(block: Coo | Compressed | RowSparse, rows: Positions) -> Block:
        mask = wanted(block, rows)
        return block if on_host(mask) and mask.all() else blocks.filter_entries(block, mask)

    return Mapped(source, source.spec.replace(nnz=None), keep)


def eliminate_zeros(source: Source) -> Source:
    """Return a sparse array without its stored zeros, or for row-sparse, its rows of them."""
    return filter_entries(source, lambda block, _: nonzero_row_mask(block.data))


def filter_entries_by_index(source: Source, ascending: Array, axis: int, *, invert: bool = False) -> Source:
    """Return the entries whose coordinate on `axis` is, or with `invert` is not, among the host ids `ascending`."""
    table = DeviceCache(ascending)

    def wanted(block: Block, rows: Positions) -> Array:
        ids = block.indices if isinstance(block, RowSparse) else blocks.coordinates(block, rows)[axis]
        return isin_sorted(ids, table.on_device_of(ids)) != invert

    return filter_entries(source, wanted)


def concat_entries(sources: Sequence[Source]) -> Source:
    """Return the entries of arrays of one shape and dtype, as one COO array."""
    entries = [to_coo(source) for source in sources]
    spec = entries[0].spec.replace(nnz=None, canonical=False, nullable=any(each.spec.nullable for each in entries))
    return Streamed(spec, lambda: (block for source in entries for block in source.blocks()))
