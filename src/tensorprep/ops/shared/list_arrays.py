"""Which arrays count as lists. Ops ask this of any input, so it imports no executor."""

from __future__ import annotations

from tensorprep.model.bundle import Bundle
from tensorprep.model.spec import Spec
from tensorprep.model.variable import Variable


def list_keys(bundle: Bundle) -> list[str]:
    """Return the keys of the arrays of lists, which an op on lists takes if --key names none."""
    return [key for key in bundle.data_keys() if holds_lists(bundle[key])]


def holds_lists(variable: Variable) -> bool:
    """Return whether the rows are lists, or a matrix only because a file's lists happen to have one length."""
    return variable.spec.ragged or (variable.inferred_width and may_be_lists(variable.spec))


def may_be_lists(spec: Spec) -> bool:
    """Return whether the rows are lists, or those of a matrix, as lists of one length are read from Parquet."""
    return spec.ragged or (spec.dense and spec.rank == 2)
