"""The memory that a step needs, as far as specs tell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.streams import row_memory
from tensorprep.model.bundle import Bundle, Part
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec, product
from tensorprep.model.wording import format_shape
from tensorprep.ops.base.op import Op

_PROCESS_BYTES = 45 << 20
"""The interpreter with NumPy and a format's libraries."""
_BLOCK_COPIES = 2
"""A block in flight is held as a step's input and as its result."""
_KEY_BYTES = 8
"""A sort packs an entry's coordinates into one key."""
_COORDINATE_BYTES = 16
_PART_BYTES, _PART_ARRAY_BYTES = 4000, 1000
_SPARE_BYTES = 48 << 20
"""Of what the process is allowed beyond the budget."""


class _Array(NamedTuple):
    spec: Spec
    size: int
    """Its stored values, or a guess at them."""

    @property
    def spooled_bytes(self) -> int:
        return self.size * (self.spec.itemsize + (_KEY_BYTES if self._has_entries else 0))

    @property
    def bytes_in_flight(self) -> int:
        values = min(self.size, (budget().threads + 1) * budget().block_items)
        return _BLOCK_COPIES * values * (self.spec.itemsize + (_COORDINATE_BYTES if self._has_entries else 0))

    @property
    def _has_entries(self) -> bool:
        return self.spec.layout in ("coo", "csr", "csc")


class MemoryEstimate:
    """The memory of a whole process, as the steps of a pipeline are added one by one.

    Steps are lazy and work at the same time, so each adds to those before it. Besides the process itself, there are
    the blocks in flight, the indexes that ops hold, and the data that a sort or a reordering keeps until it has all.
    """

    def __init__(self) -> None:
        self._blocks = self._held = self._spooled = self._last_spool = 0
        self._guessed_counts: dict[Source, int] = {}

    @property
    def total(self) -> int:
        return _PROCESS_BYTES + self._blocks + self._held + min(self._spooled, budget().total // 2)

    def guess_bytes(self, source: Source) -> int:
        """Return an array's size. Where values decide it, entries are taken to be spread evenly over the cells."""
        return self._describe(source).spooled_bytes

    def add_save(self, bundle: Bundle) -> None:
        for source in bundle.arrays.values():
            self._add_blocks(self._describe(source))

    def add_op(self, op: Op, before: Bundle, after: Bundle, held_bytes: int) -> None:
        self._held += held_bytes
        # A result under a new name came from an array that the op read or dropped.
        keys = {*op.extra_reads(before), *(before.arrays.keys() - after.arrays.keys())}
        others = [source for key, source in before.arrays.items() if key in keys]
        largest = max(others, key=lambda source: self._describe(source).spooled_bytes, default=None)
        spool = 0
        for key, result in changed_arrays(before, after).items():
            if source := before.arrays.get(key, largest):
                spool = max(spool, self._add_result(op, self._describe(source), result))
        if spool:  # one spool drains while the next fills
            self._spooled, self._last_spool = max(self._spooled, self._last_spool + spool), spool

    def _add_result(self, op: Op, source: _Array, result: Source) -> int:
        """Count the blocks of one result, and return the bytes that are spooled for it."""
        share = 1.0
        if source.spec.cells and result.spec.cells is not None:
            share = result.spec.cells / source.spec.cells
        self._guessed_counts[result] = round(source.size * share)
        made = self._describe(result)
        self._add_blocks(made)
        reads_only_its_rows = source.spec.major is not None and source.spec.shape[1:] == result.spec.shape[1:]
        if not reads_only_its_rows:
            self._add_blocks(source)
        if op.reorders() or needs_sort(source.spec, result.spec):
            return min(source.spooled_bytes, made.spooled_bytes)
        return 0

    def _add_blocks(self, array: _Array) -> None:
        self._blocks = max(self._blocks, array.bytes_in_flight)

    def _describe(self, source: Source) -> _Array:
        spec = source.spec
        counts = (spec.stored_count, self._guessed_counts.get(source), source.cost.max_nnz, spec.cells, budget().total)
        return _Array(spec, next(count for count in counts if count is not None))


def needs_sort(source: Spec, result: Spec) -> bool:
    """Return whether the entries of the result come in another order than the source's."""
    if result.layout == "coo":
        return result.canonical and source.layout in ("coo", "csc") and not source.canonical
    if source.layout == "coo":
        return not source.canonical or result.layout == "csc"
    return (source.layout == "csc") != (result.layout == "csc")


def changed_arrays(before: Bundle, after: Bundle) -> dict[str, Source]:
    return {key: source for key, source in after.arrays.items() if source is not before.arrays.get(key)}


def require_room_for_parts(parts: Sequence[Part]) -> None:
    """Refuse more parts than a step can hold the results of. Only a last `Save` takes them one at a time."""
    if len(parts) > 1:
        each = _PART_BYTES + _PART_ARRAY_BYTES * len(parts[0].bundle.variables)
        budget().require(len(parts) * each - _SPARE_BYTES, f"a further step on {len(parts):,} parts")


def require_held_bytes(op: Op, bundle: Bundle) -> int:
    held = op.held_bytes(bundle)
    budget().require(held, "its index")
    return held


def require_memory(op: Op, before: Bundle, made: Sequence[Part]) -> int:
    """Return the bytes that the op must hold beyond blocks, or refuse it if they exceed the budget."""
    held = require_held_bytes(op, before)
    changed = {key: new for part in made for key, new in changed_arrays(before, part.bundle).items()}
    whole_rows = [source.spec for source in changed.values() if source.spec.layout == "row_sparse"]
    if op.needs_whole_rows:
        specs = [source.spec for source in (*changed.values(), *map(before.arrays.get, changed)) if source]
        whole_rows += [spec for spec in specs if not spec.sparse]
    rows = {row_memory(product(spec.shape[1:]) or 0, spec.dtype): spec for spec in whole_rows}
    widest = max(rows, default=0)
    if widest:
        budget().require(held + widest, f"a row of {format_shape(rows[widest].shape[1:])} values")
    return held + widest
