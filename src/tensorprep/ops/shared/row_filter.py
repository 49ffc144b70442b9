"""The four ways to say which rows: by index, mask, name or condition."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from tensorprep.engine.packing import read_unpacked
from tensorprep.engine.runtime.context import note
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_integer_or_float, is_str_or_bytes, kind_of
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Positions, Source
from tensorprep.model.tensors import Array
from tensorprep.model.text import isin_text
from tensorprep.ops.base.kinds import ALL_NAMES, ARRAY, CONDITION, NAMES
from tensorprep.ops.base.op import Op, param
from tensorprep.ops.shared.alignment import Alignment
from tensorprep.ops.shared.operands import (
    find_names,
    load_text,
    read_index,
    read_mask,
    require_index,
    require_vector,
    respell_numbers,
)

if TYPE_CHECKING:
    from tensorprep.ops.shared.condition import Condition


class RowFilter(Op):
    """The options with which `take` and `subgraph` choose rows."""

    index: Source | None = param(
        ARRAY, "Positions, in the order wanted. Negative ones count from the end.", None, main=True
    )
    mask: Source | None = param(ARRAY, "True or 1 at each position to keep.", None)
    names: Source | None = param(NAMES, "Names, in the order wanted.", None)
    among: Source | None = param(ALL_NAMES, "The name of each position, where the format has none.", None)
    where: Condition | None = param(CONDITION, "An expression, such as 'labels == 3 and a / b < 0.1'.", None)

    def validate(self) -> None:
        if self.exactly_one("index", "mask", "names", "where") != "names" and self.among:
            raise UsageError("--among goes with --names.")

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        tested = self.where.find_keys(bundle) if self.where else []
        return [*super().extra_reads(bundle), *tested]

    def reorders(self) -> bool:
        return self.index is not None or self.names is not None

    def tested_labels(self, bundle: Bundle) -> set[str]:
        """Return the labels of the bundle's axes that the condition or the mask runs over."""
        labels = {self.operand_label(self.mask)}
        if self.where:
            labels.update(map(bundle.label, self.where.find_keys(bundle)))
        return {label for label in bundle.sizes if label in labels}

    def count_rows(self, rows: Alignment) -> int | None:
        """Check the options against the specs. Return how many rows are kept, or None if that depends on values."""
        if self.index:
            require_index(self.index.spec, "--index")
            return self.index.spec.shape[0]
        if self.names:
            require_vector(self.names.spec, "--names")
            require_vector(self._row_names(rows).spec, "--among", rows.length)
            if "V" in (kind_of(self.names.spec.dtype), kind_of(self._row_names(rows).spec.dtype)):
                raise UsageError("records are not names.", hint="Pick one field, as KEY/FIELD.")
            return self.names.spec.shape[0]
        if self.mask:
            require_vector(self.mask.spec, "--mask", rows.length)
        if self.where:
            self.where.check(rows.bundle, rows.length)
            if rows.label and (others := self.tested_labels(rows.bundle) - {rows.label}):
                raise UsageError(f"--where tests {' and '.join(sorted(others))}, but the axis runs over {rows.label}.")
        return None

    def find_rows(self, rows: Alignment) -> Positions:
        """Return the positions of the rows to keep."""
        if self.index:
            return read_index(self.index, rows.length or 0, "--index", negative=True)
        if self.mask:
            return read_mask(self.align_operand(self.mask, rows.bundle, rows.label), "--mask")
        if self.where:
            return self.where.find_positions(rows.bundle)
        assert self.names
        return self._find_named_rows(rows, load_text(self.names))

    def _find_named_rows(self, rows: Alignment, wanted: Array) -> Array:
        row_names = self.align_operand(self._row_names(rows), rows.bundle, rows.label)
        known = load_text(row_names)
        if not self.among and not isin_text(wanted, known).any():
            positions = _find_in_text_columns(rows, wanted)
            if positions is not None:
                return positions
        if is_integer_or_float(row_names.spec.dtype):
            wanted = respell_numbers(wanted, row_names.spec.dtype)
        return find_names(wanted, known, "--among" if self.among else f"the names of the {rows.label}")

    def _row_names(self, rows: Alignment) -> Source:
        if self.among:
            return self.among
        if rows.label not in rows.bundle.names:
            raise UsageError(
                "this file does not say what its rows are called.", hint="Add --among, such as --among :node_names."
            )
        return read_unpacked(rows.bundle, rows.bundle.names[rows.label or ""])


def _find_in_text_columns(rows: Alignment, wanted: Array) -> Array | None:
    """Return the names' positions in a text column that has them all, such as the symbols of genes named by id."""
    for key, source in rows.bundle.arrays.items():
        if rows.bundle.label(key) == rows.label and source.spec.rank == 1 and is_str_or_bytes(source.spec.dtype):
            column = load_text(source)
            if isin_text(wanted, column).all():
                note(f"the names were found in '{key}'.")
                return find_names(wanted, column, f"the names of the {rows.label}")
    return None
