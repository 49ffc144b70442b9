"""References to code that is imported only when it is used, since start-up is much of a short command."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any


def import_name(reference: str) -> Any:
    """Import and return `module:name`, where the module is given from the `tensorprep` package."""
    module, _, name = reference.partition(":")
    return getattr(import_module(f"tensorprep.{module}"), name)


def lazy(reference: str) -> Callable[..., Any]:
    """Return a function that imports `module:name` and calls it."""
    return lambda *arguments: import_name(reference)(*arguments)
