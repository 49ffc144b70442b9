"""One pipeline of a run, with the files that it reads and writes."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tensorprep.io.address import Address, parse_address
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
        task.writes = [task._locate(address) for address in task._output_addresses()]
        return task

    def find_reads(self, exists: Callable[[str], bool]) -> None:
        self.reads = [self._locate(address, fields=False) for address in dict.fromkeys(self._input_addresses(exists))]

    def path(self, name: str) -> str:
        return resolve_name(name, self.job.folder)

    @property
    def inputs(self) -> list[str]:
        """The files that it only reads. One that it also writes is an output, up to date while as the task left it."""
        written = {files.head for _, files in self.writes if not files.middle}
        return [name for name, read in self.reads if read.head not in written]

    @property
    def rewrites(self) -> list[str]:
        """The files whose arrays it replaces with what it made of them."""
        # A part that is named by a value is never allowed to replace an input.
        written = [files for name, files in self.writes if not patterns.has_open_names(name)]
        return [
            name
            for name, read in self.reads
            if any(files.includes(read.head) and files.keys_overlap(read) for files in written)
        ]

    @property
    def uses_pipes(self) -> bool:
        return any(is_pipe(self.path(name)) for name, _ in [*self.reads, *self.writes])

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
        entries = self.body.entries("")
        steps: dict[str, object] = {name: _to_json(entries[name]) for name in ("input", "output") if name in entries}
        for number, step in enumerate(entries.get("steps", Node(None)).items(), 1):
            op, given = split_step(step, number)
            steps[f"step {number} ({op})"] = _to_json(given, ordered=op == "load")
        return {name: hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16] for name, value in steps.items()}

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

    def _output_addresses(self) -> Iterator[Address]:
        for step, part_names in self.saves():
            with error_context(step.label, is_step=True):
                texts = [step.pattern]
                for named in sorted(patterns.fields(step.pattern) & part_names.keys()):
                    texts = [self._fill_name(text, named, name) for text in texts for name in part_names[named]]
                yield from (parse_address(text, self.job.folder) for text in texts)

    def _fill_name(self, pattern: str, field: str, name: str) -> str:
        text = patterns.fill_field(pattern, field, name)
        patterns.require_literal(name, text, self.job.folder, is_output=True)
        return text

    def _input_addresses(self, exists: Callable[[str], bool]) -> Iterator[Address]:
        for step in self.pipeline.steps:
            with error_context(step.label, is_step=True):
                yield from step_inputs(step, self.job.folder, exists)


def relative_name(path: str, folder: str) -> str:
    """Return the name in the YAML of a path that starts at `folder`."""
    return path.removeprefix(os.path.join(folder, ""))


def resolve_name(name: str, folder: str) -> str:
    return name if name == "-" else os.path.join(folder, name)


def _to_json(node: Node, *, ordered: bool = True) -> object:
    if isinstance(node.value, dict):
        keys = node.value if ordered else sorted(node.value)
        return {key: _to_json(node.value[key]) for key in keys}
    if isinstance(node.value, list):
        return [_to_json(item) for item in node.value]
    return node.value
