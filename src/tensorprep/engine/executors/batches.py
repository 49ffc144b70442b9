"""The batch executor: any rows of several arrays, read ahead, a window at a time and in ascending order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from tensorprep.backend import blocks
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.runtime.context import budget, device_map, ordered_map, runtime
from tensorprep.engine.sources.basic import InMemory, Mapped, SelectedRows, Uploaded, load, unwrap_upload
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.positions import compose
from tensorprep.engine.sources.text import Utf8Column
from tensorprep.model.dtypes import TEXT
from tensorprep.model.source import Access, Positions, Source, Span, positions_to_array
from tensorprep.model.tensors import Block

T = TypeVar("T")
Order = Callable[[int, int], Positions]
"""Gives the rows at a span of places."""
_NARROW_ROW_BYTES = 64
_MOST_READ_BYTES = 16 << 20
"""Reading more at once is no quicker, unless one window is larger."""
_BYTES_PER_PLACE = 64


class RowReader:
    """Gives any rows of an array. They are read as stored, and the maps that follow are left for each batch."""

    def __init__(self, source: Source) -> None:
        self._spec = source.spec
        if source.spec.sparse and source.spec.layout != "csr":
            source = restore_layout(reshape(source, (source.shape[0], math.prod(source.shape[1:]))), "csr")
        self._maps = source if isinstance(source, Mapped) and _can_map_later(source) else None
        root = self._maps.root if self._maps else source
        self._stored, self._is_uploaded = unwrap_upload(root), isinstance(root, Uploaded)
        self._is_prepared = False

    @property
    def row_bytes(self) -> float:
        spec = self._stored.spec
        nbytes = spec.nbytes if spec.nbytes is not None else self._stored.cost.input_bytes or 0
        return nbytes / max(self._spec.sizes[0], 1)

    @property
    def is_on_host(self) -> bool:
        """Whether any thread may read it. A GPU is driven from one."""
        return not (runtime().device.gpu and (self._stored.cost.computes or isinstance(self._stored, Cached)))

    def prepare(self) -> None:
        """Decode or compute the array once, unless its rows are quick to read where they are."""
        stored = self._stored
        is_small = self.row_bytes <= _NARROW_ROW_BYTES and budget().has_room(4 * (stored.spec.nbytes or 0))
        if self._is_prepared or (stored.access is Access.RANDOM and stored.spec.dtype != TEXT and not is_small):
            return
        cache = Cached(stored.byte_rows if isinstance(stored, Utf8Column) else stored)
        cache.fill()
        self._stored = stored.with_byte_rows(cache) if isinstance(stored, Utf8Column) else cache
        self._is_prepared = True

    def read(self, ascending: Positions) -> Block:
        return load(SelectedRows(self._stored, ascending), "the rows that are read together")

    def finish(self, block: Block, rows: Positions) -> Source:
        """Return the array's rows, given their stored form. A sparse matrix is CSR."""
        if self._is_uploaded:
            block = block.map_arrays(runtime().device.put)
        result: Source = InMemory(self._maps.apply(block, rows) if self._maps else block)
        if self._spec.sparse and self._spec.rank != 2:
            result = reshape(restore_layout(result, "coo"), (len(rows), *self._spec.sizes[1:]))
        return result.with_spec(categories=self._spec.categories, nullable=self._spec.nullable)


def _can_map_later(source: Mapped) -> bool:
    """If the rows must be kept anyway, it is the smaller of their two forms that is."""
    root = source.root
    is_smaller = source.cost.selectivity < root.cost.selectivity
    return root.spec.major is not None and (root.access is Access.RANDOM or not is_smaller)


class _Share(NamedTuple):
    """Those rows of a batch that were read together."""

    batch: int
    rows: Positions
    places: Positions
    """Where they are in the blocks."""
    blocks: Sequence[Block]


def read_batches(
    readers: Mapping[str, RowReader],
    order: Order,
    spans: Iterable[Span],
    window: int,
    finish: Callable[[Source], T],
    check: Callable[[], None],
) -> Iterator[dict[str, T]]:
    """Yield `finish` of each array's rows for each span of places. `check` is called after each read.

    The spans ascend and are not empty. The rows of `window` places are read together, if they fit the budget.
    """
    arrays = list(readers.values())

    def read(pieces: list[tuple[int, Span]]) -> list[_Share]:
        rows = [order(*span) for _, span in pieces]
        wanted, places = _sort_rows(rows)
        try:
            found = [each.read(wanted) for each in arrays]
        finally:
            check()
        bounds = pairwise(np.cumsum([0, *map(len, rows)]).tolist())
        return [
            _Share(batch, own, compose(places, range(*bound)), found)
            for (batch, _), own, bound in zip(pieces, rows, bounds, strict=True)
        ]

    def assemble(shares: list[_Share]) -> dict[str, T]:
        rows = np.concatenate([positions_to_array(share.rows) for share in shares])
        taken = [[blocks.take(block, share.places) for block in share.blocks] for share in shares]
        columns = zip(readers.items(), zip(*taken, strict=True), strict=True)
        return {key: finish(reader.finish(blocks.join(parts), rows)) for (key, reader), parts in columns}

    reads = _plan_reads(spans, _places_per_read(window, sum(each.row_bytes for each in arrays) + _BYTES_PER_PLACE))
    done = ordered_map(read, reads, serial=True) if all(each.is_on_host for each in arrays) else map(read, reads)
    by_batch = groupby((share for shares in done for share in shares), lambda share: share.batch)
    return device_map(assemble, (list(shares) for _, shares in by_batch))


def _places_per_read(window: int, row_bytes: float) -> int:
    """Return a multiple of the window, or as much of one as the budget has room for."""
    room = max(1, int(budget().total / 4 / row_bytes))
    if room < window:
        return -(-window // -(-window // room))
    return window * max(1, min(room, int(_MOST_READ_BYTES / row_bytes)) // window)


def _plan_reads(spans: Iterable[Span], size: int) -> Iterator[list[tuple[int, Span]]]:
    """Yield, for each `size` places, the batches that lie in them, with their spans there."""
    pieces = (
        (batch, (max(start, first), min(stop, first + size)))
        for batch, (start, stop) in enumerate(spans)
        for first in range(start - start % size, stop, size)
    )
    return (list(group) for _, group in groupby(pieces, lambda piece: piece[1][0] // size))


def _sort_rows(pieces: Sequence[Positions]) -> tuple[Positions, Positions]:
    """Return the distinct rows in ascending order, and the place among those of each row in turn."""
    count, first = sum(map(len, pieces)), int(pieces[0][0])
    if all(isinstance(each, range) and each.step == 1 for each in pieces) and pieces[-1][-1] == first + count - 1:
        return range(first, first + count), range(count)
    wanted, places = np.unique(np.concatenate(list(map(positions_to_array, pieces))), return_inverse=True)
    return wanted, places
