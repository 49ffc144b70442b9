"""The range, mean and spread of an array's values."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorprep.engine.inspection.cells import cells
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array


class Statistics(NamedTuple):
    """The first four are of the finite values, zeros that are not stored included. Complex numbers have none."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    nonzero: int
    nan: int
    inf: int


class _Moments(NamedTuple):
    size: int = 0
    mean: float = 0.0
    std: float = 0.0

    def joined(self, other: _Moments) -> _Moments:
        """Without a sum of squares, which would cancel or overflow."""
        size = self.size + other.size
        if not self.size or not other.size:
            return self if self.size else other
        ours, theirs = self.size / size, other.size / size
        apart = (other.mean / 2 - self.mean / 2) * (2 * math.sqrt(ours * theirs))
        std = math.hypot(self.std * math.sqrt(ours), other.std * math.sqrt(theirs), apart)
        return _Moments(size, self.mean * ours + other.mean * theirs, std)


def statistics(source: Source) -> Statistics:
    """For an array of numbers."""
    moments, extremes = _Moments(), []
    seen = nonzero = nan = inf = 0
    for each in cells(source):
        values = each.values
        seen += len(values)
        nonzero += int(np.count_nonzero(values))
        if values.dtype.kind in "fc" and not (finite := np.isfinite(values)).all():
            missing = int(np.count_nonzero(np.isnan(values)))
            nan, inf = nan + missing, inf + int(np.count_nonzero(~finite)) - missing
            values = values[finite]
        if len(values) and values.dtype.kind != "c":
            low, high = (_plain(value) for value in (values.min(), values.max()))
            extremes += [low, high]
            moments = moments.joined(_moments(values, max(high, -low)))
    if (zeros := math.prod(source.shape) - seen) and source.spec.dtype.kind != "c":
        extremes.append(_plain(source.spec.dtype.type(0)))
        moments = moments.joined(_Moments(zeros))
    if not extremes:
        return Statistics(None, None, None, None, nonzero, nan, inf)
    return Statistics(min(extremes), max(extremes), moments.mean, moments.std, nonzero, nan, inf)


def _plain(value: Array) -> float:
    return float(value) if value.dtype.kind == "f" else int(value)


def _moments(values: Array, largest: float) -> _Moments:
    scale = 1 if 1e-100 < largest < 1e100 or not largest else largest
    scaled = (values if scale == 1 else values / scale).astype(np.float64)
    mean = scaled.mean()
    scaled -= mean
    return _Moments(len(values), float(mean) * scale, math.sqrt(np.square(scaled, out=scaled).mean()) * scale)
