"""Compares what a dataset gives with arrays that are held whole."""

import numpy as np
from scipy import sparse

import tensorprep as tp


def to_dense(value):
    if isinstance(value, tp.Compressed | tp.Coo | tp.RowSparse):
        return tp.to_dense(value)
    return value.toarray() if sparse.issparse(value) else value


def spell(value):
    """Return nested lists that are equal if the values and the gaps are."""
    value = to_dense(value)
    if value is None or value is np.ma.masked:
        return None
    if value.dtype == object:
        return [spell(item) for item in value]
    return repr(value.tolist())


def assert_same(got, want, key=""):
    assert spell(got) == spell(want), key
    if got is not None and want is not np.ma.masked:
        got, want = to_dense(got), to_dense(want)
        assert got.shape == want.shape and (got.dtype == want.dtype or got.dtype.kind == want.dtype.kind == "U"), key


def assert_rows(batch, whole, rows):
    assert batch.keys() == whole.keys()
    for key, value in batch.items():
        assert_same(value, whole[key][rows], key)


def overwrite(value):
    """Edit every array of a value in place, as a training loop may."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        for item in value:
            overwrite(item)
    elif isinstance(value, np.ndarray):
        value[...] = np.ones((), value.dtype)
    elif value is not None:
        for part in (value.data, *getattr(value, "coords", ()), getattr(value, "indices", None)):
            overwrite(part)


def check_dataset(data, whole):
    """`whole` has the arrays that the dataset's batches must have."""
    whole = {key: to_dense(value) for key, value in whole.items()}
    length = len(next(iter(whole.values())))
    assert (len(data), set(data.keys())) == (length, whole.keys())
    for rows in (length - 2, [length - 1, 0, 0, -2], np.s_[::-3], np.arange(length) % 3 == 1, np.s_[1:4], np.s_[:0]):
        assert_rows(data[rows], whole, rows)
    types = set()
    np.save("numbers.npy", np.arange(length))
    for options in ({}, {"seed": 1, "run": 2, "window": 8}):
        orders = tp.open("numbers.npy").batches(max(3, length // 5), **options)
        for batch, order in zip(data.batches(max(3, length // 5), **options), orders, strict=True):
            assert_rows(batch, whole, order["x"])
            types.add(tuple((type(value), getattr(value, "dtype", None)) for value in batch.values()))
            for value in batch.values():
                overwrite(value)
    assert len(types) == 1
    for key in whole:
        overwrite(data[key])
    assert_rows(data[:], whole, np.s_[:])
