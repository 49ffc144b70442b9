"""Two names for one object are two arrays to an op."""

import anndata
import h5py
import numpy as np
import pytest
from hdf5_files import counts, dense
from scipy import sparse

COUNTS = counts(6, 4)


@pytest.fixture(params=["hard dense", "hard sparse", "soft dense", "soft sparse"])
def cells(cli, request):
    with h5py.File("a.h5ad", "w") as file:
        matrix = sparse.csr_matrix(COUNTS) if "sparse" in request.param else COUNTS
        anndata.io.write_elem(file, "/", anndata.AnnData(matrix))
        file["layers/counts"] = file["X"] if "hard" in request.param else h5py.SoftLink("/X")


@pytest.mark.parametrize(
    ("command", "x", "layer"),
    [
        ("map a.h5ad log1p", np.log1p(COUNTS), COUNTS),
        ("map a.h5ad log1p --key layers/counts", COUNTS, np.log1p(COUNTS)),
        ("take a.h5ad --index 4,1", COUNTS[[4, 1]], COUNTS[[4, 1]]),
    ],
)
def test_an_op_changes_the_chosen_key_and_a_selection_both(cli, cells, command, x, layer):
    cli(f"{command} -o b.h5ad")
    result = anndata.read_h5ad("b.h5ad")
    np.testing.assert_allclose(dense(result.X), x, rtol=1e-6)
    np.testing.assert_allclose(dense(result.layers["counts"]), layer, rtol=1e-6)


def test_untouched_names_stay_one_object(cli, cells):
    cli("reduce a.h5ad sum --axis genes --as obs/total -o b.h5ad")
    with h5py.File("b.h5ad") as file:
        assert file["X"] == file["layers/counts"]


def test_a_second_name_outlives_the_first(cli, cells):
    cli("drop a.h5ad X -o b.h5")
    cli("to-dense b.h5:layers/counts -o b.npy")
    np.testing.assert_array_equal(np.load("b.npy"), COUNTS)


def test_links_in_a_plain_file(cli):
    with h5py.File("a.h5", "w") as file:
        file["g/a"] = [5]
        file["hard"], file["soft"] = file["g"], h5py.SoftLink("g/a")
    assert "lead to the new values: soft" in cli("map a.h5 binarize --key g/a -o b.h5").err
    with h5py.File("b.h5") as file:
        assert [file[key][0] for key in ("g/a", "hard/a", "soft")] == [1, 5, 1]


def test_groups_with_countless_names(cli):
    with h5py.File("a.h5", "w") as file:
        group = file
        for _ in range(30):
            group["b"] = group.create_group("a")
            group = group["a"]
        group["x"] = [7]
    cli("convert a.h5 -o b.h5")
    with h5py.File("b.h5") as file:
        assert file["b/a/" * 15 + "x"][0] == 7
