"""Ops that learn something from one set of rows, and apply it to others."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

import numpy as np

from tensorprep.engine.sources.basic import from_array, load_values
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Axis, Variable
from tensorprep.model.wording import format_list
from tensorprep.ops.base.kinds import REFERENCE, STRING
from tensorprep.ops.base.op import Op, param

EACH, ALL = "each", "all"
SIGNATURE = "fitted_by"
"""The key of the text that tells a saved state from data, and says which step can use it."""
State = Mapping[str, Source]


class Learns(Enum):
    """What an op takes from the rows, which decides where it is fitted unless --fit says."""

    STATISTICS = auto()
    """On the training part, if the axes of `mixed_axes` were cut. To do so before a split is a leak."""
    NAMES = auto()
    """Ids, classes or a choice of columns: on the training part."""
    SHAPE = auto()
    """On all parts, as it must hold every one."""


class FittedOp(Op):
    """An op with a state, which `pipeline/fitting.py` has it learn once and then gives to it for every part.

    Where there is one part and neither option is given, the op gets no state, and may learn as it goes.
    """

    fit: Bundle | str | None = param(
        REFERENCE,
        "Learn from this part, this data or this file of --save-fit; or from each part; or from all rows. "
        "[default: after split, the first part]",
        None,
    )
    save_fit: str | None = param(STRING, "Write what is learnt to this file, for --fit.", None)

    state: Bundle | None = None
    """What was learnt. While planning it has no arrays, unless --fit names a saved one."""

    @classmethod
    def may_learn(cls, params: Mapping[str, Any]) -> bool:
        """Return whether a step with these parsed parameters can have anything to fit, whatever its input."""
        return True

    @abstractmethod
    def learns(self, bundle: Bundle) -> Learns | None:
        """Return what the op takes from the rows of this input, or None if there is nothing to fit."""

    @abstractmethod
    def learn(self, train: Bundle, bundle: Bundle) -> State:
        """Return the state as plain arrays. The op's operands are those of `train`, and it is to act on `bundle`."""

    def signature(self) -> str:
        """Return the op's name, and the options that a saved state is only good for."""
        return self.name

    @property
    def state_file(self) -> Bundle | None:
        return self.fit if isinstance(self.fit, Bundle) and is_state_file(self.fit) else None

    def suggest_all_parts(self) -> str:
        """Return a hint for a name that the state lacks. Whoever gave a file to --fit must not be told to drop it."""
        return "" if isinstance(self.fit, Bundle) else " To take those of all parts, add fit: all."

    def find_learnt(self, key: str) -> Source:
        assert self.state is not None
        if key not in self.state.arrays:
            found = format_list([each for each in self.state.arrays if each != SIGNATURE], 6)
            raise UsageError(f"--fit has no '{key}'.", hint=f"It has {found}.")
        return self.state.arrays[key]

    def load_learnt(self, key: str) -> Array:
        return load_values(self.find_learnt(key), f"'{key}' of --fit")

    def order_learnt(self, key: str, bundle: Bundle, label: Axis | None) -> Array | None:
        """Return where the state, whose names are under `key`, has each position of an axis. None if in their order."""
        assert self.state is not None
        if key not in self.state.arrays or not label or label not in bundle.indexes:
            return None
        from tensorprep.engine.axis_names import order_by_name

        names = Variable(self.state.arrays[key], (label,), index_of=label)
        return order_by_name(bundle, Bundle({key: names}, origin=self.state.origin or "--fit"), label)


def learn_names(key: str, bundle: Bundle, label: Axis | None) -> State:
    """Return the names of an axis as part of a state, for `order_learnt`, or nothing if it has none."""
    return {key: bundle.find(bundle.indexes[label])} if label and label in bundle.indexes else {}


def to_state_file(op: FittedOp, state: State) -> Bundle:
    return Bundle({**state, SIGNATURE: from_array(np.array(op.signature()))})


def is_state_file(bundle: Bundle) -> bool:
    return SIGNATURE in bundle.arrays and not bundle.arrays[SIGNATURE].spec.rank


def require_signature(op: FittedOp, file: Bundle) -> None:
    source = file.arrays[SIGNATURE]
    if not isinstance(source, Planned) and (found := str(load_values(source)[()])) != op.signature():
        raise DataError(
            f"--fit: {file.origin or 'the state'} was saved by '{found}', and this step is '{op.signature()}'.",
            hint="Give the same options, or fit again.",
        )
