"""Plots drawn by matplotlib. Names come from files, so none is read as mathtext."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensorprep.cli.plots.scales import MAX_STRETCH, Scale, grid_shape, legend_text, to_label
from tensorprep.engine.inspection.images import Images, read_images
from tensorprep.engine.inspection.points import Points
from tensorprep.engine.inspection.summaries import Grid, Histogram, compute_histogram, pool_into_grid
from tensorprep.io.storage.atomic import AtomicWrite, check_target
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array

_TILES, _BINS, _IMAGES = 400, 64, 16
_GAP_COLOUR = "lightgrey"
_LEGEND_ROWS = 26


@contextmanager
def png_figure(path: str) -> Iterator[Any]:
    """Yield a matplotlib figure, and then save it."""
    if not path.lower().endswith(".png") and (path != "-" or sys.stdout.isatty()):
        raise UsageError(f"'{path}' is not the name of a PNG file.", hint="Write, for example, -o picture.png.")
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise UsageError("a PNG needs matplotlib.", hint="Install 'tensorprep[plot]', or leave out -o.") from None
    with error_context(path):
        check_target(path)
    figure = Figure(figsize=(8, 7), dpi=150, layout="compressed")
    yield figure
    with error_context(path), AtomicWrite() as atomic, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name may hold letters that the font lacks
        figure.savefig(atomic.temporary_file(path), format="png", bbox_inches="tight", metadata={"Software": None})


def draw_plot(figure: Any, source: Source, title: str, size: int | None, kind: str) -> None:
    most = (size or _TILES,) * 2
    if kind == "histogram":
        _draw_histogram(figure, compute_histogram(source, size or _BINS), title)
    elif kind == "image":
        _draw_images(figure, read_images(source, _IMAGES, most), title)
    else:
        _draw_grid(figure, pool_into_grid(source, grid_shape(source, most), pattern=kind == "pattern"), title)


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

    (rows, columns), scale = grid.shape, Scale.from_grid(grid)
    values, colours = grid.values, colormaps["viridis"].with_extremes(bad=_GAP_COLOUR)
    if grid.pattern:  # the faintest tile with entries must stand out from the white of those without
        values = np.where(values > 0, values, np.nan)
        colours = ListedColormap(colormaps["Blues"](np.linspace(0.45, 1, 256))).with_extremes(bad="white")
    axes = figure.add_subplot(box_aspect=np.clip(rows / columns, 1 / MAX_STRETCH, MAX_STRETCH))
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    image = axes.imshow(values, colours, vmin=scale.low, vmax=scale.high, extent=extent, aspect="auto")
    image.set_interpolation("nearest")
    axes.set_title(title, parse_math=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    if grid.pooled or not grid.pattern:
        figure.colorbar(image, label=legend_text(grid).replace(", ", "\n"))


def draw_scatter(figure: Any, points: Points, title: str) -> None:
    axes = figure.add_subplot(box_aspect=1)
    axes.set_title(f"{title}\n{points.caption}".strip(), parse_math=False)
    axes.set_xlabel(to_label(points.axis_names[0]), parse_math=False)
    axes.set_ylabel(to_label(points.axis_names[1]), parse_math=False)
    style = {"s": np.clip(100_000 / len(points.x), 1.5, 30), "linewidths": 0}
    if points.colours is None:
        axes.scatter(points.x, points.y, **style)
        return
    gaps, name = np.isnan(points.colours), to_label(points.colour_name)
    axes.scatter(points.x[gaps], points.y[gaps], color=_GAP_COLOUR, **style)
    x, y, colours = points.x[~gaps], points.y[~gaps], points.colours[~gaps]
    missing = [("missing", _GAP_COLOUR)] if gaps.any() else []
    if points.categories is not None:
        palette = _list_category_colours()[: len(points.categories)]
        axes.scatter(x, y, color=palette[colours.astype(int)], **style)
        entries = [*zip(points.categories, palette, strict=True), *missing]
        _add_legend(axes, entries, name, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        return
    figure.colorbar(axes.scatter(x, y, c=colours, **style)).set_label(name, parse_math=False)
    if missing:
        _add_legend(axes, missing, "", loc="upper right")


def _list_category_colours() -> Array:
    """Return matplotlib's qualitative colours, the strong ones first, and none of the greys, which mean a gap."""
    from matplotlib import colormaps

    paired, darker = (colormaps[name](np.arange(20)) for name in ("tab20", "tab20b"))
    colours = np.concatenate([paired[::2], paired[1::2], *(darker[shade::4] for shade in (0, 2, 1, 3))])
    colours = np.concatenate([colours, colormaps["Set1"](np.arange(8)), colormaps["Dark2"](np.arange(7))])
    return colours[np.ptp(colours[:, :3], axis=1) > 0]


def _add_legend(axes: Any, entries: list[tuple[str, Any]], title: str, **placement: Any) -> None:
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], color=colour, marker="o", linestyle="") for _, colour in entries]
    columns = math.ceil(len(entries) / _LEGEND_ROWS)
    # The names are set afterwards, as matplotlib would leave out those that begin with an underscore.
    legend = axes.legend(handles, ["-"] * len(entries), title=title, ncols=columns, fontsize="small", **placement)
    legend.get_title().set_parse_math(False)
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=to_label(name), parse_math=False)
