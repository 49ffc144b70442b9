"""Any shape in any chunks gives the same values and bytes, whatever the budget."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io

from tensorprep.io.hdf5 import dataset_reader
from tensorprep.io.hdf5.chunks import ChunkDecoder
from tensorprep.io.tree import chunked

VALUES = np.random.default_rng(0).integers(0, 9, (5, 31, 40), np.int16)
TINY = "--memory 64K"


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(dataset_reader, "TASK_BYTES", 512)
    monkeypatch.setattr(chunked, "TASK_BYTES", 512)


@pytest.mark.parametrize("compression", [None, "gzip", "lzf"])
@pytest.mark.parametrize("chunks", [(1, 1, 7), (1, 4, 40), (1, 31, 3), (2, 3, 4), (5, 31, 1), (5, 31, 40)])
def test_chunks_of_any_shape(cli, chunks, compression):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=VALUES, chunks=chunks, compression=compression)
    for command, expected in {
        "convert a.h5": VALUES,
        "slice a.h5 1::2": VALUES[1::2],
        "take a.h5 --index 4,0,4": VALUES[[4, 0, 4]],
        "transpose a.h5": VALUES.T,
    }.items():
        cli(f"{command} -o b.npy {TINY}")
        np.testing.assert_array_equal(np.load("b.npy"), expected, command, strict=True)


def test_chunks_that_are_columns_are_decoded_once(cli, monkeypatch):
    values, offsets, decode = VALUES.reshape(-1, 10), [], ChunkDecoder._decode
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(len(values), 1), compression="gzip")
    monkeypatch.setattr(ChunkDecoder, "_decode", lambda self, *args: offsets.append(args[0]) or decode(self, *args))
    cli(f"shard a.h5 --count 4 -o {{i}}.npy {TINY}")
    np.testing.assert_array_equal(np.concatenate([np.load(f"{part}.npy") for part in range(4)]), values)
    assert len(offsets) == 10 + 1  # one is also compared with HDF5's reading


def test_a_chunk_beyond_the_budget_is_refused_by_its_size(cli):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (60_000, 1000), "f4", chunks=(60_000, 1000), compression="gzip")
    message = cli.refuses("slice a.h5 0:2 -o b.npy --memory 64M")
    assert "chunk of 60000 x 1000 values (228.9 MiB)" in message
    assert "--memory" in message


@pytest.mark.parametrize(
    "output", ["b.h5", "b.h5 --compress fast", "b.npz", "b.npz --compress fast", "b.npy", "b.mtx", "b.tns"]
)
def test_the_bytes_of_long_rows_do_not_depend_on_the_budget(cli, output):
    values = np.random.default_rng(0).poisson(0.02, (2, 70_001))
    np.save("a.npy", values)
    name, contents = output.split()[0], set()
    for option in ("--threads 1", "--threads 3 --memory 2M"):
        cli(f"convert a.npy -o {output} {option}")
        contents.add(Path(name).read_bytes())
    assert len(contents) == 1
    if name == "b.h5":
        with h5py.File(name) as file:
            np.testing.assert_array_equal(file["x"], values)
    elif name == "b.mtx":
        np.testing.assert_array_equal(scipy.io.mmread(name), values)


@pytest.mark.parametrize("command", ["convert a.h5", "slice a.h5 0:"])
def test_the_bytes_of_text_do_not_depend_on_the_budget(cli, command):
    texts = np.array(["é" * (number * 7919 % 3000) for number in range(1200)], object).reshape(3, 400)
    with h5py.File("a.h5", "w") as file:
        file["x"] = texts.astype(h5py.string_dtype())
    contents = set()
    for option in ("", "--memory 1M"):
        cli(f"{command} -o b.h5 {option}")
        contents.add(Path("b.h5").read_bytes())
    assert len(contents) == 1
    with h5py.File("b.h5") as file:
        np.testing.assert_array_equal(file["x"].asstr()[...], texts)


def test_text_that_padding_would_inflate_is_refused(cli):
    with h5py.File("a.h5", "w") as file:
        file["x"] = ["x" * 200_000] + ["ab"] * 2000
    message = cli.refuses("convert a.h5 -o b.npz")
    assert "200,000 characters" in message
    assert ".h5" in message
