"""Turns `input`, `steps` and `output` into a pipeline."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from tensorprep.backend.devices import parse_device
from tensorprep.io.registry import COMPRESSION_LEVELS, WriteOptions, output_format
from tensorprep.io.storage.urls import hide_secrets
from tensorprep.model.errors import UsageError, error_context, suggest
from tensorprep.model.scalars import parse_size
from tensorprep.ops import registry
from tensorprep.ops.base.kinds import NAME, STRING, Kind, choice
from tensorprep.ops.base.op import Op
from tensorprep.pipeline.language.nodes import Node
from tensorprep.pipeline.steps import Apply, Load, Pipeline, Save, Step, with_saved_fit

OUTPUT_KEYS: Mapping[str, Kind] = {
    "path": STRING,
    "format": Kind("NAME", lambda name: output_format("", name).name),
    "compress": choice(*COMPRESSION_LEVELS),
    "index-dtype": choice("int32", "int64"),
    "shard-size": Kind("SIZE", parse_size),
}
MAX_OPS = 500
"""Each op adds to the depth of the stack, which is finite."""
_NO_OPTIONS = (None, "null", "~")


def parse_pipeline(body: Node, folder: str) -> Pipeline:
    """Return the pipeline of a job's `body`, whose variables are filled in."""
    entries, nothing = body.entries(""), Node(None, body.place)
    steps: list[Step] = list(_parse_loads(entries["input"], "input")) if "input" in entries else []
    listing = entries.get("steps", nothing)
    if not isinstance(listing.value, list | None):
        listing.fail("steps", f"expected a list, found {listing.description}. Begin each step with '- '.")
    for number, node in enumerate(listing.items(), 1):
        steps += _parse_step(node, number)
    if (ops := sum(isinstance(step, Apply) for step in steps)) > MAX_OPS:
        listing.fail("steps", f"a chain of {ops:,} ops is too long; the limit is {MAX_OPS}. Divide it into jobs.")
    if "output" in entries:
        steps += _parse_saves(entries["output"], "output")
    if steps and isinstance(steps[0], Apply):
        steps[:1] = _load_first_operand(steps[0])
    if not steps or isinstance(steps[0], Save) or (isinstance(steps[0], Apply) and steps[0].op.takes_input):
        body.fail("", "there is nothing to work on. Add 'input: FILE'.")
    if isinstance(steps[-1], Load) or (isinstance(steps[-1], Apply) and steps[-1].op.needs_output):
        body.fail("", "the result of the last step goes nowhere. Add 'output: FILE'.")
    return Pipeline(tuple(steps), folder, _parse_device(entries["device"]) if "device" in entries else None)


def _load_first_operand(step: Apply) -> list[Step]:
    """Return the steps for an op that has no input before it. If it lists inputs, the first of them is loaded."""
    name = step.op.more_inputs
    if name is None or not step.op.takes_input or not step.params.get(name):
        return [step]
    first, *others = step.params[name]
    return [
        Load(hide_secrets(first.text), None, step.label),
        step._replace(params={**step.params, name: tuple(others)}),
    ]


def _parse_device(node: Node) -> str:
    with node.error_context("device"):
        return parse_device(node.text("device"))


def split_step(node: Node, number: int) -> tuple[str, Node]:
    """Return the name of a step's op, and what follows it."""
    if isinstance(node.value, str):
        return node.value, Node(None, node.place)
    entries = node.entries(f"step {number}")
    if len(entries) != 1:
        hint = "Indent an op's options further than its name, and begin each step with '- '."
        node.fail(f"step {number}", f"a step names one op, not {', '.join(entries) or 'none'}.", hint)
    return next(iter(entries.items()))


def _parse_step(node: Node, number: int) -> list[Step]:
    name, given = split_step(node, number)
    subject = f"step {number} ({name[:60]})"
    if name == "load":
        return list(_parse_loads(given, subject))
    if name == "save":
        return list(_parse_saves(given, subject))
    with given.error_context(f"step {number}"):
        op = _find_op(name)
    return with_saved_fit(Apply(op, _parse_params(op, given, subject), given.label(subject)))


@cache
def _find_op(name: str) -> type[Op]:
    try:
        return registry.find_op(name)
    except UsageError:
        names = [*registry.op_names(), "load", "save"]
        if name in names:
            raise
        hint = "Put a space after the colon." if ":" in name else suggest(name, names)
        raise UsageError(f"there is no op '{name[:60]}'.", hint or "'tensorprep --help' lists the ops.") from None


def _parse_params(op: type[Op], given: Node, subject: str) -> dict[str, Any]:
    declared = op.params()
    if isinstance(given.value, dict):
        options = _resolve_aliases(op, given, subject)
    elif given.value in _NO_OPTIONS:
        options = {}
    else:
        options = {name: given for name, param in declared.items() if param.main}
        if not options:
            given.fail(
                subject, f"say which option {given.description} is for, as {{NAME: VALUE}}: {', '.join(declared)}."
            )
    values = {}
    for name, node in options.items():
        parse: Callable[[Any], Any] = declared[name].parse
        if declared[name].kind.takes_mapping and isinstance(node.value, dict):
            parse = declared[name].parse_mapping
            texts: Any = {key: item.texts(f"{subject}: {name}") for key, item in node.value.items()}
        else:
            texts = node.texts(f"{subject}: {name}")
        with node.error_context(subject), error_context(name):
            values[name] = parse(texts)
    with given.error_context(subject):
        op.require(values)
    return values


def _resolve_aliases(op: type[Op], given: Node, subject: str) -> dict[str, Node]:
    """Return a step's options, each under its parameter's own name."""
    declared, options = op.params(), given.entries(subject)
    for name, param in declared.items():
        if param.alias in options:
            if name in options:
                given.fail(subject, f"'{param.alias}' is another name for '{name}'. Give only one of them.")
            options = {name if key == param.alias else key: node for key, node in options.items()}
    return Node(options, given.place).entries(subject, declared, "option")


def _parse_loads(given: Node, subject: str) -> Iterator[Load]:
    for item in given.items() or [given]:
        if not (isinstance(item.value, dict) and item.value):
            yield Load(hide_secrets(item.text(subject)), None, item.label(subject))
            continue
        for name, node in item.value.items():
            with node.error_context(subject):
                yield Load(hide_secrets(node.text(subject)), NAME.parse(name), node.label(subject))


def _parse_saves(given: Node, subject: str) -> Iterator[Save]:
    for item in given.items() or [given]:
        values = {}
        entries = item.entries(subject, OUTPUT_KEYS) if isinstance(item.value, dict) else {"path": item}
        for name, node in entries.items():
            with node.error_context(subject):
                values[name] = OUTPUT_KEYS[name].parse(node.text(subject))
        if "path" not in values:
            item.fail(subject, "'path' is missing.")
        index_dtype = np.dtype(values["index-dtype"]) if "index-dtype" in values else None
        options = WriteOptions(values.get("format"), values.get("compress"), index_dtype, values.get("shard-size"))
        yield Save(hide_secrets(values["path"]), options, item.label(subject))
