import anndata
import mudata
import numpy as np
import pytest
from hdf5_files import assert_same_anndata, read_anndata, rich_anndata, subset

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", ["a.h5mu", "a.zarr"])
def test_a_modality_is_read_as_anndata(cli, name):
    modalities = {"rna": rich_anndata(), "atac": rich_anndata(9, 4, seed=1)}
    for each in modalities.values():
        del each.uns["ranks"], each.obs["remark"]
    data = mudata.MuData({key: each.copy() for key, each in modalities.items()})
    with anndata.settings.override(allow_write_nullable_strings=True):
        data.write_h5mu(name) if name.endswith("h5mu") else data.write_zarr(name)
    for key, each in modalities.items():
        cli(f"take {name}:mod/{key} --index 5,0,2 -o out.h5ad")
        assert_same_anndata(read_anndata("out.h5ad"), subset(each, [5, 0, 2]))
    assert "would lose" in cli.refuses(f"convert {name}:mod/rna --format {'h5' if 'h5' in name else 'zarr'} -o {name}")
    assert f"{name}:mod/" in cli.refuses(f"take {name} --index 0 -o out.h5")
    assert f"{name}:mod/" in cli.refuses(f"diff {name} {name}")
    cli(f"convert {name}:obs/_index -o cells.npy")
    assert np.load("cells.npy").tolist() == data.obs_names.tolist()
