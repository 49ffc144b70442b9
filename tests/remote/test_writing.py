"""Outputs in a bucket. boto3 and zarr-python, which go round our client, tell what is there."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import servers

import tensorprep as tp
from tensorprep.io.registry import FORMATS, writable_formats
from tensorprep.io.storage import bucket_writer, uploads

X = np.arange(24, dtype=np.float32).reshape(6, 4)
REFUSED = servers.status(400)  # which is not retried


@pytest.fixture(autouse=True)
def inputs(cli):
    np.save("x.npy", X)
    np.savez("old.npz", a=X, b=X + 1, c=X + 2)
    np.savez("new.npz", a=-X, b=-X - 1)
    yield
    assert not list(Path().glob("*:")), "a URL was taken for a folder"


@pytest.fixture
def large(monkeypatch):
    """A file of two parts and a last one."""
    monkeypatch.setattr(bucket_writer, "_LEAST_PART_BYTES", 5 << 20)
    np.save("large.npy", np.arange(11 << 17))
    return Path("large.npy")


def objects(bucket):
    return {key: bucket.get(key) for key in bucket.keys()}  # noqa: SIM118


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def arrays(bucket, key):
    return {name: array.tolist() for name, array in np.load(io.BytesIO(bucket.get(key))).items()}


def npz(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def lose_answer(request, answer):
    answer(request)
    return servers.Response(503, {})


def hang_up(request, answer):
    raise ConnectionError


def test_every_format_gives_the_bytes_of_a_local_write(cli, bucket):
    np.save("ids.npy", X.astype(np.int8))
    np.savez("labelled.npz", x=X, y=np.arange(6))
    for name in writable_formats():
        source = {"svmlight": "labelled.npz"}.get(name, "ids.npy" if FORMATS[name].holds_narrow_floats else "x.npy")
        ending = ".safetensors.index.json" if name == "safetensors-index" else (*FORMATS[name].extensions, ".zarr")[0]
        source = "ids.npy" if name in ("ivecs", "ibin") else source
        for target in ("local/", bucket.url()):
            cli(f"convert {source} -o {target}{name}{ending} --format {name}")
    assert objects(bucket) == files("local")


def test_parts_fits_plots_and_python_take_urls(cli, bucket):
    for target in ("local/", bucket.url()):
        cli(f"shard x.npy --count 3 -o {target}part-{{i}}.npy")
        cli(f"normalize x.npy standardize --save-fit {target}fit.npz -o {target}scaled.zarr.zip")
        cli(f"plot x.npy -o {target}x.png")
        tp.save({"x": X}, f"{target}saved.npz")
    assert objects(bucket) == files("local")
    assert len(bucket.keys()) == 7


def test_parts_are_uploaded_at_the_same_time(cli, bucket):
    bucket.inject(servers.before(threading.Barrier(3, timeout=20).wait), method="PUT")
    cli(f"shard x.npy --count 3 -o {bucket.url('part-{i}.npy')}")


@pytest.mark.parametrize("size", [1, (16 << 20) - 1, 16 << 20, 10**9, 80 * 2**30, 5 * 2**40, 40 * 10**12])
def test_parts_keep_to_the_limits_of_s3(size):
    part = bucket_writer.part_size(size)
    assert part == size or 5 << 20 <= part <= 5 << 30
    assert -(-size // part) <= 10_000


def test_an_upload_in_parts_outlasts_faults(cli, bucket, large):
    bucket.inject(servers.status(503), method="PUT", match="partNumber=1", times=1)
    bucket.inject(hang_up, method="PUT", match="partNumber=2", times=1)
    cli(f"convert large.npy -o {bucket.url('a.npy')}")
    assert objects(bucket) == {"a.npy": large.read_bytes()}
    assert bucket.count("PUT") == 5
    assert not bucket.unfinished_uploads()


@pytest.mark.parametrize(("method", "match"), [("PUT", "partNumber=2"), ("POST", "uploadId")])
def test_a_failed_upload_leaves_nothing(cli, bucket, large, method, match):
    url = bucket.put("a.npy", b"old")
    os.mkdir("temp")
    bucket.inject(REFUSED, method=method, match=match)
    assert url in cli.refuses(f"convert large.npy -o {url} --temp-dir temp")
    assert objects(bucket) == {"a.npy": b"old"}
    assert not bucket.unfinished_uploads()
    assert not os.listdir("temp")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_in_mid_upload_leaves_the_old_object(cli, bucket, number):
    np.save("large.npy", np.zeros(17 << 20, np.uint8))
    url = bucket.put("a.npy", b"old")
    os.mkdir("temp")

    def signal_and_stall(request, answer):
        process.send_signal(number)
        bucket.closing.wait()
        raise ConnectionError

    bucket.inject(signal_and_stall, method="PUT", match="partNumber=2")
    process = subprocess.Popen(
        [sys.executable, "-m", "tensorprep", "convert", "large.npy", "-o", url, "--temp-dir=temp"]
    )
    assert process.wait(60) == -number
    assert objects(bucket) == {"a.npy": b"old"}
    if number == signal.SIGKILL:
        assert os.listdir("temp")
        cli(f"convert x.npy -o {url} --temp-dir temp")
    else:
        assert not bucket.unfinished_uploads()
    assert not os.listdir("temp")


def test_a_bad_target_is_refused_before_the_input_is_parsed(cli, bucket, web):
    Path("damaged.npy").write_bytes(b"\x93NUMPY")
    assert "no-such-bucket" in cli.refuses("convert damaged.npy -o s3://no-such-bucket/a.npy")
    assert "only be read" in cli.refuses(f"convert damaged.npy -o {web.url('a.npy')}")
    bucket.inject(servers.status(403), method="POST")
    assert bucket.url("a.npy") in cli.refuses(f"convert damaged.npy -o {bucket.url('a.npy')}")
    assert not web.requests


# Sets of objects


def watch_states(bucket):
    """Return a list that gains what the bucket holds after each change, which is what a kill could leave."""
    states, state, lock = [], objects(bucket), threading.Lock()

    def record(request, answer):
        with lock:
            response = answer(request)
            if request.method == "PUT":
                state[request.path.removeprefix(f"/{bucket.name}/")] = request.body
            elif request.method == "DELETE" or request.query.startswith("delete"):
                for key in state.keys() - bucket.keys():
                    del state[key]
            if state not in states:
                states.append(dict(state))
            return response

    bucket.inject(record)
    return states


def restore(state, folder):
    for key, data in state.items():
        Path(folder, key).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, key).write_bytes(data)


def load_or_none(path):
    try:
        return {name: array.tolist() for name, array in tp.load(path).items()}
    except tp.TensorprepError:
        return None


@pytest.mark.filterwarnings("ignore:Object at .tensorprep-unfinished")
@pytest.mark.parametrize(("old_format", "new_format"), [("zarr2", "zarr2"), ("zarr2", "zarr3")])
def test_a_store_never_opens_as_a_mixture(cli, bucket, old_format, new_format):
    import zarr

    np.savez("new.npz", a=0 * X, b=-X)  # of which the first needs no chunk
    old, new = load_or_none("old.npz"), load_or_none("new.npz")
    cli(f"convert old.npz -o {bucket.url('s.zarr')} --format {old_format}")
    states = watch_states(bucket)
    cli(f"convert new.npz -o {bucket.url('s.zarr')} --format {new_format}")
    cli(f"convert new.npz -o local/s.zarr --format {new_format}")
    assert objects(bucket) == files("local")
    seen = []
    for number, state in enumerate(states):
        restore(state, f"{number}")
        seen.append(load_or_none(f"{number}/s.zarr"))
        for name in ("", "a", "b"):
            try:
                node = zarr.open(f"{number}/s.zarr/{name}", mode="r")
            except FileNotFoundError:
                continue
            found = node[:].tolist() if name else {key: array[:].tolist() for key, array in node.arrays()}
            assert found in ((old[name], new[name]) if name else (old, new))
    assert all(each in (old, None, new) for each in seen)
    assert None in seen


@pytest.mark.parametrize("failing", ["a/c/0/0", "s.zarr/zarr.json"])
def test_the_remains_of_a_store_are_refused_and_replaced(cli, bucket, failing):
    url = bucket.url("s.zarr")
    bucket.inject(REFUSED, method="PUT", match=failing, times=1)
    cli.refuses(f"convert old.npz -o {url}")
    assert "writer was stopped" in cli.refuses(f"info {url}")
    for target in ("local/s.zarr", url):
        cli(f"convert new.npz -o {target}")
    assert objects(bucket) == files("local")


def test_a_store_that_another_job_writes_too_gets_no_root(cli, bucket):
    bucket.inject(servers.before(lambda: bucket.put("s.zarr/a/c/0/0", b"theirs")), method="PUT", match="a/zarr.json")
    assert "another job" in cli.refuses(f"convert new.npz -o {bucket.url('s.zarr')}")
    assert "s.zarr/zarr.json" not in bucket.keys()  # noqa: SIM118


def test_the_marks_of_folders_that_consoles_make_do_no_harm(cli, bucket):
    bucket.put("s.zarr/", b"")
    for source in ("old.npz", "new.npz"):
        cli(f"convert {source} -o {bucket.url('s.zarr')}")
    assert load_or_none(bucket.url("s.zarr")) == load_or_none("new.npz")


def test_other_files_are_not_lost_to_a_store(cli, bucket):
    cli(f"convert old.npz -o {bucket.url('s.zarr')}")
    bucket.put("s.zarr/notes.txt", b"mine")
    bucket.put("file.zarr", b"mine")
    before = objects(bucket)
    assert "holds other files" in cli.refuses(f"convert x.npy -o {bucket.url('s.zarr')}")
    assert "is a file" in cli.refuses(f"convert x.npy -o {bucket.url('file.zarr')}")
    assert "inside the Zarr store" in cli.refuses(f"convert x.npy -o {bucket.url('s.zarr/x.npy')}")
    assert objects(bucket) == before


@pytest.mark.parametrize(("old_source", "has_gap"), [("old.npz", False), ("same_shards.npz", True)])
def test_an_index_never_names_the_shards_of_another_write(cli, bucket, old_source, has_gap):
    np.savez("same_shards.npz", a=X, b=X + 1)
    name = "m.safetensors.index.json"
    cli(f"convert {old_source} -o {bucket.url(name)} --shard-size 100")
    states = watch_states(bucket)
    for target in ("local/", bucket.url()):
        cli(f"convert new.npz -o {target}{name} --shard-size 100")
    assert objects(bucket) == files("local")
    assert len(set(json.loads(bucket.get(name))["weight_map"].values())) == 2
    for number, state in enumerate(states):
        restore(state, f"{number}")
        if name in state:
            assert load_or_none(f"{number}/{name}") in (load_or_none(old_source), load_or_none("new.npz"))
    assert any(name not in state for state in states) == has_gap


def test_megatrons_old_index_goes_before_its_tokens_change(cli, bucket):
    cli(f"convert x.npy -o {bucket.url('t.idx')}")
    bucket.inject(REFUSED, method="PUT", match="t.idx")
    cli.refuses(f"convert new.npz:a -o {bucket.url('t.idx')}")
    assert bucket.keys() == ["t.bin"]


# Updates


@pytest.mark.parametrize("exists", [False, True])
def test_a_key_joins_what_another_job_wrote_meanwhile(cli, bucket, exists):
    if exists:
        bucket.put("a.npz", npz(old=[1]))
    theirs = servers.before(lambda: bucket.put("a.npz", npz(theirs=[2])))
    bucket.inject(theirs, method="PUT", match="a.npz", times=1)
    cli(f"convert x.npy -o {bucket.url('a.npz')}:x")
    assert arrays(bucket, "a.npz") == {"theirs": [2], "x": X.tolist()}
    assert bucket.keys() == ["a.npz"]


@pytest.mark.parametrize("skip", [0, 1])
def test_a_key_joins_a_file_that_is_replaced_while_it_is_read(cli, bucket, skip):
    url = bucket.put("a.npz", npz(old=np.arange(1 << 19)))
    theirs = servers.before(lambda: bucket.put("a.npz", npz(theirs=[2])))
    bucket.inject(theirs, method="GET", match="a.npz", skip=skip, times=1)
    cli(f"convert x.npy -o {url}:x")
    assert arrays(bucket, "a.npz") == {"theirs": [2], "x": X.tolist()}


def test_racing_updates_all_arrive(bucket):
    lock = threading.Lock()

    def one_at_a_time(request, answer):  # moto does not check a condition and write in one step
        with lock:
            return answer(request)

    bucket.inject(one_at_a_time)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda number: tp.save(np.array([number]), f"{bucket.url('a.npz')}:k{number}"), range(3)))
    assert arrays(bucket, "a.npz") == {f"k{number}": [number] for number in range(3)}


def test_a_rewrite_in_place_does_not_undo_another(cli, bucket):
    url = bucket.put("a.npz", npz(x=[1, 2]))
    bucket.inject(servers.before(lambda: bucket.put("a.npz", npz(x=[3]))), method="PUT", match="a.npz")
    assert "another job changed" in cli.refuses(f"slice {url} :1 -o {url}")
    assert arrays(bucket, "a.npz") == {"x": [3]}


def test_a_rewrite_whose_answer_is_lost_succeeds(cli, bucket):
    url = bucket.put("a.npz", npz(x=[1, 2]))
    bucket.inject(lose_answer, method="PUT", match="a.npz", times=1)
    cli(f"slice {url} 1: -o {url}")
    assert arrays(bucket, "a.npz") == {"x": [2]}


def test_an_input_is_replaced_only_after_the_other_parts(cli, bucket):
    url = bucket.put("p-0.npy", "x.npy")
    bucket.inject(REFUSED, method="PUT", match="p-1")
    cli.refuses(f"shard {url} --count 2 -o {bucket.url('p-{i}.npy')}")
    assert objects(bucket) == {"p-0.npy": Path("x.npy").read_bytes()}


@pytest.mark.parametrize("header", ["if-match", "if-none-match"])
def test_a_server_that_ignores_conditions_gets_no_update(cli, bucket, header):
    def ignore(request, answer):  # the header is signed, so the put is repeated rather than changed
        if header not in request.headers:
            return answer(request)
        bucket.put(request.path.removeprefix(f"/{bucket.name}/"), request.body)
        return servers.Response(200, {"etag": '"0"'})

    url = bucket.put("a.npz", "old.npz")
    bucket.inject(ignore, method="PUT")
    assert "ignores the conditions" in cli.refuses(f"convert x.npy -o {url}:x")
    assert objects(bucket) == {"a.npz": Path("old.npz").read_bytes()}


def test_unsafe_updates_are_refused_before_any_put(cli, bucket, monkeypatch):
    root, index = bucket.url(), "m.safetensors.index.json"
    for name in ("s.zarr", index, "a.npz", "p-0.npz", "p-1.npz"):
        cli(f"convert old.npz -o {root}{name}")
    before = objects(bucket)
    for name in ("s.zarr", index):
        assert "several objects" in cli.refuses(f"convert x.npy -o {root}{name}:x")
        assert "several objects" in cli.refuses(f"convert {root}{name} -o {root}{name}")
    assert "would lose" in cli.refuses(f"convert {root}s.zarr/a -o {root}s.zarr")
    assert "would lose" in cli.refuses(f"convert {root}a.npz:a -o {root}a.npz")
    assert "part of an input" in cli.refuses(f"convert {root}{index} -o {root}m-00001-of-00001.safetensors")
    steps = [{"concat": {"with": [f"{root}p-1.npz"]}}, {"shard": {"count": 2}}]
    Path("again.yaml").write_text(json.dumps({"input": root + "p-0.npz", "steps": steps, "output": root + "p-{i}.npz"}))
    assert "at once" in cli.refuses("run again.yaml")
    monkeypatch.setattr(uploads, "MOST_BYTES_IN_ONE_PUT", 500)
    assert "an update in a bucket may have" in cli.refuses(f"convert x.npy -o {root}a.npz:x")
    assert objects(bucket) == before


def test_an_update_beyond_the_budget_is_refused_before_any_work(bucket):
    with pytest.raises(tp.TensorprepError, match="sent in one piece"):
        tp.save(np.broadcast_to(np.uint8(0), (64, 1 << 20)), f"{bucket.url('a.npz')}:x", memory="16M")
    assert not bucket.count("PUT")


def test_bytes_that_were_not_read_are_not_lost(cli, bucket):
    url = bucket.put("a.npz", Path("old.npz").read_bytes() + b"stray")
    assert "would lose what could not be read" in cli.refuses(f"convert {url} -o {url}")


def test_an_input_that_is_replaced_after_its_last_read_publishes_nothing(cli, bucket, web, monkeypatch):
    from tensorprep.io.storage.atomic import AtomicWrite

    monkeypatch.setattr(AtomicWrite, "take_turn", lambda _: web.put("a.npz", "new.npz"))
    assert "changed while" in cli.refuses(f"convert {web.put('a.npz', 'old.npz')} -o {bucket.url('b.npz')}")
    assert not bucket.keys()
