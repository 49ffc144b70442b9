import json

import h5py
import numpy as np
import pytest
from hdf5_files import counts, dense, read_anndata, read_parts, write_tenx
from scipy import sparse

GENOMES = pytest.mark.parametrize("genome", [None, "hg19"])


def stored_matrix(group):
    return read_parts(group, sparse.csc_matrix, group["shape"][:])


@GENOMES
def test_it_is_shown_as_stored_and_an_axis_is_required(cli, genome):
    write_tenx("a.h5", counts(5, 8), range(5), genome=genome)
    first = json.loads(cli("info a.h5 --json").out)["arrays"][0]
    assert (first["key"], first["layout"], first["shape"]) == (genome or "matrix", "csc", [5, 8])
    assert "--axis cells" in cli.refuses("take a.h5 --index 0 -o b.h5")


@GENOMES
def test_it_becomes_cells_by_genes_in_anndata(cli, genome):
    matrix = write_tenx("a.h5", counts(4, 4), range(4), genome=genome)
    assert "transposed" in cli("take a.h5 --axis genes --names ENSG3,ENSG1 -o b.h5ad").err
    result = read_anndata("b.h5ad")
    np.testing.assert_array_equal(dense(result.X), matrix[[3, 1]].T)
    assert result.var["gene_ids"].to_dict() == {"Sym3": "ENSG3", "Sym1": "ENSG1"}
    assert list(result.obs_names) == [f"AC{number}-1" for number in range(4)]


def test_genes_are_found_by_symbol_or_by_id(cli):
    write_tenx("a.h5", counts(4, 4), range(4))
    cli("take a.h5 --axis genes --names Sym3,Sym1 -o b.h5ad")
    cli("take b.h5ad --axis genes --names ENSG1 -o c.h5ad")
    assert list(read_anndata("c.h5ad").var_names) == ["Sym1"]


def test_an_explicit_transpose_is_not_undone(cli):
    matrix = write_tenx("a.h5", counts(4, 4), range(4))
    assert "transposed" not in cli("transpose a.h5 -o b.h5ad").err
    np.testing.assert_array_equal(dense(read_anndata("b.h5ad").X), matrix.T)
    assert "invalid as 10x" in cli.refuses("transpose a.h5 -o a.h5")
    assert "plain HDF5" in cli("transpose a.h5 -o b.h5").err


@GENOMES
@pytest.mark.parametrize("command", ["slice a.h5 '1:4, ::-2'", "convert a.h5", "to-csc a.h5"])
def test_it_is_rewritten_as_10x(cli, genome, command):
    matrix = write_tenx("a.h5", counts(5, 8), range(5), genome=genome)
    rows, columns = np.s_[1:4, ::-2] if "slice" in command else np.s_[:, :]
    cli(f"{command} -o b.h5")
    with h5py.File("a.h5") as before, h5py.File("b.h5") as after:
        old, new = before[genome or "matrix"], after[genome or "matrix"]
        np.testing.assert_array_equal(stored_matrix(new), matrix[rows, columns])
        np.testing.assert_array_equal(new["barcodes"], old["barcodes"][:][columns], strict=True)
        assert (set(new), dict(new.attrs), dict(after.attrs)) == (set(old), {}, dict(before.attrs))
        assert new["data"].compression == "gzip"
        assert genome or new["features/_all_tag_keys"][:].tolist() == [b"genome"]


def test_another_layout_is_written_as_asked(cli):
    matrix = write_tenx("a.h5", counts(5, 3), range(5))
    assert "plain HDF5" in cli("to-csr a.h5 -o b.h5").err
    with h5py.File("b.h5") as file:
        np.testing.assert_array_equal(read_parts(file["matrix"], sparse.csr_matrix, (5, 3)), matrix)


def test_target_sets_follow_a_selection_of_genes(cli):
    write_tenx("a.h5", counts(5, 3), range(5))
    with h5py.File("a.h5", "a") as file:
        file["matrix/features/target_sets/panel"] = np.array([1, 4], np.uint32)
    cli("take a.h5 --axis genes --index 4,0,1 -o b.h5")
    with h5py.File("b.h5") as file:
        assert file["matrix/features/target_sets/panel"][:].tolist() == [0, 2]


@pytest.mark.parametrize("prefix", ["droplet_latents/", "matrix/latent_"])
@pytest.mark.parametrize(
    ("analysed", "positions"),
    [([4, 1, 3], [4, 1, 3]), ([4, 1, 3, 0, 2], [4, 1, 3, 0, 2]), ([0, 1, 2, 3, 4], [70, 2, 9, 41, 8])],
    ids=["full", "all analysed", "filtered"],
)
def test_cellbenders_latents_follow_their_cells(cli, prefix, analysed, positions):
    write_tenx("a.h5", counts(3, 5), range(3))
    positions_key = prefix.removesuffix("latent_") + "barcode_indices_for_latents"
    with h5py.File("a.h5", "a") as file:
        file[f"{prefix}cell_probability"] = np.array(analysed) / 10
        file[positions_key] = positions
        file["global_latents/ambient_expression"] = [0.0, 0.25, 0.75]
    cli("take a.h5 --axis cells --index 3,0,4 -o b.h5")
    cli("take b.h5 --axis genes --index 2,1 -o b.h5")
    with h5py.File("b.h5") as file:
        barcodes = file["matrix/barcodes"].asstr()[:]
        barcodes = barcodes[file[positions_key][:]] if analysed == positions else barcodes
        found = dict(zip(barcodes, file[f"{prefix}cell_probability"], strict=True))
        assert found == {f"AC{cell}-1": cell / 10 for cell in (3, 0, 4) if cell in analysed}
        assert file["global_latents/ambient_expression"][:].tolist() == [0.75, 0.25]


def test_each_genome_has_its_own_axes(cli):
    human = write_tenx("a.h5", counts(3, 4), range(3), genome="hg19")
    mouse = write_tenx("a.h5", counts(3, 4, 1), range(5, 8), genome="mm10", prefix="GT")
    cli("take a.h5 --axis mm10_cells --index 3 -o b.h5")
    with h5py.File("b.h5") as file:
        np.testing.assert_array_equal(stored_matrix(file["hg19"]), human)
        np.testing.assert_array_equal(stored_matrix(file["mm10"]), mouse[:, [3]])
    cli("rename a.h5 mm10=X -o b.h5ad")
    result = read_anndata("b.h5ad")
    assert (result.obs_names[0], result.var_names[0], list(result.obs)) == ("GT0-1", "Sym5", [])


def test_the_matrix_is_replaced_by_key(cli):
    matrix = write_tenx("a.h5", counts(5, 3), range(5))
    cli("map a.h5:matrix log1p -o a.h5:matrix")
    with h5py.File("a.h5") as file:
        np.testing.assert_allclose(stored_matrix(file["matrix"]), np.log1p(matrix))
        assert len(file["matrix/features/id"]) == 5
    assert "number of genes" in cli.refuses("slice a.h5:matrix 0:2 -o a.h5:matrix")
