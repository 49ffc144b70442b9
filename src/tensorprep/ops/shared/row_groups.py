"""The groups that one or several arrays of `--per` divide the rows into."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.engine.executors.groups import Groups, find_groups
from tensorprep.engine.executors.ordering import number_combinations
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import note
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array
from tensorprep.ops.shared.operands import load_text


class RowGroups(NamedTuple):
    codes: Array
    """The group of each row. Groups are numbered in sorted order, by the first array and then by the next."""
    size: int
    columns: Sequence[Groups]

    def counts(self) -> Array:
        return np.bincount(self.codes, minlength=self.size)

    def name(self, group: int) -> str:
        """Return a group's values, for a message."""
        row = np.argmax(self.codes == group)
        names = (select(each.names, each.codes[[row]].astype(np.int64)) for each in self.columns)
        return ", ".join(f"'{load_text(name)[0]}'" for name in names)


def group_rows(arrays: Sequence[Source]) -> RowGroups:
    columns = [find_groups(array, "--per") for array in arrays]
    if any(each.has_missing() for each in columns):
        note("the rows in which --per is NaN or missing are one group.")
    if len(columns) == 1:
        return RowGroups(columns[0].codes, columns[0].size, columns)
    return RowGroups(*number_combinations([each.codes for each in columns]), columns)


def number_within_runs(lengths: Array) -> Array:
    """Return `range(length)` for each of the lengths, one after another."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
