"""Object stores and web servers, through obstore. Each answer is checked to be of the version that was asked for."""

from __future__ import annotations

import hashlib
import os
import re
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from itertools import chain, pairwise
from queue import Empty, SimpleQueue
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from tensorprep.engine.runtime.context import note, runtime
from tensorprep.engine.runtime.spool import SpillFile
from tensorprep.engine.runtime.threads import stopping
from tensorprep.io.storage import clients, credentials, paths
from tensorprep.io.storage.remote_errors import explain, find_status, ignored_range, is_from_obstore, was_cut
from tensorprep.io.storage.store import FileStamp, Listing
from tensorprep.io.storage.urls import SCHEMES, WEB_SCHEMES, Url, find_login, find_query
from tensorprep.model.errors import FileError, RemoteError, UsageError
from tensorprep.model.tensors import Array

T = TypeVar("T")
_PIECE_BYTES = 16 << 20
"""The most that one request holds in memory."""
_MAX_WHOLE_COPIES = 64
"""Each takes a descriptor, and a Zarr store may have any number of chunks."""
_SLOWEST_UPLOAD = 100_000
"""In bytes a second."""
_ODD_KEY = re.compile(r"(^|/)\.\.?(/|$)|[\x00-\x1f\x7f\ud800-\udfff]")
_HADOOP_MARKER = "_$folder$"
_PLAIN_PATH = re.compile(r"(/(?!\.\.?(/|$))[\w.~=+,@-]+)+", re.ASCII)


class RemoteStore:
    """What buckets and web servers share. Any thread may use one."""

    can_list: bool

    def __init__(self, root: Url) -> None:
        self._root = root

    def _locate(self, path: str) -> tuple[Any, str]:
        """Return a client, and the key by which it knows the path."""
        raise NotImplementedError

    def _is_same(self, meta: Any, version: FileStamp) -> bool:
        return self.stamp(meta) == version

    def _explain(self, error: Exception) -> tuple[str, str]:
        return explain(error, self._root, is_signed=True)

    def stat(self, path: str) -> FileStamp | None:
        raise NotImplementedError

    def is_file(self, path: str) -> bool:
        return not path.endswith("/") and paths.recall_stamp(path) is not None

    def real_path(self, path: str) -> str:
        return self._root.root + Url.parse(path).path.rstrip("/")

    @staticmethod
    def stamp(meta: Any) -> FileStamp:
        """What the server does not tell is 0. A header has whole seconds, and a listing may not quote the ETag."""
        tag = (meta["e_tag"] or "").removeprefix("W/").strip('"')
        digest = int.from_bytes(hashlib.sha256(tag.encode()).digest()[:8]) if tag else 0
        return FileStamp(meta["size"], int(meta["last_modified"].timestamp()) * 10**9, 0, digest)

    def read_into(self, path: str, offset: int, out: Array, *, version: FileStamp) -> None:
        """Fill an array of bytes from that version of an object, or raise."""
        for start in range(0, len(out), _PIECE_BYTES):
            piece = out[start : start + _PIECE_BYTES]
            piece[:] = self.read(path, offset + start, len(piece), version=version)

    def read(self, path: str, offset: int, count: int, *, version: FileStamp) -> Array:
        """Return the bytes of one request, with no copy."""
        fetch = partial(self._fetch, path, offset, count, version)
        with self.errors(path):
            try:
                return interruptibly(fetch)
            except Exception as error:
                if not was_cut(error):  # obstore resumes a body only if it has an ETag, and only for a while
                    raise
                return interruptibly(fetch)

    def _fetch(self, path: str, offset: int, count: int, version: FileStamp) -> Array:
        # Not every server heeds If-Match, and none does for a weak ETag. So it is the answer that is checked.
        client, key = self._locate(path)
        try:
            answer = client.get(key, options={"range": (offset, offset + count)})
            if not self._is_same(answer.meta, version):
                raise _changed(path)
            data = np.frombuffer(answer.bytes(), np.uint8)
        except Exception as error:
            is_suspect = find_status(error) in (404, 416) or was_cut(error)
            if is_suspect and self.stat(path) != version:
                raise _changed(path) from None
            raise
        if len(data) != count:
            raise RemoteError(f"{path}: the server sent {len(data):,} bytes for {count:,}.", hint="Try again later.")
        return data

    @contextmanager
    def errors(self, subject: str = "") -> Iterator[None]:
        """Re-raise obstore's errors as ours."""
        try:
            yield
        except Exception as error:
            if not is_from_obstore(error):
                raise
            cause, hint = self._explain(error)
            error.args = ()  # they hold the URL's query, and the error stays reachable from ours
            raise RemoteError(f"{subject}: {cause}" if subject else cause, hint=hint) from None


class BucketStore(RemoteStore):
    """One bucket or container."""

    can_list = True

    def __init__(self, root: Url) -> None:
        super().__init__(root)
        self._clients: dict[object, Any] = {}
        self._is_signed = True

    def client(self, upload_bytes: int = 0) -> Any:
        """Return obstore's client, with the time to send so many bytes at once."""
        seconds = 2 ** (upload_bytes // _SLOWEST_UPLOAD).bit_length() - 1  # rounded up, so that clients are few
        settings = (seconds, clients.read_timeout(), credentials.list_settings())
        if (client := self._clients.get(settings)) is None:
            client = self._clients[settings] = clients.make_bucket_client(self._root, seconds)
            self._is_signed = client.config.get("skip_signature") not in ("true", True)
        return client

    def key(self, path: str) -> str:
        key = Url.parse(path).path[1:].rstrip("/")
        if "//" in f"/{key}":
            raise UsageError(f"{path!r} has a doubled slash.", hint="Write one. A variable may end in a slash.")
        if _ODD_KEY.search(f"/{key}"):
            raise UsageError(
                f"{path!r} has a step of dots or a control character.",
                hint="Such a name cannot be used in a bucket.",
            )
        return key

    def _locate(self, path: str) -> tuple[Any, str]:
        return self.client(), self.key(path)

    def _is_same(self, meta: Any, version: FileStamp) -> bool:
        """The time in a listing may differ from that in a header."""
        return self.stamp(meta)._replace(mtime_ns=version.mtime_ns) == version

    def _explain(self, error: Exception) -> tuple[str, str]:
        self._clients.clear()  # whoever then signs in again is to be heard
        return explain(error, self._root, is_signed=self._is_signed)

    def stat(self, path: str) -> FileStamp | None:
        """An empty object with the name of a folder only marks that folder."""
        with self.errors(path):
            stamp = interruptibly(partial(self._head, path)) if self.key(path) else None
        return None if stamp and not stamp.size and self.is_folder(path) else stamp

    def _head(self, path: str) -> FileStamp | None:
        client, key = self._locate(path)
        try:
            try:
                return self.stamp(client.head(key))
            except Exception as error:
                if find_status(error) not in (400, 401, 403, 405):
                    raise
            return self.stamp(client.get(key).meta)  # the answer to HEAD has no body to tell why
        except FileNotFoundError:
            return None

    def is_folder(self, path: str) -> bool:
        """Without the right to list, only objects can be seen."""
        with self.errors(path):
            try:
                return next(self._list_pages(path, 1), None) is not None
            except Exception as error:
                if find_status(error) in (401, 403):
                    return False
                raise

    def list(self, folder: str) -> Listing:
        with self.errors(folder):
            client, prefix = self._locate(folder)
            found = interruptibly(lambda: client.list_with_delimiter(prefix))
        marked = {prefix, *found["common_prefixes"]}
        files = (each["path"] for each in found["objects"] if each["size"] or each["path"] not in marked)
        files = (name for name in files if name != prefix and not name.endswith(_HADOOP_MARKER))
        return Listing(*(sorted(map(os.path.basename, names)) for names in (found["common_prefixes"], files)))

    def walk(self, folder: str) -> Iterator[tuple[str, FileStamp]]:
        prefix = self.key(folder)
        with self.errors(folder):
            for each, following in pairwise(chain(chain.from_iterable(self._list_pages(folder, 1000)), [None])):
                assert each
                if each["path"] != prefix and not self._is_marker(each, following):
                    yield each["path"].removeprefix(prefix).lstrip("/"), self.stamp(each)

    def _is_marker(self, listed: Any, following: Any) -> bool:
        """Consoles mark a folder with an empty object. obstore drops its final slash, so the server may be asked."""
        key = listed["path"]
        if key.endswith(_HADOOP_MARKER):
            return True
        if listed["size"]:
            return False
        if following and following["path"].startswith(f"{key}/"):
            return True
        stamp = self.stat(f"{self._root.root}/{key}")
        return stamp is None or stamp.size > 0

    def _list_pages(self, folder: str, size: int) -> Iterator[Any]:
        client, prefix = self._locate(folder)
        pages = iter(client.list(prefix, chunk_size=size))
        while page := interruptibly(lambda: next(pages, None)):
            yield page

    @contextmanager
    def writing(self) -> Iterator[None]:
        """As `errors`, around requests that may change the bucket."""
        try:
            with self.errors():
                yield
        finally:
            paths.forget_stamps()


class _WholeCopy:
    """A file that cannot be read by ranges of one version. It is downloaded when it is first read."""

    def __init__(self, folder: str | None) -> None:
        self.folder, self.lock = folder, threading.Lock()
        self.file: SpillFile | None = None


class WebStore(RemoteStore):
    """One host."""

    can_list = False

    def __init__(self, root: Url) -> None:
        super().__init__(root)
        self._make_client = lru_cache(64)(lambda timeout, *arguments: clients.make_web_client(*arguments))
        self._copies = WeakValueDictionary[tuple[str, FileStamp], _WholeCopy]()
        self._downloaded = deque[weakref.ref[_WholeCopy]]()

    def _locate(self, path: str) -> tuple[Any, str]:
        # obstore would encode a key in its own way, so any but a plain path is sent as it is, by a client of its own.
        url = Url.parse(path)
        base, key = (url.origin, url.path[1:]) if _PLAIN_PATH.fullmatch(url.path) else (url.origin + url.path, "")
        try:
            return self._make_client(clients.read_timeout(), base, find_login(url), find_query(url)), key
        except ValueError:
            raise UsageError(f"{path!r} is not a valid URL.") from None

    def stat(self, path: str) -> FileStamp | None:
        with self.errors(path):
            try:
                answer, has_ranges = interruptibly(partial(self._probe, path))
            except FileNotFoundError:
                return None
        if answer.attributes.get("Content-Encoding", "identity") != "identity" and not path.endswith(("gz", ".zst")):
            raise RemoteError(
                f"{path}: the server compresses it, though asked not to.", hint="Download it with curl --compressed."
            )
        stamp = self.stamp(answer.meta)
        if not (has_ranges and (stamp.inode or stamp.mtime_ns)) and stamp.size and (run := runtime(None)):
            copy = self._copies.setdefault((self.real_path(path), stamp), _WholeCopy(run.settings.temp_dir))
            run.resources.callback(lambda: copy)  # it lasts as long as the run
            if stamp.size > _PIECE_BYTES:
                note(f"{self._root.origin} serves no ranges of one version, so its files are downloaded whole.")
        return stamp

    def _probe(self, path: str) -> tuple[Any, bool]:
        """Ask for one byte. That tells whether ranges work, and a signed URL allows no HEAD."""
        client, key = self._locate(path)
        try:
            return client.get(key, options={"range": (0, 1)}), True
        except Exception as error:
            if not ignored_range(error):
                raise
        return client.get(key), False

    def read(self, path: str, offset: int, count: int, *, version: FileStamp) -> Array:
        copy = self._copies.get((self.real_path(path), version))
        if copy is None:
            return super().read(path, offset, count, version=version)
        out = np.empty(count, np.uint8)
        with self.errors(path):
            interruptibly(partial(self._download_once, path, version, copy)).read_into(out, offset)
        return out

    def _download_once(self, path: str, version: FileStamp, copy: _WholeCopy) -> SpillFile:
        with copy.lock:
            if (file := copy.file) is None:
                client, key = self._locate(path)
                answer, file = client.get(key), SpillFile(copy.folder)
                if not self._is_same(answer.meta, version):
                    raise _changed(path)
                size = 0
                for piece in answer.stream(min_chunk_size=1 << 20):
                    size = file.append(np.frombuffer(piece, np.uint8)) + len(piece)
                if size != version.size:  # obstore resumes by a range, which such a server ignores
                    raise RemoteError(f"{path}: the connection was cut.", hint="Try again later.")
                copy.file = file
                self._downloaded.append(weakref.ref(copy))
                if len(self._downloaded) > _MAX_WHOLE_COPIES and (oldest := self._downloaded.popleft()()):
                    oldest.file = None
            return file

    def is_folder(self, path: str) -> bool:
        return False

    def list(self, folder: str) -> Listing:
        raise UsageError(f"{folder} is on a web server, which does not list its files.", hint="Name each file.")

    def walk(self, folder: str) -> Iterator[tuple[str, FileStamp]]:
        raise UsageError(f"{folder} is on a web server, which does not list its files.", hint="Name each file.")


def _changed(path: str) -> FileError:
    return RemoteError(f"{path} changed while it was being read.", hint="Run this again once nothing writes to it.")


def interruptibly(request: Callable[[], T]) -> T:
    """Make a request that Ctrl-C need not wait for. A thread within obstore handles no signal and cannot be stopped."""
    if threading.current_thread().daemon:
        return request()
    outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def run() -> None:
        try:
            outcome.put((request(), None))
        except BaseException as error:
            outcome.put((None, error))

    threading.Thread(target=run, daemon=True).start()
    while True:
        try:
            result, error = outcome.get(timeout=1)
        except Empty:
            if stopping.is_set():
                raise RemoteError("the command was stopped.") from None
            continue
        if error:
            raise error
        return result


def open_store(url: str) -> BucketStore | WebStore:
    parts = Url.parse(url)
    if parts.scheme not in SCHEMES or not parts.host:
        raise UsageError(f"{url} names no bucket or web server.", hint="Use s3://, gs://, az:// or https://.")
    # A forked process keeps its parent's clients, untouched, as they share its connections.
    return _open_root(parts._replace(scheme=parts.scheme if parts.user else parts.kind, path=""), os.getpid())


@cache
def _open_root(root: Url, _process: int) -> BucketStore | WebStore:
    return WebStore(root) if root.scheme in WEB_SCHEMES else BucketStore(root)
