"""`bin`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.quantiles import quantiles
from tensorprep.engine.sources.basic import Mapped, from_array, load_values
from tensorprep.engine.sources.long_rows import flatten, unflatten
from tensorprep.engine.sources.widened import widen
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import (
    EXACT_IN_FLOAT,
    FLOAT64,
    DType,
    format_dtype,
    is_bool,
    is_datetime,
    is_exact,
    is_float,
    is_integer,
    is_real,
    is_temporal,
    is_timedelta,
    masked_dtype,
    value_dtype,
)
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.missing import fill_missing, missing_mask, with_missing
from tensorprep.model.scalars import parse_number
from tensorprep.model.source import Positions, Source, positions_to_array
from tensorprep.model.spec import Categories, Spec
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.times import compare_times, parse_duration, parse_time
from tensorprep.ops.base.column_op import ColumnOp, require_learnt
from tensorprep.ops.base.fitted_op import Learns, State
from tensorprep.ops.base.kinds import integer, list_of
from tensorprep.ops.base.op import param
from tensorprep.ops.shared.operands import value_range
from tensorprep.ops.shared.statistics import finer_time_dtype

_NUMBER = np.dtype(np.int32)
_MAX_BINS = 1 << 16


class Bin(ColumnOp):
    """Replace each number or time by the number of its bin, from 0.

    A value on an edge goes to the later bin. The first and last bins have no outer edge, so N edges make N + 1 bins.
    Missing values and NaN give missing values. The result is dense int32, and a vector becomes a categorical of all
    the bins, so one-hot gives each a column, used or not.

    Quantiles are NumPy's linear ones, of each column, and are fitted. Where several are equal, the bins between them
    stay empty, and the later ones keep their numbers.
    """

    name = "bin"
    group = "Values"
    example = "ratings.csv --key rating --edges 2,4 -o out/ratings.csv"

    quantiles: int | None = param(integer(2, _MAX_BINS), "Make this many bins of about equally many rows.", None)
    edges: tuple[str, ...] | None = param(
        list_of(str, "X,Y,...", "Sequence[float | str] | float"),
        "Where each bin after the first begins: ascending numbers, dates, or durations such as 90m.",
        None,
    )

    table: Array | None = None
    """For the array at hand, a column of edges for each of its columns, or one for all."""

    def validate(self) -> None:
        if self.exactly_one("quantiles", "edges") == "edges" and not self.edges:
            raise UsageError("--edges is empty.")

    def choose_keys(self, bundle: Bundle, offered: Sequence[str] | None) -> list[str]:
        return list(offered or [bundle.default_key()])

    def learns(self, bundle: Bundle) -> Learns | None:
        return Learns.STATISTICS if self.quantiles else None

    def signature(self) -> str:
        return f"{self.name} quantiles={self.quantiles}"

    def learn_arrays(self, train: Bundle, keys: Mapping[str, str]) -> State:
        return {f"{key}/edges": from_array(self._learn_edges(train, own)) for key, own in keys.items()}

    def _learn_edges(self, train: Bundle, key: str) -> Array:
        source, count = widen(train.find(key)), self.quantiles or 0
        with error_context(f"'{key}'"):
            self.plan(source.spec)

        def find(dtype: DType) -> Array:
            found = quantiles(source.with_spec(nullable=True), 0, [step / count for step in range(1, count)], dtype)
            return np.moveaxis(load_values(to_layout(found, "dense"), "the edges"), -1, 0).copy()

        dtype = value_dtype(source.spec.dtype)
        edges = find((finer_time_dtype(dtype) or dtype) if is_temporal(dtype) else np.promote_types(dtype, FLOAT64))
        require_learnt(missing_mask(edges).any(axis=0) | (source.shape[0] == 0), train, key)
        if is_integer(dtype) and (np.abs(edges) >= EXACT_IN_FLOAT).any():
            return find(dtype)  # rounded up, which parts integers alike
        return edges

    def for_array(self, bundle: Bundle, key: str) -> Bin:
        op, variable = super().for_array(bundle, key), bundle[key]
        if self.edges is None:
            return op
        self.plan(widen(variable.source).spec)
        with error_context("--edges"):
            return op.replace(table=_parse_edges(self.edges, value_dtype(variable.spec.dtype), variable.zone))

    def for_values(self, bundle: Bundle, key: str) -> Bin:
        return self if self.state is None else self.replace(table=self.load_by_column(bundle, key, "edges"))

    def plan(self, spec: Spec) -> Spec:
        dtype = value_dtype(spec.dtype)
        if not (is_real(dtype) or is_temporal(dtype)):
            raise UsageError(f"only real numbers and times have bins, not {format_dtype(dtype)}.")
        if self.quantiles and not spec.rank:
            raise UsageError("a single value has no rows to take quantiles of.")
        count = self.quantiles or len(self.edges or ()) + 1
        categories = Categories(np.arange(count, dtype=_NUMBER), ordered=True) if spec.rank == 1 else None
        return Spec(
            "dense", spec.shape, _NUMBER if is_exact(spec.dtype) else masked_dtype(_NUMBER), categories=categories
        )

    def run(self, source: Source) -> Source:
        result = self.plan(source.spec)
        if self.table is None or not result.cells:
            return from_array(np.zeros(source.shape, result.dtype)).with_spec(categories=result.categories)
        table = self.table.reshape(len(self.table), math.prod(self.table.shape[1:]))

        def number(block: Block, places: Positions) -> Block:
            values = to_host(block.data)
            gaps = missing_mask(values)
            if gaps.all():  # a column of empty cells may have been read as any type
                return Dense(np.zeros(len(values), result.dtype))
            bins = _count_edges(fill_missing(values), table, places).astype(_NUMBER)
            return Dense(with_missing(bins, gaps) if result.nullable else bins)

        flat = Mapped(flatten(to_layout(source, "dense")), result.replace(shape=(result.cells,)), number)
        return unflatten(flat, source.shape)


def _count_edges(values: Array, table: Array, places: Positions) -> Array:
    """Return how many edges each value has reached. `places` are the values' flat positions, which tell the column."""
    if (is_datetime(values.dtype), is_timedelta(values.dtype)) != (is_datetime(table.dtype), is_timedelta(table.dtype)):
        raise DataError(f"the edges of --fit are {table.dtype}, and the values are {values.dtype}.")
    count, width = table.shape
    differ_in_unit = is_temporal(values.dtype) and values.dtype != table.dtype
    if width == 1 and not differ_in_unit:
        return table[:, 0].searchsorted(values, side="right")
    columns, reached = positions_to_array(places) % width, np.zeros(len(values), np.int64)
    for power in reversed(range(count.bit_length())):  # a binary search in all columns at once
        trial = np.minimum(reached + (1 << power), count)
        edges = table[trial - 1, columns]
        passes = compare_times(np.greater_equal, values, edges) if differ_in_unit else values >= edges
        reached = np.where(passes, trial, reached)
    return reached


def _parse_edges(texts: Sequence[str], dtype: DType, zone: str | None) -> Array:
    """Return typed edges in a form that compares exactly with values of `dtype`."""
    parse: Callable[[str], Any] = parse_duration if is_timedelta(dtype) else parse_number
    edges: list[Any] = [parse_time(text, zone) if is_datetime(dtype) else parse(text) for text in texts]
    if any(edge != edge for edge in edges):
        raise UsageError("NaN is no edge.")
    for (text, edge), (next_text, next_edge) in pairwise(zip(texts, edges, strict=True)):
        if not edge < next_edge:
            raise UsageError(f"{next_text} follows {text}, but the edges must ascend.")
    if is_temporal(dtype):
        return np.array(edges)
    if is_exact(dtype):
        dtype = np.dtype(np.uint8) if is_bool(dtype) else dtype
        least, greatest = value_range(dtype)
        return np.array([math.ceil(max(edge, least)) for edge in edges if edge <= greatest], dtype)
    with np.errstate(over="ignore"):  # a fraction rounds as the values did, so that a float32 0.1 is on the edge 0.1
        rounded = [dtype.type(edge) if is_float(dtype) and edge % 1 else edge for edge in edges]
    return np.array(rounded, np.promote_types(dtype, FLOAT64) if is_float(dtype) else FLOAT64)
