"""Fetches blocks of objects on threads, into a sparse temporary file that has no name.

h5py holds its lock while it waits for bytes, and any thread may need that lock to collect garbage. So a reader here
waits for no lock that such a thread may hold, and fetches its own bytes if they make no progress. Two threads may
then fetch one block, which does no harm, as both write the same bytes.
"""

from __future__ import annotations

import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import cached_property, partial
from queue import Empty, SimpleQueue
from typing import Any

from tensorprep.engine.runtime.context import runtime
from tensorprep.io.storage.output_file import WRITE_BYTES, allocate
from tensorprep.io.storage.remote import open_store
from tensorprep.io.storage.store import FileStamp
from tensorprep.io.storage.tracking import failed_reads, per_run
from tensorprep.model.errors import ResourceError, TensorprepError
from tensorprep.model.source import Span

BLOCK_BYTES = 16 << 10
_SMALL_BYTES, _LARGEST_BYTES = 256 << 10, 4 << 20
_SMALL_THREADS, _LARGE_THREADS = 48, 24
"""Small requests have threads of their own, so that metadata never waits behind bulk data."""
_REQUESTS_IN_BUDGET = 512
"""Large requests, each held twice on its way, then take a tenth of the budget."""
_MIN_KEPT_BYTES = 512 << 20
_MAX_KEPT_OBJECTS = 50_000
_MAX_FILE_BYTES = 8 << 40
"""Holes included. ext4 allows twice as much."""
_PATIENCE_SECONDS = 5
_ABSENT, _PENDING, _PRESENT = b"\0", b"\1", b"\2"

_Tasks = SimpleQueue[Callable[[], object] | None]


class Downloads:
    """The threads and the temporary file of one run."""

    def __init__(self) -> None:
        run = runtime()
        self._folder = run.settings.temp_dir or tempfile.gettempdir()
        self.request_bytes = min(max(run.budget.total // _REQUESTS_IN_BUDGET, _SMALL_BYTES), _LARGEST_BYTES)
        self.is_closed = False
        self._failures, self._context = failed_reads(), copy_context()
        self._start()
        run.resources.callback(self._close)

    def _start(self) -> None:
        self._process, self._cache = os.getpid(), _CacheFile(self._folder)
        self._small: _Tasks = SimpleQueue()
        self._large: _Tasks = SimpleQueue()
        for tasks in [self._small] * _SMALL_THREADS + [self._large] * _LARGE_THREADS:
            threading.Thread(target=self._context.copy().run, args=[self._work, tasks], daemon=True).start()

    def _work(self, tasks: _Tasks) -> None:
        while (task := tasks.get()) and not self.is_closed:
            with suppress(Exception):  # it is raised to whoever needs the result
                task()
            del task
        tasks.put(None)

    def _close(self) -> None:
        self.is_closed = True
        self._cache.copies.clear()
        self._small.put(None)
        self._large.put(None)

    def _restart_if_forked(self) -> None:
        if self._process != os.getpid():
            self._start()

    def submit(self, task: Callable[[], object], nbytes: int = 0) -> None:
        self._restart_if_forked()
        (self._small if nbytes <= _SMALL_BYTES else self._large).put(task)

    def copy_of(self, url: str, stamp: FileStamp) -> LocalCopy:
        """Return what has been fetched of an object. A full file is dropped, once those who read it have finished."""
        self._restart_if_forked()
        if self._cache.is_full:
            self._cache.copies.clear()
            self._cache = _CacheFile(self._folder, self._cache.limit)
        cache = self._cache
        return cache.copies.get((url, stamp)) or cache.copies.setdefault(
            (url, stamp), LocalCopy(self, cache, url, stamp)
        )

    @contextmanager
    def failing_the_run(self) -> Iterator[None]:
        """Remember an error, since a format's reader may take it for damage to one member, and carry on."""
        try:
            yield
        except TensorprepError as error:
            self._failures.append(error.duplicate())
            raise


current_downloads = per_run(Downloads)


class _CacheFile:
    """A temporary file with a region for each object. It may fill a quarter of the disk that was free."""

    def __init__(self, folder: str, limit: int | None = None) -> None:
        self.folder, self.copies = folder, dict[tuple[str, FileStamp], LocalCopy]()
        self.used = self._end = 0
        self._lock = threading.Lock()
        """Nothing that is done under it can start the garbage collector."""
        with self.disk_errors():
            self.limit = limit or max(_MIN_KEPT_BYTES, shutil.disk_usage(folder).free // 4)
            file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self.descriptor = file.fileno()
        weakref.finalize(self, file.close).atexit = False

    @property
    def is_full(self) -> bool:
        return self.used > self.limit or self._end > _MAX_FILE_BYTES or len(self.copies) > _MAX_KEPT_OBJECTS

    def add_region(self, size: int) -> int:
        """Return where it starts."""
        with self.disk_errors(), self._lock:
            start = self._end
            self._end += size + -size % mmap.ALLOCATIONGRANULARITY
            os.ftruncate(self.descriptor, self._end)
        return start

    def write(self, data: Any, offset: int) -> None:
        rest = memoryview(data)
        allocate(self.descriptor, offset, len(rest))
        with self.disk_errors():
            while len(rest):
                with self._lock:  # or the threads would spin on the kernel's lock
                    count = os.pwrite(self.descriptor, rest[:WRITE_BYTES], offset)
                rest, offset = rest[count:], offset + count

    @contextmanager
    def disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ResourceError(
                f"cannot keep what is downloaded in {self.folder}: {error.strerror}.", hint="Choose another --temp-dir."
            ) from None


class LocalCopy:
    """The blocks that are here of one version of an object. Spans count blocks."""

    def __init__(self, downloads: Downloads, cache: _CacheFile, url: str, stamp: FileStamp) -> None:
        self._downloads, self._cache, self._url, self._stamp = downloads, cache, url, stamp
        self.descriptor, self.offset = cache.descriptor, cache.add_region(stamp.size)
        self.blocks = -(-stamp.size // BLOCK_BYTES)
        self._state = _zeros(self.blocks)
        self.was_read, self.was_announced = _zeros(self.blocks), _zeros(self.blocks)
        self._waiters: set[SimpleQueue[None]] = set()
        self._error: Exception | None = None

    @cached_property
    def map(self) -> mmap.mmap | None:
        return self.open_map()

    def open_map(self) -> mmap.mmap | None:
        try:
            return mmap.mmap(self.descriptor, self._stamp.size, access=mmap.ACCESS_READ, offset=self.offset)
        except (OSError, ValueError):  # a limit on address space, or a file system without maps
            return None

    def lacks(self, first: int, last: int) -> bool:
        """Return whether any of these blocks has not been asked for."""
        return self._state.find(_ABSENT, first, last) >= 0

    def request(self, first: int, last: int) -> None:
        """Start to fetch the blocks that nobody has asked for yet."""
        last, most = min(last, self.blocks), self._downloads.request_bytes // BLOCK_BYTES
        while (first := self._state.find(_ABSENT, first, last)) >= 0:
            count = _count_leading(self._state[first : min(last, first + most)], _ABSENT)
            self._state[first : first + count] = _PENDING * count
            self._cache.used += count * BLOCK_BYTES
            self._downloads.submit(partial(self._fetch, first, first + count), count * BLOCK_BYTES)
            first += count

    def wait(self, spans: Iterable[Span]) -> None:
        """Return once these blocks, which have been requested, are here."""
        for first, last in spans:
            if self._state.find(_PENDING, first, last) >= 0:
                with self._downloads.failing_the_run():
                    self._wait_for(first, last)

    def _wait_for(self, first: int, last: int) -> None:
        progress: SimpleQueue[None] = SimpleQueue()
        self._waiters.add(progress)
        try:
            while (first := self._state.find(_PENDING, first, last)) >= 0:
                if self._error:
                    raise self._error.duplicate() if isinstance(self._error, TensorprepError) else self._error
                try:
                    progress.get(timeout=_PATIENCE_SECONDS)
                except Empty:
                    self._fetch(first, min(last, first + self._downloads.request_bytes // BLOCK_BYTES))
        finally:
            self._waiters.discard(progress)

    def _fetch(self, first: int, last: int) -> None:
        """The client has retried a request that fails, so no more of the object is then asked for."""
        start, stop = first * BLOCK_BYTES, min(last * BLOCK_BYTES, self._stamp.size)
        try:
            if not self._error and self._state.find(_PENDING, first, last) >= 0:
                data = open_store(self._url).read(self._url, start, stop - start, version=self._stamp)
                self._cache.write(data, self.offset + start)
                self._state[first:last] = _PRESENT * (last - first)
        except Exception as error:
            self._error = self._error or error
        for waiter in self._waiters.copy():
            waiter.put(None)


def _zeros(count: int) -> bytearray | mmap.mmap:
    """Return a byte for each block. Those of a large object take memory only where they are set."""
    return bytearray(count) if count < 1 << 16 else mmap.mmap(-1, count, mmap.MAP_PRIVATE)


def _count_leading(data: bytes | bytearray, byte: bytes) -> int:
    return len(data) - len(data.lstrip(byte))
