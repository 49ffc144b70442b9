import os

import anndata
import npz_files
import numpy as np
import pandas as pd
import pytest
from hdf5_files import assert_same_anndata, counts, dense, read_anndata, rich_anndata, subset, write_anndata, write_tenx
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

pytestmark = pytest.mark.filterwarnings("ignore:.*names are not unique")
LAYOUTS = st.sampled_from(["dense", "coo", "csr", "csc", "row_sparse"])


@given(layouts=st.lists(LAYOUTS, min_size=2, max_size=3), axis=st.integers(0, 1), seed=st.integers(0, 99))
def test_any_layouts_join_as_in_numpy(cli, layouts, axis, seed):
    arrays = [np.moveaxis(counts((seed + number) % 4, 3, seed + number), 0, axis) for number in range(len(layouts))]
    for number, (array, layout) in enumerate(zip(arrays, layouts, strict=True)):
        np.save("in.npy", array)
        cli(f"to-{layout.replace('_', '-')} in.npy -o {number}.npz")
    cli(f"concat {' '.join(f'{number}.npz' for number in range(len(arrays)))} --axis {axis} -o out.npz")
    cli("to-dense out.npz -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), np.concatenate(arrays, axis), strict=True)


def test_every_array_is_joined_and_rows_are_labelled(cli):
    np.savez("a.npz", x=np.int8([1, 2]), name=np.array([b"p", b"q"]), rate=1)
    np.savez("b.npz", x=np.uint8([200]), name=np.array(["longer"]), rate=2)
    assert "joined as dense int16" in cli("concat a.npz b.npz --label from --others first -o out.npz -v").err
    with np.load("out.npz") as out:
        joined = {name: out[name].tolist() for name in out}
    assert joined == {"x": [1, 2, 200], "name": ["p", "q", "longer"], "rate": 1, "from": ["a", "a", "b"]}


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"x": np.uint64([1]), "y": [1]}, "no type holds both int64 and uint64"),
        ({"x": ["1"], "y": [1]}, "no type holds both"),
        ({"x": [[1]], "y": [1]}, "cannot be joined"),
        ({"x": [1], "z": [1]}, "'y' of input 1 has no match"),
        ({"x": [1], "y": [1, 2]}, "input 2: the arrays differ in length"),
    ],
)
def test_refusals(cli, other, message):
    npz_files.save("a.npz", x=np.array([1]), y=np.array([1]))
    np.savez("b.npz", **other)
    assert message in cli.refuses("concat a.npz b.npz -o out.npz")


def test_anndata_with_genes_in_another_order(cli):
    first = write_anndata(rich_anndata(), "a.h5ad")
    second = subset(rich_anndata(5, seed=1, prefix="other"), np.s_[:, [3, 1, 0, 2, 6, 5, 4]])
    second.obs["kind"] = pd.Categorical(["new", "B", None, "T", "B"], ["B", "new", "T"])
    second.obs["batch"] = pd.Categorical([40, 10, 10, 40, 40])
    second.obs.index.name = None
    write_anndata(second, "b.h5ad")
    cli("concat a.h5ad b.h5ad --label sample --others first -o out.h5ad")
    expected = anndata.concat({"a": first, "b": second}, label="sample", merge="first", pairwise=True)
    expected.obs.index.name = "barcode"
    result = read_anndata("out.h5ad")
    assert list(result.obs["kind"].cat.categories) == ["T", "unused", "NKé", "B", "new"]
    for name in ("kind", "batch"):
        expected.obs[name] = expected.obs[name].cat.set_categories(result.obs[name].cat.categories)
    assert_same_anndata(result, expected)


def test_categories_ordered_differently_are_no_longer_ordered(cli):
    for path, order in {"a.h5ad": ["x", "y"], "b.h5ad": ["y", "x"]}.items():
        obs = pd.DataFrame({"grade": pd.Categorical(order, order, ordered=True)}, [f"{path}{n}" for n in range(2)])
        write_anndata(anndata.AnnData(np.eye(2), obs), path)
    assert "no longer ordered" in cli("concat a.h5ad b.h5ad -o out.h5ad").err
    grade = read_anndata("out.h5ad").obs["grade"]
    assert (grade.tolist(), grade.cat.ordered) == (list("xyyx"), False)


def test_an_order_that_holds_the_other_is_kept(cli):
    for path, order in {"a.parquet": ["low", "high"], "b.parquet": ["low", "mid", "high"]}.items():
        pd.DataFrame({"grade": pd.Categorical(order, order, ordered=True)}).to_parquet(path)
    cli("concat a.parquet b.parquet -o both.h5")
    cli("take both.h5 --where 'grade >= mid' -o out.parquet")
    assert pd.read_parquet("out.parquet")["grade"].tolist() == ["high", "mid", "high"]


def as_anndata(matrix, genes):
    return anndata.AnnData(sparse.csr_matrix(matrix.T), var=pd.DataFrame(index=[f"Sym{gene}" for gene in genes]))


@settings(max_examples=12)
@given(
    gene_lists=st.lists(st.lists(st.integers(0, 5), min_size=1, unique=True), min_size=2, max_size=3),
    how=st.sampled_from(["inner", "outer"]),
)
def test_genes_are_matched_as_anndata_does(cli, gene_lists, how):
    samples = []
    for number, genes in enumerate(gene_lists):
        if os.path.exists(f"{number}.h5"):
            os.remove(f"{number}.h5")
        samples.append(as_anndata(write_tenx(f"{number}.h5", counts(len(genes), 3, number), genes), genes))
    line = f"concat {' '.join(f'{number}.h5' for number in range(len(samples)))} --axis cells --join {how} -o out.h5ad"
    expected = anndata.concat(samples, join=how)
    if not expected.n_vars:
        assert "share none" in cli.refuses(line)
        return
    cli(line)
    result = read_anndata("out.h5ad")
    assert list(result.var_names) == list(expected.var_names)
    np.testing.assert_array_equal(dense(result.X), dense(expected.X))


def test_differing_genes_need_a_choice(cli):
    write_tenx("a.h5", counts(3, 2), [0, 1, 2])
    write_tenx("b.h5", counts(3, 2), [0, 1, 3], genome="hg19")
    write_tenx("c.h5", counts(3, 2), [0, 1, 1])
    assert "only 2 of 4 genes" in cli.refuses("concat a.h5 b.h5 --axis cells -o out.h5")
    assert "'ENSG1' more than once" in cli.refuses("concat a.h5 c.h5 --axis cells --join inner -o out.h5")


def test_two_10x_samples_become_one_normalised_file(cli):
    samples = {}
    for seed, (name, genes) in enumerate({"left": [0, 1, 2, 3, 4], "right": [4, 2, 0, 1, 3]}.items()):
        os.mkdir(name)
        matrix = counts(5, 6, seed, np.int32)
        matrix[:, 0] = 0
        samples[name] = as_anndata(write_tenx(f"{name}/matrix.h5", matrix, genes), genes)
    with open("pipeline.yaml", "w") as file:
        file.write(
            "input: left/matrix.h5\n"
            "steps:\n"
            "  - concat: {with: [right/matrix.h5], axis: cells, label: sample}\n"
            "  - normalize: {method: sum, axis: genes, target: 1e4}\n"
            "  - map: log1p\n"
            "output: out.h5ad\n"
        )
    cli("run pipeline.yaml")
    result, expected = read_anndata("out.h5ad"), anndata.concat(samples, label="sample")
    totals = np.maximum(dense(expected.X).sum(axis=1, keepdims=True), 1)
    np.testing.assert_allclose(dense(result.X), np.log1p(dense(expected.X) / totals * 1e4), rtol=1e-6)
    pd.testing.assert_extension_array_equal(result.obs["sample"].array, expected.obs["sample"].array)
    assert list(result.var_names) == list(expected.var_names)


def test_integers_join_floats_unless_one_would_be_rounded(cli):
    np.savez("floats.npz", x=[0.5])
    np.savez("small.npz", x=[3])
    np.savez("large.npz", x=[2**53 + 1])
    cli("concat floats.npz small.npz -o out.npz")
    assert np.load("out.npz")["x"].tolist() == [0.5, 3]
    assert str(2**53 + 1) in cli.refuses("concat floats.npz large.npz -o out.npz")
