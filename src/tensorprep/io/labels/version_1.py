"""Reads the document of tensorprep 0.1, which had a table for each kind of fact, as one of today's."""

from __future__ import annotations

import re
from collections import defaultdict

import numpy as np

from tensorprep.io.labels.entries import Json, array_to_json, stored_kind
from tensorprep.model.bundle import Bundle, find_default_dims
from tensorprep.model.dtypes import is_bool, is_exact, is_str_or_bytes
from tensorprep.model.missing import missing_placeholder
from tensorprep.model.spec import Categories, Spec
from tensorprep.model.text import to_text

Entries = defaultdict[str, Json]


def migrate(old: Json, stored: Bundle) -> Json:
    entries: Entries = defaultdict(dict)
    for group in old["axes"]:
        for key in group["keys"]:
            entries[key] = {"dims": group["labels"], "shape": group["sizes"], "standalone": not group["labels"]}
    for label, key in old["names"].items():
        entries[key]["index_of"] = label
    for key, label in old["ids"].items():
        entries[key]["refers_to"] = label
    for key, label in old["entries"].items():
        entries[key]["entry_dim"] = label
    for key, found in old.get("categories", {}).items():
        if key in stored.arrays:
            entries[key] |= _migrate_categories(found, stored.arrays[key].spec)
    _label_nodes(entries, old, stored)
    _label_edge_ends(entries, old)
    _record_shapes(entries, stored)
    _join_masks(entries, old, stored)
    return {
        "variables": [{"keys": [key], **entry} for key, entry in entries.items()],
        "attributes": old.get("attributes", {}),
        "main": old["main"],
        "default_dims": old["places"],
        "defines_axes": bool(old["places"]),
        "axis_required": old["axis-required"],
    }


def _migrate_categories(found: Json, spec: Spec) -> Json:
    """Return the fields of a categorical column. Its gaps were spelt as text that is no category."""
    values = np.array(found["values"])
    if values.ndim != 1 or values.dtype.hasobject:
        raise ValueError("some categories are not a list")
    fields: Json = {}
    if is_str_or_bytes(spec.dtype):
        values = to_text(values)
        fields = {"nullable": True, "placeholder": missing_placeholder(Categories(values))}
    else:
        values = values.astype(spec.dtype)
    return {"categories": {**array_to_json(values), "ordered": found["ordered"]}, **fields}


def _label_nodes(entries: Entries, old: Json, stored: Bundle) -> None:
    """Give a graph and its map the axis of their nodes. They had no labels, and ids referred to the map by its key."""
    for name in dict.fromkeys(old["ids"].values()):
        if name in old["names"] or name not in stored.arrays or entries[name].get("dims"):
            continue
        count = stored.arrays[name].shape[0]
        entries[name] |= {"dims": [name], "index_of": name}
        for key, source in stored.arrays.items():
            if source.spec.sparse and source.shape == (count, count) and "dims" not in entries[key]:
                entries[key]["dims"] = [name, name]


def _label_edge_ends(entries: Entries, old: Json) -> None:
    for entry in entries.values():
        match entry:
            case {"dims": [None, str(label)], "shape": [2, _]}:
                if re.fullmatch("(new_)*edges", label) or label in old["entries"].values():
                    entry["dims"] = ["ends", label]


def _record_shapes(entries: Entries, stored: Bundle) -> None:
    """Complete each entry's shape, of which only the labelled axes were recorded."""
    for key, entry in entries.items():
        if source := stored.arrays.get(key):
            known = entry.get("shape", [])
            entry |= {"shape": [*known, *source.shape[len(known) :]], "kind": stored_kind(source.spec.dtype)}


def _join_masks(entries: Entries, old: Json, stored: Bundle) -> None:
    """Make one array of the `values` and `mask` of each of AnnData's nullable columns."""
    tables = {path for path, attrs in stored.attrs.items() if "column-order" in attrs}
    tables |= {path for path, attrs in old.get("attributes", {}).items() if "column-order" in attrs}
    for key in [name.removesuffix("/mask") for name in stored.arrays if name.endswith("/mask")]:
        values, mask = stored.arrays.get(f"{key}/values"), stored.arrays[f"{key}/mask"]
        if values is None or key in tables or key in old["places"] or find_default_dims(key, old["places"]) is None:
            continue
        entry = entries.get(f"{key}/values", {})
        is_pair = is_bool(mask.spec.dtype) and mask.spec.dense and values.spec.dense and mask.shape == values.shape
        if entry and is_pair and (is_exact(values.spec.dtype) or "categories" in entry):
            entries[key] = {**entries.pop(f"{key}/values"), "mask": True, "nullable": True}
            entries.pop(f"{key}/mask", None)
