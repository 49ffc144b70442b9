"""One column across the parts of a Parquet table, as flat Arrow values of one type."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.streams import block_spans
from tensorprep.io.table.arrow import (
    ArrowType,
    Cells,
    from_numpy,
    from_utf8,
    is_list,
    null_mask,
    to_numpy,
    to_utf8,
    with_nulls,
)
from tensorprep.io.table.parquet_parts import Leaf, Part
from tensorprep.model.errors import DataError, FileError
from tensorprep.model.spec import Categories, Shape
from tensorprep.model.wording import format_list

_SAMPLE_VALUES = 1 << 18
_MAX_CATEGORIES = 1 << 17
"""Categories are Python objects, so a dictionary of more is read as plain text."""
_NANOSECOND_RANGE = 2**63 // 1000
"""The microseconds from 1970 that datetime64[ns] reaches."""
_PLAIN_TYPES = {
    pa.string(): pa.large_string(),
    pa.string_view(): pa.large_string(),
    pa.binary(): pa.large_binary(),
    pa.binary_view(): pa.large_binary(),
}


class Unreadable(FileError):
    """The column is valid Parquet, but not an array."""


class Chunk(NamedTuple):
    """The column's rows in one row group."""

    part: Part
    group: int
    leaf: Leaf | None
    """None where the file lacks the column, which is then null or a partition's value."""

    @property
    def rows(self) -> int:
        return self.part.groups[self.group].num_rows

    @property
    def metadata(self) -> Any:
        assert self.leaf
        return self.part.groups[self.group].column(self.leaf.number)


class ParquetCells:
    """Making one settles the type and the shape of a row. Data is read only for what the footers cannot tell."""

    def __init__(self, key: str, parts: Sequence[Part], *, as_text: bool = False) -> None:
        """With `as_text`, partitions stay as they are spelt, and no part's numbers pass through another's type."""
        self.key, self._parts, self._as_text = key, parts, as_text
        chunks = (Chunk(part, group, part.leaves.get(key)) for part in parts for group in range(len(part.groups)))
        self.chunks = [chunk for chunk in chunks if chunk.rows]
        self._stored = [chunk for chunk in self.chunks if chunk.leaf]
        self._leaves = [part.leaves[key] for part in parts if key in part.leaves]
        self._int96_unit = "us"
        self.type, depth = self._unify_types()
        self._sizes = self._find_list_sizes(depth)
        self._settle_int96_unit()

    @property
    def row_shape(self) -> Shape:
        shapes = {leaf.tensor_shape for leaf in self._leaves}
        return (len(shapes) == 1 and shapes.pop()) or self._sizes

    @property
    def parts_without(self) -> list[str]:
        return [
            part.file.name for part in self._parts if self.key not in part.leaves and self.key not in part.partition
        ]

    def _partition_value(self, part: Part) -> Cells:
        return (part.partition_text if self._as_text else part.partition).get(self.key, pa.nulls(1))

    def _unify_types(self) -> tuple[ArrowType, int]:
        """Return the type that holds every part's values, and the levels of lists around them."""
        found: dict[tuple[ArrowType, int], str] = {}
        for part in self._parts:
            if leaf := part.leaves.get(self.key):
                found.setdefault((_plain_type(leaf.type), len(leaf.sizes)), part.file.name)
            elif self.key in part.partition:
                found.setdefault((self._partition_value(part).type, 0), part.file.name)
        if any(pa.types.is_map(type) for type, _ in found):
            raise Unreadable("a map")
        depths = {depth for type, depth in found if depth or not pa.types.is_null(type)} or {0}
        if len(depths) == 1:
            if self._as_text and len(found) > 1 and all(_is_number_or_text(type) for type, _ in found):
                return pa.large_string(), depths.pop()
            with suppress(pa.ArrowException):
                schemas = [pa.schema([("values", type)]) for type, _ in found]
                return pa.unify_schemas(schemas, promote_options="permissive").types[0], depths.pop()
        kinds = (
            f"{'lists of ' * depth}{type} in {name}".replace("large_", "") for (type, depth), name in found.items()
        )
        raise FileError(f"its type differs between parts: {format_list(kinds, 4)}")

    def _find_list_sizes(self, depth: int) -> Shape:
        """Return the one length of the lists at each level. If the footers agree with a sample, that is enough."""
        declared = [leaf.sizes for leaf in self._leaves if leaf.sizes]
        lengths = [{sizes[level] for sizes in declared} - {None} for level in range(depth)]
        if any(None in sizes for sizes in declared):
            for chunk in self._stored:
                for cells in self._read_stored(chunk, _SAMPLE_VALUES):
                    _add_list_lengths(cells, lengths)
                    if self._has_only_full_rows(math.prod(_single_lengths(lengths))):
                        return _single_lengths(lengths)
        return _single_lengths(lengths)

    def _has_only_full_rows(self, width: int) -> bool:
        return all(_count_nulls(each) == 0 and each.metadata.num_values == each.rows * width for each in self._stored)

    def _settle_int96_unit(self) -> None:
        """INT96 times are read as nanoseconds only if all fit, since Arrow would let the others wrap around."""
        if any(chunk.metadata.physical_type == "INT96" for chunk in self._stored):
            extremes = (pc.max(pc.abs(cells.cast(pa.int64()))).as_py() or 0 for cells in self.read_all())
            if max(extremes) < _NANOSECOND_RANGE:
                self._int96_unit, self.type = "ns", pa.timestamp("ns", self.type.tz)

    @cached_property
    def has_nulls(self) -> bool:
        unsure = []
        for chunk in self.chunks:
            nulls = _count_nulls(chunk) if chunk.leaf else self._partition_value(chunk.part).null_count
            if nulls:
                return 0 not in self._sizes
            if nulls is None:
                unsure.append(chunk)
        return any(cells.null_count for chunk in unsure for cells in self.read(chunk))

    @cached_property
    def largest_integer(self) -> int:
        """The largest magnitude in a column of whole numbers."""
        largest = 0
        for chunk in self.chunks:
            statistics = chunk.metadata.statistics if chunk.leaf else None
            if statistics is not None and statistics.has_min_max:
                bounds = [statistics.min, statistics.max]
            else:
                bounds = [bound for cells in self.read(chunk) for bound in pc.min_max(cells).as_py().values()]
            largest = max([largest, *(abs(int(bound or 0)) for bound in bounds)])
        return largest

    def read_categories(self) -> Categories | None:
        """Return the values of the dictionaries, if the file says that the column is a categorical."""
        if self._sizes or not self._leaves or not all(pa.types.is_dictionary(leaf.type) for leaf in self._leaves):
            return None
        values, last, ordered = pa.nulls(0, pa.large_string()), None, self._leaves[0].type.ordered
        for nested in (each for chunk in self._stored for each in self._read_stored(chunk, budget().block_items)):
            dictionary = _strip_structs(nested).dictionary.cast(pa.large_string())
            if len(dictionary) and (last is None or not dictionary.equals(last)):
                values, last = pc.unique(pa.concat_arrays([values, dictionary])), dictionary
                ordered = ordered and values.slice(0, len(dictionary)).equals(dictionary)
            if len(values) > _MAX_CATEGORIES:
                return None
        return Categories(to_utf8(values.drop_null()).to_text(), ordered)

    def read_all(self) -> Iterator[Cells]:
        return (cells for chunk in self.chunks for cells in self.read(chunk))

    def read(self, chunk: Chunk) -> Iterator[Cells]:
        """Yield the values of a few whole rows at a time, flattened."""
        items, width = budget().block_items, math.prod(self._sizes)
        if chunk.leaf and (chunk.leaf.sizes or not self._sizes):
            for cells in self._read_stored(chunk, items):
                yield self._to_common_type(self._flatten(cells), chunk.part)
            return
        value = self._partition_value(chunk.part).cast(self.type)[0]
        for start, stop in block_spans(chunk.rows, max(1, items // max(1, width))):
            yield pa.repeat(value, (stop - start) * width)

    def _read_stored(self, chunk: Chunk, items: int) -> Iterator[Cells]:
        assert chunk.leaf
        rows = max(1, 8 * items // _estimate_row_bytes(chunk))
        return chunk.part.read_batches(chunk.leaf, chunk.group, rows, self._int96_unit)

    def _flatten(self, cells: Cells) -> Cells:
        """Return the values within the lists. A null list stands for as many nulls as the others have values."""
        for size in self._sizes:
            lists = _strip_structs(cells)
            if other := _list_lengths(lists) - {size}:
                raise DataError(
                    f"it has lists of {size} and of {other.pop()} values, so it is not an array.",
                    hint="Leave it out, with from-table --columns.",
                )
            cells = lists.flatten()
            if lists.null_count:
                missing = np.repeat(null_mask(lists), size)
                cells = cells.take(with_nulls(from_numpy(np.cumsum(~missing) - 1), missing))
        return _strip_structs(cells)

    def _to_common_type(self, cells: Cells, part: Part) -> Cells:
        if cells.type == pa.uuid():
            return _spell_uuids(cells.storage)
        if isinstance(cells, pa.ExtensionArray):
            cells = cells.storage
        try:
            return cells.cast(self.type)
        except pa.ArrowInvalid as error:
            raise DataError(
                f"{part.file.name} has {cells.type} values that do not fit the {self.type} of other parts ({error}).",
                hint="Read the parts one at a time. Numbers can also be read as str, with from-table --types.",
            ) from None


def _plain_type(type: ArrowType) -> ArrowType:
    """Return one type for all the ways to store the same values."""
    if pa.types.is_dictionary(type):
        type = type.value_type
    if pa.types.is_timestamp(type) and type.tz:
        return pa.timestamp(type.unit, "UTC")
    return pa.large_string() if type == pa.uuid() else _PLAIN_TYPES.get(type, type)


def _is_number_or_text(type: ArrowType) -> bool:
    return pa.types.is_integer(type) or pa.types.is_floating(type) or type in (pa.large_string(), pa.null())


def _count_nulls(chunk: Chunk) -> int | None:
    """Return the null values and the null or empty lists, or None if the footer does not say."""
    assert chunk.leaf
    if pa.types.is_null(chunk.leaf.type):
        return chunk.rows
    if not chunk.part.metadata.schema.column(chunk.leaf.number).max_definition_level:
        return 0
    statistics = chunk.metadata.statistics
    return statistics.null_count if statistics is not None and statistics.has_null_count else None


def _estimate_row_bytes(chunk: Chunk) -> int:
    """A dictionary hides the size of repeated text, so its least and greatest values count as well."""
    metadata, value_bytes = chunk.metadata, 8
    if metadata.physical_type.endswith("BYTE_ARRAY") and metadata.is_stats_set:
        statistics = metadata.statistics
        if statistics.has_min_max:
            value_bytes += max(len(statistics.min_raw), len(statistics.max_raw))
    return max(8, max(metadata.num_values * value_bytes, metadata.total_uncompressed_size) // chunk.rows)


def _strip_structs(cells: Cells) -> Cells:
    """Return the one field that was read of any structs, which is null wherever they are."""
    if isinstance(cells, pa.ExtensionArray) and cells.type != pa.uuid():
        return _strip_structs(cells.storage)
    return _strip_structs(cells.flatten()[0]) if pa.types.is_struct(cells.type) else cells


def _list_lengths(lists: Cells) -> set[int]:
    return set(pc.min_max(pc.list_value_length(lists)).as_py().values()) - {None}


def _add_list_lengths(cells: Cells, lengths: Sequence[set[Any]]) -> None:
    for level in lengths:
        lists = _strip_structs(cells)
        if not is_list(lists.type):
            return
        level |= _list_lengths(lists)
        cells = lists.flatten()


def _single_lengths(lengths: Sequence[set[Any]]) -> Shape:
    for level in lengths:
        if len(level) > 1:
            raise Unreadable(f"lists of different lengths, such as {min(level)} and {max(level)}")
    return tuple(max(level, default=0) for level in lengths)


def _spell_uuids(cells: Cells) -> Cells:
    digits = np.frombuffer(to_numpy(cells, np.dtype("V16")).tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    spelt = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    return with_nulls(from_utf8(Utf8(np.arange(len(cells) + 1) * 36, spelt.ravel())), null_mask(cells))
