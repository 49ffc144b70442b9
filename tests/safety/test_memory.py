"""Reading and writing stay within the budget, on inputs that would not fit it in one piece."""

import h5py
import pytest
from peak_memory import peak_mib

BUDGET_MIB = 8
OVERHEAD_MIB = 100
"""Less than the promised 150, so that smaller inputs show a failure."""
LONG_ROWS = {"shape": (2, 12_000_000), "dtype": "i4", "fillvalue": 7}
DATASETS = {
    "long rows": LONG_ROWS,
    "long rows in chunks": LONG_ROWS | {"chunks": (2, 100_000), "compression": "gzip"},
    "columns": {"shape": (200_000, 120), "dtype": "i4", "fillvalue": 7, "chunks": (200_000, 1), "compression": "gzip"},
    "one long string": {"data": ["ab"] * 7 + ["x" * 5000] + ["ab"] * 6000},
    "long strings": {"data": ["ab"] * 1000 + ["x" * 40_000] * 2000},
}


@pytest.mark.parametrize(
    ("dataset", "command"),
    [
        ("long rows", "convert a.h5 -o b.h5 --compress fast"),
        ("long rows in chunks", "convert a.h5 -o b.npz --compress fast"),
        ("columns", "convert a.h5 -o b.npy"),
        ("one long string", "convert a.h5 -o b.npz --compress fast"),
        ("long strings", "slice a.h5 1: -o b.h5"),
        ("long strings", "convert a.h5 -o b.h5"),
    ],
)
def test_peak_memory(folder, dataset, command):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", **DATASETS[dataset])
    assert peak_mib(f"{command} --memory {BUDGET_MIB}M") < BUDGET_MIB + OVERHEAD_MIB


def test_peak_memory_of_many_datasets(folder):
    space = h5py.h5s.create_simple((4,))
    with h5py.File("a.h5", "w") as file:
        for number in range(7000):
            h5py.h5d.create(file.id, b"k%d" % number, h5py.h5t.NATIVE_INT8, space)
    assert peak_mib(f"info a.h5 --json --memory {BUDGET_MIB}M") < BUDGET_MIB + OVERHEAD_MIB
