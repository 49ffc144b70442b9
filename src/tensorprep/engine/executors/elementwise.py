"""The elementwise executor: new values, or a new dtype, at an array's stored positions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NoReturn

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import (
    array_module,
    positions_on_device_of,
    to_device_of,
    to_host,
    view_as_bytes,
)
from tensorprep.backend.casting import convert, has_subnormals, lossy_mask
from tensorprep.backend.masks import all_finite, any_true, first_true
from tensorprep.backend.narrow_floats import saturate
from tensorprep.backend.segments import repeat_segments
from tensorprep.engine.executors.entries import DuplicateMerger, to_canonical
from tensorprep.engine.executors.lists import describe_element
from tensorprep.engine.executors.zip import zip_blocks
from tensorprep.engine.runtime.context import note, runtime
from tensorprep.engine.sources.basic import Mapped, Streamed, host_blocks
from tensorprep.engine.sources.long_rows import flatten, unflatten
from tensorprep.engine.sources.parts import list_elements
from tensorprep.engine.sources.streams import with_offsets
from tensorprep.model.dtypes import (
    FLOAT32,
    FLOAT64,
    TEXT,
    DType,
    can_hold_gaps,
    format_dtype,
    is_bool,
    is_convertible,
    is_datetime,
    is_inexact,
    is_integer,
    is_lossless,
    is_masked,
    is_narrow_float,
    is_temporal,
    masked_dtype,
    nullable_dtype,
)
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import fill_missing, missing_mask, with_missing, without_gaps
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Compressed, Dense, RowSparse
from tensorprep.model.text import to_text
from tensorprep.model.wording import format_count

ALLOW_LOSS = "Choose a wider type, or allow it with --lossy."
_MASKED_COUNTS = masked_dtype(np.dtype(np.int64))
_TIME_UNITS = {"Y": "years", "M": "months", "W": "weeks", "D": "days", "h": "hours", "m": "minutes", "s": "seconds"}


def map_values(source: Source, dtype: DType, function: Callable[[Block, Positions], Array]) -> Source:
    """Return the array with `function(block, rows)` as each block's values. The blocks hold whole rows.

    The values are rounded to `dtype`, and a finite one that would become infinite is refused.
    """
    change = partial(_with_new_values, function, dtype, True)
    return Mapped(source, converted_spec(source.spec, dtype), change, keeps_entries=True)


def map_elements(
    source: Source, dtype: DType, function: Callable[[Array], Array], *, may_overflow: bool = True
) -> Source:
    """As `map_values`, for a function of the values alone. It may be given part of a row, so any shape fits."""
    change = partial(_with_new_values, lambda block, _: function(block.data), dtype, may_overflow)
    return Mapped(source, converted_spec(source.spec, dtype), change, elementwise=True)


def _with_new_values(
    function: Callable[[Block, Positions], Array], dtype: DType, may_overflow: bool, block: Block, rows: Positions
) -> Block:
    if not runtime().device.supports_dtype(dtype):
        block = block.map_arrays(to_host)
    xp = array_module(block.data)
    with np.errstate(all="ignore"):
        result = xp.asarray(function(block, rows)).astype(dtype, copy=False)
    are_finite = not (may_overflow and is_inexact(dtype)) or all_finite(result)
    if not are_finite and any_true(xp.isinf(result) & _finite_mask(block.data)):
        raise DataError(f"a result is too large for {dtype}.", hint="Cast to a wider type first.")
    return block.with_data(result)


def _finite_mask(values: Array) -> Array:
    return ~missing_mask(values) if is_masked(values.dtype) else array_module(values).isfinite(values)


def broadcast_block_totals(totals: Array, block: Block, axis: int) -> Array:
    """Return the totals along `axis` of this block alone, in a shape that broadcasts against its values."""
    return (
        repeat_segments(totals, block.indptr)
        if isinstance(block, Compressed)
        else array_module(totals).expand_dims(totals, axis)
    )


def broadcast_totals(totals: Array, block: Block, rows: Positions, axis: int) -> Array:
    """As `broadcast_block_totals`, for the whole array's totals. `rows` are the block's positions in it."""
    if isinstance(block, Dense | RowSparse):
        if axis:
            totals = totals[block.indices if isinstance(block, RowSparse) else positions_on_device_of(rows, totals)]
        return array_module(totals).expand_dims(totals, axis)
    if isinstance(block, Compressed) and axis == block.major:
        return blocks.take_along(totals, block.indices)
    coords = [coord for other, coord in enumerate(blocks.coordinates(block, rows)) if other != axis]
    return blocks.take_along(totals, coords[0]) if len(coords) == 1 else totals[tuple(coords)]


def cast(source: Source, dtype: DType, *, lossy: bool = False, remedy: str = ALLOW_LOSS) -> Source:
    """Return numbers in another dtype. A float may round. Any other change is refused, unless `lossy`."""
    if dtype == source.spec.dtype:
        return source
    if source.spec.sparse and is_masked(dtype):
        raise UsageError("a sparse array of integers cannot have missing values.", hint="Fill them first.")
    if lossy and is_masked(source.spec.dtype) and is_narrow_float(dtype):
        source = cast(source, FLOAT64, lossy=True)
    if _duplicates_matter(source.spec, dtype) and not _can_keep_entries(source, dtype):
        source = to_canonical(source)
    return _cast_entries(source, dtype, lossy, remedy)


def convert_dtype(source: Source, dtype: DType) -> Source:
    """Return numbers, text or times in a `common_dtype`, or integers as text. A value that would change is refused."""
    if dtype == source.spec.dtype:
        return source
    if is_convertible(dtype):
        return cast(source, dtype, remedy="Cast the arrays to one type first.")
    change: Callable[[Array], Array] = partial(_convert_exactly, dtype=dtype)
    if dtype == TEXT:
        change = _to_text_with_gaps if source.spec.nullable else to_text
    spec = converted_spec(source.spec, dtype)
    return Mapped(source, spec, lambda block, _: block.with_data(change(to_host(block.data))), elementwise=True)


def masked_to_float(source: Source) -> Source:
    """Return masked integers or booleans as nullable float64, exactly, and any other array as it is."""
    if not is_masked(source.spec.dtype):
        return source
    return cast(source, FLOAT64, remedy="Fill the gaps first, or allow rounding with cast float64 --lossy.")


def fill_gaps(source: Source, fill: object = None) -> Source:
    """Return the array in its plain dtype, with `fill` in each gap. By default that is zero."""
    spec = without_gaps(source.spec)
    return Mapped(source, spec, lambda block, _: block.with_data(fill_missing(block.data, fill)), elementwise=True)


def join_mask(values: Source, mask: Source) -> Source:
    """Return dense values with a gap wherever the mask is true."""

    def joined_blocks() -> Iterator[Block]:
        for some, gaps in zip_blocks([flatten(values), flatten(mask)]):
            yield Dense(with_missing(to_host(some.data), to_host(gaps.data)))

    spec = Spec("dense", (values.spec.cells,), nullable_dtype(values.spec.dtype), nullable=True)
    return unflatten(Streamed(spec, joined_blocks), values.shape)


def times_to_counts(source: Source) -> Source:
    """Return dates or durations as masked counts of their unit."""
    return map_elements(source, _MASKED_COUNTS, _count_units)


def counts_to_times(source: Source, dtype: DType) -> Source:
    """Return counts of a unit as dates or durations. Fractions are cut off."""

    def to_times(numbers: Array) -> Array:
        counts = convert(numbers, _MASKED_COUNTS)
        return with_missing(fill_missing(counts).astype(dtype), missing_mask(counts))

    return map_elements(source, dtype, to_times)


def _count_units(times: Array) -> Array:
    return with_missing(times.astype(np.int64), np.isnat(times))


def converted_spec(spec: Spec, dtype: DType) -> Spec:
    """Return the spec of other values at the same positions, whose gaps stay if `dtype` can hold them."""
    return spec.replace(dtype=dtype, nullable=spec.nullable and can_hold_gaps(dtype))


def _to_text_with_gaps(values: Array) -> Array:
    return with_missing(to_text(fill_missing(values)), missing_mask(values))


def _convert_exactly(values: Array, dtype: DType) -> Array:
    """Return times in another unit, or bytes at another width."""
    if is_temporal(dtype):
        from tensorprep.model.times import convert_times

        result, changed = convert_times(values, dtype)
    else:
        result = values.astype(dtype)
        changed = result != values
    if changed.any():
        raise DataError(f"{dtype} cannot hold {values[changed][0]}.", hint="Give the arrays one type first.")
    return result


def round_widened(result: Source, dtype: DType) -> Source:
    """Return float32 that was computed from a narrow float in that type again."""
    return cast(result, dtype, remedy="Cast to float32 first.")


def count_time_units(source: Source, dtype: DType, *, lossy: bool = False) -> Source:
    """Return dates or durations as counts of their unit. `dtype` must be able to hold their gaps, if they have any."""

    def count(times: Array) -> Array:
        counts = _count_units(times)
        result = convert(counts, dtype)
        changed = lossy_mask(counts, result)
        if not lossy and changed is not None and changed.any():
            time, number = times[changed][0], fill_missing(counts[changed])[0]
            raise DataError(f"{time} counts as {number}, which {format_dtype(dtype)} cannot hold.", hint=ALLOW_LOSS)
        return result

    unit, step = np.datetime_data(source.spec.dtype)
    units = f"{step} " * (step > 1) + _TIME_UNITS.get(unit, unit)
    note(f"{source.spec.dtype} values become counts of {units}{' since 1970' * is_datetime(source.spec.dtype)}.")
    return map_elements(source, dtype, count)


def _cast_entries(source: Source, dtype: DType, lossy: bool = False, remedy: str = ALLOW_LOSS) -> Source:
    def change(block: Block, _: Positions) -> Block:
        block = block if runtime().device.supports_dtype(dtype) else block.map_arrays(to_host)
        given = _to_host_if_subnormal(block.data)
        values = convert(saturate(given, dtype) if lossy else given, dtype)
        wrong = None if lossy else lossy_mask(given, values)
        if wrong is not None and any_true(wrong):
            _refuse(source, dtype, remedy)
        return block.with_data(to_device_of(values, block.data))

    return Mapped(source, converted_spec(source.spec, dtype), change, elementwise=True)


def _duplicates_matter(spec: Spec, dtype: DType) -> bool:
    """Return whether duplicate entries could add up to another value once cast, as 200 and 100 do in uint8."""
    # Sums easily overflow integers and float16. Widening is the way out, so it must come before the sum.
    overflows = is_integer(spec.dtype) or spec.dtype == np.float16
    widens = overflows and is_lossless(spec.dtype, dtype)
    return spec.layout in ("coo", "csr", "csc") and not spec.canonical and not widens


def _can_keep_entries(source: Source, dtype: DType) -> bool:
    """Return whether COO entries can keep their order and duplicates, and still add up to the cast of their sum."""
    if source.spec.layout != "coo":
        return False
    if not _has_duplicates(source):
        return True
    if not is_inexact(dtype) or is_bool(source.spec.dtype):
        return False
    try:
        summed_first = _cast_entries(to_canonical(source, DuplicateMerger(announce=False)), dtype)
        cast_first = to_canonical(_cast_entries(source, dtype), DuplicateMerger(announce=False))
        return _digest_values(summed_first) == _digest_values(cast_first)
    except DataError:
        return False


def _digest_values(source: Source) -> bytes:
    import hashlib

    digest = hashlib.sha256()
    for block in host_blocks(source):
        digest.update(view_as_bytes(block.data).data)
    return digest.digest()


def _has_duplicates(source: Source) -> bool:
    merger = DuplicateMerger("first", announce=False)
    distinct, stored = (
        sum(len(block.data) for block in each.blocks()) for each in (to_canonical(source, merger), source)
    )
    return distinct < stored


def _to_host_if_subnormal(values: Array) -> Array:
    return to_host(values) if has_subnormals(values) else values


def _refuse(source: Source, dtype: DType, remedy: str) -> NoReturn:
    count, value, place = find_values(source, lambda values: lossy_mask(values, convert(values, dtype)))
    changed = format_count(count, "value")
    raise DataError(f"{changed} would change in {format_dtype(dtype)}; the first is {value} {place}.", hint=remedy)


def find_values(source: Source, test: Callable[[Array], Array | None]) -> tuple[int, str, str]:
    """Return how many values the test marks, the first of them, and where it is, for the message of an error.

    It reads the array again, so that no block size changes the message.
    """
    count, value, place = 0, "", ""
    stored = list_elements(source) if source.spec.ragged else source if source.spec.sparse else flatten(source)
    for start, block in with_offsets(host_blocks(stored)):
        marked = test(block.data)
        if marked is None:
            continue
        if not count and (first := first_true(marked)) is not None:
            value = _format_number(np.asarray(block.data.flat[first]))
            place = _describe_first(block.with_data(marked), start, source)
        count += int(marked.sum())
    return count, value, place


def _format_number(value: Array) -> str:
    if is_narrow_float(value.dtype):
        return f"{convert(value, FLOAT32)}"
    if is_masked(value.dtype):
        return "a missing value" if missing_mask(value) else f"{fill_missing(value)}"
    return f"{value}"


def _describe_first(mask: Block, start: int, source: Source) -> str:
    if source.spec.ragged:
        return describe_element(source, start + int(np.argmax(mask.data)))
    if source.spec.dense:
        return f"at {tuple(map(int, np.unravel_index(start + np.argmax(mask.data), source.shape)))}"
    entries = blocks.to_coo(mask, start, source.shape)
    return f"at {tuple(int(coord[np.argmax(entries.data)]) for coord in entries.coords)}"
