"""`plot`: draws an array as a grid of tiles, as images or as a histogram, in the terminal or as a PNG."""

from __future__ import annotations

import math
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import click
import numpy as np

from tensorprep.cli.base import Command, Parsed, Text
from tensorprep.cli.console import rich_console
from tensorprep.cli.options import one_line, open_inputs, setting_options
from tensorprep.engine.inspection.cells import split_gaps
from tensorprep.engine.inspection.images import Images, looks_like_images, read_images
from tensorprep.engine.inspection.summaries import Grid, Histogram, compute_histogram, plane_shape, pool_into_grid
from tensorprep.engine.sources.basic import Mapped
from tensorprep.engine.sources.parts import list_parts
from tensorprep.engine.sources.widened import widen
from tensorprep.io.storage.atomic import AtomicWrite
from tensorprep.model.dtypes import is_masked
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.missing import without_gaps
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block
from tensorprep.ops.base.kinds import choice, integer

_SHADES, _ASCII_SHADES = " ░▒▓█", " .+*#"
_COLOURS = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])
"""Stops along viridis."""
_PNG_TILES = 400
_TERMINAL_BINS, _PNG_BINS = 20, 64
_TERMINAL_IMAGES, _PNG_IMAGES = 4, 16
_MAX_STRETCH = 4
"""A long, thin array is drawn no thinner than this, so that its short side still shows."""


@click.command("plot", cls=Command, group="Inspecting", example="adjacency.npz", params=setting_options(writes=False))
@click.argument("address", metavar="IN", type=Text())
@click.option("--key", type=Text(), metavar="KEY", help="The array to draw.")
@click.option(
    "--kind",
    type=Parsed(choice("pattern", "heat", "image", "histogram")),
    help="[default: pattern if sparse, image if shaped like one, else heat]",
)
@click.option("--histogram", is_flag=True, help="Short for --kind histogram.")
@click.option(
    "--size", type=Parsed(integer(2, 2000)), help="The most tiles or pixels a side, or bins. [default: to fit]"
)
@click.option("-o", "--output", type=Text(), metavar="FILE.png", help="Write a picture. Needs tensorprep[plot].")
def plot(
    address: str,
    key: str | None,
    kind: str | None,
    histogram: bool,
    size: int | None,
    output: str | None,
    **values: Any,
) -> None:
    """Draw an array's sparsity pattern, heat map, images or histogram.

    Values are pooled into tiles or bins as they are read, so any size works.
    """
    if histogram and kind not in (None, "histogram"):
        raise UsageError(f"--histogram does not go with --kind {kind}.")
    with open_inputs(values) as open_address:
        bundle = open_address(address)
        with error_context(address):
            key = key or bundle.default_key()
            source = bundle.find(key)
        title, source = one_line(f"{key}: {source.spec}"), widen(source)
        kind = "histogram" if histogram else kind or _default_kind(source.spec)
        source = _to_drawable(source, kind)
        if output is None:
            _print_plot(source, title, size, kind)
        else:
            with _png_figure(output) as figure:
                _draw_plot(figure, source, title, size, kind)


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


def _print_plot(source: Source, title: str, size: int | None, kind: str) -> None:
    if kind == "histogram":
        _print_histogram(compute_histogram(source, size or _TERMINAL_BINS), title)
    elif kind == "image":
        _print_images(source, title, size)
    else:
        _print_grid(source, title, size, pattern=kind == "pattern")


def _draw_plot(figure: Any, source: Source, title: str, size: int | None, kind: str) -> None:
    most = (size or _PNG_TILES,) * 2
    if kind == "histogram":
        _draw_histogram(figure, compute_histogram(source, size or _PNG_BINS), title)
    elif kind == "image":
        _draw_images(figure, read_images(source, _PNG_IMAGES, most), title)
    else:
        _draw_grid(figure, pool_into_grid(source, _grid_shape(source, most), pattern=kind == "pattern"), title)


class _Scale(NamedTuple):
    low: float
    high: float

    @classmethod
    def from_grid(cls, grid: Grid) -> _Scale:
        finite = grid.values[np.isfinite(grid.values)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
        return cls(0, high or 1) if grid.pattern else cls(low, high)

    def fractions(self, values: Array) -> Array:
        return (values / 2 - self.low / 2) / (self.high / 2 - self.low / 2 or 1)


def _print_grid(source: Source, title: str, size: int | None, *, pattern: bool) -> None:
    from rich.text import Text

    console, terminal = rich_console(), shutil.get_terminal_size((80, 40))
    # A tile is two characters wide, which is about square.
    most = (size, size) if size else (max(terminal.lines - 6, 8), max(terminal.columns // 2 - 1, 8))
    grid = pool_into_grid(source, _grid_shape(source, most), pattern=pattern)
    scale, painter, has_unicode = (
        _Scale.from_grid(grid),
        _Painter.for_console(console),
        console.encoding.startswith("utf"),
    )
    top, side, bottom = ("┌─┐", "│", "└─┘") if has_unicode else ("+-+", "|", "+-+")
    console.print(title, style="bold")
    lines = [Text.assemble(side, *painter.tiles(row, pattern), side) for row in scale.fractions(grid.values)]
    width = 2 * grid.values.shape[1]
    for line in (top[0] + top[1] * width + top[2], *lines, bottom[0] + bottom[1] * width + bottom[2]):
        console.print(line, soft_wrap=True)
    if grid.pooled or not pattern:
        ramp = painter.tiles(np.linspace(0, 1, 5), pattern)
        console.print(Text.assemble(f"{scale.low:.4g} ", *ramp, f" {scale.high:.4g}  {_legend_text(grid)}"))


class _Painter(NamedTuple):
    shades: str
    coloured: bool

    @classmethod
    def for_console(cls, console: Any) -> _Painter:
        if not console.encoding.startswith("utf"):
            return cls(_ASCII_SHADES, False)
        return cls(_SHADES, bool(console.color_system) and not console.no_color)

    def image_lines(self, pixels: Array) -> list[list[str | tuple[str, str]]]:
        """Return the lines of an H x W x C image. In colour, a character shows two pixels, one above the other."""
        if not self.coloured:
            return [list(self.tiles(row, False)) for row in pixels.mean(axis=2)]
        levels = np.broadcast_to(np.nan_to_num(pixels * 255).round().astype(int), (*pixels.shape[:2], 3))
        colours = [[f"rgb({red},{green},{blue})" for red, green, blue in row] for row in levels.tolist()]
        return [
            [("▀", f"{above} on {below}") for above, below in zip_longest(upper, lower, fillvalue="default")]
            for upper, lower in zip(colours[::2], [*colours[1::2], []], strict=False)
        ]

    def tiles(self, fractions: Array, pattern: bool) -> Iterator[str | tuple[str, str]]:
        """Yield the text of each tile, with its colour if any. In a pattern, only a tile without entries is blank."""
        for fraction in fractions:
            if np.isnan(fraction):
                yield "??"
            elif self.coloured and (fraction or not pattern):
                red, green, blue = (round(np.interp(fraction, np.linspace(0, 1, 5), stops)) for stops in _COLOURS.T)
                yield "██", f"rgb({red},{green},{blue})"
            else:
                yield 2 * self.shades[int(np.ceil(fraction * 4)) if pattern else round(fraction * 4)]


def _print_images(source: Source, title: str, size: int | None) -> None:
    from rich.text import Text

    console, terminal = rich_console(), shutil.get_terminal_size((80, 40))
    painter = _Painter.for_console(console)
    pixel_width = 1 if painter.coloured else 2
    most = (max(terminal.lines - 4, 32) * 2 // pixel_width, max(terminal.columns // pixel_width, 8))
    images = read_images(source, _TERMINAL_IMAGES, (size, size) if size else most)
    abreast = max(1, (terminal.columns + 2) // (pixel_width * images.pixels.shape[2] + 2))
    console.print(title, style="bold")
    for start in range(0, len(images.pixels), abreast):
        for lines in zip(*map(painter.image_lines, images.pixels[start : start + abreast]), strict=True):
            console.print(Text("  ").join(Text.assemble(*line) for line in lines), soft_wrap=True)
        console.print()
    console.print(images.caption)


def _print_histogram(histogram: Histogram, title: str) -> None:
    console = rich_console()
    labels, counts = _label_bins(histogram), [f"{count:,}" for count in histogram.counts]
    label_width, count_width = max(map(len, labels)), max(map(len, counts))
    room = max(shutil.get_terminal_size((80, 40)).columns - label_width - count_width - 5, 10)
    block, largest = _Painter.for_console(console).shades[-1], max(histogram.counts)
    console.print(title, style="bold")
    for label, text, count in zip(labels, counts, histogram.counts, strict=True):
        bar = block * math.ceil(room * count / largest)
        console.print(f"{label:>{label_width}}  {text:>{count_width}}  {bar}".rstrip(), soft_wrap=True)
    if histogram.not_finite:
        console.print(f"missing or not finite: {histogram.not_finite:,}")


def _label_bins(histogram: Histogram) -> list[str]:
    bins = pairwise(histogram.edges)
    if histogram.of_integers:
        return [str(low) if high == low + 1 else f"{low} to {high - 1}" for low, high in bins]
    return [f"{low:.6g} to {high:.6g}" for low, high in bins]


@contextmanager
def _png_figure(path: str) -> Iterator[Any]:
    """Yield a matplotlib figure, and then save it."""
    if not path.lower().endswith(".png") and (path != "-" or sys.stdout.isatty()):
        raise UsageError(f"'{path}' is not the name of a PNG file.", hint="Write, for example, -o picture.png.")
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise UsageError("a PNG needs matplotlib.", hint="Install 'tensorprep[plot]', or leave out -o.") from None
    figure = Figure(figsize=(8, 7), dpi=150, layout="compressed")
    yield figure
    with error_context(path), AtomicWrite() as atomic, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name may hold letters that the font lacks
        figure.savefig(atomic.temporary_file(path), format="png", bbox_inches="tight", metadata={"Software": None})


def _draw_images(figure: Any, images: Images, title: str) -> None:
    count = len(images.pixels)
    columns = math.ceil(math.sqrt(count))
    for number, pixels in enumerate(images.pixels, 1):
        axes = figure.add_subplot(math.ceil(count / columns), columns, number, xticks=[], yticks=[])
        axes.imshow(np.broadcast_to(np.nan_to_num(pixels).clip(0, 1), (*pixels.shape[:2], 3)), interpolation="nearest")
    figure.suptitle(f"{title}\n{images.caption}", parse_math=False)


def _draw_histogram(figure: Any, histogram: Histogram, title: str) -> None:
    edges = np.array(histogram.edges, float) - 0.5 * histogram.of_integers
    axes = figure.add_subplot(box_aspect=0.6, xlabel="value", ylabel="count")
    axes.stairs(np.array(histogram.counts, float), edges, fill=True, edgecolor="C0", linewidth=1)
    if histogram.not_finite:
        title += f"\nmissing or not finite: {histogram.not_finite:,}"
    axes.set_title(title, parse_math=False)


def _draw_grid(figure: Any, grid: Grid, title: str) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap
    from matplotlib.ticker import MaxNLocator

    (rows, columns), scale = grid.shape, _Scale.from_grid(grid)
    values, colours = grid.values, colormaps["viridis"].with_extremes(bad="lightgrey")
    if grid.pattern:  # the faintest tile with entries must stand out from the white of those without
        values = np.where(values > 0, values, np.nan)
        colours = ListedColormap(colormaps["Blues"](np.linspace(0.45, 1, 256))).with_extremes(bad="white")
    axes = figure.add_subplot(box_aspect=np.clip(rows / columns, 1 / _MAX_STRETCH, _MAX_STRETCH))
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    image = axes.imshow(values, colours, vmin=scale.low, vmax=scale.high, extent=extent, aspect="auto")
    image.set_interpolation("nearest")
    axes.set_title(title, parse_math=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    if grid.pooled or not grid.pattern:
        figure.colorbar(image, label=_legend_text(grid).replace(", ", "\n"))


def _grid_shape(source: Source, most: tuple[int, int]) -> tuple[int, int]:
    """Return the numbers of rows and columns of tiles, in about the array's own proportions."""
    shape = plane_shape(source.shape)
    step = max(size / limit for size, limit in zip(shape, most, strict=True))
    rows, columns = (max(round(size / step), limit // _MAX_STRETCH, 1) for size, limit in zip(shape, most, strict=True))
    return rows, columns


def _legend_text(grid: Grid) -> str:
    if not grid.pooled:
        return grid.meaning
    rows, columns = (f"{round(size / tiles):,}" for size, tiles in zip(grid.shape, grid.values.shape, strict=True))
    return f"{grid.meaning}, in tiles of about {rows} x {columns}"
