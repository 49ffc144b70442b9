"""`show`: prints a corner of each array."""

from __future__ import annotations

from itertools import islice, zip_longest
from typing import Any

import click

from tensorprep.cli.base import Command, Location, Parsed, Text
from tensorprep.cli.options import one_line, open_inputs, setting_options
from tensorprep.engine.inspection.cells import (
    format_position,
    format_value,
    leading_entries,
    read_corner,
    read_leading_lists,
)
from tensorprep.engine.sources.widened import widen
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array
from tensorprep.model.text import MISSING
from tensorprep.model.variable import Variable
from tensorprep.ops.base.kinds import integer

_LIMIT = Parsed(integer(1, 10_000))
_MORE = "..."
_LONGEST_VALUE = 200


@click.command(
    "show", cls=Command, group="Inspecting", example="graph.npz:features", params=setting_options(writes=False)
)
@click.argument("address", metavar="IN", type=Location())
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
            elif source.spec.ragged:
                table = _lists_table(source, rows, columns)
            elif source.spec.rank == 2 and bundle[key].columns:
                table = _columns_table(bundle[key], rows, columns)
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
        return [[_format_cell(values[()], source.spec)]]
    values = values.reshape(values.shape[-2:] if len(shape) == 2 else (-1, 1))
    wider = [_MORE] if len(shape) == 2 and shape[1] > columns else []
    table = [["", *map(str, range(values.shape[1]))]] if len(shape) == 2 else []
    table += [[str(number), *_format_cells(row, source.spec), *wider] for number, row in enumerate(values)]
    return [*table, [_MORE]] if shape[0] > rows else table


def _columns_table(matrix: Variable, rows: int, columns: int) -> list[list[str]]:
    """Return the corner of a bare table, under its header and with each column in its own type."""
    shown = dict(islice(matrix.columns.items(), columns))
    cells = [_format_cells(read_corner(each.source.resolve(), rows, 1), each.spec) for each in shown.values()]
    wider = [_MORE] if len(matrix.columns) > columns else []
    table = [["", *map(one_line, shown)]]
    table += [[str(number), *row, *wider] for number, row in enumerate(zip(*cells, strict=True))]
    return [*table, [_MORE]] if matrix.source.shape[0] > rows else table


def _lists_table(source: Source, rows: int, columns: int) -> list[list[str]]:
    table = []
    for number, values in enumerate(read_leading_lists(source, rows, columns + 1)):
        if values is None:
            table.append([str(number), str(MISSING)])
        else:
            cells = _format_cells(values[:columns], source.spec) + [_MORE] * (len(values) > columns)
            table.append([str(number), f"[{', '.join(cells)}]"])
    return [*table, [_MORE]] if source.shape[0] > rows else table


def _entries_table(source: Source, rows: int) -> list[list[str]]:
    table = [
        [format_position(position), _format_cell(value, source.spec)]
        for position, value in islice(leading_entries(source), rows + 1)
    ]
    return [*table[:rows], [_MORE]] if len(table) > rows else table


def _format_cells(values: Array, spec: Spec) -> list[str]:
    return [_format_cell(value, spec) for value in values]


def _format_cell(value: Array, spec: Spec) -> str:
    text = one_line(format_value(value, nullable=spec.nullable))
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + _MORE


def _align_columns(table: list[list[str]]) -> list[str]:
    """Return the table's lines. A Rich table would cut digits off to fit a narrow terminal."""
    widths = [max(map(len, column)) for column in zip_longest(*table, fillvalue="")]
    return ["".join(text.rjust(width + 2) for text, width in zip(row, widths, strict=False)) for row in table]
