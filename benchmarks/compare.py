"""Exits with an error unless our output holds the peer's arrays: `python compare.py OURS PEER`."""

import sys

import h5py
import numpy as np

STEP = 1 << 24


def arrays(path: str) -> h5py.Group | np.lib.npyio.NpzFile:
    return h5py.File(path)["X"] if path.endswith(".h5") else np.load(path)


if __name__ == "__main__":
    ours, peer = arrays(sys.argv[1]), arrays(sys.argv[2])
    for name in set(peer) - {"format", "_is_array"}:
        got, want = ours[name][:], peer[name][:]
        assert got.shape == want.shape, name
        got, want = got.ravel(), want.ravel()
        for start in range(0, len(want), STEP):
            piece = slice(start, start + STEP)
            if not np.array_equal(got[piece], want[piece]):
                np.testing.assert_allclose(
                    got[piece], want[piece], rtol=1e-5 if want.dtype.kind == "f" else 0, err_msg=name
                )
