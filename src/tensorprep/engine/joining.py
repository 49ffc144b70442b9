"""Joining arrays that may differ in layout and dtype."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NoReturn

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.blocks import empty
from tensorprep.backend.segments import offsets_from_counts
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.elementwise import convert_dtype
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import detail, note_each
from tensorprep.engine.sources.basic import InMemory, Mapped, from_array, host_blocks, on_device
from tensorprep.engine.sources.long_lists import SpannedLists
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.streams import has_long_rows, with_offsets
from tensorprep.model.dtypes import (
    TEXT,
    DType,
    common_dtype,
    format_dtype,
    index_dtype,
    is_float,
    is_integer,
    is_masked,
    is_str_or_bytes,
    nullable_dtype,
    value_dtype,
)
from tensorprep.model.errors import UsageError
from tensorprep.model.missing import missing_mask, missing_value, null_mask, with_missing
from tensorprep.model.source import ListSpans, Planned, Positions, Source
from tensorprep.model.spec import Categories, Layout, Spec, may_match
from tensorprep.model.tensors import Array, Block, Compressed, Dense, Ragged
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_list, format_shape


def joined_spec(specs: Sequence[Spec], axes: Sequence[int], matched_axes: Collection[int] = ()) -> Spec:
    """Return the spec of a join along `axes`. The sizes of `matched_axes` depend on names, and are left unknown."""
    if any(spec.ragged for spec in specs):  # beside lists, a matrix is lists that happen to have one length
        specs = [spec.with_layout("list", spec.shape[:1]) if spec.dense and spec.rank == 2 else spec for spec in specs]
    free = {*axes, *matched_axes}
    shapes = [tuple(None if axis in free else size for axis, size in enumerate(spec.shape)) for spec in specs]
    if len({spec.ragged for spec in specs}) > 1:
        raise UsageError(f"lists cannot be joined with {next(spec for spec in specs if not spec.ragged)}.")
    if not all(may_match(shape, shapes[0]) for shape in shapes):
        described = format_list(format_shape(spec.shape) for spec in specs)
        are_square = all(spec.rank == 2 and spec.shape[0] == spec.shape[1] for spec in specs)
        hint = "To join graphs, add --block-diagonal." if are_square else ""
        raise UsageError(f"shapes {described} cannot be joined on axis {axes[0]}.", hint=hint)
    layout: Layout = next((spec.layout for spec in specs if not spec.dense), "dense")
    result = Spec(layout, shapes[0], _choose_dtype([spec.dtype for spec in specs]))
    result = result.replace(categories=_join_categories(specs), nullable=any(spec.nullable for spec in specs))
    for axis in axes:
        result = result.with_size(axis, sum_sizes([spec.shape[axis] for spec in specs]))
    return result


def sum_sizes(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else sum(size or 0 for size in sizes)


def join(sources: Sequence[Source], axes: Sequence[int], key: str) -> Source:
    """Return the sources joined along one axis, or along two as a block-diagonal matrix."""
    sources = _retype_empty_columns(sources)
    spec = joined_spec([source.spec for source in sources], axes)
    if len({(source.spec.layout, value_dtype(source.spec.dtype)) for source in sources}) > 1 and spec.numeric:
        detail(f"the inputs of '{key}' differ in layout or dtype, and are joined as {spec.layout} {spec.dtype}.")
    alike = [_convert(source, spec) for source in sources]
    for axis in axes[1:]:
        starts = accumulate((source.shape[axis] for source in alike), initial=0)
        alike = [
            pad_with_zeros(source, axis, start, spec.sizes[axis]) for source, start in zip(alike, starts, strict=False)
        ]
    if spec.categories and not spec.categories.ordered and any(_is_ordered(source.spec) for source in sources):
        note_each("no longer ordered, as no input orders all the categories as the others do: {}.", key)
    return concat(alike, axes[0]).with_spec(categories=spec.categories, nullable=spec.nullable)


def _retype_empty_columns(sources: Sequence[Source]) -> Sequence[Source]:
    """Return the inputs with each that has only gaps, which is read as integers, in the dtype of the others."""
    if len({value_dtype(source.spec.dtype) for source in sources}) == 1:
        return sources
    are_empty = list(map(_has_only_gaps, sources))
    if all(are_empty):
        return sources
    dtype = sources[are_empty.index(False)].spec.dtype
    pairs = zip(sources, are_empty, strict=True)
    return [make_gaps(source.spec.replace(dtype=dtype)) if is_empty else source for source, is_empty in pairs]


def _has_only_gaps(source: Source) -> bool:
    if not source.spec.dense or not is_masked(source.spec.dtype):
        return False
    return all(missing_mask(block.data).all() for block in source.blocks())


def _convert(source: Source, spec: Spec) -> Source:
    """Return an input of a join in the dtype and layout of its result."""
    if common_dtype([source.spec.dtype, spec.dtype]) is None:
        _refuse_dtypes([source.spec.dtype, spec.dtype])
    if spec.nullable and not spec.sparse:
        source = make_nullable(source)
    if not spec.ragged:
        return restore_layout(convert_dtype(on_device(source), spec.dtype), spec.layout)
    return to_lists(convert_dtype(source, spec.dtype))


def make_nullable(source: Source) -> Source:
    """Return floats that have no gaps so that they can stand beside some: a NaN among them stays a value."""
    if source.spec.nullable or not is_float(source.spec.dtype):
        return source

    def keep_nans(block: Block, _: Positions) -> Block:
        return block.with_data(with_missing(to_host(block.data), np.False_))

    return Mapped(source, source.spec.replace(nullable=True), keep_nans, elementwise=True)


def to_lists(source: Source, *, were_lists: bool = False) -> Source:
    """Return the rows of a dense matrix as lists, and lists as they are.

    If they `were_lists` of one length in a file, a row of nothing but gaps is how a missing list was read.
    """
    if source.spec.ragged:
        return source
    may_be_missing = were_lists and source.spec.nullable
    if has_long_rows(source.spec):
        rows, width = source.shape
        valid = np.full(rows, not may_be_missing)
        for start, block in with_offsets(host_blocks(flatten(source))) if may_be_missing else ():
            valid[(start + np.flatnonzero(~null_mask(block.data))) // width] = True
        return SpannedLists(ListSpans(flatten(source), np.arange(rows) * width, valid * width, valid))
    if may_be_missing:
        return Mapped(source, source.spec.with_layout("list", source.spec.shape[:1]), _to_lists_or_missing)

    def as_lists(block: Block, _: Positions) -> Block:
        return Ragged(to_host(block.data).ravel(), np.arange(len(block.data) + 1) * source.shape[1])

    return Mapped(source, source.spec.with_layout("list", source.spec.shape[:1], source.spec.cells), as_lists)


def rows_as_lists(variable: Variable) -> Source:
    """As `to_lists`, for an array that knows whether it was lists. It may be planned."""
    if isinstance(variable.data, Planned):
        return Planned(variable.spec.with_layout("list", variable.spec.shape[:1]))
    return to_lists(variable.source, were_lists=variable.inferred_width)


def _to_lists_or_missing(block: Block, _: Positions) -> Block:
    values = to_host(block.data)
    valid = ~null_mask(values).all(axis=1) | (values.shape[1] == 0)
    return Ragged(values[valid].ravel(), offsets_from_counts(valid) * values.shape[1], valid)


def _join_categories(specs: Sequence[Spec]) -> Categories | None:
    """Return the categories of each input in turn. They stay ordered if one input's order holds all the others."""
    found = [spec.categories for spec in specs if spec.categories]
    if not found:
        return None
    longest = max(found, key=lambda each: len(each.values))
    if all(each.ordered and _follows_order(each.values, longest.values) for each in found):
        return longest
    values = np.concatenate([each.values for each in found])
    return Categories(values[np.sort(np.unique(values, return_index=True)[1])], False)


def _follows_order(some: Array, order: Array) -> bool:
    wanted = set(some.tolist())
    return [value for value in order.tolist() if value in wanted] == some.tolist()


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
    zero = np.full((), "", TEXT) if spec.dtype == TEXT else np.zeros((), value_dtype(spec.dtype))
    if is_masked(spec.dtype):
        zero = with_missing(zero, np.False_)
    zeros = from_array(np.broadcast_to(zero, spec.sizes))
    return on_device(Mapped(zeros, spec, lambda block, _: Dense(block.data.copy()), elementwise=True))


def make_gaps(spec: Spec) -> Source:
    """Return an array of this shape in which everything is missing, and which takes no memory."""
    if spec.ragged:
        (rows,) = spec.sizes
        return InMemory(Ragged(np.zeros(0, spec.dtype), np.zeros(rows + 1, np.int64), np.zeros(rows, bool)))
    gap = missing_value(spec.dtype)
    if spec.sparse or not missing_mask(gap):
        raise UsageError(f"{spec} cannot have missing values.")
    result = Spec("dense", spec.shape, gap.dtype, categories=spec.categories, nullable=True)
    gaps = from_array(np.broadcast_to(gap, spec.sizes))
    return Mapped(gaps, result, lambda block, _: Dense(block.data.copy()), elementwise=True)


def select_or_fill(source: Source, positions: Array, axis: int, *, zeros: bool = False) -> Source:
    """As `select`, where the position -1 gives gaps, or with `zeros` zeros."""
    if (positions >= 0).all():
        return select(source, positions, axis)
    size = source.shape[axis]
    if zeros:
        longer = pad_with_zeros(source, axis, 0, size + 1)
    else:
        longer = join([source, make_gaps(source.spec.with_size(axis, 1))], [axis], "the array")
    return select(longer, np.where(positions < 0, size, positions), axis)


def _choose_dtype(dtypes: Sequence[DType]) -> DType:
    """Return the dtype of a join. A column with nothing in it is masked integers, and so may join any other."""
    dtype = common_dtype(dtypes)
    if dtype is None:
        dtype = common_dtype(nullable_dtype(each) for each in dtypes if not is_masked(each))
    if dtype is None or (is_masked(dtype) and common_dtype(dtypes) is None):
        _refuse_dtypes(dtypes)
    return dtype


def _refuse_dtypes(dtypes: Sequence[DType]) -> NoReturn:
    names = " and ".join(dict.fromkeys(map(format_dtype, dtypes)))
    raise UsageError(
        f"no type holds both {names} exactly.", hint="Cast them first, or read them with the same from-table --types."
    )


def common_id_dtype(specs: Sequence[Spec]) -> DType:
    """Return the dtype of a shared map. Integers beside text are text, as when only one column holds `007`."""
    dtypes = [spec.dtype for spec in specs]
    plain = list(map(value_dtype, dtypes))
    if any(map(is_str_or_bytes, plain)) and any(map(is_integer, plain)) and not any(map(is_float, plain)):
        return TEXT
    dtype = common_dtype(dtypes)
    if dtype is None or len(set(map(is_float, plain))) > 1:
        raise UsageError(
            f"ids of types {' and '.join(map(format_dtype, dtypes))} cannot share a map.",
            hint="Cast them to one type, or read a table's as text with from-table --types NAME=str.",
        )
    return dtype
