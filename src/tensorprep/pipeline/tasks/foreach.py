"""Turns a job into its tasks: one, or one for each item of its `foreach`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tensorprep.io.registry import extensions
from tensorprep.io.storage.paths import can_list, is_file, join, real_path
from tensorprep.io.storage.store import is_url
from tensorprep.io.storage.urls import hide_secrets
from tensorprep.io.storage.wildcards import find_paths, is_glob
from tensorprep.model.errors import UsageError, error_context
from tensorprep.ops.base.kinds import Operand
from tensorprep.pipeline import patterns
from tensorprep.pipeline.globs import Finder
from tensorprep.pipeline.language.jobs import Job
from tensorprep.pipeline.language.nodes import Node
from tensorprep.pipeline.operands import operand_addresses
from tensorprep.pipeline.steps import Apply, Load, Save
from tensorprep.pipeline.tasks.file_sets import (
    FileIndex,
    FileSet,
    from_glob,
    from_pattern,
    normalize_path,
)
from tensorprep.pipeline.tasks.task import Task

_ANY_NUMBER = "0" * 12
"""`${i}` in a placeholder: ops read it as a number, and in a file's name it is known for a wildcard."""
_COMPRESSION_ENDINGS = (".gz", ".bz2", ".xz", ".zst", ".zip")
_STAYS_ENCODED = r"(?i)%(?=[01][0-9a-f]|7f|2[35f]|3f|5c)"
"""Control characters and `# % / ? \\`, so that a stem is one name, in a path and in another URL."""


class ForeachItem(NamedTuple):
    node: Node
    glob: str | None = None
    """The glob that found it, if one did."""


def find_globs(job: Job) -> list[Node]:
    """Return the globs of a `foreach`. A lone text is one even without a wildcard; in a list it is just a value."""
    items = job.foreach.items() if job.foreach else []
    return [item for item in items if isinstance(item.value, str) and (item is job.foreach or is_glob(item.value))]


def find_items(job: Job, find: Finder) -> list[ForeachItem]:
    """Return the items of a `foreach`."""
    assert job.foreach
    found, searched = [], find_globs(job)
    for item in job.foreach.items():
        if searched and item in searched:
            text = item.text("foreach")
            with item.error_context("foreach"):
                names = find(text)
            found += [ForeachItem(Node(name, item.place), text) for name in names]
        else:
            found.append(ForeachItem(item))
    return found


def make_tasks(job: Job, items: Sequence[ForeachItem]) -> list[Task]:
    """Return a task for each item.

    Matches that another item writes are left out, or `*.npz` would find more on each run.
    """
    items = _without_numbered_outputs(job, items)
    tasks = [_make_task(job, each.node, str(number)) for number, each in enumerate(items)]
    outputs: FileIndex[Task] = FileIndex()
    for each, task in zip(items, tasks, strict=True):
        if isinstance(path := each.node.value, str) and (each.glob or is_url(path) or is_file(task.path(path))):
            _require_literal_names(task, hide_secrets(path))
        for _, files in task.writes:
            outputs.add(files, task)
    searched = [from_glob(job.folder, node.text("")) for node in find_globs(job)]
    if not any(next(outputs.overlapping(files), None) for files in searched):
        return tasks
    kept = [
        each
        for each, task in zip(items, tasks, strict=True)
        if each.glob is None
        or all(writer is task for _, writer in outputs.overlapping(FileSet(real_path(task.path(each.node.text(""))))))
    ]
    return [_make_task(job, each.node, str(number)) for number, each in enumerate(kept)]


def _require_literal_names(task: Task, path: str) -> None:
    """Refuse a file whose name, put into the task's addresses, would be read as more than a name."""
    folder = task.job.folder
    for step in task.pipeline.steps:
        with error_context(step.label, is_step=True):
            if isinstance(step, Load):
                texts = [step.address]
            elif isinstance(step, Save):
                texts = [step.pattern]
            else:
                texts = _operand_texts(step)
                files = [address.path for address in operand_addresses(step, folder, is_file)]
                if path in texts and task.path(path) not in files and not is_url(path):
                    raise UsageError(f"the name '{path}' would not be read as a file here.", hint="Write ./${path}.")
            for text in texts:
                for name in (path, _stem(path)):
                    patterns.require_literal(name, text, folder, is_output=isinstance(step, Save))


def _operand_texts(step: Apply) -> list[str]:
    values: list[object] = []
    for name, value in step.params.items():
        values += value if step.op.params()[name].repeated else [value]
    return [value.text for value in values if isinstance(value, Operand) and value.items is None]


def _without_numbered_outputs(job: Job, items: Sequence[ForeachItem]) -> list[ForeachItem]:
    """Drop the matches that fit an output with `${i}`. Each would shift the later numbers, so the pattern decides."""
    names = [name for each in items[:1] for name, _ in _make_task(job, each.node, _ANY_NUMBER).writes]
    numbered = [name.replace(_ANY_NUMBER, "{i}") for name in names if _ANY_NUMBER in name]
    families = [from_pattern(job.folder, name, None, fields=True) for name in numbered]

    def is_output(each: ForeachItem) -> bool:
        return any(files.includes(real_path(join(job.folder, each.node.text("")))) for files in families)

    return [each for each in items if each.glob is None or not is_output(each)]


def searched_folders(job: Job, input_globs: Iterable[str]) -> list[str]:
    """Return the folders in which a new file could be a new match, of the job's `foreach` or of its inputs."""
    found: list[str] = []
    for pattern in {*input_globs, *(node.text("") for node in find_globs(job))}:
        folder = os.path.dirname(os.path.expanduser(hide_secrets(pattern)))
        while is_glob(folder):
            found += [] if is_url(folder) else find_paths(os.path.join(folder, ""), job.folder)
            folder = os.path.dirname(folder)
        found.append(folder)
    return sorted(normalize_path(join(job.folder, name)) for name in found)


def make_placeholder(job: Job) -> Task:
    """Return one task with the files of all the job's future tasks, and wildcards where their names will differ."""
    assert job.foreach
    samples = [_make_task(job, item, _ANY_NUMBER) for item in job.foreach.items()]
    for sample in samples:
        sample.find_reads(is_file)
    reads = [*(name for sample in samples for name, _ in sample.reads), *(node.text("") for node in find_globs(job))]
    writes = ["*".join(patterns.split_pattern(name)[0]) for sample in samples for name, _ in sample.writes]
    task = samples[0]
    task.name, task.is_placeholder = job.name, True
    task.reads = [(name, from_glob(job.folder, name.replace(_ANY_NUMBER, "*"))) for name in reads]
    task.writes = [(name, from_glob(job.folder, name.replace(_ANY_NUMBER, "*"))) for name in writes]
    return task


def _make_task(job: Job, item: Node, number: str) -> Task:
    if isinstance(item.value, dict):
        texts = {name: node.value for name, node in item.value.items() if isinstance(node.value, str)}
        label = ",".join(f"{name}={hide_secrets(text)}" for name, text in texts.items())
        return Task.from_job(job, {"i": Node(number), **item.value}, label or number)
    text = item.text("foreach")
    return Task.from_job(
        job, {"path": item, "item": item, "stem": Node(_stem(text)), "i": Node(number)}, hide_secrets(text)
    )


def _stem(path: str) -> str:
    path = hide_secrets(path)
    stem = _literal_stem(path)
    if can_list(path):
        return stem
    from urllib.parse import unquote

    decoded = unquote(re.sub(_STAYS_ENCODED, "%25", stem))
    return decoded if decoded.strip(".") and "\N{REPLACEMENT CHARACTER}" not in decoded else stem


def _literal_stem(path: str) -> str:
    name = os.path.basename(path.rstrip("/"))
    if path.endswith("/") and not name.lower().endswith(tuple(extensions())):
        return name
    stem, ending = os.path.splitext(name)
    if ending in _COMPRESSION_ENDINGS:
        return os.path.splitext(stem)[0]
    return stem
