"""The plain selections of rows: `take`, `shuffle` and `shard`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tensorprep.engine.alignment import Alignment
from tensorprep.engine.executors.ordering import BYTES_PER_SORTED_POSITION, first_of_groups
from tensorprep.engine.executors.reorder import BYTES_PER_POSITION
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import from_array, load_values
from tensorprep.model.bundle import AxisPlace, Bundle, Part
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source, positions_to_array
from tensorprep.model.tensors import Array
from tensorprep.ops.base.fitted_op import FittedOp, Learns, State, learn_names
from tensorprep.ops.base.kinds import ARRAY, COUNT, SEED
from tensorprep.ops.base.op import param
from tensorprep.ops.base.selection_op import PartSize, Selection, SelectionOp, first_and_last, require_few_parts
from tensorprep.ops.shared.operands import require_sortable
from tensorprep.ops.shared.row_filter import RowFilter
from tensorprep.ops.shared.row_groups import GroupedOp, Grouping
from tensorprep.ops.shared.text_order import require_quantities

_BYTES_PER_CANDIDATE = 32
"""A value, its sort key, and their temporary copies."""


class Take(GroupedOp, FittedOp, RowFilter, SelectionOp):
    """Keep the rows given by an index, a mask, names, a condition or the largest values.

    Every array follows, so data and labels stay aligned. The rows of --top keep their original order; of equal values
    the earlier row is taken, and NaN counts as the smallest. --top 1 --on time --per user,item keeps the latest row of
    each pair, and --where 'count(item) >= 5' --per user the rows of users who have five.

    A choice of columns is fitted: after a split, every part keeps those of the training part. With a file of
    --save-fit, --fit alone makes that choice again.
    """

    name = "take"
    group = "Rows"
    example = "images.npz --where 'labels == 3' -o out/threes.npz"

    top: int | None = param(COUNT, "Keep this many rows: those with the largest values of --on.", None)
    on: Source | None = param(ARRAY, "Each row's value for --top.", None)

    def validate(self) -> None:
        if self.state_file:
            return
        if (self.top is None) != (self.on is None):
            raise UsageError("--top and --on go together.", hint="An example is --top 100 --on :score.")
        if self.where and self.where.uses_groups:
            self.where = self.where._replace(grouping=Grouping(self.per))
        elif self.per and not self.top:
            raise UsageError("--per goes with --top, or with a function of groups in --where, such as count.")
        if self.exactly_one("index", "mask", "names", "where", "top") != "top":
            super().validate()
        elif self.among:
            raise UsageError("--among goes with --names.")

    def learns(self, bundle: Bundle) -> Learns | None:
        is_chosen_by_values = self.extra_reads(bundle) or self.fit or self.save_fit
        return Learns.NAMES if is_chosen_by_values and _has_columns(self.alignment(bundle)) else None

    def mixed_axes(self, bundle: Bundle) -> Mapping[str, Sequence[AxisPlace]]:
        if not (self.where and self.where.mixes_rows):
            return {}
        rows = self.alignment(bundle)
        return {key: [AxisPlace(rows.label, axes[0])] for key, axes in rows.axes.items() if axes}

    def whole_groups_key(self, bundle: Bundle) -> str | None:
        return self.first_per_key(bundle)

    def learn(self, train: Bundle, bundle: Bundle) -> State:
        rows = self.alignment(train)
        self.plan(rows)
        (selection,) = self.run(rows, rows.length or 0)
        number = max(axes[0] for axes in rows.axes.values() if axes)
        return {
            "kept": from_array(positions_to_array(selection.positions)),
            "length": from_array(np.array(rows.length)),
            "axis": from_array(np.array([rows.label or "", str(number)])),
            **learn_names("names", train, rows.label),
        }

    def _apply_state(self, rows: Alignment) -> Array:
        kept, length = self.load_learnt("kept"), int(self.load_learnt("length"))
        order = self.order_learnt("names", rows.bundle, rows.label)
        if length != rows.length:
            raise UsageError(f"--fit chooses among {length:,} positions, and this axis has {rows.length:,}.")
        return kept if order is None else np.argsort(order)[kept]

    def alignment(self, bundle: Bundle) -> Alignment:
        """Return the alignment on --axis, or else on the axis that is tested: a mask of genes selects genes."""
        if self.state_file and self.axis is None:
            label, number = map(str, load_values(self.state_file.find("axis")))
            return self.replace(axis=label if label in bundle.sizes else int(number)).align_over(bundle, ())
        if self.on:
            return self.align_with(bundle, [self.on])
        tested = self.filter_labels(bundle)
        if self.axis is None and len(tested) == 1 and self.tested_labels(bundle, [self.names]) - tested:
            return self.replace(axis=min(tested)).align_over(bundle, tested)  # the names' own axis is to stay as it is
        return self.align_over(bundle, tested)

    def plan_parts(self, bundle: Bundle) -> list[Part]:
        return list(self._keep_names(bundle, super().plan_parts(bundle)))

    def run_parts(self, bundle: Bundle) -> Sequence[Part]:
        return self._keep_names(bundle, super().run_parts(bundle))

    def _keep_names(self, bundle: Bundle, parts: Sequence[Part]) -> Sequence[Part]:
        """Rows that are picked by the index of another axis, such as a graph's nodes, are then named by --among."""
        if self.as_ or not (self.names and self.among and {self.names, self.among} <= self.origins.keys()):
            return parts
        names, among = self.origins[self.names], self.origins[self.among]
        label = bundle.label(among.key) if among.bundle is bundle and among.key in bundle.arrays else None
        if not label or label in bundle.indexes or not names.bundle[names.key].index_of:
            return parts
        return [part._replace(bundle=part.bundle.with_fields(index_of={among.key: label})) for part in parts]

    def held_bytes(self, bundle: Bundle) -> int:
        rows = self.alignment(bundle)
        if self.on:
            row_bytes = BYTES_PER_SORTED_POSITION * (1 + len(self.per)) if self.per else _BYTES_PER_CANDIDATE
            return row_bytes * (rows.length or 0)
        if self.where:
            return self.where.held_bytes(rows.bundle)
        return BYTES_PER_POSITION * (self.count_rows(rows) or 0)

    def plan(self, rows: Alignment) -> list[PartSize]:
        if self.state_file:
            return [PartSize(self.state_file.find("kept").spec.shape[0])]
        if not (self.top and self.on):
            return [PartSize(self.count_rows(rows))]
        require_sortable(self.on.spec, "--on", rows.length)
        self.check_per(rows.length)
        return [PartSize(None if rows.length is None or self.per else min(self.top, rows.length))]

    def run(self, rows: Alignment, length: int) -> list[Selection]:
        if self.state is not None:
            return [Selection(self._apply_state(rows))]
        grouping = self.grouping(rows.bundle, rows.label)
        if self.where:
            return [Selection(self.where._replace(grouping=grouping).find_positions(rows.bundle))]
        if not (self.top and self.on):
            return [Selection(self.find_rows(rows))]
        if self.per:
            codes = [each.codes for each in grouping.by_key]
            return [Selection(first_of_groups(codes, self._rank(rows, self.on), self.top))]
        if length < self.top:
            return [Selection(range(length))]
        return [Selection(_find_smallest(self._rank(rows, self.on), self.top))]

    def _rank(self, rows: Alignment, on: Source) -> Array:
        return self.sort_key(rows, on, "--on", descending=True, check_text=require_quantities).codes


def _has_columns(rows: Alignment) -> bool:
    """Return whether the axis is, in some array, another than the first."""
    return any(axes and axes[0] for axes in rows.axes.values())


class Shuffle(SelectionOp):
    """Put the rows of every array in one random order.

    The order is numpy.random.RandomState(SEED).permutation(rows), in every release.
    """

    name = "shuffle"
    group = "Rows"
    example = "images.npz --seed 7 -o out/images.npz"

    seed: int = param(SEED, "The seed of the order.", main=True)

    def held_bytes(self, bundle: Bundle) -> int:
        return BYTES_PER_POSITION * (self.alignment(bundle).length or 0)

    def reorders(self) -> bool:
        return True

    def plan(self, rows: Alignment) -> list[PartSize]:
        return [PartSize(rows.length)]

    def run(self, rows: Alignment, length: int) -> list[Selection]:
        return [Selection(permutation(length, self.seed))]


class Shard(SelectionOp):
    """Cut the rows of every array into consecutive shards.

    Outputs name them by {i} or {shard}, from 0.
    """

    name = "shard"
    group = "Rows"
    example = "images.npz --count 4 -o 'out/shard-{i:02d}.npz'"
    output_fields = ("i", "shard")
    parts_are_ranges = True

    count: int | None = param(COUNT, "How many shards. Their lengths differ by at most one.", None, main=True)
    size: int | None = param(COUNT, "Rows in each shard. The last may have fewer.", None)

    def validate(self) -> None:
        self.exactly_one("count", "size")

    def plan(self, rows: Alignment) -> list[PartSize]:
        if rows.length is None:
            return [PartSize(None, {"i": i, "shard": i}) for i in first_and_last(self.count or 2)]
        shards = first_and_last(self._count(rows.length))
        return [PartSize(len(self._rows(i, rows.length)), {"i": i, "shard": i}) for i in shards]

    def run(self, rows: Alignment, length: int) -> list[Selection]:
        return [Selection(self._rows(i, length), {"i": i, "shard": i}) for i in range(self._count(length))]

    def _count(self, length: int) -> int:
        return require_few_parts(self.count or -(-length // (self.size or 1)))

    def _rows(self, i: int, length: int) -> range:
        if self.size:
            return range(length)[i * self.size : (i + 1) * self.size]
        each, longer = divmod(length, self._count(length))
        return range(i * each + min(i, longer), (i + 1) * each + min(i + 1, longer))


def permutation(length: int, seed: int) -> Array:
    """Return a random order. NumPy has frozen `RandomState`, so a seed gives the same one in every release."""
    budget().reserve(8 * length, f"a permutation of {length:,} positions")
    return np.random.RandomState(seed).permutation(length).astype(np.int64, copy=False)


def _find_smallest(codes: Array, count: int) -> Array:
    """Return the ascending positions of the `count` smallest codes. Ties go to the earlier position."""
    bound = np.partition(codes, count - 1)[count - 1]
    chosen = codes < bound
    chosen[np.flatnonzero(codes == bound)[: count - np.count_nonzero(chosen)]] = True
    return np.flatnonzero(chosen)
