"""The parts of a table, in Parquet, Arrow or JSON Lines, as one variable for each column."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

from tensorprep.engine.runtime.context import note_each
from tensorprep.io.table.arrow import ArrowField, ArrowType
from tensorprep.io.table.arrow_arrays import ColumnDecoder, explain_unreadable, read_row_bytes
from tensorprep.io.table.arrow_cells import ColumnCells
from tensorprep.io.table.arrow_encoding import FrameEncoding, RowBytes, StoredField, StoredFrame
from tensorprep.io.table.arrow_metadata import read_class_names, read_own_rows
from tensorprep.io.table.arrow_pandas import read_pandas_metadata
from tensorprep.io.table.arrow_parts import Part
from tensorprep.io.table.arrow_rows import can_pack
from tensorprep.io.table.arrow_types import decode_schema, encode_field, is_castable
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT, DType, is_datetime, is_temporal
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.source import Source
from tensorprep.model.table import ROWS, TableOptions, find_columns, find_types
from tensorprep.model.text import ERRORS
from tensorprep.model.variable import Opaque, Variable
from tensorprep.model.wording import format_count, format_list
from tensorprep.model.zones import NO_ZONE, common_zone


def read_columns(name: str, parts: Sequence[Part], options: TableOptions) -> Bundle:
    """Return a variable for each column that the options ask for. One that is not an array has opaque data."""
    reader = _TableReader(name, [part for part in parts if part.rows] or parts[:1], options.missing)
    if options.columns is None:
        _require_related(reader.parts)
    stored_keys = _name_columns(reader.keys, options.names, implied=len(reader.parts[0].ranges))
    keys = list(stored_keys)
    types = {keys[position]: dtype for position, dtype in find_types(options.types, keys, _find_columns).items()}
    chosen = [keys[position] for each in options.columns or () for position in _find_columns(each, keys)]
    separators = {keys[position]: each for position, each in find_types(options.lists, keys).items()}
    variables = {}
    for key in chosen or keys:
        if key in separators:
            text = reader.read_column(key, stored_keys[key], TEXT).source
            variables[key] = _split_text(key, text, separators[key], types.get(key), options.missing)
            continue
        try:
            variables[key] = reader.read_column(key, stored_keys[key], types.get(key))
        except FileError as error:
            reason = error.detail.removesuffix(".")
            if chosen:
                raise FileError(f"'{key}' cannot be read: {reason}.") from None
            variables[key] = Variable(Opaque(reason, damaged=True))
    return Bundle(variables, encoding=reader.describe_file())


def _split_text(key: str, text: Source, separator: str, asked: DType | None, fill: str | None) -> Variable:
    from tensorprep.io.table.column import ColumnOptions
    from tensorprep.io.table.list_cells import parse_lists

    if not text.spec.dense or text.spec.rank > 1:
        raise UsageError(f"'{key}' holds lists already.", hint="Leave it out of --lists.")
    column = parse_lists(key, text, separator, ColumnOptions(asked, fill))
    column.require_readable()
    for remark in column.notes:
        note_each(remark.text, remark.item or "")
    return Variable(column.values, (ROWS,), zone=column.zone, inferred_unit=is_temporal(column.values.spec.dtype))


def read_key(part: Part, key: str) -> Bundle | None:
    """Return only a column and the index, since opening the others may take a pass over them."""
    reader = _TableReader(part.name, [part], None)
    if key not in reader.keys or any(other.startswith(f"{key}/") for other in reader.keys):
        return None
    wanted = dict.fromkeys([key, *reader.index_keys])
    return Bundle({each: reader.read_column(each, each, None) for each in wanted}, encoding=reader.describe_file())


class _TableReader:
    """Makes the variables of a table, each with what it takes to write it back as it was."""

    def __init__(self, name: str, parts: Sequence[Part], fill: str | None) -> None:
        self._name, self.parts, self._fill = name, parts, fill
        self._pandas = read_pandas_metadata(parts)
        for part, ranges in zip(parts, self._pandas.ranges, strict=True):
            part.ranges = ranges
        self.keys, self.index_keys = _list_columns(parts), self._pandas.index_keys
        self._number_dictionaries = _find_number_dictionaries(parts[0])
        self._class_names = [read_class_names(part.key_values) for part in parts]
        self._ids = read_own_rows(parts[0].key_values, parts[0].rows) if len(parts) == 1 else []

    def describe_file(self) -> FrameEncoding:
        first = self.parts[0]
        pairs = first.read_key_values().items()
        metadata = {name.decode(errors=ERRORS): value.decode(errors=ERRORS) for name, value in pairs}
        frame = StoredFrame(metadata, self.keys, self.index_keys, first.rows)
        return FrameEncoding(first.format, compressed=first.compressed, frame=frame)

    def read_column(self, key: str, stored_key: str, asked: DType | None) -> Variable:
        subject, cells = f"{self._name}: '{key}'", ColumnCells(stored_key, self.parts, as_text=asked == TEXT)
        if reason := explain_unreadable(cells):
            if asked is not None:
                raise UsageError(f"{subject} is {reason}, which cannot be given a type.")
            return self._with_stored_form(Variable(Opaque(reason, shape=(cells.rows,)), (ROWS,)), subject, cells)
        decoder = ColumnDecoder(subject, cells, asked, self._fill)
        source = decoder.to_source()
        is_index = self.index_keys == [stored_key] and not cells.depth and source.spec.rank == 1
        variable = Variable(
            source,
            (ROWS,),
            index_of=ROWS if is_index else None,
            refers_to=ROWS if stored_key in self._ids and asked is None else None,
            inferred_width=cells.has_variable_lists and source.spec.dense,
            inferred_dtype=asked is None and self.parts[0].format == "jsonl",
            zone=decoder.zone or _find_zone(cells) if is_datetime(source.spec.dtype) else None,
        )
        if asked is not None:
            return variable
        variable = self._with_stored_form(variable, subject, cells)
        return variable.replace(packed=None) if decoder.is_filled else variable

    def _with_stored_form(self, variable: Variable, subject: str, cells: ColumnCells) -> Variable:
        """Add the column's field, and its stored rows unless its type says that the values will always do."""
        field, entry = cells.field, self._pandas.entries.get(cells.key, "")
        if field is None:
            record = StoredField(cells.key, encode_field(pa.field(cells.key, cells.type)), pandas=entry)
            return variable.replace(encoding=record) if cells.key in self.index_keys else variable
        if not is_castable(field.type) and can_pack(field.type):
            row_type = RowBytes(encode_field(pa.field("", field.type)))
            variable = variable.replace(packed=Variable(read_row_bytes(subject, cells), (ROWS,), encoding=row_type))
        leaves = max(leaf.column_leaves for leaf in cells.leaves)
        entry = entry or self._pandas.entries.get(field.name, "")
        declared, classes = encode_field(self._as_declared(field)), self._find_class_names(field.name)
        return variable.replace(encoding=StoredField(cells.key, declared, leaves, entry, classes))

    def _find_class_names(self, name: str) -> str:
        found = list(dict.fromkeys(each[name] for each in self._class_names if name in each))
        if len(found) > 1:
            raise FileError(f"its labels stand for different classes in different parts: {found[0]} and {found[1]}")
        return found[0] if found else ""

    def _as_declared(self, field: ArrowField) -> ArrowField:
        declared = self._number_dictionaries.get(field.name)
        is_same = declared is not None and declared.value_type == field.type and is_castable(field.type)
        return field.with_type(declared) if is_same else field


def _find_number_dictionaries(part: Part) -> Mapping[str, ArrowType]:
    """Return the dictionary types that a Parquet file declares. Those that are not of text are read as plain."""
    with suppress(FileError, KeyError):
        schema = decode_schema(part.key_values[b"ARROW:schema"])
        return {field.name: field.type for field in schema if pa.types.is_dictionary(field.type)}
    return {}


def refuse_text_options(options: TableOptions, format: str) -> None:
    for name in ("header", "delimiter", "encoding", "row-names", "decimal", "escape"):
        if getattr(options, name.replace("-", "_")) is not None:
            raise UsageError(f"--{name} is for text tables, and this is {format}.", hint="Leave it out.")
    for name, given in (("date-format", options.date_formats), ("na", options.na)):
        if given:
            raise UsageError(f"--{name} is for text tables, and this is {format}.", hint="Leave it out.")


def _find_zone(cells: ColumnCells) -> str | None:
    if not pa.types.is_timestamp(cells.type):
        return None
    types = (getattr(leaf.type, "value_type", leaf.type) for leaf in cells.leaves)
    return common_zone(getattr(type, "tz", None) for type in types) or cells.type.tz or NO_ZONE


def _list_columns(parts: Sequence[Part]) -> list[str]:
    """Return the keys of the widest part, and then those that only others have."""
    widest = max(parts, key=lambda part: len(part.column_keys))
    keys = dict.fromkeys(key for part in [widest, *parts] for key in part.column_keys)
    structs = {key.partition("/")[0] for key in keys if "/" in key}
    return [key for key in keys if key not in structs or not _is_untyped(key, parts)]


def _is_untyped(key: str, parts: Sequence[Part]) -> bool:
    """Return whether the column has the type null, as a struct does in a part where it has no value."""
    types = [part.leaves[key].type for part in parts if key in part.leaves]
    return bool(types) and all(map(pa.types.is_null, types))


def _require_related(parts: Sequence[Part]) -> None:
    """Refuse a folder in which a file shares no column with any other."""
    counts = Counter(key for part in parts for key in part.leaves)
    for part in parts:
        if len(parts) > 1 and part.leaves and all(counts[key] == 1 for key in part.leaves):
            raise FileError(
                f"the parts are of different tables: {part.name} has {format_list(part.leaves, 4)}, "
                "and no other part has any such column.",
                hint="Read them one at a time, or name the columns with from-table --columns.",
            )


def _name_columns(keys: Sequence[str], names: Sequence[str] | None, implied: int) -> Mapping[str, str]:
    """Return the key in the file of each column, by its new name. The last `implied` columns need not be named."""
    if names is None:
        names = keys
    elif len(names) == len(keys) - implied:
        names = [*names, *keys[len(names) :]]
    if len(names) != len(keys):
        raise UsageError(
            f"--names gives {format_count(len(names), 'name')}, and the table has {format_count(len(keys), 'column')}.",
            hint=f"They are {format_list(keys, 30)}.",
        )
    return dict(zip(names, keys, strict=True))


def _find_columns(name: str, keys: Sequence[str]) -> list[int]:
    """As `find_columns`, or the positions of the fields of the struct with this name."""
    fields = [position for position, key in enumerate(keys) if key.startswith(f"{name}/")]
    return fields if fields and name not in keys else find_columns(name, keys)
