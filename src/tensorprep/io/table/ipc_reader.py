"""An Arrow file or stream as a part of a table. Record batches are mapped, and only the wanted cells are copied."""

from __future__ import annotations

import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.streams import block_spans
from tensorprep.io.registry import ARROW_SIGNATURE
from tensorprep.io.storage.input_file import InputFile, InputFolder
from tensorprep.io.table.arrow import VIEW_TYPES, ArrowType, Cells, compute, is_list, null_mask, to_numpy
from tensorprep.io.table.arrow_cells import strip_nesting, strip_structs
from tensorprep.io.table.arrow_parts import Part, conform
from tensorprep.io.table.arrow_reader import read_columns, read_key, refuse_text_options
from tensorprep.io.table.arrow_types import Leaf, find_leaves, plain_type, replace_dictionaries
from tensorprep.io.table.hugging_face import is_dataset_folder, list_shards, read_splits
from tensorprep.io.table.ipc_messages import Message, read_messages
from tensorprep.io.table.parquet_folders import list_parts
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import DType
from tensorprep.model.errors import FileError, ResourceError, error_context
from tensorprep.model.source import ReadCost, Span
from tensorprep.model.spec import Categories
from tensorprep.model.table import TableOptions
from tensorprep.model.tensors import Array

_GROUP_BYTES = 8 << 20
"""Small record batches make a group of about this size, as each group takes time and memory for every column."""
_SPAN_ROWS = 1 << 18
_OPEN_COLUMNS = 16
"""How many columns of a compressed record batch may be held side by side."""


def read_ipc(table: InputFile | InputFolder) -> Bundle:
    splits = isinstance(table, InputFolder) and read_splits(table, read_ipc)
    return splits or read_ipc_columns([table], TableOptions())


def read_ipc_columns(tables: Sequence[InputFile | InputFolder], options: TableOptions) -> Bundle:
    refuse_text_options(options, "Arrow")
    parts = []
    for table in tables:
        with error_context(table.name) if len(tables) > 1 else nullcontext():
            if isinstance(table, InputFile):
                parts.append(IpcPart(table))
                continue
            for shard, file in table.open_members(
                list_shards(table) if is_dataset_folder(table) else list_parts(table)
            ):
                with error_context(shard):
                    parts.append(IpcPart(file))
    return read_columns(tables[0].name, parts, options)


def read_ipc_key(file: InputFile, key: str) -> Bundle | None:
    return read_key(IpcPart(file), key)


class _Group(NamedTuple):
    """Record batches that follow one another in the file."""

    starts: array[int]
    """The first byte of each, and the end of the last."""
    rows: array[int]
    """The rows before each, and in all."""
    dictionaries: dict[int, list[Span]]
    """The bytes of the messages that make each of their dictionaries."""
    totals: Array
    """For each column: the lengths of all its arrays, their nulls, and their decoded bytes."""


class IpcPart(Part):
    """Only the headers of its messages are read until cells are asked for."""

    def __init__(self, file: InputFile) -> None:
        super().__init__(file.name)
        self._file, self.compressed, self._gives_elements = file, False, False
        self.format = "feather" if file.head.startswith(ARROW_SIGNATURE) else "arrow"
        del file.head  # it is cached, and there may be thousands of parts
        with _damage_errors():
            self._layout, messages = read_messages(file)
            schema = self._layout.schema
            fields = (field.with_type(replace_dictionaries(field.type, _without_views)) for field in schema)
            self.leaves, self.key_values = find_leaves(pa.schema(fields)), schema.metadata or {}
            self._groups = self._group_batches(messages)
        self.group_rows = [group.rows[-1] for group in self._groups]
        self.cost = ReadCost.of_file(compressed=self.compressed, remote=not file.is_local)

    def _group_batches(self, messages: Iterable[Message]) -> list[_Group]:
        groups: list[_Group] = []
        dictionaries: dict[int, list[Span]] = {}
        for message in messages:
            if message.is_dictionary:
                earlier = dictionaries.get(message.dictionary_id, []) if message.extends_dictionary else []
                dictionaries = dictionaries | {message.dictionary_id: [*earlier, (message.start, message.stop)]}
                continue
            self.compressed |= message.is_compressed
            totals = self._layout.add_up(message, self._file)
            if not groups or groups[-1].starts[-1] != message.start or groups[-1].totals[:, 2].sum() > _GROUP_BYTES:
                groups.append(_Group(array("q", [message.start]), array("q", [0]), dictionaries, np.zeros_like(totals)))
            group = groups[-1]
            group.starts.append(message.stop)
            group.rows.append(group.rows[-1] + message.rows)
            group.totals[:] += totals
        return groups

    def estimate_items(self, leaf: Leaf, group: int) -> int:
        values, _, nbytes = self._groups[group].totals[leaf.column].tolist()
        return max(values, nbytes // 8)

    def fetch_ahead(self, leaf: Leaf, group: int, rows: range) -> None:
        starts, before, *_ = self._groups[group]
        start, stop = starts[bisect_right(before, rows.start) - 1], starts[bisect_left(before, rows.stop)]
        self._file.fetch_ahead(start, stop - start)

    def count_nulls(self, leaf: Leaf, group: int) -> int | None:
        if pa.types.is_dictionary(leaf.type):  # a null may be among its values
            return None
        nulls = int(self._groups[group].totals[leaf.column, 1])
        return None if nulls and leaf.field.type != leaf.type else nulls

    def read_number_categories(self, leaf: Leaf, group: int, dtype: DType) -> Categories | None:
        if not pa.types.is_dictionary(leaf.type):
            return super().read_number_categories(leaf, group, dtype)
        values = strip_nesting(next(self.read_cells(leaf, group, range(1), 1))).dictionary.drop_null().unique()
        return Categories(to_numpy(values, dtype).copy(), leaf.type.ordered)

    def read_cells(self, leaf: Leaf, group: int, rows: range, items: int) -> Iterator[Cells]:
        with error_context(self.name), _damage_errors():
            waiting: list[Cells] = []
            total = 0
            for cells, size in self._slice_batches(leaf, group, rows, items):
                if waiting and total + size > items:
                    yield _copy_and_validate(waiting)
                    total = 0
                if size > budget().row_items and not self.compressed:  # one long row, which may never be touched
                    cells.validate(full=True)
                    yield cells
                else:
                    waiting.append(cells)
                    total += size
            if waiting:
                yield _copy_and_validate(waiting)

    def _slice_batches(self, leaf: Leaf, group: int, rows: range, items: int) -> Iterator[tuple[Cells, int]]:
        """Yield the rows as slices of one row or at most `items` values, each with that number."""
        before = self._groups[group].rows
        numbers = range(bisect_right(before, rows.start) - 1, bisect_left(before, rows.stop))
        step = max(1, items * self.group_rows[group] // max(1, self.estimate_items(leaf, group)))
        for number, batch in zip(numbers, self._read_batches(leaf, group, numbers), strict=True):
            start, stop = max(rows.start - before[number], 0), min(rows.stop - before[number], len(batch))
            while start < stop:
                cells = batch.slice(start, min(step, stop - start))
                if (size := _count_items(cells)) > items and len(cells) > 1:
                    step = max(1, len(cells) * items // size)
                    continue
                yield cells, size
                start, step = start + len(cells), max(step, len(cells) * items // max(1, size))
                if start < stop and not self.compressed:  # dropping the view releases the pages that were touched
                    (batch,) = self._read_batches(leaf, group, range(number, number + 1))

    def _read_batches(self, leaf: Leaf, group: int, numbers: range) -> Iterator[Cells]:
        """Yield a leaf's cells in some record batches of a group. Only the sizes of their buffers are validated."""
        starts, _, dictionaries, totals = self._groups[group]
        if self.compressed:
            _require_room(min(int(totals[:, 2].sum()), _OPEN_COLUMNS * int(totals[leaf.column, 2])))
        schema, ids = self._layout.select_field(leaf.column)
        spans = [span for each in ids for span in dictionaries.get(each, ())]
        *tables, batches = (
            self._file.view_at(start, stop - start)
            for start, stop in [*spans, (starts[numbers.start], starts[numbers.stop])]
        )
        stream = _JoinedBuffers(chain([schema], tables, self._layout.select_column(batches, leaf.column)))
        for batch in pa.ipc.open_stream(pa.PythonFile(stream, "r"), options=pa.ipc.IpcReadOptions(use_threads=False)):
            batch.validate()
            cells = conform(batch.column(0), leaf.field.type)
            yield strip_structs(cells).values if self._gives_elements else cells

    def read_list_spans(self, leaf: Leaf) -> Iterator[tuple[Array, Array, Array]]:
        before = 0
        with error_context(self.name), _damage_errors():
            for group, number, rows, elements in self._list_batches(leaf):
                for span in block_spans(rows, _SPAN_ROWS):
                    (batch,) = self._read_batches(leaf, group, range(number, number + 1))
                    starts, lengths, valid = _find_spans(strip_structs(batch[slice(*span)]), elements)
                    yield starts + before, lengths, valid
                before += elements

    def _list_batches(self, leaf: Leaf) -> Iterator[tuple[int, int, int, int]]:
        """Yield each record batch's group, its number in that, and how many lists and elements it has."""
        for group, each in enumerate(self._groups):
            for number, batch in enumerate(self._read_batches(leaf, group, range(len(each.rows) - 1))):
                yield group, number, len(batch), len(strip_structs(batch).values)

    def to_elements(self, key: str) -> Part:
        leaf, part = self.leaves[key], copy(self)
        counts: list[list[int]] = [[] for _ in self._groups]
        for group, _, _, elements in self._list_batches(leaf):
            counts[group].append(elements)
        rows = (array("q", accumulate(each, initial=0)) for each in counts)
        part._groups = [group._replace(rows=each) for group, each in zip(self._groups, rows, strict=True)]
        part.group_rows, part._gives_elements = list(map(sum, counts)), True
        part.leaves = {key: leaf._replace(sizes=(), tensor_shape=None)}
        return part


def _without_views(dictionary: ArrowType) -> ArrowType:
    """Arrow's kernels cannot look values up among string views, in which Polars keeps its categories."""
    values = plain_type(dictionary) if dictionary.value_type in VIEW_TYPES else dictionary.value_type
    return pa.dictionary(dictionary.index_type, values, dictionary.ordered)


def _count_items(cells: Cells) -> int:
    """Return the size of a slice in values of 8 bytes. Its offsets may be damaged, so none is followed unchecked."""
    type, rows = cells.type, len(cells)
    if not rows:
        return 0
    if isinstance(type, pa.BaseExtensionType):
        return _count_items(cells.storage)
    if pa.types.is_struct(type):
        return max(rows, sum(_count_items(cells.field(position)) for position in range(type.num_fields)))
    if pa.types.is_dictionary(type):
        return rows + rows * int(_measure_text(cells.dictionary).max(initial=0)) // 8
    if pa.types.is_fixed_size_list(type):
        return rows + _count_items(cells.values.slice(cells.offset * type.list_size, rows * type.list_size))
    if isinstance(type, pa.ListViewType | pa.LargeListViewType):
        return rows + int(_to_integers(cells.sizes).clip(0).sum())
    if is_list(type):
        cells.validate()
        first, last = cells.offsets[0].as_py(), cells.offsets[-1].as_py()
        return rows + _count_items(cells.values.slice(first, last - first))
    return rows + int(_measure_text(cells).sum()) // 8


def _measure_text(cells: Cells) -> Array:
    """Return the bytes of each item, if they are text or binary."""
    if (
        not len(cells)
        or cells.type == pa.uuid()
        or plain_type(cells.type) not in (pa.large_string(), pa.large_binary())
    ):
        return np.zeros(0, np.int64)
    if cells.type in VIEW_TYPES:
        return np.frombuffer(cells.buffers()[1], np.int32, 4 * len(cells), 16 * cells.offset)[::4].clip(0)
    dtype = np.dtype(np.int32 if cells.type in (pa.string(), pa.binary()) else np.int64)
    return np.diff(np.frombuffer(cells.buffers()[1], dtype, len(cells) + 1, cells.offset * dtype.itemsize)).clip(0)


def _to_integers(cells: Cells) -> Array:
    return to_numpy(cells, np.dtype(str(cells.type))).astype(np.int64)


def _find_spans(lists: Cells, elements: int) -> tuple[Array, Array, Array]:
    valid = ~null_mask(lists)
    lengths = np.where(valid, _to_integers(compute().list_value_length(lists)), 0)
    if pa.types.is_fixed_size_list(lists.type):
        starts = (lists.offset + np.arange(len(lists))) * lists.type.list_size
    else:
        starts = _to_integers(lists.offsets)[: len(lists)]
    if ((starts < 0) | (lengths < 0) | (lengths > elements - starts)).any():
        raise ValueError("the offsets of a list lie outside its values")
    return starts, lengths, valid


def _copy_and_validate(slices: list[Cells]) -> Cells:
    """Empty the list. A slice would be validated with all of its record batch, and Arrow checks what it copies."""
    cells = pa.concat_arrays(slices, memory_pool=pa.system_memory_pool())  # Arrow's own keeps what is freed
    slices.clear()
    cells.validate(full=True)
    return cells


def _require_room(nbytes: int) -> None:
    try:
        budget().require(nbytes, "a compressed record batch")
    except ResourceError as error:
        error.hint = "Raise --memory, or write the file uncompressed or in smaller batches."
        raise


class _JoinedBuffers:
    """As much of a file object as Arrow needs to read messages from their pieces, without a copy."""

    closed = False

    def __init__(self, pieces: Iterable[Any]) -> None:
        self._pieces = (memoryview(piece) for piece in pieces if len(piece))
        self._rest = memoryview(b"")

    def read(self, count: int) -> memoryview:
        piece = self._rest if len(self._rest) or not count else next(self._pieces, self._rest)
        self._rest = piece[count:]
        return piece[:count]

    def close(self) -> None:
        pass


@contextmanager
def _damage_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, IndexError, OverflowError, struct.error) as error:
        reason = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise FileError(
            f"this Arrow file is damaged or cut short ({reason}).", hint="Copy or write it again."
        ) from None
