"""Every question about a dtype is answered here, so that a new type is added in one place."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1
EXACT_IN_FLOAT = 2**53
"""float64 holds every integer up to this."""
TEXT: DType = np.dtype(object)
"""Text of variable width: each item is a `str`. NumPy's own `StringDType` cannot keep bytes that are not UTF-8."""
_TYPICAL_TEXT_BYTES = 96
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
NARROW_FLOATS: dict[str, DType] = {
    name: np.dtype([(f"{name} bits", bits)])
    for name, bits in (("bfloat16", np.uint16), ("float8_e4m3fn", np.uint8), ("float8_e5m2", np.uint8))
}
"""The floats that NumPy lacks, each as a record of its bits. It moves those as they are, and cannot compute on them.

So they are not `is_numeric`: code that needs their values widens them to float32 first, and any other refuses them.
"""
_NARROW_NAMES = {dtype: name for name, dtype in NARROW_FLOATS.items()}
VALUE, VALID = "masked value", "is valid"
"""The fields of a `masked_dtype`."""


def kind_of(dtype: DType) -> str:
    """Return NumPy's letter for the kind of value, such as `f` for floats. Text of any width is `U`."""
    return "U" if dtype.kind == "O" else dtype.kind


def is_bool(dtype: DType) -> bool:
    return kind_of(dtype) == "b"


def is_signed(dtype: DType) -> bool:
    return kind_of(dtype) == "i"


def is_unsigned(dtype: DType) -> bool:
    return kind_of(dtype) == "u"


def is_integer(dtype: DType) -> bool:
    return kind_of(dtype) in "iu"


def is_float(dtype: DType) -> bool:
    return kind_of(dtype) == "f"


def is_narrow_float(dtype: DType) -> bool:
    return dtype in _NARROW_NAMES


def is_floating(dtype: DType) -> bool:
    """Return whether it holds floats, NumPy's own or narrow ones."""
    return is_float(dtype) or is_narrow_float(dtype)


def is_complex(dtype: DType) -> bool:
    return kind_of(dtype) == "c"


def is_exact(dtype: DType) -> bool:
    """Return whether it holds booleans or integers."""
    return kind_of(dtype) in "biu"


def is_inexact(dtype: DType) -> bool:
    """Return whether it holds floats or complex numbers, and so can hold NaN."""
    return kind_of(dtype) in "fc"


def is_integer_or_float(dtype: DType) -> bool:
    return kind_of(dtype) in "iuf"


def is_real(dtype: DType) -> bool:
    """Return whether it holds booleans, integers or floats."""
    return kind_of(dtype) in "biuf"


def is_numeric(dtype: DType) -> bool:
    return kind_of(dtype) in "biufc"


def is_convertible(dtype: DType) -> bool:
    """Return whether it holds numbers that `cast` takes and gives."""
    return is_numeric(value_dtype(dtype)) or is_narrow_float(dtype)


def field_names(dtype: DType) -> tuple[str, ...]:
    """Return the fields of records, and nothing for any other type."""
    return () if is_narrow_float(dtype) or is_masked(dtype) else dtype.names or ()


def masked_dtype(dtype: DType) -> DType:
    """Return the dtype of integers or booleans that may be missing: a record of the value and its validity.

    All zeros is a gap. Like a narrow float it is not `is_numeric`, so code that does not know of gaps refuses it.
    """
    return np.dtype([(VALUE, dtype), (VALID, bool)])


def is_masked(dtype: DType) -> bool:
    return dtype.names == (VALUE, VALID)


def value_dtype(dtype: DType) -> DType:
    """Return the dtype of the values that are not missing."""
    return dtype[VALUE] if is_masked(dtype) else dtype


def nullable_dtype(dtype: DType) -> DType:
    """Return the dtype that holds these values and gaps."""
    if is_exact(dtype):
        return masked_dtype(dtype)
    return TEXT if is_str_or_bytes(dtype) else dtype


def can_hold_gaps(dtype: DType) -> bool:
    return nullable_dtype(dtype) == dtype and not is_narrow_float(dtype)


def is_datetime(dtype: DType) -> bool:
    return kind_of(dtype) == "M"


def is_timedelta(dtype: DType) -> bool:
    return kind_of(dtype) == "m"


def is_temporal(dtype: DType) -> bool:
    """Return whether it holds dates or durations."""
    return kind_of(dtype) in "Mm"


def is_str(dtype: DType) -> bool:
    """Return whether it holds text, of fixed or variable width."""
    return kind_of(dtype) == "U"


def is_bytes(dtype: DType) -> bool:
    return kind_of(dtype) == "S"


def is_str_or_bytes(dtype: DType) -> bool:
    return kind_of(dtype) in "SU"


def is_lossless(source: DType, target: DType) -> bool:
    """Return whether `target` holds every value of `source`."""
    if is_narrow_float(source) or is_narrow_float(target):
        return source == target or (is_narrow_float(source) and is_lossless(FLOAT32, target))
    if is_masked(source) and is_exact(target):
        return False
    source, target = value_dtype(source), value_dtype(target)
    wide_integer_to_float = is_integer(source) and source.itemsize == 8 and is_inexact(target)
    return bool(np.can_cast(source, target)) and not wide_integer_to_float


def common_dtype(dtypes: Iterable[DType]) -> DType | None:
    """Return the dtype in which arrays of these are joined or compared, or None if they are of different kinds.

    It may not hold every value, as float64 does not every int64, so convert with `convert_dtype`, which checks.
    """
    distinct = list(dict.fromkeys(dtypes))
    if len(distinct) == 1:
        return distinct[0]
    plain = [FLOAT32 if is_narrow_float(dtype) else value_dtype(dtype) for dtype in distinct]
    kinds = set(map(kind_of, plain))
    if kinds <= set("SU"):
        return np.result_type(*plain) if kinds == {"S"} else TEXT
    if kinds == {"m"} and len({np.datetime_data(dtype)[0] in "YM" for dtype in plain}) > 1:
        return None  # a month has no fixed length
    if not (kinds <= set("biufc") or kinds in ({"M"}, {"m"})):
        return None
    common = np.result_type(*plain)
    if kinds <= set("biu") and is_float(common):
        return None  # int64 beside uint64
    return nullable_dtype(common) if any(map(is_masked, distinct)) else common


def item_bytes(dtype: DType) -> int:
    """Return the memory that one value takes. For `TEXT` it is an estimate."""
    return _TYPICAL_TEXT_BYTES if dtype == TEXT else dtype.itemsize


def float_dtype(dtype: DType) -> DType:
    """Return the dtype of fractional results: floats stay, and integers become float32 up to 32 bits, else float64."""
    if is_inexact(dtype):
        return dtype
    return np.dtype(np.float32 if value_dtype(dtype).itemsize <= 4 else np.float64)


def index_dtype(*bounds: int) -> DType:
    """Return int32 if it can count to every bound, and otherwise int64."""
    return np.dtype(np.int32 if max(bounds, default=0) <= INT32_MAX else np.int64)


def from_ml_dtype(dtype: DType) -> DType:
    """Return our dtype for one of ml_dtypes' narrow floats, and any other as it is."""
    return NARROW_FLOATS.get(dtype.name, dtype)


def to_native_order(dtype: DType) -> DType:
    return dtype if dtype.isnative and not dtype.names else dtype.newbyteorder("=")


def format_dtype(dtype: DType) -> str:
    if dtype == TEXT:
        return "str"
    dtype = value_dtype(dtype)
    return _NARROW_NAMES.get(dtype) or (str(dtype) if dtype.kind in "SUV" else dtype.name)
