"""Addresses, faults and forks, for buckets and web servers alike."""

import gzip
import multiprocessing
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import servers
from no_network import CLOSED_URL

import tensorprep as tp
from tensorprep.io.address import parse_address
from tensorprep.io.storage import paths
from tensorprep.io.storage.store import store_for

X = np.arange(5000)


@pytest.fixture(autouse=True)
def files(cli, monkeypatch):
    monkeypatch.setenv("TENSORPREP_REMOTE_TIMEOUT", "10")
    np.save("a.npy", X)
    np.savez("a.npz", x=X, y=-X)


@pytest.fixture(params=["bucket", "web"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("TENSORPREP_REMOTE_TIMEOUT", "1")


def read(url, offset, count, version=None):
    store, out = store_for(url), np.zeros(count, np.uint8)
    store.read_into(url, offset, out, version=version or store.stat(url))
    return out.tobytes()


@pytest.mark.parametrize(
    ("text", "path", "key"),
    [
        ("s3://b/a.npz:x/y", "s3://b/a.npz", "x/y"),
        ("S3://b/12:30/a.npz", "s3://b/12:30/a.npz", None),
        ("gs://b/a.zarr/:x", "gs://b/a.zarr/", "x"),
        ("az://b/a?#%20.npz", "az://b/a?#%20.npz", None),
        ("abfss://c@account.invalid/a.h5:x", "abfss://c@account.invalid/a.h5", "x"),
        ("http://[::1]:80/a.npz:x", "http://[::1]:80/a.npz", "x"),
        ("https://h.invalid:8/a@b.npz#top", "https://h.invalid:8/a@b.npz", None),
        ("https://me:p/w@h.invalid/a.npz:x", "https://h.invalid/a.npz", "x"),
        ("https://h.invalid/a.npz?sig=1:x", "https://h.invalid/a.npz", "x"),
        ("https://h.invalid/a.npz:x?sig=1", "https://h.invalid/a.npz", "x"),
        ("https://h.invalid/a.npz?sig=1&se=2030-01-01T10:00:00Z", "https://h.invalid/a.npz", None),
    ],
)
def test_addresses(text, path, key):
    assert parse_address(text) == parse_address(str(parse_address(text))) == (path, key)


@pytest.mark.parametrize("url", ["file:///a.npz", "ftp://h.invalid/a.npz", "hdfs://h.invalid/a.npz"])
def test_other_schemes_are_refused(cli, url):
    for command in (f"info {url}", f"convert a.npz -o {url}"):
        assert url in (message := cli.refuses(command)) and "s3://" in message


def test_aliases_name_one_object(bucket):
    url = bucket.put("a.npy", "a.npy")
    assert np.array_equal(tp.load(alias := url.replace("s3:", "s3a:")), X)
    assert paths.real_path(alias) == url


@pytest.mark.parametrize("name", ["a b+c.npz", "50%2F%.npz", "Zürich/東京.npz", "10:30/a#1.npz"])
def test_odd_names(bucket, web, name):
    web.put(name, "a.npz")
    for url in (bucket.put(name, "a.npz"), web.url(quote(name))):
        assert np.array_equal(tp.load(f"{url}:y"), -X)
    assert web.requests[0].target == f"/{quote(name)}"
    assert list(dict(store_for(bucket.url()).walk(bucket.url()))) == [name]


def test_names_that_obstore_cannot_send_are_refused(cli, bucket):
    assert "step of dots" in cli.refuses(f"info {bucket.url('a/../b.npy')}")


def test_listings_leave_out_the_marks_of_folders(bucket):
    for key in ("d/", "d/e/", "d/e/f", "d/g", "dd"):
        bucket.put(key, b"" if key.endswith("/") else b"12")
    store, folder = store_for(bucket.url()), bucket.url("d")
    assert store.list(folder) == (["e"], ["g"])
    assert dict(store.walk(folder)) == {name: store.stat(f"{folder}/{name}") for name in ("e/f", "g")}
    assert store.is_folder(folder) and not store.is_folder(bucket.url("dd"))


def test_a_small_file_takes_two_requests(cli, server):
    cli(f"info {server.put('a.npz', 'a.npz')}")
    assert server.count() == 2


def test_an_absent_file_is_named(cli, server):
    assert server.url("gone.npz") in cli.refuses(f"info {server.url('gone.npz')}")


def test_an_absent_bucket(cli, bucket):
    assert "no such bucket" in cli.refuses(f"info s3://{bucket.name}-not/a.npz")


def test_an_empty_file(server):
    assert paths.read_stamp(server.put("empty", b"")).size == 0


@pytest.mark.parametrize("fault", [servers.status(503), servers.status(429), servers.cut])
@pytest.mark.parametrize("skip", [0, 1])
def test_passing_faults_are_retried(server, fault, skip):
    server.inject(fault, skip=skip, times=2)
    assert np.array_equal(tp.load(server.put("a.npy", "a.npy")), X)


def test_a_stall_is_retried(web, monkeypatch):
    monkeypatch.setenv("TENSORPREP_REMOTE_TIMEOUT", "3")
    web.inject(servers.stall, skip=1, times=1)
    assert np.array_equal(tp.load(web.put("a.npy", "a.npy")), X)


def test_a_cut_body_without_an_etag_is_retried(web):
    web.inject(servers.omit("etag"))
    web.inject(servers.cut, skip=1, times=1)
    assert np.array_equal(tp.load(web.put("a.npy", "a.npy")), X)


def never_sends(stalls):
    def fault(request, answer):
        response = answer(request)
        response.stop_at, response.stalls = 0, stalls
        return response

    return fault


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (servers.status(503), "kept failing (503"),
        (servers.status(403, b"<Code>AccessDenied</Code>"), "denied (403 AccessDenied)"),
        (servers.status(301), "AWS_REGION"),
        (never_sends(stalls=False), "cut"),
        (never_sends(stalls=True), "timed out"),
    ],
)
def test_lasting_faults_end_in_one_message(cli, server, impatient, fault, words):
    url = server.put("a.npy", "a.npy")
    server.inject(fault)
    message = cli.refuses(f"convert {url} -o o.npy")
    assert words in message and message.count(url) == message.count("\n") == 1, message
    assert not Path("o.npy").exists()


def test_a_closed_port(cli, impatient):
    for url in (f"{CLOSED_URL}/a.npy", "s3://closed/a.npy", "gs://closed/a.npy", "az://closed/a.npy"):
        assert "no connection" in cli.refuses(f"info {url}")


@pytest.mark.parametrize("new", [b"abcdefgh", b"ab", None])
def test_another_version_is_never_read(bucket, new):
    url = bucket.put("a", b"12345678")
    version = paths.read_stamp(url)
    bucket.put("a", new) if new else bucket.delete("a")
    with pytest.raises(tp.FileError, match="changed while"):
        read(url, 4, 4, version)


def test_a_body_that_is_resumed_from_another_version(server, impatient):
    url = server.put("a", b"12345678")
    server.inject(servers.cut, skip=1, times=1)
    server.inject(servers.before(lambda: server.put("a", b"abcdefgh")), skip=2, times=1)
    with pytest.raises(tp.FileError, match="changed while"):
        read(url, 0, 8)


def test_a_range_that_is_ignored_now_and_then_is_refused(server):
    def send_all(request, answer):
        return servers.Response(200, servers.omit("content-range")(request, answer).headers, b"12345678")

    url = server.put("a", b"12345678")
    server.inject(send_all, skip=1)
    with pytest.raises(tp.FileError, match="ignored the range"):
        read(url, 4, 4)


def weaken(request, answer):
    response = answer(request)
    response.headers["etag"] = f"W/{response.headers['etag']}"
    return response


@pytest.mark.parametrize(
    "fault",
    [
        weaken,
        servers.ignore("range"),
        servers.omit("last-modified"),
        servers.omit("etag", "last-modified"),
    ],
)
def test_plain_web_servers(web, fault):
    web.inject(fault)
    web.inject(servers.status(405), method="HEAD")
    large = np.arange(400_000)
    for values in (large, -large):
        np.save("b.npy", values)
        assert np.array_equal(tp.load(web.put("b.npy", "b.npy")), values)


def test_a_server_without_versions_is_read_in_one_request(web):
    np.save("b.npy", np.arange(400_000))
    web.inject(servers.omit("etag", "last-modified"))
    tp.load(web.put("b.npy", "b.npy"))
    assert web.count() == 2


def test_compression_on_the_way(cli, web):
    def compress(request, answer):
        return servers.Response(200, {"content-encoding": "gzip"}, gzip.compress(Path("a.npy").read_bytes()))

    assert np.array_equal(tp.load(url := web.put("a.npy", "a.npy")), X)
    assert {request.headers["accept-encoding"] for request in web.requests} == {"identity"}
    web.inject(compress)
    assert "compresses it" in cli.refuses(f"info {url}")


def test_a_body_of_unknown_size(cli, web):
    web.inject(servers.status(200, b"2\r\n1\n\r\n0\r\n\r\n", **{"transfer-encoding": "chunked"}))
    assert "does not tell its size" in cli.refuses(f"info {web.url('a.csv')}")


def test_a_redirect_takes_no_login_along(web, tmp_path):
    other = servers.WebServer(tmp_path)
    web.inject(servers.status(302, location=other.url("a.npy")))
    assert np.array_equal(tp.load(web.url("moved.npy").replace("//", "//me:pw@")), X)
    assert "authorization" in web.requests[0].headers and "authorization" not in other.requests[0].headers
    other.close()


def load_and_fork(url, depth):
    assert np.array_equal(tp.load(url), X)
    if depth:
        child = multiprocessing.get_context("fork").Process(target=load_and_fork, args=(url, depth - 1))
        child.start()
        child.join(20 * depth)
        child.kill()
        assert child.exitcode == 0
        assert np.array_equal(tp.load(url), X)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_processes(server):
    load_and_fork(server.put("a.npy", "a.npy"), 2)


def start(line):
    code = "from tensorprep.cli import main; main()"
    return subprocess.Popen([sys.executable, "-c", code, *shlex.split(line)], stderr=subprocess.PIPE)


@pytest.mark.parametrize("skip", [0, 1])
def test_ctrl_c_does_not_wait_for_the_server(web, monkeypatch, skip):
    monkeypatch.setenv("TENSORPREP_REMOTE_TIMEOUT", "600")
    asked = threading.Event()
    web.inject(servers.before(lambda: (asked.set(), web.closing.wait())), skip=skip)
    with start(f"convert {web.put('a.npy', 'a.npy')} -o o.npy") as process:
        try:
            assert asked.wait(60)
            process.send_signal(signal.SIGINT)
            assert (process.wait(60), process.stderr.read()) == (-signal.SIGINT, b"")
        finally:
            process.kill()


def test_local_files_need_no_client():
    code = (
        "import sys; from tensorprep.cli.process import run_command; run_command('convert a.npz -o o.npz'.split());"
        "print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "tensorprep.io.address" in modules and not {"obstore", "tensorprep.io.storage.remote"} & set(modules)


def test_the_missing_extra_is_named(cli, web, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    assert "tensorprep[remote]" in cli.refuses(f"info {web.url('a.npy')}")
