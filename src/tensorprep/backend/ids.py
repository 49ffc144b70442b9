"""Numbering ids: by hashing, or small integers by a bitmap."""

from __future__ import annotations

import sys
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tensorprep.backend import native
from tensorprep.backend.arrays import view_as_bytes
from tensorprep.backend.utf8 import Utf8
from tensorprep.model.dtypes import TEXT, DType, is_float, is_masked
from tensorprep.model.missing import fill_missing, missing_mask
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
        """Return the codes in the order of their ids, with a gap last."""
        if is_masked(self.dtype):
            ids = np.asarray(self.ids())
            return np.lexsort((fill_missing(ids), missing_mask(ids)))
        if self.dtype != TEXT:
            return np.argsort(np.asarray(self.ids()))
        if self._native is None:
            return np.array([code for _, code in sorted(self._codes.items())], np.int64)
        order = np.empty(len(self), np.int64)
        self._native.argsort(order)
        return order


class IdBitmap:
    """Ranks integers that are small and not negative. It takes a bit and a half for each up to the largest."""

    def __init__(self, limit: int) -> None:
        self._limit, self._words = limit, np.zeros(0, np.uint64)

    def __len__(self) -> int:
        return int(np.bitwise_count(self._words).sum())

    @staticmethod
    def supports(dtype: DType) -> bool:
        return native.kernels is not None and dtype in (np.int32, np.int64) and sys.byteorder == "little"

    def try_add(self, ids: Array) -> bool:
        """Add host ids, unless any is negative or reaches the limit."""
        largest = int(ids.view(f"u{ids.itemsize}").max(initial=0))
        if largest >= self._limit:
            return False
        if largest // 64 >= len(self._words):
            self._words = np.pad(self._words, (0, (1 << (largest // 64).bit_length()) - len(self._words)))
        native.kernels.set_bits(view_as_bytes(ids), ids.itemsize, self._words)
        return True

    def ids(self) -> Array:
        """Return the distinct ids, ascending."""
        used = np.flatnonzero(self._words)
        bits = np.flatnonzero(np.unpackbits(self._words[used].view(np.uint8), bitorder="little").view(bool))
        return used[bits >> 6] << 6 | bits & 63

    @cached_property
    def _ranks_of_words(self) -> Array:
        counts = np.bitwise_count(self._words)
        return np.cumsum(counts, dtype=np.int32) - counts

    def rank(self, ids: Array, dtype: DType) -> Array:
        """Return the position of each among the distinct ids, once all of those have been added."""
        ranks = np.empty(ids.shape, dtype)
        given = view_as_bytes(ids), ids.itemsize, self._words, self._ranks_of_words
        native.kernels.rank_bits(*given, view_as_bytes(ranks), ranks.itemsize)
        return ranks


def to_ids(values: Array) -> Ids:
    """Return a host vector in the form that an `IdTable` takes, in which equal values have equal bytes."""
    if values.dtype == TEXT:
        return Utf8.from_text(values)
    return np.where(np.isnan(values), np.nan, values + 0) if is_float(values.dtype) else values


def _item_bytes(values: Array) -> list[bytes]:
    return np.ascontiguousarray(values).view(f"V{values.itemsize}").tolist()
