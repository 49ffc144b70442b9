"""The class of every command: it takes arguments that begin with a minus, and shows an example."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import click

from tensorprep.model.errors import UsageError
from tensorprep.model.lazy import lazy
from tensorprep.ops.base.kinds import Kind

_MARK = "\0"
"""No real argument holds a NUL, so this safely hides a leading minus from Click."""


class SharedOption(click.Option):
    """Listed apart from a command's own options."""


def _show_help(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not ctx.resilient_parsing:
        click.echo(ctx.get_help())
        ctx.exit()


_HELP = click.Option(
    ["-h", "--help"],
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_help,
    help="Show this message and exit.",
)


class UntranslatedHelp(click.Command):
    """Click's own `--help` would have every command import `locale` and search for translations."""

    def get_help_option(self, ctx: click.Context) -> click.Option:
        return _HELP


class Command(UntranslatedHelp):
    def __init__(self, *args: Any, group: str, example: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.group, self.example = group, example

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args = [_MARK + arg if re.match(r"-[0-9.:]", arg) else arg for arg in args]
        return super().parse_args(ctx, self._repeat_flags(args))

    def _repeat_flags(self, args: list[str]) -> list[str]:
        """Return `IN --on a b` as `IN --on a --on b`, for a repeatable option where `b` can be no argument."""
        arguments = [param.nargs for param in self.params if isinstance(param, click.Argument)]
        if arguments != [1] or not args or _is_flag(args[0]):
            return args
        repeatable = {flag for param in self.params if param.multiple for flag in param.opts}
        result: list[str] = []
        for arg in args:
            if len(result) > 2 and result[-2] in repeatable and not _is_flag(arg):
                result.append(result[-2])
            result.append(arg)
        return result

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, shared in (("Options", False), ("Shared options", True)):
            params = [param for param in self.get_params(ctx) if isinstance(param, SharedOption) == shared]
            records = [
                record for param in params if isinstance(param, click.Option) and (record := param.get_help_record(ctx))
            ]
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            formatter.write(f"  tensorprep {self.name} {self.example}".rstrip() + "\n")


def _is_flag(arg: str) -> bool:
    return arg.startswith("-") and arg != "-"


class Text(click.ParamType):  # type: ignore[type-arg]
    """The argument as it was typed."""

    name = "text"

    def __init__(self, choices: Sequence[str] = ()) -> None:
        self._choices = choices

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        from tensorprep.cli.commands.completion import complete_address

        offered = [CompletionItem(choice) for choice in self._choices if choice.startswith(incomplete)]
        return offered if self._choices else complete_address(incomplete)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value.removeprefix(_MARK) if isinstance(value, str) else value


class Location(Text):
    """An argument that may be an address. A URL loses its secrets here, before any other code sees it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = super().convert(value, param, ctx)
        return lazy("io.storage.urls:hide_secrets")(text) if isinstance(text, str) and "://" in text else text


class Parsed(Text):
    """The argument as one of our kinds reads it."""

    def __init__(self, kind: Kind) -> None:
        super().__init__(kind.choices)
        self.name, self._kind = kind.metavar, kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._kind.parse(super().convert(value, param, ctx)) if isinstance(value, str) else value
        except UsageError as error:
            self.fail(str(error), param, ctx)

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self._kind.metavar
