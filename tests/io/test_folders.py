"""Folders as inputs and outputs, through a format that keeps each array in a .npy file."""

import os
from pathlib import Path

import numpy as np
import pytest

from tensorprep.cli.process import run_command
from tensorprep.engine.sources.basic import load_values
from tensorprep.io import registry
from tensorprep.io.npz.npy import read_npy
from tensorprep.model.bundle import Bundle


def is_arrays(folder):
    return all(name.endswith(".npy") for name in folder.list_members())


def read_arrays(folder):
    return Bundle({name[:-4]: read_npy(folder.open_member(name)).arrays["x"] for name in folder.list_members()})


def write_arrays(bundle, output):
    for key, source in bundle.arrays.items():
        path = Path(output.path, f"{key}.npy")
        path.parent.mkdir(exist_ok=True)
        np.save(path, load_values(source))


def contents(folder):
    return {str(path.relative_to(folder)): np.load(path).tolist() for path in Path(folder).rglob("*.npy")}


@pytest.fixture(autouse=True)
def arrays_format(cli, monkeypatch):
    format = registry.Format(
        "arrays",
        holds_many_arrays=True,
        write=write_arrays,
        recognises_folder=is_arrays,
        read_folder=read_arrays,
        owns_folder=is_arrays,
        may_replace=lambda bundle, folder: is_arrays(folder),
    )
    monkeypatch.setattr(registry, "_FORMATS", (format, *registry._FORMATS))
    monkeypatch.setitem(registry.FORMATS, "arrays", format)
    np.savez("in.npz", a=[1, 2], **{"g/b": [3, 400]})
    write("convert in.npz", "out")


def write(command, target, code=0):
    """Run a command whose output has the folder format, which --format does not know."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tensorprep.io.writing.output_format", lambda *_: registry.FORMATS["arrays"])
        assert run_command([*command.split(), "-o", target]) == code


def test_a_folder_is_read_whole_or_by_key(cli):
    cli("convert out -o all.npz")
    assert {key: array.tolist() for key, array in np.load("all.npz").items()} == {"a": [1, 2], "g/b": [3, 400]}
    cli("convert out:g/b -o b.npy")
    assert np.load("b.npy").tolist() == [3, 400]


def test_a_folder_is_replaced_whole():
    write("slice out 1:", "out/")
    assert contents("out") == {"a.npy": [2], "g/b.npy": [400]}
    write("convert in.npz:a", "out:c")
    assert contents("out") == {"a.npy": [2], "g/b.npy": [400], "c.npy": [1, 2]}
    write("convert in.npz:a", "out")
    assert contents("out") == {"a.npy": [1, 2]}
    assert sorted(os.listdir()) == ["in.npz", "out"]


def test_a_failure_leaves_the_old_folder():
    write("cast in.npz --key a --key g/b --dtype int8", "out", code=2)
    assert contents("out") == {"a.npy": [1, 2], "g/b.npy": [3, 400]}
    assert sorted(os.listdir()) == ["in.npz", "out"]


def test_a_folder_with_other_files_is_neither_read_nor_replaced(cli):
    Path("out/thesis.txt").write_text("mine")
    assert "directory" in cli.refuses("info out")
    write("convert in.npz:a", "out", code=2)
    assert Path("out/thesis.txt").read_text() == "mine"


def test_a_file_is_not_replaced_by_a_folder():
    write("convert out", "in.npz", code=2)
    assert np.load("in.npz")["a"].tolist() == [1, 2]
