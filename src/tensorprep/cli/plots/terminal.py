"""Plots made of characters."""

from __future__ import annotations

import math
import shutil
import string
from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np

from tensorprep.cli.console import rich_console
from tensorprep.cli.plots.scales import Scale, grid_shape, legend_text, to_label
from tensorprep.engine.inspection.images import read_images
from tensorprep.engine.inspection.points import Points
from tensorprep.engine.inspection.summaries import Histogram, compute_histogram, pool_into_grid
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array

_SHADES, _ASCII_SHADES = " ░▒▓█", " .+*#"
_COLOURS = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])
"""Stops along viridis."""
_BINS, _IMAGES = 20, 4
_MARKS = string.ascii_letters + string.digits
"""Of the categories in a scatter, which can so be told apart without colour."""
_HUES = (33, 208, 34, 160, 135, 130, 212, 142, 44)
"""Distinct ones of a terminal's 256 colours."""
_Styled = str | tuple[str, str]


def print_plot(source: Source, title: str, size: int | None, kind: str) -> None:
    if kind == "histogram":
        _print_histogram(compute_histogram(source, size or _BINS), title)
    elif kind == "image":
        _print_images(source, title, size)
    else:
        _print_grid(source, title, size, pattern=kind == "pattern")


def _print_grid(source: Source, title: str, size: int | None, *, pattern: bool) -> None:
    from rich.text import Text

    console, terminal = rich_console(), shutil.get_terminal_size((80, 40))
    # A tile is two characters wide, which is about square.
    most = (size, size) if size else (max(terminal.lines - 6, 8), max(terminal.columns // 2 - 1, 8))
    grid = pool_into_grid(source, grid_shape(source, most), pattern=pattern)
    scale, painter = Scale.from_grid(grid), _Painter.for_console(console)
    console.print(title, style="bold")
    _print_in_frame(console, [Text.assemble(*painter.tiles(row, pattern)) for row in scale.fractions(grid.values)])
    if grid.pooled or not pattern:
        ramp = painter.tiles(np.linspace(0, 1, 5), pattern)
        console.print(Text.assemble(f"{scale.low:.4g} ", *ramp, f" {scale.high:.4g}  {legend_text(grid)}"))


class _Painter(NamedTuple):
    shades: str
    coloured: bool

    @classmethod
    def for_console(cls, console: Any) -> _Painter:
        if not console.encoding.startswith("utf"):
            return cls(_ASCII_SHADES, False)
        return cls(_SHADES, bool(console.color_system) and not console.no_color)

    def image_lines(self, pixels: Array) -> list[list[_Styled]]:
        """Return the lines of an H x W x C image. In colour, a character shows two pixels, one above the other."""
        if not self.coloured:
            return [list(self.tiles(row, False)) for row in pixels.mean(axis=2)]
        levels = np.broadcast_to(np.nan_to_num(pixels * 255).round().astype(int), (*pixels.shape[:2], 3))
        colours = [[f"rgb({red},{green},{blue})" for red, green, blue in row] for row in levels.tolist()]
        return [
            [("▀", f"{above} on {below}") for above, below in zip_longest(upper, lower, fillvalue="default")]
            for upper, lower in zip(colours[::2], [*colours[1::2], []], strict=False)
        ]

    def tiles(self, fractions: Array, pattern: bool) -> Iterator[_Styled]:
        """Yield the text of each tile, with its colour if any. In a pattern, only a tile without entries is blank."""
        for fraction in fractions:
            if np.isnan(fraction):
                yield "??"
            elif self.coloured and (fraction or not pattern):
                yield "██", _viridis(fraction)
            else:
                yield 2 * self.shades[int(np.ceil(fraction * 4)) if pattern else round(fraction * 4)]


def _print_images(source: Source, title: str, size: int | None) -> None:
    from rich.text import Text

    console, terminal = rich_console(), shutil.get_terminal_size((80, 40))
    painter = _Painter.for_console(console)
    pixel_width = 1 if painter.coloured else 2
    most = (max(terminal.lines - 4, 32) * 2 // pixel_width, max(terminal.columns // pixel_width, 8))
    images = read_images(source, _IMAGES, (size, size) if size else most)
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


def print_scatter(points: Points, title: str, size: int | None) -> None:
    """Print a character for each place that has points: that of the one on top."""
    from rich.text import Text

    console, terminal = rich_console(), shutil.get_terminal_size((80, 40))
    height = size or max(min(terminal.lines - 8, terminal.columns // 2 - 1), 8)
    width = 2 * height
    across, up = Scale.from_values(points.x), Scale.from_values(points.y)
    columns = (across.fractions(points.x) * (width - 1)).round().astype(int)
    rows = ((1 - up.fractions(points.y)) * (height - 1)).round().astype(int)
    codes, marks, legend = _choose_marks(points)
    on_top = np.full((height, width), -1)
    np.maximum.at(on_top, (rows, columns), np.arange(len(codes)))
    lines = [Text.assemble(*(marks[codes[point]] if point >= 0 else " " for point in row)) for row in on_top]
    console.print(title, style="bold")
    _print_in_frame(console, lines)
    for direction, name, scale in zip(("across", "up"), points.axis_names, (across, up), strict=True):
        console.print(f"{direction}: {to_label(name)}, from {scale.low:.4g} to {scale.high:.4g}")
    if legend:
        console.print(Text.assemble(f"{to_label(points.colour_name)}:", *legend))
    if points.caption:
        console.print(points.caption)


def _choose_marks(points: Points) -> tuple[Array, list[_Styled], list[_Styled]]:
    """Return the number of each point's mark, the marks, and the legend."""
    if points.colours is None:
        return np.zeros(len(points.x), int), ["*"], []
    marks: list[_Styled]
    legend: list[_Styled] = []
    if points.categories is None:
        scale = Scale.from_values(points.colours)
        codes = (scale.fractions(points.colours) * 9).round()
        marks = [(str(level), _viridis(level / 9)) for level in range(10)]
        legend += [f" {scale.low:.4g} ", *marks, f" {scale.high:.4g}"]
    else:
        codes = points.colours
        marks = [(_MARKS[code], f"color({_HUES[code % len(_HUES)]})") for code in range(len(points.categories))]
        for mark, name in zip(marks, points.categories, strict=True):
            legend += ["  ", mark, f"={to_label(name)}"]
    gap = ("?", "grey50")
    if np.isnan(codes).any():
        legend += ["  ", gap, "=missing"]
    return np.nan_to_num(codes, nan=len(marks)).astype(int), [*marks, gap], legend


def _print_in_frame(console: Any, lines: list[Any]) -> None:
    from rich.text import Text

    top, side, bottom = ("┌─┐", "│", "└─┘") if console.encoding.startswith("utf") else ("+-+", "|", "+-+")
    width = len(lines[0])
    framed = [Text.assemble(side, line, side) for line in lines]
    for line in (top[0] + top[1] * width + top[2], *framed, bottom[0] + bottom[1] * width + bottom[2]):
        console.print(line, soft_wrap=True)


def _viridis(fraction: float) -> str:
    red, green, blue = (round(np.interp(fraction, np.linspace(0, 1, 5), stops)) for stops in _COLOURS.T)
    return f"rgb({red},{green},{blue})"
