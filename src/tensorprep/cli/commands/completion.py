"""`completion`."""

from __future__ import annotations

import click

from tensorprep.cli.command import Command


@click.command("completion", cls=Command, group="Setting up", example="bash")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print a script that completes commands, options, and keys after FILE:.

    Put this in your shell's start-up file: eval "$(tensorprep completion bash)"
    """
    from tensorprep.cli.completing import script

    click.echo(script(context.find_root().command, shell))
