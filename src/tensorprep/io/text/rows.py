"""A list's rows as lazy arrays: numbers from where the scan kept them, and text from the file again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import Streamed
from tensorprep.engine.streams import gathered, split
from tensorprep.io.input_file import InputFile
from tensorprep.io.text.columns import Column, shared_dtype
from tensorprep.io.text.dialect import Dialect, data_lines
from tensorprep.io.text.stream import Chunk, chunks
from tensorprep.model.errors import about
from tensorprep.model.source import Source
from tensorprep.model.spec import TEXT, DType, Spec
from tensorprep.model.tensors import Array, Dense

_CHARACTERS_IN_A_BLOCK = 1 << 20


class Rows(NamedTuple):
    file: InputFile
    dialect: Dialect
    start: int
    """The number of the first line that counts."""
    length: int = 0

    def chunks(self) -> Iterator[Chunk]:
        for chunk in chunks(self.file):
            yield chunk if chunk.first >= self.start else chunk.after(self.start - 1)

    def as_typed(self, places: Sequence[int]) -> Source:
        def pieces() -> Iterator[Array]:
            with about(self.file.name):
                for chunk in self.chunks():
                    rows = [[row[place] for place in places] for row in map(self.dialect.row, data_lines([chunk]))]
                    # An array pads every item to the longest.
                    longest = max((len(item) for row in rows for item in row), default=1)
                    most = max(1, _CHARACTERS_IN_A_BLOCK // (longest * len(places)))
                    yield from (np.array(rows[first : first + most], str) for first in range(0, len(rows), most))

        return self._table(len(places), TEXT, pieces)

    def as_numbers(self, columns: Sequence[Column]) -> Source:
        dtype = shared_dtype(columns)

        def pieces() -> Iterator[Array]:
            for kept in zip(*(column.pieces for column in columns), strict=True):
                yield np.stack([values[:] for values in kept], axis=1, dtype=dtype)

        return self._table(len(columns), dtype, pieces)

    def _table(self, width: int, dtype: DType, pieces: Callable[[], Iterable[Array]]) -> Source:
        def blocks() -> Iterator[Dense]:
            whole = (Dense(values if width > 1 else values[:, 0]) for values in pieces())
            stream = (block for each in whole for block in split(each, runtime().block_items))
            return stream if dtype == TEXT else gathered(stream, runtime().block_items)

        return Streamed(Spec("dense", (self.length, width) if width > 1 else (self.length,), dtype), blocks)
