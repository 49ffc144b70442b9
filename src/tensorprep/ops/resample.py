"""`resample`."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.masks import first_true
from tensorprep.backend.segments import number_within_runs
from tensorprep.engine.alignment import Alignment
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.elementwise import map_elements, map_values
from tensorprep.engine.executors.groups import Groups
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.ordering import BYTES_PER_SORTED_POSITION, make_sort_key, order_by_codes
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import budget, note
from tensorprep.engine.sources.basic import Deferred, Mapped, Streamed, from_array, load_values, on_device
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.long_rows import flatten, unflatten
from tensorprep.engine.sources.widened import widen
from tensorprep.model.attributes import read_text_attribute
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import is_datetime, is_inexact, nullable_dtype, value_dtype
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.missing import fill_missing, missing_mask, missing_value, with_missing
from tensorprep.model.source import Planned, Positions, Source, positions_to_array
from tensorprep.model.spec import Spec
from tensorprep.model.table import PANDAS_INDEX, ROWS
from tensorprep.model.tensors import Array, Block
from tensorprep.model.variable import Effect, Variable
from tensorprep.model.wording import format_list
from tensorprep.model.zones import NO_ZONE, find_zone
from tensorprep.ops.base.kinds import KEY, NUMBER, STRING, choice, integer
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.reduce import Reduce, group_reduction
from tensorprep.ops.shared.alignment import align, list_outdated
from tensorprep.ops.shared.intervals import EVERY, Intervals, make_intervals, parse_every
from tensorprep.ops.shared.operands import require_sortable
from tensorprep.ops.shared.row_groups import GroupedOp, Grouping, find_examples

_BYTES_PER_ROW = 64
"""For each row of the input or of the result: its time, its interval and its group, and NumPy's temporaries."""
_BYTES_PER_PICK = 16
"""For each value that first or last picks: its place, twice."""
_MOST_EMPTY_ROWS = 50_000_000
_PICKS, _TOTALS = ("first", "last"), ("sum", "count")
_INT64 = np.dtype(np.int64)
_KEY = KEY._replace(parse=lambda text: text.removeprefix(":").strip("/"))


class _Rows(NamedTuple):
    """The rows of the result."""

    occupied: Groups
    """The input's rows by interval, with a group for each interval that has any."""
    order: Positions
    """The order of the input's rows that `occupied` is for. For first and last, it is that of their times."""
    places: Array
    """For each row, as the fields below are: its number among the occupied intervals, or their count if it is empty."""
    examples: Array
    """A row of the input that is in its group."""
    numbers: Array
    origins: Array


class Resample(GroupedOp, BundleOp):
    """Give a row for each interval of time, with the mean or another statistic of the rows that fall in it.

    The rows run from the first interval to the last, for each group of --per in sorted order. The input may be in any
    order, and first and last go by time. NaN and missing values are passed over, and count is of the others. An
    interval without any gives a missing value, or a sum or count of 0. Further axes stay. A sparse array stays sparse
    only in a sum.

    Intervals are those of pandas, in the local time of the column's zone. Up to days, they are counted from the first
    midnight and labelled by their start. Weeks, which end on Sunday, months, quarters and years are labelled by their
    last day, and MS, QS and YS by their first. Intervals of numbers start at the multiples of --every.
    """

    name = "resample"
    group = "Rows"
    example = "ratings.csv mean --on time --every 1w --per user --key rating -o out/weekly.csv"
    takes_masked = True

    method: str = param(
        choice(*Reduce.params()["method"].kind.choices, *_PICKS), "What to compute.", main=True, positional=True
    )
    on: str = param(_KEY, "The array of times, or of numbers. [default: the index that holds times]", "")
    every: str = param(EVERY, "The interval: 15min, 1h, 1d, 1w, 1month, 1MS, 1year, or a number.")
    key: tuple[str, ...] = param(
        _KEY, "An array to resample; the others on that axis are left out. [default: all]", (), repeated=True
    )
    zone: str | None = param(STRING, "The time zone whose days count. [default: the column's]", None)
    ddof: int = param(integer(0), "For std and var: divide by the count less this. pandas has 1.", 0)
    q: float | None = param(NUMBER, "For quantile: which one, from 0 to 1.", None)

    def validate(self) -> None:
        parse_every(self.every)
        group_reduction(self.method, None, ddof=self.ddof, q=self.q)
        if self.zone is not None and find_zone(self.zone) is None:
            raise UsageError(f"--zone '{self.zone}' is not known.", hint="Write it as Europe/Paris, UTC or +02:00.")

    def named_keys(self) -> list[str]:
        return [self.on, *self.per_keys, *(self.key or ["*"])]

    def held_bytes(self, bundle: Bundle) -> int:
        rows = self._with_times(bundle)._align(bundle)
        length = rows.length or 0
        if self.method not in _PICKS:
            return _BYTES_PER_ROW * length
        # How many intervals there are depends on the values, so only the picks of one can be counted.
        cells = max((rows.bundle[key].spec.cells or 0 for key in rows.axes), default=0)
        return (_BYTES_PER_ROW + BYTES_PER_SORTED_POSITION) * length + _BYTES_PER_PICK * cells // max(length, 1)

    def plan(self, bundle: Bundle) -> Bundle:
        op = self._with_times(bundle)
        return op._resample(op._align(bundle), op._make_intervals(bundle), None)

    def run(self, bundle: Bundle) -> Bundle:
        op = self._with_times(bundle)
        intervals = op._make_intervals(bundle)
        return op._resample(op._align(bundle), intervals, op._find_rows(bundle, intervals))

    def _with_times(self, bundle: Bundle) -> Resample:
        """Return the op with the full key in --on, which may be left out for an index, or be its last part."""
        indexes = bundle.indexes.values()
        if self.on:
            found = [key for key in indexes if posixpath.basename(key) == self.on and not bundle.has(self.on)]
            return self.replace(on=found[0]) if len(found) == 1 else self
        found = [key for key in indexes if is_datetime(bundle[key].spec.dtype)]
        if len(found) != 1:
            raise UsageError("--on is missing.", hint="Name the array of times, or of numbers.")
        return self.replace(on=found[0])

    def _align(self, bundle: Bundle) -> Alignment:
        require_sortable(bundle.find(self.on).spec, "--on")
        self.require_per_from(bundle)
        if self.on in self.per_keys:
            raise UsageError(f"'{self.on}' is both --on and --per.")
        label = bundle.label(self.on)
        rows = align(bundle, [*self.key, *self.per_keys] if self.key else (), label or 0)
        for key in (self.on, *self.per_keys):
            require_sortable(bundle.find(key).spec, f"'{key}'", rows.length)
            if key not in bundle.variables or bundle.label(key) not in (None, *rows.labels):
                raise UsageError(f"'{key}' is not an array over the {rows.label or 'rows'}.")
        return rows

    def _make_intervals(self, bundle: Bundle) -> Intervals:
        times = bundle[self.on]
        if self.zone and (times.zone == NO_ZONE or not is_datetime(times.spec.dtype)):
            raise UsageError(f"--zone is for times that are held in UTC, and '{self.on}' has no zone.")
        return make_intervals(self.every, value_dtype(times.spec.dtype), self.zone or times.zone)

    def _find_rows(self, bundle: Bundle, intervals: Intervals) -> _Rows:
        times = self._load_times(bundle)
        grouping = self.grouping(bundle, bundle.label(self.on))
        groups = grouping.groups_of(len(times))
        examples = find_examples(groups)[: len(times)]  # without rows, there is not even one group
        least, greatest = times[examples], times[examples]
        for extreme, found in ((np.minimum, least), (np.maximum, greatest)):
            extreme.at(_as_numbers(found), groups.codes, _as_numbers(times))

        origins = intervals.origins(least)
        firsts = intervals.locate(least, origins)
        lengths = intervals.locate(greatest, origins) - firsts + 1
        self._require_few_rows(lengths, len(times), grouping, least, greatest)
        places = intervals.locate(times, origins[groups.codes]) + (np.cumsum(lengths) - lengths - firsts)[groups.codes]
        is_occupied = np.zeros(lengths.sum(), bool)
        is_occupied[places] = True
        ranks, count = np.cumsum(is_occupied) - 1, np.count_nonzero(is_occupied)
        codes = ranks.astype(np.int32)[places]
        order: Positions = range(len(times))
        if self.method in _PICKS:
            order = order_by_codes([codes, make_sort_key(from_array(times), "--on").codes])
            codes = codes[order]
        return _Rows(
            Groups(codes, from_array(np.flatnonzero(is_occupied))),
            order,
            places=np.where(is_occupied, ranks, count),
            examples=np.repeat(examples, lengths),
            numbers=number_within_runs(lengths) + np.repeat(firsts, lengths),
            origins=np.repeat(origins, lengths),
        )

    def _load_times(self, bundle: Bundle) -> Array:
        times = load_values(widen(bundle.find(self.on)), "--on")
        if (row := first_true(missing_mask(times))) is not None:
            raise DataError(
                f"'{self.on}' is missing in row {row}, which then belongs to no interval.",
                hint=f"Drop such rows first, with take --where 'not ismissing({self.on})'.",
            )
        return times if times.dtype == value_dtype(times.dtype) else fill_missing(times)

    def _require_few_rows(self, lengths: Array, count: int, grouping: Grouping, least: Array, greatest: Array) -> None:
        total = int(lengths.sum(dtype=float))
        if total > count + _MOST_EMPTY_ROWS:
            longest = int(lengths.argmax())
            where = f" in the group {grouping.spell(longest)}" if self.per else ""
            raise DataError(
                f"--every {self.every} would make {total:,} rows of {count:,}, as '{self.on}' runs from "
                f"{least[longest]} to {greatest[longest]}{where}.",
                hint="Give a longer interval, or drop stray times first, with take --where.",
            )
        budget().require(_BYTES_PER_ROW * total, f"--every {self.every} makes {total:,} rows, and listing them")

    def _resample(self, aligned: Alignment, intervals: Intervals, rows: _Rows | None) -> Bundle:
        """Return the result, or without `rows` its plan."""
        bundle, results = aligned.bundle, {}
        for key in self.per_keys:
            repeat = _plan_rows if rows is None else partial(select, positions=rows.examples)
            results[key] = bundle[key].moved(repeat, whole_rows=True).replace(index_of=None)
        results |= self._label_rows(aligned, intervals, rows)
        for key in self._choose_keys(aligned, results):
            with error_context(f"'{key}'"):
                results[key] = self._resample_variable(bundle[key], aligned.axes[key], rows)

        outdated = set(list_outdated(aligned, results))
        if rows and (shown := [key for key in bundle.arrays if key in outdated and key != PANDAS_INDEX]):
            note(f"the rows are now intervals, and --key leaves out {format_list(shown)}.")
        kept = {key: each for key, each in bundle.variables.items() if key not in outdated} | results
        if not bundle.defines_axes:  # they are a table's first columns, as in pandas
            kept = {key: kept[key] for key in (*self.per_keys, self.on)} | kept
        if self.on == PANDAS_INDEX or self.on.startswith(f"{UNNAMED}/"):
            kept = _show_index(kept, self.on)
        untied = {key: None for key, each in kept.items() if each.refers_to in aligned.labels}
        return bundle.replace(items=kept).with_fields(refers_to=untied)

    def _choose_keys(self, aligned: Alignment, done: Collection[str]) -> list[str]:
        keys = aligned.bundle.matching(self.key) or [key for key in aligned.axes if key != PANDAS_INDEX]
        return [key for key in keys if key not in done]

    def _label_rows(self, aligned: Alignment, intervals: Intervals, rows: _Rows | None) -> Mapping[str, Variable]:
        """Return the new times, and their new bounds if netCDF's `bounds` names an array of those."""
        times = aligned.bundle[self.on]
        labels: Source = Planned(Spec("dense", (None,), intervals.dtype))
        bounds: Source = Planned(Spec("dense", (None, 2), intervals.dtype))
        if rows:
            labels = from_array(intervals.labels(rows.numbers, rows.origins))
            bounds = Deferred(
                Spec("dense", (len(rows.numbers), 2), intervals.dtype),
                lambda: from_array(np.stack([intervals.starts(rows.numbers + end, rows.origins) for end in (0, 1)], 1)),
            )
        labelled = times.with_data(labels, Effect.CHANGES).replace(zone=self.zone or times.zone)
        results = {self.on: labelled.replace(index_of=None) if self.per else labelled}
        key = posixpath.join(posixpath.dirname(self.on), read_text_attribute(times.attrs, "bounds") or "")
        if key in aligned.axes and aligned.bundle[key].spec.shape[1:] == (2,):
            results[key] = aligned.bundle[key].with_data(bounds, Effect.CHANGES)
        return results

    def _resample_variable(self, variable: Variable, axes: tuple[int, ...], rows: _Rows | None) -> Variable:
        if len(axes) > 1:
            raise UsageError("it runs over the times on several axes.", hint="Pick the other arrays with --key.")
        axis, source = axes[0] if axes else 0, widen(variable.source)
        spec = self._plan_array(source.spec, axis)
        data: Source = Planned(spec)
        if rows:
            occupied = self._reduce(select(source, rows.order, axis), axis, rows.occupied)
            data = _spread(occupied, axis, rows.places, spec)
        if self.method in (*_PICKS, "min", "max"):
            effect = Effect.CONVERTS
        else:
            effect = Effect.RESCALES if self.method in ("count", "var") else Effect.CHANGES
        zone = variable.zone if is_datetime(spec.dtype) else None
        return variable.with_data(data, effect).replace(index_of=None, entry_dim=None, zone=zone)

    def _plan_array(self, spec: Spec, axis: int) -> Spec:
        spec.refuse_lists("resampled")
        dtype, categories = spec.dtype, None
        if self.method == "count":
            dtype = _INT64
        elif self.method in _PICKS:
            categories = spec.categories
        else:
            try:
                dtype = group_reduction(self.method, None, axis, ddof=self.ddof, q=self.q).plan(spec).dtype
            except UsageError as error:
                error.hint = "Pick the arrays with --key, group by this one with --per, or use first, last or count."
                raise
        if self.method in _TOTALS:
            return Spec(spec.layout if self.method == "sum" else "dense", spec.shape, dtype).with_size(axis, None)
        result = Spec("dense", spec.shape, nullable_dtype(dtype), categories=categories, nullable=True)
        return result.with_size(axis, None)

    def _reduce(self, source: Source, axis: int, groups: Groups) -> Source:
        """Return a position on the axis for each of the groups."""
        if self.method != "sum":
            source = restore_layout(source, "dense")
        if self.method in _PICKS:
            return self._pick(source, axis, groups)
        method = self.method
        if method == "count":
            method, source = "sum", map_elements(source, np.dtype(bool), lambda values: ~missing_mask(values))
        if is_inexact(source.spec.dtype):
            source = source.with_spec(nullable=True)
        return group_reduction(method, groups, axis, ddof=self.ddof, q=self.q).run(on_device(source))

    def _pick(self, source: Source, axis: int, groups: Groups) -> Source:
        """Return the first or last value that is not missing, found as the least or greatest place of any that is."""
        values = flatten(cache_unless_rereadable(source))
        count = values.shape[0]
        nowhere = count if self.method == "first" else -1

        def place(block: Block, places: Positions) -> Array:
            return np.where(missing_mask(to_host(block.data)), nowhere, positions_to_array(places))

        places = unflatten(map_values(values, _INT64, place).with_spec(nullable=False), source.shape)
        found = group_reduction("min" if self.method == "first" else "max", groups, axis).run(on_device(places))
        chosen = load_values(found, f"the place of each {self.method} value").ravel() % (count + 1)
        return unflatten(select(_append_gap(values, 0), chosen), found.shape)


def _show_index(variables: Mapping[str, Variable], key: str) -> dict[str, Variable]:
    """Return the variables with an index from pandas or xarray as an ordinary array, or the new times would be lost."""
    name = "time" if key in (PANDAS_INDEX, f"{UNNAMED}/{ROWS}") else posixpath.basename(key)
    if name in variables:
        return dict(variables)
    return {name: variables[key].replace(listed=True)} | {
        other: variables[other] for other in variables if other != key
    }


def _as_numbers(values: Array) -> Array:
    """Return times as their counts, for which NumPy has faster loops."""
    return values.view(np.int64) if values.dtype.kind in "mM" else values


def _plan_rows(source: Source) -> Source:
    return Planned(source.spec.with_size(0, None))


def _spread(occupied: Source, axis: int, places: Array, spec: Spec) -> Source:
    """Return the results of the occupied intervals with the empty ones between them, in the dtype of `spec`."""
    occupied = Mapped(occupied, occupied.spec, lambda block, _: block.map_arrays(to_host), elementwise=True)
    if spec.nullable:
        return select(_append_gap(occupied, axis), places, axis)
    if spec.sparse:
        shape = occupied.spec.with_size(axis, 1).sizes
        nothing = Streamed(occupied.spec.with_layout("coo", shape), list)
        return select(concat([occupied, restore_layout(nothing, spec.layout)], axis), places, axis)
    return select(_append(occupied, axis, np.zeros((), spec.dtype)), places, axis)


def _append_gap(source: Source, axis: int) -> Source:
    """Return a dense array in a dtype that has gaps, with one more position on the axis, which is missing."""
    spec = source.spec.replace(dtype=nullable_dtype(source.spec.dtype), nullable=True)
    if spec.dtype != source.spec.dtype:
        source = map_elements(source, spec.dtype, _allow_gaps).with_spec(categories=spec.categories)
    return _append(source.with_spec(nullable=True), axis, missing_value(spec.dtype))


def _allow_gaps(values: Array) -> Array:
    return with_missing(to_host(values), np.zeros(values.shape, bool))


def _append(source: Source, axis: int, value: Array) -> Source:
    filler = from_array(np.broadcast_to(value, source.spec.with_size(axis, 1).sizes))
    return concat([source, filler.with_spec(categories=source.spec.categories)], axis)
