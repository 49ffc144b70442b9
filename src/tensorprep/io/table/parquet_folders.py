"""Which files of a folder are the parts of a Parquet table. Its writer's own files may say that some are not."""

from __future__ import annotations

import json
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from tensorprep.engine.runtime.context import detail, note_each
from tensorprep.io.registry import FORMATS, is_parquet
from tensorprep.io.storage.input_file import InputFolder, natural_order
from tensorprep.model.errors import FileError
from tensorprep.model.wording import format_list

_TRANSACTION_LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi"}
_STREAM_LOG = "_spark_metadata"


def is_parquet_folder(folder: InputFolder) -> bool:
    """Whether it has parts. Hive's have no ending, so the first file's content counts too."""
    members = _list_visible(folder)
    if any(map(_has_parquet_ending, members)):
        return True
    first = os.path.join(folder.path, members[0]) if members else ""
    return os.path.isfile(first) and is_parquet(folder.open_member(members[0]))


def is_flat_folder(folder: InputFolder, pattern: str) -> bool:
    """Whether it holds parts with such names and nothing else: not even partitions, whose values would be lost."""
    members = _list_visible(folder)
    return bool(members) and all("/" not in member and re.search(pattern, member) for member in members)


def list_parts(folder: InputFolder) -> list[str]:
    """Return the members that hold the table's rows, in the natural order of their names."""
    top, members = Path(os.path.abspath(folder.path)), _list_visible(folder)
    parts = {top / member: member for member in members}
    for root in _list_table_roots(top):
        _refuse_transaction_log(root)
        inside = [path for path in parts if path.is_relative_to(root)]
        for path in _find_uncommitted(root, top, inside):
            note_each(f"{folder.name}: Spark did not commit these parts, so they are not read: {{}}.", parts.pop(path))
        _require_summary_to_agree(root, top, inside)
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


def _list_table_roots(top: Path) -> Iterator[Path]:
    """Yield the folders whose logs may speak of the parts: those above a partition, and those with a writer's files."""
    root = top
    while "=" in root.name:
        yield (root := root.parent)
    for parent, folders, names in os.walk(top):
        if parent == str(top) or any(map(_is_hidden, [*folders, *names])):
            yield Path(parent)
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        for name in folders:
            if os.path.islink(path := os.path.join(parent, name)):
                raise FileError(f"{path} is a link to a folder, which is not followed.", hint="Link to its files.")


def _refuse_transaction_log(root: Path) -> None:
    kinds = [kind for name, kind in _TRANSACTION_LOGS.items() if (root / name).is_dir()]
    if root.name == "data" and any(root.parent.glob("metadata/*.metadata.json")):
        kinds.append("an Iceberg")
    if kinds:
        raise FileError(
            f"this is of {kinds[0]} table, whose parts may hold deleted rows.", hint="Export it as plain Parquet first."
        )


def _find_uncommitted(root: Path, top: Path, parts: Sequence[Path]) -> list[Path]:
    if not (root / _STREAM_LOG).is_dir():
        return _find_uncommitted_by_markers(root, parts)
    committed = {root / name for name in _read_stream_log(root / _STREAM_LOG)}
    if absent := sorted(path.name for path in committed.difference(parts) if path.is_relative_to(top)):
        raise FileError(
            f"Spark's log lists parts that are not here: {format_list(absent, 3)}.",
            hint=f"Restore them, or remove {_STREAM_LOG} to read the parts that there are.",
        )
    return [path for path in parts if path not in committed]


def _read_stream_log(log: Path) -> set[str]:
    """Return the parts that a Spark stream committed. A compacted batch repeats all those before it."""
    batches = [path for path in log.iterdir() if re.fullmatch(r"[0-9]+(\.compact)?", path.name)]
    first = max((int(path.stem) for path in batches if path.suffix), default=0)
    batches = sorted((path for path in batches if int(path.stem) >= first), key=lambda path: int(path.stem))
    committed: set[str] = set()
    with _log_errors(log):
        if len(numbers := {int(path.stem) for path in batches}) <= max(numbers, default=-1) - first:
            raise ValueError("a batch is missing")
        for batch in batches:
            version, *lines = batch.read_text("utf-8").splitlines()
            if version != "v1":
                raise ValueError(f"the version of {batch.name} is not v1")
            for entry in map(json.loads, filter(None, lines)):
                update = committed.discard if entry.get("action") == "delete" else committed.add
                update(_strip_table_path(unquote(entry["path"]), log.parent))
    return committed


def _strip_table_path(path: str, root: Path) -> str:
    """Return a part's name with its partitions. The log has the full path, from before any copy or move."""
    *folders, name = path.split("/")
    while folders and "=" in folders[-1] and not (root / name).exists():
        name = f"{folders.pop()}/{name}"
    return name


def _find_uncommitted_by_markers(root: Path, parts: Sequence[Path]) -> list[Path]:
    """Databricks puts `_started_ID` beside a job's parts, and then `_committed_ID`, which lists those that count."""
    added: dict[str, set[str]] = {path.name.removeprefix("_started_"): set() for path in root.glob("_started_*")}
    removed: set[str] = set()
    for marker in root.glob("_committed_*"):
        with _log_errors(marker):
            changes = json.loads(marker.read_bytes())
            added[marker.name.removeprefix("_committed_")] = set(changes["added"])
            removed.update(changes["removed"])

    def is_uncommitted(name: str) -> bool:
        job = re.search("-tid-([0-9]+)-", name)
        return name in removed or (job is not None and name not in added.get(job[1], [name]))

    return [path for path in parts if path.parent == root and is_uncommitted(path.name)]


def _require_summary_to_agree(root: Path, top: Path, parts: Sequence[Path]) -> None:
    """Dask and fastparquet read the parts that `_metadata` lists, and pyarrow reads those that are there."""
    if not (summary := root / "_metadata").is_file():
        return
    with _log_errors(summary):
        metadata = pq.read_metadata(summary)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        listed = {root / name for group in groups if group.num_columns and (name := group.column(0).file_path)}
        differing = [path for path in listed.difference(parts) if path.is_relative_to(top)]
        differing += [path for path in parts if listed and path not in listed and pq.read_metadata(path).num_rows]
    if differing:
        names = format_list(sorted(os.path.relpath(path, top) for path in differing), 3)
        raise FileError(
            f"these parts are only in the folder, or only in the list of its _metadata: {names}.",
            hint="Remove any that an earlier write left, or remove _metadata to read the parts that there are.",
        )


@contextmanager
def _log_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise FileError(
            f"{path.name}, which says what parts count, cannot be read ({error}).", hint="Remove it to read every part."
        ) from None
