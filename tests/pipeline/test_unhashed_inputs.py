"""An input that would take longer to hash than its task took is known by its stamp alone."""

import hashlib
import os
from pathlib import Path

import numpy as np
import pytest

from tensorprep.pipeline.tasks import execution, record

SLICE = "input: large.npy\nsteps: [slice: ':2']\noutput: o.npy"


@pytest.fixture
def hashed(project, monkeypatch):
    """The names of the files that are hashed, where 1,000 bytes are many and every stamp is reliable at once."""
    names, hash_file = [], record._hash_file

    def spy(path, *rest):
        names.append(os.path.basename(path))
        return hash_file(path, *rest)

    monkeypatch.setattr(record, "_hash_file", spy)
    monkeypatch.setattr(record, "_TICK", -(10**10))
    monkeypatch.setattr(record, "_COARSE_TICK", -(10**10))
    monkeypatch.setattr(execution, "_ALWAYS_HASHED_BYTES", 1000)
    monkeypatch.setattr(execution, "_HASHED_BYTES_PER_SECOND", 0)
    np.save("large.npy", np.arange(500))
    project.write(SLICE)
    return names


def touch(path):
    os.utime(path, ns=(0, os.stat(path).st_mtime_ns + 10**9))


def test_an_unchanged_input_is_up_to_date_without_a_hash(cli, hashed):
    cli("run p.yaml")
    assert "up to date" in cli("run p.yaml")[1]
    assert "up to date" in cli("run p.yaml --dry-run")[0]
    cli("run p.yaml --check")
    assert hashed == ["o.npy"]


def test_a_new_stamp_reruns_the_task(cli, hashed):
    cli("run p.yaml")
    touch("large.npy")
    assert "its input large.npy has a new time, and was too large to hash" in cli("run p.yaml")[1]
    status = os.stat("large.npy")
    np.save("other.npy", np.arange(500)[::-1])
    os.utime("other.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    os.replace("other.npy", "large.npy")
    cli("run p.yaml")
    assert np.load("o.npy").tolist() == [499, 498]


@pytest.mark.parametrize(
    "changes",
    [
        [(execution, "_ALWAYS_HASHED_BYTES", 10_000)],
        [(execution, "_HASHED_BYTES_PER_SECOND", 1e15)],
        [(record, "_TICK", 10**15), (record, "_COARSE_TICK", 10**15)],
    ],
    ids=["small input", "long task", "unreliable stamp"],
)
def test_other_inputs_are_hashed(cli, hashed, monkeypatch, changes):
    for change in changes:
        monkeypatch.setattr(*change)
    cli("run p.yaml")
    touch("large.npy")
    assert "up to date" in cli("run p.yaml")[1]


def test_a_stamp_must_be_reliable_before_the_task_reads_the_file(cli, hashed, monkeypatch):
    def run_slowly(*arguments, run=execution.run_pipeline, **options):
        monkeypatch.setattr(record, "_is_reliable", lambda _: True)
        return run(*arguments, **options)

    monkeypatch.setattr(record, "_is_reliable", lambda _: False)
    monkeypatch.setattr(execution, "run_pipeline", run_slowly)
    cli("run p.yaml")
    assert "large.npy" in hashed


def test_an_input_that_changes_before_it_is_recorded_is_stale(cli, hashed, monkeypatch):
    def run_and_overwrite(*arguments, run=execution.run_pipeline, **options):
        written = run(*arguments, **options)
        np.save("large.npy", np.arange(500)[::-1])
        touch("large.npy")
        return written

    monkeypatch.setattr(execution, "run_pipeline", run_and_overwrite)
    cli("run p.yaml")
    assert "large.npy changed" in cli("run p.yaml --check", code=1)[0]


def test_a_task_in_place_has_all_its_files_hashed(cli, project, hashed):
    np.save("order.npy", np.roll(np.arange(500), 1))
    project.write("input: large.npy\nsteps: [take: order.npy]\noutput: large.npy")
    cli("run p.yaml")
    touch("order.npy")
    touch("large.npy")
    assert "up to date" in cli("run p.yaml")[1]
    assert np.load("large.npy")[:2].tolist() == [499, 0]


@pytest.mark.parametrize(("options", "status"), [("", "fresh"), ("--force", "ran")])
def test_a_report_has_the_hash_which_is_then_kept(cli, project, hashed, options, status):
    cli("run p.yaml")
    task = project.run(options)[""]
    assert task["status"] == status
    assert task["inputs"][0]["sha256"] == hashlib.sha256(Path("large.npy").read_bytes()).hexdigest()
    cli("run p.yaml --force")
    touch("large.npy")
    assert "up to date" in cli("run p.yaml")[1]
