"""An HDF5 dataset as a lazy array."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import tee
from typing import Any

import h5py
import numpy as np

from tensorprep.backend import blocks
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.extents import Extents
from tensorprep.engine.sources.positions import plan_windows, positions_in_range
from tensorprep.engine.sources.stored import StoredDense
from tensorprep.engine.sources.streams import block_spans, merge_small_blocks, rows_per_block
from tensorprep.io.hdf5.chunks import filters_of
from tensorprep.io.hdf5.dataset_reader import open_reader, read_in_place, read_text_blocks
from tensorprep.io.hdf5.nodes import Node, read_errors
from tensorprep.io.reading import dense_spec
from tensorprep.io.tree.chunked import TASK_BYTES
from tensorprep.io.tree.regions import chunk_row_shape
from tensorprep.io.writing import stored_handle
from tensorprep.model.dtypes import TEXT, DType, is_temporal, to_native_order
from tensorprep.model.source import Access, Positions, ReadCost, Source, Span, StoredAs
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.text import ERRORS

_TEXT_GAP_ROWS = 64
_FEW_STRINGS = 1 << 10
_MEASURED_RECORDS = 1 << 10


def open_dataset(node: Node, dataset: h5py.Dataset) -> Source:
    """Return a dataset, of a type that NumPy has, as a source."""
    dtype, shape = dataset.dtype, dataset.shape + dataset.dtype.shape
    cost = ReadCost.of_file(compressed=not _has_random_access(dataset), remote=not node.file.input.is_local)
    if dtype == TEXT:
        return Hdf5Text(node, dense_spec(shape, TEXT), cost)
    if dtype.hasobject:
        return TextRecords(node, Spec("dense", shape, _measure_text_fields(node, shape)), cost)
    if is_temporal(dtype):
        dtype = np.dtype(dtype.str)  # without h5py's mark, which NumPy would warn of
    return Hdf5Array(node, dense_spec(shape, to_native_order(dtype.base)), cost)


def stored_node(source: Source) -> Node | None:
    """Return the HDF5 dataset that an array was read from, if it is untouched."""
    return stored_handle(source, "h5")


def has_only_text_objects(dtype: DType) -> bool:
    """Return whether it is free of references and ragged lists."""
    if dtype.base.names:
        return all(has_only_text_objects(dtype.base[field]) for field in dtype.base.names)
    return not dtype.hasobject or h5py.check_string_dtype(dtype.base) is not None


class Hdf5Array(StoredDense):
    """A dataset's values in row-major order, under its own shape or flattened."""

    def __init__(self, node: Node, spec: Spec, cost: ReadCost) -> None:
        self._node, self.spec, self.cost = node, spec, cost
        self.stored_as = StoredAs("h5", node)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._node.name

    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        row_shape = self.shape[1:]
        width = math.prod(row_shape)
        spans, ahead = tee(wanted)
        flat_spans = ((start * width, stop * width) for start, stop in ahead)
        if self._extents is None:
            values = open_reader(self._node).read(flat_spans)
        else:
            values = read_in_place(self._node, self._extents, flat_spans)
        for flat, (start, stop) in zip(values, spans, strict=True):
            yield flat.reshape((stop - start, *row_shape) if self.shape else ())

    def fetch_ahead(self, start: int, stop: int) -> None:
        width = math.prod(self.shape[1:])
        open_reader(self._node).fetch_ahead(start * width, stop * width)

    @property
    def is_in_place(self) -> bool:
        return self._extents is not None

    def extents(self) -> Extents | None:
        return self._extents

    @cached_property
    def _extents(self) -> Extents | None:
        """Kept here, as only the last few readers are."""
        is_plain = self.access is Access.RANDOM and self.spec.numeric and bool(self.spec.rank)
        return open_reader(self._node).extents if is_plain else None

    def flat(self) -> Source | None:
        if self.spec.rank < 2:
            return None
        flat = self.with_spec(shape=(self.spec.cells,))
        flat.stored_as = None
        return flat


class Hdf5Text(Hdf5Array):
    """Strings of variable length."""

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        row_shape = self.shape[1:]
        if 0 in row_shape:
            yield from super().blocks_at(positions)
            return
        window_rows = rows_per_block(row_shape, TEXT)
        spans = (window[:2] for window in plan_windows(positions, self.shape[0], window_rows, _TEXT_GAP_ROWS))
        wanted = (
            blocks.take(Dense(values), positions_in_range(positions, start, start + len(values)))
            for start, values in read_text_blocks(lambda *span: next(self.read([span])), spans, math.prod(row_shape))
        )
        yield from merge_small_blocks(wanted, budget().cache_items)
        if len(positions) > _FEW_STRINGS:
            with read_errors(self.name):
                self._node.file.empty_cache()


class TextRecords(Hdf5Array):
    """Records with strings of variable length, which a field can hold only at one fixed width."""

    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        return (_decode_fields(records, self.spec.dtype) for records in super().read(wanted))


def _has_random_access(dataset: h5py.Dataset) -> bool:
    if dataset.chunks is None or not dataset.size:
        return True
    chunk_row_bytes = math.prod(chunk_row_shape(dataset.shape, dataset.chunks)) * dataset.dtype.itemsize
    return not filters_of(dataset) and chunk_row_bytes <= TASK_BYTES


def _measure_text_fields(node: Node, shape: Shape) -> DType:
    """Return the dtype of a dataset's records, with each string as wide as its field's longest."""
    dtype = _fixed_width_dtype(np.zeros(0, node.open().dtype))
    for records in open_reader(node).read(block_spans(math.prod(shape), _MEASURED_RECORDS)):
        dtype = np.promote_types(dtype, _fixed_width_dtype(records))
    return dtype


def _fixed_width_dtype(values: Array) -> DType:
    if values.dtype == TEXT:
        return np.dtype((np.str_, max([1, *map(len, _decode_all(values))])))
    if not values.dtype.names:
        return to_native_order(values.dtype)
    fields: list[Any] = [
        (name, _fixed_width_dtype(values[name]), values.dtype[name].shape) for name in values.dtype.names
    ]
    return np.dtype(fields)


def _decode_fields(values: Array, dtype: DType) -> Array:
    if values.dtype == TEXT:
        return np.array(_decode_all(values), dtype).reshape(values.shape)
    if not dtype.names:
        return values
    records = np.zeros(values.shape, dtype)
    for name in dtype.names:
        records[name] = _decode_fields(values[name], dtype[name].base)
    return records


def _decode_all(values: Array) -> list[str]:
    return [text.decode(errors=ERRORS) for text in values.ravel().tolist()]
