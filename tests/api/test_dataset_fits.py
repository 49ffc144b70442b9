"""A call on held-out data uses what the same call learnt on the training data, or is refused."""

import pickle

import numpy as np
import pytest

import tensorprep as tp

X = np.arange(10.0) ** 2
Y = np.array([5, 1, 7, 3, 9, 3, 7, 5, 7, 5])
KEPT = X[:8][Y[:8] > 2]


@pytest.fixture
def parts(folder):
    np.savez("m.npz", x=X, y=Y)
    return tp.split(tp.open("m.npz"), [0.8, 0.2]).values()


def standardize(data, **options):
    return tp.normalize(data, "standardize", key="x", **options)


def drop_rows(data):
    return tp.take(data, where="y > 2")


def assert_scaled(data, train, values=X[8:]):
    np.testing.assert_allclose(pickle.loads(pickle.dumps(data))["x"], (values - train.mean()) / train.std())


def test_fit_uses_what_its_dataset_has_learnt(parts):
    train, test = parts
    train = tp.remap_ids(standardize(drop_rows(train)), key="y")
    assert_scaled(tp.remap_ids(standardize(test, fit=train), key="y", fit=train), KEPT)
    assert tp.remap_ids(test, key="y", fit=train)["y"].tolist() == [2, 1]
    assert_scaled(standardize(tp.open("m.npz"), fit=train), KEPT, X)
    assert_scaled(standardize({"x": X}, fit=train), KEPT, X)
    assert_scaled(standardize(test, fit=standardize(tp.open("m.npz"))), X)
    with pytest.raises(tp.UsageError, match="with other options"):
        standardize(test, keep_mean=True, fit=train)


@pytest.mark.parametrize("drop", [drop_rows, lambda data: tp.take(data, mask=Y[:8] > 2)])
def test_rows_are_dropped_from_train_alone(parts, drop):
    train, test = parts
    train = tp.remap_ids(standardize(drop(train)), key="y")
    test = tp.remap_ids(standardize(test), key=["y"], unknown="drop")
    assert_scaled(train, KEPT, KEPT)
    assert_scaled(test, KEPT)
    assert test["y"].tolist() == [2, 1]
    assert test["y_ids"].tolist() == train["y_ids"].tolist() == [3, 5, 7, 9]


def test_a_shared_fit_is_followed_by_one_that_suits_one_part(parts):
    train, test = map(standardize, parts)
    tp.remap_ids(drop_rows(train), key="y")
    test = tp.remap_ids(test, key="y")
    assert_scaled(test, X[:8])
    assert test["y"].tolist() == [2, 1]


@pytest.mark.parametrize("explicit", [False, True])
def test_a_repeated_call_takes_the_fit_at_its_own_place(parts, explicit):
    train, test = parts
    train = standardize(tp.compute(standardize(drop_rows(train)), "x = abs(x)"))
    options = {"fit": train} if explicit else {}
    test = standardize(tp.compute(standardize(test, **options), "x = abs(x)"), **options)
    assert_scaled(test, *(abs(each - KEPT.mean()) / KEPT.std() for each in (KEPT, X[8:])))


def test_two_calls_on_train_need_fit(parts):
    train, test = parts
    first, _ = standardize(drop_rows(train)), standardize(train)
    with pytest.raises(tp.UsageError, match="fit=train"):
        standardize(test)
    assert_scaled(standardize(test, fit=first), KEPT)


def test_test_first_is_refused_if_train_then_differs(parts):
    train, test = parts
    assert_scaled(standardize(test), X[:8])
    with pytest.raises(tp.UsageError, match="fit=train"):
        standardize(drop_rows(train))


def test_the_same_calls_may_be_tried_with_several_settings(parts):
    for shift in (1, 2):
        _, test = (standardize(tp.compute(part, f"x = log(x + {shift})")) for part in parts)
        assert_scaled(test, np.log(X[:8] + shift), np.log(X[8:] + shift))


def test_each_fold_has_its_own_fit(parts):
    folds = tp.split(tp.open("m.npz"), folds=2)
    for fold in "01":
        standardize(drop_rows(folds[f"{fold}/train"]))
    assert_scaled(standardize(folds["0/test"]), X[5:], X[:5])
    assert_scaled(standardize(folds["1/test"]), X[:5][Y[:5] > 2], X[5:])


@pytest.mark.parametrize(
    "call",
    [
        lambda x, **fit: tp.pca(x, 2, key="m", **fit),
        lambda x, **fit: tp.impute(x, "mean", key="gaps", **fit),
        lambda x, **fit: tp.compute(x, "x = x - mean(x)", **fit),
        lambda x, **fit: tp.one_hot(x, key="kind", **fit),
    ],
)
def test_other_ops_give_what_they_do_in_memory(folder, call):
    matrix, gaps = np.random.default_rng(0).random((10, 3)), np.where(Y == 5, np.nan, X)
    np.savez("m.npz", x=X, y=Y, m=matrix, gaps=gaps, kind=Y.astype(str))
    train, test = tp.split(tp.open("m.npz"), [0.8, 0.2]).values()
    expected = call(tp.load(test), fit=tp.load(drop_rows(train)))
    call(drop_rows(train))
    for key, values in call(test)[:].items():
        np.testing.assert_array_equal(values, expected[key])
