"""Writes a bundle as a Parquet file, in row groups that are encoded on all threads."""

from __future__ import annotations

import inspect
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tensorprep.backend.ids import IdTable
from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.runtime.context import budget, note, ordered_map
from tensorprep.io.registry import Output
from tensorprep.io.storage.output_file import OutputFile
from tensorprep.io.table.arrow import Cells, null_mask, take, to_numpy, to_utf8
from tensorprep.io.table.batches import Batch
from tensorprep.io.table.parquet_encoding import UNNAMED_INDEX, ParquetEncoding, ParquetFrame
from tensorprep.io.table.parquet_fields import ColumnEncoder, merge_cells, merge_fields
from tensorprep.io.table.parquet_joining import join_files
from tensorprep.io.table.parquet_metadata import update_metadata
from tensorprep.io.table.parquet_pandas import FrameColumn, write_pandas_metadata
from tensorprep.io.table.parquet_parts import refuse_old_pyarrow
from tensorprep.io.table.parquet_types import decode_field
from tensorprep.io.table.writer import OutputTable, require_distinct
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import INT32_MAX, TEXT
from tensorprep.model.errors import DataError, error_context
from tensorprep.model.table import ROWS, HeaderCell
from tensorprep.model.text import ERRORS

_ROW_GROUP_BYTES = 16 << 20
_BATCH_BYTES = _ROW_GROUP_BYTES // 2
_BUDGET_PER_ROW_GROUP = 8 * _ROW_GROUP_BYTES
"""For each that is being encoded while the next is gathered."""
_SAMPLE_ROWS = 1 << 15
_CODECS = {None: "snappy", "none": "none", "fast": "snappy", "small": "zstd"}
_MAX_NAMED_COLUMNS = 4096
"""The footer describes each column of each row group, and is held in memory, so a wider matrix stays one column."""


def check_parquet(bundle: Bundle) -> None:
    OutputTable(bundle, as_parquet=True)


def write_parquet(bundle: Bundle, output: Output) -> None:
    table = OutputTable(bundle, as_parquet=True)
    table.note_losses()
    encoders = list(map(ColumnEncoder, table.columns))
    pieces = _arrange(table, encoders)
    columns = [column for piece in pieces for column in piece.columns]
    schema = pa.schema([column.field for column in columns], _make_metadata(table, encoders, columns))
    groups = _group_batches(table.read_batches([each.source for each in encoders], _BATCH_BYTES), pieces, schema)
    first = next(groups, [])
    options = _choose_options(pa.Table.from_batches(first, schema), output.options.compress)
    encode = partial(_encode_group, schema, options)
    # The bytes are the same whether row groups are encoded on all threads, one beside the rest, or in turn.
    room = budget().total // _BUDGET_PER_ROW_GROUP
    groups = chain([first], groups)
    encoded = ordered_map(encode, groups, serial=room <= budget().threads) if room else map(encode, groups)
    with OutputFile(output.path) as file:
        join_files(encoded, file)


def _encode_group(schema: Any, options: dict[str, Any], group: list[Any]) -> memoryview:
    """Return these record batches as a file of one row group, and empty the list."""
    sink = pa.BufferOutputStream()
    try:
        with pq.ParquetWriter(sink, schema, **options) as writer:
            if group:
                writer.write_table(pa.Table.from_batches(group), row_group_size=sum(map(len, group)))
    except pa.ArrowNotImplementedError as error:
        refuse_old_pyarrow(error)
        raise
    group.clear()
    return memoryview(sink.getvalue())


def _choose_options(first_group: Any, compress: str | None) -> dict[str, Any]:
    """Only plain and dictionary encodings are used, as common readers refuse or misread the others."""
    schema = first_group.schema
    repeating = [name for name, cells in zip(schema.names, first_group.columns, strict=True) if _repeats(cells)]
    options = {"compression": _CODECS[compress], "use_dictionary": repeating, "write_page_checksum": True}
    options["write_page_index"] = False  # its offsets would not be moved
    if any(re.search("struct<.*(string|binary)_view", str(type)) for type in schema.types):
        options["write_batch_size"] = INT32_MAX  # Arrow cannot cut these in pages
        if "max_rows_per_page" in inspect.signature(pq.ParquetWriter).parameters:
            options["max_rows_per_page"] = INT32_MAX
    return options


def _repeats(column: Any) -> bool:
    """Return whether a dictionary is worth trying. On values that seldom repeat, it takes longer than all the rest."""
    type, is_text = column.type, column.type in (pa.string(), pa.large_string())
    if not (is_text or pa.types.is_primitive(type)) or type in (pa.bool_(), pa.null()) or not len(column):
        return not type.num_fields
    sample = pa.concat_arrays(column.slice(0, _SAMPLE_ROWS).chunks)
    ids = to_utf8(sample) if is_text else to_numpy(sample, np.dtype(f"u{type.byte_width}"))[~null_mask(sample)]
    distinct = IdTable(TEXT if isinstance(ids, Utf8) else ids.dtype)
    distinct.encode(ids)
    return len(distinct) <= (len(sample) - sample.null_count) // 2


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
        if 0 < len(header) <= _MAX_NAMED_COLUMNS and encoder.source is column.variable.data:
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
    frame = encoding.frame if isinstance(encoding, ParquetEncoding) else ParquetFrame()
    names = [column.name for column in table.columns]
    old_keys = [each.record and each.record.key for each in encoders]
    is_same = names == old_keys == list(frame.keys)
    metadata = update_metadata(frame, _find_new_names(encoders), table.rows, is_same=is_same)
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


def _group_batches(batches: Iterable[Batch], pieces: Sequence[_Piece], schema: Any) -> Iterator[list[Any]]:
    """Yield the record batches of each row group."""
    group, size = [], 0
    for batch in batches:
        arrays = [cells for piece in pieces for cells in piece.encode(batch)]
        group.append(pa.RecordBatch.from_arrays(arrays, schema=schema))
        size += batch.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
