"""Results that cannot fit are refused before the work starts."""

import os
from pathlib import Path

import numpy as np
import pytest


def save_coo(shape):
    np.savez("in.npz", format=b"coo", shape=shape, data=[1.0, 2.0, 3.0], row=[0, 1, 2], col=[0, 1, 2])


@pytest.mark.parametrize("output", ["out.npz", "out.npy", "out.h5", "out.npz --compress fast", "-"])
def test_a_result_larger_than_the_disk_is_refused(cli, output):
    save_coo((10**14, 1000))
    assert "free" in cli.refuses(f"to-dense in.npz -o {output}")
    assert os.listdir() == ["in.npz"]


@pytest.mark.parametrize("output", ["a.csv.gz", "a.mtx.bz2", "a.parquet", "a.zarr", "a.h5 --compress fast"])
def test_a_compressed_output_needs_only_its_own_room(cli, monkeypatch, output):
    np.save("in.npy", np.zeros((5000, 2)))
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result((1000, 1000, 99, 20, 20, 0, 0, 0, 0, 255)))
    assert "free" in cli.refuses("convert in.npy -o a.npy")
    cli(f"convert in.npy -o {output}")


def test_a_row_that_is_needed_whole_is_refused_beyond_the_memory_budget(cli):
    save_coo((3, 10**8))
    assert "--memory" in cli.refuses("to-row-sparse in.npz -o out.npz --memory 64M")


def test_a_huge_indptr_is_refused_with_a_way_out(cli):
    save_coo((5_000_000_000, 365))
    message = cli.refuses("to-csr in.npz -o out.npz --memory 4G")
    assert "37.3 GiB" in message
    assert "CSC" in message.upper()
    cli("to-csc in.npz -o out.npz")
    assert np.load("out.npz")["indices"].dtype == np.int64


@pytest.mark.parametrize("command", ["convert in.npy", "cast in.npy --dtype int8"])
def test_countless_empty_rows_cost_nothing(folder, command):
    np.save("in.npy", np.empty((10**15, 0)))
    assert folder.start(f"{command} -o out.npy").wait(20) == 0
    assert np.load("out.npy").shape == (10**15, 0)


def test_an_endless_device_is_not_read(cli):
    assert "device" in cli.refuses("info /dev/zero")


def test_a_key_too_long_for_a_zip_is_refused(cli):
    np.save("in.npy", [1])
    assert "too long" in cli.refuses(f"convert in.npy -o out.npz:{'k' * 70_000}")
    assert not Path("out.npz").exists()
