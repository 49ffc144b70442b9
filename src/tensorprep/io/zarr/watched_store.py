"""A store in a folder, for reading, whose chunks must not change until the run has ended."""

from __future__ import annotations

from typing import Any

from tensorprep.io.storage.tracking import WatchedFolder
from tensorprep.io.zarr.damage import InputFolderStore


class WatchedStore(InputFolderStore):
    def __init__(self, path: str) -> None:
        super().__init__(path, read_only=True)
        self._watched = WatchedFolder(path)

    async def get(self, key: str, *args: Any, **options: Any) -> Any:
        self._watched.record_read(key)
        return await super().get(key, *args, **options)

    def get_sync(self, key: str, **options: Any) -> Any:
        self._watched.record_read(key)
        return super().get_sync(key, **options)
