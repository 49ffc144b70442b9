"""Arrays that lie in files. A format supplies dense arrays; sparse ones and lists are put together from them here.

Every block of a sparse array is validated as it is read, so nothing further on meets a bad index.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise, tee
from typing import TypeVar

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import to_host
from tensorprep.backend.casting import to_index_array
from tensorprep.backend.coordinates import first_out_of_bounds
from tensorprep.backend.segments import offsets_from_counts
from tensorprep.engine.runtime.context import budget, ordered_map, runtime
from tensorprep.engine.sources import validation
from tensorprep.engine.sources.basic import SelectedRows, drain, load_values
from tensorprep.engine.sources.cursor import read_spans, zip_rows
from tensorprep.engine.sources.extents import Extents
from tensorprep.engine.sources.long_lists import BYTES_PER_SPAN, is_long, require_list_fits
from tensorprep.engine.sources.positions import Window, plan_windows, positions_in_range
from tensorprep.engine.sources.streams import (
    balanced_cuts,
    block_spans,
    look_ahead,
    merge_small_blocks,
    row_memory,
    rows_per_block,
)
from tensorprep.model.errors import error_context
from tensorprep.model.source import (
    SPARSE_PARTS,
    Access,
    ListSpans,
    LocatedRows,
    Positions,
    ReadCost,
    Source,
    Span,
    SpanReader,
    StoredAs,
    Unmade,
    positions_to_array,
)
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Block, Compressed, Coo, Dense, Ragged, RowSparse

T = TypeVar("T")
_PartRows = tuple[int, list[Array]]
_ENTRY_PARTS = ("data", "indices")
_MOST_ROWS_PER_WANTED = 4
_BYTES_PER_COUNTED_LINE = 64
_GAP_ITEMS = 1 << 14
"""Reading through a gap of this many values costs about as much as starting another read."""
_SCATTERED_BYTES = 256
"""Where so much lies between one wanted row and the next on average, each is better read by itself."""


class StoredDense(Source):
    cost = ReadCost.of_file(compressed=False)
    name: str
    """The address, for messages."""

    @abstractmethod
    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        """Yield the rows of each span. Spans ascend and may overlap. A scalar counts as one row, and stays one."""

    def extents(self) -> Extents | None:
        """Return where the values lie, if a file has them as they are."""
        return None

    def fetch_ahead(self, start: int, stop: int) -> None:
        """Start to fetch rows of a remote array that will soon be read."""
        if extents := self.extents():
            width = math.prod(self.shape[1:])
            extents.prefetch(np.array([start * width]), np.array([(stop - start) * width]))

    def span_reader(self) -> SpanReader:
        return self.read

    def row_locator(self) -> Callable[[Array], LocatedRows] | None:
        extents = self.extents() if self.shape else None
        return extents and partial(self._locate, extents)

    def _locate(self, extents: Extents, rows: Array) -> LocatedRows:
        located = locate_dense_rows(extents, self.shape[1:], rows)

        def take(places: Array | slice) -> Block:
            with error_context(self.name):
                return located.take(places)

        return located._replace(take=take)

    def whole(self) -> Block:
        return Dense(_read_span(self, 0, self.shape[0]))

    def unmade_blocks(self, positions: Positions, items: int) -> Iterator[Unmade] | None:
        if not (self.is_in_place and _are_close(positions)):
            return None

        def make(window: Window) -> Block:
            return _wanted_rows(Dense(_read_span(self, window.start, window.stop)), window)

        windows = self._plan_windows(positions, items)
        return _unmade_with_progress(
            self, positions, (Unmade(len(each.wanted), partial(make, each)) for each in windows)
        )

    def _plan_windows(self, positions: Positions, items: int) -> Iterator[Window]:
        with error_context(self.name):
            most = rows_per_block(self.shape[1:], self.spec.dtype, items)
        gap = rows_per_block(self.shape[1:], self.spec.dtype, _GAP_ITEMS)
        return _fetch_ahead([self], plan_windows(positions, self.shape[0], most, gap), lambda window: window[:2])

    def blocks(self) -> Iterator[Block]:
        return self.blocks_at(range(self.shape[0])) if self.shape else map(Dense, self.read([(0, 1)]))

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        planned, asked = tee(self._plan_windows(positions, budget().block_items))
        if scattered := _read_scattered(self, positions):
            return scattered
        values = self.read((window.start, window.stop) for window in asked)
        is_whole = isinstance(positions, range) and positions.step == 1
        read = zip(map(Dense, values), planned, strict=True)
        stream = (map if is_whole else ordered_map)(lambda item: _wanted_rows(*item), read)
        share = len(positions) / max(self.shape[0], 1)
        return _with_progress(self, merge_small_blocks(stream, budget().cache_items), share)


class StoredInParts(Source):
    """An array that is put together from dense parts."""

    def __init__(self, name: str, spec: Spec, parts: dict[str, Source]) -> None:
        self.name, self.spec = name, spec
        self.stored_as = StoredAs(SPARSE_PARTS, parts=parts) if spec.sparse else None
        self.parts = parts
        """The dense arrays that hold it, under the names that `SparseParts` or `list_parts` gives them."""
        costs = [part.cost for part in parts.values()]
        decodes, is_remote = any(cost.decodes for cost in costs), any(cost.is_remote for cost in costs)
        has_checksum = any(cost.has_checksum for cost in costs)
        self.cost = ReadCost(computes=False, decodes=decodes, has_checksum=has_checksum, is_remote=is_remote)

    def _read(self, names: Iterable[str], wanted: Iterable[Span] | None) -> Iterator[_PartRows]:
        """Yield each span's start, with those rows of each named part on the host. See `zip_rows`."""
        for (start, _), rows in zip_rows([self.parts[name] for name in names], wanted):
            yield start, [to_host(block.data) for block in rows]


class StoredCoo(StoredInParts):
    def __init__(self, name: str, shape: Shape, data: Source, coords: Sequence[Source]) -> None:
        with error_context(name):
            validation.check_coo_parts(shape, data.spec, [coord.spec for coord in coords])
        parts = {"data": data} | {f"coords_{axis}": coord for axis, coord in enumerate(coords)}
        super().__init__(name, data.spec.with_layout("coo", shape, data.shape[0]), parts)

    def blocks(self) -> Iterator[Block]:
        def assemble(item: _PartRows) -> Coo:
            start, (data, *coords) = item
            with error_context(self.name):
                axes = enumerate(zip(coords, self.shape, strict=True))
                checked = [validation.validate_indices(ids, size, f"axis {axis}", start) for axis, (ids, size) in axes]
            return Coo(data, tuple(checked), self.shape)

        # Computed parts come in blocks of their own, which for the columns of a table end together.
        are_stored = all(part.span_reader() for part in self.parts.values())
        spans = None
        if are_stored:
            spans = _fetch_ahead(self.parts.values(), block_spans(self.spec.nnz or 0, budget().block_items), tuple)
        return _with_progress(self, ordered_map(assemble, self._read(self.parts, spans)))


class StoredRowSparse(StoredInParts):
    def __init__(self, name: str, shape: Shape, data: Source, indices: Source) -> None:
        with error_context(name):
            validation.check_row_sparse_parts(shape, data.spec, indices.spec)
        spec = data.spec.with_layout("row_sparse", shape, data.spec.cells)
        super().__init__(name, spec, {"data": data, "indices": indices})

    def blocks(self) -> Iterator[Block]:
        return _with_progress(self, self._validated())

    def _validated(self) -> Iterator[Block]:
        wanted = block_spans(self.parts["data"].shape[0], rows_per_block(self.shape[1:], self.spec.dtype))
        previous = -1
        for start, (data, indices) in self._read(["data", "indices"], wanted):
            with error_context(self.name):
                indices = validation.validate_indices(indices, self.shape[0], "indices", start)
                validation.check_ascending(indices, previous, start)
            previous = int(indices[-1])
            yield RowSparse(data, indices, self.shape)


class _StoredSegments(StoredInParts):
    """An array whose parts `data` and `indptr` give a segment of values for each position on the major axis."""

    def __init__(self, name: str, spec: Spec, parts: dict[str, Source]) -> None:
        super().__init__(name, spec, parts)
        self.cost = self.cost._replace(access=max(Access.SKIP, min(part.access for part in parts.values())))
        self._lines, self._entries = self.shape[spec.major or 0], parts["data"].shape[0]

    @abstractmethod
    def _assemble(self, windows: Iterator[tuple[Window, Array]]) -> Iterator[Block]:
        """Yield the wanted rows of each window, which comes with its slice of `indptr`."""

    @abstractmethod
    def _join_segments(self, rows: Array, firsts: Array, indptr: Array, values: list[Array]) -> Block:
        """Return scattered rows, given where each is stored, and their values of each part that has entries."""

    @abstractmethod
    def _require_room(self, values: int) -> None:
        """Raise a ResourceError if a segment of so many values cannot be held."""

    def blocks(self) -> Iterator[Block]:
        if not self._lines:
            with error_context(self.name):
                validation.validate_indptr(load_values(self.parts["indptr"]), 0, 0, self._entries)
        return self.blocks_at(range(self._lines))

    def row_locator(self) -> Callable[[Array], LocatedRows] | None:
        found = [_find_extents(self.parts[name]) for name in _ENTRY_PARTS if name in self.parts]
        if self.access is not Access.RANDOM or None in found:
            return None
        return partial(self._locate, list(filter(None, found)))

    def _locate(self, parts: list[Extents], rows: Array) -> LocatedRows:
        firsts, sizes = self.find_segments(rows)

        def take(places: Array | slice) -> Block:
            starts, counts = firsts[places], sizes[places]
            with error_context(self.name):
                values = [part.gather(starts, counts) for part in parts]
                return self._join_segments(rows[places], starts, offsets_from_counts(counts), values)

        def prefetch(places: Array | slice) -> None:
            for part in parts:
                part.prefetch(firsts[places], sizes[places])

        return LocatedRows(sizes, take, prefetch)

    def find_segments(self, rows: Array) -> tuple[Array, Array]:
        """Return where each of these ascending rows starts, and its length."""
        ends_run = np.append(np.diff(rows) > 1, True)
        places = np.arange(len(rows)) + offsets_from_counts(ends_run)[:-1]
        wanted = np.empty(places[-1] + 2, np.int64)
        wanted[places], wanted[places + 1] = rows, rows + 1
        pointers = _read_values(self.parts["indptr"], wanted)
        with error_context(self.name):
            indptr = validation.validate_indptr_at(pointers, wanted, self._lines, self._entries)
            firsts = indptr[places]
            sizes = indptr[places + 1] - firsts
            self._require_room(int(sizes.max()))
        return firsts, sizes

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        if scattered := _read_scattered(self, positions):
            return scattered
        stream = merge_small_blocks(
            self._assemble(self._pointer_windows(positions, budget().block_items)), budget().cache_items
        )
        return _with_progress(self, stream, len(positions) / max(self._lines, 1))

    def _pointer_windows(self, positions: Positions, items: int) -> Iterator[tuple[Window, Array]]:
        """Yield windows of a block's worth of entries, each with its slice of `indptr`."""
        parts = [self.parts[name] for name in _ENTRY_PARTS if name in self.parts]
        return _fetch_ahead(parts, self._cut_windows(positions, items), lambda each: each[1][[0, -1]].tolist())

    def _cut_windows(self, positions: Positions, items: int) -> Iterator[tuple[Window, Array]]:
        lines, most = self._lines, max(1, items // blocks.item_weight(self.spec.dtype))
        gap = max(1, 4 * _GAP_ITEMS * lines // (self._entries + lines + 1))
        spans = ((window.start, window.stop + 1) for window in plan_windows(positions, lines, most, gap))
        wanted, reached = _fetch_ahead([self.parts["indptr"]], spans, tuple), 0
        for start, (pointers,) in self._read(["indptr"], wanted):
            with error_context(self.name):
                indptr = validation.validate_indptr(pointers, start, lines, self._entries, reached)
                reached = int(indptr[-1])
                self._require_room(int(np.diff(indptr).max()))
            for first, last in pairwise(balanced_cuts(indptr, most)):
                window = Window(start + first, start + last, positions_in_range(positions, start + first, start + last))
                yield window, indptr[first : last + 1]


class StoredCompressed(_StoredSegments):
    def __init__(self, name: str, shape: Shape, data: Source, indices: Source, indptr: Source, major: int = 0) -> None:
        with error_context(name):
            validation.check_compressed_parts(shape, major, data.spec, indices.spec, indptr.spec)
        spec = data.spec.with_layout("csc" if major else "csr", shape, data.shape[0])
        super().__init__(name, spec, {"data": data, "indices": indices, "indptr": indptr})
        self._major = major

    @property
    def is_in_place(self) -> bool:
        data, indices, _ = self.parts.values()
        return data.is_in_place and indices.is_in_place and indices.spec.dtype in (np.int32, np.int64)

    def row_locator(self) -> Callable[[Array], LocatedRows] | None:
        return super().row_locator() if self.parts["indices"].spec.dtype.kind in "iu" else None

    def bound_nnz(self, positions: Positions | None = None) -> int | None:
        if positions is None:
            return self._entries
        is_quick = self.is_in_place and self._lines <= _MOST_ROWS_PER_WANTED * len(positions)
        if not (is_quick and budget().has_room(_BYTES_PER_COUNTED_LINE * max(self._lines, len(positions)))):
            return None
        with error_context(self.name):
            indptr = validation.validate_indptr(load_values(self.parts["indptr"]), 0, self._lines, self._entries)
        return int(blocks.take_along(np.diff(indptr), positions[:]).sum())

    def whole(self) -> Block:
        drain(self)  # validates it, on all threads
        data, indices = (self.parts[name].whole().data for name in _ENTRY_PARTS)
        return Compressed(data, indices, load_values(self.parts["indptr"]).astype(np.int64), self.shape, self._major)

    def unmade_blocks(self, positions: Positions, items: int) -> Iterator[Unmade] | None:
        if not (self.is_in_place and _are_close(positions)):
            return None

        def make(window: Window, indptr: Array) -> Block:
            data, indices = (_read_span(self.parts[name], int(indptr[0]), int(indptr[-1])) for name in _ENTRY_PARTS)
            return self._make_block(window, indptr, data, indices)

        windows = self._pointer_windows(positions, items)
        unmade = (Unmade(len(window.wanted), partial(make, window, indptr)) for window, indptr in windows)
        return _unmade_with_progress(self, positions, unmade)

    def _assemble(self, windows: Iterator[tuple[Window, Array]]) -> Iterator[Block]:
        planned, asked = tee(windows)
        entries = self._read(_ENTRY_PARTS, ((int(indptr[0]), int(indptr[-1])) for _, indptr in asked))
        arguments = ((*window, *parts) for window, (_, parts) in zip(planned, entries, strict=True))
        return ordered_map(lambda each: self._make_block(*each), arguments)

    def _make_block(self, window: Window, indptr: Array, data: Array, indices: Array) -> Block:
        start = int(indptr[0])
        with error_context(self.name):
            indices = validation.validate_indices(indices, self.shape[1 - self._major], "indices", start)
        whole = Compressed(data, indices, indptr, self.shape, self._major)
        return _wanted_rows(whole.with_lines(data, indices, indptr - start), window)

    def _join_segments(self, rows: Array, firsts: Array, indptr: Array, values: list[Array]) -> Block:
        (data, indices), size = values, self.shape[1 - self._major]
        if (place := first_out_of_bounds(indices, size)) is not None:
            line = indptr.searchsorted(place, side="right") - 1
            validation.validate_indices(indices[indptr[line] : place + 1], size, "indices", int(firsts[line]))
        indices = to_index_array(indices, "indices", 0)
        return Compressed(data, indices, indptr, self.shape, self._major).with_lines(data, indices, indptr)

    def _require_room(self, values: int) -> None:
        budget().require(row_memory(values, self.spec.dtype), "the longest row")


class StoredList(_StoredSegments):
    """Lists, from their elements end to end, where each starts, and which are not missing."""

    def __init__(self, name: str, data: Source, indptr: Source, valid: Source | None = None) -> None:
        with error_context(name):
            validation.check_list_parts(data.spec, indptr.spec, valid.spec if valid else None)
        parts = {"data": data, "indptr": indptr} | ({"valid": valid} if valid else {})
        super().__init__(name, data.spec.with_layout("list", (indptr.shape[0] - 1,), data.shape[0]), parts)
        if data.cost.computes:
            self.cost = self.cost._replace(computes=True, access=data.access)

    def long_lists(self) -> ListSpans | None:
        return self._spans if is_long(self._entries, self.spec) else None

    @cached_property
    def _spans(self) -> ListSpans | None:
        with error_context(self.name):
            wanted = ((start, stop + 1) for start, stop in block_spans(self._lines, budget().block_items))
            longest = (int(np.diff(pointers).max()) for _, (pointers,) in self._read(["indptr"], wanted))
            if not any(is_long(length, self.spec) for length in longest):
                return None
            budget().require(BYTES_PER_SPAN * self._lines, "keeping track of lists, some too long for a block,")
            indptr = validation.validate_indptr(load_values(self.parts["indptr"]), 0, self._lines, self._entries)
            valid = load_values(self.parts["valid"]) if "valid" in self.parts else np.ones(self._lines, bool)
            validation.check_missing_lists_are_empty(Ragged(None, indptr, valid), range(self._lines))
        return ListSpans(self.parts["data"], indptr[:-1], np.diff(indptr), valid)

    def _assemble(self, windows: Iterator[tuple[Window, Array]]) -> Iterator[Block]:
        planned, for_elements, for_rows = tee(windows, 3)
        elements = self._read(["data"], ((int(indptr[0]), int(indptr[-1])) for _, indptr in for_elements))
        row_parts = ["valid"] if "valid" in self.parts else []
        rows = self._read(row_parts, ((window.start, window.stop) for window, _ in for_rows))
        for (window, indptr), (_, (data,)), (_, valid) in zip(planned, elements, rows, strict=True):
            lists = Ragged(data, indptr - indptr[0], *valid)
            with error_context(self.name):
                validation.check_missing_lists_are_empty(lists, range(window.start, window.stop))
            yield _wanted_rows(lists, window)

    def _join_segments(self, rows: Array, firsts: Array, indptr: Array, values: list[Array]) -> Block:
        if "valid" not in self.parts:
            return Ragged(values[0], indptr)
        ascending, places = np.unique(rows, return_inverse=True)
        lists = Ragged(values[0], indptr, _read_values(self.parts["valid"], ascending)[places])
        validation.check_missing_lists_are_empty(lists, rows)
        return lists

    def _require_room(self, values: int) -> None:
        require_list_fits(values, self.spec)


def _fetch_ahead(parts: Iterable[Source], items: Iterator[T], span_of: Callable[[T], Sequence[int]]) -> Iterator[T]:
    """Return the items of a plan. Parts that are remote are told of the rows of each some turns before."""
    remote = [part for part in parts if isinstance(part, StoredDense) and part.cost.is_remote]

    def announce(item: T) -> None:
        for part in remote:
            part.fetch_ahead(*span_of(item))

    return look_ahead(items, announce) if remote else items


def locate_dense_rows(extents: Extents, row_shape: Shape, rows: Array) -> LocatedRows:
    firsts, sizes = rows.astype(np.int64) * math.prod(row_shape), np.full(len(rows), math.prod(row_shape))

    def take(places: Array | slice) -> Block:
        counts = sizes[places]
        return Dense(extents.gather(firsts[places], counts, (len(counts), *row_shape)))

    return LocatedRows(sizes, take, lambda places: extents.prefetch(firsts[places], sizes[places]))


def _find_extents(part: Source) -> Extents | None:
    return part.extents() if isinstance(part, StoredDense) else None


def _read_values(vector: Source, ascending: Array) -> Array:
    locate = vector.row_locator()
    return locate(ascending).take(slice(None)).data if locate else load_values(SelectedRows(vector, ascending))


def _are_scattered(source: Source, positions: Positions) -> bool:
    if not len(positions) or _are_close(positions):
        return False
    row_bytes = (source.spec.nbytes or 0) / source.shape[source.spec.major or 0]
    return bool((positions[-1] - positions[0]) * row_bytes >= _SCATTERED_BYTES * len(positions))


def _read_scattered(source: StoredDense | StoredInParts, positions: Positions) -> Iterator[Block] | None:
    """Return the blocks of rows that lie far apart, if they can be read without what lies between them."""
    locate = source.row_locator() if _are_scattered(source, positions) else None
    if locate is None:
        return None
    most = max(1, budget().block_items // blocks.item_weight(source.spec.dtype))

    def plan_tasks() -> Iterator[tuple[LocatedRows, slice]]:
        for span in block_spans(len(positions), budget().cache_items):
            located = locate(positions_to_array(positions[slice(*span)]))
            for cuts in pairwise(balanced_cuts(offsets_from_counts(located.sizes), most)):
                yield located, slice(*cuts)

    def read(task: tuple[LocatedRows, slice]) -> Block:
        located, places = task
        located.prefetch(places)
        return located.take(places)

    share = len(positions) / source.shape[source.spec.major or 0]
    return _with_progress(source, ordered_map(read, plan_tasks()), share)


def _wanted_rows(block: Block, window: Window) -> Block:
    whole = len(window.wanted) == window.stop - window.start
    return block if whole else blocks.take(block, window.wanted)


def _with_progress(source: StoredDense | StoredInParts, stream: Iterable[Block], share: float = 1) -> Iterator[Block]:
    """Yield the blocks, reporting progress. It is counted here, since every kind of work reads data."""
    total, stored = source.spec.nbytes or 0, max(source.spec.stored_count or 0, 1)
    with runtime().reporter.progress(source.name, int(total * share)) as advance:
        for block in stream:
            advance(block.data.size * total // stored)
            yield block


def _read_span(source: Source, start: int, stop: int) -> Array:
    (values,) = read_spans(source, [(start, stop)])
    return values


def _are_close(positions: Positions) -> bool:
    """Return whether a window's wanted rows are enough for a task of their own."""
    return len(positions) > 0 and positions[-1] - positions[0] < _MOST_ROWS_PER_WANTED * len(positions)


def _unmade_with_progress(
    source: StoredDense | StoredInParts, positions: Positions, stream: Iterable[Unmade]
) -> Iterator[Unmade]:
    row_bytes = (source.spec.nbytes or 0) / source.shape[source.spec.major or 0]
    with runtime().reporter.progress(source.name, int(len(positions) * row_bytes)) as advance:
        for unmade in stream:
            advance(int(unmade.length * row_bytes))
            yield unmade
