"""A result that may not be what was meant is refused, until an option says so."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr


@pytest.mark.parametrize("via", ["t.csv", "t.npz"])
def test_times_from_text_are_counted_in_a_stated_unit(cli, via):
    Path("t.csv").write_text("day,n\n2020-01-01,1\n2020-01-03,2\n")
    cli("from-table t.csv -o t.npz")
    assert "--unit D" in cli.refuses(f"cast {via} --key day --dtype int64 -o out.npz")
    cli(f"cast {via} --key day --dtype int64 --unit s -o out.npz")
    assert np.load("out.npz")["day"].tolist() == [pd.Timestamp(day).timestamp() for day in ("2020-01-01", "2020-01-03")]


def test_a_unit_that_would_lose_time_is_refused(cli):
    np.save("t.npy", np.array(["2020-01-01T06"], "M8[s]"))
    assert "2020-01-01T06" in cli.refuses("cast t.npy --dtype int64 --unit D -o out.npy")


@pytest.mark.parametrize(("order", "expected"), [("time", [2, 4]), ("given", [4, 2])])
def test_files_out_of_time_need_an_order(cli, order, expected):
    for month in (2, 4):
        times = {"time": pd.to_datetime([f"2020-0{month}-01"])}
        xr.Dataset({"v": ("time", [month])}, times).to_zarr(f"{month}.zarr", consolidated=False)
    assert "--order time" in cli.refuses("concat 4.zarr 2.zarr --axis time -o out.npz")
    cli(f"concat 4.zarr 2.zarr --axis time --order {order} -o out.npz")
    assert np.load("out.npz")["v"].tolist() == expected


def test_pickles_pass_neither_check_nor_diff(cli):
    for rate in (1, 2):
        np.savez(f"{rate}.npz", x=[1.0], settings={"rate": rate})
    assert "'settings'" in cli.refuses("diff 1.npz 2.npz")
    assert "'settings'" in cli("check 1.npz --finite", code=1).err
    cli("check 1.npz --finite --key x")


def test_archives_that_were_joined_with_cat_are_refused(cli):
    for name in "ab":
        np.savez(f"{name}.npz", x=[ord(name)])
    Path("both.npz").write_bytes(Path("a.npz").read_bytes() + Path("b.npz").read_bytes())
    assert "several archives" in cli.refuses("convert both.npz -o out.npz")
