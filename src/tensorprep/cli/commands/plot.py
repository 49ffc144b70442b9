"""`plot`."""

from __future__ import annotations

from typing import Any

import click

from tensorprep.cli.command import Command, Parsed, Text
from tensorprep.cli.inspecting import one_line, opening
from tensorprep.cli.options import setting_options
from tensorprep.model.errors import about
from tensorprep.ops.base.kinds import choice, integer


@click.command("plot", cls=Command, group="Inspecting", example="adjacency.npz", params=setting_options(writes=False))
@click.argument("address", metavar="IN", type=Text())
@click.option("--key", type=Text(), metavar="KEY", help="The array to draw.")
@click.option("--kind", type=Parsed(choice("pattern", "heat")), help="[default: pattern if sparse, else heat]")
@click.option("--size", type=Parsed(integer(2, 2000)), help="The most tiles a side. [default: to fit; 400 in a PNG]")
@click.option("-o", "--output", type=Text(), metavar="FILE.png", help="Write a picture. Needs tensorprep[plot].")
def command(
    address: str, key: str | None, kind: str | None, size: int | None, output: str | None, **values: Any
) -> None:
    """Draw an array's sparsity pattern or heat map.

    Values are pooled into tiles as they are read, so any size works. Axes after the second are pooled too.
    """
    from tensorprep.cli.pictures import print_picture, write_picture

    with opening(values) as opened:
        bundle = opened(address)
        with about(address):
            key = key or bundle.default_key()
            source = bundle.find(key)
        title, pattern = one_line(f"{key}: {source.spec}"), kind == "pattern" if kind else source.spec.sparse
        if output is None:
            print_picture(source, title, size, pattern=pattern)
        else:
            write_picture(source, title, size, output, pattern=pattern)
