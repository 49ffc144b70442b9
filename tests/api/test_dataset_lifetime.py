"""What a dataset holds goes with it, and a file that changes under it is an error."""

import gc
import os
import pickle
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr
from scipy import sparse

import tensorprep as tp

pytestmark = pytest.mark.usefixtures("folder")
needs_proc = pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="it needs /proc")
VALUES = np.arange(6000, dtype=np.float32)[:, None] + np.zeros(100, np.float32)


@pytest.fixture(autouse=True)
def threads_at_once(monkeypatch):
    monkeypatch.setattr("tensorprep.engine.runtime.threads._SHORT_RUN_SECONDS", 0)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def open_small(name):
    return tp.open(name, memory="2M", threads=2, temp_dir=".")


def loop(data, **options):
    return iter(data.batches(100, seed=0, window=400, **options))


def count_threads():
    return sum(each.name.startswith("ThreadPoolExecutor") for each in threading.enumerate())


def list_held():
    """The maps and descriptors of files in this folder, temporary ones too."""
    links = [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
    return [each for each in [*links, *Path("/proc/self/maps").read_text().splitlines()] if os.getcwd() in each]


@needs_proc
@pytest.mark.parametrize(
    ("name", "compress"), [("a.npy", None), ("a.npz", "fast"), ("a.h5ad", None), ("a.parquet", None), ("a.csv", None)]
)
def test_nothing_is_left_after_a_loop_and_a_close_or_the_last_reference(name, compress, no_collector):
    tp.save(
        sparse.csr_array(VALUES) if name == "a.h5ad" else VALUES[:, : 25 if "csv" in name else None],
        name,
        compress=compress,
    )
    threads, data = count_threads(), tp.slice(open_small(name), np.s_[1:])
    with pytest.raises(ZeroDivisionError):
        for number, _ in enumerate(loop(data)):
            1 / (5 - number)
    assert count_threads() == threads and list_held()

    running = loop(data)
    kept = next(running)
    data.close()
    assert (count_threads(), list_held()) == (threads, [])
    for use in (lambda: next(running), lambda: data[0], lambda: data.batches(1)):
        with pytest.raises(tp.UsageError, match="closed"):
            use()

    running = loop(open_small(name))
    kept = next(running)
    running = None
    assert (count_threads(), list_held(), os.listdir()) == (threads, [], [name])
    assert kept


def test_ctrl_c_ends_the_threads_and_leaves_the_dataset_usable(monkeypatch):
    from tensorprep.api import rows

    tp.save(VALUES, "a.npz", compress="fast")
    threads, data, detach, calls = count_threads(), open_small("a.npz"), rows._detach, iter(range(10**6))

    def interrupting(source):
        if next(calls) == 20:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return detach(source)

    monkeypatch.setattr(rows, "_detach", interrupting)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(loop(data))
    finally:
        signal.signal(signal.SIGINT, before)
    assert count_threads() == threads
    assert len(list(loop(data))) == 60


def test_loops_run_side_by_side_and_on_several_threads():
    tp.save(VALUES, "a.h5", compress="fast")
    data = open_small("a.h5")

    def first_column(batches):
        return np.concatenate([batch["x"][:, 0] for batch in batches]).tolist()

    with ThreadPoolExecutor(3) as pool:
        threaded = list(pool.map(lambda epoch: first_column(loop(data, epoch=epoch)), range(3)))
    in_step = zip(*(loop(data, epoch=epoch) for epoch in range(3)), strict=True)
    assert threaded == list(map(first_column, zip(*in_step, strict=True)))
    assert all(sorted(rows) == list(range(6000)) for rows in threaded)


def test_global_settings_are_left_alone():
    tp.save(VALUES, "a.zarr")
    before = list(warnings.filters), zarr.config.get("async.concurrency")
    with open_small("a.zarr") as data:
        for _ in loop(data):
            assert (warnings.filters, zarr.config.get("async.concurrency")) == before
        warnings.filterwarnings("error", "the caller's own")
    assert warnings.filters[1:] == before[0]


def overwrite(path):
    with open(path, "r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(b"12345678")


def replace(path):
    Path("new").write_bytes(Path(path).read_bytes())
    os.replace("new", path)


def backdate():
    """A file's time is coarse, so a change just after its making may not show."""
    for path in Path().rglob("*"):
        os.utime(path, (0, 0))


@pytest.mark.parametrize("change", [overwrite, replace, lambda path: os.truncate(path, 200), os.remove])
@pytest.mark.parametrize("name", ["a.npy", "a.h5", "a.zarr"])
def test_a_file_that_changes_is_an_error(name, change):
    tp.save(VALUES, name)
    backdate()
    unread = pickle.dumps(tp.open(name))
    with open_small(name) as data:
        running = loop(data)
        next(running)
        change(name if os.path.isfile(name) else next(each for each in Path(name).rglob("0") if each.is_file()))
        uses = [lambda: list(running), lambda: data[3], lambda: data["x"], lambda: data.batches(9)]
        for use in [*uses, lambda: pickle.loads(unread)[3], lambda: tp.save(data, "b.npy")]:
            with pytest.raises(tp.FileError, match=f"{name} has changed since"):
                use()


def test_an_operand_that_changes_is_an_error_and_other_datasets_go_on():
    np.save("a.npy", VALUES[:9])
    np.save("b.npy", VALUES[:4])
    np.save("index.npy", [3, 1])
    other = tp.open("b.npy")
    copy = pickle.dumps(tp.take(tp.open("a.npy"), index="index.npy"))
    assert len(tp.concat([tp.open("a.npy"), other])) == 13
    replace("index.npy")
    with pytest.raises(tp.FileError, match=r"index\.npy has changed"):
        len(pickle.loads(copy))
    replace("a.npy")
    assert other[3]["x"][0] == 3


def test_other_permissions_and_another_working_folder_are_no_change():
    np.save("a.npy", VALUES[:9])
    data = tp.open("a.npy")
    os.chmod("a.npy", 0o400)
    os.mkdir("other")
    os.chdir("other")
    assert pickle.loads(pickle.dumps(data))[3]["x"][0] == data[3]["x"][0] == 3
