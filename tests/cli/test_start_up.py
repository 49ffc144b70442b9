"""A short run imports nothing heavy that it does not use."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

NEVER = {
    *("cupy", "dask", "distributed", "h5py", "hdf5plugin", "matplotlib", "ml_dtypes", "pandas", "rich", "scipy"),
    *("threadpoolctl", "zarr", "numpy.ma", "numpy.random", "pyarrow.dataset"),
    *("fractions", "importlib.metadata", "multiprocessing", "subprocess", "zipfile"),
    *("tensorprep.api", "tensorprep.cli.run_files", "tensorprep.pipeline.tasks.dry_run"),
}
ONLY_FOR_TABLES = {"pyarrow", "decimal", "locale", "pathlib", "shutil", "tempfile"}
ONLY_FOR_THREADS = {"concurrent.futures", "logging"}
CHAINS = {
    "dense.npy": "[compute: x = (x - 0.5) / 2, slice: '::2', map: {function: clip, min: 0}, normalize: standardize]",
    "sparse.npz": "[reduce: {method: count, axis: 1, as: n}, take: {where: n % 4 != 1}, drop: n, slice: ':, 1::3']",
    "table.parquet": "[compute: score = log1p(rating), remap-ids: {key: user}, drop: user_ids, sort: {on: user}]",
}
SCRIPT = """
import sys
import numpy
before = set(sys.modules)
from tensorprep.cli.process import run_command
assert run_command(["run", "chain.yaml", "--threads", "1"]) == 0
print(*sys.modules.keys() - before)
"""


@pytest.mark.parametrize("name", CHAINS)
def test_a_short_run_imports_no_heavy_module(tmp_path, name):
    values = np.arange(12.0).reshape(4, 3)
    np.save(tmp_path / "dense.npy", values)
    sp.save_npz(tmp_path / "sparse.npz", sp.csr_array(values), compressed=False)
    pq.write_table(pa.table({"user": [7, 3, 7], "rating": [1.0, 2.0, 3.0]}), tmp_path / "table.parquet")
    (tmp_path / "chain.yaml").write_text(f"input: {name}\nsteps: {CHAINS[name]}\noutput: out_{name}\n")
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True)
    imported = set(done.stdout.split())
    assert "tensorprep.pipeline.runner" in imported
    assert not imported & (NEVER if name == "table.parquet" else NEVER | ONLY_FOR_TABLES | ONLY_FOR_THREADS)
