"""Any rows of a lazy array, as the stored arrays that it comes from and the work that is left for each batch."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from tensorprep.backend import blocks
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.runtime.context import budget, runtime
from tensorprep.engine.sources.basic import (
    InMemory,
    Mapped,
    SelectedRows,
    Streamed,
    Uploaded,
    load,
    read_rows,
    unwrap_upload,
)
from tensorprep.engine.sources.cache import Cached, Spooled
from tensorprep.engine.sources.positions import compose
from tensorprep.engine.sources.spilled import spill
from tensorprep.engine.sources.text import Utf8Column
from tensorprep.model.dtypes import TEXT
from tensorprep.model.source import Access, Positions, Source, positions_to_array
from tensorprep.model.tensors import Array, Block

Take = Callable[[slice], Block]
"""Gives some of a window's rows, in new memory."""
_NARROW_ROW_BYTES = 64
_WIDE_ROW_BYTES = 2048
"""A system call for each such row costs less than copying it once more."""
_MOST_INPUTS = 8
"""An array that is made of more is computed once, as each input costs time in every batch."""
_MOST_ROWS_PER_WANTED = 16
_SAMPLED_ROWS = 256
_FEW_BYTES = 16 << 20
"""An array that is no larger, and is all in one window, is read in one piece. That verifies a checksum too."""
_copies: weakref.WeakKeyDictionary[Source, Source] = weakref.WeakKeyDictionary()
"""What has been decoded or computed, for all the readers of a source."""


class Window:
    """Rows that are read together, in the order in which they are wanted."""

    def __init__(self, rows: Positions) -> None:
        self.rows = rows

    @cached_property
    def sorted(self) -> tuple[Positions, Positions]:
        """The distinct rows in ascending order, and the place among those of each row in turn."""
        if isinstance(self.rows, range):
            return self.rows, range(len(self.rows))
        ascending, places = np.unique(self.rows, return_inverse=True)
        is_all = ascending[-1] - ascending[0] + 1 == len(ascending)
        return range(ascending[0], ascending[-1] + 1) if is_all else ascending, places


class StoredRows:
    """The rows of an array as they are read, or as they were kept once it had been decoded or computed."""

    def __init__(self, source: Source) -> None:
        self._source, self._is_prepared = source, False
        self.row_bytes = _estimate_row_bytes(source)

    @property
    def is_on_host(self) -> bool:
        """Whether any thread may read it. A GPU is driven from one."""
        return not (runtime().device.gpu and (self._source.cost.computes or isinstance(self._source, Spooled | Cached)))

    @property
    def is_wide(self) -> bool:
        """Whether its rows go straight from the file into their batches, with no window held."""
        source = self._source
        return self.row_bytes >= _WIDE_ROW_BYTES and not source.cost.joins_files and source.row_locator() is not None

    def prepare(self) -> None:
        """Decode or compute the array once, unless its rows are quick to read where they are."""
        if not self._is_prepared:
            self._source, self._is_prepared = _prepare(self._source), True
            self.row_bytes = _estimate_row_bytes(self._source) or _sample_row_bytes(self._source)

    def read(self, window: Window) -> Take:
        """Nothing that is returned is a view of a file, which may change before it is used."""
        source = self._source
        if isinstance(source, InMemory):
            return _taker(source.tensor, window.rows)
        ascending, places = window.sorted
        if (locate := source.row_locator()) is None:
            rows = load(SelectedRows(source, ascending), "the rows that are read together")
            return _taker(rows.map_arrays(_own), places)
        located = locate(positions_to_array(ascending))
        if not isinstance(ascending, range):  # the system reads ahead of consecutive rows by itself
            located.prefetch(slice(None))
        if not self.is_wide or len(ascending) == source.shape[0] <= _FEW_BYTES / self.row_bytes:
            return _taker(located.take(slice(None)), places)
        return located.take if isinstance(places, range) else lambda span: located.take(places[span])


def _estimate_row_bytes(source: Source) -> float:
    if isinstance(source, SelectedRows):
        return _estimate_row_bytes(source.source)
    nbytes = source.spec.nbytes if source.spec.nbytes is not None else source.cost.input_bytes or 0
    return nbytes / max(source.shape[0], 1)


def _sample_row_bytes(source: Source) -> float:
    """For a format that does not record how long its lists are."""
    rows = range(0, source.shape[0], max(1, source.shape[0] // _SAMPLED_ROWS))
    values = sum(block.data.size for block in read_rows(source, rows))
    return values * (source.spec.itemsize + 4 * source.spec.sparse) / max(len(rows), 1)


def _prepare(source: Source) -> Source:
    if isinstance(source, Utf8Column):
        return source.with_byte_rows(_prepare(source.byte_rows))
    is_quick = source.access is Access.RANDOM and source.spec.dtype != TEXT and not isinstance(source, Spooled | Cached)
    is_small = _fits(source) and _estimate_row_bytes(source) <= _NARROW_ROW_BYTES
    if isinstance(source, InMemory) or (is_quick and not is_small):
        return source
    if isinstance(source, SelectedRows) and source.source.shape[0] <= _MOST_ROWS_PER_WANTED * source.shape[0]:
        return SelectedRows(_prepare(source.source), source.positions)  # so that the parts of a split share a copy
    if source not in _copies:
        _copies[source] = _copy(source)
    return _copies[source]


def _fits(source: Source) -> bool:
    return source.spec.nbytes is not None and budget().has_room(4 * source.spec.nbytes)


def _copy(source: Source) -> Source:
    if source.spec.dtype == TEXT or (runtime().device.gpu and source.cost.computes):
        return Cached(source).fill()
    nbytes = source.spec.nbytes or 0
    if not (_fits(source) and budget().try_hold(nbytes)):
        return spill(source)
    held = InMemory(load(source).map_arrays(_own))
    weakref.finalize(held, budget().release, nbytes)
    return held


def _own(array: Array) -> Array:
    return array if array.flags.owndata else array.copy()


def _taker(block: Block, places: Positions) -> Take:
    if isinstance(places, range):
        return lambda span: blocks.take(block, compose(places, range(span.start, span.stop))).map_arrays(_own)
    return lambda span: blocks.take(block, places[span])


class RowReader:
    """Gives any rows of an array. Maps and other work by rows are left for each batch."""

    def __init__(self, source: Source) -> None:
        self._spec = source.spec
        if source.spec.sparse and source.spec.layout != "csr":
            source = restore_layout(reshape(source, (source.shape[0], math.prod(source.shape[1:]))), "csr")
        self._maps = source if isinstance(source, Mapped) and _can_map_later(source) else None
        root = self._maps.root if self._maps else source
        self._root, self._is_uploaded = unwrap_upload(root), isinstance(root, Uploaded)
        self._inputs = list(map(RowReader, _row_wise_inputs(self._root)))
        of_inputs = [part for each in self._inputs for part in each.stored]
        self.stored: list[StoredRows] = of_inputs or [StoredRows(self._root)]

    @property
    def row_bytes(self) -> float:
        """About how much memory a row takes on its way into a batch."""
        read = sum(each.row_bytes for each in self._inputs or self.stored)
        if not (self._maps or self._inputs):
            return read
        specs = [self._spec, self._root.spec] if self._maps and self._inputs else [self._spec]
        return read + sum(read if each.nbytes is None else each.nbytes / max(each.sizes[0], 1) for each in specs)

    def prepare(self) -> None:
        for each in self.stored:
            each.prepare()

    def end_pass(self) -> None:
        """Let the maps give their notes."""
        for each in self._inputs:
            each.end_pass()
        if self._maps:
            self._maps.finish()

    def finish(self, stored: Iterator[Block], rows: Positions) -> Source:
        """Return the array's rows, taking a block for each of `self.stored`. A sparse matrix is CSR."""
        result: Source = InMemory(self._compute(stored, rows))
        if self._spec.sparse and self._spec.rank != 2:
            result = reshape(restore_layout(result, "coo"), (len(rows), *self._spec.sizes[1:]))
        if self._spec.categories is None and not self._spec.nullable:
            return result
        return result.with_spec(categories=self._spec.categories, nullable=self._spec.nullable)

    def _compute(self, stored: Iterator[Block], rows: Positions) -> Block:
        if isinstance(self._root, Streamed) and self._inputs:
            block = self._root.combine([each._compute(stored, rows) for each in self._inputs])
        else:
            block = next(stored)
        if self._is_uploaded:
            block = block.map_arrays(runtime().device.put)
        return self._maps.apply(block, rows) if self._maps else block


def _row_wise_inputs(source: Source) -> list[Source]:
    """Return the arrays from whose rows a batch of this one is computed, or none if it is better computed once."""
    if not (isinstance(source, Streamed) and source.row_wise) or len(source.row_wise.inputs) > _MOST_INPUTS:
        return []
    return list(source.row_wise.inputs)


def _can_map_later(source: Mapped) -> bool:
    """If the rows must be kept anyway, it is the smaller of their two forms that is."""
    root = source.root
    is_smaller = source.cost.selectivity < root.cost.selectivity
    is_read_by_rows = root.access is Access.RANDOM or bool(_row_wise_inputs(unwrap_upload(root)))
    return root.spec.major is not None and (is_read_by_rows or not is_smaller)
