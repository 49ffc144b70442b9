"""`show`: prints a corner of each array."""

from __future__ import annotations

from itertools import islice, zip_longest
from typing import Any

import click
import numpy as np

from tensorprep.cli.base import Command, Parsed, Text
from tensorprep.cli.options import one_line, open_inputs, setting_options
from tensorprep.engine.inspection.cells import format_position, format_value, leading_entries, read_corner
from tensorprep.engine.sources.widened import widen
from tensorprep.model.source import Source
from tensorprep.ops.base.kinds import integer

_LIMIT = Parsed(integer(1, 10_000))
_MORE = "..."
_LONGEST_VALUE = 200


@click.command(
    "show", cls=Command, group="Inspecting", example="graph.npz:features", params=setting_options(writes=False)
)
@click.argument("address", metavar="IN", type=Text())
@click.option("--key", "keys", type=Text(), metavar="KEY", multiple=True, help="Show only these. Globs work.")
@click.option("--rows", type=_LIMIT, default=8, help="Rows to show. [default: 8]")
@click.option("--columns", type=_LIMIT, default=8, help="Columns to show. [default: 8]")
@click.option("--entries", is_flag=True, help="Of a sparse array, list the first stored entries instead.")
def show(address: str, keys: tuple[str, ...], rows: int, columns: int, entries: bool, **values: Any) -> None:
    """Print the top left corner of each array."""
    with open_inputs(values) as open_address:
        bundle = open_address(address)
        for number, key in enumerate(bundle.matching(keys) if keys else bundle.arrays or [bundle.default_key()]):
            source, heading = widen(bundle.arrays[key]), f"{key}: {bundle.arrays[key].spec}"
            if entries and source.spec.sparse:
                table = _entries_table(source, rows)
            else:
                table = _corner_table(source, rows, columns)
                if source.spec.rank > 2 and table:
                    heading += f", at [{'0, ' * (source.spec.rank - 2)}:, :]"
            click.echo("\n" * bool(number) + "\n".join([one_line(heading), *_align_columns(table)]))
        if not keys:
            for key, member in bundle.opaque.items():
                click.echo(one_line(f"not read: {key} ({member.reason})"))


def _corner_table(source: Source, rows: int, columns: int) -> list[list[str]]:
    if 0 in source.shape:
        return []
    values, shape = read_corner(source, rows, columns), source.shape[-2:]
    if not shape:
        return [[_format_cell(values[()])]]
    values = values.reshape(values.shape[-2:] if len(shape) == 2 else (-1, 1))
    wider = [_MORE] if len(shape) == 2 and shape[1] > columns else []
    table = [["", *map(str, range(values.shape[1]))]] if len(shape) == 2 else []
    table += [[str(number), *map(_format_cell, row), *wider] for number, row in enumerate(values)]
    return [*table, [_MORE]] if shape[0] > rows else table


def _entries_table(source: Source, rows: int) -> list[list[str]]:
    table = [
        [format_position(position), _format_cell(value)]
        for position, value in islice(leading_entries(source), rows + 1)
    ]
    return [*table[:rows], [_MORE]] if len(table) > rows else table


def _format_cell(value: np.generic | str) -> str:
    text = one_line(format_value(value))
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + _MORE


def _align_columns(table: list[list[str]]) -> list[str]:
    """Return the table's lines. A Rich table would cut digits off to fit a narrow terminal."""
    widths = [max(map(len, column)) for column in zip_longest(*table, fillvalue="")]
    return ["".join(text.rjust(width + 2) for text, width in zip(row, widths, strict=False)) for row in table]
