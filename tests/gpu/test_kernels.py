"""Each fused kernel, and the plain CuPy primitive that it replaces, against the same primitive on the host."""

import math
import sys
from importlib import import_module

import numpy as np
import pytest
from gpu.stand_in.fake_gpu import current_gpu
from gpu.stand_in.raw_kernel import INSTANCES
from numpy.testing import assert_allclose, assert_array_equal

from tensorprep.backend import blocks, coordinates, fused, launch, masks, products, segments, sorting
from tensorprep.backend.buckets import Pairs
from tensorprep.backend.devices import open_device
from tensorprep.backend.native import TERMS
from tensorprep.model.tensors import Dense

INDICES = ["int32", "int64"]
VALUES = ["bool", "float16", "float32", "int64", "complex128"]


@pytest.fixture(params=["fused", "plain"])
def put(gpu, request, monkeypatch):
    """Uploads an array. So few threads run that each takes several strides."""
    monkeypatch.setattr(fused, "enabled", request.param == "fused")
    monkeypatch.setattr(launch, "_MAX_BLOCKS", 2)
    device = open_device(gpu)
    with device.in_use():
        yield device.put
    if gpu != "cuda":
        assert bool(launch.KERNELS.keys() & current_gpu().launches) == (request.param == "fused")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def random_values(rng, shape, dtype):
    """Some are subnormal as float32, and must be moved as they are."""
    return (rng.integers(-3, 4, shape) * rng.choice([1, 1e-40], shape)).astype(dtype)


def assert_same(on_gpu, expected):
    got = on_gpu.get()
    assert (got.shape, got.dtype, got.tobytes()) == (expected.shape, expected.dtype, expected.tobytes())


@pytest.mark.parametrize("dtype", INDICES)
def test_the_first_bad_index_is_found(put, rng, dtype):
    ids = rng.integers(0, 9, 1500).astype(dtype)
    assert coordinates.first_out_of_bounds(put(ids), 9) is None
    assert masks.first_true(put(ids > 8)) is None
    for place, wrong in ((1499, 9), (700, -1), (0, np.iinfo(dtype).max)):
        ids[place] = wrong
        assert coordinates.first_out_of_bounds(put(ids), 9) == place
        assert masks.first_true(put((ids < 0) | (ids > 8))) == place


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ((60, 77), (4620,)),
        ((4620,), (1, 60, 1, 77)),
        ((2**31 - 1, 2**31 - 2), (2**31 - 2, 2**31 - 1)),
        ((7 * 73 * 127 * 337, 7 * 92737 * 649657), (649657, 92737 * 49, 127, 73 * 337)),  # 2^63 - 1 cells
        ((2**40, 4), (2**21, 2**21)),
        ((2, 2**61), (2**62, 1)),
    ],
)
def test_reshape_is_exact(put, rng, old, new):
    flat = np.append(rng.integers(0, math.prod(old), 1500), [0, math.prod(old) - 1])
    coords = [put(coord) for coord in coordinates.unravel(flat, old)]
    for got, expected in zip(coordinates.reshape_coords(coords, old, new), np.unravel_index(flat, new), strict=True):
        assert_array_equal(got.get(), expected)


@pytest.mark.parametrize("distinct", [True, False])
@pytest.mark.parametrize("dtype", VALUES)
@pytest.mark.parametrize(
    ("major", "minor"), [("int32", "int32"), ("int64", "int32"), ("int32", "int64"), ("int64",) * 2]
)
def test_entries_sort_as_on_the_host(put, rng, major, minor, dtype, distinct):
    coords = [rng.integers(0, 30, 1500).astype(major) << 20, rng.integers(0, 40, 1500).astype(minor)]
    values, bits = random_values(rng, 1500, dtype), [25, 31]
    got, expected = (
        sorting.sort_entries(
            sorting.one_bucket(Pairs(list(map(move, coords)), bits, move(values))),
            bits,
            np.dtype(minor),
            distinct=distinct,
        )
        for move in (put, np.asarray)
    )
    for ours, theirs in zip([*got.coords, *got[1:]], [*expected.coords, *expected[1:]], strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize("dtype", INDICES)
@pytest.mark.parametrize("count", [0, 1, 1500])
def test_indptr(put, rng, dtype, count):
    ids = np.sort(rng.integers(5, 905, count)).astype(dtype)
    assert_same(sorting.indptr_from_sorted(put(ids), 5, 905), ids.searchsorted(np.arange(5, 906)))


@pytest.mark.parametrize("index_dtype", INDICES)
@pytest.mark.parametrize("dtype", VALUES)
@pytest.mark.parametrize("row", [(), (3,), (2, 8)])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[1:], np.s_[::2]])
def test_rows_are_gathered_and_scattered(put, rng, index_dtype, dtype, row, view):
    rows, index = random_values(rng, (700, *row), dtype), rng.permutation(350)[:300].astype(index_dtype)
    assert_same(blocks.take_along(put(rows)[view], put(index), 0), rows[view][index])
    expected = rows[view].copy()
    expected[index] = rows[view][:300]
    assert_same(blocks.put_along(put(rows)[view], put(index), put(rows)[view][:300], 0), expected)


@pytest.mark.parametrize("dtype", VALUES)
def test_segments_are_gathered_and_repeated(put, rng, dtype):
    values, starts, counts = random_values(rng, 400, dtype), rng.integers(0, 390, 400), rng.integers(0, 5, 400)
    offsets = segments.offsets_from_counts(counts)
    expected = np.concatenate([values[start : start + count] for start, count in zip(starts, counts, strict=True)])
    assert_same(segments.gather_segments(put(values), put(starts), put(offsets)), expected)
    assert_same(segments.repeat_segments(put(values), put(offsets)), values.repeat(counts))


def assert_same_sums(on_gpu, expected):
    """Our kernels add in the CPU's order, and CuPy in another."""
    assert_allclose(on_gpu.get(), expected, rtol=0, atol=0 if fused.enabled else 1e-5, strict=True)


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
def test_segment_sums(put, rng, term, dtype):
    offsets, centers = segments.offsets_from_counts(rng.integers(0, 9, 600)), rng.random(600)
    values = (rng.normal(size=offsets[-1]) * rng.choice([0, 9, 9, 1e-40], offsets[-1])).astype(dtype)
    got = segments.segment_sums(put(values), put(offsets), term, put(centers))
    assert_same_sums(got, segments.segment_sums(values, offsets, term, centers))


@pytest.mark.parametrize("dtype", INDICES)
def test_values_are_added_to_totals(put, rng, dtype):
    expected, ids, values = rng.random(90), rng.integers(0, 90, 1500).astype(dtype), rng.normal(size=1500)
    totals = put(expected)
    segments.fold_at("add", totals, put(ids), put(values))
    np.add.at(expected, ids, values)
    assert_same_sums(totals, expected)


@pytest.mark.parametrize("index_dtype", INDICES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [1, 33])
def test_sparse_times_dense(put, rng, index_dtype, dtype, width):
    left = (rng.normal(size=(50, 20)) * (rng.random((50, 20)) < 0.1)).astype(dtype)
    right, matrix = rng.normal(size=(20, width)).astype(dtype), blocks.dense_to_csr(Dense(left))
    matrix.indices = matrix.indices.astype(index_dtype)
    assert_same_sums(products.multiply(matrix, put(right)), np.cumsum(left[:, :, None] * right, axis=1)[:, -1])


@pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's compiler runs only there")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvrtc_compiles_every_instance(architecture):
    nvrtc = import_module("cuda.bindings.nvrtc")
    source = launch.read_source() + "".join(instance.entry_point for instance in INSTANCES.values())
    options = [option.encode() for option in (*launch.OPTIONS, "-ftz=true", f"--gpu-architecture={architecture}")]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (int(status), log.decode().strip("\0")) == (0, "")
    binary = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, binary)
    assert [name for name in INSTANCES if f".text.{name}\0".encode() not in binary] == []
