"""`plot`: draws an array's grid of tiles, in the terminal or as a PNG."""

from __future__ import annotations

import shutil
import sys
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import click
import numpy as np

from tensorprep.cli.base import Command, Parsed, Text
from tensorprep.cli.console import rich_console
from tensorprep.cli.options import one_line, open_inputs, setting_options
from tensorprep.engine.inspection.summaries import Grid, plane_shape, pool_into_grid
from tensorprep.io.storage.atomic import AtomicWrite
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array
from tensorprep.ops.base.kinds import choice, integer

_SHADES, _ASCII_SHADES = " ░▒▓█", " .+*#"
_COLOURS = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])
"""Stops along viridis."""
_PNG_TILES = 400
_MAX_STRETCH = 4
"""A long, thin array is drawn no thinner than this, so that its short side still shows."""


@click.command("plot", cls=Command, group="Inspecting", example="adjacency.npz", params=setting_options(writes=False))
@click.argument("address", metavar="IN", type=Text())
@click.option("--key", type=Text(), metavar="KEY", help="The array to draw.")
@click.option("--kind", type=Parsed(choice("pattern", "heat")), help="[default: pattern if sparse, else heat]")
@click.option("--size", type=Parsed(integer(2, 2000)), help="The most tiles a side. [default: to fit; 400 in a PNG]")
@click.option("-o", "--output", type=Text(), metavar="FILE.png", help="Write a picture. Needs tensorprep[plot].")
def plot(address: str, key: str | None, kind: str | None, size: int | None, output: str | None, **values: Any) -> None:
    """Draw an array's sparsity pattern or heat map.

    Values are pooled into tiles as they are read, so any size works. Axes after the second are pooled too.
    """

    with open_inputs(values) as open_address:
        bundle = open_address(address)
        with error_context(address):
            key = key or bundle.default_key()
            source = bundle.find(key)
        title = one_line(f"{key}: {source.spec}")
        pattern = kind == "pattern" if kind else source.spec.sparse
        if output is None:
            print_picture(source, title, size, pattern=pattern)
        else:
            write_picture(source, title, size, output, pattern=pattern)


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


def print_picture(source: Source, title: str, size: int | None, *, pattern: bool) -> None:
    from rich.text import Text

    console, terminal = rich_console(), shutil.get_terminal_size((80, 40))
    # A tile is two characters wide, which is about square.
    most = (size, size) if size else (max(terminal.lines - 6, 8), max(terminal.columns // 2 - 1, 8))
    grid = pool_into_grid(source, _grid_shape(source, most), pattern=pattern)
    scale, has_unicode = _Scale.from_grid(grid), console.encoding.startswith("utf")
    painter = _Painter(
        _SHADES if has_unicode else _ASCII_SHADES, has_unicode and bool(console.color_system) and not console.no_color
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


def write_picture(source: Source, title: str, size: int | None, path: str, *, pattern: bool) -> None:
    if not path.lower().endswith(".png") and (path != "-" or sys.stdout.isatty()):
        raise UsageError(f"'{path}' is not the name of a PNG file.", hint="Write, for example, -o picture.png.")
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise UsageError("a PNG needs matplotlib.", hint="Install 'tensorprep[plot]', or leave out -o.") from None
    figure = Figure(figsize=(8, 7), dpi=150, layout="compressed")
    _draw(figure, pool_into_grid(source, _grid_shape(source, (size or _PNG_TILES,) * 2), pattern=pattern), title)
    with error_context(path), AtomicWrite() as atomic, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name may hold letters that the font lacks
        figure.savefig(atomic.temporary_file(path), format="png", bbox_inches="tight", metadata={"Software": None})


def _draw(figure: Any, grid: Grid, title: str) -> None:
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
