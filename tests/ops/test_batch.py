"""What `batch` writes and reports."""

import json
from pathlib import Path

import numpy as np
import pytest
from npz_files import load, members, save
from numpy.testing import assert_array_equal


def test_batches_keep_and_report_each_dtype(cli):
    save("in.npz", x=members(np.eye(3, dtype=np.float32), "csr"), y=np.array([16_777_217, 1, 2]))
    first, second = json.loads(cli("batch in.npz --size 2 --last pad -o 'b{i}.npz' --json").out)["batches"]
    assert [array["dtype"] for array in first["arrays"]] == ["float32", "int64"]
    assert [(batch["filler"], batch["carried"]) for batch in (first, second)] == [(0, 0), (1, 0)]
    assert_array_equal(load("b1.npz", "y").dense, np.array([2, 16_777_217]), strict=True)
    rolled = json.loads(cli("batch in.npz --size 2 --last roll-over --epochs 2 -o 'r{epoch}{i}.npz' --json").out)
    assert [(batch["epoch"], batch["carried"]) for batch in rolled["batches"]] == [(0, 0), (1, 1), (1, 0)]


def test_batches_stack_when_the_output_does_not_number_them(cli):
    save("in.npz", x=members(np.eye(3), "csr"), y=np.arange(3))
    assert "--last pad" in cli.refuses("batch in.npz --size 2 -o out.npz")
    cli("batch in.npz --size 2 --last pad -o out.npz")
    assert load("out.npz", "y").dense.tolist() == [[0, 1], [2, 0]]
    assert_array_equal(load("out.npz", "x").dense, np.eye(3)[[[0, 1], [2, 0]]])


GROUPS = np.array([10, 9, 10, 10, 2, 9, 10, 9, 10, 10, 10, 9])


@pytest.mark.parametrize(
    "options", ["--last keep --stride 2", "--last pad", "--last discard --stride 4", "--last roll-over --epochs 3"]
)
def test_each_group_is_cut_as_if_it_were_alone(cli, options):
    def cut(name, rows, per=""):
        np.savez("in.npz", row=rows, g=GROUPS[rows])
        report = cli(f"batch in.npz --size 3 {options} {per} --json -o '{name}/{{epoch}}-{{i}}.npz'").out
        return [
            (b["epoch"], b["filler"], b["carried"], np.load(f"{name}/{b['epoch']}-{b['i']}.npz")["row"].tolist())
            for b in json.loads(report)["batches"]
        ]

    alone = [batch for group in (2, 9, 10) for batch in cut(group, np.flatnonzero(group == GROUPS))]
    assert cut("all", np.arange(12), "--per g") == sorted(alone, key=lambda batch: batch[0])


def test_a_short_group_is_named(cli):
    np.savez("in.npz", g=GROUPS)
    assert "group '2'" in cli.refuses("batch in.npz --size 3 --stride 1 --per g -o out.npz")


@pytest.mark.parametrize(
    ("steps", "is_leak"),
    [
        ("{split: {fractions: [0.5, 0.5], groups: g}}", False),
        ("{shuffle: {seed: 0}}, {split: {fractions: [0.5, 0.5], groups: g}}", False),
        ("{split: {fractions: [0.5, 0.5]}}", True),
        ("{split: {fractions: [0.5, 0.5], groups: other}}", True),
        ("{compute: 'g = other'}, {split: {fractions: [0.5, 0.5], groups: g}}", True),
    ],
)
def test_overlapping_windows_may_be_split_only_by_their_groups(cli, steps, is_leak):
    np.savez("in.npz", row=np.arange(12), g=GROUPS, other=np.zeros(12, int))
    windows = "{batch: {size: 3, stride: 1, per: g, last: discard}}"
    Path("p.yaml").write_text(f"input: in.npz\nsteps: [{windows}, {steps}]\noutput: '{{split}}.npz'\n")
    if is_leak:
        assert "overlapping" in cli.refuses("run p.yaml")
    else:
        cli("run p.yaml")
        assert [np.unique(np.load(f"{name}.npz")["g"]).tolist() for name in ("train", "test")] == [[9], [10]]
