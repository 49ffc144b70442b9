"""The scan executor: each row from the rows before it in its group. It works on the host.

Rows are put in the stable order of their groups, scanned block by block with a carry, and put back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.sorting import group_starts
from tensorprep.engine.executors.groups import Groups
from tensorprep.engine.executors.ordering import BYTES_PER_SORTED_POSITION, make_sort_key, order_by_codes
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import Mapped, Streamed, from_array, host_blocks
from tensorprep.engine.sources.streams import with_offsets
from tensorprep.model.dtypes import DType, is_inexact, is_unsigned, nullable_dtype, value_dtype
from tensorprep.model.errors import DataError
from tensorprep.model.missing import fill_missing, missing_mask, with_missing
from tensorprep.model.source import Positions, Source, positions_to_array
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Dense

TIES = ("average", "min", "max", "first", "dense")
_BYTES_PER_ROW = {"lag": 32, "rank": 2 * BYTES_PER_SORTED_POSITION}

_Step = Callable[[Array, Array, Array | None], tuple[Array, Array]]
"""Takes a block's rows, where groups start among them, and the carry of the block before, unless a group starts at 0.

Returns the results and its own carry.
"""


class _Runs(NamedTuple):
    order: Array | None
    """The order of rows that makes each group one run. None if it is one already."""
    starts: Array
    """Where each run starts, in that order."""


def held_bytes(scan: str, length: int | None, *, grouped: bool) -> int:
    """Return the memory that the scan of this name needs beyond blocks. Groups may have to be put in order."""
    return max(_BYTES_PER_ROW.get(scan, 0), BYTES_PER_SORTED_POSITION if grouped else 0) * (length or 0)


def _find_runs(groups: Groups | None) -> _Runs:
    if groups is None:
        return _Runs(None, np.zeros(1, np.int64))
    is_start, counts = group_starts([groups.codes]), groups.counts()
    if np.count_nonzero(is_start) == np.count_nonzero(counts):
        return _Runs(None, np.flatnonzero(is_start))
    budget().require(BYTES_PER_SORTED_POSITION * len(is_start), f"ordering {len(is_start):,} rows by group")
    return _Runs(order_by_codes([groups.codes]), (np.cumsum(counts) - counts)[counts > 0])


def _scan(source: Source, groups: Groups | None, spec: Spec, step: _Step) -> Source:
    order, starts = _find_runs(groups)
    ordered = source if order is None else select(source, order)

    def produce() -> Iterator[Block]:
        carry = None
        for offset, block in with_offsets(block for block in host_blocks(ordered) if len(block.data)):
            first, last = starts.searchsorted([offset, offset + len(block.data)])
            own = starts[first:last] - offset
            results, carry = step(block.data, own, None if 0 in own[:1] else carry)
            yield Dense(results)

    if order is None:
        return Streamed(spec, produce)
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return select(Streamed(spec, produce), inverse)


def fill_previous(source: Source, groups: Groups | None) -> Source:
    """Return a dense array with each gap or NaN filled from the last value above it in its group, if there is one."""

    def step(values: Array, starts: Array, carry: Array | None) -> tuple[Array, Array]:
        carried = 0 if carry is None else 1
        values = values if carry is None else np.concatenate([carry, values])
        stays = ~missing_mask(values)
        stays[starts + carried] = True
        rows = _as_rows(np.arange(len(values)), values)
        filled = np.take_along_axis(values, np.maximum.accumulate(np.where(stays, rows, 0)), axis=0)
        return filled[carried:], filled[-1:].copy()

    return _scan(source, groups, source.spec, step)


def cumsum(source: Source, groups: Groups | None, dtype: DType) -> Source:
    """Return the running sums in each group, as `dtype`: a float, int64 or uint64. A gap stays, and adds nothing."""
    spec = Spec("dense", source.shape, dtype)
    spec = with_room_for_gaps(spec) if source.spec.nullable else spec
    wide = np.promote_types(dtype, np.float64) if is_inexact(dtype) else dtype

    def step(values: Array, starts: Array, carry: Array | None) -> tuple[Array, Array]:
        terms = (fill_missing(values) if spec.nullable else values).astype(wide)
        if carry is not None:
            terms, starts = np.concatenate([carry, terms]), np.r_[0, starts + 1]
        try:
            with np.errstate(over="raise", invalid="ignore"):
                sums = _sum_runs(terms, starts)
                results = sums[-len(values) :].astype(dtype, copy=False)
        except FloatingPointError:
            raise DataError(f"a running sum does not fit {dtype}.", hint="Widen it, as in float64(x).") from None
        return with_missing(results, missing_mask(values)) if spec.nullable else results, sums[-1:].copy()

    return _scan(source, groups, spec, step)


def _sum_runs(terms: Array, starts: Array) -> Array:
    """Add up each run from its own start. Runs of like lengths are padded to the rows of one array."""
    if len(starts) == 1:
        sums = np.cumsum(terms, axis=0)
    else:
        sums, lengths = np.empty_like(terms), np.diff(starts, append=len(terms))
        classes = np.frexp(lengths)[1]
        for chosen in (classes == each for each in np.unique(classes)):
            steps = np.arange(lengths[chosen].max())
            is_inside = steps < lengths[chosen, None]
            rows = (starts[chosen, None] + steps)[is_inside]
            padded = np.zeros(is_inside.shape + terms.shape[1:], terms.dtype)
            padded[is_inside] = terms[rows]
            sums[rows] = np.cumsum(padded, axis=1)[is_inside]
    if not is_inexact(sums.dtype) and _has_wrapped(sums, terms):
        raise FloatingPointError
    return sums


def _has_wrapped(sums: Array, terms: Array) -> bool:
    if is_unsigned(sums.dtype):
        return bool((sums < terms).any())
    return bool(((sums < sums - terms) != (terms < 0)).any())


def lag(source: Source, groups: Groups | None, steps: int) -> Source:
    """Return the row that is `steps` earlier in each row's group, or later if negative. It is missing if none is."""
    length = source.shape[0]
    budget().require(_BYTES_PER_ROW["lag"] * length, f"shifting {length:,} rows")
    order, starts = _find_runs(groups)
    steps = max(-length, min(steps, length))
    runs = np.repeat(np.arange(len(starts), dtype=np.int32), np.diff(starts, append=length))
    places = np.arange(-steps, length - steps)
    has_none = (places < 0) | (places >= length)
    np.clip(places, 0, length - 1, out=places)
    has_none |= runs[places] != runs
    if order is not None:
        places[order], has_none[order] = order[places], has_none.copy()
    return _blank_rows(select(source, places), has_none)


def rank(source: Source, groups: Groups | None, ties: str) -> Source:
    """Return each value's rank in its group, from 1, as float64. `ties` is one of `TIES`. A gap or NaN has none."""
    length = source.shape[0]
    budget().require(_BYTES_PER_ROW["rank"] * length, f"ranking {length:,} values")
    key = make_sort_key(source, "the values to rank")
    codes = np.zeros(length, np.int32) if groups is None else groups.codes
    order = order_by_codes([codes, key.codes])
    starts_group = group_starts([codes[order]])
    starts_tie = np.ones(length, bool) if ties == "first" else starts_group | group_starts([key.codes[order]])
    bounds, tie = np.r_[np.flatnonzero(starts_tie), length], np.cumsum(starts_tie) - 1
    group_start = np.maximum.accumulate(np.where(starts_group, np.arange(length), 0))
    ranks = np.empty(length)
    if ties == "dense":
        ranks[order] = tie - tie[group_start] + 1
    else:
        least, greatest = bounds[:-1] + 1, bounds[1:]
        ranks[order] = {"min": least, "max": greatest}.get(ties, (least + greatest) / 2)[tie] - group_start
    ranks[key.missing] = np.nan
    return from_array(ranks).with_spec(nullable=True)


def with_room_for_gaps(spec: Spec) -> Spec:
    return spec.replace(dtype=nullable_dtype(value_dtype(spec.dtype)), nullable=True, categories=spec.categories)


def _blank_rows(source: Source, mask: Array) -> Source:
    """Return a dense array with gaps in the rows where a host mask is true, beside those that it has."""

    def blank(block: Block, rows: Positions) -> Block:
        values = to_host(block.data)
        gaps = missing_mask(values) | _as_rows(mask[positions_to_array(rows)], values)
        return Dense(with_missing(fill_missing(values) if source.spec.nullable else values, gaps))

    return Mapped(source, with_room_for_gaps(source.spec), blank)


def _as_rows(vector: Array, values: Array) -> Array:
    """Return a vector with an item for each row in a shape that broadcasts against the values."""
    return vector.reshape(-1, *[1] * (values.ndim - 1))
