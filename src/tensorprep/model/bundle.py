"""A file's worth of named lazy arrays, with everything else that must survive a rewrite."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

from tensorprep.model.attributes import MEANING, Attributes, without_keys
from tensorprep.model.dtypes import field_names
from tensorprep.model.errors import FileError, UsageError, suggest
from tensorprep.model.source import Field, Source
from tensorprep.model.spec import Shape
from tensorprep.model.wording import format_list, format_shape

UNNAMED = "x"
AxisLabels: TypeAlias = tuple[str | None, ...]
"""What the leading axes of an array run over. None is an axis without a label, which is aligned by its length."""
UNALIGNED: AxisLabels = ()
"""The labels of an array that follows no selection, whatever its length, such as one in AnnData's `uns`."""
Places: TypeAlias = Mapping[str, AxisLabels]
"""The labels of the arrays at or under each path. The longest path counts, and the first is the main matrix."""
T = TypeVar("T")


class Opaque(NamedTuple):
    """A member that cannot be read as an array. A writer of the same container can still copy `handle`."""

    reason: str
    handle: object = None
    shape: Shape | None = None
    damaged: bool = False
    """Whether it should have been an array. Passing such a member on, or over, is refused."""


class Relation(Enum):
    """How a hidden member depends on the array that owns it."""

    PART = auto()
    """Holds only while the owner is untouched, as the `indptr` of a matrix does."""
    VIEW = auto()
    """Shows the owner's rows another way, as the codes of a categorical do. Holds until the values change."""
    COMPANION = auto()
    """Has the owner's rows and values of its own, as another column of the same table does."""
    STALE = auto()
    """A step has changed the owner, so it can no longer be addressed."""


class Member(NamedTuple):
    """An array that can be addressed, but is neither listed nor written."""

    source: Source
    owner: str | None = None
    relation: Relation = Relation.PART
    attrs: Attributes = {}
    """Those that give its numbers their meaning, such as a coordinate's units."""

    @property
    def has_owners_rows(self) -> bool:
        return self.relation in (Relation.VIEW, Relation.COMPANION)


class Conventions(NamedTuple):
    """How the input was written, so that an output in its format can follow suit."""

    format: str | None = None
    compressed: bool = False
    details: Mapping[str, Any] = {}
    """Private to the format's reader and writer."""


@dataclass(frozen=True)
class Bundle:
    """The named lazy arrays of one file, or of one step's result, with all else that must survive a rewrite.

    Keys are paths such as `obs/kind`. `arrays` are listed and written; `members` can only be addressed, and `opaque`
    ones only copied. The other mappings say what is known of those keys, and must stay true: replace arrays through
    `with_results`, drop them through `only` and move them through `renamed`, which update or forget what no longer
    holds. A bundle is immutable and reads no values. Most methods take time in proportion to the number of keys, so
    call them once with all the keys and not once for each; `find` and `label` take constant time.
    """

    arrays: Mapping[str, Source] = field(default_factory=dict)
    opaque: Mapping[str, Opaque] = field(default_factory=dict)
    members: Mapping[str, Member] = field(default_factory=dict)
    attrs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Attributes by array key or group path. The root is the empty path."""
    axes: Mapping[str, AxisLabels] = field(default_factory=dict)
    """What the leading axes of each array run over, where that is known: `{"X": ("cells", "genes")}`."""
    names: Mapping[str, str] = field(default_factory=dict)
    """For an axis label, the key of the array that names its positions."""
    id_axes: Mapping[str, str] = field(default_factory=dict)
    """For an array of ids, the label of the axis whose positions they are. For a graph's nodes, their map's key."""
    entry_axes: Mapping[str, str] = field(default_factory=dict)
    """For a COO array, the label of the axis that runs over its entries, as edge attributes do."""
    places: Places = field(default_factory=dict)
    """The labels that the format gives to any array stored at or under a path: `{"obs": ("cells",)}`."""
    main: str | None = None
    """The array that an op means when no key is given."""
    axis_required: bool = False
    """Whether the format's rows are so unlike what people assume that no axis is a safe default."""
    computed: frozenset[str] = frozenset()
    """The keys that an op has stored a result under. Following a selection does not count."""
    views: Mapping[str, Callable[[], Bundle]] = field(default_factory=dict)
    """Other readings of the file as it is stored, each addressed as `FILE:KEY`, such as a modality of MuData."""
    conventions: Conventions = Conventions()
    origin: str = ""
    """The path that it was read from."""

    def replace(self, **changes: Any) -> Bundle:
        return replace(self, **changes)

    def with_arrays(self, arrays: Mapping[str, Source]) -> Bundle:
        return self.replace(arrays={**self.arrays, **arrays})

    def with_results(
        self, results: Mapping[str, Source], *, same_rows: bool = False, same_values: bool = False
    ) -> Bundle:
        """Return the bundle with an op's results in place, and without what was true only of the arrays replaced."""
        changed = {key for key, source in results.items() if source is not self.arrays.get(key)}
        surviving = {Relation.COMPANION: same_rows, Relation.VIEW: same_rows and same_values}
        stale = {
            name: member._replace(relation=Relation.STALE)
            for name, member in self.members.items()
            if member.owner in changed and not surviving.get(member.relation)
        }
        return self.with_arrays(results).replace(
            members={**self.members, **stale},
            id_axes={key: label for key, label in self.id_axes.items() if same_values or key not in changed},
            entry_axes={
                key: label
                for key, label in self.entry_axes.items()
                if key not in changed or _same_entries(self.arrays[key], results[key])
            },
        )

    def with_labels(self, axes: Mapping[str, AxisLabels], *, use_places: bool = True) -> Bundle:
        """Return the bundle with new labels for these arrays. Where a key has a place, that fills in the labels."""
        labelled, place_labels = dict(self.axes), self.place_labels
        for key, labels in axes.items():
            placed = labels_of_place(key, self.places) if use_places else None
            own = place_labels.intersection(labels)
            if placed is not None and len(placed) <= self.arrays[key].spec.rank and own <= set(placed):
                labelled[key] = labels if placed and own == set(placed) else placed
            elif any(labels):
                labelled[key] = labels
            elif labelled.get(key) != UNALIGNED:
                labelled.pop(key, None)
        return self.replace(axes=labelled)

    @property
    def place_labels(self) -> set[str]:
        """The labels that the format itself knows."""
        return {label for labels in self.places.values() for label in labels if label}

    def label(self, key: str, axis: int = 0) -> str | None:
        """Return what an axis of an array, a hidden member or a record field runs over."""
        key = key.strip("/")
        if key in self.axes or key in self.arrays:
            labels = self.axes.get(key, ())
            return labels[axis] if axis < len(labels) else None
        owner: str | None = posixpath.dirname(key)
        if member := self.members.get(key):
            owner = member.owner if member.has_owners_rows else None
        return self.label(owner) if owner and axis == 0 else None

    def attrs_of(self, key: str) -> Attributes:
        """Return the attributes of an array, a group or a hidden member."""
        if key in self.attrs or key in self.arrays or key not in self.members:
            return self.attrs.get(key, {})
        return self.members[key].attrs

    def find_id_map(self, label: str | None) -> str | None:
        """Return the key of the map for ids that have this value in `id_axes`, if the bundle holds it."""
        key = self.names.get(label or "", label)
        return key if key in self.arrays or key in self.members else None

    def axis_lengths(self) -> dict[str, int | None]:
        """Return the length of each labelled axis."""
        return {
            label: size
            for key, source in self.arrays.items()
            for label, size in zip(self.axes.get(key, ()), source.spec.shape, strict=False)
            if label
        }

    def data_keys(self) -> list[str]:
        """Return the keys of the arrays, without those that only name the positions of an axis, unless all do."""
        naming = set(self.names.values())
        return [key for key in self.arrays if key not in naming] or list(self.arrays)

    def describe(self, keys: Iterable[str] | None = None) -> str:
        """Return these keys, or all, with their shapes, for a message."""
        chosen = self.arrays if keys is None else keys
        return format_list(f"{key} ({format_shape(self.arrays[key].spec.shape)})" for key in chosen) or "no arrays"

    def find(self, key: str) -> Source:
        """Return the array, record field or hidden member called `key`."""
        key = key.strip("/")
        found = self._lookup(key)
        if found is not None:
            return found
        for name, member in self.opaque.items():
            if _within(key, name):
                raise FileError(f"'{name}' cannot be read: {member.reason}.")
        raise UsageError(f"there is no array '{key}'.", hint=self.suggest_key(key))

    def has(self, key: str) -> bool:
        """Return whether `key` names an array, a record field, or a hidden or unreadable member."""
        key = key.strip("/")
        return key in self.opaque or key in self.members or self._lookup(key) is not None

    def suggest_key(self, key: str) -> str:
        """Return the hint for a key that names nothing: the nearest one, and the columns or arrays that there are."""
        group = posixpath.dirname(key)
        records = self.arrays.get(group or UNNAMED)
        columns = [name for name in self.conventions.details.get("column_dtypes", ()) if name in self.members]
        if records and field_names(records.spec.dtype):
            columns = [posixpath.join(group, name) for name in field_names(records.spec.dtype)]
        nearest = suggest(key, [*self.arrays, *columns])
        if columns:
            return f"{nearest} The columns are {format_list(columns, 30)}. Found: {self.describe()}.".strip()
        if self.views and not self.arrays:
            return f"{suggest(key, self.views)} It can be read as {format_list(self.views, 30)}.".strip()
        if siblings := [name for name in self.arrays if group and _within(name, group)]:
            return f"{nearest} Found in '{group}': {format_list(siblings, 30)}.".strip()
        return f"{nearest} Found: {self.describe()}.".strip()

    def _lookup(self, key: str) -> Source | None:
        if key in self.arrays or not key:
            return self.arrays.get(key)
        if member := self.members.get(key):
            if member.relation is Relation.STALE:
                raise UsageError(
                    f"'{key}' was read with '{member.owner}', which an earlier step has changed or dropped.",
                    hint="Use it before that step, or save the result and load it.",
                )
            return member.source.resolve()
        parent, _, name = key.rpartition("/")
        records = self._lookup(parent) if parent else self.arrays.get(UNNAMED)
        return Field(records, name) if records and name in field_names(records.spec.dtype) else None

    def matching(self, patterns: Iterable[str]) -> list[str]:
        """Return the keys of the arrays that these names, groups or globs match. Each must match something."""
        return self._match(patterns, self._array_tree, globs=True)

    def members_matching(self, patterns: Iterable[str], *, globs: bool = True) -> list[str]:
        """Return what `matching` does, with unreadable members and the paths of groups too."""
        return self._match(patterns, self._member_tree, globs=globs)

    @cached_property
    def _array_tree(self) -> dict[str, list[str]]:
        return _index_by_group(self.arrays)

    @cached_property
    def _member_tree(self) -> dict[str, list[str]]:
        return _index_by_group({**self.arrays, **self.opaque, **self.attrs})

    def _match(self, patterns: Iterable[str], tree: Mapping[str, list[str]], *, globs: bool) -> list[str]:
        matched: list[str] = []
        for pattern in (pattern.strip("/") for pattern in patterns):
            if pattern in self.arrays:
                keys = [pattern]
            elif globs and any(wildcard in pattern for wildcard in "*?["):
                keys = [key for key in tree[""] if _within(key, pattern) or fnmatchcase(key, pattern)]
            else:
                keys = tree.get(pattern, [])
            if not keys:
                self.find(pattern)
                raise UsageError(f"'{pattern}' is part of an array.", hint=f"Read it on its own, as FILE:{pattern}.")
            matched += keys
        return list(dict.fromkeys(matched))

    def default_key(self, remedy: str = "Pick with --key") -> str:
        """Return the key that an op means when none is given: the main array's, or the only one."""
        if self.main is not None and self.main in self.arrays:
            return self.main
        self.require_intact()
        if len(keys := self.data_keys()) == 1:
            return keys[0]
        if self.arrays:
            raise UsageError(f"there are several arrays: {self.describe()}.", hint=f"{remedy}.")
        reasons = format_list(f"'{key}' is {member.reason}" for key, member in self.opaque.items())
        raise UsageError(f"there is no array to work on{': ' if reasons else ''}{reasons}.")

    def require_intact(self) -> None:
        """Refuse a bundle with a damaged member."""
        for key, member in self.opaque.items():
            if member.damaged:
                where = f"{self.origin}: " if self.origin else ""
                raise FileError(f"{where}'{key}' cannot be read: {member.reason}.")

    def at(self, key: str) -> Bundle:
        """Return what the address `FILE:KEY` means: one array, or those under a group."""
        key = key.strip("/")
        linked = {name: member.source for name, member in self.members.items() if name.startswith(f"{key}/")}
        if linked and key in self.opaque and not self.opaque[key].damaged:  # a link to a group
            return Bundle(linked, conventions=self.conventions, origin=self.origin)
        if key not in self.arrays and any(name.startswith(f"{key}/") for name in [*self.arrays, *self.opaque]):
            part = self.only(lambda name: _within(name, key))
        else:
            part = self._with_array_of(key).only(lambda name: name == key)
            part = part.replace(attrs={key: self.attrs[key]} if key in self.attrs else {})
        return part.detached()._with_hidden_names(self, key)

    def _with_array_of(self, key: str) -> Bundle:
        """Return the bundle with a hidden member or a field made an array, which the other columns then follow."""
        if key in self.arrays:
            return self
        source, chosen = self.find(key), self.members.get(key)
        companions = {
            name: Member(member.source, key, Relation.COMPANION)
            for name, member in self.members.items()
            if chosen and chosen.has_owners_rows and member.has_owners_rows and member.owner == chosen.owner
        }
        opaque = without_keys(self.opaque, [key])  # a link, which now stands for its target
        shown = self.with_arrays({key: source}).replace(
            members={**self.members, **companions}, opaque=opaque, places={}
        )
        return shown.with_labels({key: (self.label(key),)})

    def _with_hidden_names(self, whole: Bundle, key: str) -> Bundle:
        """Return the bundle with the names and annotations of its axes as hidden members, for matching."""
        labels = self.axis_lengths().keys()
        names = {label: name for label, name in whole.names.items() if label in labels and name in whole.arrays}
        inside = [name for name in whole.arrays if _within(name, key) and whole.label(name) in labels]
        hidden = [name for name in [*names.values(), *inside] if name not in self.arrays]
        return self.replace(
            members={**self.members, **{name: whole._as_member(name) for name in hidden}},
            axes={**self.axes, **{name: whole.axes[name] for name in hidden if name in whole.axes}},
            names=names,
            main=key if key in self.arrays and (hidden or key == whole.main) else self.main,
        )

    def _as_member(self, key: str) -> Member:
        attrs = self.attrs.get(key, {})
        return Member(self.arrays[key], attrs={name: attrs[name] for name in MEANING if name in attrs})

    def with_names_shown(self) -> Bundle:
        """Return the bundle with the hidden names of its axes as arrays, for a format that has a place for them."""
        labels = self.axis_lengths().keys()
        shown = {
            key: member
            for key, member in self.members.items()
            if member.owner is None and key not in self.arrays and self.label(key) in labels
        }
        attrs = {**self.attrs, **{key: member.attrs for key, member in shown.items() if member.attrs}}
        return self.with_arrays({key: member.source for key, member in shown.items()}).replace(attrs=attrs)

    def detached(self) -> Bundle:
        """Return the bundle without the root's attributes, which describe a whole file."""
        return self.replace(attrs={path: attrs for path, attrs in self.attrs.items() if path})

    def only(self, wanted: Callable[[str], bool]) -> Bundle:
        """Return the bundle with only the wanted keys, and the attributes of the groups above them."""
        arrays = {key: source for key, source in self.arrays.items() if wanted(key)}
        opaque = {key: member for key, member in self.opaque.items() if wanted(key)}
        above = {group for key in [*arrays, *opaque] for group in _ancestors(key)}
        attrs = {path: attrs for path, attrs in self.attrs.items() if not path or path in above or wanted(path)}
        dropped = (self.arrays.keys() - arrays.keys()) | (self.opaque.keys() - opaque.keys())

        def remaining(mapping: Mapping[str, T]) -> dict[str, T]:
            return {key: value for key, value in mapping.items() if key not in dropped}

        # Without their owner, these could not follow a selection.
        stale = {
            key: member._replace(relation=Relation.STALE)
            for key, member in self.members.items()
            if member.owner in dropped and member.has_owners_rows
        }
        return self.replace(
            arrays=arrays,
            opaque=opaque,
            members=remaining({**self.members, **stale}),
            attrs=attrs,
            axes=remaining(self.axes),
            names={label: key for label, key in self.names.items() if key not in dropped},
            id_axes=remaining(self.id_axes),
            entry_axes=remaining(self.entry_axes),
        )

    def renamed(self, new_name: Callable[[str], str]) -> Bundle:
        """Return the bundle with each key and group path replaced by `new_name` of it."""

        def moved(mapping: Mapping[str, T]) -> dict[str, T]:
            return {new_name(key): value for key, value in mapping.items()}

        node_ids = {
            key: new_name(label)
            for key, label in self.id_axes.items()
            if label in self.arrays and label not in self.names
        }
        members = {}
        for key, member in self.members.items():
            if member.owner is None:
                members[new_name(key)] = member
                continue
            owner = new_name(member.owner)
            name = owner + key.removeprefix(member.owner) if _within(key, member.owner) else key
            members[name] = member._replace(owner=owner)
        return self.replace(
            arrays=moved(self.arrays),
            opaque=moved(self.opaque),
            members=members,
            attrs=moved(self.attrs),
            axes=moved(self.axes),
            names={label: new_name(key) for label, key in self.names.items()},
            id_axes=moved({**self.id_axes, **node_ids}),
            entry_axes=moved(self.entry_axes),
            main=self.main and new_name(self.main),
        )

    def relabelled(self, labels: Mapping[str, str]) -> Bundle:
        """Return the bundle with other labels for some of its axes."""

        def new(label: str) -> str:
            return labels.get(label, label)

        return self.replace(
            axes={key: tuple(label and new(label) for label in each) for key, each in self.axes.items()},
            names={new(label): key for label, key in self.names.items()},
            id_axes={key: new(label) for key, label in self.id_axes.items()},
            entry_axes={key: new(label) for key, label in self.entry_axes.items()},
        )

    def under(self, name: str) -> Bundle:
        """Return the bundle with its lone array called `name`, or with several in a group of that name.

        A group that was read as `FILE:name` stays as it is, however few members it has.
        """
        keys = [*self.arrays, *self.opaque]
        root = keys[0] if len(keys) == 1 else posixpath.commonpath([posixpath.dirname(key) for key in keys] or [""])
        if name in self.attrs and "" not in self.attrs and _within(root, name):
            root = name
        inside = self.replace(attrs={path: attrs for path, attrs in self.attrs.items() if _within(path, root)})
        return inside.renamed(lambda key: f"{name}/{key.removeprefix(root).lstrip('/')}".rstrip("/"))

    def without(self, key: str) -> Bundle:
        """Return the bundle without an array or a group."""
        return self.only(lambda name: not _within(name, key))

    def merged(self, other: Bundle) -> Bundle:
        """Return the members of both bundles, with the conventions of this one. No key may be in both."""
        if not (self.arrays or self.opaque or self.attrs):
            return other
        clashes = [key for key in [*other.arrays, *other.opaque] if key in self.arrays or key in self.opaque]
        if clashes:
            raise UsageError(
                f"already present: {format_list(clashes)}.", hint="Load under another name, as in {NAME: ADDRESS}."
            )
        both = self.replace(
            arrays={**self.arrays, **other.arrays},
            opaque={**self.opaque, **other.opaque},
            attrs={**other.attrs, **self.attrs},
            axes={**self.axes, **{key: other.axes[key] for key in other.arrays if key in other.axes}},
            names={**{label: key for label, key in other.names.items() if key in other.arrays}, **self.names},
            id_axes={**other.id_axes, **self.id_axes},
            entry_axes={**other.entry_axes, **self.entry_axes},
        )
        return both.with_labels({key: other.axes.get(key, ()) for key in other.arrays})


class ValueName(str):
    """A part's name that comes from the data. It may hold anything, so it is escaped in an address."""


class Part(NamedTuple):
    """One of the bundles that an op such as `split` makes. Outputs name it by its labels."""

    bundle: Bundle
    labels: Mapping[str, str | int] = {}
    report: Mapping[str, object] = {}
    """What the op has to say of this part."""


def with_details(bundle: Bundle, **details: Any) -> Bundle:
    """Return the bundle with these entries added to the `details` of its conventions."""
    return bundle.replace(conventions=bundle.conventions._replace(details={**bundle.conventions.details, **details}))


def labels_of_place(key: str, places: Places) -> AxisLabels | None:
    """Return the labels that the place of `key` gives it, or None if it has no place."""
    while key and key not in places:
        key = key.rpartition("/")[0]
    return places.get(key)


def _same_entries(old: Source, new: Source) -> bool:
    """Return whether a COO array's entries are in their old order. A step that sorts or filters them drops `nnz`."""
    return new.spec.layout == "coo" and new.spec.nnz is not None and new.spec.nnz == old.spec.nnz


def _within(key: str, group: str) -> bool:
    return not group or key == group or key.startswith(f"{group}/")


def _ancestors(key: str) -> list[str]:
    steps = key.split("/")
    return ["/".join(steps[:depth]) for depth in range(1, len(steps))]


def _index_by_group(keys: Iterable[str]) -> dict[str, list[str]]:
    """Return the keys at or under each path. The root is the empty path."""
    tree: dict[str, list[str]] = {"": []}
    for key in filter(None, keys):
        for path in {"", *_ancestors(key), key}:
            tree.setdefault(path, []).append(key)
    return tree
