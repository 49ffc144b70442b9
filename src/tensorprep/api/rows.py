"""The arrays of a dataset that have its rows, and some of those rows as the caller's own arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypedDict

import numpy as np

from tensorprep.api.values import Value, to_value
from tensorprep.engine.epochs import Epoch, Mixing
from tensorprep.engine.executors.batches import Order, read_batches
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.row_readers import RowReader
from tensorprep.engine.executors.select import select
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import runtime
from tensorprep.engine.sources.basic import InMemory, host_blocks, load
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT, is_masked
from tensorprep.model.errors import TensorprepError, UsageError
from tensorprep.model.missing import missing_mask, spell_missing
from tensorprep.model.source import Positions, Source, Span
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Axis
from tensorprep.ops.shared.alignment import align

_DIRECT_READS = 4
"""So many calls for rows are answered from a compressed file itself, before it is decoded for good."""
_WIDEST_LABEL = 256
"""Longer text is not padded to one width in all batches."""


class _Form(TypedDict):
    """What makes an array's type the same in every batch."""

    width: int
    masked: bool


class Rows:
    def __init__(self, bundle: Bundle, axis: Axis | None, check: Callable[[], None]) -> None:
        """The rows are the `axis` with this label, or else the first. `check` is called after each read."""
        try:
            rows = align(bundle, (), axis or (None if bundle.axis_required else 0), rows_only=True)
        except UsageError as error:
            if axis is None:
                error.hint = "Pick the arrays with `keys`, or name the `axis` of the rows."
            raise
        self.length, self._check, self._reads = rows.length or 0, check, 0
        self.sources = {key: _move_to_front(rows.bundle.find(key), axes[0]) for key, axes in rows.axes.items()}
        self._readers = {key: RowReader(source) for key, source in self.sources.items()}
        self._epoch: Epoch | None = None
        """The last one, as its batches may be asked for one by one."""
        self._forms: dict[str, _Form] | None = None

    def prepare(self) -> None:
        """Decode what cannot be read by rows, once. Forked workers then share that work."""
        if self._forms is not None:
            return
        for reader in self._readers.values():
            reader.prepare()
        with suppress(TensorprepError):  # it comes again with that row
            self.take(np.arange(max(self.length - 1, 0), self.length))  # fills the caches of the ops
        self._forms = {key: _find_form(source) for key, source in self.sources.items()}

    def count_read(self) -> bool:
        """Return whether there have been so many calls for rows that it is time to `prepare`."""
        self._reads += 1
        return self._reads > _DIRECT_READS and self._forms is None

    def take(self, positions: Positions) -> dict[str, Source]:
        if not len(positions):
            return {key: select(source, range(0)) for key, source in self.sources.items()}
        (batch,) = self._read(lambda start, stop: positions[start:stop], [(0, len(positions))], len(positions))
        return batch

    def batches(self, mixing: Mixing | None, spans: Iterable[Span], window: int) -> Iterator[dict[str, Value]]:
        """Yield the rows at each span of places in an epoch. Call `prepare` first."""
        forms, gpu = self._forms, runtime().device.gpu
        assert forms is not None
        epoch = self._epoch
        if mixing and not (epoch and epoch.mixing == mixing):
            epoch = self._epoch = Epoch(self.length, mixing)
        for batch in self._read(epoch.rows if mixing and epoch else range, spans, window):
            yield {key: to_value(rows, gpu=gpu, **forms[key]) for key, rows in batch.items()}

    def _read(self, order: Order, spans: Iterable[Span], window: int) -> Iterator[dict[str, Source]]:
        return read_batches(self._readers, order, spans, window, _detach, self._check)


def _move_to_front(source: Source, axis: int) -> Source:
    return transpose(source, [axis, *(each for each in range(source.spec.rank) if each != axis)])


def _find_form(source: Source) -> _Form:
    spec, width, has_gaps = source.spec, 0, False
    measures = spec.dtype == TEXT and not spec.categories
    if spec.dtype == TEXT and spec.categories:
        width = _longest(spec.categories.values)
    seeks_gaps = spec.nullable and (spec.dtype == TEXT or is_masked(spec.dtype))
    for block in host_blocks(source.flat() or source) if measures or seeks_gaps else ():
        if measures:
            width = max(width, _longest(spell_missing(block.data, spec)))
        has_gaps = has_gaps or (seeks_gaps and bool(missing_mask(block.data).any()))
        if has_gaps == seeks_gaps and (width > _WIDEST_LABEL or not measures):
            break
    return _Form(width=0 if width > _WIDEST_LABEL else width, masked=has_gaps)


def _longest(text: Array) -> int:
    return max(map(len, text.ravel().tolist()), default=0)


def _detach(source: Source) -> Source:
    """Return the rows in arrays of their own, as the caller may write to them and keep them."""
    tensor = load(source, "a batch").map_arrays(lambda array: array if array.flags.owndata else array.copy())
    return InMemory(tensor).with_spec(categories=source.spec.categories, nullable=source.spec.nullable)


def to_own_value(source: Source) -> Value:
    """Return a whole array that shares no memory with what the dataset keeps."""
    gpu = runtime().device.gpu
    tensor = load(source, "the result", on_device=gpu).map_arrays(lambda array: array.copy())
    own = InMemory(tensor).with_spec(categories=source.spec.categories, nullable=source.spec.nullable)
    return to_value(own, gpu=gpu)


def split_rows(source: Source) -> list[Value]:
    """Return each row without the first axis. A sparse one is COO."""
    gpu, (count, *shape) = runtime().device.gpu, source.shape
    if not source.spec.sparse or not shape:
        values = to_value(restore_layout(source, "dense") if source.spec.sparse else source, gpu=gpu)
        return [values[row] for row in range(count)]
    rows = (restore_layout(select(source, range(row, row + 1)), "coo") for row in range(count))
    return [to_own_value(reshape(row, tuple(shape))) for row in rows]
