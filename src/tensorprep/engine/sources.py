"""The general kinds of source: held in memory, computed as a stream, or mapped block by block."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import module_of, on_host, to_host
from tensorprep.engine.positions import between
from tensorprep.engine.reporting import Stage, current_stage
from tensorprep.engine.runtime import runtime
from tensorprep.engine.streams import numbered, split
from tensorprep.engine.threads import device_map
from tensorprep.engine.upload import Uploaded
from tensorprep.model.source import Access, Block, Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Dense, Tensor, spec_of

BlockFunction = Callable[[Block, Positions], Block]
"""Takes a block and its rows' positions in the source (for COO, its entries' places)."""


class InMemory(Source):
    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.spec = tensor, spec_of(tensor)
        self.access = Access.STREAM if self.spec.major is None else Access.RANDOM

    def blocks(self) -> Iterator[Block]:
        return split(self.tensor, runtime().block_items)

    def pick(self, positions: Positions) -> Iterator[Block]:
        return split(blocks.take(self.tensor, positions), runtime().block_items)


def held(values: Array) -> InMemory:
    return InMemory(Dense(values))


class Streamed(Source):
    """Blocks that `produce` computes anew on each pass."""

    def __init__(self, spec: Spec, produce: Callable[[], Iterable[Block]]) -> None:
        self.spec, self._produce, self._stage = spec, produce, current_stage()

    def blocks(self) -> Iterator[Block]:
        return self._stage.covering(self._stream())

    def _stream(self) -> Iterator[Block]:
        yield from self._produce()


class Deferred(Source):
    """A source that is built only if it is read, as most hidden members never are."""

    def __init__(self, spec: Spec, build: Callable[[], Source]) -> None:
        self.spec, self._build = spec, build

    def blocks(self) -> Iterator[Block]:
        return self._build().blocks()


class _Link(NamedTuple):
    stage: Stage
    function: BlockFunction
    after: Callable[[], None] | None


class Mapped(Source):
    """A function of each block, on all threads. A chain of maps runs as one task a block, and picks pass through."""

    def __init__(
        self,
        source: Source,
        spec: Spec,
        function: BlockFunction,
        *,
        growth: float = 1,
        after: Callable[[], None] | None = None,
    ) -> None:
        """`growth` is how much larger a block gets, and `after` is called at the end of each pass."""
        self.spec = spec
        self._root: Source = source
        self._links: tuple[_Link, ...] = (_Link(current_stage(), function, after),)
        self._growth: float = max(growth, 1)
        # Positions mean the same all along a chain only while blocks keep their rows.
        if isinstance(source, Mapped) and source.spec.major is not None:
            self._root, self._links = source._root, source._links + self._links
            self._growth *= source._growth
        self.access = Access.STREAM if spec.major is None else source.access

    def blocks(self) -> Iterator[Block]:
        return self._run(self._root.blocks(), None)

    def pick(self, positions: Positions) -> Iterator[Block]:
        return self._run(self._root.pick(positions), positions)

    def _run(self, stream: Iterator[Block], positions: Positions | None) -> Iterator[Block]:
        def transform(item: tuple[int, Block]) -> Block:
            start, block = item
            stop = start + blocks.length(block)
            rows = range(start, stop) if positions is None else positions[start:stop]
            for link in self._links:
                with link.stage.active():
                    block = link.function(block, rows)
            return block

        items = max(1, int(runtime().block_items / self._growth))
        yield from device_map(transform, numbered(piece for block in stream for piece in split(block, items)))
        for link in self._links:
            if link.after:
                with link.stage.active():
                    link.after()


def on_device(source: Source) -> Source:
    """The one place where data moves to a GPU. Blocks that are there already stay, and text never goes."""
    device = runtime().device
    if device.gpu and device.holds(source.spec.dtype):
        return Uploaded(source)
    if device.gpu and source.spec.numeric:
        runtime().note(f"a GPU has no {source.spec.dtype}, so that array is worked on by the CPU.")
    return source


def host_blocks(source: Source) -> Iterator[Block]:
    return (block.map_arrays(to_host) for block in source.blocks())


def picked(source: Source, positions: Positions) -> Iterator[Block]:
    """Blocks of the ascending, distinct `positions` on the major axis, from a source of any access."""
    if not len(positions):
        return
    if source.access > Access.STREAM:
        yield from source.pick(positions)
        return
    size = source.shape[source.spec.major or 0]
    for start, block in numbered(source.blocks()):
        stop = start + blocks.length(block)
        wanted = between(positions, start, stop)
        if len(wanted):
            yield blocks.take(block, wanted)
        # A stream that is nearly done runs to its end, where it makes its checks and notes.
        if positions[-1] < stop < size:
            return


def load(source: Source, what: str = "the array") -> Block:
    """The whole array as one block."""
    if isinstance(source, InMemory):
        return source.tensor
    spec = source.spec
    runtime().require((spec.nbytes or 0) * (2 if spec.sparse else 1), f"holding {what}")
    if spec.major is not None and not spec.sparse and spec.dtype.itemsize:
        return _load_rows(source)
    pieces, total = [], 0
    for block in source.blocks():
        pieces.append(block)
        total += block.data.nbytes + 8 * blocks.weight(block) * spec.sparse
        runtime().require(2 * total, f"holding {what}")
    return blocks.join(pieces) if pieces else blocks.empty(spec.layout, source.shape, spec.dtype)


def _load_rows(source: Source) -> Block:
    """Joining would hold everything twice. Blocks that are views of one array are not copied at all."""
    view = values = None
    for start, block in numbered(block for block in source.blocks() if len(block.data)):
        if values is None:
            longer = block.data if view is None else blocks.rejoined(view, block.data)
            if longer is not None:
                view = longer
                continue
            values = module_of(view).empty(source.shape, source.spec.dtype)
            values[:start] = view
        values[start : start + len(block.data)] = block.data
    if view is None:
        return Dense(np.zeros(source.shape, source.spec.dtype))
    return Dense(view if values is None else values)


def load_values(source: Source, what: str = "the array") -> Array:
    """A dense source's values, on the host and aligned."""
    values = load(source, what).data
    return np.require(values, requirements="A") if on_host(values) else to_host(values)


def drain(source: Source) -> None:
    """Read it all, for the checks that reading makes."""
    for _ in source.blocks():
        pass
