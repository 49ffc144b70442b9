"""Axis labels as a JSON document, for the formats that have no place of their own for them."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from tensorprep.engine.runtime.context import note
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import FileError
from tensorprep.model.spec import Categories
from tensorprep.model.text import to_text
from tensorprep.model.wording import format_list

NAME = "tensorprep-axes"
"""The document's first key, and the name of the HDF5 attribute that holds it."""
_VERSION = 1


def encode_labels(bundle: Bundle, most_bytes: int | None = None) -> str:
    """Return the document, or an empty text for a bundle without labels."""
    groups: dict[tuple[Any, ...], list[str]] = {}
    for key, source in bundle.arrays.items():
        if (labels := bundle.axes.get(key)) is not None:
            groups.setdefault((labels, source.shape[: len(labels)]), []).append(key)
    if not any(any(labels) for labels, _ in groups):
        return ""
    document = {
        NAME: _VERSION,
        "axes": [{"labels": labels, "sizes": sizes, "keys": keys} for (labels, sizes), keys in groups.items()],
        "names": {label: key for label, key in bundle.names.items() if key in bundle.arrays},
        "ids": bundle.id_axes,
        "entries": bundle.entry_axes,
        "places": bundle.places,
        "main": bundle.main if bundle.main in bundle.arrays else None,
        "axis-required": bundle.axis_required,
    }
    categories = {
        key: {"values": found.values.tolist(), "ordered": found.ordered}
        for key, source in bundle.arrays.items()
        if (found := source.spec.categories)
    }
    for extra, loss in (({"categories": categories}, "categories"), ({}, "axis labels")):
        text = json.dumps(document | extra, separators=(",", ":"))
        if most_bytes is None or len(text) <= most_bytes:
            return text
        if categories or not extra:
            note(f"the {loss} are too many for this format, and are left out. Write .h5 to keep them.")
    return ""


def is_label_document(text: str) -> bool:
    return text.startswith(f'{{"{NAME}"')


def apply_labels(bundle: Bundle, text: str) -> Bundle:
    """Return the bundle labelled as the document says. Any other text is somebody else's comment."""
    if not is_label_document(text):
        return bundle
    try:
        document = json.loads(text)
        if document[NAME] != _VERSION:
            raise FileError(f"its axis labels are of version {document[NAME]}, which needs a newer tensorprep.")
        return _labelled(bundle, document)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FileError(f"its axis labels are damaged ({type(error).__name__}: {error}).") from error


def _labelled(bundle: Bundle, document: dict[str, Any]) -> Bundle:
    """Another program may have removed or resized arrays since."""
    axes, resized = {}, []
    for group in document["axes"]:
        labels, sizes = _labels(group["labels"]), tuple(group["sizes"])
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
    return bundle.replace(
        arrays=arrays,
        axes=axes,
        names={label: key for label, key in document["names"].items() if axes.get(key, ())[:1] == (label,)},
        id_axes={key: str(label) for key, label in document["ids"].items() if key in bundle.arrays},
        entry_axes={key: str(label) for key, label in document["entries"].items() if key in bundle.arrays},
        places={path: _labels(labels) for path, labels in document["places"].items()},
        main=document["main"] if document["main"] in bundle.arrays else None,
        axis_required=bool(document["axis-required"]),
    )


def _labels(items: list[Any]) -> tuple[str | None, ...]:
    return tuple(None if item is None else str(item) for item in items)
