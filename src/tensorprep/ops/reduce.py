"""`reduce`."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tensorprep.backend.arrays import array_module, to_device_of
from tensorprep.engine.alignment import find_unlabelled_rows
from tensorprep.engine.executors.elementwise import (
    convert_dtype,
    counts_to_times,
    fill_gaps,
    join_mask,
    map_elements,
    map_values,
    times_to_counts,
)
from tensorprep.engine.executors.entries import to_canonical
from tensorprep.engine.executors.groups import Groups, find_groups
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.reduce import (
    MergedAxes,
    Reduction,
    reduce,
    reduce_groups,
    reduced_spec,
    reduces_within_blocks,
)
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import on_device
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.long_rows import flatten, unflatten
from tensorprep.engine.sources.parts import list_elements
from tensorprep.model.bundle import AxisPlace, Bundle
from tensorprep.model.dtypes import (
    TEXT,
    DType,
    is_complex,
    is_inexact,
    is_integer,
    is_masked,
    is_temporal,
    is_timedelta,
    is_unsigned,
    nullable_dtype,
    value_dtype,
)
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import missing_mask, spell_missing, without_gaps
from tensorprep.model.source import Planned, Positions, Source, positions_to_array
from tensorprep.model.spec import Spec, may_match, product
from tensorprep.model.tensors import Array, Block
from tensorprep.model.variable import Axis, Dims, Effect, Variable
from tensorprep.model.wording import format_count, format_list
from tensorprep.ops.base.array_op import ArrayOp, AxesOp, require_free
from tensorprep.ops.base.fitted_op import FittedOp, Learns, State, learn_names
from tensorprep.ops.base.kinds import ALL_NAMES, AXES, CONDITION, NUMBER, choice, integer
from tensorprep.ops.base.op import param
from tensorprep.ops.shared import statistics
from tensorprep.ops.shared.feature_types import require_one_feature_type
from tensorprep.ops.shared.operands import require_vector, value_range

if TYPE_CHECKING:
    from tensorprep.ops.shared.condition import Condition

_GROUPS = "groups"
_QUANTILES = ("median", "quantile")


class Reduce(FittedOp, AxesOp):
    """Sum, average, count, or find the spread, the extremes or a quantile along axes.

    Zeros that are not stored take part, and count is of the values other than zero. Integers sum in 64 bits and
    average to float64. The result is dense, or COO where a sparse array keeps two axes or more.

    Missing values are passed over, as in pandas. Where all are missing, so is the result, but a sum or count is 0. In
    an array that has no missing values of its own, such as an npy, NaN spreads as in NumPy. Dates have a min, max,
    mean and quantiles, and durations also a sum. Quantiles are NumPy's linear ones, and exact at any size.

    Among lists, --axis 1 reduces each list, and --axis 0,1 all their elements. An empty or missing list is as a row in
    which all are missing.

    With --groups, the axis stays and has a position for each group, in sorted order or a categorical's own. The layout
    stays too. The groups' names are kept, and other arrays over that axis are dropped, unless --as is given.

    With --as, what is reduced over the rows is fitted: after a split, every part gets the training part's result.
    """

    name = "reduce"
    group = "Shape and type"
    example = "cells.h5ad sum --axis genes --as obs/total -o out/cells.h5ad"
    keeps_narrow_floats = False
    takes_masked = True
    takes_lists = True

    method: str = param(
        choice("sum", "mean", "min", "max", "count", "std", "var", *_QUANTILES),
        "What to compute.",
        main=True,
        positional=True,
        alias="function",
    )
    axis: tuple[int | str, ...] | None = param(
        AXES, "The axes that go, as in NumPy: 1 or genes leaves a value for each row. Needed unless --groups.", None
    )
    ddof: int = param(integer(0), "For std and var: divide by the count less this.", 0)
    q: float | None = param(NUMBER, "For quantile: which one, from 0 to 1.", None)
    where: Condition | None = param(CONDITION, "Use only the positions on the axis that pass, such as var/mito.", None)
    groups: Source | None = param(ALL_NAMES, "The group of each position on the axis. Keys A,B join as text.", None)

    tested_axis = 0
    """Of the array at hand, the axis that --where and --groups run over."""
    positions: Positions | None = None
    found_groups: Groups | None = None

    def validate(self) -> None:
        if not self.axis and not self.groups:
            raise UsageError("'axis' is missing.", hint="Say which axes go: 1 or genes leaves a value for each row.")
        if self.groups and len(self.axis or ()) > 1:
            raise UsageError("--groups goes with one axis.")
        if self.ddof and self.method not in ("std", "var"):
            raise UsageError("--ddof goes with std and var.")
        if (self.q is None) == (self.method == "quantile"):
            raise UsageError("--q goes with quantile, which needs it.", hint="An example is quantile --q 0.9.")
        if self.q is not None and not 0 <= self.q <= 1:
            raise UsageError(f"--q is {self.q}, which is not from 0 to 1.", hint="The 90th percentile is 0.9.")

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        return [*super().extra_reads(bundle), *(self.where.keys if self.where else ())]

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.RESCALES if self.method in ("count", "var") else Effect.CHANGES

    def mixed_axes(self, bundle: Bundle) -> Mapping[str, Sequence[AxisPlace]]:
        keys = self.select_keys(bundle) if self.learns(bundle) else []
        return {key: self._with_axes(bundle, key).place_axes(bundle, key) for key in keys}

    def learns(self, bundle: Bundle) -> Learns | None:
        return Learns.STATISTICS if self.as_ and self.as_ not in self.select_keys(bundle) else None

    def signature(self) -> str:
        return f"{self.name} {self.method} ddof={self.ddof}" + ("" if self.q is None else f" q={self.q:.15g}")

    def learn(self, train: Bundle, bundle: Bundle) -> State:
        result = self.run_parts(train)[0].bundle
        state = {key: cache_unless_rereadable(result.arrays[key]) for key in result.arrays if key not in train.arrays}
        for axis, label in enumerate(result[self.as_ or ""].dims):
            state |= learn_names(f"names_{axis}", train, label)
        return state

    def _apply_state(self, bundle: Bundle) -> Bundle:
        """Return the planned result with the state's arrays, in the order of the bundle's own names."""
        planned = self.plan_bundle(bundle)
        found = {key: self.find_learnt(key) for key in planned.arrays if key not in bundle.arrays}
        name = self.as_ or ""
        if not may_match(planned[name].spec.shape, found[name].shape):
            raise UsageError(f"'{name}' of --fit is {found[name].spec}, where {planned[name].spec} is needed.")
        for axis, label in enumerate(planned[name].dims):
            if (order := self.order_learnt(f"names_{axis}", bundle, label)) is not None:
                found[name] = select(found[name], order, axis)
        return planned.with_fields(data=found)

    def for_array(self, bundle: Bundle, key: str) -> Reduce:
        op = self._with_axes(bundle, key)
        if not (self.groups or self.where):
            require_one_feature_type(bundle, key, op.along(bundle[key].spec))
            return op
        length = bundle[key].spec.shape[op.tested_axis]
        if self.where:
            self.where.check(bundle, length)
        if self.groups:
            require_vector(self.groups.spec, "--groups", length)
        return op

    def _with_axes(self, bundle: Bundle, key: str) -> Reduce:
        """Return the op with its axes as numbers, and with the one among them that is tested or grouped."""
        tested = set(map(bundle.label, self.where.find_keys(bundle))) if self.where else set()
        labels = sorted(filter(None, (tested | {self.operand_label(self.groups)}) & set(bundle[key].dims)))
        op = AxesOp.for_array(self if self.axis else self.replace(axis=tuple(labels[:1])), bundle, key)
        axes = op.along(bundle.arrays[key].spec)
        labelled = [axis for axis in axes if [bundle.label(key, axis)] == labels]
        if labels and not labelled:
            raise UsageError(f"--where or --groups runs over {' and '.join(labels)}, which is not the axis reduced.")
        return op.replace(tested_axis=(labelled or axes)[0])

    def along(self, spec: Spec) -> list[int]:
        if not spec.ragged:
            return super().along(spec)
        axes = sorted(super().along(spec.with_layout("dense", (*spec.shape, None))))
        if axes == [0] or self.groups or (self.where and axes == [1]):
            raise UsageError(
                "the positions in lists do not line up, so lists are reduced each by itself, or all together.",
                hint="Give --axis 1 or --axis 0,1. To group or test the elements, use explode first.",
            )
        return axes

    def plan(self, spec: Spec) -> Spec:
        axes, dtype = self.along(spec), self._result_dtype(spec)
        if spec.ragged and 0 in axes:
            return self.replace(axis=(0,)).plan(spec.of_elements())
        nullable = (spec.nullable or spec.ragged) and self.method not in ("sum", "count")
        if self.method in ("min", "max", "std", "var", *_QUANTILES) and is_complex(spec.dtype):
            raise UsageError(f"complex numbers have no {self.method}.")
        if spec.ragged:
            return Spec("dense", spec.shape, nullable_dtype(dtype) if nullable else dtype, nullable=nullable)
        if self.groups:
            return Spec(spec.layout, spec.shape, dtype, nullable=nullable).with_size(axes[0], None)
        if self.method not in ("sum", "count"):
            self._require_enough(product(tuple(spec.shape[axis] for axis in axes)), axes)
        return reduced_spec(spec, axes, dtype).replace(nullable=nullable)

    def _require_enough(self, count: int | None, axes: list[int]) -> None:
        if count == 0:
            raise UsageError(f"axis {format_list(axes)} is empty, so it has no {self.method}.")
        if count is not None and count <= self.ddof:
            raise UsageError(f"with --ddof {self.ddof}, {self.method} needs more than {format_count(count, 'value')}.")

    def result_labels(self, labels: Dims, spec: Spec, result: Spec) -> Dims:
        if self.groups:
            return tuple(None if axis == self.tested_axis else label for axis, label in enumerate(labels))
        return tuple(label for axis, label in enumerate(labels) if axis not in self.along(spec))

    def run(self, source: Source) -> Source:
        if self.positions is not None:
            source = select(source, self.positions, self.tested_axis)
        if source.spec.ragged and 0 in self.along(source.spec):
            return self.replace(axis=(0,), positions=None).run(on_device(list_elements(source)))
        result = self.plan(source.spec)
        if self.method in _QUANTILES:
            reduced = self._take_quantile(source, result)
        elif is_temporal(result.dtype):
            counts = times_to_counts(convert_dtype(source, result.dtype))
            reduced = counts_to_times(self._reduce_masked(counts), result.dtype)
        elif is_masked(source.spec.dtype) or is_masked(result.dtype):
            reduced = self._reduce_masked(source)
        else:
            reduced = self._reduce(source)
        return reduced.with_spec(nullable=result.nullable)

    def _take_quantile(self, source: Source, result: Spec) -> Source:
        from tensorprep.engine.executors.quantiles import quantiles

        merged, fraction = MergedAxes(source, self.along(source.spec)), 0.5 if self.q is None else self.q
        found = quantiles(merged.source, merged.axis, [fraction], result.dtype, self.found_groups)
        return to_layout(reshape(found, found.shape[:-1]), result.layout)

    def _reduce_masked(self, source: Source) -> Source:
        """Sums and extremes stay integers, so each gap is filled with a value that cannot change them."""
        if self.method in ("sum", "count"):
            return self._reduce(on_device(fill_gaps(source)))
        if self.method not in ("min", "max"):
            return self._reduce(statistics.masked_to_nan(source))
        source = cache_unless_rereadable(source)
        least, greatest = value_range(value_dtype(source.spec.dtype))
        extremes = self._reduce(on_device(fill_gaps(source, greatest if self.method == "min" else least)))
        gaps = map_elements(source, np.dtype(bool), missing_mask)
        return join_mask(extremes, self.replace(method="min")._reduce(on_device(gaps)))

    def _reduce(self, source: Source) -> Source:
        dtype = self._result_dtype(source.spec)
        reduction = self._reduction(dtype)
        if source.spec.nullable:
            reduction = partial(statistics.skip_gaps, reduction, is_total=self.method in ("sum", "count"))
        if source.spec.ragged and is_inexact(dtype) and self.method != "sum":
            reduction = partial(statistics.gap_if_empty, reduction)
        if self.method in ("std", "var") and not reduces_within_blocks(source.spec, self.tested_axis):
            source = cache_unless_rereadable(to_canonical(source))
        if self.found_groups is not None:
            result = reduce_groups(source, self.tested_axis, self.found_groups, reduction, dtype)
            return self._with_nan_in_small_groups(result, self.found_groups) if self.ddof else result
        merged = MergedAxes(source, self.along(source.spec))
        return reduce(merged.source, merged.axis, reduction, dtype)

    def _with_nan_in_small_groups(self, result: Source, groups: Groups) -> Source:
        """Give NaN wherever a group is too small for --ddof. Many groups are reduced without their lines of zeros."""
        is_small = groups.counts() <= self.ddof
        if not (count := int(is_small.sum())):
            return result
        if result.spec.sparse:
            raise DataError(
                f"{format_count(count, 'group')} would have NaN for --ddof {self.ddof}, which a sparse result "
                "cannot hold everywhere.",
                hint="Leave out --ddof, or drop the small groups with k-core.",
            )
        small = format_count(count, "group has", "groups have")
        note(f"{small} fewer than {self.ddof + 1} values, so the {self.method} is NaN there.")
        stride = math.prod(result.shape[self.tested_axis + 1 :])

        def blank(block: Block, places: Positions) -> Array:
            small = to_device_of(is_small[positions_to_array(places) // stride % groups.size], block.data)
            return array_module(block.data).where(small, block.data.dtype.type(np.nan), block.data)

        return unflatten(map_values(flatten(result), result.spec.dtype, blank), result.shape)

    def _reduction(self, dtype: DType) -> Reduction:
        if self.method == "count":
            return statistics.count_nonzero
        if self.method == "sum":
            return partial(statistics.integer_sum if is_integer(dtype) else statistics.float_sum, dtype)
        if self.method == "mean":
            return partial(statistics.mean, dtype)
        if self.method in ("std", "var"):
            return partial(statistics.variance, dtype, self.ddof, root=self.method == "std")
        return partial(statistics.extreme, "minimum" if self.method == "min" else "maximum")

    def _result_dtype(self, spec: Spec) -> DType:
        dtype = spec.dtype
        if is_temporal(dtype) and not spec.sparse:
            return self._time_dtype(dtype)
        without_gaps(spec.of_elements()).require_numbers()
        if self.method == "count":
            return np.dtype(np.int64)
        if self.method in ("min", "max") or is_inexact(dtype):
            return dtype
        if self.method != "sum":
            return np.dtype(np.float64)
        return np.dtype(np.uint64 if is_unsigned(value_dtype(dtype)) else np.int64)

    def _time_dtype(self, dtype: DType) -> DType:
        if self.method in ("min", "max") or (self.method == "sum" and is_timedelta(dtype)):
            return dtype
        if self.method in ("mean", *_QUANTILES) and (finer := statistics.finer_time_dtype(dtype)) is not None:
            return finer
        raise UsageError(f"{dtype} values have no {self.method}.", hint="Cast them to int64, to count their unit.")

    def plan_bundle(self, bundle: Bundle) -> Bundle:
        result = super().plan_bundle(bundle)
        if not self.groups:
            return result
        return self._with_group_names(bundle, result, Planned(self.groups.spec.replace(shape=(None,))))

    def run_bundle(self, bundle: Bundle) -> Bundle:
        if self.state is not None:
            return self._apply_state(bundle)
        op = self.replace(positions=self.where.find_positions(bundle)) if self.where else self
        if not self.groups:
            return ArrayOp.run_bundle(op, bundle)
        key = self.select_keys(bundle)[0]
        values = self.align_operand(self.groups, bundle, bundle.label(key, self._with_axes(bundle, key).tested_axis))
        groups = find_groups(values if op.positions is None else select(values, op.positions), "--groups")
        return self._with_group_names(bundle, ArrayOp.run_bundle(op.replace(found_groups=groups), bundle), groups.names)

    def select_keys(self, bundle: Bundle) -> list[str]:
        """The array of groups is not itself reduced, so of two arrays it is the other."""
        own = self._groups_key(bundle)
        others = [key for key in bundle.data_keys() if key != own]
        if not self.key and own and bundle.main not in bundle.arrays and len(others) == 1:
            return others
        return [key for key in super().select_keys(bundle) if key != own] or super().select_keys(bundle)

    def _groups_key(self, bundle: Bundle) -> str | None:
        origin = self.origins.get(self.groups) if self.groups else None
        return origin.key if origin and origin.bundle is bundle and origin.key in bundle.arrays else None

    def _with_group_names(self, before: Bundle, result: Bundle, names: Source) -> Bundle:
        """Label the axis of groups, and store their names. In place, it takes over the old axis's label."""
        keys = self.select_keys(before)
        axes = {key: self._with_axes(before, key).tested_axis for key in keys}
        old_label, groups_key = before.label(keys[0], axes[keys[0]]), self._groups_key(before)
        # A graph whose rows are grouped still has its nodes as columns.
        old_axis_stays = bool(self.as_) or (old_label is not None and before[keys[0]].dims.count(old_label) > 1)
        if old_axis_stays or groups_key is None or groups_key in keys:
            names_key = f"{self.as_}_{_GROUPS}" if self.as_ else _GROUPS
            require_free(result, names_key)
            names_variable = Variable(names)
        else:
            names_key = groups_key
            names_variable = before[groups_key].with_data(names, Effect.CONVERTS)
        # An axis that is named after its coordinate, as in netCDF, is now named after the groups.
        is_renamed = before.defines_axes and not before.default_dims and old_label in before.arrays
        label = names_key if old_axis_stays or old_label is None or is_renamed else old_label

        stored = {names_key: names_variable.replace(dims=(label,), index_of=None)}
        index_key = before.indexes.get(label, names_key)
        if index_key != names_key and index_key in before.arrays and (before.defines_axes or before.default_dims):
            stored[index_key] = before[index_key].with_data(_as_text(names), Effect.RESCALES)  # the format needs one
        elif names_variable.refers_to in (None, label):
            stored[names_key] = stored[names_key].replace(index_of=label)
        for key, axis in axes.items():
            reduced = result[self.as_ or key]
            dims = list(reduced.all_dims)
            dims[axis] = label
            stored[self.as_ or key] = reduced.replace(dims=tuple(dims))

        if old_axis_stays:
            return result.with_variables(stored)
        outdated = {key for key, each in result.variables.items() if old_label and old_label in each.dims}
        if axes[keys[0]] == 0:
            outdated.update(find_unlabelled_rows(before, before[keys[0]].spec.shape[0]))
        result = result.with_variables(stored)
        if not before.defines_axes:  # the groups are a table's first column, wherever they stood
            result = result.replace(items={names_key: result[names_key], **result.variables})
        return _without_old_axis(result, old_label, outdated - stored.keys())


def group_reduction(
    method: str, groups: Groups | None, axis: int = 0, *, ddof: int = 0, q: float | None = None
) -> Reduce:
    """Return the reduction of each group on an axis, for another op to run. Without `groups` it can only plan."""
    codes = Planned(Spec("dense", (None,), np.dtype(np.int64)))
    op = Reduce({"method": method, "axis": (axis,), "groups": codes, "ddof": ddof, "q": q})
    return op.replace(tested_axis=axis, found_groups=groups)


def _as_text(names: Source) -> Source:
    text = convert_dtype(names, TEXT)
    return map_elements(text, TEXT, partial(spell_missing, spec=names.spec)).with_spec(nullable=False)


def _without_old_axis(bundle: Bundle, label: Axis | None, dropped: set[str]) -> Bundle:
    """Return the bundle without the arrays over an axis that has been grouped, and with no tie to its positions."""
    if shown := sorted(dropped & bundle.arrays.keys()):
        rows = label or "rows"
        note(f"the {rows} axis now holds groups, so these are left out: {format_list(shown)}. --as would keep them.")
    kept = {key: each for key, each in bundle.variables.items() if key not in dropped}
    return bundle.replace(items=kept).with_fields(
        refers_to={key: None for key, each in kept.items() if each.refers_to == label},
        entry_dim={key: None for key, each in kept.items() if each.entry_dim == label},
    )
