"""An op's command, derived from its declaration."""

from __future__ import annotations

from typing import Any

import click

from tensorprep.cli.base import Command, Location, Text
from tensorprep.cli.options import output_options, setting_options, take_settings, take_write_options
from tensorprep.model.errors import UsageError
from tensorprep.ops.base.kinds import FLAG, OPERAND_KINDS
from tensorprep.ops.base.op import REQUIRED, Op, Param
from tensorprep.pipeline.runner import run_pipeline
from tensorprep.pipeline.steps import Apply, Load, Pipeline, Save, Step, with_saved_fit

_PREFIX = "op_"
"""Keeps an op's parameters apart from the shared ones."""


def op_command(op: type[Op]) -> Command:
    def run(**values: Any) -> None:
        given = {name: _as_text(values[_identifier(name)]) for name in op.params()}
        steps: list[Step] = [Load(values["input"])] if op.takes_input else []
        steps += with_saved_fit(Apply(op, op.parse({name: text for name, text in given.items() if text is not None})))
        if values["output"] == "-" and given.get("json"):
            raise UsageError("--json and -o - would both write to standard output.", hint="Name a file for the arrays.")
        if values["output"] is not None:
            steps.append(Save(values["output"], take_write_options(values)))
        with take_settings(values) as (settings, reporter):
            run_pipeline(_make_pipeline(op, steps), settings, reporter)

    params: list[click.Parameter] = [click.Argument(["input"], type=Location(), metavar="IN")] if op.takes_input else []
    params += [_click_param(name, declared) for name, declared in op.params().items()]
    params += [*output_options(required=op.needs_output), *setting_options()]
    return Command(op.name, callback=run, params=params, help=op.help(), group=op.group, example=op.example)


def _make_pipeline(op: type[Op], steps: list[Step]) -> Pipeline:
    pipeline = Pipeline(tuple(steps))
    if op.more_inputs is None:
        return pipeline
    from tensorprep.pipeline.globs import expand_globs_on_disk

    return expand_globs_on_disk(pipeline)


def _click_param(name: str, declared: Param) -> click.Parameter:
    required, kind = declared.default is REQUIRED, declared.kind
    text = Location() if kind in OPERAND_KINDS else Text(kind.choices)
    if declared.positional:
        metavar, count = kind.metavar, 1
        if declared.repeated:
            metavar, count = f"{metavar}...", -1
        elif kind.choices:
            metavar = f"{{{metavar}}}"
        return click.Argument([_identifier(name)], type=text, metavar=metavar, required=required, nargs=count)
    names, help = [f"--{name}", _identifier(name)], declared.help
    if kind is FLAG:
        return click.Option(names, is_flag=True, help=help)
    if not required and declared.default not in (None, ()):
        help += f" [default: {declared.default}]"
    return click.Option(
        names, type=text, metavar=kind.metavar, help=help, required=required, multiple=declared.repeated
    )


def _identifier(name: str) -> str:
    return _PREFIX + name.replace("-", "_")


def _as_text(value: str | bool | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
    """Return what was typed for a parameter, or None if it was not given."""
    if isinstance(value, bool):
        return "true" if value else None
    return None if value == () else value
