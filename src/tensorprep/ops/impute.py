"""`impute`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.casting import exact_scalar
from tensorprep.backend.coordinates import ravel
from tensorprep.engine.executors import scans
from tensorprep.engine.executors.elementwise import cast, convert_dtype, fill_gaps, map_elements
from tensorprep.engine.executors.entries import to_canonical, to_coo
from tensorprep.engine.executors.groups import Groups
from tensorprep.engine.executors.layouts import restore_layout, to_layout
from tensorprep.engine.matching import ABSENT
from tensorprep.engine.runtime.context import note_each
from tensorprep.engine.sources.basic import Mapped, from_array, load_values, on_device
from tensorprep.engine.sources.long_rows import flatten, unflatten
from tensorprep.engine.sources.widened import widen
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import (
    FLOAT64,
    TEXT,
    DType,
    common_dtype,
    format_dtype,
    is_bool,
    is_convertible,
    is_datetime,
    is_exact,
    is_inexact,
    is_narrow_float,
    is_str_or_bytes,
    is_temporal,
    is_timedelta,
    nullable_dtype,
    value_dtype,
)
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.missing import fill_missing, missing_mask, missing_value
from tensorprep.model.scalars import parse_flag, parse_number
from tensorprep.model.source import Positions, Source, positions_to_array
from tensorprep.model.spec import Categories, Spec
from tensorprep.model.table import ROWS
from tensorprep.model.tensors import Array, Block, Coo
from tensorprep.model.text import text_array
from tensorprep.model.variable import Effect, Variable
from tensorprep.ops.base.column_op import ColumnOp, require_learnt
from tensorprep.ops.base.fitted_op import Learns, State
from tensorprep.ops.base.kinds import Kind, choice
from tensorprep.ops.base.op import param
from tensorprep.ops.shared.row_groups import GroupedOp, Grouping
from tensorprep.ops.shared.text_order import find_word_among_numbers

_AVERAGES = ("mean", "median")
_FITTED = (*_AVERAGES, "mode")
_DEFAULT_TEXT = "missing_value"


class _Fills(NamedTuple):
    table: Array
    """Rows of fills."""
    choices: Array
    """For each group, which of them it gets."""


class Impute(GroupedOp, ColumnOp):
    """Fill what is missing or NaN, in each column by itself.

    Without --key, it fills the main array, or else every column that the method suits: mean and median leave text as
    it is, and constant leaves what cannot hold the value. Columns of a type without gaps are left too.

    mean, median and mode are fitted, and a column without any value is refused. mean and median turn integers and
    booleans into float64, whatever the fill is; constant does so if its value is a fraction. A tie of the mode goes to
    the least value. previous takes the last value above, and leaves leading gaps missing.

    With --per, each group has its own statistics. One that is new or has no values gets those of all rows.
    """

    name = "impute"
    group = "Values"
    example = "ratings.csv median --key rating --per user -o out/ratings.csv"

    method: str = param(choice(*_FITTED, "previous", "constant"), "What fills a gap.", main=True, positional=True)
    value: str | None = param(
        Kind("X", str, "float"),
        f"For constant: a number, text, a date or a duration. [default: 0; {_DEFAULT_TEXT} for text]",
        None,
    )

    constant: Array | None = None
    """--value, in the dtype of the result for the array at hand."""
    learnt_dtype: DType | None = None
    """That of the array's fills in a file of --save-fit."""
    found: Grouping = Grouping()
    """The groups of the rows at hand."""
    fills: _Fills | None = None

    def validate(self) -> None:
        if self.value is not None and self.method != "constant":
            raise UsageError("--value goes with constant.")
        if self.per and self.method == "constant":
            raise UsageError("a constant is the same in every group.", hint="Leave out --per.")

    def learns(self, bundle: Bundle) -> Learns | None:
        return Learns.STATISTICS if self.method in _FITTED else None

    def signature(self) -> str:
        return f"{self.name} {self.method}" + (" per group" if self.per else "")

    def effect(self, bundle: Bundle, key: str) -> Effect:
        """Ids stay ids if they are filled with each other, and times keep their zone."""
        is_same_kind = self.method in ("mode", "previous") or is_temporal(bundle[key].spec.dtype)
        return Effect.CONVERTS if is_same_kind else Effect.CHANGES

    def choose_keys(self, bundle: Bundle, offered: Sequence[str] | None) -> list[str]:
        keys = self._find_candidates(bundle, offered)
        return [key for key in keys if _may_have_gaps(bundle[key].spec) and self._suits(bundle, key)]

    def keys_to_learn(self, bundle: Bundle) -> list[str]:
        """A saved state also serves columns whose first gaps come in later files."""
        if not self.save_fit or (self.key and self.columns is None):
            return self.select_keys(bundle)
        return [key for key in self._find_candidates(bundle, self.columns) if self._suits(bundle, key)]

    def _find_candidates(self, bundle: Bundle, offered: Sequence[str] | None) -> list[str]:
        if bundle.main is not None and bundle.main in bundle.arrays:
            return [bundle.main]
        label = self.operand_label(self.per[0]) if self.per else None
        # A table's first column of text is only taken to name the rows, and may as well be a feature.
        row_names = [bundle.indexes[ROWS]] if offered and bundle.indexes.get(ROWS) in bundle.arrays else []
        keys = [key for key in (*row_names, *(offered or bundle.data_keys())) if key not in self.per_keys]
        return [key for key in keys if label not in bundle.sizes or bundle.label(key) == label]

    def _suits(self, bundle: Bundle, key: str) -> bool:
        variable = bundle[key]
        if variable.spec.ragged or (variable.refers_to and self.method in _AVERAGES):
            return False
        with suppress(UsageError):
            self._for_type(variable, key).plan(widen(variable.source).spec)
            return True
        return False

    def for_array(self, bundle: Bundle, key: str) -> Impute:
        spec = bundle[key].spec
        if spec.rank:
            self.check_per(spec.shape[0])
        return super().for_array(bundle, key)._for_type(bundle[key], key)

    def _for_type(self, variable: Variable, key: str) -> Impute:
        if self.method == "constant":
            with error_context("--value"):
                dtype = value_dtype(widen(variable.source).spec.dtype)
                return self.replace(constant=_parse_constant(self.value, dtype, variable.zone))
        if self.state_file and self.state_file.has(f"{key}/fill"):
            return self.replace(learnt_dtype=self.state_file[f"{key}/fill"].spec.dtype)
        return self

    def plan(self, spec: Spec) -> Spec:
        if not spec.rank and self.method != "constant":
            raise UsageError("a single value has no rows to take a fill from.")
        if self.method == "previous":
            return spec.replace(nnz=None)
        dtype, categories = self._result_dtype(value_dtype(spec.dtype)), spec.categories
        if dtype != value_dtype(spec.dtype):
            categories = None
        elif categories and self.constant is not None:
            categories = _with_categories(categories, self.constant)
        return spec.replace(dtype=dtype, categories=categories, nnz=None)

    def _result_dtype(self, dtype: DType) -> DType:
        if self.constant is not None:
            return self.constant.dtype
        if self.learnt_dtype is not None:
            # Each file's cells decide its types, so a column may be narrower here, or empty and of no real type.
            learnt = TEXT if is_str_or_bytes(self.learnt_dtype) else self.learnt_dtype
            return common_dtype([dtype, learnt]) or learnt
        if self.method not in _AVERAGES or is_temporal(dtype) or (is_inexact(dtype) and self.method == "mean"):
            return dtype
        if dtype.kind not in "biuf":
            raise UsageError(f"{format_dtype(dtype)} values have no {self.method}.", hint="Use mode or constant.")
        return FLOAT64 if is_exact(dtype) else dtype

    def learn_arrays(self, train: Bundle, keys: Mapping[str, str]) -> State:
        grouping = self._find_grouping(train, list(keys.values()))
        groups, state = grouping.groups, grouping.to_state()
        for key, own in keys.items():
            source = widen(train.find(own))
            with error_context(f"'{own}'"):
                self.replace(learnt_dtype=None).plan(source.spec)
            if not source.shape[0]:
                require_learnt(np.True_, train, own)
            overall = self._find_statistics(source, None)
            require_learnt(missing_mask(overall)[0], train, own)
            state[f"{key}/fill"] = from_array(fill_missing(overall))
            if groups is not None:
                found = self._find_statistics(source, groups)
                state[f"{key}/group_fills"] = from_array(fill_missing(np.where(missing_mask(found), overall, found)))
        return state

    def _find_statistics(self, source: Source, groups: Groups | None) -> Array:
        """Return a row for each group, or one for all rows."""
        from tensorprep.ops.reduce import Reduce, group_reduction
        from tensorprep.ops.shared.modes import find_modes

        if self.method == "mode":
            return find_modes(source, groups)
        op = Reduce({"method": self.method, "axis": (0,)}) if groups is None else group_reduction(self.method, groups)
        source = source.with_spec(nullable=True) if is_inexact(source.spec.dtype) else source
        found = load_values(to_layout(op.run(on_device(source)), "dense"), "the fills")
        found = found.astype(source.spec.dtype) if is_temporal(found.dtype) else found
        return found[None] if groups is None else found

    def _find_grouping(self, bundle: Bundle, keys: Sequence[str]) -> Grouping:
        if not self.per or not keys:
            return Grouping()
        for key in keys:
            self.check_per(bundle[key].spec.shape[0])
        return self.grouping(bundle, bundle.label(keys[0]))

    def held_bytes(self, bundle: Bundle) -> int:
        if self.method != "previous" or not self.per:
            return 0
        return scans.held_bytes("fill_previous", next(iter(self.per[0].spec.shape), 0), grouped=True)

    def run_bundle(self, bundle: Bundle) -> Bundle:
        keys = self.select_keys(bundle)
        for key in self._find_candidates(bundle, self.columns) if not self.key else ():
            is_skipped_text = key not in keys and bundle[key].spec.dtype == TEXT and bundle[key].spec.rank == 1
            if is_skipped_text and (word := find_word_among_numbers(bundle.find(key))):
                raise DataError(
                    f"'{key}' is text, as it has {word[:40]!r} among its numbers, and so would not be filled.",
                    hint="If that marks a gap, give it to from-table's --na. Otherwise name the columns with --key.",
                )
            if key not in keys and bundle[key].spec.nullable:
                note_each(f"this {self.method} does not suit {{}}, so any gaps there stay.", f"'{key}'")
        return ColumnOp.run_bundle(self.replace(found=self._find_grouping(bundle, keys)), bundle)

    def for_values(self, bundle: Bundle, key: str) -> Impute:
        if self.state is None:
            return self
        table, choices = self.load_by_column(bundle, key, "fill"), np.zeros(1, np.int64)
        if self.found.keys:
            table = np.concatenate([table, self.load_by_column(bundle, key, "group_fills")])
            places = self.found.locate_in(self.state.arrays)
            choices = np.where(places == ABSENT, 0, places + 1)
        return self.replace(fills=_Fills(table, choices))

    def run(self, source: Source) -> Source:
        result, layout = self.plan(source.spec), source.spec.layout
        if self.method == "previous":
            return to_layout(scans.fill_previous(to_layout(source, "dense"), self.found.groups), layout)
        source = to_canonical(source)
        if self.constant is not None:
            return fill_gaps(_to_type(source, result.dtype), self.constant[()]).with_spec(categories=result.categories)
        if self.fills is None:  # there are no rows
            return fill_gaps(_to_type(source, result.dtype)).with_spec(categories=result.categories)
        table = self.fills.table
        table = table.astype(result.dtype) if self.method in _AVERAGES else _convert_fills(table, result.dtype)
        categories = result.categories and _with_categories(result.categories, table)
        source = _to_type(source, result.dtype)
        values = flatten(source) if source.spec.dense else to_coo(source)
        fills = self.fills._replace(table=table.reshape(len(table), math.prod(table.shape[1:])))
        fill = partial(self._fill_block, fills)
        filled = Mapped(values, values.spec.replace(dtype=result.dtype, categories=categories), fill)
        return unflatten(filled, source.shape) if source.spec.dense else restore_layout(filled, layout)

    def _fill_block(self, fills: _Fills, block: Block, places: Positions) -> Block:
        """Fill COO entries, or part of a flat array. Only the gaps are looked up."""
        block = block.map_arrays(to_host)
        gaps, values = np.flatnonzero(missing_mask(block.data)), fill_missing(block.data)
        if isinstance(block, Coo):
            rows, *others = (coord[gaps] for coord in block.coords)
            columns = ravel(others, block.shape[1:]) if others else 0
        else:
            rows, columns = np.divmod(positions_to_array(places)[gaps], fills.table.shape[1])
        codes = self.found.groups.codes[rows] if self.found.groups else 0
        values[gaps] = fills.table[fills.choices[codes], columns]
        return block.with_data(values)


def _may_have_gaps(spec: Spec) -> bool:
    return spec.nullable or is_inexact(spec.dtype) or is_temporal(spec.dtype) or is_narrow_float(spec.dtype)


def _to_type(source: Source, dtype: DType) -> Source:
    """Return the values in the dtype of the result, still with their gaps."""
    own = value_dtype(source.spec.dtype)
    if own == dtype:
        return source
    if is_convertible(own) and is_convertible(dtype):
        return cast(source, nullable_dtype(dtype), remedy="Use mode, or a whole number as a constant.")
    if dtype == TEXT or common_dtype([own, dtype]) is not None:
        return convert_dtype(source, dtype)

    def to_gaps(values: Array) -> Array:
        if not missing_mask(values).all():
            raise DataError(f"the values are {format_dtype(own)}, and those of --fit were {format_dtype(dtype)}.")
        return np.full(values.shape, missing_value(dtype))

    return map_elements(source, nullable_dtype(dtype), to_gaps)


def _convert_fills(table: Array, dtype: DType) -> Array:
    with error_context("--fit"):
        return load_values(convert_dtype(from_array(table), dtype), "the fills")


def _with_categories(categories: Categories, fills: Array) -> Categories:
    """Return the categories, followed by any fill that is not among them."""
    known = set(categories.values.tolist())
    added = [each for each in dict.fromkeys(fills.ravel().tolist()) if each not in known]
    if not added:
        return categories
    return Categories(np.concatenate([categories.values, np.array(added, fills.dtype)]), categories.ordered)


def _parse_constant(text: str | None, dtype: DType, zone: str | None) -> Array:
    """Return --value as an array of no axes, in a dtype that holds values of `dtype` too."""
    if is_str_or_bytes(dtype):
        return text_array([_DEFAULT_TEXT if text is None else text]).reshape(())
    text = "0" if text is None else text
    if is_temporal(dtype):
        from tensorprep.model.times import convert_times, parse_duration, parse_time

        time = np.array(parse_time(text, zone) if is_datetime(dtype) else parse_duration(text))
        if is_timedelta(dtype) and common_dtype([dtype, time.dtype]) is None:
            raise UsageError(f"{dtype} cannot hold {text}.")
        converted, changed = convert_times(time, dtype)
        if changed and common_dtype([dtype, time.dtype]) == dtype:
            raise UsageError(f"{dtype} cannot hold {text}.")
        return time if changed else converted
    if not is_convertible(dtype):
        raise UsageError(f"{format_dtype(dtype)} values have no gaps.")
    if is_bool(dtype):
        return np.array(parse_flag(text))
    number = parse_number(text)
    if math.isnan(number):
        raise UsageError("NaN would fill nothing.")
    return np.array(exact_scalar(number, FLOAT64 if is_exact(dtype) and number % 1 else dtype))
