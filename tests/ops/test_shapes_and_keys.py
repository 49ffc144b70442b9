import json
from pathlib import Path

import numpy as np
import pytest
from npz_files import load, load_all, save
from numpy.lib.stride_tricks import sliding_window_view

import tensorprep as tp

CELLS = Path(__file__).parents[2] / "sample_data" / "cells.h5ad"


def axes(cli, path="out.npz"):
    return {array["key"]: array["axes"] for array in json.loads(cli(f"info {path} --json").out)["arrays"]}


def test_images_are_padded_in_one_step(cli):
    images = np.random.default_rng(0).integers(0, 256, (5, 28, 28, 3), np.uint8)
    save("a.npz", images=images, labels=np.arange(5))
    assert "note" not in cli("pad a.npz --key images --to 32,32 --axis 1 --center -o out.npz").err
    expected = np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)])
    np.testing.assert_array_equal(np.load("out.npz")["images"], expected, strict=True)
    np.testing.assert_array_equal(tp.pad(images, [32, 32], axis=[1, 2], center=True), expected)
    assert "line up with labels" in cli.refuses("pad a.npz --key images --to 32 -o out.npz")
    assert "--axis" in cli.refuses("pad a.npz:images --to 32,32 -o out.npz")
    assert "32 x 28 x 28 x 3" in cli("pad a.npz:images --to 32 -o out.npz").err
    assert "longer than 4" in cli.refuses("pad a.npz --key images --to 4 -o out.npz")
    assert "cannot hold -1" in cli.refuses("pad a.npz --key images --to 6 --value -1 -o out.npz")


def test_a_label_survives_padding_only_if_all_its_arrays_are_padded(cli):
    Path("t.csv").write_text("a,b\n1,2\n3,4\n")
    cli("from-table t.csv -o a.npz")
    assert "line up with b" in cli.refuses("pad a.npz --key a --to 3 -o out.npz")
    cli("pad a.npz --key a --to 3 --as c -o out.npz")
    assert axes(cli) == {"a": ["rows"], "b": ["rows"], "c": []}
    assert "note" not in cli("pad a.npz --key '*' --to 3 --axis rows -o out.npz").err
    assert axes(cli) == {"a": ["rows"], "b": ["rows"]}


def test_one_hot_keeps_the_names_of_the_classes(cli):
    save("a.npz", kind=["dog", "cat", "dog"], n=[1, -1, 0], share=[0, 0.5, 1])
    cli("one-hot a.npz --key kind --as y -o b.npz")
    cli("take b.npz --index 1,0 -o out.npz")
    found = np.load("out.npz")
    assert [found[key].tolist() for key in ("kind", "y", "y_classes")] == [
        ["cat", "dog"],
        [[1, 0], [0, 1]],
        ["cat", "dog"],
    ]
    assert "-1 at position 1" in cli.refuses("one-hot a.npz --key n -o out.npz")
    assert "0.5" in cli.refuses("one-hot a.npz --key share -o out.npz")
    assert "names 2" in cli.refuses("one-hot a.npz --key kind --classes 3 -o out.npz")


def test_one_hot_of_a_categorical_equals_pandas(cli):
    anndata, pandas = pytest.importorskip("anndata"), pytest.importorskip("pandas")
    cli(f"one-hot {CELLS} --key obs/cell_type --as obsm/y -o out.h5ad")
    cells = anndata.read_h5ad("out.h5ad")
    expected = pandas.get_dummies(cells.obs["cell_type"])
    np.testing.assert_array_equal(cells.obsm["y"], expected)
    assert list(cells.uns["y_classes"]) == list(expected.columns)


@pytest.mark.parametrize("options", ["", "--memory 16K"])
@pytest.mark.parametrize("name", ["a.npy", "a.h5", "a.npz"])
def test_windows_equal_numpys(cli, name, options):
    series = np.arange(1000).reshape(500, 2)
    np.save("in.npy", series)
    cli(f"convert in.npy -o {name}" + ("" if name == "a.npy" else " --compress fast"))
    cli(f"batch {name} --size 8 --stride 3 -o out.npy {options}")
    np.testing.assert_array_equal(np.load("out.npy"), sliding_window_view(series, 8, 0)[::3].transpose(0, 2, 1))
    assert "--last" in cli.refuses(f"batch {name} --size 8 --stride 5 -o out.npy")


def test_stack_names_the_input_of_another_shape(cli):
    np.save("a.npy", np.ones(3))
    np.save("b.npy", np.ones(4))
    assert "b.npy is 4" in cli.refuses("concat a.npy b.npy --stack -o out.npy")
    assert tp.concat([np.ones(2), np.zeros(2)], stack=True).tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize(
    ("pairs", "keys"),
    [
        ("a.*=b.*", ["b.w", "b.v", "g_old/x", "c*"]),
        ("*_old=*", ["a.w", "a.v", "g/x", "c*"]),
        ("*.*=*/*", ["a/w", "a/v", "g_old/x", "c*"]),
        ("c*=d", ["a.w", "a.v", "g_old/x", "d"]),
    ],
)
def test_rename_by_pattern(cli, pairs, keys):
    save("a.npz", **{key: [number] for number, key in enumerate(["a.w", "a.v", "g_old/x", "c*"])})
    cli(f"rename a.npz '{pairs}' -o out.npz")
    assert {key: each.dense[0] for key, each in load_all("out.npz").items()} == dict(zip(keys, range(4), strict=True))


def test_rename_refuses_patterns_that_lose_or_miss(cli):
    save("a.npz", a1=[1], a2=[2])
    for pairs, words in {"z*=y*": "no array matches", "a*=b": "two arrays", "a*=*_*": "number of *"}.items():
        assert words in cli.refuses(f"rename a.npz '{pairs}' -o out.npz")


def test_cast_only_looks_at_every_array(cli):
    save("a.npz", w=[0.5], v=[1.5], steps=[7], name=["a"])
    cli("cast a.npz --only floating --dtype float16 -o out.npz")
    assert [each.dtype.str[1:] for each in np.load("out.npz").values()] == ["f2", "f2", "i8", "U1"]


def test_sizes_may_be_kept_or_inferred(cli):
    cli("from-parts --layout coo --indices 0,4 --indices 1,0 --indices 2,2 --shape -1,7,-1 -o a.npz")
    cli("reshape a.npz --shape keep,-1 -o b.npz")
    assert (load("a.npz").dense.shape, load("b.npz").dense.shape) == ((5, 7, 3), (5, 21))
