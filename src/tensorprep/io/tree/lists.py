"""Lists of unequal length as groups of `data`, `indptr` and, if a list is missing, `valid`."""

from __future__ import annotations

from functools import partial

from tensorprep.engine.sources.parts import list_parts
from tensorprep.engine.sources.stored import StoredList
from tensorprep.io.tree.sparse_groups import VERSION, PartFinder, address, join_parts, require_version, split_parts
from tensorprep.model.attributes import Attributes, read_text_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.source import Source

_ATTRIBUTES = {"format": "list", "encoding-type": "list_array", "encoding-version": VERSION}


def join_list_groups(bundle: Bundle) -> Bundle:
    """Return the bundle with one array in place of each group whose attributes declare it a list."""

    def build(path: str, part: PartFinder) -> Source:
        require_version(bundle.groups[path])
        valid = part("valid") if f"{path}/valid".lstrip("/") in bundle.variables else None
        return StoredList(address(bundle, path), part("data"), part("indptr"), valid)

    groups = {path: without_keys(attrs, _ATTRIBUTES) for path, attrs in bundle.groups.items() if _is_list(attrs)}
    if not groups:
        return bundle
    return join_parts(bundle.with_attrs(groups), {path: partial(build, path) for path in groups})


def _is_list(attrs: Attributes) -> bool:
    return all(read_text_attribute(attrs, name) == _ATTRIBUTES[name] for name in ("format", "encoding-type"))


def split_lists(bundle: Bundle) -> Bundle:
    """Return the bundle with a group in place of each list array."""
    parts = {key: list_parts(source) for key, source in bundle.arrays.items() if source.spec.ragged}
    if not parts:
        return bundle
    return split_parts(bundle.with_attrs({key: {**bundle[key].attrs, **_ATTRIBUTES} for key in parts}), parts)
