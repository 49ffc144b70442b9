"""The ops that touch no values: `convert`, `keep`, `drop` and `rename`."""

from __future__ import annotations

from collections import Counter

from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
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
    """Give arrays or groups other names, all at once."""

    name = "rename"
    group = "Files"
    example = "graph.npz features=x labels=y -o out/graph.npz"

    pairs: tuple[tuple[str, str], ...] = param(PAIR, "Old and new names.", main=True, positional=True, repeated=True)

    def plan(self, bundle: Bundle) -> Bundle:
        moves: dict[str, str] = {}
        for old, new in self.pairs:
            if old in moves:
                raise UsageError(f"'{old}' is renamed twice.", hint="To keep a copy, use an op's --as.")
            moves |= {key: new + key.removeprefix(old) for key in bundle.members_matching([old], globs=False)}
        names = Counter(moves.get(key, key) for key in [*bundle.arrays, *bundle.opaque])
        for name in moves.values():
            if names[name] > 1:
                raise UsageError(f"two arrays would be called '{name}'.", hint="Drop or rename the other too.")
        result = bundle.renamed(lambda key: moves.get(key, key))
        return result.with_labels({key: result.axes.get(key, ()) for key in moves.values() if key in result.arrays})
