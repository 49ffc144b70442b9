"""HDF5 follows one pointer at a time, so over a network its metadata is fetched before it asks.

What is parsed here only says what to fetch. In a file with other settings than the defaults, or a damaged one, the
worst outcome is a request in vain.
"""

from __future__ import annotations

import re
import struct
from functools import partial
from typing import Any

import numpy as np

from tensorprep.io.hdf5.guards import SEARCHED_BYTES
from tensorprep.io.storage.downloads import current_downloads
from tensorprep.io.storage.input_file import FileStream, InputFile
from tensorprep.model.tensors import Array

_NODE = struct.Struct("<5sBH16x")
"""A node of a version 1 B-tree: its signature and type, its level, and how many children it has."""
_CHUNK_NODE = b"TREE\1"
_MOST_CHILDREN, _ADDRESS_BYTES = 64, 8
_CHUNKED_LAYOUT = re.compile(rb"(?s)\x08\0.{3}\0\0\0\x03\x02(.)(.{8})")
"""The message in a dataset's header that gives its rank plus one, and the root of its index."""
_HEADER_BYTES = 512
_MAX_EARLY_NODES = 256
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
        children = _list_children(np.frombuffer(buffer, np.uint8, count))
        if len(children):
            self._file.prefetch_ranges(children, np.full(len(children), count))
        return count


def fetch_chunk_index(file: InputFile, header_offset: int) -> None:
    """Start to fetch the index of a dataset's chunks, or the start of a large one, while the scan goes on."""
    current_downloads().submit(partial(_walk_index, file, header_offset))


def _walk_index(file: InputFile, header_offset: int) -> None:
    if layout := _CHUNKED_LAYOUT.search(file.bytes_at(header_offset, _HEADER_BYTES)):
        key_bytes = 8 + 8 * layout[1][0]
        size = _NODE.size + _MOST_CHILDREN * _ADDRESS_BYTES + (_MOST_CHILDREN + 1) * key_bytes
        nodes = np.frombuffer(layout[2], "<i8")
        for _ in range(4):  # levels, enough for ten million chunks
            level = np.empty((len(nodes), size), np.uint8)
            file.read_ranges(level, nodes, np.full(len(nodes), size))
            nodes = np.concatenate(list(map(_list_children, level)))[:_MAX_EARLY_NODES]
            if not len(nodes):
                break
        # The last chunk is read to check the decoder. A key begins with its chunk's size.
        entry = _NODE.size + (_NODE.unpack_from(level[-1])[2] - 1) * (key_bytes + _ADDRESS_BYTES)
        nbytes, offset = struct.unpack_from(f"<I{key_bytes - 4}xq", level[-1], entry)
        file.fetch_ahead(offset, min(nbytes, _MAX_TAIL_BYTES))


def _list_children(node: Array) -> Array:
    """Return the addresses of the nodes below this one. Each lies between two keys, whose size the node's tells."""
    key_bytes, rest = divmod(len(node) - _NODE.size - _MOST_CHILDREN * _ADDRESS_BYTES, _MOST_CHILDREN + 1)
    if rest or key_bytes <= 0 or node[: len(_CHUNK_NODE)].tobytes() != _CHUNK_NODE:
        return np.zeros(0, np.int64)
    _, level, count = _NODE.unpack_from(node)
    entries = node[_NODE.size : -key_bytes].reshape(_MOST_CHILDREN, -1)[: count if level else 0]
    return entries[:, key_bytes:].copy().view("<i8").ravel()
