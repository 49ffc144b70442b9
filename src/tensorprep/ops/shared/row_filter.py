"""The four ways to say which rows: by index, mask, name or condition."""

from __future__ import annotations

from collections.abc import Collection

from tensorprep.engine.runtime.context import note
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_str_or_bytes, kind_of
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Positions, Source
from tensorprep.model.tensors import Array
from tensorprep.model.text import isin_text
from tensorprep.ops.base.kinds import ARRAY, NAMES
from tensorprep.ops.base.op import Op, param
from tensorprep.ops.shared.alignment import Alignment
from tensorprep.ops.shared.condition import CONDITION, Condition
from tensorprep.ops.shared.operands import find_names, load_text, read_index, read_mask, require_index, require_vector


class RowFilter(Op):
    index: Source | None = param(
        ARRAY, "Positions, in the order wanted. Negative ones count from the end.", None, main=True
    )
    mask: Source | None = param(ARRAY, "True or 1 at each position to keep.", None)
    names: Source | None = param(NAMES, "Names, in the order wanted.", None)
    among: Source | None = param(NAMES, "The name of each position, where the format has none.", None)
    where: Condition | None = param(CONDITION, "Comparisons joined by and/or, such as 'labels == 3'.", None)

    def validate(self) -> None:
        if self.exactly_one("index", "mask", "names", "where") != "names" and self.among:
            raise UsageError("--among goes with --names.")

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        tested = [each.key for each in self.where.comparisons] if self.where else []
        return [*super().extra_reads(bundle), *tested]

    def reorders(self) -> bool:
        return self.index is not None or self.names is not None

    def tested_labels(self, bundle: Bundle) -> set[str]:
        """Return the bundle's axes that the condition or the mask runs over."""
        labels = [bundle.label(each.key) for each in self.where.comparisons] if self.where else []
        return {label for label in [*labels, self.operand_label(self.mask)] if label and label in bundle.axis_lengths()}

    def filtered_count(self, rows: Alignment) -> int | None:
        if self.index:
            require_index(self.index.spec, "--index")
            return self.index.spec.shape[0]
        if self.names:
            require_vector(self.names.spec, "--names")
            require_vector(self._all_names(rows).spec, "--among", rows.length)
            if "V" in (kind_of(self.names.spec.dtype), kind_of(self._all_names(rows).spec.dtype)):
                raise UsageError("records are not names.", hint="Pick one field, as KEY/FIELD.")
            return self.names.spec.shape[0]
        if self.mask:
            require_vector(self.mask.spec, "--mask", rows.length)
        if self.where:
            self.where.check(rows.bundle, rows.length)
            if rows.label and (others := self.tested_labels(rows.bundle) - {rows.label}):
                raise UsageError(f"--where tests {' and '.join(sorted(others))}, but the axis runs over {rows.label}.")
        return None

    def filtered_positions(self, rows: Alignment) -> Positions:
        if self.index:
            return read_index(self.index, rows.length or 0, "--index", negative=True)
        if self.mask:
            return read_mask(self.align_operand(self.mask, rows.bundle, rows.label), "--mask")
        if self.where:
            return self.where.positions(rows.bundle)
        assert self.names
        all_names = self.align_operand(self._all_names(rows), rows.bundle, rows.label)
        wanted, known = load_text(self.names), load_text(all_names)
        if not self.among and not isin_text(wanted, known).any():
            known = _other_names(rows, wanted, known)
        return find_names(
            wanted, known, f"the names of the {rows.label}" if rows.label and not self.among else "--among"
        )

    def _all_names(self, rows: Alignment) -> Source:
        if self.among:
            return self.among
        if rows.label not in rows.bundle.names:
            raise UsageError(
                "this file does not say what its rows are called.", hint="Add --among, such as --among :node_names."
            )
        return rows.bundle.find(rows.bundle.names[rows.label or ""])


def _other_names(rows: Alignment, wanted: Array, usual: Array) -> Array:
    """A text column that has all the wanted names, such as the symbols of genes that are named by id."""
    for key, source in rows.bundle.arrays.items():
        if rows.bundle.label(key) == rows.label and source.spec.rank == 1 and is_str_or_bytes(source.spec.dtype):
            values = load_text(source)
            if isin_text(wanted, values).all():
                note(f"the names were found in '{key}'.")
                return values
    return usual
