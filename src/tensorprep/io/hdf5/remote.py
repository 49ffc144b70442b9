"""HDF5 follows one pointer at a time, so over a network its metadata is fetched before it asks."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from tensorprep.io.hdf5.guards import SEARCHED_BYTES
from tensorprep.io.storage.input_file import FileStream, InputFile

_NODE = struct.Struct("<5sBH16x")
"""A node of a version 1 B-tree: its signature and type, its level, and how many children it has."""
_CHUNK_NODE = b"TREE\1"
_MOST_CHILDREN, _ADDRESS_BYTES = 64, 8
"""HDF5's defaults. In a file with others, bytes are only fetched in vain."""
_MAX_TAIL_BYTES = 8 << 20


class RemoteStream(FileStream):
    """When a node of a dataset's index of chunks is read, this starts to fetch all of its children."""

    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        file.fetch_ahead(0, SEARCHED_BYTES)
        # Small datasets tend to be written after the large ones, as AnnData's tables are.
        tail = min(file.size // 128, _MAX_TAIL_BYTES)
        file.fetch_ahead(file.size - tail, tail)

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        data = np.frombuffer(buffer, np.uint8, count)
        if data[: len(_CHUNK_NODE)].tobytes() == _CHUNK_NODE and len(children := _list_children(data)):
            self._file.prefetch_ranges(children, np.full(len(children), count))
        return count


def _list_children(node: Any) -> Any:
    """Return the addresses of the nodes below this one. Each lies between two keys, whose size the node's tells."""
    key_bytes, rest = divmod(len(node) - _NODE.size - _MOST_CHILDREN * _ADDRESS_BYTES, _MOST_CHILDREN + 1)
    if rest or key_bytes <= 0:
        return ()
    _, level, count = _NODE.unpack_from(node)
    entries = node[_NODE.size : -key_bytes].reshape(_MOST_CHILDREN, -1)[: count if level else 0]
    return entries[:, key_bytes:].copy().view("<i8").ravel()
