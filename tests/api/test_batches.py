"""The order of an epoch: each row once, over any ranks, workers and point of resuming."""

import gc
import pickle
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import tensorprep as tp


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbered(length, **options):
    np.savez("a.npz", row=np.arange(length), wide=np.arange(length)[:, None] * np.ones(40))
    return tp.open("a.npz", **options)


def rows_of(batches):
    batches = list(batches)
    assert all((batch["row"] == batch["wide"].T).all() for batch in batches)
    return [batch["row"].tolist() for batch in batches]


def through_workers(batches, count, monkeypatch):
    """Take turns among the workers, as PyTorch's loader does."""
    loops = []
    for number in range(count):
        worker = SimpleNamespace(id=number, num_workers=count)
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "torch.utils.data", SimpleNamespace(get_worker_info=lambda own=worker: own))
            loops.append(iter(pickle.loads(pickle.dumps(batches))))
    return [next(loops[turn % count]) for turn in range(len(batches))] + [rest for loop in loops for rest in loop]


@pytest.mark.parametrize("case", range(40))
def test_each_row_comes_once_over_any_ranks_workers_and_start(case, monkeypatch):
    rng = np.random.default_rng(case)
    length, size, world, workers, run, window = (int(rng.integers(1, most)) for most in (400, 40, 5, 4, 9, 90))
    length, size = length + world, size + 1
    data = numbered(length)
    options = {"seed": rng.choice([None, case]), "epoch": case % 3, "run": run, "window": window}
    ranks = [rows_of(data.batches(size, shard=(rank, world), **options)) for rank in range(world)]

    rows = [row for batches in ranks for batch in batches for row in batch]
    assert (rows if options["seed"] is None else sorted(rows)) == list(range(length))
    assert len(set(map(len, ranks))) == 1
    assert all(0 < len(batch) <= size for batches in ranks for batch in batches)
    assert all(len(batch) == size for batches in ranks for batch in batches[:-2])

    rank = int(rng.integers(world))
    start = int(rng.integers(len(ranks[rank]) + 1))
    rest = data.batches(size, shard=(rank, world), start=start, **options)
    assert rows_of(through_workers(rest, workers, monkeypatch)) == ranks[rank][start:]
    assert rows_of(rest[number] for number in range(len(rest))[:2]) == ranks[rank][start : start + 2]


def test_the_order_follows_from_the_seed_the_epoch_and_the_length_alone():
    def order(size=64, seed=1, epoch=0, **options):
        return np.concatenate(rows_of(numbered(20_000, **options).batches(size, seed=seed, epoch=epoch))).tolist()

    usual = order()
    assert usual == order(1000, memory="1M", threads=1)
    assert usual != order(epoch=1) != order(seed=2) != usual


def test_a_seed_gives_the_same_order_in_every_release():
    assert numbered(20_000).batches(4, seed=0)[0]["row"].tolist() == [17621, 3530, 7955, 453]


def test_a_file_that_is_sorted_by_class_is_mixed():
    batches = rows_of(numbered(100_000).batches(250, seed=0))
    shares = np.array([np.bincount(np.array(batch) // 5000, minlength=20) for batch in batches]) / 250
    entropies = -(shares * np.log(shares + 1e-12)).sum(axis=1)
    assert entropies.min() > 0.92 * np.log(20)


def test_drop_last_leaves_only_full_batches():
    ranks = [rows_of(numbered(103).batches(17, seed=0, shard=(rank, 2), drop_last=True)) for rank in range(2)]
    assert np.shape(ranks) == (2, 3, 17)
    assert len(np.unique(ranks)) == 102


def test_no_rows_give_no_batches():
    assert list(numbered(0).batches(4, seed=0)) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard": (3, 3)}, "rank 3, but a world of 3"),
        ({"shard": (-1, 3)}, "`shard`"),
        ({"shard": 2}, "a rank and the number of ranks"),
        ({"shard": (0, 11)}, "10 rows cannot give 11 ranks"),
        ({"start": 4}, "the epoch has 3 batches"),
        ({"seed": 0.5}, "`seed`"),
        ({"window": 0}, "`window`"),
    ],
)
def test_mistakes_are_refused_at_the_call(options, message):
    with pytest.raises(tp.UsageError, match=message):
        numbered(10).batches(4, **options)


def test_a_loop_that_is_left_early_leaves_no_thread():
    before = set(threading.enumerate())
    data = numbered(60_000, threads=2, memory="32M")
    gc.disable()
    try:
        for number, _ in enumerate(data.batches(100, seed=0)):
            if number == 200:
                assert set(threading.enumerate()) > before
                break
        assert set(threading.enumerate()) <= before
    finally:
        gc.enable()


def test_start_without_an_epoch_holds_for_the_first_one():
    data = numbered(40)
    resumed, looped = (data.batches(4, seed=0, start=3) for _ in range(2))
    next(iter(resumed))
    for epoch, start in [(5, 3), (6, 0)]:
        resumed.set_epoch(epoch)
        assert rows_of(resumed) == rows_of(data.batches(4, seed=0, epoch=epoch))[start:]
    assert len(list(looped)) == 7
    looped.set_epoch(1)
    assert len(looped) == 10
