"""`sort`, `take --top` and `k-core`, against Python's own sort and a plain loop."""

from collections import Counter
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import tensorprep as tp

COLUMNS = {
    "float64": np.array([np.nan, 1.5, -0.0, np.inf, 0.0, -np.inf, -1e-320, 1e-320, np.nan, 1.5, -2]),
    "float16": np.array([np.nan, -1, 0, -0.0, 2, -1], np.float16),
    "longdouble": np.array([2, np.nan, 1, 2], np.longdouble),
    "only nan": np.full(3, np.nan),
    "int64": np.array([2**63 - 1, -(2**63), 0, 2**63 - 2, -1, -(2**63) + 1, 0]),
    "uint64": np.array([2**64 - 1, 0, 2**63, 2**64 - 2, 1, 0], np.uint64),
    "big-endian": np.array([256, -1, 1, 2], ">i4"),
    "dates": np.array(["2024-03-01", "NaT", "1960-01-01", "2024-03-01"], "M8[ns]"),
    "text": np.array(["b", "", "é", "B", "ab", "b"]),
    "bytes": np.array([b"b", b"a", b"b", b""]),
}


def sorted_rows(values, descending):
    present = [row for row, value in enumerate(values) if value == value]
    missing = [row for row in range(len(values)) if row not in present]
    return sorted(present, key=values.__getitem__, reverse=descending) + missing


@pytest.mark.parametrize("name", COLUMNS)
def test_sorting_is_stable_and_puts_missing_values_last(cli, name):
    values = COLUMNS[name]
    np.savez("in.npz", value=values, row=np.arange(len(values)))
    for flag in ("", "--descending"):
        cli(f"sort in.npz --on value {flag} -o out.npz")
        assert np.load("out.npz")["row"].tolist() == sorted_rows(values, bool(flag))
    cli("take in.npz --top 3 --on :value -o out.npz")
    assert np.load("out.npz")["row"].tolist() == sorted(sorted_rows(values, True)[:3])


@pytest.mark.parametrize("keys", ["--on :a :b :c", "--on a --on b --on c", "--on a b --on c"])
def test_several_wide_keys_sort_as_lexsort(cli, keys):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(0, 3, 500), rng.choice(COLUMNS["int64"], 500), rng.normal(size=500)
    np.savez("in.npz", a=a, b=b, c=c)
    cli(f"sort in.npz {keys} -o out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["c"], c[np.lexsort([c, b, a])])


def test_the_axis_is_that_of_the_values_and_categories_keep_their_order(cli):
    stage = pd.Categorical(["late", None, "early", "mid"], ["early", "mid", "late"])
    obs, var = pd.DataFrame({"stage": stage}, list("abcd")), pd.DataFrame({"spread": [2.0, 1, 4, 3]}, list("wxyz"))
    data = anndata.AnnData(np.arange(16.0).reshape(4, 4), obs, var)
    data.write_h5ad("in.h5ad")
    for command, expected in {
        "sort in.h5ad --on :var/spread": data[:, list("xwzy")],
        "take in.h5ad --top 2 --on :var/spread": data[:, list("yz")],
        "sort in.h5ad --on obs/stage": data[list("cdab")],
        "sort in.h5ad --on obs/stage --descending": data[list("adcb")],
    }.items():
        cli(f"{command} -o out.h5ad")
        pd.testing.assert_frame_equal(anndata.read_h5ad("out.h5ad").to_df(), expected.to_df())


def test_refusals(cli):
    np.savez("in.npz", time=[3, np.nan, 1], z=[1j, 2, 3], grid=np.eye(3))
    assert "go together" in cli.refuses("take in.npz --top 3 -o out.npz")
    assert "Did you mean 'time'" in cli.refuses("sort in.npz --on tiem -o out.npz")
    assert "real numbers" in cli.refuses("sort in.npz --on z -o out.npz")
    assert "columns of ids" in cli.refuses("k-core in.npz --key grid --min 2 -o out.npz")
    assert "--key" in cli.refuses("k-core in.npz --min 2 -o out.npz")


def test_python_functions():
    table = {"id": np.array([7, 5, 7]), "time": np.array([3, 2, 1])}
    assert tp.sort(table, ["id", "time"])["time"].tolist() == [2, 1, 3]
    assert tp.sort(table["id"], table["time"], descending=True).tolist() == [7, 5, 7]
    assert tp.take(table, top=1, on="time")["id"].tolist() == [7]
    assert tp.k_core(table, 2, key="id")["time"].tolist() == [3, 1]


def core_rows(users, items, least_user, least_item):
    rows, before = list(range(len(users))), None
    while rows != before:
        by_user, by_item, before = Counter(users[rows]), Counter(items[rows]), rows
        rows = [row for row in rows if by_user[users[row]] >= least_user and by_item[items[row]] >= least_item]
    return rows


@pytest.mark.parametrize("spare_passes", [1, 16])
@pytest.mark.parametrize("least", [(2, 2), (3, 3), (4, 2), (9, 9)])
def test_k_core_of_a_text_table(cli, monkeypatch, least, spare_passes):
    monkeypatch.setattr("tensorprep.ops.k_core._SPARE_PASSES", spare_passes)
    monkeypatch.setattr("tensorprep.ops.k_core._ROWS_PER_STEP", 0)
    users, items = np.random.default_rng(0).integers(0, 100, (2, 400))
    lines = [f"u{user},{item},{row}" for row, (user, item) in enumerate(zip(users, items, strict=True))]
    Path("in.csv").write_text("\n".join(["user,item,row", *lines]))
    notes = cli(f"k-core in.csv --key user --key item --min {least[0]},{least[1]} -o out.npz").err
    rows = core_rows(users, items, *least)
    assert np.load("out.npz")["row"].tolist() == rows
    assert f"{len(rows)} of 400 rows, {len(set(users[rows]))} of {len(set(users))} ids" in notes
    assert ("empty" in notes) == (not rows)


def test_a_long_chain_is_peeled_in_few_passes(monkeypatch):
    from tensorprep.ops import k_core

    passes, find = [], k_core._find_rare_rows
    monkeypatch.setattr(k_core, "_find_rare_rows", lambda *args: passes.append(1) or find(*args))
    links = np.arange(4000)
    table = {"user": np.r_[0, 0, links // 2], "item": np.r_[0, 0, (links + 1) // 2]}
    assert tp.k_core(table, 2, key=["user", "item"])["user"].tolist() == [0, 0, 0]
    assert len(passes) < 100


def test_a_seed_gives_this_order_in_every_release(cli):
    np.save("in.npy", np.arange(10))
    cli("shuffle in.npy --seed 0 -o out.npy")
    assert np.load("out.npy").tolist() == [2, 8, 4, 9, 1, 6, 7, 3, 0, 5]
