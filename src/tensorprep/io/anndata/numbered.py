"""anndata 0.14's mappings and data frames, whose members are numbered, with their names stored beside them."""

from __future__ import annotations

import posixpath
from collections import Counter
from typing import NamedTuple

from tensorprep.engine.runtime.context import note_each
from tensorprep.engine.sources.basic import load_values
from tensorprep.io.tree.encoding import TreeEncoding
from tensorprep.model.attributes import (
    Attributes,
    read_attribute,
    read_text_attribute,
    read_text_list_attribute,
    without_keys,
)
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import FileError
from tensorprep.model.text import decode_if_bytes


class _Numbering(NamedTuple):
    prefix: str
    attribute: str
    """Has the names, if they are few and the file is Zarr."""
    array: str
    """Has them otherwise."""


_FRAME = _Numbering("column", "df:columns", "columns")
_NUMBERINGS = {("dataframe", "0.3.0"): _FRAME, ("dict", "0.2.0"): _Numbering("item", "dict:keys", "keys")}


def name_members(bundle: Bundle) -> Bundle:
    """Return the bundle as earlier versions store it, with each member under its name."""
    names: dict[str, str] = {}
    groups, name_arrays = dict(bundle.groups), set()
    for path, attrs in bundle.groups.items():
        numbering = _find_numbering(attrs)
        if numbering is None:
            continue
        array = posixpath.join(path, numbering.array)
        if numbering.attribute not in attrs and array not in bundle.arrays:
            continue
        own = _read_names(bundle, path, numbering)
        groups[path] = without_keys(attrs, (numbering.attribute, "df:shape", "df:index"))
        if numbering is _FRAME:
            own, declared = _declare_columns(own, read_attribute(attrs, "df:index"))
            groups[path] = {**groups[path], **declared}
        names |= {posixpath.join(path, f"{numbering.prefix}_{number}"): name for number, name in enumerate(own)}
        name_arrays.add(array)
    if not name_arrays:
        return bundle
    return _rename(bundle.replace(items=without_keys(bundle.variables, name_arrays), groups=groups), names)


def _find_numbering(attrs: Attributes) -> _Numbering | None:
    kind, version = (read_text_attribute(attrs, name) or "" for name in ("encoding-type", "encoding-version"))
    return _NUMBERINGS.get((kind, version))


def _read_names(bundle: Bundle, path: str, numbering: _Numbering) -> list[str]:
    if numbering.attribute in bundle.groups[path]:
        names = read_text_list_attribute(bundle.groups[path], numbering.attribute)
    else:
        stored = load_values(bundle.arrays[posixpath.join(path, numbering.array)], f"the names in '{path}'")
        names = list(map(str, decode_if_bytes(stored).tolist()))
    if numbering is _FRAME:
        return names
    # A column may have a slash in its name, but in a mapping that would make a group.
    for name in names:
        if "/" in name:
            note_each("a slash is spelt %2F in these names: {}.", name)
    return [name.replace("/", "%2F") for name in names]


def _declare_columns(names: list[str], position: int | None) -> tuple[list[str], Attributes]:
    """Return the names with a key for the index, and the attributes that list them."""
    if position is None:
        return names, {"column-order": names}
    before, after = names[:position], names[position + 1 :]
    index = "".join(names[position : position + 1])
    if not index or index in before + after:
        index = "_index"
    return [*before, index, *after], {"_index": index, "column-order": before + after}


def _rename(bundle: Bundle, names: dict[str, str]) -> Bundle:
    def new_key(key: str) -> str:
        parent, _, name = key.rpartition("/")
        name = names.get(key, name)
        return f"{new_key(parent)}/{name}" if parent else name

    paths = {*bundle.variables, *bundle.groups}
    for key, count in Counter(map(new_key, paths)).items():
        if count > 1 or key.endswith("/"):
            raise FileError(
                f"the name of '{key}' is empty, or is that of another member.", hint="Rename it in anndata."
            )
    encoding = TreeEncoding.of(bundle)
    handles = {new_key(path): handle for path, handle in encoding.group_handles.items()}
    return bundle.renamed(new_key).replace(encoding=encoding.replace(group_handles=handles))
