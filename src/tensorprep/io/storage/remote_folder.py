"""A folder in a bucket, or on a web server, which lists nothing."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from itertools import islice

from tensorprep.engine.sources.streams import look_ahead
from tensorprep.io.storage.input_file import InputFile, InputFolder, no_such_file, open_object
from tensorprep.io.storage.paths import can_list, is_folder, member_path, read_stamp, recall_stamp
from tensorprep.io.storage.store import FileStamp, Listing, store_for
from tensorprep.io.storage.tracking import WatchedFolder, record_member, record_read
from tensorprep.model.errors import FileError, error_context

_MAX_LISTED = 5_000
"""A folder with no more objects than this is listed to find any one of them."""
_THREADS = 32
_WEB_MARKERS = ("zarr.json", ".zgroup", ".zarray", ".zmetadata", "dataset_dict.json", "state.json")
"""The files that show a folder whose format names its own members."""
NO_LISTING = "a web server does not list its folders"


class RemoteFolder(InputFolder):
    """Each member is read in the version that was listed, or else in the first that was seen."""

    is_local = False

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.can_list = can_list(path)
        self._ask_stamp = lru_cache(1 << 12)(lambda member: store_for(path).stat(member_path(path, member)))

    def find_stamp(self, member: str) -> FileStamp | None:
        return self._ask_stamp(member) if self.stamps is None else self.stamps.get(member)

    def __contains__(self, member: str) -> bool:
        return self.find_stamp(member) is not None

    @cached_property
    def stamps(self) -> dict[str, FileStamp] | None:
        """Those of all members, or None if there are too many, or no listing."""
        if not self.can_list:
            return None
        found = dict(islice(store_for(self.path).walk(self.path), _MAX_LISTED + 1))
        return found if len(found) <= _MAX_LISTED else None

    def list_members(self, depth: int | None = None) -> Iterator[str]:
        if self.stamps is None:
            self.stamps = dict(store_for(self.path).walk(self.path)) if self.can_list else None
        members = (member for member in self.stamps or () if depth is None or member.count("/") <= depth)
        return iter(sorted(members, key=lambda member: (member.split("/")[:-1], member)))

    def list_names(self, folder: str) -> Listing:
        if self.stamps is None:
            return store_for(self.path).list(member_path(self.path, folder))
        folders, files = self._tree.get(folder, ((), ()))
        return Listing(sorted(folders), sorted(files))

    @cached_property
    def _tree(self) -> dict[str, tuple[set[str], set[str]]]:
        tree: dict[str, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
        for member in self.stamps or ():
            parent, name = posixpath.split(member)
            tree[parent][1].add(name)
            while parent.strip("/"):
                parent, name = posixpath.split(parent)
                tree[parent][0].add(name)
        return tree

    def open_member(self, member: str) -> InputFile:
        with error_context(member):
            path = self.locate(member)
            record_member(path)
            # The folder of an index may hold a whole bucket's worth, or forbid listing.
            is_listed = "stamps" in vars(self)
            return open_object(path, self.find_stamp(member) if is_listed else read_stamp(path))

    def open_members(self, members: Iterable[str]) -> Iterator[tuple[str, InputFile]]:
        return look_ahead(super().open_members(members))

    def read_stamps(self, members: Iterator[str]) -> Iterator[FileStamp | None]:
        """Yield the version of each member, with many requests at a time."""
        with ThreadPoolExecutor(_THREADS) as threads:
            while batch := list(islice(members, 1 << 10)):
                distinct = list(set(batch))
                found = map(self.stamps.get, distinct) if self.stamps else threads.map(self._ask_stamp, distinct)
                yield from map(dict(zip(distinct, found, strict=True)).get, batch)


class WatchedRemoteFolder(WatchedFolder):
    """Objects are replaced one by one, so only their own stamps show that a store was."""

    def __init__(self, folder: RemoteFolder) -> None:
        super().__init__(folder.path)
        self._folder = folder

    def _was_replaced(self) -> bool:
        return False

    def _read_stamps(self, members: Iterator[str]) -> Iterator[FileStamp | None]:
        now = RemoteFolder(self._folder.path)
        if self._folder.stamps is None:
            now.stamps = None
        return now.read_stamps(members)


def open_url(url: str) -> InputFile | InputFolder:
    """Open an object, or else a folder."""
    folder = RemoteFolder(url)
    looks_like_folder = _looks_like_folder(url)
    if not looks_like_folder and (stamp := recall_stamp(url)):
        return open_object(url, stamp)
    if is_folder(url) if folder.can_list else any(marker in folder for marker in _WEB_MARKERS):
        record_read(url, None)
        return folder
    if folder.can_list or (not looks_like_folder and posixpath.splitext(url)[1] not in ("", ".parquet")):
        raise no_such_file(url)
    raise FileError(
        f"there is no such file, and {NO_LISTING}.",
        hint="Only a Zarr store or a Hugging Face dataset needs no listing. Name the files, or the bucket's own URL.",
    )


def _looks_like_folder(url: str) -> bool:
    """A web server may answer for a folder with a page, so there its name counts."""
    return url.endswith("/") or (not can_list(url) and url.lower().endswith(".zarr"))


def ask_stamps(url: str) -> dict[str, FileStamp]:
    """Ask anew for an object's stamp, which gets the empty name, or else for those of a folder's members.

    Of a folder on a web server, only the markers are known.
    """
    store = store_for(url)
    if not _looks_like_folder(url) and (stamp := store.stat(url)):
        return {"": stamp}
    if can_list(url):
        return dict(sorted(store.walk(url)))
    return {name: stamp for name in _WEB_MARKERS if (stamp := store.stat(member_path(url, name)))}
