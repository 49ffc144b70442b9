"""A text table as a bundle: as `from-table` gives its columns, or as a bare file, with the matrix `x`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from tensorprep.engine.runtime.context import detail
from tensorprep.engine.tables import to_matrix
from tensorprep.io.registry import extensions
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.table.column import TextColumn
from tensorprep.io.table.list_cells import element_options, parse_lists
from tensorprep.io.table.reporting import Refused, Remark, report, with_notes
from tensorprep.io.table.text_columns import parse_columns
from tensorprep.io.table.text_files import check_columns, find_widest, open_tables
from tensorprep.io.table.text_table import TextTable
from tensorprep.io.table.text_views import refusing_views, table_views
from tensorprep.io.text.stream import compression, text_head
from tensorprep.model.bundle import UNNAMED, Bundle, Encoding
from tensorprep.model.dtypes import EXACT_IN_FLOAT, TEXT, is_float, is_signed, is_temporal
from tensorprep.model.errors import FileError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import ALL_COLUMNS, ROWS, WEIGHTED_EDGES, TableOptions, find_columns, find_types
from tensorprep.model.variable import Opaque, Variable

# Neither takes in the tokens with which vocabularies begin, such as [PAD] and <s>.
_JSON = r'\{\s*["}]|\[\s*(?:[\[{"\]]|-?[0-9.]+\s*[,\]])'
_MARKUP = r"(?i:<[?!]|<html|<svg|<(\w+)[^>]*>.*</\1>)"


def read_columns(files: Sequence[InputFile], options: TableOptions) -> Bundle:
    """Return an array for each column that the options ask for, with the rows of each file in turn."""
    tables = open_tables(files, options)
    table = find_widest(tables)
    dates = [(name, np.dtype("M8")) for name, _ in options.date_formats if name is not None]
    types = find_types([*dates, *options.types], table.keys)
    positions = [each for name in options.columns or () for each in find_columns(name, table.keys)]
    wanted = {position: types.get(position) for position in positions or range(table.width)}
    check_columns(table, tables, wanted)
    separators = {at: each for at, each in find_types(options.lists, table.keys).items() if at in wanted}
    columns = parse_columns(table, wanted | dict.fromkeys(separators, TEXT), files=tables)
    for position, column in columns.items():
        if position in separators and not column.error:
            asked = element_options(options, table.keys, position, wanted[position])
            lists = parse_lists(column.key, column.values, separators[position], asked)
            column = columns[position] = lists._replace(gaps=column.gaps)
        column.require_readable()
    _require_dates(options, columns)
    if options.columns is None:
        columns = _without_filler(table, columns, len(tables))
    for each in tables:
        report(each.file, each.notes)
    report(tables[0].file, [each for column in columns.values() for each in column.notes])
    variables = {
        column.key: table.describe(
            position,
            Variable(column.values, (ROWS,), zone=column.zone, inferred_unit=is_temporal(column.values.spec.dtype)),
        )
        for position, column in columns.items()
    }
    return Bundle(variables, encoding=_encoding(files[0]))


def _require_dates(options: TableOptions, columns: Mapping[int, TextColumn]) -> None:
    """Refuse a format for all dates that has found none, unless they may be those of an empty column."""
    codes = dict(options.date_formats).get(None)
    if codes and not any(each.as_typed or each.gaps == each.values.shape[0] for each in columns.values()):
        raise FileError(f"no column holds dates in the format '{codes}'.", hint="To see why not, give NAME=FORMAT.")


def read_bare_file(file: InputFile) -> Bundle:
    """Return the columns, as the matrix `x` if they make one. A file that is no table still has its other readings."""
    table = TextTable(file, TableOptions(), bare=True)
    try:
        columns = parse_columns(table, dict.fromkeys(range(table.width)))
    except FileError as error:
        no_table = Bundle({UNNAMED: Opaque(error.detail.removesuffix("."), damaged=True)}, encoding=_encoding(file))
        views = {**refusing_views(table, error), ALL_COLUMNS: cache(lambda: read_columns([file], TableOptions()))}
        if table.has_edge_attributes:
            views = {
                **views,
                WEIGHTED_EDGES: cache(lambda: read_columns([file], TableOptions(columns=tuple(table.keys)))),
            }
        return no_table.replace(views=views)
    data = _without_filler(table, columns)
    bundle = _derive_matrix(table, data)
    return bundle.replace(views=table_views(table, columns, data))


def _without_filler(table: TextTable, columns: Mapping[int, TextColumn], files: int = 1) -> dict[int, TextColumn]:
    """Return the columns without those that say nothing: row numbers, and the empty ones beside a spreadsheet."""
    kept = {position: column for position, column in columns.items() if not table.is_padding(position, column)}
    if table.names_rows(0) and _counts_rows(kept[0].values, files):
        detail(f"{table.file.name}: the first column has no name and only counts the rows, so it is left out.")
        del kept[0]
    return kept


def _counts_rows(column: Source, files: int) -> bool:
    """Return whether it is 0, 1, 2 or 1, 2, 3, and so on to its end. It may start again with each file."""
    if not is_signed(column.spec.dtype):
        return False
    last, starts = -2, 0
    for block in column.blocks():
        values = np.append(last, block.data)
        firsts = block.data[np.diff(values) != 1]
        last, starts = int(values[-1]), starts + len(firsts)
        if starts > files or not set(firsts.tolist()) <= {0, 1}:
            return False
    return True


def _derive_matrix(table: TextTable, columns: Mapping[int, TextColumn]) -> Bundle:
    """Return the matrix that the columns make, or else the columns.

    Numbers with a typo count as numbers. Their matrix cannot be read, but its rows can move and its columns be named.
    """
    file, table_notes = table.file, table.notes
    variables, as_meant, typos = {}, {}, []
    for position, column in columns.items():
        variable = table.describe(position, column.to_variable(file, table_notes))
        variables[column.key] = as_meant[column.key] = variable
        if column.failure and not column.failure.looks_like_id and not variable.index_of:
            spec = Spec("dense", variable.spec.shape, np.dtype(np.float64))
            hint = f"To read each column in its own type, use from-table; for text, {file.name}:text."
            as_meant[column.key] = Variable(Refused(spec, file, f"{column.failure.message}. {hint}"), (ROWS,))
            typos.append(column)
    bundle = to_matrix(Bundle(as_meant, encoding=_encoding(file)), header=any(table.names))
    matrix = bundle.variables.get(UNNAMED)
    if matrix is None or not matrix.columns or _rounds_integers(matrix, columns):
        report(file, [text for column in typos for text in column.notes])  # an op that needs numbers reads nothing
        return Bundle(variables, encoding=_encoding(file))
    data = matrix.source
    if len(matrix.columns) > 1 and UNNAMED in matrix.columns:
        data = with_notes(data, file, [Remark(f"{UNNAMED} is the whole table. Its column is {file.name}:{UNNAMED}.")])
    typed_columns = {key: variables[key] for key in matrix.columns}
    return bundle.with_variables({UNNAMED: matrix.replace(data=data, columns=typed_columns)})


def _rounds_integers(matrix: Variable, columns: Mapping[int, TextColumn]) -> bool:
    largest = max(column.largest_integer for column in columns.values() if column.key in matrix.columns)
    return is_float(matrix.spec.dtype) and largest > EXACT_IN_FLOAT


def _encoding(file: InputFile) -> Encoding:
    return Encoding("text", bool(compression(file)))


def is_text_table(file: InputFile) -> bool:
    """Whether it is text, but not JSON or markup, nor under another format's name, as a failed download is."""
    head, name = text_head(file), file.name.lower()
    misnamed = any(name.endswith(ending) for ending in extensions() if not re.match(r"\.[ct]sv", ending))
    return head is not None and not misnamed and not re.match(f"{_JSON}|{_MARKUP}|%PDF", head)
