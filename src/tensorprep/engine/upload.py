"""Moving a stream of blocks to the GPU while the next is being read."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice

from tensorprep.backend.arrays import on_host
from tensorprep.engine.runtime import runtime
from tensorprep.engine.threads import ordered_map
from tensorprep.model.source import Block, Positions, Source
from tensorprep.model.tensors import Array

_Copies = list[tuple[Array, Array]]


class Uploaded(Source):
    def __init__(self, source: Source) -> None:
        self.spec, self.access, self.source = source.spec, source.access, source

    def blocks(self) -> Iterator[Block]:
        return _uploaded(self.source.blocks())

    def pick(self, positions: Positions) -> Iterator[Block]:
        return _uploaded(self.source.pick(positions))


def unless_idle(result: Source) -> Source:
    """An op's result without the upload, if that is all there is to it. A writer can then copy it as it is."""
    return result.source if isinstance(result, Uploaded) else result


def _uploaded(stream: Iterator[Block]) -> Iterator[Block]:
    """Another thread fills pinned buffers one block ahead, which for a mapped file is the reading."""
    stream, from_host = _peeked(stream)
    if from_host:
        stream = ordered_map(_filled, map(_with_buffers, stream), serial=True)
    for block in stream:
        yield block.map_arrays(runtime().device.put)


def _peeked(stream: Iterator[Block]) -> tuple[Iterator[Block], bool]:
    head = list(islice(stream, 1))
    return chain(iter(head), stream), bool(head) and on_host(head[0].data)


def _with_buffers(block: Block) -> tuple[Block, _Copies]:
    """Pinning is a call to CUDA, so it stays on the thread that drives the GPU."""
    copies: _Copies = []

    def buffer_for(array: Array) -> Array:
        buffer = runtime().device.staging(array)
        if buffer is not array:
            copies.append((array, buffer))
        return buffer

    return block.map_arrays(buffer_for), copies


def _filled(item: tuple[Block, _Copies]) -> Block:
    block, copies = item
    for array, buffer in copies:
        buffer[...] = array
    return block
