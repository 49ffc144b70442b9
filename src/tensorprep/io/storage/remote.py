"""Object stores and web servers, through obstore."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tensorprep.io.storage.store import FileStamp, Listing
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.tensors import Array

_ROOT = re.compile(r"([^:]+)://([^/]*)/?")


class RemoteStore:
    """One bucket, container or host."""

    def __init__(self, root: str, client: Any) -> None:
        self._root, self._client = root, client
        self._tags: dict[FileStamp, str | None] = {}

    def _key(self, path: str) -> str:
        return _ROOT.sub("", path, count=1).strip("/")

    def _stamp(self, meta: Any) -> FileStamp:
        digest = int.from_bytes(hashlib.sha256((meta["e_tag"] or "").encode().strip(b'"')).digest()[:8])
        stamp = FileStamp(meta["size"], int(meta["last_modified"].timestamp()) * 10**9, 0, digest)
        self._tags[stamp] = meta["e_tag"]
        return stamp

    def stat(self, path: str) -> FileStamp | None:
        with _as_file_errors():
            try:
                return self._stamp(self._client.head(self._key(path)))
            except FileNotFoundError:
                return None

    def is_file(self, path: str) -> bool:
        return not path.endswith("/") and self.stat(path) is not None

    def is_folder(self, path: str) -> bool:
        return not self._root.startswith("http") and any(self.list(path))

    def real_path(self, path: str) -> str:
        return f"{self._root}/{self._key(path)}"

    def list(self, folder: str) -> Listing:
        with _as_file_errors():
            found = self._client.list_with_delimiter(self._key(folder))
        files = (each["path"] for each in found["objects"])
        return Listing(*(sorted(map(os.path.basename, paths)) for paths in (found["common_prefixes"], files)))

    def walk(self, folder: str) -> Iterator[tuple[str, FileStamp]]:
        prefix = self._key(folder)
        with _as_file_errors():
            for page in self._client.list(prefix, chunk_size=1000):
                yield from ((each["path"].removeprefix(prefix).lstrip("/"), self._stamp(each)) for each in page)

    def read_into(self, path: str, offset: int, out: Array, *, version: FileStamp) -> None:
        """Fill an array of bytes from that version of an object, or raise. Any thread may call this."""
        options = {"range": (offset, offset + len(out)), "if_match": self._tags[version]}
        with _as_file_errors():
            out[:] = np.frombuffer(self._client.get(self._key(path), options=options).bytes(), np.uint8)

    def publish(self, local: str, path: str, *, if_version: FileStamp | bool | None = None) -> None:
        """Upload a file, whole or not at all. It may replace only `if_version`, or with False nothing."""
        mode: Any = {None: "overwrite", False: "create"}.get(if_version)  # type: ignore[arg-type]
        with _as_file_errors():
            self._client.put(self._key(path), Path(local), mode=mode or {"e_tag": self._tags[if_version]})  # type: ignore[index]

    def remove(self, path: str) -> None:
        with _as_file_errors():
            self._client.delete(self._key(path))


@contextmanager
def _as_file_errors() -> Iterator[None]:
    from obstore.exceptions import BaseError

    try:
        yield
    except BaseError as error:
        raise FileError(f"{type(error).__name__}.") from None


def open_store(url: str) -> RemoteStore:
    match = _ROOT.match(url)
    assert match
    return _open_root(match[1].lower(), match[2], os.getpid())


@cache
def _open_root(scheme: str, host: str, _process: int) -> RemoteStore:
    try:
        from obstore import store
    except ImportError:
        raise UsageError("URLs need obstore.", hint="Install tensorprep with the extra remote.") from None
    root = f"{scheme}://{host}"
    if scheme in ("http", "https"):
        return RemoteStore(root, store.HTTPStore(root, client_options={"allow_http": True}))
    if scheme != "s3":
        raise UsageError(f"{scheme}:// is not known.", hint="Use s3://, gs://, az://, http:// or https://.")
    # Without keys, the client would ask the cloud's metadata address for some.
    is_public = "AWS_ACCESS_KEY_ID" not in os.environ
    return RemoteStore(root, store.S3Store(host, skip_signature=is_public, client_options={"allow_http": True}))
