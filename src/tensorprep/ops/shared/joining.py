"""Joining arrays that may differ in layout and dtype."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate

import numpy as np

from tensorprep.backend.blocks import empty
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.elementwise import cast
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import InMemory, Mapped, from_array, on_device
from tensorprep.model.dtypes import (
    FLOAT32,
    TEXT,
    DType,
    format_dtype,
    index_dtype,
    is_float,
    is_inexact,
    is_integer,
    is_narrow_float,
    is_numeric,
    is_signed,
    is_str_or_bytes,
    is_unsigned,
    kind_of,
)
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Categories, Layout, Spec, may_match
from tensorprep.model.tensors import Compressed, Dense
from tensorprep.model.text import to_text
from tensorprep.model.wording import format_list, format_shape
from tensorprep.ops.base.graph_op import is_square


def joined_spec(specs: Sequence[Spec], axes: Sequence[int], matched_axes: Collection[int] = ()) -> Spec:
    """Return the spec of a join along `axes`. The sizes of `matched_axes` depend on names, and are left unknown."""
    free = {*axes, *matched_axes}
    shapes = [tuple(None if axis in free else size for axis, size in enumerate(spec.shape)) for spec in specs]
    if not all(may_match(shape, shapes[0]) for shape in shapes):
        described = format_list(format_shape(spec.shape) for spec in specs)
        hint = "To join graphs, add --block-diagonal." if all(map(is_square, specs)) else ""
        raise UsageError(f"shapes {described} cannot be joined on axis {axes[0]}.", hint=hint)
    layout: Layout = next((spec.layout for spec in specs if spec.sparse), "dense")
    result = Spec(layout, shapes[0], _common_dtype([spec.dtype for spec in specs]))
    result = result.replace(categories=_join_categories(specs), nullable=any(spec.nullable for spec in specs))
    for axis in axes:
        result = result.with_size(axis, sum_sizes([spec.shape[axis] for spec in specs]))
    return result


def sum_sizes(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else sum(size or 0 for size in sizes)


def join(sources: Sequence[Source], axes: Sequence[int], key: str) -> Source:
    """Return the sources joined along one axis, or along two as a block-diagonal matrix."""
    spec = joined_spec([source.spec for source in sources], axes)
    if len({(source.spec.layout, source.spec.dtype) for source in sources}) > 1 and spec.numeric:
        note(f"the inputs of '{key}' differ in layout or dtype, and are joined as {spec.layout} {spec.dtype}.")
    alike = [restore_layout(convert_dtype(on_device(source), spec.dtype), spec.layout) for source in sources]
    for axis in axes[1:]:
        starts = accumulate((source.shape[axis] for source in alike), initial=0)
        alike = [
            pad_with_zeros(source, axis, start, spec.sizes[axis]) for source, start in zip(alike, starts, strict=False)
        ]
    if spec.categories and not spec.categories.ordered and any(_is_ordered(source.spec) for source in sources):
        note(f"the inputs order the categories of '{key}' differently, so it is no longer ordered.")
    return concat(alike, axes[0]).with_spec(categories=spec.categories, nullable=spec.nullable)


def _join_categories(specs: Sequence[Spec]) -> Categories | None:
    """Return the categories of each input in turn. They stay ordered only if all inputs have the same."""
    found = [spec.categories for spec in specs if spec.categories]
    if not found:
        return None
    ordered = all(each.ordered and np.array_equal(each.values, found[0].values) for each in found)
    values = np.concatenate([each.values for each in found])
    return Categories(values[np.sort(np.unique(values, return_index=True)[1])], ordered)


def _is_ordered(spec: Spec) -> bool:
    return spec.categories is not None and spec.categories.ordered


def pad_with_zeros(source: Source, axis: int, start: int, size: int) -> Source:
    """Return `source` placed at `start` on an axis of length `size`, with zeros around it."""
    if source.spec.layout not in ("csr", "csc") or axis == source.spec.major:
        before = make_zeros(source.spec.with_size(axis, start))
        after = make_zeros(source.spec.with_size(axis, size - start - source.shape[axis]))
        return concat([before, source, after], axis)

    def shift_indices(block: Compressed, _: Positions) -> Compressed:
        shape = (block.shape[0], size) if axis else (size, block.shape[1])
        return Compressed(block.data, block.indices.astype(index_dtype(size)) + start, block.indptr, shape, block.major)

    return Mapped(source, source.spec.with_size(axis, size), shift_indices)


def make_zeros(spec: Spec) -> Source:
    """Return an array of zeros, or of empty text, that takes no memory."""
    if spec.sparse:
        return on_device(InMemory(empty(spec.layout, spec.sizes, spec.dtype)))
    zero = np.full((), "", TEXT) if spec.dtype == TEXT else np.zeros((), spec.dtype)
    zeros = from_array(np.broadcast_to(zero, spec.sizes))
    return on_device(Mapped(zeros, spec, lambda block, _: Dense(block.data.copy()), elementwise=True))


def _common_dtype(dtypes: Sequence[DType]) -> DType:
    if len(set(dtypes)) == 1:
        return dtypes[0]
    names = " and ".join(dict.fromkeys(map(format_dtype, dtypes)))
    dtypes = [FLOAT32 if is_narrow_float(dtype) else dtype for dtype in dtypes]
    kinds = {kind_of(dtype) for dtype in dtypes}
    if kinds <= set("SU"):
        return np.result_type(*dtypes) if kinds == {"S"} else TEXT
    if kinds <= set("biufc"):
        common = np.result_type(*dtypes)
        has_long_integers = any(is_integer(dtype) and dtype.itemsize == 8 for dtype in dtypes)
        if not is_inexact(common) or not has_long_integers:
            return common
    raise UsageError(f"no type holds both {names} exactly.", hint="Cast them first.")


def convert_dtype(source: Source, dtype: DType) -> Source:
    """Return numbers or text in a dtype that holds them all."""
    if is_numeric(dtype) or source.spec.dtype == dtype:
        return cast(source, dtype)
    widen = to_text if dtype == TEXT else lambda values: values.astype(dtype)
    return Mapped(source, source.spec.replace(dtype=dtype), lambda block, _: Dense(widen(block.data)), elementwise=True)


def common_id_dtype(specs: Sequence[Spec]) -> DType:
    """Return the dtype of a shared map. Integers beside text are text, as when only one column holds `007`."""
    dtypes = [spec.dtype for spec in specs]
    has_text = TEXT in dtypes or (any(map(is_str_or_bytes, dtypes)) and any(map(is_integer, dtypes)))
    if has_text and not any(map(is_float, dtypes)):
        return TEXT
    common = np.result_type(*dtypes)
    if any(kind_of(dtype) != kind_of(common) and not (is_unsigned(dtype) and is_signed(common)) for dtype in dtypes):
        raise UsageError(
            f"ids of types {' and '.join(map(format_dtype, dtypes))} cannot share a map.",
            hint="Cast them to one type, or read a table's as text with from-table --types NAME=str.",
        )
    return common
