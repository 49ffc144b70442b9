import multiprocessing
import pickle

import numpy as np
import pytest

import tensorprep as tp
from tensorprep.io.storage import urls

ROWS = np.arange(240).reshape(60, 4)


@pytest.fixture
def parts(bucket):
    for number, rows in zip((2, 9, 10), np.split(ROWS, 3), strict=True):
        tp.save({"x": rows}, bucket.url(f"part-{number}.npz"))
    return bucket.url("part-*.npz")


def test_a_glob_is_one_dataset_also_in_a_copy_and_a_fork(bucket, parts):
    with tp.open(parts) as data:
        assert np.array_equal(data[[59, 0, 21]]["x"], ROWS[[59, 0, 21]])
        assert np.array_equal(tp.load(pickle.loads(pickle.dumps(data))), ROWS)
        context = multiprocessing.get_context("fork")
        queue = context.Queue()
        child = context.Process(target=lambda: queue.put(next(iter(data.batches(60)))["x"]), daemon=True)
        child.start()
        assert np.array_equal(queue.get(timeout=30), ROWS)
        child.join()
        tp.save(data, bucket.url("all.npy"))
    assert np.array_equal(tp.load(bucket.url("all.npy")), ROWS)


def test_reads_seldom_ask_for_versions(bucket, parts, monkeypatch):
    monkeypatch.setattr("tensorprep.api.versions._SECONDS_PER_REQUEST", 1000)
    with tp.open(parts) as data:
        len(data)
        bucket.reset()
        assert [data[row]["x"][0] for row in range(60)] == ROWS[:, 0].tolist()
        assert bucket.count("HEAD") < 12


@pytest.mark.parametrize("name", ["a.npz", "a.zarr"])
def test_a_changed_object_is_reported(bucket, name):
    tp.save({"x": ROWS}, url := bucket.url(name))
    with tp.open(url) as data:
        assert np.array_equal(data[3]["x"], ROWS[3])
        pickled = pickle.dumps(data)
        tp.save({"x": ROWS + 1}, url)
        for read in (lambda: data[3], lambda: list(data.batches(30)), lambda: len(pickle.loads(pickled))):
            with pytest.raises(tp.FileError, match="changed"):
                read()


def test_an_absent_object_is_reported_at_once(bucket):
    with pytest.raises(tp.FileError, match=f"{bucket.url('a.npz')}: there is no such file"):
        tp.open(bucket.url("a.npz"))


def test_a_signature_goes_along_in_a_pickle_and_is_not_shown(web, monkeypatch):
    np.save(web.folder / "a.npy", ROWS)
    with tp.open(f"{web.url('a.npy')}?sig=SECRET") as data:
        assert repr(data) == f"<Dataset {web.url('a.npy')}>"
        pickled = pickle.dumps(data)
    monkeypatch.setattr(urls, "_queries", {})  # as in another process
    assert np.array_equal(tp.load(pickle.loads(pickled)), ROWS)
    assert {each.query for each in web.requests} == {"sig=SECRET"}
