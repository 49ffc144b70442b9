"""Datasets in other processes, as PyTorch's `DataLoader` uses them."""

import multiprocessing
import pickle
import sys

import numpy as np
import pytest

import tensorprep as tp

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore:.*use of fork")]
WORKER = """
def serve(batches, pipe):
    while pipe.recv():
        pipe.send([batch["row"].tolist() for batch in batches])
"""


def numbered(name="a.npz", **options):
    tp.save({"row": np.arange(500), "x": np.arange(500.0)[:, None] * np.ones(30)}, name, **options)
    return tp.open(name)


def rows_of(batches):
    return [batch["row"].tolist() for batch in batches]


def test_set_epoch_gives_that_epoch_from_its_start():
    data = numbered()
    batches = data.batches(50, seed=0, epoch=2, start=7)
    copy = pickle.loads(pickle.dumps(batches))
    for epoch, start in [(2, 7), (3, 0)]:
        batches.set_epoch(epoch)
        assert len(batches) == 10 - start
        assert rows_of(batches) == rows_of(data.batches(50, seed=0, epoch=epoch))[start:]
    assert len(copy) == 3


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_that_stays_follows_set_epoch(method, folder, monkeypatch):
    (folder / "loader_worker.py").write_text(WORKER)
    monkeypatch.syspath_prepend(folder)
    from loader_worker import serve

    batches, context = numbered(compress="fast").batches(50, seed=0), multiprocessing.get_context(method)
    running = iter(batches)
    next(running)
    ours, theirs = context.Pipe()
    worker = context.Process(target=serve, args=(batches, theirs), daemon=True)
    worker.start()
    theirs.close()
    del sys.modules["loader_worker"]
    epochs = []
    for epoch in range(2):
        batches.set_epoch(epoch)
        ours.send(True)
        epochs.append(ours.recv())
        assert epochs[-1] == rows_of(batches)
    ours.send(False)
    worker.join()
    assert epochs[0] != epochs[1] and rows_of(running) == epochs[0][1:]


@pytest.mark.parametrize("name", ["a.h5", "a.zarr.zip", "a.parquet"])
def test_forked_workers_read_rows_of_files_that_are_open(name):
    data, context = numbered(name, compress="fast"), multiprocessing.get_context("fork")
    assert data[0]["row"] == 0

    def read():
        assert all(data[row]["x"][0] == row for row in range(0, 500, 50))

    workers = [context.Process(target=read, daemon=True) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert data[499]["x"][0] == 499


@pytest.mark.parametrize("persistent", [False, True])
def test_pytorchs_loader(persistent):
    loaders = pytest.importorskip("torch.utils.data")
    data = numbered()
    options = {"num_workers": 2, "persistent_workers": persistent, "multiprocessing_context": "fork"}
    batches = data.batches(50, seed=0)
    loader = loaders.DataLoader(batches, batch_size=None, **options)
    for epoch in range(2):
        batches.set_epoch(epoch)
        assert rows_of(loader) == rows_of(data.batches(50, seed=0, epoch=epoch))
    by_row = loaders.DataLoader(data, batch_size=64, shuffle=True, **options)
    assert sorted(row for batch in rows_of(by_row) for row in batch) == list(range(500))
