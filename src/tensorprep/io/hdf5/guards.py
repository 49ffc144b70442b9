"""Damage that the HDF5 library does not report, but hangs on, crashes on or passes over."""

from __future__ import annotations

import re
import struct

import h5py

from tensorprep.engine.sources.streams import block_spans
from tensorprep.io.storage.input_file import InputFile
from tensorprep.model.errors import FileError

_ENTRY = struct.Struct("<H6xQ")
"""An entry's number and size."""
SEARCHED_BYTES = 2 << 20
_MAX_ENTRIES = 10_000


def require_sound_type(kind: h5py.h5t.TypeID) -> None:
    """Refuse a type of variable length that is neither a list (0) nor a string, on which HDF5 would crash."""
    if isinstance(kind, h5py.h5t.TypeVlenID) and kind.encode()[3] & 0xF:
        raise ValueError("its type is invalid")
    if isinstance(kind, h5py.h5t.TypeVlenID | h5py.h5t.TypeArrayID):
        require_sound_type(kind.get_super())
    elif isinstance(kind, h5py.h5t.TypeCompoundID):
        for number in range(kind.get_nmembers()):
            require_sound_type(kind.get_member_type(number))


def require_sound_heaps(root: h5py.File, file: InputFile) -> None:
    """Refuse a heap of strings in which an entry has no length. HDF5 would loop for ever and ignore Ctrl-C.

    Heaps can only be found by searching, so only those at the front of a large file are checked.
    """
    if root.id.get_create_plist().get_sizes()[1] != 8:
        return
    front, budget = file.bytes_at(0, min(file.size, SEARCHED_BYTES)), _MAX_ENTRIES
    for heap in re.finditer(rb"GCOL\x01\0\0\0(.{8})", front, re.DOTALL):
        offset, end = heap.end(), min(heap.start() + int.from_bytes(heap[1], "little"), len(front))
        while offset + _ENTRY.size <= end and budget:
            number, size = _ENTRY.unpack_from(front, offset)
            step = (_ENTRY.size + (size + 7) // 8 * 8 if number else size) % 2**64
            if not step:
                raise FileError(f"the heap of strings at byte {heap.start():,} is damaged.")
            offset, budget = offset + step, budget - 1


def count_surplus_bytes(root: h5py.File, file: InputFile) -> int:
    """Return how many bytes follow the end that the superblock states, unless they are only zeros."""
    start, width = root.userblock_size, root.id.get_create_plist().get_sizes()[0]
    version = file.bytes_at(start + 8, 1)[0]
    addresses = file.bytes_at(start + {0: 24, 1: 28}.get(version, 12), 3 * width)
    base, end = (int.from_bytes(addresses[offset : offset + width], "little") for offset in (0, 2 * width))
    end += start - base  # a user block may have been put in front afterwards
    surplus = max(0, file.size - end)
    blocks = (file.array_at(end + first, last - first) for first, last in block_spans(surplus, SEARCHED_BYTES))
    return surplus if any(block.any() for block in blocks) else 0
