import io
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import servers

import tensorprep as tp
from tensorprep.pipeline.tasks import cluster

JOBS = """
vars: {root: .}
jobs:
  all: {steps: [concat: "${root}/out/each/*.npy"], output: "${root}/out/all.npy"}
  keys: {foreach: "${root}/out/shards/*.npy", input: "${path}", output: "${root}/out/keys.npz:k${stem}"}
  shards: {input: "${root}/out/all.npy", steps: [shard: 3], output: "${root}/out/shards/{i}.npy"}
  each:
    foreach: ${root}/raw/*.npy
    input: ${path}
    steps: [take: {index: "${root}/rows.npy"}]
    output: ${root}/out/each/${stem}.npy
"""


def npy(values):
    np.save(file := io.BytesIO(), np.array(values))
    return file.getvalue()


def values(data):
    return np.load(io.BytesIO(data)).tolist()


@pytest.fixture
def run(cli):
    def run(options="", text=None, code=0):
        """The reasons of the tasks that ran, by name."""
        if text:
            Path("p.yaml").write_text(text)
        run.printed = "".join(cli(f"run p.yaml --report report.json {options}", code=code))
        tasks = json.loads(Path("report.json").read_text())["tasks"]
        return {task["name"]: task["reason"] for task in tasks if task["status"] == "ran"}

    return run


@pytest.fixture
def expected(run, bucket):
    """The outputs of JOBS on a disk. Its inputs are in the bucket too."""
    Path("raw").mkdir()
    for name, items in {"raw/a-10.npy": [4, 5, 6], "raw/a-9.npy": [1, 2, 3], "rows.npy": [2, 0]}.items():
        Path(name).write_bytes(npy(items))
        bucket.put(name, name)
    run(text=JOBS)
    assert np.load("out/all.npy").tolist() == [3, 1, 6, 4]
    os.remove(".tensorprep/p.yaml.record")
    return {str(path): path.read_bytes() for path in Path("out").rglob("*.np?")}


def outputs(bucket):
    keys = bucket.keys()
    return {key: bucket.get(key) for key in keys if key.startswith("out/")}


def downloads(server):
    return [each.path for each in server.requests if each.method == "GET" and "list-type" not in each.query]


def test_jobs_on_a_bucket_are_ordered_and_rerun_by_version(cli, run, bucket, expected):
    options = f"--set root=s3://{bucket.name}"
    assert f"writes {bucket.url('out/each/a-9.npy')}" in cli(f"run p.yaml {options} --dry-run").out
    assert not outputs(bucket)
    assert len(run(options)) == 7 and outputs(bucket) == expected
    bucket.reset()
    assert run(options) == {} and not downloads(bucket)

    bucket.put("raw/a-9.npy", npy([1, 7, 3]))  # its rows that are taken stay the same
    bucket.delete("out/shards/1.npy")
    assert run(options) == {
        f"each[{bucket.url('raw/a-9.npy')}]": f"its input {bucket.url('raw/a-9.npy')} changed",
        "shards": f"its output {bucket.url('out/shards/1.npy')} is missing",
    }
    assert outputs(bucket) == expected


def test_what_is_no_longer_made_is_passed_over_or_removed(run, bucket, expected):
    options = f"--set root=s3://{bucket.name}"
    run(options)
    bucket.delete("raw/a-9.npy")
    run(options, JOBS.replace("shard: 3", "shard: 2"))
    assert values(bucket.get("out/all.npy")) == [6, 4]
    assert "out/shards/2.npy" not in outputs(bucket) and "out/each/a-9.npy" in outputs(bucket)
    run(f"{options} --clean")
    assert "out/each/a-9.npy" not in outputs(bucket)
    assert list(np.load(io.BytesIO(bucket.get("out/keys.npz")))) == ["k0", "k1"]


def test_a_folder_is_compared_by_one_listing(run, bucket):
    tp.save({"x": np.arange(4)}, "a.zarr")
    run(text=f"input: {bucket.put('a.zarr', 'a.zarr')}:x\noutput: o.npy")
    bucket.reset()
    assert run() == {} and (bucket.count("GET"), downloads(bucket)) == (1, [])
    tp.save({"x": np.arange(4)[::-1]}, "a.zarr")
    bucket.put("a.zarr", "a.zarr")
    assert run() and np.load("o.npy").tolist() == [3, 2, 1, 0]


def test_a_file_without_a_version_is_never_taken_as_unchanged(run, web):
    run(text=f"input: {web.put('a.npy', npy([1]))}\noutput: o.npy")
    os.utime(web.folder / "a.npy", (1e9, 1e9))
    web.inject(servers.omit("etag"))
    assert run() and not run()  # the time of the last change is a version
    web.inject(servers.omit("last-modified"))
    assert run() and "no version" in run()[""]


def test_a_failure_to_ask_fails_its_task_alone(run, web):
    urls = [web.put(name, npy([1])) for name in ("a.npy", "b.npy")]
    run(text=f"foreach: {urls}\ninput: ${{path}}\noutput: ${{stem}}.npy")
    web.put("b.npy", npy([2]))
    web.inject(servers.status(403), match="a.npy")
    assert list(run("--keep-going", code=2)) == [urls[1]]
    assert "missing" not in run.printed and "no such" not in run.printed


def check_applied_once(run, bucket, options=""):
    url = bucket.put("a.npy", npy([1, 2, 3]))
    run(options, f"input: {url}\nsteps: [take: {{index: '9'}}]\noutput: {url}", code=2)
    bucket.put("a.npy", npy([1, 2, 3, 4]))  # a task that failed has not been applied
    assert run(options, f"input: {url}\nsteps: [slice: '1:']\noutput: {url}") and not run(options)
    shutil.rmtree(".tensorprep")
    run(options, code=2)
    assert "already been applied" in run.printed and values(bucket.get("a.npy")) == [2, 3, 4]
    bucket.put("a.npy", npy([1, 2, 3, 4]))
    assert run(options) and values(bucket.get("a.npy")) == [2, 3, 4]


def test_a_task_in_place_is_applied_once(run, bucket):
    check_applied_once(run, bucket)


def test_make_always_asks_about_urls(cli, run, bucket):
    Path("a.npy").write_bytes(npy([1]))
    run("--depfile p.d", f"input: {bucket.put('a.npy', 'a.npy')}\noutput: o.npy")
    assert Path("p.d").read_text().replace("\\\n", "").split("\n")[0].split() == [
        "o.npy:",
        "p.yaml",
        ".tensorprep/always",
    ]
    run("--depfile p.d", f"input: a.npy\noutput: {bucket.url('o.npy')}", code=2)
    assert "--depfile-target" in run.printed
    run("--depfile p.d --depfile-target done")
    assert ".tensorprep/always" in Path("p.d").read_text() and "s3" not in Path("p.d").read_text()
    for options in ("{}p.yaml", "p.yaml --depfile {}p.d"):
        assert "is a URL" in cli.refuses(f"run {options.format(bucket.url())}")
    cli(f"run p.yaml --report {bucket.url('r.json')}")
    assert json.loads(bucket.get("r.json"))["tasks"][0]["outputs"] == [{"path": bucket.url("o.npy"), "sha256": None}]


SIGNED = """
vars: {url: , rows: }
jobs:
  one: {input: "${url}", steps: [take: {index: "${rows}"}], output: one.npy}
  named: {input: "${url}", steps: [compute: {assignments: x = x + y, with: "y=${url}"}], output: named.npy}
  lone: {foreach: "${url}", input: "${path}", output: "lone/${stem}.npy"}
  listed: {foreach: ["${url}", "${rows}"], steps: [concat: ["${path}", "${url}"]], output: "listed/${stem}.npy"}
  mapped: {foreach: [{file: "${url}"}], input: "${file}", output: mapped.npy}
"""


def test_a_signature_is_sent_but_never_shown_kept_or_compared(cli, run, web):
    def signed(name, signature):
        return f"{web.url(name).replace('//', '//me:SECRET-word@')}?X-Amz-Expires=9&X-Amz-Signature=SECRET-{signature}"

    def options(signature, name="a-b.npy"):
        return f"--set 'url={signed(name, signature)}' --set 'rows={signed('rows.npy', signature)}' -v"

    web.put("a-b.npy", npy([1, 2, 3]))
    web.put("rows.npy", npy([2, 0]))
    Path("p.yaml").write_text(SIGNED)
    shown = [*cli(f"run p.yaml --dry-run {options(1)}")]
    assert len(run(f"{options(1)} --depfile p.d")) == 6
    assert all(each.query.endswith("SECRET-1") for each in web.requests)
    shown += [run.printed, Path("report.json").read_text()]
    assert run(options(2)) == {} and web.requests[-1].query.endswith("SECRET-2")
    shown += cli(f"run p.yaml {options(3, 'absent.npy')}", code=2)
    web.inject(servers.status(403))
    run(f"{options(4)} --debug --keep-going", code=2)
    shown += [run.printed, cli.refuses(f"run '{signed('p.yaml', 5)}'")]
    Path("bad.yaml").write_text(f"steps: {signed('a', 6)}")
    shown.append(cli.refuses("run bad.yaml"))
    os.remove("bad.yaml")
    assert not [text for text in shown if "SECRET" in text]
    assert not [path for path in Path().rglob("*") if path.is_file() and b"SECRET" in bytes(path) + path.read_bytes()]


def test_a_url_that_is_a_name_keeps_its_query(cli):
    np.savez("a.npz", page=["http://a/b?sig=1", "http://a/b?sig=2"], x=[1, 2])
    for number in (1, 2):
        step = {"take": {"names": [f"http://a/b?sig={number}"], "among": ":page"}}
        tp.run({"input": "a.npz", "steps": [step], "output": "o.npz"})
        assert np.load("o.npz")["x"].tolist() == [number]


def test_files_are_inspected_where_they_are(cli, bucket, web):
    first, second = bucket.put("a.npy", npy([1, 2])), web.put("a.npy", npy([1, 3]))
    signed = f"'{second}?sig=SECRET'"
    shown = [*cli(f"info {signed}"), *cli(f"show {signed}"), *cli(f"diff {first} {signed}", code=1)]
    shown += [*cli(f"plot {signed}"), *cli(f"check {first} {signed} --finite")]
    assert shown[-2] == f"{first}: ok\n{second}: ok\n" and "SECRET" not in "".join(shown)
    cli(f"plot {first} -o {bucket.url('a.png')}")
    assert bucket.get("a.png").startswith(b"\x89PNG")
    cli(f"check {bucket.put('cut.npy', npy([1, 2])[:-1])} --finite", code=1)
    cli.refuses(f"check {bucket.url('absent.npy')} --finite")
    web.inject(servers.status(403), method="GET")
    cli.refuses(f"check {second} --finite")  # nothing was found out about the file


def test_workers_need_no_folder_of_the_client(run, bucket, web, expected, tmp_path, tmp_path_factory):
    from distributed import Client

    def isolate(parent, hidden):
        def refuse(event, arguments):
            if (event == "open" or event.startswith("os.")) and hidden in repr(arguments):
                raise RuntimeError(f"a worker has used the client's folder: {event} {arguments}")

        os.chdir(tempfile.mkdtemp(dir=parent))
        tempfile.tempdir = tempfile.mkdtemp(dir=parent)
        sys.addaudithook(refuse)

    with cluster.local_cluster(2) as started, Client(started, set_as_default=False) as client:
        client.run(isolate, tmp_path_factory.mktemp("workers"), str(tmp_path))
        scheduler = f"--scheduler {client.scheduler.address}"
        options = f"--set root=s3://{bucket.name} {scheduler}"
        assert len(run(options)) == 7 and outputs(bucket) == expected
        assert run(options) == {}

        url = f"{web.put('a.npy', npy(range(8)))}?sig=SECRET"
        run(f"{scheduler} -v", f"input: {url}\nsteps: [shard: 4]\noutput: {bucket.url('{i}.npy')}")
        assert "4 shards in 4 ranges" in run.printed and values(bucket.get("3.npy")) == [6, 7]
        assert {each.query for each in web.requests} == {"sig=SECRET"} and run(scheduler) == {}
        check_applied_once(run, bucket, scheduler)
