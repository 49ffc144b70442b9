"""`schema`."""

from __future__ import annotations

import json

import click

from tensorprep.cli.command import Command


@click.command("schema", cls=Command, group="Pipelines", example="")
def command() -> None:
    """Print a JSON Schema of pipeline files, for editors."""
    from tensorprep.pipeline.language.schema import schema

    click.echo(json.dumps(schema(), indent=2))
