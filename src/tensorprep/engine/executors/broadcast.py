"""The broadcast executor: a function of the values that several arrays have at each position."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import DeviceCache, to_host
from tensorprep.engine.executors.entries import eliminate_zeros, to_canonical
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.select import select
from tensorprep.engine.executors.zip import zip_blocks
from tensorprep.engine.runtime.context import budget, device_map, runtime
from tensorprep.engine.sources.basic import Mapped, RowWise, Streamed, load_values, on_device
from tensorprep.engine.sources.cursor import read_spans
from tensorprep.engine.sources.long_rows import flatten, split_rows, stack_rows, unflatten
from tensorprep.engine.sources.positions import is_increasing
from tensorprep.engine.sources.streams import block_spans, has_long_rows, rows_per_block
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Block, Dense, RowSparse

Function = Callable[[Sequence[Array]], Array]


class Broadcast(NamedTuple):
    source: Source
    shape: Shape
    """The source's shape, with axes of size 1 added so that it has the result's rank."""


def map_broadcast(
    operands: Sequence[Broadcast], spec: Spec, function: Function, *, after: Callable[[], None] | None, upload: bool
) -> Source:
    """Return the array of `spec` whose values `function` gives, from arrays of the operands' that broadcast together.

    Sparse operands have the result's shape, and it is taken to be zero where none of them stores a value. `function`
    runs on all threads, or with `upload` on the GPU. `after` is called at the end of each pass.
    """
    if spec.sparse:
        return _map_sparse(operands, spec, function, after, upload)
    if spec.rank and not has_long_rows(spec):
        return _map_whole_rows(operands, spec, function, after, upload)
    result = _map_dense(operands, spec, function, upload)
    inner = flatten(result) if has_long_rows(spec) else result

    def produce() -> Iterator[Block]:
        yield from inner.blocks()
        if after:
            after()

    streamed = Streamed(inner.spec, produce)
    return streamed if inner is result else unflatten(streamed, spec.sizes)


def _map_whole_rows(
    operands: Sequence[Broadcast], spec: Spec, function: Function, after: Callable[[], None] | None, upload: bool
) -> Source:
    """Return a map of the one operand that has the result's rows, which joins a chain of maps, or else a stream."""
    streamed = [each for each in operands if each.shape[0] > 1]
    if len(streamed) == 1 and streamed[0].source.shape == spec.shape and not has_long_rows(streamed[0].source.spec):
        return _map_lone_operand(streamed[0], operands, spec, function, after, upload)

    def produce() -> Iterator[Block]:
        yield from _map_rows(operands, spec, function, upload)
        if after:
            after()

    def reselect(positions: Positions, axis: int) -> Source | None:
        if axis or not is_increasing(positions) or any(each.source.shape[0] != each.shape[0] for each in streamed):
            return None
        fewer = [_select_rows(each, positions) if each in streamed else each for each in operands]
        return _map_whole_rows(fewer, spec.with_size(0, len(positions)), function, after, upload)

    row_wise = _plan_row_wise(streamed, operands, function, upload)
    return Streamed(spec, produce, reselect if streamed else None, row_wise=row_wise)


def _plan_row_wise(
    streamed: Sequence[Broadcast], operands: Sequence[Broadcast], function: Function, upload: bool
) -> RowWise | None:
    if not streamed or any(each.source.shape[0] != each.shape[0] for each in streamed):
        return None
    load_once = cache(_load)

    def combine(rows: Sequence[Block]) -> Block:
        given = {
            each: block.data.reshape(len(block.data), *each.shape[1:])
            for each, block in zip(streamed, rows, strict=True)
        }
        arrays = (given[each] if each in given else load_once(each) for each in operands)
        return Dense(function(list(map(runtime().device.put if upload else to_host, arrays))))

    return RowWise([each.source for each in streamed], combine)


def _select_rows(operand: Broadcast, positions: Positions) -> Broadcast:
    return Broadcast(select(operand.source, positions), (len(positions), *operand.shape[1:]))


def _map_lone_operand(
    lone: Broadcast,
    operands: Sequence[Broadcast],
    spec: Spec,
    function: Function,
    after: Callable[[], None] | None,
    upload: bool,
) -> Source:
    held = {each: DeviceCache(_load(each)) for each in operands if each is not lone}

    def compute(block: Block, _: Positions) -> Block:
        values = block.data if upload else to_host(block.data)
        return Dense(function([held[each].on_device_of(values) if each in held else values for each in operands]))

    source = on_device(lone.source) if upload else lone.source
    return Mapped(source, spec, compute, after=after, elementwise=not held)


def _map_dense(operands: Sequence[Broadcast], spec: Spec, function: Function, upload: bool) -> Source:
    if not spec.rank:
        return Streamed(spec, lambda: [Dense(np.asarray(function([_load(each) for each in operands]), spec.dtype))])
    if not has_long_rows(spec):
        return Streamed(spec, lambda: _map_rows(operands, spec, function, upload))
    if all(math.prod(each.shape) in (1, spec.cells) for each in operands):
        flat = [Broadcast(flatten(each.source), (math.prod(each.shape),)) for each in operands]
        return unflatten(_map_dense(flat, spec.replace(shape=(spec.cells,)), function, upload), spec.sizes)
    rows = [split_rows(unflatten(flatten(each.source), each.shape)) for each in operands]

    def map_row(number: int) -> Source:
        row_operands = [
            Broadcast(row(number if each.shape[0] > 1 else 0), each.shape[1:])
            for each, row in zip(operands, rows, strict=True)
        ]
        return _map_dense(row_operands, spec.replace(shape=spec.shape[1:]), function, upload)

    return stack_rows(spec, map_row)


def _map_rows(operands: Sequence[Broadcast], spec: Spec, function: Function, upload: bool) -> Iterator[Block]:
    """Stream the operands that have the result's rows side by side. The others are at most a row, and are held."""
    count, *row_shape = spec.sizes
    weight = sum(blocks.item_weight(each.source.spec.dtype) for each in operands if each.shape == spec.shape)
    most = rows_per_block(tuple(row_shape), spec.dtype, max(1, budget().block_items // max(weight, 1)))

    def read_rows(operand: Broadcast) -> Iterator[Array]:
        if operand.shape[0] != count or count == 1:
            values = _load(operand)
            values = runtime().device.put(values) if upload else values
            return (values for _ in block_spans(count, most))
        source = on_device(operand.source) if upload else operand.source
        stream = (rows.reshape(len(rows), *operand.shape[1:]) for rows in read_spans(source, block_spans(count, most)))
        return stream if upload else map(to_host, stream)

    return device_map(lambda arrays: Dense(function(arrays)), zip(*map(read_rows, operands), strict=True))


def _load(operand: Broadcast) -> Array:
    return load_values(operand.source, "an array that is broadcast").reshape(operand.shape)


def _map_sparse(
    operands: Sequence[Broadcast], spec: Spec, function: Function, after: Callable[[], None] | None, upload: bool
) -> Source:
    sparse = [each.source for each in operands if each.source.spec.sparse]
    dense = {each: DeviceCache(_load(each)) for each in operands if not each.source.spec.sparse}

    def compute(stored: Sequence[Block], rows: Positions) -> Block:
        stored = [block.map_arrays(runtime().device.put if upload else to_host) for block in stored]
        first, remaining = stored[0], iter(stored)
        arrays = [_gather(dense[each], first, rows) if each in dense else next(remaining).data for each in operands]
        return first.with_data(function(arrays))

    if len(sparse) == 1:
        source = to_canonical(on_device(sparse[0]) if upload else sparse[0])
        result = source.spec.replace(dtype=spec.dtype, nnz=None)
        return Mapped(
            source,
            result,
            lambda block, rows: compute([block], rows),
            after=after,
            elementwise=not dense,
            keeps_entries=True,
        )

    def produce() -> Iterator[Block]:
        yield from device_map(lambda stored: compute(stored, range(0)), zip_blocks(sparse))
        if after:
            after()

    by_rows = any(source.spec.layout != "csc" for source in sparse)
    entries = Streamed(spec.replace(layout="coo", canonical=by_rows), produce)
    return to_layout(eliminate_zeros(entries), spec.layout)


def _gather(dense: DeviceCache, block: Block, rows: Positions) -> Array:
    """Return a dense operand's values at the stored positions of a block."""
    values = dense.on_device_of(block.data)
    if isinstance(block, RowSparse):
        return values if len(values) == 1 else values[block.indices]
    axes = [axis for axis, size in enumerate(values.shape) if size != 1]
    if not axes:
        return values.reshape(1)
    coords = blocks.coordinates(block, rows)
    values = values.reshape([values.shape[axis] for axis in axes])
    if len(axes) == 1:
        return blocks.take_along(values, coords[axes[0]])
    return values[tuple(coords[axis] for axis in axes)]
