"""Changing the dtype of a stream, or refusing to with a count of the damage."""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import as_bytes, beside, has_tiny_floats, to_host
from tensorprep.backend.casting import always_exact, convert, damaged
from tensorprep.backend.coordinates import first_true
from tensorprep.engine.entries import Merger, canonical
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import Mapped, host_blocks
from tensorprep.engine.streams import numbered
from tensorprep.model.errors import DataError
from tensorprep.model.source import Block, Positions, Source
from tensorprep.model.spec import DType, Spec
from tensorprep.model.tensors import Array
from tensorprep.model.wording import counted

ALLOW_LOSS = "Choose a wider type, or allow it with --lossy."


def cast(source: Source, dtype: DType, *, lossy: bool = False, remedy: str = ALLOW_LOSS) -> Source:
    if dtype == source.spec.dtype:
        return source
    if _repeats_matter(source.spec, dtype) and not _can_keep_entries(source, dtype):
        source = canonical(source)
    return _cast_entries(source, dtype, lossy, remedy)


def _cast_entries(source: Source, dtype: DType, lossy: bool = False, remedy: str = ALLOW_LOSS) -> Source:
    def change(block: Block, _: Positions) -> Block:
        block = block if runtime().device.holds(dtype) else block.map_arrays(to_host)
        given = _where_exact(block.data)
        values = convert(given, dtype)
        wrong = None if lossy else damaged(given, values)
        if wrong is not None and bool(wrong.any()):
            _refuse(source, dtype, remedy)
        return block.with_data(beside(values, block.data))

    return Mapped(source, source.spec.but(dtype=dtype), change)


def _repeats_matter(spec: Spec, dtype: DType) -> bool:
    """Whether repeated entries could add up to another value once cast, as 200 and 100 do in uint8."""
    # Sums easily overflow integers and float16. Widening is the way out, so it must come before the sum.
    overflows = spec.dtype.kind in "iu" or spec.dtype == np.float16
    widens = overflows and always_exact(spec.dtype, dtype)
    return spec.layout in ("coo", "csr", "csc") and not spec.canonical and not widens


def _can_keep_entries(source: Source, dtype: DType) -> bool:
    """Whether COO entries can keep their order and their repeats, and still add up to the cast of their sum."""
    if source.spec.layout != "coo":
        return False
    if not _has_repeats(source):
        return True
    if dtype.kind not in "fc" or source.spec.dtype.kind == "b":
        return False
    try:
        summed_first = _cast_entries(canonical(source, Merger(announce=False)), dtype)
        cast_first = canonical(_cast_entries(source, dtype), Merger(announce=False))
        return _digest_values(summed_first) == _digest_values(cast_first)
    except DataError:
        return False


def _digest_values(source: Source) -> bytes:
    import hashlib

    digest = hashlib.sha256()
    for block in host_blocks(source):
        digest.update(as_bytes(block.data).data)
    return digest.digest()


def _has_repeats(source: Source) -> bool:
    merger = Merger("first", announce=False)
    distinct, stored = (sum(len(block.data) for block in each.blocks()) for each in (canonical(source, merger), source))
    return distinct < stored


def _where_exact(values: Array) -> Array:
    return to_host(values) if has_tiny_floats(values) else values


def _refuse(source: Source, dtype: DType, remedy: str) -> NoReturn:
    """A pass of its own, so that the count and the first position do not depend on blocks or threads."""
    count, example = 0, ""
    for start, block in numbered(host_blocks(source)):
        wrong = damaged(block.data, convert(block.data, dtype))
        assert wrong is not None
        if not count and first_true(wrong) is not None:
            value = block.data.flat[first_true(wrong)]
            example = f"{value} at {_first_position(block.with_data(wrong), start, source)}"
        count += int(wrong.sum())
    raise DataError(f"{counted(count, 'value')} would change in {dtype}; the first is {example}. {remedy}")


def _first_position(mask: Block, start: int, source: Source) -> tuple[int, ...]:
    if not source.shape:
        return ()
    entries = blocks.entries(mask, start, source.shape)
    return tuple(int(coord[np.argmax(entries.data)]) for coord in entries.coords)
