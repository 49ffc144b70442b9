"""Encodes chunks and shards of numbers for version 3, in the bytes that zarr-python gives them.

zarr-python copies each chunk to append its checksum, which would make writing a quarter slower.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numcodecs import Blosc
from numcodecs.checksum32 import CRC32C

from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array

Pieces: TypeAlias = list[Array]
"""Arrays of bytes, to be written one after another."""
_ABSENT = 2**64 - 1


def encode_chunk(values: Array, shape: Shape, blosc: tuple[str, int] | None) -> Pieces:
    """Return a chunk of this shape. One at an array's edge has fewer values. `blosc` is a compressor and its level."""
    if values.shape != shape:
        values = np.pad(values, [(0, full - size) for full, size in zip(shape, values.shape, strict=True)])
    content = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).ravel()
    if blosc:
        content = np.frombuffer(Blosc(*blosc, Blosc.AUTOSHUFFLE).encode(content), np.uint8)
    return _with_checksum(content)


def encode_shard(chunks: Sequence[Pieces], shape: Shape, chunk_shape: Shape) -> Pieces:
    """Return a shard of this shape that starts with these chunks, and ends with the offset and size of each."""
    sizes = np.array([sum(map(len, pieces)) for pieces in chunks])
    index = np.full((math.prod(shape) // math.prod(chunk_shape), 2), _ABSENT, "<u8")
    index[: len(chunks)] = np.column_stack([sizes.cumsum() - sizes, sizes])
    return [*(piece for pieces in chunks for piece in pieces), *_with_checksum(index.ravel())]


def _with_checksum(content: Array) -> Pieces:
    content = content.view(np.uint8)
    return [content, np.array([CRC32C.checksum(content)], "<u4").view(np.uint8)]
