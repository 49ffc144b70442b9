"""The zip executor: the blocks of several arrays, cut so that they cover the same positions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import to_host
from tensorprep.backend.coordinates import ravel
from tensorprep.backend.sorting import group_starts
from tensorprep.engine.executors.entries import DuplicateMerger, sorted_entries
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.cursor import zip_rows
from tensorprep.engine.sources.streams import block_spans, rows_per_block, split_block
from tensorprep.model.dtypes import INT64_MAX, index_dtype
from tensorprep.model.source import Source, all_as
from tensorprep.model.tensors import Array, Block, Coo


def zip_blocks(sources: Sequence[Source]) -> Iterator[tuple[Block, ...]]:
    """Yield a block of each source at a time.

    Dense sources and lists need equally many rows, and give the same rows. Sparse ones need one shape, and give host
    COO blocks with the same sorted coordinates: every position that any of them stores, with zeros where one does not.
    """
    if sources[0].spec.sparse:
        return _zip_entries(sources)
    spans = None
    if all(source.spec.dense for source in sources):
        width = sum(math.prod(source.shape[1:]) for source in sources)
        spans = block_spans(sources[0].shape[0], rows_per_block((width,), sources[0].spec.dtype))
    return (tuple(rows) for _, rows in zip_rows(sources, spans))


def _zip_entries(sources: Sequence[Source]) -> Iterator[tuple[Coo, ...]]:
    by_columns = all(source.spec.layout == "csc" for source in sources)
    order = [1, 0] if by_columns else list(range(sources[0].spec.rank))
    queues = [_EntryQueue(source, order) for source in sources]
    while last_keys := [queue.keys[-1] for queue in queues if queue.refill()]:
        keys, entries = zip(*(queue.take_through(min(last_keys)) for queue in queues), strict=True)
        yield entries if all(np.array_equal(each, keys[0]) for each in keys[1:]) else _on_union(keys, entries)


class _EntryQueue:
    """The sorted entries of one array that have been read and not yet zipped."""

    def __init__(self, source: Source, order: Sequence[int]) -> None:
        self._order = order
        stream = sorted_entries(source, order, source.spec.rank, DuplicateMerger(announce=False))
        self._stream = all_as(Coo, (part for block in stream for part in split_block(block, budget().block_items)))
        self._load(blocks.no_entries(source.shape, source.spec.dtype))

    def _load(self, entries: Coo) -> None:
        self._entries = entries.map_arrays(to_host)
        self.keys = _sort_keys(self._entries, self._order)

    def refill(self) -> bool:
        """Read on if no entries are waiting. Return whether any are."""
        while not len(self.keys) and (entries := next(self._stream, None)):
            self._load(entries)
        return bool(len(self.keys))

    def take_through(self, last: Array) -> tuple[Array, Coo]:
        count = int(self.keys.searchsorted(last, side="right"))
        taken = self.keys[:count], self._entries.entries(slice(count))
        self.keys, self._entries = self.keys[count:], self._entries.entries(slice(count, None))
        return taken


def _sort_keys(entries: Coo, order: Sequence[int]) -> Array:
    """Return each entry's flat position, or where that would overflow, the bytes of its coordinates."""
    coords = [entries.coords[axis] for axis in order]
    if math.prod(entries.shape) <= INT64_MAX:
        return ravel(coords, tuple(entries.shape[axis] for axis in order))
    return np.stack(coords, axis=1).astype(">i8").view(f"S{8 * len(coords)}").ravel()


def _on_union(keys: Sequence[Array], entries: Sequence[Coo]) -> tuple[Coo, ...]:
    union = np.sort(np.concatenate(keys), kind="stable")
    union, shape = union[group_starts([union])], entries[0].shape
    coords = np.empty((len(shape), len(union)), index_dtype(*shape))
    values = [np.zeros(len(union), each.data.dtype) for each in entries]
    for own_keys, each, spread in zip(keys, entries, values, strict=True):
        places = union.searchsorted(own_keys)
        coords[:, places], spread[places] = each.coords, each.data
    return tuple(Coo(data, tuple(coords), shape) for data in values)
