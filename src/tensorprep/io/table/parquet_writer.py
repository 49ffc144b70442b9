"""Writes a bundle as a Parquet file, in row groups that are encoded on all threads."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tensorprep.backend.ids import IdTable
from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.runtime.context import budget, ordered_map
from tensorprep.io.registry import Output
from tensorprep.io.storage.output_file import OutputFile
from tensorprep.io.table.arrow import null_mask, to_numpy, to_utf8
from tensorprep.io.table.arrow_writer import RecordBatches
from tensorprep.io.table.parquet_encoder import try_encode_numbers
from tensorprep.io.table.parquet_joining import EncodedGroup, join_groups, split_chunks
from tensorprep.io.table.parquet_reader import refuse_old_pyarrow
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import INT32_MAX, TEXT

_ROW_GROUP_BYTES = 16 << 20
_BUDGET_PER_ROW_GROUP = 8 * _ROW_GROUP_BYTES
"""For each that is being encoded while the next is gathered."""
_SAMPLE_ROWS = 1 << 15
_CODECS = {None: "snappy", "none": "none", "fast": "snappy", "small": "zstd"}


def write_parquet(bundle: Bundle, output: Output) -> None:
    batches = RecordBatches(bundle)
    schema, groups = batches.schema, _group_batches(batches.read())
    first = next(groups, [])
    options = _choose_options(pa.Table.from_batches(first, schema), output.options.compress)
    encode = partial(_encode_group, options)
    # The bytes are the same whether row groups are encoded on all threads, one beside the rest, or in turn.
    room = budget().total // _BUDGET_PER_ROW_GROUP
    groups = chain([first] if first else [], groups)
    encoded = ordered_map(encode, groups, serial=room <= budget().threads) if room else map(encode, groups)
    with OutputFile(output.path) as file:
        join_groups(_encode_file(pa.Table.from_batches([], schema), options), encoded, file)


def _encode_group(options: dict[str, Any], group: list[Any]) -> EncodedGroup:
    """Return these record batches as a row group, and empty the list."""
    table, repeating = pa.Table.from_batches(group), set(options["use_dictionary"])
    group.clear()
    chunks = {}
    for field, cells in zip(table.schema, table.columns, strict=True):
        chunk = try_encode_numbers(field, cells, options["compression"], repeats=field.name in repeating)
        chunks[field.name] = [chunk] if chunk else []
    if others := [place for place, found in enumerate(chunks.values()) if not found]:
        for chunk in split_chunks(_encode_file(table.select(others), options)):
            chunks[chunk.column_name].append(chunk)
    return EncodedGroup(len(table), list(chain.from_iterable(chunks.values())))


def _encode_file(table: Any, options: dict[str, Any]) -> memoryview:
    """Return a file of one row group, or of none if the table has no rows."""
    sink = pa.BufferOutputStream()
    try:
        with pq.ParquetWriter(sink, table.schema, **options) as writer:
            if len(table):
                writer.write_table(table, row_group_size=len(table))
    except pa.ArrowNotImplementedError as error:
        refuse_old_pyarrow(error)
        raise
    return memoryview(sink.getvalue())


def _choose_options(first_group: Any, compress: str | None) -> dict[str, Any]:
    """Only plain and dictionary encodings are used, as common readers refuse or misread the others."""
    schema = first_group.schema
    repeating = [name for name, cells in zip(schema.names, first_group.columns, strict=True) if _repeats(cells)]
    options = {"compression": _CODECS[compress], "use_dictionary": repeating, "write_page_checksum": True}
    options["data_page_version"] = "1.0"  # fastparquet fails on the nulls of 2.0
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


def _group_batches(batches: Iterable[tuple[Any, int]]) -> Iterator[list[Any]]:
    """Yield the record batches of each row group."""
    group, size = [], 0
    for batch, nbytes in batches:
        group.append(batch)
        size += nbytes
        if size >= _ROW_GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
