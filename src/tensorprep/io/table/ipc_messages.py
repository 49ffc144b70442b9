"""Where the messages of an Arrow file or stream lie, and what their headers say.

pyarrow decodes them, but tells neither a record batch's place nor its size without reading all of it. The headers are
FlatBuffers, whose fields are numbered as in Arrow's Message.fbs and File.fbs.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorprep.io.registry import ARROW_SIGNATURE
from tensorprep.io.storage.input_file import InputFile
from tensorprep.model.tensors import Array

_CONTINUATION = b"\xff\xff\xff\xff"
_SCHEMA, _DICTIONARY, _RECORD_BATCH = 1, 2, 3


class _Table(NamedTuple):
    """A table of FlatBuffers. Whatever leads out of its bytes raises struct.error or ValueError."""

    data: bytes
    place: int

    @classmethod
    def root(cls, data: bytes) -> _Table:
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

    @property
    def text_buffers(self) -> Array:
        """For each array of string views, how many buffers of text it has."""
        return self.header.rows(4, 1)[:, 0]

    def read_buffer_sizes(self, file: InputFile) -> Array:
        """Return the size of each buffer once it is decoded, which a compressed one has in its first bytes."""
        offsets, sizes = self.header.rows(2, 2).T.copy()
        if ((offsets < 0) | (sizes < 0) | (sizes > self.stop - self.body - offsets)).any():
            raise ValueError(f"a buffer lies outside the record batch at byte {self.start:,}")
        for number in np.flatnonzero(sizes >= 8) if self.is_compressed else ():
            sizes[number] = max(sizes[number], *struct.unpack("<q", file.bytes_at(self.body + int(offsets[number]), 8)))
        return sizes


def read_messages(file: InputFile) -> tuple[bytes, Iterator[Message]]:
    """Return the schema's message, and the others in the order that a stream would have them."""
    if file.head.startswith(ARROW_SIGNATURE):
        return _read_footer(file)
    schema = _read_message(file, 0, _SCHEMA)
    return file.bytes_at(0, schema.stop), _walk_stream(file, schema.stop)


def _walk_stream(file: InputFile, start: int) -> Iterator[Message]:
    """A stream that was cut between two messages shows it only by the lack of its end mark."""
    while file.size - start >= 8 and file.bytes_at(start, 8) != _CONTINUATION + bytes(4):
        message = _read_message(file, start, _DICTIONARY, _RECORD_BATCH)
        yield message
        start = message.stop
    if file.size - start < 8:
        raise ValueError("it lacks the mark that ends a stream")
    if file.size - start > 8:
        raise ValueError(f"more follows the end of its stream, at byte {start + 8:,}")


def _read_footer(file: InputFile) -> tuple[bytes, Iterator[Message]]:
    size, signature = struct.unpack("<I6s", file.bytes_at(file.size - 10, 10))
    if signature != b"ARROW1":
        raise ValueError("it does not end in a footer")
    footer = _Table.root(file.bytes_at(file.size - 10 - size, size))
    dictionaries, batches = (footer.rows(field, 3)[:, 0].tolist() for field in (2, 3))
    if len(set(batches)) < len(batches):
        raise ValueError("its footer lists a record batch twice")
    starts = [(start, _DICTIONARY) for start in dictionaries] + [(start, _RECORD_BATCH) for start in batches]
    return _wrap_schema(footer), (_read_message(file, start, kind) for start, kind in starts)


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
