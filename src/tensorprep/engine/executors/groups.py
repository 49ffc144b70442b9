"""The one grouping, which `sort`, `--groups`, `--per` and `k-core` share: a vector's values as ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.backend.sorting import stable_order
from tensorprep.engine.executors.factorize import factorize, look_up
from tensorprep.engine.executors.select import select
from tensorprep.engine.sources.basic import load_values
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
        return np.bincount(self.codes, minlength=self.size)


def find_groups(source: Source, what: str) -> Groups:
    """Return the groups of equal values in a dense vector. `what` names it in messages."""
    (codes,), names = factorize([source])
    if (categories := source.spec.categories) is not None:
        rank = {name: number for number, name in enumerate(categories.values.tolist())}
        order = np.argsort([rank.get(name, len(rank)) for name in load_values(names).tolist()], kind="stable")
        codes = look_up(codes, np.argsort(order).astype(np.int32))
        names = select(names, order.astype(np.int64)).with_spec(categories=categories)
    return Groups(load_values(codes, what), names)


def order_by_codes(keys: Sequence[Array]) -> Array:
    """Return the stable order of positions by several arrays of codes, the first of which counts most."""
    order = stable_order(keys[-1])
    for codes in reversed(keys[:-1]):
        order = order[stable_order(codes[order])]
    return order
