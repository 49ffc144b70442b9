"""`k-core`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.segments import offsets_from_counts
from tensorprep.backend.sorting import stable_order
from tensorprep.engine.alignment import Alignment
from tensorprep.engine.executors.groups import find_groups
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.positions import true_positions
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Positions
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_list
from tensorprep.ops.base.kinds import COUNT, list_of
from tensorprep.ops.base.op import param
from tensorprep.ops.base.selection_op import PartSize, Selection, SelectionOp
from tensorprep.ops.shared.alignment import align
from tensorprep.ops.shared.edge_lists import PICK_COLUMNS
from tensorprep.ops.shared.operands import require_sortable

_MINIMUMS = list_of(COUNT.read, "N", "Sequence[int] | int")
_BYTES_PER_ID = 32
"""For each row of each key: its code, and an index from ids to rows while that is being sorted."""
_ROWS_PER_STEP = 64
"""NumPy tests about so many rows in the time that Python takes to drop one."""
_SPARE_PASSES = 16
"""How many passes may drop few rows before it pays to build an index."""


class KCore(SelectionOp):
    """Drop rows until every id occurs at least --min times.

    Each --key is a column of ids, such as users or items, as numbers or text. Dropping a rare item's rows can make a
    user rare, so this repeats until nothing changes. Every array follows, and rows keep their order.
    """

    name = "k-core"
    group = "Rows"
    example = "events.npz --key user --key item --min 3 -o out/core.npz"

    min: tuple[int, ...] = param(_MINIMUMS, "The fewest rows for an id. A list has one for each key.", main=True)

    def validate(self) -> None:
        if self.as_:
            raise UsageError("--as does not go with k-core, as all columns lose the same rows.")

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        return self._id_keys(bundle)

    def held_bytes(self, bundle: Bundle) -> int:
        return _BYTES_PER_ID * len(self._id_keys(bundle)) * (self.alignment(bundle).length or 0)

    def _id_keys(self, bundle: Bundle) -> list[str]:
        if not self.key and len(bundle.data_keys()) > 1 and bundle.main is None:
            raise UsageError(f"nothing says which of {bundle.describe()} hold ids.", hint=PICK_COLUMNS)
        keys = self.select_keys(bundle)
        for key in keys:
            spec = bundle.arrays[key].spec
            if not spec.dense or spec.rank != 1:
                raise UsageError(
                    f"k-core works on columns of ids, and '{key}' is {spec}.",
                    hint=f"Use it on the table, before from-parts or from-edges. {PICK_COLUMNS}",
                )
            require_sortable(spec, f"'{key}'")
        return keys

    def alignment(self, bundle: Bundle) -> Alignment:
        keys = self._id_keys(bundle)
        rows = align(bundle, (), self.axis, tested=list(filter(None, [bundle.label(keys[0])])))
        if others := [key for key in keys if key not in rows.axes]:
            raise UsageError(f"{bundle.describe(others)} does not run over the {rows.label or 'rows'}.")
        return rows

    def plan(self, rows: Alignment) -> list[PartSize]:
        keys = self._id_keys(rows.bundle)
        if len(self.min) not in (1, len(keys)):
            raise UsageError(
                f"--min has {len(self.min)} numbers for {format_list(keys)}.", hint="Give one, or one for each key."
            )
        return [PartSize(None)]

    def run(self, rows: Alignment, length: int) -> list[Selection]:
        keys = self._id_keys(rows.bundle)
        columns = {}
        for key, least in zip(keys, cycle(self.min)):
            groups = find_groups(rows.bundle.find(key), f"'{key}'")
            if groups.has_missing():
                raise DataError(
                    f"some ids in '{key}' are missing, and those rows need not share one.",
                    hint=f"Leave them out first, with take --where 'not ismissing({key})'.",
                )
            columns[key] = _Column(groups.codes, groups.counts(), least)
        kept = _peel(list(columns.values()))
        _note_result(len(kept), length, columns)
        return [Selection(kept)]


class _Column(NamedTuple):
    codes: Array
    counts: Array
    """How many of each id's rows are still kept."""
    least: int


def _peel(columns: Sequence[_Column]) -> Positions:
    """Return the rows of the core, and update the counts. The number of passes over all rows is bounded."""
    kept = np.ones(len(columns[0].codes), bool)
    spare_passes = _SPARE_PASSES
    while len(rare := _find_rare_rows(columns, kept)):
        if len(rare) * _ROWS_PER_STEP < len(kept):
            spare_passes -= 1
        if not spare_passes:
            _peel_row_by_row(columns, kept, rare.tolist())
            break
        kept[rare] = False
        for codes, counts, _ in columns:
            counts -= np.bincount(codes[rare], minlength=len(counts))
    return true_positions([kept], len(kept))


def _find_rare_rows(columns: Sequence[_Column], kept: Array) -> Array:
    rare = np.zeros(len(kept), bool)
    for codes, counts, least in columns:
        is_rare = (counts > 0) & (counts < least)
        if is_rare.any():
            rare |= blocks.take_along(is_rare, codes)
    return np.flatnonzero(rare & kept)


def _peel_row_by_row(columns: Sequence[_Column], kept: Array, to_drop: list[int]) -> None:
    """Drop these rows and all that become rare. A long chain would otherwise take a pass for each link."""
    # Single items are read several times faster through a memoryview than from an array.
    is_kept, indexed = kept.data, []
    for codes, counts, least in columns:
        offsets = offsets_from_counts(np.bincount(codes))
        indexed.append((codes.data, counts.data, least, stable_order(codes).data, offsets.data))
    while to_drop:
        row = to_drop.pop()
        if not is_kept[row]:
            continue
        is_kept[row] = False
        for codes, counts, least, rows_by_id, offsets in indexed:
            code = codes[row]
            counts[code] -= 1
            if counts[code] == least - 1:
                to_drop.extend(rows_by_id[offsets[code] : offsets[code + 1]])


def _note_result(kept: int, length: int, columns: Mapping[str, _Column]) -> None:
    ids = [f"{np.count_nonzero(each.counts):,} of {len(each.counts):,} ids in '{key}'" for key, each in columns.items()]
    note(f"kept {kept:,} of {length:,} rows, {format_list(ids)}.")
    if length and not kept:
        note("the result is empty. Try a lower --min.")
