"""A compressed input that steps read several times is decoded once if it fits, and gives the same bytes either way."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from npz_files import load_all
from numpy.testing import assert_allclose

from tensorprep.io.hdf5.chunks import ChunkDecoder

COUNTS = np.random.default_rng(0).poisson(0.5, (2000, 100)).astype(np.float32)
TOTALS = {"reduce": {"method": "sum", "axis": 1, "key": "x", "as": "total"}}
FILTER = {"take": {"where": "total >= 45"}}
SCALE = {"normalize": {"method": "l2", "axis": 0, "key": "x"}}


@pytest.fixture
def decoded(monkeypatch):
    """The offset of each chunk that is decoded."""
    offsets, decode = [], ChunkDecoder._decode
    monkeypatch.setattr(ChunkDecoder, "_decode", lambda self, *args: offsets.append(args[0]) or decode(self, *args))
    return offsets


def run(cli, source, steps, options="", output="out.npz"):
    saved = {"path": output, "compress": "none"}
    Path("p.yaml").write_text(json.dumps({"input": source, "steps": steps, "output": saved}))
    cli(f"run p.yaml --no-record {options}")
    return Path(output).read_bytes()


def write_chunked():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", data=COUNTS, chunks=(100, 100), compression="gzip")


@pytest.mark.parametrize(("memory", "fits"), [("1G", True), ("2M", False)])
def test_it_is_decoded_once_if_it_fits(cli, decoded, memory, fits):
    write_chunked()
    run(cli, "in.h5", [TOTALS, FILTER, SCALE], f"--memory {memory}")
    kept = COUNTS[COUNTS.sum(axis=1) >= 45]
    assert_allclose(np.load("out.npz")["x"], kept / np.linalg.norm(kept, axis=0), rtol=1e-6)
    assert (len(decoded) == 20 + 2) == fits  # the first and the last are also compared with HDF5's reading


def test_a_slice_still_leaves_most_chunks_unread(cli, decoded):
    write_chunked()
    run(cli, "in.h5", [TOTALS, {"slice": "0:50"}])
    assert_allclose(np.load("out.npz")["total"], COUNTS[:50].sum(axis=1))
    assert len(set(decoded)) < 10


@pytest.mark.parametrize("output", ["out.npz", "out.h5"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize("steps", [[TOTALS, FILTER, SCALE], [TOTALS, {"rename": "total=sum"}]])
def test_the_bytes_do_not_depend_on_whether_it_fits(cli, steps, layout, output):
    sp.save_npz("in.npz", sp.coo_array(COUNTS).asformat(layout))
    assert run(cli, "in.npz", steps, "--memory 2M", output) == run(cli, "in.npz", steps, "--memory 1G", output)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_sparse_values_are_those_of_numpy(cli, layout):
    sp.save_npz("in.npz", sp.coo_array(COUNTS).asformat(layout))
    run(cli, "in.npz", [TOTALS, FILTER, SCALE])
    kept = COUNTS[COUNTS.sum(axis=1) >= 45]
    assert_allclose(load_all("out.npz")["x"].dense, kept / np.linalg.norm(kept, axis=0), rtol=1e-6)


def test_narrow_selections_are_cached_alike_whether_it_fits_or_not(cli, monkeypatch):
    """A cache counts the entries, and with a count the writer leaves the room of merged duplicates as padding."""
    monkeypatch.setattr("tensorprep.io.npz.writer._MANY_ENTRIES", 0)
    matrix = sp.csr_array(COUNTS)
    matrix.indices[matrix.indptr[:100] + 1] = matrix.indices[matrix.indptr[:100]]
    np.savez_compressed(
        "in.npz", format=b"csr", shape=matrix.shape, data=matrix.data, indices=matrix.indices, indptr=matrix.indptr
    )
    steps = [
        {"slice": ":,0:45"},
        TOTALS,
        {"take": {"index": list(range(20)), "axis": 1, "key": "x"}},
        {"normalize": {"method": "l2", "axis": 0, "key": "x", "as": "y"}},
        {"to-csc": {"key": "x"}},
    ]
    tight, roomy = (run(cli, "in.npz", steps, f"--memory {memory}") for memory in ("2M", "1G"))
    assert tight == roomy


def test_symmetrize_decodes_its_input_once(cli, decoded):
    graph = sp.random_array((500, 500), density=0.4, format="csr", rng=0)
    with h5py.File("in.h5", "w") as file:
        group = file.create_group("x")
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": graph.shape})
        group.create_dataset("data", data=graph.data, chunks=(10_000,), compression="gzip")
        group["indices"], group["indptr"] = graph.indices, graph.indptr
    cli("symmetrize in.h5 -o out.npz")
    assert_allclose(sp.load_npz("out.npz").toarray(), graph.maximum(graph.T).toarray())
    assert len(decoded) == 10 + 2
