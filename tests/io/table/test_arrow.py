"""Arrow files and streams, and Hugging Face's folders. pyarrow and Polars are the oracles."""

import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from peak_memory import ALLOWANCE_MIB, peak_mib
from pyarrow import feather

from tensorprep.cli.process import run_command
from tensorprep.io.table import ipc_reader

TIGHT = "--memory 128K --threads 1"
POINT = pa.struct({"x": pa.int8(), "tags": pa.list_(pa.string())})
TYPES = pa.table(
    {
        "int": pa.array([1, None, -3, 4], pa.int16()),
        "float": [0.5, None, -0.0, 1e300],
        "flag": [True, False, None, True],
        "text": ["é", None, "", "long " * 5],
        "view": pa.array(["a", None, "", "long " * 5], pa.string_view()),
        "kind": pa.DictionaryArray.from_arrays(
            pa.array([2, None, 0, 2], pa.int8()), ["c", "unused", "a"], ordered=True
        ),
        "grade": pa.DictionaryArray.from_arrays([2, None, 0, 2], [30, 20, 10]),
        "day": [date(2024, 1, 31), None, date(1900, 1, 1), date(2000, 2, 29)],
        "time": pa.array([datetime(2024, 1, 1, 12), None] * 2, pa.timestamp("s", "Europe/Oslo")),
        "price": [Decimal("1.10"), None, Decimal("-0.01"), Decimal(0)],
        "bytes": [b"\xff", None, b"", b"a"],
        "ids": [[1, 2], None, [], [None, 3]],
        "pairs": pa.array([[1, 2], [3, 4], [5, 6], [7, 8]], pa.list_(pa.float32(), 2)),
        "nested": [[[1], []], None, [None], []],
        "point": pa.array([{"x": 1, "tags": ["a"]}, None, {"x": None, "tags": []}, {"x": 2, "tags": None}], POINT),
        "points": pa.array([[{"x": 1, "tags": ["a"]}], [], None, [None, {"x": 2, "tags": []}]], pa.list_(POINT)),
        "map": pa.array([[("a", 1)], None, [], [("b", None)]], pa.map_(pa.string(), pa.int8())),
        "nothing": pa.nulls(4),
    }
)


def save(table, path, rows=None, **options):
    opened = pa.ipc.new_stream if str(path).endswith(".arrow") else pa.ipc.new_file
    with opened(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)


def load(path):
    table = pa.ipc.open_stream(path).read_all() if path.endswith(".arrow") else feather.read_table(path)
    table.validate(full=True)
    return table


def save_dataset(folder, *shards):
    """As `Dataset.save_to_disk` does."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    names = [f"data-{len(shards) - number}.arrow" for number in range(len(shards))]
    for name, shard in zip(names, shards, strict=True):
        save(shard, Path(folder, name))
    Path(folder, "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in names]}))
    Path(folder, "dataset_info.json").write_text("{}")


@pytest.mark.parametrize(
    ("source", "target", "codec"),
    [("t.arrow", "o.feather", None), ("t.ipc", "o.arrow", None), ("t.ipc", "o.ipc", "zstd")],
)
def test_every_type_follows_its_rows(cli, source, target, codec):
    save(TYPES, source, 3, compression=codec)
    cli(f"take {source} --index 3,1,2,0,3 -o {target}")
    found = load(target)
    assert found.schema == TYPES.schema
    assert found.to_pylist() == [TYPES.to_pylist()[row] for row in (3, 1, 2, 0, 3)]
    for name in ("kind", "grade"):
        assert found[name].chunk(0).dictionary == TYPES[name].chunk(0).dictionary


def test_the_arrays_are_those_of_parquet(cli):
    table = TYPES.drop_columns(["bytes", "nested", "points", "map", "time", "grade"])
    save(table, "t.arrow", 1)
    pq.write_table(table, "t.parquet")
    cli("diff t.arrow t.parquet")
    cli("convert t.arrow -o o.parquet")
    assert pq.read_table("o.parquet").to_pylist() == table.to_pylist()


@pytest.mark.parametrize("settings", ["", TIGHT])
def test_any_rows_of_any_batches(cli, monkeypatch, settings):
    monkeypatch.setattr(ipc_reader, "_GROUP_BYTES", 4000)
    monkeypatch.setattr("tensorprep.io.table.arrow_row_groups._GAP_ITEMS", 200)
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 4, 900) * np.where(rng.random(900) < 0.01, 40, 1)
    lists = pa.array([None if n == 2 else list(range(n)) for n in lengths])
    text = pa.array(["x" * n for n in lengths], mask=rng.random(900) < 0.2)
    table = pa.table({"n": np.arange(900), "l": lists, "s": pa.StructArray.from_arrays([text, lists], ["a", "b"])})
    with pa.ipc.new_stream("t.arrow", table.schema) as writer:
        for start, stop in [(0, 0), (0, 1), (1, 7), (7, 7), (7, 700), (700, 890), (890, 900)]:
            writer.write_batch(table.to_batches()[0][start:stop])
    for rows in (rng.integers(0, 900, 25), np.arange(5, 895)):
        np.save("rows.npy", rows)
        cli(f"take t.arrow --index rows.npy -o o.arrow {settings}")
        assert load("o.arrow").to_pylist() == table.take(rows).to_pylist()


def test_only_the_wanted_rows_are_copied(cli, monkeypatch):
    save(pa.table({"n": np.arange(400_000)}), "t.feather")
    copied, copy = [], ipc_reader._copy_and_validate
    monkeypatch.setattr(ipc_reader, "_copy_and_validate", lambda cells: copied.append(len(cells[0])) or copy(cells))
    cli("take t.feather --index 399999,5,6,200000 -o o.npy")
    assert np.load("o.npy").tolist() == [399999, 5, 6, 200000]
    assert sum(copied) == 4


@pytest.mark.parametrize("deltas", [False, True])
def test_a_stream_may_change_its_dictionary(cli, deltas):
    batches = [(["b"], [0, 0]), (["b", "a"], [1, 0]), (["c", None], [1, 0]), (["c", None, "d"], [2])]
    table = pa.table({"k": pa.chunked_array(pa.DictionaryArray.from_arrays(i, d) for d, i in batches)})
    save(table, "t.arrow", emit_dictionary_deltas=deltas)
    cli("convert t.arrow -o o.feather")
    assert pl.read_ipc("o.feather")["k"].to_list() == ["b", "b", "a", "b", None, "c", "d"]


def test_text_of_too_many_categories_is_written_plain(cli, monkeypatch):
    monkeypatch.setattr("tensorprep.io.table.arrow_cells._MAX_CATEGORIES", 10)
    table = pa.table({"k": pa.array(map(str, range(500))).dictionary_encode()})
    save(table, "t.arrow")
    cli("convert t.arrow -o o.feather")
    assert pl.read_ipc("o.feather").to_dicts() == table.to_pylist()


def test_polars_and_pandas_both_ways(cli):
    frame = pl.DataFrame({"s": ["a" * 20, None], "c": ["y", "x"], "l": [[1], []], "p": [{"a": 1.5, "b": "q"}, None]})
    frame = frame.with_columns(pl.col("c").cast(pl.Categorical), e=pl.col("c").cast(pl.Enum(["x", "y", "z"])))
    frame.write_ipc("polars.arrow", compression="lz4")
    frame.write_ipc_stream("polars.stream")
    cli("take polars.arrow --index 1,0 -o o.ipc")
    cli("take polars.stream --index 1,0 -o o.arrow")
    assert pl.read_ipc("o.ipc").equals(frame.reverse()) and pl.read_ipc_stream("o.arrow").equals(frame.reverse())
    assert pl.read_ipc("o.ipc").schema == frame.schema
    table = pd.DataFrame({"n": pd.array([1, None], "Int8"), "c": pd.Categorical([5, 3], [9, 5, 3])}, ["a", "b"])
    feather.write_feather(table, "t.feather")
    cli("take t.feather --index 1,0 -o o.feather")
    pd.testing.assert_frame_equal(feather.read_feather("o.feather"), table[::-1])


def test_types_that_only_arrow_has_must_be_dropped(cli):
    union = pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])])
    runs = pa.RunEndEncodedArray.from_arrays([2], [7])
    save(pa.table({"u": union, "r": runs, "e": pa.array([{}, {}], pa.struct([])), "n": [1, 2]}), "t.arrow")
    save(pa.table({"s": pa.StructArray.from_arrays([[1], [2]], ["a", "a"])}), "twice.arrow")
    assert "several fields" in cli.refuses("convert twice.arrow -o o.npz")
    assert "'u'" in cli.refuses("convert t.arrow -o o.parquet")
    cli("keep t.arrow n -o o.npy")
    assert np.load("o.npy").tolist() == [1, 2]


def test_globs_joins_and_no_rows(cli):
    save(pa.table({"k": [1, 2], "v": [10, 20]}), "t2.arrow")
    save(pa.table({"v": [0.5], "k": [3]}), "t10.feather")
    save(pa.table({"k": [1], "v": [1]}).slice(0, 0), "t3.arrow")
    cli("from-table 't*' -o all.arrow")
    Path("left.csv").write_text("k,w\n3,a\n1,b\n")
    cli("join left.csv all.arrow --on k -o o.feather")
    assert load("o.feather").to_pydict() == {"k": [3, 1], "w": ["a", "b"], "v": [0.5, 10]}
    cli("convert t3.arrow -o o.feather")
    assert load("o.feather").equals(load("t3.arrow"))


def test_a_file_that_does_not_stay_open_is_mapped_too(cli, monkeypatch):
    monkeypatch.setattr("tensorprep.io.storage.input_file._MAX_OPEN_INPUTS", 0)
    monkeypatch.setattr("tensorprep.io.storage.input_file.MIN_MAPPED_BYTES", 1)
    save(TYPES, "t.arrow", 3)
    cli("convert t.arrow -o o.arrow")
    assert load("o.arrow").to_pylist() == TYPES.to_pylist()


def test_a_file_that_gains_a_key_keeps_its_kind(cli):
    feather.write_feather(pa.table({"a": [1]}), "t.arrow")
    cli("convert t.arrow:a -o t.arrow:b")
    assert feather.read_table("t.arrow").to_pydict() == {"a": [1], "b": [1]}


def test_the_bytes_depend_on_neither_threads_nor_budget(cli):
    save(pa.concat_tables([TYPES.select(["int", "text", "kind", "ids", "day"])] * 100), "t.arrow")
    cli("convert t.arrow -o a.feather")
    cli(f"convert t.arrow -o b.feather {TIGHT}")
    assert Path("a.feather").read_bytes() == Path("b.feather").read_bytes()


@pytest.mark.parametrize("rows", [[[1, 2], None, list(range(5000)), [], [None, 4]], [list(range(5000))] * 2])
def test_a_long_list_comes_in_pieces(cli, monkeypatch, rows):
    monkeypatch.setattr("tensorprep.engine.runtime.budget._ALLOWANCE", 0)
    table = pa.table({"l": rows})
    save_dataset("d", pa.concat_tables([table] * 2), table)
    cli(f"slice d ':, 1:-1' -o o.npz {TIGHT}")
    cli("convert o.npz -o o.arrow")
    assert load("o.arrow")["l"].to_pylist() == [row and row[1:-1] for row in rows] * 3


def test_memory_with_one_long_list_in_one_batch(tmp_path):
    tokens = np.zeros(22_000_000, np.int64)
    save(pa.table({"l": pa.ListArray.from_arrays([0, 1, len(tokens)], tokens)}), tmp_path / "t.arrow")
    assert peak_mib("reduce t.arrow sum --axis 1 -o o.npz --memory 16M", tmp_path) < 16 + ALLOWANCE_MIB


def test_a_compressed_batch_must_fit(cli, monkeypatch):
    monkeypatch.setattr("tensorprep.engine.runtime.budget._ALLOWANCE", 0)
    save(pa.table({"n": np.zeros(100_000)}), "t.feather", compression="lz4")
    assert "smaller batches" in cli.refuses(f"convert t.feather -o o.npy {TIGHT}")


@pytest.mark.parametrize("name", ["t.arrow", "t.feather"])
@pytest.mark.parametrize("values", [[[1] * 3, [2] * 101, [3] * 7], ["a" * 3, "b" * 101, "c" * 7]])
@pytest.mark.parametrize("offsets", [[0, 3, 2, 111], [0, -5, 104, 111], [0, 3, 2**30, 111], [0, 3, 104, 2**30]])
def test_damaged_offsets_are_refused(cli, name, values, offsets):
    save(pa.table({"c": values}), name)
    content, good = Path(name).read_bytes(), np.int32([0, 3, 104, 111]).tobytes()
    Path(name).write_bytes(content.replace(good, np.int32(offsets).tobytes()))
    assert "damaged" in cli.refuses(f"convert {name} -o o.npz")


def test_a_stream_that_is_cut_between_batches_or_goes_on_is_refused(cli):
    save(pa.table({"n": [1, 2]}), "t.arrow", 1)
    content = Path("t.arrow").read_bytes()
    Path("t.arrow").write_bytes(content[: content.rindex(b"\xff" * 4, 0, -8)])
    assert "cut short" in cli.refuses("info t.arrow")
    Path("t.arrow").write_bytes(content * 2)
    assert f"byte {len(content)}" in cli.refuses("info t.arrow")


@pytest.mark.parametrize("name", ["t.arrow", "t.feather"])
def test_a_changed_byte_never_crashes(cli, name):
    save(TYPES.select(["view", "kind", "points"]), name)
    content, rng, codes = Path(name).read_bytes(), np.random.default_rng(0), set()
    for place in rng.integers(0, len(content), 25):
        Path(name).write_bytes(content[:place] + bytes([content[place] ^ 1 << rng.integers(8)]) + content[place + 1 :])
        codes.add(run_command(["convert", name, "-o", "o.arrow"]))
    assert codes == {0, 2}


def test_a_dataset_is_its_listed_shards_in_their_order(cli):
    features = {"label": {"names": ["neg", "pos"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    save_dataset("d", *(pa.table({"label": rows}, metadata=metadata) for rows in ([1, 1], [0])))
    save(pa.table({"indices": [0]}), "d/cache-1.arrow")
    cli("rename d label=y -o o.arrow")
    assert load("o.arrow").to_pydict() == {"y": [1, 1, 0]}
    assert json.loads(load("o.arrow").schema.metadata[b"huggingface"])["info"]["features"] == {"y": features["label"]}
    Path("d/data-1.arrow").unlink()
    assert "data-1.arrow" in cli.refuses("info d")


def test_lists_of_labels_for_other_classes_are_not_joined(cli):
    for name in "ab":
        features = {"tags": {"feature": {"names": [name], "_type": "ClassLabel"}, "_type": "List"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        save(pa.table({"tags": [[0], []]}, metadata=metadata), f"{name}.arrow")
    assert "different classes" in cli.refuses("from-table a.arrow b.arrow -o o.arrow")


def test_splits_are_read_one_at_a_time(cli):
    save_dataset("d/train", pa.table({"n": [1, 2]}))
    save_dataset("d/test", pa.table({"n": [3]}))
    Path("d/dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    for command in ("convert d", "from-table d", "shuffle d --seed 0", "keep d n"):
        assert "train, test" in cli.refuses(f"{command} -o o.npz")
    for address in ("d/test", "d:test", "d:test/n"):
        cli(f"convert {address} -o o.npy")
        assert_array_equal(np.load("o.npy"), [3])
    Path("d/dataset_dict.json").write_text('{"splits": ["train"]}')
    for command in ("convert d", "from-table d"):
        cli(f"{command} -o o.npy")
        assert_array_equal(np.load("o.npy"), [1, 2])


@pytest.mark.parametrize("name", ["../t.arrow", "/t.arrow", "..", "a\0", 7])
def test_a_listed_name_stays_within_its_folder(cli, name):
    save(TYPES, "t.arrow")
    save_dataset("d", TYPES)
    Path("d/state.json").write_text(json.dumps({"_data_files": [{"filename": name}]}))
    assert "state.json" in cli.refuses("info d")
    Path("d/dataset_dict.json").write_text(json.dumps({"splits": [name]}))
    assert "dataset_dict.json" in cli.refuses("info d")


def test_a_pipeline_reruns_when_a_shard_changes(cli):
    Path("p.yaml").write_text("input: d\nsteps:\n  - keep: [n]\noutput: o.npy\n")
    for values in ([1], [2, 3]):
        save_dataset("d", pa.table({"n": values}))
        cli("run p.yaml")
        assert np.load("o.npy").tolist() == values
