"""A `foreach` that fills the keys of one file."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import tensorprep
from tensorprep.pipeline.tasks import key_batch

EACH = "foreach: raw/*.npy\ninput: ${path}\noutput: out/all.h5:${stem}"


@pytest.fixture
def replaced(monkeypatch):
    """The names of the files that have been renamed into place."""
    names, replace = [], os.replace
    monkeypatch.setattr(os, "replace", lambda old, new: (names.append(Path(new).name), replace(old, new)))
    return names


def datasets(path="out/all.h5"):
    with h5py.File(path) as file:
        return {key: dataset[0] for key, dataset in file.items()}


@pytest.mark.parametrize("name", ["all.h5", "all.npz"])
@pytest.mark.parametrize("options", ["", "--jobs 2"])
def test_the_file_is_written_once_and_only_stale_keys_are_redone(project, replaced, name, options):
    project.write(EACH.replace("all.h5", name))
    assert (len(project.ran(options)), project.ran()) == (3, [])
    assert replaced.count(name) == 1
    np.save("raw/b.npy", [5, 6])
    assert (project.ran(), project.ran()) == (["raw/b.npy"], [])
    assert {key: values[0] for key, values in tensorprep.load(f"out/{name}").items()} == {"a": 0, "b": 5, "c": 20}
    assert os.listdir("out") == [name]


def test_many_files_are_merged_in_rounds_and_other_keys_stay(project, monkeypatch):
    monkeypatch.setattr(key_batch, "_FILES_PER_MERGE", 2)
    tensorprep.save({"mine": [7]}, "all.h5")
    steps = "steps: [slice: '${item}:', to-csr: {key: features}, shard: 2]"
    project.write(f"foreach: [1, 2, 3, 4, 5]\ninput: data.npz\n{steps}\noutput: all.h5:g${{item}}/{{i}}")
    project.run()
    found = tensorprep.load("all.h5")
    assert (len(found), found["mine"]) == (21, 7)
    for start in range(1, 6):
        whole = scipy.sparse.vstack([found[f"g{start}/{i}/features"] for i in (0, 1)])
        assert_array_equal(whole.toarray(), project.features[start:])


def test_a_failed_task_is_reported_and_the_others_keys_are_written(project):
    project.write(EACH)
    good = Path("raw/b.npy").read_bytes()
    Path("raw/b.npy").write_bytes(good[:-9])
    assert [task["status"] for task in project.run(code=2).values()] == ["ran", "failed", "blocked"]
    assert datasets() == {"a": 0}
    assert "raw/b.npy" in project.run("--keep-going", code=2)["raw/b.npy"]["error"]
    assert datasets() == {"a": 0, "c": 20}
    Path("raw/b.npy").write_bytes(good)
    assert project.ran() == ["raw/b.npy"]
    assert os.listdir("out") == ["all.h5"]


def test_a_key_that_the_file_cannot_take_fails_only_its_own_task(project):
    tensorprep.save({"b": [1]}, "out/all.h5")
    project.write("foreach: [a, b/inner, c]\ninput: raw/c.npy\noutput: out/all.h5:${item}")
    tasks = project.run("--keep-going", code=2)
    assert [task["status"] for task in tasks.values()] == ["ran", "failed", "ran"]
    assert datasets() == {"a": 20, "b": 1, "c": 20}
    assert os.listdir("out") == ["all.h5"]


def test_an_interruption_leaves_no_temporary_file(project, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(key_batch.KeyBatch, "merge", interrupt)
    project.write(EACH)
    with pytest.raises(KeyboardInterrupt):
        project.run()
    assert os.listdir("out") == []
