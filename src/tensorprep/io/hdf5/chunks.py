"""Shuffled and deflated chunks, decoded and encoded on our threads, outside h5py's one lock."""

from __future__ import annotations

import math
from array import array
from typing import Any

import deflate
import h5py
import numpy as np

from tensorprep.backend.arrays import view_as_bytes
from tensorprep.backend.blocks import transpose_copy
from tensorprep.io.compression import fast_deflate
from tensorprep.io.hdf5.nodes import Node
from tensorprep.io.tree.regions import Region, origin_of, relative_to, shape_of, split_region
from tensorprep.model.errors import FileError
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array

SHUFFLE, DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
_SMALL_LEVEL = 7
"""libdeflate's level 7 matches zlib's 6 in size."""
_MAX_CHUNKS = 1 << 20
_FEW_CHUNKS, _TINY_CHUNK = 1 << 13, 4 << 10
"""To list more chunks than that, of fewer bytes, takes about as long as HDF5 takes to read them."""
_LARGEST_CHUNK = 32 << 20
"""For larger ones, the comparison with HDF5 would cost more memory than it saves time."""


def filters_of(dataset: h5py.Dataset) -> list[int]:
    if dataset.chunks is None:
        return []
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(number)[0] for number in range(properties.get_nfilters())]


def lists_chunks_correctly(dataset: h5py.Dataset) -> bool:
    """Return whether HDF5's walk over the chunks is right. It misplaces them if only a later axis is unlimited."""
    unlimited = [axis for axis, most in enumerate(dataset.maxshape) if most is None]
    return hasattr(dataset.id, "chunk_iter") and (len(unlimited) != 1 or unlimited == [0])


def open_chunks(node: Node) -> ChunkDecoder | None:
    """Return a decoder of a dataset's chunks, or None if HDF5 must read them. Its type must be stored as in memory."""
    if not _is_decodable(node.open()):
        return None
    decoder = ChunkDecoder(node)
    return decoder if decoder.agrees_with_hdf5() else None


def find_only_chunk(dataset: h5py.Dataset) -> int | None:
    """Return where all of a dataset's values lie, if that is in one unfiltered chunk of whole rows."""
    (rows, *row_shape), (chunk_rows, *chunk_row_shape) = dataset.shape, dataset.chunks
    if rows > chunk_rows or row_shape != chunk_row_shape or filters_of(dataset) or dataset.file.userblock_size:
        return None
    return dataset.id.get_chunk_info_by_coord((0,) * dataset.ndim).byte_offset


def _is_decodable(dataset: h5py.Dataset) -> bool:
    if dataset.chunks is None:
        return False
    chunk_bytes = math.prod(dataset.chunks) * dataset.dtype.itemsize
    return (
        filters_of(dataset) in ([], [SHUFFLE], [DEFLATE], [SHUFFLE, DEFLATE])
        and not dataset.file.userblock_size  # versions of HDF5 disagree on whether offsets count it
        and lists_chunks_correctly(dataset)
        and 1
        < math.prod(_grid(dataset.shape, dataset.chunks))
        <= (_FEW_CHUNKS if chunk_bytes < _TINY_CHUNK else _MAX_CHUNKS)
        and chunk_bytes < _LARGEST_CHUNK
    )


class ChunkDecoder:
    def __init__(self, node: Node) -> None:
        dataset = node.open()
        self._node, self._filters = node, filters_of(dataset)
        self._shape, self._chunks, self._dtype = dataset.shape, dataset.chunks, dataset.dtype
        self._chunk_bytes = math.prod(self._chunks) * self._dtype.itemsize
        self._table = np.zeros((*_grid(self._shape, self._chunks), 3), np.int64)
        """For each chunk: its offset in the file, its stored size, and a mask of the filters that it skipped."""
        listed = array("Q")
        dataset.id.chunk_iter(lambda info: listed.extend(_describe_chunk(info)))
        origins, locations = np.hsplit(np.frombuffer(listed, np.int64).reshape(-1, dataset.ndim + 3), [dataset.ndim])
        inside = ((origins >= 0) & (origins < self._shape)).all(axis=1)
        self._table[tuple((origins[inside] // self._chunks).T)] = locations[inside]

    def _grid_index(self, origin: Shape) -> Shape:
        return tuple(start // size for start, size in zip(origin, self._chunks, strict=True))

    def agrees_with_hdf5(self) -> bool:
        """Return whether HDF5 reads the same from the last stored chunk, and from the last of the first row."""
        stored = self._table[..., 1]
        positions = {int(position) for cells in (stored, stored[:1]) for position in np.flatnonzero(cells)[-1:]}
        for offset, size, _ in self._table.reshape(-1, 3)[list(positions)].tolist():
            self._node.file.input.fetch_ahead(offset, size)
        for position in positions:
            origin = tuple((np.array(np.unravel_index(position, stored.shape)) * self._chunks).tolist())
            try:
                expected = self._read_through_hdf5(origin)
                decoded = self._read_chunk(origin)[tuple(map(slice, expected.shape))]
            except (FileError, OSError):  # damage matters only to those who read that chunk
                return False
            if decoded.tobytes() != expected.tobytes():
                return False
        return True

    def read(self, region: Region) -> Array:
        """Return the values of a region of whole chunks."""
        values = np.empty(shape_of(region), self._dtype)
        for chunk in split_region(region, self._chunks):
            values[relative_to(chunk, region)] = self._read_chunk(origin_of(chunk))[relative_to(chunk, chunk)]
        return values

    def fetch_ahead(self, region: Region) -> None:
        sides = (
            slice(side.start // size, -(-side.stop // size)) for side, size in zip(region, self._chunks, strict=True)
        )
        offsets, sizes, _ = self._table[tuple(sides)].reshape(-1, 3).T
        self._node.file.input.prefetch_ranges(offsets, sizes)

    def find_extents(self) -> tuple[Array, Array] | None:
        """Return where each run of adjacent chunks starts among the values' bytes, and in the file.

        That is for unfiltered chunks of whole rows, all of which have been written. Otherwise, return None.
        """
        offsets, sizes, _ = self._table.reshape(-1, 3).T
        if self._filters or self._chunks[1:] != self._shape[1:] or (sizes != self._chunk_bytes).any():
            return None
        firsts = np.flatnonzero(np.diff(offsets, prepend=offsets[0]) != self._chunk_bytes)
        return firsts * self._chunk_bytes, offsets[firsts]

    def _read_chunk(self, origin: Shape) -> Array:
        offset, size, skipped = self._table[self._grid_index(origin)].tolist()
        # HDF5 alone knows what stands for a chunk that was never written.
        if not size or self._may_be_unfiltered(origin, size):
            return self._read_through_hdf5(origin)
        return self._decode(offset, size, skipped)

    def _may_be_unfiltered(self, origin: Shape, size: int) -> bool:
        """Return whether it may be an edge chunk that is exempt from the filters, which h5py does not show."""
        if not self._filters or size != self._chunk_bytes:
            return False
        return any(start + step > end for start, step, end in zip(origin, self._chunks, self._shape, strict=True))

    def _read_through_hdf5(self, origin: Shape) -> Array:
        sides = (slice(start, start + size) for start, size in zip(origin, self._chunks, strict=True))
        return self._node.open()[tuple(sides)]

    def _decode(self, offset: int, size: int, skipped: int) -> Array:
        data, nbytes = self._node.file.input.array_at(offset, size), self._chunk_bytes
        applied = [code for number, code in enumerate(self._filters) if not skipped >> number & 1]
        try:
            if DEFLATE in applied:
                data = np.frombuffer(deflate.zlib_decompress(data, nbytes), np.uint8)
        except deflate.DeflateError:
            raise FileError(f"the compressed chunk at byte {offset:,} is damaged.") from None
        if len(data) != nbytes:
            raise FileError(f"the chunk at byte {offset:,} has {len(data):,} bytes where {nbytes:,} are needed.")
        if SHUFFLE in applied:
            data = transpose_copy(data.reshape(self._dtype.itemsize, -1), (1, 0)).ravel()
        return data.view(self._dtype).reshape(self._chunks)


def encode_chunk(values: Array, chunks: Shape, compress: str, shuffle: bool) -> Any:
    """Return the stored bytes of a chunk. One at the edge is padded to full size."""
    if values.shape != chunks:
        padded = np.zeros(chunks, values.dtype)
        padded[tuple(map(slice, values.shape))] = values
        values = padded
    data = view_as_bytes(values)
    if compress == "none":
        return data
    if shuffle:
        data = transpose_copy(data.reshape(-1, values.itemsize), (1, 0)).ravel()
    if compress == "small":
        return deflate.zlib_compress(data, _SMALL_LEVEL)
    return fast_deflate(data.data, whole_stream=True)


def shuffle_pays(sample: Array, compress: str) -> bool:
    """Return whether shuffling shrinks the sample. It helps indices and counts, and hurts repeated floats."""
    if compress == "none" or sample.itemsize == 1:
        return False
    plain, shuffled = (len(encode_chunk(sample, sample.shape, compress, shuffle)) for shuffle in (False, True))
    return shuffled < plain


def _describe_chunk(info: Any) -> tuple[int, ...]:
    return *info.chunk_offset, info.byte_offset, info.size, info.filter_mask


def _grid(shape: Shape, chunks: Shape) -> Shape:
    return tuple(-(-size // step) for size, step in zip(shape, chunks, strict=True))
