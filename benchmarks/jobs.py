"""Each job as our command, and as what a user of each peer library would write. `$name` scales with the input."""

from typing import NamedTuple


class Job(NamedTuple):
    command: str
    inputs: tuple[str, ...]
    peers: dict[str, str]
    """Python source that writes `peer.SUFFIX`, by the module that it needs."""
    suffix: str = "npz"
    pipeline: str | None = None
    """The text of `job.yaml`, if the command runs that."""


SIZES = {"reshape_rows": 500_000, "slice_stop": 11_000, "half_the_cells": 20_000, "min_cells": 1130, "nodes": 1_000_000}
PEER_NAMES = {
    "sparse": "pydata/sparse",
    "torch": "PyTorch",
    "scipy": "SciPy",
    "numpy": "NumPy",
    "dask": "Dask",
    "polars": "Polars",
    "sklearn": "scikit-learn",
}


def scipy(source: str, expression: str, compressed: bool = False) -> str:
    return f"""
import numpy as np, scipy.sparse as sp
m = sp.load_npz('{source}')
sp.save_npz('peer.npz', {expression}, compressed={compressed})"""


def numpy(source: str, expression: str) -> str:
    return f"""
import numpy as np
x = np.load('{source}')['x']
np.savez('peer.npz', x={expression})"""


def to_csr(source: str, compressed: bool = False, **more: str) -> Job:
    return Job(f"to-csr {source}", (source,), {"scipy": scipy(source, "m.tocsr()", compressed), **more})


def shuffled_images(rows: str) -> dict[str, str]:
    h5py = f"""
import h5py, numpy as np
x = h5py.File('images.h5')['x'][:]
np.savez('peer.npz', x=x[{rows}])"""
    dask = f"""
import dask.array as da, h5py, numpy as np
x = da.from_array(h5py.File('images.h5')['x'])
np.savez('peer.npz', x=x[{rows}].compute())"""
    return {"h5py": h5py, "dask": dask}


TORCH_TO_CSR = """
import numpy as np, torch
f = np.load('coo.npz')
m = torch.sparse_coo_tensor(np.stack([f['row'], f['col']]), f['data'], tuple(f['shape'])).to_sparse_csr()
np.savez('peer.npz', data=m.values(), indices=m.col_indices().int(), indptr=m.crow_indices().int())"""

PYDATA = """
import numpy as np, scipy.sparse as sp, sparse
m = sparse.COO.from_scipy_sparse(sp.load_npz('coo.npz'))
sp.save_npz('peer.npz', m.tocsr(), compressed=False)"""

NUMPY_INDEX_COPY = """
import numpy as np
x, u = np.load('dense.npz')['x'], np.load('updates.npz')
x[u['index']] = u['rows']
np.savez('peer.npz', x=x)"""

TORCH_INDEX_COPY = """
import numpy as np, torch
x, u = torch.from_numpy(np.load('dense.npz')['x']), np.load('updates.npz')
np.savez('peer.npz', x=x.index_copy_(0, torch.from_numpy(u['index']), torch.from_numpy(u['rows'])))"""

H5PY_SLICE = """
import h5py, scipy.sparse as sp
g = h5py.File('cells.h5')['X']
m = sp.csr_array((g['data'][:], g['indices'][:], g['indptr'][:]), shape=g.attrs['shape'])[:$half_the_cells]
with h5py.File('peer.h5', 'w') as f:
    for k in ('data', 'indices', 'indptr'):
        f.create_dataset('X/' + k, data=getattr(m, k), compression='gzip')"""

ANNDATA_SLICE = """
import anndata, h5py
m = anndata.io.sparse_dataset(h5py.File('cells.h5')['X'])[:$half_the_cells]
with h5py.File('peer.h5', 'w') as f:
    anndata.io.write_elem(f, 'X', m, dataset_kwargs=dict(compression='gzip'))"""

SCIPY_INDEX_COPY = """
import numpy as np, scipy.sparse as sp
m, new, index = sp.load_npz('counts.npz'), sp.load_npz('cell-updates.npz'), np.load('cell-index.npy')
order = np.arange(m.shape[0])
order[index] = m.shape[0] + np.arange(len(index))
sp.save_npz('peer.npz', sp.vstack([m, new])[order], compressed=False)"""

SCIPY_NORMALIZE = """
import numpy as np, scipy.sparse as sp
m = sp.load_npz('counts.npz')
m.data *= np.repeat(1e4 / m.sum(axis=1), np.diff(m.indptr))
sp.save_npz('peer.npz', m, compressed=False)"""

SCIPY_DENSE_TO_CSR = """
import numpy as np, scipy.sparse as sp
sp.save_npz('peer.npz', sp.csr_array(np.load('mostly-zero.npz')['x']), compressed=False)"""

SKLEARN_SVMLIGHT = """
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file
sp.save_npz('peer.npz', load_svmlight_file('counts.svm')[0], compressed=False)"""
ZARR_SLICE = """
import numpy as np, zarr
np.save('peer.npy', zarr.open_array('table.zarr')[100000:900000])"""
SCIPY_MMREAD = """
import scipy.io, scipy.sparse as sp
sp.save_npz('peer.npz', scipy.io.mmread('counts.mtx'), compressed=False)"""

HEADLINE = {
    "to-csr": to_csr("coo.npz", torch=TORCH_TO_CSR, sparse=PYDATA),
    "to-csr, compressed": to_csr("coo-deflated.npz", compressed=True),
    "reshape-sparse": Job(
        "reshape-sparse coo.npz --shape $reshape_rows,-1",
        ("coo.npz",),
        {"scipy": scipy("coo.npz", "m.reshape($reshape_rows, -1)")},
    ),
    "index-copy": Job(
        "index-copy dense.npz --index updates.npz:index --new updates.npz:rows",
        ("dense.npz", "updates.npz"),
        {"numpy": NUMPY_INDEX_COPY, "torch": TORCH_INDEX_COPY},
    ),
    "slice": Job(
        "slice dense.npz 1000:$slice_stop", ("dense.npz",), {"numpy": numpy("dense.npz", "x[1000:$slice_stop]")}
    ),
    "slice, gzip CSR": Job(
        "slice cells.h5 0:$half_the_cells", ("cells.h5",), {"h5py": H5PY_SLICE, "anndata": ANNDATA_SLICE}, "h5"
    ),
}

OTHERS = {
    "to-csr, power law": to_csr("coo-skewed.npz"),
    "to-csr, sorted": to_csr("coo-sorted.npz"),
    "to-csr, int64": to_csr("coo-int64.npz"),
    "to-csr, dense": Job("to-csr mostly-zero.npz", ("mostly-zero.npz",), {"scipy": SCIPY_DENSE_TO_CSR}),
    "to-csc": Job("to-csc counts.npz", ("counts.npz",), {"scipy": scipy("counts.npz", "m.tocsc()")}),
    "transpose, CSR": Job("transpose counts.npz", ("counts.npz",), {"scipy": scipy("counts.npz", "m.T.tocsr()")}),
    "transpose, dense": Job("transpose dense.npz", ("dense.npz",), {"numpy": numpy("dense.npz", "x.T.copy()")}),
    "index-copy, CSR": Job(
        "index-copy counts.npz --index cell-index.npy --new cell-updates.npz",
        ("counts.npz", "cell-updates.npz"),
        {"scipy": SCIPY_INDEX_COPY},
    ),
    "normalize, CSR": Job("normalize counts.npz sum --target 1e4", ("counts.npz",), {"scipy": SCIPY_NORMALIZE}),
    "normalize, dense": Job(
        "normalize dense.npz l2",
        ("dense.npz",),
        {"numpy": numpy("dense.npz", "x / np.linalg.norm(x, axis=1, keepdims=True)")},
    ),
    "shuffle, chunked HDF5": Job(
        "shuffle images.h5 --seed 0", ("images.h5",), shuffled_images("np.random.RandomState(0).permutation(len(x))")
    ),
    "take, chunked HDF5": Job(
        "take images.h5 --index picks.npy", ("images.h5", "picks.npy"), shuffled_images("np.load('picks.npy')")
    ),
    "Matrix Market": Job("convert counts.mtx", ("counts.mtx",), {"scipy": SCIPY_MMREAD}),
    "svmlight": Job("convert counts.svm:x", ("counts.svm",), {"sklearn": SKLEARN_SVMLIGHT}),
    "slice, Zarr": Job("slice table.zarr 100000:900000", ("table.zarr",), {"zarr": ZARR_SLICE}, "npy"),
    "cast to float16": Job(
        "cast dense.npz --dtype float16", ("dense.npz",), {"numpy": numpy("dense.npz", "x.astype('f2')")}
    ),
}
