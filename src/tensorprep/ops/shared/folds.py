"""Which fold of a cross-validation holds each position out, by the rules of scikit-learn's splitters."""

from __future__ import annotations

import heapq

import numpy as np

from tensorprep.engine.executors.groups import Groups
from tensorprep.engine.executors.ordering import order_by_codes
from tensorprep.engine.runtime.context import budget, note
from tensorprep.model.errors import DataError
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_count

_TIE = 1e-9
"""Spreads that differ by less than this share differ only by rounding."""


def fold_sizes(total: int, folds: int) -> list[int]:
    """Return sizes that differ by one at most, the larger first, as `KFold` does."""
    size, larger = divmod(total, folds)
    return [size + (fold < larger) for fold in range(folds)]


def require_classes_fill_folds(classes: Groups, folds: int) -> None:
    sizes = classes.counts()
    if sizes.max() < folds:
        raise DataError(
            f"--folds is {folds}, and the largest class of --stratify has {format_count(int(sizes.max()), 'row')}.",
            hint="Ask for fewer folds. For a continuous target, stratify by its bins.",
        )
    if rare := np.count_nonzero(sizes < folds):
        note(f"{format_count(int(rare), 'class has', 'classes have')} fewer rows than there are folds.")


def stratified_folds(classes: Groups, order: Array, folds: int) -> Array:
    """Return each row's fold, as `StratifiedKFold` does for the rows in this order."""
    codes, total = classes.codes[order], len(order)
    first_seen = np.full(classes.size, total)
    np.minimum.at(first_seen, codes, np.arange(total))
    by_class = order_by_codes([first_seen[codes]])
    # Dealing the rows out gives each fold its share of each class. Sorting then makes each share one run of rows.
    dealt = np.arange(total) % folds
    assigned = np.empty(total, np.min_scalar_type(folds))
    assigned[order[by_class]] = dealt[order_by_codes([first_seen[codes[by_class]], dealt])]
    return assigned


def group_folds(groups: Groups, folds: int) -> Array:
    """Return each group's fold, as `GroupKFold` does: from the largest on, each goes to the fold with fewest rows."""
    sizes = groups.counts()
    assigned = np.empty(groups.size, np.min_scalar_type(folds))
    loads = [(0, fold) for fold in range(folds)]
    for group in np.argsort(sizes, kind="stable")[::-1]:
        load, fold = loads[0]
        assigned[group] = fold
        heapq.heapreplace(loads, (load + int(sizes[group]), fold))
    return assigned


def stratified_group_folds(groups: Groups, classes: Groups, order: Array, folds: int) -> Array:
    """Return each group's fold, as `StratifiedGroupKFold` does. Groups that are equally uneven are taken in `order`.

    From the most uneven on, each goes where it leaves the classes spread most evenly, or else to the smallest fold.
    """
    cells = groups.size * classes.size
    budget().require(24 * cells, f"counting {classes.size:,} classes in each of {groups.size:,} groups")
    table = np.bincount(groups.codes.astype(np.int64) * classes.size + classes.codes, minlength=cells)
    table = table.reshape(groups.size, classes.size)
    class_sizes, group_sizes = table.sum(axis=0), table.sum(axis=1)
    deviations = np.zeros((folds, classes.size))  # of each fold's share of each class, from the mean over the folds
    loads = np.zeros(folds, np.int64)
    assigned = np.empty(groups.size, np.min_scalar_type(folds))
    for group in order[np.argsort(-table.std(axis=1)[order], kind="stable")]:
        shares = table[group] / class_sizes
        deviations -= shares / folds
        squares = (deviations * deviations).sum(axis=0) + shares * (2 * deviations + shares)
        spreads = np.sqrt(np.maximum(squares, 0)).sum(axis=1)
        (best,) = np.nonzero(spreads <= spreads.min() * (1 + _TIE))
        fold = assigned[group] = best[loads[best].argmin()]
        deviations[fold] += shares
        loads[fold] += group_sizes[group]
    return assigned
