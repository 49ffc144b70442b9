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


Step: TypeAlias = Load | Apply | Save


class Pipeline(NamedTuple):
    steps: tuple[Step, ...]
    folder: str = ""
    """Where relative paths start."""
    device: str | None = None
    only_parts: range | None = None
    """The parts that this run is to write, where workers divide them."""
    redirects: Mapping[str, str] = {}
    """For the real path of an output, the temporary file to write in its place."""
