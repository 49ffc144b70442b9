"""`info`: lists a file's arrays."""

from __future__ import annotations

import sys
from typing import Any

import click

from tensorprep.cli.base import Command, Location
from tensorprep.cli.options import one_line, open_inputs, setting_options
from tensorprep.cli.tables import print_table
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.widened import widen
from tensorprep.engine.tables import has_header, to_table
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT, format_dtype, is_numeric, is_str_or_bytes, is_temporal, value_dtype
from tensorprep.model.errors import ResourceError
from tensorprep.model.missing import without_gaps
from tensorprep.model.source import Source
from tensorprep.model.table import ROWS
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_list, format_shape, format_size

_LONGEST_VALUE = 24


@click.command("info", cls=Command, group="Inspecting", example="graph.npz", params=setting_options(writes=False))
@click.argument("address", metavar="IN", type=Location())
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of a table.")
@click.option("--stats", is_flag=True, help="Read the values too, for their range, mean, spread and categories.")
def info(address: str, as_json: bool, stats: bool, **values: Any) -> None:
    """List a file's arrays, reading only its metadata."""
    with open_inputs(values) as open_address:
        bundle = open_address(address)
        facts = _describe_file(bundle)
        if stats:
            for array, source in zip(facts["arrays"], bundle.arrays.values(), strict=True):
                array |= _summarize_values(widen(source), array["key"])
    if as_json:
        import json

        json.dump(facts, sys.stdout, indent=2)  # as one text, 100,000 arrays would take more than their budget
        click.echo()
    else:
        _print_tables(address, facts)


def _describe_file(bundle: Bundle) -> dict[str, Any]:
    encoding = bundle.encoding
    return {
        "format": encoding.format,
        "dialect": encoding.dialect,
        "compressed": encoding.compressed,
        "arrays": [_describe_array(key, bundle.variables[key]) for key in bundle.arrays],
        "unreadable": [{"key": key, "reason": member.reason} for key, member in bundle.opaque.items()],
        **(_describe_columns(bundle) if encoding.format == "text" else {}),
    }


def _describe_array(key: str, variable: Variable) -> dict[str, Any]:
    spec = stored = variable.spec
    if variable.packed and variable.packed.spec.dense and variable.packed.spec.numeric:  # not a table's own cells
        stored = variable.packed.spec
    return {
        "key": key,
        "layout": spec.layout,
        "shape": spec.shape,
        "dtype": format_dtype(stored.dtype),
        "values_dtype": format_dtype(spec.dtype),
        "nullable": spec.nullable,
        "nnz": spec.stored_count,
        "bytes": without_gaps(stored).nbytes if stored.dtype != TEXT else None,
        "axes": variable.dims,
    }


def _describe_columns(bundle: Bundle) -> dict[str, Any]:
    """Return the header of a text file, which is empty if it has none, and the dtype of each column."""
    dtypes = {key: format_dtype(source.spec.dtype) for key, source in to_table(bundle).arrays.items()}
    if not any(each.columns or each.dims == (ROWS,) for each in bundle.variables.values()):
        dtypes = {}
    return {"columns": list(dtypes) if has_header(list(dtypes)) else [], "column_dtypes": dtypes}


def _summarize_values(source: Source, key: str) -> dict[str, Any]:
    from tensorprep.engine.inspection import summaries
    from tensorprep.engine.sources.parts import list_parts

    if source.spec.ragged:
        return _summarize_values(list_parts(source)["data"], key) | {"lists": summaries.measure_lists(source)._asdict()}
    summary: dict[str, Any] = {"stats": None, "missing": summaries.count_missing(source)}
    if is_numeric(value_dtype(source.spec.dtype)):
        summary["stats"] = summaries.compute_statistics(source)._asdict()
    if is_temporal(source.spec.dtype):
        summary["times"] = summaries.find_time_range(source)._asdict()
    if source.spec.categories or is_str_or_bytes(source.spec.dtype):
        try:
            summary["categories"] = summaries.count_categories(source)._asdict()
        except ResourceError as error:
            note(f"the categories of '{key}' are not counted: {error}")
    return summary


def _print_tables(address: str, facts: dict[str, Any]) -> None:
    traits = dict.fromkeys([facts["format"], facts["dialect"], "compressed" if facts["compressed"] else None])
    click.echo(one_line(f"{address}: {', '.join(filter(None, traits))}"))
    arrays = facts["arrays"]
    print_table(["key", "layout", "shape", "dtype", "stored", "size"], arrays, _format_row, right={"stored", "size"})
    for section in ("stats", "times", "lists"):
        _print_section([array for array in arrays if array.get(section)], section)
    if counted := [array for array in arrays if "categories" in array]:
        titles = ["distinct", "missing"]
        print_table(["key", *titles, "commonest"], counted, _format_categories, right=titles)
    if columns := [f"{key} ({dtype})" for key, dtype in facts.get("column_dtypes", {}).items()]:
        click.echo(one_line(f"columns: {format_list(columns, 40)}"))
    for member in facts["unreadable"]:
        click.echo(one_line(f"not read: {member['key']} ({member['reason']})"))


def _print_section(arrays: list[dict[str, Any]], section: str) -> None:
    """Print one kind of summary, with the number of missing values if any array has some."""
    if not arrays:
        return
    gaps = ["missing"] if section != "lists" and any(array["missing"] for array in arrays) else []
    titles = [*arrays[0][section], *gaps]

    def format_summary(array: dict[str, Any]) -> list[str]:
        return [array["key"], *map(_format_figure, [*array[section].values(), *(array[name] for name in gaps)])]

    print_table(["key", *titles], arrays, format_summary, right=titles)


def _format_row(array: dict[str, Any]) -> list[str]:
    axes = f" ({' x '.join(label or '-' for label in array['axes'])})" if array["axes"] else ""
    stored = "?" if array["nnz"] is None else f"{array['nnz']:,}"
    size = "?" if array["bytes"] is None else format_size(array["bytes"])
    dtype = array["dtype"] + (f" as {array['values_dtype']}" if array["values_dtype"] != array["dtype"] else "")
    return [array["key"], array["layout"], format_shape(array["shape"]) + axes, dtype, stored, size]


def _format_categories(array: dict[str, Any]) -> list[str]:
    counts = array["categories"]
    commonest = [f"{_shorten(each['value'])} ({each['count']:,})" for each in counts["commonest"][:3]]
    return [array["key"], f"{counts['distinct']:,}", f"{counts['missing']:,}", ", ".join(commonest)]


def _shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."


def _format_figure(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"
