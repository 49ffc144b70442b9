"""Work that is put off until it is needed: imports, since start-up is much of a short command, and values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")


def import_name(reference: str) -> Any:
    """Import and return `module:name`, where the module is given from the `tensorprep` package."""
    module, _, name = reference.partition(":")
    return getattr(import_module(f"tensorprep.{module}"), name)


def lazy(reference: str) -> Callable[..., Any]:
    """Return a function that imports `module:name` and calls it."""
    return lambda *arguments: import_name(reference)(*arguments)


class LazyMapping(Mapping[str, T]):
    """A mapping with the keys of another, whose values are made when they are first asked for."""

    def __init__(self, keys: Collection[str], make: Callable[[str], T]) -> None:
        self._keys, self._make = keys, cache(make)

    def __getitem__(self, key: str) -> T:
        if key not in self._keys:
            raise KeyError(key)
        return self._make(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
