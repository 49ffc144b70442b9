"""The groups of `--per`, and the totals that are spread over their rows: the rows' own, or those that were learnt."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tensorprep.engine.executors.elementwise import convert_dtype
from tensorprep.engine.executors.groups import Groups, find_groups
from tensorprep.engine.executors.ordering import number_combinations
from tensorprep.engine.executors.select import select
from tensorprep.engine.matching import ABSENT, number_names, spell_name
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import Mapped, from_array, load_values
from tensorprep.model.dtypes import is_float, is_temporal
from tensorprep.model.errors import DataError
from tensorprep.model.missing import missing_value
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Dense
from tensorprep.model.variable import Axis


class Grouping:
    """The rows that have equal values in all of `keys`. Without keys, all rows are one group. Values are read late."""

    def __init__(self, keys: Sequence[Source] = (), label: Axis | None = None) -> None:
        self.keys, self.label = keys, label
        self.may_have_gaps = any(
            key.spec.nullable or is_float(key.spec.dtype) or is_temporal(key.spec.dtype) for key in keys
        )

    @cached_property
    def _by_key(self) -> list[Groups]:
        return [find_groups(key, "--per") for key in self.keys]

    @cached_property
    def groups(self) -> Groups | None:
        if len(self.keys) < 2:
            return self._by_key[0] if self.keys else None
        codes, count = number_combinations([each.codes for each in self._by_key])
        return Groups(codes.astype(np.int32), from_array(np.arange(count)))

    def groups_of(self, length: int) -> Groups:
        return self.groups or Groups(np.zeros(length, np.int32), from_array(np.zeros(1)))

    @cached_property
    def _key_codes(self) -> list[Array]:
        """For each key, its code in each group."""
        if self.groups is None or len(self.keys) == 1:
            return [np.arange(each.size) for each in self._by_key]
        examples = np.empty(self.groups.size, np.int64)
        examples[self.groups.codes] = np.arange(len(self.groups.codes))
        return [each.codes[examples].astype(np.int64) for each in self._by_key]

    @cached_property
    def names(self) -> list[Source]:
        """For each key, its value in each group."""
        return [select(each.names, codes) for each, codes in zip(self._by_key, self._key_codes, strict=True)]

    @cached_property
    def is_missing(self) -> Array:
        """Where a group has a gap in some key, and so is no group."""
        mask = np.zeros(self.groups.size if self.groups else 1, bool)
        for each, codes in zip(self._by_key, self._key_codes, strict=True):
            if each.has_missing():
                mask |= codes == each.size - 1
        return mask

    def locate_in(self, known: Sequence[Source]) -> Array:
        """Return the position of each group among those with the `known` names, or `ABSENT`."""
        if not known:
            return np.zeros(1, np.int64)
        count = known[0].shape[0]
        columns = [np.concatenate(number_names(pair)) - ABSENT for pair in zip(known, self.names, strict=True)]
        codes, size = number_combinations(columns)
        positions = np.full(size, ABSENT)
        positions[codes[:count]] = np.arange(count)
        return np.where(self.is_missing, ABSENT, positions[codes[count:]])

    def spread(self, totals: Array, spec: Spec) -> Source:
        """Return the array of `spec` in which each row has its group's total."""
        if self.is_missing.any():
            totals[self.is_missing] = missing_value(totals.dtype)
        codes, width = from_array(self.groups_of(spec.sizes[0]).codes), math.prod(spec.sizes[1:])
        return Mapped(codes, spec, lambda block, _: Dense(totals.take(block.data, axis=0)), growth=max(width, 1))


class LearntTotals:
    """The totals of other rows, as a fitted step's state has them."""

    def __init__(self, state: Mapping[str, Source], grouping: Grouping, *, needs_overlap: bool) -> None:
        """With `needs_overlap`, rows that share no group with the others are refused."""
        self.state, self._grouping, self._needs_overlap = state, grouping, needs_overlap

    @cached_property
    def _positions(self) -> Array:
        grouping = self._grouping
        positions = grouping.locate_in([self.state[name_key(number)] for number in range(len(grouping.keys))])
        unseen = np.flatnonzero((positions == ABSENT) & ~grouping.is_missing)
        if not len(unseen):
            return positions
        example = ", ".join(f"'{spell_name(names, int(unseen[0]))}'" for names in grouping.names)
        if self._needs_overlap and (positions == ABSENT).all():
            raise DataError(
                f"the training part has none of this part's groups, such as {example}, and so no totals for them.",
                hint="For each part's own totals, add fit: each. For gaps, name the training part, as in fit: train.",
            )
        note(f"groups that were not learnt, such as {example}, have a count and sum of 0, and no other totals.")
        return positions

    def load(self, key: str, unseen: Array) -> Array:
        """Return a total for each of the rows' groups. Its dtype is that of `unseen`, the total of no values."""
        known = load_values(convert_dtype(self.state[key], unseen.dtype), "the totals of --fit")
        return np.concatenate([known, np.broadcast_to(unseen, (1, *known.shape[1:]))])[self._positions]


def name_key(number: int) -> str:
    """Return where a state has the groups' values in this key of --per."""
    return f"groups_{number}"
