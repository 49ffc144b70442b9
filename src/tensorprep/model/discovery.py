"""Finds the modules of a package, so that a new op, format or command is one new file."""

from __future__ import annotations

import os
from importlib import import_module
from types import ModuleType


def module_names(package: str) -> list[str]:
    # pkgutil would do, but importing it is a measurable share of a short command.
    files = os.listdir(import_module(package).__path__[0])
    return sorted(name.removesuffix(".py") for name in files if name.endswith(".py") and name[0] not in "_.")


def modules(package: str) -> list[ModuleType]:
    return [import_module(f"{package}.{name}") for name in module_names(package)]
