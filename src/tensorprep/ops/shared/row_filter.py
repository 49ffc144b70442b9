"""The four ways to say which rows: by index, mask, name or condition."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from tensorprep.engine.alignment import Alignment
from tensorprep.engine.runtime.context import note
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import field_names, is_str_or_bytes
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Positions, Source
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_list
from tensorprep.ops.base.kinds import ALL_NAMES, ARRAY, CONDITION, NAMES
from tensorprep.ops.base.op import Op, param
from tensorprep.ops.shared.operands import load_text, read_index, read_mask, require_index, require_vector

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

    def filter_labels(self, bundle: Bundle) -> set[str]:
        """Return the labels of the bundle's axes that the condition, the mask or --among runs over."""
        labels = self.tested_labels(bundle, [self.mask, self.among])
        keys = self.where.find_keys(bundle) if self.where else []
        return labels | {label for key in keys if (label := bundle.label(key))}

    def count_rows(self, rows: Alignment) -> int | None:
        """Check the options against the specs. Return how many rows are kept, or None if that depends on values."""
        if self.index:
            require_index(self.index.spec, "--index")
            return self.index.spec.shape[0]
        if self.names:
            require_vector(self.names.spec, "--names")
            require_vector(self._row_names(rows).spec, "--among", rows.length)
            if field_names(self.names.spec.dtype) or field_names(self._row_names(rows).spec.dtype):
                raise UsageError("records are not names.", hint="Pick one field, as KEY/FIELD.")
            return self.names.spec.shape[0]
        if self.mask:
            require_vector(self.mask.spec, "--mask", rows.length)
        if self.where:
            self.where.check(rows.bundle, rows.length)
            tested = {label for key in self.where.find_keys(rows.bundle) if (label := rows.bundle.label(key))}
            if rows.label and (others := tested - {rows.label}):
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
        return self._find_named_rows(rows, self.names)

    def _find_named_rows(self, rows: Alignment, wanted: Source) -> Array:
        from tensorprep.engine.matching import ABSENT, match, spell_name

        known = self.align_operand(self._row_names(rows), rows.bundle, rows.label)
        what = "--among" if self.among else f"the names of the {rows.label}"
        positions = match(wanted, known, what)
        absent = np.flatnonzero(positions == ABSENT)
        if not len(absent):
            return positions
        # None being there, they may be other names, such as the symbols of genes that are indexed by id.
        if len(absent) == len(positions) and not self.among:
            found = {key: match(wanted, rows.bundle.arrays[key], what) for key in _list_text_columns(rows)}
            found = {key: each for key, each in found.items() if ABSENT not in each}
            if len({each.tobytes() for each in found.values()}) > 1:
                raise DataError(
                    f"the names are in {format_list(found)}, at different positions.",
                    hint=f"Say which to look in, as with --among :{next(iter(found))}.",
                )
            for key, positions in found.items():
                note(f"the names were found in '{key}'.")
                return positions
        raise DataError(
            f"'{spell_name(wanted, int(absent[0]))}' is not in {what} ({len(absent):,} such in all).",
            hint=f"The names are {format_list(load_text(known), 4)}." if known.shape[0] else "",
        )

    def _row_names(self, rows: Alignment) -> Source:
        if self.among:
            return self.among
        if rows.label is None or rows.label not in rows.bundle.indexes:
            raise UsageError(
                "this file does not say what its rows are called.", hint="Add --among, such as --among :node_names."
            )
        return rows.bundle.find(rows.bundle.indexes[rows.label])


def _list_text_columns(rows: Alignment) -> list[str]:
    specs = {key: rows.bundle.arrays[key].spec for key in rows.axes}
    return [
        key for key, spec in specs.items() if spec.layout == "dense" and spec.rank == 1 and is_str_or_bytes(spec.dtype)
    ]
