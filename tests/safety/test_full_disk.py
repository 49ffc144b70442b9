"""Wherever an HDF5 file stops fitting, the run ends with one message and leaves nothing."""

import os
import sys

import h5py
import numpy as np
import pytest
from hdf5_files import counts, rich_anndata, write_anndata, write_loom, write_tenx
from scipy import sparse

from tensorprep.io.hdf5 import output_file

SWEEP = """
import os, resource, sys
from tensorprep.cli.process import run_command

command = sys.argv[1:]
run_command(command)
size = os.path.getsize(command[-1])
os.remove(command[-1])
for limit in (50, *(size * sevenths // 7 for sevenths in range(1, 7)), size - 1):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, size))
    assert run_command(command) == 2
"""
TEXT = [f"{number:0200}" for number in range(20_000)]


def write_text(path):
    with h5py.File(path, "w") as file:
        file["long"], file["short"] = TEXT, TEXT[:15_000]


INPUTS = {
    "a.h5ad": lambda path: write_anndata(rich_anndata(), path),
    "a.loom": lambda path: write_loom(path, counts(20, 30)),
    "tenx.h5": lambda path: write_tenx(path, counts(20, 30), range(20)),
    "a.npz": lambda path: sparse.save_npz(path, sparse.csr_matrix(counts(60, 50))),
    "text.npy": lambda path: np.save(path, TEXT),
    "text.h5": write_text,
}


def test_cached_text_is_evicted_each_time(folder):
    file = output_file.create_file("a.h5", 0, track_order=False, newer_layout=False)
    for name in "abc":
        file[name] = TEXT
        output_file.trim_cache(file)
        assert file.id.get_mdc_size()[2] < 1 << 20
    output_file.finish_file(file)


@pytest.mark.parametrize(
    "command",
    [
        "shuffle a.h5ad --seed 1 --compress fast -o out.h5ad",
        "convert a.loom -o out.loom",
        "convert tenx.h5 -o out.h5",
        "convert a.npz -o out.mat",
        "convert a.npz -o out.bsp.h5",
        "convert text.npy -o out.h5",
        "convert text.h5 -o out.h5",
    ],
)
def test_a_limit_at_any_size(folder, command):
    name = command.split()[1]
    INPUTS[name](name)
    code, messages = folder.run(command, program=[sys.executable, "-c", SWEEP])
    errors = [line for line in messages.splitlines() if line.startswith(("error", "Exception", "Traceback"))]
    assert (code, errors) == (0, [f"error: cannot write {command.split()[-1]}: File too large."] * 8)
    assert os.listdir() == [name]
