"""A range of a file's bytes, stored or deflated: one member of a zip, or all of a `.npy`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator

import numpy as np
from isal import igzip_lib, isal_zlib

from tensorprep.backend.arrays import view_as_bytes
from tensorprep.engine.sources.streams import block_spans
from tensorprep.io.storage.input_file import Bytes, InputFile
from tensorprep.model.errors import FileError
from tensorprep.model.tensors import Array

STORED, DEFLATED = 0, 8
_FEED_BYTES = 1 << 18
_COPY_BYTES = 4 << 20
_checksum_lock = threading.Lock()


class ZipMember:
    __slots__ = ("_checksum", "_is_verified", "crc", "file", "method", "name", "offset", "size", "stored_size")

    def __init__(
        self,
        file: InputFile,
        name: str,
        offset: int,
        sizes: tuple[int, int],
        method: int = STORED,
        crc: int | None = None,
    ) -> None:
        self.file, self.name, self.offset, self.method, self.crc = file, name, offset, method, crc
        self.stored_size, self.size = sizes
        self._checksum: _Checksum | None = None
        """Exists only from the first read until it is verified, since an archive may have very many members."""
        self._is_verified = crc is None

    def first_bytes(self, count: int) -> bytes:
        return self._decoder()(0, min(count, self.size)).tobytes()

    def open_reader(self) -> Callable[[int, int], Bytes]:
        """Return a function from a span to its bytes. Each span starts no earlier than the one before."""
        if self.method == DEFLATED:
            return _Inflater(self, self._add_to_checksum).read

        def read(start: int, stop: int) -> Bytes:
            data = self.file.array_at(self.offset + start, stop - start)
            self._add_to_checksum(start, data)
            return data

        return read

    def read_ranges(self, array: Array, offsets: Array, lengths: Array) -> None:
        """As `InputFile.read_ranges`, within a stored member. Ranges that make one piece count for the checksum."""
        self.file.read_ranges(array, self.offset + offsets, lengths)
        if not self._is_verified and np.array_equal(offsets[1:], (offsets + lengths)[:-1]):
            self._add_to_checksum(int(offsets[0]), view_as_bytes(array))

    def prefetch_ranges(self, offsets: Array, lengths: Array) -> None:
        self.file.prefetch_ranges(self.offset + offsets, lengths)

    def add_header_to_checksum(self, length: int) -> None:
        """Let the checksum cover the header. A deflated member's is covered anyway."""
        if self.method == STORED and not self._is_verified:
            self.open_reader()(0, length)

    def verify(self) -> None:
        """Read whatever the checksum has not yet covered."""
        if self.method in (STORED, DEFLATED) and not self._is_verified:
            read, done = self.open_reader(), self._checksum.position if self._checksum else 0
            for start, stop in block_spans(self.size - done, _COPY_BYTES):
                read(done + start, done + stop)

    def stored_bytes(self) -> Iterator[Bytes]:
        for start, stop in block_spans(self.stored_size, _COPY_BYTES):
            data = self.file.array_at(self.offset + start, stop - start)
            if self.method == STORED:
                self._add_to_checksum(start, data)
            yield data

    def _add_to_checksum(self, start: int, data: Bytes) -> None:
        with _checksum_lock:
            if self._is_verified:
                return
            checksum = self._checksum = self._checksum or _Checksum()
        checksum.add(start, data)
        if checksum.position == self.size:
            if checksum.crc != self.crc:
                raise FileError("the checksum does not match, so the file is damaged.")
            self._is_verified, self._checksum = True, None

    def _decoder(self) -> Callable[[int, int], Bytes]:
        if self.method == DEFLATED:
            return _Inflater(self, lambda start, data: None).read
        return lambda start, stop: self.file.array_at(self.offset + start, stop - start)


class _Checksum:
    """The CRC of the bytes before `position`, from blocks that may come in any order and on any thread."""

    def __init__(self) -> None:
        self.position = self.crc = 0
        self._ahead: dict[int, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def add(self, start: int, data: Bytes) -> None:
        first, stop = max(start, self.position), start + len(data)
        if first >= stop:
            return
        crc = isal_zlib.crc32(data[first - start :].data)
        with self._lock:
            self._ahead[first] = (stop, crc)
            while self.position in self._ahead:
                stop, crc = self._ahead.pop(self.position)
                self.crc, self.position = isal_zlib.crc32_combine(self.crc, crc, stop - self.position), stop


class _Inflater:
    def __init__(self, member: ZipMember, on_bytes: Callable[[int, Bytes], None]) -> None:
        self._member, self._on_bytes = member, on_bytes
        self._stream = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE)
        self._fed = self._position = 0
        self._last: Bytes = np.empty(0, np.uint8)

    def read(self, start: int, stop: int) -> Bytes:
        while self._position < start:
            self._inflate(start - self._position)
        data = np.empty(stop - start, np.uint8)
        overlap = self._last[len(self._last) - (self._position - start) :][: len(data)]
        data[: len(overlap)] = overlap
        while self._position < stop:
            block = self._inflate(stop - self._position)
            data[self._position - start - len(block) : self._position - start] = block
        if self._position == stop:
            self._last = data
        return data

    def _inflate(self, most: int) -> Bytes:
        member, feed = self._member, b""
        if self._stream.needs_input:
            count = min(_FEED_BYTES if self._position else 4096, member.stored_size - self._fed)
            feed = member.file.array_at(member.offset + self._fed, count).data  # type: ignore[assignment]
            self._fed += count
        try:
            block = np.frombuffer(self._stream.decompress(feed, min(most, _FEED_BYTES)), np.uint8)
        except (igzip_lib.IsalError, EOFError):  # type: ignore[misc]  # its stub has the class wrong
            raise FileError("the compressed data is damaged.") from None
        if not len(block) and not len(feed) and self._fed == member.stored_size:
            raise FileError("the compressed data ends too soon, so the file is damaged.")
        self._on_bytes(self._position, block)
        self._position += len(block)
        return block
