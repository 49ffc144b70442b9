"""A file's worth of named lazy arrays, with everything else that must survive a rewrite."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeAlias, TypeVar

from tensorprep.model.errors import FileError, UsageError, suggestion
from tensorprep.model.source import Field, Source
from tensorprep.model.spec import Shape
from tensorprep.model.wording import listed, shape_text

UNNAMED = "x"
AxisLabels: TypeAlias = tuple[str | None, ...]
T = TypeVar("T")


class Opaque(NamedTuple):
    """A member that cannot be read as an array. A writer of the same container can still copy `handle`."""

    reason: str
    handle: object = None
    shape: Shape | None = None
    damaged: bool = False
    """Whether it should have been an array. Passing such a member on, or over, is refused."""


class Conventions(NamedTuple):
    """How the input was written, so that an output in its format can follow suit."""

    format: str | None = None
    compressed: bool = False
    details: Mapping[str, Any] = {}
    """Private to the format's reader and writer."""


@dataclass(frozen=True)
class Bundle:
    arrays: Mapping[str, Source] = field(default_factory=dict)
    opaque: Mapping[str, Opaque] = field(default_factory=dict)
    members: Mapping[str, Source] = field(default_factory=dict)
    """Arrays that can be addressed but are neither listed nor written, such as a sparse array's parts."""
    attrs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Attributes by array key or group path. The root is the empty path."""
    axes: Mapping[str, AxisLabels] = field(default_factory=dict)
    """What the leading axes of each array run over, where the format says: `{"X": ("cells", "genes")}`."""
    names: Mapping[str, str] = field(default_factory=dict)
    """For an axis label, the key of the array that names its positions."""
    main: str | None = None
    """The array that an op means when no key is given."""
    axis_required: bool = False
    """Whether the format's rows are so unlike what people assume that no axis is a safe default."""
    conventions: Conventions = Conventions()
    origin: str = ""
    """The path that it was read from."""

    def but(self, **changes: Any) -> Bundle:
        return replace(self, **changes)

    def with_arrays(self, arrays: Mapping[str, Source]) -> Bundle:
        return self.but(arrays={**self.arrays, **arrays})

    def describe(self, keys: Iterable[str] | None = None) -> str:
        chosen = self.arrays if keys is None else keys
        return listed(f"{key} ({shape_text(self.arrays[key].spec.shape)})" for key in chosen) or "no arrays"

    def find(self, key: str) -> Source:
        """The array, record field or hidden member called `key`."""
        key = key.strip("/")
        found = self._lookup(key)
        if found is not None:
            return found
        for name, member in self.opaque.items():
            if _within(key, name):
                raise FileError(f"'{name}' cannot be read: {member.reason}.")
        raise UsageError(f"there is no array '{key}'.{suggestion(key, self.arrays)} Found: {self.describe()}.")

    def _lookup(self, key: str) -> Source | None:
        found = self.arrays.get(key) or self.members.get(key)
        if found is not None or not key:
            return found
        parent, _, name = key.rpartition("/")
        records = self._lookup(parent) if parent else self.arrays.get(UNNAMED)
        return Field(records, name) if records and name in (records.spec.dtype.names or ()) else None

    def matching(self, patterns: Iterable[str]) -> list[str]:
        """The keys that these names, groups or globs pick. Each must pick something."""
        return self._matching(patterns, self.arrays, globs=True)

    def members_matching(self, patterns: Iterable[str], *, globs: bool = True) -> list[str]:
        """As `matching`, with unreadable members and the paths of groups too."""
        return self._matching(patterns, {**self.arrays, **self.opaque, **self.attrs}, globs=globs)

    def _matching(self, patterns: Iterable[str], known: Mapping[str, object], *, globs: bool) -> list[str]:
        chosen: list[str] = []
        for pattern in (pattern.strip("/") for pattern in patterns):
            keys = [key for key in known if key and (_within(key, pattern) or (globs and fnmatchcase(key, pattern)))]
            keys = [pattern] if pattern in self.arrays else keys
            if not keys:
                self.find(pattern)
                raise UsageError(f"'{pattern}' is part of an array. Read it on its own, as FILE:{pattern}.")
            chosen += keys
        return list(dict.fromkeys(chosen))

    def default_key(self, remedy: str = "Pick with --key") -> str:
        if self.main is not None and self.main in self.arrays:
            return self.main
        self.require_intact()
        if len(self.arrays) == 1:
            return next(iter(self.arrays))
        if self.arrays:
            raise UsageError(f"there are several arrays: {self.describe()}. {remedy}.")
        reasons = listed(f"'{key}' is {member.reason}" for key, member in self.opaque.items())
        raise UsageError(f"there is no array to work on{': ' if reasons else ''}{reasons}.")

    def require_intact(self) -> None:
        for key, member in self.opaque.items():
            if member.damaged:
                where = f"{self.origin}: " if self.origin else ""
                raise FileError(f"{where}'{key}' cannot be read: {member.reason}.")

    def at(self, key: str) -> Bundle:
        """What the address `FILE:KEY` means: one array, or those under a group."""
        key = key.strip("/")
        linked = {name: source for name, source in self.members.items() if name.startswith(f"{key}/")}
        if linked and key in self.opaque and not self.opaque[key].damaged:  # a link to a group
            return self.but(arrays=linked, opaque={}, attrs={}, axes={}, names={})
        if key not in self.arrays and any(name.startswith(f"{key}/") for name in [*self.arrays, *self.opaque]):
            return self.only(lambda name: _within(name, key)).detached()._named_as(self)
        attrs = {key: self.attrs[key]} if key in self.attrs else {}
        axes = {key: self.axes[key]} if key in self.axes else {}
        return self.but(arrays={key: self.find(key)}, opaque={}, attrs=attrs, axes=axes).detached()._named_as(self)

    def _named_as(self, whole: Bundle) -> Bundle:
        """The names along each axis stay within reach, so that a join can still match them."""
        names = {key: whole.arrays[key] for key in whole.names.values() if key in whole.arrays}
        return self.but(names=whole.names, members={**self.members, **names})

    def reordered(self) -> Bundle:
        """After a selection, names that are not among the arrays no longer hold."""
        return self.but(names={label: key for label, key in self.names.items() if key in self.arrays})

    def detached(self) -> Bundle:
        """These arrays as no longer the whole of their file, whose own attributes stay behind."""
        return self.but(attrs={path: attrs for path, attrs in self.attrs.items() if path})

    def only(self, wanted: Callable[[str], bool]) -> Bundle:
        """The wanted members, with the attributes of the groups above them."""
        arrays = {key: source for key, source in self.arrays.items() if wanted(key)}
        opaque = {key: member for key, member in self.opaque.items() if wanted(key)}
        above = {group for key in [*arrays, *opaque] for group in _ancestors(key)}
        attrs = {path: attrs for path, attrs in self.attrs.items() if not path or path in above or wanted(path)}
        axes = {key: labels for key, labels in self.axes.items() if key in arrays}
        names = {label: key for label, key in self.names.items() if key in arrays}
        return self.but(arrays=arrays, opaque=opaque, attrs=attrs, axes=axes, names=names)

    def renamed(self, new_name: Callable[[str], str]) -> Bundle:
        def moved(mapping: Mapping[str, T]) -> dict[str, T]:
            return {new_name(key): value for key, value in mapping.items()}

        return self.but(
            arrays=moved(self.arrays),
            opaque=moved(self.opaque),
            attrs=moved(self.attrs),
            axes=moved(self.axes),
            names={label: new_name(key) for label, key in self.names.items()},
            main=self.main and new_name(self.main),
        )

    def under(self, name: str) -> Bundle:
        """A lone array called `name`, or several in a group of that name."""
        keys = [*self.arrays, *self.opaque]
        root = keys[0] if len(keys) == 1 else posixpath.commonpath([posixpath.dirname(key) for key in keys] or [""])
        inside = self.but(attrs={path: attrs for path, attrs in self.attrs.items() if _within(path, root)})
        return inside.renamed(lambda key: f"{name}/{key.removeprefix(root).lstrip('/')}".rstrip("/"))

    def without(self, key: str) -> Bundle:
        return self.only(lambda name: not _within(name, key))

    def merged(self, other: Bundle) -> Bundle:
        """Both sets of members. The first bundle's conventions stand."""
        if not (self.arrays or self.opaque or self.attrs):
            return other
        clashes = [key for key in [*other.arrays, *other.opaque] if key in self.arrays or key in self.opaque]
        if clashes:
            raise UsageError(f"already present: {listed(clashes)}. Load under another name, as in {{NAME: ADDRESS}}.")
        return self.but(
            arrays={**self.arrays, **other.arrays},
            opaque={**self.opaque, **other.opaque},
            attrs={**other.attrs, **self.attrs},
            axes={**other.axes, **self.axes},
        )


class Part(NamedTuple):
    """One of the bundles that an op such as `split` makes. Outputs name it by its labels."""

    bundle: Bundle
    labels: Mapping[str, str | int] = {}
    report: Mapping[str, object] = {}
    """What the op has to say of this part."""


def _within(key: str, group: str) -> bool:
    return not group or key == group or key.startswith(f"{group}/")


def _ancestors(key: str) -> list[str]:
    steps = key.split("/")
    return ["/".join(steps[:depth]) for depth in range(1, len(steps))]
