"""Each executor keeps the memory promise on an input that is larger than the budget and the allowance together."""

import shutil

import numpy as np
import pytest
import scipy.sparse as sp
from peak_memory import ALLOWANCE_MIB, peak_mib

BUDGET_MIB = 32
VALUES = 48_000_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds 183 MiB each as a matrix, as two long rows, as video frames and as COO."""
    folder = tmp_path_factory.mktemp("large")
    values = np.resize(np.arange(1, 1001, dtype=np.float32), VALUES)
    np.save(folder / "matrix.npy", values.reshape(-1, 100))
    np.save(folder / "long.npy", values.reshape(2, -1))
    np.save(folder / "video.npy", values.reshape(16, 1000, 1000, 3))
    np.save(folder / "row.npy", values[:100].reshape(1, 100))
    positions = np.arange(VALUES // 3, dtype=np.int64) * 7919 % (VALUES // 3)
    coords = [ids.astype(np.int32) for ids in np.divmod(positions, 100)]
    sp.save_npz(folder / "coo.npz", sp.coo_array((values[: VALUES // 3], coords)), compressed=False)
    yield folder
    shutil.rmtree(folder)


COMMANDS = {
    "elementwise": "map matrix.npy log1p -o out.npy",
    "select": "slice matrix.npy ':, 1:' -o out.npy",
    "reorder": "shuffle matrix.npy --seed 0 -o out.npy",
    "transpose": "transpose matrix.npy -o out.npy",
    "reduce": "reduce matrix.npy sum --axis 0 -o out.npy",
    "scatter": "index-copy matrix.npy --index 5 --new row.npy -o out.npy",
    "zip": "diff matrix.npy matrix.npy",
    "sort": "to-csr coo.npz -o out.npz",
    "reshape": "reshape-sparse coo.npz --shape 1000,-1 -o out.npz",
    "elementwise, long rows": "cast long.npy --dtype int16 -o out.npy",
    "concat, long rows": "concat long.npy long.npy --axis 1 -o out.npy",
    "transpose, long rows": "transpose video.npy --axes 0,3,1,2 -o out.npy",
    "reduce, long rows": "reduce long.npy max --axis 1 -o out.npy",
    "layouts, long rows": "to-coo long.npy -o out.npz",
}


@pytest.mark.parametrize("executor", COMMANDS)
def test_the_peak_stays_within_the_budget(folder, executor):
    line = f"{COMMANDS[executor]} --memory {BUDGET_MIB}M --threads 2"
    assert peak_mib(line, folder) < BUDGET_MIB + ALLOWANCE_MIB


def test_the_pages_of_mapped_inputs_are_given_back(folder):
    """Only blocks of a megabyte or more are read through a map, which takes a larger budget."""
    for name in ("second.npy", "third.npy"):
        (folder / name).hardlink_to(folder / "matrix.npy")
    line = "concat matrix.npy second.npy third.npy -o out.npy --memory 128M --threads 1"
    assert peak_mib(line, folder) < 128 + ALLOWANCE_MIB
