"""The ops that touch no values: `convert`, `keep`, `drop` and `rename`."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from itertools import chain

from tensorprep.engine.axes import tie
from tensorprep.model.attributes import read_text_attribute
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.table import ROWS
from tensorprep.model.variable import unnumbered
from tensorprep.ops.base.kinds import KEY, NAME, Kind
from tensorprep.ops.base.op import BundleOp, param


class Convert(BundleOp):
    """Copy arrays into another kind of file.

    Layouts and dtypes stay, except that BSR becomes CSR and DIA becomes COO.
    """

    name = "convert"
    group = "Files"
    example = "graph.npz -o out/graph.h5 --compress fast"

    def plan(self, bundle: Bundle) -> Bundle:
        return bundle


class Keep(BundleOp):
    """Keep only the named arrays."""

    name = "keep"
    group = "Files"
    example = "graph.npz features labels -o out/nodes.npz"

    keys: tuple[str, ...] = param(KEY, "Keys, groups or globs.", main=True, positional=True, repeated=True)

    def plan(self, bundle: Bundle) -> Bundle:
        named = set(bundle.members_matching(self.keys))
        return bundle.only(lambda key: key in named)


class Drop(BundleOp):
    """Leave out the named arrays, or members that cannot be read."""

    name = "drop"
    group = "Files"
    example = "graph.npz edges -o out/nodes.npz"

    keys: tuple[str, ...] = param(KEY, "Keys, groups or globs.", main=True, positional=True, repeated=True)

    def plan(self, bundle: Bundle) -> Bundle:
        named = set(bundle.members_matching(self.keys))
        return bundle.only(lambda key: key not in named)


def _parse_pair(text: str) -> tuple[str, str]:
    old, equals, new = text.partition("=")
    if not equals:
        raise UsageError(f"'{text}' is not of the form OLD=NEW.")
    return NAME.parse(old), NAME.parse(new)


def _convert_pair(pair: object) -> tuple[str, str]:
    if not (isinstance(pair, tuple) and len(pair) == 2):
        raise UsageError(f"{pair!r} is not a pair of names.", hint="Pass a mapping of old names to new ones.")
    return NAME.read(pair[0]), NAME.read(pair[1])


PAIR = Kind("OLD=NEW", _parse_pair, convert=_convert_pair)


class Rename(BundleOp):
    """Give arrays or groups other names, all at once.

    In a pattern such as 'a.*=b.*', each * of the new name is what that of the old one matched. An axis is renamed
    too. Giving it the label of another, as in rows_2=rows, says that they run over the same things.
    """

    name = "rename"
    group = "Files"
    example = "graph.npz features=x labels=y -o out/graph.npz"

    pairs: tuple[tuple[str, str], ...] = param(PAIR, "Old and new names.", main=True, positional=True, repeated=True)

    def named_keys(self) -> list[str]:
        return [old for old, _ in self.pairs]

    def plan(self, bundle: Bundle) -> Bundle:
        moves: dict[str, str] = {}
        for old, new in self.pairs:
            is_axis = old in bundle.sizes or (unnumbered(old) == ROWS and new in bundle.sizes)  # names may have tied it
            if is_axis and not bundle.has(old) and old not in bundle.groups:
                bundle = _rename_axis(bundle, old, new)
                continue
            if _is_pattern(bundle, old):
                found = _expand_pattern(bundle, old, new)
                twice = [key for key in found if key in moves]
            else:
                found = {key: new + key.removeprefix(old) for key in bundle.members_matching([old], globs=False)}
                twice = [old] if old in moves else []
            if twice:
                raise UsageError(f"'{twice[0]}' is renamed twice.", hint="To keep a copy, use an op's --as.")
            moves |= found
        names = Counter(moves.get(key, key) for key in [*bundle.arrays, *bundle.opaque])
        for name in moves.values():
            if names[name] > 1:
                raise UsageError(f"two arrays would be called '{name}'.", hint="Drop or rename the other too.")
        result = _rename_coordinates(bundle, moves).renamed(lambda key: moves.get(key, key))
        return result.with_default_dims(key for key in moves.values() if key in result.arrays)


def _rename_axis(bundle: Bundle, old: str, new: str) -> Bundle:
    if bundle.defines_axes and unnumbered(old) != ROWS:
        raise UsageError(f"the format defines the axis '{old}', which keeps its label.")
    return tie(bundle, new, old) if new in bundle.sizes else bundle.relabelled({old: new})


def _rename_coordinates(bundle: Bundle, moves: Mapping[str, str]) -> Bundle:
    """Return the bundle with new names in each attribute `coordinates`, by which netCDF and xarray list variables."""
    attrs = {}
    for path, own in bundle.attrs.items():
        group = posixpath.dirname(path) if path in bundle.arrays else path
        old = (read_text_attribute(own, "coordinates") or "").split() if "coordinates" in own else []
        new = [posixpath.basename(moves.get(posixpath.join(group, name), "")) or name for name in old]
        if new != old:
            attrs[path] = {**own, "coordinates": " ".join(new)}
    return bundle.with_attrs(attrs)


def _is_pattern(bundle: Bundle, old: str) -> bool:
    """Return whether `old` has a `*` and is not the very name of an array or a group."""
    return "*" in old and not any(f"{key}/".startswith(f"{old}/") for key in [*bundle.arrays, *bundle.opaque])


def _expand_pattern(bundle: Bundle, old: str, new: str) -> dict[str, str]:
    """Return the new name of each key that `old` matches, and of each group that moves with its members."""
    if new.count("*") not in (0, old.count("*")):
        raise UsageError(f"'{old}' and '{new}' differ in their number of *.")
    pattern = re.compile("(.*)".join(map(re.escape, old.split("*"))) + "(/.*|)", re.DOTALL)

    def fill_in(match: re.Match[str]) -> str:
        *texts, inside = match.groups()
        return "".join(chain.from_iterable(zip(new.split("*"), [*texts[: new.count("*")], inside], strict=True)))

    keys = {**bundle.arrays, **bundle.opaque}
    moves = {key: NAME.parse(fill_in(match)) for key in keys if (match := pattern.fullmatch(key))}
    if not moves:
        raise UsageError(f"no array matches '{old}'.", hint=f"Found: {bundle.describe()}.")
    new_groups = {name[: slash.start()] for name in moves.values() for slash in re.finditer("/", name)}
    groups = {path: fill_in(match) for path in bundle.attrs if path and (match := pattern.fullmatch(path))}
    return {path: name for path, name in groups.items() if name in new_groups} | moves
