"""Puts and deletes in one bucket. Each put is whole or absent."""

from __future__ import annotations

import os
import posixpath
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from threading import Event, Semaphore
from typing import IO, Any

import numpy as np

from tensorprep.io.storage.remote import RemoteStore, _as_file_errors, open_store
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
    """Any thread may use it."""

    def __init__(self, store: RemoteStore) -> None:
        self._store, self._client = store, store._client
        self._is_writable = self._honours_conditions = False

    def put(self, local: str, url: str, *, lanes: int, stop: Event) -> str:
        """Upload a file, `lanes` parts at a time, and return its ETag. Setting `stop` aborts the upload."""
        size, key = os.path.getsize(local), self._store._key(url)
        part = part_size(size)
        with open(local, "rb") as file, _as_file_errors():
            if part == size:
                return _bare(self._client.put(key, file.read(), use_multipart=False)["e_tag"])
            try:
                parts = _read_parts(file, size, lanes, stop)
                return _bare(self._client.put(key, parts, chunk_size=part, max_concurrency=lanes + 1)["e_tag"])
            except Exception:
                if stop.is_set():  # obstore may have wrapped the error
                    raise StoppedError from None
                raise

    def put_if(self, local: str, url: str, version: FileStamp | None) -> bool:
        """Upload a file in place of that version, or with None where there is nothing. Return whether it was so."""
        key, write_id = self._store._key(url), os.urandom(16).hex()
        with open(local, "rb") as file, _as_file_errors():
            mode: Any = "create"
            if version is not None:
                found = self._head(key)
                if found is None or self._store._stamp(found.meta) != version:
                    return False
                mode = _as_condition(found.meta)
            if self._try_put(key, file.read(), mode, attributes={_WRITE_ID: write_id}):
                return True
            # A put whose answer was lost is sent again, and then finds its own object in the way.
            found = self._head(key)
            return found is not None and found.attributes.get(_WRITE_ID) == write_id

    def put_mark(self, url: str) -> str:
        """Make a small object like no other, and return its ETag."""
        with _as_file_errors():
            return _bare(self._client.put(self._store._key(url), os.urandom(16).hex().encode())["e_tag"])

    def remove(self, urls: Sequence[str]) -> None:
        if urls:
            with _as_file_errors(), suppress(FileNotFoundError):
                self._client.delete([self._store._key(url) for url in urls])

    def list_tags(self, folder: str) -> dict[str, str]:
        """Return the ETag of each object within a folder, by its path from there."""
        prefix = self._store._key(folder)
        with _as_file_errors():
            objects = (each for page in self._client.list(prefix, chunk_size=1000) for each in page)
            return {each["path"].removeprefix(prefix).lstrip("/"): _bare(each["e_tag"]) for each in objects}

    def read_tag(self, url: str) -> str | None:
        with _as_file_errors():
            found = self._head(self._store._key(url))
        return found and _bare(found.meta["e_tag"])

    def require_writable(self, url: str) -> None:
        """Begin an upload and abort it, which needs the bucket and the permission, and changes nothing."""
        if self._is_writable:
            return

        def parts() -> Iterator[bytes]:
            self._is_writable = True
            yield b""
            raise StoppedError

        try:
            with _as_file_errors():
                self._client.put(self._store._key(url) or _WRITE_ID, parts())
        except Exception:
            if not self._is_writable:
                raise

    def require_conditions(self, url: str) -> None:
        """Try conditional puts on an object beside this one, as some servers take the conditions and ignore them."""
        if self._honours_conditions:
            return
        trial = posixpath.join(posixpath.dirname(url), f".tensorprep-{os.urandom(8).hex()}.tmp")
        key = self._store._key(trial)
        try:
            with _as_file_errors():
                first = _as_condition(self._client.put(key, b"1"))
                self._client.put(key, b"2")
                self._honours_conditions = not any(self._try_put(key, b"3", mode) for mode in ("create", first))
        finally:
            with suppress(FileError):
                self.remove([trial])
        if not self._honours_conditions:
            raise UsageError(
                "this server ignores the conditions of a put, so an update could undo another job's.",
                hint="Write a whole file under another name.",
            )

    def _try_put(self, key: str, data: bytes, mode: Any, **options: Any) -> Any:
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        with suppress(AlreadyExistsError, PreconditionError):
            return self._client.put(key, data, mode=mode, use_multipart=False, **options)
        return None

    def _head(self, key: str) -> Any:
        with suppress(FileNotFoundError):
            return self._client.get(key, options={"head": True})
        return None


def _as_condition(meta: Any) -> dict[str, str]:
    """GCS goes by the version, and the others by the ETag."""
    return {name: meta[name] for name in ("e_tag", "version") if meta[name]}


def _bare(tag: str | None) -> str:
    """Azure quotes an ETag in a header, and not in a listing."""
    return (tag or "").strip('"')


def open_writer(url: str) -> BucketWriter:
    if url.lower().startswith("http"):
        raise UsageError("a web address can only be read.", hint="Write to a local path, or to s3://, gs:// or az://.")
    return _writer_for(open_store(url))


_writer_for = cache(BucketWriter)
