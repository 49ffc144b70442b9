"""What would leak from the test set into training is refused, and has a remedy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest


def run(cli, steps, output="{split}.npz"):
    Path("job.yaml").write_text(f"input: in.npz\nsteps: [{steps}]\noutput: '{output}'\n")
    return cli("run job.yaml").err


@pytest.fixture
def counts(cli):
    x = np.random.default_rng(0).poisson(1, (12, 12)).astype(float)
    np.savez("in.npz", x=x, y=np.array(list("abcabcaabbcd")))
    return x


STANDARDIZE = "normalize: {key: x, method: standardize%s}"


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (STANDARDIZE % "", "fit: all"),
        ("normalize: {key: x, method: idf}", "fit: all"),
        ("normalize: {key: x, method: sum, target: median}", "fit: all"),
        ("reduce: {key: x, method: mean, axis: 0, as: m}, compute: x = x - m, drop: m", "fit: all"),
        (STANDARDIZE % "" + ", rename: x=z", "fit: all"),
        (f"keep: x, transpose, {STANDARDIZE % ', axis: 1'}, transpose", "fit: all"),
        ("batch: {size: 4, stride: 2}", "overlapping"),
    ],
)
def test_a_step_that_mixes_rows_before_the_split_is_refused(cli, counts, step, words):
    Path("job.yaml").write_text(f"input: in.npz\nsteps: [{step}, split: {{counts: [-1, 1]}}]\noutput: '{{split}}.npz'")
    assert words in cli.refuses("run job.yaml")
    assert not Path("train.npz").exists()


@pytest.mark.parametrize(
    "step",
    [
        STANDARDIZE % ", fit: all",
        STANDARDIZE % ", fit: in.npz",
        STANDARDIZE % ", axis: 1",
        "normalize: {key: x, method: l2}",
        "reduce: {key: x, method: sum, axis: 1, as: total}",
        "remap-ids: {key: y}",
        "one-hot: {key: y}",
        "batch: {size: 4}",
    ],
)
def test_other_steps_may_come_before_the_split(cli, counts, step):
    run(cli, step + ", split: {counts: [-1, 1]}")
    assert len(np.load("test.npz")["x"]) == 1


def test_features_of_nodes_may_be_scaled_before_edges_are_split(cli):
    np.savez("in.npz", x=np.arange(10.0).reshape(5, 2), edge_index=[[0, 1, 2], [1, 2, 4]])
    run(cli, STANDARDIZE % "" + ", split: {key: edge_index, axis: 1, counts: [2, 1]}")
    np.testing.assert_allclose(np.load("test.npz")["x"].std(axis=0), 1)


@pytest.mark.parametrize("choice", ["top: 4, on: total", "where: total >= 9"])
def test_columns_are_chosen_on_the_training_set(cli, counts, choice):
    steps = "split: {counts: [8, 4]}, reduce: {key: x, method: sum, axis: 0, as: total, fit: each}, take: {%s}"
    assert "note" not in run(cli, steps % choice)
    totals = counts[:8].sum(axis=0)
    chosen = np.sort(np.argsort(-totals, kind="stable")[:4]) if "top" in choice else totals >= 9
    np.testing.assert_array_equal(np.load("train.npz")["x"], counts[:8, chosen])
    np.testing.assert_array_equal(np.load("test.npz")["x"], counts[8:, chosen])


def test_column_totals_of_a_square_matrix_follow_its_columns(cli, counts):
    cli("reduce in.npz sum --key x --axis 0 --as total -o totals.npz")
    cli("take totals.npz --index 3,1 -o rows.npz")
    rows = np.load("rows.npz")
    assert (rows["x"].tolist(), rows["y"].tolist()) == (counts[[3, 1]].tolist(), ["a", "b"])
    np.testing.assert_array_equal(rows["total"], counts.sum(axis=0))
    cli("take totals.npz --index 3,1 --axis 1 -o columns.npz")
    np.testing.assert_array_equal(np.load("columns.npz")["total"], counts.sum(axis=0)[[3, 1]])


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("keys", [["user"], ["user", "item"]])
def test_the_top_of_each_group(cli, keys, count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.integers(-3, 4, 200) for name in ("user", "item", "time")} | {"row": range(200)})
    np.savez("in.npz", **table)
    cli(f"take in.npz --top {count} --on time --per {' '.join(keys)} -o out.npz")
    expected = table.sort_values("time", ascending=False, kind="stable").groupby(keys).head(count)
    assert np.load("out.npz")["row"].tolist() == sorted(expected.row)


@pytest.mark.parametrize("form", ["edge_index", "edges", "columns"])
def test_a_symmetric_edge_list_is_refused_until_its_kind_is_said(cli, form):
    def split(ends, options="", call=cli):
        forms = {"edge_index": {"edge_index": ends}, "edges": {"edges": ends.T}}
        np.savez("in.npz", **forms.get(form, {"source": ends[0], "target": ends[1]}))
        return call(f"split in.npz --axis {int(form == 'edge_index')} --fractions .75,.25 {options} -o {{split}}.npz")

    ends = np.array([[0, 1, 2, 3, 1, 2, 3, 4], [1, 2, 3, 4, 0, 1, 2, 3]])
    assert "--undirected" in split(ends, call=cli.refuses)
    assert not split(ends, "--undirected").err
    assert not split(ends, "--directed").err
    assert not split(ends[:, 1:]).err


def test_attributes_follow_an_edge_list_that_is_named(cli):
    np.savez("in.npz", links=[[0, 1, 2, 1, 3], [1, 0, 3, 2, 2]], weight=np.arange(5))
    cli("split in.npz --key links --undirected --counts 2,1 -o {split}.npz")
    assert np.load("test.npz")["weight"].tolist() == [2, 4]


def test_edges_between_numbers_and_text_are_paired(cli):
    np.savez("in.npz", source=[1, 2, 3], target=["2", "1", "x"])
    cli("split in.npz --undirected --counts 1,1 -o {split}.npz")
    assert np.load("train.npz")["source"].tolist() == [1, 2]
