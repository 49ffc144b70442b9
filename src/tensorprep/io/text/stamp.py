"""The comment in which our own files keep what their format has no place for: `tensorprep dtype=int8 shape=3,4`."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from tensorprep.backend.casting import convert, damaged
from tensorprep.io.text.stream import bad_line
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.spec import INT64_MAX, MAX_RANK, DType, Shape, Spec
from tensorprep.model.tensors import Array
from tensorprep.model.wording import dtype_text

_DTYPES = {np.dtype(code).name: np.dtype(code) for code in "?bBhHiIqQefdFD"}
_WIDEST = {"b": np.int64, "i": np.int64, "u": np.uint64, "f": np.float64, "c": np.complex128}


class Stamp(NamedTuple):
    dtype: DType
    shape: Shape | None = None

    def __str__(self) -> str:
        return f"tensorprep dtype={self.dtype.name}" + (
            f" shape={','.join(map(str, self.shape))}" if self.shape else ""
        )


def read_stamp(number: int, comment: str) -> Stamp | None:
    match = re.fullmatch(r"\s*[#%] tensorprep dtype=(\w+)(?: shape=([0-9]{1,19}(?:,[0-9]{1,19})*))?\s*", comment)
    if not match:
        return None
    shape = tuple(map(int, match[2].split(","))) if match[2] else ()
    if match[1] not in _DTYPES or len(shape) > MAX_RANK or max(shape, default=0) > INT64_MAX:
        raise bad_line(number, comment, "names an impossible dtype or shape. Correct it, or remove it.")
    return Stamp(_DTYPES[match[1]], shape or None)


def require_writable(spec: Spec, ending: str, kinds: str) -> None:
    if spec.dtype.kind not in kinds or spec.dtype.name not in _DTYPES:
        raise UsageError(f"a {ending} file cannot hold {dtype_text(spec.dtype)}. Write .npz or .h5 instead.")


def widest(dtype: DType) -> DType:
    """The type in which values are printed and parsed, so that any reader gets them exactly."""
    return np.dtype(_WIDEST[dtype.kind])


def narrowed(values: Array, stamp: Stamp | None) -> Array:
    if stamp is None or values.dtype == stamp.dtype:
        return values
    if values.dtype.kind == "c" and stamp.dtype.kind != "c":
        raise FileError(f"the values are complex, but a comment says '{stamp}'. Correct it, or remove it.")
    result = convert(values, stamp.dtype)
    lost = damaged(values, result)
    if lost is not None and lost.any():
        raise FileError(f"the value {values[lost][0]} does not fit the comment '{stamp}'. Correct it, or remove it.")
    return result
