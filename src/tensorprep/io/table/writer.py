"""What the table writers share: which columns a bundle makes, and their cells in batches of a fixed size."""

from __future__ import annotations

import math
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorprep.backend import blocks
from tensorprep.backend.arrays import to_host
from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.executors.entries import to_coo
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import host_blocks
from tensorprep.engine.sources.cache import cache_unless_random_access
from tensorprep.engine.sources.text import Utf8Column
from tensorprep.io.anndata.places import TABLE_ATTRIBUTES, declared_columns
from tensorprep.io.table.arrow import Cells, from_numpy, from_utf8, with_nulls
from tensorprep.io.writing import note_dropped
from tensorprep.model.attributes import without_keys
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import (
    DType,
    format_dtype,
    is_bool,
    is_integer,
    is_real,
    is_str_or_bytes,
    is_temporal,
    is_timedelta,
)
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.source import Field, Source, all_as
from tensorprep.model.spec import Spec
from tensorprep.model.table import ROWS
from tensorprep.model.tensors import Array, Block, Compressed, Coo
from tensorprep.model.text import to_text
from tensorprep.model.wording import format_list, format_shape

_BATCH_BYTES = 2 << 20
_FIRST_BATCH_ROWS = 64
_MAX_STREAMS = 16
"""Each column that is streamed holds a block and its reader's buffers, so more than these go through the spool."""
_PICK = "Pick the arrays of one table with keep, or as FILE:KEY."
_ARROW_UNITS = {"Y": "D", "M": "D", "W": "D", "h": "s", "m": "s"} | {
    unit: unit for unit in ("D", "s", "ms", "us", "ns")
}


class Column(NamedTuple):
    name: str
    source: Source
    mask: Source | None = None
    """Where the values are missing, as AnnData stores that for integers and booleans."""


class Batch(NamedTuple):
    rows: int
    columns: list[Cells]
    """The cells of each column, flattened."""


class _BatchSize:
    """The rows that every column gives for the next batch. Only the last batch can tell how long text is."""

    def __init__(self, row_bytes: int) -> None:
        self.rows = max(1, min(_FIRST_BATCH_ROWS, _BATCH_BYTES // row_bytes))

    def adapt(self, rows: int, nbytes: int) -> None:
        self.rows = max(1, min(4 * rows, rows * _BATCH_BYTES // nbytes))


class OutputTable:
    """The columns that a bundle makes. Making one reads nothing, and refuses a bundle that is not a table."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        sparse = [key for key, source in bundle.arrays.items() if source.spec.sparse]
        self._edges = next(iter(sparse or [key for key in bundle.arrays if _is_edge_index(bundle, key)]), None)
        """The key of the array whose entries, or whose columns, are the rows."""
        self._require_one_row_axis()
        self._columns = _list_columns(bundle, [key for key in bundle.arrays if key != self._edges])
        self.specs = self._list_specs()
        """Of each column, by name. Only the shape of a row counts."""
        for name, spec in self.specs.items():
            _require_writable(name, spec.dtype)
        self._row_bytes = max(1, sum(map(_estimate_row_bytes, self.specs.values())))

    def _require_one_row_axis(self) -> None:
        bundle = self._bundle
        if not bundle.arrays:
            raise UsageError("there is no array to write as a table.")
        axes = {key: self._find_row_axis(key) for key in bundle.arrays}
        labels = {label for label, _ in axes.values() if label}
        if len(labels) > 1 or len({length for _, length in axes.values() if length is not None}) > 1:
            raise UsageError(f"a table's columns share their rows, and these do not: {bundle.describe()}.", hint=_PICK)

    def _find_row_axis(self, key: str) -> tuple[str | None, int | None]:
        """Return the label and the length of what becomes the rows."""
        bundle, spec = self._bundle, self._bundle.arrays[key].spec
        if not spec.rank:
            raise UsageError(f"'{key}' is a scalar, which a table cannot hold.", hint=_PICK)
        if not spec.sparse:
            axis = int(key == self._edges)
            return bundle.label(key, axis), spec.shape[axis]
        label = bundle.entry_axes.get(key)
        if others := [
            other for other in bundle.arrays if other != key and not (label and bundle.label(other) == label)
        ]:
            raise UsageError(
                f"'{key}' is sparse, so the rows are its entries, which {bundle.describe(others)} do not share.",
                hint=_PICK,
            )
        return label, spec.nnz

    def _list_specs(self) -> dict[str, Spec]:
        named = [(column.name, column.source.spec) for column in self._columns]
        if self._edges is not None:
            named = [*_list_edge_specs(self._bundle.arrays[self._edges].spec), *named]
        require_distinct(name for name, _ in named)
        return dict(named)

    def note_losses(self) -> None:
        bundle = self._bundle
        attrs = {path: without_keys(each, TABLE_ATTRIBUTES) for path, each in bundle.attrs.items()}
        note_dropped(bundle.replace(attrs=attrs))
        if self._edges is not None and (spec := bundle.arrays[self._edges].spec).sparse:
            names = format_list(name for name, _ in _list_edge_specs(spec))
            note(f"each entry is a row of {names}, counted from 0. The shape, {format_shape(spec.shape)}, is not kept.")

    def read_batches(self) -> Iterator[Batch]:
        """Yield the rows in batches whose sizes depend only on the values, so that the file's bytes do too."""
        size = _BatchSize(self._row_bytes)
        spooled = len(self._columns) > _MAX_STREAMS
        streams = [_read_column(column, size, spooled) for column in self._columns]
        if self._edges is not None:
            streams.insert(0, _read_edges(self._bundle.arrays[self._edges], size))
        for parts in zip(*streams, strict=True):
            batch = Batch(parts[0].rows, [cells for part in parts for cells in part.columns])
            size.adapt(batch.rows, self.count_bytes(batch))
            yield batch

    def count_bytes(self, batch: Batch) -> int:
        """Return about the memory that writing a batch takes. Narrow values count as 8 bytes."""
        return max(sum(cells.nbytes for cells in batch.columns), batch.rows * self._row_bytes)


def check_table(bundle: Bundle) -> None:
    OutputTable(bundle)


def require_distinct(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"two columns would be called '{repeated[0]}'.", hint="Give an array another key with rename.")


def _is_edge_index(bundle: Bundle, key: str) -> bool:
    """Whether it is 2 x E ids, by its name or by what its axes run over."""
    spec = bundle.arrays[key].spec
    if spec.rank != 2 or spec.shape[0] != 2 or not is_integer(spec.dtype) or bundle.label(key) == ROWS:
        return False
    by_axes = not bundle.label(key) and (bundle.label(key, 1) or (key in bundle.id_axes and spec.shape[1] != 2))
    return key.endswith(("edge_index", "edge_label_index")) or bool(by_axes)


def _list_edge_specs(spec: Spec) -> list[tuple[str, Spec]]:
    values, indices = Spec("dense", (None,), spec.dtype), Spec("dense", (None,), np.dtype(np.int64))
    if not spec.sparse:
        return [("source", values), ("target", values)]
    if spec.rank != 2:
        return [*((f"index_{axis}", indices) for axis in range(spec.rank)), ("value", values)]
    names = ("source", "target", "weight") if spec.shape[0] == spec.shape[1] else ("row", "column", "value")
    return list(zip(names, (indices, indices, values), strict=True))


def _list_columns(bundle: Bundle, keys: Sequence[str]) -> list[Column]:
    """Return the arrays without their common group's name: a data frame's in its order, and otherwise names first."""
    columns = {column.name: column for column in _pair_masks(bundle, keys)}
    group = posixpath.commonpath([posixpath.dirname(key).lstrip("/") for key in columns] or [""])
    declared = [posixpath.join(group, name) for name in declared_columns(bundle.attrs.get(group, {}))]
    result: list[Column] = []
    for key in dict.fromkeys([*declared, *bundle.names.values(), *columns]):
        if column := columns.get(key):
            name = key.removeprefix(group).lstrip("/")
            if name == "_index" and group:
                name = f"{posixpath.basename(group)}_names"
            result += _split_records(column._replace(name=name))
    return result


def _pair_masks(bundle: Bundle, keys: Sequence[str]) -> Iterator[Column]:
    """Yield a column for each key, but one for the `values` and `mask` of AnnData's nullable arrays."""
    for key in keys:
        group, name = posixpath.split(key)
        values, mask = bundle.arrays.get(f"{group}/values"), bundle.arrays.get(f"{group}/mask")
        is_pair = values and mask and is_bool(mask.spec.dtype) and values.spec.rank == mask.spec.rank == 1
        if not is_pair or name not in ("values", "mask"):
            yield Column(key, bundle.arrays[key])
        elif name == "values":
            yield Column(group, bundle.arrays[key], mask)


def _split_records(column: Column) -> Iterator[Column]:
    fields = column.source.spec.dtype.names
    if not fields:
        yield column
    for field in fields or ():
        name = field if column.name == UNNAMED else f"{column.name}/{field}"
        yield from _split_records(Column(name, Field(column.source, field)))


def _require_writable(name: str, dtype: DType) -> None:
    if is_temporal(dtype):
        unit = np.datetime_data(dtype)[0]
        writable = unit in _ARROW_UNITS and not (is_timedelta(dtype) and unit in "YM")
    else:
        writable = is_str_or_bytes(dtype) or (is_real(dtype) and dtype.itemsize <= 8)
    if not writable:
        raise UsageError(f"a table cannot hold '{name}', which is {format_dtype(dtype)}.", hint="Write .npz instead.")


def _estimate_row_bytes(spec: Spec) -> int:
    value_bytes = max(8, spec.itemsize)
    return math.prod(size or 0 for size in spec.shape[1:]) * value_bytes


def _read_edges(source: Source, size: _BatchSize) -> Iterator[Batch]:
    if source.spec.sparse:
        for block in all_as(Coo, _cut_batches(host_blocks(to_coo(source)), size)):
            coords = (from_numpy(coord.astype(np.int64)) for coord in block.coords)
            yield Batch(len(block.data), [*coords, to_cells(block.data)])
    elif source.shape[1]:
        ends = (reshape(select(source, range(end, end + 1)), source.shape[1:]) for end in range(2))
        for pair in zip(*(_cut_batches(host_blocks(each), size) for each in ends), strict=True):
            yield Batch(len(pair[0].data), [to_cells(block.data) for block in pair])


def _read_column(column: Column, size: _BatchSize, spooled: bool) -> Iterator[Batch]:
    masks = _read_blocks(column.mask, size, spooled) if column.mask else None
    for block in _read_blocks(column.source, size, spooled):
        with error_context(f"'{column.name}'"):
            if isinstance(block, Compressed):
                cells = _to_strings(Utf8(block.indptr, block.data))
            else:
                cells = to_cells(block.data)
        yield Batch(blocks.length(block), [with_nulls(cells, next(masks).data) if masks else cells])


def _read_blocks(source: Source, size: _BatchSize, spooled: bool) -> Iterator[Block]:
    """Yield host blocks of the current size. Those of a `Utf8Column` are its rows of bytes."""
    if isinstance(source, Utf8Column):
        source = source.byte_rows
    if not spooled:
        yield from _cut_batches(host_blocks(source), size)
        return
    source, remaining = cache_unless_random_access(source), range(source.shape[0])
    while remaining:
        positions, remaining = remaining[: size.rows], remaining[size.rows :]
        yield blocks.join(list(source.blocks_at(positions))).map_arrays(to_host)


def _cut_batches(stream: Iterable[Block], size: _BatchSize) -> Iterator[Block]:
    """Yield the same rows in blocks of exactly the current size, but for the last."""
    waiting: list[Block] = []
    room = size.rows
    for block in stream:
        start, length = 0, blocks.length(block)
        while start < length:
            stop = min(start + room, length)
            waiting.append(blocks.cut(block, start, stop))
            room, start = room - (stop - start), stop
            if not room:
                yield blocks.join(waiting)
                waiting, room = [], size.rows
    if waiting:
        yield blocks.join(waiting)


def to_cells(values: Array) -> Cells:
    """Return the values, flattened, in Arrow's nearest type. NaT and missing text are null."""
    values = values.ravel()
    if is_str_or_bytes(values.dtype):
        return _to_strings(Utf8.from_text(to_text(values)))
    if not is_temporal(values.dtype):
        return from_numpy(values)
    unit = _ARROW_UNITS[np.datetime_data(values.dtype)[0]]
    if unit != "D" or is_timedelta(values.dtype):
        return with_nulls(
            from_numpy(values.astype(f"{values.dtype.char}8[{unit.replace('D', 's')}]")), np.isnat(values)
        )
    days = with_nulls(from_numpy(values.astype("datetime64[D]").view(np.int64)), np.isnat(values))
    try:
        return days.cast(pa.int32()).cast(pa.date32())
    except pa.ArrowInvalid:
        raise DataError("a date is too far from 1970 for a table.", hint="Write .npz instead.") from None


def _to_strings(text: Utf8) -> Cells:
    cells = from_utf8(text, nullable=True)
    try:
        cells.validate(full=True)
    except pa.ArrowInvalid:
        raise DataError("its text is not all UTF-8, as a table's must be.", hint="Write .npz or .h5 instead.") from None
    return cells
