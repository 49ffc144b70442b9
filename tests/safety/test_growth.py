"""Work and memory for very many columns, chunks and parts, and for long strings."""

import gc

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from peak_memory import ALLOWANCE_MIB, peak_mib

import tensorprep as tp
from tensorprep.io import writing
from tensorprep.io.hdf5.chunks import ChunkDecoder
from tensorprep.io.table import cell_store, records, splitting
from tensorprep.io.zarr.watched_store import WatchedStore
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import ResourceError


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)

    def counted(*arguments, **options):
        calls.append(arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)
    return calls


def convert(source, target, **options):
    tp.run({"input": str(source), "steps": ["convert"], "output": str(target)}, **options)


@pytest.mark.parametrize("small_piece", [0, 200, 1 << 15])
@pytest.mark.parametrize("memory", ["64K", "1G"])
def test_columns_that_change_type_between_chunks(tmp_path, monkeypatch, small_piece, memory):
    monkeypatch.setattr(cell_store, "_SMALL_PIECE_BYTES", small_piece)
    monkeypatch.setattr(records, "_CHUNK_BYTES", 2000)
    monkeypatch.setattr(records, "_MIN_CHUNK_LINES", 40)
    rows = [[str(i), str(i), str(i), str(i), f"w{i}"] for i in range(1000)]
    rows[400][0], rows[500][1], rows[600][2], rows[700][3], rows[5][3] = str(2**40), "0.1", "", "word", ""
    (tmp_path / "t.csv").write_text("a,b,c,d,e\n" + "".join(",".join(row) + "\n" for row in rows))
    convert(tmp_path / "t.csv", tmp_path / "o.csv", memory=memory)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "o.csv"), pd.read_csv(tmp_path / "t.csv"))


def test_a_wide_table_is_spooled_by_the_chunk(tmp_path, monkeypatch):
    values = np.random.default_rng(0).integers(0, 1000, (300, 600))
    pd.DataFrame(values).add_prefix("c").to_csv(tmp_path / "t.csv", index=False)
    stored = count_calls(monkeypatch, cell_store.Spool, "store")
    convert(tmp_path / "t.csv", tmp_path / "o.npy", memory="4M")
    assert np.array_equal(np.load(tmp_path / "o.npy"), values)
    assert len(stored) < 50


def test_many_columns_of_several_types_are_written_as_they_are(tmp_path):
    rng = np.random.default_rng(0)
    columns = {f"i{n}": rng.integers(0, 9, 5) for n in range(300)} | {"name": list("abcde")}
    frame = pd.DataFrame(columns | {f"f{n}": [0.5, n, np.nan, 2, 3] for n in range(300)})
    frame.to_csv(tmp_path / "t.csv", index=False)
    convert(tmp_path / "t.csv", tmp_path / "o.csv")
    assert (tmp_path / "o.csv").read_text() == (tmp_path / "t.csv").read_text()


def test_a_line_beyond_the_budget_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((1, 1_000_000), "f4"))
    with pytest.raises(ResourceError, match="1,000,000 cells"):
        convert(tmp_path / "a.npy", tmp_path / "o.csv", memory="16M")


def test_few_values_take_few_tiny_zarr_chunks(tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "a.zarr", shape=(10**6,), chunks=(10,), dtype="f4")[:5] = 7
    reads = [count_calls(monkeypatch, WatchedStore, name) for name in ("get", "get_sync")]
    tp.run({"input": str(tmp_path / "a.zarr"), "steps": [{"slice": "0:5"}], "output": str(tmp_path / "o.npy")})
    assert np.load(tmp_path / "o.npy").tolist() == [7] * 5
    assert 0 < sum(map(len, reads)) < 1000


@pytest.mark.parametrize("chunks", [(1, 2), (3, 2)])
def test_tiny_hdf5_chunks_are_not_listed(tmp_path, monkeypatch, chunks):
    values = np.arange(7 * 6001).reshape(7, -1)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", data=values, chunks=chunks)
    listings = count_calls(monkeypatch, ChunkDecoder, "__init__")
    convert(tmp_path / "a.h5", tmp_path / "o.npy")
    assert np.array_equal(np.load(tmp_path / "o.npy"), values)
    assert not listings


def test_many_parts_are_not_held_together(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.arange(1100))
    counts, write = [], writing._write

    def count_bundles(bundle, address, *arguments, **options):
        if address.path.endswith(("/0.npy", "/1099.npy")):
            counts.append(sum(type(each) is Bundle for each in gc.get_objects()))
        write(bundle, address, *arguments, **options)

    monkeypatch.setattr(writing, "_write", count_bundles)
    gc.collect()
    before = sum(type(each) is Bundle for each in gc.get_objects())
    tp.run({"input": str(tmp_path / "a.npy"), "steps": [{"shard": 1100}], "output": f"{tmp_path}/o/{{i}}.npy"})
    assert [np.load(tmp_path / f"o/{i}.npy").item() for i in range(1100)] == list(range(1100))
    assert max(counts) - before < 100


def test_long_strings_through_zarr_keep_to_the_budget(tmp_path):
    strings = np.array(["a"] * 100 + [letter * 20_000 for letter in "bcde"] * 1500, object)
    zarr.create_array(tmp_path / "a.zarr", shape=strings.shape, chunks=(100,), dtype=str)[:] = strings
    assert peak_mib("convert a.zarr -o o.zarr --compress small --memory 16M", tmp_path) < 16 + ALLOWANCE_MIB
    assert tp.load(tmp_path / "o.zarr")[98:102].tolist() == strings[98:102].tolist()


@pytest.mark.parametrize(
    "cells", [["", "a", "12"], ["", '""', "a", '"b,c"', '"d\n\ne"', '"f""g"'], ['5"', '"x,y"', "z"]]
)
def test_many_columns_are_split_as_few_are(monkeypatch, cells):
    rng = np.random.default_rng(0)
    for _ in range(100):
        lines = ("\n" * rng.integers(2) + ",".join(rng.choice(cells, 3)) + "\n" for _ in range(rng.integers(4)))
        data, results = "".join(lines).encode() + b"\n" * rng.integers(2), []
        for many in (0, 1000):
            monkeypatch.setattr(splitting, "_MANY_COLUMNS", many)
            columns = splitting.split_records(data, ",", 3, [2, 0], has_quotes=b'"' in data)
            results.append([column.to_pylist() for column in columns])
        assert results[0] == results[1], data


def test_many_columns_are_read_as_one(monkeypatch):
    reads = count_calls(monkeypatch, splitting, "_read")
    splitting.split_records(b"a," * 1999 + b"a\n", ",", 2000, range(2000), has_quotes=False)
    assert [positions for *_, positions in reads] == [[0], [0]]
