"""Each executor keeps the memory promise on an input that is larger than the budget and the allowance together."""

import pkgutil
import shutil

import numpy as np
import pytest
import scipy.sparse as sp
from peak_memory import ALLOWANCE_MIB, peak_mib, python_peak_mib

from tensorprep.engine import executors

BUDGET_MIB = 32
VALUES = 48_000_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds 183 MiB each as a matrix, as two long rows, as video frames, as COO, as a graph and as ids."""
    folder = tmp_path_factory.mktemp("large")
    values = np.resize(np.arange(1, 1001, dtype=np.float32), VALUES)
    np.save(folder / "matrix.npy", values.reshape(-1, 100))
    np.save(folder / "long.npy", values.reshape(2, -1))
    np.save(folder / "video.npy", values.reshape(16, 1000, 1000, 3))
    np.save(folder / "row.npy", values[:100].reshape(1, 100))
    positions = np.arange(VALUES // 3, dtype=np.int64) * 7919 % (VALUES // 3)
    coords = [ids.astype(np.int32) for ids in np.divmod(positions, 100)]
    sp.save_npz(folder / "coo.npz", sp.coo_array((values[: VALUES // 3], coords)), compressed=False)
    np.save(folder / "weights.npy", values[:800].reshape(100, 8))
    np.save(folder / "wide.npy", values[:20_000].reshape(100, 200))
    np.save(folder / "mixer.npy", values[: 4 * VALUES // 100].reshape(4, -1))
    np.save(folder / "pair.npy", values[:4].reshape(2, 2))
    np.save(folder / "square.npy", np.eye(1024, dtype=np.float32))
    sp.save_npz(folder / "identity.npz", sp.eye_array(1500, format="csr", dtype=np.float32))
    np.save(folder / "short.npy", values[: 1500 * 1024].reshape(1500, 1024))
    np.save(folder / "groups.npy", np.arange(VALUES // 100) % 50)
    np.save(folder / "ids.npy", np.arange(VALUES // 2) % 1000 * 10**12)
    nodes = VALUES // 200
    neighbours = np.arange(nodes, dtype=np.int32)[:, None] % 2000 + np.arange(0, 200_000, 2000, dtype=np.int32)
    graph = sp.csr_array((values[: VALUES // 2], neighbours.ravel(), np.arange(nodes + 1) * 100), shape=(nodes, nodes))
    sp.save_npz(folder / "graph.npz", graph, compressed=False)
    np.save(folder / "features.npy", values[: nodes * 8].reshape(nodes, 8))
    np.savez(folder / "table.npz", on=values[:500_000] % 7, rows=values.reshape(500_000, -1))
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
    "entries": "self-loops graph.npz remove -o out.npz",
    "indexing": "slice matrix.npy '::-1, None, ::2' -o out.npy",
    "windows": "batch matrix.npy --size 4 --stride 3 --last discard --axis 0 -o out.npy",
    "partition": "split matrix.npy --fractions 0.5,0.5 --seed 0 -o 'out-{split}.npy'",
    "ordering": "sort table.npz --on :on -o out.npz",
    "broadcast": "compute matrix.npy 'x = (x - row) / row' --with row=row.npy -o out.npy",
    "factorize": "remap-ids ids.npy -o out.npz",
    "quantiles": "reduce matrix.npy median --axis 0,1 -o out.npy",
    "groups": "reduce matrix.npy mean --groups groups.npy --axis 0 -o out.npy",
    "scans": "compute matrix.npy 'x = cumsum(x)' --per groups.npy -o out.npy",
    "lists": "explode matrix.npy -o out.npy",
    "merge": "symmetrize graph.npz -o out.npz",
    "negatives": "negatives graph.npz --count 2 --seed 0 -o out.npy",
    "neighbors": "neighbors matrix.npy --queries row.npy --k 5 -o out.npz",
    "packing": "pack long.npy best-fit --size 999 --end 0 -o out.npy",
    "components": "subgraph graph.npz --largest-component -o out.npz",
    "gram": "pca short.npy --components 2 -o out.npy",
    "pca": "pca coo.npz --components 2 -o out.npy",
    "product": "matmul matrix.npy --right weights.npy -o out.npy",
    "product, wider result": "matmul matrix.npy --right wide.npy -o out.npy",
    "product, repeated on the right": "matmul short.npy --right square.npy --repeat 45 -o out.npy",
    "product, repeated on the left": "matmul short.npy --left identity.npz --repeat 45 -o out.npy",
    "product, in panels": "matmul matrix.npy --left mixer.npy -o out.npy",
    "product, sparse": "matmul features.npy --left graph.npz -o out.npy",
    "product, long rows": "matmul long.npy --left pair.npy -o out.npy",
    "elementwise, long rows": "cast long.npy --dtype int16 -o out.npy",
    "concat, long rows": "concat long.npy long.npy --axis 1 -o out.npy",
    "transpose, long rows": "transpose video.npy --axes 0,3,1,2 -o out.npy",
    "reduce, long rows": "reduce long.npy max --axis 1 -o out.npy",
    "layouts, long rows": "to-coo long.npy -o out.npz",
}
DATASETS = {
    "batches": "tp.open('graph.npz', memory=memory).batches(500, seed=0, window=100_000)",
    "row_readers": "tp.to_dense(tp.to_csr(tp.open('coo.npz', memory=memory))).batches(500, seed=0)",
}


def test_every_executor_has_a_command():
    covered = {name.split(",")[0] for name in COMMANDS | DATASETS}
    assert {module.name for module in pkgutil.iter_modules(executors.__path__)} <= covered


@pytest.mark.parametrize("executor", COMMANDS)
def test_the_peak_stays_within_the_budget(folder, executor):
    line = f"{COMMANDS[executor]} --memory {BUDGET_MIB}M --threads 2"
    assert peak_mib(line, folder) < BUDGET_MIB + ALLOWANCE_MIB


@pytest.mark.parametrize("executor", DATASETS)
def test_the_peak_of_an_epoch_stays_within_the_budget(folder, executor):
    code = f"import tensorprep as tp\nmemory = '{BUDGET_MIB}M'\nfor batch in {DATASETS[executor]}: pass"
    assert python_peak_mib(["-c", code], folder) < BUDGET_MIB + ALLOWANCE_MIB


def test_the_pages_of_mapped_inputs_are_given_back(folder):
    """Only blocks of a megabyte or more are read through a map, which takes a larger budget."""
    for name in ("second.npy", "third.npy"):
        (folder / name).hardlink_to(folder / "matrix.npy")
    line = "concat matrix.npy second.npy third.npy -o out.npy --memory 128M --threads 1"
    assert peak_mib(line, folder) < 128 + ALLOWANCE_MIB
