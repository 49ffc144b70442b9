"""An object as an input: one version of it, read by ranges."""

from __future__ import annotations

from tensorprep.backend.arrays import view_as_bytes
from tensorprep.io.storage.input_file import Bytes, InputFile, require_within
from tensorprep.io.storage.remote import open_store
from tensorprep.io.storage.store import FileStamp
from tensorprep.model.tensors import Array


class RemoteFile(InputFile):
    is_local, stays_open, _map = False, True, None

    def __init__(self, url: str, stamp: FileStamp) -> None:
        self.name = self.path = self._url = url
        self.stamp, self.size = stamp, stamp.size

    def read_into(self, array: Bytes, offset: int) -> None:
        require_within(offset, len(array), self.size)
        if len(array):
            open_store(self._url).read_into(self._url, offset, array, version=self.stamp)

    def read_ranges(self, array: Array, offsets: Array, lengths: Array) -> None:
        rest = view_as_bytes(array)
        for offset, length in zip(offsets.tolist(), lengths.tolist(), strict=True):
            self.read_into(rest[:length], offset)
            rest = rest[length:]

    def prefetch_ranges(self, offsets: Array, lengths: Array) -> None:
        pass
