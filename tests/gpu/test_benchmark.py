"""The benchmark's own logic, at a tiny size. SciPy plays cupyx.scipy.sparse, and processes run in this one."""

import runpy
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("peer", ["cupyx", "torch"])
def test_every_job_is_timed_and_the_peer_does_the_same_work(cli, card, monkeypatch, peer):
    if peer == "torch":
        pytest.importorskip("torch")
    monkeypatch.syspath_prepend(BENCHMARKS)
    import gpu_peers

    def scipy_for_cupyx(self):
        self.xp, self.sparse, self.to_host = np, scipy.sparse, np.asarray

    def cost(command, _folder, _output=None):
        if Path(command[0]).name == "tensorprep":
            cli(shlex.join(command[1:]))
        else:
            gpu_peers.file_to_file(*command[-3:])
            with np.load("peer.npz") as theirs, np.load(f"{command[-2]}-cuda.npz") as ours:
                for name in theirs:
                    np.testing.assert_allclose(theirs[name], ours[name], rtol=2e-3)
            compared.append(command[-2])
        return SimpleNamespace(seconds=2.5)

    compared, lines = [], []
    monkeypatch.setattr(gpu_peers.Cupyx, "__init__", scipy_for_cupyx)
    monkeypatch.setattr(gpu_peers.Torch.__init__, "__defaults__", ("cpu",))
    report = runpy.run_path(str(BENCHMARKS / "gpu.py"))["report"]
    report.__globals__.update(cost=cost, installed_peers=lambda: [peer], print=lambda line, **_: lines.append(line))
    report(Path(), 4000, 1)
    assert compared == ["to_csr", "reshape_sparse", "slice", "index_copy", "five_steps"]
    assert lines[0].startswith("Stand-in 0, 4,000 entries")
    assert [line.count("ms, 2.50 s") for line in lines[3:]] == [3] * 5
