"""What another package needs to declare an op. Other modules may change between releases; these names do not."""

from tensorprep.backend.arrays import module_of
from tensorprep.engine.entries import canonical
from tensorprep.engine.values import revalued
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.ops.base.alignment import Alignment
from tensorprep.ops.base.array_op import ArrayOp
from tensorprep.ops.base.kinds import ARRAY, COUNT, DTYPE, FLAG, INTEGERS, NUMBER, choice
from tensorprep.ops.base.op import param
from tensorprep.ops.base.selection_op import Selection, SelectionOp, Size

__all__ = [
    "ARRAY",
    "COUNT",
    "DTYPE",
    "FLAG",
    "INTEGERS",
    "NUMBER",
    "Alignment",
    "ArrayOp",
    "Selection",
    "SelectionOp",
    "Size",
    "Source",
    "Spec",
    "canonical",
    "choice",
    "module_of",
    "param",
    "revalued",
]
