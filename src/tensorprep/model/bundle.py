"""A file's worth of variables by key, as xarray's `Dataset` is."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

from tensorprep.model.attributes import Attributes
from tensorprep.model.dtypes import field_names
from tensorprep.model.errors import FileError, UsageError, suggest
from tensorprep.model.members import find_member, find_named_column
from tensorprep.model.source import Source
from tensorprep.model.table import COLUMNS, ROWS
from tensorprep.model.variable import Axis, Dims, Effect, Opaque, Variable
from tensorprep.model.wording import format_list, format_shape

UNNAMED = "x"

DefaultDims: TypeAlias = Mapping[str, Dims]
"""The dims of any array at or under each path. The longest path counts, and the first is the main matrix's. Under a
path with no dims, arrays are `standalone`."""


@dataclass(frozen=True, eq=False, repr=False)
class Encoding:
    """How a file was written, so that an output in its format can follow suit. A format adds fields in a subclass."""

    format: str | None = None
    compressed: bool = False
    dialect: str | None = None
    is_folder: bool = False
    only_key: str | None = None
    """Of a file with very many members, the one key that was read."""

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)


@dataclass(frozen=True, eq=False, repr=False)
class Bundle:
    """The variables of one file, or of one step's result, by keys that are paths such as `obs/kind`.

    What is known of an array is in its `Variable`, and the properties here are derived from those. A bundle is
    immutable and reads no values. A change takes time in proportion to the number of keys, so make it once for all.
    """

    items: Mapping[str, Variable | Source | Opaque] = field(default_factory=dict)
    """As given. Bare data stands for a variable of which nothing else is known. Read `variables`."""
    groups: Mapping[str, Attributes] = field(default_factory=dict)
    """The attributes of groups, by path. The root is the empty path."""
    main: str | None = None
    """The array that an op means when no key is given."""
    default_dims: DefaultDims = field(default_factory=dict)
    """The axes that the format gives to a path: `{"obs": ("cells",)}`."""
    defines_axes: bool = False
    """Whether the format declares its axes, as AnnData and netCDF do. A label then means the same in other files."""
    axis_required: bool = False
    """True if the format stores genes x cells, so `--axis` must be given."""
    views: Mapping[str, Callable[[], Bundle]] = field(default_factory=dict)
    """Other readings of the file as it is stored, each addressed as `FILE:KEY`. No step passes them on."""
    encoding: Encoding = Encoding()
    origin: str = ""
    """The path that it was read from."""
    view: str = ""
    """Which of that file's `views` it is, if any."""

    @cached_property
    def variables(self) -> Mapping[str, Variable]:
        return {key: item if isinstance(item, Variable) else Variable(item) for key, item in self.items.items()}

    @cached_property
    def arrays(self) -> Mapping[str, Source]:
        """The data of the listed variables that can be read."""
        return {key: each.data for key, each in self.variables.items() if each.listed and isinstance(each.data, Source)}

    @cached_property
    def opaque(self) -> Mapping[str, Opaque]:
        """The listed members that cannot be read."""
        return {key: each.data for key, each in self.variables.items() if each.listed and isinstance(each.data, Opaque)}

    @cached_property
    def attrs(self) -> Mapping[str, Attributes]:
        """The attributes of each group, and of each listed variable that has any."""
        return {
            **self.groups,
            **{key: each.attrs for key, each in self.variables.items() if each.listed and each.attrs},
        }

    @cached_property
    def indexes(self) -> Mapping[Axis, str]:
        """For each axis whose positions have names, the key of those names."""
        return {each.index_of: key for key, each in reversed(list(self.variables.items())) if each.index_of}

    @cached_property
    def sizes(self) -> Mapping[Axis, int | None]:
        """The length of each axis that a listed variable runs over, or whose index ids refer to."""
        sizes, referred = {}, {each.refers_to for each in self.variables.values() if each.refers_to}
        for variable in self.variables.values():
            data = variable.packed.data if variable.packed and isinstance(variable.data, Opaque) else variable.data
            if (variable.listed or variable.index_of in referred) and isinstance(data, Source):
                sizes.update(
                    {label: size for label, size in zip(variable.dims, data.spec.shape, strict=False) if label}
                )
        return sizes

    def __getitem__(self, key: str) -> Variable:
        """Return the variable, or the member of one, that `key` addresses."""
        key = key.strip("/")
        found = self._lookup(key)
        if found is not None:
            return found
        for name in _ancestors(key):
            if name in self.opaque:
                raise FileError(f"'{name}' cannot be read: {self.opaque[name].reason}.")
        raise UsageError(f"there is no array '{key}'.", hint=self.suggest_key(key))

    def find(self, key: str) -> Source:
        """Return the values that `key` addresses."""
        data = self[key].data
        if isinstance(data, Opaque):
            raise FileError(f"'{key.strip('/')}' cannot be read: {data.reason}.")
        return data.resolve()

    def has(self, key: str) -> bool:
        return self._lookup(key.strip("/")) is not None

    def label(self, key: str, axis: int = 0) -> Axis | None:
        """Return what an axis of whatever `key` addresses runs over."""
        found = self._lookup(key.strip("/"))
        return found.dim(axis) if found else None

    def _lookup(self, key: str) -> Variable | None:
        if key in self.arrays or not key:
            return self.variables.get(key)
        for path in (key, *reversed(_ancestors(key))):
            if variable := self.variables.get(path):
                if variable.link is not None and not _within(variable.link, path):
                    target = self._lookup((variable.link + key.removeprefix(path)).strip("/"))
                    return target or self.variables.get(key)
                return variable if path == key else _find_nested(variable, key.removeprefix(f"{path}/"))
        lone = self.variables.get(next(iter(self.arrays)) if len(self.arrays) == 1 else UNNAMED)
        found = lone and _find_nested(lone, key)
        if lone and not found and lone.dim(1) == COLUMNS and COLUMNS in self.indexes:
            return find_named_column(lone, self.variables[self.indexes[COLUMNS]], key)
        return found

    def data_keys(self) -> list[str]:
        """Return the keys of the arrays, without the names of an axis and auxiliary arrays, unless all are those."""
        keys = [key for key in self.arrays if not self.variables[key].index_of]
        return [key for key in keys if not self.variables[key].auxiliary] or keys or list(self.arrays)

    def describe(self, keys: Iterable[str] | None = None) -> str:
        """Return these keys, or all, with their shapes, for a message."""
        chosen = self.arrays if keys is None else keys
        return format_list(f"{key} ({format_shape(self[key].spec.shape)})" for key in chosen) or "no arrays"

    def suggest_key(self, key: str) -> str:
        """Return the hint for a key that names nothing: the nearest one, and the columns or arrays that there are."""
        if "," in key and all(map(self.has, keys := key.split(","))):
            return f"To name several, repeat the option, as in {' '.join(f'--key {each}' for each in keys)}."
        group = posixpath.dirname(key)
        columns: list[str] = []
        if (group or UNNAMED) in self.arrays:
            owner = self.variables[group or UNNAMED]
            columns = [posixpath.join(group, name) for name in owner.columns or field_names(owner.spec.dtype)]
        nearest = suggest(key, [*self.arrays, *columns])
        if columns:
            return f"{nearest} The columns are {format_list(columns, 30)}. Found: {self.describe()}.".strip()
        if self.views and not self.arrays:
            return f"{suggest(key, self.views)} It can be read as {format_list(self.views, 30)}.".strip()
        if siblings := [name for name in self.arrays if group and _within(name, group)]:
            return f"{nearest} Found in '{group}': {format_list(siblings, 30)}.".strip()
        return f"{nearest} Found: {self.describe()}.".strip()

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

    def matrix_key(self, remedy: str = "Pick with --key") -> str:
        """Return the key for an op that needs a matrix: a table's only column of vectors, or else the default one."""
        keys = [key for key in self.data_keys() if self.arrays[key].spec.rank > 1]
        return keys[0] if len(keys) == 1 and self.label(keys[0]) == ROWS else self.default_key(remedy)

    def require_intact(self) -> None:
        """Refuse a bundle with a damaged member."""
        for key, member in self.opaque.items():
            if member.damaged:
                where = f"{self.origin}: " if self.origin else ""
                raise FileError(f"{where}'{key}' cannot be read: {member.reason}.")

    def replace(self, **changes: Any) -> Bundle:
        return replace(self, **changes)

    def with_variables(self, variables: Mapping[str, Variable]) -> Bundle:
        return self.replace(items={**self.variables, **variables})

    def with_arrays(self, arrays: Mapping[str, Source], effect: Effect = Effect.CONVERTS) -> Bundle:
        """Return the bundle with this data under these keys, in new variables or in place of the old data."""
        old = self.variables
        return self.with_variables(
            {key: old[key].with_data(data, effect) if key in old else Variable(data) for key, data in arrays.items()}
        )

    def with_fields(self, **fields: Mapping[str, Any]) -> Bundle:
        """Return the bundle with fields of some variables set: `with_fields(dims={"X": ("cells", "genes")})`."""
        variables = dict(self.variables)
        for name, values in fields.items():
            variables |= {key: variables[key].replace(**{name: value}) for key, value in values.items()}
        return self.replace(items=variables)

    def with_attrs(self, attrs: Mapping[str, Attributes]) -> Bundle:
        """Return the bundle with these attributes in place of the old ones at each path, a variable's or a group's."""
        groups = {path: own for path, own in attrs.items() if path not in self.variables}
        changed = self.with_fields(attrs={path: own for path, own in attrs.items() if path not in groups})
        return changed.replace(groups={**self.groups, **groups})

    def with_default_dims(self, keys: Iterable[str]) -> Bundle:
        """Return the bundle with these arrays on the axes that the format gives to their paths, where those fit."""
        known, changed = {label for dims in self.default_dims.values() for label in dims}, {}
        for key in keys if self.default_dims else ():
            variable, dims = self.variables[key], find_default_dims(key, self.default_dims)
            if dims is None or key not in self.arrays or len(dims) > variable.spec.rank:
                continue
            own = known.intersection(variable.dims) - {None}
            if own < set(dims) or not (own or dims):
                index_of = variable.index_of if dims[:1] == variable.dims[:1] else None
                changed[key] = variable.replace(dims=dims, standalone=not dims, index_of=index_of)
        return self.with_variables(changed) if changed else self

    def with_indexes_listed(self) -> Bundle:
        """Return the bundle with the names of its axes listed, for a format that has a place for them."""
        return self.with_fields(listed={key: True for label, key in self.indexes.items() if label in self.sizes})

    def relabelled(self, labels: Mapping[Axis, Axis]) -> Bundle:
        """Return the bundle with other labels for some of its axes."""
        return self.replace(items={key: each.relabelled(labels) for key, each in self.variables.items()})

    def renamed(self, new_name: Callable[[str], str]) -> Bundle:
        """Return the bundle with each key and group path replaced by `new_name` of it."""
        variables = {}
        for key, each in self.variables.items():
            if isinstance(each.data, Opaque) and each.link and not each.listed:  # a stored link keeps its path
                each = each.replace(data=each.data._replace(link=new_name(each.link)))
            variables[new_name(key)] = each
        return self.replace(
            items=variables,
            groups={new_name(path): attrs for path, attrs in self.groups.items()},
            main=self.main and new_name(self.main),
        )

    def only(self, wanted: Callable[[str], bool]) -> Bundle:
        """Return the wanted variables and groups, the groups above them, and what accompanies them unlisted."""
        kept = {key for key in self.variables if wanted(key)}
        axes = {label for key in kept for label in self.variables[key].dims if label}
        above = {"", *(group for key in kept for group in _ancestors(key))}
        unlisted = {key: each for key, each in self.variables.items() if not each.listed}
        axes |= {label for key in kept if (label := self.variables[key].refers_to)}
        kept |= {key for key, each in unlisted.items() if each.dim() in axes or each.link in kept}
        return self.replace(
            items={key: each for key, each in self.variables.items() if key in kept},
            groups={path: attrs for path, attrs in self.groups.items() if path in above or wanted(path)},
        )

    def without(self, key: str) -> Bundle:
        """Return the bundle without an array or a group."""
        return self.only(lambda name: not _within(name, key))

    def at(self, key: str) -> Bundle:
        """Return what the address `FILE:KEY` means: one array, or those under a group."""
        key = key.strip("/")
        target = self.variables[key].link if key in self.variables else None
        if target and target in self.groups:
            return self.at(target).renamed(
                lambda name: key + name.removeprefix(target) if _within(name, target) else name
            )
        if key not in self.arrays and any(name.startswith(f"{key}/") for name in [*self.arrays, *self.opaque]):
            part = self.only(lambda name: _within(name, key))
        else:
            part = self._with_only_array(key)
        order = dict(self._list_companions(key))
        beside = [each for each in order.values() if each.dim() in part.sizes]
        axes = {*part.sizes, *(each.refers_to for each in (*part.variables.values(), *beside) if each.refers_to)}
        companions = {
            name: each.replace(listed=False)
            for name, each in order.items()
            if name not in part.variables and each.dim() in axes
        }
        found = {**companions, **part.variables}
        return part.replace(
            items={name: found[name] for name in (*order, *found) if name in found},
            groups={path: attrs for path, attrs in part.groups.items() if path},
            main=key if key in part.arrays and (companions or key == self.main) else self.main,
            views={},
        )

    def _with_only_array(self, key: str) -> Bundle:
        """Return one array, or one member of an array, as a bundle."""
        variable = self[key]
        variable = variable.replace(data=variable.data if variable.packed else self.find(key), listed=True)
        return self.replace(
            items={key: variable}, groups={}, default_dims=self.default_dims if key in self.arrays else {}
        )

    def _list_companions(self, key: str) -> Iterator[tuple[str, Variable]]:
        """Yield what may accompany `FILE:KEY`: the names of axes, what lies under it, and a table's other columns."""
        for name, each in self.variables.items():
            if each.columns and name != key:
                yield from ((column, own.replace(dims=each.dims[:1])) for column, own in each.columns.items())
            elif each.index_of or _within(name, key) or (each.dims == (ROWS,) and isinstance(each.data, Source)):
                yield name, each

    def under(self, name: str) -> Bundle:
        """Return the bundle with its lone array called `name`, or with several in a group of that name.

        A group that was read as `FILE:name` stays as it is, however few members it has.
        """
        keys = [*self.arrays, *self.opaque]
        if UNNAMED in self.arrays and self.variables[UNNAMED].columns:
            keys = [UNNAMED]  # the names of its rows only accompany it
        root = keys[0] if len(keys) == 1 else posixpath.commonpath([posixpath.dirname(key) for key in keys] or [""])
        if name in self.groups and "" not in self.groups and _within(root, name):
            root = name
        outside = {key: False for key in self.variables if not _within(key, root)}
        groups = {path: attrs for path, attrs in self.groups.items() if _within(path, root)}
        inside = self.with_fields(listed=outside).replace(groups=groups)
        return inside.renamed(
            lambda key: f"{name}/{key if key in outside else key[len(root) :].lstrip('/')}".rstrip("/")
        )

    def merged(self, other: Bundle, hint: str = "") -> Bundle:
        """Return the variables of both bundles, with the format of this one. No key may be listed in both."""
        if not (self.variables or self.groups):
            return other
        listed = {key: each for key, each in other.variables.items() if each.listed}
        if clashes := [key for key in listed if key in self.arrays or key in self.opaque]:
            raise UsageError(
                f"already present: {format_list(clashes)}.",
                hint=hint or "Load under another name, as in {NAME: ADDRESS}.",
            )
        added = {
            key: each.replace(index_of=None) if each.index_of in self.indexes else each
            for key, each in other.variables.items()
            if key in listed or (each.index_of and each.index_of not in self.indexes and key not in self.variables)
        }
        both = self.replace(items={**self.variables, **added}, groups={**other.groups, **self.groups})
        return both.with_default_dims(listed)


class ValueName(str):
    """A part's name that comes from the data. It may hold anything, so it is escaped in an address."""


class AxisPlace(NamedTuple):
    """An axis as later steps can find it again: by its label, or in arrays that have none by its number."""

    label: Axis | None
    number: int
    of_entries: bool = False
    """Whether it runs over a sparse array's entries, which lie along all of that array's axes."""

    def may_be(self, other: AxisPlace, bundle: Bundle) -> bool:
        if self.of_entries or other.of_entries:
            return True
        if self.label in bundle.sizes and other.label in bundle.sizes:
            return self.label == other.label
        return self.number == other.number


class Part(NamedTuple):
    """One of the bundles that an op such as `split` makes. Outputs name it by its labels."""

    bundle: Bundle
    labels: Mapping[str, str | int] = {}
    report: Mapping[str, object] = {}
    """What the op has to say of this part."""
    cuts: tuple[AxisPlace, ...] = ()
    """The axes along which steps have cut it out."""


def find_default_dims(key: str, default_dims: DefaultDims) -> Dims | None:
    """Return the dims that the path of `key` gives it, or None if it gives none."""
    while key and key not in default_dims:
        key = key.rpartition("/")[0]
    return default_dims.get(key)


def _find_nested(owner: Variable, path: str) -> Variable | None:
    """Return a member, whose name may hold slashes, or a member of a member."""
    if found := find_member(owner, path):
        return found
    name, _, rest = path.partition("/")
    inner = find_member(owner, name) if rest else None
    return inner and _find_nested(inner, rest)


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
