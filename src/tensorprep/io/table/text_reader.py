"""A text table as a bundle: an array for each column, or the one matrix `x` with the columns as hidden members."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NoReturn

import numpy as np

from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.zip import zip_blocks
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import Deferred, Streamed
from tensorprep.io.registry import extensions
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.table.dialect import SPACES, WHOLE_LINE, counts_rows
from tensorprep.io.table.text_table import TextTable
from tensorprep.io.text.stream import compression, text_head
from tensorprep.model.bundle import UNNAMED, Bundle, Encoding
from tensorprep.model.dtypes import EXACT_IN_FLOAT, TEXT, DType, format_dtype, is_float, is_numeric, is_signed
from tensorprep.model.errors import FileError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import (
    ADJACENCY_LIST,
    AS_NUMBERS,
    AS_TYPED,
    ROWS,
    TableOptions,
    find_column,
    find_edge_columns,
)
from tensorprep.model.tensors import Block, Dense
from tensorprep.model.variable import Opaque

_UNKNOWN = Spec("dense", (None,), TEXT)
_ROW_NUMBERS = "the first column has no name, so it is taken for row numbers and left out."
# Neither takes in the tokens with which vocabularies begin, such as [PAD] and <s>.
_JSON = r'\{\s*["}]|\[\s*(?:[\[{"\]]|-?[0-9.]+\s*[,\]])'
_MARKUP = r"(?i:<[?!]|<html|<svg|<(\w+)[^>]*>.*</\1>)"


def read_columns(file: InputFile, options: TableOptions) -> Bundle:
    """Return an array for each column that the options ask for."""
    table = TextTable(file, options, header_by_default=True)
    types = {find_column(name, table.keys): dtype for name, dtype in options.types}
    positions = [find_column(name, table.keys) for name in options.columns or ()] or range(table.width)
    columns = table.read_columns({position: types.get(position) for position in positions})
    arrays: dict[str, Source] = {}
    for position, column in columns.items():
        source = column.finish()
        if column.error:
            raise FileError(f"in the column '{column.key}', {column.error}.")
        if options.columns is None and table.is_padding(position, column):
            continue
        if options.columns is None and _is_unnamed_first(table, position) and counts_rows(table.layout.sample):
            table.notes.append(_ROW_NUMBERS)
            continue
        arrays[column.key] = source
        table.notes += column.notes
    if options.header is None and not any(table.names) and table.width > 1:
        table.notes.append("it seems to have no header, so columns are keyed by position. If it has, add --header yes.")
    _report(file, table.notes)
    return Bundle(arrays, axes=dict.fromkeys(arrays, (ROWS,)), encoding=_conventions(table))


def read_matrix(file: InputFile) -> Bundle:
    """Return the matrix `x`. A file that is no table may still be read as an adjacency list."""
    table = TextTable(file, TableOptions(), header_by_default=False)
    try:
        bundle = _Matrix(table).bundle()
    except FileError as error:
        refusal = Member(Deferred(_UNKNOWN, partial(_refuse, error.detail)))
        names = [AS_TYPED, *table.keys, *map(str, range(table.width))]
        bundle = Bundle(
            opaque={UNNAMED: Opaque(error.detail.removesuffix("."), damaged=True)},
            members=dict.fromkeys(names, refusal),
            encoding=_conventions(table),
        )
    return bundle.replace(members={**bundle.members, **_adjacency_list_members(file)})


class _Matrix:
    def __init__(self, table: TextTable) -> None:
        self._table, self._file = table, table.file
        self._columns = table.read_columns(dict.fromkeys(range(table.width)))
        self._sources = [column.finish() for column in self._columns.values()]
        self._length = self._columns[0].length
        self._numbered = _is_unnamed_first(table, 0) and is_signed(self._sources[0].spec.dtype)
        self._positions = [
            position
            for position, column in self._columns.items()
            if not table.is_padding(position, column) and (position or not self._numbered)
        ]

    def bundle(self) -> Bundle:
        table = self._table
        dtypes = {
            table.keys[position]: format_dtype(self._sources[position].spec.dtype) for position in self._positions
        }
        bundle = Bundle(members=self._members(), encoding=_conventions(table, dtypes))
        if problem := self._find_problem():
            hint = f"To read each column in its own type, use from-table; for text, {self._file.name}:{AS_TYPED}"
            return bundle.replace(opaque={UNNAMED: Opaque(f"{problem}. {hint}", damaged=True)})
        matrix = self._stack([self._sources[position] for position in self._positions])

        def blocks() -> Iterator[Block]:
            self._report(self._matrix_notes(matrix.spec), self._positions)
            return matrix.blocks()

        return bundle.replace(arrays={UNNAMED: Streamed(matrix.spec, blocks)})

    def _find_problem(self) -> str | None:
        """Return why the columns cannot be one array."""
        columns = [self._columns[position] for position in self._positions]
        for column in columns:
            if column.error or (column.misfit and not column.misfit[1]):
                return column.error or (column.misfit and column.misfit[0])
        dtype = _common_dtype([self._sources[position] for position in self._positions])
        largest = max(column.largest_integer for column in columns)
        if is_float(dtype) and largest > EXACT_IN_FLOAT:
            return f"the integer {largest} would be rounded to fit beside the other columns"
        return None

    def _stack(self, sources: Sequence[Source]) -> Source:
        """Return the columns side by side, or as typed if one of them is not numbers."""
        if len(sources) == 1:
            return sources[0]
        dtype, shape = _common_dtype(sources), (self._length, len(sources))
        if dtype == TEXT:
            spec = Spec("dense", shape, TEXT, nullable=any(self._columns[each].missing for each in self._positions))
            return Deferred(spec, lambda: _side_by_side(self._reread(self._positions, TEXT), TEXT))
        return _side_by_side(sources, dtype)

    def _matrix_notes(self, spec: Spec) -> Iterator[str]:
        table, specs = self._table, [self._sources[position].spec for position in self._positions]
        if table.layout.possible_header and self._length > 1 and spec.rank > 1:
            yield f"line {table.layout.first_row} is taken as data. If it is a header, use from-table."
        if self._numbered:
            yield _ROW_NUMBERS
        if spec.rank > 1 and (any(table.names) or len({each.dtype for each in specs}) > 1):
            yield (
                f"its columns are read as one matrix of {format_dtype(spec.dtype)}. "
                "from-table keeps their names and types."
            )
        keys = [table.keys[position] for position in self._positions]
        if (edges := find_edge_columns(keys)) and keys.index(edges.target) < keys.index(edges.source):
            yield "its columns stay in their order, with the target first, so as edges they point backwards."
        if spec.rank > 1 and UNNAMED in table.names:
            position = table.names.index(UNNAMED)
            yield f"{UNNAMED} is the whole table. Its column of that name is {self._file.name}:{position}."

    def _members(self) -> dict[str, Member]:
        table = self._table

        def view(spec: Spec, build: Callable[..., Source], *arguments: object) -> Member:
            return Member(Deferred(spec, partial(build, *arguments)), UNNAMED, Relation.VIEW)

        text = Spec("dense", (self._length,), TEXT)
        members: dict[str, Member] = {}
        padded = [position for position in self._positions if self._is_padded(position)]
        for name, position in [
            *((str(each), each) for each in self._columns),
            *zip(table.keys, self._columns, strict=True),
        ]:
            members.setdefault(name, view(self._sources[position].spec, self._column, position))
            members.setdefault(f"{AS_TYPED}/{name}", view(text, self._column_as, position, TEXT))
            if position in padded:
                numbers = partial(self._column_as, position, np.dtype(np.int64))
                members.setdefault(f"{AS_NUMBERS}/{name}", Member(Deferred(_UNKNOWN, numbers), UNNAMED))
        members.setdefault(AS_TYPED, Member(Deferred(_UNKNOWN, self._as_names), UNNAMED))
        if padded:
            members.setdefault(AS_NUMBERS, Member(Deferred(_UNKNOWN, self._as_numbers), UNNAMED))
        if table.layout.possible_header:  # to ask for a column by its first cell is to call that a header
            headed = cache(partial(read_columns, self._file, TableOptions(header=True)))
            for name in filter(None, table.layout.sample[0]):
                below = partial(lambda name: headed().find(name), name)
                members.setdefault(name, Member(Deferred(_UNKNOWN, below), UNNAMED))
        return members

    def _is_padded(self, position: int) -> bool:
        """Whether the column is text only because its integers have leading zeros."""
        sample = [row[position] for row in self._table.layout.sample]
        return self._columns[position].misfit is not None and all(map(str.isdecimal, sample))

    def _column(self, position: int) -> Source:
        if error := self._columns[position].error:
            _refuse(error + ".")
        self._report([], [position])
        return self._sources[position]

    def _column_as(self, position: int, dtype: DType) -> Source:
        self._report([], [])
        return self._reread([position], dtype)[0]

    def _reread(self, positions: Sequence[int], dtype: DType) -> list[Source]:
        """Return these columns in this dtype. Those that have another are parsed again."""
        others = [position for position in positions if self._sources[position].spec.dtype != dtype]
        columns = dict(self._columns)
        if others:
            columns |= self._table.read_columns(dict.fromkeys(others, dtype), as_matrix=len(positions) > 1)
        for position in positions:
            if error := columns[position].error:
                _refuse(f"{self._file.name}: {error}.")
        return [columns[each].finish() if each in others else self._sources[each] for each in positions]

    def _as_numbers(self) -> Source:
        sources = [
            self._column_as(each, np.dtype(np.int64)) if self._is_padded(each) else self._sources[each]
            for each in self._positions
        ]
        return self._stack(sources)

    def _as_names(self) -> Source:
        """Return the cells as typed. Spaces may be part of a name, and a first line that may be a name is one."""
        layout, specs = self._table.layout, [source.spec for source in self._sources]
        has_spaces = layout.dialect.delimiter == SPACES and not any(self._table.names) and not specs[0].numeric
        if has_spaces or (layout.dialect.holds_values == (True,) and layout.notes):
            options = TableOptions(delimiter=WHOLE_LINE, header=False, types=(("0", TEXT),))
            return next(iter(read_columns(self._file, options).arrays.values()))
        self._report([], [])
        typed = _side_by_side(self._reread(self._positions, TEXT), TEXT)
        return reshape(typed, (len(self._positions),)) if self._length == 1 else typed

    def _report(self, notes: Iterable[str], positions: Sequence[int]) -> None:
        """What was assumed is said when something is read, as it depends on what that is."""
        if not self._length and not any(self._table.names):
            notes = ["there are only blank lines and comments, so the list is empty."]
        own = [text for position in positions for text in self._columns[position].notes]
        _report(self._file, [*self._table.notes, *notes, *own])


def _side_by_side(sources: Sequence[Source], dtype: DType) -> Source:
    if len(sources) == 1:
        return sources[0]

    def blocks() -> Iterator[Block]:
        for columns in zip_blocks(sources):
            yield Dense(np.stack([column.data for column in columns], axis=1, dtype=dtype))

    nullable = any(source.spec.nullable for source in sources)
    return Streamed(Spec("dense", (sources[0].shape[0], len(sources)), dtype, nullable=nullable), blocks)


def _common_dtype(sources: Sequence[Source]) -> DType:
    dtypes = {source.spec.dtype for source in sources}
    return np.result_type(*dtypes) if all(map(is_numeric, dtypes)) else TEXT


def _is_unnamed_first(table: TextTable, position: int) -> bool:
    """Whether it is the column in which pandas and R write row names."""
    return position == 0 and not table.names[0] and any(table.names)


def _conventions(table: TextTable, dtypes: Mapping[str, str] = {}) -> Encoding:
    details: dict[str, object] = {"columns": table.names if any(table.names) else [], "column_dtypes": dtypes}
    details["possible_header"] = table.layout.sample[0] if table.layout.possible_header else []
    return Encoding("text", bool(compression(table.file)), details)


def _report(file: InputFile, notes: Iterable[str]) -> None:
    for text in notes:
        note(f"{file.name}: {text}")


def _refuse(message: str) -> NoReturn:
    raise FileError(message)


def _adjacency_list_members(file: InputFile) -> dict[str, Member]:
    """Return the edges and nodes of a file whose lines each hold a node and its neighbours, still to be parsed."""

    @cache
    def parse(rewrite: Callable[[bytes], bytes]) -> list[Source]:
        table = TextTable(file, TableOptions(header=False, delimiter="\t"), header_by_default=False, rewrite=rewrite)
        columns = table.read_columns(dict.fromkeys(range(table.width))).values()
        if errors := [column.error for column in columns if column.error]:
            _refuse(f"{errors[0]}.")
        sources = [column.finish() for column in columns]
        _report(file, [*table.notes, *(text for column in columns for text in column.notes)])
        return sources

    builders = {
        "source": lambda: parse(_to_edges)[0],
        "target": lambda: parse(_to_edges)[-1],
        "nodes": lambda: parse(_to_first_words)[0],
    }
    return {f"{ADJACENCY_LIST}/{name}": Member(Deferred(_UNKNOWN, build), UNNAMED) for name, build in builders.items()}


def _split_words(data: bytes) -> Iterator[list[bytes]]:
    lines = data.replace(b",", b" ").splitlines()
    return (words for line in lines if (words := line.partition(b" #")[0].split()) and words[0][:1] not in b"#%")


def _to_edges(data: bytes) -> bytes:
    rows = (words for words in _split_words(data) if len(words) > 1)
    return b"".join(b"%s\t%s\n" % (node, (b"\n%s\t" % node).join(neighbours)) for node, *neighbours in rows)


def _to_first_words(data: bytes) -> bytes:
    return b"".join(words[0] + b"\n" for words in _split_words(data))


def is_text_table(file: InputFile) -> bool:
    """Whether it is text, but not JSON or markup, nor under another format's name, as a failed download is."""
    head, name = text_head(file), file.name.lower()
    misnamed = any(name.endswith(ending) for ending in extensions() if not re.match(r"\.[ct]sv", ending))
    return head is not None and not misnamed and not re.match(f"{_JSON}|{_MARKUP}|%PDF", head)
