"""What Parquet, Arrow and JSON Lines each give the reader that they share: a schema, and cells in groups of rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

import pyarrow as pa

from tensorprep.io.table.arrow import ArrowType, Cells, from_numpy, is_list
from tensorprep.io.table.arrow_categories import read_recorded_categories
from tensorprep.io.table.arrow_types import Leaf
from tensorprep.model.dtypes import DType
from tensorprep.model.errors import FileError
from tensorprep.model.source import ReadCost, positions_to_array
from tensorprep.model.spec import Categories
from tensorprep.model.tensors import Array


class Part(ABC):
    """Some rows of a table, usually one file. The methods that are not abstract are for what only some formats know."""

    format: str
    compressed: bool
    cost: ReadCost
    """With `Access.RANDOM`, some rows of a group can be read without those before them."""
    leaves: Mapping[str, Leaf]
    group_rows: list[int]
    key_values: Mapping[bytes, bytes] = {}
    """The file's metadata."""
    unreadable: Mapping[str, str] = {}
    """The leaves that have no values to give, and why."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.partition: dict[str, Cells] = {}
        """The one value of each column that the file's path gives."""
        self.partition_text: dict[str, Cells] = {}
        """The same values, as they are spelt."""
        self.ranges: dict[str, range] = {}
        """The values of an index that pandas keeps in the metadata alone."""

    @abstractmethod
    def read_cells(self, leaf: Leaf, group: int, rows: range, items: int) -> Iterator[Cells]:
        """Yield these rows of a group as valid cells of the type of `leaf.field`, about `items` values at a time."""

    @abstractmethod
    def estimate_items(self, leaf: Leaf, group: int) -> int:
        """Return the decoded size in values of 8 bytes, leaving aside text that a dictionary repeats."""

    def fetch_ahead(self, leaf: Leaf, group: int, rows: range) -> None:
        """Start to fetch what `read_cells` will need of a remote file."""
        return

    def count_nulls(self, leaf: Leaf, group: int) -> int | None:
        """Return 0 if no value is null, or None if only reading would tell. Null or empty lists may count too."""
        return None

    def count_elements(self, leaf: Leaf, group: int) -> int | None:
        """Return how many values the lists hold, if that is on record."""
        return None

    def read_extremes(self, leaf: Leaf, group: int, *, raw: bool) -> tuple[float, float] | None:
        """Return the least and greatest values on record. With `raw`, only as the numbers that are stored."""
        return None

    def read_number_categories(self, leaf: Leaf, group: int, dtype: DType) -> Categories | None:
        return read_recorded_categories(leaf.field, dtype)

    def has_int96(self, leaf: Leaf) -> bool:
        """Return whether these are Parquet's old times, which are read as microseconds until `use_nanoseconds`."""
        return False

    def use_nanoseconds(self, key: str) -> Leaf:
        raise NotImplementedError

    def read_list_spans(self, leaf: Leaf) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the starts of some lists in `to_elements`, their lengths, and whether they are valid."""
        raise NotImplementedError

    def to_elements(self, key: str) -> Part:
        """Return a part whose rows are the elements of a column of lists. Only with `Access.RANDOM`."""
        raise NotImplementedError

    def read_key_values(self) -> Mapping[bytes, bytes]:
        """Return the metadata that an output is to keep."""
        return self.key_values

    @property
    def rows(self) -> int:
        return sum(self.group_rows)

    @property
    def column_keys(self) -> list[str]:
        return list({**self.leaves, **self.partition, **self.ranges})

    def has_column(self, key: str) -> bool:
        return key in self.leaves or key in self.partition or key in self.ranges

    def imply_cells(self, key: str, rows: range, *, as_text: bool = False) -> Cells:
        """Return some rows of a column that the file does not store: a range, a partition's value, or nulls."""
        if key in self.ranges:
            return from_numpy(positions_to_array(self.ranges[key][rows.start : rows.stop]))
        value = (self.partition_text if as_text else self.partition).get(key)
        return pa.nulls(len(rows)) if value is None else pa.repeat(value[0], len(rows))


def conform(cells: Cells, type: ArrowType) -> Cells:
    """Return a whole array in a type whose structs may have fewer fields, or more, and whose values may be wider.

    Offsets are not followed, so they need not be valid yet.
    """
    if cells.type == type:
        return cells
    if pa.types.is_null(cells.type) or pa.types.is_null(type):
        return pa.nulls(len(cells), type)
    if pa.types.is_struct(type):
        children = [conform(_find_field(cells, each.name), each.type) for each in type]
    elif is_list(type):
        children = [conform(cells.values, type.value_type)]
    else:
        if pa.types.is_dictionary(type):
            cells.dictionary.validate(full=True)
        return cells.cast(type)
    buffers = cells.buffers()[: type.num_buffers]
    return pa.Array.from_buffers(type, len(cells), buffers, cells.null_count, children=children)


def _find_field(structs: Cells, name: str) -> Cells:
    places = structs.type.get_all_field_indices(name)
    if len(places) > 1:
        raise FileError(f"a struct has several fields called '{name}'.", hint="Leave it out with drop.")
    return structs.field(places[0]) if places else pa.nulls(len(structs))
