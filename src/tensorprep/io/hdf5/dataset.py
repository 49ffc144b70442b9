"""An HDF5 dataset as a lazy array."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import tee

import h5py
import numpy as np

from tensorprep.engine.runtime.context import budget, ordered_map
from tensorprep.engine.sources.stored import StoredDense
from tensorprep.engine.sources.streams import Span, block_spans, cut_spans
from tensorprep.io.hdf5.chunks import ChunkReader, filters_of, open_chunks
from tensorprep.io.storage.input_file import InputFile
from tensorprep.model.dtypes import TEXT, DType, is_numeric, to_native_order
from tensorprep.model.errors import FileError, error_context
from tensorprep.model.source import Access
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array
from tensorprep.model.text import ERRORS

HDF5_ERRORS = (OSError, RuntimeError, ValueError, KeyError, TypeError, OverflowError)
"""What h5py raises for a damaged or unusual file."""
_TASK_BYTES = 1 << 20
_MEASURED_ROWS = 1 << 14


@contextmanager
def reading(name: str) -> Iterator[None]:
    with error_context(name):
        try:
            yield
        except HDF5_ERRORS as error:
            raise FileError(f"HDF5 cannot read it: {error}.", hint="The file may be damaged.") from error


class Hdf5Array(StoredDense):
    def __init__(self, dataset: h5py.Dataset, name: str, file: InputFile | None) -> None:
        """`file` has the dataset's bytes, where they can be read without HDF5."""
        self.dataset, self.name = dataset, name
        self._text = dataset.dtype == TEXT
        dtype = TEXT if self._text else to_native_order(dataset.dtype.base)
        self.spec = Spec("dense", dataset.shape + dataset.dtype.shape, dtype)
        self.access = Access.SKIP if filters_of(dataset) else Access.RANDOM
        self._file = file
        self._row_bytes = math.prod(self.shape[1:]) * dtype.itemsize

    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        with reading(self.name):
            mappable, band_rows = self._offset is not None, self._band_rows()
        if not band_rows:
            return map(self._mapped if mappable else self._through_hdf5, wanted)
        asked, ahead = tee(wanted)
        bands = ordered_map(self._band, _bands(ahead, band_rows))
        return cut_spans(bands, asked, np.zeros((0, *self.shape[1:]), self.spec.dtype))

    @cached_property
    def _as_in_memory(self) -> bool:
        """Whether the file's bytes are those of the NumPy dtype."""
        dtype = self.dataset.dtype
        plain = self._file is not None and is_numeric(dtype) and dtype.char not in "gG" and 0 not in self.shape
        return plain and bool(self.shape) and self.dataset.id.get_type() == h5py.h5t.py_create(dtype, logical=True)

    def _is_mappable(self) -> bool:
        """Whether all of its values have been written, in one stretch of this file."""
        return (
            self._as_in_memory
            and self.dataset.id.get_create_plist().get_layout() == h5py.h5d.CONTIGUOUS
            and not self.dataset.external
            and self.dataset.id.get_storage_size() == self.spec.nbytes
        )

    @cached_property
    def _offset(self) -> int | None:
        return self.dataset.id.get_offset() if self._is_mappable() else None

    @cached_property
    def _chunks(self) -> ChunkReader | None:
        return open_chunks(self.dataset, self._file) if self._file and self._as_in_memory else None

    def _band_rows(self) -> int:
        """The rows of a task that decodes whole chunks, or 0 if there are none or they would not fit the budget."""
        if not self.dataset.chunks or self._text:
            return 0
        rows = self.dataset.chunks[0]
        if rows * self._row_bytes > max(_TASK_BYTES, budget().total // (8 * (budget().threads + 2))):
            return 0
        _ = self._chunks  # built here, before the threads need it
        return rows * max(1, _TASK_BYTES // 4 // max(rows * self._row_bytes, 1))

    def _band(self, span: Span) -> tuple[int, Array]:
        if self._chunks is None:
            return span[0], self._through_hdf5(span)
        with reading(self.name):
            return span[0], self._chunks.rows(*span).astype(self.spec.dtype, copy=False)

    def _mapped(self, span: Span) -> Array:
        assert self._file and self._offset is not None
        with error_context(self.name):
            data = self._file.array_at(self._offset + span[0] * self._row_bytes, (span[1] - span[0]) * self._row_bytes)
        return data.view(self.dataset.dtype).reshape(-1, *self.shape[1:]).astype(self.spec.dtype, copy=False)

    def _through_hdf5(self, span: Span) -> Array:
        rows = slice(*span)
        with reading(self.name):
            if self._text:
                strings = self.dataset.asstr("utf-8", ERRORS)
                return np.asarray(strings[rows] if self.shape else strings[()], TEXT)
            if self.dataset.shape:
                return self.dataset[rows].astype(self.spec.dtype, copy=False)
            values = np.asarray(self.dataset[()], self.spec.dtype)
            return values[rows] if self.shape else values


def _bands(wanted: Iterable[Span], rows: int) -> Iterator[Span]:
    """The stretches of `rows` rows that the spans touch, once each."""
    done = 0
    for start, stop in wanted:
        if start < stop:
            for first in range(max(done, start - start % rows), stop, rows):
                done = first + rows
                yield first, done


def has_only_text_objects(dtype: DType) -> bool:
    """Whether it is free of references and ragged lists."""
    if dtype.base.names:
        return all(has_only_text_objects(dtype.base[field]) for field in dtype.base.names)
    return not dtype.hasobject or h5py.check_string_dtype(dtype.base) is not None


class TextRecords(Hdf5Array):
    """The widths are measured when it is opened, because a dtype must have them."""

    def __init__(self, dataset: h5py.Dataset, name: str) -> None:
        super().__init__(dataset, name, None)
        dtype = _with_text(np.zeros(0, dataset.dtype)).dtype
        for span in block_spans(dataset.shape[0] if dataset.shape else 1, _MEASURED_ROWS):
            dtype = np.promote_types(dtype, self._rows(span).dtype)
        self.spec = Spec("dense", self.spec.shape, dtype)

    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        for span in wanted:
            with reading(self.name):
                rows = self._rows(span)
            yield rows.astype(self.spec.dtype)

    def _rows(self, span: Span) -> Array:
        return _with_text(self.dataset[slice(*span) if self.dataset.shape else ...])


def _with_text(values: Array) -> Array:
    if values.dtype.kind == "O":
        texts = [text.decode(errors=ERRORS) for text in values.ravel().tolist()]
        return np.array(texts, str).reshape(values.shape)
    if not values.dtype.names:
        return values.astype(to_native_order(values.dtype))
    fields = {name: _with_text(values[name]) for name in values.dtype.names}
    records = np.zeros(values.shape, [(name, each.dtype, each.shape[values.ndim :]) for name, each in fields.items()])
    for name, field in fields.items():
        records[name] = field
    return records
