"""Many files with the same names of genes, which are held only once."""

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import tensorprep as tp
from tensorprep.ops.shared import name_matching


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_parts(genes):
    parts = []
    for number, names in enumerate(genes):
        values = np.random.default_rng(number).integers(1, 99, (2, len(names))).astype(np.float32)
        obs = pd.DataFrame(index=[f"{number}a", f"{number}b"])
        parts.append(anndata.AnnData(values, obs, pd.DataFrame(index=list(names))))
        parts[-1].write_h5ad(f"{number}.h5ad")
    return parts


@pytest.mark.parametrize(("join", "odd"), [("inner", "cab"), ("inner", "cxa"), ("outer", "xb")])
def test_only_names_that_differ_are_matched(cli, join, odd, monkeypatch):
    counts, number_names = [], name_matching.number_names
    monkeypatch.setattr(name_matching, "number_names", lambda names: counts.append(len(names)) or number_names(names))
    expected = anndata.concat(save_parts(["bca", "bca", "bca", odd, "bca"]), join=join, fill_value=0)
    cli(f"concat *.h5ad --join {join} -o out.h5ad")
    found = anndata.read_h5ad("out.h5ad")
    assert list(found.var_names) == list(expected.var_names)
    assert_array_equal(found.X, expected.X)
    assert counts == [2]


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_a_repeated_name_is_blamed_on_its_input():
    save_parts(["abc", "abc", "abc", "abc", "abb"])
    with pytest.raises(tp.TensorprepError, match="input 5 has 'b' more than once"):
        len(tp.open("*.h5ad"))
