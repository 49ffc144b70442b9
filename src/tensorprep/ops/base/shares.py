"""Dealing positions out to the parts of a split."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from tensorprep.engine.runtime import runtime
from tensorprep.model.errors import UsageError
from tensorprep.model.tensors import Array
from tensorprep.ops.base.permutation import permutation


def counts_from_fractions(fractions: Sequence[float], total: int) -> list[int]:
    """Rounded at the boundaries, so that they add up."""
    ends = [min(total, int(share * total + 0.5)) for share in accumulate(fractions[:-1])]
    return [stop - start for start, stop in pairwise([0, *ends, total])]


def completed_counts(counts: Sequence[int], total: int) -> list[int]:
    rest = total - sum(count for count in counts if count != -1)
    if rest < 0 or (rest and -1 not in counts):
        raise UsageError(
            f"--counts adds up to {total - rest:,}, and there are {total:,}. A count of -1 takes the rest."
        )
    return [rest if count == -1 else count for count in counts]


def dealt(counts: Sequence[int], seed: int | None, classes: Array | None) -> Array:
    """The part of each position: in order, at random with a seed, and with `classes` the same share of each."""
    total = sum(counts)
    runtime().require(total * (10 if classes is None else 56), f"dealing out {total:,} positions")
    order = np.arange(total) if seed is None else permutation(total, seed)
    if classes is not None:
        order = order[_evenly_mixed(classes[order])]
    parts = np.empty(total, np.min_scalar_type(len(counts)))
    for number, (start, stop) in enumerate(pairwise([0, *accumulate(counts)])):
        parts[order[start:stop]] = number
    return parts


def _evenly_mixed(classes: Array) -> Array:
    """An order in which every stretch holds each class in proportion, so that any cut is a stratified one."""
    _, ids, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    by_class = np.argsort(ids, kind="stable")
    rank = np.empty(len(ids))
    rank[by_class] = np.arange(len(ids)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.argsort((rank + 0.5) / sizes[ids], kind="stable")
