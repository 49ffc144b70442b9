import errno
import fcntl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tensorprep.io.storage.locking import lock_file


def no_locks(*_):
    raise OSError(errno.ENOLCK, "no locks")


@pytest.mark.parametrize("flock", [fcntl.flock, lambda *_: None, no_locks], ids=["local", "by process", "none"])
def test_threads_take_turns(tmp_path, monkeypatch, flock):
    monkeypatch.setattr(fcntl, "flock", flock)
    total = [0]

    def add_one(_):
        with lock_file(str(tmp_path), "out.npz"):
            seen = total[0]
            time.sleep(0.002)
            total[0] = seen + 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(20)))
    assert total == [20]
    assert not list(tmp_path.iterdir())
