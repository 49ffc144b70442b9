"""The benchmark's own logic, at a tiny size. SciPy plays cupyx.scipy.sparse, and processes run in this one."""

import runpy
import shlex
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture(params=["cupyx", "torch"])
def peer(request, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from gpu_peers import Cupyx, Torch

    class CupyxOnHost(Cupyx):
        def __init__(self):
            self.xp, self.sparse, self.to_host = np, scipy.sparse, np.asarray

    if request.param == "torch":
        pytest.importorskip("torch")
        return Torch("cpu")
    return CupyxOnHost()


@pytest.mark.filterwarnings("ignore:Sparse")
def test_every_job_is_timed_and_the_peer_does_the_same_work(cli, fake_gpu, peer):
    from gpu_peers import file_to_file
    from measure import Cost

    compared = []

    def run_here(command, folder, output=None):
        if command[1:3] == ["-m", "tensorprep"]:
            cli(shlex.join(command[3:]))
        else:
            job, path = command[-2:]
            file_to_file(peer, job, path)
            with np.load(output) as theirs, np.load(f"{job}-cuda.npz") as ours:
                for name in theirs:
                    np.testing.assert_allclose(theirs[name], ours[name], rtol=2e-3)
            compared.append(job)
        return Cost(seconds=2.5, peak_mib=0)

    Benchmark = runpy.run_path(str(BENCHMARKS / "gpu.py"))["Benchmark"]
    lines = list(Benchmark(Path(), runs=1, peers={"peer": peer}, run_process=run_here).report(entries=4000))
    assert compared == ["to_csr", "reshape_sparse", "slice", "index_copy", "five_steps", "neighbors", "pca"]
    assert lines[0].startswith("Stand-in 0, 4,000 entries")
    assert [line.count("ms, 2.50 s") for line in lines[3:]] == [3] * len(compared)


def test_the_numpy_fallback_is_refused_or_labelled(cli, fake_gpu, monkeypatch, capsys):
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr("tensorprep.backend.native.kernels", None)
    script = runpy.run_path(str(BENCHMARKS / "gpu.py"))
    with pytest.raises(SystemExit, match="2"):
        script["main"]([])
    assert "--allow-numpy" in capsys.readouterr().err
    lines = script["Benchmark"](Path(), runs=1, peers={}).report(entries=4000)
    assert "| tensorprep, CPU (NumPy fallback) |" in list(islice(lines, 3))[-1]
