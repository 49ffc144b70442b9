"""Arrays as images: which axes are which, and the pixels of the first few."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorprep.engine.executors.entries import DuplicateMerger
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.select import select
from tensorprep.engine.sources.basic import load_values
from tensorprep.model.dtypes import is_integer, is_real
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array

_CHANNELS = (1, 3, 4)
_SMALLEST_SIDE = 8


class Images(NamedTuple):
    pixels: Array
    """N x H x W x C, from 0 to 1, with one channel or three. NaN where a value is not finite."""
    caption: str


def guess_axes(shape: Shape) -> str | None:
    """Return a letter for each axis, such as NHWC, or None if images have no such shape."""
    if len(shape) == 2:
        return "HW"
    if len(shape) not in (3, 4):
        return None
    batch = "N" * (len(shape) - 3)
    if shape[-1] in _CHANNELS:
        return f"{batch}HWC"
    if shape[-3] in _CHANNELS:
        return f"{batch}CHW"
    return None if batch else "NHW"


def looks_like_images(spec: Spec) -> bool:
    """Return whether the array has channels, or else holds uint8 or a stack of squares, and its sides are not tiny."""
    axes = guess_axes(spec.sizes)
    if axes is None or spec.sparse or not is_real(spec.dtype) or not spec.cells:
        return False
    height, width = (spec.sizes[axes.index(letter)] for letter in "HW")
    is_typical = "C" in axes or spec.dtype == np.uint8 or (axes == "NHW" and height == width)
    return is_typical and min(height, width) >= max(_SMALLEST_SIDE, max(height, width) // 8)


def read_images(source: Source, count: int, most: tuple[int, int]) -> Images:
    """Return the first `count` images, with only every nth pixel of those that exceed `most` rows or columns."""
    axes = guess_axes(source.shape)
    if axes is None or not is_real(source.spec.dtype) or 0 in source.shape:
        raise UsageError(
            f"{source.spec} is not an image.", hint="Images are HW, HWC or CHW with 1, 3 or 4 channels, or a stack."
        )
    sizes = dict(zip(axes, source.shape, strict=True))
    step = max(math.ceil(sizes[letter] / limit) for letter, limit in zip("HW", most, strict=True))
    limits = {"N": count, "C": 3}
    for axis, (letter, size) in enumerate(sizes.items()):
        source = select(source, range(min(size, limits[letter])) if letter in limits else range(0, size, step), axis)
    values = load_values(to_layout(source, "dense", DuplicateMerger(announce=False)), "the images")
    values = values.transpose([axes.index(letter) for letter in "NHWC" if letter in axes])
    values = np.expand_dims(values, [axis for axis, letter in enumerate("NHWC") if letter not in axes])
    low, high = _value_range(values)
    pixels = np.where(np.isfinite(values), (values / 2 - np.float64(low / 2)) / (high / 2 - low / 2 or 1), np.nan)
    remarks = [f"as {axes}", f"from {low:.4g} to {high:.4g}"]
    if len(values) < sizes.get("N", 1):
        remarks.append(f"the first {len(values)} of {sizes['N']:,}")
    if step > 1:
        remarks.append(f"1 in {step} rows and columns")
    return Images(pixels.astype(np.float32), ", ".join(remarks))


def _value_range(values: Array) -> tuple[float, float]:
    """Return 0 to 1 or 0 to 255 where colours fit that. Other values, and grey ones, are stretched."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
    if low >= 0 and (values.shape[-1] > 1 or low == high):
        if high <= 1:
            return 0, 1
        if high <= 255 and is_integer(values.dtype):
            return 0, 255
    return low, high
