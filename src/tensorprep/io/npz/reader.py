"""An npz as a bundle."""

from __future__ import annotations

from typing import NamedTuple

from tensorprep.io.input_file import InputFile
from tensorprep.io.labels import apply_labels, is_label_document
from tensorprep.io.npz.archive import read_comment, read_members
from tensorprep.io.npz.array import open_array
from tensorprep.io.npz.member import DEFLATED
from tensorprep.io.npz.sparse_members import SEPARATORS, assemble, recognise, short_text
from tensorprep.io.unread import record_unread
from tensorprep.model.bundle import UNNAMED, Bundle, Conventions, Member, Opaque
from tensorprep.model.errors import FileError, TensorprepError
from tensorprep.model.source import Source

Found = dict[str, Source | Opaque]


class _Sparse(NamedTuple):
    key: str
    prefix: str
    array: Source | Opaque
    members: list[str]


def read_npz(file: InputFile) -> Bundle:
    members = [member for member in read_members(file) if not member.name.endswith("/")]
    found: Found = {}
    for member in members:
        key = member.name.removesuffix(".npy").strip("/")
        if key in found:
            raise FileError(f"two members are called '{key}'.")
        is_array = member.name.endswith(".npy")
        found[key] = open_array(member, f"{file.name}:{key}") if is_array else Opaque("not an array", member)
    stored = _arrays(found)
    sparse: dict[str, _Sparse] = {}
    for prefix in _prefixes(found):
        if each := _sparse_array(file, prefix, found, stored):
            sparse.setdefault(each.key, each)  # of two with one name, the second stays a set of ordinary arrays
    separators = {key: each.prefix[-1] for key, each in sparse.items() if each.prefix}
    details = {"is_array": "_is_array" in found, "separators": separators}
    # A sparse array takes the place of its members.
    owners = {member: (each.key, each.array) for each in sparse.values() for member in each.members}
    found = dict(owners.get(key, (key, item)) for key, item in found.items())
    arrays = _arrays(found)
    bundle = Bundle(
        arrays=arrays,
        opaque={key: item for key, item in found.items() if isinstance(item, Opaque)},
        members={key: Member(source, owners[key][0]) for key, source in stored.items() if key not in arrays},
        conventions=Conventions("npz", any(member.method == DEFLATED for member in members), details),
    )
    comment = read_comment(file).decode("latin-1")
    if comment and not is_label_document(comment):
        record_unread(file, f"{len(comment):,} bytes of a zip comment")
    return apply_labels(bundle, comment)


def _arrays(found: Found) -> dict[str, Source]:
    return {key: item for key, item in found.items() if isinstance(item, Source)}


def _readable(parts: Found) -> dict[str, Source]:
    for name, part in parts.items():
        # For a 1-D array, pydata/sparse pickles None as its compressed_axes.
        if isinstance(part, Opaque) and (part.damaged or name != "compressed_axes"):
            raise FileError(f"its {name} is unreadable: {part.reason}")
    return _arrays(parts)


def _prefixes(found: Found) -> list[str]:
    """What stands before each `shape`: nothing, or a key and a separator."""
    candidates = [key.removesuffix("shape") for key in found if key.endswith("shape")]
    return [prefix for prefix in candidates if not prefix or (prefix[:-1] and prefix[-1] in SEPARATORS)]


def _sparse_array(file: InputFile, prefix: str, found: Found, arrays: dict[str, Source]) -> _Sparse | None:
    recognised = recognise(prefix, found, arrays)
    if recognised is None:
        return None
    layout, names = recognised
    given_name = None if prefix else short_text(arrays.get("_key"))
    key = prefix[:-1] or given_name or UNNAMED
    members = [prefix + name for name in names] + (["_key"] if given_name else [])
    if key in found and key not in members:
        return None
    try:
        array = assemble(f"{file.name}:{key}", layout, _readable({name: found[prefix + name] for name in names}))
    except TensorprepError as error:
        return _Sparse(key, prefix, Opaque(error.args[0].rstrip("."), damaged=True), members)
    return _Sparse(key, prefix, array, members)
