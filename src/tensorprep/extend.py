"""What another package needs to declare an op. Other modules may change between releases; these names do not."""

from __future__ import annotations

from typing import Any

from tensorprep.backend.arrays import array_module
from tensorprep.engine.executors.elementwise import map_elements, map_values
from tensorprep.engine.executors.entries import to_canonical
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import from_array, load_values
from tensorprep.model.bundle import Bundle
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.ops.base.array_op import ArrayOp, AxisOp, Effect
from tensorprep.ops.base.kinds import ARRAY, COUNT, DTYPE, FLAG, INTEGERS, NUMBER, choice
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.base.selection_op import PartSize, Selection, SelectionOp
from tensorprep.ops.shared.alignment import Alignment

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
    "Size",
    "Source",
    "Spec",
    "array_module",
    "canonical",
    "choice",
    "from_array",
    "load_values",
    "map_elements",
    "map_values",
    "module_of",
    "note",
    "param",
    "revalued",
    "to_canonical",
]

# The names of release 0.1.0, which keep working.
Size = PartSize
canonical = to_canonical
module_of = array_module
revalued = map_values


def _keep_old_names(owner: type[Any], **new_names: str) -> None:
    """Let the attributes of `owner` be used, overridden and reached through `super()` under their old names."""

    def link_names(cls: type[Any]) -> None:
        for old, new in new_names.items():
            if callable(vars(cls).get(old)):
                setattr(cls, new, vars(cls)[old])
            elif new in vars(cls):
                setattr(cls, old, vars(cls)[new])
        for subclass in cls.__subclasses__():
            link_names(subclass)

    for old, new in new_names.items():
        setattr(owner, old, getattr(owner, new))
    link_names(owner)
    owner.__init_subclass__ = classmethod(link_names)  # type: ignore[assignment]


_keep_old_names(Spec, but="replace", resized="with_size", stored="stored_count")
_keep_old_names(Source, pick="blocks_at")
_keep_old_names(
    ArrayOp, result="plan", compute="run", infer="plan_bundle", apply="run_bundle", but="replace", chosen="select_keys"
)
_keep_old_names(BundleOp, infer="plan", apply="run", but="replace")
_keep_old_names(SelectionOp, sizes="plan", selections="run", but="replace", chosen="select_keys")
