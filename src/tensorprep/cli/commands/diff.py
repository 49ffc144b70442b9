"""`diff`: compares two files by content."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from tensorprep.cli.base import Command, Location, Parsed, Text
from tensorprep.cli.options import one_line, open_inputs, setting_options
from tensorprep.engine.inspection.comparison import CompareOptions, Difference, compare_all
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import load_values
from tensorprep.engine.tables import has_header, to_table
from tensorprep.io.address import parse_address
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.errors import CheckError, UsageError
from tensorprep.model.scalars import parse_number
from tensorprep.model.table import COLUMNS
from tensorprep.model.text import to_text
from tensorprep.model.variable import Opaque, Variable
from tensorprep.model.wording import format_list
from tensorprep.ops.base.kinds import Kind, integer


def _parse_tolerance(text: str) -> float:
    if not 0 <= (value := parse_number(text)) < math.inf:
        raise UsageError(f"{text} is not a finite number of 0 or more.")
    return value


_TOLERANCE = Parsed(Kind("X", _parse_tolerance))


@click.command(
    "diff", cls=Command, group="Inspecting", example="graph.npz graph.npz", params=setting_options(writes=False)
)
@click.argument("first", metavar="A", type=Location())
@click.argument("second", metavar="B", type=Location())
@click.option("--key", "keys", type=Text(), metavar="KEY", multiple=True, help="Compare only these. Globs work.")
@click.option("--rtol", type=_TOLERANCE, default=0, help="Allow differences of this share of B's value.")
@click.option("--atol", type=_TOLERANCE, default=0, help="Allow differences of this size, on top of --rtol.")
@click.option("--ignore-dtype", is_flag=True, help="Let equal values of different dtypes count as equal.")
@click.option("--examples", type=Parsed(integer(0)), default=5, help="Differences to show of each array. [default: 5]")
def diff(first: str, second: str, keys: tuple[str, ...], **values: Any) -> None:
    """Compare arrays by content, and exit with 1 if they differ.

    Format, layout, the order of entries and stored zeros do not count. NaN equals NaN, and a gap equals a gap.
    Arrays are matched by key, except that two lone arrays are compared whatever their keys.
    """
    rules = CompareOptions(**{name: values.pop(name) for name in CompareOptions._fields})
    names, differ = (first, second), False
    with open_inputs(values) as open_address:
        bundles = [open_address(name) for name in names]
        headers = [] if keys else _compare_headers(*bundles)
        if UNNAMED not in keys and _are_tables(bundles):
            bundles = list(map(to_table, bundles))
        left, right = _match_keys(bundles, names, keys)
        for differences in (
            headers,
            compare_all(left.arrays, right.arrays, names, rules),
            _compare_unreadable(left, right, names),
        ):
            for key, summary, examples in differences:
                differ = True
                click.echo("\n  ".join(map(one_line, [f"{key}: {summary}", *examples])))
        if not differ:
            _require_comparable(left, right)
    if differ:
        raise click.exceptions.Exit(CheckError.exit_code)


def _read_header(bundle: Bundle) -> list[str] | None:
    """Return the names of the columns of `x`. A table without a header has none, and any other array gives None."""
    matrix = bundle.variables.get(UNNAMED)
    if matrix and matrix.columns:
        return list(matrix.columns) if has_header(list(matrix.columns)) else []
    if matrix and matrix.dim(1) == COLUMNS and COLUMNS in bundle.indexes:
        return to_text(load_values(bundle.find(bundle.indexes[COLUMNS]), "the header")).tolist()
    return None


def _compare_headers(left: Bundle, right: Bundle) -> list[Difference]:
    ours, theirs = _read_header(left), _read_header(right)
    if ours is None or theirs is None or ours == theirs:
        return []
    return [Difference("header", f"{format_list(ours, 20) or 'none'} against {format_list(theirs, 20) or 'none'}")]


def _are_tables(bundles: Sequence[Bundle]) -> bool:
    """Return whether to compare named columns, and not the matrix that is derived from a bare table's."""
    for bundle in bundles:
        matrix = bundle.variables.get(UNNAMED)
        if matrix and matrix.columns:
            if not has_header(list(matrix.columns)):
                return False
        elif any(source.spec.rank > 1 for source in bundle.arrays.values()):
            return False
    return True


def _match_keys(bundles: Sequence[Bundle], names: Sequence[str], patterns: Sequence[str]) -> list[Bundle]:
    """Return the two sides, under the keys by which they are compared."""
    bundles = [_strip_group(bundle, parse_address(name).key) for bundle, name in zip(bundles, names, strict=True)]
    if patterns:
        wanted = {key for pattern in patterns for key in _keys_matching_either(bundles, pattern)}
        bundles = [bundle.only(wanted.__contains__) for bundle in bundles]
    for bundle in bundles:
        bundle.require_intact()
    bundles = [bundle.with_variables(_list_packed_members(bundle)) for bundle in bundles]
    if not patterns and all(len(bundle.arrays) == 1 and not bundle.opaque for bundle in bundles):
        key = bundles[0].default_key()
        return [Bundle({key: bundle[bundle.default_key()]}) for bundle in bundles]
    return list(bundles)


def _list_packed_members(bundle: Bundle) -> dict[str, Variable]:
    """Return the stored form of each column that cannot be read as an array, such as a map, to compare that."""
    return {key: packed for key in bundle.opaque if (packed := bundle[key].packed)}


def _strip_group(bundle: Bundle, group: str | None) -> Bundle:
    return bundle.renamed(lambda key: key.removeprefix(f"{group}/")) if group else bundle


def _keys_matching_either(bundles: Sequence[Bundle], pattern: str) -> list[str]:
    found: list[str] = []
    for bundle in bundles:
        with suppress(UsageError):
            found += bundle.members_matching([pattern])
    return found or bundles[0].members_matching([pattern])


def _require_comparable(left: Bundle, right: Bundle) -> None:
    """Refuse to call two files equal if they have values that cannot be read, unless those are stored alike."""
    for key, ours in left.opaque.items():
        if ours.holds_values and left.origin != right.origin and not _have_same_bytes(ours, right.opaque[key]):
            raise UsageError(
                f"the arrays are equal, but '{key}' cannot be compared, as it is {ours.reason}.",
                hint="Name the arrays to compare with --key.",
            )


def _have_same_bytes(left: Opaque, right: Opaque) -> bool:
    from tensorprep.io.npz.member import ZipMember

    ours, theirs = left.handle, right.handle
    if not isinstance(ours, ZipMember) or not isinstance(theirs, ZipMember):
        return False
    return ours.crc is not None and (ours.crc, ours.size) == (theirs.crc, theirs.size)


def _compare_unreadable(left: Bundle, right: Bundle, names: Sequence[str]) -> list[Difference]:
    """Return the differences among members that cannot be read, which differ only by being absent."""
    if both := [key for key in left.opaque if key in right.opaque]:
        note(f"not compared, because they cannot be read as arrays: {format_list(both, 6)}.")
    return [
        Difference(key, f"{member.reason} in {name}, and so not compared")
        for bundle, name in zip((left, right), names, strict=True)
        for key, member in bundle.opaque.items()
        if key not in both
    ]
