"""One column across the parts of a table, as Arrow values of one type."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.runtime.context import budget, ordered_map
from tensorprep.engine.sources.streams import block_spans
from tensorprep.io.table.arrow import (
    VIEW_TYPES,
    ArrowField,
    ArrowType,
    Cells,
    compute,
    from_lists,
    from_utf8,
    is_list,
    list_offsets,
    null_mask,
    take,
    to_numpy,
    to_utf8,
    with_nulls,
)
from tensorprep.io.table.arrow_parts import Part
from tensorprep.io.table.arrow_types import Leaf, is_castable, plain_type, to_dtype
from tensorprep.model.dtypes import DType, common_dtype
from tensorprep.model.errors import DataError, FileError
from tensorprep.model.source import ReadCost
from tensorprep.model.spec import Categories, Shape
from tensorprep.model.wording import format_list, format_shape

_SCAN_VALUES = 1 << 18
_MAX_BATCH_ITEMS = 1 << 20
_MAX_TASK_ITEMS = 1 << 23
_MAX_CATEGORIES = 1 << 17
"""Categories are Python objects, so a dictionary of more is read as plain text, unless its order matters."""
_NANOSECOND_RANGE = 2**63 // 1000
"""The microseconds from 1970 that datetime64[ns] reaches."""

_ListLengths = list[set[int | None]]
"""For each level of lists, the least and greatest lengths that were seen, and None if a list was null."""


class ColumnChunk(NamedTuple):
    """The column's rows in one row group, or some of them."""

    part: Part
    group: int
    leaf: Leaf | None
    """None where the file does not store the column."""
    start: int
    """Its first row in the table."""
    rows: int
    skipped: int = 0
    """The rows of the group before it."""

    def cut(self, start: int, stop: int) -> ColumnChunk:
        """Return only these rows of the table."""
        return self._replace(start=start, rows=stop - start, skipped=self.skipped + start - self.start)

    def read(self, items: int) -> Iterator[Cells]:
        assert self.leaf
        return self.part.read_cells(self.leaf, self.group, range(self.skipped, self.skipped + self.rows), items)

    def read_extremes(self, type: ArrowType) -> tuple[float, float] | None:
        """Return the least and greatest values as they are stored, if they are numbers or times of this type."""
        if self.leaf is None or self.leaf.type != type:
            return None
        return self.part.read_extremes(self.leaf, self.group, raw=True)

    def count_nulls(self) -> int | None:
        assert self.leaf
        if pa.types.is_null(self.leaf.type):
            return self.rows
        return self.part.count_nulls(self.leaf, self.group)

    def estimate_items(self) -> int:
        items = self.part.estimate_items(self.leaf, self.group) if self.leaf else 0
        return max(self.rows, items * self.rows // self.part.group_rows[self.group])


def task_items() -> int:
    """Return the values that a thread may decode ahead: fewer than a row's, as many columns are read side by side."""
    return max(1, min(budget().row_items // 4, _MAX_TASK_ITEMS))


def batch_items() -> int:
    """Return the values to decode at a time."""
    return min(task_items(), _MAX_BATCH_ITEMS)


class ColumnCells:
    """Making one settles the type and the shape of a row. Data is read only for what metadata cannot tell."""

    def __init__(self, key: str, parts: Sequence[Part], *, as_text: bool = False) -> None:
        """With `as_text`, partitions stay as they are spelt, and no part's numbers pass through another's type."""
        self.key, self.parts, self._as_text = key, parts, as_text
        self.chunks: list[ColumnChunk] = []
        self.rows = 0
        for part in parts:
            if key in part.unreadable:
                raise FileError(part.unreadable[key])
            for group, rows in enumerate(part.group_rows):
                if rows:
                    self.chunks.append(ColumnChunk(part, group, part.leaves.get(key), self.rows, rows))
                    self.rows += rows
        self.leaves = [part.leaves[key] for part in parts if key in part.leaves]
        self.parts_without = [part.name for part in parts if not part.has_column(key)]
        self._stored = [chunk for chunk in self.chunks if chunk.leaf]
        self.type, self.depth = self._unify_types()
        self._require_one_tensor_shape()
        self._settle_int96_unit()
        self._counted: dict[int, int] = {}
        """The values in some chunks, by their first rows."""
        self.irregularity = ""
        """Why its lists make no matrix, if they do not."""
        self._sizes = self._find_list_sizes()

    @property
    def cost(self) -> ReadCost:
        return min((part.cost for part in self.parts), key=lambda cost: cost.access)

    @property
    def row_shape(self) -> Shape:
        shapes = {leaf.tensor_shape for leaf in self.leaves if leaf.sizes}
        return (len(shapes) == 1 and shapes.pop()) or self._sizes

    @property
    def has_variable_lists(self) -> bool:
        return any(None in leaf.sizes for leaf in self.leaves)

    @cached_property
    def field(self) -> ArrowField | None:
        """The column's field in a file that holds all the parts, if there is one."""
        fields = [leaf.field.with_name(self.leaves[0].field.name) for leaf in self.leaves]
        if len(self.leaves) < len(self.parts):
            fields = list(map(_allow_nulls, fields))
        if not fields or self._as_text:
            return None
        if self.depth or self.leaves[0].path or len({plain_type(leaf.type) for leaf in self.leaves}) == 1:
            with suppress(pa.ArrowException):
                return _unify_fields(fields)
        return None if self.depth or self.leaves[0].path else fields[0].with_type(self.type).with_nullable(True)

    def _unify_types(self) -> tuple[ArrowType, int]:
        """Return the type that holds every part's values, and the levels of lists around them."""
        found: dict[tuple[ArrowType, int], str] = {}
        for part in self.parts:
            if leaf := part.leaves.get(self.key):
                found.setdefault((plain_type(leaf.type), len(leaf.sizes)), part.name)
            elif part.has_column(self.key):
                found.setdefault((self._imply(part, range(0)).type, 0), part.name)
        depths = {depth for type, depth in found if depth or not pa.types.is_null(type)} or {0}
        if len(depths) == 1:
            if self._as_text and len(found) > 1 and all(_is_number_or_text(type) for type, _ in found):
                return pa.large_string(), depths.pop()
            with suppress(pa.ArrowException):
                return _find_common_type([type for type, _ in found]), depths.pop()
        kinds = (
            f"{'lists of ' * depth}{type} in {name}".replace("large_", "") for (type, depth), name in found.items()
        )
        raise FileError(f"its type differs between parts: {format_list(kinds, 4)}")

    def _require_one_tensor_shape(self) -> None:
        if len(shapes := {format_shape(leaf.tensor_shape) for leaf in self.leaves if leaf.tensor_shape}) > 1:
            raise FileError(f"the shape of its tensors differs between parts: {format_list(sorted(shapes), 4)}")

    def _settle_int96_unit(self) -> None:
        """INT96 times are read as nanoseconds only if all fit, since Arrow would let the others wrap around."""
        if not pa.types.is_timestamp(self.type):
            return
        old = [part for part in self.parts if self.key in part.leaves and part.has_int96(part.leaves[self.key])]
        if not old:
            return
        times = (strip_nesting(cells) for chunk in self._stored for cells in chunk.read(_SCAN_VALUES))
        microseconds = (each.cast(pa.timestamp("us"), safe=False).cast(pa.int64()) for each in times)
        if all((compute().max(compute().abs(each)).as_py() or 0) < _NANOSECOND_RANGE for each in microseconds):
            self.type = pa.timestamp("ns", self.type.tz)
            for part in old:
                self.leaves[0] = part.use_nanoseconds(self.key)

    def _find_list_sizes(self) -> Shape:
        """Return the one length of the lists at each level. No metadata proves it, so all are read until two differ."""
        declared = [leaf.sizes for leaf in self.leaves if leaf.sizes]
        lengths: _ListLengths = [{sizes[level] for sizes in declared} - {None} for level in range(self.depth)]
        if self.has_variable_lists:
            for found in ordered_map(self._scan_list_lengths, self._stored):
                lengths = [old | new for old, new in zip(lengths, found, strict=True)]
                if _describe_uneven(lengths):
                    break
        sizes = tuple(max(filter(None, level), default=0) for level in lengths)
        has_null_lists = self.parts_without or not self.rows or any(None in level for level in lengths)
        self.irregularity = _describe_uneven(lengths)
        if 0 in sizes and has_null_lists and not self.irregularity:
            self.irregularity = "lists that are empty or null"
        return () if self.irregularity else sizes

    def _scan_list_lengths(self, chunk: ColumnChunk) -> _ListLengths:
        lengths: _ListLengths = [set() for _ in range(self.depth)]
        for cells in chunk.read(min(_SCAN_VALUES, budget().block_items)):
            _add_list_lengths(cells, lengths)
            if _describe_uneven(lengths):
                break
        return lengths

    @cached_property
    def has_nulls(self) -> bool:
        """Whether a value is null. In a matrix, so are those of a null list."""
        unsure = []
        for chunk in self.chunks:
            nulls = chunk.count_nulls() if chunk.leaf else self._imply(chunk.part, range(1)).null_count
            if nulls and not self.irregularity:
                return 0 not in self._sizes
            if nulls != 0:
                unsure.append(chunk)
        return any(ordered_map(self._scan_for_nulls, unsure))

    def _scan_for_nulls(self, chunk: ColumnChunk) -> bool:
        """A footer does not tell an empty list from a null value. The values are counted on the way."""
        count = 0
        for values in map(self._values_of, self.read(chunk)):
            if values.null_count:
                return True
            count += len(values)
        self._counted[chunk.start] = count
        return False

    def count_elements(self) -> int | None:
        """Return how many values the lists hold, if that is on record or they have been read."""
        counts = [
            self._counted.get(chunk.start, chunk.part.count_elements(chunk.leaf, chunk.group))
            for chunk in self.chunks
            if chunk.leaf
        ]
        return None if None in counts else sum(filter(None, counts))

    @cached_property
    def largest_integer(self) -> int:
        """The largest magnitude in a column of whole numbers."""
        largest = 0
        for chunk in self.chunks:
            bounds: Sequence[Any] | None = chunk.leaf and chunk.part.read_extremes(chunk.leaf, chunk.group, raw=False)
            if bounds is None:
                extremes = (compute().min_max(self._values_of(cells)).as_py() for cells in self.read(chunk))
                bounds = [bound for each in extremes for bound in each.values()]
            largest = max([largest, *(abs(int(bound or 0)) for bound in bounds)])
        return largest

    def read_categories(self) -> Categories | None:
        """Return the values of the dictionaries, if the file says that the column is a categorical."""
        if not self.leaves or not all(pa.types.is_dictionary(leaf.type) for leaf in self.leaves):
            return None
        values, last, ordered = pa.nulls(0, pa.large_string()), None, self.leaves[0].type.ordered
        for nested in (each for chunk in self._stored for each in chunk.read(budget().block_items)):
            dictionary = strip_nesting(nested).dictionary.cast(pa.large_string())
            if len(dictionary) and (last is None or not dictionary.equals(last)):
                values, last = pa.concat_arrays([values, dictionary]).unique(), dictionary
                ordered = ordered and values.slice(0, len(dictionary)).equals(dictionary)
            if len(values) > _MAX_CATEGORIES and not ordered:
                return None
        return Categories(to_utf8(values.drop_null()).to_text(), ordered)

    def read_number_categories(self, dtype: DType) -> Categories | None:
        """Return the categories of a column of numbers, if every part has them on record."""
        found: list[Categories] = []
        for chunk in self._stored:
            assert chunk.leaf
            if (categories := chunk.part.read_number_categories(chunk.leaf, chunk.group, dtype)) is None:
                return None
            if not found or not np.array_equal(categories.values, found[-1].values):
                found.append(categories)
        if len(found) < 2:
            return next(iter(found), None)
        values = np.concatenate([each.values for each in found])
        return Categories(values[np.sort(np.unique(values, return_index=True)[1])])

    def to_elements(self) -> ColumnCells:
        """Return the elements of the lists as a column. Only where the parts give random access."""
        return ColumnCells(self.key, [part.to_elements(self.key) for part in self.parts], as_text=self._as_text)

    def find_chunk(self, row: int) -> ColumnChunk:
        return self.chunks[bisect_right(self.chunks, row, key=lambda chunk: chunk.start) - 1]

    def read_values(self) -> Iterator[Cells]:
        """Yield all the values, out of any lists."""
        return (self._values_of(cells) for chunk in self.chunks for cells in self.read(chunk))

    def read(self, chunk: ColumnChunk) -> Iterator[Cells]:
        """Yield a few whole rows at a time, in the common type: lists if they are irregular, and otherwise flat."""
        for cells in self._read_rows(chunk):
            if not self.irregularity:
                yield self._to_common_type(self._flatten(cells), chunk)
            elif is_list((lists := strip_structs(cells)).type):
                values = self._to_common_type(strip_nesting(lists), chunk)
                yield from_lists(list_offsets(lists), values, ~null_mask(lists))
            else:
                yield pa.nulls(len(cells), pa.large_list(self.type))

    def read_as_stored(self, chunk: ColumnChunk) -> Iterator[Cells]:
        """Yield a few rows at a time, in the type of `field`."""
        assert self.field
        for cells in self._read_rows(chunk):
            if pa.types.is_null(cells.type):
                yield pa.nulls(len(cells), self.field.type)
            else:
                yield _cast_part(cells, self.field.type, chunk.part)

    def _read_rows(self, chunk: ColumnChunk) -> Iterator[Cells]:
        items = batch_items()
        if chunk.leaf and (chunk.leaf.sizes or not self.depth):
            yield from chunk.read(items)
            return
        first = sum(chunk.part.group_rows[: chunk.group]) + chunk.skipped
        for start, stop in block_spans(chunk.rows, max(1, items // max(1, math.prod(self._sizes)))):
            yield self._imply(chunk.part, range(first + start, first + stop))

    def _imply(self, part: Part, rows: range) -> Cells:
        return part.imply_cells(self.key, rows, as_text=self._as_text)

    def _values_of(self, cells: Cells) -> Cells:
        return cells.flatten() if self.irregularity else cells

    def _flatten(self, cells: Cells) -> Cells:
        """Return the values within the lists. A null list stands for as many nulls as the others have values."""
        if pa.types.is_null(cells.type):
            return pa.nulls(len(cells) * math.prod(self._sizes))
        for size in self._sizes:
            lists = strip_structs(cells)
            cells = lists.flatten()
            if lists.null_count:
                missing = np.repeat(null_mask(lists), size)
                cells = take(_without_views(cells), np.cumsum(~missing) - 1, missing)
        return strip_structs(cells)

    def _to_common_type(self, cells: Cells, chunk: ColumnChunk) -> Cells:
        if chunk.leaf and chunk.leaf.permuted:
            cells = _unpermute(cells, chunk.leaf.permuted)
        return _cast_part(spell_uuids(cells.storage) if cells.type == pa.uuid() else cells, self.type, chunk.part)


def _unpermute(values: Cells, type: ArrowType) -> Cells:
    """Return the values of whole tensors in the row-major order of their logical shape."""
    within = np.arange(math.prod(type.shape)).reshape(type.shape).transpose(type.permutation).ravel()
    return take(values, np.add.outer(np.arange(0, len(values), max(1, len(within))), within).ravel())


def strip_structs(cells: Cells) -> Cells:
    """Return the one field that was read of any structs, which is null wherever they are."""
    if isinstance(cells, pa.ExtensionArray) and cells.type != pa.uuid():
        return strip_structs(cells.storage)
    return strip_structs(cells.flatten()[0]) if pa.types.is_struct(cells.type) else cells


def strip_nesting(cells: Cells) -> Cells:
    cells = strip_structs(cells)
    return strip_nesting(cells.flatten()) if is_list(cells.type) else cells


def _without_views(cells: Cells) -> Cells:
    """Return cells that Arrow's `take` accepts."""
    cells = strip_structs(cells)
    return cells.cast(plain_type(cells.type)) if cells.type in VIEW_TYPES else cells


def _cast_part(cells: Cells, type: ArrowType, part: Part) -> Cells:
    if cells.type == type:  # a cast to its own type corrupts a list of the type null
        return cells
    try:
        return cells.cast(type)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"{part.name} has {cells.type} values that do not fit the {type} of other parts ({error}).",
            hint="Read the parts one at a time. Numbers can also be read as str, with from-table --types.",
        ) from None


def _find_common_type(types: Sequence[ArrowType]) -> ArrowType:
    """Numbers and times join as they do in `concat`. Arrow decides for the types that NumPy lacks."""
    dtypes = [to_dtype(type) for type in types if is_castable(type) and not getattr(type, "tz", None)]
    if len(dtypes) == len(types) > 1:
        common = common_dtype(dtype for dtype in dtypes if dtype is not None)
        if common is not None:
            return pa.from_numpy_dtype(common)
    return _unify_fields([pa.field("values", type) for type in types]).type


def _unify_fields(fields: Sequence[ArrowField]) -> ArrowField:
    if all(field.equals(fields[0]) for field in fields):
        return fields[0]
    return pa.unify_schemas([pa.schema([field]) for field in fields], promote_options="permissive").field(0)


def _allow_nulls(field: ArrowField) -> ArrowField:
    if pa.types.is_struct(field.type):
        field = field.with_type(pa.struct(map(_allow_nulls, field.type)))
    return field.with_nullable(True)


def _is_number_or_text(type: ArrowType) -> bool:
    return pa.types.is_integer(type) or pa.types.is_floating(type) or type in (pa.large_string(), pa.null())


def _add_list_lengths(cells: Cells, lengths: _ListLengths) -> None:
    for level in lengths:
        lists = strip_structs(cells)
        if lists.null_count:
            level.add(None)
        if not is_list(lists.type):
            return
        level |= set(compute().min_max(compute().list_value_length(lists)).as_py().values()) - {None}
        cells = lists.flatten()


def _describe_uneven(lengths: _ListLengths) -> str:
    for level in lengths:
        if len(sizes := [size for size in level if size is not None]) > 1:
            return f"lists of different lengths, such as {min(sizes)} and {max(sizes)}"
    return ""


def spell_uuids(cells: Cells) -> Cells:
    digits = np.frombuffer(to_numpy(cells, np.dtype("V16")).tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    spelt = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    return with_nulls(from_utf8(Utf8(np.arange(len(cells) + 1) * 36, spelt.ravel())), null_mask(cells))
