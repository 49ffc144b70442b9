"""Keras: plain datasets, which each layer lists in its attribute `weight_names`."""

from __future__ import annotations

from tensorprep.io.tree.dialects import Dialect
from tensorprep.model.attributes import read_text_list_attribute
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError

_LISTS = ("layer_names", "weight_names")


def _recognises(bundle: Bundle) -> bool:
    return any("layer_names" in bundle.attrs.get(path, {}) for path in ("", "model_weights"))


def _check(bundle: Bundle) -> None:
    for path, attrs in bundle.attrs.items():
        for key in (f"{path}/{name}".lstrip("/") for each in _LISTS for name in read_text_list_attribute(attrs, each)):
            if key in bundle.arrays and bundle.arrays[key].spec.sparse:
                raise UsageError(f"'{key}' must be dense.")
            if key not in bundle.variables and key not in bundle.groups:
                raise UsageError(f"the model lists '{key}', which is gone.")


DIALECT = Dialect(
    "Keras", _recognises, check=_check, markers=_LISTS, typical_members=("model_weights",), stores_labels=True
)
