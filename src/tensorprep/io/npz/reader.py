"""An npz as a bundle."""

from __future__ import annotations

from tensorprep.io.input_file import InputFile
from tensorprep.io.npz.archive import read_members
from tensorprep.io.npz.array import open_array
from tensorprep.io.npz.member import DEFLATED
from tensorprep.io.npz.sparse_members import SEPARATORS, assemble, recognise, short_text
from tensorprep.model.bundle import UNNAMED, Bundle, Conventions, Opaque
from tensorprep.model.errors import FileError, TensorprepError
from tensorprep.model.source import Source

Found = dict[str, Source | Opaque]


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
    separators: dict[str, str] = {}
    details = {"is_array": "_is_array" in found, "separators": separators}
    for prefix in [key.removesuffix("shape") for key in found if key.endswith("shape")]:
        if not prefix:
            _join_parts(file, prefix, found)
        elif prefix[-1] in SEPARATORS and prefix[:-1] and _join_parts(file, prefix, found):
            separators[prefix[:-1]] = prefix[-1]
    arrays = _arrays(found)
    return Bundle(
        arrays=arrays,
        opaque={key: item for key, item in found.items() if isinstance(item, Opaque)},
        members={key: source for key, source in stored.items() if key not in arrays},
        conventions=Conventions("npz", any(member.method == DEFLATED for member in members), details),
    )


def _arrays(found: Found) -> dict[str, Source]:
    return {key: item for key, item in found.items() if isinstance(item, Source)}


def _readable(parts: Found) -> dict[str, Source]:
    for name, part in parts.items():
        # For a 1-D array, pydata/sparse pickles None as its compressed_axes.
        if isinstance(part, Opaque) and (part.damaged or name != "compressed_axes"):
            raise FileError(f"its {name} is unreadable: {part.reason}")
    return _arrays(parts)


def _join_parts(file: InputFile, prefix: str, found: Found) -> bool:
    """Put the sparse array under `prefix`, if there is one, in the place of its members."""
    arrays = _arrays(found)
    recognised = recognise(prefix, found, arrays)
    given_name = None if prefix else short_text(arrays.get("_key"))
    key = prefix[:-1] or given_name or UNNAMED
    if recognised is None or (key in found and key.removeprefix(prefix) not in recognised[1]):
        return False
    layout, names = recognised
    items = {name: found[prefix + name] for name in names}
    array: Source | Opaque
    try:
        array = assemble(f"{file.name}:{key}", layout, _readable(items))
    except TensorprepError as error:
        array = Opaque(error.args[0].rstrip("."), damaged=True)
    used = {prefix + name for name in names} | ({"_key"} if given_name else set())
    rebuilt = {(key if name in used else name): (array if name in used else item) for name, item in found.items()}
    found.clear()
    found.update(rebuilt)
    return True
