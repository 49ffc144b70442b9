"""Every format gives from a URL what it gives from the disk, fetches little, and is never wrong under faults."""

import json
import os
import shutil
import threading
from itertools import count
from pathlib import Path

import anndata
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse as sp
import servers
import zarr

import tensorprep as tp
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.io.storage import downloads, remote_file, remote_folder
from tensorprep.io.storage.input_file import open_input

SAMPLES = Path(__file__).parents[2] / "sample_data"
ENDINGS = ["npz", "npy", "h5", "safetensors", "parquet", "arrow", "feather", "fvecs", "csv", "mtx.gz", "jsonl", "svm"]
FILES = [*(f"a.{ending}" for ending in ENDINGS), "deflated.npz", "a.h5ad", "gzip.h5ad", "lzf.h5", "a.nc", "a.zarr.zip"]
WITH_COMPANIONS = ["model/model.safetensors.index.json", "tokens/a.idx", "tokens/a.bin"]
SELF_LISTING = ["2.zarr", "3.zarr", "sharded.zarr", "array.zarr", "dataset"]
FOLDERS = [*SELF_LISTING, "hive", "tenx"]


def write_formats(folder, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(1, 1 << 20, (600, 20)).astype("f4")
    tp.save(x, folder / "a.npy")
    for ending in set(ENDINGS) - {"npy", "npz", "svm"}:
        tp.save(x, folder / f"a.{ending}")
    np.savez(folder / "a.npz", x=x, y=x + 1, z=x + 2)
    np.savez_compressed(folder / "deflated.npz", x=x, y=x + 1)
    (folder / "a.svm").write_text("".join(f"1 1:{row[0]} 7:{row[1]} 9:{row[2]}\n" for row in x) * 3)
    cells = anndata.AnnData(sp.csr_matrix(x), {"kind": rng.choice(["a", "b"], 600)})
    cells.write_h5ad(folder / "a.h5ad")
    cells.write_h5ad(folder / "gzip.h5ad", compression="gzip")
    with h5py.File(folder / "lzf.h5", "w") as file:
        file.create_dataset("x", data=x, chunks=(4, 20), compression="lzf")
    with scipy.io.netcdf_file(folder / "a.nc", "w") as file:
        file.createDimension("row", None)
        file.createDimension("column", 20)
        file.createVariable("x", "f4", ("row", "column"))[:] = x
    for name, options in {"2": {}, "3": {}, "sharded": {"shards": (300, 20)}}.items():
        group = zarr.create_group(folder / f"{name}.zarr", zarr_format=2 if name == "2" else 3)
        group.create_array("x", shape=x.shape, dtype="f4", chunks=(150, 20), fill_value=7, **options)[:450] = x[:450]
        group.create_array("inner/y z", data=x[:, 0])
        zarr.consolidate_metadata(folder / f"{name}.zarr")
    zarr.create_array(folder / "array.zarr", data=x, chunks=(200, 20))
    tp.run({"input": str(folder / "sharded.zarr"), "output": str(folder / "a.zarr.zip")})
    for name in ("model", "tokens", "dataset"):
        (folder / name).mkdir()
    for key in "xy":
        tp.save({key: x}, folder / f"model/{key} #1.safetensors")
    (folder / WITH_COMPANIONS[0]).write_text(json.dumps({"weight_map": {key: f"{key} #1.safetensors" for key in "xy"}}))
    tp.save(x.astype("i4"), folder / "tokens/a.idx")
    pq.write_to_dataset(pa.table({"x": x[:, 0], "day": np.arange(600) % 3}), folder / "hive", ["day"])
    shutil.copy(folder / "a.arrow", folder / "dataset/data.arrow")
    (folder / "dataset/state.json").write_text(json.dumps({"_data_files": [{"filename": "data.arrow"}]}))
    (folder / "dataset/dataset_info.json").write_text("{}")
    shutil.copytree(SAMPLES / "tenx", folder / "tenx")
    return folder


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return write_formats(tmp_path_factory.mktemp("old"), 0)


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return write_formats(tmp_path_factory.mktemp("new"), 1)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setenv("TENSORPREP_REMOTE_TIMEOUT", "5")


@pytest.fixture
def small_requests(monkeypatch):
    """A file of some kilobytes then takes several."""
    monkeypatch.setattr(downloads, "_LARGEST_BYTES", downloads.BLOCK_BYTES)
    monkeypatch.setattr(remote_file, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(remote_file, "_END_BYTES", 1)


def upload(server, folder, name):
    top = folder / name.partition("/")[0]
    for path in filter(Path.is_file, [top, *top.rglob("*")]):
        server.put(str(path.relative_to(folder)), path)
    return server.url(name)


def convert(cli, path, options=""):
    cli(f"convert {path} -o out.npz --compress none {options}")
    return Path("out.npz").read_bytes()


def convert_or_refuse(path):
    """Return the bytes of the output, or the error."""
    try:
        tp.run({"input": str(path), "output": {"path": "out.npz", "compress": "none"}}, force=True)
    except tp.TensorprepError as error:
        return error
    return Path("out.npz").read_bytes()


pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", [*FILES, *WITH_COMPANIONS, *SELF_LISTING])
def test_a_web_server_that_falters_gives_what_the_disk_does(cli, web, old, small_requests, name):
    url = upload(web, old, name)
    web.inject(servers.status(503), skip=1, times=1)
    web.inject(servers.cut, skip=3, times=1)
    assert convert(cli, url, "--threads 1") == convert(cli, old / name)


@pytest.mark.parametrize("name", ["2.zarr", "sharded.zarr", "dataset", "hive", "tenx", *WITH_COMPANIONS[::2]])
def test_a_folder_in_a_bucket_gives_what_the_disk_does(cli, bucket, old, name):
    assert convert(cli, upload(bucket, old, name)) == convert(cli, old / name)


@pytest.mark.parametrize("name", [*FILES, "3.zarr"])
def test_a_file_that_is_replaced_or_denied_in_mid_read_gives_no_wrong_result(cli, web, old, new, small_requests, name):
    allowed = [convert_or_refuse(folder / name) for folder in (old, new)]
    assert allowed[0] != allowed[1]
    url = upload(web, old, name)
    assert convert_or_refuse(url) == allowed[0]
    late = web.count() * 2 // 3
    for fault in (servers.status(403), servers.before(lambda: upload(web, new, name))):
        web.reset()
        web.inject(fault, skip=late, times=1)
        result = convert_or_refuse(url)
        assert result in allowed or any(word in str(result) for word in ("changed while", "denied")), result


def test_a_member_that_cannot_be_fetched_is_not_taken_for_a_damaged_one(cli, web, small_requests):
    with h5py.File("a.h5", "w") as file:
        file["a"] = np.zeros(1 << 19)
        file.create_group("b").attrs["late"] = np.zeros(5000)
        file["c"] = np.zeros(1 << 17)
    url = web.put("a.h5", "a.h5")

    def deny_the_middle(request, answer):
        start = int(request.headers.get("range", "bytes=0-")[6:].partition("-")[0])
        return servers.Response(403, {}) if 4 << 20 < start < 9 << 19 else answer(request)

    web.inject(deny_the_middle)
    for line in (f"info {url}", f"slice {url}:a :3 -o out.npy"):
        assert "denied" in cli.refuses(line)


@pytest.mark.parametrize("most_listed", [1000, 2])
def test_only_an_absent_chunk_is_a_fill_value(cli, bucket, old, new, monkeypatch, most_listed):
    monkeypatch.setattr(remote_folder, "_MAX_LISTED", most_listed)
    url = upload(bucket, old, "3.zarr")
    assert np.array_equal(tp.load(f"{url}:x"), zarr.open(old / "3.zarr/x")[:])
    bucket.inject(servers.status(403), match="x/c/1/0")
    assert "denied" in cli.refuses(f"convert {url}:x -o out.npy")
    bucket.reset()
    bucket.inject(servers.before(lambda: bucket.delete("3.zarr/x/c/1/0")), method="GET", match="x/c/1/0", times=1)
    assert "changed while" in cli.refuses(f"convert {url}:x -o out.npy")


def test_a_chunk_that_is_written_after_it_was_found_absent_is_noticed(cli, bucket, old):
    url = upload(bucket, old, "3.zarr")
    add = servers.before(lambda: bucket.put("3.zarr/x/c/3/0", old / "3.zarr/x/c/0/0"))
    bucket.inject(add, method="GET", match="x/c/2/0", times=1)
    assert "changed while" in cli.refuses(f"convert {url}:x -o out.npy")
    assert not Path("out.npy").exists()


@pytest.mark.parametrize("name", ["2.zarr", "3.zarr"])
def test_a_remote_store_is_copied(cli, bucket, web, old, name):
    for server in (bucket, web):
        cli(f"convert {upload(server, old, name)} -o copy.zarr")
        assert np.array_equal(zarr.open("copy.zarr/x")[:], zarr.open(old / name / "x")[:])


def test_a_store_is_read_from_a_server_without_ranges(cli, web, old, monkeypatch):
    monkeypatch.setattr("tensorprep.io.storage.remote._MAX_WHOLE_COPIES", 2)
    url = upload(web, old, "sharded.zarr")
    web.inject(servers.ignore("range"))
    assert convert(cli, url) == convert(cli, old / "sharded.zarr")


def test_a_web_server_cannot_list(cli, web, old):
    zarr.create_group("a.zarr").create_array("x", data=np.arange(3))
    url = upload(web, Path(), "a.zarr")
    assert "no consolidated metadata" in cli.refuses(f"info {url}")
    assert tp.load(f"{url}/x/").tolist() == [0, 1, 2]
    assert "does not list" in cli.refuses(f"info {upload(web, old, 'hive')}")


def test_logs_of_a_parquet_table_in_a_bucket_are_heeded(cli, bucket, old):
    url = upload(bucket, old, "hive")
    bucket.put("hive/_delta_log/0.json", b"{}")
    assert "Delta Lake" in cli.refuses(f"info {url}/day=1")


def test_a_name_in_a_file_is_not_followed_elsewhere(cli, web, old):
    other = web.put("other.safetensors", old / "a.safetensors")
    for name in (other, str(old / "a.safetensors"), "../other.safetensors"):
        Path("m.safetensors.index.json").write_text(json.dumps({"weight_map": {"x": name}}))
        for index in ("m.safetensors.index.json", web.put("m/m.safetensors.index.json", "m.safetensors.index.json")):
            assert "leads out" in cli.refuses(f"info {index}")
    assert not any("other" in request.path for request in web.requests)


@pytest.mark.parametrize("key", ["link", "raw", "virtual"])
def test_hdf5_at_a_url_never_reads_the_local_disk(cli, web, old, key):
    with h5py.File("a.h5", "w") as file:
        file["link"] = h5py.ExternalLink(str(old / "lzf.h5"), "x")
        file.create_dataset("raw", (8,), "u1", external=str(old / "a.npy"))
        layout = h5py.VirtualLayout((600, 20), "f4")
        layout[:] = h5py.VirtualSource(str(old / "lzf.h5"), "x", (600, 20))
        file.create_virtual_dataset("virtual", layout)
    cli(f"convert a.h5:{key} -o out.npy --follow-external")
    assert "never followed" in cli.refuses(f"convert {web.put('a.h5', 'a.h5')}:{key} -o out.npy --follow-external")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("large"), np.random.default_rng(0).integers(0, 1 << 62, 3 << 20)
    np.save(folder / "a.npy", x)
    np.savez(folder / "a.npz", x=x)
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("x", data=x, chunks=(8192,), shuffle=True)
    options = {"row_group_size": 1 << 16, "compression": "none", "use_dictionary": False}
    pq.write_table(pa.table({"x": x}), folder / "a.parquet", **options)
    zarr.create_array(folder / "a.zarr", data=x, chunks=(1 << 15,), shards=(3 << 19,), compressors=None)
    server = servers.WebServer(folder)
    yield server, x
    server.close()


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.h5", "a.parquet:x", "a.zarr"])
def test_a_slice_fetches_little(cli, large, name):
    server, x = large
    server.reset()
    cli(f"slice {server.url(name)} 2000000:2030000 -o out.npy")
    assert np.array_equal(np.load("out.npy"), x[2000000:2030000])
    assert server.bytes_sent < x.nbytes / (6 if name in ("a.h5", "a.zarr") else 15) and server.count() < 40


@pytest.mark.parametrize("name", ["a.npy", "a.h5", "a.parquet:x"])
def test_two_passes_on_one_thread_download_once_and_several_ranges_at_a_time(cli, large, name):
    server, x = large
    server.reset()
    meeting, arrivals = threading.Barrier(3, timeout=3), count()

    def meet_others(request, answer):
        start, last = map(int, request.headers["range"][6:].split("-"))
        if start > 4 << 20 and last - start > 1 << 17 and next(arrivals) < 3:
            meeting.wait()
        return answer(request)

    server.inject(meet_others, method="GET")
    cli(f"compute {server.url(name)} 'x = x - min(x)' -o out.npy --threads 1 --memory 64M")
    assert np.array_equal(np.load("out.npy"), x - x.min())
    assert next(arrivals) >= 3 and not meeting.broken and server.bytes_sent < 1.1 * x.nbytes


def test_scattered_rows_and_batches_are_fetched_by_themselves(cli, large):
    server, x = large
    server.reset()
    rows = np.random.default_rng(0).integers(0, len(x), 30)
    with tp.open(server.url("a.npy")) as data:
        assert np.array_equal(data[rows]["x"], x[rows])
    assert server.bytes_sent < x.nbytes / 20


@pytest.mark.parametrize("is_cramped", [False, True])
def test_any_reads_give_the_bytes_of_the_file(web, small_requests, monkeypatch, is_cramped):
    rng = np.random.default_rng(0)
    content = np.frombuffer(rng.bytes(300_001), np.uint8)
    if is_cramped:
        monkeypatch.setattr(downloads._CacheFile, "is_full", property(lambda cache: cache.used > 100_000))
    with Runtime(Settings()).active():
        file = open_input(web.put("a", content.tobytes()))
        for ranges in rng.integers(1, 5, 20):
            offsets = rng.integers(0, len(content), ranges)
            lengths = np.minimum(rng.integers(0, 40_000, ranges), len(content) - offsets)
            expected = [content[offset : offset + length] for offset, length in zip(offsets, lengths, strict=True)]
            file.read_ranges(out := np.empty(lengths.sum(), np.uint8), offsets, lengths)
            assert np.array_equal(out, np.concatenate(expected))
            assert np.array_equal(file.array_at(int(offsets[0]), int(lengths[0])), expected[0])
    assert (web.bytes_sent > 1.1 * len(content)) == is_cramped


def test_a_reader_does_not_wait_for_threads_that_are_stuck(cli, web, old, monkeypatch):
    """As one is that collects an object of h5py while the reader holds h5py's lock."""
    monkeypatch.setattr(downloads, "_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(downloads.Downloads, "submit", lambda *_: None)
    assert convert(cli, upload(web, old, "a.h5ad")) == convert(cli, old / "a.h5ad")


def test_a_forked_process_keeps_its_downloads_apart(web, small_requests):
    contents = [bytes([number]) * 100_000 for number in range(3)]
    urls = [web.put(str(number), content) for number, content in enumerate(contents)]
    with Runtime(Settings()).active():
        inherited = open_input(urls[0])
        assert inherited.head
        if (child := os.fork()) == 0:
            try:
                files = [inherited, open_input(urls[1])]
                os._exit(int([file.bytes_at(0, 100_000) for file in files] != contents[:2]))
            finally:
                os._exit(2)
        (own := open_input(urls[2])).bytes_at(0, 100_000)
        assert os.waitpid(child, 0)[1] == 0
        assert [file.bytes_at(0, 100_000) for file in (inherited, own)] == contents[::2]
