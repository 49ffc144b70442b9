"""`normalize`."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorprep.backend.arrays import array_module, positions_on_device_of, to_device_of, to_host
from tensorprep.backend.compressed import divide_rows, scale_entries
from tensorprep.backend.masks import all_finite, any_true, first_true
from tensorprep.backend.totals import Accumulator, shift_and_divide
from tensorprep.engine.executors.elementwise import broadcast_block_totals, broadcast_totals, converted_spec, map_values
from tensorprep.engine.executors.entries import to_canonical
from tensorprep.engine.executors.reduce import AllLines, BlockLines, Lines, MergedAxes, reduce, reduces_within_blocks
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import detail
from tensorprep.engine.sources.basic import from_array, load, load_values, on_device
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.long_rows import split_rows, stack_rows
from tensorprep.engine.sources.streams import has_long_rows
from tensorprep.engine.sources.widened import widen
from tensorprep.engine.tables import has_header, to_matrix, to_table
from tensorprep.model.bundle import UNNAMED, AxisPlace, Bundle
from tensorprep.model.dtypes import EXACT_IN_FLOAT, DType, float_dtype, is_complex, is_inexact, is_integer
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.missing import missing_mask, without_gaps
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import COLUMNS, ROWS
from tensorprep.model.tensors import Array, Block, Compressed
from tensorprep.model.text import text_array, to_text
from tensorprep.model.wording import format_count, format_list, format_shape
from tensorprep.ops.base.array_op import AxesOp, note_dtype
from tensorprep.ops.base.fitted_op import FittedOp, Learns, State, learn_names
from tensorprep.ops.base.graph_op import find_graphs, require_square, with_columns_matched
from tensorprep.ops.base.kinds import AXES, FLAG, Kind, choice, integer, read_number
from tensorprep.ops.base.op import param
from tensorprep.ops.shared.alignment import align
from tensorprep.ops.shared.feature_types import require_one_feature_type
from tensorprep.ops.shared.statistics import (
    NONZERO,
    SQUARES,
    SUM,
    LinesWithoutRareGaps,
    extreme,
    masked_to_nan,
    moments,
)

_NORMS = {"l1": Accumulator("magnitude"), "l2": SQUARES, "sum": SUM}
_MEDIAN = "median"
_EPSILON = np.finfo(np.float64).eps
_NOISE_STEPS = 32
"""Values whose spread is within so many steps of float64 differ only by rounding, and are constant."""
_EXACT_STEPS = 1e6
"""Integers that float64 rounds must spread over so many of its steps, for the rounding not to show."""

_Scaling = tuple[Array | None, Array]
"""What is subtracted from each line, if anything, and what it is then divided by."""


def _read_target(value: Any) -> float | str:
    return _MEDIAN if value == _MEDIAN else read_number(value)


class Normalize(FittedOp, AxesOp):
    """Scale rows to a norm or a sum, scale a graph by its degrees, or standardize or weight columns.

    symmetric is D^-1/2 A D^-1/2, with the row sums as degrees. idf multiplies each column by ln((1 + rows) / (1 + rows
    that have it)) + 1, which with l2 after it is scikit-learn's TF-IDF. Floats keep their dtype; integers give float32,
    or float64 from 64 bits.

    Empty rows stay zero, and symmetric also zeroes the edges into a node of degree 0. standardize divides a constant
    column by 1. An infinite sum is refused, as is a row with values whose sum or norm is 0. Sums are in float64, where
    the square of a value below 1e-162 is 0.

    NaN and missing values take no part in the statistics, and stay as they are. --fit matches columns by name, where
    both sides have names. Values that differ only by float64's rounding count as constant.
    """

    name = "normalize"
    group = "Values"
    example = "cells.h5ad sum --target 1e4 -o out/cells.h5ad"
    takes_masked = True

    method: str = param(choice(*_NORMS, "symmetric", "standardize", "idf"), "How to scale.", main=True, positional=True)
    axis: tuple[int | str, ...] | None = param(
        AXES,
        "The axes summed over: 1 or genes scales each row or cell, and 0,1,2 each channel of NHWC images. "
        "[default: the last; 0 for standardize and idf]",
        None,
    )
    target: float | str = param(
        Kind("X|median", _read_target, "float", convert=_read_target),
        "The norm or sum that each row gets. median is that of the rows that are not empty.",
        1,
    )
    keep_mean: bool = param(FLAG, "Standardize without subtracting the mean, so that zeros stay zero.", False)
    ddof: int = param(integer(0), "For standardize: divide the variance by the count less this.", 0)

    scaling: _Scaling | None = None
    """What the state has for the array at hand."""

    def validate(self) -> None:
        positive = isinstance(self.target, str) or 0 < self.target < np.inf
        if not positive or (self.target != 1 and self.method not in _NORMS):
            raise UsageError("--target is a positive number or median, and goes with l1, l2 or sum.")
        if (self.keep_mean or self.ddof) and self.method != "standardize":
            raise UsageError("--keep-mean and --ddof go with standardize.")
        if self.method == "symmetric" and self.axis is not None:
            raise UsageError("symmetric takes no --axis.")
        if self.method in _NORMS and self.axis == ("cells",):
            raise UsageError(
                "--axis cells sums over the cells, and so would scale each gene.",
                hint="To scale each cell, say --axis genes. To scale each gene, give the axis as a number.",
            )

    def select_keys(self, bundle: Bundle) -> list[str]:
        if self.method == "symmetric":
            return find_graphs(bundle, self.key)
        return super().select_keys(bundle)

    def prepare(self, bundle: Bundle) -> Bundle:
        if self.method == "symmetric":
            return with_columns_matched(bundle, self.select_keys(bundle))
        # A model takes its features by position, so they get the order that they had when the state was saved.
        for key in self.select_keys(bundle) if self.state_file and self.state else ():
            for axis, label in enumerate(bundle[key].dims):
                order = self.order_learnt(f"{self._find_owner(bundle, key)}/names_{axis}", bundle, label)
                if order is not None:
                    bundle = align(bundle, (), label).select(np.argsort(order))
        return bundle

    def _find_owner(self, bundle: Bundle, key: str) -> str:
        """Return the name under which the state has this array's statistics. A lone unnamed array goes with any."""
        assert self.state is not None
        name, owners = _state_name(bundle, key), {posixpath.dirname(each) for each in self.state.arrays} - {""}
        return min(owners) if len(owners) == 1 and UNNAMED in (name, *owners) else name

    def default_axis(self) -> int:
        return -1 if self.method in _NORMS else 0

    def for_array(self, bundle: Bundle, key: str) -> Normalize:
        if self.method == "symmetric":
            return self
        op = super().for_array(bundle, key)
        require_one_feature_type(bundle, key, op.along(bundle[key].spec))
        return op

    def signature(self) -> str:
        options = {"target": self.target != 1 and self.target, "keep-mean": self.keep_mean, "ddof": self.ddof}
        return " ".join([self.name, self.method, *(f"{name}={value}" for name, value in options.items() if value)])

    def mixed_axes(self, bundle: Bundle) -> Mapping[str, Sequence[AxisPlace]]:
        mixed = {}
        for key in self.select_keys(bundle) if self.method != "symmetric" else ():
            op = AxesOp.for_array(self, bundle, key)
            if self.target == _MEDIAN:
                op = op.replace(axis=op._other_axes(bundle[key].spec))
            mixed[key] = op.place_axes(bundle, key)
        return mixed

    def learns(self, bundle: Bundle) -> Learns | None:
        if self.method in _NORMS and self.target != _MEDIAN:
            axes = [axis.number for each in self.mixed_axes(bundle).values() for axis in each]
            if int(bundle.axis_required) not in axes:
                return None  # each row, or in 10x each column, is scaled by its own norm
        return None if self.method == "symmetric" else Learns.STATISTICS

    def _other_axes(self, spec: Spec) -> tuple[int, ...]:
        return tuple(axis for axis in range(spec.rank) if axis not in self.along(spec))

    def learn(self, train: Bundle, bundle: Bundle) -> State:
        state: dict[str, Source] = {}
        for key in self.select_keys(bundle):
            op = AxesOp.for_array(self, bundle, key)
            found = _with_columns_of(train, bundle, key)
            own_key = key if found.has(key) else found.default_key("Name one, as FILE:KEY")
            learnt = op._learn_array(found, own_key, bundle[key].spec)
            state |= {f"{_state_name(bundle, key)}/{name}": each for name, each in learnt.items()}
        return state

    def _learn_array(self, train: Bundle, key: str, like: Spec) -> State:
        """Return the median, or the statistics with length 1 on the axes summed over, and the names of the others."""
        source, axes = widen(train.find(key)), self.along(like)
        without_gaps(source.spec).require_numbers()
        if source.spec.rank != like.rank:
            raise UsageError(f"its shape is {format_shape(source.shape)}, which does not fit {like}.")
        source = cache_unless_rereadable(to_canonical(masked_to_nan(on_device(source))))
        if self.target == _MEDIAN:
            return {_MEDIAN: from_array(np.array(self._find_median(source, axes)))}
        shape = [1 if axis in axes else size for axis, size in enumerate(source.shape)]
        found = dict(zip(("mean", "scale"), self._fit_scaling(source, axes), strict=True))
        state: dict[str, Source] = {
            name: from_array(to_host(each).reshape(shape)) for name, each in found.items() if each is not None
        }
        for axis in self._other_axes(like):
            state |= learn_names(f"names_{axis}", train, train.label(key, axis))
        return state

    def for_values(self, bundle: Bundle, key: str) -> Normalize:
        """Return the op with what the state has for this array, in the order of the array's own names."""
        if self.state is None:
            return self
        spec, owner = bundle[key].spec, self._find_owner(bundle, key)
        if self.target == _MEDIAN:
            return self.replace(target=float(self.load_learnt(f"{owner}/{_MEDIAN}")))
        others = self._other_axes(spec)
        orders = {axis: self.order_learnt(f"{owner}/names_{axis}", bundle, bundle.label(key, axis)) for axis in others}
        wanted = tuple(size if axis in others else 1 for axis, size in enumerate(spec.shape))

        def load_lines(name: str) -> Array:
            values = self.load_learnt(f"{owner}/{name}")
            if values.shape != wanted:
                raise UsageError(
                    f"--fit gives statistics of shape {format_shape(values.shape)}, which does not fit {spec}."
                )
            for axis, order in orders.items():
                values = values if order is None else values.take(order, axis)
            lines = load(on_device(from_array(values.ravel())), "the statistics", on_device=True).data
            return lines.reshape([wanted[axis] for axis in others])

        is_centred = self.method == "standardize" and not self.keep_mean
        return self.replace(scaling=(load_lines("mean") if is_centred else None, load_lines("scale")))

    def plan(self, spec: Spec) -> Spec:
        without_gaps(spec).require_numbers()
        self.along(spec)
        if self.method == "symmetric":
            require_square(spec)
        if self.method not in _NORMS and is_complex(spec.dtype):
            raise UsageError(f"{self.method} needs real numbers.")
        if self.method == "standardize" and spec.sparse and not self.keep_mean:
            raise UsageError(
                "subtracting the mean would fill the zeros.", hint="Add --keep-mean, or use to-dense first."
            )
        return converted_spec(spec, float_dtype(spec.dtype)).replace(nnz=None)

    def run(self, source: Source) -> Source:
        result = self.plan(source.spec)
        note_dtype(source.spec, result)
        return self._run(to_canonical(masked_to_nan(source)), result.dtype).with_spec(nullable=result.nullable)

    def _run(self, source: Source, dtype: DType) -> Source:
        axes = self.along(source.spec)
        if self.method == "symmetric":
            return _scale_by_degrees(cache_unless_rereadable(source), dtype)
        if self.target == _MEDIAN:
            source = cache_unless_rereadable(source)
            return self.replace(target=self._find_median(source, axes))._run(source, dtype)
        if 0 in axes and source.spec.layout == "dense" and source.spec.cells and not has_long_rows(source.spec):
            return self._normalize_across_rows(source, axes, dtype)
        merged = MergedAxes(source, axes)
        if self.scaling is None:
            return merged.restore(self._normalize(merged.source, merged.axis, dtype))
        return merged.restore(self._scale_lines(merged.source, merged.axis, self.scaling, dtype))

    def _normalize_across_rows(self, source: Source, axes: list[int], dtype: DType) -> Source:
        """Normalize a dense array over `axes`, which include 0, by broadcasting the statistics against each row."""
        if self.scaling is None:
            source = cache_unless_rereadable(source)
        shifts, divisors = self.scaling or self._fit_scaling(source, axes)
        row_shape = [1 if axis in axes else size for axis, size in enumerate(source.shape)][1:]
        scaling = None if shifts is None else shifts.reshape(row_shape), divisors.reshape(row_shape)
        return self._scale_lines(source, 0, scaling, dtype)

    def _fit_scaling(self, source: Source, axes: list[int]) -> _Scaling:
        merged = _merge_axes_with_values(source, axes)
        return self._find_scaling(AllLines(merged.source, merged.axis))

    def _find_median(self, source: Source, axes: list[int]) -> float:
        merged = _merge_axes_with_values(source, axes)
        norms = load(reduce(merged.source, merged.axis, self._find_norms, np.dtype(np.float64)), "the norms").data
        norms = to_host(norms)[to_host(norms) != 0]
        median = float(np.median(norms)) if norms.size else 1
        if median <= 0:
            raise DataError(f"the median {self.method} is {median:g}, which is no target.", hint="Try l1.")
        detail(f"the median {self.method} is {median:g}.")
        return median

    def _normalize(self, source: Source, axis: int, dtype: DType) -> Source:
        """Scale each line along `axis` by its own statistics."""
        if has_long_rows(source.spec):
            return self._normalize_long_rows(source, axis, dtype)
        if not reduces_within_blocks(source.spec, axis):
            source = cache_unless_rereadable(source)
            return self._scale_lines(source, axis, self._find_scaling(AllLines(source, axis)), dtype)

        def scale_block(block: Block, _: Positions) -> Array:
            shifts, divisors = self._find_scaling(BlockLines(block, axis))
            spread = partial(broadcast_block_totals, block=block, axis=axis)
            divisors = self._without_zeros(divisors, block, spread)
            if isinstance(block, Compressed):
                return divide_rows(block, divisors, dtype)
            return shift_and_divide(block.data, None if shifts is None else spread(shifts), spread(divisors), dtype)

        return map_values(source, dtype, scale_block)

    def _normalize_long_rows(self, source: Source, axis: int, dtype: DType) -> Source:
        """Normalize each row as an array of its own. To sum over the rows, that axis is first moved to the end."""
        if axis == 0:
            last = source.spec.rank - 1
            moved = transpose(source, [*range(1, last + 1), 0])
            return transpose(self._normalize(moved, last, dtype), [last, *range(last)])
        row = split_rows(source)
        return stack_rows(
            source.spec.replace(dtype=dtype), lambda number: self._normalize(row(number), axis - 1, dtype)
        )

    def _find_norms(self, lines: Lines) -> Array:
        sums = _require_finite(LinesWithoutRareGaps(lines).totals(_NORMS[self.method])[0])
        return array_module(sums).sqrt(sums) if self.method == "l2" else sums

    def _find_scaling(self, lines: Lines) -> _Scaling:
        if self.method in _NORMS:
            return None, self._find_norms(lines) / self.target
        present = LinesWithoutRareGaps(lines)
        shifts, divisors = _find_idf(present) if self.method == "idf" else self._find_deviations(present)
        # A line of only gaps has no statistics. Its divisor of 0 refuses any value that it is applied to.
        return shifts, divisors * (present.length > 0)

    def _find_deviations(self, lines: Lines) -> _Scaling:
        means, variances = moments(lines, self.ddof)
        xp = array_module(variances)
        lengths = xp.zeros_like(variances) + lines.length
        if self.ddof and any_true((lengths > 0) & (lengths <= self.ddof)):
            raise DataError(f"with --ddof {self.ddof}, there must be more than {format_count(self.ddof, 'value')}.")
        _require_exact_spread(lines, means, variances)
        noise = xp.minimum(lengths, _NOISE_STEPS) * _EPSILON * xp.abs(means)
        variances = _require_finite(xp.where((xp.sqrt(variances) <= noise) | (lengths == 0), 1, variances))
        return None if self.keep_mean else means, xp.sqrt(variances)

    def _scale_lines(self, source: Source, axis: int, scaling: _Scaling, dtype: DType) -> Source:
        """Apply the scaling that has been found for each line of the whole array."""
        shifts, divisors = scaling
        has_zeros = any_true(divisors == 0)

        def scale(block: Block, rows: Positions) -> Array:
            spread = partial(broadcast_totals, block=block, rows=rows, axis=axis)
            safe_divisors = spread(self._without_zeros(divisors, block, spread) if has_zeros else divisors)
            return shift_and_divide(block.data, None if shifts is None else spread(shifts), safe_divisors, dtype)

        return map_values(source, dtype, scale)

    def _without_zeros(self, divisors: Array, block: Block, spread: Callable[[Array], Array]) -> Array:
        """Return the divisors with 1 for those of empty lines. `spread` broadcasts them against the block's values."""
        if not any_true(zero := divisors == 0):
            return divisors
        if any_true(spread(zero) & (block.data != 0) & ~missing_mask(block.data)):
            if self.method not in _NORMS:
                raise DataError("a column has values here, but only missing ones in --fit, so it cannot be scaled.")
            raise DataError(
                f"a row's {self.method} is 0 though its values are not, so it cannot be scaled.", hint="Try l1."
            )
        return array_module(divisors).where(zero, 1, divisors)


def _state_name(bundle: Bundle, key: str) -> str:
    """Return the array's key, or the header of a table of one column."""
    names = list(bundle[key].columns)
    return names[0] if bundle[key].spec.rank == 1 and has_header(names) else key


def _merge_axes_with_values(source: Source, axes: list[int]) -> MergedAxes:
    if 0 in (source.shape[axis] for axis in axes):
        raise DataError("there are no values to fit on.")
    return MergedAxes(source, axes)


def _require_exact_spread(lines: Lines, means: Array, variances: Array) -> None:
    """Refuse large integers that differ by about as little as float64 rounds them."""
    if not is_integer(lines.dtype):
        return
    xp = array_module(means)
    at_risk = (xp.abs(means) > EXACT_IN_FLOAT) & (xp.sqrt(variances) < xp.abs(means) * _EPSILON * _EXACT_STEPS)
    if any_true(at_risk) and any_true(at_risk & (extreme("minimum", lines) != extreme("maximum", lines))):
        raise DataError(
            "these integers are beyond 2^53 and so close together that float64 cannot tell them apart.",
            hint="Subtract a number near them first, with compute.",
        )


def _with_columns_of(train: Bundle, bundle: Bundle, key: str) -> Bundle:
    """Return a table to fit on with the columns that an array of the input has, by name."""
    if (header := _find_header(bundle, key)) is not None:
        return _with_columns(train, to_text(load_values(header)).tolist(), key)
    if bundle.label(key) == ROWS and bundle[key].spec.rank == 1:
        return _with_columns(train, [key], key)
    return train


def _find_header(bundle: Bundle, key: str) -> Source | None:
    """Return the names of the columns of a table's matrix, or of one that was computed from it."""
    variable = bundle[key]
    if variable.columns:
        return from_array(text_array(list(variable.columns))) if has_header(list(variable.columns)) else None
    index = bundle.indexes.get(COLUMNS) if variable.dim(1) == COLUMNS else None
    return bundle.find(index) if index else None


def _with_columns(fit: Bundle, names: list[str], key: str) -> Bundle:
    """Return a table to fit on as the matrix of these columns, and any other bundle as it is."""
    if key in fit.arrays and list(fit[key].columns) == names:
        return fit
    table = to_table(fit)
    if absent := [name for name in names if name not in table.arrays]:
        has_names = any(has_header(list(each.columns)) for each in fit.variables.values())
        if not has_names or names == [UNNAMED]:
            return fit
        raise UsageError(f"it has no column {format_list(absent)}.", hint=f"Found: {table.describe()}.")
    columns = Bundle({name: table[name].replace(index_of=None) for name in names}, origin=fit.origin)
    for name in names:
        with error_context(f"'{name}'"):
            without_gaps(columns[name].spec).require_numbers()
    return to_matrix(columns, header=True)


def _find_idf(lines: Lines) -> _Scaling:
    counts = lines.totals(NONZERO, SUM)[0] if is_inexact(lines.dtype) else lines.totals(NONZERO)[0]  # a sum shows NaN
    lengths = array_module(counts).zeros_like(counts) + lines.length
    return None, to_device_of(1 / (np.log((1 + to_host(lengths)) / (1 + to_host(counts))) + 1), counts)


def _scale_by_degrees(source: Source, dtype: DType) -> Source:
    """Return D^-1/2 A D^-1/2."""
    degrees = _require_finite(LinesWithoutRareGaps(AllLines(source, 1)).totals(SUM)[0])
    xp = array_module(degrees)
    if (node := first_true(degrees < 0)) is not None:
        raise DataError(f"node {node} has a negative degree, which has no square root.")
    with np.errstate(divide="ignore"):
        factors = 1 / xp.sqrt(degrees)
    factors[degrees == 0] = 0

    def scale(block: Block, rows: Positions) -> Array:
        if isinstance(block, Compressed):
            return scale_entries(block, factors[positions_on_device_of(rows, factors)], factors, dtype)
        return broadcast_totals(factors, block, rows, 1) * block.data * broadcast_totals(factors, block, rows, 0)

    return map_values(source, dtype, scale)


def _require_finite(sums: Array) -> Array:
    """Return the sums if all are finite. Any other would spoil the zeros of a dense row, and not of a sparse one."""
    if not all_finite(sums):
        raise DataError(
            "a sum of the values, or of their squares, is infinite.",
            hint="Fix the values first, with map clip or map scale.",
        )
    return sums
