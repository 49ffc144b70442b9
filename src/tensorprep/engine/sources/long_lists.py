"""Lists of which some are too long for a block, such as a corpus that is one document.

Blocks hold whole lists, so such an array travels as spans of its elements, which `Source.long_lists` gives. Selecting
and slicing then only change the spans, and whoever can take a list in pieces reads the elements as a vector.
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from itertools import pairwise

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.segments import offsets_from_counts, repeat_segments
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import SelectedRows, Streamed, load_values
from tensorprep.engine.sources.cache import cache_unless_random_access
from tensorprep.engine.sources.positions import is_increasing
from tensorprep.engine.sources.streams import ROWS_IN_FLIGHT, balanced_cuts
from tensorprep.model.source import Access, ListSpans, Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Dense, Ragged

BYTES_PER_SPAN = 48


class SpannedLists(Source):
    """Lists that are spans of a vector. They are put together only for those who ask for blocks."""

    def __init__(self, spans: ListSpans) -> None:
        self.spans = spans._replace(elements=cache_unless_random_access(spans.elements))
        self.spec = spans.elements.spec.with_layout("list", spans.lengths.shape, int(spans.lengths.sum()))
        self.cost = self.spans.elements.derived_cost(access=Access.SKIP)

    def long_lists(self) -> ListSpans | None:
        return self.spans if is_long(int(self.spans.lengths.max(initial=0)), self.spec) else None

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        return SpannedLists(self.spans.select(positions)).blocks()

    def blocks(self) -> Iterator[Block]:
        require_list_fits(int(self.spans.lengths.max(initial=0)), self.spec)
        most = elements_per_block(self.spec)
        for first, last in pairwise(balanced_cuts(offsets_from_counts(self.spans.lengths), most)):
            elements, starts, lengths, valid = self.spans.select(range(first, last))
            indptr = offsets_from_counts(lengths)
            yield Ragged(_gather(elements, starts, indptr), indptr, valid)


def _gather(elements: Source, starts: Array, indptr: Array) -> Array:
    shifts = starts - indptr[:-1]
    if (shifts == shifts[0]).all():
        return load_values(SelectedRows(elements, range(int(starts[0]), int(starts[0] + indptr[-1]))))
    places = np.arange(indptr[-1]) + repeat_segments(shifts, indptr)
    if is_increasing(places):
        return load_values(SelectedRows(elements, places))
    wanted, order = np.unique(places, return_inverse=True)
    return load_values(SelectedRows(elements, wanted))[order]


def elements_per_block(spec: Spec) -> int:
    return max(1, budget().block_items // blocks.item_weight(spec.dtype))


def is_long(length: int, spec: Spec) -> bool:
    return length * blocks.item_weight(spec.dtype) > budget().row_items


def require_list_fits(length: int, spec: Spec) -> None:
    budget().require(ROWS_IN_FLIGHT * length * spec.itemsize, "the longest list")


def cut_lists(spans: ListSpans, most: int) -> tuple[Source, Array]:
    """Return the lists with each cut into pieces of `most` elements and a rest, and the list that each piece is of."""
    pieces = offsets_from_counts(np.maximum(1, -(-spans.lengths // most)))
    owners = repeat_segments(np.arange(len(spans.lengths)), pieces)
    before = (np.arange(len(owners)) - pieces[owners]) * most
    whole = spans.select(owners)
    cut = whole._replace(starts=whole.starts + before, lengths=np.minimum(whole.lengths - before, most))
    return SpannedLists(cut), owners


def unless_long_lists(source: Source) -> Source:
    """Return the source, or the vector of its elements if it has long lists. For a pass over the values alone."""
    spans = source.long_lists()
    return span_elements(spans) if spans else source


def span_elements(spans: ListSpans) -> Source:
    """Return the elements of the lists end to end."""
    elements, starts, lengths, _ = spans
    if np.array_equal(starts, offsets_from_counts(lengths)[:-1]) and lengths.sum() == elements.shape[0]:
        elements = copy(elements)
        elements.stored_as = None  # or the budget would decide whether a writer copies the stored bytes
        return elements
    pieces, _ = cut_lists(spans, elements_per_block(elements.spec))
    spec = elements.spec.with_size(0, pieces.spec.nnz)
    return Streamed(spec, lambda: (Dense(block.data) for block in pieces.blocks()))
