"""Parts and matches that come and go between runs."""

import os
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def data(cli):
    os.makedirs("raw/deep")
    for path in ("in.npy", "raw/a.npy", "raw/deep/b.npy"):
        np.save(path, np.arange(24))


def test_a_part_that_is_no_longer_made_is_not_read(cli):
    Path("p.yaml").write_text("""
vars: {n: 4}
jobs:
  cut: {input: in.npy, steps: [{shard: "${n}"}], output: "s{i}.npy"}
  use: {input: s3.npy, output: last.npz}""")
    cli("run p.yaml")
    assert "left from an earlier run" in cli.refuses("run p.yaml --set n=2")


def test_patterns_that_meet_are_an_error(cli):
    Path("p.yaml").write_text("""
jobs:
  many: {input: in.npy, steps: [{shard: 12}], output: "s{i}.npy"}
  few: {input: in.npy, steps: [{shard: 2}], output: "s1{i}.npy"}""")
    assert "its own name" in cli.refuses("run p.yaml")


def test_a_glob_does_not_feed_on_its_numbered_outputs(cli):
    Path("p.yaml").write_text("foreach: raw/*.npy\ninput: ${path}\noutput: raw/${i}.npy")
    for _ in range(3):
        cli("run p.yaml")
    assert sorted(os.listdir("raw")) == ["0.npy", "a.npy", "deep"]


def test_a_depfile_lists_every_searched_folder_and_replaces_no_arrays(cli):
    Path("p.yaml").write_text("foreach: raw/**/*.npy\ninput: ${path}\noutput: out/${stem}.npz")
    cli("run p.yaml --depfile p.d")
    assert "raw/deep" in Path("p.d").read_text().split()
    assert "file of arrays" in cli.refuses("run p.yaml --report raw/a.npy")


def test_a_part_that_is_no_longer_made_is_not_read_under_another_spelling(cli):
    Path("p.yaml").write_text("""
vars: {n: 4}
jobs:
  cut: {input: in.npy, steps: [{shard: "${n}"}], output: "s{i}.npy"}
  use: {input: raw/../s3.npy, output: last.npz}""")
    cli("run p.yaml")
    assert "left from an earlier run" in cli.refuses("run p.yaml --set n=2 --clean")
    assert Path("s3.npy").exists() and not Path("s2.npy").exists()


@pytest.mark.parametrize("options", ["", "--jobs 2"])
def test_clean_spares_what_any_job_reads_or_writes(cli, options):
    os.mkdir("data")
    for name in ("val", "test", "s7"):
        np.save(f"data/{name}.npy", [0])
    os.symlink("data/val.npy", "link.npy")
    Path("p.yaml").write_text("""
jobs:
  other: {input: in.npy, output: data/train.npy}
  parts: {input: in.npy, steps: [{split: {fractions: [.5, .5], parts: [a, b]}}], output: "data/{split}.npy"}
  few: {input: in.npy, steps: [{shard: 2}], output: "data/s{i}.npy"}
  more: {input: in.npy, steps: [{shard: 2}], output: "data/s1{i}.npy"}
  late: {foreach: "data/s1?.npy", input: "${path}", steps: [{take: link.npy}], output: "out/${stem}.npy"}""")
    kept = ["a.npy", "b.npy", "s0.npy", "s1.npy", "s10.npy", "s11.npy", "train.npy", "val.npy"]
    for _ in range(2):
        cli(f"run p.yaml --clean {options}")
        assert sorted(os.listdir("data")) == kept
    cli("run p.yaml --clean --check")
    np.save("data/s7.npy", [0])
    cli("run p.yaml --clean --check", code=1)
