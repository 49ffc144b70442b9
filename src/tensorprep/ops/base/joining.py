"""Making arrays fit to be joined: one layout, one dtype, and the same names along their other axes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorprep.backend.blocks import empty
from tensorprep.engine.cast import cast
from tensorprep.engine.concat import concat
from tensorprep.engine.layouts import restored
from tensorprep.engine.runtime import runtime
from tensorprep.engine.select import select
from tensorprep.engine.sources import InMemory, Mapped, on_device
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import TEXT, DType, Layout, Spec, may_match
from tensorprep.model.tensors import Array, Dense
from tensorprep.model.wording import dtype_text, listed, shape_text
from tensorprep.ops.base.operands import as_text


def joined_spec(specs: Sequence[Spec], axes: Sequence[int], loose: Sequence[int] = ()) -> Spec:
    """The join along `axes`. The sizes of the `loose` axes are decided by names, and so not yet known."""
    free = {*axes, *loose}
    shapes = [tuple(None if axis in free else size for axis, size in enumerate(spec.shape)) for spec in specs]
    if not all(may_match(shape, other) for shape in shapes for other in shapes[:1]):
        raise UsageError(
            f"shapes {listed(shape_text(spec.shape) for spec in specs)} cannot be joined on axis {axes[0]}."
        )
    layout: Layout = next((spec.layout for spec in specs if spec.sparse), "dense")
    result = Spec(layout, shapes[0], _common_dtype([spec.dtype for spec in specs]))
    for axis in axes:
        sizes = [spec.shape[axis] for spec in specs]
        result = result.resized(axis, None if None in sizes else sum(size or 0 for size in sizes))
    return result


def join(sources: Sequence[Source], axes: Sequence[int], key: str) -> Source:
    """Along one axis; or along two, as the blocks of a diagonal."""
    spec = joined_spec([source.spec for source in sources], axes)
    if len({(source.spec.layout, source.spec.dtype) for source in sources}) > 1 and spec.numeric:
        runtime().note(
            f"the inputs of '{key}' differ in layout or dtype, and are joined as {spec.layout} {spec.dtype}."
        )
    alike = [restored(_in_dtype(on_device(source), spec.dtype), spec.layout) for source in sources]
    for axis in axes[1:]:
        sizes = [source.shape[axis] for source in alike]
        alike = [
            concat(
                [_zeros(source, axis, sum(sizes[:number])), source, _zeros(source, axis, sum(sizes[number + 1 :]))],
                axis,
            )
            for number, source in enumerate(alike)
        ]
    return concat(alike, axes[0])


def shared_names(all_names: Sequence[Array], how: str | None, label: str) -> list[Array]:
    """For each input, where it has each of the result's names. -1 is where it does not."""
    first = all_names[0]
    if all(np.array_equal(names, first) for names in all_names):
        return [np.arange(len(first))] * len(all_names)
    places = [{name: place for place, name in enumerate(names.tolist())} for names in all_names]
    if any(len(found) < len(names) for found, names in zip(places, all_names, strict=True)):
        raise DataError(f"the inputs' {label} differ and some share a name, so they cannot be matched.")
    union = list({name: None for found in places for name in found})
    common = [name for name in union if all(name in found for found in places)]
    if how is None and len(common) < len(union):
        raise DataError(
            f"only {len(common):,} of {len(union):,} {label} are in every input. Choose --join inner or outer."
        )
    chosen = union if how == "outer" else common
    return [np.array([found.get(name, -1) for name in chosen], np.int64) for found in places]


def rearranged(source: Source, places: Array, axis: int) -> Source:
    """`select`, with zeros for the places that are -1."""
    if len(places) and places.min() < 0:
        source = concat([source, _zeros(source, axis, 1)], axis)
    return select(source, places % max(source.shape[axis], 1), axis)


def _zeros(like: Source, axis: int, size: int) -> Source:
    spec = like.spec.resized(axis, size)
    nothing = InMemory(empty("coo" if spec.sparse else "dense", spec.sizes, spec.dtype))
    return restored(on_device(nothing), spec.layout)


def _common_dtype(dtypes: Sequence[DType]) -> DType:
    kinds = {dtype.kind for dtype in dtypes}
    if len(set(dtypes)) == 1:
        return dtypes[0]
    if kinds <= set("SU"):
        return np.result_type(*dtypes) if kinds == {"S"} else TEXT
    common = np.result_type(*dtypes) if kinds <= set("biufc") else None
    if common is None or (common.kind in "fc" and any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in dtypes)):
        raise UsageError(
            f"no type holds both {' and '.join(dict.fromkeys(map(dtype_text, dtypes)))} exactly. Cast them first."
        )
    return common


def _in_dtype(source: Source, dtype: DType) -> Source:
    if source.spec.numeric or source.spec.dtype == dtype:
        return cast(source, dtype)
    widen = as_text if dtype == TEXT else lambda values: values.astype(dtype)
    return Mapped(source, source.spec.but(dtype=dtype), lambda block, _: Dense(widen(block.data)))
