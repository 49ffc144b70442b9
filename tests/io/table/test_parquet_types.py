"""From Parquet to Parquet, a column keeps its values, its type and its metadata."""

import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal
from peak_memory import ALLOWANCE_MIB, peak_mib

PYARROW = int(pa.__version__.partition(".")[0])
WORDS = ["", "a", "é", "<NA>", "a longer word than a view holds"]
LEAVES = {
    pa.bool_(): [True, False],
    pa.int8(): [-128, 0, 127],
    pa.uint64(): [0, 2**64 - 1],
    pa.float32(): [0.5, float("nan"), -0.0],
    pa.float64(): [0.1, float("nan"), float("inf")],
    pa.decimal128(38, 18): [Decimal("12345678901234567890.123456789012345678"), Decimal("-0.1")],
    pa.decimal128(5, 0): [Decimal(7), Decimal(-99999)],
    pa.decimal256(60, 0): [Decimal(10**50), Decimal(1)],
    pa.string(): WORDS,
    pa.large_string(): WORDS,
    pa.string_view(): WORDS,
    pa.binary(): [b"", b"text"],
    pa.large_binary(): [b"\xff", b"\0\x80", b""],
    pa.binary(3): [b"abc", b"\xff\0\0"],
    pa.date32(): [0, -1, 20_000],
    pa.time32("ms"): [0, 86_399_999],
    pa.time64("us"): [1, 86_399_999_999],
    pa.timestamp("ms"): [-1, 10**12],
    pa.timestamp("us", "Asia/Tokyo"): [0, 10**15 + 1],
    pa.duration("s"): [-5, 10**6],
    pa.dictionary(pa.int8(), pa.string()): WORDS,
    pa.null(): [None],
}


def pick(rng, items):
    return items[rng.integers(len(items))]


def random_field(rng, name, depth):
    kind = pick(rng, ["leaf", "leaf", "list", "large list", "fixed list", "struct", "map"]) if depth else "leaf"
    if kind == "leaf":
        # Arrow cannot write views everywhere within other types.
        type = pick(rng, [leaf for leaf in LEAVES if leaf != pa.string_view() or name.startswith("c")])
    elif kind == "struct":
        type = pa.struct([random_field(rng, child, depth - 1) for child in "xyz"[: rng.integers(1, 4)]])
    elif kind == "map":
        type = pa.map_(pa.string(), random_field(rng, "value", depth - 1))
    else:
        element = random_field(rng, "element", depth - 1)
        type = pa.large_list(element) if kind == "large list" else pa.list_(element, 2 if kind == "fixed list" else -1)
    if PYARROW < 26 and kind == "fixed list":  # it cannot write one that is null, or within a null
        type = pa.list_(type.value_field)
    return pa.field(name, type, type == pa.null() or rng.random() < 0.8, pick(rng, [None, {"unit": name}]))


def random_value(rng, field, null_share, lengths):
    def draw(inner):
        return random_value(rng, inner, null_share, lengths)

    type = field.type
    if field.nullable and rng.random() < null_share:
        return None
    if pa.types.is_struct(type):
        return {child.name: draw(child) for child in type}
    if pa.types.is_map(type):
        return [(key, draw(type.item_field)) for key in WORDS[: pick(rng, lengths)]]
    if type.num_fields:
        return [draw(type.value_field) for _ in range(getattr(type, "list_size", pick(rng, lengths)))]
    return pick(rng, LEAVES[type])


def write_random_table(rng, path, schema, rows):
    columns = {"n": rng.permutation(rows)}
    for field in list(schema)[1:]:
        null_share, lengths = pick(rng, [0, 0.3]), pick(rng, [[2], [1], [0], [0, 1, 3], [0, 1, 3]])
        columns[field.name] = [random_value(rng, field, null_share, lengths) for _ in range(rows)]
    with pq.ParquetWriter(path, schema, write_statistics=bool(rng.integers(2))) as writer:
        for start in range(0, rows, 11):
            writer.write_table(pa.table({name: each[start : start + 11] for name, each in columns.items()}, schema))
    return pq.read_table(path)


def random_schema(rng):
    fields = [random_field(rng, f"c{number}", number % 4) for number in range(6)]
    return pa.schema([("n", pa.int64()), *fields], {"owner": "me", b"\xff": b"\xfe"})


def assert_holds(path, schema, rows):
    """Values are compared as text, in which NaN equals itself and differs from a null."""
    table = pq.read_table(path)
    assert table.schema.equals(schema, check_metadata=True), f"{table.schema}\n\n{schema}"
    assert list(map(repr, table.to_pylist())) == list(map(repr, rows))


@pytest.mark.parametrize("seed", range(40))
def test_rows_of_any_type_move_unchanged(cli, seed):
    rng = np.random.default_rng(seed)
    table = write_random_table(rng, "t.parquet", random_schema(rng), 30)
    rows, index = table.to_pylist(), rng.integers(0, 30, 12)
    expected = {
        f"take t.parquet --index {','.join(map(str, index))}": [rows[position] for position in index],
        "sort t.parquet --on n --memory 256K": sorted(rows, key=lambda row: row["n"]),
        "take t.parquet --where 'n < 9'": [row for row in rows if row["n"] < 9],
        "take t.parquet --where 'n < 0'": [],
        "slice t.parquet 25:3:-2": rows[25:3:-2],
    }
    for command, wanted in expected.items():
        cli(f"{command} -o out.parquet")
        assert_holds("out.parquet", table.schema, wanted)


@pytest.mark.parametrize("seed", range(40))
def test_tables_of_one_schema_join_unchanged(cli, seed):
    rng = np.random.default_rng(1000 + seed)
    Path("t").mkdir()
    schema = random_schema(rng)
    first, second = (write_random_table(rng, f"t/{number}.parquet", schema, 14) for number in range(2))
    for command in ("concat t/0.parquet t/1.parquet", "convert t"):
        cli(f"{command} -o out.parquet")
        assert_holds("out.parquet", first.schema, first.to_pylist() + second.to_pylist())


def special_columns():
    return {
        "n": pa.array([0, 1, 2]),
        "uuid": pa.array([b"0123456789abcdef", None, bytes(16)], pa.uuid()),
        "json": pa.array(["{}", None, "1"], pa.json_()),
        "half": pa.array(np.float16([1, 2, 3])),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(18).reshape(3, 2, 3)),
        "views": pa.array([[1], None, [2, 3]], (pa.list_ if PYARROW < 26 else pa.list_view)(pa.int8())),
        "size": pa.DictionaryArray.from_arrays(pa.array([2, None, 0], pa.uint16()), ["s", "m", "l"], ordered=True),
        "money": pa.array([Decimal("0.10"), None, Decimal("7.00")]),
        "map": pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int8())),
        "at": pa.array([{"x": 1, "y": None}, None, {"x": None, "y": "b"}]),
        "/odd/": pa.array([1.5, None, float("nan")]),
    }


@pytest.mark.parametrize("command", ["shuffle --seed 1", "split --counts 2,1", "shard --count 2"])
def test_other_row_ops(cli, command):
    pq.write_table(pa.table(special_columns()), "t.parquet")
    table, (op, options) = pq.read_table("t.parquet"), command.split(" ", 1)
    cli(f"{op} t.parquet {options} -o out/{'all' if op == 'shuffle' else f'{{{op}}}'}.parquet")
    parts = {path: pq.read_table(path)["n"].to_pylist() for path in Path("out").iterdir()}
    assert sorted(n for each in parts.values() for n in each) == [0, 1, 2]
    for path, numbers in parts.items():
        assert_holds(path, table.schema, [table.to_pylist()[n] for n in numbers])
    assert pq.read_table(path)["size"].chunk(0).dictionary.to_pylist() == ["s", "m", "l"]


def test_a_pipe_keeps_every_type(cli):
    pq.write_table(pa.table(special_columns(), metadata={"owner": "me"}), "t.parquet")
    program = [sys.executable, "-m", "tensorprep"]
    piped = subprocess.run([*program, "slice", "t.parquet", "1:", "-o", "-"], stdout=subprocess.PIPE, check=True).stdout
    subprocess.run([*program, "take", "-", "--index", "1,0", "-o", "out.parquet"], input=piped, check=True)
    table = pq.read_table("t.parquet")
    assert_holds("out.parquet", table.schema, table.to_pylist()[:0:-1])


def test_columns_are_kept_renamed_and_added(cli):
    spark = {"org.apache.spark.sql.parquet.row.metadata": "{}"}
    pq.write_table(pa.table(special_columns(), metadata=spark), "t.parquet")
    table = pq.read_table("t.parquet")
    cli("rename t.parquet money=price map=tags at=place -o out.parquet")
    renamed = table.rename_columns({"money": "price", "map": "tags", "at": "place"})
    assert repr(pq.read_table("out.parquet").to_pydict()) == repr(renamed.to_pydict())
    cli("keep t.parquet map at/y -o out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {
        "map": table["map"].to_pylist(),
        "at": [{"y": None}, None, {"y": "b"}],
    }
    cli("rename t.parquet at/x=x -o out.parquet")
    assert pq.read_table("out.parquet")["x"].to_pylist() == [1, None, None]
    cli("shuffle t.parquet --seed 0 -o out.parquet")
    assert pq.read_schema("out.parquet").metadata == table.schema.metadata
    np.save("more.npy", [7, 8, 9])
    cli("convert more.npy -o t.parquet:more")
    more = table.append_column("more", [[7, 8, 9]]).replace_schema_metadata()
    assert_holds("t.parquet", more.schema, more.to_pylist())


def test_a_dictionary_of_numbers_is_still_declared(cli):
    table = pa.table({"a": pa.DictionaryArray.from_arrays(pa.array([1, 0, None], pa.int8()), [5, 3], ordered=True)})
    pq.write_table(table, "t.parquet")
    cli("slice t.parquet 1: -o out.parquet")
    assert pq.read_metadata("out.parquet").metadata == pq.read_metadata("t.parquet").metadata
    assert pq.read_table("out.parquet")["a"].to_pylist() == [5, None]


def test_many_views_within_a_struct(cli):
    table = pa.table({"a": pa.array([{"s": "x"}, None] * 2000, pa.struct([("s", pa.string_view())]))})
    pq.write_table(table, "t.parquet", write_batch_size=len(table))
    cli("convert t.parquet -o out.parquet")
    assert pq.read_table("out.parquet").equals(table)


def test_joining_loosens_what_the_first_table_declares(cli):
    def categorical(words):
        return pa.array(words).dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string()))

    words = list(map(str, range(200)))
    first = pa.table({"a": [1] * 100, "b": [[1], []] * 50, "c": categorical(words[:100])})
    second = pa.table({"a": [None, 2] * 50, "b": [None, [1], [], []] * 25, "c": categorical(words[100:])})
    pq.write_table(first.cast(pa.schema(field.with_nullable(False) for field in first.schema)), "a.parquet")
    pq.write_table(second, "b.parquet")
    cli("concat a.parquet b.parquet -o out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == first.to_pylist() + second.to_pylist()


def test_lists_that_only_begin_regular(cli):
    lengths = np.r_[np.full(300_000, 2), 1, 3]
    lists = pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], np.arange(lengths.sum()))
    pq.write_table(pa.table({"a": lists}), "t.parquet")
    cli("convert t.parquet -o t.npz")
    cli("convert t.npz -o out.parquet")
    assert pq.read_table("out.parquet").column(0).combine_chunks().equals(lists)


def test_missing_fills_the_elements_of_lists(cli):
    pq.write_table(pa.table({"a": [[1, None], None, []]}), "t.parquet")
    cli("from-table t.parquet --missing -1 -o out.parquet")
    assert pq.read_table("out.parquet")["a"].to_pylist() == [[1, -1], None, []]


def test_long_lists_after_short_ones_stream(cli):
    schema = pa.schema([("a", pa.list_(pa.int64()))])
    with pq.ParquetWriter("t.parquet", schema) as writer:
        writer.write_table(pa.table({"a": [[]] * 100_000}, schema))
        long = pa.ListArray.from_arrays(np.arange(101) * 20_000, np.zeros(2_000_000, np.int64))
        for _ in range(12):
            writer.write_table(pa.table({"a": long}))
    assert peak_mib("convert t.parquet --memory 16M -o out.parquet") < 16 + ALLOWANCE_MIB
    assert pq.read_metadata("out.parquet").num_rows == 101_200


INDEXES = {
    "default": None,
    "named range": pd.RangeIndex(4, name="user"),
    "other range": pd.RangeIndex(100, 80, -5),
    "range named as a column": pd.RangeIndex(1, 5, name="n"),
    "text": pd.Index(["d", "a", "a", None]),
    "times": pd.DatetimeIndex(["2024-01-01", "2024-01-03", "2023-01-01", "2025-01-01"], tz="Asia/Tokyo", name="day"),
    "levels": pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["letter", None]),
}


def make_frame(index):
    columns = {
        "n": [3, 1, 2, 0],
        "count": pd.array([1, None, 2**60 + 1, 4], "Int64"),
        "flag": pd.array([True, None, False, True], "boolean"),
        "word": pd.array(["a", None, "b", ""], "string"),
        "size": pd.Categorical(["s", None, "l", "s"], ["s", "m", "l"], ordered=True),
        "month": pd.period_range("2024-01", periods=4, freq="M"),
        "bin": pd.interval_range(0, 4),
    }
    return pd.DataFrame(columns, index)


@pytest.mark.parametrize("kind", INDEXES)
def test_pandas_reads_the_same_dtypes_and_index(cli, kind):
    frame = make_frame(INDEXES[kind])
    frame.to_parquet("t.parquet")

    def check(command, expected):
        cli(f"{command} -o out.parquet")
        if kind == "default":
            expected = expected.reset_index(drop=True)
        assert_frame_equal(pd.read_parquet("out.parquet"), expected)

    check("take t.parquet --where 'n > 1'", frame[frame.n > 1])
    check("concat t.parquet t.parquet", pd.concat([frame, frame]))
    check("drop t.parquet word", frame.drop(columns="word"))
    check("rename t.parquet count=total", frame.rename(columns={"count": "total"}))
    check("cast t.parquet --key flag --dtype uint8", frame.astype({"flag": "UInt8"}))
    check("compute t.parquet 'twice = n * 2'", frame.assign(twice=frame.n * 2))


def test_pandas_metadata_follows_the_index_and_the_names(cli):
    frame = pd.DataFrame({0: [1, 2], 1: [3, 4]}, pd.Index(["a", "b"], name="id"))
    frame.to_parquet("t.parquet")
    cli("rename t.parquet id=user -o out.parquet")
    assert_frame_equal(pd.read_parquet("out.parquet"), frame.rename_axis("user"))
    cli("drop t.parquet id -o out.parquet")
    assert_frame_equal(pd.read_parquet("out.parquet"), frame.reset_index(drop=True))
    cli("rename t.parquet 0=first -o out.parquet")
    assert_frame_equal(pd.read_parquet("out.parquet"), frame.set_axis(["first", "1"], axis=1))


def test_parts_of_a_frame_with_and_without_a_stored_index(cli):
    frame = pd.DataFrame({"v": np.arange(6) * 10})
    Path("t").mkdir()
    frame[:2].to_parquet("t/0.parquet")
    frame[2:4].to_parquet("t/1.parquet")
    cli("convert t -o out.parquet")
    assert pq.read_schema("out.parquet").names == ["v"]
    cli("concat t/0.parquet t/1.parquet -o out.parquet")
    assert_frame_equal(pd.read_parquet("out.parquet"), frame[:4])
    frame.loc[[5]].to_parquet("t/2.parquet", index=True)
    cli("convert t -o out.parquet")
    assert_frame_equal(pd.read_parquet("out.parquet"), frame.drop(4))


@pytest.mark.parametrize("document", ["", "[]", json.dumps({"index_columns": [{"kind": "range"}], "columns": 1})])
def test_malformed_pandas_metadata_is_no_obstacle(cli, document):
    pq.write_table(pa.table({"a": [1, 2]}, metadata={"pandas": document}), "t.parquet")
    cli("slice t.parquet 1: -o out.parquet")
    assert pd.read_parquet("out.parquet")["a"].tolist() == [2]


@pytest.mark.skipif(PYARROW < 26, reason="pyarrow cannot read a null list of a fixed size")
def test_polars_reads_the_same_frame(cli):
    pl = pytest.importorskip("polars")
    size = pl.Enum(["s", "m", "l"])
    frame = pl.DataFrame(
        [
            pl.Series("size", ["l", None, "s"], size),
            pl.Series("kind", ["u", "v", None], pl.Categorical),
            pl.Series("sizes", [["l"], None, ["s", None]], pl.List(size)),
            pl.Series("row", [[1, 2], None, [5, 6]], pl.Array(pl.Int8, 2)),
            pl.Series("at", [{"x": 1.5, "size": "m"}, None, {}], pl.Struct({"x": pl.Float64, "size": size})),
            pl.Series("money", [Decimal("0.10"), None, Decimal(1)], pl.Decimal(20, 2)),
            pl.Series("time", [1, None, 2], pl.Time),
        ]
    )
    frame.write_parquet("t.parquet")
    cli("take t.parquet --index 2,1,0 -o out.parquet")
    result = pl.read_parquet("out.parquet")
    assert (result.schema, result.rows()) == (frame.schema, frame.reverse().rows())


def test_a_table_of_only_maps_is_moved_joined_and_compared(cli):
    maps = pa.array([[("a", 1)], [], [("b", 2), ("c", 3)]], pa.map_(pa.string(), pa.int64()))
    pq.write_table(pa.table({"m": maps}), "a.parquet")
    cli("slice a.parquet ::-1 -o b.parquet")
    cli("concat a.parquet:m b.parquet -o c.parquet")
    cli("take c.parquet --index 0,3 -o d.parquet")
    assert pq.read_table("d.parquet")["m"].to_pylist() == [[("a", 1)], [("b", 2), ("c", 3)]]
    cli("diff a.parquet a.parquet")
    cli("diff a.parquet b.parquet", code=1)


def test_lists_of_one_length_join_uneven_ones_and_keep_their_gaps_in_an_npz(cli):
    even, uneven = [["a", "b"]], [["<NA>"], [None, "c", "d"], None]
    pq.write_table(pa.table({"tags": even}), "even.parquet")
    pq.write_table(pa.table({"tags": uneven}), "uneven.parquet")
    cli("concat even.parquet uneven.parquet -o both.npz")
    cli("convert both.npz -o out.parquet")
    assert pq.read_table("out.parquet")["tags"].to_pylist() == even + uneven


@pytest.mark.parametrize("first", [[[np.nan, 1.0]], [[np.nan], [1.0, 2.0]]])
def test_nan_in_lists_stays_nan_when_they_join_lists_with_nulls(cli, first):
    second = [[None, 3.0], []]
    pq.write_table(pa.table({"scores": first}), "first.parquet")
    pq.write_table(pa.table({"scores": second}), "second.parquet")
    cli("concat first.parquet second.parquet -o both.npz")
    cli("convert both.npz -o out.parquet")
    np.testing.assert_equal(pq.read_table("out.parquet")["scores"].to_pylist(), first + second)


def test_whole_decimals_join_where_only_some_overflow_int64(cli):
    for name, numbers in {"a": [1, None], "b": [10**30]}.items():
        pq.write_table(pa.table({"id": pa.array(numbers, pa.decimal128(38, 0))}), f"{name}.parquet")
    cli("concat a.parquet b.parquet -o out.parquet")
    assert pq.read_table("out.parquet")["id"].to_pylist() == [1, None, 10**30]
