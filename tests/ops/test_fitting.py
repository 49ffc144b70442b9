"""Groups, products and fitted statistics on labelled files, against pandas, scanpy and scikit-learn."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfTransformer

import tensorprep


@pytest.fixture
def cells(cli):
    rng = np.random.default_rng(0)
    sample = pd.Categorical(rng.choice(["late", "early", "mid"], 40), ["unused", "mid", "late", "early"])
    obs = pd.DataFrame({"sample": sample, "depth": rng.random(40)}, [f"c{n}" for n in range(40)])
    var = pd.DataFrame({"mito": np.arange(6) < 2}, list("abcdef"))
    cells = anndata.AnnData(sp.csr_array(rng.poisson(1, (40, 6)).astype(np.float32)), obs, var)
    cells.obsm["pca"] = rng.random((40, 2))
    cells.write_h5ad("cells.h5ad")
    return cells


def test_pseudobulk_is_an_anndata_of_groups(cli, cells):
    said = cli("reduce cells.h5ad sum --groups :obs/sample -o out.h5ad").err
    got, expected = anndata.read_h5ad("out.h5ad"), cells.to_df().groupby(cells.obs["sample"], observed=True).sum()
    assert list(got.obs_names) == list(got.obs["sample"]) == ["mid", "late", "early"]
    assert_allclose(got.X.toarray(), expected)
    assert got.var.equals(cells.var)
    assert "obs/depth, obsm/pca" in said


def test_a_condition_picks_the_positions_that_are_reduced(cli, cells):
    cli("reduce cells.h5ad sum --axis genes --where 'var/mito == true' --as obs/mito -o out.h5ad")
    assert_allclose(anndata.read_h5ad("out.h5ad").obs["mito"], cells.X[:, :2].sum(axis=1))
    assert "not the axis reduced" in cli.refuses(
        "reduce cells.h5ad sum --axis cells --where 'var/mito == true' -o o.h5ad"
    )


@pytest.mark.parametrize("memory", ["1G", "4K"])
def test_groups_of_a_table(cli, memory):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"user": [f"u{n}" for n in rng.integers(0, 60, 400)], "rating": rng.random(400)})
    frame.to_csv("in.csv", index=False)
    cli("from-table in.csv -o in.npz")
    cli(f"reduce in.npz std --ddof 1 --groups :user -o out.npz --memory {memory}")
    got, expected = np.load("out.npz"), frame.groupby("user")["rating"].std()
    assert got["user"].tolist() == list(expected.index)
    assert_allclose(got["rating"], expected)


def test_tf_idf_is_fitted_on_the_training_part(cli):
    counts = sp.random_array((30, 20), density=0.3, rng=0, format="csr").ceil()
    sp.save_npz("in.npz", counts)
    Path("p.yaml").write_text(
        "input: in.npz\nsteps:\n- split: {counts: [20, 10]}\n- normalize: {method: idf, fit: train}\n"
        "- normalize: l2\noutput: '{split}.npz'"
    )
    cli("run p.yaml")
    expected = TfidfTransformer().fit(counts[:20]).transform(counts[20:])
    assert_allclose(sp.load_npz("test.npz").toarray(), expected.toarray())


def test_fitted_genes_are_matched_by_name(cli, cells):
    cells[:30, ::-1].write_h5ad("train.h5ad")
    cli("normalize cells.h5ad standardize --keep-mean --fit train.h5ad -o out.h5ad")
    values = cells.X.toarray()
    assert_allclose(anndata.read_h5ad("out.h5ad").X.toarray(), values / values[:30].std(axis=0), rtol=1e-6)


def test_a_graph_of_the_input_smooths_its_features(cli, cells):
    cells.obsp["near"] = sp.random_array((40, 40), density=0.1, rng=0, format="csr")
    cells.write_h5ad("cells.h5ad")
    cli("matmul cells.h5ad --key obsm/pca --left :obsp/near --repeat 3 --as obsm/smooth -o out.h5ad")
    near = cells.obsp["near"].toarray()
    assert_allclose(anndata.read_h5ad("out.h5ad").obsm["smooth"], near @ near @ near @ cells.obsm["pca"])


@pytest.mark.parametrize(
    ("left", "words"), [([[2**62, 2**62]], "might not fit int64"), ([[np.nan, 0]], "NaN"), ([[1, 2, 3]], "cannot be")]
)
def test_products_that_would_be_wrong_are_refused(left, words):
    with pytest.raises(tensorprep.TensorprepError, match=words):
        tensorprep.matmul(np.ones((2, 2), np.int64), left=np.array(left))


def test_groups_of_two_columns(cli, cells):
    cells.obs["deep"] = cells.obs["depth"] > 0.5
    cells.write_h5ad("cells.h5ad")
    expected = cells.to_df().groupby(cells.obs["sample"].astype(str) + "_" + cells.obs["deep"].astype(str)).sum()
    cli("reduce cells.h5ad sum --groups obs/sample,obs/deep -o out.h5ad")
    found = anndata.read_h5ad("out.h5ad")
    sums = found.to_df().astype(found.X.dtype)  # anndata 0.14 gives sparse columns
    pd.testing.assert_frame_equal(sums, expected, check_index_type=False)
    cli("split cells.h5ad --groups :obs/sample,:obs/deep -o parts/{group}.h5ad")
    assert sorted(path.stem for path in Path("parts").iterdir()) == list(expected.index)

    np.savez("alike.npz", a=["x_y", "x"], b=["z", "y_z"], values=[1, 2])
    assert "alike" in cli.refuses("reduce alike.npz sum --key values --groups a,b -o out.npz")


def test_grouping_leaves_no_row_of_an_unlabelled_array_behind(cli):
    np.savez("in.npz", x=[1, 2, 3, 4], g=[0, 1, 0, 1], y=[5, 6, 7, 8], other=[1, 2, 3])
    assert "left out: y" in cli("reduce in.npz sum --key x --groups g -o out.npz").err
    assert {key: each.tolist() for key, each in np.load("out.npz").items()} == {
        "x": [4, 6],
        "g": [0, 1],
        "other": [1, 2, 3],
    }


def test_a_nullable_column_never_counts_its_placeholders(cli, cells):
    cells.obs["age"] = pd.array([None if row % 3 else 20 + row for row in range(40)], "Int64")
    cells.obs["cluster"] = pd.Categorical(np.arange(40) % 2)
    cells.write_h5ad("cells.h5ad")
    cli("shuffle cells.h5ad --seed 0 -o shuffled.h5ad")
    cli("take shuffled.h5ad --where 'obs/age < 30' -o young.h5ad")
    assert sorted(anndata.read_h5ad("young.h5ad").obs["age"]) == [20, 23, 26, 29]
    cli("reduce cells.h5ad mean --key obs/age --groups obs/sample -o out.npz")
    means = cells.obs.groupby("sample", observed=True)["age"].mean()
    assert_allclose(np.load("out.npz")["obs/age"], means.to_numpy(float))
    cli("cast cells.h5ad --only integer --dtype int8 -o out.h5ad")
    pd.testing.assert_frame_equal(anndata.read_h5ad("out.h5ad").obs, cells.obs.astype({"age": "Int8"}))


def test_a_named_index_is_found_and_a_glob_without_matches_is_noted(cli, cells):
    cells.var_names.name = "symbol"
    cells.write_h5ad("cells.h5ad")
    line = "reduce cells.h5ad sum --axis genes --as obs/part -o out.h5ad --where"
    assert "nowhere" in cli(f"{line} \"var/_index like 'MT-*'\"").err
    assert not cli(f"{line} \"var/_index like '[ab]'\"").err
    assert_allclose(anndata.read_h5ad("out.h5ad").obs["part"], cells.X[:, :2].sum(axis=1))


@pytest.mark.parametrize("memory", ["1G", "200K"])
def test_a_group_too_small_for_ddof_gives_nan_also_for_zeros(cli, memory):
    values, groups = np.random.default_rng(0).integers(0, 2, (400, 300)), np.arange(400) * 2 // 3
    np.savez("in.npz", x=values, g=groups)
    cli(f"reduce in.npz var --ddof 1 --axis 0 --groups g --memory {memory} -o out.npz")
    assert_allclose(np.load("out.npz")["x"], pd.DataFrame(values).groupby(groups).var())


@pytest.fixture
def people(cli):
    rng = np.random.default_rng(0)
    train, test = (pd.DataFrame({"age": rng.integers(9, 99, 8), "income": rng.random(8) * 1e4}) for _ in range(2))
    test.to_csv("test.csv", index=False)
    return train, (test - train.mean()) / train.std(ddof=0)


@pytest.mark.parametrize("name", ["train.csv", "train.parquet"])
@pytest.mark.parametrize("columns", [["income", "age"], ["extra", "income", "age"]])
def test_columns_are_fitted_by_name(cli, people, name, columns):
    train, expected = people
    train = train.assign(extra=1)[columns]
    (train.to_csv if name.endswith("csv") else train.to_parquet)(name, index=False)
    cli(f"normalize test.csv standardize --fit {name} -o out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected)
    cli(f"normalize test.csv standardize --key age --fit {name} -o out.csv")
    assert_allclose(pd.read_csv("out.csv")["age"], expected["age"])


def test_a_computed_matrix_is_fitted_by_name(cli, people):
    train, expected = people
    train[["income", "age"]].to_csv("train.csv", index=False)
    train[["income", "age"]].to_parquet("train.parquet")
    for name in ("train.csv", "train.parquet"):
        steps = f"[{{cast: float64}}, {{map: replace-nan}}, {{normalize: {{method: standardize, fit: {name}}}}}]"
        Path("job.yaml").write_text(f"input: test.csv\nsteps: {steps}\noutput: out.npy")
        cli("run job.yaml")
        assert_allclose(np.load("out.npy"), expected)


@pytest.mark.parametrize(("ours", "theirs"), [("a,b\n1,2\n", "a,c\n1,2\n"), ("a\n1\n2\n", "b\n1\n2\n")])
def test_a_column_of_another_name_is_not_fitted_on(cli, ours, theirs):
    Path("test.csv").write_text(ours)
    Path("train.csv").write_text(theirs)
    assert "no column" in cli.refuses("normalize test.csv standardize --fit train.csv -o out.csv")
    if "," not in ours:
        assert "no column" in cli.refuses("normalize test.csv standardize --key a --fit train.csv -o out.csv")


def test_one_hot_ids_run_over_their_map(cli):
    Path("t.csv").write_text("item,y\nb,1\na,2\nc,3\n")
    steps = "[{from-table: t.csv}, {remap-ids: {key: item}}, {take: {index: '0,1'}}, {one-hot: {key: item}}]"
    Path("job.yaml").write_text(f"steps: {steps}\noutput: hot.npz")
    cli("run job.yaml")
    assert np.load("hot.npz")["item"].tolist() == [[0, 1, 0], [1, 0, 0]]
    cli("take hot.npz --where \"item_ids != 'a'\" -o out.npz")
    assert np.load("out.npz")["item"].tolist() == [[1, 0], [0, 0]]


def test_ids_do_not_refer_to_the_groups_of_their_axis(cli):
    Path("t.csv").write_text("user,item\na,x\nb,y\nc,x\nc,y\n")
    np.save("team.npy", [1, 0, 1])
    steps = """
- from-table: t.csv
- remap-ids: {key: [user, item]}
- from-edges: {key: [user, item], bipartite: true, as: R}
- reduce: {method: sum, key: R, axis: 0, groups: team.npy}
- take: {key: R, index: "1,0"}
"""
    Path("job.yaml").write_text(f"steps: {steps}\noutput: out.npz")
    cli("run job.yaml")
    assert np.load("out.npz")["user"].tolist() == [0, 1, 2, 2]
    assert np.load("out.npz")["groups"].tolist() == [1, 0]


def test_groups_are_the_first_column_also_when_they_are_numbered_ids(cli):
    pd.DataFrame({"n": [1, 2, 4], "user": ["b", "a", "b"]}).to_parquet("in.parquet")
    cli("remap-ids in.parquet --key user -o a.npz")
    cli("drop a.npz user_ids -o b.npz")
    cli("reduce b.npz sum --key n --groups user -o out.csv")
    assert Path("out.csv").read_text() == "user,n\n0,2\n1,5\n"
