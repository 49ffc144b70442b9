"""Whether several text files are one table: they must agree on a header, and one must have all the columns."""

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Sequence
from copy import copy

from tensorprep.engine.runtime.context import note_each
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.table.records import SAMPLE_RECORDS
from tensorprep.io.table.text_table import TextTable
from tensorprep.model.errors import FileError, error_context
from tensorprep.model.table import TableOptions
from tensorprep.model.wording import format_count, format_list


def open_tables(files: Sequence[InputFile], options: TableOptions) -> list[TextTable]:
    """Return the files that have a header or rows. Only the first rows of them all are kept as a sample."""
    if len(files) == 1:
        return [TextTable(files[0], options, bare=False)]
    tables: list[TextTable] = []
    header: set[str] = set()
    sampled, earlier = 0, None
    for file in files:
        has_sample = sampled + bool(header) >= SAMPLE_RECORDS
        with error_context(file.name):
            table = _open_table(file, options, header, earlier if has_sample else None)
        layout = table.layout
        header = header or set(filter(None, layout.names or ()))
        if layout.sample or layout.names:
            tables.append(table)
        if layout.sample:
            sampled, earlier = sampled + len(layout.sample), copy(table)
        if has_sample:
            table.drop_sample()
    return tables or [table]


def _open_table(file: InputFile, options: TableOptions, header: set[str], earlier: TextTable | None) -> TextTable:
    """A first row that repeats an earlier file's header is one, even where its own rows do not show that."""
    table = TextTable(file, options, bare=False, earlier=earlier)
    if options.header is None and not table.layout.dialect.has_header and table.layout.sample:
        cells = set(filter(None, table.layout.sample[0]))
        if 2 * len(cells & header) > len(cells):
            table = TextTable(file, options._replace(header=True), bare=False)
    if table.layout.doubt:
        raise FileError(table.layout.doubt)
    return table


def find_widest(tables: Sequence[TextTable]) -> TextTable:
    """Return the first of the files that have the most columns, which are then the table's."""
    widest = max(tables, key=lambda table: (table.width - table.padding, table.width))
    named = next((table for table in tables if table.layout.names), widest)
    for table in tables:
        _require_same_layout(widest, table)
        if table.options.names and table.layout.names not in (None, named.layout.names):
            raise FileError(
                f"{named.file.name} and {table.file.name} have different headers, so --names does not fit both.",
                hint="Leave it out, to match the columns by name, and use rename afterwards.",
            )
    return widest


def _require_same_layout(widest: TextTable, table: TextTable) -> None:
    ours, theirs = widest.file.name, table.file.name
    if any(widest.names) != any(table.names):
        named, unnamed = (ours, theirs) if any(widest.names) else (theirs, ours)
        raise FileError(
            f"{named} has a header, and {unnamed} has none.",
            hint="If their columns are in one order, give --names. If all or none have one, give --header yes or no.",
        )
    if not any(table.names) and table.width != widest.width:
        raise FileError(
            f"{ours} has {format_count(widest.width, 'column')} and {theirs} has {table.width}, "
            "with no header to match them by."
        )
    delimiters = {each.layout.dialect.delimiter for each in (widest, table) if each.width > 1}
    if ";" in delimiters and len(delimiters) > 1 and not table.options.decimal:
        raise FileError(
            f"only one of {ours} and {theirs} is split at semicolons, so their decimal marks may differ.",
            hint="If they do not, give --decimal. If they do, read them apart, and use concat.",
        )


def check_columns(widest: TextTable, tables: Sequence[TextTable], wanted: Collection[int]) -> None:
    """Note the columns that a file lacks. Refuse one that has others instead, as they may only have been renamed."""
    known, patterns = set(widest.keys), widest.options.columns or ("*",)
    keys = [key for position, key in enumerate(_keys_in_use(widest)) if position in wanted]
    for table in tables:
        own = set(table.keys)
        absent = [key for key in keys if key not in own]
        others = [key for key in _keys_in_use(table) if key not in known]
        if others and (absent or any(fnmatch.filter(others, pattern) for pattern in patterns)):
            ours = [key for key in widest.keys if key not in own]
            raise FileError(
                f"{widest.file.name} has {format_list(ours, 6)}, where {table.file.name} has {format_list(others, 6)}.",
                hint="Read the columns that they share with --columns, or read the files apart and use concat --join.",
            )
        for key in absent:
            note_each("columns that a file lacks have no values in its rows: {}.", f"'{key}' in {table.file.name}")


def _keys_in_use(table: TextTable) -> list[str]:
    return table.keys[: table.width - table.padding]
