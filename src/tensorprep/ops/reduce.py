"""`reduce`."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tensorprep.engine.executors.elementwise import map_elements
from tensorprep.engine.executors.entries import to_canonical
from tensorprep.engine.executors.groups import Groups, find_groups
from tensorprep.engine.executors.reduce import (
    MergedAxes,
    Reduction,
    reduce,
    reduce_groups,
    reduced_spec,
    reduces_within_blocks,
)
from tensorprep.engine.executors.select import select
from tensorprep.engine.packing import has_missing_values, require_unmasked
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import from_array
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.model.bundle import Bundle, Part
from tensorprep.model.dtypes import TEXT, DType, is_complex, is_float, is_inexact, is_integer, is_unsigned
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.spec import Spec, product
from tensorprep.model.variable import Dims
from tensorprep.model.wording import format_count, format_list
from tensorprep.ops.base.array_op import ArrayOp, AxesOp, Effect, note_summed_axis, require_free
from tensorprep.ops.base.graph_op import is_square
from tensorprep.ops.base.kinds import ALL_NAMES, AXES, CONDITION, choice, integer
from tensorprep.ops.base.op import param
from tensorprep.ops.shared import statistics
from tensorprep.ops.shared.alignment import find_unlabelled_rows
from tensorprep.ops.shared.operands import load_text, require_vector

if TYPE_CHECKING:
    from tensorprep.ops.shared.condition import Condition

_GROUPS = "groups"


class Reduce(AxesOp):
    """Sum, average, count, or find the spread or the extremes along axes.

    Zeros that are not stored take part, and count is of the values other than zero. Integers sum in 64 bits and
    average to float64. The result is dense, or COO where a sparse array keeps two axes or more.

    With --groups, the axis stays and has a position for each group, in sorted order or a categorical's own. The layout
    stays too. The groups' names are kept, and other arrays over that axis are dropped, unless --as is given.
    """

    name = "reduce"
    group = "Shape and type"
    example = "cells.h5ad sum --axis genes --as obs/total -o out/cells.h5ad"
    keeps_narrow_floats = False

    method: str = param(
        choice("sum", "mean", "min", "max", "count", "std", "var"),
        "What to compute.",
        main=True,
        positional=True,
        alias="function",
    )
    axis: tuple[int | str, ...] | None = param(
        AXES, "The axes that go, as in NumPy: 1 or genes leaves a value for each row. Needed unless --groups.", None
    )
    ddof: int = param(integer(0), "For std and var: divide by the count less this.", 0)
    where: Condition | None = param(CONDITION, "Use only the positions on the axis that pass, such as var/mito.", None)
    groups: Source | None = param(ALL_NAMES, "The group of each position on the axis. Keys A,B join as text.", None)

    skips_missing = False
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

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        return [*super().extra_reads(bundle), *(self.where.keys if self.where else ())]

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.RESCALES if self.method in ("count", "var") else Effect.CHANGES

    def for_array(self, bundle: Bundle, key: str) -> Reduce:
        if not (self.as_ or "").startswith("var/") and not self.groups:
            note_summed_axis(self.axis, "reduced")
        require_unmasked(bundle, key)
        op = self._with_axes(bundle, key)
        spec = bundle.arrays[key].spec
        skips_missing = has_missing_values(bundle, key) and is_float(spec.dtype)
        if skips_missing and (self.groups or self.method in ("std", "var")):
            raise UsageError("its missing values cannot be skipped here.", hint="Fill them with map replace-nan first.")
        length = spec.shape[op.tested_axis]
        if self.where:
            self.where.check(bundle, length)
        if self.groups:
            require_vector(self.groups.spec, "--groups", length)
        return op.replace(skips_missing=skips_missing)

    def _with_axes(self, bundle: Bundle, key: str) -> Reduce:
        """Return the op with its axes as numbers, and with the one among them that is tested or grouped."""
        tested = set(map(bundle.label, self.where.find_keys(bundle))) if self.where else set()
        labels = sorted(filter(None, (tested | {self.operand_label(self.groups)}) & set(bundle.axes.get(key, ()))))
        op = AxesOp.for_array(self if self.axis else self.replace(axis=tuple(labels[:1])), bundle, key)
        axes = op.along(bundle.arrays[key].spec)
        labelled = [axis for axis in axes if [bundle.label(key, axis)] == labels]
        if labels and not labelled:
            raise UsageError(f"--where or --groups runs over {' and '.join(labels)}, which is not the axis reduced.")
        return op.replace(tested_axis=(labelled or axes)[0])

    def plan(self, spec: Spec) -> Spec:
        spec.require_numbers()
        axes, dtype = self.along(spec), self._result_dtype(spec.dtype)
        if self.method in ("min", "max", "std", "var") and is_complex(spec.dtype):
            raise UsageError(f"complex numbers have no {self.method}.")
        if self.groups:
            return Spec(spec.layout, spec.shape, dtype).with_size(axes[0], None)
        if self.method not in ("sum", "count"):
            self._require_enough(product(tuple(spec.shape[axis] for axis in axes)), axes)
        return reduced_spec(spec, axes, dtype)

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
        dtype = self.plan(source.spec).dtype
        if self.skips_missing and self.method in ("sum", "count"):
            source = map_elements(to_canonical(source), source.spec.dtype, partial(statistics.fill_nan, 0))
        if self.method in ("std", "var") and not reduces_within_blocks(source.spec, self.tested_axis):
            source = cache_unless_rereadable(to_canonical(source))
        if self.found_groups is not None:
            return self._reduce_groups(source, self.found_groups, dtype)
        merged = MergedAxes(source, self.along(source.spec))
        return reduce(merged.source, merged.axis, self._reduction(dtype), dtype)

    def _reduce_groups(self, source: Source, groups: Groups, dtype: DType) -> Source:
        if self.ddof and (small := int((groups.counts() <= self.ddof).sum())):
            if source.spec.sparse:
                raise DataError(
                    f"{format_count(small, 'group')} would have NaN for --ddof {self.ddof}, which a sparse result "
                    "cannot hold everywhere.",
                    hint="Leave out --ddof, or drop the small groups with k-core.",
                )
            note(f"{format_count(small, 'group is', 'groups are')} too small for --ddof {self.ddof}, and give NaN.")
        return reduce_groups(source, self.tested_axis, groups, self._reduction(dtype), dtype)

    def _reduction(self, dtype: DType) -> Reduction:
        if self.method == "count":
            return statistics.count_nonzero
        if self.method == "sum":
            return partial(statistics.integer_sum if is_integer(dtype) else statistics.float_sum, dtype)
        if self.skips_missing:
            return partial(statistics.skipping_missing, self.method, dtype)
        if self.method == "mean":
            return partial(statistics.mean, dtype)
        if self.method in ("std", "var"):
            return partial(statistics.variance, dtype, self.ddof, root=self.method == "std")
        return partial(statistics.extreme, "minimum" if self.method == "min" else "maximum")

    def _result_dtype(self, dtype: DType) -> DType:
        if self.method == "count":
            return np.dtype(np.int64)
        if self.method in ("min", "max") or is_inexact(dtype):
            return dtype
        if self.method != "sum":
            return np.dtype(np.float64)
        return np.dtype(np.uint64 if is_unsigned(dtype) else np.int64)

    def plan_parts(self, bundle: Bundle) -> list[Part]:
        return super().plan_parts(self._with_kept_axes_labelled(bundle))

    def run_parts(self, bundle: Bundle) -> list[Part]:
        return super().run_parts(self._with_kept_axes_labelled(bundle))

    def _with_kept_axes_labelled(self, bundle: Bundle) -> Bundle:
        """Label a matrix whose column totals are stored beside it. By their length, they could pass for rows."""
        key, *others = self.select_keys(bundle)
        spec = bundle.arrays[key].spec
        is_graph = spec.sparse and is_square(spec)
        stores_column_totals = self.as_ not in (None, key) and not self.groups and self.axis in ((0,), (-2,))
        if others or not stores_column_totals or key in bundle.axes or spec.rank != 2 or is_graph:
            return bundle
        return bundle.with_labels({key: (f"{key}_rows", f"{key}_columns")})

    def plan_bundle(self, bundle: Bundle) -> Bundle:
        result = super().plan_bundle(bundle)
        if not self.groups:
            return result
        return self._with_group_names(bundle, result, Planned(self.groups.spec.replace(shape=(None,))))

    def run_bundle(self, bundle: Bundle) -> Bundle:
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
        """Label the axis of groups, and store their names. In place, it takes over the old axis's label and names."""
        keys = self.select_keys(before)
        axes = {key: self._with_axes(before, key).tested_axis for key in keys}
        old_label, names_key = before.label(keys[0], axes[keys[0]]), self._groups_key(before)
        if self.as_ or names_key is None or names_key in keys:
            names_key = f"{self.as_}_{_GROUPS}" if self.as_ else _GROUPS
            require_free(result, names_key)
        label = old_label if old_label and not self.as_ else names_key
        stored = {names_key: names}
        if label == old_label:
            index_key = before.names.get(label, names_key)
            if index_key in before.arrays and index_key != names_key:
                stored[index_key] = _as_text(names)
            over_axis = {key for key, labels in result.axes.items() if label in labels}
            result = _without_arrays(result, over_axis - {*keys, *stored}, label)
        if not self.as_ and axes[keys[0]] == 0:
            as_long = find_unlabelled_rows(before, before.arrays[keys[0]].spec.shape[0])
            result = _without_arrays(result, set(as_long) - {*keys, *stored}, old_label or "rows")
        labels: dict[str, Dims] = dict.fromkeys(stored, (label,))
        for key, axis in axes.items():
            old = (before.label(key, each) for each in range(before.arrays[key].spec.rank))
            labels[self.as_ or key] = tuple(label if number == axis else each for number, each in enumerate(old))
        result = result.with_results(stored).with_labels(labels, use_places=False)
        id_axes = {key: axis for key, axis in before.id_axes.items() if key == names_key}
        names_of_axes = result.names if label in result.names or id_axes else {**result.names, label: names_key}
        return result.replace(names=names_of_axes, id_axes={**result.id_axes, **id_axes})


def _as_text(names: Source) -> Source:
    if isinstance(names, Planned):
        return Planned(names.spec.replace(dtype=TEXT))
    return from_array(load_text(names))


def _without_arrays(bundle: Bundle, dropped: set[str], label: str) -> Bundle:
    """Return the bundle without these arrays, which run over an axis that has been grouped."""
    if shown := sorted(dropped & bundle.arrays.keys()):
        note(f"the {label} are now groups, so these are left out: {format_list(shown)}. --as would keep them.")
    members = {key: member for key, member in bundle.members.items() if key not in dropped}
    return bundle.replace(members=members).only(lambda key: key not in dropped)
