import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tensorprep.io.storage.locking import lock_file
from tensorprep.pipeline.tasks.execution import lock_outputs


@pytest.mark.parametrize("lock", [lock_file, lock_outputs])
def test_threads_take_turns(tmp_path, lock):
    total = [0]

    def add_one(_):
        with lock(str(tmp_path), "out.npz"):
            seen = total[0]
            time.sleep(0.002)
            total[0] = seen + 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(20)))
    assert total == [20]
    assert not list(tmp_path.iterdir())
