"""Work that is put off until it is needed: imports, since start-up is much of a short command, and values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any, TypeVar, overload

T = TypeVar("T")
R = TypeVar("R")
_MAX_KEPT_RESULTS = 1000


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


def map_sequence(function: Callable[[T], R], items: Sequence[T]) -> Sequence[R]:
    """Return `function` of each item. Very many results are not kept, but made anew whenever they are asked for."""
    return list(map(function, items)) if len(items) <= _MAX_KEPT_RESULTS else _MappedSequence(function, items)


class _MappedSequence(Sequence[R]):
    def __init__(self, function: Callable[[Any], R], items: Sequence[Any]) -> None:
        self._function, self._items = function, items

    @overload
    def __getitem__(self, index: int) -> R: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[R]: ...
    def __getitem__(self, index: int | slice) -> R | Sequence[R]:
        if isinstance(index, slice):
            return map_sequence(self._function, self._items[index])
        return self._function(self._items[index])

    def __iter__(self) -> Iterator[R]:
        return map(self._function, self._items)

    def __len__(self) -> int:
        return len(self._items)
