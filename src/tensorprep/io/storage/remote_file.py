"""An object as an input: one version of it, of which only the blocks that are read are fetched."""

from __future__ import annotations

import numpy as np

from tensorprep.backend import files
from tensorprep.io.storage.downloads import BLOCK_BYTES, Downloads, LocalCopy, current_downloads
from tensorprep.io.storage.input_file import MIN_MAPPED_BYTES, Bytes, InputFile, require_within, view_of_map
from tensorprep.io.storage.remote import open_store
from tensorprep.io.storage.store import FileStamp
from tensorprep.model.errors import FileError, ResourceError
from tensorprep.model.source import Span
from tensorprep.model.tensors import Array

_END_BYTES = 80 << 10
"""Fetched of both ends on opening. That covers a zip's closing record and most footers."""
_WHOLE_BYTES = 256 << 10
_MIN_BLOCKS = 4
"""What is fetched for a read that nothing foretold, as metadata tends to lie together."""
_MAX_AHEAD_BLOCKS = (64 << 20) // BLOCK_BYTES
_GAP_BLOCKS = 4
"""Fetching through a gap of this many blocks costs less than another request."""
_SET, _CLEAR = b"\1", b"\0"


class RemoteFile(InputFile):
    """A read that was announced, by `fetch_ahead` or `prefetch_ranges`, fetches nothing more.

    Any other also starts to fetch twice as much as has been read just before its place. That finds any number of
    sequential scans, on any threads, with no state for each.
    """

    is_local = False

    def __init__(self, url: str, stamp: FileStamp, downloads: Downloads, *, stays_open: bool = False) -> None:
        self.name = self.path = self._url = url
        self.stamp, self.size, self.stays_open = stamp, stamp.size, stays_open
        self._downloads = downloads

    def array_at(self, offset: int, count: int) -> Bytes:
        return self.view_at(offset, count) if self.stays_open else self._read(offset, count)

    def view_at(self, offset: int, count: int) -> Bytes:
        if count >= MIN_MAPPED_BYTES:
            copy = self._fetch(offset, count)
            if mapped := copy.map if self.stays_open else copy.open_map():
                return view_of_map(mapped, offset, count)
        return self._read(offset, count)

    def _read(self, offset: int, count: int) -> Bytes:
        require_within(offset, count, self.size)
        array = np.empty(count, np.uint8)
        self.read_into(array, offset)
        return array

    def read_into(self, array: Bytes, offset: int) -> None:
        copy = self._fetch(offset, len(array))
        _require_whole(files.read_exactly(copy.descriptor, array, copy.offset + offset))

    def read_ranges(self, array: Array, offsets: Array, lengths: Array) -> None:
        first = int(offsets.min())
        count = int((offsets + lengths).max()) - first
        require_within(first, count, self.size)
        spans = _merge_ranges(offsets, lengths)
        if len(spans) == 1:
            copy = self._fetch(first, count)
        else:
            copy = self._announce(spans)
            copy.wait(spans)
        _require_whole(files.read_ranges(copy.descriptor, array, copy.offset + offsets, lengths))

    def prefetch_ranges(self, offsets: Array, lengths: Array) -> None:
        self._announce(_merge_ranges(offsets, lengths))

    def fetch_ahead(self, offset: int, count: int) -> None:
        self._announce([_span_of(offset, count)])

    def fetch_ends(self) -> None:
        """Start to fetch the places where formats keep their metadata."""
        copy = self._copy()
        copy.request(*_span_of(0, self.size if self.size <= _WHOLE_BYTES else _END_BYTES))
        copy.request(*_span_of(max(0, self.size - _END_BYTES), _END_BYTES))

    def _copy(self) -> LocalCopy:
        return self._downloads.copy_of(self._url, self.stamp)

    def _announce(self, spans: list[Span]) -> LocalCopy:
        """The spans may come of damaged metadata, so they are clipped."""
        copy = self._copy()
        for first, last in spans:
            if 0 <= first < (last := min(last, copy.blocks)):
                copy.was_announced[first:last] = _SET * (last - first)
                copy.request(first, last)
        return copy

    def _fetch(self, offset: int, count: int) -> LocalCopy:
        require_within(offset, count, self.size)
        copy, (first, last) = self._copy(), _span_of(offset, count)
        if not count:
            return copy
        if copy.was_announced[last - 1]:
            copy.request(first, last)
        else:
            floor = max(0, first - _MAX_AHEAD_BLOCKS // 2)
            ahead = 2 * (first - max(floor, copy.was_read.rfind(_CLEAR, floor, first) + 1))
            if copy.lacks(first, last + ahead // 2):  # asking only then keeps the requests large
                copy.request(first, max(last + ahead, first + _MIN_BLOCKS))
        copy.was_read[first:last] = _SET * (last - first)
        copy.wait([(first, last)])
        return copy


def open_remote_file(url: str, stamp: FileStamp, stays_open: bool) -> RemoteFile:
    file = RemoteFile(url, stamp, current_downloads(), stays_open=stays_open)
    file.fetch_ends()
    return file


def peek(url: str, count: int | None) -> bytes:
    """This needs no run."""
    store = open_store(url)
    if (stamp := store.stat(url)) is None:
        raise FileError("there is no such file.")
    data = np.empty(stamp.size if count is None else min(count, stamp.size), np.uint8)
    if len(data):
        store.read_into(url, 0, data, version=stamp)
    return data.tobytes()


def _span_of(offset: int, count: int) -> Span:
    return offset // BLOCK_BYTES, -(-(offset + count) // BLOCK_BYTES)


def _merge_ranges(offsets: Array, lengths: Array) -> list[Span]:
    """Return the ascending spans of blocks that cover ranges of bytes, which may come in any order."""
    offsets, lengths = offsets[lengths > 0], lengths[lengths > 0]
    if not len(offsets):
        return []
    order = np.argsort(offsets, kind="stable")
    firsts, lasts = offsets[order] // BLOCK_BYTES, np.maximum.accumulate(-(-(offsets + lengths)[order] // BLOCK_BYTES))
    is_bound = np.concatenate([[True], firsts[1:] - lasts[:-1] > _GAP_BLOCKS, [True]])
    return list(zip(firsts[is_bound[:-1]].tolist(), lasts[is_bound[1:]].tolist(), strict=True))


def _require_whole(was_read: bool) -> None:
    if not was_read:
        raise ResourceError("the temporary file of what was downloaded was cut short.")
