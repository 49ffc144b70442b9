"""`impute`, against pandas and scikit-learn."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer

import tensorprep


@pytest.fixture
def table(cli):
    rng = np.random.default_rng(0)
    numbers = rng.integers(0, 6, 120)
    words = np.array(list("fedcba"))[numbers]
    table = pd.DataFrame(
        {
            "n": pd.array(numbers),
            "f": rng.integers(0, 9, 120) / 4,
            "flag": pd.array(numbers > 3),
            "word": words,
            "kind": pd.Categorical(words),
            "t": pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.to_timedelta(numbers, "h"),
        }
    )
    table = table.mask(rng.random(table.shape) < 0.3).assign(g=rng.choice(list("pqr"), 120), id=np.arange(120))
    table.to_parquet("in.parquet")
    return table


def statistic(column, method):
    return column.mode()[0] if method == "mode" else getattr(column, method)()


@pytest.mark.parametrize("options", ["", "--per g --memory 32K"])
@pytest.mark.parametrize("method", ["mean", "median", "mode", "previous"])
def test_a_whole_table_is_filled_as_in_pandas(cli, table, method, options):
    cli(f"impute in.parquet {method} {options} -o out.parquet")
    found, groups = pd.read_parquet("out.parquet"), table.g if options else np.zeros(len(table))
    averages = method in ("mean", "median")
    for key in ["n", "f", "flag", "word", "kind", "t"]:
        column = table[key].astype(float) if averages and key in ("n", "flag") else table[key]
        if method == "previous":
            column = column.groupby(groups).ffill()
        elif not averages or key not in ("word", "kind"):
            column = column.groupby(groups).transform(lambda each: each.fillna(statistic(each, method)))
        if key == "t":
            assert found.t.dtype == table.t.dtype
            assert (found.t - column).abs().max() < pd.Timedelta("1ms")
            assert_array_equal(found.t.isna(), column.isna())
        else:
            assert_array_equal(found[key].isna(), column.isna())
            pd.testing.assert_series_equal(found[key].dropna(), column.dropna(), check_dtype=False)
    assert found.id.dtype == np.int64


def test_a_constant_fills_the_columns_that_can_hold_it(cli, table):
    assert "'n'" in cli("impute in.parquet constant --value none -o out.parquet").err
    found = pd.read_parquet("out.parquet")
    assert found.n.isna().any()
    assert list(found.word) == list(table.word.fillna("none"))
    assert list(found.kind) == list(table.kind.astype(object).fillna("none"))
    assert list(found.kind.cat.categories) == [*"abcdef", "none"]
    for value, dtype in ((-1, np.int64), (0.5, np.float64)):
        cli(f"impute in.parquet constant --value={value} --key n -o out.npz")
        assert np.load("out.npz")["n"].dtype == dtype
        assert_array_equal(np.load("out.npz")["n"], table.n.astype(float).fillna(value))
    cli("impute in.parquet constant --value 2030-01-01 --key t -o out.parquet")
    assert pd.read_parquet("out.parquet").t.max() == pd.Timestamp("2030-01-01", tz="Europe/Paris")


@pytest.mark.parametrize(("method", "strategy"), [("mean", "mean"), ("median", "median"), ("mode", "most_frequent")])
def test_a_matrix_is_fitted_on_the_training_part(cli, method, strategy):
    rng = np.random.default_rng(1)
    values = np.where(rng.random((30, 4)) < 0.3, np.nan, rng.integers(0, 9, (30, 4)))
    np.save("in.npy", values)
    job = "input: in.npy\nsteps: [%s, %s]\noutput: '{split}.npy'\n"
    Path("job.yaml").write_text(job % ("split: {counts: [20, 10]}", f"impute: {method}"))
    cli("run job.yaml")
    assert_allclose(np.load("test.npy"), SimpleImputer(strategy=strategy).fit(values[:20]).transform(values[20:]))
    assert_allclose(tensorprep.impute(values, method), SimpleImputer(strategy=strategy).fit_transform(values))
    Path("job.yaml").write_text(job % (f"impute: {method}", "split: {counts: [20, 10]}"))
    assert "Split first" in cli.refuses("run job.yaml")


@pytest.mark.parametrize("fit", ["fit.npz", "train.csv"])
def test_columns_and_groups_are_matched_by_name(cli, fit):
    Path("train.csv").write_text("g,a,b\np,1,10\np,2,20\nq,,60\nr,9,70\n")
    Path("test.csv").write_text("b,a,g\n,,r\n,,new\n,,q\n5,5,p\n,,p\n,,\n")
    cli("impute train.csv mean --per g --save-fit fit.npz -o out.csv")
    cli(f"impute test.csv mean --per g --fit {fit} -o out.csv")
    assert_array_equal(pd.read_csv("out.csv")[["a", "b"]].T, [[9, 4, 4, 5, 1.5, 4], [70, 40, 60, 5, 15, 40]])


def test_a_column_of_empty_cells_takes_the_fitted_type(cli):
    Path("train.csv").write_text("city,n,day\nOslo,1,2024-01-01\n,2,2024-01-01\nOslo,2,2024-01-02\n")
    Path("test.csv").write_text("city,n,day\n,,\n")
    cli("impute train.csv mode --save-fit fit.npz -o out.csv")
    cli("impute test.csv mode --fit fit.npz -o out.csv")
    found = pd.read_csv("out.csv")
    assert found.to_numpy().tolist() == [["Oslo", 2, "2024-01-01"]]


def test_a_first_column_of_text_is_filled_and_integers_stay(cli):
    Path("in.csv").write_text("city,n,f\nOslo,1,0.5\n,2,\nOslo,,0.5\n")
    cli("impute in.csv mode -o out.csv")
    assert Path("out.csv").read_text() == "city,n,f\nOslo,1,0.5\nOslo,2,0.5\nOslo,1,0.5\n"


@pytest.mark.parametrize("method", ["mean", "median", "mode"])
def test_a_column_without_values_is_named(cli, method):
    pd.DataFrame({"a": [1.0, None], "b": [np.nan, np.nan]}).to_parquet("in.parquet")
    assert "'b' has no values" in cli.refuses(f"impute in.parquet {method} -o out.parquet")


@pytest.mark.parametrize("method", ["mean", "mode", "previous", "constant"])
def test_a_table_without_rows_passes(cli, table, method):
    table[:0].to_parquet("in.parquet")
    cli(f"impute in.parquet {method} -o out.parquet")
    assert list(pd.read_parquet("out.parquet")) == list(table)
