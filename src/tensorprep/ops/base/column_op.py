"""Fitted ops that treat each column by itself, and learn from its rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Self

import numpy as np

from tensorprep.engine.matching import spell_name
from tensorprep.engine.tables import side_by_side, to_table
from tensorprep.model.bundle import UNNAMED, AxisPlace, Bundle, Part
from tensorprep.model.dtypes import common_dtype
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Effect
from tensorprep.model.wording import format_shape
from tensorprep.ops.base.array_op import ArrayOp
from tensorprep.ops.base.fitted_op import FittedOp, State, learn_names


class ColumnOp(FittedOp, ArrayOp):
    """An op with statistics for each position of a row. It works on the host.

    The matrix of a bare table is taken apart, so that each column keeps its own type and is fitted by its name.
    """

    uses_device = False
    takes_masked = True

    columns: Sequence[str] | None = None
    """The columns of a matrix that has been taken apart."""

    @abstractmethod
    def choose_keys(self, bundle: Bundle, offered: Sequence[str] | None) -> list[str]:
        """Return the keys to work on, if --key names none: among the `offered` columns, or else in all the bundle."""

    @abstractmethod
    def learn_arrays(self, train: Bundle, keys: Mapping[str, str]) -> State:
        """Return the state. `keys` gives, for each of the input's keys, that of the array in `train`."""

    def select_keys(self, bundle: Bundle) -> list[str]:
        if self.key and self.columns is None:
            return bundle.matching(self.key)
        return self.choose_keys(bundle, self.columns)

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        return [*super().extra_reads(bundle), *(self.select_keys(bundle) if self.learns(bundle) else ())]

    def mixed_axes(self, bundle: Bundle) -> Mapping[str, Sequence[AxisPlace]]:
        keys = self.select_keys(bundle) if self.learns(bundle) else []
        return {key: [AxisPlace(bundle.label(key), 0)] for key in keys}

    def for_array(self, bundle: Bundle, key: str) -> Self:
        if self.learns(bundle) and bundle.axis_required and bundle[key].spec.rank > 1:
            raise UsageError(f"the rows of this file are {bundle.label(key)}.", hint="Convert it to .h5ad first.")
        return self

    def learn(self, train: Bundle, bundle: Bundle) -> State:
        op, bundle = self._take_apart(bundle)
        keys = op.keys_to_learn(bundle)
        if op.columns is not None or UNNAMED not in keys:
            train = to_table(train)
        own_keys = {key: _find_own_key(train, key) for key in keys}
        state = dict(op.learn_arrays(train, own_keys))
        for key, own in own_keys.items():
            for axis in range(1, train[own].spec.rank):
                state |= learn_names(f"{key}/names_{axis}", train, train.label(own, axis))
        return state

    def keys_to_learn(self, bundle: Bundle) -> list[str]:
        return self.select_keys(bundle)

    def load_by_column(self, bundle: Bundle, key: str, name: str) -> Array:
        """Return rows of statistics for an array, with their columns in the order of that array's names."""
        values, spec = self.load_learnt(f"{key}/{name}"), bundle[key].spec
        if values.shape[1:] != spec.shape[1:]:
            raise UsageError(f"--fit is for rows of shape {format_shape(values.shape[1:])}, which does not fit {spec}.")
        for axis in range(1, spec.rank):
            if (order := self.order_learnt(f"{key}/names_{axis}", bundle, bundle.label(key, axis))) is not None:
                values = values.take(order, axis)
        return values

    def plan_parts(self, bundle: Bundle) -> list[Part]:
        op, table = self._take_apart(bundle)
        return [Part(op._put_together(bundle, op.plan_bundle(table), lambda matrix: Planned(matrix.spec)))]

    def run_parts(self, bundle: Bundle) -> list[Part]:
        op, table = self._take_apart(bundle)
        op.plan_bundle(table)
        if (
            self.state is None
            and self.learns(bundle)
            and any(table[key].spec.shape[0] for key in op.select_keys(table))
        ):
            op = op.replace(state=Bundle(self.learn(bundle, bundle)))
        return [Part(op._put_together(bundle, op.run_bundle(table), lambda matrix: matrix))]

    def _take_apart(self, bundle: Bundle) -> tuple[Self, Bundle]:
        columns = bundle[UNNAMED].columns if UNNAMED in bundle.arrays else {}
        if not columns or self.as_ or self.key not in ((), (UNNAMED,)) or not (self.key or _is_lone(bundle)):
            return self, bundle
        return self.replace(columns=list(columns)), to_table(bundle)

    def _put_together(self, before: Bundle, table: Bundle, finish: Callable[[Source], Source]) -> Bundle:
        if self.columns is None:
            return table
        columns = {key: table[key] for key in self.columns}
        dtype = common_dtype(each.spec.dtype for each in columns.values())
        if dtype is None:
            return table
        sources = [each.source for each in columns.values()]
        if before[UNNAMED].spec.rank == 1:
            matrix = next(iter(columns.values()))
        else:
            matrix = before[UNNAMED].with_data(finish(side_by_side(sources, dtype)), Effect.CHANGES)
        others = {key: table[key] for key in before.arrays if key != UNNAMED}
        return before.with_variables({**others, UNNAMED: matrix.replace(columns=columns, computed=True)})


def _is_lone(bundle: Bundle) -> bool:
    return bundle.data_keys() == [UNNAMED]


def _find_own_key(train: Bundle, key: str) -> str:
    """Return the key of the array to learn from. A lone unnamed array goes with any."""
    if train.has(key) or not (key == UNNAMED or _is_lone(train)):
        return key
    return train.default_key("Name one, as FILE:KEY")


def require_learnt(is_empty: Array, train: Bundle, key: str) -> None:
    """Refuse an array with a column that has no values. `is_empty` has the shape of a row."""
    if not is_empty.any():
        return
    where = f"'{key}'"
    if is_empty.ndim:
        place = [int(each) for each in np.unravel_index(is_empty.argmax(), is_empty.shape)]
        index = train.indexes.get(train.label(key, 1) or "") if len(place) == 1 else None
        name = f"'{spell_name(train.find(index), place[0])}'" if index else ",".join(map(str, place))
        where = f"column {name} of {where}"
    raise DataError(
        f"{where} has no values to learn from: it is missing in every row that is fitted on.",
        hint="Leave it out with --key or drop, or fill it with impute constant.",
    )
