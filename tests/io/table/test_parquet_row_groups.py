"""Row groups: which are read, on how many threads, in how much memory, and how they are encoded."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from peak_memory import ALLOWANCE_MIB, peak_mib

from tensorprep.engine.runtime import threads
from tensorprep.io.table import parquet_footer, parquet_writer
from tensorprep.io.table.parquet_reader import ParquetPart

SETTINGS = ["--threads 1", "--threads 4", "--threads 4 --memory 1M"]


@pytest.fixture(autouse=True)
def start_threads_at_once(monkeypatch):
    monkeypatch.setattr(threads, "_SHORT_RUN_SECONDS", 0)


@pytest.fixture
def reads(monkeypatch):
    """The column, the row group and the rows in a batch, for each read."""
    found, read_batches = [], ParquetPart.read_batches

    def record(part, leaf, group, rows, unit):
        found.append((leaf.field.name, group, rows))
        return read_batches(part, leaf, group, rows, unit)

    monkeypatch.setattr(ParquetPart, "read_batches", record)
    return found


@pytest.mark.parametrize("settings", SETTINGS)
def test_row_groups_of_every_size_keep_their_order(cli, settings):
    rng, sizes = np.random.default_rng(0), [1, 3, 9000, 7000, 2, 400, 400, 400, 6000, 1]
    numbers = rng.integers(0, 100, sum(sizes))
    table = pa.table({"n": numbers, "s": numbers.astype(str), "l": [[n] * (n % 3) for n in numbers]})
    with pq.ParquetWriter("t.parquet", table.schema) as writer:
        for start, size in zip(np.cumsum([0, *sizes]), sizes, strict=False):
            writer.write_table(table.slice(start, size))
    cli(f"take t.parquet --where 'n % 7 == 0' -o some.parquet {settings}")
    assert pq.read_table("some.parquet").equals(table.filter(numbers % 7 == 0))


def test_footers_beyond_the_budget_are_parsed_again(cli, monkeypatch):
    monkeypatch.setattr(parquet_footer, "_PARSED_COLUMN_BYTES", 1 << 50)
    Path("parts").mkdir()
    parts = [pa.table({"n": [n, None, n], "t": pa.array([n] * 3, pa.timestamp("ns"))}) for n in range(20)]
    for number, part in enumerate(parts):
        pq.write_table(part, f"parts/{number}.parquet", row_group_size=2, use_deprecated_int96_timestamps=True)
    cli("convert parts -o all.parquet")
    assert pq.read_table("all.parquet").equals(pa.concat_tables(parts))


def test_a_reader_is_not_opened_for_each_column(cli, monkeypatch):
    pq.write_table(pa.table({f"c{n}": [n, n] for n in range(100)}), "t.parquet", row_group_size=1)
    opened, open_parquet = [], parquet_footer.open_parquet
    monkeypatch.setattr(parquet_footer, "open_parquet", lambda *a, **k: opened.append(1) or open_parquet(*a, **k))
    cli("convert t.parquet -o t.npz --threads 1")
    assert len(opened) == 1


NESTINGS = {
    "text": lambda text: text,
    "binary": lambda text: text.cast(pa.binary()),
    "view": lambda text: text.cast(pa.string_view()),
    "categorical": lambda text: text.dictionary_encode(),
    "json": lambda text: pa.ExtensionArray.from_storage(pa.json_(), text),
    "struct": lambda text: pa.StructArray.from_arrays([text], ["s"]),
    "list": lambda text: pa.ListArray.from_arrays([0, *range(len(text))], text),
    "map": lambda text: pa.MapArray.from_arrays(range(len(text) + 1), text, text),
}


@pytest.mark.parametrize("nesting", NESTINGS)
def test_the_longest_text_of_a_dictionary_limits_a_batch(cli, reads, nesting):
    text = pa.array(["a", "z"] * 100 + ["m" * 20_000] * 800)  # neither the first, the least nor the greatest
    table = pa.table({"c": NESTINGS[nesting](text), "plain": text})
    pq.write_table(table, "t.parquet")
    cli("convert t.parquet -o o.parquet --memory 16M")
    assert pq.read_table("o.parquet").to_pylist() == table.to_pylist()
    assert max(rows for *_, rows in reads) < 300


def test_repeated_long_text_keeps_to_the_budget(cli):
    pq.write_table(pa.table({"s": [str(n) * 10_000 for n in range(5)] * 4000}), "t.parquet")
    assert peak_mib("convert t.parquet -o o.parquet --memory 64M") < 64 + ALLOWANCE_MIB


def make_sorted_table():
    rng, number = np.random.default_rng(0), np.arange(100)
    gaps = (rng.random(100) < 0.2) | (number // 10 == 4)
    times = number.astype("M8[h]").astype("M8[ms]")
    columns = {
        "row": number,
        "i": pa.array(number.astype("i1") - 50, mask=gaps),
        "u32": (number + 2**31 - 55).astype("u4"),
        "u64": number.astype("u8") + np.uint64(2**63 - 55),
        "f": np.where(gaps, np.nan, number / 10).astype("f4"),
        "h": number.astype("f2"),
        "t": pa.array(times, mask=gaps),
        "nat": pa.array(np.where(gaps, -(2**63), times.view("i8"))).view(pa.timestamp("ms")),
        "d": number.astype("M8[D]"),
        "span": number.astype("m8[s]"),
        "cents": pa.array(number.astype("i1")).cast(pa.decimal128(9, 2)),
        "s": number.astype(str),
    }
    return pa.table(columns)


CONDITIONS = {
    "row < 20": 2,
    "row <= 20": 3,
    "35 < row": 7,
    "row == 35": 1,
    "row == 35.5 or row == 1": 2,
    "row >= 25 and row < 45": 3,
    "row < 10 or row >= 90": 2,
    "row < 10 or row % 50 == 0": 10,
    "row < 30 and row % 2 == 0 and f != 2": 3,
    "not row < 20": None,
    "row != 5": 10,
    "row > 1000 or row == 0": 1,
    "i >= 30": 3,
    "i < 1000": 10,
    "i < -45 or ismissing(i)": 10,
    f"u32 >= {2**31}": 5,
    f"u32 < {2**31 - 50}": 1,
    f"u64 == {2**63 + 1}": 1,
    f"u64 < {2**63}": 6,
    "u64 > -1": 10,
    "f <= 1.1": 3,
    "f == 7.7": None,
    "f != 7.7": 10,
    "h > 90": 10,
    "t < '1970-01-01T12:00:00.000001'": 3,
    "nat < '1970-01-02'": None,
    "d >= '1970-04-01'": 1,
    "span > '90s'": 1,
    "cents > 90": 10,
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_statistics_spare_row_groups_and_change_no_result(cli, reads, condition):
    options = {"row_group_size": 10, "store_decimal_as_integer": True}
    pq.write_table(make_sorted_table(), "bare.parquet", write_statistics=False, **options)
    pq.write_table(make_sorted_table(), "t.parquet", **options)
    cli(f'take bare.parquet --where "{condition}" -o all.parquet')
    reads.clear()
    cli(f'take t.parquet --where "{condition}" -o pruned.parquet')
    assert_array_equal(*(pq.read_table(name)["row"].to_numpy() for name in ("pruned.parquet", "all.parquet")))
    assert CONDITIONS[condition] in (None, len({group for _, group, _ in reads}))


def test_statistics_are_not_used_for_filled_values(cli):
    pq.write_table(pa.table({"n": [1, None, 5, 6]}), "t.parquet", row_group_size=2)
    steps = "- from-table: {path: t.parquet, missing: '9'}\n- take: {where: n > 5}"
    Path("p.yaml").write_text(f"steps:\n{steps}\noutput: o.npz")
    cli("run p.yaml")
    assert np.load("o.npz")["n"].tolist() == [9, 6]


def test_only_columns_that_repeat_get_a_dictionary(cli):
    rng = np.random.default_rng(0)
    special = np.uint64([0, 2**63, 0x7FF8 << 48, (0x7FF8 << 48) + 1]).view("f8")  # two zeros and two NaNs
    columns = {"ids": rng.permutation(1000), "x": rng.random(1000)}
    columns |= {"few": rng.integers(0, 9, 1000), "special": rng.choice(special, 1000)}
    np.savez("t.npz", **columns)
    cli("convert t.npz -o t.parquet")
    group = pq.read_metadata("t.parquet").row_group(0)
    assert [group.column(n).has_dictionary_page for n in range(4)] == [False, False, True, True]
    assert pq.read_table("t.parquet")["special"].to_numpy().tobytes() == columns["special"].tobytes()


def test_the_bytes_depend_on_neither_threads_nor_budget(cli, monkeypatch):
    monkeypatch.setattr(parquet_writer, "_ROW_GROUP_BYTES", 1 << 10)
    numbers = np.random.default_rng(0).integers(0, 50, 30_000)
    pq.write_table(pa.table({"n": numbers, "s": numbers.astype(str)}), "t.parquet", row_group_size=7000)
    for number, settings in enumerate(SETTINGS):
        cli(f"convert t.parquet -o {number}.parquet {settings}")
    assert pq.read_metadata("0.parquet").num_row_groups > 3
    assert len({Path(f"{number}.parquet").read_bytes() for number in range(3)}) == 1


@pytest.mark.parametrize("settings", SETTINGS)
def test_many_interleaved_groups_take_one_pass(cli, reads, settings):
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 20, 9000)
    text = pa.array(rng.integers(0, 10**6, 9000).astype(str), mask=rng.random(9000) < 0.1)
    table = pa.table({"g": groups, "s": text, "l": [[n] * (n % 3) for n in range(9000)]})
    pq.write_table(table, "t.parquet")
    cli(f"split t.parquet --groups g -o {{group}}.parquet {settings}")
    for group in range(20):
        assert pq.read_table(f"{group}.parquet").equals(table.filter(groups == group))
    assert [name for name, *_ in reads].count("s") == 1
