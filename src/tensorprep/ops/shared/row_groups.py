"""`--per`: the option, and the groups that its keys divide the rows into.

A gap or NaN in a key counts as one more value of it, which sorts last. So every row is in a group.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tensorprep.engine.executors.groups import Groups, find_groups
from tensorprep.engine.executors.ordering import number_combinations
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import from_array
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Axis
from tensorprep.model.wording import format_count
from tensorprep.ops.base.kinds import GROUP_KEYS
from tensorprep.ops.base.op import Op, param
from tensorprep.ops.shared.operands import require_sortable

_STATE_PREFIX = "groups_"


class Grouping:
    """The rows that have equal values in all of `keys`. Without keys, all rows are one group. Values are read late."""

    def __init__(self, keys: Sequence[Source] = (), label: Axis | None = None) -> None:
        self.keys, self.label = keys, label

    def check(self, length: int | None) -> None:
        """Refuse keys that cannot group so many rows."""
        for key in self.keys:
            require_sortable(key.spec, "--per", length)

    @cached_property
    def by_key(self) -> list[Groups]:
        found = [find_groups(key, "--per") for key in self.keys]
        if any(each.has_missing() for each in found):
            note("the rows in which --per is NaN or missing are one group.")
        return found

    @cached_property
    def groups(self) -> Groups | None:
        """Numbered in sorted order, by the first key and then by the next. None without keys."""
        if len(self.keys) < 2:
            return self.by_key[0] if self.keys else None
        codes, count = number_combinations([each.codes for each in self.by_key])
        return Groups(codes.astype(np.int32), from_array(np.arange(count)))

    def groups_of(self, length: int) -> Groups:
        return self.groups or Groups(np.zeros(length, np.int32), from_array(np.zeros(1)))

    @cached_property
    def names(self) -> list[Source]:
        """For each key, its value in each group."""
        if self.groups is None or len(self.keys) == 1:
            return [each.names for each in self.by_key]
        rows = find_examples(self.groups)
        return [select(each.names, each.codes[rows].astype(np.int64)) for each in self.by_key]

    def spell(self, group: int) -> str:
        """Return a group's values, for a message."""
        from tensorprep.engine.matching import spell_key

        return spell_key(self.names, int(group))

    def to_state(self) -> dict[str, Source]:
        """Return the groups' names as part of a fitted state, for `locate_in`."""
        return {f"{_STATE_PREFIX}{number}": names for number, names in enumerate(self.names)}

    def check_state(self, state: Mapping[str, Source]) -> None:
        if (count := len(_list_names(state))) != len(self.keys):
            raise UsageError(f"--fit was saved with {format_count(count, 'key')} of --per, not {len(self.keys)}.")

    def locate_in(self, state: Mapping[str, Source]) -> Array:
        """Return the position of each group among those of a state, or `ABSENT`."""
        from tensorprep.engine.matching import ABSENT, number_names

        self.check_state(state)
        known = _list_names(state)
        if not known:
            return np.zeros(1, np.int64)
        count = known[0].shape[0]
        # Gaps have the code ABSENT, which is shifted to 0 so that they match each other.
        columns = [np.concatenate(number_names(pair)) - ABSENT for pair in zip(known, self.names, strict=True)]
        codes, size = number_combinations(columns)
        positions = np.full(size, ABSENT)
        positions[codes[:count]] = np.arange(count)
        return positions[codes[count:]]


class GroupedOp(Op):
    """An op with the option --per."""

    per: tuple[Source, ...] = param(
        GROUP_KEYS,
        "Work within the groups of rows that are equal in these arrays. Repeatable. A gap counts as one more value.",
        (),
        repeated=True,
    )

    def grouping(self, bundle: Bundle, label: Axis | None) -> Grouping:
        """Return the groups of the positions on the bundle's axis `label`."""
        return Grouping([self.align_operand(each, bundle, label) for each in self.per], label)

    def check_per(self, length: int | None) -> None:
        Grouping(self.per).check(length)

    def require_per_from(self, bundle: Bundle) -> None:
        """Refuse arrays of --per from elsewhere, for an op whose result has them as columns."""
        if any(each not in self.origins or self.origins[each].bundle is not bundle for each in self.per):
            raise UsageError("--per must name arrays of the input, as they label the result.", hint="Write it as :KEY.")

    @property
    def per_keys(self) -> list[str]:
        """The keys of the arrays of --per, for those that have one."""
        return [self.origins[each].key for each in self.per if each in self.origins]

    def first_per_key(self, bundle: Bundle) -> str | None:
        """Return the key of the first array of --per, if it is one of the bundle's."""
        origin = self.origins.get(self.per[0]) if self.per else None
        return origin.key if origin and origin.bundle is bundle else None


def _list_names(state: Mapping[str, Source]) -> list[Source]:
    keys = (f"{_STATE_PREFIX}{number}" for number in range(len(state)))
    return [state[key] for key in keys if key in state]


def find_examples(groups: Groups) -> Array:
    """Return a row of each group."""
    rows = np.empty(groups.size, np.int64)
    rows[groups.codes] = np.arange(len(groups.codes))
    return rows
