"""The two directions of an edge: finding them in an edge list or a matrix, so that a split keeps them together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.engine.executors.entries import coo_blocks
from tensorprep.engine.executors.factorize import factorize
from tensorprep.engine.executors.groups import number_combinations
from tensorprep.engine.executors.select import select
from tensorprep.engine.packing import read_unpacked
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import load_values
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import index_dtype
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.table import find_edge_columns
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_shape
from tensorprep.ops.base.graph_op import EDGE_KEYS, is_square
from tensorprep.ops.shared.alignment import EDGES, Alignment, find_labelled_axes, find_unlabelled_rows, make_alignment
from tensorprep.ops.shared.joining import common_id_dtype, convert_dtype
from tensorprep.ops.shared.operands import require_sortable

_BYTES_PER_EDGE = 80
"""Both ends, as they are and in order, and the sort of those."""
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class EdgeEnds(NamedTuple):
    """Where the ends of an edge list are: in two columns, or in one matrix whose `axis` runs over the edges."""

    keys: list[str]
    axis: int = 0


def find_edge_ends(bundle: Bundle, patterns: Sequence[str], axis: int | str | None) -> EdgeEnds:
    """Return the edge list among the arrays that `patterns` match, or else among all."""
    keys = bundle.matching(patterns) or bundle.data_keys()
    if columns := find_edge_columns(keys):
        return _require_one_map(bundle, columns.source, columns.target)
    first = next((key for key in keys if key in EDGE_KEYS), keys[0] if keys else "")
    if patterns or first in EDGE_KEYS or len(keys) == 1:
        spec = bundle.arrays[first].spec
        if spec.sparse:
            raise UsageError(f"the edges of '{first}' are its entries.", hint="Add --by entries.")
        if spec.rank == 1 and len(keys) > 1 and bundle.arrays[keys[1]].spec.rank == 1:
            return _require_one_map(bundle, first, keys[1])
        if spec.rank == 2:
            return EdgeEnds([first], _find_edge_axis(bundle, first, axis))
    raise UsageError(
        f"--undirected finds no edge list in {bundle.describe(keys)}.",
        hint="Name its matrix, or its source and target columns, with --key.",
    )


def _require_one_map(bundle: Bundle, source: str, target: str) -> EdgeEnds:
    maps = {bundle.id_axes.get(source), bundle.id_axes.get(target)}
    if len(maps - {None}) > 1:
        raise UsageError(
            f"'{source}' and '{target}' have different maps, so one number means two nodes.",
            hint="Number them with remap-ids --shared.",
        )
    for key in (source, target):
        require_sortable(bundle.arrays[key].spec, f"'{key}'")
    return EdgeEnds([source, target])


def _find_edge_axis(bundle: Bundle, key: str, axis: int | str | None) -> int:
    spec = bundle.arrays[key].spec
    fitting = [number for number, widths in enumerate([(2, 3), (2,)]) if spec.shape[1 - number] in widths]
    if isinstance(axis, int):
        fitting = [number for number in fitting if number == spec.axis(axis)]
    elif len(fitting) > 1:
        fitting = [number for number in fitting if bundle.label(key, number) == (axis or EDGES)] or fitting
    if not fitting:
        raise UsageError(f"an edge list is 2 x E, E x 2 or E x 3, along --axis if that is given. '{key}' is {spec}.")
    if len(fitting) > 1:
        raise UsageError(f"an edge list of shape {format_shape(spec.shape)} reads both ways.", hint="Add --axis.")
    return fitting[0]


def align_edges(bundle: Bundle, ends: EdgeEnds, patterns: Sequence[str]) -> Alignment:
    """Return the edge list with the arrays that have its label, or have none and a row for each edge."""
    label = bundle.label(ends.keys[0], ends.axis)
    length = bundle.arrays[ends.keys[0]].spec.shape[ends.axis]
    followers = bundle.matching(patterns)
    if not followers and label != EDGES:
        followers = find_unlabelled_rows(bundle, length)
    axes: dict[str, tuple[int, ...]] = dict.fromkeys(followers, (0,))
    axes |= dict.fromkeys(ends.keys, (ends.axis,))
    return make_alignment(bundle, axes | find_labelled_axes(bundle, {label} if label else set()), label)


def number_listed_edges(bundle: Bundle, ends: EdgeEnds) -> tuple[Array, int]:
    """Return the number of each edge's unordered pair of nodes, and how many pairs there are."""
    columns = [read_unpacked(bundle, key) for key in ends.keys]
    count = columns[0].shape[ends.axis]
    budget().require(_BYTES_PER_EDGE * count, f"pairing {count:,} edges")
    if len(columns) == 1:
        columns = [select(columns[0], range(end, end + 1), 1 - ends.axis) for end in (0, 1)]
    dtype = common_id_dtype([column.spec for column in columns])
    codes = factorize([convert_dtype(column, dtype) for column in columns]).codes
    return _number_pairs(*(load_values(each).ravel() for each in codes))


def number_entries(entries: Source, count: int) -> tuple[Array, int]:
    """As `number_listed_edges`, for the `count` entries of a square matrix."""
    budget().require(_BYTES_PER_EDGE * count, f"pairing {count:,} edges")
    ends = np.empty((2, count), index_dtype(*entries.shape))
    start = 0
    for block in coo_blocks(entries):
        ends[:, start : start + len(block.data)] = [to_host(coord) for coord in block.coords]
        start += len(block.data)
    return _number_pairs(*ends)


def _number_pairs(sources: Array, targets: Array) -> tuple[Array, int]:
    return number_combinations([np.minimum(sources, targets), np.maximum(sources, targets)])


def has_symmetric_pattern(entries: Source) -> bool:
    """Return whether a matrix has edges between different nodes, and each in both directions.

    It compares checksums of the two directions, which takes one pass and no sort.
    """
    if not is_square(entries.spec):
        return False
    difference, has_edges = 0, False
    for block in coo_blocks(entries):
        rows, columns = (to_host(coord).astype(np.uint64) for coord in block.coords)
        difference += _checksum(rows, columns) - _checksum(columns, rows)
        has_edges = has_edges or bool((rows != columns).any())
    return has_edges and difference % 2**64 == 0


def _checksum(rows: Array, columns: Array) -> int:
    mixed = (rows * _ODD_MULTIPLIER + columns) * _ODD_MULTIPLIER
    mixed ^= mixed >> np.uint64(32)
    return int(np.dot(mixed, mixed))
