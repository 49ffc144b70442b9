"""Makes the inputs of `large.py` and verifies its outputs, with NumPy alone: `python large_data.py make|verify JOB`."""

import sys

import numpy as np

ROWS, WIDTH, STEP = 20_000_000, 128, 500_000
NODES, ENTRIES = 30_000_000, 300_000_000
HALF_ROWS, PER_ROW = 1_100_000, 1000
rng = np.random.default_rng(0)


def make_dense() -> None:
    values = np.lib.format.open_memmap("dense.npy", "w+", np.float32, (ROWS, WIDTH))
    for start in range(0, ROWS, STEP):
        values[start : start + STEP] = rng.random((STEP, WIDTH), np.float32)
    np.savez("updates.npz", index=rng.choice(ROWS, STEP // 10, replace=False), rows=values[: STEP // 10] - 1)


def verify_dense() -> None:
    before, after, updates = np.load("dense.npy", "r"), np.load("chain.npy", "r"), np.load("updates.npz")
    assert after.shape == (ROWS - 1000, WIDTH)
    replacement, new_rows = np.full(ROWS, -1), updates["rows"]
    replacement[updates["index"]] = np.arange(len(new_rows))
    # Each row is reduced to one number, so that both files can be read in order.
    weights, expected, found = rng.random(WIDTH, np.float32), np.empty(ROWS), np.empty(len(after))
    for start in range(0, ROWS, STEP):
        rows, new = np.array(before[start : start + STEP]), replacement[start : start + STEP]
        rows[new >= 0] = new_rows[new[new >= 0]]
        expected[start : start + STEP] = 2 * (rows @ weights) / np.linalg.norm(rows, axis=1)
        found[start : start + STEP] = after[start : start + STEP] @ weights
    np.testing.assert_allclose(found, expected[1000:][np.random.RandomState(0).permutation(len(after))], rtol=1e-5)


def make_coo() -> None:
    row, col = (rng.integers(0, NODES, ENTRIES, dtype=np.int32) for _ in range(2))
    data = rng.integers(1, 100, ENTRIES, dtype=np.int32).astype(np.float32)
    np.savez("coo.npz", format=b"coo", shape=(NODES, NODES), row=row, col=col, data=data)


def fingerprint(rows: np.ndarray, columns: np.ndarray, data: np.ndarray) -> int:
    """The same for any order of entries, and whether or not repeats are summed."""
    mixed = (rows.astype(np.uint64) * NODES + columns.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return int(((mixed ^ (mixed >> np.uint64(29))) * data.astype(np.uint64)).sum())


def verify_coo() -> None:
    def total(*arrays: np.ndarray) -> int:
        return sum(fingerprint(*(array[i : i + STEP] for array in arrays)) for i in range(0, ENTRIES, STEP)) % 2**64

    coo, csr = np.load("coo.npz"), np.load("csr.npz")
    expected = total(coo["row"], coo["col"], coo["data"])
    rows, columns = np.repeat(np.arange(NODES, dtype=np.int32), np.diff(csr["indptr"])), csr["indices"]
    assert ((rows[1:] > rows[:-1]) | (columns[1:] > columns[:-1])).all()
    assert total(rows, columns, csr["data"]) == expected


def huge_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns = np.arange(PER_ROW, dtype=np.int32) * 7 + (rows % 7).astype(np.int32)[:, None]
    return np.repeat((rows % 251 + 1).astype(np.uint8), PER_ROW), columns.ravel()


def make_huge() -> None:
    data, indices = huge_rows(np.arange(HALF_ROWS))
    indptr = np.arange(HALF_ROWS + 1, dtype=np.int32) * PER_ROW
    np.savez("half.npz", format=b"csr", shape=(HALF_ROWS, 7 * PER_ROW), data=data, indices=indices, indptr=indptr)


def verify_huge() -> None:
    whole, tail = np.load("whole.npz"), np.load("tail.npz")
    assert whole["indptr"][-1] > 2**31
    np.testing.assert_array_equal(whole["indptr"], np.arange(2 * HALF_ROWS + 1) * PER_ROW)
    for name, expected in zip(("data", "indices"), huge_rows(np.arange(HALF_ROWS - 1000, HALF_ROWS)), strict=True):
        np.testing.assert_array_equal(tail[name], expected)
        np.testing.assert_array_equal(whole[name][-len(expected) :], expected)


if __name__ == "__main__":
    globals()["_".join(sys.argv[1:])]()
