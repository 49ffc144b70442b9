"""Joining arrays that may differ in layout and dtype."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate

import numpy as np

from tensorprep.backend.blocks import empty
from tensorprep.engine.cast import cast
from tensorprep.engine.concat import concat
from tensorprep.engine.layouts import restored
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import InMemory, Mapped, held, on_device
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import TEXT, DType, Layout, Spec, index_dtype, may_match
from tensorprep.model.tensors import Compressed, Dense
from tensorprep.model.wording import dtype_text, listed, shape_text
from tensorprep.ops.base.operands import as_text


def joined_spec(specs: Sequence[Spec], axes: Sequence[int], loose: Collection[int] = ()) -> Spec:
    """The join along `axes`. The sizes of the `loose` axes are decided by names, and so not yet known."""
    free = {*axes, *loose}
    shapes = [tuple(None if axis in free else size for axis, size in enumerate(spec.shape)) for spec in specs]
    if not all(may_match(shape, shapes[0]) for shape in shapes):
        described = listed(shape_text(spec.shape) for spec in specs)
        raise UsageError(f"shapes {described} cannot be joined on axis {axes[0]}.")
    layout: Layout = next((spec.layout for spec in specs if spec.sparse), "dense")
    result = Spec(layout, shapes[0], _common_dtype([spec.dtype for spec in specs]))
    for axis in axes:
        result = result.resized(axis, total([spec.shape[axis] for spec in specs]))
    return result


def total(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else sum(size or 0 for size in sizes)


def join(sources: Sequence[Source], axes: Sequence[int], key: str) -> Source:
    """Along one axis; or along two, as the blocks of a diagonal."""
    spec = joined_spec([source.spec for source in sources], axes)
    if len({(source.spec.layout, source.spec.dtype) for source in sources}) > 1 and spec.numeric:
        runtime().note(
            f"the inputs of '{key}' differ in layout or dtype, and are joined as {spec.layout} {spec.dtype}."
        )
    alike = [restored(in_dtype(on_device(source), spec.dtype), spec.layout) for source in sources]
    for axis in axes[1:]:
        starts = accumulate((source.shape[axis] for source in alike), initial=0)
        alike = [padded(source, axis, start, spec.sizes[axis]) for source, start in zip(alike, starts, strict=False)]
    return concat(alike, axes[0])


def padded(source: Source, axis: int, start: int, size: int) -> Source:
    """`source` from `start` of an axis of `size`, with zeros around it."""
    if source.spec.layout not in ("csr", "csc") or axis == source.spec.major:
        after = size - start - source.shape[axis]
        return concat([_zeros(source, axis, start), source, _zeros(source, axis, after)], axis)

    def shifted(block: Compressed, _: Positions) -> Compressed:
        shape = (block.shape[0], size) if axis else (size, block.shape[1])
        return Compressed(block.data, block.indices.astype(index_dtype(size)) + start, block.indptr, shape, block.major)

    return Mapped(source, source.spec.resized(axis, size), shifted)


def _zeros(like: Source, axis: int, size: int) -> Source:
    spec = like.spec.resized(axis, size)
    if spec.sparse:
        return on_device(InMemory(empty(spec.layout, spec.sizes, spec.dtype)))
    zeros = held(np.broadcast_to(np.zeros((), spec.dtype), spec.sizes))
    return on_device(Mapped(zeros, spec, lambda block, _: Dense(block.data.copy())))


def _common_dtype(dtypes: Sequence[DType]) -> DType:
    kinds = {dtype.kind for dtype in dtypes}
    if len(set(dtypes)) == 1:
        return dtypes[0]
    if kinds <= set("SU"):
        return np.result_type(*dtypes) if kinds == {"S"} else TEXT
    if kinds <= set("biufc"):
        common = np.result_type(*dtypes)
        has_long_integers = any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in dtypes)
        if common.kind not in "fc" or not has_long_integers:
            return common
    names = " and ".join(dict.fromkeys(map(dtype_text, dtypes)))
    raise UsageError(f"no type holds both {names} exactly. Cast them first.")


def in_dtype(source: Source, dtype: DType) -> Source:
    if source.spec.numeric or source.spec.dtype == dtype:
        return cast(source, dtype)
    widen = as_text if dtype == TEXT else lambda values: values.astype(dtype)
    return Mapped(source, source.spec.but(dtype=dtype), lambda block, _: Dense(widen(block.data)))
