"""A damaged Zarr store is refused, and never read as other values."""

import os
import shutil
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from zarr.codecs import BloscCodec, ShardingCodec

from tensorprep.cli.process import run_command

pytestmark = pytest.mark.filterwarnings("ignore")
NOISE = np.random.default_rng(0).integers(1, 256, 4000, dtype="u1")
SHARD = ShardingCodec(chunk_shape=[2000], codecs=[zarr.codecs.BytesCodec(), BloscCodec()], index_location="start")
LAYOUTS = {
    "blosc 2": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    "blosc as a filter": {"zarr_format": 2, "compressors": None, "filters": [numcodecs.Blosc()]},
    "blosc 3": {"compressors": BloscCodec()},
    "zstd": {},
    "uncompressed": {"compressors": None},
    "index first": {"serializer": SHARD, "compressors": None},
    "index last": {"shards": (4000,), "chunks": (2000,), "compressors": BloscCodec()},
}


def find_chunk():
    return next(path for path in Path("a.zarr").rglob("0") if path.is_file())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_chunk_that_is_cut_short(cli, layout):
    zarr.create_array("a.zarr", shape=(4000,), dtype="u1", **{"chunks": (4000,), **LAYOUTS[layout]})[:] = NOISE
    cli("convert a.zarr -o out.npy")
    assert_array_equal(np.load("out.npy"), NOISE)
    for size in (find_chunk().stat().st_size - 1, 3000, 5, 0):
        os.truncate(find_chunk(), size)
        assert "a.zarr: a chunk is damaged" in cli.refuses("convert a.zarr -o out.npy")


@pytest.mark.parametrize("options", ["", "--compress fast", "--format zarr-sharded"])
def test_a_flipped_bit_in_a_store_of_ours(cli, monkeypatch, options):
    monkeypatch.setattr("tensorprep.io.zarr.array_writer._CHUNK_BYTES", 2000)
    np.save("in.npy", NOISE)
    cli(f"convert in.npy -o a.zarr {options}")
    content = bytearray(find_chunk().read_bytes())
    content[1000] ^= 1
    find_chunk().write_bytes(content)
    for output in ("out.npy", "copy.zarr"):
        assert "checksum" in cli.refuses(f"convert a.zarr -o {output}")


def test_a_checksum_is_not_taken_for_compression(cli):
    np.save("in.npy", NOISE)
    cli("convert in.npy -o a.zarr")
    cli("cast a.zarr --dtype int32 -o b.zarr")
    assert Path("b.zarr/c/0").stat().st_size == 4 * len(NOISE) + 4


def test_a_flipped_bit_in_the_directory_of_a_zip(cli):
    np.save("in.npy", NOISE)
    cli("convert in.npy -o a.zarr.zip --format zarr2")
    whole = Path("a.zarr.zip").read_bytes()
    for position in range(whole.rindex(b"PK\1\2"), len(whole)):
        content = bytearray(whole)
        content[position] ^= 64
        Path("b.zarr.zip").write_bytes(content)
        if run_command(["convert", "b.zarr.zip", "-o", "out.npy"]) != 2:
            assert_array_equal(np.load("out.npy"), NOISE)
            os.unlink("out.npy")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("is_zipped", [False, True])
def test_an_array_whose_metadata_is_missing(cli, version, is_zipped):
    group = zarr.create_group("a.zarr", zarr_format=version)
    for name in "ab":
        group.create_array(name, data=NOISE)
    os.unlink("a.zarr/a/.zarray" if version == 2 else "a.zarr/a/zarr.json")
    name = shutil.make_archive("a.zarr", "zip", "a.zarr") if is_zipped else "a.zarr"
    assert "'a' cannot be read" in cli.refuses(f"convert {name} -o out.npz")
