"""Whatever h5py reads is read alike, and survives a copy, however it is stored."""

import ctypes

import h5py
import numpy as np
import pytest

from tensorprep.io.hdf5 import chunks

HDF5 = ctypes.CDLL(h5py.h5p.__file__)
"""For the properties that h5py cannot set."""
DONT_FILTER_PARTIAL_CHUNKS = 2
VERSIONS = ["earliest", "v108", "v110", "v112", "latest"]
DTYPES = ["u1", "<i2", ">i4", "<i8", "<f4", ">f8", "f2", "c8", "?", "S3", "(2,)i2", h5py.enum_dtype({"a": 1}, "i2")]
FILTERS = ["", "shuffle", "deflate", "shuffle deflate", "shuffle deflate", "deflate shuffle", "deflate fletcher32"]
FILTERS += ["scaleoffset", "nbit"]


def add_filters(rng, properties, dtype):
    for name in rng.choice(FILTERS).split():
        if name == "scaleoffset" and dtype.kind in "iu" and not dtype.metadata:
            properties.set_scaleoffset(h5py.h5z.SO_INT, 0)
        elif name == "nbit" and dtype.kind in "iu":
            properties.set_filter(h5py.h5z.FILTER_NBIT)
        elif name in ("shuffle", "deflate", "fletcher32"):
            getattr(properties, f"set_{name}")()
    if rng.random() < 0.25:
        assert HDF5.H5Pset_chunk_opts(ctypes.c_int64(properties.id), DONT_FILTER_PARTIAL_CHUNKS) == 0


def choose_fill(rng, properties, dtype):
    choice = rng.choice(["default", "value", "never", "undefined"])
    if choice in ("value", "never") and dtype.kind in "iuf":
        properties.set_fill_value(np.array(7, dtype))
    if choice == "never":
        properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    if choice == "undefined" and not properties.get_filter_by_id(h5py.h5z.FILTER_SCALEOFFSET):
        kind = ctypes.c_int64(h5py.h5t.NATIVE_INT32.id)
        assert HDF5.H5Pset_fill_value(ctypes.c_int64(properties.id), kind, None) == 0


def create_dataset(rng, file, name):
    dtype = np.dtype(DTYPES[rng.integers(len(DTYPES))])
    shape = most = tuple(rng.integers(3, 9, rng.integers(1, 4)).tolist())
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_obj_track_times(rng.random() < 0.5)
    layout = rng.choice(["chunked", "contiguous", "compact"], p=[0.8, 0.15, 0.05])
    if layout == "chunked":
        properties.set_chunk(shape if rng.random() < 0.1 else tuple(rng.integers(1, 4, len(shape)).tolist()))
        if rng.random() < 0.7:
            most = tuple([size, size + 5, h5py.h5s.UNLIMITED][rng.integers(3)] for size in shape)
        add_filters(rng, properties, dtype)
    elif layout == "compact":
        properties.set_layout(h5py.h5d.COMPACT)
    if rng.random() < 0.2:
        properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    choose_fill(rng, properties, dtype)
    kind = h5py.h5t.py_create(dtype, logical=True).copy()
    if properties.get_filter_by_id(h5py.h5z.FILTER_NBIT) and not dtype.metadata:
        kind.set_precision(8 * dtype.itemsize - 1)
    return h5py.Dataset(h5py.h5d.create(file.id, name.encode(), kind, h5py.h5s.create_simple(shape, most), properties))


def fill_dataset(rng, dataset):
    values = rng.integers(0, 60, dataset.shape + dataset.dtype.shape).astype(dataset.dtype.base)
    region = ...
    if rng.random() < 0.3:
        region = tuple(slice(rng.integers(2), size - rng.integers(2)) for size in dataset.shape)
    dataset[region] = values[region]
    if dataset.chunks and dataset.maxshape != dataset.shape and rng.random() < 0.4:
        limits = zip(dataset.shape, dataset.maxshape, strict=True)
        dataset.resize([rng.integers(3, (most or size + 5) + 1) for size, most in limits])


def read_all(path):
    with h5py.File(path) as file:
        values = {name: dataset[...] for name, dataset in file.items()}
    return {name: each.astype(each.dtype.newbyteorder("=")) for name, each in values.items()}


@pytest.mark.parametrize("seed", range(10))
def test_random_creation_properties(cli, seed):
    rng = np.random.default_rng(seed)
    with h5py.File("a.h5", "w", libver=(VERSIONS[seed % 5], "latest"), userblock_size=512 * (seed % 4 == 3)) as file:
        for number in range(60):
            fill_dataset(rng, create_dataset(rng, file, f"d{number}"))
    expected = read_all("a.h5")
    cli("convert a.h5 -o b.h5")
    cli("convert a.h5 -o b.npz")
    with np.load("b.npz") as archive:
        for actual in (archive, read_all("b.h5")):
            for name, values in expected.items():
                np.testing.assert_array_equal(actual[name], values, name, strict=True)
    for name in rng.choice(list(expected), 6):
        for command, rows in {"slice {} 1:": slice(1, None), "take {} --index 2,0,2": [2, 0, 2]}.items():
            cli(command.format(f"a.h5:{name}") + " -o c.npy")
            np.testing.assert_array_equal(np.load("c.npy"), expected[name][rows], name, strict=True)


@pytest.mark.parametrize("skipped", [0b01, 0b10, 0b11])
def test_a_chunk_that_skipped_filters(cli, skipped):
    values = np.arange(12, dtype="i4")
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("x", data=values, chunks=(4,), shuffle=True, compression="gzip", track_times=True)
        data = chunks.encode_chunk(values[4:8], (4,), "small", shuffle=False)
        if skipped == 0b10:
            data = values[4:8].view("u1").reshape(4, 4).T.tobytes()
        dataset.id.write_direct_chunk((4,), values[4:8].tobytes() if skipped == 0b11 else data, skipped)
    cli("convert a.h5 -o b.h5")
    cli("convert b.h5 -o b.npy")
    np.testing.assert_array_equal(np.load("b.npy"), values)


def test_the_check_against_hdf5_catches_misplaced_chunks(cli, monkeypatch):
    monkeypatch.setattr(chunks, "lists_chunks_correctly", lambda _: True)
    values = np.arange(24).reshape(4, 6)
    with h5py.File("a.h5", "w", libver="latest") as file:
        file.create_dataset("x", data=values, chunks=(1, 2), maxshape=(4, None))
    cli("convert a.h5 -o b.npy")
    np.testing.assert_array_equal(np.load("b.npy"), values)


def test_text_that_fills_a_null_terminated_type_survives_a_copy(cli):
    kind, letters = h5py.h5t.C_S1.copy(), np.array([b"a", b"b"])
    with h5py.File("a.h5", "w") as file:
        dataset = h5py.h5d.create(file.id, b"x", kind, h5py.h5s.create_simple((2,)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, letters, kind)
    cli("convert a.h5 -o b.h5")
    np.testing.assert_array_equal(read_all("b.h5")["x"], letters)
