"""`run`: runs a pipeline file."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import click

from tensorprep.cli.base import Command, Parsed, Text
from tensorprep.cli.options import setting_options, take_settings
from tensorprep.io.address import refuse_url
from tensorprep.io.registry import extensions
from tensorprep.io.storage.store import is_url
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.lazy import lazy
from tensorprep.ops.base.kinds import Kind, integer

if TYPE_CHECKING:
    from tensorprep.pipeline.tasks.driver import RunOptions


def _parse_assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise UsageError(f"'{text}' is not of the form NAME=VALUE.")
    return name, value


_ASSIGNMENT = Parsed(Kind("NAME=VALUE", _parse_assignment))


@click.command("run", cls=Command, group="Pipelines", example="demo.yaml", params=setting_options())
@click.argument("path", metavar="FILE.yaml", type=Text())
@click.option("--set", "assignments", type=_ASSIGNMENT, multiple=True, help="Give one of the vars another value.")
@click.option("-n", "--dry-run", is_flag=True, help="Dry run: print each step's arrays, device and memory.")
@click.option("--check", is_flag=True, help="Run nothing, and exit 1 if a task is stale.")
@click.option("--force", is_flag=True, help="Also run the tasks that are up to date.")
@click.option("--no-record", is_flag=True, help="Run every task, hash no file and keep no record.")
@click.option("-j", "--jobs", type=Parsed(integer(1, 1024)), help="Tasks at a time, within one budget. [default: 1]")
@click.option("-k", "--keep-going", is_flag=True, help="After a failure, run the tasks that do not depend on it.")
@click.option("--scheduler", metavar="ADDRESS", type=Text(), help="Run on this Dask cluster, or on a 'local' one.")
@click.option("--report", metavar="FILE.json", type=Text(), help="Write each task's files, hashes, time and error.")
@click.option("--depfile", metavar="FILE", type=Text(), help="Write the run's inputs as a rule for Make or Ninja.")
@click.option("--depfile-target", metavar="NAME", type=Text(), help="That rule's target. [default: the outputs]")
def run(path: str, assignments: tuple[tuple[str, str], ...], **values: Any) -> None:
    """Run the pipelines in a YAML file, skipping what is up to date."""
    from datetime import UTC, datetime

    from tensorprep.cli.run_output import RunConsole
    from tensorprep.pipeline.tasks.driver import run_tasks
    from tensorprep.pipeline.tasks.results import RunResult

    options, started = _read_options(path, values), datetime.now(UTC)
    console = RunConsole(path, quiet=values["quiet"], debug=values["debug"])
    report = None if options.mode == "dry-run" else values["report"]
    with take_settings(values) as (settings, reporter):
        try:
            result = run_tasks(path, dict(assignments), options, settings, reporter, console.print_start)
        except Exception as error:
            if report:  # or an earlier run's report would pass for this one's
                from tensorprep.cli.run_files import write_report

                write_report(report, path, started, RunResult(()), error)
            raise
    if options.mode == "check":
        console.print_stale(result)
    elif options.mode == "dry-run":
        console.print_dry_run(result)
    code = console.print_summary(result) or int(options.mode == "check" and not result.ok)
    if report:
        from tensorprep.cli.run_files import write_report

        write_report(report, path, started, result, None)
    if values["depfile"] and options.mode == "run" and not code:
        from tensorprep.cli.run_files import write_depfile

        write_depfile(values["depfile"], values["depfile_target"], path, result)
    raise click.exceptions.Exit(code)


def _read_options(path: str, values: dict[str, Any]) -> RunOptions:
    from tensorprep.pipeline.tasks.driver import RunOptions

    if values["check"] and (values["dry_run"] or values["force"] or values["no_record"]):
        raise UsageError("--check goes with none of --dry-run, --force and --no-record.")
    if values["depfile_target"] and not values["depfile"]:
        raise UsageError("--depfile-target goes with --depfile.")
    if values["jobs"] and RunOptions(scheduler=values["scheduler"]).remote:
        raise UsageError("a cluster's size decides how many tasks run at a time.", hint="Leave out --jobs.")
    for flag in ("report", "depfile"):
        with error_context(f"--{flag}"):
            if not is_url(name := values[flag] or ""):
                refuse_url(name)
            elif flag == "depfile":
                raise UsageError(f"{name} is a URL, which Make cannot include.", hint="Name a local file.")
            else:
                lazy("io.storage.atomic:check_target")(name)
        if values[flag] and os.path.realpath(values[flag]) == os.path.realpath(path):
            raise UsageError(f"--{flag} would replace {path}.", hint="Name another file.")
        if values[flag] and values[flag].lower().endswith(tuple(extensions())):
            raise UsageError(f"--{flag} writes text, and {values[flag]} names a file of arrays.", hint="Name another.")
    options = RunOptions(
        force=values["force"],
        keep_going=values["keep_going"],
        jobs=values["jobs"],
        scheduler=values["scheduler"] or None,
        record=not values["no_record"],
        sha256=bool(values["report"]),
    )
    if values["check"]:
        return options._replace(mode="check")
    if values["dry_run"]:
        return options._replace(mode="dry-run")
    return options
