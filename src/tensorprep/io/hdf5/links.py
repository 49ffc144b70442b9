"""Links in an output. Two names stay one object only while they hold the same."""

from __future__ import annotations

from collections.abc import Collection

import h5py

from tensorprep.engine.runtime import runtime
from tensorprep.engine.stored import StoredSparse
from tensorprep.io.hdf5.dataset import Hdf5Array
from tensorprep.io.hdf5.scan import address_of, link_target
from tensorprep.model.bundle import Bundle, Opaque
from tensorprep.model.source import Source
from tensorprep.model.wording import listed


def restore_links(bundle: Bundle) -> Bundle:
    """The bundle with a link again in the place of each second name, if both names are untouched."""
    restored = bundle
    for key, link in bundle.conventions.details.get("relisted", {}).items():
        is_present = key in restored.arrays or key in restored.attrs
        if is_present and _contents(bundle, key) == _contents(bundle, link_target(key, link.path)):
            rest = restored.without(key)
            restored = rest.but(opaque={**rest.opaque, key: Opaque(f"a link to {link.path}", link)})
    return restored


def note_links(bundle: Bundle, written: Collection[str]) -> None:
    """Say which soft links have lost their targets, and which lead to other values than they did."""
    known = set(bundle.conventions.details.get("paths", {}).values())
    links = {key: each.handle for key, each in bundle.opaque.items() if isinstance(each.handle, h5py.SoftLink)}
    targets = {key: link_target(key, link.path) for key, link in links.items()}
    if broken := [key for key, target in targets.items() if target in known and target not in written]:
        runtime().note(f"these links now lead nowhere: {listed(broken, 6)}.")
    arrays = {key: bundle.arrays[target] for key, target in targets.items() if target in bundle.arrays}
    if changed := [key for key, source in arrays.items() if _stored_at(source) is None]:
        runtime().note(f"these links now lead to the new values: {listed(changed, 6)}.")


def _contents(bundle: Bundle, key: str) -> dict[tuple[str, str], object]:
    """What lies at and under `key`, in a form that is equal for two names of one untouched object."""
    inside = bundle.only(lambda name: name == key or name.startswith(f"{key}/"))
    contents: dict[tuple[str, str], object] = {}
    for name, source in inside.arrays.items():
        contents["array", name.removeprefix(key)] = _stored_at(source) or source
    for name, member in inside.opaque.items():
        contents["opaque", name.removeprefix(key)] = member.reason
    for name, attrs in inside.attrs.items():
        if name.startswith(key):  # the others are the groups above it
            contents["attrs", name.removeprefix(key)] = set(attrs)
    return contents


def _stored_at(source: Source) -> object:
    """Where an untouched array lies in its file. None for any other."""
    if isinstance(source, Hdf5Array):
        return address_of(source.dataset)
    if isinstance(source, StoredSparse):
        parts = [_stored_at(part) for part in source.parts.values()]
        return (source.spec.layout, source.shape, parts) if all(parts) else None
    return None
