"""The C++ versions of single primitives, where they were built. Each releases the interpreter lock.

The kernels take bytes and a width, so that they serve every dtype and read unaligned maps in place.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorprep.backend.arrays import on_host, view_as_bytes
from tensorprep.backend.buckets import Buckets, SortedEntries, record_key_dtype
from tensorprep.model.dtypes import TEXT, DType, format_dtype, index_dtype
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Compressed

if TYPE_CHECKING:
    from tensorprep.backend.utf8 import Utf8

_HUGE_PAGE = 2 << 20


def _import_kernels() -> Any:
    best = None
    with suppress(ImportError):
        if not os.environ.get("TENSORPREP_NO_NATIVE"):
            best = import_module("tensorprep.backend._native")
            best = import_module("tensorprep.backend._native_avx2") if best.has_avx2() else best
    return best


kernels = _import_kernels()


def supports(*arrays: Array) -> bool:
    """Return whether the kernels can move these arrays' items as plain bytes."""
    return kernels is not None and all(on_host(array) and _is_plain(array.dtype) for array in arrays)


def supports_indices(*arrays: Array) -> bool:
    """Return whether the kernels can compute with these arrays, which they take for int32 or int64 by their width."""
    return supports(*arrays) and all(array.dtype in (np.int32, np.int64) for array in arrays)


def _is_plain(dtype: DType) -> bool:
    return dtype.itemsize in (1, 2, 4, 8, 16) and dtype.isnative and not dtype.hasobject


def partition(major: Array, minor: Array, minor_bits: int, values: Array, low: int, shift: int, count: int) -> Buckets:
    """Each key is `major << minor_bits | minor`, which are of one dtype."""
    key_width = record_key_dtype(shift).itemsize
    width = key_width + values.itemsize
    pairs = empty_in_huge_pages(len(values) * width, np.dtype(np.uint8))
    offsets = np.empty(count + 1, np.int64)
    keys = view_as_bytes(major), view_as_bytes(minor), major.itemsize, minor_bits
    kernels.partition(*keys, view_as_bytes(values), values.itemsize, low, shift, pairs, key_width, offsets)
    return Buckets(([pairs.reshape(-1, width)],), offsets[:, None], values.dtype, low, shift)


def stable_order(keys: Array) -> Array:
    order = np.empty(len(keys), np.int64)
    kernels.stable_order(np.require(keys, np.int64, ["C", "A"]), order)
    return order


def sort_entries(buckets: Buckets, sorted_bits: int, minor_bits: int, dtype: DType, distinct: bool) -> SortedEntries:
    count = int(buckets.run_sizes.sum())
    dtype = np.promote_types(dtype, index_dtype(count))  # `major` also takes the places of duplicates
    major, minor, values = np.empty(count, dtype), np.empty(count, dtype), np.empty(count, buckets.dtype)
    given = buckets.columns[0], buckets.offsets, record_key_dtype(buckets.shift).itemsize, values.itemsize
    layout = buckets.low, buckets.shift, sorted_bits, minor_bits, dtype.itemsize
    kept = kernels.sort_entries(*given, *layout, distinct, *map(view_as_bytes, (major, minor, values)))
    places, duplicates = major[kept:][::-1].astype(np.int64), values[kept:][::-1].copy()
    return SortedEntries((major[:kept], minor[:kept]), values[:kept], places, duplicates)


def reshape(coords: Sequence[Array], old: Shape, new: Shape) -> tuple[Array, ...]:
    moved = np.empty((len(new), len(coords[0])), index_dtype(*new))
    axes = [(view_as_bytes(coord), coord.itemsize, size) for coord, size in zip(coords, old, strict=True)]
    kernels.reshape(axes, new, moved.itemsize, moved.shape[1], view_as_bytes(moved))
    return tuple(moved)


def unsigned_max(ids: Array) -> int:
    return kernels.unsigned_max(view_as_bytes(ids), ids.itemsize)


def indptr_from_sorted(ids: Array, start: int, stop: int) -> Array:
    indptr = np.empty(stop - start + 1, np.int64)
    kernels.compress(view_as_bytes(ids), ids.itemsize, start, indptr)
    return indptr


def locate_segments(offsets: Array, chosen: Array) -> tuple[Array, Array]:
    starts, joined = np.empty(len(chosen), np.int64), np.empty(len(chosen) + 1, np.int64)
    kernels.locate_segments(view_as_bytes(offsets), view_as_bytes(chosen), chosen.itemsize, starts, joined)
    return starts, joined


def gather_segments(values: Array, starts: Array, offsets: Array) -> Array:
    gathered, starts = np.empty(int(offsets[-1]), values.dtype), np.require(starts, np.int64, ["C", "A"])
    kernels.gather_segments(view_as_bytes(values), values.itemsize, starts, offsets, view_as_bytes(gathered))
    return gathered


def repeat_segments(values: Array, offsets: Array) -> Array:
    repeated = np.empty(int(offsets[-1]), values.dtype)
    offsets = np.require(offsets, np.int64, ["C", "A"])
    kernels.repeat_segments(view_as_bytes(values), values.itemsize, offsets, view_as_bytes(repeated))
    return repeated


def fit_best(lengths: Array, size: int) -> Array:
    rows = np.empty(len(lengths), np.int64)
    kernels.fit_best(np.require(lengths, np.int64, ["C", "A"]), size, rows)
    return rows


def gather(values: Array, indices: Array, axis: int = 0) -> Array:
    outer, size, inner = values.shape[:axis], values.shape[axis], values.shape[axis + 1 :]
    gathered = np.empty((*outer, *indices.shape, *inner), values.dtype)
    tables = view_as_bytes(values), math.prod(outer), size, math.prod(inner) * values.itemsize
    kernels.gather(*tables, view_as_bytes(indices), indices.itemsize, view_as_bytes(gathered))
    return gathered


def list_bits(bits: Array, start: int, stop: int) -> Array:
    """Return the set bits from `start` to `stop`, counted from `start`. The bytes make whole words."""
    words = bits.view(np.uint64)[start // 64 : -(-stop // 64)]
    listed = np.empty(int(np.bitwise_count(words).sum()) + 8, np.int64)
    return listed[: kernels.list_bits(bits, start, stop, listed)]


def find_repeats(values: Array) -> tuple[Array, Array] | None:
    """Return a short list of the values, and the place of each in it, or None if too few repeat."""
    listed, places = np.empty(values.size // 4, values.dtype), np.empty(values.shape, np.int32)
    length = kernels.find_repeats(view_as_bytes(values), values.itemsize, view_as_bytes(listed), places.reshape(-1))
    return (listed[:length], places) if length else None


def encode_runs(codes: Array, bits: int) -> Array:
    """Return int32 codes of so many bits in Parquet's hybrid of runs and packed bits."""
    encoded = np.empty(kernels.encoded_runs_bound(len(codes), bits), np.uint8)
    return encoded[: kernels.encode_runs(codes, bits, encoded)]


def decode_runs(encoded: Array, bits: int, count: int) -> Array:
    """Return what `encode_runs` was given, or raise a ValueError."""
    codes = np.empty(count, np.int32)
    kernels.decode_runs(encoded, bits, codes)
    return codes


def choose(mask: Array, chosen: Array, other: Array) -> Array:
    results = np.empty(mask.shape, chosen.dtype)
    kernels.choose(*map(view_as_bytes, (mask, chosen, other)), results.itemsize, view_as_bytes(results))
    return results


TERMS = ("value", "magnitude", "square", "nonzero", "deviation", "squared deviation")
FLOATS = (np.float32, np.float64)
"""The dtypes in which the kernels can give computed values."""
_NO_DOUBLES, _NO_GROUPS = np.zeros(0), np.zeros(0, np.int32)
"""A kernel takes an empty array for an argument that is left out."""


def supports_numbers(values: Array) -> bool:
    """Return whether the kernels can compute with these values, in double precision."""
    return supports(values) and values.dtype.char in "?bBhHiIlqefd"


def _to_kernel_numbers(values: Array) -> tuple[Array, str]:
    """Return the bytes of the values and NumPy's code for their type, widened to one for which kernels are built."""
    code = {"?": "B", "b": "i", "h": "i", "I": "l", "q": "l", "e": "f"}.get(values.dtype.char, values.dtype.char)
    return view_as_bytes(values.astype(code, copy=False)), code


def _term_arguments(term: str, centers: Array | None) -> tuple[int, Array]:
    return TERMS.index(term), _NO_DOUBLES if centers is None else centers.ravel()


def segment_sums(values: Array, offsets: Array, term: str, centers: Array | None) -> Array:
    sums = np.empty(len(offsets) - 1, np.float64)
    kernels.segment_sums(*_to_kernel_numbers(values), offsets.astype(np.int64), *_term_arguments(term, centers), sums)
    return sums


def add_rows(totals: Array, rows: Array, groups: Array | None, term: str, centers: Array | None) -> None:
    codes = _NO_GROUPS if groups is None else groups
    kernels.add_rows(*_to_kernel_numbers(rows), rows.shape[1], codes, *_term_arguments(term, centers), totals)


def add_compressed(totals: Array, block: Compressed, groups: Array | None, term: str, centers: Array | None) -> None:
    structure = view_as_bytes(block.indices), block.indices.itemsize, block.indptr.astype(np.int64, copy=False)
    width, codes = block.shape[1 - block.major], _NO_GROUPS if groups is None else groups
    kernels.add_compressed(
        *_to_kernel_numbers(block.data), *structure, width, codes, *_term_arguments(term, centers), totals
    )


def shift_and_divide(values: Array, shifts: Array | None, divisors: Array, dtype: DType) -> Array:
    shape = (1,) * (values.ndim - divisors.ndim) + divisors.shape
    # The divisors repeat along the axes before `first`, and each serves a run of values along those from `stop` on.
    varying = [axis for axis, size in enumerate(shape) if size > 1]
    first, stop = (varying[0], varying[-1] + 1) if varying else (0, 0)

    def one_period(operand: Array) -> Array:
        period = np.broadcast_to(operand.reshape(shape[first:stop]), values.shape[first:stop]).ravel()
        repeats = 256 // len(period)  # a short period would keep the loop from vectorising
        return np.tile(period, repeats) if repeats else period

    periods = _NO_DOUBLES if shifts is None else one_period(shifts), one_period(divisors)
    results, run = np.empty(values.shape, dtype), math.prod(values.shape[stop:])
    kernels.shift_and_divide(*_to_kernel_numbers(values), *periods, run, results.reshape(-1))
    return results


MERGE_POLICIES = ("sum", "max", "last")
MERGED_TYPES = {"?": "B", "B": "B", "H": "H", "i": "i", "l": "l", "q": "l", "f": "f", "d": "d"}
"""NumPy's codes of the types whose rows can be merged, and of the kernel for each."""


def supports_compressed(block: Compressed) -> bool:
    return supports(block.data) and supports_indices(block.indices)


def _to_kernel_block(block: Compressed, values: Array | None = None) -> tuple[Array, int, Array, int, Array]:
    values, indices = block.data if values is None else values, block.indices
    indptr = np.require(block.indptr, np.int64, ["C", "A"])
    return view_as_bytes(values), values.itemsize, view_as_bytes(indices), indices.itemsize, indptr


def indices_ascend(block: Compressed) -> bool:
    return kernels.indices_ascend(_to_kernel_block(block))


def select_columns(block: Compressed, columns: Array | range) -> tuple[Array, Array, Array]:
    values, indices = np.empty(len(block.data), block.data.dtype), np.empty(len(block.data), np.int32)
    indptr = np.empty(len(block.indptr), np.int64)
    results = view_as_bytes(values), view_as_bytes(indices), indptr
    if isinstance(columns, range):
        kernels.slice_columns(_to_kernel_block(block), columns.start, columns.step, len(columns), *results)
    else:
        kernels.look_up_columns(_to_kernel_block(block), columns, *results)
    return _shrink(values, indptr[-1]), _shrink(indices, indptr[-1]), indptr


def filter_entries(block: Compressed, mask: Array) -> Compressed:
    values, indices = np.empty(len(mask), block.data.dtype), np.empty(len(mask), block.indices.dtype)
    indptr = np.empty(len(block.indptr), np.int64)
    kernels.filter_entries(_to_kernel_block(block), *map(view_as_bytes, (mask, values, indices)), indptr)
    return block.with_lines(_shrink(values, indptr[-1]), _shrink(indices, indptr[-1]), indptr)


def scale_entries(block: Compressed, of_rows: Array, of_columns: Array | None, dtype: DType) -> Array:
    results, (numbers, code) = np.empty(len(block.data), dtype), _to_kernel_numbers(block.data)
    factors = np.ascontiguousarray(of_rows), _NO_DOUBLES if of_columns is None else of_columns
    kernels.scale_entries(_to_kernel_block(block, numbers.view(code)), code, *factors, block.major == 1, results)
    return results


def merge_rows(left: Compressed, right: Compressed, policy: str) -> Compressed | None:
    """Return None if a sum does not fit the dtype."""
    count, indptr = len(left.data) + len(right.data), np.empty(len(left.indptr), np.int64)
    values, indices = np.empty(count, left.data.dtype), np.empty(count, left.indices.dtype)
    given = _to_kernel_block(left), _to_kernel_block(right), MERGED_TYPES[values.dtype.char]
    if not kernels.merge_rows(*given, MERGE_POLICIES.index(policy), *map(view_as_bytes, (values, indices)), indptr):
        return None
    return left.with_lines(_shrink(values, indptr[-1]), _shrink(indices, indptr[-1]), indptr)


def _shrink(buffer: Array, count: int) -> Array:
    """Return the used part of a buffer that nothing else refers to. A view would keep all of it, beyond the budget."""
    buffer.resize(count, refcheck=False)
    return buffer


def multiply(left: Compressed, right: Array) -> Array:
    product = np.empty((left.shape[0], right.shape[1]), right.dtype)
    structure = view_as_bytes(left.indices), left.indices.itemsize, left.indptr.astype(np.int64, copy=False)
    kernels.multiply_compressed(view_as_bytes(left.data), *structure, right, product)
    return product


def add_gram(gram: Array, rows: Compressed, first: int, step: int) -> None:
    parts = zip((rows.data, rows.indices, rows.indptr), (np.float64, np.int32, np.int64), strict=True)
    kernels.add_gram(*(np.require(part, dtype, ["C", "A"]) for part, dtype in parts), first, step, gram)


def find_at_most(scores: Array, limits: Array, buffer: Array) -> tuple[Array, Array]:
    offsets = np.empty(len(scores) + 1, np.int64)
    kernels.find_at_most(scores, limits, buffer[: scores.size], offsets)
    return buffer[: offsets[-1]], offsets


def transpose(matrices: Array) -> Array:
    """Return a stack of matrices with each transposed."""
    count, rows, columns = matrices.shape
    flipped = np.empty((count, columns, rows), matrices.dtype)
    kernels.transpose(view_as_bytes(matrices), matrices.itemsize, rows, columns, view_as_bytes(flipped))
    return flipped


def parse_plain_numbers(data: Array, offsets: Array, dtype: DType) -> Array | None:
    """Return UTF-8 items as int64 or float64 if all are spelt like -12 or 0.5, without leading zeros, or else None."""
    if kernels is None or offsets.dtype != np.int32 or dtype not in (np.int64, np.float64):
        return None
    values = np.empty(len(offsets) - 1, dtype)
    parse = kernels.parse_plain_integers if dtype == np.int64 else kernels.parse_plain_floats
    return values if parse(data, offsets, values) else None


def parse_plain_rows(
    text: bytes | bytearray, rows: int, separator: bytes, width: int, dtypes: Mapping[int, DType], gaps: Iterable[str]
) -> list[tuple[Array | Utf8, Array]] | None:
    """Return the int64, float64 or `TEXT` columns at these positions, each with its mask of empty cells and `gaps`.

    `text` is `rows` lines of valid UTF-8, without quoted cells or comments. None is for a line that has not `width`
    cells, a number that is not plainly spelt, and text that has a blank at either end or begins with an apostrophe.
    """
    from tensorprep.backend.utf8 import Utf8  # it imports this module

    if kernels is None or not text.endswith(b"\n"):
        return None
    wanted = []
    for position, dtype in dtypes.items():
        code, values = ("S", np.empty(rows + 1, np.int32)) if dtype == TEXT else (dtype.char, np.empty(rows, dtype))
        wanted.append((position, code, values.view(np.uint8), np.empty(rows, np.uint8)))
    texts = kernels.parse_plain_columns(np.frombuffer(text, np.uint8), rows, ord(separator), width, list(gaps), wanted)
    if texts is None:
        return None
    data = iter(texts)
    return [
        (Utf8(values.view(np.int32), next(data)) if code == "S" else values.view(code), missing.view(bool))
        for _, code, values, missing in wanted
    ]


def parse_entry_lines(text: bytes, shape: Shape, base: int, dtype: DType | None) -> tuple[Array, Array] | None:
    """Return the coordinates and values of lines of indices and one int64, one float64 or no value.

    Indices count from `base`, and the result's from 0. None is for any line that is unusual or outside the shape.
    """
    if kernels is None or not text.endswith(b"\n") or (dtype is not None and dtype not in (np.int64, np.float64)):
        return None
    data = np.frombuffer(text, np.uint8)
    count = np.count_nonzero(data == ord("\n"))
    coords = np.empty((len(shape), count), index_dtype(*shape))
    values, code = (np.empty(0), "0") if dtype is None else (np.empty(count, dtype), dtype.char)
    results = view_as_bytes(coords), coords.itemsize, view_as_bytes(values), code
    return (coords, values) if kernels.parse_entry_lines(data, count, shape, base, *results) else None


def try_cast_floats(values: Array, dtype: DType) -> Array | None:
    """Return `values.astype(dtype)`, or None if no kernel is quicker than that."""
    is_narrow = 2 in (values.itemsize, dtype.itemsize) and dtype.isnative and supports(values)
    kernel = getattr(kernels, f"{format_dtype(values.dtype)}_to_{format_dtype(dtype)}", None) if is_narrow else None
    if kernel is None:
        return None
    results = np.empty(values.shape, dtype)
    kernel(view_as_bytes(values), view_as_bytes(results))
    return results


def all_finite(floats: Array) -> bool:
    return kernels.all_finite(view_as_bytes(floats), floats.itemsize)


def empty_in_huge_pages(count: int, dtype: DType) -> Array:
    """Return memory that starts at a huge page, which spares page faults, and TLB misses where access is random."""
    nbytes = count * dtype.itemsize
    if nbytes < 2 * _HUGE_PAGE:
        return np.empty(count, dtype)
    memory = np.empty(nbytes + _HUGE_PAGE, np.uint8)
    start = -memory.ctypes.data % _HUGE_PAGE
    return memory[start : start + nbytes].view(dtype)
