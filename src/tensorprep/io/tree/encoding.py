"""What the reader of a tree remembers of the whole file, for a writer of the same format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self, TypeVar

from tensorprep.model.bundle import Bundle, Encoding

Record = TypeVar("Record")


@dataclass(frozen=True, eq=False, repr=False)
class TreeEncoding(Encoding):
    group_handles: Mapping[str, Any] = field(default_factory=dict)
    """By path, the object with which the format's writer copies a group."""
    user_block: bytes = b""
    """The bytes before the tree, such as MATLAB's header."""
    markers: tuple[str, ...] = ()
    """The attributes that would be false outside the file's dialect."""
    internal: Bundle | None = None
    """The dialect's bookkeeping members. No op touches them, and a rewrite in the dialect puts them back."""
    record: object = None
    """The dialect's own typed record of the file."""

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        """Return the bundle's encoding as this class, with defaults for the fields that it lacks."""
        found = bundle.encoding
        if isinstance(found, cls):
            return found
        shared = TreeEncoding if isinstance(found, TreeEncoding) else Encoding
        return cls(**{each.name: getattr(found, each.name) for each in fields(shared)})

    def within(self, path: str) -> Self:
        """Return the encoding of a group that is read as a file of its own."""
        inside = {key: handle for key, handle in self.group_handles.items() if f"{key}/".startswith(f"{path}/")}
        handles = {key.removeprefix(path).lstrip("/"): handle for key, handle in inside.items()}
        return self.replace(group_handles=handles, user_block=b"")


def with_record(bundle: Bundle, record: object) -> Bundle:
    """Return the bundle with its dialect's record of the file."""
    return bundle.replace(encoding=TreeEncoding.of(bundle).replace(record=record))


def find_record(bundle: Bundle, kind: type[Record]) -> Record | None:
    """Return the dialect's record of the file, if it is of this class."""
    record = TreeEncoding.of(bundle).record
    return record if isinstance(record, kind) else None
