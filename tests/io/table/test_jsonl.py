"""JSON Lines. Python's json module is the oracle."""

import bz2
import gzip
import json
import random
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tensorprep.io.table import jsonl_reader, jsonl_types


@pytest.fixture(params=[1, 1 << 20], ids=["line by line", "whole"])
def chunks(request, monkeypatch):
    monkeypatch.setattr(jsonl_reader, "_CHUNK_BYTES", request.param)
    monkeypatch.setattr("tensorprep.engine.runtime.threads._SHORT_RUN_SECONDS", 0)


def write(records, path="t.jsonl"):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def load(path="o.jsonl"):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def make_generator(rng, depth=0):
    """Return a function that draws values of one random type."""
    kind = rng.choice(["scalar", "list", "object"]) if 0 < depth < 4 else "scalar" if depth else "object"
    texts = ["", "2024-01-31", 'é"\\\n\t\x01/😀', "NaN"]
    scalars = rng.choice([[0, -7, 2**62 + 1], [1, 0.1, 1e300], [3, 2**64 - 1], [True, False], texts])
    children = {key: make_generator(rng, depth + 1) for key in "abc"} if kind != "scalar" else {}

    def draw():
        if depth and rng.random() < 0.2:
            return None
        if kind == "list":
            return [children["a"]() for _ in range(rng.randrange(3))]
        keys = rng.sample("abc", rng.randint(1, 3))
        return {key: children[key]() for key in keys} if kind == "object" else rng.choice(scalars)

    return draw


@pytest.mark.parametrize("seed", range(8))
def test_random_records_come_back(cli, chunks, seed):
    draw = make_generator(random.Random(seed))
    write(records := [draw() for _ in range(15)])
    cli("convert t.jsonl -o o.jsonl")
    assert without_nulls(load()) == without_nulls(records)


WIDENINGS = {
    "float": ([1, 2**53, 0.5], pa.float64()),
    "late value": ([None, None, "2024-01-31"], pa.string()),
    "late elements": ([[], [None], [1, 2, 3]], pa.list_(pa.int64())),
    "late field": ([{}, {"a": 1}, {"b": True, "a": 2}], pa.struct({"a": pa.int64(), "b": pa.bool_()})),
    "unsigned": ([1, 2**63 + 1], pa.uint64()),
    "huge": ([-1, 2**63 + 1, 10**30 + 1], pa.decimal128(38)),
    "infinite": ([1, float("-inf")], pa.float64()),
}


@pytest.mark.parametrize("case", WIDENINGS)
def test_a_type_widens(cli, chunks, case):
    values, type = WIDENINGS[case]
    write([{}, {"other": 1}, *({"v": value} for value in values), {}])
    cli("convert t.jsonl -o o.parquet")
    found = pq.read_table("o.parquet")["v"]
    assert found.type == type
    assert without_nulls(found.to_pylist()) == [None, None, *values, None]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"n": "1"}', "'n' has text where it had a number"),
        (b'{"n": true}', "'n' has a boolean"),
        (b'{"n": 0.5}', "9007199254740993"),
        (b'{"f": 9007199254740993}', "9007199254740993"),
        (b'{"s": {"l": [[1]]}}', "'s/l' has a list"),
        (b'{"n": 1' + b"0" * 38 + b"}", "38 digits"),
        (b'{"t": "\\ud83d"}', "half of a character"),
        (b'{"t": "\xe9"}', "not UTF-8"),
        (b'{"n": 1, "n": 2}', "'n' twice"),
        (b'{"n": 1} {"n": 2}', "not JSON"),
        (b'{"n":\n1}', "not JSON"),
        (b'{"n": 1,}', "not JSON"),
        (b"null", "not a JSON object"),
        (b'{"d":' + b"[" * 40 + b"]" * 40 + b"}", "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named(cli, chunks, line, words):
    first = b'{"n": 1, "f": 0.5, "s": {"l": [1]}, "t": "a"}\n\n{"n": 9007199254740993}\n'
    Path("t.jsonl").write_bytes(first + line + b"\n{}\n")
    message = cli.refuses("convert t.jsonl -o o.parquet")
    assert "line 4" in message and words in message


def test_other_keys_can_be_read_beside_one_that_fits_no_type(cli, chunks):
    write([{"a": 1, "m": {"x": 1, "y": 2}}, {"a": 2, "m": {"x": "one", "y": 3}}, {"a": 3, "m": {"x": [], "y": 4}}])
    cli("from-table t.jsonl --columns a,m/y -o o.jsonl")
    assert load() == [{"a": n, "m": {"y": n + 1}} for n in (1, 2, 3)]
    assert "line 2" in cli.refuses("from-table t.jsonl --columns m -o o.jsonl")


def test_any_text_may_be_a_key(cli):
    write(records := [{"": 1, "a/b": 2, "a": {"": 3, "b": 4, "/": 5, "http://x/": 6}}])
    cli("convert t.jsonl -o o.jsonl")
    assert load() == records


def test_very_many_keys_are_parsed_in_halves_or_refused(cli, monkeypatch):
    monkeypatch.setattr(jsonl_reader, "_MAX_CELLS", 30)
    write(records := [{f"k{n % 9}": n} for n in range(20)])
    cli("convert t.jsonl -o o.jsonl")
    assert without_nulls(load()) == records
    monkeypatch.setattr(jsonl_types, "MAX_KEYS", 8)
    assert "line 9 goes beyond 8" in cli.refuses("info t.jsonl")


SAVED = {
    "t.ndjson": lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b" \r\n\r\n"),
    "t.json": lambda text: text.rstrip(),
    "t.json.gz": gzip.compress,
    "t.jsonl.bz2": bz2.compress,
    "t.jsonl.zst": lambda text: pa.compress(text, "zstd", asbytes=True),
    "t.txt": lambda text: text.decode().encode("utf-16"),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(cli, name):
    Path(name).write_bytes(SAVED[name](b'{"a": [1], "b": "x"}\n{"a": []}\n'))
    cli(f"convert {name} -o o.jsonl")
    assert Path("o.jsonl").read_text() == '{"a":[1],"b":"x"}\n{"a":[],"b":null}\n'


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_gets_a_way_out(cli, name, indent):
    Path(name).write_text(json.dumps([{"a": 1}], indent=indent))
    assert "jq -c" in cli.refuses(f"info {name}")


def test_one_object_is_a_row_only_by_its_name(cli):
    for name in ("t.json", "t.jsonl"):
        write([{"a": {"0": 1, "1": 2}}], name)
    assert "one JSON object" in cli.refuses("info t.json")
    cli("info t.jsonl")


def test_files_are_one_table(cli):
    write([{"a": 1, "l": []}], "t2.jsonl")
    write([{"l": ["x"], "a": 2**63, "b": 0.5}], "t10.jsonl")
    cli("from-table 't*.jsonl' -o o.jsonl")
    assert load() == [{"a": 1, "l": [], "b": None}, {"a": 2**63, "l": ["x"], "b": 0.5}]
    write([{}, {"a": "x"}], "t11.jsonl")
    assert "t11.jsonl: in line 2" in cli.refuses("from-table 't*.jsonl' -o o.jsonl")


def test_the_budget_limits_a_line(cli):
    write([{"t": "x" * (5 << 20)}])
    assert "line 1" in cli.refuses("info t.jsonl --memory 1M")
    cli("convert t.jsonl -o o.parquet --memory 200M")
    assert len(pq.read_table("o.parquet")["t"][0].as_py()) == 5 << 20


def test_times_are_read_when_asked_for(cli):
    write([{"t": "2024-01-31T12:00:00+01:00"}, {"t": None}])
    cli("from-table t.jsonl --types t=date -o o.jsonl")
    assert load() == [{"t": "2024-01-31T11:00:00Z"}, {"t": None}]
    write([{"t": "2024-01-31T12:00:00Z"}, {"t": "2024-01-31T12:00:00"}])
    assert "zone" in cli.refuses("from-table t.jsonl --types t=date -o o.jsonl")


def test_how_each_type_is_written(cli):
    columns = {
        "whole": (pa.array([4, None], pa.float32()), "4.0"),
        "nan": ([float("nan"), None], "null"),
        "day": ([date(2024, 1, 31), None], '"2024-01-31"'),
        "time": (
            pa.array([datetime(2024, 1, 1), None], pa.timestamp("ms", "Asia/Tokyo")),
            '"2024-01-01T00:00:00.000Z"',
        ),
        "span": (pa.array([timedelta(hours=26), None], pa.duration("s")), '"26:00:00"'),
        "price": ([Decimal("12345678901234567890.10"), None], "12345678901234567890.10"),
        'a "kind"': (pa.array(["x", None]).dictionary_encode(), '"x"'),
        "map": (pa.array([[(1, "a")], None], pa.map_(pa.int8(), pa.string())), '{"1":"a"}'),
    }
    pq.write_table(pa.table({name: cells for name, (cells, _) in columns.items()}), "t.parquet")
    cli("convert t.parquet -o o.jsonl")
    first = ",".join(f"{json.dumps(name)}:{text}" for name, (_, text) in columns.items())
    assert Path("o.jsonl").read_text().splitlines()[0] == f"{{{first}}}"
    assert pl.read_ndjson("o.jsonl").row(1) == (None,) * len(columns)


def test_tensors_keep_their_axes(cli):
    values = np.arange(12).reshape(2, 2, 3)
    pq.write_table(pa.table({"t": pa.FixedShapeTensorArray.from_numpy_ndarray(values)}), "t.parquet")
    cli("convert t.parquet -o o.jsonl")
    assert [record["t"] for record in load()] == values.tolist()


@pytest.mark.parametrize(("value", "words"), [(float("inf"), "infinity"), (b"\xff", "binary")])
def test_what_json_cannot_hold_is_refused(cli, value, words):
    pq.write_table(pa.table({"v": [value], "n": [1]}), "t.parquet")
    message = cli.refuses("convert t.parquet -o o.jsonl")
    assert "'v'" in message and words in message
