"""The one grouping, which `sort`, `--groups`, `--per` and `k-core` share: a vector's values as ranks."""

from __future__ import annotations

from itertools import starmap
from typing import NamedTuple

import numpy as np

from tensorprep.engine.executors.factorize import factorize, look_up
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import budget, ordered_map
from tensorprep.engine.sources.basic import load_values
from tensorprep.engine.sources.streams import block_spans
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array


class Groups(NamedTuple):
    codes: Array
    """The group of each position, as host int32. Groups are numbered in the order of their names."""
    names: Source
    """The values that occur, ascending or in a categorical's own order. NaN and missing values come last."""

    @property
    def size(self) -> int:
        return self.names.shape[0]

    def counts(self) -> Array:
        """Count a block at a time, since NumPy first widens the codes to 64 bits."""
        spans = starmap(slice, block_spans(len(self.codes), max(budget().block_items, 4 * self.size)))
        counts = ordered_map(lambda span: np.bincount(self.codes[span], minlength=self.size), spans)
        return sum(counts, np.zeros(self.size, np.int64))

    def has_missing(self) -> bool:
        """Return whether the last group is that of NaN and missing values."""
        if not self.size:
            return False
        return bool(missing_mask(load_values(select(self.names, range(self.size - 1, self.size))))[0])


def find_groups(source: Source, what: str) -> Groups:
    """Return the groups of equal values in a dense vector. `what` names it in messages."""
    (codes,), names = factorize([source])
    if (categories := source.spec.categories) is not None:
        rank = {name: number for number, name in enumerate(categories.values.tolist())}
        found = load_values(names)
        order = np.lexsort(([rank.get(name, len(rank)) for name in fill_missing(found).tolist()], missing_mask(found)))
        codes = look_up(codes, np.argsort(order).astype(np.int32))
        names = select(names, order.astype(np.int64)).with_spec(categories=categories)
    return Groups(load_values(codes, what), names)
