"""What `concat` does where its inputs differ in more than their rows."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from hdf5_files import read_anndata, write_anndata


def save_cells(path, genes="xy", obs=None, var=None, **members):
    cells = [f"{path}{number}" for number in range(2)]
    frames = pd.DataFrame(obs, cells), pd.DataFrame(var, list(genes))
    return write_anndata(anndata.AnnData(np.ones((2, len(genes))), *frames, **members), path)


def test_an_array_that_is_not_joined_must_agree(cli):
    np.savez("a.npz", x=[1, 2], rate=1, unit=5)
    np.savez("b.npz", x=[3], rate=2, unit=5.0, extra=7)
    assert "being joined: rate. " in cli.refuses("concat a.npz b.npz -o out.npz")
    for choice, rate in {"first": {"rate": 1}, "drop": {}}.items():
        cli(f"concat a.npz b.npz --others {choice} -o out.npz")
        joined = {key: each.tolist() for key, each in np.load("out.npz").items()}
        assert joined == {"x": [1, 2, 3], "unit": 5, "extra": 7, **rate}


def test_rows_that_key_does_not_name_are_not_lost(cli):
    np.savez("a.npz", x=[1, 2], y=[3, 4])
    np.savez("b.npz", x=[5, 6], y=[7, 8])
    assert "being joined: y" in cli.refuses("concat a.npz b.npz --key x -o out.npz")


def test_columns_of_genes_come_from_any_input_that_has_them(cli):
    save_cells("a.h5ad", "xy", var={"length": [1, 2]})
    save_cells("b.h5ad", "zy", var={"length": [3, 2], "share": [0.3, 0.2]})
    assert not cli("concat a.h5ad b.h5ad --join outer -o out.h5ad").err
    expected = pd.DataFrame({"length": [1, 2, 3], "share": [np.nan, 0.2, 0.3]}, list("xyz"))
    pd.testing.assert_frame_equal(read_anndata("out.h5ad").var, expected, check_index_type=False)
    save_cells("b.h5ad", "zy", var={"length": [3, 9]})
    assert "var/length" in cli.refuses("concat a.h5ad b.h5ad --join outer -o out.h5ad")


def test_what_only_some_cells_have_is_filled_or_dropped_on_request(cli):
    samples = [save_cells("a.h5ad"), save_cells("b.h5ad", obs={"age": [1.5, 2]}, obsm={"pca": np.eye(2)})]
    assert "obs/age, obsm/pca" in cli.refuses("concat a.h5ad b.h5ad -o out.h5ad")
    for options, how in {"--join outer": "outer", "--join inner": "inner", "--others drop": "inner"}.items():
        cli(f"concat a.h5ad b.h5ad {options} -o out.h5ad")
        result, expected = read_anndata("out.h5ad"), anndata.concat(samples, join=how)
        np.testing.assert_array_equal(result.obs, expected.obs)
        np.testing.assert_equal(dict(result.obsm), dict(expected.obsm))


def test_columns_without_names_join_named_ones_only_by_position(cli):
    save_cells("a.h5ad")
    np.save("b.npy", np.zeros((1, 2)))
    assert "--by-position" in cli.refuses("concat a.h5ad:X b.npy -o out.npy")
    cli("concat a.h5ad:X b.npy --by-position -o out.npy")
    assert np.load("out.npy").tolist() == [[1, 1], [1, 1], [0, 0]]


@pytest.mark.parametrize("suffix", ["parquet", "npz"])
def test_times_with_a_zone_do_not_join_times_without(cli, suffix):
    times = pd.date_range("2020-01-01", periods=2)
    for name, values in {"zoned": times.tz_localize("Etc/GMT-2"), "local": times}.items():
        pd.DataFrame({"t": values}).to_parquet("in.parquet")
        cli(f"shuffle in.parquet --seed 1 -o {name}.{suffix}")
    assert "zone in input 2" in cli.refuses(f"concat local.{suffix} zoned.{suffix} -o out.npz")
    cli(f"compute local.{suffix} \"t = t - '2h'\" -o shifted.npz")
    cli(f"concat shifted.npz zoned.{suffix} -o out.npz")
    np.testing.assert_array_equal(*np.split(np.load("out.npz")["t"], 2))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("ids", [[1, 2, 3], list("pqr"), None])
def test_tables_go_side_by_side_with_their_types(cli, suffix, ids):
    left, right = pd.DataFrame({"a": [4, 5, 6], "b": [7, 8, 9]}), pd.DataFrame({"c": [0.5, 1, 2], "d": [1, 1, 0]})
    expected = pd.concat([left, right], axis=1)
    if ids:
        for frame in (left, right, expected):
            frame.insert(0, "id", ids)
        right = right[::-1]
    for name, frame in {"left": left, "right": right}.items():
        getattr(frame, f"to_{suffix}")(f"{name}.{suffix}", index=False)
    cli(f"concat left.{suffix} right.{suffix} --axis 1 -o out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected)


@pytest.mark.parametrize(
    ("other", "message"),
    [("id,a\n1,5\n2,6\n", "too: a"), ("id,b\n1,5\n3,6\n", "too: id"), ("c,d\n1,x\n", "input 2 has 1")],
)
def test_tables_that_do_not_fit_side_by_side(cli, other, message):
    for name, text in {"left": "id,a\n1,3\n2,4\n", "right": other}.items():
        Path("in.csv").write_text(text)
        cli(f"from-table in.csv -o {name}.npz")
    assert message in cli.refuses("concat left.npz right.npz --axis 1 -o out.csv")


def test_a_csv_with_zones_does_not_join_one_without(cli):
    Path("zoned.csv").write_text("t,v\n2020-01-01T00:00+02:00,1\n")
    Path("local.csv").write_text("t,v\n2020-01-01T00:00,1\n")
    assert "zone in input 1" in cli.refuses("concat zoned.csv local.csv -o out.parquet")


def test_a_named_index_is_still_one_after_an_npz(cli):
    frame = pd.DataFrame({"a": [1, 2]}, pd.Index([7, 5], name="id"))
    frame.to_parquet("in.parquet")
    cli("convert in.parquet -o in.npz")
    cli("concat in.npz in.npz -o out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), pd.concat([frame, frame]))


def test_a_pickle_of_a_later_input_is_not_lost_unasked(cli):
    np.savez("a.npz", x=[1, 2])
    np.savez("b.npz", x=[3], settings=np.array({"rate": 1}, object))
    assert "settings" in cli.refuses("concat a.npz b.npz -o out.npz")
    cli("concat a.npz b.npz --others drop -o out.npz")
    assert np.load("out.npz")["x"].tolist() == [1, 2, 3]
