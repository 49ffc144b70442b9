"""`info`: lists a file's arrays."""

from __future__ import annotations

import sys
from typing import Any

import click

from tensorprep.cli.base import Command, Text
from tensorprep.cli.console import rich_console
from tensorprep.cli.options import one_line, open_inputs, setting_options
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT, format_dtype
from tensorprep.model.wording import format_list, format_shape, format_size


@click.command("info", cls=Command, group="Inspecting", example="graph.npz", params=setting_options(writes=False))
@click.argument("address", metavar="IN", type=Text())
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of a table.")
@click.option("--stats", is_flag=True, help="Read the values too, for their range, mean, spread and counts.")
def info(address: str, as_json: bool, stats: bool, **values: Any) -> None:
    """List a file's arrays, reading only its metadata."""
    with open_inputs(values) as open_address:
        bundle = open_address(address)
        facts = _describe_file(bundle)
        if stats:
            from tensorprep.engine.inspection.summaries import compute_statistics

            for array, source in zip(facts["arrays"], bundle.arrays.values(), strict=True):
                array["stats"] = compute_statistics(source)._asdict() if source.spec.numeric else None
    if as_json:
        import json

        json.dump(facts, sys.stdout, indent=2)  # as one text, 100,000 arrays would take more than their budget
        click.echo()
    else:
        _print_tables(address, facts)


def _describe_file(bundle: Bundle) -> dict[str, Any]:
    arrays = [
        {
            "key": key,
            "layout": source.spec.layout,
            "shape": source.spec.shape,
            "dtype": format_dtype(source.spec.dtype),
            "nnz": source.spec.stored_count,
            "bytes": source.spec.nbytes if source.spec.dtype != TEXT else None,
            "axes": bundle.axes.get(key, ()),
        }
        for key, source in bundle.arrays.items()
    ]
    unreadable = [{"key": key, "reason": member.reason} for key, member in bundle.opaque.items()]
    conventions = bundle.conventions
    return {
        "format": conventions.format,
        "dialect": conventions.details.get("dialect"),
        "compressed": conventions.compressed,
        "arrays": arrays,
        "unreadable": unreadable,
        **({"columns": conventions.details.get("columns", [])} if conventions.format == "text" else {}),
        **({"column_dtypes": conventions.details["dtypes"]} if "dtypes" in conventions.details else {}),
    }


def _print_tables(address: str, facts: dict[str, Any]) -> None:
    console = rich_console()
    traits = [facts["format"], facts["dialect"], "compressed" if facts["compressed"] else None]
    console.print(one_line(f"{address}: {', '.join(filter(None, traits))}"))
    rows = {array["key"]: _format_row(array) for array in facts["arrays"]}
    console.print(_make_table(rows, ["layout", "shape", "dtype"], ["stored", "size"]))
    if measured := {array["key"]: array["stats"] for array in facts["arrays"] if array.get("stats")}:
        rows = {key: [_format_number(value) for value in stats.values()] for key, stats in measured.items()}
        console.print(_make_table(rows, [], list(next(iter(measured.values())))))
    if columns := [f"{key} ({dtype})" for key, dtype in facts.get("column_dtypes", {}).items()]:
        console.print(one_line(f"columns: {format_list(columns, 40)}"))
    for member in facts["unreadable"]:
        console.print(one_line(f"not read: {member['key']} ({member['reason']})"))


def _format_row(array: dict[str, Any]) -> list[str]:
    axes = f" ({' x '.join(label or '-' for label in array['axes'])})" if array["axes"] else ""
    stored = "?" if array["nnz"] is None else f"{array['nnz']:,}"
    size = "?" if array["bytes"] is None else format_size(array["bytes"])
    return [array["layout"], format_shape(array["shape"]) + axes, array["dtype"], stored, size]


def _format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


def _make_table(rows: dict[str, list[str]], words: list[str], numbers: list[str]) -> Any:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD)
    for title in ("key", *words, *numbers):
        table.add_column(title, justify="right" if title in numbers else "left", overflow="fold")
    for key, row in rows.items():
        table.add_row(*map(one_line, [key, *row]))
    return table
