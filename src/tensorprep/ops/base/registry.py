"""Finds ops by name, importing only the one that is asked for."""

from __future__ import annotations

from importlib import import_module

from tensorprep.model.discovery import module_names
from tensorprep.model.errors import UsageError, suggestion
from tensorprep.ops.base.op import Op

_PACKAGE = "tensorprep.ops"
_ENTRY_POINTS = "tensorprep.ops"


def builtin_names() -> list[str]:
    return [name.replace("_", "-") for name in module_names(_PACKAGE)]


def op_names() -> list[str]:
    from importlib.metadata import entry_points

    return sorted({*builtin_names(), *entry_points(group=_ENTRY_POINTS).names})


def find_op(name: str) -> type[Op]:
    if name in builtin_names():
        members = vars(import_module(f"{_PACKAGE}.{name.replace('-', '_')}")).values()
        return next(item for item in members if isinstance(item, type) and vars(item).get("name") == name)
    # Scanning the installed packages is slow, so it waits until a name is not one of ours.
    from importlib.metadata import entry_points

    for entry in entry_points(group=_ENTRY_POINTS, name=name):
        op = entry.load()
        if not (isinstance(op, type) and issubclass(op, Op)):
            raise UsageError(f"the entry point {entry.value} for '{name}' is not an op class.")
        return op
    raise UsageError(f"there is no op '{name}'.{suggestion(name, op_names())}")
