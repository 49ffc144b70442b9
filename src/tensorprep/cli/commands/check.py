"""`check` as a command: the op of that name, over any number of files."""

from __future__ import annotations

import os
from typing import Any

import click

from tensorprep.cli.base import Location
from tensorprep.cli.op_command import op_command
from tensorprep.cli.options import one_line
from tensorprep.io.address import parse_address
from tensorprep.io.registry import folder_format
from tensorprep.io.storage.input_file import InputFolder
from tensorprep.io.storage.paths import is_file
from tensorprep.io.storage.store import is_url
from tensorprep.model.errors import CheckError, DataError, FileError, RemoteError, UsageError
from tensorprep.ops.check import Check

check = op_command(Check)
_run_op: Any = check.callback


def _check_each(inputs: tuple[str, ...], **values: Any) -> None:
    if values["output"] is not None:
        if len(inputs) > 1:
            raise UsageError("-o takes the arrays of one input.", hint="Check several without it.")
        _run_op(input=inputs[0], **values)
        return
    failed = [address for address in inputs if not _passes(address, values)]
    if failed:
        raise click.exceptions.Exit(CheckError.exit_code)


def _passes(address: str, values: dict[str, Any]) -> bool:
    """Check one input, and return whether it passed. One that is too damaged to open is a finding as well."""
    path = parse_address(address).path
    try:
        _run_op(input=address, **values)
    except (CheckError, FileError, DataError) as error:
        if isinstance(error, RemoteError) or not _is_checkable(path):
            raise
        for line in str(error).split("\n"):
            click.echo(one_line(line), err=True)
        return False
    if not values["quiet"]:
        click.echo(f"{one_line(address)}: ok")
    return True


def _is_checkable(path: str) -> bool:
    """Return whether there is an input at `path` that may be read: a pipe, a file, or the folder of a format."""
    if path == "-":
        return True
    may_read = is_url(path) or os.access(path, os.R_OK)
    return may_read and (is_file(path) or folder_format(InputFolder(path)) is not None)


check.params[0] = click.Argument(["inputs"], type=Location(), metavar="IN...", nargs=-1, required=True)
check.callback = _check_each
