"""`split --folds` gives scikit-learn's folds, and fits on each one's own training part."""

from pathlib import Path

import numpy as np
import pytest
from npz_files import load, members, save
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

import tensorprep as tp


def table(seed=0, rows=103):
    rng = np.random.default_rng(seed)
    classes, groups = rng.choice(3, rows, p=[0.6, 0.3, 0.1]), rng.geometric(0.1, rows)
    return {"row": np.arange(rows), "x": rng.normal(size=(rows, 2)), "y": classes, "g": groups}


# Where two folds suit a group equally, scikit-learn's rounding may pick the other. With these seeds it does not.
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("options", "splitter"),
    [
        ({}, KFold(4)),
        ({"seed": 3}, KFold(4, shuffle=True, random_state=3)),
        ({"stratify": "y"}, StratifiedKFold(4)),
        ({"groups": "g"}, GroupKFold(4)),
        ({"groups": "g", "seed": 3}, GroupKFold(4, shuffle=True, random_state=3)),
        ({"groups": "g", "stratify": "y"}, StratifiedGroupKFold(4)),
        ({"groups": "g", "stratify": "y", "seed": 3}, StratifiedGroupKFold(4, shuffle=True, random_state=3)),
    ],
)
def test_folds_are_those_of_scikit_learn(options, splitter, seed):
    data = table(seed)
    parts = tp.split(data, folds=4, **options)
    for fold, (train, test) in enumerate(splitter.split(data["x"], data["y"], data.get(options.get("groups")))):
        assert_array_equal(parts[f"{fold}/train"]["row"], train)
        assert_array_equal(parts[f"{fold}/test"]["x"], data["x"][test])


def test_seeded_stratified_folds_are_balanced_and_differ():
    data = table()
    one, other = (tp.split(data, folds=5, stratify="y", seed=seed) for seed in (0, 1))
    tests = [one[f"{fold}/test"] for fold in range(5)]
    counts = np.array([np.bincount(test["y"], minlength=3) for test in tests])
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(axis=1)) == 1
    assert_array_equal(np.sort(np.concatenate([test["row"] for test in tests])), data["row"])
    assert tests[0]["row"].tolist() != other["0/test"]["row"].tolist()


@pytest.mark.parametrize("budget", ["", "--memory 64K --threads 1"])
def test_each_fold_is_fitted_on_its_own_training_part(cli, budget):
    np.savez("in.npz", **(data := table()))
    Path("p.yaml").write_text("""
input: in.npz
steps:
  - split: {folds: 3}
  - normalize: {method: standardize, key: x, save-fit: "scale-{fold}.npz"}
output: "{fold}-{split}.npz"
""")
    cli(f"run p.yaml {budget}")
    for fold, (train, test) in enumerate(KFold(3).split(x := data["x"])):
        assert_allclose(np.load(f"{fold}-test.npz")["x"], (x[test] - x[train].mean(0)) / x[train].std(0))
        assert_allclose(np.load(f"scale-{fold}.npz")["x/mean"].ravel(), x[train].mean(0))
    Path("p.yaml").write_text(Path("p.yaml").read_text().replace("scale-{fold}", "scale"))
    assert "Put {fold}" in cli.refuses("run p.yaml")


def test_entries_are_held_out_once(cli):
    save("in.npz", x=members(values := np.arange(12).reshape(3, 4), "csr"))
    cli("split in.npz --by entries --folds 3 --seed 0 -o '{fold}{split}.npz'")
    assert_array_equal(sum(load(f"{fold}test.npz", "x").dense for fold in range(3)), values)
    assert_array_equal(load("1test.npz", "x").dense + load("1train.npz", "x").dense, values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--folds 104 -o '{fold}{split}.npz'", "number of rows, 103"),
        ("--folds 4 --groups y -o '{fold}{split}.npz'", "number of groups, 3"),
        ("--folds 2 --stratify row -o '{fold}{split}.npz'", "largest class"),
        ("--folds 2 -o '{split}.npz'", "Put {fold}"),
        ("--folds 2 -o '{fold}.npz'", "Put {split}"),
        ("--folds 2 --fractions 0.5,0.5 -o '{fold}{split}.npz'", "only one of"),
    ],
)
def test_impossible_folds_are_refused(cli, options, message):
    np.savez("in.npz", **table())
    assert message in cli.refuses(f"split in.npz {options}")
