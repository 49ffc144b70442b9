"""Axis labels as a JSON document, for formats without a place for them. In an npz, a few attributes go there too."""

from __future__ import annotations

import posixpath
from typing import Any

import numpy as np

from tensorprep.engine.runtime.context import note
from tensorprep.model.attributes import (
    MEANING,
    PACKING,
    Attributes,
    read_attribute,
    read_text_attribute,
    read_text_list_attribute,
    without_keys,
)
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_integer_or_float
from tensorprep.model.errors import FileError
from tensorprep.model.spec import Categories
from tensorprep.model.text import to_text
from tensorprep.model.wording import format_list

NAME = "tensorprep-axes"
"""The document's first key, and the name of the HDF5 attribute that holds it."""
_VERSION = 1


def encode_labels(bundle: Bundle) -> str:
    """Return the document, or an empty text for a bundle without labels."""
    labels = _describe_labels(bundle)
    return _to_json(labels | {"categories": _describe_categories(bundle)}) if _has_labels(bundle) else ""


def encode_labels_and_attributes(bundle: Bundle, most_bytes: int) -> tuple[str, Bundle]:
    """Return a document of at most `most_bytes`, and the bundle with the attributes that it does not hold."""
    attrs = _essential_attributes(bundle)
    if not attrs and not _has_labels(bundle):
        return "", bundle
    # What gives values their meaning comes first, and what does not fit is left out.
    document = _describe_labels(Bundle())
    sections = {
        "attributes": {"attributes": attrs},
        "axis labels": _describe_labels(bundle),
        "categories": {"categories": _describe_categories(bundle)},
    }
    for name, section in sections.items():
        if len(_to_json(document | section)) <= most_bytes:
            document |= section
        else:
            note(f"the {name} are too many for this format, and are left out. Write .h5 to keep them.")
    stored = document.get("attributes", {})
    others = {path: without_keys(own, stored.get(path, ())) for path, own in bundle.attrs.items()}
    text = _to_json(document) if stored or document["axes"] or document["ids"] else ""
    return text, bundle.replace(attrs=others)


def _to_json(document: dict[str, Any]) -> str:
    import json

    return json.dumps(document, separators=(",", ":"))


def _has_labels(bundle: Bundle) -> bool:
    return bool(bundle.id_axes) or any(any(labels) for key, labels in bundle.axes.items() if key in bundle.arrays)


def _describe_labels(bundle: Bundle) -> dict[str, Any]:
    groups: dict[tuple[Any, ...], list[str]] = {}
    for key, source in bundle.arrays.items():
        if (labels := bundle.axes.get(key)) is not None:
            groups.setdefault((labels, source.shape[: len(labels)]), []).append(key)
    return {
        NAME: _VERSION,
        "axes": [{"labels": labels, "sizes": sizes, "keys": keys} for (labels, sizes), keys in groups.items()],
        "names": {label: key for label, key in bundle.names.items() if key in bundle.arrays},
        "ids": bundle.id_axes,
        "entries": bundle.entry_axes,
        "places": bundle.places,
        "main": bundle.main if bundle.main in bundle.arrays else None,
        "axis-required": bundle.axis_required,
    }


def _describe_categories(bundle: Bundle) -> dict[str, Any]:
    return {
        key: {"values": found.values.tolist(), "ordered": found.ordered}
        for key, source in bundle.arrays.items()
        if (found := source.spec.categories)
    }


def _essential_attributes(bundle: Bundle) -> dict[str, dict[str, Any]]:
    """Return, as JSON values, the attributes of packed or masked arrays and the order of each table's columns."""
    found = {}
    for path, attrs in bundle.attrs.items():
        if path in bundle.arrays and any(name in attrs for name in PACKING):
            found[path] = {name: value for name in MEANING if (value := _attribute_to_json(attrs, name)) is not None}
        elif path and len(columns := read_text_list_attribute(attrs, "column-order")) > 1:
            found[path] = {"column-order": columns}
    return found


def _attribute_to_json(attrs: Attributes, name: str) -> Any:
    numbers = np.ravel(read_attribute(attrs, name))
    if is_integer_or_float(numbers.dtype) and numbers.itemsize <= 8:
        return {"dtype": numbers.dtype.name, "values": numbers.tolist()}
    return read_text_attribute(attrs, name)


def _attribute_from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return np.array(value["values"], value["dtype"])
    return list(map(str, value)) if isinstance(value, list) else str(value)


def is_label_document(text: str) -> bool:
    return text.startswith(f'{{"{NAME}"')


def apply_labels(bundle: Bundle, text: str) -> Bundle:
    """Return the bundle labelled as the document says. Any other text is somebody else's comment."""
    if not is_label_document(text):
        return bundle
    import json

    try:
        document = json.loads(text)
        if document[NAME] != _VERSION:
            raise FileError(f"its axis labels are of version {document[NAME]}, which needs a newer tensorprep.")
        return _apply_document(bundle, document)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise FileError(f"its axis labels are damaged ({type(error).__name__}: {error}).") from error


def _apply_document(bundle: Bundle, document: dict[str, Any]) -> Bundle:
    """Apply what still holds. Another program may have removed or resized arrays since."""
    axes, resized = {}, []
    for group in document["axes"]:
        labels, sizes = _parse_labels(group["labels"]), tuple(group["sizes"])
        for key in (key for key in group["keys"] if key in bundle.arrays):
            if len(labels) == len(sizes) and bundle.arrays[key].shape[: len(sizes)] == sizes:
                axes[key] = labels
            else:
                resized.append(key)
    if resized:
        note(f"the stored axis labels of {format_list(resized, 6)} are for another shape, and are not used.")
    arrays = dict(bundle.arrays)
    for key, found in document.get("categories", {}).items():
        values = np.array(found["values"])
        if values.ndim != 1 or values.dtype.hasobject:
            raise ValueError(f"the categories of '{key}' are not a list")
        if column := bundle.arrays.get(key):
            values = values.astype(column.spec.dtype) if column.spec.numeric else to_text(values)
            arrays[key] = column.with_spec(categories=Categories(values, bool(found["ordered"])))
    paths = {*arrays, *map(posixpath.dirname, arrays)}
    attrs = {
        path: {name: _attribute_from_json(value) for name, value in values.items()}
        for path, values in document.get("attributes", {}).items()
        if path and path in paths
    }
    return bundle.replace(
        arrays=arrays,
        attrs={**attrs, **bundle.attrs},
        axes=axes,
        names={label: key for label, key in document["names"].items() if axes.get(key, ())[:1] == (label,)},
        id_axes={key: str(label) for key, label in document["ids"].items() if key in bundle.arrays},
        entry_axes={key: str(label) for key, label in document["entries"].items() if key in bundle.arrays},
        places={path: _parse_labels(labels) for path, labels in document["places"].items()},
        main=document["main"] if document["main"] in bundle.arrays else None,
        axis_required=bool(document["axis-required"]),
    )


def _parse_labels(items: list[Any]) -> tuple[str | None, ...]:
    return tuple(None if item is None else str(item) for item in items)
