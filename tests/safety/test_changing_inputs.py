"""An input that is written to while it is read is refused."""

import os
from pathlib import Path

import numpy as np
import pytest
import zarr

from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.sources.basic import load_values
from tensorprep.io.address import Address
from tensorprep.io.reading import Reader
from tensorprep.io.registry import WriteOptions
from tensorprep.io.writing import write_all
from tensorprep.model.errors import FileError


@pytest.fixture(autouse=True)
def files(folder):
    np.save("in.npy", np.ones((4, 2)))
    np.save("other.npy", np.zeros((4, 2)))


def write_to(path):
    """Write a file's first byte again, and set its time back."""
    status = os.stat(path)
    while os.stat(path).st_ctime_ns == status.st_ctime_ns:
        with open(path, "r+b") as file:
            file.write(Path(path).read_bytes()[:1])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def copy(name, meanwhile, output="out.npz"):
    with Runtime(Settings()).active():
        bundle = Reader().bundle(Address(name))
        for source in bundle.arrays.values():
            load_values(source)
        meanwhile()
        if output:
            write_all([(Address(output), bundle)], WriteOptions())


@pytest.mark.parametrize("output", ["out.npz", None])
@pytest.mark.parametrize("ending", ["npy", "npz", "h5", "csv", "mtx", "parquet", "safetensors", "zarr.zip"])
def test_a_file_that_is_written_to_is_refused(cli, ending, output):
    cli(f"convert in.npy -o a.{ending}")
    with pytest.raises(FileError, match="changed while it was being read"):
        copy(f"a.{ending}", lambda: write_to(f"a.{ending}"), output)
    assert not os.path.exists("out.npz")


@pytest.mark.parametrize("value", [0, 2])
def test_a_chunk_that_is_changed_or_removed_is_refused(value):
    array = zarr.create_array("a.zarr", data=np.ones(4), chunks=(2,))
    with pytest.raises(FileError, match="changed while it was being read"):
        copy("a.zarr", lambda: array.__setitem__(slice(2), value))


@pytest.mark.parametrize(
    "meanwhile",
    [lambda: os.chmod("in.npy", 0o400), lambda: os.link("in.npy", "b.npy"), lambda: os.replace("other.npy", "in.npy")],
)
def test_a_file_whose_bytes_stay_is_read(meanwhile):
    copy("in.npy", meanwhile)
    assert np.load("out.npz")["x"].all()


def test_parts_that_are_replaced_between_the_opening_of_two_are_refused(cli):
    cli("shard in.npy --count 2 -o {i}.npy")
    with Runtime(Settings()).active():
        Reader().bundle(Address("0.npy"))
        cli("shard other.npy --count 2 -o {i}.npy")
        with pytest.raises(FileError, match=r"0\.npy changed"):
            Reader().bundle(Address("1.npy"))
