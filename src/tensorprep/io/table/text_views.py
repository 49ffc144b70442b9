"""The other readings of a bare text file, such as `FILE:text`. Each is parsed when it is first asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import NoReturn, TypeAlias

import numpy as np

from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.tables import to_matrix
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.table.column import TextColumn
from tensorprep.io.table.dialect import SPACES, WHOLE_LINE
from tensorprep.io.table.header import is_usual_name
from tensorprep.io.table.text_columns import parse_columns
from tensorprep.io.table.text_table import Rewrite, TextTable
from tensorprep.model.bundle import UNNAMED, Bundle, Encoding
from tensorprep.model.dtypes import TEXT, DType, is_numeric, value_dtype
from tensorprep.model.errors import FileError
from tensorprep.model.lazy import LazyMapping
from tensorprep.model.table import ADJACENCY_LIST, AS_NUMBERS, AS_TYPED, ROWS, TableOptions
from tensorprep.model.variable import Variable

Views: TypeAlias = Mapping[str, Callable[[], Bundle]]
_Columns: TypeAlias = Mapping[int, TextColumn]

_INT64 = np.dtype(np.int64)


def table_views(table: TextTable, columns: _Columns, data: _Columns) -> Views:
    """Return the readings of a table, under the names that no column has. `data` lacks row numbers and padding."""
    padded = {position for position, column in data.items() if _is_padded(table, position, column)}
    readers: dict[str, Callable[[], Variable] | tuple[int, DType | None]] = {**_header_readers(table)}
    for position, column in columns.items():  # they may be very many, so each has only its position and dtype
        for name in (str(position), column.key):
            readers[name] = position, None
            readers[f"{AS_TYPED}/{name}"] = position, TEXT
            if position in padded:
                readers[f"{AS_NUMBERS}/{name}"] = position, _INT64
    readers[AS_TYPED] = partial(_read_as_typed, table, data)
    if padded:
        readers[AS_NUMBERS] = partial(_read_matrix, table, data, dict.fromkeys(padded, _INT64))
    keys = {column.key for column in data.values()}
    for name in {"", *keys} ^ {UNNAMED}:  # FILE:x is the column of that name, if there is one, and otherwise the matrix
        readers.pop(name, None)

    def make_view(name: str) -> Callable[[], Bundle]:
        read = readers[name]
        if isinstance(read, tuple):
            position, dtype = read
            read = partial(_read_column, table, position, columns[position], dtype)
        return partial(_to_bundle, name, cache(read))

    return _with_adjacency_list(table.file, LazyMapping(readers, make_view))


def refusing_views(table: TextTable, error: FileError) -> Views:
    """Return the names that a table would have, for a file that is none, so that each gives the reason."""

    def refuse() -> NoReturn:
        raise FileError(error.detail)

    views: dict[str, Callable[[], Bundle]] = dict.fromkeys(
        [AS_TYPED, *table.keys, *map(str, range(table.width))], refuse
    )
    views |= {name: partial(_to_bundle, name, cache(read)) for name, read in _header_readers(table).items()}
    return _with_adjacency_list(table.file, views)


def _header_readers(table: TextTable) -> dict[str, Callable[[], Variable]]:
    """To ask for a column by its first cell is to call that a header, unless the cell could be a position."""
    cells = table.layout.sample[0] if table.layout.possible_header else []
    keys = set(table.keys)
    return {
        name: partial(_read_below_header, table.file, position)
        for position, name in enumerate(cells)
        if name and name not in keys
    }


def _to_bundle(key: str, read: Callable[[], Variable]) -> Bundle:
    return Bundle({key: read()}, encoding=Encoding("text"))


def _is_padded(table: TextTable, position: int, column: TextColumn) -> bool:
    """Whether the column is text only because its integers have leading zeros."""
    return column.failure is not None and all(row[position].isdecimal() for row in table.layout.sample)


def _read_column(table: TextTable, position: int, column: TextColumn, dtype: DType | None) -> Variable:
    if dtype is not None:
        column = _retyped(table, {position: column}, {position: dtype})[position]
    return column.to_variable(table.file, table.notes)


def _retyped(table: TextTable, columns: _Columns, dtypes: Mapping[int, DType]) -> _Columns:
    """Return the columns with some in these dtypes. Those that have another are parsed again."""
    others = {position: dtype for position, dtype in dtypes.items() if columns[position].values.spec.dtype != dtype}
    as_asked = {position: columns[position]._replace(notes=[]) for position in dtypes}
    parsed = parse_columns(table, others, as_matrix=len(columns) > 1) if others else {}
    return {**columns, **as_asked, **parsed}


def _read_matrix(table: TextTable, columns: _Columns, dtypes: Mapping[int, DType]) -> Variable:
    retyped = _retyped(table, columns, dtypes)
    variables = {str(position): each.to_variable(table.file, table.notes) for position, each in retyped.items()}
    matrix = to_matrix(Bundle(variables), header=False).variables.get(UNNAMED)
    if matrix is None:
        raise FileError("its columns are not all numbers.", hint=f"Name one, as in {table.file.name}:0.")
    return Variable(matrix.data, (ROWS,))


def _read_as_typed(table: TextTable, columns: _Columns) -> Variable:
    """Return the cells as typed. Spaces may be part of a name, and a first line that may be a name is one."""
    dialect, first = table.layout.dialect, columns[min(columns)].values.spec
    header = [name for name in table.names if name and not is_usual_name(name)] if dialect.has_header else []
    has_names = any(table.names) and (not header or any(dialect.holds_values))
    has_spaces = dialect.delimiter == SPACES and not has_names and not is_numeric(value_dtype(first.dtype))
    if has_spaces or (header and dialect.width == 1):
        lines = TextTable(table.file, TableOptions(delimiter=WHOLE_LINE, header=False), bare=True)
        return parse_columns(lines, {0: TEXT})[0].to_variable(table.file, lines.notes)
    if header and first.shape == (0,):  # names on one line
        table = TextTable(table.file, TableOptions(header=False), bare=True)
        return _read_as_typed(table, parse_columns(table, dict.fromkeys(range(table.width))))
    cells = _read_matrix(table, columns, dict.fromkeys(columns, TEXT))
    return Variable(reshape(cells.source, (len(columns),))) if first.shape == (1,) else cells


def _read_below_header(file: InputFile, position: int) -> Variable:
    table = TextTable(file, TableOptions(header=True), bare=False)
    return parse_columns(table, {position: None})[position].to_variable(file, table.notes)


def _with_adjacency_list(file: InputFile, views: Views) -> Views:
    """Return the views, and the reading of a file whose lines each hold a node and its neighbours."""

    def read() -> Bundle:
        edges = _read_rewritten(file, _to_edges)
        (nodes, *_) = _read_rewritten(file, _to_first_words)
        return Bundle({"source": edges[0], "target": edges[-1], "nodes": nodes.replace(dims=(), standalone=True)})

    return LazyMapping(
        dict.fromkeys([*views, ADJACENCY_LIST]), lambda name: cache(read) if name == ADJACENCY_LIST else views[name]
    )


def _read_rewritten(file: InputFile, rewrite: Rewrite) -> list[Variable]:
    table = TextTable(file, TableOptions(header=False, delimiter="\t"), bare=True, rewrite=rewrite)
    columns = parse_columns(table, dict.fromkeys(range(table.width)))
    return [column.to_variable(file, table.notes) for column in columns.values()]


def _split_words(data: bytes) -> Iterator[list[bytes]]:
    lines = data.replace(b",", b" ").splitlines()
    return (words for line in lines if (words := line.partition(b" #")[0].split()) and words[0][:1] not in b"#%")


def _to_edges(data: bytes) -> bytes:
    rows = (words for words in _split_words(data) if len(words) > 1)
    return b"".join(b"%s\t%s\n" % (node, (b"\n%s\t" % node).join(neighbours)) for node, *neighbours in rows)


def _to_first_words(data: bytes) -> bytes:
    return b"".join(words[0] + b"\n" for words in _split_words(data))
