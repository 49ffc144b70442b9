"""What the terminal and a PNG share: scales, colours and captions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorprep.cli.options import one_line
from tensorprep.engine.inspection.summaries import Grid, plane_shape
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array

MAX_STRETCH = 4
"""A long, thin array is drawn no thinner than this, so that its short side still shows."""
_LONGEST_LABEL = 40


class Scale(NamedTuple):
    low: float
    high: float

    @classmethod
    def from_grid(cls, grid: Grid) -> Scale:
        scale = cls.from_values(grid.values)
        return cls(0, scale.high or 1) if grid.pattern else scale

    @classmethod
    def from_values(cls, values: Array) -> Scale:
        finite = values[np.isfinite(values)]
        return cls(float(finite.min()), float(finite.max())) if len(finite) else cls(0.0, 0.0)

    def fractions(self, values: Array) -> Array:
        return (values / 2 - self.low / 2) / (self.high / 2 - self.low / 2 or 1)


def grid_shape(source: Source, most: tuple[int, int]) -> tuple[int, int]:
    """Return the numbers of rows and columns of tiles, in about the array's own proportions."""
    shape = plane_shape(source.shape)
    step = max(size / limit for size, limit in zip(shape, most, strict=True))
    rows, columns = (max(round(size / step), limit // MAX_STRETCH, 1) for size, limit in zip(shape, most, strict=True))
    return rows, columns


def legend_text(grid: Grid) -> str:
    if not grid.pooled:
        return grid.meaning
    rows, columns = (f"{round(size / tiles):,}" for size, tiles in zip(grid.shape, grid.values.shape, strict=True))
    return f"{grid.meaning}, in tiles of about {rows} x {columns}"


def to_label(text: str) -> str:
    """Return the user's text on one line, and short enough to leave room for the picture."""
    return one_line(text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "...")
