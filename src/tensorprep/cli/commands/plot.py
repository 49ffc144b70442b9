"""`plot`: draws an array as tiles, images, a histogram or a scatter, in the terminal or as a PNG."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click
import numpy as np

from tensorprep.cli.base import Command, Location, Parsed, Text
from tensorprep.cli.options import one_line, open_inputs, setting_options
from tensorprep.cli.plots.png import draw_plot, draw_scatter, png_figure
from tensorprep.cli.plots.terminal import print_plot, print_scatter
from tensorprep.engine.inspection.cells import split_gaps
from tensorprep.engine.inspection.images import looks_like_images
from tensorprep.engine.sources.basic import Mapped
from tensorprep.engine.sources.parts import list_parts
from tensorprep.engine.sources.widened import widen
from tensorprep.model.dtypes import is_masked
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.missing import without_gaps
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Block
from tensorprep.ops.base.kinds import WORDS, choice, integer


@click.command("plot", cls=Command, group="Inspecting", example="adjacency.npz", params=setting_options(writes=False))
@click.argument("address", metavar="IN", type=Location())
@click.option("--key", type=Text(), metavar="KEY", help="The array to draw.")
@click.option(
    "--kind",
    type=Parsed(choice("pattern", "heat", "image", "histogram", "scatter")),
    help="[default: pattern if sparse, image if shaped like one, else heat]",
)
@click.option("--histogram", is_flag=True, help="Short for --kind histogram.")
@click.option(
    "--columns",
    type=Parsed(WORDS),
    metavar="X,Y",
    help="Draw a scatter of these two columns, by number or name. [default: 0,1]",
)
@click.option("--color", type=Location(), metavar="ARRAY", help="Draw a scatter, coloured by a value for each row.")
@click.option(
    "--size", type=Parsed(integer(2, 2000)), help="The most tiles or pixels a side, or bins. [default: to fit]"
)
@click.option("-o", "--output", type=Location(), metavar="FILE.png", help="Write a picture. Needs tensorprep[plot].")
def plot(
    address: str,
    key: str | None,
    kind: str | None,
    histogram: bool,
    columns: tuple[str, ...] | None,
    color: str | None,
    size: int | None,
    output: str | None,
    **values: Any,
) -> None:
    """Draw an array's sparsity pattern, heat map, images or histogram, or a scatter of two columns.

    Values are pooled into tiles or bins as they are read, and a scatter's rows are sampled, so any size works.
    """
    if histogram and kind not in (None, "histogram"):
        raise UsageError(f"--histogram does not go with --kind {kind}.")
    kind = "histogram" if histogram else kind
    is_scatter = kind == "scatter" or columns is not None or color is not None
    if is_scatter and kind not in (None, "scatter"):
        raise UsageError(f"--columns and --color are for a scatter, and do not go with --kind {kind}.")
    with open_inputs(values) as open_address:
        if is_scatter:
            _plot_scatter(address, key, columns, color, size, output)
            return
        bundle = open_address(address)
        with error_context(address):
            key = key or bundle.default_key()
            source = bundle.find(key)
        title, source = one_line(f"{key}: {source.spec}"), widen(source)
        kind = kind or _default_kind(source.spec)
        source = _to_drawable(source, kind)
        if output is None:
            print_plot(source, title, size, kind)
        else:
            with png_figure(output) as figure:
                draw_plot(figure, source, title, size, kind)


def _plot_scatter(
    address: str,
    key: str | None,
    columns: Sequence[str] | None,
    color: str | None,
    size: int | None,
    output: str | None,
) -> None:
    from tensorprep.cli.plots.scatter import find_points

    if output is None:
        print_scatter(*find_points(address, key, columns, color), size)
    else:
        with png_figure(output) as figure:
            draw_scatter(figure, *find_points(address, key, columns, color))


def _to_drawable(source: Source, kind: str) -> Source:
    """Return the elements of lists for a histogram, and for any other kind, numbers with NaN for their gaps."""
    if kind == "histogram":
        return list_parts(source)["data"] if source.spec.ragged else source
    if source.spec.ragged:
        raise UsageError("lists of unequal length make no picture.", hint="--histogram counts their elements.")
    if not is_masked(source.spec.dtype):
        return source

    def to_floats(block: Block, _: Positions) -> Block:
        values, gaps = split_gaps(block.data)
        return block.with_data(np.where(gaps, np.nan, values.astype(np.float64)))

    return Mapped(source, source.spec.replace(dtype=np.dtype(np.float64)), to_floats, elementwise=True)


def _default_kind(spec: Spec) -> str:
    if spec.ragged:
        return "histogram"
    if spec.sparse:
        return "pattern"
    return "image" if looks_like_images(without_gaps(spec)) else "heat"
