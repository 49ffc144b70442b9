"""Publishing in buckets, which have no renames. What makes a set of objects readable goes first and comes last."""

from __future__ import annotations

import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from threading import Event
from typing import TypeVar

from tensorprep.engine.runtime.context import budget
from tensorprep.io.storage.bucket_writer import MOST_BYTES_IN_ONE_PUT, StoppedError, open_writer, part_size
from tensorprep.io.storage.store import FileStamp, store_for
from tensorprep.io.storage.tracking import changed_by_another_job
from tensorprep.io.zarr.layout import UNFINISHED, opens_node
from tensorprep.model.errors import FileError, RemoteError, ResourceError, error_context
from tensorprep.model.wording import format_size

T = TypeVar("T")
_LANES = 16
"""The most requests at a time."""
_FOLDERS_AT_ONCE = 4


def check_target(url: str) -> None:
    """Refuse a bucket that is absent or may not be written to."""
    open_writer(url).require_writable(url)


def refuse_clash(url: str, is_file: bool) -> None:
    """Refuse what a disk would: a file with the name of a folder, or anything within a file."""
    if is_file and store_for(url).is_folder(url):
        raise _is_a_folder()
    _map(lambda parent, _: _refuse_object(parent), _list_parents(url))


def _refuse_clashes(staged: Mapping[str, str]) -> None:
    """As `refuse_clash` for all but the first, which has passed it. Many files of a folder share one listing."""
    first, *rest = staged
    files = [url for url in rest if not os.path.isdir(staged[url])]
    crowded = [parent for parent, count in Counter(map(posixpath.dirname, files)).items() if count > _LANES]
    listed = _map(lambda parent, _: _list_folders(parent), crowded)

    def check(url: str, _: Event) -> None:
        parent, name = posixpath.split(url)
        if name in listed[parent] if parent in listed else store_for(url).is_folder(url):
            with error_context(url):
                raise _is_a_folder()

    _map(check, files)
    parents = {parent for url in rest for parent in _list_parents(url)}.difference(_list_parents(first))
    _map(lambda parent, _: _refuse_object(parent), sorted(parents))


def _list_parents(url: str) -> list[str]:
    steps = url.rstrip("/").split("/")
    return ["/".join(steps[:end]) for end in range(4, len(steps))]


def _list_folders(url: str) -> set[str]:
    with suppress(RemoteError):  # writing needs no right to list
        return set(store_for(url).list(url).folders)
    return set()


def _refuse_object(url: str) -> None:
    with suppress(RemoteError):  # writing needs no right to read
        if (stamp := store_for(url).stat(url)) and stamp.size:
            raise FileError(f"{url} is a file, not a folder.", hint="Name another folder, or write FILE:KEY.")


def _is_a_folder() -> FileError:
    return FileError("this is a folder.", hint="Name a file in it.")


def check_update(url: str, size: int) -> None:
    """Refuse to replace an object by one of this size, unless that can be done only if it has not changed."""
    if size > MOST_BYTES_IN_ONE_PUT:
        raise ResourceError(
            f"an update in a bucket may have {format_size(MOST_BYTES_IN_ONE_PUT)}, and this has {format_size(size)}.",
            hint="Write a whole file under another name.",
        )
    budget().require(size, "an update in a bucket, which is sent in one piece,")
    open_writer(url).require_conditions(url)


def publish(staged: Mapping[str, str], index_of: Mapping[str, str], versions: Mapping[str, FileStamp | None]) -> None:
    """Upload the local files and folders that are `staged` for each URL.

    `index_of` gives the index of each file that has one. A URL in `versions` may replace only that version.
    """
    _refuse_clashes(staged)
    folders = {url: local for url, local in staged.items() if os.path.isdir(local)}
    updates = {url: local for url, local in staged.items() if url in versions}
    for url, local in updates.items():
        with error_context(url):
            check_update(url, os.path.getsize(local))
    _replace_files({url: local for url, local in staged.items() if url not in folders and url not in updates}, index_of)
    sharers = min(len(folders), _FOLDERS_AT_ONCE)
    _map(lambda url, stop: _replace_folder(folders[url], url, sharers, stop), list(folders), sharers)
    for url, local in updates.items():  # last, since the other outputs may hold what an input is about to lose
        with error_context(url):
            is_done = open_writer(url).put_if(local, url, versions[url])
        if not is_done:
            raise changed_by_another_job(url)


def _replace_files(files: dict[str, str], index_of: Mapping[str, str]) -> None:
    """An index is absent while any file that it may list is being replaced."""
    budget().require(_largest_part(files), "uploading")
    indexes = {url: files.pop(url) for url in sorted(set(index_of.values()))}
    remove_objects({index_of[url] for url, stamp in read_stamps(list(index_of)).items() if stamp})
    tags = _put_all(files)
    for url, tag in _map(lambda url, _: open_writer(url).read_tag(url), list(index_of)).items():
        if tag != tags[url]:
            remove_objects([index_of[url]])
            with error_context(index_of[url]):
                raise _written_by_another_job()
    _put_all(indexes)


def _replace_folder(local: str, url: str, sharers: int, stop: Event) -> None:
    """Until the end, the folder has a mark and no root, and any node that opens in it is whole."""
    writer, mark = open_writer(url), posixpath.join(url, UNFINISHED)
    members = [member for member, _ in store_for(local).walk(local)]

    def put(names: Iterable[str]) -> dict[str, str]:
        files = {posixpath.join(url, name): os.path.join(local, name) for name in names}
        return {each.removeprefix(url).lstrip("/"): tag for each, tag in _put_all(files, sharers, stop).items()}

    with error_context(url):
        tags = {UNFINISHED: writer.put_mark(mark)}
        _clear_folder(url, keep={UNFINISHED, *(member for member in members if not opens_node(member))})
    roots, *levels = _nodes_by_depth(members)
    tags |= put(member for member in members if not opens_node(member))
    for level in reversed(levels):
        tags |= put(level)
    with error_context(url):
        found = writer.list_tags(url)  # with the empty objects by which consoles mark folders
        if any(found.get(name, "") != tags.get(name, "") for name in found.keys() | tags.keys()):
            writer.put_mark(mark)
            writer.remove([posixpath.join(url, name) for name in _nodes_by_depth(writer.list_tags(url))[0]])
            raise _written_by_another_job()
    put(roots)
    with error_context(url):
        writer.remove([mark])


def _clear_folder(url: str, keep: set[str]) -> None:
    writer = open_writer(url)
    members = [member for member in writer.list_tags(url) if member and member not in keep]
    for names in [*_nodes_by_depth(members), [member for member in members if not opens_node(member)]]:
        writer.remove([posixpath.join(url, name) for name in names])


def _nodes_by_depth(members: Iterable[str]) -> list[list[str]]:
    """Return the files by which the root is opened, then those of its children, and so on."""
    nodes = list(filter(opens_node, members))
    deepest = max((node.count("/") for node in nodes), default=0)
    return [[node for node in nodes if node.count("/") == depth] for depth in range(deepest + 1)]


def read_stamps(urls: Sequence[str]) -> dict[str, FileStamp | None]:
    return _map(lambda url, _: store_for(url).stat(url), urls)


def remove_objects(urls: Iterable[str]) -> None:
    _map(lambda url, _: _remove(url), sorted(urls))


def _remove(url: str) -> None:
    """Remove an object, or else a folder, if it is there."""
    writer, mark = open_writer(url), posixpath.join(url, UNFINISHED)
    is_object = store_for(url).stat(url) is not None
    is_folder = not is_object and store_for(url).is_folder(url)
    with error_context(url):
        if is_object:
            writer.remove([url])
        elif is_folder:
            writer.put_mark(mark)
            _clear_folder(url, keep={UNFINISHED})
            writer.remove([mark])


def _put_all(files: Mapping[str, str], sharers: int = 1, stop: Event | None = None) -> dict[str, str]:
    """Upload files within a share of the budget, and return their ETags."""
    parts_in_memory = budget().free // 2 // sharers // _largest_part(files)
    workers = max(1, min(len(files), _LANES, parts_in_memory))
    lanes = max(1, min(_LANES // workers, parts_in_memory // workers))

    def put(url: str, stop: Event) -> str:
        with error_context(url):
            return open_writer(url).put(files[url], url, lanes=lanes, stop=stop)

    return _map(put, list(files), workers, stop)


def _largest_part(files: Mapping[str, str]) -> int:
    return max([1, *(part_size(os.path.getsize(local)) for local in files.values())])


def _map(
    function: Callable[[str, Event], T], urls: Sequence[str], workers: int = _LANES, stop: Event | None = None
) -> dict[str, T]:
    """Call a function on threads, so that this one hears signals. The first failure sets the event, and is raised."""
    stop, remaining, results, errors = stop or Event(), iter(urls), {}, []

    def work() -> None:
        try:
            for url in remaining:
                if stop.is_set():
                    raise StoppedError
                results[url] = function(url, stop)
        except StoppedError:
            pass
        except BaseException as error:
            errors.append(error)
            stop.set()

    with ThreadPoolExecutor(max(workers, 1)) as pool:
        try:
            wait([pool.submit(copy_context().run, work) for _ in urls[:workers]])
        except BaseException:
            stop.set()
            raise
    if errors or stop.is_set():
        raise errors[0] if errors else StoppedError
    return results


def _written_by_another_job() -> FileError:
    return FileError("another job has written there too, so it is left unfinished.", hint="Write it anew, alone.")
