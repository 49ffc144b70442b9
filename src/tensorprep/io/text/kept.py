"""Entries that were parsed once, and wait in memory or on disk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import Streamed
from tensorprep.engine.spool import Spool
from tensorprep.engine.streams import gathered, spans
from tensorprep.model.source import Source
from tensorprep.model.spec import DType, Shape, Spec, index_dtype
from tensorprep.model.tensors import Array, Coo


class KeptEntries:
    def __init__(self) -> None:
        self._spool = Spool()
        self._pieces: list[list[Array]] = []
        self._others: list[KeptEntries] = []

    def add(self, data: Array, coords: Sequence[Array]) -> None:
        self._pieces.append([self._spool.keep(array) for array in (data, *coords)])

    def extend(self, other: KeptEntries) -> None:
        self._pieces += other._pieces
        self._others.append(other)  # its spool must live as long as its pieces

    def source(self, shape: Shape, dtype: DType, bases: Sequence[int] = ()) -> Source:
        """`bases` are the numbers from which each axis was counted, if not 0."""

        def blocks() -> Iterator[Coo]:
            for data, *coords in self._pieces:
                for start, stop in spans(len(data), runtime().block_items):
                    ids = (
                        each[start:stop] - base for each, base in zip(coords, bases or [0] * len(shape), strict=True)
                    )
                    yield Coo(
                        data[start:stop], tuple(each.astype(index_dtype(*shape), copy=False) for each in ids), shape
                    )

        spec = Spec("coo", shape, dtype, sum(len(piece[0]) for piece in self._pieces))
        return Streamed(spec, lambda: gathered(blocks(), runtime().block_items))
