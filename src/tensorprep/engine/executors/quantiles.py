"""The quantile executor: NumPy's linear quantiles of each line along an axis, exact at any size. It works on the host.

The values are put in the order of their lines, by a transpose or by the external sort. Lines that fit in memory are
then sorted. In a longer one, each wanted value is found a few bits at a time, by histograms.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks, sorting
from tensorprep.backend.arrays import to_host
from tensorprep.backend.buckets import Buckets, Pairs
from tensorprep.backend.coordinates import ravel, unravel
from tensorprep.engine.executors.elementwise import convert_dtype
from tensorprep.engine.executors.entries import eliminate_zeros, to_canonical
from tensorprep.engine.executors.groups import Groups
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.lists import elements_with_rows
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.sort import Keys, map_buckets
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import budget, ordered_map
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import Streamed, host_blocks, unwrap_upload
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.streams import block_spans, with_offsets
from tensorprep.model.dtypes import FLOAT64, DType, index_dtype, is_bool, is_float, is_masked, is_temporal
from tensorprep.model.errors import UsageError
from tensorprep.model.missing import fill_missing, missing_mask, missing_value
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Coo, Dense

_MIN_DIGIT_BITS, _MAX_DIGIT_BITS = 4, 16


class _Run(NamedTuple):
    """The values of ascending lines, laid end to end. Each line has at least one."""

    lines: Array
    counts: Array
    values: Array


class _Ranked(NamedTuple):
    """Whole lines, whose stored values can be looked up by rank. NaN ranks last."""

    lines: Array
    counts: Array
    nans: Array
    negatives: Array
    take: Callable[[Array], Array]
    """Given a row of ranks for each line, returns the values."""


def quantiles(
    source: Source, axis: int, fractions: Sequence[float], dtype: DType, groups: Groups | None = None
) -> Source:
    """Return the quantiles along `axis`, on a new last axis. With `groups`, `axis` stays and runs over those.

    Zeros that are not stored take part, and a sparse array gives COO. Gaps are passed over, and a line of nothing else
    gives a gap. NaN spreads if the source is not nullable. In a `dtype` of integers or times, results are rounded up.
    """
    source = to_canonical(unwrap_upload(source))
    if is_temporal(dtype):
        source = convert_dtype(source, dtype)
    lines = _LineNumbers(source, axis, groups)
    size = lines.count * len(fractions)

    def find(rank: Callable[[], _Ranked]) -> tuple[Array, Array]:
        ranked = rank()
        lengths = lines.lengths(ranked.lines) if source.spec.sparse else ranked.counts
        results = _find_quantiles(ranked, lengths, np.array(fractions, FLOAT64), dtype, skip_nan=source.spec.nullable)
        return (ranked.lines[:, None] * len(fractions) + np.arange(len(fractions))).ravel(), results.ravel()

    def results() -> Iterator[tuple[Array, Array]]:
        return ordered_map(find, _whole_lines(lines.runs(), max(1, budget().block_items // len(fractions))))

    def entries() -> Iterator[Block]:
        return (Coo(values, (places.astype(index_dtype(size)),), (size,)) for places, values in results())

    if source.spec.sparse:
        flat = eliminate_zeros(Streamed(Spec("coo", (size,), dtype, canonical=True), entries))
        flat = flat if lines.shape else to_layout(flat, "dense")  # a scalar cannot be sparse
    else:
        flat = Streamed(Spec("dense", (size,), dtype), lambda: _with_gaps_between(results(), size, dtype))
    return reshape(flat, (*lines.shape, len(fractions)))


class _LineNumbers:
    """Numbers an array's lines in the row-major order of their results, and reads its values in that order."""

    def __init__(self, source: Source, axis: int, groups: Groups | None) -> None:
        self._source, self._axis, self._groups = source, axis, groups
        self._group_sizes = None if groups is None else groups.counts()
        self.shape = (*source.shape[:axis], *([] if groups is None else [groups.size]), *source.shape[axis + 1 :])
        self.count = math.prod(self.shape)
        self._bits = sorting.bits_for(self.count)
        if self._bits > sorting.KEY_BITS:
            raise UsageError("quantiles cannot be taken of more than 2^62 lines.")

    def lengths(self, lines: Array) -> Array:
        if self._group_sizes is None:
            return np.full(len(lines), self._source.shape[self._axis])
        return self._group_sizes[lines // math.prod(self.shape[self._axis + 1 :]) % len(self._group_sizes)]

    def runs(self) -> Iterator[_Run]:
        source, spec = self._source, self._source.spec
        if 0 in source.shape:
            return iter(())
        if spec.ragged:
            return starmap(_lists_to_run, elements_with_rows(source))
        if self._groups is None and spec.dense:
            others = [axis for axis in range(spec.rank) if axis != self._axis]
            moved = flatten(transpose(source, [*others, self._axis]))
            return (self._cut_evenly(start, block.data) for start, block in with_offsets(host_blocks(moved)))
        stream = with_offsets(host_blocks(flatten(source) if spec.dense else source))
        suppliers = (partial(self._number_values, *item) for item in stream)
        if self._groups is None and spec.major not in (None, self._axis):
            return (_to_run(pairs.coords[0], pairs.values) for pairs in (supplier() for supplier in suppliers))
        return map_buckets(self._sort, suppliers, Keys(0, self.count, parts_ties=True), spec.stored_count)

    def _cut_evenly(self, start: int, values: Array) -> _Run:
        length = self._source.shape[self._axis]
        lines = np.arange(start // length, -(-(start + len(values)) // length))
        starts = np.maximum(lines * length - start, 0)
        numbers, present = _to_numbers(values)
        if present is None:
            return _Run(lines, np.diff(starts, append=len(values)), numbers)
        counts = np.add.reduceat(present, starts, dtype=np.int64)
        return _Run(lines[counts > 0], counts[counts > 0], numbers)

    def _number_values(self, start: int, block: Block) -> Pairs:
        shape, axis = self._source.shape, self._axis
        if isinstance(block, Dense):
            values, coords = block.data, list(unravel(np.arange(start, start + len(block.data)), shape))
        else:
            entries = blocks.to_coo(block, start, shape)
            values, coords = entries.data, list(entries.coords)
        coords[axis : axis + 1] = [] if self._groups is None else [self._groups.codes[coords[axis]]]
        lines = ravel(coords, self.shape).astype(np.int64) if coords else np.zeros(len(values), np.int64)
        numbers, present = _to_numbers(values)
        return Pairs([lines if present is None else lines[present]], [self._bits], numbers)

    def _sort(self, buckets: Buckets) -> _Run:
        entries = sorting.sort_entries(buckets, [self._bits], np.dtype(np.int64), distinct=False)
        return _to_run(to_host(entries.coords[0]), to_host(entries.values))


def _to_numbers(values: Array) -> tuple[Array, Array | None]:
    """Return plain integers or floats. Gaps other than NaN are left out, and a mask then tells which values stay."""
    present = None
    if is_masked(values.dtype) or is_temporal(values.dtype):
        present = ~missing_mask(values)
        values = fill_missing(values)[present]
    if is_temporal(values.dtype):
        return values.view(np.int64), present
    return values.astype(np.uint8) if is_bool(values.dtype) else values, present


def _lists_to_run(rows: Array, values: Array) -> _Run:
    numbers, present = _to_numbers(values)
    return _to_run(rows if present is None else rows[present], numbers)


def _to_run(lines: Array, values: Array) -> _Run:
    starts = np.flatnonzero(np.diff(lines, prepend=-1))
    return _Run(lines[starts], np.diff(starts, append=len(lines)), values)


def _whole_lines(runs: Iterable[_Run], most: int) -> Iterator[Callable[[], _Ranked]]:
    """Yield tasks that rank up to `most` whole lines. A run's last line waits, as the next may go on with it."""
    waiting: _SpooledLine | None = None
    for lines, counts, values in (run for run in runs if len(run.lines)):
        offsets = np.append(0, np.cumsum(counts))
        first, last = 0, len(lines) - 1
        if waiting and waiting.line == lines[0]:
            waiting.add(values[: offsets[1]])
            first = 1
        if first > last:
            continue
        if waiting:
            yield waiting.finish()
        for start in range(first, last, most):
            stop = min(start + most, last)
            yield partial(
                _sort_lines, _Run(lines[start:stop], counts[start:stop], values[offsets[start] : offsets[stop]])
            )
        waiting = _SpooledLine(lines[last], values.dtype)
        waiting.add(values[offsets[last] :])
    if waiting:
        yield waiting.finish()


def _sort_lines(run: _Run) -> _Ranked:
    """Sort the lines of each length together, as the rows of a matrix."""
    lines, counts, values = run
    starts = np.cumsum(counts) - counts
    if (counts == counts[0]).all():
        ordered = np.sort(values.reshape(len(lines), -1)).ravel()
    else:
        ordered, by_length = np.empty_like(values), np.argsort(counts)
        for alike in np.split(by_length, np.flatnonzero(np.diff(counts[by_length])) + 1):
            places = starts[alike, None] + np.arange(counts[alike[0]])
            ordered[places] = np.sort(values[places])
    nans, negatives = (_count_in_lines(mask, starts) for mask in (missing_mask(values), values < 0))
    return _Ranked(lines, counts, nans, negatives, lambda ranks: ordered[starts[:, None] + ranks])


def _count_in_lines(mask: Array, starts: Array) -> Array:
    return np.add.reduceat(mask, starts, dtype=np.int64) if mask.any() else np.zeros_like(starts)


class _SpooledLine:
    """One line, of any length, that arrives in pieces."""

    def __init__(self, line: int, dtype: DType) -> None:
        self.line, self._dtype, self._spool = line, dtype, Spool()
        self._pieces: list[Array] = []
        self._count = self._nans = self._negatives = 0

    def add(self, values: Array) -> None:
        self._count += len(values)
        self._nans += int(np.count_nonzero(missing_mask(values)))
        self._negatives += int(np.count_nonzero(values < 0))
        self._pieces.append(self._spool.store(values))

    def finish(self) -> Callable[[], _Ranked]:
        lines, counts, nans, negatives = np.array([[self.line], [self._count], [self._nans], [self._negatives]])
        return partial(_Ranked, lines, counts, nans, negatives, self._take)

    def _take(self, ranks: Array) -> Array:
        nbytes = self._count * self._dtype.itemsize
        if self._dtype.itemsize > 8:  # long doubles have no integers of their width
            budget().require(nbytes, f"sorting {self._count:,} values of {self._dtype}")
            return self._sort()[ranks]
        if self._count <= budget().block_items:
            return self._sort()[ranks]
        if not budget().try_hold(nbytes):
            return self._narrow_down(ranks[0])[None]
        try:
            return self._sort()[ranks]
        finally:
            budget().release(nbytes)

    def _sort(self) -> Array:
        values, start = np.empty(self._count, self._dtype), 0
        for piece in self._pieces:
            values[start : start + len(piece)] = piece[:]
            start += len(piece)
        values.sort()
        return values

    def _narrow_down(self, ranks: Array) -> Array:
        """Find the values' ordered bits from the top. Each pass counts the next digit of those that match so far."""
        found, unknown = np.zeros(len(ranks), np.uint64), 8 * self._dtype.itemsize
        while unknown:
            prefixes, rows = np.unique(found, return_inverse=True)
            room = (budget().block_items // len(prefixes)).bit_length() - 1
            bits = min(unknown, _MAX_DIGIT_BITS, max(_MIN_DIGIT_BITS, room))
            unknown -= bits
            histogram = sum(_count_digits(piece[:], prefixes, bits, unknown) for piece in self._pieces)
            up_to = np.cumsum(np.reshape(histogram, (len(prefixes), 1 << bits)), axis=1)[rows]
            digits = (up_to <= ranks[:, None]).sum(axis=1)
            ranks = ranks - np.where(digits > 0, up_to[np.arange(len(ranks)), digits - 1], 0)
            found = found << np.uint64(bits) | digits.astype(np.uint64)
        return _from_ordered_bits(found, self._dtype)


def _count_digits(values: Array, prefixes: Array, bits: int, shift: int) -> Array:
    """Return, for each prefix, how often each digit of `bits` bits follows it. `shift` bits lie below the digit."""
    keys = _to_ordered_bits(values) >> np.uint64(shift)
    leading = keys >> np.uint64(bits)
    rows = np.minimum(prefixes.searchsorted(leading), len(prefixes) - 1)
    matches = prefixes[rows] == leading
    digits = (keys[matches] & np.uint64((1 << bits) - 1)).astype(np.int64)
    return np.bincount(rows[matches] << bits | digits, minlength=len(prefixes) << bits)


def _to_ordered_bits(values: Array) -> Array:
    """Return unsigned integers that sort as the values do."""
    bits = values.view(f"u{values.itemsize}")
    sign = bits.dtype.type(1 << 8 * values.itemsize - 1)
    if is_float(values.dtype):
        bits = np.where(np.signbit(values) & ~np.isnan(values), ~bits, bits | sign)
    elif values.dtype.kind == "i":
        bits = bits ^ sign
    return bits.astype(np.uint64, copy=False)


def _from_ordered_bits(keys: Array, dtype: DType) -> Array:
    bits = keys.astype(f"u{dtype.itemsize}")
    sign = bits.dtype.type(1 << 8 * dtype.itemsize - 1)
    if is_float(dtype):
        return np.where(bits >= sign, bits ^ sign, ~bits).view(dtype)
    return (bits ^ sign if dtype.kind == "i" else bits).view(dtype)


def _find_quantiles(ranked: _Ranked, lengths: Array, fractions: Array, dtype: DType, *, skip_nan: bool) -> Array:
    """Return a row of quantiles for each line. A line has zeros for as much as its length exceeds what is stored."""
    present, zeros, negatives = (
        each[:, None] for each in (lengths - ranked.nans, lengths - ranked.counts, ranked.negatives)
    )
    last = np.maximum(present - 1, 0)
    positions = last * fractions
    below = np.minimum(positions.astype(np.int64), last)
    ranks = np.hstack([below, np.minimum(below + 1, last)])
    is_zero = (negatives <= ranks) & (ranks < negatives + zeros)
    values = ranked.take(np.where(is_zero, 0, np.where(ranks < negatives, ranks, ranks - zeros)))
    values[is_zero] = 0
    lower, upper = np.hsplit(values, 2)
    if not is_float(dtype):
        return _interpolate_integers(lower, upper, positions - below).astype(dtype)
    with np.errstate(all="ignore"):
        results = _interpolate_floats(lower, upper, positions - below).astype(dtype)
    if not skip_nan:
        results[ranked.nans > 0] = np.nan
    results[results == 0] = 0  # which of 0.0 and -0.0 sorts first depends on the method
    return results


def _interpolate_floats(lower: Array, upper: Array, weights: Array) -> Array:
    """As NumPy does, but an infinite neighbour, or a distance that overflows, does not give NaN."""
    wide = np.promote_types(lower.dtype, FLOAT64)
    lower, upper = lower.astype(wide), upper.astype(wide)
    distance = upper - lower
    between = np.where(weights < 0.5, lower + distance * weights, upper - distance * (1 - weights))
    between = np.where(np.isfinite(distance), between, lower * (1 - weights) + upper * weights)
    return np.where(weights == 0, lower, between)


def _interpolate_integers(lower: Array, upper: Array, weights: Array) -> Array:
    distance = upper.astype(np.uint64) - lower.astype(np.uint64)
    # Rounding first keeps the error of a weight such as 0.3 from adding a whole step.
    steps = np.ceil(np.round(distance.astype(np.longdouble) * weights, 6)).astype(np.uint64)
    return (lower.astype(np.uint64) + np.minimum(steps, distance)).astype(lower.dtype)


def _with_gaps_between(results: Iterable[tuple[Array, Array]], size: int, dtype: DType) -> Iterator[Block]:
    """Yield a dense vector with these values at their ascending places, and gaps elsewhere."""
    gap = missing_value(dtype) if is_float(dtype) or is_temporal(dtype) else 0

    def spread(first: int, end: int, places: Array, values: Array) -> Iterator[Block]:
        for start, stop in block_spans(end - first, budget().block_items):
            inside = slice(*places.searchsorted([first + start, first + stop]))
            block = np.full(stop - start, gap, dtype)
            block[places[inside] - first - start] = values[inside]
            yield Dense(block)

    done = 0
    for places, values in results:
        yield from spread(done, int(places[-1]) + 1, places, values)
        done = int(places[-1]) + 1
    yield from spread(done, size, np.zeros(0, np.int64), np.zeros(0, dtype))
