"""A store in a bucket or on a web server, for reading: as zarr-python's store, and as a tree of paths."""

from __future__ import annotations

import asyncio
import json
import posixpath
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from importlib.resources.abc import Traversable
from typing import Any

from zarr.abc.buffer import Buffer
from zarr.storage import MemoryStore

from tensorprep.io.storage.downloads import current_downloads
from tensorprep.io.storage.remote_file import RemoteFile
from tensorprep.io.storage.remote_folder import NO_LISTING, RemoteFolder, WatchedRemoteFolder
from tensorprep.io.storage.store import FileStamp, Listing
from tensorprep.io.zarr.damage import read_range, refuse_empty
from tensorprep.io.zarr.layout import METADATA_FILES, is_metadata_or_litter
from tensorprep.model.errors import FileError, error_context


class RemoteZarrStore(MemoryStore):
    """Only a chunk that the server says is absent is a fill value. Nothing is ever put into the base class."""

    def __init__(self, folder: RemoteFolder) -> None:
        super().__init__(read_only=True)
        self.folder, self.root = folder, RemotePath(self, "")
        self._downloads, self._watched = current_downloads(), WatchedRemoteFolder(folder)

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Buffer | None:
        return await asyncio.to_thread(self.get_sync, key, prototype=prototype, byte_range=byte_range)

    def get_sync(self, key: str, *, prototype: Any = None, byte_range: Any = None) -> Buffer | None:
        if (file := self.open_file(key)) is None:
            return None
        with error_context(key):
            return refuse_empty(key, read_range(file, 0, file.size, byte_range, prototype))

    def find_stamp(self, key: str) -> FileStamp | None:
        """Return the version of a member, which must then stay as it is until the run has ended."""
        with self._downloads.failing_the_run(), error_context(key):
            stamp = self.folder.find_stamp(key)
        self._watched.record_stamp(key, stamp)
        return stamp

    def open_file(self, key: str) -> RemoteFile | None:
        stamp = self.find_stamp(key)
        return stamp and RemoteFile(self.folder.locate(key), stamp, self._downloads)

    def fetch_ahead(self, keys: Iterable[str], *, whole: bool = True) -> None:
        """Start to fetch these members, or only the ends, where a shard has its index."""

        def fetch(key: str) -> None:
            self._watched.record_stamp(key, stamp := self.folder.find_stamp(key))
            if stamp:
                file = RemoteFile(self.folder.locate(key), stamp, self._downloads)
                if whole:
                    file.fetch_ahead(0, file.size)
                else:
                    file.fetch_ends()

        for key in keys:
            self._downloads.submit(partial(fetch, key))

    def list_names(self, path: str) -> Listing:
        """List a folder, and start to fetch the metadata of those in it."""
        with self._downloads.failing_the_run():
            names = self.folder.list_names(path) if self.folder.can_list else self._list_consolidated(path)
        if any(map(is_metadata_or_litter, names.files)) or not self.folder.can_list:
            self.fetch_ahead(posixpath.join(path, name, file) for name in names.folders for file in METADATA_FILES)
        return names

    def _list_consolidated(self, path: str) -> Listing:
        """The consolidated metadata says only which nodes there are. What they hold is read from their own."""
        if self._consolidated_nodes is None or (self.root / path / ".zarray").is_file():
            raise FileError(
                f"{NO_LISTING}, and this store has no consolidated metadata to say what '/{path}' holds.",
                hint="Add an array's path to the URL, and end that with a slash. Or use the bucket's own URL.",
            )
        prefix = posixpath.join(path, "")
        within = (node.removeprefix(prefix) for node in self._consolidated_nodes if node.startswith(prefix))
        return Listing(sorted({node.partition("/")[0] for node in within} - {"", ".", ".."}), [])

    @cached_property
    def _consolidated_nodes(self) -> list[str] | None:
        if (document := self.root / "zarr.json").is_file():
            consolidated = json.loads(document.read_bytes()).get("consolidated_metadata")
            return list(consolidated["metadata"]) if consolidated else None
        for name in (".zmetadata", "zmetadata"):
            if (document := self.root / name).is_file():
                return list(map(posixpath.dirname, json.loads(document.read_bytes())["metadata"]))
        return None


class RemotePath(Traversable):
    def __init__(self, store: RemoteZarrStore, key: str, *, is_dir: bool | None = None) -> None:
        """`is_dir` is what a listing has shown, if this comes from one."""
        self._store, self._key, self._is_dir = store, key, is_dir

    @property
    def name(self) -> str:
        return posixpath.basename(self._key)

    def joinpath(self, *names: Any) -> RemotePath:
        return RemotePath(self._store, posixpath.join(self._key, *names).strip("/"))

    def is_dir(self) -> bool:
        return not self.is_file() if self._is_dir is None else self._is_dir

    def is_file(self) -> bool:
        if self._is_dir is None:
            return bool(self._key) and self._store.find_stamp(self._key) is not None
        return not self._is_dir

    def iterdir(self) -> Iterator[RemotePath]:
        for is_dir, names in zip((True, False), self._store.list_names(self._key), strict=True):
            yield from (RemotePath(self._store, posixpath.join(self._key, name), is_dir=is_dir) for name in names)

    def read_bytes(self) -> bytes:
        return self.open().read()

    def read_text(self, encoding: str | None = None) -> str:
        return self.read_bytes().decode(encoding or "utf-8")

    def open(self, mode: str = "rb", *_: Any, **__: Any) -> Any:
        assert mode == "rb"
        if (file := self._store.open_file(self._key)) is None:
            raise FileError(f"{self._key} was removed while the store was being read.", hint="Run this again.")
        file.fetch_ends()
        return file.open_stream()
