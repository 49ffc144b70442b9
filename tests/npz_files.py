"""Writes and reads npz files with NumPy alone, so that tests do not lean on the code they check."""

from typing import NamedTuple

import numpy as np

LAYOUTS = ("dense", "coo", "csr", "csc", "row_sparse")


class Stored(NamedTuple):
    layout: str
    dense: np.ndarray
    parts: dict


def layouts_for(rank):
    return LAYOUTS if rank == 2 else ("dense", "coo", "row_sparse") if rank else ("dense",)


def members(dense, layout, rng=None):
    """`dense` in a layout. With `rng`, entries are in no order, as files may have them."""
    dense = np.asarray(dense)
    if layout == "dense":
        return {"": dense}
    head = {"format": np.array(layout.encode()), "shape": np.array(dense.shape)}
    if layout == "row_sparse":
        rows = np.flatnonzero((dense != 0).any(axis=tuple(range(1, dense.ndim))))
        return head | {"indices": rows, "data": dense[rows]}
    coords = np.array(np.nonzero(dense))
    if rng is not None:
        coords = coords[:, rng.permutation(coords.shape[1])]
    if layout == "coo":
        return head | {"coords": coords, "data": dense[tuple(coords)]}
    major = int(layout == "csc")
    coords = coords[:, np.argsort(coords[major], kind="stable")]
    indptr = np.searchsorted(coords[major], np.arange(dense.shape[major] + 1))
    return head | {"indptr": indptr, "indices": coords[1 - major], "data": dense[tuple(coords)]}


def save(path, *, compressed=False, **arrays):
    """Each value is a dense array, or what `members` gives."""
    flat = {}
    for key, value in arrays.items():
        for part, array in (value if isinstance(value, dict) else {"": value}).items():
            flat[f"{key}/{part}".rstrip("/")] = array
    (np.savez_compressed if compressed else np.savez)(path, **flat)


def save_coo(path, shape, coords, data):
    """The entries as they are given, repeats included."""
    np.savez(path, format=b"coo", shape=shape, coords=coords, data=data)


def load_all(path):
    with np.load(path) as archive:
        flat = dict(archive)
    if "format" in flat and "shape" in flat:
        return {str(flat.get("_key", "x")): _assemble(flat)}
    found = {}
    for key in [name.removesuffix("/format") for name in flat if name.endswith("/format")]:
        names = [name for name in flat if name.rpartition("/")[0] == key]
        found[key] = _assemble({name.rpartition("/")[2]: flat.pop(name) for name in names})
    return found | {key: Stored("dense", array, {}) for key, array in flat.items()}


def load(path, key=None):
    found = load_all(path)
    if key is None:
        (key,) = found
    return found[key]


def spell_lists(lists):
    return np.array([f"{each.dtype} {each.tolist()}" for each in lists], object)


def _assemble(parts):
    layout = parts["format"].item().decode()
    if layout == "list":  # as a vector of each list's text, so that it compares as any array does
        lists = np.split(parts["data"], parts["indptr"][1:])[:-1]
        return Stored(layout, spell_lists(lists), parts)
    if layout == "row_sparse":
        assert (np.diff(parts["indices"]) > 0).all()
        coords = [parts["indices"]]
    elif layout == "coo":
        coords = parts["coords"] if "coords" in parts else [parts["row"], parts["col"]]
    else:
        assert len(parts["indptr"]) == parts["shape"][int(layout == "csc")] + 1
        assert parts["indptr"][-1] == len(parts["data"])
        lines = np.repeat(np.arange(len(parts["indptr"]) - 1), np.diff(parts["indptr"]))
        coords = [lines, parts["indices"]][:: 1 if layout == "csr" else -1]
    dense = None
    if np.prod(parts["shape"], dtype=float) < 1e7:
        dense = np.zeros(parts["shape"], parts["data"].dtype)
        np.add.at(dense, tuple(coords), parts["data"])
    return Stored(layout, dense, parts)
