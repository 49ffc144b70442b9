"""`info`."""

from __future__ import annotations

import json
from typing import Any

import click

from tensorprep.cli.command import Command, Text
from tensorprep.cli.console import plain, rich_console
from tensorprep.cli.options import setting_options, take_settings
from tensorprep.engine.runtime import Runtime
from tensorprep.io.address import parse_address
from tensorprep.io.reading import Reader
from tensorprep.model.bundle import Bundle
from tensorprep.model.wording import dtype_text, shape_text, size_text


@click.command("info", cls=Command, group="Inspecting", example="graph.npz", params=setting_options(writes=False))
@click.argument("address", metavar="IN", type=Text())
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of a table.")
def command(address: str, as_json: bool, **values: Any) -> None:
    """List a file's arrays, reading only its metadata."""
    with take_settings(values) as (settings, reporter), Runtime(settings, reporter).active():
        facts = _facts(Reader().bundle(parse_address(address)))
    if as_json:
        click.echo(json.dumps(facts, indent=2))
    else:
        _print_table(address, facts)


def _facts(bundle: Bundle) -> dict[str, Any]:
    arrays = [
        {
            "key": key,
            "layout": source.spec.layout,
            "shape": source.spec.shape,
            "dtype": dtype_text(source.spec.dtype),
            "nnz": source.spec.stored,
            "bytes": source.spec.nbytes if source.spec.dtype.itemsize else None,
            "axes": bundle.axes.get(key, ()),
        }
        for key, source in bundle.arrays.items()
    ]
    unreadable = [{"key": key, "reason": member.reason} for key, member in bundle.opaque.items()]
    conventions = bundle.conventions
    return {
        "format": conventions.format,
        "compressed": conventions.compressed,
        "arrays": arrays,
        "unreadable": unreadable,
    }


def _print_table(address: str, facts: dict[str, Any]) -> None:
    from rich import box
    from rich.table import Column, Table

    columns = [Column("key", overflow="fold"), *map(Column, ("layout", "shape", "dtype"))]
    table = Table(*columns, Column("stored", justify="right"), Column("size", justify="right"), box=box.SIMPLE_HEAD)
    for array in facts["arrays"]:
        axes = f" ({' x '.join(label or '-' for label in array['axes'])})" if array["axes"] else ""
        stored = "?" if array["nnz"] is None else f"{array['nnz']:,}"
        size = "?" if array["bytes"] is None else size_text(array["bytes"])
        table.add_row(
            plain(array["key"]), array["layout"], shape_text(array["shape"]) + axes, plain(array["dtype"]), stored, size
        )
    console = rich_console()
    console.print(plain(f"{address}: {facts['format']}{', compressed' if facts['compressed'] else ''}"), table)
    for member in facts["unreadable"]:
        console.print(plain(f"not read: {member['key']} ({member['reason']})"))
