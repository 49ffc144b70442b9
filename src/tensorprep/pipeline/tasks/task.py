"""One pipeline of a run, with the files that it reads and writes."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tensorprep.io.address import Address, parse_address
from tensorprep.ops.split import Split
from tensorprep.pipeline import patterns
from tensorprep.pipeline.language.chain import chain
from tensorprep.pipeline.language.jobs import Item, Job, is_pipe
from tensorprep.pipeline.language.nodes import Node
from tensorprep.pipeline.steps import Apply, Pipeline, Save
from tensorprep.pipeline.tasks.files import Files, of_pattern
from tensorprep.pipeline.walk import step_inputs


@dataclass(eq=False)
class Task:
    """Files go by their names in the YAML, so that a record outlives a move of the whole folder."""

    name: str
    job: Job
    body: Node
    pipeline: Pipeline
    reads: list[tuple[str, Files]] = field(default_factory=list)
    writes: list[tuple[str, Files]] = field(default_factory=list)
    needs: list[Task] = field(default_factory=list)
    """Those that write what it reads."""
    follows: list[Task] = field(default_factory=list)
    """Those that update other keys of its outputs, and go first so that the keys' order is fixed."""
    stands_in: bool = False
    """For a whole `foreach` over files whose names are not known until others have run."""

    @classmethod
    def of(cls, job: Job, item: Item, label: str) -> Task:
        body = job.filled(item)
        task = cls(
            f"{job.name}[{label}]" if job.name and label else job.name or label, job, body, chain(body, job.folder)
        )
        task.writes = [task._located(address) for address in task._outputs()]
        return task

    def find_reads(self, exists: Callable[[str], bool]) -> None:
        self.reads = [self._located(address, fields=False) for address in dict.fromkeys(self._inputs(exists))]

    def path(self, name: str) -> str:
        return path_of(name, self.job.folder)

    @property
    def inputs(self) -> list[str]:
        """A file that it also writes counts as an output: it is up to date if it is as the task left it."""
        written = {files.head for _, files in self.writes if not files.middle}
        return [name for name, read in self.reads if read.head not in written]

    @property
    def rewrites(self) -> list[str]:
        """The files whose arrays it replaces with what it made of them."""
        return [
            name
            for name, read in self.reads
            if any(files.includes(read.head) and files.shares_keys(read) for _, files in self.writes)
        ]

    @property
    def uses_pipes(self) -> bool:
        return any(is_pipe(self.path(name)) for name, _ in [*self.reads, *self.writes])

    @property
    def key(self) -> str:
        """What tells it from every other task of its file, whatever the variables: its outputs."""
        return " ".join(str(Address(name, files.key)) for name, files in self.writes) or " ".join(
            [self.name, *self.inputs]
        )

    def fingerprint(self) -> dict[str, str]:
        """A digest for each step. Layout, comments, the order of options and the device make no difference."""
        entries = self.body.entries("")
        described: dict[str, object] = {name: _plain(entries[name]) for name in ("input", "output") if name in entries}
        for number, step in enumerate(entries["steps"].items() if "steps" in entries else (), 1):
            ((op, given),) = [(step.value, Node(None))] if isinstance(step.value, str) else step.entries("").items()
            described[f"step {number} ({op})"] = _plain(given, ordered=op == "load")
        return {name: hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16] for name, value in described.items()}

    def _located(self, address: Address, *, fields: bool = True) -> tuple[str, Files]:
        name = name_of(address.path, self.job.folder)
        if name == "-":
            return name, Files("-")
        return name, of_pattern(self.job.folder, name, address.key, fields=fields)

    def saves(self) -> Iterator[tuple[Save, tuple[str, ...]]]:
        """Each step that writes, with the names that `{split}` takes there."""
        split_names: tuple[str, ...] = ()
        for step in self.pipeline.steps:
            if isinstance(step, Apply) and step.op is Split:
                with Node(None, step.label).error_context(""):
                    split_names = Split(step.params).part_names
            elif isinstance(step, Save):
                yield step, split_names

    def _outputs(self) -> Iterator[Address]:
        for step, split_names in self.saves():
            with Node(None, step.label).error_context(""):
                if "split" not in patterns.fields(step.pattern) or not split_names:
                    yield parse_address(step.pattern, self.job.folder)
                    continue
                for name in split_names:
                    text = patterns.fill_field(step.pattern, "split", name)
                    patterns.require_literal(name, text, self.job.folder, is_output=True)
                    yield parse_address(text, self.job.folder)

    def _inputs(self, exists: Callable[[str], bool]) -> Iterator[Address]:
        for step in self.pipeline.steps:
            with Node(None, step.label).error_context(""):
                yield from step_inputs(step, self.job.folder, exists)


def name_of(path: str, folder: str) -> str:
    return path.removeprefix(os.path.join(folder, ""))


def path_of(name: str, folder: str) -> str:
    return name if name == "-" else os.path.join(folder, name)


def _plain(node: Node, *, ordered: bool = True) -> object:
    if isinstance(node.value, dict):
        return {key: _plain(node.value[key]) for key in (node.value if ordered else sorted(node.value))}
    return [_plain(item) for item in node.value] if isinstance(node.value, list) else node.value
