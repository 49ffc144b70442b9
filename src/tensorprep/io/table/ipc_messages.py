"""Where the messages of an Arrow file or stream lie, and what their headers say.

pyarrow decodes them. But it tells a record batch's place and size only by reading all of it, and to read one column it
takes time for every other, so it is given headers that list only that one. They are FlatBuffers, whose fields are
numbered as in Arrow's Message.fbs, Schema.fbs and File.fbs.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tensorprep.backend.segments import offsets_from_counts
from tensorprep.io.registry import ARROW_SIGNATURE
from tensorprep.io.storage.input_file import Bytes, InputFile
from tensorprep.io.table.arrow import VIEW_TYPES, ArrowType
from tensorprep.model.tensors import Array

_CONTINUATION = b"\xff\xff\xff\xff"
_SCHEMA, _DICTIONARY, _RECORD_BATCH = 1, 2, 3
_HEADER_BYTES = 4096
_SMALL_MESSAGE_BYTES = 1 << 20
"""Over a network, fetching through smaller messages is sooner done than hopping from one header to the next."""


class _Table(NamedTuple):
    """A table of FlatBuffers. Whatever leads out of its bytes raises struct.error or ValueError."""

    data: Any
    place: int

    @classmethod
    def root(cls, data: bytes | bytearray) -> _Table:
        return cls(data, struct.unpack_from("<I", data)[0])

    def find(self, field: int) -> int:
        """Return the place of a field, or 0 if it has its default."""
        vtable = self.place - self._read("<i", self.place)
        entry = 4 + 2 * field
        offset = self._read("<H", vtable + entry) if entry < self._read("<H", vtable) else 0
        return offset and self.place + offset

    def number(self, field: int, code: str) -> int:
        place = self.find(field)
        return place and self._read(code, place)

    def table(self, field: int) -> _Table:
        return _Table(self.data, self.find(field) + self.number(field, "<I"))

    def rows(self, field: int, width: int) -> Array:
        """Return a vector of structs as a matrix of int64."""
        start = self.table(field).place
        count = start and self._read("<I", start)
        return np.frombuffer(self.data, "<i8", count * width, start + 4).reshape(count, width)

    def tables(self, field: int, part: slice = slice(None)) -> list[_Table]:
        start = self.table(field).place
        places = range(start + 4, start + 4 + 4 * (start and self._read("<I", start)), 4)[part]
        return [_Table(self.data, place + self._read("<I", place)) for place in places]

    def keep_rows(self, field: int, row_bytes: int, first: int, stop: int) -> None:
        """Cut a vector of structs down to some of them, in place."""
        start = self.table(field).place
        if not start or stop > self._read("<I", start):
            raise ValueError("a record batch does not fit the schema")
        kept = self.data[start + 4 + first * row_bytes : start + 4 + stop * row_bytes]
        struct.pack_into(f"<I{len(kept)}s", self.data, start, stop - first, kept)

    def _read(self, code: str, place: int) -> int:
        return struct.unpack_from(code, self.data, place)[0]


class Message(NamedTuple):
    start: int
    body: int
    stop: int
    kind: int
    header: _Table

    @property
    def is_dictionary(self) -> bool:
        return self.kind == _DICTIONARY

    @property
    def dictionary_id(self) -> int:
        return self.header.number(0, "<q")

    @property
    def extends_dictionary(self) -> bool:
        return bool(self.header.number(2, "<B"))

    @property
    def rows(self) -> int:
        return self.header.number(0, "<q")

    @property
    def nodes(self) -> Array:
        """The length and the number of nulls of each array, depth first."""
        return self.header.rows(1, 2)

    @property
    def is_compressed(self) -> bool:
        return bool(self.header.find(3))

    def read_buffer_sizes(self, file: InputFile) -> Array:
        """Return the size of each buffer once it is decoded, which a compressed one has in its first bytes."""
        offsets, sizes = self.header.rows(2, 2).T.copy()
        if ((offsets < 0) | (sizes < 0) | (sizes > self.stop - self.body - offsets)).any():
            raise ValueError(f"a buffer lies outside the record batch at byte {self.start:,}")
        if self.is_compressed and not file.is_local:
            file.prefetch_ranges(self.body + offsets, np.minimum(sizes, 8))
        for number in np.flatnonzero(sizes >= 8) if self.is_compressed else ():
            sizes[number] = max(sizes[number], *struct.unpack("<q", file.bytes_at(self.body + int(offsets[number]), 8)))
        return sizes


class Layout:
    """A schema, and which of a record batch's arrays and buffers are of which column."""

    def __init__(self, message: bytes) -> None:
        self._message, self.schema = message, pa.ipc.read_schema(pa.py_buffer(message))
        columns = [list(_list_arrays(field.type)) for field in self.schema]
        self._first_arrays = _add_up(map(len, columns))
        self._first_buffers = _add_up(sum(map(_count_buffers, types)) for types in columns)
        """Without the buffers of text that string views have, whose number differs from batch to batch."""
        self._first_views = _add_up(sum(type in VIEW_TYPES for type in types) for types in columns)

    def add_up(self, batch: Message, file: InputFile) -> Array:
        """Return for each column of a record batch the lengths of its arrays, their nulls and their decoded bytes."""
        nodes, sizes, firsts = batch.nodes, batch.read_buffer_sizes(file), self._first_arrays[:-1]
        fits = len(nodes) == self._first_arrays[-1] and (nodes[firsts, 0] == batch.rows).all()
        if not fits or (nodes < 0).any() or batch.rows < 0:
            raise ValueError(f"the record batch at byte {batch.start:,} does not fit the schema")
        nbytes = np.diff(np.append(0, sizes.cumsum())[self._find_buffers(batch.header)])
        return np.column_stack([np.add.reduceat(nodes, firsts), nbytes])

    def _find_buffers(self, header: _Table) -> Array:
        if not self._first_views[-1]:
            return self._first_buffers
        return self._first_buffers + np.append(0, header.rows(4, 1).cumsum())[self._first_views]

    def select_field(self, column: int) -> tuple[bytes, list[int]]:
        """Return the message of a schema with only this column, and the ids of its dictionaries."""
        schema = _Table.root(bytearray(self._message[8:])).table(2)
        (field,), start = schema.tables(1, slice(column, column + 1)), schema.table(1).place
        struct.pack_into("<II", schema.data, start, 1, field.place - start - 4)
        return self._message[:8] + schema.data, list(dict.fromkeys(_list_dictionaries(field)))

    def select_column(self, batches: Bytes, column: int) -> Iterator[Any]:
        """Yield the pieces of consecutive record batches, with headers that list only this column."""
        rest, ends = batches.data, slice(column, column + 2)
        arrays, views = self._first_arrays[ends].tolist(), self._first_views[ends].tolist()
        while len(rest):
            body = 8 + struct.unpack_from("<I", rest, 4)[0]
            message = _Table.root(bytearray(rest[8:body]))
            header, stop = message.table(2), body + message.number(3, "<q")
            header.keep_rows(1, 16, *arrays)
            if (buffers := self._find_buffers(header)[ends].tolist())[1]:
                header.keep_rows(2, 16, *buffers)
            if views[1]:
                header.keep_rows(4, 8, *views)
            yield from (rest[:8], message.data, rest[body:stop])
            rest = rest[stop:]


def _add_up(counts: Iterable[int]) -> Array:
    return offsets_from_counts(np.fromiter(counts, np.int64))


def _list_arrays(type: ArrowType) -> Iterator[ArrowType]:
    type = getattr(type, "storage_type", type)
    yield type
    for position in range(type.num_fields):
        yield from _list_arrays(type.field(position).type)


def _count_buffers(type: ArrowType) -> int:
    has_no_validity = pa.types.is_null(type) or pa.types.is_union(type) or pa.types.is_run_end_encoded(type)
    return type.num_buffers - has_no_validity


def _list_dictionaries(field: _Table) -> Iterator[int]:
    for child in field.tables(5):
        yield from _list_dictionaries(child)
    if field.find(4):
        yield field.table(4).number(0, "<q")


def read_messages(file: InputFile) -> tuple[Layout, Iterator[Message]]:
    """Return the schema, and the other messages in the order that a stream would have them."""
    if file.head.startswith(ARROW_SIGNATURE):
        return _read_footer(file)
    schema = _read_message(file, 0, _SCHEMA)
    return Layout(file.bytes_at(0, schema.stop)), _walk_stream(file, schema.stop)


def _walk_stream(file: InputFile, start: int) -> Iterator[Message]:
    """A stream that was cut between two messages shows it only by the lack of its end mark."""
    while file.size - start >= 8 and file.bytes_at(start, 8) != _CONTINUATION + bytes(4):
        message = _read_message(file, start, _DICTIONARY, _RECORD_BATCH)
        if message.stop - start < _SMALL_MESSAGE_BYTES:
            file.fetch_ahead(start, 16 * (message.stop - start))
        yield message
        start = message.stop
    if file.size - start < 8:
        raise ValueError("it lacks the mark that ends a stream")
    if file.size - start > 8:
        raise ValueError(f"more follows the end of its stream, at byte {start + 8:,}")


def _read_footer(file: InputFile) -> tuple[Layout, Iterator[Message]]:
    size, signature = struct.unpack("<I6s", file.bytes_at(file.size - 10, 10))
    if signature != b"ARROW1":
        raise ValueError("it does not end in a footer")
    footer = _Table.root(file.bytes_at(file.size - 10 - size, size))
    dictionaries, batches = (footer.rows(field, 3)[:, 0].tolist() for field in (2, 3))
    if len(set(batches)) < len(batches):
        raise ValueError("its footer lists a record batch twice")
    starts = [(start, _DICTIONARY) for start in dictionaries] + [(start, _RECORD_BATCH) for start in batches]
    for start, _ in starts:
        file.fetch_ahead(start, _HEADER_BYTES)
    return Layout(_wrap_schema(footer)), (_read_message(file, start, kind) for start, kind in starts)


def _wrap_schema(footer: _Table) -> bytes:
    """Return a message whose header is the footer's schema. Polars leaves no valid one at the start of a file."""
    vtable = struct.pack("<5H2x", 10, 12, 4, 6, 8)
    message = struct.pack("<ihBxI4x", len(vtable), footer.number(0, "<h"), _SCHEMA, 8 + footer.table(1).place)
    data = struct.pack("<I", 4 + len(vtable)) + vtable + message + footer.data + bytes(-len(footer.data) % 8)
    return _CONTINUATION + struct.pack("<I", len(data)) + data


def _read_message(file: InputFile, start: int, *kinds: int) -> Message:
    mark, size = struct.unpack("<4sI", file.bytes_at(start, 8))
    if mark != _CONTINUATION:
        raise ValueError(f"no message begins at byte {start:,}")
    message = _Table.root(file.bytes_at(start + 8, size))
    body, kind = start + 8 + size, message.number(1, "<B")
    stop = body + message.number(3, "<q")
    if kind not in kinds:
        raise ValueError(f"the message at byte {start:,} is of the wrong kind")
    if not body <= stop <= file.size:
        raise ValueError(f"the message at byte {start:,} reaches beyond its end")
    return Message(start, body, stop, kind, message.table(2))
