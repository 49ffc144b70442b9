"""The files in which `run` describes itself: the depfile and the report."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from datetime import UTC, datetime

from tensorprep import __version__
from tensorprep.cli.process import describe_error
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.io.storage.atomic import AtomicWrite
from tensorprep.io.storage.paths import exists
from tensorprep.io.storage.store import is_url
from tensorprep.model.errors import UsageError, error_context
from tensorprep.pipeline.tasks.file_sets import normalize_path
from tensorprep.pipeline.tasks.record import list_members
from tensorprep.pipeline.tasks.results import RunResult, TaskResult

_REPORT_VERSION = 1
_ALWAYS = ".tensorprep/always"
_UNESCAPABLE = re.compile(
    r"""
    [\x00-\x1f\x7f=%;|*?\[\\]   # assignments, patterns, recipes and globs: Make and Ninja share no escape for them
    | ^~                        # a home folder
    | [)&:\ ]\Z                 # an archive's member, grouped targets, or part of the separator
    | ^\.[A-Z_]+\Z              # a special target
    """,
    re.VERBOSE,
)
_MAKE_DIRECTIVE = re.compile(
    r"(-?include|sinclude|-?load|(un)?define|endef|(un)?export|override|private|vpath|ifn?(def|eq)|else|endif)( |\Z)"
)


def write_depfile(path: str, target: str | None, pipeline: str, result: RunResult) -> None:
    """Write one rule, and an empty one for each prerequisite so that Make survives its removal."""
    outputs = [normalize_path(output) for output in result.outputs if not is_url(output)]
    made = {*outputs, *(os.path.dirname(output) or "." for output in outputs)}
    inputs = [name for task in result.tasks for name in task.inputs]
    members = [name for folder in dict.fromkeys(inputs) if not is_url(folder) for name in list_members(folder)]
    # A folder's time changes when a file is added, which is how Make learns of a new match.
    read = [pipeline, *result.searched, *inputs, *(name for name in members if not _UNESCAPABLE.search(name))]
    needed = [
        name
        for name in dict.fromkeys(map(normalize_path, read))
        if name not in made and not is_url(name) and exists(name)
    ]
    # Make cannot watch a URL, or a partition such as year=2024. A file that never exists leaves the decision to us.
    is_unwatched = any(map(is_url, [*read, *result.outputs])) or any(map(_UNESCAPABLE.search, members))
    prerequisites = [*needed, _ALWAYS] if is_unwatched else needed
    targets = [target] if target else outputs
    if not targets:
        raise UsageError(
            "the pipeline writes no local file, so the depfile has no target.", hint="Add --depfile-target."
        )
    rule = " \\\n  ".join([f"{' '.join(map(_escape_for_make, targets))}:", *map(_escape_for_make, prerequisites)])
    _write_text(path, "\n".join([rule, *(f"{_escape_for_make(name)}:" for name in prerequisites)]))
    if not target:
        _touch_older_outputs(outputs, needed)


def write_report(path: str, pipeline: str, started: datetime, result: RunResult, error: Exception | None) -> None:
    """Write the run as JSON. `error` is what stopped it as a whole."""
    report = {
        "version": _REPORT_VERSION,
        "tensorprep": __version__,
        "pipeline": pipeline,
        "started": started.isoformat(timespec="seconds"),
        "seconds": round((datetime.now(UTC) - started).total_seconds(), 6),
        "ok": result.ok and error is None,
        "error": error and describe_error(error)[0],
        "tasks": [_task_report(task) for task in result.tasks],
    }
    _write_text(path, json.dumps(report, indent=2))


def _task_report(task: TaskResult) -> dict[str, object]:
    return {
        "name": task.name,
        "status": task.status,
        "reason": task.reason or None,
        "inputs": [{"path": path, "sha256": digest} for path, digest in task.inputs.items()],
        "outputs": [{"path": path, "sha256": digest} for path, digest in task.outputs.items()],
        "seconds": round(task.seconds, 6),
        "error": task.error and describe_error(task.error)[0],
    }


def _escape_for_make(path: str) -> str:
    """Return the path as one word of a rule. Refuse one that Make would read as anything but a name."""
    if found := _UNESCAPABLE.search(path.removeprefix("./")):
        raise UsageError(
            f"a depfile cannot name {path!r}, as Make would interpret its {found[0]!r}.",
            hint="Rename the file, or leave out --depfile.",
        )
    if _MAKE_DIRECTIVE.match(path):
        path = f"./{path}"
    return re.sub(r"[ #:]", r"\\\g<0>", path).replace("$", "$$")


def _touch_older_outputs(outputs: list[str], needed: list[str]) -> None:
    """Give a new time to skipped outputs that are older than an input, or Make would keep asking for them."""
    newest = max((os.stat(path).st_mtime_ns for path in needed), default=0)
    for path in outputs:
        with suppress(OSError):
            if os.stat(path).st_mtime_ns < newest:
                os.utime(path)


def _write_text(path: str, text: str) -> None:
    with (
        Runtime(Settings()).active(),
        error_context(path),
        AtomicWrite() as atomic,
        open(atomic.temporary_file(path), "wb") as file,
    ):
        file.write(os.fsencode(text + "\n"))
