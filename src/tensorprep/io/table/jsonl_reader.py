"""JSON Lines as a part of a table. Only all lines settle the types, so they are parsed at once, into the spool.

pyarrow parses chunks on all threads, with the types that are known so far. Python's parser takes a chunk that pyarrow
refuses: it learns the new types, names a bad line, and reads what pyarrow cannot, such as NaN.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from tensorprep.engine.runtime.context import ordered_map
from tensorprep.engine.runtime.spool import Spool
from tensorprep.io.registry import JSONL_NAME
from tensorprep.io.storage.input_file import InputFile, InputFolder
from tensorprep.io.table.arrow import ArrowType, Cells
from tensorprep.io.table.arrow_parts import Part, conform
from tensorprep.io.table.arrow_reader import read_columns, refuse_text_options
from tensorprep.io.table.arrow_types import Leaf, find_leaves
from tensorprep.io.table.jsonl_types import JsonField, MisfitError
from tensorprep.io.table.parquet_folders import list_parts
from tensorprep.io.text.stream import Lines, bad_line, compression, read_lines
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import FileError, error_context
from tensorprep.model.source import Access, ReadCost
from tensorprep.model.table import TableOptions
from tensorprep.model.tensors import Array
from tensorprep.model.text import ERRORS

_CHUNK_BYTES = 1 << 20
_THREADED_BYTES = 4 << 20
"""A chunk that a long line makes larger than this is parsed alone."""
_MEMORY_PER_BYTE = 24
"""Of a line, as Python's objects and as Arrow's cells."""
_MAX_CELLS = 1 << 21
"""In a chunk. Every object has a cell for each key that any other has."""
_BLANK = b" \t\n"
_FROM_JSON = "Write one object on each line, as jq -c '.[]' does with an array, and jq -c . with indented objects."


def read_jsonl(table: InputFile | InputFolder) -> Bundle:
    return read_jsonl_columns([table], TableOptions())


def read_jsonl_columns(tables: Sequence[InputFile | InputFolder], options: TableOptions) -> Bundle:
    """The files make one part, so that the types do not depend on how the lines are divided among them."""
    refuse_text_options(options._replace(encoding=None), "JSON Lines")
    files: list[InputFile] = []
    for table in tables:
        files += [table] if isinstance(table, InputFile) else map(table.open_member, list_parts(table))
    if len(files) == 1:
        _refuse_lone_object(files[0], options.encoding)
    parser = _Parser(needs_all=options.columns is None)
    for file in files:
        with error_context(file.name) if len(files) > 1 else nullcontext():
            parser.add_file(file, options.encoding)
    if not parser.root.children:
        raise FileError("no line has a key, so the table has no columns.")
    return read_columns(tables[0].name, [_JsonPart(files[0], parser)], options)


def _refuse_lone_object(file: InputFile, encoding: str | None) -> None:
    """Only its name says that it is a row. pandas, for one, writes a whole table as one object."""
    if not file.path or re.search(JSONL_NAME, file.name):
        return
    lines = (line for chunk in _read_chunks(file, encoding) for line in chunk.data.split(b"\n") if line.strip(_BLANK))
    if len(list(islice(lines, 2))) < 2:
        raise FileError(
            "this is one JSON object, and a table has one on each line.",
            hint="If it is a table of one row, call it NAME.jsonl.",
        )


def _read_chunks(file: InputFile, encoding: str | None) -> Iterator[Lines]:
    return read_lines(file, encoding, _CHUNK_BYTES, memory_per_byte=_MEMORY_PER_BYTE)


class _Chunk(NamedTuple):
    rows: int
    type: ArrowType
    """Of its records, as it was known when they were parsed."""
    columns: dict[str, Array]
    """Handles of serialized cells. A column that has only nulls has none."""


class _Parser:
    def __init__(self, *, needs_all: bool) -> None:
        """Unless it `needs_all` keys, one whose values fit no type is an error only if it is read."""
        self._needs_all = needs_all
        self.root, self.spool = JsonField(), Spool()
        self.chunks: list[_Chunk] = []
        self._type, self._width = pa.struct([]), 1

    def add_file(self, file: InputFile, encoding: str | None) -> None:
        for lines, records in ordered_map(self._parse_ahead, _read_chunks(file, encoding)):
            self._add(lines, records)

    def _parse_ahead(self, lines: Lines) -> tuple[Lines, Cells | None]:
        return lines, self._parse(lines) if len(lines.data) <= _THREADED_BYTES else None

    def _add(self, lines: Lines, records: Cells | None = None) -> None:
        if not self.chunks and lines.length > 1:  # usually, the first line has all there is to learn
            self._learn(_take_first(lines, 1))
        if records is None or records.type != self._type:
            records = self._parse(lines)
        if records is None or not self.root.confirm(records):
            objects = self._learn(lines)
            if self._is_too_wide(lines):
                del objects
                self._add(_take_first(lines, lines.length // 2))
                self._add(lines.after(lines.first + lines.length // 2 - 1))
                return
            # Python's objects come last, since converting them imports pandas.
            records = self._parse(lines) or pa.array(objects, self._type)
        if len(records):
            columns = {field.name: records.field(place) for place, field in enumerate(self._type)}
            stored = {name: self._store(cells) for name, cells in columns.items() if cells.null_count < len(cells)}
            self.chunks.append(_Chunk(len(records), self._type, stored))

    def _is_too_wide(self, lines: Lines) -> bool:
        may_be = len(lines.data) // 2 * self._width > _MAX_CELLS and lines.length > 1
        return may_be and lines.data.count(b"{") * self._width > _MAX_CELLS

    def _parse(self, lines: Lines) -> Cells | None:
        """Return the lines as structs, or None unless pyarrow finds an object of the known type on each."""
        type, rows = self._type, _count_objects(lines.data)
        if not rows or not type.num_fields or self._is_too_wide(lines):
            return None
        options = pyarrow.json.ParseOptions(explicit_schema=pa.schema(type), unexpected_field_behavior="error")
        try:
            whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines.data) + 1)
            table = pyarrow.json.read_json(pa.BufferReader(pa.py_buffer(lines.data)), whole, options)
            table.validate(full=True)
        except (pa.ArrowException, UnicodeError):
            return None
        return table.combine_chunks().to_batches()[0].to_struct_array() if len(table) == rows else None

    def _learn(self, lines: Lines) -> list[dict[str, Any]]:
        """Return the objects as Python reads them, and widen the type to hold them."""
        objects, problems = [], list[str]()
        for number, line in enumerate(bytes(lines.data).split(b"\n"), lines.first):
            if not line.strip(_BLANK):
                continue
            objects.append(_load_object(number, line))
            try:
                self.root.learn(objects[-1], number, problems)
            except MisfitError as error:
                raise FileError(f"line {number:,} {error}.") from None
            if problems and self._needs_all:
                raise FileError(f"{problems[0]}.", hint="Correct it, or read other keys with from-table --columns.")
        if (type := self.root.to_type(to_parse=True)) != self._type:
            self._type, self._width = type, sum(1 for _ in self.root.walk())
        return objects

    def _store(self, cells: Cells) -> Array:
        return self.spool.store(np.frombuffer(pa.RecordBatch.from_arrays([cells], [""]).serialize(), np.uint8))


def _take_first(lines: Lines, count: int) -> Lines:
    rest = lines.after(lines.first + count - 1)
    return Lines(lines.first, lines.data[: len(lines.data) - len(rest.data)], count)


def _count_objects(data: bytes | bytearray) -> int | None:
    """Return how many lines are in braces, or None unless the others are blank. pyarrow pays no heed to line ends."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    starts = np.append(0, ends[:-1] + 1)
    odd = (codes[starts] != ord("{")) | (codes[ends - 1] != ord("}"))
    spans = zip(starts[odd].tolist(), ends[odd].tolist(), strict=True)
    others = [line for start, end in spans if (line := data[start:end].strip(_BLANK))]
    if all(line.startswith(b"{") and line.endswith(b"}") for line in others):
        return int(np.count_nonzero(~odd)) + len(others)
    return None


def _to_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise MisfitError(f"has the key {key!r} twice.")
            seen.add(key)
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=_to_object)


def _load_object(number: int, line: bytes) -> dict[str, Any]:
    hint = ""
    try:
        if isinstance(value := _DECODER.decode(line.decode()), dict):
            return value
        problem, hint = "is not a JSON object.", _FROM_JSON
    except UnicodeDecodeError:
        problem, hint = "is not UTF-8.", "Name its encoding with from-table --encoding."
    except json.JSONDecodeError as error:
        problem = f"is not JSON: {error.msg.removesuffix(' at').lower()} at character {error.pos + 1:,}."
        hint = _FROM_JSON if number == 1 else "Correct it, or remove it."
    except MisfitError as error:
        problem = str(error)
    except (ValueError, RecursionError):
        problem = "has a number that is too long, or is nested too deep."
    refusal = bad_line(number, line[:1000].decode(errors=ERRORS), problem)
    refusal.hint = hint
    raise refusal


class _JsonPart(Part):
    format = "jsonl"
    cost = ReadCost(Access.SKIP, computes=False)

    def __init__(self, file: InputFile, parser: _Parser) -> None:
        super().__init__(file.name)
        self._spool, self._chunks = parser.spool, parser.chunks
        self.compressed, self.group_rows = bool(compression(file)), [chunk.rows for chunk in parser.chunks]
        self.leaves = find_leaves(pa.schema(parser.root.to_type(to_parse=False)))
        problems = {field.path: field.problem for field in parser.root.walk() if field.problem}
        paths = {key: (leaf.field.name, *leaf.path) for key, leaf in self.leaves.items()}
        self.unreadable = {key: problems[path] for key, path in paths.items() if path in problems}

    def read_cells(self, leaf: Leaf, group: int, rows: range, items: int) -> Iterator[Cells]:
        chunk, name = self._chunks[group], leaf.field.name
        cells = pa.nulls(chunk.rows)
        if name in chunk.columns:
            schema = pa.schema([chunk.type.field(name)])
            cells = pa.ipc.read_record_batch(pa.py_buffer(chunk.columns[name][:]), schema).column(0)
        yield conform(cells, leaf.field.type)

    def estimate_items(self, leaf: Leaf, group: int) -> int:
        return len(self._chunks[group].columns.get(leaf.field.name, ())) // 8
