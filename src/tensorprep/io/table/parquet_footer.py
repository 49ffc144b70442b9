"""The footer of a Parquet file. Parsed, it takes many times its size, so only as many are held as the budget allows."""

from __future__ import annotations

import os
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tensorprep.engine.runtime.context import budget
from tensorprep.io.storage.input_file import Bytes, InputFile
from tensorprep.io.storage.tracking import per_run
from tensorprep.model.tensors import Array

_BUFFER_BYTES = 1 << 16
_PARSED_COLUMN_BYTES = 1280
"""The memory for each column of each row group, with its summary."""
_SCHEMA_COPIES = 3
"""The schema, and each open reader, takes about as much as a row group."""


class ChunkSummary(NamedTuple):
    """What a footer says of one column in one row group."""

    values: int
    """A null, and an empty list, counts as one."""
    nulls: int
    """-1 if the footer does not say."""
    encoded_bytes: int
    """Before compression."""
    has_text_dictionary: bool
    is_int96: bool
    has_levels: bool


class _Parsed:
    def __init__(self, metadata: Any) -> None:
        self.metadata = metadata
        self.idle_readers: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
        """By their options."""


class Footer:
    """Gives what is asked of every file without parsing it again, and the rest as pyarrow's `FileMetaData`."""

    def __init__(self, file: InputFile, metadata: Any) -> None:
        _check_columns(file, metadata)
        self._file = file
        self._held: _Parsed | None = _Parsed(metadata)
        self.rows: int = metadata.num_rows
        self.group_rows: list[int] = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        self.key_values = {name: _share(value) for name, value in (metadata.metadata or {}).items()}
        self._summaries: Array | None = None
        columns = metadata.num_columns * (len(self.group_rows) + _SCHEMA_COPIES)
        nbytes = metadata.serialized_size + _PARSED_COLUMN_BYTES * columns
        for_spools = 3 * budget().total // 8
        if budget().try_hold(nbytes + for_spools):
            budget().release(for_spools)
            weakref.finalize(self, budget().release, nbytes)
            self._summarize_held = cache(partial(_summarize, metadata))
            return
        self._summaries = np.empty((len(self.group_rows), metadata.num_columns, len(ChunkSummary._fields)), np.int64)
        for group, column in np.ndindex(self._summaries.shape[:2]):
            self._summaries[group, column] = _summarize(metadata, group, column)
        self._held = None

    @property
    def metadata(self) -> Any:
        return self._parse().metadata

    def _parse(self) -> _Parsed:
        return self._held or _recently_parsed()(self._file)

    @contextmanager
    def borrow_reader(self, int96_unit: str, dictionaries: tuple[str | int, ...], *, by_page: bool) -> Iterator[Any]:
        """Lend a reader to one thread. They are reused, as opening one takes time for every column of the file."""
        parsed = self._parse()
        idle = parsed.idle_readers[int96_unit, dictionaries, by_page]
        try:
            reader = idle.pop()
        except IndexError:
            reader = open_parquet(self._file, parsed.metadata, int96_unit, dictionaries, by_page=by_page).reader
        try:
            yield reader
        finally:
            idle.append(reader)

    def summarize(self, group: int, column: int) -> ChunkSummary:
        if self._summaries is None:
            return self._summarize_held(group, column)
        return ChunkSummary(*self._summaries[group, column].tolist())


def _summarize(metadata: Any, group: int, column: int) -> ChunkSummary:
    chunk, nulls = metadata.row_group(group).column(column), 0
    if has_levels := metadata.schema.column(column).max_definition_level > 0:
        statistics = chunk.statistics
        nulls = statistics.null_count if statistics is not None and statistics.has_null_count else -1
    type = chunk.physical_type
    has_text_dictionary = type == "BYTE_ARRAY" and any("DICTIONARY" in name for name in chunk.encodings)
    size = chunk.total_uncompressed_size
    return ChunkSummary(chunk.num_values, nulls, size, has_text_dictionary, type == "INT96", has_levels)


@lru_cache(16)
def _share(value: bytes) -> bytes:
    """Return an equal value that is already in memory, as thousands of parts may repeat one."""
    return value


@per_run
def _recently_parsed() -> Callable[[InputFile], _Parsed]:
    return lru_cache(2 * budget().threads)(_parse_again)


def _parse_again(file: InputFile) -> _Parsed:
    opened = open_parquet(file, by_page=False)
    parsed = _Parsed(opened.metadata)
    parsed.idle_readers["us", (), False].append(opened.reader)
    return parsed


def _check_columns(file: InputFile, metadata: Any) -> None:
    """Raise for a column's damaged metadata, which would abort the process if it were asked for from Python.

    Arrow checks it as it starts on a row group. The stream is closed, so that it stops before any data is read.
    """
    with file.open_stream() as stream:
        reader = pq.ParquetFile(stream, metadata=metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False).reader
    for group in range(metadata.num_row_groups):
        try:
            next(reader.iter_batches(1, [group], use_threads=False), None)
        except ValueError as error:
            if isinstance(error, pa.ArrowException):
                raise


def open_parquet(
    file: InputFile,
    metadata: Any = None,
    int96_unit: str = "us",
    dictionaries: Sequence[str | int] = (),
    *,
    by_page: bool = True,
) -> Any:
    """Return a `ParquetFile`. With `by_page` it holds a page at a time, and otherwise a column of a row group."""
    return pq.ParquetFile(
        pa.PythonFile(_ZeroCopyStream(file), "r"),
        metadata=metadata,
        read_dictionary=dictionaries or None,
        buffer_size=_BUFFER_BYTES if by_page else 0,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
    )


class _ZeroCopyStream:
    """As much of a file object as Arrow needs. It takes any buffer from `read`, so none is copied into `bytes`."""

    closed = False

    def __init__(self, file: InputFile) -> None:
        self._file, self._position = file, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        self._position = offset + (self._file.size if whence == os.SEEK_END else 0)

    def tell(self) -> int:
        return self._position

    def read(self, count: int) -> Bytes:
        start = min(self._position, self._file.size)
        self._position = min(start + count, self._file.size)
        return self._file.array_at(start, self._position - start)

    def close(self) -> None:
        pass
