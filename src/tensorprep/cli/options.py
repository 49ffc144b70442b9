"""The flags that commands share, each defined once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
import numpy as np

from tensorprep.backend.devices import parse_device
from tensorprep.cli.base import Location, Parsed, SharedOption, Text
from tensorprep.cli.console import ConsoleReporter, escape_controls
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.runtime.machine import default_budget, keep_freed_memory
from tensorprep.io.address import parse_address
from tensorprep.io.reading import Reader
from tensorprep.io.registry import COMPRESSION_LEVELS, WriteOptions
from tensorprep.model.bundle import Bundle
from tensorprep.model.scalars import parse_size
from tensorprep.ops.base.kinds import Kind, choice, integer


def _setting(flag: str, help: str, kind: Kind | None = None, *aliases: str) -> click.Option:
    variable = f"TENSORPREP_{flag.replace('-', '_').upper()}"
    how: dict[str, Any] = {"type": Parsed(kind)} if kind else {"is_flag": True}
    return SharedOption([*aliases, f"--{flag}"], help=help, envvar=variable, **how)


def setting_options(*, writes: bool = True) -> list[click.Parameter]:
    """Return the options of `Settings`, each of which is also a TENSORPREP_* variable."""
    writing = [
        _setting("sync", "Flush each output to disk before it takes its name."),
        _setting("clean", "Remove older parts, and outputs that a pipeline no longer makes."),
    ]
    return [
        _setting("device", "cpu, cuda, cuda:N or auto. [default: cpu]", Kind("DEVICE", parse_device)),
        _setting("threads", "Threads to work on. [default: the usable cores]", integer(1, 4096)),
        _setting("memory", "The memory budget, such as 512M. [default: half of it all]", Kind("SIZE", parse_size)),
        _setting("temp-dir", "Where to put temporary files, for what does not fit the budget.", Kind("DIR", str)),
        *(writing if writes else []),
        _setting("follow-external", "Follow HDF5 links into other files."),
        _setting("quiet", "Print no notes or progress.", None, "-q"),
        _setting("verbose", "Print each step's time and device.", None, "-v"),
        _setting("debug", "Print a traceback with an error."),
    ]


def output_options(*, required: bool) -> list[click.Parameter]:
    return [
        click.Option(
            ["-o", "--output"], type=Location(), metavar="ADDRESS", required=required, help="FILE, FILE:KEY or -."
        ),
        SharedOption(["--format"], type=Text(), metavar="NAME", help="The output's format, if its name does not tell."),
        SharedOption(
            ["--compress"], type=Parsed(choice(*COMPRESSION_LEVELS)), help="[default: as the input, in its format]"
        ),
        SharedOption(["--index-dtype"], type=Parsed(choice("int32", "int64")), help="[default: int32 where it fits]"),
        SharedOption(
            ["--shard-size"],
            type=Parsed(Kind("SIZE", parse_size)),
            help="The most in each file of a sharded checkpoint, such as 2G. [default: as the input, or 5 GB]",
        ),
    ]


def take_write_options(values: dict[str, Any]) -> WriteOptions:
    index_dtype = values.pop("index_dtype", None)
    return WriteOptions(
        values.pop("format", None),
        values.pop("compress", None),
        np.dtype(index_dtype) if index_dtype else None,
        values.pop("shard_size", None),
    )


@contextmanager
def take_settings(values: dict[str, Any]) -> Iterator[tuple[Settings, ConsoleReporter]]:
    """Remove the shared settings from a command's values, and yield them with a reporter."""
    values.pop("debug")
    reporter = ConsoleReporter(quiet=values.pop("quiet"), verbose=values.pop("verbose"))
    settings = Settings(**{name: values.pop(name) for name in Settings._fields if name in values})
    keep_freed_memory(settings.memory or default_budget())
    try:
        yield settings, reporter
    finally:
        reporter.close()


@contextmanager
def open_inputs(values: dict[str, Any]) -> Iterator[Callable[[str], Bundle]]:
    """Yield the function that opens an address. The work is done on the host, so no GPU is started."""
    with take_settings(values) as (settings, reporter), Runtime(settings._replace(device="cpu"), reporter).active():
        reader = Reader()
        yield lambda address: reader.bundle(parse_address(address))


def one_line(text: str) -> str:
    """Escape a name for a table or a report, where a line break would pass for another row."""
    return escape_controls(text).replace("\n", "\\n")
