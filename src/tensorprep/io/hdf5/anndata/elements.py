"""Gives every array and group the encoding that tells anndata what it is."""

from __future__ import annotations

import posixpath
from typing import Any

import numpy as np

from tensorprep.engine.sources import held
from tensorprep.io.hdf5.anndata import columns
from tensorprep.io.hdf5.anndata.placement import is_masked
from tensorprep.io.hdf5.anndata.places import ENCODING, TABLE_ATTRIBUTES, table_of
from tensorprep.io.hdf5.views import as_text
from tensorprep.model.attributes import text_attribute, text_attributes, without
from tensorprep.model.bundle import Bundle
from tensorprep.model.categories import CATEGORIES
from tensorprep.model.source import Source

_FIRST_VERSION = ("anndata", "raw", "dict", "nullable-integer", "nullable-boolean", "nullable-string-array")
_ALWAYS_THERE = ("layers", "obsm", "obsp", "uns", "varm", "varp")


class Elements:
    def __init__(self, bundle: Bundle, indexes: dict[str, str]) -> None:
        """`indexes` has the key of the index of each aligned data frame."""
        self._bundle, self._indexes = bundle, indexes
        self._specs = {key: source.spec for key, source in bundle.arrays.items()}
        self._arrays: dict[str, Source] = {}
        self._attrs: dict[str, dict[str, Any]] = {}
        self._children: dict[str, dict[str, None]] = {}
        carried = [key for key, member in bundle.opaque.items() if member.handle is not None]
        groups = [path for path in bundle.attrs if path not in bundle.opaque and self._may_be_empty(path)]
        filled = {posixpath.dirname(key) for key in [*bundle.arrays, *groups]}
        for key in [*bundle.arrays, *carried, *(path for path in groups if path not in filled), *_ALWAYS_THERE]:
            while key:
                parent = table_of(key, bundle.attrs) or posixpath.dirname(key)
                self._children.setdefault(parent, {})[key.removeprefix(parent).lstrip("/")] = None
                key = parent

    def encoded(self) -> Bundle:
        self._group("")
        opaque = {key: dict(self._bundle.attrs[key]) for key in self._bundle.opaque if key in self._bundle.attrs}
        return self._bundle.but(arrays=self._arrays, attrs=self._attrs | opaque)

    def _may_be_empty(self, path: str) -> bool:
        return path.startswith("uns/") and self._encoding(path) in (None, "dict")

    def _encoding(self, path: str) -> str | None:
        return text_attribute(self._bundle.attrs.get(path, {}), "encoding-type")

    def _tag(self, key: str, encoding: str, extra: dict[str, Any] | None = None) -> None:
        own = without(self._bundle.attrs.get(key, {}), (*ENCODING, *TABLE_ATTRIBUTES, CATEGORIES))
        version = "0.1.0" if encoding in _FIRST_VERSION else "0.2.0"
        self._attrs[key] = own | {"encoding-type": encoding, "encoding-version": version} | (extra or {})

    def _group(self, path: str) -> None:
        attrs, arrays = self._bundle.attrs.get(path, {}), self._bundle.arrays
        names = list(self._children.get(path, ()))
        if len(names) == 2 and is_masked(path, self._specs, attrs):
            values, mask = arrays[f"{path}/values"], arrays[f"{path}/mask"]
            if CATEGORIES in attrs:
                self._categorical(path, values, mask)
                return
            self._tag(path, "nullable-boolean" if values.spec.dtype.kind == "b" else "nullable-integer")
        elif index := self._index_name(path, names):
            order = [name for name in text_attributes(attrs, "column-order") if name in names]
            order += [name for name in names if name not in order and name != index]
            self._tag(path, "dataframe", {"_index": index, "column-order": order})
        else:
            self._tag(path, {"": "anndata", "raw": "raw"}.get(path, "dict"))
        if path == "raw":
            self._attrs[path].pop("shape", None)  # version 0.7 wrote it, and a selection makes it false
        for key in (posixpath.join(path, name) for name in names):
            if key in arrays:
                self._column(key, as_text(arrays[key]))
            elif key not in self._bundle.opaque:
                self._group(key)

    def _index_name(self, path: str, names: list[str]) -> str | None:
        """Of a group that is a data frame. One in uns stays a frame while its columns are of one length."""
        if path in self._indexes:
            return self._indexes[path].removeprefix(f"{path}/")
        index = text_attribute(self._bundle.attrs.get(path, {}), "_index")
        specs = (self._specs.get(f"{path}/{name}") or self._specs.get(f"{path}/{name}/values") for name in names)
        return index if index in names and len({spec and spec.shape for spec in specs}) == 1 else None

    def _column(self, key: str, source: Source) -> None:
        categories = self._bundle.attrs.get(key, {}).get(CATEGORIES)
        if categories and columns.suits(source, categories):
            self._categorical(key, source, None)
        elif self._encoding(key) == "nullable-string-array" and source.spec.dtype.kind == "U":
            self._tag(key, "nullable-string-array")
            for name, part in columns.encode_nullable_text(source).items():
                self._array(f"{key}/{name}", part)
        else:
            self._array(key, source)

    def _categorical(self, key: str, values: Source, mask: Source | None) -> None:
        codes, categories = columns.encode_categorical(key, values, mask, self._bundle.attrs[key][CATEGORIES])
        self._tag(key, "categorical", {"ordered": np.bool_(categories.ordered)})
        self._array(f"{key}/codes", codes)
        self._array(f"{key}/categories", held(categories.values))

    def _array(self, key: str, source: Source) -> None:
        self._arrays[key], spec = source, source.spec
        if spec.dtype.kind == "U":
            self._tag(key, "string-array" if spec.rank else "string")
        else:  # the writer tags a sparse array anew
            self._tag(key, "rec-array" if spec.dtype.names else "array" if spec.rank else "numeric-scalar")
