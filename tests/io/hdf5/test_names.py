"""Cells and genes are matched by name, or the user hears that they are not."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(autouse=True)
def samples(cli):
    grades = pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True)
    first = anndata.AnnData(VALUES, pd.DataFrame({"grade": grades}, list("xyz")), pd.DataFrame(index=list("abcd")))
    first.write_h5ad("a.h5ad")
    first[:, ::-1].copy().write_h5ad("b.h5ad")


def test_matrices_read_alone_are_still_joined_by_name(cli):
    cli("concat a.h5ad:X b.h5ad:X -o out.npy")
    assert_array_equal(np.load("out.npy"), np.vstack([VALUES, VALUES]))


def test_what_is_added_to_a_file_is_put_in_its_order(cli):
    Path("p.yaml").write_text("input: a.h5ad\nsteps:\n  - load: {layers/b: 'b.h5ad:X'}\noutput: out.h5ad")
    assert "matched by name" in cli("run p.yaml -v").err
    assert_array_equal(anndata.read_h5ad("out.h5ad").layers["b"], VALUES)
    assert "matched by name" in cli("convert b.h5ad:X -o a.h5ad:layers/b -v").err
    assert "matched by name" in cli("slice a.h5ad:X ::-1 -o a.h5ad:layers/reversed -v").err
    layers = anndata.read_h5ad("a.h5ad").layers
    assert_array_equal([layers["b"], layers["reversed"]], [VALUES, VALUES])
    assert cli("map a.h5ad:X log1p -o a.h5ad:layers/log").err == ""


def test_other_genes_are_not_added_to_a_file(cli):
    anndata.AnnData(VALUES, pd.DataFrame(index=list("xyz")), pd.DataFrame(index=list("abce"))).write_h5ad("c.h5ad")
    assert "take --names" in cli.refuses("convert c.h5ad:X -o a.h5ad:layers/c")


def test_ordered_categories_compare_by_their_order(cli):
    cli("take a.h5ad --where 'obs/grade >= mid' -o out.h5ad")
    assert list(anndata.read_h5ad("out.h5ad").obs_names) == ["y", "z"]
    assert "'lo' is nowhere" in cli("take a.h5ad --where 'obs/grade == lo' -o out.h5ad").err
