"""Which files of a folder are the parts of a Parquet table. Its writer's own files may say that some are not."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from tensorprep.engine.runtime.context import detail, note_each
from tensorprep.io.registry import FORMATS, is_parquet
from tensorprep.io.storage.input_file import InputFolder, natural_order
from tensorprep.io.storage.paths import absolute, is_folder, is_link, list_folder, peek
from tensorprep.model.errors import FileError
from tensorprep.model.wording import format_list

_TRANSACTION_LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi"}
_STREAM_LOG, _SUMMARY = "_spark_metadata", "_metadata"


class _Root(NamedTuple):
    """A folder in which a writer may have left a record of the parts."""

    path: str
    folders: list[str]
    files: list[str]

    def join(self, name: str) -> str:
        return posixpath.join(self.path, posixpath.normpath(name))


def is_parquet_folder(folder: InputFolder) -> bool:
    """Whether it has parts. Hive's have no ending, so the first file's content counts too."""
    members = _list_visible(folder)
    if any(map(_has_parquet_ending, members)):
        return True
    return bool(members) and members[0] in folder and is_parquet(folder.open_member(members[0]))


def is_flat_folder(folder: InputFolder, pattern: str) -> bool:
    """Whether it holds parts with such names and nothing else: not even partitions, whose values would be lost."""
    members = _list_visible(folder)
    return bool(members) and all("/" not in member and re.search(pattern, member) for member in members)


def list_parts(folder: InputFolder) -> list[str]:
    """Return the members that hold the table's rows, in the natural order of their names."""
    top, members = absolute(folder.path), _list_visible(folder)
    parts = {posixpath.join(top, member): member for member in members}
    for root in _list_table_roots(folder, top):
        _refuse_transaction_log(root)
        inside = [path for path in parts if _is_within(path, root.path)]
        for path in _find_uncommitted(root, top, inside):
            note_each(f"{folder.name}: Spark did not commit these parts, so they are not read: {{}}.", parts.pop(path))
        _require_summary_to_agree(folder, root, top, inside)
    if not parts:
        raise FileError("Spark has committed none of its parts.")
    return list(parts.values())


def skip_empty_part(folder: InputFolder, member: str) -> None:
    """Accept a file of no bytes from Hive, whose names have no ending, or from a job that is marked as finished."""
    markers = (posixpath.join(parent, "_SUCCESS") for parent in ("", posixpath.dirname(member)))
    if _has_parquet_ending(member) and not any(marker in folder for marker in markers):
        raise FileError("this part has no bytes, so its rows may be lost.", hint="Write it again, or remove it.")
    detail(f"{folder.name}: {member} is an empty file, so it adds no rows.")


def _has_parquet_ending(member: str) -> bool:
    return member.lower().endswith(FORMATS["parquet"].extensions)


def _list_visible(folder: InputFolder) -> list[str]:
    members = (member for member in folder.list_members() if not any(map(_is_hidden, member.split("/"))))
    return sorted(members, key=natural_order)


def _is_hidden(name: str) -> bool:
    """Whether it is a writer's own file or folder, such as `_SUCCESS`, `_temporary` or a checksum."""
    return name.startswith(".") or name.endswith((".crc", "_$folder$")) or (name.startswith("_") and "=" not in name)


def _list_table_roots(folder: InputFolder, top: str) -> Iterator[_Root]:
    """Yield the folders whose logs may speak of the parts: those above a partition, and those with a writer's files."""
    above = top
    while "=" in posixpath.basename(above):
        above = posixpath.dirname(above)
        yield _Root(above, *list_folder(above))
    waiting = [""]
    while waiting:
        folders, files = folder.list_names(parent := waiting.pop())
        if not parent or any(map(_is_hidden, [*folders, *files])):
            yield _Root(posixpath.join(top, parent) if parent else top, folders, files)
        visible = [posixpath.join(parent, name) for name in folders if not _is_hidden(name)]
        if link := next(filter(is_link, (posixpath.join(top, each) for each in visible)), None):
            raise FileError(f"{link} is a link to a folder, which is not followed.", hint="Link to its files.")
        waiting += reversed(visible)


def _refuse_transaction_log(root: _Root) -> None:
    kinds = [kind for name, kind in _TRANSACTION_LOGS.items() if name in root.folders]
    parent, name = posixpath.split(root.path)
    metadata = posixpath.join(parent, "metadata")
    has_metadata = name == "data" and not parent.endswith(":") and is_folder(metadata)  # a bucket may be called data
    if has_metadata and any(each.endswith(".metadata.json") for each in list_folder(metadata).files):
        kinds.append("an Iceberg")
    if kinds:
        raise FileError(
            f"this is of {kinds[0]} table, whose parts may hold deleted rows.", hint="Export it as plain Parquet first."
        )


def _find_uncommitted(root: _Root, top: str, parts: Sequence[str]) -> list[str]:
    if _STREAM_LOG not in root.folders:
        return _find_uncommitted_by_markers(root, parts)
    committed = set(map(root.join, _read_stream_log(root, set(parts))))
    if absent := sorted(posixpath.basename(path) for path in committed.difference(parts) if _is_within(path, top)):
        raise FileError(
            f"Spark's log lists parts that are not here: {format_list(absent, 3)}.",
            hint=f"Restore them, or remove {_STREAM_LOG} to read the parts that there are.",
        )
    return [path for path in parts if path not in committed]


def _read_stream_log(root: _Root, parts: set[str]) -> set[str]:
    """Return the parts that a Spark stream committed. A compacted batch repeats all those before it."""
    log = root.join(_STREAM_LOG)
    names = (name for name in list_folder(log).files if re.fullmatch(r"[0-9]+(\.compact)?", name))
    batches = sorted((int(name.partition(".")[0]), name) for name in names)
    first = max((number for number, name in batches if "." in name), default=0)
    batches = [batch for batch in batches if batch[0] >= first]
    committed: set[str] = set()
    with _log_errors(log):
        if len(numbers := {number for number, _ in batches}) <= max(numbers, default=-1) - first:
            raise ValueError("a batch is missing")
        for _, name in batches:
            version, *lines = peek(posixpath.join(log, name)).decode().splitlines()
            if version != "v1":
                raise ValueError(f"the version of {name} is not v1")
            for entry in map(json.loads, filter(None, lines)):
                update = committed.discard if entry.get("action") == "delete" else committed.add
                update(_strip_table_path(unquote(entry["path"]), root, parts))
    return committed


def _strip_table_path(path: str, root: _Root, parts: set[str]) -> str:
    """Return a part's name with its partitions. The log has the full path, from before any copy or move."""
    *folders, name = path.split("/")
    while folders and "=" in folders[-1] and root.join(name) not in parts:
        name = f"{folders.pop()}/{name}"
    return name


def _find_uncommitted_by_markers(root: _Root, parts: Sequence[str]) -> list[str]:
    """Databricks puts `_started_ID` beside a job's parts, and then `_committed_ID`, which lists those that count."""
    added = {name.removeprefix("_started_"): set[str]() for name in root.files if name.startswith("_started_")}
    removed: set[str] = set()
    for marker in (name for name in root.files if name.startswith("_committed_")):
        with _log_errors(marker):
            changes = json.loads(peek(root.join(marker)))
            added[marker.removeprefix("_committed_")] = set(changes["added"])
            removed.update(changes["removed"])

    def is_uncommitted(path: str) -> bool:
        parent, name = posixpath.split(path)
        job = re.search("-tid-([0-9]+)-", name)
        return parent == root.path and (name in removed or (job is not None and name not in added.get(job[1], [name])))

    return list(filter(is_uncommitted, parts))


def _require_summary_to_agree(folder: InputFolder, root: _Root, top: str, parts: Sequence[str]) -> None:
    """Dask and fastparquet read the parts that `_metadata` lists, and pyarrow reads those that are there."""
    if _SUMMARY not in root.files:
        return

    def has_rows(path: str) -> bool:
        return bool(pq.read_metadata(folder.open_member(_from_top(path, top)).open_stream()).num_rows)

    with _log_errors(_SUMMARY):
        metadata = pq.read_metadata(pa.BufferReader(peek(root.join(_SUMMARY))))
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        listed = {root.join(name) for group in groups if group.num_columns and (name := group.column(0).file_path)}
        differing = [path for path in listed.difference(parts) if _is_within(path, top)]
        differing += [path for path in parts if listed and path not in listed and has_rows(path)]
    if differing:
        names = format_list(sorted(_from_top(path, top) for path in differing), 3)
        raise FileError(
            f"these parts are only in the folder, or only in the list of its _metadata: {names}.",
            hint="Remove any that an earlier write left, or remove _metadata to read the parts that there are.",
        )


def _is_within(path: str, folder: str) -> bool:
    return path.startswith(posixpath.join(folder, ""))


def _from_top(path: str, top: str) -> str:
    return path.removeprefix(posixpath.join(top, ""))


@contextmanager
def _log_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise FileError(
            f"{posixpath.basename(path)}, which says what parts count, cannot be read ({error}).",
            hint="Remove it to read every part.",
        ) from None
