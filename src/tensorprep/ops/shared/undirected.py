"""The two directions of an edge: finding them in an edge list or a matrix, so that a split keeps them together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.masks import any_true
from tensorprep.engine.alignment import Alignment, find_labelled_axes, find_unlabelled_rows, make_alignment
from tensorprep.engine.axes import EDGES
from tensorprep.engine.executors.elementwise import convert_dtype
from tensorprep.engine.executors.entries import coo_blocks
from tensorprep.engine.executors.factorize import factorize
from tensorprep.engine.executors.ordering import number_combinations
from tensorprep.engine.executors.select import select
from tensorprep.engine.executors.zip import zip_blocks
from tensorprep.engine.joining import common_id_dtype
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import load_values
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import index_dtype, is_integer
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import PartialShape
from tensorprep.model.table import find_edge_columns
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_shape
from tensorprep.ops.base.graph_op import EDGE_KEYS, is_square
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
    maps = {bundle[source].refers_to, bundle[target].refers_to}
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
    if set(followers) <= set(ends.keys) and label != EDGES:
        followers = find_unlabelled_rows(bundle, length)
    axes: dict[str, tuple[int, ...]] = dict.fromkeys(followers, (0,))
    axes |= dict.fromkeys(ends.keys, (ends.axis,))
    return make_alignment(bundle, axes | find_labelled_axes(bundle, {label} if label else set()), label)


def number_listed_edges(bundle: Bundle, ends: EdgeEnds) -> tuple[Array, int]:
    """Return the number of each edge's unordered pair of nodes, and how many pairs there are."""
    columns = _read_ends(bundle, ends)
    count = columns[0].shape[0]
    budget().require(_BYTES_PER_EDGE * count, f"pairing {count:,} edges")
    dtype = common_id_dtype([column.spec for column in columns])
    codes = factorize([convert_dtype(column, dtype) for column in columns]).codes
    return _number_pairs(*map(load_values, codes))


def _read_ends(bundle: Bundle, ends: EdgeEnds) -> list[Source]:
    """Return the sources and the targets, as vectors."""
    columns = [bundle.find(key) for key in ends.keys]
    if len(columns) == 2:
        return columns
    return [flatten(select(columns[0], range(end, end + 1), 1 - ends.axis)) for end in (0, 1)]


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
    """Return whether a matrix has edges between different nodes, and each in both directions."""
    return is_square(entries.spec) and _has_both_directions(block.coords for block in coo_blocks(entries))


def is_symmetric_list(rows: Alignment) -> bool:
    """As `has_symmetric_pattern`, for a numbered edge list that has a usual name and runs over this axis."""
    if columns := find_edge_columns(list(rows.axes)):
        ends = EdgeEnds([columns.source, columns.target])
        shape: PartialShape = (rows.length,)
    elif key := next((key for key in EDGE_KEYS if rows.axes.get(key)), None):
        ends = EdgeEnds([key], rows.axes[key][0])
        shape = (2, rows.length) if ends.axis else (rows.length, 2)
    else:
        return False
    specs = [rows.bundle.arrays[key].spec for key in ends.keys]
    if any(spec.sparse or spec.shape != shape or not is_integer(spec.dtype) for spec in specs):
        return False
    return _has_both_directions([each.data for each in pair] for pair in zip_blocks(_read_ends(rows.bundle, ends)))


def _has_both_directions(blocks_of_ends: Iterable[Sequence[Array]]) -> bool:
    """Compare checksums of the two directions, which takes one pass and no sort."""
    difference, has_edges = 0, False
    for ends in blocks_of_ends:
        sources, targets = (to_host(end).astype(np.uint64) for end in ends)
        difference += _checksum(sources, targets) - _checksum(targets, sources)
        has_edges = has_edges or any_true(sources != targets)
    return has_edges and difference % 2**64 == 0


def _checksum(sources: Array, targets: Array) -> int:
    mixed = (sources * _ODD_MULTIPLIER + targets) * _ODD_MULTIPLIER
    mixed ^= mixed >> np.uint64(32)
    return int(np.dot(mixed, mixed))
