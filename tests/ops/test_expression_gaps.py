"""Gaps in expressions and conditions, against Polars."""

import shlex
from pathlib import Path

import numpy as np
import pytest

pl = pytest.importorskip("polars")
col = pl.col


def make_table(rows=60):
    rng = np.random.default_rng(0)

    def column(values, dtype):
        return pl.Series([None if rng.random() < 0.3 else value for value in values.tolist()], dtype=dtype)

    return pl.DataFrame(
        {
            "row": np.arange(rows),
            "i": column(rng.integers(-3, 4, rows), pl.Int64),
            "j": column(rng.integers(1, 4, rows), pl.Int64),
            "big": column(2**60 + rng.integers(0, 3, rows), pl.Int64),
            "u": column(rng.integers(200, 256, rows), pl.UInt8),
            "f": column(rng.integers(-3, 4, rows) / 2, pl.Float64),
            "p": column(rng.random(rows) < 0.5, pl.Boolean),
            "q": column(rng.random(rows) < 0.5, pl.Boolean),
            "s": column(rng.choice(["a", "b", "<NA>", ""], rows), pl.String),
            "t": column(rng.choice(["a", "b"], rows), pl.String),
            "day": column(np.datetime64("2024-01-01") + rng.integers(0, 4, rows).astype("m8[D]"), pl.Date),
            "rank": column(rng.choice(["lo", "mid", "hi"], rows), pl.String),
        }
    )


TABLE = make_table()
CONDITIONS = {
    "i != 1": col("i") != 1,
    "not i > 0": ~(col("i") > 0),
    "i not in [0, 1]": ~col("i").is_in([0, 1]),
    "big == 1152921504606846977": col("big") == 2**60 + 1,
    "f != 0.5": col("f") != 0.5,
    "f + i != 1": col("f") + col("i") != 1,
    "p": col("p"),
    "not p": ~col("p"),
    "p or q": col("p") | col("q"),
    "not (p and q)": ~(col("p") & col("q")),
    "not (p or f > 0)": ~(col("p") | (col("f") > 0)),
    "p != q": col("p") != col("q"),
    "s != a": col("s") != "a",
    "s == '<NA>'": col("s") == "<NA>",
    "s >= a": col("s") >= "a",
    "s not like 'a*'": ~col("s").str.starts_with("a"),
    "s != `t`": col("s") != col("t"),
    "s <= `t`": col("s") <= col("t"),
    "day != 2024-01-02": col("day") != pl.date(2024, 1, 2),
    "ismissing(s) or ismissing(day)": col("s").is_null() | col("day").is_null(),
    "ismissing(i + f)": (col("i") + col("f")).is_null(),
    "isnan(i) and isfinite(j)": col("i").is_null() & col("j").is_not_null(),
    "i != 0 and j // i > 0": (col("i") != 0) & (col("j") // col("i") > 0),
}
VALUES = {
    "big + i": col("big") + col("i"),
    "row // j": col("row") // col("j"),
    "u - 200": col("u") - 200,
    "i / j": col("i") / col("j"),
    "f ** 0": col("f") ** 0,
    "int32(f * 2)": (col("f") * 2).cast(pl.Int32),
    "float64(i)": col("i").cast(pl.Float64),
    "where(p, i, j)": pl.when("p").then("i").otherwise("j"),
    "where(p, i, f)": pl.when("p").then("i").otherwise("f"),
    "where(i > 0, 1, 0)": pl.when(col("i") > 0).then(1).otherwise(0).cast(pl.Int64),
    "where(ismissing(big), -1, big)": col("big").fill_null(-1),
    "where(i != 0, j % i, 0)": pl.when(col("i") != 0).then(col("j") % col("i")).otherwise(0),
}


@pytest.mark.parametrize(("condition", "oracle"), CONDITIONS.items(), ids=list(CONDITIONS))
def test_where_keeps_the_rows_that_are_true(cli, condition, oracle):
    TABLE.write_parquet("in.parquet")
    cli(f"take in.parquet --where {shlex.quote(condition)} -o out.parquet")
    assert pl.read_parquet("out.parquet")["row"].to_list() == TABLE.filter(oracle)["row"].to_list()


@pytest.mark.parametrize("memory", ["4K", "1G"])
def test_computed_columns_have_their_gaps_and_types(cli, memory):
    TABLE.write_parquet("in.parquet")
    cases = CONDITIONS | VALUES
    assignments = [f"y{number} = {text}" for number, text in enumerate(cases)]
    assert "NaN" not in cli(f"compute in.parquet {shlex.join(assignments)} -o out.npz --memory {memory}").err
    cli("convert out.npz -o out.parquet")
    result = pl.read_parquet("out.parquet")
    for number, (text, oracle) in enumerate(cases.items()):
        expected, found = TABLE.select(oracle).to_series(), result[f"y{number}"]
        assert (text, found.dtype, found.to_list()) == (text, expected.dtype, expected.to_list())


@pytest.mark.parametrize("condition", ["t != a", "t > a", "t not in [a, 7]", "t not like a"])
def test_text_from_a_csv(cli, condition):
    TABLE.select("row", "t").write_csv("in.csv")
    cli(f"take in.csv --where {shlex.quote(condition)} -o out.csv")
    assert pl.read_csv("out.csv")["row"].to_list() == TABLE.filter(col("t") == "b")["row"].to_list()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compute in.parquet 'y = j // i'", "divides by zero"),
        ("compute in.parquet 'y = u + 50'", "does not fit uint8"),
        ("""take in.parquet --where 't == "<NA>"'""", "ismissing(t)"),
    ],
)
def test_values_that_are_present_are_still_refused(cli, command, message):
    TABLE.write_parquet("in.parquet")
    assert message in cli.refuses(f"{command} -o out.parquet")


def test_filled_gaps_leave_a_plain_array(cli):
    TABLE.select("i").write_parquet("in.parquet")
    cli("compute in.parquet 'i = where(not ismissing(i), i, 9)' -o out.npz")
    assert '"nullable": false' in cli("info out.npz --json").out


def test_plain_nan_compares_as_in_numpy(cli):
    np.savez("in.npz", v=[1.0, np.nan, 2.0])
    cli("compute in.npz 'a = v != 1' 'b = not v > 1' 'c = ismissing(v)' -o out.npz")
    result = np.load("out.npz")
    assert [result[key].tolist() for key in "abc"] == [[False, True, True], [True, True, False], [False, True, False]]


def test_ordered_categories_compare_in_their_order(cli):
    pandas = pytest.importorskip("pandas")
    order = ["lo", "mid", "hi"]
    ranks = pandas.Categorical(TABLE["rank"].to_list(), order, ordered=True)
    frame = pandas.DataFrame({"row": range(len(ranks)), "a": ranks, "b": ranks[::-1]})
    frame.to_parquet("in.parquet")
    for condition, expected in {"not a > mid": frame.a <= "mid", "a < `b`": frame.a < frame.b}.items():
        cli(f"take in.parquet --where {shlex.quote(condition)} -o out.parquet")
        assert pl.read_parquet("out.parquet")["row"].to_list() == frame.row[expected].tolist()


def test_a_gap_cannot_enter_a_sparse_array(cli):
    sparse = pytest.importorskip("scipy.sparse")
    sparse.save_npz("m.npz", sparse.csr_array(np.eye(2, dtype=int)))
    pl.DataFrame({"w": [2, None]}).write_parquet("w.parquet")
    assert "missing" in cli.refuses("compute m.npz 'x = x * w' --with w=w.parquet:w -o out.npz")
    assert "missing" in cli.refuses("compute m.npz 'x = where(x != 0, w, 0)' --with w=w.parquet:w -o out.npz")


def test_lists_are_copied(cli):
    table = pl.DataFrame({"tokens": [[1, 2], None, []]})
    table.write_parquet("in.parquet")
    cli("compute in.parquet 'y = tokens' -o out.parquet")
    assert pl.read_parquet("out.parquet")["y"].to_list() == table["tokens"].to_list()


def test_integers_with_gaps_are_split_at_a_threshold(cli):
    pl.DataFrame({"n": [2**60, None, 2**60 + 1]}).write_parquet("in.parquet")
    assert "missing" in cli.refuses("split in.parquet --on n --at 5 -o {split}.parquet")
    Path("p.yaml").write_text(
        "input: in.parquet\noutput: '{split}.parquet'\n"
        f"steps: [{{take: {{where: not ismissing(n)}}}}, {{split: {{on: n, at: {2**60 + 1}}}}}]"
    )
    cli("run p.yaml")
    assert pl.read_parquet("test.parquet")["n"].to_list() == [2**60 + 1]
