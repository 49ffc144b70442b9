"""The zip container, as far as npz needs it.

`zipfile` cannot align members, take bytes that are compressed already, or tell where a member's data starts.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tensorprep.io.npz.member import STORED, ZipMember
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.storage.output_file import OutputFile
from tensorprep.io.storage.tracking import record_unread
from tensorprep.model.errors import FileError, UsageError

_LOCAL = struct.Struct("<4s5H3I2H")
_CENTRAL = struct.Struct("<4s6H3I5H2I")
_END = struct.Struct("<4s4H2IH")
_END64 = struct.Struct("<4sQ2H2I4Q")
_LOCATOR64 = struct.Struct("<4sIQI")
LOCAL_MAGIC, END_MAGIC = b"PK\3\4", b"PK\5\6"
_CENTRAL_MAGIC, _END64_MAGIC, _LOCATOR64_MAGIC = b"PK\1\2", b"PK\6\6", b"PK\6\7"

_SEE_ZIP64 = 0xFFFFFFFF
_ZIP64_FIELD, _PADDING_FIELD = 0x0001, 0xD935
_ENCRYPTED, _HAS_DESCRIPTOR, _UTF8_NAME = 0x0001, 0x0008, 0x0800
_VERSION, _MADE_ON_UNIX, _FIRST_DAY_OF_1980 = 45, 3 << 8, 0x21
_ALIGNMENT = 64
_HEADERS_BYTES = 5 << 10
"""Enough for the header of a member, and that of its array."""
MAX_SLACK = 65_000
"""A header's extra fields must fit 64 KiB."""
MAX_COMMENT_BYTES = 0xFFFF


def read_comment(file: InputFile) -> bytes:
    tail, end = _find_end(file)
    return tail[end + _END.size :][: _END.unpack_from(tail, end)[-1]]


def read_members(file: InputFile, prefix: str = "", known_bytes: int = 0) -> list[ZipMember]:
    """Return the members whose names start with `prefix`. The caller has read `known_bytes` that are in no member."""
    try:
        return list(_list_members(file, prefix, known_bytes))
    except (struct.error, UnicodeDecodeError, StopIteration, RuntimeError):
        raise _damage_error() from None


def count_members(file: InputFile) -> int:
    try:
        return _find_directory(file)[0]
    except struct.error:
        raise _damage_error() from None


def _damage_error() -> FileError:
    return FileError("the zip directory is missing or damaged.", hint="The file may have been cut short.")


def _list_members(file: InputFile, prefix: str, known_bytes: int) -> Iterator[ZipMember]:
    count, size, offset = _find_directory(file)
    directory = file.bytes_at(offset, size)
    surplus = offset + _count_trailing_bytes(file, offset + size) - known_bytes
    first = offset
    if not file.is_local:
        headers = np.array([entry[-1] for entry in _list_entries(directory, prefix, count)], np.uint64).view(np.int64)
        file.prefetch_ranges(headers, np.full(len(headers), _HEADERS_BYTES))
    for name, raw_name, flags, method, crc, full, stored, at in _list_entries(directory, prefix, count):
        start = _find_data(file, at, raw_name, method)
        if start + stored > offset:
            raise _damage_error()
        if flags & _ENCRYPTED:
            raise FileError("the archive is encrypted.")
        yield ZipMember(file, name, start, (stored, full), method, crc)
        first = min(first, at)
        surplus -= start + stored - at + _descriptor_size(file, start + stored, flags)
    if surplus > 0 and not prefix:
        after = offset + len(directory) + _END.size
        is_followed = after + _END.size <= file.size and file.bytes_at(after, len(LOCAL_MAGIC)) == LOCAL_MAGIC
        if is_followed or (first and _ends_an_archive(file, first)):
            raise FileError(
                "it holds several archives, as if numpy.savez was called more than once on one open file.",
                hint="Save all the arrays in one call, or each archive in a file of its own.",
            )
        record_unread(file, f"{surplus:,} bytes that belong to no member")


def _list_entries(directory: bytes, prefix: str, count: int) -> Iterator[tuple[Any, ...]]:
    """Yield each name, decoded and raw, with its flags, method, checksum, full size, stored size and offset."""
    place = 0
    while place < len(directory):
        magic, _, _, flags, method, _, _, crc, *sizes, name_size, extra_size, comment_size, _, _, _, at = (
            _CENTRAL.unpack_from(directory, place)
        )
        name_end = place + _CENTRAL.size + name_size
        raw_name = directory[place + _CENTRAL.size : name_end]
        name = raw_name.decode("utf-8" if flags & _UTF8_NAME else "cp437")
        place, count = name_end + extra_size + comment_size, count - 1
        if not name.startswith(prefix):
            continue
        if magic != _CENTRAL_MAGIC:
            raise _damage_error()
        wide = _zip64_values(directory[name_end : name_end + extra_size])
        full, stored, at = (next(wide) if value == _SEE_ZIP64 else value for value in (sizes[1], sizes[0], at))
        yield name, raw_name, flags, method, crc, full, stored, at
    if count % (1 << 16):  # some writers let the count wrap
        raise _damage_error()


def _ends_an_archive(file: InputFile, offset: int) -> bool:
    return offset >= _END.size and file.bytes_at(offset - _END.size, len(END_MAGIC)) == END_MAGIC


def _descriptor_size(file: InputFile, offset: int, flags: int) -> int:
    """Return the bytes from `offset` in which a writer that could not seek repeats a member's checksum and sizes."""
    if not flags & _HAS_DESCRIPTOR:
        return 0
    following = file.bytes_at(offset, 28)
    return next((size for size in (12, 16, 20, 24) if following[size : size + 4] in (LOCAL_MAGIC, _CENTRAL_MAGIC)), 24)


def _count_trailing_bytes(file: InputFile, offset: int) -> int:
    """Return how many bytes follow the closing records, which start at `offset`, and the comment."""
    if file.bytes_at(offset, 4) == _END64_MAGIC:
        offset += 12 + _END64.unpack(file.bytes_at(offset, _END64.size))[1] + _LOCATOR64.size
    magic, *_, comment_size = _END.unpack(file.bytes_at(offset, _END.size))
    return file.size - offset - (_END.size + comment_size if magic == END_MAGIC else 0)


def _find_data(file: InputFile, offset: int, name: bytes, method: int) -> int:
    """Return where a member's data starts. No checksum covers its name and method, so both copies must agree."""
    local = file.bytes_at(offset, _LOCAL.size + len(name))
    magic, _, _, local_method, *_, name_size, extra_size = _LOCAL.unpack_from(local)
    if (magic, local_method, name_size, local[_LOCAL.size :]) != (LOCAL_MAGIC, method, len(name), name):
        raise _damage_error()
    return offset + len(local) + extra_size


def _find_end(file: InputFile) -> tuple[bytes, int]:
    """Return the last bytes of the file, and where the end record starts among them."""
    tail_size = min(file.size, (1 << 16) + _END.size + _LOCATOR64.size)
    tail = file.bytes_at(file.size - tail_size, tail_size)
    end = tail.rfind(END_MAGIC, 0, max(0, tail_size - _END.size + len(END_MAGIC)))
    if end < 0:
        raise _damage_error()
    return tail, end


def _find_directory(file: InputFile) -> tuple[int, int, int]:
    """Return the central directory's number of members, size and offset."""
    tail, end = _find_end(file)
    locator = tail[max(0, end - _LOCATOR64.size) : end]
    if locator.startswith(_LOCATOR64_MAGIC):
        *_, count, size, offset = _END64.unpack(file.bytes_at(_LOCATOR64.unpack(locator)[2], _END64.size))
    else:
        *_, count, size, offset, _ = _END.unpack_from(tail, end)
    return count, size, offset


def _zip64_values(extra: bytes) -> Iterator[int]:
    while len(extra) >= 4:
        field, size = struct.unpack_from("<2H", extra)
        if field == _ZIP64_FIELD:
            yield from struct.unpack_from(f"<{size // 8}Q", extra, 4)
        extra = extra[4 + size :]


class _MemberHeader(NamedTuple):
    name: bytes
    method: int
    offset: int
    crc: int = 0
    stored_size: int = 0
    size: int = 0
    slack: int = 0
    """Further padding, in whole multiples of the alignment."""

    def common_fields(self) -> tuple[int, ...]:
        flags = 0 if self.name.isascii() else _UTF8_NAME
        return _VERSION, flags, self.method, 0, _FIRST_DAY_OF_1980, self.crc, _SEE_ZIP64, _SEE_ZIP64, len(self.name)

    def local_header(self) -> bytes:
        """Return the header, padded so that stored values are aligned in a map of the file."""
        extra = struct.pack("<2H2Q", _ZIP64_FIELD, 16, self.size, self.stored_size)
        if self.method == STORED:
            padding = -(self.offset + _LOCAL.size + len(self.name) + len(extra) + 6) % _ALIGNMENT + self.slack
            extra += struct.pack("<3H", _PADDING_FIELD, padding + 2, _ALIGNMENT) + bytes(padding)
        return _LOCAL.pack(LOCAL_MAGIC, *self.common_fields(), len(extra)) + self.name + extra

    def central_header(self) -> bytes:
        extra = struct.pack("<2H3Q", _ZIP64_FIELD, 24, self.size, self.stored_size, self.offset)
        rest = (len(extra), 0, 0, 0, 0o100644 << 16, _SEE_ZIP64)
        return _CENTRAL.pack(_CENTRAL_MAGIC, _MADE_ON_UNIX | _VERSION, *self.common_fields(), *rest) + self.name + extra


def _encode_name(name: str) -> bytes:
    try:
        encoded = name.encode()
    except UnicodeEncodeError:
        raise UsageError(f"the name {name!a} is not valid Unicode.", hint="Rename the array.") from None
    if len(encoded) > 0xFFFF:
        raise UsageError(
            f"the name '{name[:40]}...' is too long: an npz allows 65,535 bytes.", hint="Rename the array."
        )
    return encoded


class ArchiveWriter:
    """Writes a zip. Between `begin` and `end`, the caller writes the member's stored bytes to `file`."""

    def __init__(self, file: OutputFile) -> None:
        self.file = file
        self._names: set[str] = set()
        self._unfinished: dict[str, _MemberHeader] = {}
        self._directory = bytearray()

    def data_offset(self, name: str, offset: int) -> int:
        """Return where the bytes of a stored member that began at `offset` would start."""
        return offset + len(_MemberHeader(_encode_name(name), STORED, offset).local_header())

    def begin(self, name: str, method: int, slack: int = 0) -> None:
        if name in self._names:
            raise UsageError(f"two arrays would both be stored as '{name}'.", hint="Rename one.")
        self._names.add(name)
        self._unfinished[name] = _MemberHeader(_encode_name(name), method, self.file.position, slack=slack)
        self.file.write(self._unfinished[name].local_header())

    def end(self, name: str, crc: int, size: int) -> None:
        entry = self._unfinished.pop(name)
        stored_size = size if entry.method == STORED else self.file.position - entry.offset - len(entry.local_header())
        entry = entry._replace(crc=crc, stored_size=stored_size, size=size)
        self.file.patch(entry.offset, entry.local_header())
        self._directory += entry.central_header()

    def close(self, comment: bytes = b"") -> None:
        offset, size, count = self.file.position, len(self._directory), len(self._names)
        self.file.write(self._directory)
        if count >= 0xFFFF or offset + size >= _SEE_ZIP64:
            self.file.write(
                _END64.pack(_END64_MAGIC, _END64.size - 12, _VERSION, _VERSION, 0, 0, count, count, size, offset)
            )
            self.file.write(_LOCATOR64.pack(_LOCATOR64_MAGIC, 0, offset + size, 1))
        count = min(count, 0xFFFF)
        size, offset = min(size, _SEE_ZIP64), min(offset, _SEE_ZIP64)
        self.file.write(_END.pack(END_MAGIC, 0, 0, count, count, size, offset, len(comment)) + comment)
