"""A text table as a bundle: as `from-table` gives its columns, or as a bare file, with the matrix `x`."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from tensorprep.engine.sources.streams import with_offsets
from tensorprep.engine.tables import to_matrix
from tensorprep.io.registry import extensions
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.table.column import TextColumn
from tensorprep.io.table.reporting import Refused, report, with_notes
from tensorprep.io.table.text_table import TextTable
from tensorprep.io.table.text_views import adjacency_list_view, refusing_views, table_views
from tensorprep.io.text.stream import compression, text_head
from tensorprep.model.bundle import UNNAMED, Bundle, Encoding
from tensorprep.model.dtypes import EXACT_IN_FLOAT, is_float, is_signed
from tensorprep.model.errors import FileError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import ROWS, TableOptions, find_column, find_edge_columns
from tensorprep.model.variable import Opaque, Variable

# Neither takes in the tokens with which vocabularies begin, such as [PAD] and <s>.
_JSON = r'\{\s*["}]|\[\s*(?:[\[{"\]]|-?[0-9.]+\s*[,\]])'
_MARKUP = r"(?i:<[?!]|<html|<svg|<(\w+)[^>]*>.*</\1>)"


def read_columns(file: InputFile, options: TableOptions) -> Bundle:
    """Return an array for each column that the options ask for."""
    table = TextTable(file, options, header_by_default=True)
    types = {find_column(name, table.keys): np.dtype("M8") for name, _ in options.date_formats if name is not None}
    types |= {find_column(name, table.keys): dtype for name, dtype in options.types}
    positions = [find_column(name, table.keys) for name in options.columns or ()] or range(table.width)
    columns = table.read_columns({position: types.get(position) for position in positions})
    for column in columns.values():
        if column.error:
            raise FileError(f"in the column '{column.key}', {column.error}.")
    _require_dates(options, columns)
    if options.columns is None:
        columns = _without_filler(table, columns)
    notes = [*table.notes, *(text for column in columns.values() for text in column.notes)]
    if options.header is None and not any(table.names) and table.width > 1:
        notes.append("it seems to have no header, so columns are keyed by position. If it has, add --header yes.")
    report(file, notes)
    variables = {
        column.key: table.describe(position, Variable(column.values, (ROWS,))) for position, column in columns.items()
    }
    return Bundle(variables, encoding=_encoding(file))


def _require_dates(options: TableOptions, columns: Mapping[int, TextColumn]) -> None:
    """Refuse a format for all dates that has found none, unless they may be those of an empty column."""
    codes = dict(options.date_formats).get(None)
    if codes and not any(each.as_typed or each.gaps == each.values.shape[0] for each in columns.values()):
        raise FileError(f"no column holds dates in the format '{codes}'.", hint="To see why not, give NAME=FORMAT.")


def read_bare_file(file: InputFile) -> Bundle:
    """Return the columns, as the matrix `x` if they make one. A file that is no table still has its other readings."""
    table = TextTable(file, TableOptions(), header_by_default=False)
    try:
        columns = table.read_columns(dict.fromkeys(range(table.width)))
    except FileError as error:
        no_table = Bundle({UNNAMED: Opaque(error.detail.removesuffix("."), damaged=True)}, encoding=_encoding(file))
        return no_table.replace(views=refusing_views(table, error) | adjacency_list_view(file))
    data = _without_filler(table, columns)
    bundle = _derive_matrix(table, data)
    return bundle.replace(views=table_views(table, columns, data) | adjacency_list_view(file))


def _without_filler(table: TextTable, columns: Mapping[int, TextColumn]) -> dict[int, TextColumn]:
    """Return the columns without those that say nothing: row numbers, and the empty ones beside a spreadsheet."""
    kept = {position: column for position, column in columns.items() if not table.is_padding(position, column)}
    if table.names_rows(0) and _counts_rows(kept[0].values):
        table.notes.append("the first column has no name and only counts the rows, so it is left out.")
        del kept[0]
    return kept


def _counts_rows(column: Source) -> bool:
    """Return whether it is 0, 1, 2 or 1, 2, 3, and so on to its end."""
    if not is_signed(column.spec.dtype):
        return False
    bases: set[int] = set()
    for start, block in with_offsets(column.blocks()):
        differences = block.data - np.arange(start, start + len(block.data))
        bases |= {int(differences.min()), int(differences.max())}
    return bases <= {0} or bases == {1}


def _derive_matrix(table: TextTable, columns: Mapping[int, TextColumn]) -> Bundle:
    """Return the matrix that the columns make, or else the columns.

    Numbers with a typo count as numbers. Their matrix cannot be read, but its rows can move and its columns be named.
    """
    file, table_notes = table.file, _table_notes(table, columns[max(columns)])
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
    data = with_notes(matrix.source, file, _matrix_notes(table, matrix))
    typed_columns = {key: variables[key] for key in matrix.columns}
    return bundle.with_variables({UNNAMED: matrix.replace(data=data, columns=typed_columns)})


def _rounds_integers(matrix: Variable, columns: Mapping[int, TextColumn]) -> bool:
    largest = max(column.largest_integer for column in columns.values() if column.key in matrix.columns)
    return is_float(matrix.spec.dtype) and largest > EXACT_IN_FLOAT


def _table_notes(table: TextTable, any_column: TextColumn) -> list[str]:
    (length,) = any_column.values.shape
    if not length and not any(table.names):
        return [*table.notes, "there are only blank lines and comments, so the list is empty."]
    if table.layout.possible_header and length > 1 and table.width > 1:
        line = table.layout.first_row
        return [*table.notes, f"line {line} is taken as data. If it is a header, use from-table --header yes."]
    return table.notes


def _matrix_notes(table: TextTable, matrix: Variable) -> list[str]:
    notes, keys = [], list(matrix.columns)
    if len({column.spec.dtype for column in matrix.columns.values()}) > 1:
        notes.append("its columns are read as one matrix, in one dtype. from-table keeps their types.")
    if (edges := find_edge_columns(keys)) and keys.index(edges.target) < keys.index(edges.source):
        notes.append("its columns stay in their order, with the target first, so as edges they point backwards.")
    if len(keys) > 1 and UNNAMED in keys:
        position = table.keys.index(UNNAMED)
        notes.append(f"{UNNAMED} is the whole table. Its column of that name is {table.file.name}:{position}.")
    return notes


def _encoding(file: InputFile) -> Encoding:
    return Encoding("text", bool(compression(file)))


def is_text_table(file: InputFile) -> bool:
    """Whether it is text, but not JSON or markup, nor under another format's name, as a failed download is."""
    head, name = text_head(file), file.name.lower()
    misnamed = any(name.endswith(ending) for ending in extensions() if not re.match(r"\.[ct]sv", ending))
    return head is not None and not misnamed and not re.match(f"{_JSON}|{_MARKUP}|%PDF", head)
