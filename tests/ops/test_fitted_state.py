"""What an op learns comes from the training part, or from the file that --save-fit wrote."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import tensorprep

SPLIT = "split: {counts: [14, 6]}"
SCALE = "normalize: {key: x, method: standardize%s}"


def write_job(steps, output="{split}.npz"):
    Path("job.yaml").write_text(f"input: in.npz\nsteps: [{steps}]\noutput: '{output}'\n")
    return "run job.yaml"


@pytest.fixture
def x(cli):
    values = np.random.default_rng(0).normal(5, 2, (20, 3))
    np.savez("in.npz", x=values, y=list("abc" * 6 + "ad"), n=np.arange(20) // 3, g=np.arange(20) % 2)
    return values


@pytest.mark.parametrize(
    ("option", "rows"),
    [("", slice(14)), (", fit: test", slice(14, 20)), (", fit: each", slice(14, 20)), (", fit: all", slice(20))],
)
def test_the_part_that_is_fitted_on(cli, x, option, rows):
    cli(write_job(f"{SPLIT}, {SCALE % option}"))
    assert_allclose(np.load("test.npz")["x"], StandardScaler().fit(x[rows]).transform(x[14:]))


def test_a_misspelt_part_is_refused(cli, x):
    assert "The parts are train, test" in cli.refuses(write_job(f"{SPLIT}, {SCALE % ', fit: trian'}"))


@pytest.mark.parametrize(("before", "rows"), [("shard: 4", 20), ("batch: 5", 20), (f"{SPLIT}, shard: 2", 14)])
def test_shards_and_batches_are_fitted_on_together(cli, x, before, rows):
    cli(write_job(f"{before}, {SCALE % ''}", "{split}-{i}.npz" if "split" in before else "test-{i}.npz"))
    start = 14 if "split" in before else 0
    got = np.concatenate([np.load(path)["x"] for path in sorted(Path().glob("test-*.npz"))])
    assert_allclose(got, StandardScaler().fit(x[:rows]).transform(x[start:]))


def test_the_cut_axis_is_followed_through_a_transpose(cli, x):
    cli(write_job(f"keep: x, {SPLIT}, transpose, {SCALE % ', axis: 1'}"))
    assert_allclose(np.load("test.npz")["x"].T, StandardScaler().fit(x[:14]).transform(x[14:]))
    cli(write_job(f"keep: x, {SPLIT}, transpose, {SCALE % ''}"))
    assert_allclose(np.load("test.npz")["x"], StandardScaler().fit_transform(x[14:].T))


def test_groups_may_have_their_own_statistics_or_common_ones(cli, x):
    steps = "split: {groups: g}, " + SCALE
    assert "fit: each" in cli.refuses(write_job(steps % "", "part-{group}.npz"))
    for option, rows in (("each", x[1::2]), ("all", x), ("'0'", x[::2])):
        cli(write_job(steps % f", fit: {option}", "part-{group}.npz"))
        assert_allclose(np.load("part-1.npz")["x"], StandardScaler().fit(rows).transform(x[1::2]))


def test_a_reduction_is_the_training_part_s(cli, x):
    cli(write_job(f"{SPLIT}, reduce: {{key: x, method: mean, axis: 0, as: m}}, compute: x = x - m"))
    assert_allclose(np.load("test.npz")["x"], x[14:] - x[:14].mean(axis=0))
    cli(write_job(f"{SPLIT}, reduce: {{key: x, method: mean, groups: g, as: m}}"))
    assert_allclose(np.load("test.npz")["m"], [x[:14:2].mean(axis=0), x[1:14:2].mean(axis=0)])
    cli(write_job(f"{SPLIT}, reduce: {{key: x, method: sum, axis: 1, as: m}}"))
    assert_allclose(np.load("test.npz")["m"], x[14:].sum(axis=1))


@pytest.mark.parametrize("op", ["remap-ids", "one-hot"])
def test_a_name_that_training_lacks_is_refused(cli, x, op):
    message = cli.refuses(write_job(f"{SPLIT}, {op}: {{key: y}}"))
    assert "'d'" in message
    assert "fit: all" in message


def test_parts_share_their_maps_and_classes(cli, x):
    cli(write_job(f"{SPLIT}, remap-ids: {{key: y, unknown: drop}}"))
    assert (np.load("test.npz")["y"].tolist(), np.load("test.npz")["y_ids"].tolist()) == ([2, 0, 1, 2, 0], list("abc"))
    cli(write_job(f"{SPLIT}, one-hot: {{key: y, fit: all}}, one-hot: {{key: n}}"))
    names = np.load("in.npz")["y"][:, None]
    assert_array_equal(np.load("train.npz")["y"], OneHotEncoder().fit_transform(names).toarray()[:14])
    assert_array_equal(np.load("train.npz")["n"], np.eye(7)[np.arange(14) // 3])


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        ("from-parts: {layout: coo, indices: [n, g]}, keep: x", (7, 2)),
        ("from-edges: {key: [n, g], bipartite: true}", (7, 2)),
        ("from-edges: {key: [n, g]}", (7, 7)),
    ],
)
def test_an_inferred_shape_holds_all_parts(cli, x, build, shape):
    cli(write_job(f"keep: [n, g], {SPLIT}, {build}"))
    assert [sp.load_npz(f"{name}.npz").shape for name in ("train", "test")] == [shape] * 2


@pytest.mark.parametrize("suffix", ["npz", "h5"])
@pytest.mark.parametrize(
    "command",
    [
        "normalize {} standardize --key x",
        "normalize {} sum --target median --key x",
        "normalize {} idf --key x",
        "reduce {} max --key x --axis 0 --as top",
        "remap-ids {} --key y --key n",
        "one-hot {} --key y --key n",
    ],
)
def test_a_saved_state_does_what_its_data_would(cli, x, command, suffix):
    np.savez("new.npz", **{key: values[3:9] for key, values in np.load("in.npz").items()})
    cli(f"{command.format('in.npz')} --save-fit state.{suffix} -o whole.npz")
    cli(f"{command.format('in.npz')} -o plain.npz")
    cli(f"{command.format('new.npz')} --fit state.{suffix} -o from_state.npz")
    cli(f"{command.format('new.npz')} --fit in.npz -o from_data.npz")
    for key, values in np.load("plain.npz").items():
        assert_array_equal(np.load("whole.npz")[key], values)
        for name in ("from_state.npz", "from_data.npz"):
            assert_array_equal(np.load(name)[key], values[3:9] if len(values) == 20 else values)


def test_a_saved_state_is_matched_by_name(cli, x):
    train = pd.DataFrame(x, columns=list("abc"))
    train.to_csv("train.csv", index=False)
    train[["c", "a", "b"]][:4].to_csv("new.csv", index=False)
    train.rename(columns={"c": "z"}).to_csv("other.csv", index=False)
    cli("normalize train.csv standardize --save-fit state.npz -o scaled.csv")
    cli("normalize new.csv standardize --fit state.npz -o out.csv")
    assert_allclose(pd.read_csv("out.csv"), StandardScaler().fit_transform(x)[:4])
    assert "'z'" in cli.refuses("normalize other.csv standardize --fit state.npz -o out.csv")
    assert "'normalize standardize'" in cli.refuses("normalize new.csv idf --fit state.npz -o out.csv")


def test_the_state_of_a_lone_column_is_for_that_column(cli):
    Path("age.csv").write_text("age\n1\n3\n")
    Path("fare.csv").write_text("fare\n1\n3\n")
    cli("normalize age.csv standardize --save-fit state.npz -o out.csv")
    assert "fare/mean" in cli.refuses("normalize fare.csv standardize --fit state.npz -o out.csv")


@pytest.mark.parametrize(("cells", "expected"), [(["20", "10"], [[0, 1, 0], [1, 0, 0]]), (["", ""], [[0, 0, 0]] * 2)])
def test_saved_classes_serve_a_column_that_does_not_look_like_text(cli, cells, expected):
    Path("train.csv").write_text("city,n\n10,1\nA,2\n20,3\n")
    Path("new.csv").write_text("city,n\n" + "".join(f"{cell},1\n" for cell in cells))
    cli("one-hot train.csv --key city --save-fit state.npz -o train.npz")
    cli("one-hot new.csv --key city --fit state.npz -o new.npz")
    assert np.load("new.npz")["city"].tolist() == expected


def test_a_saved_choice_of_genes_needs_no_scores(cli):
    cells = anndata.AnnData(np.arange(12.0).reshape(3, 4), var=pd.DataFrame({"s": [1, 9, 2, 8]}, index=list("abcd")))
    cells.write_h5ad("train.h5ad")
    anndata.AnnData(cells.X[:, [3, 0, 1, 2]], var=pd.DataFrame(index=list("dabc"))).write_h5ad("new.h5ad")
    cli("take train.h5ad --top 2 --on var/s --save-fit genes.npz -o few.h5ad")
    cli("take new.h5ad --fit genes.npz -o out.h5ad")
    pd.testing.assert_frame_equal(anndata.read_h5ad("out.h5ad").to_df(), cells.to_df()[["b", "d"]])


def test_a_saved_state_is_an_output_of_its_task(cli, x):
    job = write_job(f"{SPLIT}, {SCALE % ', save-fit: state.npz'}")
    cli(job)
    Path("state.npz").unlink()
    cli(job)
    assert_allclose(np.load("state.npz")["x/mean"], [x[:14].mean(axis=0)])


def test_python_saves_and_takes_a_state(cli, x):
    tensorprep.normalize(x[:14], "standardize", save_fit="state.npz")
    expected = StandardScaler().fit(x[:14]).transform(x[14:])
    for fit in ("state.npz", tensorprep.load("state.npz"), x[:14]):
        assert_allclose(tensorprep.normalize(x[14:], "standardize", fit=fit), expected)


def test_a_state_does_not_replace_its_input(cli, x):
    assert "replace the input" in cli.refuses("normalize in.npz idf --key x --save-fit in.npz -o out.npz")
    assert_array_equal(np.load("in.npz")["x"], x)


def test_a_step_that_learns_nothing_refuses_to_save_it(cli, x):
    assert "nothing to fit" in cli.refuses("normalize in.npz l2 --key x --save-fit state.npz -o out.npz")


@pytest.mark.parametrize(("first", "is_free"), [("a", False), ("<unk>", True), ("[UNK]", True)])
def test_unknown_ids_get_no_real_id_s_number(cli, first, is_free):
    np.save("map.npy", [first, "b"])
    np.savez("in.npz", c=["b", "zzz"])
    command = "remap-ids in.npz --key c --using map.npy --unknown 0 -o out.npz"
    if is_free:
        cli(command)
        assert np.load("out.npz")["c"].tolist() == [1, 0]
    else:
        assert "'a'" in cli.refuses(command)


@pytest.mark.parametrize("seed", range(5))
def test_every_class_is_within_a_row_of_its_share(seed):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.r_[np.zeros(100, int), np.repeat(np.arange(1, 81), rng.integers(1, 6, 80))])
    parts = tensorprep.split({"y": y}, [0.8, 0.2], stratify=y, seed=seed)
    shares = np.bincount(y) * len(parts["test"]["y"]) / len(y)
    assert (abs(np.bincount(parts["test"]["y"], minlength=81) - shares) < 1).all()


def test_rounding_noise_is_not_standardized():
    values = np.column_stack([np.tile([0.1 + 0.2, 0.3], 50), np.tile([1e15, 1e15 + 64], 50)])
    assert_allclose(tensorprep.normalize(values, "standardize")[:2], [[0, -1], [0, 1]], atol=1e-15)


def test_integers_that_float64_confuses_are_refused():
    with pytest.raises(tensorprep.TensorprepError, match=r"2\^53"):
        tensorprep.normalize(2**60 + np.array([0, 2]), "standardize")
    assert tensorprep.normalize(np.array([2**60, 2**60]), "standardize").tolist() == [0, 0]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "steps",
    [
        "split: {counts: [4, 2]}, from-edges: {key: [a, b], bipartite: true}",
        "split: {counts: [4, 2]}, from-parts: {layout: coo, indices: [a, b]}",
        "from-edges: {key: [a, b], bipartite: true}, split: {counts: [4, 2], by: entries}",
    ],
)
def test_totals_of_held_out_entries_are_the_training_part_s(cli, steps, axis):
    ends = np.array([[0, 0, 1, 1, 2, 2], [0, 1, 1, 3, 0, 2]])
    np.savez("in.npz", a=ends[0], b=ends[1])
    cli(write_job(f"{steps}, reduce: {{key: x, method: sum, axis: {axis}, as: total}}"))
    assert_array_equal(np.load("test.npz")["total"], np.bincount(ends[1 - axis, :4], minlength=4 - axis))


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 2), (1, 2), (0, 1, 2)])
@pytest.mark.parametrize("layout", [np.asarray, sp.coo_array])
def test_statistics_are_fitted_over_any_axes(axes, layout):
    train, test = np.random.default_rng(0).random((2, 3, 3, 3))
    scaled = tensorprep.normalize(layout(test), "standardize", axis=axes, keep_mean=True, fit=layout(train))
    assert_allclose(sp.coo_array(scaled).toarray(), test / train.std(axes, keepdims=True))


@pytest.mark.parametrize("command", ["one-hot", "from-edges", "from-edges --bipartite"])
def test_a_size_from_fit_is_not_called_inferred(cli, command):
    np.save("in.npy", [[0, 1], [1, 2], [2, 0], [0, 2]])
    np.save("all.npy", [[0, 1], [1, 2], [2, 0], [4, 4]])
    assert "inferred" in cli(f"{command} in.npy -o out.npz").err
    assert "inferred" not in cli(f"{command} in.npy --fit all.npy -o out.npz").err
