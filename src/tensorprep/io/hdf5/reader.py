"""An HDF5 file as a bundle: what is stored, then what its dialect means by it."""

from __future__ import annotations

import errno

import h5py

from tensorprep.engine.runtime.context import runtime
from tensorprep.io.hdf5.conventions import dialects, with_details
from tensorprep.io.hdf5.dataset import HDF5_ERRORS
from tensorprep.io.hdf5.scan import GroupAlias, link_target, scan
from tensorprep.io.hdf5.sparse_groups import join_sparse_groups
from tensorprep.io.labels import NAME as LABELS
from tensorprep.io.labels import apply_labels
from tensorprep.io.storage.input_file import InputFile
from tensorprep.model.attributes import read_text_attribute, without_keys
from tensorprep.model.bundle import Bundle, Member, Relation
from tensorprep.model.errors import FileError

_MAX_HOPS = 16
"""HDF5's own limit on a chain of links."""


def read_hdf5(file: InputFile) -> Bundle:
    try:
        bundle = join_sparse_groups(scan(_open(file), file))
    except HDF5_ERRORS as error:
        raise FileError(f"HDF5 cannot open it: {error}.") from error
    labels = read_text_attribute(bundle.attrs.get("", {}), LABELS)
    bundle = bundle.replace(attrs={**bundle.attrs, "": without_keys(bundle.attrs.get("", {}), [LABELS])})
    dialect = next((dialect for dialect in dialects().values() if dialect.recognises(bundle)), None)
    if dialect is not None:
        bundle = with_details(dialect.read(bundle), dialect=dialect.name)
    if labels and not bundle.axes:
        bundle = apply_labels(bundle, labels)
    return bundle.replace(
        members={**bundle.members, **_linked_arrays(bundle)},
        attrs={path: attrs for path, attrs in bundle.attrs.items() if attrs or path not in bundle.arrays},
    )


def _open(file: InputFile) -> h5py.File:
    try:
        opened = h5py.File(file.path or file.open_stream(), "r")
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        opened = h5py.File(file.path, "r", locking=False)
    return runtime().resources.enter_context(opened)


def _linked_arrays(bundle: Bundle) -> dict[str, Member]:
    """The arrays that links lead to, under the links' names. Only keys are followed, so no link leaves the file."""
    links = {
        key: link_target(key, member.handle.path)
        for key, member in bundle.opaque.items()
        if isinstance(member.handle, h5py.SoftLink | GroupAlias)
    }
    targets = {link: _resolved(link, links) for link in links}
    direct = {link: target for link, target in targets.items() if target in bundle.arrays}
    reachable, found = {**{key: key for key in bundle.arrays}, **direct}, dict(direct)
    for link, target in targets.items():
        if target in bundle.attrs and link not in direct:
            prefix = f"{target}/".lstrip("/")
            inside = (key for key in reachable if key.startswith(prefix))
            found |= {f"{link}/{key.removeprefix(prefix)}": reachable[key] for key in inside}
    return {link: Member(bundle.arrays[key], key, Relation.VIEW) for link, key in found.items()}


def _resolved(path: str, links: dict[str, str]) -> str:
    for _ in range(_MAX_HOPS):
        steps = path.split("/")
        starts = ("/".join(steps[:depth]) for depth in range(1, len(steps) + 1))
        link = next((start for start in starts if start in links), None)
        if link is None:
            break
        path = (links[link] + path.removeprefix(link)).lstrip("/")
    return path
