"""`slice`."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from tensorprep.engine.alignment import Alignment
from tensorprep.engine.executors.indexing import index, indexed_spec, split_list_index
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.indexing import IndexItem, labels_after_index, resolve_index
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import PartialShape, Spec
from tensorprep.model.variable import Dims, Effect
from tensorprep.ops.base.array_op import ArrayOp
from tensorprep.ops.base.kinds import INDEX
from tensorprep.ops.base.op import param
from tensorprep.ops.shared.alignment import align, note_left_behind
from tensorprep.ops.shared.list_arrays import list_keys


class Slice(ArrayOp):
    """Index as NumPy does: integers, ranges, None, ..., lists and masks.

    An index of the first axis alone applies to every array, and reads only those rows. On a labelled axis,
    ranges and lists bring the aligned arrays along. The layout stays where it can hold the result, else COO.

    A second item applies to each list, as in Python: ':, -50:' keeps its last 50 elements, and ':, -1' the last one.
    """

    name = "slice"
    uses_device = False
    takes_lists = True
    takes_masked = True
    takes_narrow_floats = True
    group = "Rows"
    example = "images.npz:images '0:10, ..., None' -o out/head.npz"

    expr: tuple[IndexItem, ...] = param(INDEX, "The index, such as '0:1000, ::2'.", main=True, positional=True)

    _max_rank = 0
    _key_at_hand = "KEY"

    def for_values(self, bundle: Bundle, key: str) -> Slice:
        return self.replace(_key_at_hand=key)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CONVERTS if bundle[key].spec.ragged and not self._first_axis_only else Effect.MOVES

    def plan(self, spec: Spec) -> Spec:
        return indexed_spec(spec, self._index_for(spec))

    def run(self, source: Source) -> Source:
        return index(source, self._index_for(source.spec), self._key_at_hand)

    def gives_lists(self) -> bool:
        return all(isinstance(item, slice) or item is ... for item in self.expr[1:])

    def reorders(self) -> bool:
        first = self.expr[0] if self.expr else None
        return (first.step or 1) < 0 if isinstance(first, slice) else isinstance(first, np.ndarray)

    def result_labels(self, labels: Dims, spec: Spec, result: Spec) -> Dims:
        index = self._index_for(spec)
        if spec.ragged and (parts := split_list_index(index)):
            index = parts[:1]
        return labels_after_index(labels, index, spec.shape)

    def select_keys(self, bundle: Bundle) -> list[str]:
        if self._is_for_every_array(bundle):
            return list(_align(bundle, (), 0).axes)
        return (not self.key and list_keys(bundle)) or super().select_keys(bundle)

    def _split_for_lists(self, bundle: Bundle) -> tuple[Slice | None, Slice] | None:
        """Return the index as a selection of rows, if other arrays are to follow one, and the index of the lists."""
        keys = bundle.matching(self.key) or list_keys(bundle)
        if self._first_axis_only or not any(bundle[key].spec.ragged for key in keys):
            return None
        parts = split_list_index(self.expr)
        if self.as_ or not parts:
            return None, self
        rows = None if _is_everything(parts[0]) else self.replace(expr=parts[:1], key=())
        return rows, self.replace(expr=(slice(None), parts[1]))

    def plan_bundle(self, bundle: Bundle) -> Bundle:
        if steps := self._split_for_lists(bundle):
            select_rows, index_lists = steps
            return ArrayOp.plan_bundle(index_lists, select_rows.plan_bundle(bundle) if select_rows else bundle)
        if not self._is_selection:
            self._require_detachable(bundle)
        if self._works_array_by_array(bundle):
            return ArrayOp.plan_bundle(self._for_bundle(bundle), bundle)
        for patterns, shape in self._group_keys(bundle):
            indexing = resolve_index(self.expr, shape)
            unknown = [axis for axis, size in enumerate(shape) if size is None]
            for axis in self._order_axes(bundle, patterns, {*indexing.ranges, *indexing.lists, *unknown}):
                bundle = _align(bundle, patterns, axis).with_planned(indexing.shape[axis])
        return bundle

    def run_bundle(self, bundle: Bundle) -> Bundle:
        if steps := self._split_for_lists(bundle):
            select_rows, index_lists = steps
            return ArrayOp.run_bundle(index_lists, select_rows.run_bundle(bundle) if select_rows else bundle)
        if self._works_array_by_array(bundle):
            return ArrayOp.run_bundle(self._for_bundle(bundle), bundle)
        for patterns, shape in self._group_keys(bundle):
            indexing = resolve_index(self.expr, shape)
            positions: dict[int, Positions] = {**indexing.ranges, **indexing.lists}
            for axis in self._order_axes(bundle, patterns, positions):
                rows = _align(bundle, patterns, axis)
                note_left_behind(rows)
                bundle = rows.select(positions[axis])
        return bundle

    @property
    def _first_axis_only(self) -> bool:
        """Whether the index leaves every axis but the first whole."""
        first, *rest = self.expr or (...,)
        wide_mask = isinstance(first, np.ndarray) and first.dtype == bool and first.ndim > 1
        return not (first is None or first is ... or wide_mask) and all(map(_is_everything, rest))

    @property
    def _is_selection(self) -> bool:
        """Whether every axis stays, so that the index is one selection on each."""
        lists = [item for item in self.expr if isinstance(item, np.ndarray)]
        flat = len(lists) < 2 and all(item.ndim == 1 for item in lists)
        return flat and not any(item is None or isinstance(item, int) for item in self.expr)

    def _is_for_every_array(self, bundle: Bundle) -> bool:
        return self._first_axis_only and not (self.key or self.as_)

    def _index_for(self, spec: Spec) -> tuple[IndexItem, ...]:
        """Return the index for this array. Trailing colons go, so that `0, :` suits a matrix's labels too."""
        return self.expr[:1] if self._first_axis_only and spec.rank < self._max_rank else self.expr

    def _works_array_by_array(self, bundle: Bundle) -> bool:
        """Return whether each array is indexed by itself, and not as a selection that others follow."""
        if self.as_ or not self._is_selection:
            return True
        keys = bundle.matching(self.key)
        return len(keys) > 1 and not any(any(bundle[key].dims) for key in keys)

    def _group_keys(self, bundle: Bundle) -> list[tuple[list[str], PartialShape]]:
        """Return the keys of each set of arrays that is selected from together, and the shape that the index is for."""
        if self._is_for_every_array(bundle):
            rows = _align(bundle, (), 0)
            max_rank = max((bundle.arrays[key].spec.rank for key in rows.axes), default=1)
            return [([], (rows.length, *[1] * (max_rank - 1)))]
        if not self.key and bundle.default_dims and bundle.main not in bundle.arrays and len(bundle.arrays) > 1:
            lengths = bundle.sizes  # a file without its main matrix
            return [([], tuple(lengths.get(label or "") for label in next(iter(bundle.default_dims.values()))))]
        keys = self.select_keys(bundle)
        if labelled := [key for key in keys if any(bundle[key].dims)]:
            return [(keys, bundle.arrays[labelled[0]].spec.shape)]
        keys_by_shape: dict[PartialShape, list[str]] = {}
        for key in keys:
            keys_by_shape.setdefault(bundle.arrays[key].spec.shape, []).append(key)
        return [(group, shape) for shape, group in keys_by_shape.items()]

    def _order_axes(self, bundle: Bundle, patterns: list[str], axes: Collection[int]) -> list[int]:
        """Return the axes in the order of selection: a matrix's major axis first, so that it reaches the reader."""
        labels = [_align(bundle, patterns, axis).label for axis in axes] if len(axes) > 1 else []
        if bundle.defines_axes and (shared := [label for label in labels if label and labels.count(label) > 1]):
            if sum(not _is_everything(item) for item in self.expr) > 1:
                raise UsageError(f"both axes run over {shared[0]}.", hint="Index the first, and the second follows.")
            return [min(axes)]
        by_columns = bool(patterns) and bundle.arrays[patterns[0]].spec.layout == "csc"
        return sorted(axes, reverse=by_columns)

    def _require_detachable(self, bundle: Bundle) -> None:
        """Refuse to change the axes of an array that others are aligned with by label."""
        if self.as_ or len(bundle.arrays) == 1:
            return
        keys = set(self.select_keys(bundle))
        keeps_rows = isinstance(self.expr[0], slice) and _is_everything(self.expr[0]) and not bundle.defines_axes
        keeps_rows = keeps_rows and not any(isinstance(item, np.ndarray) for item in self.expr)
        first_changed = 1 if keeps_rows else 0
        labels = {label for key in keys for label in bundle[key].dims[first_changed:] if label}
        others = [key for key in bundle.data_keys() if key not in keys and labels.intersection(bundle[key].dims)]
        unreadable = [key for key in bundle.opaque if labels.intersection(bundle[key].dims)]
        if others or unreadable or (labels and bundle.defines_axes):
            raise UsageError(
                "this index would separate the array from those aligned with it.",
                hint="Use ranges and at most one list, or read the array alone as FILE:KEY.",
            )

    def _for_bundle(self, bundle: Bundle) -> Slice:
        if not self._is_for_every_array(bundle):
            return self
        return self.replace(_max_rank=max((source.spec.rank for source in bundle.arrays.values()), default=0))


def _align(bundle: Bundle, patterns: Sequence[str], axis: int) -> Alignment:
    """Each item of an index is for one axis, also in a graph."""
    return align(bundle, patterns, axis, rows_only=True)


def _is_everything(item: IndexItem) -> bool:
    return item is ... or (isinstance(item, slice) and item == slice(None))
