"""PyTables: plain datasets, whose attributes repeat facts about their storage."""

from __future__ import annotations

import re

from tensorprep.engine.runtime import runtime
from tensorprep.io.hdf5.dataset import Hdf5Array
from tensorprep.io.hdf5.dialect import Dialect
from tensorprep.model.bundle import Bundle
from tensorprep.model.wording import listed

_ABOUT_STORAGE = re.compile(r"CLASS|VERSION|NROWS|EXTDIM|FIELD_\d+_(NAME|FILL)")


def without_stale_attributes(bundle: Bundle) -> Bundle:
    """PyTables works these out from a dataset that has none, and trusts them where it has."""
    attrs = dict(bundle.attrs)
    for key, source in bundle.arrays.items():
        if "CLASS" in attrs.get(key, {}) and not isinstance(source, Hdf5Array):
            attrs[key] = {name: value for name, value in attrs[key].items() if not _ABOUT_STORAGE.fullmatch(name)}
    return bundle.but(attrs=attrs)


def _store(bundle: Bundle, _: object) -> Bundle:
    stored = without_stale_attributes(bundle)
    if changed := [key for key, attrs in stored.attrs.items() if len(attrs) < len(bundle.attrs[key])]:
        runtime().note(
            f"PyTables' CLASS and like attributes no longer hold for {listed(changed, 6)}, and are left out."
        )
    return stored


DIALECT = Dialect("PyTables", lambda bundle: "PYTABLES_FORMAT_VERSION" in bundle.attrs[""], store=_store, fallback=True)
