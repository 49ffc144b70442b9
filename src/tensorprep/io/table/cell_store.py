"""Keeps a text table's parsed cells, chunk by chunk, with no object for each column of each chunk of a wide table."""

from __future__ import annotations

import threading
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from tensorprep.backend import blocks
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.positions import positions_in_range
from tensorprep.engine.sources.streams import merge_small_blocks, split_block
from tensorprep.model.dtypes import DType
from tensorprep.model.source import Positions, ReadCost, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block

Piece = tuple[Array, Array]
"""One column of one chunk: numbers and their mask of gaps, or the bytes of text and their offsets."""

_SMALL_PIECE_BYTES = 1 << 15
_SMALL_BLOCK_ITEMS = 1 << 10
_FIELDS = 5
"""Of a pack's index: where a piece starts, and the length and the dtype's number of each of its arrays."""
_ABSENT = -1
_ALIGNMENT = 8


class CellStore:
    """Large pieces go to the spool as they are. A chunk's small ones go together, as one pack with an index."""

    def __init__(self) -> None:
        self.spool = Spool()
        self.starts = [0]
        """The first row of each chunk, and the end of the last."""
        self._columns = 0
        self._large: dict[tuple[int, int], Piece] = {}
        self._packs: dict[int, list[Piece]] = defaultdict(list)
        """By chunk, the bytes and the index of each pack. A later one holds what was parsed again."""
        self._dtypes: list[DType] = []
        self._open_chunk, self._open_bytes, self._open_index = 0, bytearray(), array("q")
        self._lock = threading.Lock()

    def add_column(self) -> int:
        """Return the number of a new column. All are added before any piece."""
        self._columns += 1
        return self._columns - 1

    def put(self, chunk: int, column: int, rows: int, piece: Piece) -> None:
        """Keep a piece, in place of any earlier one. Chunks come in order."""
        if chunk == len(self.starts) - 1:
            self.starts.append(self.starts[-1] + rows)
        if chunk != self._open_chunk:
            self._close_pack()
            self._open_chunk = chunk
        for handle in self._large.pop((chunk, column), ()):
            self.spool.discard(handle)
        first, second = piece
        if first.nbytes + second.nbytes > _SMALL_PIECE_BYTES:
            self._large[chunk, column] = self.spool.store(first), self.spool.store(second)
            return
        entry = array("q", [len(self._open_bytes)])
        for values in piece:
            if values.dtype not in self._dtypes:
                self._dtypes.append(values.dtype)
            entry.extend((len(values), self._dtypes.index(values.dtype)))
            self._open_bytes += values.tobytes().ljust(_aligned(values.nbytes), b"\0")
        self._open_index = self._open_index or array("q", [_ABSENT]) * (_FIELDS * self._columns)
        self._open_index[_FIELDS * column : _FIELDS * (column + 1)] = entry

    def _close_pack(self) -> None:
        with self._lock:
            if self._open_index:
                data, index = np.frombuffer(bytes(self._open_bytes), np.uint8), np.array(self._open_index)
                pack = self.spool.store(data), self.spool.store(index.reshape(-1, _FIELDS))
                self._packs[self._open_chunk].append(pack)
                self._open_bytes, self._open_index = bytearray(), array("q")

    def get(self, chunk: int, column: int) -> Piece:
        """Return a piece, whose arrays may be a spool's handles."""
        if piece := self._large.get((chunk, column)):
            return piece
        if self._open_index:
            self._close_pack()
        for data, index in reversed(self._packs[chunk]):
            start, first_length, first_type, second_length, second_type = index[column : column + 1][0].tolist()
            if start != _ABSENT:
                first, second = self._dtypes[first_type], self._dtypes[second_type]
                middle = _aligned(first_length * first.itemsize)
                both = data[start : start + middle + second_length * second.itemsize]
                return np.frombuffer(both, first, first_length), both[middle:].view(second)
        raise AssertionError("every column has a piece of every chunk")


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % _ALIGNMENT


class StoredColumn(Source):
    """A column in a `CellStore`. `decode` makes a block of some consecutive rows of a piece."""

    def __init__(self, spec: Spec, store: CellStore, column: int, decode: Callable[[Piece, int, int], Block]) -> None:
        self.spec, self.cost = spec, ReadCost.of_held(spec)
        self._store, self._column, self._decode = store, column, decode

    def blocks(self) -> Iterator[Block]:
        return merge_small_blocks(self.blocks_at(range(self.shape[0])), min(_SMALL_BLOCK_ITEMS, budget().block_items))

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        starts, done = self._store.starts, 0
        while done < len(positions):
            chunk = bisect_right(starts, positions[done]) - 1
            wanted = positions_in_range(positions, starts[chunk], starts[chunk + 1])
            first, end = int(wanted[0]), int(wanted[-1]) + 1
            block = self._decode(self._store.get(chunk, self._column), first, end)
            if len(wanted) < end - first:
                block = blocks.take(block, positions_in_range(wanted, first, end))
            yield from split_block(block, budget().block_items)
            done += len(wanted)
