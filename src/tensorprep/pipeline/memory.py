"""The memory that a step needs, as far as specs tell."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.streams import has_long_rows, row_memory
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


class MemoryEstimate:
    """The memory of a whole process, as the steps of a pipeline are added one by one.

    Steps are lazy and work at the same time, so each adds to those before it. Besides the process itself, there are
    the blocks in flight, the indexes that ops hold, and the data that a sort or a reordering keeps until it has all.
    """

    def __init__(self) -> None:
        self._blocks = self._held = self._spooled = self._last_spool = 0

    @property
    def total(self) -> int:
        return _PROCESS_BYTES + self._blocks + self._held + min(self._spooled, budget().total // 2)

    def add_files(self, sources: Iterable[Source]) -> None:
        """Count arrays that are read or written, one at a time."""
        self._blocks = max([self._blocks, *(_bytes_in_flight(source.spec) for source in sources)])

    def add_op(self, op: Op, before: Bundle, after: Bundle, held_bytes: int) -> None:
        results = changed_arrays(before, after)
        self.add_files(results.values())
        self._held += held_bytes
        # A result under a new name came from an array that the op read or dropped.
        others = [before.arrays[key] for key in op.extra_reads(before) if key in before.arrays]
        others += [source for key, source in before.arrays.items() if key not in after.arrays]
        largest = max(others, key=lambda source: _stored_bytes(source.spec), default=None)
        spool = 0
        for key, result in results.items():
            source = before.arrays.get(key, largest)
            if source and (op.reorders or _needs_sort(source.spec, result.spec)):
                spool = max(spool, min(_stored_bytes(source.spec), _stored_bytes(result.spec)))
        if spool:  # one spool drains while the next fills
            self._spooled, self._last_spool = max(self._spooled, self._last_spool + spool), spool


def _needs_sort(source: Spec, result: Spec) -> bool:
    """Return whether the entries of the result come in another order than the source's."""
    if result.layout == "coo":
        return result.canonical and source.layout in ("coo", "csc") and not source.canonical
    if source.layout == "coo":
        return not source.canonical or result.layout == "csc"
    return (source.layout == "csc") != (result.layout == "csc")


def _stored_bytes(spec: Spec) -> int:
    """Return the array's size in a spool. An unknown count is taken to be as large as it can be."""
    count = spec.stored_count if spec.stored_count is not None else spec.cells
    if count is None:
        return budget().total
    return count * _value_bytes(spec)


def _value_bytes(spec: Spec) -> int:
    return spec.itemsize + (_KEY_BYTES if spec.layout in ("coo", "csr", "csc") else 0)


def _bytes_in_flight(spec: Spec) -> int:
    values = budget().block_items
    if not spec.sparse and not has_long_rows(spec):
        values = max(values, math.prod(size or 1 for size in spec.shape[1:]))
    in_flight = (budget().threads + 1) * values * _value_bytes(spec)
    return _BLOCK_COPIES * min(in_flight, _stored_bytes(spec))


def changed_arrays(before: Bundle, after: Bundle) -> dict[str, Source]:
    return {key: source for key, source in after.arrays.items() if source is not before.arrays.get(key)}


def require_memory(op: Op, before: Bundle, made: Sequence[Part]) -> int:
    """Return the bytes that the op must hold beyond blocks, or refuse it if they exceed the budget."""
    held = op.held_bytes(before)
    budget().require(held, "its index")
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
