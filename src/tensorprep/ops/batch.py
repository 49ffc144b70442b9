"""`batch`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorprep.backend.masks import first_true
from tensorprep.backend.segments import number_within_runs
from tensorprep.engine.alignment import Alignment
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.ordering import BYTES_PER_SORTED_POSITION, order_by_codes
from tensorprep.engine.executors.windows import count_windows, stack_windows
from tensorprep.engine.runtime.context import budget
from tensorprep.model.bundle import AxisPlace, Bundle, Part
from tensorprep.model.dtypes import format_dtype
from tensorprep.model.errors import UsageError
from tensorprep.model.lazy import map_sequence
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.tensors import Array
from tensorprep.ops.base.kinds import COUNT, FLAG, choice
from tensorprep.ops.base.op import param
from tensorprep.ops.base.selection_op import PartSize, Selection, SelectionOp, first_and_last, require_few_parts
from tensorprep.ops.shared.row_groups import GroupedOp, Grouping


class _Epoch(NamedTuple):
    """The rows of one pass. Those before 0 or past the last row wrap around."""

    start: int
    """Negative when it opens with rows carried over from the epoch before."""
    stop: int
    batches: int


class _GroupedEpoch(NamedTuple):
    """One pass over each group in turn."""

    rows: Array
    starts: Array
    """For each batch, as the fields below are: where it starts in `rows`."""
    sizes: Array
    filler: Array
    carried: Array


class Batch(GroupedOp, SelectionOp):
    """Cut every array into batches of rows, keeping each dtype.

    Outputs name them by {i} or {batch}, from 0, and by {epoch}. Without {i} or {batch} in the output, the batches
    are stacked along a new first axis, which needs --axis 0. With a --stride below --size, they are overlapping
    windows.

    With --per, each group is cut as if it were the whole input, so no batch crosses two, and --last applies to each.
    The groups come in sorted order, and the rows of a group in their own.
    """

    name = "batch"
    group = "Rows"
    example = "images.npz --size 32 --last pad -o 'out/batch-{i:04d}.npz' --json"
    output_fields = ("i", "batch", "epoch")

    size: int = param(COUNT, "Rows in each batch.", main=True)
    stride: int | None = param(COUNT, "Rows from the start of one batch to the next. [default: the size]", None)
    last: str = param(
        choice("keep", "pad", "discard", "roll-over"),
        "A short last batch: keep it, fill it from the first rows, drop it, or open the next epoch with it.",
        "keep",
    )
    epochs: int = param(COUNT, "How many passes over the rows.", 1)
    json: bool = param(FLAG, "Print each batch's arrays, filler rows and carried rows.", False)

    stacked = False
    grouped_epochs: Sequence[_GroupedEpoch] = ()

    @property
    def step(self) -> int:
        return self.stride or self.size

    def validate(self) -> None:
        if self.last == "roll-over" and self.step != self.size:
            raise UsageError("--last roll-over does not go with --stride.", hint="Choose keep, pad or discard.")

    def for_outputs(self, fields: Collection[str]) -> Batch:
        return self.replace(stacked="i" not in fields and "batch" not in fields)

    def alignment(self, bundle: Bundle) -> Alignment:
        return self.align_with(bundle, self.per)

    def held_bytes(self, bundle: Bundle) -> int:
        return BYTES_PER_SORTED_POSITION * (self.alignment(bundle).length or 0) if self.per else 0

    def reorders(self) -> bool:
        return bool(self.per)

    def whole_groups_key(self, bundle: Bundle) -> str | None:
        key = self.first_per_key(bundle)
        return key if key and self.as_ is None and key in self.alignment(bundle).axes else None

    def mixed_axes(self, bundle: Bundle) -> Mapping[str, Sequence[AxisPlace]]:
        if self.step >= self.size:
            return {}
        rows = self.alignment(bundle)
        return {key: [AxisPlace(None, axes[0])] for key, axes in rows.axes.items() if axes}

    def plan_parts(self, bundle: Bundle) -> list[Part]:
        return list(self._finish_parts(bundle, super().plan_parts(bundle)))

    def run_parts(self, bundle: Bundle) -> Sequence[Part]:
        op = self.replace(grouped_epochs=self._cut_groups(bundle)) if self.per else self
        return op._finish_parts(bundle, SelectionOp.run_parts(op, bundle))

    def plan(self, rows: Alignment) -> list[PartSize]:
        epochs = first_and_last(self.epochs)
        self.check_per(rows.length)
        if rows.length is None or self.per:
            size = None if self.stacked or self.last == "keep" else self.size
            return [PartSize(size, self._labels(epoch, i)) for epoch in epochs for i in range(self._part_count(2))]
        require_few_parts(self.epochs * self._part_count(max(1, count_windows(rows.length, self.size, self.step))))
        if self.stacked and self.last == "keep" and self._has_short_batch(rows.length):
            raise _short_batch_error(f"{rows.length} rows")
        sizes = []
        for number in epochs:
            epoch = self._epoch(number, rows.length)
            for i in first_and_last(self._part_count(epoch.batches)):
                sizes.append(PartSize(len(self._rows(epoch, i)), self._labels(number, i)))
        return sizes

    def run(self, rows: Alignment, length: int) -> list[Selection]:
        if self.per:
            return self._select_grouped()
        selections = []
        for number in range(self.epochs):
            epoch = self._epoch(number, length)
            for i in range(self._part_count(epoch.batches)):
                selections.append(Selection(_wrap_around(self._rows(epoch, i), length), self._labels(number, i)))
        return selections

    def _select_grouped(self) -> list[Selection]:
        if self.stacked:
            return [Selection(epoch.rows, self._labels(number, 0)) for number, epoch in enumerate(self.grouped_epochs)]
        require_few_parts(sum(len(epoch.starts) for epoch in self.grouped_epochs))
        return [
            Selection(epoch.rows[start : start + size], self._labels(number, i))
            for number, epoch in enumerate(self.grouped_epochs)
            for i, (start, size) in enumerate(zip(epoch.starts, epoch.sizes, strict=True))
        ]

    def _cut_groups(self, bundle: Bundle) -> list[_GroupedEpoch]:
        self.plan_parts(bundle)
        rows = self.alignment(bundle)
        grouping = self.grouping(rows.bundle, rows.label)
        groups = grouping.groups_of(rows.length or 0)
        order, lengths = order_by_codes([groups.codes]), groups.counts()
        if self.last == "roll-over":
            return [self._grouped_epoch(number, grouping, lengths, order) for number in range(self.epochs)]
        return [self._grouped_epoch(0, grouping, lengths, order)] * self.epochs

    def _grouped_epoch(self, number: int, grouping: Grouping, lengths: Array, order: Array) -> _GroupedEpoch:
        distinct, length_numbers = np.unique(lengths, return_inverse=True)
        epochs = np.array([self._epoch(number, length) for length in distinct.tolist()], np.int64)
        begins, ends, batches = epochs.reshape(-1, 3)[length_numbers].T
        spans = ends - begins
        total = int(spans.sum(dtype=float))
        budget().reserve(8 * total, f"the order of {total:,} rows")
        budget().require(BYTES_PER_SORTED_POSITION * total, f"cutting {total:,} rows into batches")
        places = (number_within_runs(spans) + np.repeat(begins, spans)) % np.repeat(lengths, spans)
        rows = order[places + np.repeat(np.cumsum(lengths) - lengths, spans)]

        owners = np.repeat(np.arange(len(lengths)), batches)
        offsets = number_within_runs(batches) * self.step
        sizes = np.minimum(spans[owners] - offsets, self.size)
        if self.stacked and (short := first_true(sizes < self.size)) is not None:
            raise _short_batch_error(f"the {lengths[owners[short]]} rows of the group {grouping.spell(owners[short])}")
        firsts = begins[owners] + offsets
        return _GroupedEpoch(
            rows,
            starts=(np.cumsum(spans) - spans)[owners] + offsets,
            sizes=sizes,
            filler=np.maximum(firsts + sizes - lengths[owners], 0),
            carried=np.maximum(-firsts, 0),
        )

    def summary(self, parts: Sequence[Part]) -> str | None:
        if not self.json:
            return None
        import json

        return json.dumps({"batches": [{**part.labels, **part.report} for part in parts]}, indent=2)

    def _part_count(self, batches: int) -> int:
        return 1 if self.stacked else batches

    def _has_short_batch(self, length: int) -> bool:
        """Return whether another batch would start after the whole ones, and hold rows that none of them has."""
        whole = count_windows(length, self.size, self.step)
        return length > max(whole * self.step, self._span(whole))

    def _span(self, batches: int) -> int:
        """Return the rows from the start of the first of so many whole batches to the end of the last."""
        return (batches - 1) * self.step + self.size if batches else 0

    def _epoch(self, number: int, length: int) -> _Epoch:
        carried = number * length % self.size if self.last == "roll-over" else 0
        batches = count_windows(length + carried, self.size, self.step)
        if self.last in ("keep", "pad") and self._has_short_batch(length):
            batches += 1
        stop = self._span(batches) - carried
        return _Epoch(-carried, min(stop, length) if self.last == "keep" else stop, batches)

    def _rows(self, epoch: _Epoch, i: int) -> range:
        whole = range(epoch.start, epoch.stop)
        return whole if self.stacked else whole[i * self.step : i * self.step + self.size]

    def _labels(self, epoch: int, i: int) -> dict[str, str | int]:
        return {"epoch": epoch} if self.stacked else {"epoch": epoch, "i": i, "batch": i}

    def _finish_parts(self, bundle: Bundle, parts: Sequence[Part]) -> Sequence[Part]:
        """Return the parts stacked, and with their reports, where that is asked for."""
        rows = self.alignment(bundle)
        keys = [self.as_] if self.as_ else list(rows.axes)
        if self.stacked:
            if unreadable := [key for key in rows.followers if key in bundle.opaque]:
                raise UsageError(
                    f"batches of '{unreadable[0]}' cannot be stacked.", hint="Put {i} in the output's name."
                )
            if any(axes not in ((0,), ()) for axes in rows.axes.values()):
                raise UsageError("only batches of the first axis can be stacked.", hint="Put {i} in the output's name.")
            parts = [part._replace(bundle=self._stack_batches(part, keys)) for part in parts]
        if not self.json or (length := rows.length) is None:
            return parts
        return map_sequence(lambda part: part._replace(report=self._report(part, keys, length)), parts)

    def _stack_batches(self, part: Part, keys: list[str]) -> Bundle:
        bundle, stacks = part.bundle, {}
        starts = self.grouped_epochs[int(part.labels["epoch"])].starts if self.grouped_epochs else None
        stack = partial(self._stack, starts=starts)
        for key in keys:
            dims = (None, None, *bundle[key].dims[1:])
            stacks[key] = bundle[key].moved(stack, dims if any(dims) else ()).replace(entry_dim=None)
        return bundle.with_variables(stacks).replace(default_dims={}, axis_required=False)

    def _stack(self, source: Source, starts: Array | None) -> Source:
        spec = source.spec
        if spec.layout == "list":
            raise UsageError("batches of lists cannot be stacked.", hint="Put {i} in the output's name.")
        count = None if spec.shape[0] is None else count_windows(spec.shape[0], self.size, self.step)
        shape = (count, self.size, *spec.shape[1:])
        result = spec.replace(layout="coo" if spec.sparse else "dense", shape=shape, nnz=None, canonical=False)
        if isinstance(source, Planned):
            return Planned(result)
        return restore_layout(stack_windows(source, self.size, self.step, starts), result.layout)

    def _report(self, part: Part, keys: list[str], length: int) -> dict[str, object]:
        number, i = int(part.labels["epoch"]), int(part.labels.get("i", 0))
        if self.grouped_epochs:
            epoch, batches = self.grouped_epochs[number], slice(None) if self.stacked else i
            filler, carried = int(epoch.filler[batches].sum()), int(epoch.carried[batches].sum())
        else:
            rows = self._rows(self._epoch(number, length), i)
            filler, carried = max(0, rows.stop - length), max(0, -rows.start)
        specs = {key: part.bundle.arrays[key].spec for key in keys}
        return {
            "filler": filler,
            "carried": carried,
            "arrays": [
                {"key": key, "layout": spec.layout, "shape": spec.shape, "dtype": format_dtype(spec.dtype)}
                for key, spec in specs.items()
            ],
        }


def _short_batch_error(rows: str) -> UsageError:
    return UsageError(
        f"{rows} leave a short batch, which cannot be stacked.",
        hint="Choose --last pad or discard, or put {i} in the output's name.",
    )


def _wrap_around(rows: range, length: int) -> Positions:
    if rows.start >= 0 and rows.stop <= length:
        return rows
    return np.arange(rows.start, rows.stop) % length
