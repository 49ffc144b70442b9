"""What the table writers share: which columns a bundle makes, and what they are called."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, groupby
from typing import NamedTuple

import numpy as np

from tensorprep.engine.axes import ENDS, may_be_same
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import host_blocks
from tensorprep.engine.tables import HEADER_KEY, side_by_side, to_table
from tensorprep.io.anndata.layout import TABLE_ATTRIBUTES, declared_columns
from tensorprep.io.storage import tracking
from tensorprep.io.table.arrow_encoding import UNNAMED_INDEX, StoredField
from tensorprep.io.table.batches import BATCH_BYTES, Batch, has_arrow_unit, read_batches
from tensorprep.io.writing import note_dropped
from tensorprep.model.attributes import without_keys
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import (
    DType,
    field_names,
    format_dtype,
    is_integer,
    is_real,
    is_str_or_bytes,
    is_temporal,
    value_dtype,
)
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Field, Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import ROWS, HeaderCell
from tensorprep.model.text import to_text
from tensorprep.model.variable import Axis, Opaque, Variable, unnumbered
from tensorprep.model.wording import format_list, format_shape

_MANY_COLUMNS = 256
_PICK = "Pick the arrays of one table with keep, or as FILE:KEY."


class OutputColumn(NamedTuple):
    """A column, or a matrix whose rows give several."""

    name: str
    variable: Variable
    header: Source | None = None
    """The names of a matrix's columns."""


class _RowAxis(NamedTuple):
    label: Axis | None
    length: int | None


class _NumberType(NamedTuple):
    dtype: DType
    nullable: bool


class OutputTable:
    """The columns that a bundle makes. Making one reads nothing, and refuses a bundle that is not a table."""

    def __init__(self, bundle: Bundle, *, as_arrow: bool = False) -> None:
        """Only Arrow's types hold a column that is not an array, and can have its index anywhere but first."""
        nodes = {bundle[key].refers_to for key in bundle.arrays if _is_edge_list(key, bundle[key])}
        self._maps = [key for label, key in bundle.indexes.items() if label in nodes and key in bundle.arrays]
        """The names of the nodes, for which a table of edges has no rows."""
        bundle = bundle.with_fields(listed=dict.fromkeys(self._maps, False))
        self.bundle = bundle = _list_table_members(to_table(bundle))
        self._opaque = [key for key in bundle.opaque if bundle[key].packed]
        if self._opaque and not as_arrow:
            key = self._opaque[0]
            raise UsageError(
                f"'{key}' is {bundle.opaque[key].reason}, which this format cannot hold.",
                hint="Leave it out with drop, or write .parquet.",
            )
        keys = [key for key in bundle.variables if key in bundle.arrays or key in self._opaque]
        if not keys:
            raise UsageError("there is no array to write as a table.")
        sparse = [key for key, source in bundle.arrays.items() if source.spec.sparse]
        self._edges = next(iter(sparse or [key for key in bundle.arrays if _is_edge_list(key, bundle[key])]), None)
        """The key of the array whose entries, or whose columns, are the rows."""
        self.rows = self._count_rows(keys)
        others = [key for key in keys if key != self._edges]
        indexes = [key for key in others if bundle[key].index_of]
        if as_arrow:
            indexes = [key for key in indexes if not isinstance(bundle[key].encoding, StoredField)]
        self.columns = self._list_edge_columns() + _list_columns(bundle, [*indexes, *others])
        require_distinct(column.name for column in self.columns)
        for name, variable, _ in self.columns:
            if isinstance(variable.data, Source):
                _require_writable(name, variable.spec.dtype)

    def _count_rows(self, keys: Sequence[str]) -> int | None:
        axes = [self._find_row_axis(key) for key in keys]
        labels = {axis.label for axis in axes if axis.label}
        lengths = {axis.length for axis in axes if axis.length is not None}
        if len(lengths) > 1 or not all(self._may_be_same(*pair) for pair in combinations(labels, 2)):
            arrays = ", ".join([self.bundle.describe(), *self._opaque])
            raise UsageError(f"a table's columns share their rows, and these do not: {arrays}.", hint=_PICK)
        return next(iter(lengths), None)

    def _may_be_same(self, first: Axis, second: Axis) -> bool:
        """Only opaque columns run over an axis that has no size."""
        return not {first, second} <= self.bundle.sizes.keys() or may_be_same(self.bundle, first, second)

    def _find_row_axis(self, key: str) -> _RowAxis:
        bundle, variable = self.bundle, self.bundle[key]
        if variable.packed and isinstance(variable.data, Opaque):
            return _RowAxis(variable.dim(), variable.packed.spec.shape[0])
        spec = variable.spec
        if not spec.rank:
            raise UsageError(f"'{key}' is a scalar, which a table cannot hold.", hint=_PICK)
        if not spec.sparse:
            axis = int(key == self._edges)
            return _RowAxis(variable.dim(axis), spec.shape[axis])
        label = variable.entry_dim
        if others := [
            other for other in bundle.arrays if other != key and not (label and bundle.label(other) == label)
        ]:
            raise UsageError(
                f"'{key}' is sparse, so the rows are its entries, which {bundle.describe(others)} do not share.",
                hint=_PICK,
            )
        return _RowAxis(label, spec.nnz)

    def _list_edge_columns(self) -> list[OutputColumn]:
        """Their variables only have specs, since one pass over a sparse array gives the values of all."""
        if self._edges is None:
            return []
        specs = _list_edge_specs(self.bundle[self._edges].spec)
        return [OutputColumn(name, Variable(Planned(spec))) for name, spec in specs.items()]

    def read_header(self, column: OutputColumn) -> list[str]:
        """Return the names of a matrix's columns, after its own name unless it is the table's main matrix."""
        assert column.header
        names = [name for block in host_blocks(column.header.resolve()) for name in to_text(block.data).tolist()]
        if repeated := _find_repeated(names):
            raise UsageError(
                f"two columns of '{column.name}' are called '{repeated[0]}'.", hint="Tell them apart with make-unique."
            )
        is_main = column.name in (UNNAMED, self.bundle.main) or len(self.bundle.data_keys()) == 1
        return [str(name) if is_main else f"{column.name}_{name}" for name in names]

    def note_losses(self) -> None:
        bundle = self.bundle
        groups = {path: without_keys(attrs, TABLE_ATTRIBUTES) for path, attrs in bundle.groups.items()}
        note_dropped(bundle.replace(groups=groups), copied=self._opaque)
        if names := format_list(self._maps):
            note(f"the ends of the edges are node numbers, and their ids in {names} are left out.")
            tracking.record_left_out(bundle.origin, names)
        if self._edges is not None and (spec := bundle[self._edges].spec).sparse:
            names = format_list(_list_edge_specs(spec))
            note(f"each entry is a row of {names}, counted from 0. The shape, {format_shape(spec.shape)}, is not kept.")

    def join_numbers(self) -> None:
        """Make one matrix of very many adjacent vectors of one type of number, as each column costs time and memory."""
        runs = [(kind, list(run)) for kind, run in groupby(self.columns, _find_number_type)]
        self.columns = []
        for kind, run in runs:
            if kind and len(run) > _MANY_COLUMNS and self._edges is None:
                matrix = side_by_side([column.variable.source.resolve() for column in run], kind.dtype)
                self.columns.append(OutputColumn(run[0].name, Variable(matrix)))
            else:
                self.columns += run

    def read_batches(self, sources: Sequence[Source], batch_bytes: int = BATCH_BYTES) -> Iterator[Batch]:
        """Yield the cells of the columns. Each has a source here, which is its values or its stored form."""
        named = [(column.name, source.resolve()) for column, source in zip(self.columns, sources, strict=True)]
        if self._edges is None:
            return read_batches(named, batch_bytes)
        edges = self.bundle.find(self._edges)
        others = named[len(_list_edge_specs(edges.spec)) :]
        if edges.spec.sparse:
            return read_batches([(self._edges, edges), *others], batch_bytes)
        ends = [(self._edges, reshape(select(edges, range(end, end + 1)), edges.shape[1:])) for end in range(2)]
        return read_batches([*ends, *others], batch_bytes)


def _find_number_type(column: OutputColumn) -> _NumberType | None:
    """Return the type of a vector of numbers that has no other stored form."""
    spec = column.variable.spec
    is_plain = spec.dense and spec.rank == 1 and is_real(value_dtype(spec.dtype)) and not column.variable.packed
    return _NumberType(spec.dtype, spec.nullable) if is_plain else None


def require_distinct(names: Iterable[str]) -> None:
    if repeated := _find_repeated(names):
        raise UsageError(f"two columns would be called '{repeated[0]}'.", hint="Give an array another key with rename.")


def _find_repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _list_table_members(bundle: Bundle) -> Bundle:
    """Return the bundle in which a matrix with named columns has the names of its rows listed, and not its header."""
    matrices = [bundle[key] for key in bundle.arrays if _find_header(bundle, bundle[key])]
    listed = {bundle.indexes[each.dim(1) or ""]: False for each in matrices}
    listed |= {key: True for each in matrices if (key := bundle.indexes.get(each.dim(0) or ""))}
    if bundle.defines_axes:  # a vector of netCDF comes with its coordinate, which is named after the axis
        labels = {bundle.label(key) for key, source in bundle.arrays.items() if source.spec.rank == 1}
        listed |= {key: True for label, key in bundle.indexes.items() if label in labels and key == label}
    return bundle.with_fields(listed=listed) if listed else bundle


def _find_header(bundle: Bundle, variable: Variable) -> Source | None:
    """Return the names of a dense matrix's columns."""
    key = bundle.indexes.get(variable.dim(1) or "")
    if key is None or not isinstance(variable.data, Source) or variable.dim(0) == ENDS:
        return None
    is_named_matrix = variable.spec.dense and variable.spec.rank == 2 and not field_names(variable.spec.dtype)
    return bundle[key].source if is_named_matrix and bundle[key].spec.rank == 1 else None


def _is_edge_list(key: str, variable: Variable) -> bool:
    """Return whether it is 2 x E ids, by what its axes run over or, if they have no labels, by its name."""
    spec = variable.spec
    if spec.rank != 2 or spec.shape[0] != 2 or not is_integer(spec.dtype):
        return False
    return variable.dim(0) == ENDS if any(variable.dims) else key.endswith(("edge_index", "edge_label_index"))


def _list_edge_specs(spec: Spec) -> dict[str, Spec]:
    values, indices = Spec("dense", (None,), spec.dtype), Spec("dense", (None,), np.dtype(np.int64))
    if not spec.sparse:
        return {"source": values, "target": values}
    if spec.rank != 2:
        return {**{f"index_{axis}": indices for axis in range(spec.rank)}, "value": values}
    names = ("source", "target", "weight") if spec.shape[0] == spec.shape[1] else ("row", "column", "value")
    return dict(zip(names, (indices, indices, values), strict=True))


def _list_columns(bundle: Bundle, keys: Sequence[str]) -> list[OutputColumn]:
    """Return the columns without their group's name, in this order unless they are a data frame's."""
    group = _find_common_group(bundle, keys)
    declared = [posixpath.join(group, name) for name in declared_columns(bundle.groups.get(group, {}))]
    wanted = set(keys)
    columns: list[OutputColumn] = []
    for key in filter(wanted.__contains__, dict.fromkeys([*declared, *keys])):
        variable = bundle[key]
        name = _name_index(key, variable) or key.removeprefix(f"{group}/")
        columns += _split_records(OutputColumn(name, variable, _find_header(bundle, variable)))
    return columns


def _find_common_group(bundle: Bundle, keys: Sequence[str]) -> str:
    """Return the group that holds all the keys. In a table's column, such as `Price/kg`, a slash makes no group."""
    group = posixpath.commonpath([posixpath.dirname(key).lstrip("/") for key in keys] or [""])
    if any(unnumbered(bundle.label(key) or "") == ROWS for key in keys):
        while group and group not in bundle.groups:
            group = posixpath.dirname(group)
    return group


def _name_index(key: str, variable: Variable) -> str | None:
    """Return the name of the column for an index that has none of its own."""
    group, name = posixpath.split(key)
    if name == "_index" and group:
        return f"{posixpath.basename(group)}_names"
    is_unnamed = key == HEADER_KEY or variable.encoding == HeaderCell("", key)
    return UNNAMED_INDEX if variable.index_of and is_unnamed else None


def _split_records(column: OutputColumn) -> Iterator[OutputColumn]:
    records = column.variable.data
    if isinstance(records, Opaque) or not field_names(records.spec.dtype):
        yield column
        return
    records.spec.refuse_lists("split into fields")
    for field in field_names(records.spec.dtype):
        name = field if column.name == UNNAMED else f"{column.name}/{field}"
        yield from _split_records(OutputColumn(name, Variable(Field(records, field))))


def _require_writable(name: str, dtype: DType) -> None:
    if is_temporal(dtype):
        writable = has_arrow_unit(dtype)
    else:
        writable = is_str_or_bytes(dtype) or (is_real(value_dtype(dtype)) and value_dtype(dtype).itemsize <= 8)
    if not writable:
        raise UsageError(f"a table cannot hold '{name}', which is {format_dtype(dtype)}.", hint="Write .npz instead.")
