"""Writes a bundle as a Parquet file, one row group at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tensorprep.io.registry import Output
from tensorprep.io.table.arrow import Cells, from_numpy
from tensorprep.io.table.writer import OutputTable, to_cells
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_float, is_str
from tensorprep.model.spec import Spec

_ROW_GROUP_BYTES = 16 << 20
_CODECS = {None: "snappy", "none": "none", "fast": "snappy", "small": "zstd"}


def write_parquet(bundle: Bundle, output: Output) -> None:
    table = OutputTable(bundle)
    table.note_losses()
    encoders = [_Encoder(spec) for spec in table.specs.values()]
    schema = pa.schema([(name, encoder.type) for name, encoder in zip(table.specs, encoders, strict=True)])
    # Floats seldom repeat, so trying a dictionary on them only costs time.
    repeating = [name for name, spec in table.specs.items() if spec.rank == 1 and not is_float(spec.dtype)]
    codec = _CODECS[output.options.compress]
    with (
        open(output.path, "wb") as file,
        pq.ParquetWriter(file, schema, compression=codec, use_dictionary=repeating, write_page_checksum=True) as writer,
    ):
        for batches in _group_batches(table, encoders, schema):
            writer.write_table(pa.Table.from_batches(batches), row_group_size=sum(map(len, batches)))
            batches.clear()


def _group_batches(table: OutputTable, encoders: Sequence[_Encoder], schema: Any) -> Iterator[list[Any]]:
    """Yield the record batches of each row group."""
    batches, size = [], 0
    for batch in table.read_batches():
        arrays = [encoder.encode(cells, batch.rows) for encoder, cells in zip(encoders, batch.columns, strict=True)]
        batches.append(pa.RecordBatch.from_arrays(arrays, schema=schema))
        size += table.count_bytes(batch)
        if size >= _ROW_GROUP_BYTES:
            yield batches
            batches, size = [], 0
    if batches:
        yield batches


class _Encoder:
    """Gives a column's flat cells their final type: a dictionary for a categorical, and lists for a matrix."""

    def __init__(self, spec: Spec) -> None:
        self._row_shape = tuple(size or 0 for size in spec.shape[1:])
        self._dictionary, self._ordered = None, False
        if spec.categories is not None and spec.rank == 1 and is_str(spec.dtype):
            self._dictionary = to_cells(spec.categories.values).cast(pa.string())
            self._ordered = spec.categories.ordered
        self.type = self.encode(to_cells(np.zeros(0, spec.dtype)), 0).type

    def encode(self, cells: Cells, rows: int) -> Cells:
        if cells.type == pa.large_string():
            cells = cells.cast(pa.string())
        if self._dictionary is not None:
            return self._encode_categories(cells)
        for axis, size in reversed(list(enumerate(self._row_shape))):
            if size:
                cells = pa.FixedSizeListArray.from_arrays(cells, size)
            else:  # Parquet has no fixed size of 0
                offsets = np.zeros(rows * math.prod(self._row_shape[:axis]) + 1, np.int32)
                cells = pa.ListArray.from_arrays(from_numpy(offsets), cells)
        return cells

    def _encode_categories(self, cells: Cells) -> Cells:
        """A value that is not yet a category becomes one, after the others."""
        codes = pc.index_in(cells, self._dictionary)
        if codes.null_count > cells.null_count:
            self._dictionary = pc.unique(pa.concat_arrays([self._dictionary, cells.drop_null()]))
            codes = pc.index_in(cells, self._dictionary)
        return pa.DictionaryArray.from_arrays(codes, self._dictionary, ordered=self._ordered)
