"""The `tensorprep` group. A command is imported only when it is called for."""

from __future__ import annotations

from typing import get_args

import click

from tensorprep import __version__
from tensorprep.cli.base import Command, UntranslatedHelp
from tensorprep.model.errors import suggest
from tensorprep.model.lazy import import_name
from tensorprep.ops.base.op import Group
from tensorprep.ops.registry import builtin_names, find_op, op_names

_COMMANDS = {
    "check": "cli.commands.check:check",
    "completion": "cli.commands.completion:completion",
    "devices": "cli.commands.setup:devices",
    "diff": "cli.commands.diff:diff",
    "examples": "cli.commands.setup:examples",
    "info": "cli.commands.info:info",
    "plot": "cli.commands.plot:plot",
    "run": "cli.commands.run:run",
    "schema": "cli.commands.setup:schema",
    "show": "cli.commands.show:show",
}


class _App(UntranslatedHelp, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*_COMMANDS, *op_names()})

    def get_command(self, ctx: click.Context, cmd_name: str) -> Command | None:
        if cmd_name in _COMMANDS:
            return import_name(_COMMANDS[cmd_name])
        if cmd_name in builtin_names() or cmd_name in op_names():
            from tensorprep.cli.op_command import op_command

            return op_command(find_op(cmd_name))
        return None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        command = self.get_command(ctx, args[0])
        if command is None and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{args[0]}'.{suggest(args[0], self.list_commands(ctx))}")
        return args[0], command, args[1:]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands = [command for name in self.list_commands(ctx) if (command := self.get_command(ctx, name))]
        width = max(len(command.name or "") for command in commands)
        for group in dict.fromkeys([*get_args(Group), *(command.group for command in commands)]):
            rows = [(f"{each.name:{width}}", each.get_short_help_str(200)) for each in commands if each.group == group]
            if rows:
                with formatter.section(group):
                    formatter.write_dl(rows)


def _print_version(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        from tensorprep.backend import native

        kernels = "native C++ kernels" if native.kernels else "NumPy primitives, no C++ kernels"
        click.echo(f"tensorprep {__version__} ({kernels})")
        ctx.exit()


@click.group("tensorprep", cls=_App, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option(
    "--version", is_flag=True, is_eager=True, expose_value=False, callback=_print_version, help="Show the version."
)
@click.option("--debug", is_flag=True, expose_value=False, hidden=True)
def app() -> None:
    """Prepare dense tensors and sparse matrices, on CPU or GPU.

    An address is FILE for all of a file's arrays, FILE:KEY for one, or - for a pipe. An ARRAY option takes an
    address, :KEY for an array of the input, a list such as 0,4,2, or a text file.
    """
