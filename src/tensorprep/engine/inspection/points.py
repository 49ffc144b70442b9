"""The points of a scatter: a sample of the rows, with two coordinates and a colour each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.engine.executors.entries import DuplicateMerger
from tensorprep.engine.executors.groups import find_groups
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.select import select
from tensorprep.engine.inspection.cells import split_gaps
from tensorprep.engine.sources.basic import load_values
from tensorprep.engine.sources.widened import widen
from tensorprep.model.dtypes import is_float, is_integer, is_real, is_temporal, value_dtype
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import fill_missing
from tensorprep.model.source import Positions, Source
from tensorprep.model.tensors import Array
from tensorprep.model.text import to_text

MAX_POINTS = 100_000
MAX_CATEGORIES = 50
_MAX_CLASSES = 20
"""Integers with more distinct values are taken for amounts."""


class Points(NamedTuple):
    """In the order in which to draw them: gaps first, and the others mixed, so that no category hides another."""

    x: Array
    y: Array
    axis_names: Sequence[str]
    colours: Array | None
    """Numbers, or positions in `categories`. NaN is a gap."""
    categories: list[str] | None
    colour_name: str
    caption: str
    """What is left out."""


def sample_points(
    coordinates: Sequence[Source], axis_names: Sequence[str], colouring: Source | None, colour_name: str
) -> Points:
    """Return points from two arrays of one value a row, and a vector of colours. The sample is always the same."""
    count, rng = coordinates[0].shape[0], np.random.default_rng(0)
    rows: Positions = range(count)
    remarks = []
    if count > MAX_POINTS:  # one from each of equal runs, which takes no memory for the other rows
        edges = np.linspace(0, count, MAX_POINTS + 1).astype(np.int64)
        rows = rng.integers(edges[:-1], edges[1:])
        remarks.append(f"a random sample of {MAX_POINTS:,} of {count:,} rows")
    x, y = (_read_numbers(select(source, rows), name) for source, name in zip(coordinates, axis_names, strict=True))
    order = rng.permutation(np.flatnonzero(~np.isnan(x) & ~np.isnan(y)))
    if not len(order):
        raise DataError("there is nothing to draw, as no row has a finite number in both columns.")
    if len(order) < len(rows):
        remarks.append(f"missing or not finite: {len(rows) - len(order):,}")
    colours = categories = None
    if colouring is not None:
        colours, categories = _read_colours(select(colouring, rows), colour_name)
        order = order[np.argsort(~np.isnan(colours[order]), kind="stable")]
        colours = colours[order]
    return Points(x[order], y[order], axis_names, colours, categories, colour_name, "; ".join(remarks))


def _read_numbers(source: Source, name: str) -> Array:
    """Return a float64 for each row, which is NaN where the value is missing or infinite."""
    source = widen(source)
    if not is_real(value_dtype(source.spec.dtype)):
        hint = "Count times with cast first." if is_temporal(source.spec.dtype) else ""
        raise UsageError(f"a scatter needs real numbers, and {name} is {source.spec}.", hint=hint)
    values, gaps = split_gaps(load_values(to_layout(source, "dense", DuplicateMerger(announce=False)), "the points"))
    return np.where(gaps | ~np.isfinite(values), np.nan, values.astype(np.float64)).ravel()


def _read_colours(source: Source, name: str) -> tuple[Array, list[str] | None]:
    dtype, is_categorical = value_dtype(source.spec.dtype), source.spec.categories is not None
    if (is_float(dtype) or is_temporal(dtype)) and not is_categorical:
        return _read_numbers(source, name), None
    groups = find_groups(source, name)
    count = groups.size - groups.has_missing()
    if is_integer(dtype) and count > _MAX_CLASSES and not is_categorical:
        return _read_numbers(source, name), None
    shown = np.arange(count)
    if count > MAX_CATEGORIES:
        shown = np.sort(np.argsort(-groups.counts()[:count], kind="stable")[: MAX_CATEGORIES - 1])
    codes = np.full(groups.size, np.nan)
    codes[:count] = len(shown)
    codes[shown] = np.arange(len(shown))
    names = to_text(fill_missing(load_values(select(groups.names, shown)))).tolist()
    if len(shown) < count:
        names.append(f"{count - len(shown):,} others")
    return codes[groups.codes], names
