"""Writes a bundle as JSON Lines. Arrow has no writer for them, so its kernels make the lines."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorprep.engine.runtime.context import note_each, ordered_map
from tensorprep.io.registry import Output
from tensorprep.io.table.arrow import Cells, from_lists, is_list, list_offsets, null_mask, to_numpy, to_utf8, with_nulls
from tensorprep.io.table.arrow_cells import spell_uuids
from tensorprep.io.table.arrow_types import find_row_type, first_leaf, plain_type
from tensorprep.io.table.arrow_writer import MAX_NAMED_COLUMNS, RecordBatches
from tensorprep.io.table.batches import BATCH_BYTES
from tensorprep.io.table.text_writer import format_values, join_text, text_scalar
from tensorprep.io.table.writer import OutputTable, require_distinct
from tensorprep.io.text.stream import write_text
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Variable


def check_jsonl(bundle: Bundle) -> None:
    for name, _, header in OutputTable(bundle, as_arrow=True).columns:
        if header and (header.spec.shape[0] or 0) > MAX_NAMED_COLUMNS:
            raise UsageError(
                f"'{name}' has more than {MAX_NAMED_COLUMNS:,} named columns, and every line would repeat the names.",
                hint="Write .parquet or .csv.",
            )


def write_jsonl(bundle: Bundle, output: Output) -> None:
    tensors = {
        key: each.replace(encoding=None, packed=None) for key, each in bundle.variables.items() if _is_tensor(each)
    }
    batches = RecordBatches(bundle.with_variables(tensors))
    require_distinct(batches.schema.names)
    lines = ordered_map(_format_lines, (batch for batch, _ in batches.read(BATCH_BYTES)))
    write_text(output, (".jsonl", ".ndjson"), "", lines)


def _is_tensor(variable: Variable) -> bool:
    """Return whether its stored rows are flat, where the array has axes."""
    type = find_row_type(variable)
    if type is None or not isinstance(variable.data, Source):
        return False
    leaf = first_leaf(pa.field("", type))
    return bool(leaf.tensor_shape) or pa.types.is_fixed_size_binary(leaf.type)


def _format_lines(batch: Any) -> bytes:
    values = []
    for name, cells in zip(batch.schema.names, batch.columns, strict=True):
        with error_context(f"'{name}'"):
            values.append(_format(cells, name))
    return to_utf8(_join_object(batch.schema.names, values, end="}\n")).data.tobytes()


def _format(cells: Cells, name: str) -> Cells:
    """Return the JSON text of each cell."""
    type = cells.type
    if isinstance(type, pa.BaseExtensionType):
        return _format(spell_uuids(cells.storage) if type == pa.uuid() else cells.storage, name)
    if pa.types.is_dictionary(type):
        return _format(cells.cast(plain_type(type)), name)
    if pa.types.is_struct(type):
        text = _join_object([field.name for field in type], [_format(each, name) for each in cells.flatten()])
    elif pa.types.is_map(type):
        text = _format_maps(cells, name)
    elif is_list(type):
        text = _enclose("[", _join_lists(list_offsets(cells), _format(cells.flatten(), name)), "]")
    elif plain_type(type) in (pa.large_string(), pa.large_binary()) or pa.types.is_fixed_size_binary(type):
        text = _quote(cells)
    elif pa.types.is_floating(type):
        text = _format_floats(cells, name)
    elif pa.types.is_temporal(type):
        has_zone = bool(getattr(type, "tz", None))
        in_utc = cells.view(pa.timestamp(type.unit)) if has_zone else cells
        text = _enclose('"', format_values(in_utc, has_zone=has_zone), '"')
    else:
        text = cells.cast(pa.large_string())
    if type.num_fields and cells.null_count:
        text = with_nulls(text, null_mask(cells))
    return text.fill_null(text_scalar("null")) if text.null_count else text


def _join_object(keys: list[str], values: list[Cells], end: str = "}") -> Cells:
    pieces: list[Cells] = []
    for key, cells in zip(keys, values, strict=True):
        pieces += [text_scalar(f"{',' if pieces else '{'}{json.dumps(key, ensure_ascii=False)}:"), cells]
    return join_text([*pieces, text_scalar(end)])


def _format_maps(maps: Cells, name: str) -> Cells:
    """A key that is not text becomes text, as JSON has no other."""
    keys = _format(maps.keys, name)
    keys = pc.if_else(pc.starts_with(keys, '"'), keys, _quote(keys))
    entries = join_text([keys, _format(maps.items, name)], ":")
    return _enclose("{", _join_lists(to_numpy(maps.offsets, np.dtype(np.int32)), entries), "}")


def _join_lists(offsets: Array, items: Cells) -> Cells:
    return pc.binary_join(from_lists(offsets, items), text_scalar(","))


def _enclose(before: str, text: Cells, after: str) -> Cells:
    return join_text([text_scalar(before), text, text_scalar(after)])


def _quote(cells: Cells) -> Cells:
    try:
        text = cells.cast(pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid:
        raise DataError("JSON cannot hold binary data.", hint="Leave it out with drop, or write .parquet.") from None
    codes = to_utf8(text, b"").data
    special = np.unique(codes[(codes < ord(" ")) | (codes == ord('"')) | (codes == ord("\\"))])
    for character in map(chr, reversed(special.tolist())):  # the backslash first
        text = pc.replace_substring(text, character, json.dumps(character)[1:-1])
    return _enclose('"', text, '"')


def _format_floats(cells: Cells, name: str) -> Cells:
    values, present = to_numpy(cells, np.dtype(f"f{cells.type.byte_width}")), ~null_mask(cells)
    if np.isinf(values[present]).any():
        raise DataError("JSON has no infinity.", hint="Write .parquet or .csv, or limit the values with clip.")
    if (is_nan := np.isnan(values) & present).any():
        note_each("JSON has no NaN, so it is written as null: {}.", name)
    return with_nulls(format_values(cells), is_nan)
