"""The header of a safetensors file: its length, and JSON that says where each tensor lies."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorprep.engine.runtime.context import budget
from tensorprep.io.raw import is_possible_shape
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.storage.tracking import record_unread
from tensorprep.model.dtypes import NARROW_FLOATS, DType
from tensorprep.model.errors import FileError, UsageError, error_context
from tensorprep.model.spec import Shape
from tensorprep.model.wording import format_shape

DTYPES: dict[str, DType] = {
    "BOOL": np.dtype(bool),
    **{f"{kind.upper()}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "C64": np.dtype(np.complex64),
    "BF16": NARROW_FLOATS["bfloat16"],
    "F8_E4M3": NARROW_FLOATS["float8_e4m3fn"],
    "F8_E5M2": NARROW_FLOATS["float8_e5m2"],
}
METADATA = "__metadata__"
_LENGTH_BYTES = 8
_MAX_JSON_BYTES = 100_000_000
"""The limit of the format's own library."""
_MEMORY_PER_JSON_BYTE = 10


class Tensor(NamedTuple):
    dtype: str
    """As the header spells it."""
    shape: Shape
    nbytes: int
    offset: int = 0
    """In the file that it was read from."""


def read_header(file: InputFile) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and the metadata. The tensors fit their shapes and the file, and none overlaps another."""
    length = int.from_bytes(file.bytes_at(0, _LENGTH_BYTES), "little")
    entries = read_json(file, _LENGTH_BYTES, length)
    metadata = entries.pop(METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise FileError(f"its {METADATA} should map names to text.")
    tensors = {}
    for key, entry in entries.items():
        with error_context(f"'{key}'"):
            tensors[key] = _parse_tensor(entry, _LENGTH_BYTES + length)
    _check_offsets(file, tensors, _LENGTH_BYTES + length)
    return tensors, metadata


def read_json(file: InputFile, offset: int, length: int) -> dict[str, Any]:
    if length > _MAX_JSON_BYTES:
        raise FileError(f"its JSON has {length:,} bytes, and the limit is {_MAX_JSON_BYTES:,}.")
    text = file.bytes_at(offset, length)
    budget().require(_MEMORY_PER_JSON_BYTE * length, "its list of tensors")
    try:
        document = json.loads(text, object_pairs_hook=_refuse_repeated_names)
    except (ValueError, RecursionError) as error:
        raise FileError(f"its JSON is damaged: {error}.") from None
    if not isinstance(document, dict):
        raise FileError("its JSON is not an object.")
    return document


def _refuse_repeated_names(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"'{name}' is listed twice")
        found[name] = value
    return found


def _parse_tensor(entry: Any, data_start: int) -> Tensor:
    match entry:
        case {"dtype": str(name), "shape": list(sizes), "data_offsets": [int(start), int(stop)]} if 0 <= start <= stop:
            tensor = Tensor(name, tuple(sizes), stop - start, data_start + start)
        case _:
            raise FileError("its entry should give a dtype, a shape, and two ascending data_offsets.")
    if not is_possible_shape(tensor.shape, DTYPES.get(name, DTYPES["U8"])):
        raise FileError(f"no array can have the shape {sizes}, so the file is damaged.")
    if name in DTYPES and tensor.nbytes != (needed := math.prod(sizes) * DTYPES[name].itemsize):
        raise FileError(f"{format_shape(tensor.shape)} {name} values take {needed:,} bytes, not {tensor.nbytes:,}.")
    return tensor


def _check_offsets(file: InputFile, tensors: Mapping[str, Tensor], data_start: int) -> None:
    end, previous = data_start, ""
    for key, tensor in sorted(tensors.items(), key=lambda item: (item[1].offset, item[1].nbytes)):
        if tensor.offset < end:
            raise FileError(f"'{key}' overlaps '{previous}', so the file is damaged.")
        end, previous = tensor.offset + tensor.nbytes, key
    if end > file.size:
        raise FileError(f"the file is cut short: it has {file.size:,} bytes, and '{previous}' reaches to {end:,}.")
    if surplus := file.size - data_start - sum(tensor.nbytes for tensor in tensors.values()):
        record_unread(file, f"{surplus:,} bytes that belong to no tensor")


def storage_order(tensors: Mapping[str, Tensor]) -> list[str]:
    """Return the keys with the widest types first, so that every tensor is aligned without padding."""
    return sorted(tensors, key=lambda key: -DTYPES.get(tensors[key].dtype, DTYPES["U8"]).itemsize)


def encode_header(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> bytes:
    """Return the header of a file whose tensors follow in their `storage_order`."""
    offsets, end = {}, 0
    for key in storage_order(tensors):
        offsets[key] = [end, end := end + tensors[key].nbytes]
    entries = {
        key: {"dtype": tensor.dtype, "shape": list(map(int, tensor.shape)), "data_offsets": offsets[key]}
        for key, tensor in tensors.items()
    }
    text = json.dumps({METADATA: metadata, **entries} if metadata else entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    if len(text) > _MAX_JSON_BYTES:
        raise UsageError(f"the header would have {len(text):,} bytes, and the limit is {_MAX_JSON_BYTES:,}.")
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text
