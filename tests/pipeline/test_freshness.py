import hashlib
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import tensorprep
from tensorprep.pipeline.tasks import freshness, record

PIPELINE = """
vars: {seed: 1}
input: data.npz
steps:
  - shuffle: {seed: "${seed}", axis: 0}
  - take: raw/a.npy
output: o.npz
"""
RECORD = Path(".tensorprep/p.yaml.record")


@pytest.fixture
def done(project):
    project.write(PIPELINE)
    project.run()
    return project


def overwrite_keeping_size_and_time(path):
    status = os.stat(path)
    np.save(path, np.load(path)[::-1])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda: overwrite_keeping_size_and_time("raw/a.npy"), "its input raw/a.npy changed"),
        (lambda: np.savez("data.npz", x=np.arange(9)), "its input data.npz changed"),
        (lambda: os.unlink("o.npz"), "its output o.npz is missing"),
        (lambda: Path("o.npz").write_text("mine"), "its output o.npz changed"),
        (lambda: Path("p.yaml").write_text(PIPELINE.replace("seed: 1", "seed: 2")), "step 1 (shuffle) changed"),
        (lambda: Path("p.yaml").write_text(PIPELINE.replace("  - take: raw/a.npy\n", "")), "(take) was removed"),
        (lambda: shutil.rmtree(".tensorprep"), "no record"),
        (lambda: RECORD.write_bytes(RECORD.read_bytes()[:-9]), "no record"),
        (lambda: RECORD.write_bytes(RECORD.read_bytes().replace(b"raw/a", b"raw/b")), "no record"),
        (lambda: RECORD.write_bytes(b"\xff\0[[\n00000000 \n"), "no record"),
    ],
)
def test_a_change_is_found_explained_and_redone_once(done, change, reason):
    change()
    before = done.contents()
    done.run("--check", code=1)
    assert reason in done.out
    assert {**done.contents(), "report.json": 0} == {**before, "report.json": 0}
    assert done.ran() == [""]
    assert reason in done.err
    assert done.ran() == []
    done.run("--check")


@pytest.mark.parametrize(("module", "name"), [(freshness, "__version__"), (record, "_VERSION")])
def test_another_version_reruns(done, monkeypatch, module, name):
    monkeypatch.setattr(module, name, "99")
    assert done.ran() == [""]


def test_what_changes_no_result_reruns_nothing(done, tmp_path, monkeypatch):
    os.utime("data.npz")
    done.write("# a comment" + PIPELINE.replace('{seed: "${seed}", axis: 0}', "{axis: 0, seed: 1}"))
    assert done.ran("--threads 1 --memory 64M") == []
    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path / "moved"))
    assert done.ran() == []
    assert done.ran("--force") == [""]


def test_unchanged_files_are_not_read_again(done, monkeypatch):
    monkeypatch.setattr(record, "_TICK", 0)
    monkeypatch.setattr(record, "_COARSE_TICK", 0)
    done.run()
    monkeypatch.setattr(record, "hashlib", None)
    assert done.ran() == []


def test_the_report_has_the_hashes(done):
    task = done.run()[""]
    assert [file["path"] for file in task["inputs"] + task["outputs"]] == ["data.npz", "raw/a.npy", "o.npz"]
    for file in task["inputs"] + task["outputs"]:
        assert file["sha256"] == hashlib.sha256(Path(file["path"]).read_bytes()).hexdigest()


def test_an_input_that_is_only_named_like_the_outputs_is_tracked(project):
    project.write("input: 2020.npy\nsteps: [shard: 2]\noutput: '{i}.npy'")
    for values in ([1, 2], [3, 4]):
        np.save("2020.npy", values)
        assert (project.ran(), project.ran()) == ([""], [])
        assert np.load("1.npy").tolist() == values[1:]


def test_tasks_that_fill_keys_of_one_file_stay_fresh(project):
    project.write(
        """
        jobs:
          derived: {input: "all.npz:b", steps: [slice: ":1"], output: "all.npz:head"}
          each: {foreach: raw/*.npy, input: "${path}", output: "all.npz:${stem}"}
        """
    )
    assert (len(project.ran()), project.ran()) == (4, [])
    np.save("raw/b.npy", [5, 6])
    assert (project.ran(), project.ran()) == (["each[raw/b.npy]", "derived"], [])
    assert np.load("all.npz")["head"].tolist() == [5]


def test_an_equal_intermediate_file_spares_later_jobs(project):
    project.write(
        "jobs:\n a: {input: raw/a.npy, steps: [slice: ':2'], output: a.npy}\n b: {input: a.npy, output: b.npy}"
    )
    project.run()
    np.save("raw/a.npy", [0, 1, 99])
    assert project.ran() == ["a"]


def test_parts_are_tracked_and_what_was_printed_is_printed_again(project):
    project.write("input: data.npz\nsteps: [batch: {size: 10, json: yes}]\noutput: out/{i}.npz")
    project.run()
    printed = project.out
    assert (project.ran(), project.out) == ([], printed) and printed
    os.rename("out/1.npz", "out/7.npz")
    assert project.ran() == [""]
    project.run("--clean")
    assert sorted(project.contents("out")) == ["0.npz", "1.npz", "2.npz"]


def test_without_a_record_nothing_is_hashed_or_kept(project, monkeypatch):
    monkeypatch.setattr(record, "hashlib", None)
    project.write(PIPELINE)
    assert project.ran("--no-record") == [""]
    assert project.run("--no-record")[""]["outputs"] == [{"path": "o.npz", "sha256": None}]
    assert not Path(".tensorprep").exists()


def test_the_record_stays_small(done):
    for _ in range(40):
        done.run("--force")
    assert len(RECORD.read_bytes().splitlines()) < 25
    assert done.ran() == []


def test_a_record_that_cannot_be_written_costs_only_a_note(project):
    Path(".tensorprep").touch()
    project.write(PIPELINE)
    assert project.ran() == project.ran() == [""]
    assert "next run will redo" in project.err


@pytest.mark.parametrize(
    ("steps", "written", "read"),
    [
        ("[shard: 2]", "o.npz:s{i}", "o.npz:s0"),
        ("[shard: 2]", "o.h5:g/{i:02d}/x", "./raw/../o.h5:g/00"),
        ("[to-csr]", "o.h5:m", "link.h5:m/data"),
        ("[convert]", "o.h5:m", "o.h5:alias"),
    ],
)
@pytest.mark.parametrize("reader_first", [False, True])
def test_a_reader_follows_its_key_under_any_address(project, steps, written, read, reader_first):
    os.symlink("o.h5", "link.h5")
    with h5py.File("o.h5", "w") as file:
        file["m"], file["alias"] = [[0]], h5py.SoftLink("/m")
    path = written.partition(":")[0]
    jobs = [
        f"  maker: {{input: in.npy, steps: {steps}, output: '{written}'}}",
        f"  reader: {{input: '{read}', output: '{path}:copy'}}",
    ]
    project.write("\n".join(["jobs:", *(reversed(jobs) if reader_first else jobs)]))
    for value in (2, 3):
        np.save("in.npy", np.full((2, 2), value))
        assert (project.ran(), project.ran()) == (["maker", "reader"], [])
        assert set(tensorprep.load(f"{path}:copy").flat) == {value}


def test_a_symlink_that_leads_to_another_file_is_a_change(project):
    project.write("input: link.npy\noutput: o.npy")
    for target in ("raw/a.npy", "raw/b.npy"):
        Path("link.npy").unlink(missing_ok=True)
        os.symlink(target, "link.npy")
        assert (project.ran(), project.ran()) == ([""], [])
        assert np.array_equal(np.load("o.npy"), np.load(target))


def test_a_key_that_a_pattern_also_writes_is_refused(project):
    text = """
        jobs:
          one: {input: raw/a.npy, steps: [shard: 2], output: "o.npz:s{i}"}
          two: {input: raw/b.npy, output: "o.npz:s1"}
        """
    assert "would both write" in project.refusal(text)


def test_every_piece_of_a_large_file_counts_on_any_number_of_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "_PIECE_BYTES", 64)
    monkeypatch.setattr(record, "_READ_BYTES", 16)
    monkeypatch.setattr("tensorprep.engine.runtime.threads._SHORT_RUN_SECONDS", 0)
    path, data = tmp_path / "file", bytes(range(200))
    changed = [data[:place] + b"\xff" + data[place + 1 :] for place in (0, 63, 64, 199, 200)]
    digests = set()
    for count, content in enumerate([data, data[64:128] + data[:64] + data[128:], b"", *changed], 1):
        path.write_bytes(content)
        digests |= {record.read_state(str(path), threads=threads).xxh3 for threads in (1, 3)}
        assert len(digests) == count
