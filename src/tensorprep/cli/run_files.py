"""The files that tell other tools about a run: the depfile and the report."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from datetime import UTC, datetime

from tensorprep import __version__
from tensorprep.cli.process import describe
from tensorprep.engine.runtime import Runtime, Settings
from tensorprep.io.atomic import Publication
from tensorprep.model.errors import UsageError, about
from tensorprep.pipeline.batch.files import tidy_path
from tensorprep.pipeline.batch.results import RunResult, TaskResult

_REPORT_VERSION = 1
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
    """One rule, and an empty one for each prerequisite so that Make survives its removal."""
    outputs = [tidy_path(output) for output in result.outputs]
    made = {*outputs, *(os.path.dirname(output) or "." for output in outputs)}
    # A folder's time changes when a file is added, which is how Make learns of a new match.
    read = [pipeline, *result.searched, *(name for task in result.tasks for name in task.inputs)]
    needed = [name for name in dict.fromkeys(map(tidy_path, read)) if name not in made and os.path.exists(name)]
    targets = [target] if target else outputs
    if not targets:
        raise UsageError("the pipeline writes no file, so the depfile has no target. Add --depfile-target.")
    rule = " \\\n  ".join([f"{' '.join(map(_escaped, targets))}:", *map(_escaped, needed)])
    _write(path, "\n".join([rule, *(f"{_escaped(name)}:" for name in needed)]))
    if not target:
        _bring_forward(outputs, needed)


def write_report(path: str, pipeline: str, started: datetime, result: RunResult, error: Exception | None) -> None:
    """`error` is what stopped the run as a whole."""
    report = {
        "version": _REPORT_VERSION,
        "tensorprep": __version__,
        "pipeline": pipeline,
        "started": started.isoformat(timespec="seconds"),
        "seconds": round((datetime.now(UTC) - started).total_seconds(), 6),
        "ok": result.ok and error is None,
        "error": error and describe(error)[0],
        "tasks": [_task_report(task) for task in result.tasks],
    }
    _write(path, json.dumps(report, indent=2))


def _task_report(task: TaskResult) -> dict[str, object]:
    return {
        "name": task.name,
        "status": task.status,
        "reason": task.reason or None,
        "inputs": [{"path": path, "sha256": digest} for path, digest in task.inputs.items()],
        "outputs": [{"path": path, "sha256": digest} for path, digest in task.outputs.items()],
        "seconds": round(task.seconds, 6),
        "error": task.error and describe(task.error)[0],
    }


def _escaped(path: str) -> str:
    """The path as one word of a rule. Refuses one that Make would read as anything but a name."""
    if found := _UNESCAPABLE.search(path.removeprefix("./")):
        raise UsageError(
            f"a depfile cannot name {path!r}, as Make would interpret its {found[0]!r}. "
            "Rename the file, or leave out --depfile."
        )
    if _MAKE_DIRECTIVE.match(path):
        path = f"./{path}"
    return re.sub(r"[ #:]", r"\\\g<0>", path).replace("$", "$$")


def _bring_forward(outputs: list[str], needed: list[str]) -> None:
    """Make goes by times, and would ask again and again for a skipped output that is older than its input."""
    newest = max((os.stat(path).st_mtime_ns for path in needed), default=0)
    for path in outputs:
        with suppress(OSError):
            if os.stat(path).st_mtime_ns < newest:
                os.utime(path)


def _write(path: str, text: str) -> None:
    with (
        Runtime(Settings()).active(),
        about(path),
        Publication() as publication,
        open(publication.draft(path), "wb") as file,
    ):
        file.write(os.fsencode(text + "\n"))
