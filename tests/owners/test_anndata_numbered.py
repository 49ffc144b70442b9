"""AnnData whose members are numbered. anndata 0.14.0 wrote the samples from `expected()`, with compat="0.14"."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.filterwarnings("ignore")
FILES = Path(__file__).with_name("files")


def expected():
    cells = list("pqr")
    data = anndata.AnnData(
        np.arange(6.0).reshape(3, 2),
        obs=pd.DataFrame({"kind": pd.Categorical(list("aba")), "columns": [1, 2, 3], "a/b": [0.5, 1, 2]}, cells),
        var=pd.DataFrame({"size": [8, 9]}, pd.Index(["g1", "g2"], name="gene")),
        obsm={"X_pca": np.eye(3), "frame": pd.DataFrame({"c": [4, 5, 6]}, cells)},
        layers={"counts": sp.csr_matrix(np.eye(3, 2))},
        uns={"item_1": 1, "deep": {"keys": "t"}},
    )
    data.raw = data
    return data


@pytest.mark.parametrize("name", ["anndata-0.14.zarr.zip", "anndata-0.14.h5ad"])
@pytest.mark.parametrize("output", ["b.zarr", "b.h5ad"])
def test_every_name_is_kept(cli, name, output):
    cli(f"take '{FILES / name}' --names r,p -o {output}")
    found, want = (anndata.read_zarr if output == "b.zarr" else anndata.read_h5ad)(output), expected()[["r", "p"]]
    for mine, theirs in ((found.obs, want.obs), (found.var, want.var), (found.obsm["frame"], want.obsm["frame"])):
        assert (list(mine), mine.index.name, mine.to_dict()) == (list(theirs), theirs.index.name, theirs.to_dict())
    assert found.raw.var_names.tolist() == ["g1", "g2"]
    assert_array_equal(found.obsm["X_pca"], want.obsm["X_pca"])
    assert_array_equal(found.layers["counts"].toarray(), want.layers["counts"].toarray())
    assert dict(found.uns) == dict(want.uns)
