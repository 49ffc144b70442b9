import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

from tensorprep.engine.runtime.context import Settings
from tensorprep.pipeline.language.jobs import read_jobs
from tensorprep.pipeline.tasks import attempt, cluster, execution
from tensorprep.pipeline.tasks.record import read_content_stamp

PIPELINE = """
jobs:
  each: {foreach: raw/*.npy, input: "${path}", steps: [shuffle: 3, to-coo], output: "out/each/${stem}.npz"}
  keys: {foreach: out/each/*.npz, input: "${path}", output: "out/all.h5:${stem}"}
  rows: {input: data.npz, steps: [take: {where: labels > 3}, to-csr: {key: features}], output: out/rows.npz}
"""
SHARDS = "input: data.npz\nsteps: [{}, shard: 7, to-csr: {{key: features}}]\noutput: out/{{i}}.npz"


def same_bytes_as_here(project, text, options):
    project.write(text)
    here = project.run()
    expected = project.contents("out")
    shutil.rmtree("out")
    there = project.run(options)
    assert project.contents("out") == expected
    assert [(task["inputs"], task["outputs"]) for task in there.values()] == [
        (task["inputs"], task["outputs"]) for task in here.values()
    ]
    messages = project.err
    assert project.ran() == []
    return messages


@pytest.fixture(scope="module")
def client():
    with cluster.local_cluster(2) as started, Client(started, set_as_default=False) as client:
        yield client


@pytest.fixture
def scheduler(client):
    return f"--scheduler {client.scheduler.address}"


@pytest.mark.parametrize("options", ["--jobs 2", "--scheduler local --jobs 2"])
def test_workers_of_our_own_give_the_same_bytes_and_are_stopped(project, options):
    def workers():
        children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
        return {child.pid for child in children if "spawn_main" in " ".join(child.cmdline())}

    before = workers()
    same_bytes_as_here(project, PIPELINE, options)
    assert workers() == before


def test_a_task_too_large_for_its_share_gets_the_whole_budget(project):
    np.save("raw/wide.npy", np.zeros((1, 4 << 20), np.uint8))
    project.write("foreach: [raw/a.npy, raw/wide.npy]\ninput: ${path}\nsteps: [to-row-sparse]\noutput: out/${stem}.npz")
    assert "Raise --memory" in project.run("--memory 200M", code=2)["raw/wide.npy"]["error"]
    assert len(project.ran("--jobs 2 --memory 400M --force")) == 2


def test_the_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    listening = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}


def test_shards_are_shared_out_by_ranges(project, scheduler):
    assert "7 shards in 4 ranges" in same_bytes_as_here(project, SHARDS.format("slice: '2:'"), f"{scheduler} -v")


@pytest.mark.parametrize("op", ["to-coo", "to-csc"])
def test_shards_that_no_range_of_rows_gives_stay_with_one_worker(project, scheduler, op):
    text = SHARDS.format(f"{op}: {{key: features}}")
    assert "ranges" not in same_bytes_as_here(project, text, f"{scheduler} -v")


def test_a_workers_error_keeps_its_place(project, scheduler):
    project.write("foreach: [2, 9]\ninput: raw/a.npy\nsteps:\n- take: ${item}\noutput: out/${item}.npy")
    tasks = project.run(f"{scheduler} --keep-going", code=2)
    assert tasks["2"]["status"] == "ran"
    assert tasks["9"]["error"].startswith("p.yaml, line 4, step 1 (take)")


@pytest.mark.parametrize("text", [PIPELINE, SHARDS.format("convert")], ids=["jobs", "shards"])
def test_a_worker_killed_while_writing_changes_nothing(project, client, scheduler, tmp_path, text):
    fuse = tmp_path / "fuse"
    fuse.touch()

    def arm(fuse):
        replace = os.replace

        def die_once(*paths):
            try:
                os.unlink(fuse)
            except FileNotFoundError:
                return replace(*paths)
            return os.kill(os.getpid(), signal.SIGKILL)

        os.replace = die_once

    client.wait_for_workers(2)
    client.run(arm, str(fuse))
    same_bytes_as_here(project, text, scheduler)
    assert not fuse.exists()


def test_a_repeated_request_does_not_work_on_its_own_result(project):
    project.write('input: raw/a.npy\nsteps: [slice: "1:"]\noutput: raw/a.npy')
    request = execution.Request(
        read_jobs("p.yaml", {})[0].pipeline({}), Settings(), {}, {"raw/a.npy": read_content_stamp("raw/a.npy")}
    )
    assert execution.execute(request).error is None
    assert "changed after this task was handed out" in str(execution.execute(request).error)
    assert len(np.load("raw/a.npy")) == 5


def test_another_version_on_a_worker_is_refused(project, client, scheduler, monkeypatch):
    monkeypatch.setattr(cluster, "__version__", "99")
    assert "this is tensorprep 99, but tcp://127.0.0.1" in project.refusal(PIPELINE, scheduler)


def test_an_unreachable_scheduler_is_refused(project, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as closed:
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
    assert f"no Dask scheduler answers at {address}" in project.refusal(PIPELINE, f"--scheduler {address}")


def test_a_relative_temporary_folder_is_the_clients(project, scheduler):
    np.save("big.npy", np.arange(1 << 18))
    project.write("input: big.npy\nsteps: [shuffle: 0]\noutput: out.npy")
    assert os.path.abspath("missing") in project.run(f"{scheduler} --memory 2M --temp-dir missing", code=2)[""]["error"]


@pytest.fixture
def own_cluster(monkeypatch):
    """One worker in this process, which a test may patch or close."""
    monkeypatch.setattr(cluster, "LOST_SECONDS", 1.0)
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    started = LocalCluster(n_workers=1, threads_per_worker=1, processes=False, memory_limit=0, **options)
    yield started
    with dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):  # the scheduler may be gone
        started.close()


def pause_before_publishing(monkeypatch, action):
    """Call `action` once a task has written its temporary file, and hold the task until it is told to stop."""
    checkpoint, stopped = execution.RecordingReporter.checkpoint, threading.Event()

    def paused(reporter):
        threading.Thread(target=action).start()
        try:
            for _ in range(500):
                time.sleep(0.02)
                checkpoint(reporter)
        finally:
            stopped.set()

    monkeypatch.setattr(execution.RecordingReporter, "checkpoint", paused)
    return stopped


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_a_signal_to_the_client_stops_the_workers_writes(project, own_cluster, monkeypatch, number):
    project.write("foreach: [1, 2, 3]\ninput: data.npz\noutput: out/${item}.npz")
    os.mkdir("out")
    stopped = pause_before_publishing(monkeypatch, lambda: process.send_signal(number))
    with start(f"-q --scheduler {own_cluster.scheduler_address}") as process:
        assert (process.communicate()[1], process.returncode) == ("", -number)
    if number == signal.SIGKILL:
        assert stopped.wait(5)
        time.sleep(0.2)
    assert os.listdir("out") == []


@pytest.mark.parametrize(("lost", "message"), [("worker", "lost its last worker"), ("scheduler", "was lost")])
def test_a_lost_cluster_is_an_error_that_says_so(project, own_cluster, monkeypatch, lost, message):
    server = own_cluster.workers[0] if lost == "worker" else own_cluster.scheduler
    pause_before_publishing(monkeypatch, lambda: own_cluster.sync(server.close))
    project.write("input: data.npz\noutput: out.npz")
    project.run(f"--scheduler {own_cluster.scheduler_address}", code=2)
    assert message in project.err and own_cluster.scheduler_address in project.err
    assert not Path("out.npz").exists()


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize("output", ["out/${item}.npz", "out/all.npz:k${item}"])
def test_an_output_that_the_client_cannot_see_is_an_error(project, own_cluster, monkeypatch, output, older):
    def write_elsewhere(request, reporter):
        response = execution.execute(request, reporter)
        for path in Path("out").iterdir():
            path.unlink()
            if older and path.suffix == ".npz":
                np.savez(path, x=[0])
        return response

    monkeypatch.setattr(cluster, "execute", write_elsewhere)
    monkeypatch.setattr(attempt, "VISIBLE_SECONDS", 0.1)
    project.write(f"foreach: [1, 2]\ninput: data.npz\noutput: {output}")
    tasks = project.run(f"--scheduler {own_cluster.scheduler_address}", code=2)
    assert "does not see that file" in tasks["1"]["error"]


def start(options):
    command = [sys.executable, "-m", "tensorprep", "run", "p.yaml", *options.split()]
    # A shell's background job ignores SIGINT, and so would its children.
    hear_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=hear_interrupts)


@pytest.mark.parametrize("options", ["", "--jobs 2"])
def test_an_interrupted_batch_resumes_and_leaves_no_litter(project, options):
    project.write(f"foreach: {list(range(200))}\ninput: data.npz\nsteps:\n- shuffle: ${{i}}\noutput: out/${{i}}.npz")
    with start(options) as process:
        next(line for line in process.stderr if line.startswith("20:"))
        process.terminate()
        process.stderr.read()
    assert process.returncode == -signal.SIGTERM
    assert 0 < len(project.ran()) < 190
    assert sorted(project.contents("out")) == sorted(f"{i}.npz" for i in range(200))


def test_concurrent_runs_share_the_record(project):
    steps = "input: data.npz\nsteps:\n- shuffle: ${i}\noutput: ${to}/${i}.npz"
    project.write(f"vars: {{to: x}}\nforeach: {list(range(40))}\n{steps}")
    for process in [start(f"-q --set to={folder}") for folder in "aab"]:
        assert (process.communicate()[1], process.returncode) == ("", 0)
    assert project.ran("--set to=a") == project.ran("--set to=b") == []
