"""`slice`."""

from __future__ import annotations

import numpy as np

from tensorprep.engine.indexing import index, indexed_spec
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.index_text import IndexItem
from tensorprep.model.indexing import resolve_index
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.ops.base.alignment import align
from tensorprep.ops.base.array_op import ArrayOp
from tensorprep.ops.base.kinds import INDEX
from tensorprep.ops.base.op import param


class Slice(ArrayOp):
    """Index as NumPy does: integers, ranges, None, ..., lists and masks.

    An index of the first axis alone applies to every array, and reads only those rows. In .h5ad and 10x files,
    ranges and lists bring the aligned arrays along. The layout stays where it can hold the result, else COO.
    """

    name = "slice"
    group = "Rows"
    example = "images.npz:images '0:10, ..., None' -o out/head.npz"

    expr: tuple[IndexItem, ...] = param(INDEX, "The index, such as '0:1000, ::2'.", main=True, positional=True)

    def result(self, spec: Spec) -> Spec:
        return indexed_spec(spec, self.expr)

    def compute(self, source: Source) -> Source:
        return index(source, self.expr)

    def chosen(self, bundle: Bundle) -> list[str]:
        every_array = self._first_axis_only and not (self.key or self.as_ or _has_named_axes(bundle))
        return list(align(bundle, (), 0).axes) if every_array else super().chosen(bundle)

    def for_array(self, bundle: Bundle, key: str) -> Slice:
        """Trailing colons say nothing, so `0:10, :` suits the labels beside a matrix as well."""
        among_others = self._first_axis_only and not self.key and len(bundle.arrays) > 1
        most_axes = max(source.spec.rank for source in bundle.arrays.values())
        return self.but(expr=self.expr[:1]) if among_others and bundle.arrays[key].spec.rank < most_axes else self

    def infer(self, bundle: Bundle) -> Bundle:
        return (self._by_label(bundle, planning=True) or super().infer(bundle)).reordered()

    def apply(self, bundle: Bundle) -> Bundle:
        selecting = [axis for axis, item in enumerate(self.expr) if not _is_everything(item)]
        if len(selecting) == 1 and isinstance(self.expr[selecting[0]], slice | np.ndarray) and not bundle.axes:
            for key in self.chosen(bundle):
                align(bundle, [key], min(selecting[0], bundle.arrays[key].spec.rank - 1)).note_pitfalls()
        return (self._by_label(bundle, planning=False) or super().apply(bundle)).reordered()

    @property
    def _first_axis_only(self) -> bool:
        first, *rest = self.expr or (...,)
        wide_mask = isinstance(first, np.ndarray) and first.dtype == bool and first.ndim > 1
        return not (first is None or first is ... or wide_mask) and all(map(_is_everything, rest))

    def _by_label(self, bundle: Bundle, *, planning: bool) -> Bundle | None:
        """Where the axes have labels, each axis is one selection from all the arrays that run over it."""
        lead = bundle.matching(self.key) or [key for key in bundle.arrays if key == bundle.main]
        labelled = any(key in bundle.axes for key in lead) if lead else _has_named_axes(bundle)
        if not labelled or self.as_ or len(bundle.arrays) < 2:
            return None
        lead.sort(key=lambda key: key not in bundle.axes)
        shape = bundle.arrays[lead[0]].spec.shape if lead else tuple(align(bundle, (), n).length for n in bundle.names)
        indexing = resolve_index(self.expr, shape)
        axes_change = len(indexing.shape) != len(shape) or any(item is None for item in self.expr)
        if axes_change or len(indexing.lists) > 1:
            raise UsageError(
                "this index would part the array from those aligned with it. Use ranges and at most one list, "
                "or read the array alone as FILE:KEY."
            )
        chosen = {**indexing.ranges, **indexing.lists}
        labels = [align(bundle, lead, axis).label for axis in chosen]
        if len(labels) > 1 and labels[0] is not None and labels[0] == labels[1]:
            raise UsageError(f"both axes run over {labels[0]}. Index the first, and the second follows.")
        for axis in range(len(shape)):
            if axis in chosen or (planning and shape[axis] is None):
                rows = align(bundle, lead, axis)
                bundle = bundle.with_arrays(
                    rows.planned(indexing.shape[axis]) if planning else rows.selector()(chosen[axis])
                )
        return bundle


def _has_named_axes(bundle: Bundle) -> bool:
    """Whether the format says what an index without a key runs over."""
    return bool(bundle.axes and (bundle.main or bundle.names))


def _is_everything(item: IndexItem) -> bool:
    return item is ... or (isinstance(item, slice) and item == slice(None))
