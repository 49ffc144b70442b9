"""The label document: what a bundle knows of its arrays, as JSON, for formats that have no place for it.

The modules that write and read one are imported only when there is one.
"""

from __future__ import annotations

from typing import NamedTuple

from tensorprep.model.attributes import UNITS
from tensorprep.model.bundle import Bundle
from tensorprep.model.lazy import lazy
from tensorprep.model.variable import Opaque, Variable

NAME = "tensorprep-axes"
"""The document's first key, and the name of the HDF5 attribute that holds it."""
VERSION = 2


class Container(NamedTuple):
    """What a format needs of the document."""

    attributes: tuple[str, ...] = ()
    """The attributes that go into the document, in a format that has none."""
    holds_text: bool = True
    keeps_order: bool = False
    """Whether it lists the arrays in the order in which they were written."""
    is_pipe: bool = False
    """Whether it also carries what only a later step needs: unlisted names of axes, and how columns were stored."""


ESSENTIAL_ATTRIBUTES = (*UNITS, "column-order", "_index")
_WITH_ATTRIBUTES = Container()


def store_with_labels(bundle: Bundle, container: Container = _WITH_ATTRIBUTES) -> tuple[Bundle, str]:
    """Return the arrays to store, in plain dtypes, and the document, which is empty if there is nothing to record.

    Choosing how to spell gaps reads the arrays that have them, so this is not for planning.
    """
    has_attributes = any(name in attrs for attrs in bundle.attrs.values() for name in container.attributes)
    if not has_attributes and all(map(_is_plain, bundle.variables.values())):
        return bundle, ""
    return lazy("io.labels.writer:store")(bundle, container)


def _is_plain(variable: Variable) -> bool:
    if variable.related_axes or variable.standalone or variable.inferred_width or variable.columns:
        return False
    return isinstance(variable.data, Opaque) or not (variable.spec.nullable or variable.spec.categories)


def is_label_document(text: str) -> bool:
    return text.startswith(f'{{"{NAME}"')


def has_independent_entries(document: str) -> bool:
    """Return whether each array can be read without the others, since none names the positions of an axis."""
    return document.startswith(f'{{"{NAME}":{VERSION},') and '"index_of"' not in document


def apply_labels(bundle: Bundle, document: str) -> Bundle:
    """Return what the stored arrays stand for, by the document. Any other text is somebody else's comment."""
    if not is_label_document(document):
        return bundle
    return lazy("io.labels.reader:apply")(bundle, document)
