"""Damage that the HDF5 library does not report, but hangs or crashes on."""

from __future__ import annotations

import re
import struct

import h5py

from tensorprep.io.input_file import InputFile
from tensorprep.model.errors import FileError

_ENTRY = struct.Struct("<H6xQ")
"""An entry's number and size."""
_SEARCHED_BYTES = 2 << 20
_MOST_ENTRIES = 10_000


def require_sound_type(kind: h5py.h5t.TypeID) -> None:
    """HDF5 crashes on a type of variable length that claims to be neither a list (0) nor a string."""
    if isinstance(kind, h5py.h5t.TypeVlenID) and kind.encode()[3] & 0xF:
        raise ValueError("its type is invalid")
    if isinstance(kind, h5py.h5t.TypeVlenID | h5py.h5t.TypeArrayID):
        require_sound_type(kind.get_super())
    elif isinstance(kind, h5py.h5t.TypeCompoundID):
        for number in range(kind.get_nmembers()):
            require_sound_type(kind.get_member_type(number))


def require_sound_heaps(root: h5py.File, file: InputFile) -> None:
    """HDF5 loops for ever, deaf to Ctrl-C, on a heap of strings in which an entry has no length.

    Heaps can only be found by searching, so only those at the front of a large file are checked.
    """
    if root.id.get_create_plist().get_sizes()[1] != 8:
        return
    front, budget = file.bytes_at(0, min(file.size, _SEARCHED_BYTES)), _MOST_ENTRIES
    for heap in re.finditer(rb"GCOL\x01\0\0\0(.{8})", front, re.DOTALL):
        place, end = heap.end(), min(heap.start() + int.from_bytes(heap[1], "little"), len(front))
        while place + _ENTRY.size <= end and budget:
            number, size = _ENTRY.unpack_from(front, place)
            step = (_ENTRY.size + (size + 7) // 8 * 8 if number else size) % 2**64
            if not step:
                raise FileError(f"the heap of strings at byte {heap.start():,} is damaged.")
            place, budget = place + step, budget - 1
