"""Very many members, and very many files."""

import os
import resource

import h5py
import numpy as np
import pytest
from hdf5_files import counts, write_loom
from scipy import sparse

import tensorprep
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.sources.basic import load_values
from tensorprep.io.address import Address
from tensorprep.io.reading import Reader
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import FileError

ENDINGS = ["npy", "npz", "h5"]


@pytest.fixture
def few_are_many(monkeypatch):
    for module in ("hdf5", "npz"):
        monkeypatch.setattr(f"tensorprep.io.{module}.reader.MANY_MEMBERS", 3)


def save(path, values):
    if path.endswith(".h5"):
        with h5py.File(path, "w") as file:
            file["x"] = values
    elif path.endswith(".npz"):
        np.savez(path, x=values)
    else:
        np.save(path, values)


@pytest.mark.parametrize("name", ["a.npz", "a.h5"])
def test_a_key_is_read_without_the_other_members(cli, few_are_many, name):
    matrix = sparse.csr_array(counts(4, 3))
    tensorprep.save({"a": np.arange(2), "g/b": np.arange(3), "g/c": np.arange(4), "m": matrix}, name)
    for key, listed in {"a": ["a"], "g/b": ["g/b"], "g": ["g/b", "g/c"], "m": ["m"]}.items():
        with Runtime(Settings()).active():
            reader = Reader()
            assert list(reader.bundle(Address(name, key)).arrays) == listed
            assert [list(bundle.arrays) for bundle in reader.known.values()] == [listed]
            assert len(reader.bundle(Address(name)).arrays) == 4
    np.testing.assert_array_equal(tensorprep.load(f"{name}:m").toarray(), matrix.toarray())
    np.testing.assert_array_equal(tensorprep.load(f"{name}:m/indptr"), matrix.indptr)
    assert "Did you mean 'g/b'" in cli.refuses(f"info {name}:g/bb")
    assert "would lose" in cli.refuses(f"convert {name}:a -o {name}")


def test_a_key_keeps_the_meaning_that_other_members_give_it(cli, few_are_many):
    write_loom("a.loom", counts(4, 3))
    assert "genes x cells" in " ".join(cli("info a.loom:matrix").out.split())


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("ending", ENDINGS)
def test_more_inputs_than_may_be_open(cli, ending, axis):
    arrays = {f"{number}.{ending}": np.full((2, 2), number) for number in range(160)}
    for name, values in arrays.items():
        save(name, values)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 120, limits[1]))
    try:
        cli(f"concat {' '.join(arrays)} --axis {axis} -o all.npy")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    np.testing.assert_array_equal(np.load("all.npy"), np.concatenate(list(arrays.values()), axis))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_file_that_changes_while_it_is_closed_is_noticed(cli, monkeypatch, ending):
    monkeypatch.setattr("tensorprep.io.storage.input_file._MAX_OPEN_INPUTS", 0)
    save(f"a.{ending}", [1, 2])
    save(f"b.{ending}", [3, 4])
    with Runtime(Settings()).active():
        source = Reader().bundle(Address(f"a.{ending}")).arrays["x"]
        os.replace(f"b.{ending}", f"a.{ending}")
        with pytest.raises(FileError, match="changed while it was being read"):
            load_values(source)


def test_parts_as_keys_take_linear_work(cli, monkeypatch):
    sizes, only = [], Bundle.only
    monkeypatch.setattr(Bundle, "only", lambda self, wanted: sizes.append(len(self.arrays)) or only(self, wanted))
    np.save("a.npy", np.arange(200))
    for _ in range(2):
        cli("batch a.npy --size 1 -o all.npz:part{i}")
    assert [array.tolist() for array in np.load("all.npz").values()] == [[number] for number in range(200)]
    assert sum(sizes) < 20 * 200
