"""`.bin` files of bare little-endian numbers, as language models keep their tokens. The address gives the dtype."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from tensorprep.engine.runtime.context import detail, note
from tensorprep.io.missing import spell_out_missing
from tensorprep.io.raw import ContiguousArray, encode_raw
from tensorprep.io.registry import GROUND_TRUTH_KEYS, Output, find_megatron_index, is_ground_truth
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.storage.output_file import OutputFile
from tensorprep.io.writing import note_dropped
from tensorprep.model.bundle import UNNAMED, Bundle, Encoding
from tensorprep.model.dtypes import NARROW_FLOATS, TEXT, DType, format_dtype, value_dtype
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.lazy import lazy
from tensorprep.model.variable import Opaque

_DTYPES = {dtype.name: dtype for dtype in map(np.dtype, "BHIQbhiqefd")} | NARROW_FLOATS


def is_token_address(file: InputFile, key: str | None) -> bool:
    return file.name.lower().endswith(".bin") and key in _DTYPES


def read_tokens(file: InputFile) -> Bundle:
    reason = f"the file does not say what type its numbers have. Add that to the address, as in {file.name}:uint16"
    views = typed_views(file)
    if is_ground_truth(file):
        reason += f". If it is the ground truth that its size suggests, read {file.name}:neighbors or :distances"
        views |= {key: partial(lazy("io.vectors:read_ground_truth")(file).at, key) for key in GROUND_TRUTH_KEYS}
    return Bundle({UNNAMED: Opaque(reason, damaged=True)}, views=views)


def read_typed_tokens(file: InputFile, key: str) -> Bundle | None:
    """With a dtype in the address, the numbers are read as they lie, whatever index is beside them."""
    return read_tokens(file) if is_token_address(file, key) else None


def typed_views(file: InputFile) -> dict[str, Callable[[], Bundle]]:
    return {name: partial(_read_as, file, dtype) for name, dtype in _DTYPES.items()}


def _read_as(file: InputFile, dtype: DType) -> Bundle:
    count, rest = divmod(file.size, dtype.itemsize)
    if rest:
        raise FileError(f"its {file.size:,} bytes are not a whole number of {format_dtype(dtype)} values.")
    return Bundle({UNNAMED: ContiguousArray(file, 0, (count,), dtype.newbyteorder("<"))}, encoding=Encoding("bin"))


def check_tokens(bundle: Bundle) -> None:
    ((key, source),) = bundle.arrays.items()
    if source.spec.ragged:
        raise UsageError("a .bin file alone cannot say where lists end.", hint="Write .idx, or use pack.")
    if not source.spec.dense or value_dtype(source.spec.dtype) not in _DTYPES.values():
        raise UsageError(f"a .bin file holds dense integers or floats, not {source.spec}.", hint="Write .npz.")
    if bundle[key].inferred_dtype:
        raise UsageError(
            f"a .bin file does not record its dtype, and JSON gave none for '{key}'.",
            hint="Cast it first to the one that its reader expects, as in cast --dtype uint16.",
        )


def write_tokens(bundle: Bundle, output: Output) -> None:
    if output.compress != "none":
        raise UsageError("a .bin file cannot be compressed.", hint="Write .npz.")
    if indexes := find_megatron_index(output.name):
        raise UsageError(f"{indexes[0]} would no longer describe it.", hint="Write that index, or name another file.")
    note_dropped(bundle)
    bundle = spell_out_missing(bundle)
    (source,) = bundle.arrays.values()
    if source.spec.dtype == TEXT:
        raise UsageError(
            "a .bin file has only NaN for a missing value, and floats would round these integers.",
            hint="Write .npz, or drop or fill the gaps first.",
        )
    is_expected = output.same_format or source.spec.dtype == np.uint16
    tell = detail if is_expected else note
    tell(f"a .bin file has no header, so it is read back as one axis, with FILE:{format_dtype(source.spec.dtype)}.")
    with OutputFile(output.path) as file:
        for data in encode_raw(source, source.spec.dtype.newbyteorder("<")):
            file.write(data)
