import numpy as np
import pytest
import scipy.sparse as sp


@pytest.mark.parametrize("shape", [(220, 200), (200, 220)])
@pytest.mark.parametrize("layout", ["dense", "csr"])
@pytest.mark.parametrize("largest_gram", [4096, 0])
def test_components_are_those_of_the_cpu(cli, gpu, monkeypatch, shape, layout, largest_gram):
    monkeypatch.setattr("tensorprep.engine.executors.pca._LARGEST_GRAM", largest_gram)
    rng = np.random.default_rng(0)
    x = sp.random_array(shape, density=0.03, rng=rng).toarray()
    x[:, :3] = rng.normal(1e6, [1, 2, 3], (shape[0], 3))
    np.save("x.npy", x)
    cli(f"to-{layout} x.npy -o x.npz")
    for name, device in {"cpu": "cpu", "gpu": gpu}.items():
        cli(f"pca x.npz --components 2 --device {device} -o {name}.npz")
    for key in ("x", "x_components", "x_mean", "x_variance"):
        np.testing.assert_allclose(np.load("gpu.npz")[key], np.load("cpu.npz")[key], atol=1e-6)


def test_only_the_gram_matrix_and_the_results_leave_the_device(cli, fake_gpu):
    np.save("x.npy", np.random.default_rng(0).normal(size=(5000, 40)))
    cli("pca x.npy --components 1 --device cuda --memory 1M -o out.npz")
    assert sum(fake_gpu.downloads) < 2 * 8 * (5000 + 40 * 40)
