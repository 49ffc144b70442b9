"""Several files, or a folder, are all old or all new, wherever the command that replaces them is killed."""

import itertools
import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest

from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.io.storage.atomic import AtomicWrite, remove_orphaned_files
from tensorprep.io.storage.journal import JOURNAL, finish_interrupted, settle
from tensorprep.model.errors import FileError

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
NAMES = ["a/0", "a/1", "b/0", "b/store/chunk"]


def publish(text, names=NAMES, remove=()):
    with Runtime(Settings()).active(), AtomicWrite() as atomic:
        for name in names:
            if name.endswith("/chunk"):
                Path(atomic.temporary_folder(os.path.dirname(name), bool), "chunk").write_text(text)
            else:
                Path(atomic.temporary_file(name)).write_text(text)
        for name in remove:
            atomic.remove(name)


def killed(work, step, functions=("rename", "replace")):
    """Do the work in a child that dies before this call of the functions, counted from 0. Return whether it did."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    calls = itertools.count()

    def fatal(function):
        return lambda *args, **options: os._exit(9) if next(calls) == step else function(*args, **options)

    for name in functions:
        setattr(os, name, fatal(getattr(os, name)))
    try:
        work()
    finally:
        os._exit(0)


def publish_files(arrays):
    with AtomicWrite() as atomic:
        for name, values in arrays.items():
            with open(atomic.temporary_file(name), "wb") as file:
                np.save(file, values)


@pytest.mark.parametrize("first", ["a", "b"])
def test_a_kill_at_any_step_leaves_one_version(folder, first):
    outcomes = set()
    for step in itertools.count():
        publish("old", [*NAMES, "a/2"])
        if not killed(lambda: publish("new!", remove=["a/2"]), step, ("rename", "replace", "unlink", "open")):
            break
        for each in (first, "a", "b"):
            remove_orphaned_files(each)
            finish_interrupted(each)
        (version,) = {Path(name).read_text() for name in NAMES}
        assert os.path.exists("a/2") == (version == "old")
        assert [name for name in folder.contents() if ".tensorprep" in name and not name.endswith(".lock")] == []
        outcomes.add(version)
    assert outcomes == {"old", "new!"}


def test_a_kill_while_a_change_is_finished_loses_nothing(folder):
    publish("old")
    assert killed(lambda: publish("new!"), 1)
    assert killed(lambda: settle("a/1"), 1)
    assert killed(lambda: settle("b/store"), 2)
    assert not os.path.exists("b/store")
    settle("b/store")
    assert {Path(name).read_text() for name in NAMES} == {"new!"}


def test_a_later_write_is_not_undone(folder):
    publish("old")
    assert killed(lambda: publish("new!"), 1)
    publish("latest", ["a/1"])
    assert [Path(name).read_text() for name in NAMES] == ["new!", "latest", "new!", "new!"]


@pytest.mark.parametrize(
    "damage", [lambda: Path("a/1").write_text("mine!"), lambda: next(Path().glob("a/.*.tmp")).unlink()]
)
def test_a_change_that_cannot_be_finished_is_refused_and_spares_other_files(folder, damage):
    publish("old")
    assert killed(lambda: publish("new!"), 1)
    damage()
    before = folder.contents()
    with pytest.raises(FileError, match="interrupted"):
        settle("a/0")
    publish("other", ["a/other"])
    assert before.items() <= folder.contents().items() | {each for each in before.items() if each[0].endswith(".lock")}


def test_a_rename_that_fails_is_tried_again_by_the_next_reader(folder, monkeypatch):
    def replace_one(temporary, target, real=os.replace):
        return real(temporary, target if target.endswith("a/0") else "no/such/folder")

    publish("old")
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace_one)
        with pytest.raises(FileError, match="interrupted"):
            publish("new!")
    settle("b/0")
    assert {Path(name).read_text() for name in NAMES} == {"new!"}


def test_a_glob_finds_the_parts_that_had_no_name_yet(folder, cli):
    assert killed(lambda: publish_files({f"p/{i}/x.npy": [i] for i in range(3)}), 1)
    Path("p.yaml").write_text("steps: [{concat: p/*/x.npy}]\noutput: all.npy")
    cli("run p.yaml")
    assert np.load("all.npy").tolist() == [0, 1, 2]


def test_threads_do_not_mix_their_parts(folder, monkeypatch):
    def replace_slowly(temporary, target, real=os.replace):
        real(temporary, target)
        if target.endswith("a/0") and other.ident is None:
            other.start()
            other.join(0.2)

    other = threading.Thread(target=publish, args=("second", NAMES[::-1]))
    monkeypatch.setattr(os, "replace", replace_slowly)
    publish("first")
    other.join()
    assert {Path(name).read_text() for name in NAMES} == {"second"}


def test_fewer_parts_do_not_hide_among_those_of_an_interrupted_command(folder, cli):
    np.save("in.npy", np.arange(8))
    assert killed(lambda: publish_files({f"p/{i}.npy": [i] for i in range(4)}), 1)
    assert "--clean" in cli.refuses("shard in.npy --count 2 -o p/{i}.npy")
    assert [np.load(f"p/{i}.npy").tolist() for i in range(4)] == [[0], [1], [2], [3]]


def test_a_journal_cannot_reach_out_of_its_folder(folder):
    os.mkdir("data")
    temporary = ".tensorprep-0-1-0.tmp"
    Path("data", temporary).touch()
    Path("data", JOURNAL).write_text(json.dumps(["0", ".", [], [[temporary, "../outside", None, "0 0"]]]))
    assert not finish_interrupted("data")
    assert os.listdir() == ["data"]
