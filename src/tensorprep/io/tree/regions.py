"""Arithmetic between the boxes that HDF5 and Zarr read and write, and spans of an array's values in row-major order."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product

from tensorprep.model.source import Span
from tensorprep.model.spec import Shape

Region = tuple[slice, ...]
"""A box within an array: a start and a stop on every axis."""


def whole_region(shape: Shape) -> Region:
    return tuple(slice(0, size) for size in shape)


def origin_of(region: Region) -> Shape:
    return tuple(side.start for side in region)


def shape_of(region: Region) -> Shape:
    return tuple(side.stop - side.start for side in region)


def span_of(region: Region, shape: Shape) -> Span:
    """Return the span of a region whose values are consecutive in an array of `shape`."""
    start = 0
    for side, size in zip(region, shape, strict=True):
        start = start * size + side.start
    return start, start + math.prod(shape_of(region))


def relative_to(region: Region, outer: Region) -> Region:
    pairs = zip(region, origin_of(outer), strict=True)
    return tuple(slice(side.start - offset, side.stop - offset) for side, offset in pairs)


def intersect(first: Region, second: Region) -> Region | None:
    sides = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))
    return sides if all(side.start < side.stop for side in sides) else None


def split_region(region: Region, block: Shape) -> Iterator[Region]:
    """Yield the blocks of a region in row-major order. Those at its edges may be smaller."""
    sides = [range(side.start, side.stop, size) for side, size in zip(region, block, strict=True)]
    for origin in product(*sides):
        yield tuple(slice(start, min(start + side.step, side.stop)) for start, side in zip(origin, sides, strict=True))


def block_at(position: int, shape: Shape, block: Shape) -> Region:
    """Return the block of a regular grid that holds the value at a row-major `position`."""
    sides = []
    for size, step in zip(shape[::-1], block[::-1], strict=True):
        position, index = divmod(position, size)
        start = index - index % step
        sides.append(slice(start, min(start + step, size)))
    return tuple(sides[::-1])


def span_regions(start: int, stop: int, shape: Shape) -> Iterator[Region]:
    """Yield the few regions that make up a span, in order. The values of each are consecutive."""
    if not shape:
        yield ()
        return
    width = math.prod(shape[1:])
    while start < stop:
        row, offset = divmod(start, width)
        rows = (stop - start) // width
        if rows and not offset:
            yield slice(row, row + rows), *whole_region(shape[1:])
            start += rows * width
        else:
            end = min(stop, (row + 1) * width)
            yield from ((slice(row, row + 1), *inner) for inner in span_regions(offset, end - row * width, shape[1:]))
            start = end


def block_shape(shape: Shape, most: int, unit: Shape | None = None) -> Shape:
    """Return the largest block of at most `most` values, but at least one `unit`, grown from the last axis on.

    Without a `unit`, the values of such a block are consecutive. No axis may be empty.
    """
    block = list(map(min, unit, shape)) if unit else [1] * len(shape)
    for axis in reversed(range(len(shape))):
        block[axis] = min(shape[axis], block[axis] * max(1, most // math.prod(block)))
        if block[axis] < shape[axis]:
            break
    return tuple(block)


def chunk_row_shape(shape: Shape, chunks: Shape) -> Shape:
    """Return the shape of a row of chunks: the fewest whole chunks whose values are consecutive."""
    sizes = tuple(map(min, chunks, shape))
    axis = next((axis for axis, size in enumerate(sizes) if size > 1), len(shape))
    return sizes[: axis + 1] + shape[axis + 1 :]
