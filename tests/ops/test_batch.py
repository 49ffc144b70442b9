"""What `batch` writes and reports."""

import json

import numpy as np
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
