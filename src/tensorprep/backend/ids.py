"""Numbering ids by hashing."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from tensorprep.backend import native
from tensorprep.backend.arrays import view_as_bytes
from tensorprep.backend.utf8 import Utf8
from tensorprep.model.dtypes import TEXT, DType, is_float
from tensorprep.model.tensors import Array

Ids: TypeAlias = Utf8 | np.ndarray[Any, Any]
"""A flat run of ids on the host. Those of dtype `TEXT` come as `Utf8`."""

_PYTHON_BYTES_PER_ID = 200


class IdTable:
    """Gives each distinct id an int32 code, in order of first appearance. Ids are equal if their bytes are."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self._native = native.kernels.IdTable() if native.kernels else None
        self._codes: dict[bytes, int] = {}
        """Takes the place of the C++ table where there is none."""

    def __len__(self) -> int:
        return len(self._codes if self._native is None else self._native)

    @property
    def nbytes(self) -> int:
        return len(self) * _PYTHON_BYTES_PER_ID if self._native is None else self._native.memory()

    def encode(self, ids: Ids) -> Array:
        """Return the code of each id, adding those that are new."""
        if self._native is None:
            items = ids.to_items() if isinstance(ids, Utf8) else _item_bytes(ids)
            return np.array([self._codes.setdefault(item, len(self._codes)) for item in items], np.int32)
        codes = np.empty(len(ids), np.int32)
        if isinstance(ids, Utf8):
            self._native.encode_ragged(ids.data, view_as_bytes(ids.offsets), ids.offsets.itemsize, codes)
        else:
            self._native.encode_fixed(view_as_bytes(ids), ids.itemsize, codes)
        return codes

    def ids(self) -> Ids:
        """Return the id of each code."""
        if self._native is None:
            keys = Utf8.from_items(list(self._codes))
        else:
            keys = Utf8(np.empty(len(self) + 1, np.int64), np.empty(self._native.key_bytes(), np.uint8))
            self._native.copy_keys(keys.data, keys.offsets)
        return keys if self.dtype == TEXT else keys.data.view(self.dtype)

    def argsort(self) -> Array:
        """Return the codes in the order of their ids."""
        if self.dtype != TEXT:
            return np.argsort(np.asarray(self.ids()))
        if self._native is None:
            return np.array([code for _, code in sorted(self._codes.items())], np.int64)
        order = np.empty(len(self), np.int64)
        self._native.argsort(order)
        return order


def to_ids(values: Array) -> Ids:
    """Return a host vector in the form that an `IdTable` takes, in which equal values have equal bytes."""
    if values.dtype == TEXT:
        return Utf8.from_text(values)
    return np.where(np.isnan(values), np.nan, values + 0) if is_float(values.dtype) else values


def _item_bytes(values: Array) -> list[bytes]:
    return np.ascontiguousarray(values).view(f"V{values.itemsize}").tolist()
