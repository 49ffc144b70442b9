"""The list executor: lists of unequal length taken apart, put together, sliced and padded, on the host.

Whatever treats each value alike is an elementwise map of the lists' blocks, or else works on a `Flattened` vector.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.masks import first_true
from tensorprep.backend.segments import (
    gather_segments,
    offsets_from_counts,
    repeat_segments,
    segment_ids,
    segment_lengths,
)
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import Mapped, Streamed, from_array, host_blocks, load_values
from tensorprep.engine.sources.cache import cache_unless_random_access
from tensorprep.engine.sources.cursor import zip_rows
from tensorprep.engine.sources.long_lists import SpannedLists, cut_lists, elements_per_block
from tensorprep.engine.sources.parts import list_elements, list_parts
from tensorprep.engine.sources.stored import StoredList
from tensorprep.engine.sources.streams import block_spans, rows_per_block, with_offsets
from tensorprep.engine.sources.text import Utf8Column
from tensorprep.model.errors import DataError
from tensorprep.model.source import ListSpans, Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Dense, Ragged
from tensorprep.model.wording import format_count, quote_key

_INT64 = np.dtype(np.int64)


def list_lengths(source: Source) -> Source:
    """Return the length of each list. A missing list has no elements."""
    if spans := source.long_lists():
        return from_array(spans.lengths)

    def measure(block: Ragged, _: Positions) -> Block:
        return Dense(segment_lengths(block.indptr).astype(_INT64, copy=False))

    return Mapped(source, Spec("dense", source.shape, _INT64), measure, growth=1 / mean_length(source))


def refuse_missing_lists(source: Source, key: str) -> Source:
    """Return the lists, which refuse a missing one when it is read."""

    def require(valid: Array, rows: Positions) -> None:
        if (place := first_true(~valid)) is not None:
            raise DataError(
                f"the list of '{key}' in row {rows[place]} is missing.",
                hint=f"Drop such rows first, with take --where 'len({quote_key(key)}) > 0'.",
            )

    def check(block: Ragged, rows: Positions) -> Block:
        require(block.valid_mask(), rows)
        return block

    if spans := source.long_lists():
        require(spans.valid, range(source.shape[0]))
        return source
    return Mapped(source, source.spec, check)


def mean_length(source: Source) -> float:
    return max(1, (source.spec.nnz or 0) / max(source.shape[0], 1))


def describe_element(lists: Source, place: int) -> str:
    """Return where one of the `list_elements` is, for a message."""
    for start, lengths in with_offsets(list_lengths(lists).blocks()):
        offsets = offsets_from_counts(lengths.data)
        if place < offsets[-1]:
            row = int(offsets.searchsorted(place, side="right")) - 1
            return f"at position {place - offsets[row]} of the list in row {start + row}"
        place -= int(offsets[-1])
    raise AssertionError("the lists have no such element")


def make_lists(elements: Source, indptr: Array) -> Source:
    """Return consecutive runs of a vector as lists."""
    return StoredList("the lists", elements, from_array(indptr))


class Flattened:
    """Lists as the vector of their `elements`, and the way back. Making one reads them once."""

    def __init__(self, lists: Source) -> None:
        parts = list_parts(lists)
        self.elements, self._indptr, self._valid = parts["data"], parts["indptr"], parts.get("valid")

    @property
    def lengths(self) -> Source:
        rows = self._indptr.shape[0] - 1
        bounds = [select(self._indptr, range(first, first + rows)) for first in (0, 1)]
        return _combine(np.subtract, bounds[1], bounds[0])

    def repeat(self, source: Source) -> Source:
        """Return each row of an array once for each element of that row's list."""
        return repeat_rows(source, self.lengths, self.elements.shape[0])

    def to_lists(self, elements: Source, others: Iterable[Flattened] = ()) -> Source:
        """Return lists of the same lengths with other elements. One is missing if it is here, or in any of `others`."""
        flags = [each._valid for each in (self, *others) if each._valid]
        valid = reduce(partial(_combine, np.logical_and), flags) if flags else None
        return StoredList("the lists", elements, self._indptr, valid)


def _combine(function: Callable[[Array, Array], Array], left: Source, right: Source) -> Source:
    return Streamed(left.spec, lambda: (Dense(function(a.data, b.data)) for _, (a, b) in zip_rows([left, right])))


def elements_with_rows(source: Source) -> Iterator[tuple[Array, Array]]:
    """Yield the row of each element, and the elements, a block at a time however long a list is."""
    owners = None
    if spans := source.long_lists():
        source, owners = cut_lists(spans, elements_per_block(source.spec))
    for start, block in with_offsets(source.blocks()):
        assert isinstance(block, Ragged)
        rows = segment_ids(block.indptr) + start
        yield rows if owners is None else owners[rows], block.data


def filter_lists(source: Source, test: Callable[[Array], Array]) -> Source:
    """Return the lists with only the elements that pass."""
    if spans := source.long_lists():
        lengths = np.zeros_like(spans.lengths)
        for rows, values in elements_with_rows(source):
            np.add.at(lengths, rows[test(values)], 1)
        elements = list_elements(source)
        kept = Streamed(
            elements.spec.with_size(0, int(lengths.sum())),
            lambda: (Dense(block.data[test(block.data)]) for block in elements.blocks()),
        )
        return SpannedLists(ListSpans(kept, offsets_from_counts(lengths)[:-1], lengths, spans.valid))

    def keep(block: Ragged, _: Positions) -> Block:
        passes = test(block.data)
        return Ragged(block.data[passes], offsets_from_counts(passes)[block.indptr], block.valid)

    return Mapped(source, source.spec.replace(nnz=None), keep)


def slice_lists(source: Source, part: slice) -> Source:
    """Return `each[part]` for each list, as Python does."""
    step = _clamp(part.step or 1)
    if spans := source.long_lists():
        firsts, lengths = _resolve_slice(part, spans.lengths)
        starts, elements = spans.starts + firsts, spans.elements
        if step != 1:
            starts, elements = offsets_from_counts(lengths)[:-1], _take_strided(elements, starts, lengths, step)
        return SpannedLists(ListSpans(elements, starts, lengths, spans.valid))

    def cut(block: Ragged, _: Positions) -> Block:
        firsts, lengths = _resolve_slice(part, segment_lengths(block.indptr))
        starts, indptr = block.indptr[:-1] + firsts, offsets_from_counts(lengths)
        if step == 1:
            return Ragged(gather_segments(block.data, starts, indptr), indptr, block.valid)
        places = np.arange(indptr[-1]) * step + repeat_segments(starts - indptr[:-1] * step, indptr)
        return Ragged(blocks.take_along(block.data, places), indptr, block.valid)

    return Mapped(source, source.spec.replace(nnz=None), cut)


def _take_strided(elements: Source, starts: Array, lengths: Array, step: int) -> Source:
    """Return `lengths` elements from each of the `starts` on, `step` apart, end to end."""
    elements, offsets = cache_unless_random_access(elements), offsets_from_counts(lengths)

    def produce() -> Iterator[Block]:
        for span in block_spans(int(offsets[-1]), budget().block_items):
            places = np.arange(*span)
            rows = offsets.searchsorted(places, side="right") - 1
            yield from select(elements, starts[rows] + (places - offsets[rows]) * step).blocks()

    return Streamed(elements.spec.with_size(0, int(offsets[-1])), produce)


def _clamp(index: int) -> int:
    """Return an index that means the same for any list, and cannot overflow."""
    return max(-(2**62), min(index, 2**62))


def _resolve_slice(part: slice, lengths: Array) -> tuple[Array, Array]:
    """Return the first position that a slice takes from lists of these lengths, and how many it takes."""
    step, lengths = _clamp(part.step or 1), lengths.astype(_INT64, copy=False)
    zeros = np.zeros_like(lengths)
    low, high = (zeros, lengths) if step > 0 else (zeros - 1, lengths - 1)

    def resolve(bound: int | None, default: Array) -> Array:
        if bound is None:
            return default
        bound = _clamp(bound)
        return np.clip(lengths + bound if bound < 0 else bound, low, high)

    first, stop = resolve(part.start, low if step > 0 else high), resolve(part.stop, high if step > 0 else low)
    return first, np.maximum(0, -((first - stop) // step))


def pick_from_lists(source: Source, position: int, key: str) -> Source:
    """Return `each[position]` for each list, and refuse one that is too short."""

    def pick(block: Ragged, rows: Positions) -> Block:
        if (place := first_true(segment_lengths(block.indptr) == 0)) is not None:
            needed = position + 1 if position >= 0 else -position
            raise DataError(
                f"the list in row {rows[place]} has no element {position}.",
                hint=f"Drop such rows first, with take --where 'len({quote_key(key)}) >= {needed}'.",
            )
        return Dense(block.data)

    singles = slice_lists(source, slice(position, position + 1 or None))
    return Mapped(singles, source.spec.with_layout("dense", source.shape), pick)


def pad_lists(source: Source, result: Spec, fill: Array, share_before: float) -> Source:
    """Return the lists as the rows of a matrix, with this share of each row's padding before its list."""
    size = result.sizes[1]
    rows_per_block((size,), result.dtype)

    def refuse_longer(lengths: Array, rows: Positions) -> None:
        if (place := first_true(lengths > size)) is not None:
            raise DataError(
                f"the list in row {rows[place]} has {format_count(int(lengths[place]), 'element')}, more than {size}.",
                hint=f"Keep its start with slice ':, :{size}', or its end with slice ':, -{size}:'.",
            )

    def pad(block: Ragged, rows: Positions) -> Block:
        lengths = segment_lengths(block.indptr)
        refuse_longer(lengths, rows)
        shifts = np.arange(len(lengths)) * size + ((size - lengths) * share_before).astype(_INT64) - block.indptr[:-1]
        values = np.full(len(lengths) * size, fill, result.dtype)
        values[np.arange(len(block.data)) + repeat_segments(shifts, block.indptr)] = block.data
        return Dense(values.reshape(len(lengths), size))

    if spans := source.long_lists():
        refuse_longer(spans.lengths, range(source.shape[0]))
    # A block's rows count towards its size, so even empty lists grow by no more than this.
    return Mapped(source, result, pad, growth=size)


def repeat_rows(source: Source, counts: Source, total: int) -> Source:
    """Return each row as many times as `counts` says, which add up to `total`."""
    if isinstance(source, Utf8Column):
        return source.with_byte_rows(repeat_rows(source.byte_rows, counts, total))
    if source.spec.major != 0:
        budget().require(16 * total, f"repeating {total:,} rows")
        return select(source, np.repeat(np.arange(source.shape[0]), load_values(counts)))

    def produce() -> Iterator[Block]:
        for _, (rows, repeats) in zip_rows([Streamed(source.spec, lambda: host_blocks(source)), counts]):
            ends = np.cumsum(repeats.data)
            most = max(1, budget().block_items // _heaviest_row(rows))
            for span in block_spans(int(ends[-1]), most):
                first, last = ends.searchsorted((span[0], span[1] - 1), side="right")
                taken = np.diff(np.clip(ends[first : last + 1], *span), prepend=span[0])
                yield blocks.take(rows, np.repeat(np.arange(first, last + 1), taken))

    return Streamed(source.spec.with_size(0, total), produce)


def _heaviest_row(block: Block) -> int:
    if isinstance(block, Dense):
        return max(1, blocks.weight(block) // blocks.length(block))
    return int(segment_lengths(blocks.weight_offsets(block)).max()) + 1
