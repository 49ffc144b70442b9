"""What each row has seen, as a matrix or as ids, and how two such arrays line up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.engine.axes import EDGES, ENDS
from tensorprep.engine.axis_names import order_by_name
from tensorprep.engine.executors.elementwise import masked_to_float
from tensorprep.engine.executors.negatives import (
    id_pattern,
    matrix_pattern,
    renumber,
)
from tensorprep.engine.executors.select import select
from tensorprep.engine.matching import ABSENT, has_repeats, match
from tensorprep.engine.sources.basic import Mapped, load_values
from tensorprep.engine.sources.widened import widen
from tensorprep.model.bundle import Bundle, Part
from tensorprep.model.dtypes import is_integer, is_str_or_bytes, value_dtype
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.missing import missing_mask
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import PartialShape
from tensorprep.model.table import COLUMNS, ROWS
from tensorprep.model.tensors import Array, Block
from tensorprep.model.variable import Axis, Variable, unnumbered
from tensorprep.model.wording import format_shape
from tensorprep.ops.base.output_fields import SPLIT
from tensorprep.ops.shared.operands import read_index


class RowNames(NamedTuple):
    values: Source
    column: str | None = None
    """Their key, unless they are an index."""
    lack_map: bool = False
    """Whether they are numbers from a map that is gone."""


class Seen(NamedTuple):
    """An array of what each row has seen: a matrix, or ids, which are the columns of one."""

    bundle: Bundle
    key: str

    @property
    def variable(self) -> Variable:
        return self.bundle[self.key]

    @property
    def has_ids(self) -> bool:
        return self.variable.refers_to is not None and not self.variable.spec.sparse

    @property
    def shape(self) -> PartialShape:
        shape = self.variable.spec.shape
        return (shape[0], self.bundle.sizes[self.variable.refers_to or ""]) if self.has_ids else shape

    def label(self, axis: int) -> Axis | None:
        return self.variable.refers_to if axis and self.has_ids else self.variable.dim(axis)

    def names(self, axis: int) -> Source | None:
        key = self.bundle.indexes.get(self.label(axis) or "")
        return None if key is None else self.bundle.find(key)

    def check(self) -> None:
        variable, spec = self.variable, self.bundle.find(self.key).spec
        if ENDS in variable.dims or (spec.rank == 2 and variable.dim() == EDGES):
            raise UsageError(f"'{self.key}' is a list of edges.", hint="Make a matrix of it first, with from-edges.")
        if self.has_ids and spec.rank and variable.refers_to in self.bundle.sizes:
            return
        if self.has_ids or spec.ragged or spec.rank == 1 or (spec.dense and variable.inferred_width):
            raise UsageError(
                f"'{self.key}' ({spec}) has no map of ids, so it is not known how many there are to draw from.",
                hint="Number it with remap-ids, and keep the map with it, as a pipeline or an .npz file does.",
            )
        widen(masked_to_float(variable.source)).spec.require_numbers()
        if spec.rank != 2:
            raise UsageError(f"negatives are drawn for a matrix or for lists of ids, not for {spec}.")

    def pattern(self) -> Source:
        source = self.bundle.find(self.key)
        if self.has_ids:
            return id_pattern(source, self.shape[1] or 0)
        if source.spec.dense and is_integer(value_dtype(source.spec.dtype)) and self.label(1) in (None, COLUMNS):
            source = Mapped(source, source.spec, self._refuse_bare_ids, elementwise=True)
        return matrix_pattern(source)

    def _refuse_bare_ids(self, block: Block, _: Positions) -> Block:
        values = to_host(block.data)
        if (values := values[(values != 0) & (values != 1) & ~missing_mask(values)]).size:
            raise DataError(
                f"'{self.key}' has integers other than 0 and 1, such as {values[0]}, so it may be ids without a map.",
                hint="If its columns are the items, use to-csr first. If it holds ids, keep their map with them, "
                "as a pipeline or an .npz file does.",
            )
        return block

    def find_unreserved(self, axis: int) -> Array | None:
        """Return the positions of an axis that have an id, or None if all do."""
        index = self.names(axis)
        if index is None or not index.spec.nullable:
            return None
        missing = missing_mask(load_values(index, "the map of ids"))
        return np.flatnonzero(~missing) if missing.any() else None

    def find_group_column(self) -> str | None:
        """Return the key of the rows' first column, if it could name them, as that of `collect` does."""
        for key, each in self.bundle.variables.items():
            if each.dim() == self.label(0) and isinstance(each.data, Source) and each.spec.shape[:1] == self.shape[:1]:
                dtype = value_dtype(each.spec.dtype)
                if not each.spec.dense or each.spec.rank != 1 or not (is_integer(dtype) or is_str_or_bytes(dtype)):
                    return None
                if each.refers_to:
                    return None if each.refers_to == self.label(1) else key
                return key if unnumbered(each.dim() or "") == ROWS else None
        return None

    def find_row_names(self) -> RowNames | None:
        """Return the index of the rows, or else their first column: as raw ids, which mean the same in another file."""
        if index := self.names(0):
            return RowNames(index)
        key = self.find_group_column()
        if key is None:
            return None
        ids, label = self.bundle.find(key), self.bundle[key].refers_to
        if label is None or label not in self.bundle.indexes:
            return RowNames(ids, key, lack_map=label is not None)
        id_map = self.bundle.find(self.bundle.indexes[label])
        return RowNames(select(id_map, read_index(ids, id_map.shape[0], f"'{key}'")), key)


def align_excluded(seen: Seen, other: Seen) -> Source:
    """Return the pattern of --exclude in the input's rows and columns."""
    with error_context("--exclude"):
        if seen.names(0) and other.names(0):
            rows = _match_indexes(seen, other, 0)
        elif other.bundle is seen.bundle and other.label(0) == seen.label(0):
            rows = None
        elif (rows := _match_rows(seen, other)) is not None and len(rows) and seen.shape[0] and rows.max() == ABSENT:
            raise DataError(f"the rows of '{other.key}' share none of their names with those of '{seen.key}'.")
        return _align(seen, other, [rows, _match_indexes(seen, other, 1)])


def align_other_part(seen: Seen, part: Part, *, shares_draw: bool) -> Source:
    """Return what another part of a split has in the input's rows. Those that the input lacks are left out.

    If it `shares_draw` with the input, a cell that both have must be in the same place.
    """
    other = Seen(part.bundle, seen.key)
    with error_context(f"the part {part.labels[SPLIT]}"):
        rows = _match_rows(seen, other)
        if rows is None and not part.cuts[-1].of_entries and other.variable.data is not seen.variable.data:
            raise UsageError(
                "nothing says which rows it shares with the other parts, whose draws must avoid its entries.",
                hint="Draw before the split, or keep the column that names the rows.",
            )
        numbers = [rows, _match_indexes(seen, other, 1)]
        if shares_draw and any(map(_is_rearranged, numbers, seen.shape)):
            raise UsageError(
                "its rows or columns differ from those of the other parts, so both could draw one pair.",
                hint="Draw before selecting or reordering them.",
            )
        return _align(seen, other, numbers)


def _is_rearranged(numbers: Array | None, size: int | None) -> bool:
    return numbers is not None and (numbers != ABSENT).any() and not np.array_equal(numbers, np.arange(size or 0))


def _match_indexes(seen: Seen, other: Seen, axis: int) -> Array | None:
    """Return the input's position for each of the other's on an axis, or None if they are in the same order."""
    ours, theirs = seen.label(axis), other.label(axis)
    if not (ours and seen.names(axis) and other.names(axis)):
        return None
    order = order_by_name(seen.bundle, other.bundle, ours, theirs)
    return None if order is None else invert(order, len(order))


def _match_rows(seen: Seen, other: Seen) -> Array | None:
    """Return the input's row for each of the other's, or `ABSENT`. None if their rows have no distinct names."""
    ours, theirs = seen.find_row_names(), other.find_row_names()
    if not (ours and theirs) or ours.lack_map != theirs.lack_map:
        return None
    if len({ours.column, theirs.column} - {None}) > 1 or has_repeats(ours.values):
        return None
    return match(theirs.values, ours.values, "the rows")


def _align(seen: Seen, other: Seen, numbers: Sequence[Array | None]) -> Source:
    """Return the other's pattern in the input's rows and columns, given the `numbers` of those that are named."""
    pattern = other.pattern()
    for axis, each in enumerate(numbers):
        if each is not None:
            pattern = renumber(pattern, axis, each, seen.shape[axis] or 0)
    if pattern.shape != seen.shape:
        raise UsageError(
            f"the shape is {format_shape(other.shape)}, and that of the input is {format_shape(seen.shape)}.",
            hint="Give both the same rows and columns. An edge list needs from-edges first.",
        )
    return pattern


def invert(positions: Array, size: int) -> Array:
    numbers = np.full(size, ABSENT)
    numbers[positions] = np.arange(len(positions))
    return numbers
