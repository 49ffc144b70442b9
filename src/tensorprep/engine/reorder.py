"""Rows in any order, with repeats, from one ascending pass over the source.

The wanted rows are read in runs that fit in memory. Each run is put in the order of its rows' destinations
and kept, and each stretch of the result is then put together from a slice of every run.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import to_host
from tensorprep.backend.segments import lengths_of, offsets_of
from tensorprep.engine.positions import distinct, even_cuts
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import InMemory, Streamed, load, picked
from tensorprep.engine.spool import Spool
from tensorprep.engine.streams import gathered, numbered, rows_per_block, spans
from tensorprep.engine.threads import device_map
from tensorprep.model.source import Block, Positions, Source, as_array
from tensorprep.model.tensors import Array, Compressed

BYTES_PER_POSITION = 16
"""The positions themselves, and the masks and counts that go with them."""


class _Run(NamedTuple):
    rows: Block
    destinations: Array


def reordered(source: Source, positions: Positions) -> Iterator[Block]:
    runtime().require(BYTES_PER_POSITION * len(positions), f"reordering {len(positions):,} rows")
    if isinstance(source, InMemory):
        return _taken(source.tensor, as_array(positions))
    axis = source.spec.major or 0
    wanted, positions = distinct(positions, source.shape[axis]), as_array(positions)
    subset = source.spec.resized(axis, len(wanted)).but(nnz=source.spec.nnz)
    if subset.nbytes is not None and subset.nbytes * (1 + subset.sparse) <= runtime().memory // 4:
        return _taken(load(Streamed(subset, lambda: picked(source, wanted))), _places(wanted, positions))
    return _through_runs(source, wanted, positions)


def _through_runs(source: Source, wanted: Positions, positions: Array) -> Iterator[Block]:
    spool, runs = Spool(), []
    counts = np.zeros(len(positions) if source.spec.sparse else 0, np.int64)
    for start, block in numbered(gathered(picked(source, wanted), runtime().run_items)):
        ids = wanted[start : start + blocks.length(block)]
        if not len(ids):
            continue
        destinations = np.flatnonzero((positions >= ids[0]) & (positions <= ids[-1]))
        places = _places(ids, positions[destinations])
        if isinstance(block, Compressed):
            counts[destinations] = to_host(lengths_of(block.indptr))[places]
        for first, last in _stretches(block, places, runtime().run_items):
            rows = blocks.take(block, places[first:last])
            runs.append(_Run(rows.map_arrays(spool.keep), spool.keep(destinations[first:last])))
    if source.spec.sparse:
        edges = even_cuts(offsets_of(counts), runtime().run_items)
    else:
        most = rows_per_block(source.shape[1:], source.spec.dtype, runtime().run_items)
        edges = [*range(0, len(positions), most), len(positions)]
    cuts = [run.destinations[:].searchsorted(edges) for run in runs]
    with runtime().reporter.progress("reordering", source.spec.nbytes) as advance:
        for number, (start, stop) in enumerate(pairwise(edges)):
            slices = [(run, int(cut[number]), int(cut[number + 1])) for run, cut in zip(runs, cuts, strict=True)]
            yield from _stretch([item for item in slices if item[1] < item[2]], start, stop)
            advance((source.spec.nbytes or 0) * (stop - start) // len(positions))


def _stretch(slices: list[tuple[_Run, int, int]], start: int, stop: int) -> Iterator[Block]:
    order = np.empty(stop - start, np.int64)
    order[np.concatenate([run.destinations[first:last] for run, first, last in slices]) - start] = np.arange(len(order))
    return _taken(blocks.join([blocks.cut(run.rows, first, last) for run, first, last in slices]), order)


def _taken(block: Block, places: Array) -> Iterator[Block]:
    stretches = _stretches(block, places, runtime().block_items)
    return device_map(lambda span: blocks.take(block, places[span[0] : span[1]]), stretches)


def _stretches(block: Block, places: Array, items: int) -> Iterator[tuple[int, int]]:
    """Spans of `places` whose rows hold about `items` values."""
    if isinstance(block, Compressed):
        return pairwise(even_cuts(offsets_of(to_host(lengths_of(block.indptr))[places]), items))
    return spans(len(places), rows_per_block(block.shape[1:], block.data.dtype, items))


def _places(wanted: Positions, positions: Array) -> Array:
    """Where each position stands among the ascending `wanted`."""
    if not isinstance(wanted, range):
        return wanted.searchsorted(positions)
    return positions if wanted.start == 0 and wanted.step == 1 else (positions - wanted.start) // wanted.step
