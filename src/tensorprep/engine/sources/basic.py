"""The general kinds of source: in memory, computed as a stream, mapped block by block, or uploaded to a GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import array_module, on_host, to_host
from tensorprep.engine.runtime.context import budget, device_map, note, ordered_map, runtime
from tensorprep.engine.runtime.reporting import Stage, current_stage
from tensorprep.engine.sources.positions import compose, is_increasing, positions_in_range
from tensorprep.engine.sources.streams import block_spans, has_long_rows, split_block, with_offsets
from tensorprep.model.dtypes import TEXT, DType
from tensorprep.model.source import (
    Access,
    ListSpans,
    LocatedRows,
    Positions,
    ReadCost,
    Select,
    Source,
    SpanReader,
    Unmade,
    positions_to_array,
)
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, B, Block, Dense, Ragged, spec_of
from tensorprep.model.text import memory_of

R = TypeVar("R")
BlockFunction = Callable[[B, Positions], Block]
"""Takes a block and its rows' positions in the source, in any order (for COO, its entries' places)."""
Reselect = Callable[[Positions, int], Source | None]
"""Makes an array anew with only these positions on an axis, by selecting from its inputs, or gives None."""
_LEAST_GROWTH_TO_REORDER_FIRST = 0.5
_Copies = list[tuple[Array, Array]]


class InMemory(Source):
    def __init__(self, tensor: Block) -> None:
        self.tensor, self.spec = tensor, spec_of(tensor)
        self.cost = ReadCost.of_held(self.spec)

    def blocks(self) -> Iterator[Block]:
        return split_block(self.tensor, budget().block_items)

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        for span in block_spans(len(positions), budget().block_items):
            yield from split_block(blocks.take(self.tensor, positions[slice(*span)]), budget().block_items)

    def whole(self) -> Block:
        return self.tensor

    def flat(self) -> Source | None:
        return from_array(self.tensor.data.reshape(-1)) if self.spec.dense else None

    def span_reader(self) -> SpanReader | None:
        if not self.spec.dense:
            return None
        return lambda spans: (self.tensor.data[start:stop] for start, stop in spans)


def from_array(values: Array) -> InMemory:
    return InMemory(Dense(values))


class RowWise(NamedTuple):
    """How any rows of an array are computed from the same rows of others."""

    inputs: Sequence[Source]
    combine: Callable[[Sequence[Block]], Block]


class Streamed(Source):
    """Blocks that `produce` computes anew on each pass."""

    def __init__(
        self,
        spec: Spec,
        produce: Callable[[], Iterable[Block]],
        reselect: Reselect | None = None,
        *,
        row_wise: RowWise | None = None,
        entries: Callable[[], int | None] | None = None,
    ) -> None:
        self.spec, self._produce, self._reselect, self._stage = spec, produce, reselect, current_stage()
        self.row_wise, self._entries = row_wise, entries

    def bound_nnz(self, positions: Positions | None = None) -> int | None:
        return self._entries() if self._entries and positions is None else super().bound_nnz(positions)

    def combine(self, rows: Sequence[Block]) -> Block:
        """Return the rows that `row_wise` makes of a block of each input."""
        assert self.row_wise
        with self._stage.active():
            return self.row_wise.combine(rows)

    def select_earlier(self, select: Select, positions: Positions, axis: int) -> Source | None:
        with self._stage.active():
            return self._reselect(positions, axis) if self._reselect else None

    def blocks(self) -> Iterator[Block]:
        return self._stage.wrap_iterator(self._stream())

    def _stream(self) -> Iterator[Block]:
        for block in self._produce():
            # A GPU may have room for far more than the host, to which each block may go.
            yield from [block] if on_host(block.data) else split_block(block, budget().block_items)


class Deferred(Source):
    """A source that is built only if it is addressed or read, as most hidden members never are."""

    def __init__(self, spec: Spec, build: Callable[[], Source]) -> None:
        self.spec, self._build = spec, cache(build)

    def resolve(self) -> Source:
        return self._build()

    def blocks(self) -> Iterator[Block]:
        return self._build().blocks()


class SelectedRows(Source):
    """A view of ascending, distinct positions on the major axis. Only they are read."""

    def __init__(self, source: Source, positions: Positions) -> None:
        self.spec, self.cost = source.spec.with_size(source.spec.major or 0, len(positions)), source.derived_cost()
        self.source, self.positions = source, positions

    def blocks(self) -> Iterator[Block]:
        return read_rows(self.source, self.positions)

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        return read_rows(self.source, compose(self.positions, positions))

    def unmade_blocks(self, positions: Positions, items: int) -> Iterator[Unmade] | None:
        is_all = len(positions) == len(self.positions)
        return self.source.unmade_blocks(self.positions if is_all else compose(self.positions, positions), items)

    def bound_nnz(self, positions: Positions | None = None) -> int | None:
        return self.source.bound_nnz(self.positions) if positions is None else None

    def row_locator(self) -> Callable[[Array], LocatedRows] | None:
        locate = self.source.row_locator()
        return locate and (lambda rows: locate(positions_to_array(compose(self.positions, rows))))

    def select_earlier(self, select: Select, positions: Positions, axis: int) -> Source | None:
        # Rows that must be decoded or computed, or are no larger than their positions, are better reordered once the
        # others are gone.
        is_unmapped_vector = self.spec.dense and self.spec.rank == 1 and not self.source.is_in_place
        can_merge = is_increasing(positions) or not (self.cost.computes or self.cost.decodes or is_unmapped_vector)
        if axis != self.spec.major or not can_merge:
            return None
        return select(self.source, compose(self.positions, positions), axis)

    def span_reader(self) -> SpanReader | None:
        read, rows = self.source.span_reader(), self.positions
        if read is None or not isinstance(rows, range) or rows.step != 1:
            return None
        return lambda spans: read((rows.start + start, rows.start + stop) for start, stop in spans)


class _Link(NamedTuple):
    stage: Stage
    function: BlockFunction[Any]
    after: Callable[[], None] | None


class Mapped(Source):
    """A function of each block, on all threads. A chain of maps is one task a block, and selections pass through."""

    def __init__(
        self,
        source: Source,
        spec: Spec,
        function: BlockFunction[B],
        *,
        growth: float = 1,
        after: Callable[[], None] | None = None,
        elementwise: bool = False,
        keeps_entries: bool = False,
        reselect: Reselect | None = None,
    ) -> None:
        """Map `function` over the blocks. `growth` is how much larger one gets, and `after` ends each pass.

        An `elementwise` function looks at neither the shape nor the positions, so it can be given part of a row.
        With `keeps_entries`, it does not change which positions are stored.
        `reselect` is for the axes that blocks do not divide.
        """
        self.spec, self.source, self._elementwise = spec, source, elementwise
        self._own_growth, self._reselect, self._keeps_entries = growth, reselect, keeps_entries or elementwise
        self.root: Source = source
        self._links: tuple[_Link, ...] = (_Link(current_stage(), function, after),)
        self.growth: float = max(growth, 1)
        # Positions mean the same all along a chain only while blocks keep their rows.
        if isinstance(source, Mapped) and source.spec.major is not None:
            self.root, self._links = source.root, source._links + self._links
            self.growth *= source.growth
        access = Access.STREAM if spec.major is None else source.access
        self.cost = source.derived_cost(access=access, computes=True, selectivity=growth * source.cost.selectivity)

    def blocks(self) -> Iterator[Block]:
        return self.map_blocks(lambda block, _: block)

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        return self.map_blocks(lambda block, _: block, positions)

    def select_earlier(self, select: Select, positions: Positions, axis: int) -> Source | None:
        stage, function, after = self._links[-1]
        is_rows = axis == self.spec.major and self.source.spec.major is not None
        with stage.active():
            if not (is_rows or self._elementwise):
                return self._reselect(positions, axis) if self._reselect else None
            is_more_work = len(positions) > self.shape[axis] or self._own_growth < _LEAST_GROWTH_TO_REORDER_FIRST
            if (is_more_work or not is_rows) and not is_increasing(positions):
                return None
            return Mapped(
                select(self.source, positions, (self.source.spec.major or 0) if is_rows else axis),
                self.spec.with_size(axis, len(positions)),
                function if self._elementwise else lambda block, rows: function(block, compose(positions, rows)),
                growth=self._own_growth,
                after=after,
                elementwise=self._elementwise,
                keeps_entries=self._keeps_entries,
                reselect=self._reselect and partial(_reselect_rows, self._reselect, select, positions, axis),
            )

    def bound_nnz(self, positions: Positions | None = None) -> int | None:
        return self.source.bound_nnz(positions) if self._keeps_entries else super().bound_nnz(positions)

    def flat(self) -> Source | None:
        flat = self.source.flat() if self._elementwise else None
        return flat and self._map_vector(flat)

    def long_lists(self) -> ListSpans | None:
        spans = self.source.long_lists() if self._elementwise else None
        return spans and spans._replace(elements=self._map_vector(spans.elements))

    def _map_vector(self, values: Source) -> Source:
        stage, function, after = self._links[-1]
        with stage.active():
            return Mapped(values, self.spec.with_layout("dense", values.shape), function, after=after, elementwise=True)

    def apply(self, block: Block, rows: Positions) -> Block:
        """Return what the whole chain makes of a block of `root`. Call `finish` after the last block."""
        for link in self._links:
            with link.stage.active():
                block = link.function(block, rows)
        return block

    def finish(self) -> None:
        for link in self._links:
            if link.after:
                with link.stage.active():
                    link.after()

    def map_blocks(self, function: Callable[[Block, int], R], positions: Positions | None = None) -> Iterator[R]:
        """As the function `map_blocks`, with the chain in the same task."""

        def transform(block: Block, start: int) -> R:
            stop = start + blocks.length(block)
            return function(
                self.apply(block, range(start, stop) if positions is None else positions[start:stop]), start
            )

        yield from _map_root(self.root, transform, positions, max(1, int(budget().block_items / self.growth)))
        self.finish()


def map_blocks(source: Source, function: Callable[[Block, int], R]) -> Iterator[R]:
    """Yield `function` of each block and the number of rows before it, which means nothing without a major axis.

    Where it can be, a block is read, computed and used in one task, as passing it between threads takes as long.
    """
    if isinstance(source, Mapped):
        return source.map_blocks(function)
    return _map_root(source, function, None, budget().block_items)


def _map_root(
    source: Source, function: Callable[[Block, int], R], positions: Positions | None, items: int
) -> Iterator[R]:
    unmade, major = None, source.spec.major
    if major is not None:
        unmade = source.unmade_blocks(range(source.shape[major]) if positions is None else positions, items)
    if unmade is None:
        stream = source.blocks() if positions is None else source.blocks_at(positions)
        pieces = (piece for block in stream for piece in split_block(block, items))
        unmade = (Unmade(blocks.length(piece), partial(_identity, piece)) for piece in pieces)

    def numbered(stream: Iterator[Unmade], start: int = 0) -> Iterator[tuple[Callable[[], Block], int]]:
        for length, make in stream:
            yield make, start
            start += length

    return device_map(lambda task: function(task[0](), task[1]), numbered(unmade), serial=has_long_rows(source.spec))


def _identity(block: Block) -> Block:
    return block


def _reselect_rows(
    reselect: Reselect, select: Select, rows: Positions, major: int, positions: Positions, axis: int
) -> Source | None:
    result = reselect(positions, axis)
    return result and select(result, rows, major)


def on_device(source: Source) -> Source:
    """Return the source with its blocks on the run's device. Nothing else uploads data. Only numbers go to a GPU."""
    device = runtime().device
    if device.gpu and source.spec.numeric:
        if device.supports_dtype(source.spec.dtype):
            return Uploaded(source)
        note(f"a GPU has no {source.spec.dtype}, so that array is worked on by the CPU.")
    return source


def empty_on_device(dtype: DType) -> Array:
    """Return an empty array on the device where values of this type are worked on."""
    nothing, device = np.zeros(0, dtype), runtime().device
    return device.put(nothing) if device.supports_dtype(dtype) else nothing


def host_blocks(source: Source) -> Iterator[Block]:
    return (block.map_arrays(to_host) for block in source.blocks())


def read_rows(source: Source, positions: Positions) -> Iterator[Block]:
    """Yield blocks of the ascending, distinct `positions` on the major axis, from a source of any access."""
    if not len(positions):
        return
    if source.access > Access.STREAM:
        yield from source.blocks_at(positions)
        return
    size = source.shape[source.spec.major or 0]
    for start, block in with_offsets(source.blocks()):
        stop = start + blocks.length(block)
        wanted = positions_in_range(positions, start, stop)
        if len(wanted):
            yield blocks.take(block, wanted)
        # A stream that is nearly done runs to its end, where it makes its checks and notes.
        if positions[-1] < stop < size:
            return


def load(source: Source, what: str = "the array", *, on_device: bool = False) -> Block:
    """Return the whole array as one block. With `on_device`, it need not fit the host."""
    if isinstance(source, InMemory):
        return source.tensor
    spec = source.spec
    require = partial(budget().require, what=f"holding {what}", on_device=on_device)
    require((spec.nbytes or 0) * (1 if spec.dense else 2))
    if has_long_rows(spec) and (flat := source.flat()):
        return Dense(load(flat, what, on_device=on_device).data.reshape(source.shape))
    if spec.dense and spec.rank and spec.dtype != TEXT:
        return _load_rows(source)
    pieces, total = [], 0
    for block in source.blocks():
        pieces.append(block)
        total += memory_of(block.data) + _index_bytes(block)
        require(total if spec.dtype == TEXT else 2 * total)  # joining copies no strings
    return blocks.join(pieces) if pieces else blocks.empty(spec.layout, source.shape, spec.dtype)


def _index_bytes(block: Block) -> int:
    """Return about how much memory the block takes beside its `data`."""
    if isinstance(block, Dense):
        return 0
    return 8 * (blocks.length(block) if isinstance(block, Ragged) else blocks.weight(block))


def _load_rows(source: Source) -> Block:
    """Load a dense array without holding it twice. Blocks that are views of one array are not copied at all."""
    view = values = None
    for start, block in with_offsets(block for block in source.blocks() if len(block.data)):
        if values is None:
            longer = block.data if view is None else blocks.join_adjacent_views(view, block.data)
            if longer is not None:
                view = longer
                continue
            values = array_module(view).empty(source.shape, source.spec.dtype)
            values[:start] = view
        values[start : start + len(block.data)] = block.data
    if view is None:
        return Dense(np.zeros(source.shape, source.spec.dtype))
    return Dense(view if values is None else values)


def load_values(source: Source, what: str = "the array") -> Array:
    """Return a dense source's values, on the host and aligned."""
    values = load(source, what).data
    return np.require(values, requirements="A") if on_host(values) else to_host(values)


def drain(source: Source) -> None:
    """Read it all, for the checks that reading makes."""
    for _ in (source.flat() or source).blocks():
        pass


class Uploaded(Source):
    def __init__(self, source: Source) -> None:
        self.spec, self.cost, self.source = source.spec, source.derived_cost(computes=True), source

    def blocks(self) -> Iterator[Block]:
        return _upload_blocks(self.source.blocks())

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        return _upload_blocks(self.source.blocks_at(positions))

    def flat(self) -> Source | None:
        flat = self.source.flat()
        return flat and Uploaded(flat)


def unwrap_upload(result: Source) -> Source:
    """Return the host source if an op did nothing but upload it, so that a writer can copy it as it is stored."""
    return result.source if isinstance(result, Uploaded) else result


def _upload_blocks(stream: Iterator[Block]) -> Iterator[Block]:
    """Upload each block. Another thread fills pinned buffers one block ahead, which reads a mapped file."""
    stream, from_host = _peek(stream)
    if from_host:
        stream = ordered_map(_fill_buffers, map(_with_buffers, stream), serial=True)
    for block in stream:
        yield block.map_arrays(runtime().device.put)


def _peek(stream: Iterator[Block]) -> tuple[Iterator[Block], bool]:
    head = list(islice(stream, 1))
    return chain(iter(head), stream), bool(head) and on_host(head[0].data)


def _with_buffers(block: Block) -> tuple[Block, _Copies]:
    """Return the block in empty pinned buffers, and the copies to make. Only the GPU's thread may pin."""
    copies: _Copies = []

    def buffer_for(array: Array) -> Array:
        buffer = runtime().device.staging(array)
        if buffer is not array:
            copies.append((array, buffer))
        return buffer

    return block.map_arrays(buffer_for), copies


def _fill_buffers(item: tuple[Block, _Copies]) -> Block:
    block, copies = item
    for array, buffer in copies:
        buffer[...] = array
    return block
