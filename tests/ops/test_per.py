"""`--per` is one option: the same spellings and the same rule for gaps in every op."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorprep as tp

STEPS = {
    "compute": {"assignments": "v=mean(v)"},
    "impute": {"method": "mean", "key": "v"},
    "take": {"top": 1, "on": "t"},
    "resample": {"method": "max", "on": "t", "every": 100},
    "batch": {"size": 2, "last": "discard"},
    "split": {"counts": "-1,1"},
}


@pytest.fixture
def table(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.choice([1.0, 2.0, np.nan], 60), "b": rng.integers(0, 2, 60), "t": np.arange(60)})
    table["v"] = np.where(table.t % 7, rng.normal(size=60), np.nan)
    table.to_parquet("in.parquet")
    return table


def job(steps, output="{split}.npz"):
    Path("job.yaml").write_text(f"input: in.parquet\nsteps: [{steps}]\noutput: '{output}'\n")
    return "run job.yaml"


@pytest.mark.parametrize("per", ["[a, b]", "'a,b'", "':a,:b'"])
@pytest.mark.parametrize("op", STEPS)
def test_every_op_groups_alike(cli, table, op, per):
    by = table.groupby(["a", "b"], dropna=False)
    expected = {
        "compute": by.v.transform("mean"),
        "impute": table.v.fillna(by.v.transform("mean")),
        "take": by.tail(1).v,
        "resample": by.v.max(),
        "batch": np.concatenate([rows[: len(rows) // 2 * 2] for _, rows in by.v]),
        "split": by.tail(1).v,
    }[op]
    step = f"{op}: {str(STEPS[op])[:-1]}, per: {per}}}"
    assert "are one group" in cli(job(step, "{split}.npz" if op == "split" else "test.npz")).err
    assert_allclose(np.load("test.npz")["v"].ravel(), expected)


def test_commas_in_the_shell_and_in_python(cli, table):
    expected = table.groupby(["a", "b"], dropna=False).tail(1).t
    cli("take in.parquet --top 1 --on t --per a,b -o out.npz")
    assert_array_equal(np.load("out.npz")["t"], expected)
    assert_array_equal(tp.split(table, counts=[-1, 1], per="a,b")["test"]["t"], expected)
    assert "'c'" in cli.refuses("take in.parquet --top 1 --on t --per a,c -o bad.npz")


@pytest.mark.parametrize("per", ["'0,0,1,1'", "[0, 0, 1, 1]", "[0.5, 0.5, 1.5, 1.5]", "[true, true, false, false]"])
def test_a_list_of_numbers_is_one_array(cli, per):
    pd.DataFrame({"v": range(4)}).to_parquet("in.parquet")
    cli(job(f"split: {{counts: [-1, 1], per: {per}}}"))
    assert np.load("test.npz")["v"].tolist() == [1, 3]


def test_a_filter_by_a_total_before_a_split_is_a_leak(cli, table):
    steps = "take: {where: '%s', per: b%s}, split: {fractions: [0.5, 0.5]%s}"
    assert "fit: all" in cli.refuses(job(steps % ("v > mean(v)", "", "")))
    cli(job(steps % ("v > mean(v)", ", fit: all", "")))
    cli(job(steps % ("v > mean(v)", "", ", groups: b")))
    cli(job(steps % ("count(v) > 5", "", "")))


def dry_run(step):
    Path("job.yaml").write_text(f"input: in.npz\nsteps: [{step}]\noutput: out.npz\n")
    return "run job.yaml --dry-run --memory 1M"


@pytest.mark.parametrize(
    "step",
    [
        "compute: y = lag(t)",
        "compute: y = rank(t)",
        "compute: {assignments: y = cumsum(t), per: g}",
        "take: {where: rank(t) < 5}",
        "impute: {method: previous, per: g}",
    ],
)
def test_a_dry_run_tells_what_a_scan_holds(cli, step):
    np.savez("in.npz", t=np.arange(900_000.0), g=np.arange(900_000) % 3)
    assert "budget" in cli.refuses(dry_run(step))


def test_a_dry_run_tells_what_first_holds(cli):
    np.savez("in.npz", t=np.arange(300_000), v=np.ones(300_000))
    cli(dry_run("resample: {method: sum, on: t, every: 9}"))
    assert "budget" in cli.refuses(dry_run("resample: {method: first, on: t, every: 9}"))
