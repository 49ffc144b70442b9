"""A pipeline's description as a tree of texts, lists and mappings, each of which knows its line."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tensorprep.io.storage.urls import hide_secrets
from tensorprep.model.errors import UsageError, error_context, suggest

MAX_DEPTH = 48
MAX_NODES = 1_000_000


class Node(NamedTuple):
    value: str | list[Node] | dict[str, Node] | None
    place: str = ""
    """The file and line. A mapping's value stands where its key does."""

    def label(self, subject: str) -> str:
        return ", ".join(filter(None, (self.place, subject)))

    def fail(self, subject: str, problem: str, hint: str = "") -> NoReturn:
        with self.error_context(subject):
            raise UsageError(problem, hint)

    def error_context(self, subject: str) -> AbstractContextManager[None]:
        return error_context(self.label(subject), is_step=True)

    def text(self, subject: str) -> str:
        if not isinstance(self.value, str):
            self.fail(subject, f"expected one value, found {self.description}.")
        return self.value

    def items(self) -> list[Node]:
        """Return the items of a list. A lone value stands for a list of one."""
        if self.value is None:
            return []
        return self.value if isinstance(self.value, list) else [self]

    def entries(self, subject: str, allowed: Collection[str] | None = None, noun: str = "key") -> dict[str, Node]:
        """Return the entries of a mapping, refusing keys that are not `allowed`."""
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            self.fail(subject, f"expected 'name: value' pairs, found {self.description}.")
        for key, node in self.value.items():
            if allowed is not None and key not in allowed:
                choices = f"{noun.capitalize()}s: {', '.join(allowed) or 'none'}."
                node.fail(subject, f"there is no {noun} '{key}'.{suggest(key, allowed)} {choices}")
        return self.value

    def texts(self, subject: str) -> str | list[Any]:
        """Return a text, or lists of them, as an op's parsers take it."""
        if isinstance(self.value, list):
            return [item.texts(subject) for item in self.value]
        if isinstance(self.value, dict):
            self.fail(subject, "expected a value or a list, found a mapping. Put quotes around a value with a colon.")
        return self.text(subject)

    @property
    def description(self) -> str:
        if isinstance(self.value, str):
            return f"'{hide_secrets(self.value)[:60]}'"
        if self.value is None:
            return "nothing"
        return "a list" if isinstance(self.value, list) else "a mapping"


def from_python(value: object, depth: int = 0) -> Node:
    """Return the tree that YAML would give for these dicts, lists and scalars."""
    if depth > MAX_DEPTH:
        raise UsageError(f"the pipeline is nested more than {MAX_DEPTH} deep.")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return Node({str(key): from_python(item, depth + 1) for key, item in value.items()})
    if isinstance(value, list | tuple | range):
        return Node([from_python(item, depth + 1) for item in value])
    if isinstance(value, str | int | float | np.dtype):
        return Node(str(value))
    if isinstance(value, os.PathLike):
        return Node(os.fsdecode(value))
    if value is not None:
        raise UsageError(f"a pipeline holds texts, numbers, paths, lists and mappings, not {value!r}.")
    return Node(None)
