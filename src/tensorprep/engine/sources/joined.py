"""Rows of arrays that follow one another, each in its own file, read as if all lay in one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from tensorprep.backend.arrays import view_as_bytes
from tensorprep.backend.coordinates import first_out_of_bounds
from tensorprep.backend.segments import offsets_from_counts
from tensorprep.engine.sources.basic import SelectedRows, drain
from tensorprep.engine.sources.extents import Extents, RangeFile
from tensorprep.engine.sources.stored import StoredCompressed, StoredDense, locate_dense_rows
from tensorprep.model.errors import error_context
from tensorprep.model.source import LocatedRows, Source
from tensorprep.model.tensors import Array, Block, Compressed


def joined_row_locator(whole: Source, sources: Sequence[Source]) -> Callable[[Array], LocatedRows] | None:
    """Return the `row_locator` of `whole`, if its sources are dense or CSR arrays whose numbers are stored alike."""
    sources = [each for each in sources if each.shape[0]]
    if whole.spec.dense:
        extents = _join_extents(sources)
        return extents and partial(locate_dense_rows, extents, whole.shape[1:])
    matrices = [each for each in sources if isinstance(each, StoredCompressed) and each.is_in_place]
    if whole.spec.layout != "csr" or len(matrices) < len(sources) or not all(each.row_locator() for each in matrices):
        return None
    data, indices = (_join_extents([each.parts[name] for each in matrices]) for name in ("data", "indices"))
    return _JoinedMatrices(whole, matrices, data, indices).locate if data and indices else None


class _JoinedMatrices:
    def __init__(self, whole: Source, matrices: Sequence[StoredCompressed], data: Extents, indices: Extents) -> None:
        self._whole, self._matrices, self._data, self._indices = whole, matrices, data, indices
        self._first_rows = offsets_from_counts(np.array([each.shape[0] for each in matrices]))
        self._first_entries = offsets_from_counts(np.array([each.spec.nnz for each in matrices]))

    def locate(self, rows: Array) -> LocatedRows:
        firsts, sizes = np.empty((2, len(rows)), np.int64)
        for number, span in _group_by_owner(rows, self._first_rows):
            firsts[span], sizes[span] = self._matrices[number].find_segments(rows[span] - self._first_rows[number])
            firsts[span] += self._first_entries[number]

        def take(places: Array | slice) -> Block:
            starts, counts, columns = firsts[places], sizes[places], self._whole.shape[1]
            data, indices = self._data.gather(starts, counts), self._indices.gather(starts, counts)
            if first_out_of_bounds(indices, columns) is not None:
                drain(SelectedRows(self._whole, rows))  # raises, with the file and the position in it
            return Compressed(data, indices, offsets_from_counts(counts), (len(counts), columns))

        def prefetch(places: Array | slice) -> None:
            for part in (self._data, self._indices):
                part.prefetch(firsts[places], sizes[places])

        return LocatedRows(sizes, take, prefetch)


def _join_extents(sources: Sequence[Source]) -> Extents | None:
    stored = [each for each in sources if isinstance(each, StoredDense)]
    found = [extents for each in stored if (extents := each.extents())]
    if len(found) < len(sources) or len({each.dtype for each in found}) != 1:
        return None
    firsts = offsets_from_counts(np.array([each.spec.nbytes for each in stored]))
    # Each file is given as many places as its array can reach to.
    bases = offsets_from_counts(np.array([each.offsets.max(initial=0) for each in found]) + np.diff(firsts))
    starts = np.concatenate([each.starts + first for each, first in zip(found, firsts, strict=False)])
    offsets = np.concatenate([each.offsets + base for each, base in zip(found, bases, strict=False)])
    files = _JoinedFiles([each.file for each in found], [each.name for each in stored], bases)
    return Extents(files, found[0].dtype, starts, offsets)


class _JoinedFiles:
    """Files end to end, each from one of `bases`. Ranges may come in any order, but each change of file is a call."""

    def __init__(self, files: Sequence[RangeFile], names: Sequence[str], bases: Array) -> None:
        self._files, self._names, self._bases = files, names, bases

    def read_ranges(self, array: Array, offsets: Array, lengths: Array) -> None:
        offsets, lengths = offsets[lengths > 0], lengths[lengths > 0]
        out, places = view_as_bytes(array), offsets_from_counts(lengths)
        for number, span in _group_by_owner(offsets, self._bases):
            own = out[places[span.start] : places[span.stop]]
            with error_context(self._names[number]):
                self._files[number].read_ranges(own, offsets[span] - self._bases[number], lengths[span])

    def prefetch_ranges(self, offsets: Array, lengths: Array) -> None:
        offsets, lengths = offsets[lengths > 0], lengths[lengths > 0]
        for number, span in _group_by_owner(offsets, self._bases):
            with error_context(self._names[number]):
                self._files[number].prefetch_ranges(offsets[span] - self._bases[number], lengths[span])


def _group_by_owner(places: Array, firsts: Array) -> Iterator[tuple[int, slice]]:
    """Yield each run of places that lie between two of the ascending `firsts`, with the number of the lower."""
    owners = firsts.searchsorted(places, side="right") - 1
    for start, stop in pairwise(np.flatnonzero(np.diff(owners, prepend=-1, append=-1)).tolist()):
        yield int(owners[start]), slice(start, stop)
