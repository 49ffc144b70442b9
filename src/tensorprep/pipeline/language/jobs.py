"""The top of a pipeline file: `vars`, `foreach` and `jobs`."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensorprep.io.address import refuse_url
from tensorprep.io.storage.paths import is_file
from tensorprep.io.storage.store import is_url
from tensorprep.io.storage.urls import hide_secrets
from tensorprep.model.errors import UsageError, suggest
from tensorprep.model.scalars import split_list
from tensorprep.pipeline.language.chain import parse_pipeline
from tensorprep.pipeline.language.nodes import Node, from_python
from tensorprep.pipeline.language.variables import NAME, Scope
from tensorprep.pipeline.steps import Pipeline

JOB_KEYS = ("vars", "device", "foreach", "input", "steps", "output")
SHARED_KEYS = ("vars", "device", "jobs")
Variables = Mapping[str, Node]
"""The variables of one item of a `foreach`."""


class Job(NamedTuple):
    name: str
    """Empty in a file without `jobs`."""
    body: Node
    foreach: Node | None
    declared: Mapping[str, Node]
    given: Mapping[str, Node]
    folder: str

    def pipeline(self, item: Variables) -> Pipeline:
        return parse_pipeline(self.expand(item), self.folder)

    def expand(self, item: Variables) -> Node:
        """Return the body with its variables filled in."""
        for name in item:
            if name in self.declared:
                self.declared[name].fail("vars", f"foreach sets '{name}' too. Give this variable another name.")
        return Scope(self.declared, {**self.given, **item}).expand(self.body)


def read_jobs(source: str | Mapping[str, Any], variables: Mapping[str, object]) -> list[Job]:
    """Return the jobs of a YAML file, whose folder is where paths start, or of the mapping that one would hold."""
    if isinstance(source, str):
        from tensorprep.pipeline.language.yaml_file import read_yaml

        if is_url(source):
            raise UsageError(
                f"{hide_secrets(source)} is a URL, and a pipeline's record is kept beside its file.",
                hint="Copy it to a local folder.",
            )
        refuse_url(source)
        return parse_jobs(read_yaml(source), "" if is_pipe(source) else os.path.dirname(source), variables)
    return parse_jobs(from_python(source), "", variables)


def is_pipe(path: str) -> bool:
    """Return whether the path is a pipe, or anything else that means nothing to another process or a later run."""
    if is_url(path):
        return False
    return path == "-" or path.startswith(("/dev/std", "/dev/fd/")) or (is_file(path) and not os.path.isfile(path))


def parse_jobs(root: Node, folder: str, variables: Mapping[str, object]) -> list[Job]:
    top = root.entries("", (*JOB_KEYS, "jobs"))
    if "jobs" in top:
        for key in top.keys() - SHARED_KEYS:
            top[key].fail("", f"'{key}' cannot stand beside 'jobs'. Move it into a job.")
        bodies = top["jobs"].entries("jobs")
        if not bodies:
            top["jobs"].fail("jobs", "there are none. Give each a name, and its input, steps and output below that.")
        jobs = [_parse_job(name, body, top, folder, variables) for name, body in bodies.items()]
    else:
        jobs = [_parse_job("", root, {}, folder, variables)]
    known = list(dict.fromkeys(name for job in jobs for name in job.declared))
    for name in sorted(variables.keys() - known):
        raise UsageError(
            f"there is no variable '{name}' to set.",
            hint=f"{suggest(name, known)} Under vars: {', '.join(known) or 'none'}.",
        )
    return jobs


def _parse_job(name: str, body: Node, top: Mapping[str, Node], folder: str, variables: Mapping[str, object]) -> Job:
    entries = dict(body.entries(name and f"job {name}", JOB_KEYS))
    declared = {**_parse_vars(top.get("vars")), **_parse_vars(entries.pop("vars", None))}
    given = {key: _parse_override(value, declared[key]) for key, value in variables.items() if key in declared}
    if "device" in top:
        entries.setdefault("device", top["device"])
    foreach = Scope(declared, given).expand(entries.pop("foreach")) if "foreach" in entries else None
    return Job(name, Node(entries, body.place), foreach, declared, given, folder)


def _parse_vars(listing: Node | None) -> dict[str, Node]:
    entries = listing.entries("vars") if listing else {}
    for name, node in entries.items():
        if not re.fullmatch(NAME, name):
            node.fail("vars", f"'{name}' cannot name a variable. Use letters, digits, _ and -.")
    return entries


def _parse_override(value: object, default: Node) -> Node:
    """Return a variable's given value. `--set seeds=1,2` gives a list where the default is a flat one."""
    flat_list = isinstance(default.value, list) and all(isinstance(item.value, str) for item in default.value)
    return from_python(split_list(value) if flat_list and isinstance(value, str) else value)
