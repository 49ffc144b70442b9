"""A bundle as an Arrow schema and record batches, from which Parquet, Arrow and JSON Lines are written."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from tensorprep.engine.axes import is_id_matrix
from tensorprep.engine.runtime.context import note
from tensorprep.io.table.arrow import Cells, take
from tensorprep.io.table.arrow_encoding import UNNAMED_INDEX, FrameEncoding, StoredFrame
from tensorprep.io.table.arrow_fields import ColumnEncoder, merge_cells, merge_fields
from tensorprep.io.table.arrow_metadata import OWN_ROWS, update_metadata
from tensorprep.io.table.arrow_pandas import FrameColumn, write_pandas_metadata
from tensorprep.io.table.arrow_types import decode_field
from tensorprep.io.table.batches import Batch
from tensorprep.io.table.writer import OutputTable, require_distinct
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError, error_context
from tensorprep.model.table import ROWS, HeaderCell
from tensorprep.model.text import ERRORS

_BATCH_BYTES = 8 << 20
MAX_NAMED_COLUMNS = 4096
"""Each column of each row group has metadata, which is held in memory, so a wider matrix stays one column."""


def check_table(bundle: Bundle) -> None:
    OutputTable(bundle, as_arrow=True)


class RecordBatches:
    def __init__(self, bundle: Bundle, *, fixed_dictionaries: bool = False) -> None:
        """With `fixed_dictionaries`, only a column whose categories are known gets a dictionary."""
        self._table = table = OutputTable(bundle, as_arrow=True)
        table.note_losses()
        self._encoders = [ColumnEncoder(column, fixed_dictionaries=fixed_dictionaries) for column in table.columns]
        self._pieces = _arrange(table, self._encoders)
        columns = [column for piece in self._pieces for column in piece.columns]
        self.schema = pa.schema([column.field for column in columns], _make_metadata(table, self._encoders, columns))

    def read(self, batch_bytes: int | None = None) -> Iterator[tuple[Any, int]]:
        """Yield each record batch with its size. Both depend only on the values."""
        for batch in self._table.read_batches([each.source for each in self._encoders], batch_bytes or _BATCH_BYTES):
            arrays = [cells for piece in self._pieces for cells in piece.encode(batch)]
            yield pa.RecordBatch.from_arrays(arrays, schema=self.schema), batch.nbytes


class _Piece(Protocol):
    """Some columns of the file, and how a batch gives their cells."""

    columns: list[FrameColumn]

    def encode(self, batch: Batch) -> list[Cells]: ...


class _JoinedColumn:
    """One column, from one variable or from those that are the fields of a struct."""

    def __init__(self, encoders: dict[int, ColumnEncoder]) -> None:
        """The encoders are given by their places in a batch."""
        self._encoders = encoders
        first = next(iter(encoders.values()))
        with error_context(f"'{first.field.name}'"):
            field = merge_fields([each.field for each in encoders.values()])
        record, spec = first.record, first.source.spec
        if record and record.leaves != len(encoders):  # the metadata may declare a type that needs every field
            field, record = field.remove_metadata(), None
        categories = len(spec.categories.values) if spec.categories else None
        self.columns = [FrameColumn(field, record.pandas if record else "", spec.nullable, categories)]

    def encode(self, batch: Batch) -> list[Cells]:
        field = self.columns[0].field
        with error_context(f"'{field.name}'"):
            try:
                leaves = [each.encode(batch.columns[place], batch.rows) for place, each in self._encoders.items()]
            except pa.ArrowInvalid as error:
                raise DataError(
                    f"its values no longer fit its type, {field.type} ({error}).",
                    hint="Read it as text, with from-table --types, or leave it out with drop.",
                ) from None
            return [merge_cells(leaves, field.type)]


class _SplitMatrix:
    """The columns of a matrix that has names for them."""

    def __init__(self, place: int, encoder: ColumnEncoder, names: Sequence[str]) -> None:
        self._place, self._type = place, encoder.value_type
        self.columns = [
            FrameColumn(pa.field(name, self._type), "", encoder.source.spec.nullable, None) for name in names
        ]

    def encode(self, batch: Batch) -> list[Cells]:
        cells, rows = batch.columns[self._place], batch.rows
        by_column = take(cells, np.arange(len(cells)).reshape(rows, -1).T.ravel()).cast(self._type)
        return [by_column.slice(start, rows) for start in range(0, len(cells), rows)]


def _arrange(table: OutputTable, encoders: Sequence[ColumnEncoder]) -> list[_Piece]:
    """Return what makes the file's columns, in their order."""
    pieces: dict[int, _Piece] = {}
    joined: dict[str, dict[int, ColumnEncoder]] = {}
    names: list[str] = []
    for place, (column, encoder) in enumerate(zip(table.columns, encoders, strict=True)):
        header = table.read_header(column) if column.header else []
        if 0 < len(header) <= MAX_NAMED_COLUMNS and encoder.source is column.variable.data:
            pieces[place] = _SplitMatrix(place, encoder, header)
            names += header
            continue
        if header:
            note(f"'{column.name}' is one column of lists. The names of its columns are in that field's metadata.")
            encoder.field = encoder.field.with_metadata({"names": json.dumps(header)})
        name = encoder.field.name if encoder.is_struct_field else column.name
        if not (encoder.is_struct_field and name in joined):
            names.append(name)
        joined.setdefault(name, {})[place] = encoder
    require_distinct(names)
    pieces |= {min(group): _JoinedColumn(group) for group in joined.values()}
    return [pieces[place] for place in sorted(pieces)]


def _make_metadata(
    table: OutputTable, encoders: Sequence[ColumnEncoder], columns: Sequence[FrameColumn]
) -> dict[bytes, bytes] | None:
    """Return the input's metadata, without what is no longer true."""
    encoding = table.bundle.encoding
    frame = encoding.frame if isinstance(encoding, FrameEncoding) else StoredFrame()
    names = [column.name for column in table.columns]
    old_keys = [each.record and each.record.key for each in encoders]
    is_same = names == old_keys == list(frame.keys)
    metadata = update_metadata(frame, _find_new_names(encoders), table.rows, is_same=is_same)
    if ids := [name for name, each, _ in table.columns if is_id_matrix(each) and each.refers_to == each.dim()]:
        metadata[OWN_ROWS] = json.dumps(dict.fromkeys(ids, table.rows))
    written = {column.field.name for column in columns}
    renamed = {key: name for key, name in zip(old_keys, names, strict=True) if key not in names}
    index_keys = dict.fromkeys([*(frame.index_keys or _list_row_indexes(table)), UNNAMED_INDEX])
    index = [name for key in index_keys if (name := renamed.get(key, key)) in written]
    if index or "pandas" in metadata:
        metadata["pandas"] = write_pandas_metadata(metadata.get("pandas", ""), columns, index, table.rows)
    return {name.encode(errors=ERRORS): value.encode(errors=ERRORS) for name, value in metadata.items()} or None


def _list_row_indexes(table: OutputTable) -> list[str]:
    """Return the index of a frame that came through another format. A bare CSV's row names are a plain column."""
    if any(column.header or isinstance(column.variable.encoding, HeaderCell) for column in table.columns):
        return []
    return [column.name for column in table.columns if column.variable.index_of == ROWS]


def _find_new_names(encoders: Sequence[ColumnEncoder]) -> dict[str, str]:
    """Return the new name of each column of the input that is written whole and unchanged."""
    kept = [(decode_field(each.record.field).name, each.field.name, each.record) for each in encoders if each.record]
    leaves = Counter((old, new) for old, new, _ in kept)
    return {old: new for old, new, record in kept if leaves[old, new] == record.leaves}
