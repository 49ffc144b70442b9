"""Op functions on a dataset give what they give on the loaded arrays."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from dataset_checks import assert_rows, assert_same, check_dataset, to_dense
from hdf5_files import counts
from scipy import sparse

import tensorprep as tp

ROWS = 30
DENSE = np.random.default_rng(0).integers(1, 50, (ROWS, 4)).astype(float)
KINDS = np.array(["ant", "bee", "cicada"])[np.arange(ROWS) % 3]
STEPS = [
    lambda x: tp.normalize(x, "sum", key="s"),
    lambda x: tp.map(x, "log1p", key="s"),
    lambda x: tp.cast(x, dtype="float32", key="d"),
    lambda x: tp.to_dense(x, key="s"),
    lambda x: tp.to_csc(x, key="s"),
    lambda x: tp.shuffle(x, 3),
    lambda x: tp.sort(x, ":row"),
    lambda x: tp.take(x, where="row % 7 != 2"),
    lambda x: tp.slice(x, np.s_[::-1]),
    lambda x: tp.concat([x, x]),
    lambda x: tp.compute(x, "d = d * 2 + 1"),
    lambda x: tp.matmul(x, right=np.eye(4)[::-1], key="d"),
    lambda x: tp.pad(x, to=6, axis=1, key="lists"),
    lambda x: tp.reduce(x, "sum", axis=1, key="s", as_="total"),
    lambda x: tp.one_hot(x, key="kind"),
]


@pytest.fixture(autouse=True)
def inputs(folder):
    arrays = {"d": DENSE, "s": sparse.csr_array(counts(ROWS, 5)), "row": np.arange(ROWS), "kind": KINDS}
    tp.save(arrays | {"lists": [list(range(row % 4)) for row in range(ROWS)]}, "a.npz", compress="fast")


def standardize(x, **options):
    return tp.normalize(x, "standardize", axis=0, key="d", **options)


def scaled(values, train):
    return (values - train.mean(0)) / train.std(0)


def split(data):
    return tp.split(data, [0.8, 0.2]).values()


@pytest.mark.parametrize("case", range(len(STEPS)))
def test_a_chain(case):
    data, whole = tp.open("a.npz"), tp.load("a.npz")
    for number in np.random.default_rng(case).permutation([case, (case + 4) % len(STEPS), (case + 9) % len(STEPS)]):
        data, whole = STEPS[number](data), STEPS[number](whole)
    rows = {key: value for key, value in whole.items() if key in data}
    assert {"d", "s", "row", "kind", "lists"} <= rows.keys()
    check_dataset(pickle.loads(pickle.dumps(data)), rows)
    assert_rows(tp.load(data), {key: to_dense(value) for key, value in whole.items()}, np.s_[:])


def test_every_part_is_fitted_on_train():
    train, test = split(tp.open("a.npz"))
    np.testing.assert_allclose(standardize(train)["d"], scaled(DENSE[:24], DENSE[:24]))
    np.testing.assert_allclose(standardize(test)[:]["d"], scaled(DENSE[24:], DENSE[:24]))


def test_a_fit_is_taken_from_a_dataset_or_a_file():
    data = tp.open("a.npz")
    first = tp.slice(data, np.s_[:9])
    standardize(first, save_fit="fit.npz")
    for each in (standardize(data, fit=first), standardize(data, fit="fit.npz")):
        np.testing.assert_allclose(pickle.loads(pickle.dumps(each))[:]["d"], scaled(DENSE, DENSE[:9]))
    np.testing.assert_allclose(standardize(tp.load("a.npz"), fit=first)["d"], scaled(DENSE, DENSE[:9]))
    with pytest.raises(tp.UsageError, match="would replace the input"):
        standardize(first, save_fit="a.npz")


def test_a_call_that_suits_one_part_works_on_that_alone():
    train, test = split(tp.open("a.npz"))
    some = tp.take(train, index=[20, 3, 7])
    few = tp.take(test, mask=np.arange(6) < 2)
    assert few[:]["row"].tolist() == [24, 25]
    with pytest.raises(tp.UsageError, match="normalize needs that part too"):
        standardize(few)["d"]
    np.testing.assert_allclose(standardize(few, fit=train)["d"], scaled(DENSE[24:26], DENSE[:24]))
    np.testing.assert_allclose(standardize(some)["d"], scaled(DENSE[[20, 3, 7]], DENSE[[20, 3, 7]]))
    with pytest.raises(tp.TensorprepError, match="20"):
        len(tp.take(test, index=[20]))


def test_a_part_is_split_again():
    rest, _ = split(tp.open("a.npz"))
    train, valid = tp.split(rest, [0.5, 0.5]).values()
    np.testing.assert_allclose(standardize(valid)["d"], scaled(DENSE[12:24], DENSE[:12]))
    assert [each["row"].tolist() for each in tp.batch(train, 8)] == [list(range(8)), [8, 9, 10, 11]]


def test_a_leak_is_refused():
    data = tp.open("a.npz")
    train, test = split(data)
    for leaky in (data, train):
        with pytest.raises(tp.UsageError, match='give it `fit="all"`'):
            split(standardize(leaky))
    assert list(map(len, split(standardize(data, fit="all")))) == [24, 6]
    assert sum(map(len, split(standardize(test)))) == 6


def test_check_looks_at_its_own_part_at_the_call():
    np.save("b.npy", np.where(np.arange(10) == 9, np.nan, 1))
    train, test = split(tp.open("b.npy"))
    assert len(tp.check(train, finite=True)) == 8
    with pytest.raises(tp.CheckError):
        tp.check(test, finite=True)


def test_a_dataset_is_joined_with_another():
    Path("sizes.csv").write_text("name,legs,wings\ncicada,6,4\nant,6,0\nbee,6,2\n")
    joined = tp.join(tp.open("a.npz", ["kind", "row"]), tp.open("sizes.csv"), on="kind=name")
    assert joined[[1, 2, 3]]["wings"].tolist() == [2, 4, 0]


def test_an_operand_may_be_changed_after_the_call():
    index, weights = [3, 1], np.eye(4)
    data = tp.matmul(tp.take(tp.open("a.npz"), index=index), right=weights, key="d")
    index[0], weights[:] = 0, 0
    assert_same(data[:]["d"], DENSE[[3, 1]])


def test_mistakes_are_refused_at_the_call_in_pythons_words():
    data = tp.open("a.npz")
    with pytest.raises(tp.UsageError, match="Pick with `key`"):
        tp.transpose(data)
    with pytest.raises(tp.UsageError, match="Give it to open"):
        tp.shuffle(data, 0, memory="1G")


def test_a_bad_value_is_refused_with_its_batch():
    np.save("b.npy", np.arange(300.0)[:, None] * np.ones(20))
    data = tp.cast(tp.open("b.npy"), dtype="uint8")
    assert data[7]["x"][0] == 7
    with pytest.raises(tp.DataError, match="256") as raised:
        list(data.batches(16))
    assert "--" not in str(raised.value)


def test_save_does_not_lose_arrays_that_were_not_opened():
    before = Path("a.npz").read_bytes()
    for value in (tp.open("a.npz", ["d", "s"]), tp.open("a.npz:d"), {"d": tp.open("a.npz", "d")}):
        with pytest.raises(tp.UsageError, match=r"would lose .*row"):
            tp.save(value, "a.npz")
    assert Path("a.npz").read_bytes() == before

    tp.save(tp.map(tp.open("a.npz", "d"), "log1p"), "a.npz:log")
    data = tp.slice(tp.open("a.npz"), np.s_[:5])
    tp.save(data, "a.npz")
    assert_same(tp.load("a.npz:log"), np.log1p(DENSE[:5]))
    with pytest.raises(tp.FileError, match="has changed"):
        tp.save(data, "b.npz")


def test_save_streams_what_does_not_fit_the_budget(monkeypatch):
    monkeypatch.setattr("tensorprep.engine.runtime.budget._ALLOWANCE", 0)
    values = np.arange(200_000.0).reshape(-1, 20)
    np.save("b.npy", values)
    data = tp.map(tp.open("b.npy", memory="1M"), "log1p")
    with pytest.raises(tp.ResourceError):
        tp.load(data)
    tp.save(data, "c.npy")
    np.testing.assert_array_equal(np.load("c.npy"), np.log1p(values))
