"""Each primitive, in C++ and in NumPy, against a direct NumPy statement of what it means."""

import math
import re

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tensorprep.backend import (
    blocks,
    casting,
    compressed,
    coordinates,
    masks,
    native,
    products,
    repeats,
    segments,
    sorting,
    totals,
)
from tensorprep.backend.buckets import Buckets, Pairs, join_runs
from tensorprep.backend.ids import IdBitmap, IdTable, to_ids
from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.executors import merge
from tensorprep.engine.executors.entries import KEEP
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.sources.basic import InMemory
from tensorprep.model.tensors import Compressed, Dense

DTYPES = st.sampled_from(["bool", "float16", "float32", "int64", "complex128", "clongdouble"])
RNGS = st.integers(0, 2**32).map(np.random.default_rng)
needs_native = pytest.mark.skipif(native.kernels is None, reason="built without a compiler")


@pytest.fixture(autouse=True, params=[pytest.param("native", marks=needs_native), "numpy"])
def primitives(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr(native, "kernels", None)


def unaligned(values):
    """As a member of a mapped npz is."""
    return np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1)


def keys_of(rng, count, bits, pattern):
    keys = rng.integers(0, 1 << bits, count)
    return {"random": keys, "skewed": keys >> rng.integers(0, bits + 1, count), "sorted": np.sort(keys)}[pattern]


@given(
    RNGS,
    st.sampled_from([0, 1, 40, 49, 3000, 33_000, 270_000]),
    st.integers(0, 62),
    st.sampled_from(["random", "skewed", "sorted"]),
    DTYPES,
)
def test_sort_is_stable(rng, count, bits, pattern, dtype):
    keys, values = keys_of(rng, count, bits, pattern), rng.integers(0, 2000, count).astype(dtype)
    order = np.argsort(keys, kind="stable")
    assert_array_equal(sorting.stable_order(keys), order)
    pairs = sorting.one_bucket(Pairs([keys >> 31, keys & 2**31 - 1], [31, 31], unaligned(values)))
    for distinct in (False, True):
        entries = sorting.sort_entries(pairs, [31, 31], np.dtype(np.int64), distinct=distinct)
        stays = np.diff(keys[order], prepend=-1) > (0 if distinct else -1)
        assert_array_equal(entries.coords[0] << 31 | entries.coords[1], keys[order][stays])
        assert_array_equal(entries.values, values[order][stays], strict=True)
        assert_array_equal(entries.duplicate_values, values[order][~stays], strict=True)
        assert_array_equal(entries.duplicate_places, (np.cumsum(stays) - 1)[~stays])


@given(RNGS, st.sampled_from([5000, 300_000]), st.integers(0, 12), st.integers(3, 45))
def test_buckets_of_several_blocks_sort_together(rng, count, sorted_bits, bits):
    keys = rng.integers(0, 1 << bits, count) << sorted_bits | np.sort(rng.integers(0, 1 << sorted_bits, count))
    stretches = np.split(np.arange(count), [0, 100, 3000])
    pieces = [sorting.partition(Pairs([keys[at]], [62], at), 0, bits + sorted_bits - 3, 8) for at in stretches]
    how = {"bits": [bits, sorted_bits], "dtype": np.dtype(np.int64), "distinct": False, "sorted_bits": sorted_bits}
    halves = [sorting.sort_entries(join_runs(pieces).slice(*span), **how) for span in ((0, 3), (3, 8))]
    assert_array_equal(np.concatenate([half.values for half in halves]), np.argsort(keys, kind="stable"))
    assert_array_equal(np.concatenate([half.coords[0] for half in halves]), np.sort(keys) >> sorted_bits)


@pytest.mark.parametrize(("bits", "sorted_bits"), [(4, 0), (10, 12), (11, 12), (3, 40), (31, 0)])
@pytest.mark.parametrize("count", [5000, 100_000])
def test_a_bucket_whose_first_run_has_few_of_its_bits(count, bits, sorted_bits):
    rng = np.random.default_rng(0)
    leading = np.concatenate([rng.integers(0, 2, 500), rng.integers(0, 1 << bits, count - 500)])
    keys = leading << sorted_bits | np.sort(rng.integers(0, 1 << sorted_bits, count))
    runs = [Pairs([keys[at]], [bits + sorted_bits], at) for at in np.split(np.arange(count), [500, 503, 2000])]
    bucket = join_runs([sorting.one_bucket(run) for run in runs])
    entries = sorting.sort_entries(
        bucket, [bits, sorted_bits], np.dtype(np.int64), distinct=True, sorted_bits=sorted_bits
    )
    distinct, firsts = np.unique(keys, return_index=True)
    assert_array_equal(entries.coords[0] << sorted_bits | entries.coords[1], distinct)
    assert_array_equal(entries.values, firsts)
    assert_array_equal(distinct[entries.duplicate_places], keys[entries.duplicate_values])


@given(RNGS, st.sampled_from(["int32", "int64"]), st.integers(0, 31), st.integers(0, 31))
def test_keys_order_as_coordinates_and_unpack_to_them(rng, dtype, row_bits, column_bits):
    coords = [rng.integers(0, 1 << bits, 200).astype(dtype) for bits in (row_bits, column_bits)]
    keys = sorting.pack([unaligned(coord) for coord in coords], [row_bits, column_bits])
    assert_array_equal(sorting.stable_order(keys), np.lexsort(coords[::-1]))
    assert_array_equal(sorting.unpack(keys, [row_bits, column_bits], np.dtype(dtype)), coords)


@given(RNGS, st.lists(st.sampled_from([1, 2, 3, 7, 55_103]), min_size=1, max_size=4))
def test_reshaped_keeps_flat_positions(rng, sizes):
    old, new, cells = tuple(sizes), (*sizes[:0:-1], 1, sizes[0]), math.prod(sizes)
    flat = np.append(rng.integers(0, cells, 5000), cells - 1)
    coords = [unaligned(coord.astype(rng.choice(["int32", "int64"]))) for coord in np.unravel_index(flat, old)]
    assert_array_equal(coordinates.reshape_coords(coords, old, new), np.unravel_index(flat, new))
    assert_array_equal(coordinates.reshape_coords(coords, old, (cells,)), [flat])


@given(RNGS, st.sampled_from([20, 48, 49, 50, 53, 60]), st.integers(1, 2**31 - 1))
def test_reshaping_is_exact_at_the_ends_of_rows(rng, bits, width):
    rows = max(2**bits // width, 1)
    new = (math.isqrt(rows), math.isqrt(rows), width)
    starts = (math.prod(new[:2]) - 1 - rng.integers(0, min(math.prod(new[:2]), 1000), 500)) * width
    flat = np.concatenate([starts, starts + width - 1])
    assert_array_equal(coordinates.reshape_coords([flat], (math.prod(new),), new), np.unravel_index(flat, new))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("wrong", [-1, 99, -(2**31)])
def test_the_first_id_out_of_bounds_is_found_at_any_alignment(dtype, wrong):
    ids = np.arange(99, dtype=dtype)
    assert coordinates.first_out_of_bounds(unaligned(ids), 99) is None
    for place in (0, 37, 98):
        spoilt = np.where(ids == place, wrong, ids).astype(dtype)
        assert [coordinates.first_out_of_bounds(each, 99) for each in (spoilt, unaligned(spoilt))] == [place] * 2


@given(RNGS, st.integers(0, 30))
def test_compress_counts_each_row(rng, count):
    ids = np.sort(rng.integers(5, 25, count)).astype(np.int32)
    assert_array_equal(np.diff(sorting.indptr_from_sorted(ids, 5, 25)), np.bincount(ids, minlength=25)[5:])


@given(RNGS, st.sampled_from(["float32", "float64"]), st.sampled_from(["value", "magnitude", "square"]))
def test_segments_add_from_left_to_right(rng, dtype, term):
    offsets = segments.offsets_from_counts(rng.integers(0, 40, 10))
    values = rng.standard_normal(offsets[-1]).astype(dtype)
    wide = {"value": np.positive, "magnitude": np.abs, "square": np.square}[term](values.astype(float))
    expected = [np.cumsum([0, *piece])[-1] for piece in np.split(wide, offsets[1:-1])]
    assert segments.segment_sums(unaligned(values), offsets, term).tolist() == expected


@given(RNGS, DTYPES, st.sampled_from([1, 2, 4, 8, 33]), st.sampled_from([0, 2, 4, 8, 70]))
def test_transposed(rng, dtype, rows, columns):
    matrix = rng.integers(0, 2, (rows, columns)).astype(dtype)
    assert_array_equal(blocks.transpose_copy(matrix, (1, 0)), matrix.T, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64"])
@pytest.mark.parametrize("shape", [(31, 64), (32, 32), (33, 95), (128, 64), (70, 32)])
def test_transposed_around_the_side_of_a_square(dtype, shape):
    stack = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (2, *shape), dtype)
    assert_array_equal(blocks.transpose_copy(stack, (0, 2, 1)), stack.transpose(0, 2, 1), strict=True)


@given(RNGS, st.sampled_from(["int32", "int64"]), st.sampled_from([1, 64, 65, 5000]))
def test_a_bitmap_ranks_small_ids_and_declines_all_others(rng, dtype, limit):
    if not IdBitmap.supports(np.dtype(dtype)):
        pytest.skip("it has no NumPy version")
    bitmap, ids = IdBitmap(limit), np.append(rng.integers(0, limit, 300), limit - 1).astype(dtype)
    assert not any(bitmap.try_add(np.array([0, wrong], dtype)) for wrong in (-1, limit, np.iinfo(dtype).min))
    assert all(bitmap.try_add(unaligned(part)) for part in np.split(np.sort(ids), [0, 7, 150]))
    distinct, ranks = np.unique(ids, return_inverse=True)
    assert_array_equal(bitmap.ids(), distinct)
    for wanted in map(np.dtype, ("int32", "int64")):
        assert_array_equal(bitmap.rank(ids[::-1], wanted), ranks[::-1].astype(wanted), strict=True)


@needs_native
def test_kernels_refuse_what_would_take_them_out_of_bounds():
    if native.kernels is None:
        pytest.skip("only the C++ kernels could")
    values = np.arange(3)
    for call in (
        lambda: native.partition(values, values, 0, values, 0, 0, 2),
        lambda: native.indptr_from_sorted(values, 1, 3),
        lambda: native.gather_segments(values, np.array([2]), np.array([0, 2])),
        lambda: native.repeat_segments(values, np.array([0, 9, 1, 2])),
        lambda: native.gather(values, np.array([3])),
        lambda: native.gather(values, np.array([-1])),
        lambda: native.segment_sums(values.astype(float), np.array([0, 4]), "value", None),
        lambda: native.sort_entries(
            Buckets(([np.zeros((3, 12), np.uint8)],), np.array([[0], [4]]), values.dtype), 0, 1, values.dtype, True
        ),
    ):
        with pytest.raises(ValueError, match=r"outside|differ|out of range"):
            call()


@given(RNGS, st.sampled_from([0, 1, 33, 5000]), st.sampled_from(["int8", "int64", "float32", "S11", "U3", "O"]))
def test_ids_are_numbered_by_first_appearance_and_sorted_by_value(rng, count, dtype):
    numbers = rng.integers(-100, 100, count) * 10 ** rng.integers(0, 12, count) // 7
    numbers[: count // 2 + 1] %= 1000
    values = (numbers.astype(str) if dtype in "OU3S11" else numbers).astype(dtype)
    table = IdTable(values.dtype)
    codes = np.concatenate([table.encode(to_ids(half)) for half in np.array_split(values, 2)])
    first_seen = list(dict.fromkeys(values.tolist()))
    assert codes.tolist() == list(map({value: code for code, value in enumerate(first_seen)}.get, values.tolist()))
    assert [first_seen[code] for code in table.argsort()] == sorted(first_seen)
    ids = table.ids()
    assert (ids.to_text() if dtype == "O" else ids).tolist() == first_seen


@given(st.text("ab", max_size=20), st.lists(st.text("a\0é", max_size=12), min_size=1))
def test_ids_that_share_a_prefix_are_told_apart_and_sorted(prefix, endings):
    items = [(prefix + ending).encode() for ending in endings * 2]
    table = IdTable(np.dtype(object))
    codes, distinct = table.encode(Utf8.from_items(items)), list(dict.fromkeys(items))
    assert [distinct[code] for code in codes] == items
    assert [distinct[code] for code in table.argsort()] == sorted(distinct)


@given(st.lists(st.text("a\0é\u4e2d\U0001f600\ud83d\ude00", max_size=5)), st.integers(5, 7))
def test_utf8_is_padded_as_numpy_pads_text(items, width):
    text = Utf8.from_text(np.array(items, object))
    assert text.lengths().tolist() == list(map(len, items))
    assert text.to_fixed_width(width).tobytes() == np.array(items, f"U{width}").tobytes()


@needs_native
@given(st.lists(st.from_regex(r"[-+]?[0-9]{0,20}(\.[0-9]{0,12})?[e :/x]?", fullmatch=True), max_size=4))
@settings(max_examples=300)
def test_plain_numbers_are_parsed_as_python_does_and_no_others(items):
    for dtype, plain in ((np.int64, r"(0|[1-9][0-9]{0,17})"), (np.float64, r"(?=.{1,15}$)(0|[1-9][0-9]*)(\.[0-9]+)?")):
        for item in items:
            text = Utf8.from_items([item.encode(), b"12345678", item.encode()])
            got = native.parse_plain_numbers(text.data, text.offsets.astype(np.int32), np.dtype(dtype))
            if native.kernels is None or not re.fullmatch(f"-?{plain}", item):
                assert got is None
            else:
                assert got.tolist() == [dtype(item), 12345678, dtype(item)]


@given(RNGS, DTYPES, st.sampled_from(["int32", "int64"]))
def test_gather(rng, dtype, index_dtype):
    values, indices = rng.integers(0, 99, 50).astype(dtype), rng.integers(0, 50, (7, 3)).astype(index_dtype)
    assert_array_equal(blocks.take_along(unaligned(values), indices.T), values[indices.T], strict=True)


@given(
    RNGS,
    st.sampled_from(["bool", "int8", "uint16", "int64", "float16", "float32", "float64"]),
    st.sampled_from([1, 3, 9]),
)
def test_totals_are_added_in_order(rng, dtype, width):
    values = (rng.normal(0, 30, (70, width)) * (rng.random((70, width)) < 0.6)).astype(
        np.int64 if "int" in dtype else float
    )
    values, groups = values.astype(dtype), rng.integers(0, 2, 70, np.int32)
    wide, centers, matrix = values.astype(float), rng.random((2, width)), blocks.dense_to_csr(Dense(values))
    for codes in (groups, None):
        slots = groups * (codes is not None)
        deviations = np.where(wide != 0, wide - centers[slots], 0)
        terms = [wide, abs(wide), wide**2, wide != 0, deviations, deviations**2]
        for term, addends in zip(native.TERMS, terms, strict=True):
            expected = np.ones((1 + (codes is not None), width))
            np.add.at(expected, slots, addends)
            for block in (Dense(unaligned(values).reshape(values.shape)), matrix):
                sums = np.ones(expected.size)
                totals.add_rows(sums, block, codes, totals.Accumulator(term, centers=centers[: len(expected)]))
                assert_array_equal(sums, expected.ravel())


@given(RNGS)
def test_long_rows_of_a_group_are_added_in_order(rng):
    values, groups = rng.standard_normal((40, 150)) * 10.0 ** rng.integers(-9, 9, (40, 1)), rng.integers(0, 3, 40, "i4")
    sums, expected = np.zeros(3 * 150), np.zeros((3, 150))
    np.add.at(expected, groups, values)
    totals.add_rows(sums, blocks.dense_to_csr(Dense(values)), groups, totals.Accumulator("value"))
    assert_array_equal(sums, expected.ravel())


@given(RNGS, st.sampled_from(["float32", "float64"]), st.sampled_from([1, 7, 8, 21, 64, 75]))
def test_sparse_products_are_added_in_order(rng, dtype, width):
    left = (rng.normal(size=(6, 30)) * (rng.random((6, 30)) < 0.5)).astype(dtype)
    right = rng.normal(size=(30, width)).astype(dtype)
    expected = np.cumsum(left[:, :, None] * right, axis=1)[:, -1]
    product = products.multiply(blocks.dense_to_csr(Dense(left)), right)
    np.testing.assert_allclose(product, expected, atol=0 if native.kernels else 1e-5, rtol=0)


def random_csr(rng, dtype="float32", index_dtype="int32"):
    dense = (rng.integers(1, 9, (9, 12)) * (rng.random((9, 12)) < rng.random((9, 1)) ** 2)).astype(dtype)
    block = blocks.dense_to_csr(Dense(dense))
    return dense, block.with_lines(unaligned(block.data), block.indices.astype(index_dtype), block.indptr)


def to_dense(data, indices, indptr, width):
    dense = np.zeros((len(indptr) - 1, width), data.dtype)
    dense[np.repeat(np.arange(len(dense)), np.diff(indptr)), indices] = data
    return dense


@given(RNGS, st.sampled_from(["int32", "int64"]))
def test_any_index_out_of_order_is_seen(rng, index_dtype):
    _, block = random_csr(rng, index_dtype=index_dtype)
    assert compressed.indices_ascend(block)
    for position in range(len(block.indices)):
        indices = block.indices.copy()
        indices[position] = rng.integers(12)
        expected = all((np.diff(row) > 0).all() for row in np.split(indices, block.indptr[1:-1]))
        assert compressed.indices_ascend(block.with_lines(block.data, indices, block.indptr)) == expected


@given(RNGS, DTYPES, st.sampled_from(["int32", "int64"]))
def test_select_columns(rng, dtype, index_dtype):
    (dense, block), columns = random_csr(rng, dtype, index_dtype), rng.permutation(12)[: rng.integers(13)]
    table = np.full(12, -1, np.int32)
    table[columns] = np.arange(len(columns))
    assert_array_equal(to_dense(*compressed.select_columns(block, table), len(columns)), dense[:, columns], strict=True)


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
@pytest.mark.parametrize("entries", [0, 1023, 1024, 1025, 2048, 5000])
def test_entries_are_kept_across_tiles(entries, dtype):
    rng = np.random.default_rng(entries)
    rows, columns = np.divmod(np.sort(rng.choice(300 * 40, entries, replace=False)), 40)
    rows = rows // 3 * 3  # so that there are empty rows, and duplicates
    matrix = sp.csr_array(
        (rng.integers(1, 9, entries).astype(dtype), columns, np.searchsorted(rows, range(304))), (303, 40)
    )
    block, dense = Compressed(matrix.data, matrix.indices, matrix.indptr, matrix.shape), matrix.toarray()
    chosen, table = rng.permutation(40)[:17], np.full(40, -1, np.int32)
    table[chosen] = range(17)
    assert_array_equal(sp.csr_array(compressed.select_columns(block, table), (303, 17)).toarray(), dense[:, chosen])
    kept = blocks.filter_entries(block, matrix.indices % 3 == 0)
    expected = dense * (np.arange(40) % 3 == 0)
    assert_array_equal(sp.csr_array((kept.data, kept.indices, kept.indptr), (303, 40)).toarray(), expected)


@given(RNGS, st.sampled_from([7, 1000, 2**31 - 1]), st.sampled_from(["int32", "int64"]))
def test_slice_columns(rng, width, index_dtype):
    start, stop, step = (int(each) for each in rng.integers(-width, width, 3) >> rng.integers(0, [2, 2, 32]))
    columns = range(width)[start : stop : step or 1]
    near = np.add.outer([0, width, *columns[:3], *columns[-3:]], [-1, 0, 1]).ravel()
    indices = np.r_[near, rng.integers(0, width, 50)].clip(0, width - 1).astype(index_dtype)
    block = Compressed(indices * 1.0, indices, np.array([0, len(indices)]), (1, width))
    assert compressed.can_slice_columns(block) == (native.kernels is not None)
    if native.kernels is None:
        return
    data, moved, indptr = compressed.slice_columns(block, columns)
    kept = [each for each in indices.tolist() if each in columns]
    assert (data.tolist(), moved.tolist(), indptr.tolist()) == (kept, list(map(columns.index, kept)), [0, len(kept)])


@given(RNGS, DTYPES, st.lists(st.sampled_from([(), (5, 9), (9,)]), min_size=2, max_size=2))
def test_choose(rng, dtype, shapes):
    mask, operands = rng.random((5, 9)) < 0.5, [np.array(rng.integers(-99, 99, each)).astype(dtype) for each in shapes]
    assert_array_equal(masks.choose(mask, *operands), np.where(mask, *operands), strict=True)


@given(RNGS, st.sampled_from(["int32", "int64"]), st.sampled_from(["int32", "int64"]))
def test_locate_segments(rng, dtype, index_dtype):
    lengths, chosen = rng.integers(0, 5, 20), rng.integers(0, 20, rng.integers(200)).astype(index_dtype)
    offsets = np.r_[0, lengths.cumsum()].astype(dtype)
    starts, joined = segments.locate_segments(offsets, chosen)
    assert (starts.tolist(), joined.tolist()) == (offsets[chosen].tolist(), [0, *lengths[chosen].cumsum()])


@given(RNGS, st.sampled_from([("minimum", np.inf), ("maximum", -np.inf)]))
def test_extremes_of_rows(rng, extreme):
    (dense, block), (fold, initial) = random_csr(rng, "float64"), extreme
    found = totals.fold_block(block, 1, totals.Accumulator(lambda values: values, fold, initial))
    assert_array_equal(found, getattr(np, fold).reduce(dense, axis=1, where=dense != 0, initial=initial))


@pytest.mark.parametrize("rows", [1, 32, 100])
@pytest.mark.parametrize(("fold", "initial"), [("minimum", 99), ("maximum", -99), ("add", 0)])
def test_short_rows_are_folded_side_by_side(rows, fold, initial):
    values, found = np.random.default_rng(rows).integers(-99, 99, (rows, 5)), np.full(5, initial)
    totals.add_rows(found, Dense(values), None, totals.Accumulator(lambda values: values, fold, initial))
    assert_array_equal(found, getattr(np, fold).reduce(values), strict=True)


def test_a_slice_beyond_int32_takes_no_kernel():
    assert not compressed.can_slice_columns(blocks.empty("csr", (1, 2**31), np.dtype(np.float32)))


@given(RNGS, st.sampled_from(["bool", "int16", "int64", "float32", "float64"]), st.sampled_from(["float32", "float64"]))
def test_scaling_rounds_once(rng, dtype, result):
    (dense, block), rows, columns = random_csr(rng, dtype), rng.random(9) + 0.1, rng.random(12)
    divided = compressed.divide_rows(block, rows, np.dtype(result))
    assert_array_equal(divided, (dense / rows[:, None]).astype(result)[dense != 0], strict=True)
    scaled = compressed.scale_entries(block, rows, columns, np.dtype(result)).astype(result)
    assert_array_equal(scaled, (rows[:, None] * dense * columns).astype(result)[dense != 0])


@given(RNGS, st.sampled_from(["int32", "int64"]))
def test_csr_and_csc_are_scaled_alike(rng, index_dtype):
    (dense, block), columns, rows = random_csr(rng, "float64", index_dtype), rng.random(9), rng.random(12)
    csc = Compressed(block.data, block.indices, block.indptr, (12, 9), 1)
    scaled = compressed.scale_entries(csc, columns, rows, np.dtype(np.float64))
    assert_array_equal(scaled, (rows[:, None] * dense.T * columns).T[dense != 0])


@given(RNGS, DTYPES, st.sampled_from(["int32", "int64"]), st.floats(0, 1))
def test_filter_entries(rng, dtype, index_dtype, share):
    (dense, block), wanted = random_csr(rng, dtype, index_dtype), rng.random((9, 12)) < share
    kept = blocks.filter_entries(block, wanted[dense != 0])
    assert_array_equal(to_dense(kept.data, kept.indices, kept.indptr, 12), dense * wanted, strict=True)


@pytest.mark.parametrize("width", [50, 400_000])
def test_tables_of_columns_within_and_beyond_the_cache(width):
    rng = np.random.default_rng(0)
    matrix = sp.random_array((30, width), density=20 / width, format="csr", rng=rng)
    block = Compressed(matrix.data, matrix.indices, matrix.indptr, matrix.shape)
    sums = np.zeros(width)
    totals.add_rows(sums, block, None, totals.Accumulator("value"))
    assert_array_equal(sums, np.bincount(matrix.indices, matrix.data, width))
    odd = np.where(np.arange(width) % 2, np.arange(width) // 2, -1).astype(np.int32)
    assert (sp.csr_array(compressed.select_columns(block, odd), shape=(30, width // 2)) != matrix[:, 1::2]).nnz == 0
    assert_array_equal(blocks.take_along(sums, matrix.indices), sums[matrix.indices])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint16", "int32", "int64", "float32", "float64"])
@given(RNGS, st.sampled_from(native.MERGE_POLICIES))
def test_merge_rows(dtype, rng, policy):
    (left, first), (right, second) = random_csr(rng, dtype), random_csr(rng, dtype)
    merged = compressed.try_merge_rows(first, second, policy)
    assert (merged is None) == (native.kernels is None or dtype == "int16")
    if merged:
        expected = {"sum": left + right, "max": np.maximum(left, right), "last": np.where(right, right, left)}[policy]
        assert to_dense(merged.data, merged.indices, merged.indptr, 12).tobytes() == expected.tobytes()
        assert compressed.indices_ascend(merged)


@needs_native
@given(RNGS, st.sampled_from([*native.MERGE_POLICIES, KEEP]))
def test_merging_gives_the_bytes_that_sorting_gives(rng, policy):
    def random_rows(columns):
        rows = [np.sort(rng.choice(columns, rng.choice([0, 1, 2, 9]), replace=policy == KEEP)) for _ in range(8)]
        indices, indptr = np.concatenate(rows), segments.offsets_from_counts(np.array(list(map(len, rows))))
        return Compressed(rng.choice([np.nan, -0.0, -1, 2], len(indices)), indices, indptr, (8, 12), 0)

    first, second = map(random_rows, np.split(rng.permutation(12), 2) if policy == KEEP else (12, 12))
    with Runtime(Settings()).active():
        expected = merge._merge_by_sorting(first, second, range(8), policy)
        (merged,) = merge.merge(InMemory(first), InMemory(second), policy).blocks()
    assert merged.data.tobytes() == expected.data.tobytes()
    assert_array_equal(merged.indices, expected.indices)
    assert_array_equal(merged.indptr, expected.indptr)


@pytest.mark.parametrize("value", [np.uint8(128), np.int32(-(2**30) - 1), np.int64(2**62), np.float32(2e38)])
def test_a_sum_that_overflows_is_not_merged(value):
    block = blocks.dense_to_csr(Dense(np.array([[1, value, 1]], value.dtype)))
    assert compressed.try_merge_rows(block, block, "sum") is None


@given(RNGS, DTYPES, st.sampled_from([1, 3, 40]), st.integers(0, 30))
def test_repeat_segments(rng, dtype, longest, count):
    values, lengths = rng.integers(0, 99, count).astype(dtype), rng.integers(0, longest + 1, count)
    repeated = segments.repeat_segments(unaligned(values), segments.offsets_from_counts(lengths))
    assert_array_equal(repeated, np.repeat(values, lengths), strict=True)


@given(RNGS, DTYPES, st.lists(st.sampled_from([1, 2, 3, 4, 11]), min_size=1, max_size=4), st.data())
def test_take_along_any_axis(rng, dtype, shape, data):
    values = unaligned(rng.integers(0, 99, shape).astype(dtype)).reshape(shape)
    axis = data.draw(st.integers(0, len(shape) - 1))
    span = range(shape[axis])[data.draw(st.slices(shape[axis]))]
    for positions in (span, rng.integers(0, shape[axis], data.draw(st.integers(0, 9)))):
        expected = values.take(np.array(positions, int), axis)
        assert_array_equal(blocks.take_along(values, positions, axis), expected, strict=True)


@pytest.mark.parametrize(
    ("positions", "axis", "is_copied"),
    [
        (range(2, -1, -1), 3, True),
        (range(19, -1, -1), 2, True),
        (range(2), 3, True),
        (range(1), 3, False),
        (range(2, 18), 2, False),
        (range(19, -1, -1), 1, False),
    ],
)
def test_a_range_is_gathered_only_where_its_view_would_be_slow_to_copy(positions, axis, is_copied):
    images = np.zeros((2, 20, 20, 3), np.uint8)
    is_view = np.shares_memory(blocks.take_along(images, positions, axis), images)
    assert is_view != (is_copied and native.kernels is not None)


def test_doubles_are_rounded_to_halves_once():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves + np.append(halves[1:], 65536)) / 2
    near = [np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf), halves, [1e-300, 1e-40, 1e300, np.inf, np.nan]]
    anything = np.random.default_rng(0).integers(0, 2**64, 100_000, np.uint64).view(np.float64)
    values = np.concatenate([*near, -np.concatenate(near), anything, np.uint64([0x7FF0000000000001]).view(np.float64)])
    with np.errstate(all="ignore"):
        got, expected = casting.convert(values, np.dtype(np.float16)), values.astype(np.float16)
    assert_array_equal(got.view(np.uint16), expected.view(np.uint16))


@given(RNGS, DTYPES, st.permutations(range(4)))
def test_any_permutation_of_axes(rng, dtype, axes):
    values = rng.integers(0, 99, rng.choice([0, 1, 2, 3, 3, 5, 40], 4)).astype(dtype)
    assert_array_equal(blocks.transpose_copy(values, axes), values.transpose(axes), strict=True)


def test_casts_of_half_floats_give_numpys_bits():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    exact = halves.astype(np.float32).view(np.uint32)
    ties = exact + np.uint32(1 << 12)
    anything = np.random.default_rng(0).integers(0, 2**32, 100_000, np.uint32)
    subnormal_ties = ((np.arange(1024) + 0.5) * 2.0**-24).astype(np.float32).view(np.uint32)
    near = [each + np.uint32(step) - np.uint32(1) for each in (exact, ties, subnormal_ties) for step in range(3)]
    for values, dtype in ((halves, np.float32), (np.concatenate([*near, anything]).view(np.float32), np.float16)):
        with np.errstate(all="ignore"):
            got, wanted = casting.convert(unaligned(values), np.dtype(dtype)), values.astype(dtype)
        assert_array_equal(got, wanted, strict=True)
        assert_array_equal(np.signbit(got), np.signbit(wanted))


WORDS = st.sampled_from(
    ["1", "9", "10", "0", "-3", "007", "2.5", "-0.0", "1e-3", "1e", "1e999", "nan", "+1", "2,5", ""]
)


@given(st.lists(st.tuples(WORDS, WORDS, WORDS), min_size=1, max_size=3), st.sampled_from([" ", "\t", "  "]))
def test_entry_lines_are_parsed_as_python_does_and_no_others(lines, blank):
    text = "".join(blank.join(words) + "\n" for words in lines)
    for dtype, value in ((np.int64, r"-?\d+"), (np.float64, r"-?\d+(\.\d+)?(e-3)?")):
        got = native.parse_entry_lines(text.encode(), (9, 9), 1, np.dtype(dtype))
        if native.kernels is None or not re.fullmatch(rf"(0*[1-9][ \t]+0*[1-9][ \t]+{value}\n)+", text):
            assert got is None
        elif got is not None or dtype is np.int64:  # some C++ libraries have no parser of floats
            assert got[0].T.tolist() == [[int(row) - 1, int(column) - 1] for row, column, _ in lines]
            assert got[1].tolist() == [dtype(each) for _, _, each in lines]


@given(RNGS, st.sampled_from(["log1p", "log10", "expm1"]), st.sampled_from("fd"), st.sampled_from([3, 30, 10**9]))
def test_a_function_of_repeats_has_numpys_bits(rng, function, dtype, distinct):
    values = (rng.integers(0, distinct, (30, 1000)) / rng.integers(1, 99, (30, 1))).astype(dtype)
    values.flat[rng.integers(0, values.size, 40)] = [np.nan, -0.0, np.inf, -1]
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setattr(repeats, "_is_scalar_loop", lambda *_: True)
        got = repeats.try_apply_to_repeats(function, unaligned(values).reshape(values.shape))
        want = getattr(np, function)(values)
    if native.kernels is None or distinct > values.size:
        assert got is None
    else:
        assert got.shape == want.shape and got.tobytes() == want.tobytes()


@pytest.mark.parametrize(
    ("function", "values"), [("sqrt", np.ones(50_000)), ("log1p", np.ones(50)), ("log1p", np.ones(50_000, complex))]
)
def test_repeats_are_not_sought_where_they_cannot_pay(function, values):
    assert repeats.try_apply_to_repeats(function, values) is None


@given(RNGS, st.sampled_from(["uint8", "int64", "float16", "float32"]), st.sampled_from(["float32", "float64"]))
def test_shift_and_divide_broadcasts_along_any_axes(rng, dtype, result):
    values = rng.integers(0, 99, rng.choice([1, 3, 20], rng.integers(1, 5))).astype(dtype)
    shape = [size if rng.random() < 0.5 else 1 for size in values.shape][rng.integers(values.ndim) :]
    shifts, divisors = rng.random(shape) if rng.random() < 0.7 else None, rng.random(shape) + 0.1
    expected = (values.astype(np.float64) - (0 if shifts is None else shifts)) / divisors
    scaled = totals.shift_and_divide(values, shifts, divisors, np.dtype(result))
    assert_array_equal(scaled, expected.astype(result), strict=True)


@given(RNGS, st.sampled_from(["bool", "int16", "float32", "float64"]), st.sampled_from(["value", "squared deviation"]))
def test_a_dense_block_is_summed_in_order_along_any_axis(rng, dtype, term):
    values = (rng.standard_normal(rng.choice([1, 3, 20], 3)) * 9).astype(dtype)
    axis = rng.integers(3)
    centers = rng.random(np.delete(values.shape, axis)) if term != "value" else None
    terms = values.astype(np.float64)
    if centers is not None:
        terms = np.where(values, terms - np.expand_dims(centers, axis), 0) ** 2
    sums = totals.fold_block(Dense(values), axis, totals.Accumulator(term, centers=centers))
    assert_array_equal(sums, terms.cumsum(axis).take(-1, axis), strict=True)
