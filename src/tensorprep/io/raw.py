"""Dense arrays that are stored as their bare values, in C order."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from tensorprep.backend.arrays import to_host, view_as_bytes
from tensorprep.engine.runtime.context import ordered_map
from tensorprep.engine.sources.basic import host_blocks, map_blocks
from tensorprep.engine.sources.extents import Extents
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.stored import StoredDense
from tensorprep.engine.sources.streams import has_long_rows
from tensorprep.io.reading import dense_spec
from tensorprep.io.storage.input_file import Bytes, InputFile
from tensorprep.io.storage.output_file import OutputFile
from tensorprep.model.dtypes import INT64_MAX, DType, to_native_order
from tensorprep.model.errors import FileError, error_context
from tensorprep.model.source import Access, ReadCost, Source, Span
from tensorprep.model.spec import MAX_RANK, Shape
from tensorprep.model.tensors import Array, Block
from tensorprep.model.wording import format_shape

T = TypeVar("T")


class RawArray(StoredDense):
    """Values in C order and either byte order. A subclass says where their bytes come from."""

    is_worked_on = False
    """Whether reading inflates or checksums them."""

    def __init__(self, name: str, shape: Shape, dtype: DType) -> None:
        self.name, self._stored_dtype = name, dtype
        self.spec = dense_spec(shape, to_native_order(dtype))

    @abstractmethod
    def open_reader(self) -> Callable[[int, int], Bytes]:
        """Return a function from a start and a stop, counted from the first value's first byte, to those bytes."""

    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        read_bytes = self.open_reader()
        row_bytes = math.prod(self.shape[1:]) * self._stored_dtype.itemsize

        def read_rows(span: Span) -> Array:
            start, stop = span
            shape = (stop - start, *self.shape[1:]) if self.shape else ()
            with error_context(self.name):
                data = read_bytes(start * row_bytes, stop * row_bytes)
            if not len(data):
                return np.zeros(shape, self.spec.dtype)
            return data.view(self._stored_dtype).reshape(shape).astype(self.spec.dtype, copy=False)

        # Views of a map are made sooner than they are handed to a thread.
        return ordered_map(read_rows, wanted, serial=True) if self.is_worked_on else map(read_rows, wanted)

    @property
    def is_in_place(self) -> bool:
        return self.access is Access.RANDOM and self.spec.numeric and bool(self.spec.rank)

    def flat(self) -> Source:
        flat = self.with_spec(shape=(self.spec.cells,))
        flat.stored_as = None
        return flat


class ContiguousArray(RawArray):
    """Values that lie in one piece at `offset` of a file. A shape that the file cannot hold is refused."""

    def __init__(self, file: InputFile, offset: int, shape: Shape, dtype: DType, *, key: str = "") -> None:
        """`key` names the array in messages, where the file has several."""
        if not is_possible_shape(shape, dtype):
            raise FileError(f"no array can have the shape {shape}, so the file is damaged.")
        super().__init__(f"{file.name}:{key}" if key else file.name, shape, dtype)
        self._file, self._offset = file, offset
        self.cost = ReadCost.of_file(compressed=False, remote=not file.is_local)
        self.end = offset + math.prod(shape) * dtype.itemsize
        """The offset of the byte after the last value."""
        if self.end > file.size:
            raise FileError(
                f"the file is cut short: it has {file.size:,} bytes, "
                f"and {format_shape(shape)} values should reach to {self.end:,}."
            )

    def open_reader(self) -> Callable[[int, int], Bytes]:
        return lambda start, stop: self._file.array_at(self._offset + start, stop - start)

    def extents(self) -> Extents:
        return Extents.contiguous(self._file, self._stored_dtype, self._offset)


def is_possible_shape(shape: object, dtype: DType) -> bool:
    """Return whether an array can have this shape, which a header claims."""
    if not isinstance(shape, tuple) or len(shape) > MAX_RANK:
        return False
    if not all(type(size) is int and size >= 0 for size in shape):
        return False
    return math.prod(size or 1 for size in shape) * max(dtype.itemsize, 1) <= INT64_MAX


def encode_raw(source: Source, dtype: DType) -> Iterator[Array]:
    """Yield the bytes of a dense array's values in C order, as `dtype`. Rows of any length fit the budget."""
    for block in host_blocks(flatten(source)):
        yield view_as_bytes(block.data.astype(dtype, copy=False))


def write_raw(file: OutputFile, source: Source, dtype: DType, summarize: Callable[[Array], T]) -> list[T]:
    """Append what `encode_raw` gives, and return a summary of each block's bytes, such as their checksum.

    Each block is written by the thread that computed it.
    """
    source = flatten(source) if has_long_rows(source.spec) or not source.spec.rank else source
    row_bytes = math.prod(source.shape[1:]) * dtype.itemsize
    offset = file.reserve(source.shape[0] * row_bytes)

    def write(block: Block, start: int) -> T:
        data = view_as_bytes(to_host(block.data).astype(dtype, copy=False))
        file.patch(offset + start * row_bytes, data)
        return summarize(data)

    return list(map_blocks(source, write))
