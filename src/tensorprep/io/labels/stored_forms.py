"""What a pipe carries for the writer at its end: how a table stored its columns, in that format's own records."""

from __future__ import annotations

from typing import Any

from tensorprep.io.labels.entries import Json, require_text
from tensorprep.model.bundle import Bundle
from tensorprep.model.lazy import import_name, lazy
from tensorprep.model.variable import Opaque, Variable

_ARROW = "io.table.arrow_encoding"
_RECORDS = {
    "AsTyped": "model.table:AsTyped",
    "HeaderCell": "model.table:HeaderCell",
    "ParquetField": f"{_ARROW}:StoredField",
    "ParquetFrame": f"{_ARROW}:StoredFrame",
    "RowBytes": f"{_ARROW}:RowBytes",
}
"""Each record, by its tag in the document. All are named tuples of JSON values."""
_TAGS = {reference.partition(":")[2]: tag for tag, reference in _RECORDS.items()}


def detach_forms(bundle: Bundle) -> tuple[Bundle, Json]:
    """Return the bundle with each stored form that is needed as an array of its own, and their description."""
    variables, forms = {}, {}
    for key, variable in bundle.variables.items():
        variables[key] = variable
        form: Json = {}
        if encoding := _record_to_json(variable.encoding):
            form["encoding"] = encoding
        if variable.listed and variable.packed and _needs_packed(variable):
            form["packed"] = _record_to_json(variable.packed.encoding)
            if isinstance(variable.data, Opaque):
                form["reason"] = variable.data.reason
                variables[key] = variable.replace(data=variable.packed.data)
            else:
                variables[_packed_key(key)] = Variable(variable.packed.data)
        if form:
            forms[key] = form
    section = {"variables": forms, "frame": _record_to_json(getattr(bundle.encoding, "frame", None))}
    return bundle.replace(items=variables), {name: value for name, value in section.items() if value}


def attach_forms(bundle: Bundle, section: Json) -> Bundle:
    """The reverse of `detach_forms`."""
    variables = dict(bundle.variables)
    for key, form in section.get("variables", {}).items():
        if key not in bundle.arrays:
            continue
        variable = variables[key].replace(encoding=_record_from_json(form.get("encoding")))
        if "reason" in form:
            packed = Variable(variable.data, encoding=_record_from_json(form["packed"]))
            variable = variable.replace(
                data=Opaque(require_text(form["reason"]), shape=packed.spec.sizes), packed=packed
            )
        elif "packed" in form and (stored := variables.pop(_packed_key(key), None)):
            variable = variable.replace(packed=Variable(stored.data, encoding=_record_from_json(form["packed"])))
        variables[key] = variable
    encoding = bundle.encoding
    if frame := _record_from_json(section.get("frame")):
        encoding = import_name(f"{_ARROW}:FrameEncoding")(format=encoding.format, frame=frame)
    return bundle.replace(items=variables, encoding=encoding)


def _packed_key(key: str) -> str:
    return f"{key} as stored"


def _needs_packed(variable: Variable) -> bool:
    """Return whether the values alone would not give the stored form back."""
    name = type(variable.packed and variable.packed.encoding).__name__
    return name == "AsTyped" or (name == "RowBytes" and lazy("io.table.arrow_types:needs_row_bytes")(variable))


def _record_to_json(record: Any) -> list[Any] | None:
    name = type(record).__name__
    return [_TAGS[name], *record] if name in _TAGS else None


def _record_from_json(found: list[Any] | None) -> Any:
    if found is None:
        return None
    name, *items = found
    return import_name(_RECORDS[name])(*map(_freeze, items))


def _freeze(item: Any) -> Any:
    return tuple(map(_freeze, item)) if isinstance(item, list) else item
