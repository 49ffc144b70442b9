"""Puts and deletes in one bucket. Each put is whole or absent."""

from __future__ import annotations

import os
import posixpath
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from threading import Event, Semaphore
from typing import IO, Any

import numpy as np

from tensorprep.io.storage.remote import BucketStore, interruptibly, open_store
from tensorprep.io.storage.store import FileStamp
from tensorprep.model.errors import FileError, ResourceError, UsageError
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_size

MOST_BYTES_IN_ONE_PUT = 5 * 10**9
"""Which S3, GCS and Azure all allow."""
_LEAST_PART_BYTES, _MOST_PARTS = 8 << 20, 10_000
_WRITE_ID = "tensorprep"
"""The metadata field that tells which conditional put made an object."""


class StoppedError(Exception):
    """Raised by the source of the parts, which makes obstore abort the upload."""


def part_size(size: int) -> int:
    """Return the bytes in each request for a file of this size. Of several parts, the last has only a few bytes."""
    count = min(size // _LEAST_PART_BYTES, _MOST_PARTS - 1)
    part = (size - 1) // count if count > 1 else size
    if part > MOST_BYTES_IN_ONE_PUT:
        raise ResourceError(f"an object cannot have {format_size(size)}.", hint="Divide it with shard.")
    return part


def _read_parts(file: IO[bytes], size: int, lanes: int, stop: Event) -> Iterator[Array]:
    """Yield the parts of a file, each once obstore has let go of an earlier one.

    An upload can be aborted only from here, so here is where to wait, and not within obstore.
    """
    free, part = Semaphore(lanes), part_size(size)

    def wait_for_lane() -> None:
        while not stop.is_set():
            if free.acquire(timeout=0.05):
                return
        raise StoppedError

    def read_part() -> Array:
        wait_for_lane()
        data = np.frombuffer(file.read(part), np.uint8)
        weakref.finalize(data, free.release)
        return data

    for _ in range((size - 1) // part):
        yield read_part()
    for _ in range(lanes):
        wait_for_lane()
    yield np.frombuffer(file.read(), np.uint8)


class BucketWriter:
    """Any thread may use it. A tag is an object's ETag, or empty for an empty object."""

    def __init__(self, store: BucketStore) -> None:
        self._store = store
        self._is_writable = self._honours_conditions = False

    def put(self, local: str, url: str, *, lanes: int, stop: Event) -> str:
        """Upload a file, `lanes` parts at a time, and return its tag. Setting `stop` aborts the upload."""
        size = os.path.getsize(local)
        part = part_size(size)
        with open(local, "rb") as file, self._store.writing():
            if part == size:
                return _to_tag(self._put(url, file.read(), size, use_multipart=False), size)
            try:
                parts = _read_parts(file, size, lanes, stop)
                return _to_tag(self._put(url, parts, part * lanes, chunk_size=part, max_concurrency=lanes + 1), size)
            except Exception:
                if stop.is_set():  # obstore may have wrapped the error
                    raise StoppedError from None
                raise

    def put_if(self, local: str, url: str, version: FileStamp | None) -> bool:
        """Upload a file in place of that version, or with None where there is nothing. Return whether it was so."""
        write_id = os.urandom(16).hex()
        with open(local, "rb") as file, self._store.writing():
            mode: Any = "create"
            if version is not None:
                found = self._head(url)
                if found is None or self._store.stamp(found.meta) != version:
                    return False
                mode = _as_condition(found.meta)
            if self._try_put(url, file.read(), mode, attributes={_WRITE_ID: write_id}):
                return True
            # A put whose answer was lost is sent again, and then finds its own object in the way.
            found = self._head(url)
            return found is not None and found.attributes.get(_WRITE_ID) == write_id

    def put_mark(self, url: str) -> str:
        """Make a small object like no other, and return its tag."""
        text = os.urandom(16).hex().encode()
        with self._store.writing():
            return _to_tag(self._put(url, text), len(text))

    def remove(self, urls: Sequence[str]) -> None:
        if urls:
            with self._store.writing(), suppress(FileNotFoundError):
                self._store.client().delete([self._store.key(url) for url in urls])

    def list_tags(self, folder: str) -> dict[str, str]:
        """Return the tag of each object within a folder, by its path from there."""
        prefix = self._store.key(folder)
        with self._store.errors():
            objects = (each for page in self._store.client().list(prefix, chunk_size=1000) for each in page)
            tags: dict[str, str] = {}
            for each in objects:
                name = each["path"].removeprefix(prefix).lstrip("/")
                tags[name] = tags.get(name) or _to_tag(each, each["size"])  # a marker may be listed by the same name
            return tags

    def read_tag(self, url: str) -> str | None:
        with self._store.errors(url):
            found = self._head(url)
        return None if found is None else _to_tag(found.meta, found.meta["size"])

    def require_writable(self, url: str) -> None:
        """Begin an upload and abort it, which needs the bucket and the permission, and changes nothing."""
        key = self._store.key(url) or _WRITE_ID
        if self._is_writable:
            return

        def parts() -> Iterator[bytes]:
            self._is_writable = True
            yield b""
            raise StoppedError

        try:
            with self._store.errors():
                interruptibly(partial(self._store.client().put, key, parts()))
        except Exception:
            if not self._is_writable:
                raise

    def require_conditions(self, url: str) -> None:
        """Try conditional puts on an object beside this one, as some servers take the conditions and ignore them."""
        if self._honours_conditions:
            return
        trial = posixpath.join(posixpath.dirname(url), f".tensorprep-{os.urandom(8).hex()}.tmp")
        try:
            with self._store.writing():
                first = _as_condition(self._put(trial, b"1"))
                self._put(trial, b"2")
                self._honours_conditions = not any(self._try_put(trial, b"3", mode) for mode in ("create", first))
        finally:
            with suppress(FileError):
                self.remove([trial])
        if not self._honours_conditions:
            raise UsageError(
                "this server ignores the conditions of a put, so an update could undo another job's.",
                hint="Write a whole file under another name.",
            )

    def _put(self, url: str, data: Any, request_bytes: int = 0, **options: Any) -> Any:
        return self._store.client(request_bytes).put(self._store.key(url), data, **options)

    def _try_put(self, url: str, data: bytes, mode: Any, **options: Any) -> bool:
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        # It need not be waited for after Ctrl-C: however late it arrives, it undoes nothing.
        put = partial(self._store.client(len(data)).put, self._store.key(url), data)
        with suppress(AlreadyExistsError, PreconditionError):
            interruptibly(partial(put, mode=mode, use_multipart=False, **options))
            return True
        return False

    def _head(self, url: str) -> Any:
        with suppress(FileNotFoundError):
            return self._store.client().get(self._store.key(url), options={"head": True})
        return None


def _as_condition(meta: Any) -> dict[str, str]:
    """GCS goes by the version, and the others by the ETag."""
    return {name: meta[name] for name in ("e_tag", "version") if meta[name]}


def _to_tag(meta: Any, size: int) -> str:
    """Azure quotes an ETag in a header, and not in a listing."""
    return (meta["e_tag"] or "").strip('"') if size else ""


def open_writer(url: str) -> BucketWriter:
    store = open_store(url)
    if not isinstance(store, BucketStore):
        raise UsageError("a web address can only be read.", hint="Write to a local path, or to s3://, gs:// or az://.")
    return _writer_for(store)


_writer_for = cache(BucketWriter)
