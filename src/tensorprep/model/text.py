"""Arrays of text. Bytes are UTF-8, and those that are not come back unchanged when the text is written."""

from __future__ import annotations

import numpy as np

from tensorprep.model.dtypes import TEXT, is_bytes
from tensorprep.model.tensors import Array

ERRORS = "surrogateescape"
"""The one policy for bytes that are not UTF-8."""
_STR_OVERHEAD_BYTES = 64


class _Missing(str):
    """Equals only itself, so that it stays apart from a value that happens to be spelt the same. It sorts last."""

    def __eq__(self, other: object) -> bool:
        return other is self

    def __ne__(self, other: object) -> bool:
        return other is not self

    def __lt__(self, other: str) -> bool:
        return False

    def __gt__(self, other: str) -> bool:
        return other is not self

    __hash__ = object.__hash__


MISSING: str = _Missing("<NA>")
"""A missing value among `TEXT`. Such an array's spec is `nullable`."""


def to_text(values: Array) -> Array:
    """Return the values as `TEXT`. Bytes are decoded, and numbers are spelt out."""
    if values.dtype == TEXT:
        return values
    if is_bytes(values.dtype):
        return text_array([item.decode(errors=ERRORS) for item in values.ravel().tolist()]).reshape(values.shape)
    return values.astype(str, copy=False).astype(TEXT)


def text_array(items: list[str]) -> Array:
    return np.fromiter(items, TEXT, len(items))


def decode_if_bytes(values: Array) -> Array:
    return to_text(values) if is_bytes(values.dtype) else values


def encode_text(values: Array) -> list[bytes]:
    return [item.encode("utf-8", ERRORS) for item in values.ravel().tolist()]


def text_lengths(values: Array) -> Array:
    """Return the characters in each item of `TEXT`, flattened."""
    return np.fromiter(map(len, values.ravel().tolist()), np.int64, values.size)


def memory_of(values: Array) -> int:
    """Return the bytes that an array takes, with the strings that `TEXT` refers to."""
    if values.dtype != TEXT:
        return values.nbytes
    return values.size * _STR_OVERHEAD_BYTES + sum(map(len, values.ravel().tolist()))


def isin_text(values: Array, wanted: Array) -> Array:
    """As `np.isin`, which takes quadratic time on `TEXT`."""
    members = set(wanted.ravel().tolist())
    return np.fromiter(map(members.__contains__, values.ravel().tolist()), bool, values.size).reshape(values.shape)
