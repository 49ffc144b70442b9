"""`run`."""

from __future__ import annotations

from typing import Any

import click

from tensorprep.cli.command import Command, Text
from tensorprep.cli.options import setting_options, take_settings


@click.command("run", cls=Command, group="Pipelines", example="pipeline.yaml", params=setting_options())
@click.argument("path", metavar="FILE.yaml", type=Text())
@click.option("--set", "assignments", metavar="NAME=VALUE", multiple=True, type=Text(), help="Set one of the vars.")
def command(path: str, assignments: tuple[str, ...], **values: Any) -> None:
    """Run the steps in a YAML file."""
    from tensorprep.pipeline.language.jobs import read_jobs
    from tensorprep.pipeline.runner import run_pipeline

    with take_settings(values) as (settings, reporter):
        for job in read_jobs(path, dict(text.partition("=")[::2] for text in assignments)):
            run_pipeline(job.pipeline({}), settings, reporter)
