"""Ops on values with gaps, against pandas, Polars and scikit-learn."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from npz_files import LAYOUTS, load, members, save
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

ROWS = 300
METHODS = ("sum", "mean", "min", "max", "count", "std", "var")


@pytest.fixture(params=["", "--memory 64K --threads 2"], ids=["roomy", "tight"])
def run(cli, request):
    return lambda line: cli(f"{line} {request.param}")


@pytest.fixture
def table(cli):
    """Every column but `group` and `row` has gaps, and group 0 has nothing else."""
    rng = np.random.default_rng(0)
    group = rng.integers(0, 12, ROWS)
    columns = {
        "small": rng.integers(-3, 4, ROWS).astype(np.int16),
        "large": rng.integers(0, 99, ROWS) + 2**53,
        "flag": rng.random(ROWS) < 0.5,
        "real": rng.normal(size=ROWS).round(0),
        "time": np.datetime64("2024-01-01", "us") + rng.integers(0, 9999, ROWS).astype("m8[s]"),
        "span": rng.integers(-99, 99, ROWS).astype("m8[ms]"),
        "text": rng.choice(["b", "<NA>", "a"], ROWS),
    }
    arrays = {name: pa.array(values, mask=(rng.random(ROWS) < 0.3) | (group == 0)) for name, values in columns.items()}
    pq.write_table(pa.table(arrays | {"group": group, "row": np.arange(ROWS)}), "in.parquet")
    return pl.read_parquet("in.parquet")


def result(name):
    return pl.read_parquet("out.parquet")[name]


def assert_same(got, want):
    assert got.is_null().to_list() == want.is_null().to_list()
    if want.dtype.is_float():
        assert_allclose(got.drop_nulls(), want.drop_nulls(), rtol=1e-6, atol=1e-12)
    else:
        assert not got.dtype.is_float()
        assert got.to_list() == want.to_list()


def polars_reduction(method, name):
    if method == "count":
        return (pl.col(name) != 0).sum()
    return getattr(pl.col(name), method)(**({"ddof": 1} if method in ("std", "var") else {}))


def reduce_options(method):
    return f"{method} --ddof 1" if method in ("std", "var") else method


REDUCTIONS = [
    *((method, name) for method in METHODS for name in ("small", "real")),
    *((method, name) for method in ("sum", "mean", "min", "max") for name in ("large", "flag", "span")),
    ("min", "time"),
    ("max", "time"),
]
REDUCTIONS.remove(("mean", "span"))


@pytest.mark.parametrize(("method", "name"), REDUCTIONS)
def test_groups_are_reduced_without_their_gaps(run, table, method, name):
    run(f"reduce in.parquet {reduce_options(method)} --key {name} --groups group --where 'row > 9' -o out.parquet")
    want = table.filter(pl.col("row") > 9).group_by("group").agg(polars_reduction(method, name)).sort("group")
    assert_same(result(name), want[name])
    assert_same(result("group"), want["group"])


@pytest.mark.parametrize(("method", "name"), [each for each in REDUCTIONS if each[1] in ("small", "large", "real")])
def test_a_column_is_reduced_without_its_gaps(run, table, method, name):
    run(f"reduce in.parquet:{name} {reduce_options(method)} --axis 0 -o out.npy")
    want = table.select(polars_reduction(method, name)).item()
    assert np.load("out.npy").item() == (pytest.approx(want) if isinstance(want, float) else want)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("method", ["sum", "mean", "min", "max", "std"])
def test_a_matrix_is_reduced_without_its_gaps(run, method, axis):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.integers(-4, 9, (ROWS, 3)), columns=list("abc"), dtype="Int64")
    frame = frame.mask(rng.random(frame.shape) < 0.5)
    frame.to_csv("in.csv")
    run(f"reduce in.csv {reduce_options(method)} --axis {axis} -o out.npy")
    assert_allclose(np.load("out.npy"), getattr(frame.astype(float), method)(axis=axis), atol=1e-12)


def test_the_mean_of_dates_may_fall_within_a_day(cli):
    days = np.array(["2024-01-01", "NaT", "2024-01-02"], "M8[D]")
    np.save("in.npy", days)
    cli("reduce in.npy mean --axis 0 -o out.npy")
    assert np.load("out.npy") == pd.Series(days).mean()
    assert "have no sum" in cli.refuses("reduce in.npy sum --axis 0 -o out.npy")


def test_nan_in_an_array_without_gaps_spreads(cli):
    np.save("in.npy", [[1, np.nan], [2, 3]])
    cli("reduce in.npy mean --axis 0 -o out.npy")
    assert_array_equal(np.load("out.npy"), [1.5, np.nan])


def test_a_sum_that_overflows_is_refused(cli):
    pq.write_table(pa.table({"n": [2**62, None, 2**62]}), "in.parquet")
    assert "does not fit int64" in cli.refuses("reduce in.parquet sum --axis 0 -o out.npy")


@pytest.mark.parametrize("name", ["small", "large", "flag", "real", "time", "text"])
def test_gaps_are_one_last_group(run, table, name):
    run(f"reduce in.parquet sum --key row --groups {name} -o out.parquet")
    want = table.group_by(name).agg(pl.col("row").sum()).sort(name, nulls_last=True)
    assert_same(result(name), want[name])
    assert_same(result("row"), want["row"])


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("name", ["small", "large", "flag", "real", "time", "span", "text"])
def test_gaps_sort_last(run, table, name, descending):
    run(f"sort in.parquet --on {name} {'--descending' * descending} -o out.parquet")
    want = table.sort(name, descending=descending, nulls_last=True, maintain_order=True)
    assert pl.read_parquet("out.parquet").equals(want)


def test_gaps_sort_after_the_whole_range_of_integers(cli):
    pq.write_table(pa.table({"n": [None, 2**63 - 1, -(2**63)]}), "in.parquet")
    cli("sort in.parquet --on n -o out.parquet")
    assert result("n").to_list() == [-(2**63), 2**63 - 1, None]


@pytest.mark.parametrize(
    ("name", "dtype", "wanted"),
    [
        ("small", "int8", pl.Int8),
        ("small", "float32", pl.Float32),
        ("large", "uint64", pl.UInt64),
        ("flag", "uint8", pl.UInt8),
        ("real", "int32", pl.Int32),
        ("time", "int64", pl.Int64),
        ("span", "float64", pl.Float64),
    ],
)
def test_a_cast_keeps_gaps(run, table, name, dtype, wanted):
    run(f"cast in.parquet --key {name} --dtype {dtype} -o out.parquet")
    assert result(name).dtype == wanted
    assert_same(result(name), table[name].cast(wanted))


def test_a_cast_refuses_to_change_the_values_between_gaps(cli, table):
    assert "would change in float64" in cli.refuses("cast in.parquet --key large --dtype float64 -o out.parquet")
    assert "would change in uint8" in cli.refuses("cast in.parquet --key small --dtype uint8 -o out.parquet")
    cli("cast in.parquet --key small --dtype uint8 --lossy -o out.parquet")
    assert_same(result("small"), table["small"].cast(pl.UInt8, wrap_numerical=True))


def test_only_integers_includes_those_with_gaps(cli, table):
    cli("cast in.parquet --only integer --dtype int64 -o out.parquet")
    assert pl.read_parquet("out.parquet").schema == table.cast({"small": pl.Int64}).schema


def test_nat_is_a_gap_in_any_format(cli):
    np.savez("in.npz", day=np.array(["1970-01-03", "NaT"], "M8[D]"))
    cli("cast in.npz --dtype int32 -o out.parquet")
    assert result("day").to_list() == [2, None]


@pytest.mark.parametrize(
    ("name", "arguments", "expression"),
    [
        ("large", f"clip --max {2**53 + 51}", lambda column: column.clip(None, 2**53 + 51)),
        ("small", "clip --min 1", lambda column: column.clip(1)),
        ("real", "clip --min 1", lambda column: column.clip(1)),
        ("small", "binarize", lambda column: (column > 0).cast(pl.Int16)),
        ("real", "binarize", lambda column: (column > 0).cast(pl.Float64)),
        ("small", "scale --factor 0.5", lambda column: column.cast(pl.Float32) / 2),
        ("flag", "log1p", lambda column: column.cast(pl.Float32).log1p()),
        ("large", "replace-nan --value -1", lambda column: column.fill_null(-1)),
        ("flag", "replace-nan", lambda column: column.fill_null(False)),
        ("real", "replace-nan --value 7", lambda column: column.fill_null(7)),
        ("small", "replace-nan --value 0.5", lambda column: column.cast(pl.Float64).fill_null(0.5)),
    ],
)
def test_map_keeps_or_fills_gaps(run, table, name, arguments, expression):
    run(f"map in.parquet {arguments} --key {name} -o out.parquet")
    want = expression(table[name])
    assert result(name).dtype == want.dtype
    assert_same(result(name), want)


@pytest.mark.parametrize("name", ["small", "real"])
def test_standardize_keeps_gaps(run, table, name):
    run(f"normalize in.parquet standardize --key {name} -o out.parquet")
    want = StandardScaler().fit_transform(table.select(name).cast(pl.Float64).to_numpy())
    assert_same(result(name), pl.Series(want.ravel(), nan_to_null=True))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fit", ["in", "train"])
def test_nan_takes_no_part_in_what_is_fitted(run, layout, fit):
    rng = np.random.default_rng(2)
    arrays = {name: rng.choice([0, 0, 1, 2.5, -4, np.nan], (ROWS, 20)) for name in ("in", "train")}
    for name, values in arrays.items():
        save(f"{name}.npz", x=members(values, layout, rng))
    run(f"normalize in.npz standardize --keep-mean {'--fit train.npz' * (fit == 'train')} -o out.npz")
    assert_allclose(load("out.npz").dense, StandardScaler(with_mean=False).fit(arrays[fit]).transform(arrays["in"]))


@pytest.mark.parametrize("method", ["standardize", "idf"])
def test_a_column_of_only_gaps_fits_no_values(cli, method):
    np.save("train.npy", [[1, np.nan], [3, np.nan]])
    np.save("test.npy", [[1.0, 2.0]])
    cli(f"normalize train.npy {method} -o out.npy")
    assert np.isnan(np.load("out.npy")).tolist() == [[False, True]] * 2
    assert "only missing" in cli.refuses(f"normalize test.npy {method} --fit train.npy -o out.npy")


@pytest.mark.parametrize("name", ["text", "kind", "number", "real"])
def test_a_gap_is_of_no_class(run, name):
    values = np.random.default_rng(3).choice([0, 1, 2, None], ROWS)
    text = [None if value is None else "a<NA>c"[value] for value in values]
    frame = pd.DataFrame(
        {
            "text": text,
            "kind": pd.Categorical(text, ["N", "unused", "a", "<"]),
            "number": pd.array(values, "Int8"),
            "real": pd.array(values, "Float64"),
        }
    )
    frame.to_parquet("in.parquet")
    want = pd.get_dummies(frame[name], dtype=np.float32)
    for sparse in ("", "--sparse"):
        run(f"one-hot in.parquet:{name} {sparse} -o out.npz")
        assert_array_equal(load("out.npz", name).dense, want.to_numpy(np.float32))
    if name in ("text", "kind"):
        assert load("out.npz", f"{name}_classes").dense.tolist() == want.columns.tolist()


def test_missing_names_are_not_numbered(cli):
    pq.write_table(pa.table({"name": ["a", None, "a", None, "<NA>"]}), "in.parquet")
    cli("make-unique in.parquet -o out.parquet")
    assert result("name").to_list() == ["a", None, "a-1", None, "<NA>"]


def test_check_counts_gaps_as_it_does_nan(cli, table):
    cli("check in.parquet --key small --dtype int16")
    cli("check in.parquet --key large --dtype integer")
    for name in ("small", "real"):
        for option in ("--finite", "--range=-9,9"):
            said = "".join(cli(f"check in.parquet --key {name} {option}", code=1))
            assert f"{table[name].null_count()} values are" in said


def test_check_tests_the_elements_of_lists(cli):
    pq.write_table(pa.table({"tokens": [[1, 2], None, [], [7]]}), "in.parquet")
    cli("check in.parquet --layout list --shape 4 --dtype int64 --finite --range 1,7")
    assert "1 value is outside" in "".join(cli("check in.parquet --range 1,6", code=1))
    assert "not dense" in "".join(cli("check in.parquet --layout dense", code=1))


@pytest.mark.parametrize("command", ["reduce sum --axis 0", "normalize l1"])
def test_lists_are_not_computed_on(cli, command):
    pq.write_table(pa.table({"tokens": [[1, 2], [7]]}), "in.parquet")
    op, _, options = command.partition(" ")
    assert "lists" in cli.refuses(f"{op} in.parquet {options} -o out.npz")
    assert not Path("out.npz").exists()
