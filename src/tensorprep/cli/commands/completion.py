"""`completion`. Click completes commands and options; this adds the keys after `FILE:`."""

from __future__ import annotations

import os
import re
from contextlib import suppress

import click
from click import shell_completion
from click.shell_completion import CompletionItem

from tensorprep.cli.base import Command
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.io.address import Address
from tensorprep.io.reading import Reader
from tensorprep.io.storage.paths import is_file
from tensorprep.io.storage.store import is_url
from tensorprep.model.errors import TensorprepError

VARIABLE = "_TENSORPREP_COMPLETE"


@click.command("completion", cls=Command, group="Setting up", example="bash")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that completes commands, options, and keys after FILE:.

    Put this in your shell's start-up file: eval "$(tensorprep completion bash)"
    """

    click.echo(_make_script(context.find_root().command, shell))


@shell_completion.add_completion_class
class _Bash(shell_completion.BashComplete):
    """Bash breaks words at colons, and replaces only what follows the last."""

    _replaced = ""

    def get_completion_args(self) -> tuple[list[str], str]:
        before, last = super().get_completion_args()
        words: list[str] = []
        for word in [*before, last]:
            if words and (word == ":" or (word and words[-1].endswith(":"))):
                self._replaced = words[-1] + (":" if word == ":" else "")
                words[-1] += word
            else:
                self._replaced = ""
                words.append(word)
        return words[:-1], words[-1]

    def format_completion(self, item: CompletionItem) -> str:
        return f"{item.type},{item.value.removeprefix(self._replaced)}"


def _make_script(app: click.Command, shell: str) -> str:
    kind = shell_completion.get_completion_class(shell)
    assert kind
    return kind(app, {}, "tensorprep", VARIABLE).source()


def complete(app: click.Command) -> int:
    return shell_completion.shell_complete(app, {}, "tensorprep", VARIABLE, os.environ[VARIABLE])


def complete_address(typed: str) -> list[CompletionItem]:
    """Return a file's keys once `FILE:` is typed. Until then the shell completes file names."""
    if is_url(typed):  # a key press is no reason to ask a server
        return []
    for colon in reversed([match.start() for match in re.finditer(":", typed)]):
        if is_file(path := os.path.expanduser(typed[:colon])):
            with suppress(TensorprepError), Runtime(Settings()).active():
                options = [f"{typed[:colon]}:{key}" for key in Reader().bundle(Address(path)).arrays]
                return [CompletionItem(each) for each in options if each.startswith(typed) and each.isprintable()]
    return [CompletionItem(typed, type="file")]
