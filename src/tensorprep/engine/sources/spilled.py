"""A copy of an array in a temporary file, from which scattered rows are as quick to read as from an `.npy`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from tensorprep.backend.segments import offsets_from_counts
from tensorprep.engine.runtime.context import runtime
from tensorprep.engine.runtime.spool import SpillFile
from tensorprep.engine.sources.basic import host_blocks
from tensorprep.engine.sources.extents import Extents
from tensorprep.engine.sources.stored import StoredCompressed, StoredDense, StoredList
from tensorprep.model.dtypes import DType, index_dtype
from tensorprep.model.source import Source, Span
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Compressed, Ragged, Segmented

_NAME = "a temporary file"


def spill(source: Source) -> Source:
    """Read a dense, CSR or list array now, and return its copy. Its values must be of a fixed width."""
    file, spec = SpillFile(runtime().settings.temp_dir), source.spec
    data = _Part(file, spec.dtype, source.shape[1:] if spec.dense else ())
    indices = _Part(file, index_dtype(*source.shape[1:2], 0))
    indptr, valid = _Part(file, np.dtype(np.int64)), _Part(file, np.dtype(bool))
    indptr.append(np.zeros(1, np.int64))
    for block in host_blocks(source):
        if isinstance(block, Segmented):
            indptr.append(block.indptr[1:].astype(np.int64) + data.length)
        if isinstance(block, Compressed):
            indices.append(block.indices)
        if isinstance(block, Ragged):
            valid.append(block.valid_mask())
        data.append(block.data)
    if spec.dense:
        return data.finish()
    if spec.ragged:
        return StoredList(_NAME, data.finish(), indptr.finish(), valid.finish())
    return StoredCompressed(_NAME, source.shape, data.finish(), indices.finish(), indptr.finish())


class _Part:
    """A dense array that is being written, in turns with others."""

    def __init__(self, file: SpillFile, dtype: DType, row_shape: Shape = ()) -> None:
        self._file, self._dtype, self._row_shape, self.length = file, dtype, row_shape, 0
        self._pieces: list[tuple[int, int]] = []

    def append(self, rows: Array) -> None:
        rows = rows.astype(self._dtype, copy=False)
        self.length += len(rows)
        if rows.nbytes:
            self._pieces.append((self._file.append(rows), rows.nbytes))

    def finish(self) -> Source:
        offsets, sizes = np.array(self._pieces, np.int64).reshape(-1, 2).T
        extents = Extents(self._file, self._dtype, offsets_from_counts(sizes)[:-1], offsets)
        return _SpilledDense(Spec("dense", (self.length, *self._row_shape), self._dtype), extents)


class _SpilledDense(StoredDense):
    name = _NAME

    def __init__(self, spec: Spec, extents: Extents) -> None:
        self.spec, self._extents = spec, extents

    def extents(self) -> Extents:
        return self._extents

    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        width = math.prod(self.shape[1:])
        for start, stop in wanted:
            firsts, counts = np.array([start * width]), np.array([(stop - start) * width])
            yield self._extents.gather(firsts, counts, (stop - start, *self.shape[1:]))
