"""What another package needs to declare an op. Other modules may change between releases; these names do not."""

from __future__ import annotations

from tensorprep.backend.arrays import array_module
from tensorprep.engine.alignment import Alignment
from tensorprep.engine.executors.elementwise import map_elements, map_values
from tensorprep.engine.executors.entries import to_canonical
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import from_array, load_values
from tensorprep.model.bundle import Bundle
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.model.variable import Effect, Variable
from tensorprep.ops.base.array_op import ArrayOp, AxisOp
from tensorprep.ops.base.kinds import ARRAY, COUNT, DTYPE, FLAG, INTEGERS, NUMBER, choice
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.base.selection_op import PartSize, Selection, SelectionOp

__all__ = [
    "ARRAY",
    "COUNT",
    "DTYPE",
    "FLAG",
    "INTEGERS",
    "NUMBER",
    "Alignment",
    "ArrayOp",
    "AxisOp",
    "Bundle",
    "BundleOp",
    "Effect",
    "PartSize",
    "Planned",
    "Selection",
    "SelectionOp",
    "Source",
    "Spec",
    "Variable",
    "array_module",
    "choice",
    "from_array",
    "load_values",
    "map_elements",
    "map_values",
    "note",
    "param",
    "to_canonical",
]
