"""A command that is stopped in mid-write leaves the old file, or none."""

import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tensorprep.io.storage.atomic import AtomicWrite

VALUES = np.arange(1 << 19, dtype=np.int32).reshape(-1, 64)
STALLING = [sys.executable, str(Path(__file__).with_name("stalling.py"))]
CAST = "cast in.npy --dtype int64 --memory 1M --threads 1 -o"


def default_signals():
    """A shell's background jobs, and nohup, would pass these on as ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def files(folder):
    np.save("in.npy", VALUES)
    np.savez("old.npz", kept=[1, 2, 3])
    Path("old.h5").write_bytes(b"the old file")


def stalled(folder, line):
    process = folder.start(line, program=STALLING, preexec_fn=default_signals)
    assert process.stdout.readline() == b"stalled\n", process.communicate()
    assert any(draft.stat().st_size for draft in folder.path.rglob(".tensorprep-*.tmp"))
    return process


@pytest.mark.parametrize(
    ("number", "output"),
    [
        (signal.SIGINT, "old.npz"),
        (signal.SIGINT, "old.h5"),
        (signal.SIGTERM, "old.npz:added"),
        (signal.SIGTERM, "new/folder/out.h5"),
        (signal.SIGHUP, "in.npy"),
    ],
)
def test_a_signal_leaves_everything_as_it_was(folder, number, output):
    before = folder.contents()
    process = stalled(folder, f"{CAST} {output}")
    process.send_signal(number)
    assert process.wait(60) == -number
    assert process.stderr.read() == b""
    assert folder.contents() == before


@pytest.mark.parametrize("output", ["old.npz:added", "new.h5"])
def test_a_kill_leaves_the_old_file_and_the_next_run_tidies_up(folder, output):
    before = folder.contents()
    process = stalled(folder, f"{CAST} {output}")
    process.kill()
    process.wait()
    assert {name: data for name, data in folder.contents().items() if not name.startswith(".")} == before
    assert folder.run(f"{CAST} {output}") == (0, "")
    assert folder.contents().keys() == {*before, output.partition(":")[0]}


def test_tidying_up_spares_the_draft_of_a_running_job(folder):
    process = stalled(folder, f"{CAST} slow.npy")
    assert folder.run(f"{CAST} quick.npy") == (0, "")
    assert process.communicate(timeout=60)[1] == b""
    np.testing.assert_array_equal(np.load("slow.npy"), VALUES)


def test_an_input_that_is_cut_short_meanwhile_is_an_error(folder):
    process = stalled(folder, f"{CAST} out.npy")
    os.truncate("in.npy", 1000)
    assert b"cut short" in process.communicate(timeout=60)[1]
    assert process.returncode == 2
    assert not os.path.exists("out.npy")


@pytest.mark.parametrize("output", ["data.npz", "data.npz:y"])
def test_a_job_that_adds_a_key_waits_for_one_that_is_rewriting_the_file(folder, output):
    np.savez("data.npz", x=VALUES)
    slow = stalled(folder, f"cast data.npz --dtype int64 --memory 1M --threads 1 -o {output}")
    (lock,) = folder.path.glob(".tensorprep-*.lock")
    with open(lock) as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    quick = folder.start("convert old.npz -o data.npz:added")
    slow.communicate(timeout=60)
    assert (slow.returncode, quick.wait(60)) == (0, 0)
    with np.load("data.npz") as data:
        assert data["added"].tolist() == [1, 2, 3]
        assert data[output.partition(":")[2] or "x"].dtype == np.int64


def test_a_rewrite_does_not_undo_what_another_job_added_after_it_was_read(cli, folder, monkeypatch):
    def enter_after_another_job(publication):
        assert folder.run("convert in.npy -o old.npz:added") == (0, "")
        return publication

    monkeypatch.setattr(AtomicWrite, "__enter__", enter_after_another_job)
    assert "another job changed old.npz" in cli.refuses("cast old.npz --dtype int8 -o old.npz")
    assert list(np.load("old.npz")) == ["kept", "added"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cannot_fall_between_two_renames(monkeypatch, number):
    real_replace = os.replace

    def interrupted_replace(draft, target):
        real_replace(draft, target)
        signal.raise_signal(number)

    monkeypatch.setattr(os, "replace", interrupted_replace)
    handler = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), AtomicWrite() as publication:
            publication.temporary_file("train.npz")
            publication.temporary_file("test.npz")
    finally:
        signal.signal(number, handler)
    assert os.path.exists("train.npz")
    assert os.path.exists("test.npz")


def test_a_closed_pipe_ends_the_command_quietly(folder):
    scratch = folder.path / "scratch"
    scratch.mkdir()
    process = folder.start("convert in.npy -o - --temp-dir scratch")
    assert process.stdout.read(2) == b"PK"
    process.stdout.close()
    assert process.wait(60) == -signal.SIGPIPE
    assert process.stderr.read() == b""
    assert not list(scratch.iterdir())


def test_a_signal_that_a_library_swallows_still_publishes_nothing(folder):
    before = folder.contents()
    script = """
import contextlib, signal
from tensorprep.cli import main
from tensorprep.ops import rows
permutation = rows.permutation
def swallowing(*arguments):
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGTERM)
    return permutation(*arguments)
rows.permutation = swallowing
main()
"""
    command = [sys.executable, "-c", script, "shuffle", "in.npy", "--seed", "1", "-o", "out.npy"]
    assert subprocess.run(command).returncode == -signal.SIGTERM
    assert folder.contents() == before
