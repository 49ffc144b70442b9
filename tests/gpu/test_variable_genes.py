import numpy as np
import pytest


@pytest.mark.parametrize("layout", ["dense", "csr", "csc"])
@pytest.mark.parametrize("per", ["", "--per batch"])
def test_counts_are_clipped_and_scored_as_on_the_cpu(cli, gpu, uploading, layout, per):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(0.5, 1, 80), (60, 80))
    counts[3, 4] = 500
    np.savez("a.npz", x=counts, batch=np.arange(60) % 2)
    cli(f"to-{layout} a.npz --key x -o b.npz")
    for name, device in {"cpu": "cpu", "gpu": gpu}.items():
        cli(f"variable-genes b.npz --key x --top 9 --flavor seurat_v3 {per} --device {device} -o {name}.npz")
    for column in ("highly_variable", "variances_norm"):
        np.testing.assert_allclose(np.load("gpu.npz")[column], np.load("cpu.npz")[column], rtol=1e-12)
