"""What a pipeline is made of."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from tensorprep.io.registry import WriteOptions
from tensorprep.ops.base.op import Op


class Load(NamedTuple):
    address: str
    name: str | None = None
    """What to call the array, or the group of arrays, if not what the file does."""
    label: str = ""
    """Where the step stands, for messages."""


class Apply(NamedTuple):
    op: type[Op]
    params: Mapping[str, Any]
    """Parsed, but with operands still to be found."""
    label: str = ""


class Save(NamedTuple):
    pattern: str
    """An address, with fields such as `{i}` where an earlier step makes several parts."""
    options: WriteOptions = WriteOptions()
    label: str = ""
    of_fit: bool = False
    """Whether it writes what the step before has learnt, and not the arrays."""


Step: TypeAlias = Load | Apply | Save


def with_saved_fit(step: Apply) -> list[Step]:
    """Return the step, and the one that writes its --save-fit, which is then an output like any other."""
    path = step.params.get("save-fit")
    return [step] if path is None else [step, Save(path, label=step.label, of_fit=True)]


class Pipeline(NamedTuple):
    steps: tuple[Step, ...]
    folder: str = ""
    """Where relative paths start."""
    device: str | None = None
    only_parts: range | None = None
    """The parts that this run is to write, where workers divide them."""
    redirects: Mapping[str, str] = {}
    """For the real path of an output, the temporary file to write in its place."""
