"""One pipeline of a run, with the files that it reads and writes."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from tensorprep.io.address import Address, parse_address
from tensorprep.io.storage.paths import join
from tensorprep.io.storage.store import is_url
from tensorprep.io.storage.urls import hide_secrets
from tensorprep.model.errors import error_context
from tensorprep.pipeline import patterns
from tensorprep.pipeline.builder import step_inputs
from tensorprep.pipeline.language.chain import parse_pipeline, split_step
from tensorprep.pipeline.language.jobs import Job, Variables, is_pipe
from tensorprep.pipeline.language.nodes import Node
from tensorprep.pipeline.steps import Apply, Pipeline, Save
from tensorprep.pipeline.tasks.file_sets import FileSet, from_pattern


@dataclass(eq=False)
class Task:
    """Files go by their names in the YAML, so that a record outlives a move of the whole folder."""

    name: str
    job: Job
    body: Node
    pipeline: Pipeline
    reads: list[tuple[str, FileSet]] = field(default_factory=list)
    writes: list[tuple[str, FileSet]] = field(default_factory=list)
    writes_by_step: list[list[tuple[str, FileSet]]] = field(default_factory=list)
    rewrites: list[Address] = field(default_factory=list)
    """The outputs that replace what it has read, each by the name under which it reads the file."""
    needs: list[Task] = field(default_factory=list)
    """Those that write what it reads."""
    follows: list[Task] = field(default_factory=list)
    """Those that update other keys of its outputs, and go first so that the keys' order is fixed."""
    is_placeholder: bool = False
    """Whether it stands for a whole `foreach` over files whose names are not known until others have run."""
    globs: list[str] = field(default_factory=list)
    """Those among its inputs. Once their matches are known, these take their place in `pipeline`."""
    awaits_matches: bool = False
    """Whether it is a placeholder only because its globs may match numbered parts that are yet to be written."""

    @classmethod
    def from_job(cls, job: Job, variables: Variables, label: str) -> Task:
        """Return the task of a job, or of the `foreach` item with these variables and this label."""
        body = job.expand(variables)
        name = f"{job.name}[{label}]" if job.name and label else job.name or label
        task = cls(name, job, body, parse_pipeline(body, job.folder))
        task.writes_by_step = list(task._find_writes())
        task.writes = [write for writes in task.writes_by_step for write in writes]
        return task

    def find_reads(self, exists: Callable[[str], bool]) -> None:
        """Fill in `reads` and `rewrites`. To read back what an earlier step has saved is no change in place."""
        reads: dict[tuple[str, FileSet], None] = {}
        originals: list[tuple[str, FileSet]] = []
        saved: list[FileSet] = []
        writes_by_step = iter(self.writes_by_step)
        for step in self.pipeline.steps:
            if isinstance(step, Save):
                saved += [files for _, files in next(writes_by_step)]
            with error_context(step.label, is_step=True):
                found = [self._locate(each, fields=False) for each in step_inputs(step, self.job.folder, exists)]
            reads |= dict.fromkeys(found)
            originals += [(name, read) for name, read in found if not any(_covers(files, read) for files in saved)]
        self.reads = list(reads)
        # A part that is named by a value is never allowed to replace an input.
        written = [files for name, files in self.writes if name != "-" and not patterns.has_open_names(name)]
        self.rewrites = list(
            dict.fromkeys(
                Address(name, files.key)
                for name, read in originals
                for files in written
                if files.includes(read.head) and files.keys_overlap(read)
            )
        )

    def path(self, name: str) -> str:
        return resolve_name(name, self.job.folder)

    @property
    def inputs(self) -> list[str]:
        """The files that it only reads. One that it also writes is an output, up to date while as the task left it."""
        written = {files.head for _, files in self.writes if not files.middle}
        return [name for name, read in self.reads if read.head not in written]

    @property
    def uses_pipes(self) -> bool:
        return any(is_pipe(self.path(name)) for name, _ in [*self.reads, *self.writes])

    @property
    def writes_only_objects(self) -> bool:
        return all(is_url(name) for name, _ in self.writes)

    @property
    def updated_files(self) -> dict[str, str]:
        """The names, by real path, of the files in which it replaces only some keys."""
        return {files.head: name for name, files in self.writes if files.key is not None and not files.middle}

    @property
    def key(self) -> str:
        """Its key in the record: its outputs, which tell it from every other task whatever the variables."""
        outputs = [str(Address(name, files.key)) for name, files in self.writes]
        return " ".join(outputs or [self.name, *self.inputs])

    @property
    def lock_name(self) -> str:
        """The same for all tasks that write the same files, under whatever keys."""
        return " ".join(dict.fromkeys(name for name, _ in self.writes)) or self.key

    def fingerprint(self) -> dict[str, str]:
        """Return a digest of each step. Layout, comments, the order of options and the device make no difference."""
        entries, to_json = self.body.entries(""), partial(_to_json, clean=self._without_secrets)
        steps: dict[str, object] = {name: to_json(entries[name]) for name in ("input", "output") if name in entries}
        for number, step in enumerate(entries.get("steps", Node(None)).items(), 1):
            op, given = split_step(step, number)
            steps[f"step {number} ({op})"] = to_json(given, ordered=op == "load")
        return {name: digest(value) for name, value in steps.items()}

    def _without_secrets(self, text: str) -> str:
        """A signature expires, so it is no part of a step. A URL that is no file of the task is data, and stays."""
        if "://" not in text or not (match := re.fullmatch(r"([^=:]*=)?(\w+://.*)", text)):  # as in NAME=ADDRESS
            return text
        address = hide_secrets(match[2])
        names = [*(name for name, _ in self.reads), *self.globs, *(save.pattern for save, _ in self.saves())]
        is_file = any(address == name or address.startswith(f"{name}:") for name in names)
        return f"{match[1] or ''}{address}" if is_file else text

    def naming_variables(self) -> dict[str, str]:
        """Return the `vars` whose values are in the names of its files and keys."""
        names = [str(Address(name, files.key)) for name, files in [*self.reads, *self.writes]]
        return {key: value for key, value in text_variables(self.job).items() if any(value in name for name in names)}

    def _locate(self, address: Address, *, fields: bool = True) -> tuple[str, FileSet]:
        name = relative_name(address.path, self.job.folder)
        if name == "-":
            return name, FileSet("-")
        return name, from_pattern(self.job.folder, name, address.key, fields=fields)

    def saves(self) -> Iterator[tuple[Save, dict[str, tuple[str, ...]]]]:
        """Yield each step that writes, with the names that fields such as `{split}` take there."""
        part_names: dict[str, tuple[str, ...]] = {}
        for step in self.pipeline.steps:
            if isinstance(step, Apply) and step.op.parts_are_named:
                with error_context(step.label, is_step=True):
                    if names := step.op(step.params).part_names:
                        part_names = {**part_names, step.op.output_fields[0]: names}
            elif isinstance(step, Save):
                yield step, part_names

    def _find_writes(self) -> Iterator[list[tuple[str, FileSet]]]:
        for step, part_names in self.saves():
            with error_context(step.label, is_step=True):
                texts = [step.pattern]
                for named in sorted(patterns.fields(step.pattern) & part_names.keys()):
                    texts = [self._fill_name(text, named, name) for text in texts for name in part_names[named]]
                writes = [self._locate(parse_address(text, self.job.folder)) for text in texts]
            yield writes

    def _fill_name(self, pattern: str, field: str, name: str) -> str:
        text = patterns.fill_field(pattern, field, name)
        patterns.require_literal(name, text, self.job.folder, is_output=True)
        return text


def _covers(written: FileSet, read: FileSet) -> bool:
    """Return whether all that is read has just been written."""
    is_whole = written.key is None or (read.key is not None and read.key.count("/") >= written.key.count("/"))
    return is_whole and written.includes(read.head) and written.keys_overlap(read)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def digest_job(job: Job) -> str:
    """Return a digest of the job's name and of its files, as they are written before any variable is filled in."""
    entries = job.body.entries("")
    ends = [_to_json(entries[name]) for name in ("input", "output") if name in entries]
    return digest([job.name, ends, "output" in entries or _to_json(job.body)])


def text_variables(job: Job) -> dict[str, str]:
    """Return the values of the job's `vars`, except lists and mappings."""
    texts = {name: node.value for name, node in {**job.declared, **job.given}.items() if isinstance(node.value, str)}
    return {name: text if "${" in text else hide_secrets(text) for name, text in texts.items()}


def relative_name(path: str, folder: str) -> str:
    """Return the name in the YAML of a path that starts at `folder`."""
    return path.removeprefix(os.path.join(folder, ""))


def resolve_name(name: str, folder: str) -> str:
    return name if name == "-" else join(folder, name)


def _without_login_or_query(text: str) -> str:
    """Unlike `hide_secrets`, this suits a text whose variables are not filled in."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", text) if is_url(text) else text


def _to_json(node: Node, *, ordered: bool = True, clean: Callable[[str], str] = _without_login_or_query) -> object:
    if isinstance(node.value, dict):
        keys = node.value if ordered else sorted(node.value)
        return {key: _to_json(node.value[key], clean=clean) for key in keys}
    if isinstance(node.value, list):
        return [_to_json(item, clean=clean) for item in node.value]
    return node.value and clean(node.value)
